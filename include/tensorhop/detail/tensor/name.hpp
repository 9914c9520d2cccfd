#pragma once

#include <cstring>
#include <memory>
#include <tensorhop/detail/basics/fail.hpp>

namespace tensorhop::detail {

template <std::size_t width>
void copy_both_ends(char* to, const char* from, std::size_t count) noexcept {
  std::memcpy(to, from, width);
  std::memcpy(to + count - width, from + count - width, width);
}

/// Copies up to 32 bytes without calling `memcpy`, which costs more than the copy at this size.
[[gnu::always_inline]] inline void copy_short(void* to, const void* from,
                                              std::size_t count) noexcept {
  auto* out = static_cast<char*>(to);
  const auto* in = static_cast<const char*>(from);
  if (count < 4) {
    if (count == 0) return;
    *out = *in;
    if (count >= 2) std::memcpy(out + count - 2, in + count - 2, 2);
  } else if (count < 8) {
    copy_both_ends<4>(out, in, count);
  } else if (count < 16) {
    copy_both_ends<8>(out, in, count);
  } else {
    copy_both_ends<16>(out, in, count);
  }
}

/// A tensor's name. Up to 31 bytes need no heap. A NUL follows the text.
class Name {
 public:
  static constexpr std::size_t short_bytes = 31;

  Name() noexcept = default;
  Name(const Name& other) { assign(other.view()); }
  Name(Name&& other) noexcept { *this = std::move(other); }
  Name& operator=(const Name& other) {
    if (this != &other) assign(other.view());
    return *this;
  }
  Name& operator=(Name&& other) noexcept {
    short_ = other.short_;
    size_ = other.size_;
    if (size_ > short_bytes && this != &other) [[unlikely]] {
      long_ = std::move(other.long_);
      other.assign_short("");
    }
    return *this;
  }

  [[gnu::always_inline]] void assign(std::string_view text) {
    if (text.size() > short_bytes) [[unlikely]]
      return assign_long(text);
    assign_short(text);
  }

  [[nodiscard]] std::string_view view() const noexcept {
    if (size_ > short_bytes) [[unlikely]]
      return {long_.get(), size_};
    return {short_.data(), size_};
  }

  /// Eight bytes that are the same for equal names, and differ for most others.
  [[nodiscard]] std::uint64_t sample() const noexcept {
    std::uint64_t bytes = 0;
    std::memcpy(&bytes, short_.data(), sizeof bytes);
    return bytes;
  }

 private:
  [[gnu::always_inline]] void assign_short(std::string_view text) noexcept {
    std::memset(short_.data(), 0, sizeof sample());
    copy_short(short_.data(), text.data(), text.size());
    short_[text.size()] = '\0';
    size_ = static_cast<std::uint8_t>(text.size());
  }

  [[gnu::noinline]] void assign_long(std::string_view text) {
    check_name_length("tensor", text);
    auto copy = std::make_unique<char[]>(text.size() + 1);
    text.copy(copy.get(), text.size());
    long_ = std::move(copy);
    std::memcpy(short_.data(), long_.get() + text.size() - sizeof sample(), sizeof sample());
    size_ = static_cast<std::uint8_t>(text.size());
  }

  std::array<char, short_bytes + 1> short_{};
  std::uint8_t size_ = 0;  // It says which of the two has the text.
  std::unique_ptr<char[]> long_;
};

}  // namespace tensorhop::detail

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
  Name(Name&&) noexcept = default;
  Name& operator=(const Name& other) {
    if (this != &other) assign(other.view());
    return *this;
  }
  Name& operator=(Name&&) noexcept = default;

  [[gnu::always_inline]] void assign(std::string_view text) {
    if (text.size() > short_bytes || long_) [[unlikely]]
      return assign_with_heap(text);
    assign_short(text);
  }

  [[nodiscard]] std::string_view view() const noexcept {
    if (long_) [[unlikely]]
      return {long_.get(), long_size_};
    if (size_ > short_bytes) __builtin_unreachable();
    return {short_.data(), size_};
  }

 private:
  [[gnu::always_inline]] void assign_short(std::string_view text) noexcept {
    copy_short(short_.data(), text.data(), text.size());
    short_[text.size()] = '\0';
    size_ = static_cast<std::uint8_t>(text.size());
  }

  [[gnu::noinline]] void assign_with_heap(std::string_view text) {
    check_name_length("tensor", text);
    std::unique_ptr<char[]> copy;
    if (text.size() > short_bytes) {
      copy = std::make_unique<char[]>(text.size() + 1);
      text.copy(copy.get(), text.size());
    } else {
      assign_short(text);
    }
    long_size_ = static_cast<std::uint8_t>(text.size());
    long_ = std::move(copy);
  }

  std::array<char, short_bytes + 1> short_{};
  std::uint8_t size_ = 0;
  std::uint8_t long_size_ = 0;
  std::unique_ptr<char[]> long_;
};

}  // namespace tensorhop::detail

#pragma once

#include <array>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>
#include <tensorhop/detail/basics/cold.hpp>
#include <tensorhop/detail/basics/limits.hpp>
#include <tensorhop/error.hpp>

namespace tensorhop::detail {

using std::chrono::nanoseconds;

/// A number of bytes, to be printed as "192 MiB".
struct Size {
  std::uint64_t bytes;
};

/// A user's text in quotes, with its control characters escaped, so that it stays on one line.
std::string quoted_text(std::string_view text);

/// The name of an option or a function, such as "PoolOptions::capacity".
struct ApiName {
  std::string_view in_cpp;

  /// A binding sets this as it loads, so that messages name things as its language does.
  TENSORHOP_PER_COPY static inline std::string (*spell)(std::string_view in_cpp) = nullptr;
};

/// One part of a message. Formatting is put off, so that a call to `fail` compiles to little.
class Piece {
 public:
  Piece(const char* text) noexcept : text_(text) {}
  Piece(std::string_view text) noexcept : text_(text) {}
  Piece(const std::string& text) noexcept : text_(text) {}
  Piece(ApiName name) noexcept : kind_(Kind::api_name), text_(name.in_cpp) {}
  Piece(std::unsigned_integral auto number) noexcept : kind_(Kind::natural), number_(number) {}
  Piece(std::signed_integral auto number) noexcept
      : kind_(Kind::integer), number_(static_cast<std::uint64_t>(number)) {}
  Piece(Size size) noexcept : kind_(Kind::size), number_(size.bytes) {}
  Piece(nanoseconds time) noexcept
      : kind_(Kind::time), number_(static_cast<std::uint64_t>(time.count())) {}

  [[nodiscard]] std::string text() const;

 private:
  enum class Kind : std::uint8_t { text, api_name, natural, integer, size, time };

  [[nodiscard]] std::string scaled(double step, std::initializer_list<const char*> units) const;

  Kind kind_ = Kind::text;
  std::uint64_t number_ = 0;
  std::string_view text_;
};

using Pieces = std::initializer_list<Piece>;

[[gnu::cold]] std::string join(Pieces pieces);

/// The one way to fail.
[[noreturn, gnu::cold]] void fail(Errc code, Pieces pieces);

/// For a value in shared memory that cannot be right.
[[noreturn, gnu::cold]] void fail_corrupt(const char* what);

inline void check_name_length(const char* kind, std::string_view name) {
  if (name.size() <= max_name_bytes) return;
  fail(Errc::limit_exceeded, {kind, " \"", name.substr(0, 32), "...\": the name has ", name.size(),
                              " bytes and the limit is ", max_name_bytes, ". Shorten it."});
}

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/basics/fail_cold.ipp>
#endif

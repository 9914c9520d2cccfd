#pragma once

// What every function does at the boundary: it checks its arguments by throwing, as the library
// does, and `guarded` turns whatever was thrown into a code and a text.

#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "handles.hpp"

namespace tensorhop::c {

[[noreturn, gnu::cold]] void refuse_null(const char* argument);
[[noreturn, gnu::cold]] void refuse_handle(const void* handle, const char* argument,
                                           const char* wanted);
[[noreturn, gnu::cold]] void refuse_number(const char* argument, std::int64_t value,
                                           const char* remedy);
[[gnu::cold]] const char* name_of(Kind kind) noexcept;
[[gnu::cold]] std::string name_of(DType dtype);

/// Fills in `error` for `TENSORHOP_END` or `TENSORHOP_NOT_YET`.
void report_outcome(const char* function, tensorhop_code code, tensorhop_error* error) noexcept;
/// Fills in `error` for the exception that is being handled, and returns its code.
[[gnu::cold]] tensorhop_code report_exception(const char* function,
                                              tensorhop_error* error) noexcept;

/// `body` returns nothing, or a code that is not a failure.
template <class Body>
tensorhop_code guarded(const char* function, tensorhop_error* error, Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return TENSORHOP_OK;
    } else {
      const tensorhop_code code = body();
      if (code != TENSORHOP_OK) report_outcome(function, code, error);
      return code;
    }
  } catch (...) {
    return report_exception(function, error);
  }
}

template <class T>
T& required(T* pointer, const char* argument) {
  if (pointer == nullptr) refuse_null(argument);
  return *pointer;
}

/// Clears a result. It comes before the other checks, so that any failure leaves it clear.
template <class T>
T& cleared(T* out, const char* argument = "out") {
  return required(out, argument) = T{};
}

template <class T>
T or_defaults(const T* options) noexcept {
  return options != nullptr ? *options : T{};
}

inline std::string_view string_of(const char* text, const char* argument) {
  return &required(text, argument);
}

template <class T>
std::span<const T> array_of(const T* first, std::size_t count, const char* argument) {
  if (first == nullptr && count != 0) refuse_null(argument);
  return {first, count};
}

inline std::string_view string_of(tensorhop_text text, const char* argument) {
  return {array_of(text.data, text.size, argument).data(), text.size};
}

inline tensorhop_text to_text(std::string_view text) noexcept { return {text.data(), text.size()}; }

inline Wait wait_of(std::int64_t wait_ns) noexcept { return std::chrono::nanoseconds(wait_ns); }

inline DType dtype_of(tensorhop_dtype dtype, const char* argument = "dtype") {
  static_assert(static_cast<int>(DType::string) == TENSORHOP_STRING);
  if (dtype < 0 || dtype > TENSORHOP_STRING) {
    refuse_number(argument, dtype, "Give a dtype, such as TENSORHOP_FLOAT32.");
  }
  return static_cast<DType>(dtype);
}

inline Shape shape_of(const std::int64_t* extents, std::size_t rank) {
  return array_of(extents, rank, "shape");
}

/// The C++ object behind a handle.
template <class Boxed>
auto& unbox(const Boxed* handle, const char* argument) {
  if (handle == nullptr || kind_of(handle) != Boxed::own_kind) [[unlikely]] {
    refuse_handle(handle, argument, name_of(Boxed::own_kind));
  }
  return handle->value;
}

/// The message that the caller offers to hand over.
template <class Boxed>
auto& offered(Boxed** handle, const char* argument) {
  return *unbox(required(handle, argument), argument);
}

/// Frees the handle of a message that has been taken.
template <class Boxed>
void consume(Boxed** handle) noexcept {
  delete std::exchange(*handle, nullptr);
}

/// Gives out a new handle to what `make` returns.
template <class Boxed>
tensorhop_code give(const char* function, Boxed** out, tensorhop_error* error, auto make) noexcept {
  return guarded(function, error, [&] {
    Boxed*& result = cleared(out);
    result = new Boxed(make);
  });
}

/// Gives out the message that `receive` returns from `source`, or says why there is none.
template <class Boxed>
tensorhop_code deliver(const auto& source, Boxed*& result, auto receive) {
  auto message = std::make_unique<Boxed>(receive);
  if (!message->value) return source.done() ? TENSORHOP_END : TENSORHOP_NOT_YET;
  result = message.release();
  return TENSORHOP_OK;
}

}  // namespace tensorhop::c

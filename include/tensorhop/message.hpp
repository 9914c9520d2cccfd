#pragma once

#include <tensorhop/detail/wire/codec.hpp>

namespace tensorhop {
namespace detail {

/// Puts the reason on the line that the compiler quotes.
constexpr bool because(bool holds, const char* /*reason*/) noexcept { return holds; }

}  // namespace detail

/// What a channel can carry:
/// - a `Tensor`, `Buffer` or `Bundle`, which travels with its leases;
/// - a `Handle` or `TensorDescriptor`, which carries none;
/// - a number, an enum, `std::string` or `std::monostate`;
/// - a `std::array`, `vector`, `optional`, `pair` or `tuple` of messages;
/// - a default-constructible struct that lists its members:
///   `static auto fields(auto& self) { return std::tie(self.index, self.embedding); }`
template <class T>
concept Message = detail::because(
    detail::Encodable<T>, "a message is a tensor, number, string, container or has fields()");

}  // namespace tensorhop

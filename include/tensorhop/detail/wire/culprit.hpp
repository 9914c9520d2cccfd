#pragma once

#include <tensorhop/detail/wire/standard_codecs.hpp>

/// Finds the part of a type that keeps it from being a message, for the compiler to print.
namespace tensorhop::detail {

template <class T>
struct CannotSend {};

/// `Why` is about the member that `Struct`'s `fields` lists in this place, counted from 1.
template <std::size_t place, class Struct, class Why>
struct InField {};

/// The types that a container holds, as a tuple.
template <class T>
struct Parts {
  using type = std::tuple<>;
};
template <class T>
struct Parts<std::vector<T>> : Parts<std::tuple<T>> {};
template <class T, std::size_t N>
struct Parts<std::array<T, N>> : Parts<std::tuple<T>> {};
template <class T>
struct Parts<std::optional<T>> : Parts<std::tuple<T>> {};
template <class First, class Second>
struct Parts<std::pair<First, Second>> : Parts<std::tuple<First, Second>> {};
template <class... T>
struct Parts<std::variant<T...>> : Parts<std::tuple<T...>> {};
template <UniqueMap Map>
struct Parts<Map> : Parts<std::tuple<typename Map::key_type, typename Map::mapped_type>> {};
template <class... T>
struct Parts<std::tuple<T...>> {
  using type = std::tuple<std::remove_reference_t<T>...>;
};
template <HasFields T>
struct Parts<T> : Parts<Fields<T>> {};

/// Only its type matters, which is `void` for a message.
template <class T, std::size_t part = 0>
auto culprit() {
  if constexpr (Encodable<T>) {
    return;
  } else if constexpr (part == std::tuple_size_v<typename Parts<T>::type>) {
    return CannotSend<T>();
  } else {
    using Why = decltype(culprit<std::tuple_element_t<part, typename Parts<T>::type>>());
    if constexpr (std::is_void_v<Why>) {
      return culprit<T, part + 1>();
    } else {
      return std::conditional_t<HasFields<T>, InField<part + 1, T, Why>, Why>();
    }
  }
}

/// Puts the reason on the line that the compiler quotes.
constexpr bool because(bool holds, const char* /*reason*/) noexcept { return holds; }

template <class Culprit>
concept Blameless = because(std::is_void_v<Culprit>,
                            "a message is a tensor, number, string, container or has fields()");

}  // namespace tensorhop::detail

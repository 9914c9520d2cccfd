#pragma once

#include <boost/preprocessor/seq/for_each.hpp>
#include <boost/preprocessor/variadic/to_seq.hpp>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace tensorhop::detail {

/// Folds the figures of a shared layout into one number, by which builds tell each other apart.
class Digest {
 public:
  /// Each step is one to one, so a change to a single figure always changes the result.
  constexpr void add(std::initializer_list<std::uint64_t> figures) noexcept {
    for (const std::uint64_t figure : figures) {
      value_ = (value_ ^ figure) * 0x9e37'79b9'7f4a'7c15 + 1;
      value_ ^= value_ >> 32;
    }
  }

  /// Takes integers and enumerators.
  constexpr void add(auto... figures) noexcept { add({static_cast<std::uint64_t>(figures)...}); }

  [[nodiscard]] constexpr std::uint64_t value() const noexcept { return value_; }

 private:
  std::uint64_t value_ = 0;
};

}  // namespace tensorhop::detail

/// Adds a struct to `digest`: its size and alignment, and the offset and size of each member. The
/// structured binding, which never runs, compiles only if the list names every member.
#define TENSORHOP_ADD_STRUCT(Type, ...)                                              \
  if (Type* list_every_member_here = nullptr) {                                      \
    [[maybe_unused]] auto& [__VA_ARGS__] = *list_every_member_here;                  \
  }                                                                                  \
  digest.add(                                                                        \
      {sizeof(Type), alignof(Type) BOOST_PP_SEQ_FOR_EACH(TENSORHOP_FIGURES_OF, Type, \
                                                         BOOST_PP_VARIADIC_TO_SEQ(__VA_ARGS__))})
#define TENSORHOP_FIGURES_OF(unused, Type, member) , offsetof(Type, member), sizeof(Type::member)

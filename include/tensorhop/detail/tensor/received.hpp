#pragma once

#include <optional>
#include <tensorhop/bundle.hpp>

/// `optional->` gives an lvalue even of a temporary, so a tensor could not tell that it is about to
/// go in `in.receive()->data<float>()`. The optionals that hold one say so.
namespace tensorhop::detail {

struct TemporaryTensor : Tensor {
  template <class T>
  [[nodiscard]] LastingSpan<T> data() const {
    return static_cast<const Tensor&&>(*this).data<T>();
  }
};

struct TemporaryBundle : Bundle {
  [[nodiscard]] const Tensor&& at(std::string_view name) const {
    return static_cast<const Bundle&&>(*this).at(name);
  }
};

template <class T, class Temporary>
class TellingOptional : public std::optional<T> {
  struct Arrow {
    Temporary value;
    Temporary* operator->() noexcept { return &value; }
  };

 public:
  TellingOptional() noexcept {}  // NOLINT(modernize-use-equals-default): that would zero it
  using std::optional<T>::optional;
  using std::optional<T>::operator=;
  // NOLINTNEXTLINE(google-explicit-constructor)
  TellingOptional(std::optional<T> other) noexcept : std::optional<T>(std::move(other)) {}

  T* operator->() & noexcept { return &**this; }
  const T* operator->() const& noexcept { return &**this; }
  Arrow operator->() && { return {{**this}}; }
};

template <class T>
struct OptionalFor {
  using type = std::optional<T>;
};
template <>
struct OptionalFor<Tensor> {
  using type = TellingOptional<Tensor, TemporaryTensor>;
};
template <>
struct OptionalFor<Bundle> {
  using type = TellingOptional<Bundle, TemporaryBundle>;
};

}  // namespace tensorhop::detail

namespace tensorhop {

/// A `std::optional<T>`. For a `Tensor` or a `Bundle` it is a class derived from that, so that a
/// loop over `in.receive()->data<float>()` keeps the elements alive.
template <class T>
using Received = typename detail::OptionalFor<T>::type;

}  // namespace tensorhop

#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string_view>
#include <tensorhop/detail/basics/recycled_list.hpp>
#include <tensorhop/detail/tensor/name_lookup.hpp>
#include <tensorhop/tensor.hpp>

namespace tensorhop {

/// A range of named tensors, in the order added. A copy has its own list, and shares the tensors'
/// bytes.
class Bundle {
  /// A braced list is const and lasts to the end of its statement, so it would keep its tensors.
  struct Listed {
    // NOLINTNEXTLINE(google-explicit-constructor)
    Listed(Tensor given) noexcept : tensor(std::move(given)) {}
    Listed(const Pool& pool, std::string_view name, DType dtype, const Shape& shape)
        : tensor(pool, name, dtype, shape) {}
    Listed(std::string_view name, DType dtype, const Shape& shape, Buffer buffer,
           std::size_t byte_offset = 0)
        : tensor(name, dtype, shape, std::move(buffer), byte_offset) {}
    Listed(const Pool& pool, const TensorDescriptor& descriptor) : tensor(pool, descriptor) {}

    mutable Tensor tensor;
  };

 public:
  using value_type = Tensor;
  using const_iterator = std::span<const Tensor>::iterator;
  using iterator = const_iterator;

  /// Makes an empty bundle.
  Bundle() noexcept = default;
  /// Adds each tensor of the list: `{a, std::move(b)}` shares `a` and takes `b`.
  Bundle(std::initializer_list<Listed> tensors) {
    inside_.reserve(tensors.size());
    for (const Listed& listed : tensors) add(std::move(listed.tensor));
  }

  /// The same for a list that has a type already, as in `optional.emplace({a, b})`.
  template <std::same_as<std::initializer_list<Tensor>> List>
  Bundle(List tensors) {  // NOLINT(google-explicit-constructor)
    for (const Tensor& tensor : tensors) add(tensor);
  }

  /// Appends a tensor. Throws `invalid_argument` if its name is taken.
  [[gnu::flatten, gnu::noinline]] void add(Tensor tensor) {
    if (!inside_.has_recycled_room() || may_have(tensor)) [[unlikely]]
      return add_carefully(std::move(tensor));
    inside_.add_in_room(std::move(tensor));
  }

  /// The tensor of that name. Throws `not_found`, listing the names that there are.
  [[nodiscard]] const Tensor& at(std::string_view name) const& {
    if (const auto found = find(name); found != end()) return *found;
    std::string names;
    for (const Tensor& tensor : inside_) {
      names += detail::join({names.empty() ? "\"" : ", \"", tensor.name(), "\""});
    }
    detail::fail(Errc::not_found, {"the bundle has no tensor \"", name, "\". It has ",
                                   empty() ? "none" : names, "."});
  }
  [[nodiscard]] const Tensor&& at(std::string_view name) const&& {
    return static_cast<const Tensor&&>(at(name));
  }

  /// Calls `Tensor::make_writable` on each tensor that is read-only.
  Bundle& make_writable() {
    for (Tensor& tensor : inside_) {
      if (!tensor.writable()) tensor.make_writable();
    }
    return *this;
  }

  /// Whether it has a tensor of that name.
  [[nodiscard]] bool contains(std::string_view name) const noexcept { return find(name) != end(); }
  /// The number of tensors.
  [[nodiscard]] std::size_t size() const noexcept { return inside_.size(); }
  /// Whether it has no tensors.
  [[nodiscard]] bool empty() const noexcept { return inside_.empty(); }
  [[nodiscard]] const_iterator begin() const noexcept { return list().begin(); }
  [[nodiscard]] const_iterator end() const noexcept { return list().end(); }

 private:
  friend struct detail::Access;

  [[nodiscard]] std::span<const Tensor> list() const noexcept {
    return {inside_.begin(), inside_.end()};
  }

  [[nodiscard]] const_iterator find(std::string_view name) const noexcept {
    return lookup_.find(list(), name);
  }

  /// False only if it has no tensor of the same name.
  [[nodiscard]] bool may_have(const Tensor& tensor) const noexcept {
    const std::uint64_t sample = detail::Access::inside(tensor).name.sample();
    for (const Tensor& other : inside_) {
      if (detail::Access::inside(other).name.sample() == sample) return true;
    }
    return false;
  }

  [[gnu::noinline]] void add_carefully(Tensor&& tensor) {
    if (contains(tensor.name())) fail_taken(tensor.name());
    inside_.add(std::move(tensor));
    lookup_.add_last(list());
  }

  [[noreturn, gnu::cold, gnu::noinline]] static void fail_taken(std::string_view name) {
    detail::fail(Errc::invalid_argument, {"the bundle already has a tensor \"", name,
                                          "\". Give this one another name with renamed()."});
  }

  detail::RecycledList<Tensor, 4> inside_;
  detail::NameLookup lookup_;
};

}  // namespace tensorhop

#endif  // C++20

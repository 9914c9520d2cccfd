#pragma once

#include "../arrays/importing.hpp"

/// A small array as one run of bytes for a pickle: its layout, its extents and its elements.
namespace tensorhop::python {

struct FlatLayout {
  std::uint8_t dtype, column_major, rank;
};

/// None unless the array is dense, has a plain dtype, and has some bytes but fewer than `limit`.
inline nb::object flatten(const ArrayFields& array, std::size_t limit) {
  const std::optional<DType> dtype = numpy_api.plain_dtype(array);
  if (!dtype || (array.flags & (ArrayFields::row_major | ArrayFields::column_major)) == 0) {
    return nb::none();
  }
  const std::span shape(array.shape, static_cast<std::size_t>(array.rank));
  std::size_t size = size_of(*dtype);
  for (const std::int64_t extent : shape) size *= static_cast<std::size_t>(extent);
  if (size == 0 || size >= limit) return nb::none();
  const FlatLayout layout{static_cast<std::uint8_t>(*dtype),
                          (array.flags & ArrayFields::row_major) == 0,
                          static_cast<std::uint8_t>(shape.size())};
  const auto length = static_cast<Py_ssize_t>(sizeof layout + shape.size_bytes() + size);
  nb::object flat = owned(PyBytes_FromStringAndSize(nullptr, length));
  auto* to = reinterpret_cast<std::byte*>(PyBytes_AS_STRING(flat.ptr()));
  to = std::ranges::copy(std::as_bytes(std::span(&layout, 1)), to).out;
  to = std::ranges::copy(std::as_bytes(shape), to).out;
  std::memcpy(to, array.data, size);
  return flat;
}

inline nb::object unflatten(const nb::bytes& flat) {
  std::string_view rest(flat.c_str(), flat.size());
  const auto require = [](bool is_whole) {
    if (!is_whole) detail::fail_corrupt("an array in a queue is damaged");
  };
  const auto take = [&](void* to, std::size_t size) {
    require(size <= rest.size());
    rest.remove_prefix(rest.copy(static_cast<char*>(to), size));
  };
  FlatLayout layout{};
  std::array<std::int64_t, 64> extents;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  take(&layout, sizeof layout);
  require(layout.rank <= extents.size() && layout.dtype < spellings.size() &&
          spellings[layout.dtype].format != nullptr);
  const std::span shape(extents.data(), layout.rank);
  take(shape.data(), shape.size_bytes());
  const auto dtype = static_cast<DType>(layout.dtype);
  std::size_t size = size_of(dtype);
  for (const std::int64_t extent : shape) require(!__builtin_mul_overflow(size, extent, &size));
  require(size == rest.size());
  nb::object array = numpy_api.empty(dtype, shape, layout.column_major != 0);
  take(const_cast<std::byte*>(fields_of(array).data), size);
  return array;
}

}  // namespace tensorhop::python

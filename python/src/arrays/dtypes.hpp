#pragma once

#include <nanobind/ndarray.h>

#include <bit>

#include "../basics/interpreter.hpp"

/// What the buffer protocol and DLPack call each dtype, and how Python spells dtypes and shapes.
namespace tensorhop::python {

using Code = nb::dlpack::dtype_code;

struct Spelling {
  Code code;
  const char* format;  // null if the buffer protocol has none
};

/// In the order of `DType`, without `string`.
inline constexpr std::array<Spelling, 17> spellings{{
    {Code::Bool, "?"},
    {Code::Int, "b"},
    {Code::Int, "h"},
    {Code::Int, "i"},
    {Code::Int, "l"},
    {Code::UInt, "B"},
    {Code::UInt, "H"},
    {Code::UInt, "I"},
    {Code::UInt, "L"},
    {Code::Float8_E4M3FN, nullptr},
    {Code::Float8_E5M2, nullptr},
    {Code::Float, "e"},
    {Code::Bfloat, nullptr},
    {Code::Float, "f"},
    {Code::Float, "d"},
    {Code::Complex, "Zf"},
    {Code::Complex, "Zd"},
}};
static_assert(spellings.size() == static_cast<std::size_t>(DType::string) && sizeof(long) == 8);

inline const char* format_of(DType dtype) noexcept {
  return dtype < DType::string ? spellings[static_cast<std::size_t>(dtype)].format : nullptr;
}

inline std::string_view name_of(DType dtype) noexcept {
  return dtype == DType::boolean ? "bool" : detail::facts_of(dtype).name;
}

inline std::optional<DType> dtype_of(Code code, std::size_t bits) noexcept {
  for (std::size_t index = 0; index < spellings.size(); ++index) {
    const auto dtype = static_cast<DType>(index);
    if (spellings[index].code == code && size_of(dtype) * 8 == bits) return dtype;
  }
  return std::nullopt;
}

/// From a buffer's format, without its byte order.
inline std::optional<DType> dtype_of(std::string_view format, std::size_t bits) noexcept {
  if (format == "Zf" || format == "Zd") return dtype_of(Code::Complex, bits);
  const auto among = [format](std::string_view letters) {
    return format.size() == 1 && letters.find(format[0]) != std::string_view::npos;
  };
  if (among("efd")) return dtype_of(Code::Float, bits);
  if (among("bhilq")) return dtype_of(Code::Int, bits);
  if (among("BHILQ")) return dtype_of(Code::UInt, bits);
  return among("?") ? dtype_of(Code::Bool, bits) : std::nullopt;
}

/// From a name, or a dtype of NumPy or PyTorch.
inline DType parse_dtype(nb::handle dtype) {
  const nb::handle known = PyDict_GetItem(imports.dtype_codes.ptr(), dtype.ptr());
  return static_cast<DType>(known ? nb::cast<int>(known)
                                  : nb::cast<int>(call(imports.arrays.attr("dtype_code"), dtype)));
}

inline Shape parse_shape(nb::handle extents) {
  Shape shape;
  const auto add = [&shape](nb::handle extent) {
    const Py_ssize_t value = PyNumber_AsSsize_t(extent.ptr(), PyExc_OverflowError);
    if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    shape.push_back(value);
  };
  if (PyLong_CheckExact(extents.ptr()) || PySequence_Check(extents.ptr()) == 0) {
    add(extents);
  } else {
    for (const nb::handle extent : nb::tuple(extents)) add(extent);
  }
  return shape;
}

inline nb::tuple to_tuple(const Shape& shape) {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return nb::tuple(extents);
}

/// The two things that a DLPack capsule may point to. nanobind keeps its own to itself.
struct PlainCapsule {
  static constexpr const char* name = "dltensor";
  static constexpr const char* used_name = "used_dltensor";

  nb::dlpack::dltensor tensor{};
  void* owner = nullptr;
  void (*deleter)(PlainCapsule*) = nullptr;
};

struct VersionedCapsule {
  static constexpr const char* name = "dltensor_versioned";
  static constexpr const char* used_name = "used_dltensor_versioned";
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;

  std::uint32_t major_version = 1;
  std::uint32_t minor_version = 1;
  void* owner = nullptr;
  void (*deleter)(VersionedCapsule*) = nullptr;
  std::uint64_t flags = 0;
  nb::dlpack::dltensor tensor{};
};
static_assert(sizeof(PlainCapsule) == 64 && sizeof(VersionedCapsule) == 80);

}  // namespace tensorhop::python

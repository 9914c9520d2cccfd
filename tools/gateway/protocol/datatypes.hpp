#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>
#include <tensorhop/dtype.hpp>

#include "inference.pb.h"
#include "protocol/failure.hpp"

namespace tensorhop::gateway {

static_assert(std::endian::native == std::endian::little, "raw contents are little-endian");

inline constexpr std::string_view method_prefix = "/inference.GRPCInferenceService/";
/// By this an importer knows an exporter from another kind of server.
inline constexpr const char* platform_name = "tensorhop";

/// The protocol has no optional outputs, so an exporter marks each by a parameter of the model.
inline std::string optional_key(std::string_view output) {
  return text("outputs/", output, "/optional");
}

/// The fields of `InferTensorContents`, by number.
enum class Contents { none, bools, ints, int64s, uints, uint64s, fp32s, fp64s, bytes };

/// A dtype that the protocol has too.
struct Datatype {
  DType dtype;
  std::string_view name;
  inference::DataType in_config;
  Contents contents;
};

inline constexpr std::array<Datatype, 14> datatypes{{
    {DType::boolean, "BOOL", inference::TYPE_BOOL, Contents::bools},
    {DType::int8, "INT8", inference::TYPE_INT8, Contents::ints},
    {DType::int16, "INT16", inference::TYPE_INT16, Contents::ints},
    {DType::int32, "INT32", inference::TYPE_INT32, Contents::ints},
    {DType::int64, "INT64", inference::TYPE_INT64, Contents::int64s},
    {DType::uint8, "UINT8", inference::TYPE_UINT8, Contents::uints},
    {DType::uint16, "UINT16", inference::TYPE_UINT16, Contents::uints},
    {DType::uint32, "UINT32", inference::TYPE_UINT32, Contents::uints},
    {DType::uint64, "UINT64", inference::TYPE_UINT64, Contents::uint64s},
    {DType::float16, "FP16", inference::TYPE_FP16, Contents::none},
    {DType::bfloat16, "BF16", inference::TYPE_BF16, Contents::none},
    {DType::float32, "FP32", inference::TYPE_FP32, Contents::fp32s},
    {DType::float64, "FP64", inference::TYPE_FP64, Contents::fp64s},
    {DType::string, "BYTES", inference::TYPE_STRING, Contents::bytes},
}};

inline const Datatype& datatype_named(std::string_view name, std::string_view tensor) {
  const auto* found = std::ranges::find(datatypes, name, &Datatype::name);
  if (found != datatypes.end()) return *found;
  std::string known;
  for (const Datatype& type : datatypes) known += text(known.empty() ? "" : ", ", type.name);
  refuse(Errc::invalid_argument, "tensor \"", tensor, "\" has the unknown datatype \"", name,
         "\". Use one of ", known, ".");
}

inline const Datatype& datatype_of(DType dtype, std::string_view tensor) {
  const auto* found = std::ranges::find(datatypes, dtype, &Datatype::dtype);
  if (found != datatypes.end()) return *found;
  refuse(Errc::incompatible, "tensor \"", tensor, "\" is ", dtype,
         ", which the Open Inference Protocol lacks. Convert it, or send its bytes as uint8.");
}

}  // namespace tensorhop::gateway

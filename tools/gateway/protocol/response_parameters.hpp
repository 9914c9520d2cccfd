#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <tensorhop/bundle.hpp>
#include <tensorhop/detail/batch/names.hpp>
#include <variant>

#include "protocol/datatypes.hpp"
#include "protocol/limits.hpp"

/// A reply in the pool has only tensors, so a response's parameters travel there as one more: a
/// string that holds them as a JSON object. An importer adds it, and an exporter takes it out.
namespace tensorhop::gateway {

using detail::parameters_name;
using Json = nlohmann::json;

/// A parameter's value. It is unsigned only if it does not fit the signed type.
using Given = std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::string>;

/// Whether a response's parameter is about its way over the network.
inline bool is_framing(std::string_view key) {
  return key.starts_with("triton_") || key == label_key || key == "binary_data_size" ||
         key == "sequence_id" || key == "sequence_start" || key == "sequence_end";
}

/// Collects what a model has put in the parameters of a response, or of one of its outputs.
class ResponseParameters {
 public:
  void take(const std::string& key, const Given& value) {
    if (is_framing(key) || is_python_type(key, value)) return;
    const auto keep = [&]<class Value>(const Value& given) {
      if constexpr (std::same_as<Value, double>) {  // JSON has no other way to write these three.
        const char* odd = std::isnan(given) ? "NaN" : given < 0 ? "-Infinity" : "Infinity";
        add(key, std::isfinite(given) ? Json(given) : Json(odd));
      } else if constexpr (!std::same_as<Value, std::monostate>) {
        add(key, given);
      }
    };
    std::visit(keep, value);
  }

  /// They get names such as "outputs/label/language".
  void take_from(const std::string& output, const ResponseParameters& its) {
    for (const auto& item : its.object_.items()) {
      add(text("outputs/", output, "/", item.key()), item.value());
    }
  }

  [[nodiscard]] bool empty() const { return object_.empty(); }

  /// False if the pool has no room for them.
  [[nodiscard]] bool try_add_to(Bundle& reply, const Pool& pool, const Wait& wait = {}) const {
    if (empty()) return true;
    const std::string json = object_.dump(-1, ' ', false, Json::error_handler_t::replace);
    if (!pool.try_allocate(json.size() + size_of(DType::string), wait)) return false;
    reply.add(Tensor::from_strings(pool, parameters_name, {json}));
    return true;
  }

 private:
  /// MLServer says of every response which Python type it was made from.
  static bool is_python_type(std::string_view key, const Given& value) {
    const auto* type = std::get_if<std::string>(&value);
    return key == "content_type" && type != nullptr &&
           (*type == "np" || *type == "str" || *type == "pd" || *type == "dict");
  }

  void add(const std::string& key, Json value) {
    bytes_ += key.size() + (value.is_string() ? value.get_ref<std::string&>().size() : 0) + 8;
    if (bytes_ > max_response_parameter_bytes) {
      refuse(Errc::limit_exceeded, "the response's parameters take more than ",
             max_response_parameter_bytes, " bytes. Have the model give the long ones as tensors.");
    }
    object_[key] = std::move(value);
  }

  Json object_;
  std::size_t bytes_ = 0;
};

inline Bundle without_parameters(const Bundle& reply) {
  Bundle rest;
  for (const Tensor& tensor : reply) {
    if (tensor.name() != parameters_name) rest.add(tensor);
  }
  return rest;
}

/// Takes the parameters out of a reply. What the protocol cannot carry as parameters stays a
/// tensor, such as rows that differ because a batcher has put them together from several responses.
inline Json take_out_parameters(Bundle& reply) {
  if (!reply.contains(parameters_name)) return {};
  const Tensor& rows = reply.at(parameters_name);
  if (rows.dtype() != DType::string || rows.size() == 0) return {};
  const std::string_view json = rows.string_at(0);
  if (json.size() > max_response_parameter_bytes) return {};
  for (std::size_t row = 1; row < rows.size(); ++row) {
    if (rows.string_at(row) != json) return {};
  }
  Json object = Json::parse(json, nullptr, false);
  if (!object.is_object()) return {};
  for (const auto& item : object.items()) {
    if (item.value().is_structured() || item.value().is_null() || is_framing(item.key())) return {};
  }
  reply = without_parameters(reply);
  return object;
}

/// `value` is a bool, a number or a string.
inline void set_parameter(inference::InferParameter& to, const Json& value) {
  if (value.is_boolean()) return to.set_bool_param(value.get<bool>());
  if (value.is_string()) return to.set_string_param(value.get<std::string>());
  if (value.is_number_float()) return to.set_double_param(value.get<double>());
  const bool is_large = value.is_number_unsigned() && value.get<std::uint64_t>() > INT64_MAX;
  is_large ? to.set_uint64_param(value.get<std::uint64_t>())
           : to.set_int64_param(value.get<std::int64_t>());
}

}  // namespace tensorhop::gateway

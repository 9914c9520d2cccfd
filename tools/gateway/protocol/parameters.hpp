#pragma once

#include <cctype>
#include <chrono>
#include <cmath>
#include <variant>

#include "protocol/outline.hpp"

/// A request's parameters, id and `traceparent`, and the `CallOptions` that they stand for.
namespace tensorhop::gateway {

/// The protocol takes the integer 0 for no sequence, so this text stands for the key 0.
inline constexpr std::string_view id_of_key_0 = "tensorhop-key-0";

inline std::uint64_t key_of(std::string_view id) {
  return id == id_of_key_0 ? 0 : affinity_key(id);
}

/// Whether the protocol gives a parameter a meaning of its own, so that no handler gets it.
inline bool is_reserved(std::string_view key) {
  return key == "priority" || key == "timeout" || key == "binary_data_output" ||
         key.starts_with("triton_");
}

inline std::uint64_t count_in(std::string_view key, const Given& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  if (const auto* large = std::get_if<std::uint64_t>(&value)) return *large;
  if (const auto* whole = std::get_if<std::int64_t>(&value); whole != nullptr && *whole >= 0) {
    return static_cast<std::uint64_t>(*whole);
  }
  const auto* real = std::get_if<double>(&value);
  if (real != nullptr && *real >= 0 && *real < 0x1p53 && std::trunc(*real) == *real) {
    return static_cast<std::uint64_t>(*real);
  }
  refuse(Errc::invalid_argument, "the parameter \"", key, "\" must be an integer, 0 or more.");
}

inline std::size_t longest_parameter(bool of_request) {
  return of_request ? max_parameter_bytes : max_response_parameter_bytes;
}

inline void count_parameter(Outline& request, std::size_t bytes) {
  request.parameter_bytes += bytes;
  if (request.parameter_bytes <= max_parameter_bytes) return;
  refuse(Errc::limit_exceeded, "the request's parameters take more than ", max_parameter_bytes,
         " bytes. Send the long ones as tensors.");
}

inline void keep_parameter(Outline& request, Parameters& kept, const std::string& key,
                           Given value) {
  const auto* string = std::get_if<std::string>(&value);
  count_parameter(request, key.size() + (string != nullptr ? string->size() : 8));
  const auto keep = [&]<class Value>(Value& given) {
    if constexpr (std::same_as<Value, std::monostate> || std::same_as<Value, std::uint64_t>) {
      refuse(Errc::invalid_argument, "the parameter \"", key, "\" must be a bool, a signed ",
             "integer of 64 bits, a real number or a string. Send anything else as a tensor.");
    } else {
      kept.insert_or_assign(key, std::move(given));
    }
  };
  std::visit(keep, value);
}

/// A text is also kept as a parameter, since its key does not say what it was.
inline void take_sequence(Outline& request, Given value) {
  std::optional<std::uint64_t>& key = request.options.affinity;
  key.reset();
  if (const auto* id = std::get_if<std::string>(&value)) {
    if (id->empty()) return;
    key = key_of(*id);
    if (*id == id_of_key_0) return;
    return keep_parameter(request, request.options.parameters, "sequence_id", std::move(value));
  }
  const auto* whole = std::get_if<std::int64_t>(&value);
  const std::uint64_t number =
      whole != nullptr ? static_cast<std::uint64_t>(*whole) : count_in("sequence_id", value);
  if (number != 0) key = number;
}

inline void take_parameter(Outline& request, const std::string& key, Given value) {
  CallOptions& options = request.options;
  if (key == "sequence_id") {
    take_sequence(request, std::move(value));
  } else if (!is_reserved(key)) {
    keep_parameter(request, options.parameters, key, std::move(value));
  } else if (key == "priority") {  // Triton's 1 is the highest, and its 0 is the default.
    const std::uint64_t level = count_in(key, value);
    options.priority = level == 1 ? Priority::high : level > 2 ? Priority::low : Priority::normal;
  } else if (key == "timeout") {
    constexpr std::uint64_t decades = std::uint64_t{1} << 50;
    const std::uint64_t limit = std::min(count_in(key, value), decades);
    if (limit != 0) options.timeout = std::chrono::microseconds(limit);
  } else if (key == "binary_data_output") {
    request.wants_binary = count_in(key, value) != 0;
  } else if (key == "triton_enable_empty_final_response") {
    request.wants_empty_final = count_in(key, value) != 0;
  } else {
    refuse(Errc::incompatible, "the gateway lacks Triton's parameter \"", key, "\". Leave it out.");
  }
}

/// The parameters of one input or output. They may come before its name.
class TensorParameters {
 public:
  TensorParameters(Outline& message, bool of_request)
      : message_(message), of_request_(of_request) {}

  void take(const std::string& key, Given value) {
    if (!of_request_) return given_back_.take(key, value);
    if (key.starts_with("shared_memory_")) refuse_shared_memory();
    if (key == "classification") {
      refuse(Errc::incompatible, "the gateway lacks Triton's classification extension. Ask for ",
             "the scores, and rank them in the client.");
    }
    // These two are about HTTP's framing, and some clients send them over gRPC as well.
    if (key == "binary_data" || key == "binary_data_size") return;
    keep_parameter(message_, found_, key, std::move(value));
  }

  /// Makes them the message's own, with names such as "inputs/image/content_type".
  void pass_on(const char* list, const std::string& tensor) {
    message_.parameters.take_from(tensor, given_back_);
    for (auto& [key, value] : found_) {
      const std::string prefix = text(list, "/", tensor, "/");
      count_parameter(message_, prefix.size());
      message_.options.parameters.insert_or_assign(prefix + key, std::move(value));
    }
  }

 private:
  Outline& message_;
  bool of_request_;
  Parameters found_;
  ResponseParameters given_back_;
};

/// A call has one trace, and a request may have both of these. A parameter cannot take the other,
/// since it would keep a batcher from putting requests together.
struct Trace {
  std::string traceparent, id;

  /// Only what has the form of a `traceparent` is taken for one, so that is safe in a header.
  static Trace split(std::string_view trace) {
    const std::string_view word = trace.substr(0, trace.find(' '));
    const auto fits = [](unsigned char one) { return std::isxdigit(one) != 0 || one == '-'; };
    if (word.size() < 55 || word[2] != '-' || word[35] != '-' || word[52] != '-' ||
        !std::ranges::all_of(word, fits)) {
      return {"", valid_utf8(trace)};
    }
    return {std::string(word), valid_utf8(trace.substr(std::min(word.size() + 1, trace.size())))};
  }

  [[nodiscard]] std::string joined() const {
    return valid_utf8(traceparent) + (traceparent.empty() || id.empty() ? "" : " ") + id;
  }
};

}  // namespace tensorhop::gateway

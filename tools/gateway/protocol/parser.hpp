#pragma once

#include <charconv>
#include <chrono>
#include <optional>
#include <tensorhop/call_options.hpp>
#include <tensorhop/shape.hpp>
#include <vector>

#include "protocol/datatypes.hpp"
#include "protocol/fields.hpp"
#include "protocol/limits.hpp"

/// The first of two passes over an inference request or response. It checks the message and notes
/// where each tensor's elements lie, in memory that the limits bound whatever the message says.
/// The second pass, in unpack.hpp, copies the elements from there into the pool.
namespace tensorhop::gateway {

enum class MessageKind { request, response, stream_response };

inline WireType wire_type_of(Contents contents) {
  if (contents == Contents::fp32s) return WireType::fixed32;
  return contents == Contents::fp64s ? WireType::fixed64 : WireType::varint;
}

struct Extent {
  int begin = 0;
  int end = 0;

  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(end - begin); }
};

struct TensorOutline {
  std::string name;
  const Datatype* type = nullptr;
  Shape shape;
  std::size_t count = 0;               ///< of elements, by the shape
  Extent place;                        ///< of its raw contents, or else of its whole description
  std::array<std::size_t, 9> typed{};  ///< elements in each field of its typed contents

  [[nodiscard]] std::size_t pool_bytes() const {
    return count * size_of(type->dtype) + (type->dtype == DType::string ? place.size() : 0);
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    gateway::refuse(Errc::invalid_argument, "tensor \"", name, "\" is ", type->name, shape, ", ",
                    parts...);
  }
};

struct Outline {
  std::string model, version, id;
  std::vector<TensorOutline> tensors;
  bool raw = false;
  std::size_t pool_bytes = 0;

  // Of a request:
  std::vector<std::string> outputs;  ///< none means all
  CallOptions options;
  bool wants_empty_final = false;

  // Of a stream's response:
  bool is_final = false;
  std::string error, label;
};

class Parser {
 public:
  /// Throws an `Error`. `outline` then has what came before the fault, such as the id.
  static void parse(grpc::ByteBuffer& message, MessageKind kind, Outline& outline) {
    Parser parser(message, outline);
    if (kind == MessageKind::stream_response) {
      parser.read_stream_response();
    } else {
      parser.read_message(parser.in_.size(), kind == MessageKind::request);
    }
    parser.match_contents();
  }

 private:
  struct Parameter {
    std::string key;
    std::optional<std::uint64_t> number;
    bool negative = false;
    std::optional<std::string> string;
  };

  Parser(grpc::ByteBuffer& message, Outline& outline) : in_(message), out_(outline) {}

  void read_stream_response() {
    in_.each(in_.size(), [&](const Field& field) {
      if (field.is(1)) out_.error = in_.string(field, mib, "an error's text");
      if (field.is(2)) read_message(field.end, false);
    });
  }

  void read_message(int end, bool request) {
    in_.each(end, [&](const Field& field) {
      if (field.is(1)) out_.model = read_text(field, max_name, "the model's name");
      if (field.is(2)) out_.version = read_text(field, max_name, "the model's version");
      if (field.is(3)) out_.id = read_text(field, max_id, "the request's id");
      if (field.is(4)) apply(read_parameter(field), request);
      if (field.is(5)) read_tensor(field, add(out_.tensors));
      if (field.is(6) && request) read_output(field, add(out_.outputs));
      if (field.is(request ? 7 : 6)) add(raws_) = {in_.position(), field.end};
    });
  }

  template <class Item>
  static Item& add(std::vector<Item>& items) {
    if (items.size() == max_tensors) {
      refuse(Errc::limit_exceeded, "the message has more than ", max_tensors,
             " tensors. Stack some of them, or make several calls.");
    }
    return items.emplace_back();
  }

  std::string read_text(const Field& field, std::size_t limit, const char* what) {
    std::string bytes = in_.string(field, limit, what);
    if (valid_utf8(bytes) != bytes) refuse(Errc::invalid_argument, what, " must be UTF-8.");
    return bytes;
  }

  Parameter read_parameter(const Field& entry) {
    Parameter parameter;
    const auto read_value = [&](const Field& field) {
      const bool is_signed = field.is(2, WireType::varint);
      if (is_signed || field.is(1, WireType::varint) || field.is(5, WireType::varint)) {
        parameter.number = field.value;
        parameter.negative = is_signed && static_cast<std::int64_t>(field.value) < 0;
      }
      // A longer text belongs to some parameter that the gateway ignores.
      if (field.is(3) && field.value <= max_id) parameter.string = in_.string(field, max_id, "");
    };
    in_.each(entry.end, [&](const Field& field) {
      if (field.is(1)) parameter.key = in_.string(field, max_id, "a parameter's name");
      if (field.is(2)) in_.each(field.end, read_value);
    });
    return parameter;
  }

  void apply(const Parameter& parameter, bool request) {
    const std::string& key = parameter.key;
    const auto number = [&] {
      if (parameter.number && !parameter.negative) return *parameter.number;
      refuse(Errc::invalid_argument, "the parameter \"", key, "\" must be an integer, 0 or more.");
    };
    CallOptions& options = out_.options;
    if (!request) {
      if (key == "triton_final_response") out_.is_final = number() != 0;
      if (key == label_key) out_.label = parameter.string.value_or("");
    } else if (key == "sequence_id") {
      options.affinity = affinity_of(parameter);
    } else if (key == "priority") {  // Triton's 1 is the highest, and its 0 is the default.
      const std::uint64_t level = number();
      options.priority = level == 1 ? Priority::high : level > 2 ? Priority::low : Priority::normal;
    } else if (key == "timeout" && number() != 0) {
      constexpr std::uint64_t decades = std::uint64_t{1} << 50;
      options.timeout = std::chrono::microseconds(std::min(number(), decades));
    } else if (key == "triton_enable_empty_final_response") {
      out_.wants_empty_final = number() != 0;
    }
  }

  /// A number is its own key, written out or not. The integer 0 and "" mean no sequence.
  static std::optional<std::uint64_t> affinity_of(const Parameter& parameter) {
    if (parameter.number) return *parameter.number != 0 ? parameter.number : std::nullopt;
    if (!parameter.string) {
      refuse(Errc::invalid_argument, "the parameter \"sequence_id\" must be an integer, or a ",
             "string of at most ", max_id, " bytes.");
    }
    const std::string& id = *parameter.string;
    if (id.empty()) return std::nullopt;
    std::uint64_t key = 0;
    const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), key);
    return error == std::errc() && end == id.data() + id.size() ? key
                                                                : std::hash<std::string>()(id);
  }

  /// To ignore one of these would give the client something other than what it asked for.
  void check_tensor_parameter(const Field& entry) {
    const std::string key = read_parameter(entry).key;
    if (key.starts_with("shared_memory_")) refuse_shared_memory();
    if (key == "classification") {
      refuse(Errc::incompatible, "the gateway lacks Triton's classification extension. Ask for ",
             "the scores, and rank them in the client.");
    }
  }

  void read_output(const Field& output, std::string& name) {
    in_.each(output.end, [&](const Field& field) {
      if (field.is(1)) name = read_text(field, max_name, "an output's name");
      if (field.is(2)) check_tensor_parameter(field);
    });
  }

  void read_tensor(const Field& description, TensorOutline& tensor) {
    tensor.place = {in_.position(), description.end};
    std::string datatype;
    const auto add_axis = [&](std::uint64_t extent) {
      if (tensor.shape.size() == max_axes) {
        refuse(Errc::limit_exceeded, "tensor \"", tensor.name, "\" has more than ", max_axes,
               " axes. Merge some of them.");
      }
      tensor.shape.push_back(static_cast<std::int64_t>(extent));
    };
    in_.each(description.end, [&](const Field& field) {
      if (field.is(1)) tensor.name = read_text(field, max_name, "a tensor's name");
      if (field.is(2)) datatype = in_.string(field, max_name, "a datatype");
      if (field.number == 3) in_.each_number(field, WireType::varint, add_axis);
      if (field.is(4)) check_tensor_parameter(field);
      if (field.is(5)) in_.each(field.end, [&](const Field& run) { count_typed(run, tensor); });
    });
    tensor.type = &datatype_named(datatype, tensor.name);
    tensor.count = 1;
    for (const std::int64_t extent : tensor.shape) {
      if (extent < 0) tensor.refuse("with a negative extent. Give the real one.");
      // It saturates above what a message can hold, and a later 0 still makes it 0.
      constexpr std::size_t beyond = std::size_t{1} << 31;
      tensor.count =
          std::min(tensor.count * std::min(static_cast<std::size_t>(extent), beyond), beyond);
    }
  }

  void count_typed(const Field& run, TensorOutline& tensor) {
    if (run.number >= tensor.typed.size()) return;
    std::size_t& count = tensor.typed[run.number];
    const auto contents = static_cast<Contents>(run.number);
    if (contents == Contents::bytes) {
      count += run.type == WireType::bytes ? 1 : 0;
    } else if (run.type == WireType::bytes && wire_type_of(contents) != WireType::varint) {
      const std::size_t size = contents == Contents::fp32s ? 4 : 8;
      in_.check(run.value % size == 0);
      count += run.value / size;
    } else {
      in_.each_number(run, wire_type_of(contents), [&](std::uint64_t) { ++count; });
    }
  }

  void match_contents() {
    out_.raw = !raws_.empty();
    if (out_.raw && raws_.size() != out_.tensors.size()) {
      refuse(Errc::invalid_argument, "the message has ", out_.tensors.size(), " tensors and ",
             raws_.size(), " raw contents. Give raw contents for all of them, or for none.");
    }
    std::size_t strings = 0;
    for (std::size_t index = 0; index < out_.tensors.size(); ++index) {
      TensorOutline& tensor = out_.tensors[index];
      out_.raw ? match_raw(tensor, raws_[index]) : match_typed(tensor);
      if (tensor.type->dtype == DType::string) strings += tensor.count;
      out_.pool_bytes += tensor.pool_bytes();
    }
    if (strings > max_strings) {
      refuse(Errc::limit_exceeded, "the message has ", strings, " strings, and the limit is ",
             max_strings, ". Make several calls.");
    }
  }

  static void match_raw(TensorOutline& tensor, Extent raw) {
    if (tensor.typed != decltype(tensor.typed){}) {
      tensor.refuse("and has both raw and typed contents. Give only one kind.");
    }
    tensor.place = raw;
    const bool strings = tensor.type->dtype == DType::string;
    if (strings ? raw.size() < 4 * tensor.count : raw.size() != tensor.pool_bytes()) {
      tensor.refuse("which does not match its ", raw.size(),
                    " bytes of raw contents. Correct the shape or the datatype.");
    }
  }

  static void match_typed(const TensorOutline& tensor) {
    const auto own = static_cast<std::size_t>(tensor.type->contents);
    if (own == 0 && tensor.count != 0) {
      tensor.refuse("for which typed contents have no field. Send raw contents.");
    }
    for (std::size_t field = 1; field < tensor.typed.size(); ++field) {
      if (field != own && tensor.typed[field] != 0) {
        tensor.refuse("but its typed contents are in the field of another datatype. Move them.");
      }
    }
    if (tensor.typed[own] != tensor.count) {
      tensor.refuse("which does not match its ", tensor.typed[own],
                    " elements of typed contents. Correct the shape.");
    }
  }

  Fields in_;
  Outline& out_;
  std::vector<Extent> raws_;
};

}  // namespace tensorhop::gateway

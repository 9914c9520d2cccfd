#pragma once

#include "protocol/fields.hpp"
#include "protocol/parameters.hpp"

/// The first pass over an inference request or response in protobuf. unpack.hpp has the second.
namespace tensorhop::gateway {

enum class MessageKind { request, response, stream_response };

inline WireType wire_type_of(Contents contents) {
  if (contents == Contents::fp32s) return WireType::fixed32;
  return contents == Contents::fp64s ? WireType::fixed64 : WireType::varint;
}

/// Triton wraps each response of a stream, and MLServer does not. A wrapper has only the fields 1
/// and 2, and its first is an error where a bare response has the model's name.
inline MessageKind kind_of_item(grpc::ByteBuffer& message, const std::string& model) {
  Fields in(message);
  bool bare = false;
  in.each(in.size(), [&](const Field& field) {
    bare = bare || field.number > 2 ||
           (field.is(1) && field.value == model.size() && in.string(field, SIZE_MAX, "") == model);
  });
  return bare ? MessageKind::response : MessageKind::stream_response;
}

class Parser {
 public:
  /// Throws an `Error`. `outline` then has what came before the fault, such as the id.
  static void parse(grpc::ByteBuffer& message, MessageKind kind, Outline& outline) {
    Parser parser(message, kind == MessageKind::request, outline);
    if (kind == MessageKind::stream_response) {
      parser.read_stream_response();
    } else {
      parser.read_message(parser.in_.size());
    }
    parser.match_contents();
    outline.add_up();
  }

 private:
  Parser(grpc::ByteBuffer& message, bool request, Outline& outline)
      : in_(message), request_(request), out_(outline) {}

  void read_stream_response() {
    in_.each(in_.size(), [&](const Field& field) {
      if (field.is(1)) out_.error = in_.string(field, mib, "an error's text");
      if (field.is(2)) read_message(field.end);
    });
  }

  void read_message(int end) {
    in_.each(end, [&](const Field& field) {
      if (field.is(1)) out_.model = read_text(field, max_name, "the model's name");
      if (field.is(2)) out_.version = read_text(field, max_name, "the model's version");
      if (field.is(3)) out_.id = read_text(field, max_id, "the request's id");
      if (field.is(4)) apply(read_parameter(field));
      if (field.is(5)) read_tensor(field, add_tensor(out_.tensors));
      if (field.is(6) && request_) read_output(field, add_tensor(out_.outputs).name);
      if (field.is(request_ ? 7 : 6)) add_tensor(raws_) = {in_.position(), field.end};
    });
  }

  std::string read_text(const Field& field, std::size_t limit, const char* what) {
    std::string bytes = in_.string(field, limit, what);
    if (valid_utf8(bytes) != bytes) refuse(Errc::invalid_argument, what, " must be UTF-8.");
    return bytes;
  }

  std::pair<std::string, Given> read_parameter(const Field& entry) {
    std::string key;
    Given value;
    const auto read_value = [&](const Field& field) {
      const auto whole = static_cast<std::int64_t>(field.value);
      if (field.is(1, WireType::varint)) value = field.value != 0;
      if (field.is(2, WireType::varint)) value = whole;
      if (field.is(4, WireType::fixed64)) value = std::bit_cast<double>(field.value);
      if (field.is(5, WireType::varint)) value = whole >= 0 ? Given(whole) : Given(field.value);
      if (field.is(3)) value = read_text(field, longest_parameter(request_), "a parameter");
    };
    in_.each(entry.end, [&](const Field& field) {
      if (field.is(1)) key = read_text(field, max_parameter_bytes, "a parameter's name");
      if (field.is(2)) in_.each(field.end, read_value);
    });
    return {std::move(key), std::move(value)};
  }

  void apply(std::pair<std::string, Given> parameter) {
    auto& [key, value] = parameter;
    if (request_) return take_parameter(out_, key, std::move(value));
    if (key == "triton_final_response") out_.is_final = count_in(key, value) != 0;
    const auto* label = std::get_if<std::string>(&value);
    if (key == label_key && label != nullptr) out_.label = *label;
    out_.parameters.take(key, value);
  }

  void read_parameter(const Field& entry, TensorParameters& into) {
    auto [key, value] = read_parameter(entry);
    into.take(key, std::move(value));
  }

  void read_output(const Field& output, std::string& name) {
    TensorParameters parameters(out_, request_);
    in_.each(output.end, [&](const Field& field) {
      if (field.is(1)) name = read_text(field, max_name, "an output's name");
      if (field.is(2)) read_parameter(field, parameters);
    });
    parameters.pass_on("outputs", name);
  }

  void read_tensor(const Field& description, TensorOutline& tensor) {
    tensor.place = {in_.position(), description.end};
    std::string datatype;
    TensorParameters parameters(out_, request_);
    const auto add_axis = [&](std::uint64_t bits) {
      tensor.add_axis(static_cast<std::int64_t>(bits));
    };
    in_.each(description.end, [&](const Field& field) {
      if (field.is(1)) tensor.name = read_text(field, max_name, "a tensor's name");
      if (field.is(2)) datatype = in_.string(field, max_name, "a datatype");
      if (field.number == 3) in_.each_number(field, WireType::varint, add_axis);
      if (field.is(4)) read_parameter(field, parameters);
      if (field.is(5)) in_.each(field.end, [&](const Field& run) { count_typed(run, tensor); });
    });
    tensor.set_type(datatype);
    parameters.pass_on("inputs", tensor.name);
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
    if (!raws_.empty() && raws_.size() != out_.tensors.size()) {
      refuse(Errc::invalid_argument, "the message has ", out_.tensors.size(), " tensors and ",
             raws_.size(), " raw contents. Give raw contents for all of them, or for none.");
    }
    for (std::size_t index = 0; index < out_.tensors.size(); ++index) {
      TensorOutline& tensor = out_.tensors[index];
      raws_.empty() ? match_typed(tensor) : match_raw(tensor, raws_[index]);
    }
  }

  static void match_raw(TensorOutline& tensor, Extent raw) {
    if (tensor.typed != decltype(tensor.typed){}) {
      tensor.refuse("and has both raw and typed contents. Give only one kind.");
    }
    tensor.set_raw(raw);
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
  bool request_;
  Outline& out_;
  std::vector<Extent> raws_;
};

}  // namespace tensorhop::gateway

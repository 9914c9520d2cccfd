#pragma once

#include <google/protobuf/reflection.h>

#include "http/elements.hpp"
#include "http/message.hpp"
#include "protocol/response_parameters.hpp"
#include "protocol/writer.hpp"

/// Messages and tensors to the body of an HTTP message.
namespace tensorhop::gateway {

inline Body body_of(const std::string& text, const char* type) {
  return {{grpc::Slice(text)}, text.size(), type};
}

inline Body body_of(const Json& json) { return body_of(json.dump(), Body::json_type); }

/// protobuf's own JSON quotes integers of 64 bits, which the protocol's does not. This has the
/// types of field that the catalogue's answers have.
inline Json as_json(const google::protobuf::Message& message) {
  using Field = google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& in = *message.GetReflection();
  Json object = Json::object();
  for (int number = 0; number < message.GetDescriptor()->field_count(); ++number) {
    const Field* field = message.GetDescriptor()->field(number);
    const Field::CppType type = field->cpp_type();
    Json value;
    if (field->is_map()) {
      for (const auto& entry : in.GetRepeatedFieldRef<google::protobuf::Message>(message, field)) {
        const Json pair = as_json(entry);
        value[pair.at("key").get<std::string>()] = pair.at("value");
      }
    } else if (field->is_repeated()) {
      value = Json::array();
      for (int at = 0; at < in.FieldSize(message, field); ++at) {
        value.push_back(
            type == Field::CPPTYPE_MESSAGE  ? as_json(in.GetRepeatedMessage(message, field, at))
            : type == Field::CPPTYPE_STRING ? Json(in.GetRepeatedString(message, field, at))
            : type == Field::CPPTYPE_INT32  ? Json(in.GetRepeatedInt32(message, field, at))
                                            : Json(in.GetRepeatedInt64(message, field, at)));
      }
    } else if (type == Field::CPPTYPE_MESSAGE) {
      if (in.HasField(message, field)) value = as_json(in.GetMessage(message, field));
    } else {
      value = type == Field::CPPTYPE_STRING  ? Json(in.GetString(message, field))
              : type == Field::CPPTYPE_ENUM  ? Json(in.GetEnum(message, field)->name())
              : type == Field::CPPTYPE_BOOL  ? Json(in.GetBool(message, field))
              : type == Field::CPPTYPE_INT32 ? Json(in.GetInt32(message, field))
                                             : Json(in.GetUInt64(message, field));
    }
    if (!value.is_null()) object[field->name()] = std::move(value);
  }
  return object;
}

/// Writes an inference request or response. Its binary tensors follow the JSON as raw contents.
class JsonWriter {
 public:
  JsonWriter(const Lender& lender, std::size_t max_message) : writer_(lender, max_message) {}

  /// The most bytes that a tensor's elements come to.
  [[nodiscard]] std::size_t most_bytes(const Tensor& tensor, bool binary) const {
    return writer_.size_of_contents(tensor) * (binary ? 1 : 10);
  }

  /// `head` is an object, to which it adds the list of that name.
  template <class IsBinary>
  Body write(const Json& head, const char* list, const Bundle& tensors, IsBinary is_binary) && {
    out_ = head.dump();
    out_.pop_back();
    out_.append(head.empty() ? "\"" : ",\"").append(list).append("\":[");
    for (const Tensor& tensor : tensors) describe(tensor, is_binary(tensor));
    close("]}");
    const std::size_t json_size = out_.size();
    writer_.append(std::move(out_));
    Body body{{}, 0, Body::json_type};
    for (const Tensor& tensor : tensors) {
      if (!is_binary(tensor)) continue;
      writer_.append_contents(tensor);
      body = {{}, 0, "application/octet-stream", json_size};
    }
    body.size = writer_.size();
    body.slices = std::move(writer_).slices();
    return body;
  }

 private:
  /// Each item of a list has a comma after it, until this.
  void close(const char* brackets) {
    if (out_.back() == ',') out_.pop_back();
    out_ += brackets;
  }

  void describe(const Tensor& tensor, bool binary) {
    const std::string_view datatype = Writer::check(tensor).name;
    out_.append("{\"name\":").append(Json(tensor.name()).dump());
    out_.append(",\"datatype\":\"").append(datatype).append("\",\"shape\":[");
    for (const std::int64_t extent : tensor.shape()) out_.append(std::to_string(extent)) += ',';
    close("],");
    if (binary) {
      out_.append("\"parameters\":{\"binary_data_size\":");
      out_.append(std::to_string(writer_.size_of_contents(tensor))).append("}},");
      return;
    }
    out_ += "\"data\":[";
    tensor.dtype() == DType::string ? write_strings(tensor) : write_numbers(tensor);
    close("]},");
  }

  void write_strings(const Tensor& tensor) {
    for (std::size_t index = 0; index < tensor.size(); ++index) {
      const std::string_view string = tensor.string_at(index);
      writer_.check_size(out_.size() + string.size());
      if (valid_utf8(string) != string) {
        refuse(Errc::incompatible, "tensor \"", tensor.name(), "\" has bytes that are not UTF-8, ",
               "which JSON cannot carry. Use binary tensors, or gRPC.");
      }
      out_.append(Json(string).dump()) += ',';
    }
  }

  void write_numbers(const Tensor& tensor) {
    writer_.check_size(out_.size() + 2 * tensor.size());
    std::vector<std::byte> gathered(tensor.is_contiguous() ? 0 : tensor.nbytes());
    if (!gathered.empty()) detail::Access::inside(tensor).gather(gathered.data());
    const std::byte* first = gathered.empty() ? tensor.raw() : gathered.data();
    with_element_type(tensor.dtype(), [&]<class Element>(std::type_identity<Element>) {
      for (std::size_t index = 0; index < tensor.size(); ++index) {
        append_element<Element>(out_, first + index * sizeof(Element));
        out_ += ',';
        writer_.check_size(out_.size());
      }
    });
  }

  Writer writer_;
  std::string out_;
};

}  // namespace tensorhop::gateway

#pragma once

#include <simdjson.h>

#include "http/elements.hpp"
#include "protocol/parameters.hpp"

namespace tensorhop::gateway {

/// Makes both passes over the JSON of an inference request or response. It builds no tree, and
/// follows no deeper nesting than a tensor has axes.
class JsonParser {
 public:
  /// The most memory that it takes for each byte of text, that byte included.
  static constexpr std::size_t bytes_per_byte = 7;
  /// The text is copied unless it has this much spare capacity.
  static constexpr std::size_t padding = simdjson::SIMDJSON_PADDING;

  JsonParser(bool request, Outline& outline) : request_(request), out_(outline) {}

  /// The first pass. Throws an `Error`.
  void parse(std::string json) {
    text_ = std::move(json);
    if (text_.starts_with("\xef\xbb\xbf")) text_.replace(0, 3, "   ");  // Windows writes this mark.
    const std::size_t size = text_.size();
    if (const std::size_t first = text_.find_first_not_of(blanks);
        first == text_.npos || text_[first] != '{') {
      refuse(Errc::invalid_argument, "the body must be a JSON object in UTF-8, such as ",
             R"({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [0.5]}]}.)");
    }
    text_.resize(size + padding);
    guarded([&] {
      document_ = parser_.iterate(text_.data(), size, text_.size());
      read_message();
      if (document_.current_location().error() == simdjson::SUCCESS) {
        refuse(Errc::invalid_argument, "the body goes on after its JSON object. Send one object.");
      }
    });
    out_.add_up();
  }

  /// The second pass. `visit(tensor, token)` gets the elements in their order, with the index of
  /// their tensor. A string's token is its contents, and lasts as long as this parser.
  template <class Visit>
  void each_element(Visit visit) {
    if (std::ranges::all_of(out_.tensors, &TensorOutline::raw)) return;
    guarded([&] {
      document_.rewind();
      std::size_t index = 0;
      const auto visit_tensor = [&](Value description) {
        each_field(description.get_object(), [&](std::string_view key, Value value) {
          if (key == "data" && !is_null(value)) each_leaf(value, index, visit);
        });
        ++index;
      };
      each_field(document_.get_object(), [&](std::string_view key, Value value) {
        if (key == list() && !is_null(value)) each_item(value, list(), visit_tensor);
      });
    });
  }

  static std::string excerpt(std::string_view token) {
    return valid_utf8(token.substr(0, 40)) + (token.size() > 40 ? "..." : "");
  }

 private:
  using Value = simdjson::ondemand::value;
  using Object = simdjson::ondemand::object;

  static constexpr const char* blanks = " \t\r\n";

  /// What the first pass notes of a tensor's "data", whose datatype and shape may come later.
  struct Data {
    std::vector<std::int64_t> nesting;  // the length of the lists at each depth
    std::size_t depth = 0;              // of its elements
    std::size_t elements = 0, strings = 0, string_bytes = 0;
    bool ragged = false;
  };

  [[nodiscard]] const char* list() const { return request_ ? "inputs" : "outputs"; }

  template <class Step>
  void guarded(Step step) {
    try {
      step();
    } catch (const simdjson::simdjson_error& error) {
      refuse_syntax(error.what());
    }
  }

  [[noreturn]] void refuse_syntax(std::string_view why) const {
    refuse(Errc::invalid_argument, "the body is not valid JSON",
           seen_ == 0 ? "" : text(" at or after byte ", seen_), ". Correct it: ", why);
  }

  /// The whole of a scalar, or the bracket that opens anything else. It is never empty.
  std::string_view token_of(Value& value) {
    std::string_view token = value.raw_json_token();
    seen_ = token.data() - text_.data();
    token = token.substr(0, token.find_last_not_of(blanks) + 1);
    if (token.empty() || std::string_view(",:]}").find(token[0]) != token.npos) {
      refuse_syntax("a value is missing, as after a comma at the end of a list.");
    }
    return token;
  }

  bool is_null(Value& value) { return token_of(value) == "null"; }

  void expect(Value& value, char opening, std::string_view what) {
    const std::string_view token = token_of(value);
    if (token[0] == opening) return;
    const char* kind = opening == '[' ? "a list" : opening == '{' ? "an object" : "a string";
    refuse(Errc::invalid_argument, what, " must be ", kind, ", and at byte ", seen_, " there is ",
           excerpt(token), ".");
  }

  template <class Visit>
  void each_item(Value& items, std::string_view what, Visit visit) {
    expect(items, '[', what);
    for (auto item : items.get_array()) visit(Value(std::move(item)));
  }

  template <class Visit>
  static void each_field(Object object, Visit visit) {
    for (auto field : object) {
      const std::string_view key = field.unescaped_key();
      visit(key, Value(field.value()));
    }
  }

  /// A field that is null counts as absent. A request may have no other fields, since a misspelt
  /// one would go unnoticed.
  template <class Visit>
  void each_known(Object object, const char* what, std::initializer_list<std::string_view> keys,
                  Visit visit) {
    unsigned seen = 0;
    each_field(object, [&](std::string_view key, Value value) {
      const auto* known = std::ranges::find(keys, key);
      if (is_null(value) || (known == keys.end() && !request_)) return;
      if (known == keys.end()) {
        std::string names;
        for (const std::string_view name : keys) names += text(names.empty() ? "" : ", ", name);
        refuse(Errc::invalid_argument, what, " has the unknown field \"", excerpt(key),
               "\". Its fields are ", names, ".");
      }
      const unsigned bit = 1U << (known - keys.begin());
      if ((std::exchange(seen, seen | bit) & bit) != 0) {
        refuse(Errc::invalid_argument, what, " has the field \"", key, "\" twice. Remove one.");
      }
      visit(key, value);
    });
  }

  Object object_in(Value& value, const char* what) {
    expect(value, '{', what);
    return value.get_object();
  }

  std::string read_text(Value& value, std::size_t limit, const char* what) {
    expect(value, '"', what);
    const std::string_view string = value.get_string();
    check_length(string.size(), limit, what);
    return std::string(string);
  }

  Given read_value(Value& value) {
    const std::string_view token = token_of(value);
    if (token[0] == '"') return read_text(value, longest_parameter(request_), "a parameter");
    if (token == "true" || token == "false") return token == "true";
    if (const auto whole = parse_exactly<std::int64_t>(token)) return *whole;
    if (const auto large = parse_exactly<std::uint64_t>(token)) return *large;
    const bool is_integer = token.find_first_not_of("-0123456789") == token.npos;
    if (const auto real = parse_exactly<double>(token); real && !is_integer) return *real;
    if (request_) return {};
    // The protocol has no lists or objects here, but some servers give them. They become text.
    const std::string_view json = simdjson::to_json_string(value);
    check_length(json.size(), longest_parameter(request_), "a parameter");
    return std::string(json.substr(0, json.find_last_not_of(blanks) + 1));
  }

  template <class Visit>
  void each_parameter(Value& parameters, Visit visit) {
    each_field(object_in(parameters, "parameters"), [&](std::string_view key, Value value) {
      if (is_null(value)) return;
      check_length(key.size(), max_parameter_bytes, "a parameter's name");
      visit(std::string(key), read_value(value));
    });
  }

  void read_message() {
    bool has_list = false;
    const auto take = [&](const std::string& key, Given value) {
      request_ ? take_parameter(out_, key, std::move(value)) : out_.parameters.take(key, value);
    };
    const auto visit = [&](std::string_view key, Value& value) {
      if (key == list()) {
        has_list = true;
        each_item(value, key, [&](Value item) { read_tensor(item, add_tensor(out_.tensors)); });
      } else if (key == "parameters") {
        each_parameter(value, take);
      } else if (!request_) {
        return;
      } else if (key == "outputs") {
        each_item(value, key, [&](Value item) { read_output(item, add_tensor(out_.outputs)); });
      } else if (key == "id") {
        out_.id = read_text(value, max_id, "the request's id");
      } else {
        (key == "model_name" ? out_.model : out_.version) = read_text(value, max_name, "a model");
      }
    };
    each_known(document_.get_object(), "the request",
               {"id", "parameters", "inputs", "outputs", "model_name", "model_version"}, visit);
    if (!has_list) refuse(Errc::invalid_argument, "the message has no \"", list(), "\". Add them.");
  }

  void read_output(Value& description, WantedOutput& output) {
    TensorParameters parameters(out_, request_);
    const auto take = [&](const std::string& key, Given value) {
      if (key == "binary_data") output.binary = count_in(key, value) != 0;
      parameters.take(key, std::move(value));
    };
    each_known(object_in(description, "an output"), "an output", {"name", "parameters"},
               [&](std::string_view key, Value& value) {
                 if (key == "name") output.name = read_text(value, max_name, "an output's name");
                 if (key == "parameters") each_parameter(value, take);
               });
    parameters.pass_on("outputs", output.name);
  }

  void read_tensor(Value& description, TensorOutline& tensor) {
    TensorParameters parameters(out_, request_);
    std::optional<std::string> datatype;
    std::optional<std::uint64_t> raw_size;
    std::optional<Data> data;
    bool has_name = false;
    bool has_shape = false;
    const auto take = [&](const std::string& key, Given value) {
      if (key == "binary_data_size") raw_size = count_in(key, value);
      parameters.take(key, std::move(value));
    };
    const auto add_axis = [&](Value item) {
      const std::string_view token = token_of(item);
      if (const auto extent = parse_element<std::int64_t>(token)) return tensor.add_axis(*extent);
      refuse(Errc::invalid_argument, "a shape has ", excerpt(token), ". Give it integers.");
    };
    const auto visit = [&](std::string_view key, Value& value) {
      has_name = has_name || key == "name";
      has_shape = has_shape || key == "shape";
      if (key == "name") tensor.name = read_text(value, max_name, "a tensor's name");
      if (key == "datatype") datatype = read_text(value, max_name, "a datatype");
      if (key == "shape") each_item(value, "a shape", add_axis);
      if (key == "parameters") each_parameter(value, take);
      if (key == "data") measure(value, 0, data.emplace());
    };
    each_known(object_in(description, "a tensor"), "a tensor",
               {"name", "datatype", "shape", "parameters", "data"}, visit);
    if (!has_name || !datatype || !has_shape) {
      const char* missing = !has_name ? "name" : !datatype ? "datatype" : "shape";
      refuse(Errc::invalid_argument, "tensor \"", tensor.name, "\" has no \"", missing,
             "\". Give each tensor a name, a datatype and a shape.");
    }
    tensor.set_type(*datatype);
    parameters.pass_on("inputs", tensor.name);
    if (data.has_value() == raw_size.has_value()) {
      tensor.refuse("and needs either \"data\" or the parameter \"binary_data_size\".");
    }
    if (data) return match(tensor, *data);
    check_length(*raw_size, INT_MAX, "a tensor");
    tensor.set_raw({0, static_cast<int>(*raw_size)});
  }

  void measure(Value& value, std::size_t depth, Data& data) {
    const char opening = token_of(value)[0];
    if (opening == '{') expect(value, '[', "a tensor's data");
    if (opening != '[') {
      data.ragged = data.ragged || (data.elements != 0 && data.depth != depth);
      data.depth = depth;
      ++data.elements;
      if (opening != '"') return;
      ++data.strings;
      data.string_bytes += std::string_view(value.get_string()).size();
      return;
    }
    if (depth == max_axes) {
      refuse(Errc::limit_exceeded, "a tensor's data is nested more than ", max_axes,
             " deep. Make it one flat list.");
    }
    if (data.nesting.size() == depth) data.nesting.push_back(-1);
    std::int64_t length = 0;
    for (auto item : value.get_array()) {
      Value inner(std::move(item));
      measure(inner, depth + 1, data);
      ++length;
    }
    const std::int64_t before = std::exchange(data.nesting[depth], length);
    data.ragged = data.ragged || (before != -1 && before != length);
  }

  /// Nested data must have the tensor's shape, or it may be transposed. Axes of 1 are harmless.
  static void match(TensorOutline& tensor, Data& data) {
    if (data.ragged || (data.elements != 0 && data.depth != data.nesting.size())) {
      tensor.refuse("but the lists in its data differ in length or depth. Pad them.");
    }
    if (data.elements != tensor.count) {
      tensor.refuse("which does not match the ", data.elements,
                    " elements of its data. Correct the shape.");
    }
    const Shape nested(data.nesting);
    std::vector<std::int64_t> axes(tensor.shape.begin(), tensor.shape.end());
    std::erase(axes, 1);
    std::erase(data.nesting, 1);
    if (data.elements != 0 && data.nesting.size() > 1 && data.nesting != axes) {
      tensor.refuse("but its data is nested as ", nested, ". Correct the shape, or make it flat.");
    }
    if (data.strings != (tensor.has_strings() ? data.elements : 0)) {
      tensor.refuse(tensor.has_strings() ? "but not all its elements are strings. Quote them."
                                         : "but its data has strings. Write numbers unquoted.");
    }
    tensor.place = {0, static_cast<int>(data.string_bytes)};
  }

  template <class Visit>
  void each_leaf(Value& value, std::size_t tensor, Visit& visit) {
    const std::string_view token = token_of(value);
    if (token[0] == '"') return visit(tensor, std::string_view(value.get_string()));
    if (token[0] != '[') return visit(tensor, token);
    for (auto item : value.get_array()) {
      Value inner(std::move(item));
      each_leaf(inner, tensor, visit);
    }
  }

  bool request_;
  Outline& out_;
  std::string text_;
  std::ptrdiff_t seen_ = 0;  // the position of the last value that it has looked at
  simdjson::ondemand::parser parser_;
  simdjson::ondemand::document document_;
};

}  // namespace tensorhop::gateway

#pragma once

#include <tensorhop/detail/service/annotations.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD void Annotations::check(std::string_view label) const {
  std::size_t bytes = 0;
  for (const auto& [name, value] : parameters) {
    const std::string* text = std::get_if<std::string>(&value);
    bytes += name.size() + (text != nullptr ? text->size() : 8);
  }
  if (bytes > max_parameter_bytes) {
    fail(Errc::limit_exceeded, {label, ": the parameters take ", bytes, " bytes, and the limit is ",
                                max_parameter_bytes, ". Put large values in the request."});
  }
  if (trace.size() > max_trace_bytes) {
    fail(Errc::limit_exceeded,
         {label, ": the trace has ", trace.size(), " bytes, and the limit is ", max_trace_bytes,
          ". Give a shorter one."});
  }
}

TENSORHOP_COLD std::exception_ptr Annotations::traced(std::exception_ptr error) const {
  if (!error || trace.empty() || trace.size() > max_trace_bytes) return error;
  try {
    std::rethrow_exception(error);
  } catch (const Error& cause) {
    const std::string mention = " (trace " + quoted_text(trace) + ")";
    std::string text = cause.what();
    const std::size_t line_end = std::min(text.find('\n'), text.size());
    if (text.find(mention) < line_end) return error;  // A nested call has named it.
    text.insert(line_end, mention);
    const auto code = static_cast<Errc>(cause.code().value());
    return std::make_exception_ptr(cause.is_remote() ? Error(FromHandler{}, code, text)
                                                     : Error(code, text));
  } catch (...) {
    return error;
  }
}

/// Encodes a message that has no buffers into a string.
struct Appender {
  static constexpr bool checks = false;

  void plain(const auto& value) { bytes(&value, sizeof value); }
  void bytes(const void* from, std::size_t count) {
    text.append(static_cast<const char*>(from), count);
  }

  std::string text;
};

TENSORHOP_COLD std::string key_of(const Parameters& parameters) {
  Appender out;
  if (!parameters.empty()) Codec<Parameters>::encode(out, parameters);
  return std::move(out.text);
}

[[gnu::noinline]] TENSORHOP_COLD void decode_annotations(Reader& in, Annotations& annotations) {
  Codec<Annotations>::decode(in, annotations);
}

}  // namespace tensorhop::detail

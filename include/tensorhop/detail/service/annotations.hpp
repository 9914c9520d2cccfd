#pragma once

#include <exception>
#include <tensorhop/call_options.hpp>
#include <tensorhop/detail/wire/standard_codecs.hpp>

namespace tensorhop::detail {

/// What a call may carry beside its request. Most have none, and their parcel is just the request.
struct Annotations {
  Parameters parameters;
  std::string trace;

  static auto fields(auto& self) { return std::tie(self.parameters, self.trace); }

  /// Throws past a limit.
  void check(std::string_view label) const;

  /// An `Error` that names the trace, or else the same exception.
  [[nodiscard]] std::exception_ptr traced(std::exception_ptr error) const;
};

/// The same bytes for the same parameters, and none for none.
std::string key_of(const Parameters& parameters);

void decode_annotations(Reader& in, Annotations& annotations);

/// A request with its annotations, as one message.
template <class Request>
struct Annotated {
  Annotations* annotations;
  Request* request;
};

template <class Request>
struct Codec<Annotated<Request>> {
  static void encode(auto& out, const Annotated<Request>& both) {
    Codec<Annotations>::encode(out, *both.annotations);
    Codec<Request>::encode(out, *both.request);
  }
  static void decode(Reader& in, Annotated<Request>& both) {
    in.aside([&](Reader& other) { decode_annotations(other, *both.annotations); });
    Codec<Request>::decode(in, *both.request);
  }
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/service/annotations_cold.ipp>
#endif

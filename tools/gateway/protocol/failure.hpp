#pragma once

#include <grpcpp/support/status.h>

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>
#include <tensorhop/error.hpp>

#include "../command/escape.hpp"

/// Errors, and how they cross the network. Any client gets a status and a text. Beside them
/// goes a label, from which an importing gateway restores the exact `Errc`.
namespace tensorhop::gateway {

/// The label's key, in trailing metadata, a header, or the parameters of a stream's response.
inline constexpr const char* label_key = "tensorhop-error";

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

template <class... Parts>
[[noreturn, gnu::cold]] void refuse(Errc code, const Parts&... parts) {
  throw Error(code, text(parts...));
}

/// Writes to the log. Further lines are indented, so that a peer's text cannot pass for an entry.
inline void report(const std::string& news) {
  std::istringstream lines(news);
  std::string entry;
  for (std::string line; std::getline(lines, line);) {
    entry += (entry.empty() ? "tensorhop-gateway: " : "  ") + command::printable(line) + "\n";
  }
  std::cerr << entry;
}

[[noreturn]] inline void refuse_shared_memory() {
  refuse(Errc::incompatible, "the gateway refuses Triton's shared-memory extension. Send tensors ",
         "in the message, or join the pool with tensorhop's own Client.");
}

inline void check_length(std::size_t size, std::size_t limit, const char* what) {
  if (size <= limit) return;
  refuse(Errc::limit_exceeded, what, " has ", size, " bytes, and the limit is ", limit,
         ". Use a shorter one.");
}

/// Without whatever is not UTF-8, which protobuf allows in no string.
inline std::string valid_utf8(std::string_view bytes) {
  return boost::locale::conv::utf_to_utf<char>(bytes.data(), bytes.data() + bytes.size());
}

struct Status {
  Errc code;
  grpc::StatusCode in_grpc;
  unsigned in_http;
};

/// Which statuses stand for which code. In each direction the first match counts.
inline constexpr Status statuses[]{{Errc::invalid_argument, grpc::INVALID_ARGUMENT, 400},
                                   {Errc::invalid_argument, grpc::OUT_OF_RANGE, 422},
                                   {Errc::type_mismatch, grpc::INVALID_ARGUMENT, 400},
                                   {Errc::not_found, grpc::NOT_FOUND, 404},
                                   {Errc::already_exists, grpc::ALREADY_EXISTS, 409},
                                   {Errc::incompatible, grpc::UNIMPLEMENTED, 501},
                                   {Errc::limit_exceeded, grpc::RESOURCE_EXHAUSTED, 413},
                                   {Errc::overloaded, grpc::RESOURCE_EXHAUSTED, 429},
                                   {Errc::overloaded, grpc::RESOURCE_EXHAUSTED, 503},
                                   {Errc::out_of_memory, grpc::RESOURCE_EXHAUSTED, 507},
                                   {Errc::stale_handle, grpc::FAILED_PRECONDITION, 500},
                                   {Errc::corrupt, grpc::DATA_LOSS, 500},
                                   {Errc::peer_lost, grpc::UNAVAILABLE, 503},
                                   {Errc::closed, grpc::UNAVAILABLE, 503},
                                   {Errc::timeout, grpc::DEADLINE_EXCEEDED, 504},
                                   {Errc::cancelled, grpc::CANCELLED, 499}};

struct Failure {
  Errc code = Errc::remote;
  std::string why{};
  /// The server died or is out of reach, so the call may be tried again. A handler's own
  /// `peer_lost` is not that.
  bool lost = false;

  static Failure of(const std::exception& thrown) {
    const auto* error = dynamic_cast<const Error*>(&thrown);
    if (error == nullptr) return {Errc::remote, thrown.what()};
    const auto code = static_cast<Errc>(error->code().value());
    return {code, error->what(), code == Errc::peer_lost && !error->is_remote()};
  }

  static Failure labelled(std::string_view label, std::string why) {
    if (label == "server_lost") return {Errc::peer_lost, std::move(why), true};
    for (int value = 1; value <= static_cast<int>(Errc::forked); ++value) {
      const auto code = static_cast<Errc>(value);
      if (make_error_code(code).message() == label) return {code, std::move(why)};
    }
    return {Errc::remote, std::move(why)};
  }

  /// For a status without a label: from the network, or from another kind of server.
  static Failure of(const grpc::Status& status) {
    const std::string& why = status.error_message();
    const grpc::StatusCode got = status.error_code();
    // A server that shuts down cancels its calls; our own caller then no longer listens. And gRPC
    // reports some broken connections in these words, with no proper code.
    if (got == grpc::UNAVAILABLE || got == grpc::CANCELLED ||
        (got == grpc::UNKNOWN && why == "Stream removed")) {
      return {Errc::peer_lost, why, true};
    }
    for (const Status& known : statuses) {
      // Another server's precondition is not about a handle.
      if (known.in_grpc == got && known.code != Errc::stale_handle) return {known.code, why};
    }
    return {Errc::remote, why};
  }

  /// The same for HTTP, where only a proxy's 502 says that the server is out of reach.
  static Failure of_http(unsigned status, std::string why) {
    if (status == 502) return {Errc::peer_lost, std::move(why), true};
    const Status* known = std::ranges::find(statuses, status, &Status::in_http);
    return {known == std::end(statuses) || status == 500 ? Errc::remote : known->code,
            std::move(why)};
  }

  [[nodiscard]] std::string label() const {
    return lost ? "server_lost" : make_error_code(code).message();
  }

  /// Never empty, which a stream takes for success. A long text loses its middle: clients refuse
  /// more than 8 KiB of metadata, and a byte may take three there.
  [[nodiscard]] std::string message() const {
    constexpr std::size_t half = 1000;
    const std::string shown = valid_utf8(
        why.size() <= 2 * half ? why
                               : why.substr(0, half) + " ... " + why.substr(why.size() - half));
    return shown.empty() ? label() : shown;
  }

  [[nodiscard]] grpc::Status status() const { return {known().in_grpc, message()}; }
  [[nodiscard]] unsigned http_status() const { return known().in_http; }

 private:
  [[nodiscard]] Status known() const {
    const Status* found = std::ranges::find(statuses, code, &Status::code);
    return found != std::end(statuses) ? *found : Status{code, grpc::INTERNAL, 500};
  }
};

}  // namespace tensorhop::gateway

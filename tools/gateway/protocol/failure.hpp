#pragma once

#include <grpcpp/support/status.h>

#include <boost/locale/encoding_utf.hpp>
#include <sstream>
#include <string>
#include <string_view>
#include <tensorhop/error.hpp>

/// Errors, and how they cross the network. Any client gets a gRPC status and a text. Beside them
/// goes a label, from which an importing gateway restores the exact `Errc`.
namespace tensorhop::gateway {

/// The label's key, in a call's trailing metadata or in the parameters of a stream's response.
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

[[noreturn]] inline void refuse_shared_memory() {
  refuse(Errc::incompatible, "the gateway refuses Triton's shared-memory extension. Send tensors ",
         "in the message, or join the pool with tensorhop's own Client.");
}

/// Without whatever is not UTF-8, which protobuf allows in no string.
inline std::string valid_utf8(std::string_view bytes) {
  return boost::locale::conv::utf_to_utf<char>(bytes.data(), bytes.data() + bytes.size());
}

/// Which status stands for which code. In each direction the first match counts.
inline constexpr std::pair<Errc, grpc::StatusCode> statuses[]{
    {Errc::invalid_argument, grpc::INVALID_ARGUMENT},
    {Errc::invalid_argument, grpc::OUT_OF_RANGE},
    {Errc::type_mismatch, grpc::INVALID_ARGUMENT},
    {Errc::not_found, grpc::NOT_FOUND},
    {Errc::already_exists, grpc::ALREADY_EXISTS},
    {Errc::incompatible, grpc::UNIMPLEMENTED},
    {Errc::limit_exceeded, grpc::RESOURCE_EXHAUSTED},
    {Errc::out_of_memory, grpc::RESOURCE_EXHAUSTED},
    {Errc::overloaded, grpc::RESOURCE_EXHAUSTED},
    {Errc::stale_handle, grpc::FAILED_PRECONDITION},
    {Errc::corrupt, grpc::DATA_LOSS},
    {Errc::peer_lost, grpc::UNAVAILABLE},
    {Errc::closed, grpc::UNAVAILABLE},
    {Errc::timeout, grpc::DEADLINE_EXCEEDED},
    {Errc::cancelled, grpc::CANCELLED}};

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
    for (const auto& [code, its_status] : statuses) {
      // Another server's precondition is not about a handle.
      if (its_status == got && code != Errc::stale_handle) return {code, why};
    }
    return {Errc::remote, why};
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

  [[nodiscard]] grpc::Status status() const {
    for (const auto& [its_code, status] : statuses) {
      if (its_code == code) return {status, message()};
    }
    return {grpc::INTERNAL, message()};
  }
};

}  // namespace tensorhop::gateway

#pragma once

#include <grpcpp/support/slice.h>

#include <boost/beast/core/flat_static_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>

#include "http/wire.hpp"
#include "protocol/failure.hpp"
#include "protocol/limits.hpp"

/// HTTP/1.1 messages. Beast parses headers and chunks. A body of known length goes past it, from
/// the socket to wherever its reader wants it.
namespace tensorhop::gateway {

namespace beast = boost::beast;
namespace http = beast::http;

inline constexpr const char* json_size_key = "Inference-Header-Content-Length";

/// An error for which HTTP has a closer status than its code has.
struct HttpError : Error {
  HttpError(unsigned its_status, Errc code, const auto&... parts)
      : Error(code, text(parts...)), status(its_status) {}

  unsigned status;
};

inline std::string_view view_of(beast::string_view text) { return {text.data(), text.size()}; }

struct Body {
  static constexpr const char* json_type = "application/json";

  std::vector<grpc::Slice> slices{};
  std::size_t size = 0;
  const char* type = json_type;
  std::optional<std::size_t> json_size{};  ///< if binary tensors follow the JSON
};

/// `head` has the first line and any further fields, each with its line's end.
inline void send(Wire& wire, std::string head, const Body& body) {
  head.append("Content-Type: ").append(body.type);
  head.append("\r\nContent-Length: ").append(std::to_string(body.size));
  if (body.json_size) {
    head.append("\r\n").append(json_size_key).append(": ").append(std::to_string(*body.json_size));
  }
  head += "\r\n\r\n";
  std::vector<std::string_view> pieces{head};
  for (const grpc::Slice& slice : body.slices) {
    pieces.emplace_back(reinterpret_cast<const char*>(slice.begin()), slice.size());
  }
  wire.write(pieces);
}

/// What has come from a wire and is not yet part of a message.
class Inbox {
 public:
  explicit Inbox(Wire& its_wire) : wire(its_wire) {}

  [[nodiscard]] std::string_view bytes() const {
    return {static_cast<const char*>(buffer_.data().data()), buffer_.size()};
  }

  void drop(std::size_t size) { buffer_.consume(size); }

  /// Returns false at the wire's end.
  bool fill() {
    if (buffer_.size() == max_header) {
      throw HttpError(431, Errc::limit_exceeded, "the headers take more than ", max_header,
                      " bytes. Send fewer or shorter ones.");
    }
    const auto room = buffer_.prepare(max_header - buffer_.size());
    const std::size_t got = wire.read_some(static_cast<char*>(room.data()), room.size());
    buffer_.commit(got);
    return got != 0;
  }

  Wire& wire;

 private:
  beast::flat_static_buffer<max_header> buffer_;
};

/// Reads one request or response. It throws `Broken`, or an `Error` for a wrong message.
template <bool is_request>
class HttpReader {
 public:
  HttpReader(Inbox& inbox, std::size_t max_body) : inbox_(inbox), max_body_(max_body) {
    parser_.header_limit(max_header);
    parser_.body_limit(max_body);
  }

  /// Beast gets the header whole, since its limit counts each piece by itself.
  void read_header() {
    while (!has_header()) fill();
    if (put()) refuse(Errc::invalid_argument, "the headers are not HTTP/1.1. End lines with CRLF.");
    if (header().count(http::field::transfer_encoding) > (parser_.chunked() ? 1U : 0U) ||
        (parser_.chunked() && !has("Transfer-Encoding", "chunked")) ||
        (!field("Content-Encoding").empty() && !has("Content-Encoding", "identity"))) {
      sound_ = false;  // Where its body ends is in doubt.
      throw HttpError(415, Errc::incompatible, "the gateway takes no compressed or otherwise ",
                      "encoded body. Send it as it is.");
    }
    if (const auto size = parser_.content_length(); size && !parser_.is_done()) length_ = *size;
    if (parser_.is_done()) length_ = 0;
    awaits_consent_ = is_request && header().version() == 11 && has("Expect", "100-continue");
  }

  [[nodiscard]] const auto& header() const { return parser_.get(); }
  [[nodiscard]] std::string_view field(const char* name) const { return view_of(header()[name]); }
  [[nodiscard]] Wire& wire() const { return inbox_.wire; }
  [[nodiscard]] std::optional<std::size_t> length() const { return length_; }

  /// Whether another message may follow on the wire.
  [[nodiscard]] bool is_reusable() const { return is_done() && parser_.keep_alive(); }
  [[nodiscard]] bool is_done() const {
    return sound_ && (length_ ? taken_ == *length_ : parser_.is_done());
  }

  void check_size(std::size_t size) const {
    if (size > max_body_) refuse_size();
  }

  /// Reads `size` bytes of the body, or as many as are left.
  std::size_t read(void* to, std::size_t size) {
    const std::size_t before = taken_;
    while (taken_ - before < size && !is_done()) {
      if (std::exchange(awaits_consent_, false)) {
        wire().write({{"HTTP/1.1 100 Continue\r\n\r\n"}});
      }
      char* next = static_cast<char*>(to) + (taken_ - before);
      const std::size_t wanted = size - (taken_ - before);
      taken_ += parser_.chunked() ? read_chunk(next, wanted) : read_plain(next, wanted);
      check_size(taken_);
    }
    return taken_ - before;
  }

  /// For a body that holds no tensors.
  std::string read_short(std::size_t limit) {
    std::string body(std::min(length_.value_or(limit), limit) + 1, '\0');
    body.resize(read(body.data(), body.size()));
    if (body.size() > limit) {
      refuse(Errc::limit_exceeded, "the body is past the limit of ", limit, " bytes for its kind.");
    }
    return body;
  }

 private:
  [[nodiscard]] bool has(const char* name, const char* value) const {
    return beast::iequals(header()[name], value);
  }

  /// What does not start as HTTP does, such as TLS, goes to the parser at once to be refused.
  [[nodiscard]] bool has_header() const {
    const std::string_view bytes = inbox_.bytes();
    return bytes.find("\n\r\n") != bytes.npos || bytes.find("\n\n") != bytes.npos ||
           (!bytes.empty() && std::isalpha(static_cast<unsigned char>(bytes[0])) == 0);
  }

  void fill() {
    if (!inbox_.fill()) throw Broken("the connection ended within a message");
  }

  /// Returns whether the parser needs more bytes.
  bool put() {
    beast::error_code error;
    const std::string_view bytes = inbox_.bytes();
    inbox_.drop(parser_.put(boost::asio::const_buffer(bytes.data(), bytes.size()), error));
    sound_ = !error || error == http::error::need_buffer;
    if (sound_ || error == http::error::need_more) return !sound_;
    if (error == http::error::body_limit) refuse_size();
    refuse(Errc::invalid_argument, "the message is not valid HTTP/1.1: ", error.message(),
           ". Check that this is the port for HTTP, and whether it uses TLS.");
  }

  [[noreturn]] void refuse_size() const {
    refuse(Errc::limit_exceeded, "the body is past the gateway's limit of ", max_body_,
           " bytes. Raise its --max-message.");
  }

  std::size_t read_plain(char* to, std::size_t size) {
    if (length_) size = std::min(size, *length_ - taken_);
    std::size_t got = inbox_.bytes().copy(to, size);
    inbox_.drop(got);
    if (got == 0) got = wire().read_some(to, size);
    if (got == 0 && length_) throw Broken("the connection ended within a message");
    if (got == 0) length_ = taken_;  // A response may end with its connection.
    return got;
  }

  std::size_t read_chunk(char* to, std::size_t size) {
    // The shortest chunked body has 5 bytes, and Beast 1.74 asserts that it is shown as many.
    while (inbox_.bytes().size() < (taken_ == 0 ? 5 : 1)) fill();
    auto& body = parser_.get().body();
    body.data = to;
    body.size = size;
    if (put()) fill();
    return size - body.size;
  }

  Inbox& inbox_;
  std::size_t max_body_;
  http::parser<is_request, http::buffer_body> parser_;
  std::optional<std::size_t> length_;
  std::size_t taken_ = 0;
  bool sound_ = false;
  bool awaits_consent_ = false;
};

}  // namespace tensorhop::gateway

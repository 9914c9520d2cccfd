#pragma once

#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <climits>
#include <span>
#include <tensorhop/detail/os/file.hpp>

#include "http/wire.hpp"
#include "net/address.hpp"

namespace tensorhop::gateway {

inline void set_option(const detail::File& socket, int level, int option, int value) {
  setsockopt(socket.descriptor(), level, option, &value, sizeof value);
}

/// A TCP connection, with or without TLS. Asio's blocking verbs have no deadline, so it has its
/// own.
class Socket final : public Wire {
 public:
  /// The descriptor does not block.
  explicit Socket(detail::File file) : file_(std::move(file)) {
    set_option(file_, IPPROTO_TCP, TCP_NODELAY, 1);
    // A machine that loses power closes no connection.
    set_option(file_, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(file_, IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set_option(file_, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    set_option(file_, IPPROTO_TCP, TCP_KEEPCNT, 4);
  }

  /// The handshake is part of the first read.
  void accept_tls(SSL_CTX* context) { SSL_set_accept_state(use_tls(context)); }

  /// `name` is what the server's certificate must have, if there is a context.
  void connect(const Address& address, SSL_CTX* context, const std::string& name) {
    set_option(file_, IPPROTO_TCP, TCP_USER_TIMEOUT, 30'000);
    const auto found = address.look_up();
    int error = ::connect(descriptor(), found->ai_addr, found->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      await(POLLOUT);
      socklen_t size = sizeof error;
      getsockopt(descriptor(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
    if (error != 0) throw Broken(std::system_category().message(error));
    if (context == nullptr) return;
    SSL* tls = use_tls(context);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name.c_str()) != 1 &&
        (SSL_set1_host(tls, name.c_str()) != 1 ||
         SSL_ctrl(tls, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
                  const_cast<char*>(name.c_str())) != 1)) {
      throw Broken("TLS cannot check for the name " + name);
    }
    if (!complete([&] { return SSL_connect(tls); })) throw Broken("it ended the TLS handshake");
  }

  std::size_t read_some(char* to, std::size_t size) override {
    check_time();
    std::size_t got = 0;
    if (tls_) return complete([&] { return SSL_read_ex(tls_.get(), to, size, &got); }) ? got : 0;
    return complete(POLLIN, [&] { return recv(descriptor(), to, size, 0); });
  }

  void write(const std::vector<std::string_view>& pieces) override {
    std::vector<iovec> left;
    for (const std::string_view piece : pieces) {
      if (!piece.empty()) left.push_back({const_cast<char*>(piece.data()), piece.size()});
    }
    for (std::span<iovec> rest = left; !rest.empty();) {
      std::size_t sent = write_some(rest.first(std::min<std::size_t>(rest.size(), IOV_MAX)));
      for (; !rest.empty() && sent >= rest[0].iov_len; rest = rest.subspan(1)) {
        sent -= rest[0].iov_len;
      }
      if (sent != 0)
        rest[0] = {static_cast<char*>(rest[0].iov_base) + sent, rest[0].iov_len - sent};
    }
  }

  [[nodiscard]] bool has_left() const override {
    pollfd wanted{descriptor(), POLLRDHUP, 0};
    return poll(&wanted, 1, 0) > 0;
  }

  void interrupt() const override { shutdown(descriptor(), SHUT_RDWR); }

  void linger() override {
    if (tls_) SSL_shutdown(tls_.get());
    tls_.reset();
    shutdown(descriptor(), SHUT_WR);
    std::vector<char> sink(65'536);
    while (read_some(sink.data(), sink.size()) != 0) continue;
  }

 private:
  [[nodiscard]] int descriptor() const { return file_.descriptor(); }

  SSL* use_tls(SSL_CTX* context) {
    tls_.reset(SSL_new(context));
    if (!tls_ || SSL_set_fd(tls_.get(), descriptor()) != 1) throw Broken("TLS lacks memory");
    return tls_.get();
  }

  /// Returns the milliseconds that are left, for `poll`.
  int check_time() const {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline() - Clock::now());
    if (left.count() <= 0) throw Late("it took too long");
    return static_cast<int>(std::min<std::int64_t>(left.count(), INT_MAX));
  }

  void await(short event) const {
    pollfd wanted{descriptor(), event, 0};
    while (poll(&wanted, 1, check_time()) <= 0) continue;
  }

  std::size_t write_some(std::span<iovec> pieces) {
    if (tls_) {
      std::size_t sent = 0;
      const iovec first = pieces[0];
      if (complete(
              [&] { return SSL_write_ex(tls_.get(), first.iov_base, first.iov_len, &sent); })) {
        return sent;
      }
      throw Broken("it closed the connection");
    }
    msghdr message{};
    message.msg_iov = pieces.data();
    message.msg_iovlen = pieces.size();
    return complete(POLLOUT, [&] { return sendmsg(descriptor(), &message, MSG_NOSIGNAL); });
  }

  /// Repeats a system call until it succeeds.
  template <class Step>
  std::size_t complete(short event, Step step) {
    for (;;) {
      if (const ssize_t done = step(); done >= 0) return static_cast<std::size_t>(done);
      if (errno != EAGAIN && errno != EINTR) throw Broken(std::system_category().message(errno));
      await(event);
    }
  }

  /// The same for a step of TLS. Returns false if the peer has closed.
  template <class Step>
  bool complete(Step step) {
    for (;;) {
      ERR_clear_error();
      const int error = SSL_get_error(tls_.get(), step());
      if (error == SSL_ERROR_NONE || error == SSL_ERROR_ZERO_RETURN) return error == SSL_ERROR_NONE;
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) {
        const long verdict = SSL_get_verify_result(tls_.get());
        const char* why = verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
                                               : ERR_reason_error_string(ERR_get_error());
        throw Broken(text("TLS failed: ", why != nullptr ? why : "the connection broke"));
      }
      await(error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT);
    }
  }

  detail::File file_;
  std::unique_ptr<SSL, decltype(&SSL_free)> tls_{nullptr, SSL_free};
};

}  // namespace tensorhop::gateway

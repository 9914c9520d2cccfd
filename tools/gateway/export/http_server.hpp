#pragma once

#include "export/http_session.hpp"
#include "export/metrics.hpp"
#include "http/socket.hpp"
#include "net/threads.hpp"
#include "net/tls.hpp"

namespace tensorhop::gateway {

/// Accepts HTTP connections, and gives each a thread. That thread reads the request, calls the
/// service and writes the reply, so a call is handed to no other thread of the gateway.
class HttpServer {
 public:
  /// Listens on all the addresses of the host that this machine has.
  explicit HttpServer(Exports& exports)
      : exports_(exports), address_(*exports.options.http), tls_(tls_context(exports.options)) {
    int error = 0;
    for (const Address& address : address_.resolve()) {
      error = listen(address.host);
      if (error != 0 && error != EADDRNOTAVAIL && error != EAFNOSUPPORT) refuse_address(error);
    }
    if (listeners_.empty()) refuse_address(error);
  }

  /// Ends the requests that are left.
  ~HttpServer() {
    drain();
    ending_.request_stop();
  }

  [[nodiscard]] const Address& address() const { return address_; }

  void start() {
    for (const detail::File& listener : listeners_) {
      acceptors_.emplace_back([this, &listener] { accept_all(listener); });
    }
  }

  /// Takes no further connection or request.
  void drain() {
    draining_.request_stop();
    for (const detail::File& listener : listeners_) shutdown(listener.descriptor(), SHUT_RDWR);
    acceptors_.clear();
    listeners_.clear();
  }

  void wait_until_idle(std::chrono::system_clock::time_point limit) {
    std::unique_lock lock(mutex_);
    closed_.wait_until(lock, limit, [&] { return open_ == 0; });
  }

 private:
  [[noreturn]] void refuse_address(int error) const {
    refuse(Errc::invalid_argument, "cannot listen on ", address_.str(), ": ",
           std::system_category().message(error), ". Give another --http.");
  }

  /// Returns 0, or why it cannot.
  int listen(const std::string& host) {
    const auto found = Address{host, address_.port}.look_up();
    detail::File listener(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!listener) return errno;
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    sockaddr_in6 bound{};  // IPv4's port lies in the same place.
    socklen_t size = sizeof bound;
    if (bind(listener.descriptor(), found->ai_addr, found->ai_addrlen) != 0 ||
        ::listen(listener.descriptor(), SOMAXCONN) != 0 ||
        getsockname(listener.descriptor(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
      return errno;
    }
    address_.port = ntohs(bound.sin6_port);
    listeners_.push_back(std::move(listener));
    return 0;
  }

  void accept_all(const detail::File& listener) {
    while (!draining_.stop_requested()) {
      detail::File file(
          accept4(listener.descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (file) {
        admit(std::make_shared<Socket>(std::move(file)));
      } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
        std::this_thread::sleep_for(look_up_every);  // The connection stays in the backlog.
      }
    }
  }

  void admit(const std::shared_ptr<Socket>& socket) {
    try {
      const std::lock_guard lock(mutex_);
      if (open_ == exports_.options.max_connections) {
        refuse(Errc::overloaded, "the gateway has its limit of ", open_, " HTTP connections. ",
               "Keep fewer open, or raise its --max-connections.");
      }
      threads_.run([this, socket, number = ++accepted_] { serve(*socket, number); });
      ++open_;
    } catch (const std::exception& error) {
      turn_away(*socket, error.what());
    }
  }

  /// It must not wait, and so has no time for a handshake.
  void turn_away(Socket& socket, const std::string& why) const {
    try {
      socket.allow(std::chrono::seconds(0));
      if (!tls_) send(socket, refusal({Errc::overloaded, why}, 503), false);
    } catch (const Broken&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
    }
  }

  void serve(Socket& socket, std::uint64_t number) {
    try {
      const std::stop_callback on_end(ending_.get_token(), [&] { socket.interrupt(); });
      if (tls_) socket.accept_tls(tls_.get());
      HttpSession(exports_, metrics_, socket, text("http ", number), draining_.get_token()).run();
    } catch (const std::exception& error) {
      report(text("an HTTP connection failed: ", error.what()));
    }
    const std::lock_guard lock(mutex_);
    if (--open_ == 0) closed_.notify_all();
  }

  Exports& exports_;
  const HttpSession::Metrics metrics_ = [this] { return metrics_of(exports_.pool); };
  Address address_;
  TlsContext tls_;
  std::vector<detail::File> listeners_;
  std::stop_source draining_, ending_;
  std::mutex mutex_;
  std::condition_variable closed_;
  std::size_t open_ = 0;
  std::uint64_t accepted_ = 0;
  Threads threads_{exports_.options.max_connections};
  std::vector<std::jthread> acceptors_;
};

}  // namespace tensorhop::gateway

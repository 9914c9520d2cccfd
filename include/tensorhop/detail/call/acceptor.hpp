#pragma once

#include <memory>
#include <tensorhop/detail/call/service.hpp>

namespace tensorhop::detail {

/// A server, whatever its types. Its calls share it, so it counts as attached until they end.
class Acceptor {
 public:
  Acceptor(Attachment& pool, std::string_view name, std::string_view signature)
      : service_(pool, name, signature) {
    service_.members().probe_all();
    const PoolLock lock(pool);
    index_ = service_.members().join(Role::consumer, service_.label());
  }
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor() {
    if (pool().birthplace.inherited()) return;
    if (serving_ && pool().seat() != nullptr) pool().seat()->serving.fetch_add(~0U);
    service_.members().leave(index_);
  }

  [[nodiscard]] Attachment& pool() const noexcept { return service_.pool(); }
  [[nodiscard]] const Service& service() const noexcept { return service_; }

  [[nodiscard]] bool done() const noexcept {
    return pool().seat() != nullptr && pool().seat()->stopping.load() != 0;
  }

  /// Whether a caller has gone. It asks the kernel once a tick.
  [[nodiscard]] bool has_lost(ParticipantId caller) noexcept {
    waiter_.refresh(roughly_now());
    return pool().participants.is_gone(caller);
  }

  /// Claims a call. Empty if the deadline ends first, or the host asks this worker to stop.
  [[nodiscard]] std::optional<std::uint32_t> claim(Deadline& deadline) {
    if (!serving_ && !serving_.exchange(true) && pool().seat() != nullptr) {
      pool().seat()->serving.fetch_add(1);  // before it is ready, or a prompt stop would kill it
    }
    pool().mark_ready();
    while (!done() && !deadline.stopped()) {
      if (const auto call = service_.claim()) return call;
      if (!waiter_.wait(
              service_.state().filled, deadline, [this] { return service_.has_entry(); },
              [this] { return done(); })) {
        break;
      }
    }
    return std::nullopt;
  }

 private:
  Service service_;
  Waiter waiter_{pool().participants};
  std::uint32_t index_ = 0;
  std::atomic<bool> serving_{false};
};

}  // namespace tensorhop::detail

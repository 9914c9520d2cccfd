#pragma once

#include <list>
#include <tensorhop/detail/service/call_queue.hpp>
#include <tensorhop/detail/service/declaration.hpp>
#include <tensorhop/detail/service/notifier.hpp>

namespace tensorhop::detail {

/// What a `Client` and its calls share, whatever their types.
class Caller {
 public:
  /// Sends a call again if its server has gone. Returns false if that is due but has to wait.
  using Retry = std::function<bool()>;

  Caller(Attachment& pool, std::string_view name, std::string_view signature)
      : service_(pool, name, signature) {}

  [[nodiscard]] Attachment& pool() const noexcept { return service_.pool(); }
  [[nodiscard]] const Service& service() const noexcept { return service_; }
  [[nodiscard]] const CallQueue& queue() const noexcept { return queue_; }
  [[nodiscard]] const Declaration& declaration() const noexcept { return declaration_; }
  [[nodiscard]] Waiter& waiter() noexcept { return waiter_; }
  [[nodiscard]] Notifier& notifier() noexcept { return notifier_; }

  /// How many calls keep the servers busy.
  [[nodiscard]] std::size_t appetite() const {
    const std::size_t servers = std::max<std::size_t>(service_.server_count(), 1);
    return std::clamp<std::size_t>(service_.state().appetite.load(), 4 * servers,
                                   max_service_calls / 4);
  }

  /// Waits until a call would not be refused for `max_queue`, or would fail for another reason.
  /// Returns false if the deadline ends first.
  bool wait_for_room(Deadline& deadline);

  /// The servers that a call to all goes to. It is one 0, for any server, while there are none.
  [[nodiscard]] std::vector<ServerId> all_servers() const;

  // A client has no thread to retry its calls. Whoever waits for one call does it for all.

  [[nodiscard]] std::list<Retry>::iterator enlist(Retry retry);

  void unlist(std::list<Retry>::iterator retry) noexcept;

  /// No call's mutex may be held.
  void retry_after_losses() {
    if (pool().participants.changes() == changes_seen_) [[likely]]
      return;
    const std::lock_guard lock(mutex_);
    const std::uint64_t changes = pool().participants.changes();
    if (std::ranges::all_of(retries_, &Retry::operator())) changes_seen_ = changes;
  }

 private:
  Service service_;
  CallQueue queue_{service_};
  Declaration declaration_{service_};
  Waiter waiter_{pool().participants};
  std::atomic<std::uint64_t> changes_seen_{pool().participants.changes()};
  std::mutex mutex_;
  std::list<Retry> retries_;  // in the order of submission
  Notifier notifier_{pool()};
};

std::shared_ptr<Caller> open_caller(Attachment& pool, std::string_view name,
                                    std::string_view signature);

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/client/caller_cold.ipp>
#endif

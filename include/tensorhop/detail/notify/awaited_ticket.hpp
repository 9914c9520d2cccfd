#pragma once

#include <tensorhop/detail/notify/selector.hpp>
#include <tensorhop/detail/room/ticket.hpp>

namespace tensorhop::detail {

/// A ticket as a source, once an attempt has lacked room. It is ready when its verb should make the
/// next. It is in one selector at most, and nobody waits on that selector during an attempt.
class AwaitedTicket final : public Source {
 public:
  AwaitedTicket() noexcept = default;
  ~AwaitedTicket() { leave_selectors(); }

  /// Calls `work`, whose allocations must not wait.
  template <class Work>
  auto attempt(Work work) {
    const Ticket::Attempt scope(ticket_);
    return work();
  }

  [[nodiscard]] bool lacks_room() const noexcept { return ticket_.lacks_room(); }

  /// Makes it ready for good. Any thread may call it.
  void cancel() noexcept {
    cancelled_ = true;
    announce();
  }
  [[nodiscard]] bool cancelled() const noexcept { return cancelled_; }

  [[nodiscard]] Attachment& pool() const noexcept override { return ticket_.pool(); }
  [[nodiscard]] bool is_ready() override { return cancelled_ || ticket_.collect(); }

  /// A waiter that does not look once a tick is taken to be stopped.
  [[nodiscard]] nanoseconds alarm() const noexcept override {
    const nanoseconds time = now();
    return std::min(ticket_.due(),
                    time + std::min(tick, ticket_.search().place.time_to_look(time)));
  }

  void watch(Watch watch) override { ticket_.search().place.set_watch(watch); }
  void unwatch(Watch) noexcept override { ticket_.search().place.set_watch(0); }

 private:
  Ticket ticket_;
  std::atomic<bool> cancelled_{false};
};

}  // namespace tensorhop::detail

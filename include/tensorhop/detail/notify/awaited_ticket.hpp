#pragma once

#include <tensorhop/detail/notify/selector.hpp>
#include <tensorhop/detail/room/ticket.hpp>

namespace tensorhop::detail {

/// A ticket as a source, which is ready when its verb should make the next attempt. It is in one
/// selector at most, and the thread that waits on that selector makes the attempts.
class AwaitedTicket final : public Source {
 public:
  explicit AwaitedTicket(Attachment& pool) noexcept : ticket_(pool) {}
  AwaitedTicket(const AwaitedTicket&) = delete;
  AwaitedTicket& operator=(const AwaitedTicket&) = delete;
  ~AwaitedTicket() { leave_selectors(); }

  /// Calls `work`, whose allocations must not wait.
  template <class Work>
  auto attempt(Work work) {
    const Ticket::Attempt scope(ticket_);
    return work();
  }

  [[nodiscard]] bool lacks_room() const noexcept { return ticket_.lacks_room(); }

  [[nodiscard]] Attachment& pool() const noexcept override { return ticket_.pool(); }
  [[nodiscard]] bool is_ready() override { return ticket_.collect(); }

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
};

}  // namespace tensorhop::detail

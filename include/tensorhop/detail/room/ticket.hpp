#pragma once

#include <tensorhop/detail/pool/pool_lock.hpp>
#include <tensorhop/detail/room/room_queue.hpp>
#include <vector>

/// Waiting for room without staying in one call.
///
/// A verb that must not block, or must come up for signals, makes attempts. An allocation that
/// fails in an attempt leaves the verb's `Ticket` in the queue for room, so the next attempt is as
/// old as the first. Between two attempts the ticket can collect, each in its turn, the blocks that
/// the last one asked for, and the next attempt is then given those. Only the first waiter
/// collects a part of what it needs, so that two cannot each hold what the other lacks.
///
/// As for a plain verb, an allocation that has waited the pool's `allocate_timeout` throws.
namespace tensorhop::detail {

/// What one allocation asks for.
struct Want {
  Arena arena;
  std::size_t bytes;
  std::uint64_t aligned_units;
  std::uint64_t company_units = 0;  // It takes no block unless there is room for these too.

  bool operator==(const Want&) const = default;
};

/// What a request keeps from one look for room to the next.
struct RoomSearch {
  explicit RoomSearch(Attachment& pool) noexcept : place(pool) {}

  RoomPlace place;
  std::size_t evicted = 0;  // entries of caches, for the block that it lacks
};

/// One thread at a time uses it.
class Ticket {
 public:
  /// While it exists, this thread's allocations are the ticket's. Where attempts are nested, they
  /// are part of the outermost that is for their pool.
  class Attempt {
   public:
    explicit Attempt(Ticket& ticket) noexcept
        : ticket_(&ticket), outer_(std::exchange(current(), this)) {
      ticket.asked_.clear();
      ticket.lacks_room_ = false;
      ticket.last_ = 0;
    }
    Attempt(const Attempt&) = delete;
    Attempt& operator=(const Attempt&) = delete;
    ~Attempt() {
      current() = outer_;
      if (ticket_->pool_) ticket_->end_attempt();
    }

   private:
    friend class Ticket;

    Ticket* ticket_;
    const Attempt* outer_;
  };

  /// It is for the pool of its first allocation.
  Ticket() noexcept = default;
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket() { give_back(); }

  /// The ticket of the attempt that this thread is making, if that is for this pool.
  static Ticket* find(Attachment& pool) noexcept {
    Ticket* found = nullptr;
    for (const Attempt* each = current(); each != nullptr; each = each->outer_) {
      if (!each->ticket_->pool_ || &*each->ticket_->pool_ == &pool) found = each->ticket_;
    }
    if (found != nullptr && !found->pool_) {
      found->pool_ = AttachmentRef((pool.retain(), &pool));
      found->search_.emplace(pool);
    }
    return found;
  }

  [[nodiscard]] Attachment& pool() const noexcept { return *pool_; }
  [[nodiscard]] RoomSearch& search() noexcept { return *search_; }
  [[nodiscard]] const RoomSearch& search() const noexcept { return *search_; }

  /// Whether the last attempt found no room.
  [[nodiscard]] bool lacks_room() const noexcept { return lacks_room_; }

  /// When the allocation that lacks room has waited long enough.
  [[nodiscard]] nanoseconds due() const noexcept { return due_; }

  /// An allocation of the present attempt. It returns 0 if the deadline ends first.
  BlockId allocate(const Want& want, Deadline& deadline, OnTimeout on_timeout);

  /// Takes what there is room for, and never waits. Returns whether it is time for the next
  /// attempt.
  [[nodiscard]] bool collect();

 private:
  struct Collected {
    Want want;
    BlockId block;
  };

  struct Innermost {
    static constexpr const char* part_name = "attempt";
    static std::uint64_t form() noexcept { return Attachment::form() + sizeof(Ticket); }

    const Attempt* attempt;
  };

  static const Attempt*& current() noexcept { return per_thread<Innermost>().attempt; }

  void end_attempt() noexcept {
    give_back();
    if (lacks_room_) return;
    asked_.clear();
    search_->place.give_up();
    furthest_ = 0;
    due_ = nanoseconds::max();
  }

  /// Releases the blocks that no attempt has taken.
  void give_back() noexcept {
    if (collected_.empty() || pool_->birthplace.inherited()) return;
    for (; given_ != collected_.size(); ++given_) pool_->leases.release(collected_[given_].block);
    collected_.clear();
    given_ = 0;
  }

  AttachmentRef pool_;
  std::optional<RoomSearch> search_;
  std::vector<Want> asked_;  // by the last attempt, in order
  std::vector<Collected> collected_;
  std::size_t given_ = 0;     // of those
  std::size_t furthest_ = 0;  // the most allocations that any attempt has come to
  nanoseconds due_ = nanoseconds::max();
  BlockId last_ = 0;  // what the present attempt was last given
  bool lacks_room_ = false;
};

}  // namespace tensorhop::detail

// Its cold code needs this class, and defines `allocate` and `collect`.
#include <tensorhop/detail/room/allocation.hpp>

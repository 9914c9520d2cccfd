#pragma once

#include <tensorhop/detail/pool/attachment.hpp>

/// Who gets memory while an arena is full.
///
/// The oldest request that fits goes next. A release wakes only the first waiter, which takes the
/// room or calls the one that can. A younger request passes those that do not fit, since its result
/// may be what they are waiting for.
///
/// Small requests that keep passing could starve a large one. So once they have taken as much as
/// the first waiter lacks, it has them hold back, for as long as less and less memory is in use.
/// When nothing is being freed it gives that up, and lets them run for many times as long as it
/// held them.
///
/// A waiter that has not looked for a while is stopped. It keeps its ticket, and is passed over.
namespace tensorhop::detail {

/// When the first waiter has the others hold back. It works on plain values.
class HoldSchedule {
 public:
  /// What a look that found no room saw, in units.
  struct Look {
    std::uint64_t used;
    std::uint64_t missing;  // what the request lacks, and at least 1
    std::uint64_t passed;   // a running total of what younger requests have taken
  };

  /// Returns when the present hold, or the pause after one, ends.
  nanoseconds note(nanoseconds time, const Look& look) noexcept {
    if (until_ == nanoseconds::min()) {
      passed_before_ = passed_ = look.passed;
      passed_at_ = time;
      until_ = time + free_share * patience_;
    } else if (!holding_) {
      consider_holding(time, look);
    } else if (look.used < least_used_) {
      hold_on(time, look);
    } else if (time >= until_) {
      const nanoseconds held = time - held_since_;
      holding_ = false;
      passed_before_ = passed_ = look.passed;
      passed_at_ += held;
      patience_ = std::min<nanoseconds>(2 * patience_, most_patience);
      until_ = time + free_share * held;
    }
    return until_;
  }

  [[nodiscard]] bool holding() const noexcept { return holding_; }

 private:
  /// A request that can never fit costs the others one part in this many of their time.
  static constexpr int free_share = 12;
  static constexpr nanoseconds most_patience = std::chrono::seconds(1);

  void consider_holding(nanoseconds time, const Look& look) noexcept {
    if (std::exchange(passed_, look.passed) != look.passed) {
      longest_gap_ = std::max(longest_gap_, time - std::exchange(passed_at_, time));
    }
    if (time < until_ || look.passed - passed_before_ < look.missing) return;
    holding_ = true;
    held_since_ = time;
    hold_on(time, look);
  }

  /// Those who pass release about as often as they take, so that is how long progress may be.
  void hold_on(nanoseconds time, const Look& look) noexcept {
    least_used_ = look.used;
    until_ = time + std::max(patience_, longest_gap_ * 3 / 2);
  }

  nanoseconds patience_ = std::chrono::milliseconds(2);
  nanoseconds until_ = nanoseconds::min();
  nanoseconds held_since_{0};
  nanoseconds passed_at_{0};
  nanoseconds longest_gap_{0};  // between two passes
  std::uint64_t passed_ = 0;
  std::uint64_t passed_before_ = 0;  // when the last hold ended
  std::uint64_t least_used_ = 0;
  bool holding_ = false;
};

/// One request's standing among those that wait. Until it enters, it is the youngest.
class RoomPlace {
 public:
  explicit RoomPlace(Attachment& pool) noexcept : pool_(&pool), room_(&pool.header().room) {}
  RoomPlace(const RoomPlace&) = delete;
  RoomPlace& operator=(const RoomPlace&) = delete;
  ~RoomPlace() { give_up(); }

  /// Asks for something else. It stays as old as it is.
  void ask_for(Arena arena, std::uint64_t units) noexcept {
    if (arena == arena_ && units == units_) return;
    give_up();
    arena_ = arena;
    units_ = units;
  }

  /// From now on it is woken through a selector too, unless the watch is 0.
  void set_watch(Watch watch) noexcept {
    watch_ = watch;
    if (entry_ != nullptr) entry_->watch.exchange(watch);
  }

  [[nodiscard]] bool has_entered() const noexcept { return entry_ != nullptr; }

  [[nodiscard]] bool is_first() const noexcept { return has_entered() && first_waiter() == entry_; }

  /// Whether there is any order to keep.
  [[nodiscard]] bool is_contested() const noexcept {
    return entry_ != nullptr || room_->has_waiters(arena_);
  }

  /// If the table was full, nobody wakes it, and it looks once a tick.
  [[nodiscard]] Event& event() noexcept { return entry_ != nullptr ? entry_->event : unheard_; }

  /// Shows that this waiter runs. Returns whether it has any reason to take the lock and try.
  [[nodiscard]] bool should_try(nanoseconds time) noexcept {
    if (entry_ == nullptr) return true;
    entry_->seen.store(time.count());
    if (entry_->called.load() != 0 && entry_->called.exchange(0) != 0) return true;
    const RoomWaiter* first = first_waiter();
    return first == nullptr || first == entry_ || !is_running(*first, time);
  }

  /// How long it may sleep, as far as holding back goes.
  [[nodiscard]] nanoseconds time_to_look(nanoseconds time) const noexcept {
    return next_look_ > time ? next_look_ - time : nanoseconds::max();
  }

  /// Leaves without the lock. The next in age then sees to whatever this one was woken for.
  void give_up() noexcept {
    if (entry_ == nullptr || pool_->birthplace.inherited()) return;
    leave();
    if (RoomWaiter* next = oldest(now(), [](const RoomWaiter&) { return true; })) call(*next);
  }

  /// Whether this request may take the free block `chosen` without delaying an older one.
  [[nodiscard]] bool may_take(BlockId chosen, const PoolLock& /*lock*/) const {
    const nanoseconds time = now();
    const std::uint64_t chosen_units = pool_->leases.records()[chosen].units.load();
    std::uint64_t wanted = 0;  // by older ones that this block would do for
    for (const RoomWaiter& other : waiters()) {
      if (!is_running(other, time) || other.ticket.load() >= ticket_) continue;
      if (&other == first_waiter() && is_held(time)) return false;
      if (const std::uint64_t units = other.units.load(); units <= chosen_units) wanted += units;
    }
    return wanted == 0 || fits(wanted + units_);
  }

  /// Takes a place in the queue, or keeps it, after a try that found no room.
  void stay(const PoolLock& lock) {
    const nanoseconds time = now();
    if (entry_ == nullptr) enter();
    if (entry_ != nullptr) entry_->seen.store(time.count());
    elect_first(time);
    if (is_first()) {
      const std::uint64_t used = state().used_units.load();
      const std::uint64_t free = pool_->leases.free_lists(arena_).units() - used;
      const std::uint64_t missing = units_ > free ? units_ - free : 1;
      next_look_ = schedule_.note(time, {used, missing, state().passed_units.load()});
      state().hold_until.store(schedule_.holding() ? next_look_.count() : 0);
    }
    call_next(time, lock);
  }

  /// Leaves the queue, if it is in it, after a try that has found room.
  void finish(const PoolLock& lock) {
    if (first_waiter() != entry_) state().passed_units.increase(units_);
    if (entry_ != nullptr) leave();
    const nanoseconds time = now();
    elect_first(time);
    call_next(time, lock);
  }

 private:
  static constexpr std::uint64_t youngest = ~std::uint64_t{0};

  [[nodiscard]] std::span<RoomWaiter> waiters() const noexcept {
    return {room_->waiters, std::min(room_->used.load(), max_room_waiters)};
  }

  [[nodiscard]] RoomWaiter* first_waiter() const noexcept {
    const std::uint32_t index = room_->first[static_cast<std::size_t>(arena_)].load() - 1U;
    return index < max_room_waiters ? &room_->waiters[index] : nullptr;
  }

  [[nodiscard]] bool is_in_use(const RoomWaiter& waiter) const noexcept {
    const ParticipantId participant = waiter.participant.load();
    return participant != 0 && !pool_->participants.is_gone(participant);
  }

  /// Whether it waits for this arena, and is neither dead nor stopped.
  [[nodiscard]] bool is_running(const RoomWaiter& waiter, nanoseconds time) const noexcept {
    return is_in_use(waiter) && waiter.arena.load() == static_cast<std::uint32_t>(arena_) &&
           waiter.seen.load() > (time - 3 * tick).count();
  }

  [[nodiscard]] ArenaState& state() const noexcept {
    return pool_->header().arenas[static_cast<std::size_t>(arena_)];
  }

  /// Whether the first waiter has the others hold back.
  [[nodiscard]] bool is_held(nanoseconds time) const noexcept {
    return state().hold_until.load() > time.count();
  }

  [[nodiscard]] bool fits(std::uint64_t units) const {
    const FreeLists lists = pool_->leases.free_lists(arena_);
    return units <= lists.units() && lists.find(units) != 0;
  }

  /// The oldest running waiter that passes `test`, which sees only those older than the best so
  /// far.
  template <class Test>
  [[nodiscard]] RoomWaiter* oldest(nanoseconds time, Test test) const {
    RoomWaiter* best = nullptr;
    for (RoomWaiter& waiter : waiters()) {
      if (!is_running(waiter, time)) continue;
      if ((best == nullptr || waiter.ticket.load() < best->ticket.load()) && test(waiter)) {
        best = &waiter;
      }
    }
    return best;
  }

  void call(RoomWaiter& waiter) const noexcept {
    waiter.called.exchange(1);
    wake(pool_->region, waiter);
  }

  void enter() noexcept {
    std::uint32_t index = 0;
    while (index < waiters().size() && is_in_use(room_->waiters[index])) ++index;
    if (index == max_room_waiters) return;
    entry_ = &room_->waiters[index];
    if (ticket_ == youngest) ticket_ = room_->tickets.fetch_add(1);
    entry_->ticket.store(ticket_);
    entry_->units.store(units_);
    entry_->arena.store(static_cast<std::uint32_t>(arena_));
    entry_->watch.store(watch_);
    entry_->participant.store(pool_->participants.self());
    room_->used.raise_to(index + 1);
  }

  void leave() noexcept {
    std::exchange(entry_, nullptr)->participant.exchange(0);
    schedule_ = {};
  }

  /// Works out anew whom a release should wake, so a death half-way needs no repair.
  void elect_first(nanoseconds time) const {
    std::size_t used = waiters().size();
    while (used != 0 && !is_in_use(room_->waiters[used - 1])) --used;
    if (used != waiters().size()) room_->used.store(static_cast<std::uint32_t>(used));

    const RoomWaiter* first = oldest(time, [](const RoomWaiter&) { return true; });
    if (first != first_waiter()) {
      state().hold_until.store(0);
      room_->first[static_cast<std::size_t>(arena_)].exchange(
          static_cast<std::uint16_t>(first != nullptr ? first - room_->waiters + 1 : 0));
    }
    if (room_->has_waiters(arena_) != (first != nullptr)) {
      room_->arenas.exchange(room_->arenas.load() ^ 1U << static_cast<unsigned>(arena_));
    }
  }

  /// Calls the oldest waiter that fits. It frees what was released only after the election, so each
  /// release is either seen here or wakes the new first waiter.
  void call_next(nanoseconds time, const PoolLock& /*lock*/) const {
    const RoomWaiter* first = first_waiter();
    if (first == nullptr) return;
    pool_->leases.collect();
    pool_->leases.take_idle();
    const bool held = is_held(time);
    std::uint64_t too_large = ~std::uint64_t{0};
    RoomWaiter* next = oldest(time, [&](const RoomWaiter& waiter) {
      const std::uint64_t units = waiter.units.load();
      if (units >= too_large || (held && &waiter != first)) return false;
      if (!fits(units)) too_large = units;
      return units < too_large;
    });
    if (next != nullptr) call(*next);
  }

  Attachment* pool_;
  RoomState* room_;
  RoomWaiter* entry_ = nullptr;
  Watch watch_ = 0;
  std::uint64_t units_ = 0;
  std::uint64_t ticket_ = youngest;
  HoldSchedule schedule_;
  nanoseconds next_look_{0};
  Event unheard_{};
  Arena arena_ = Arena::payload;
};

}  // namespace tensorhop::detail

#pragma once

#include <tensorhop/detail/layout/services.hpp>
#include <tensorhop/detail/room/allocation.hpp>
#include <tensorhop/detail/room/eviction.hpp>
#include <tensorhop/detail/room/ticket.hpp>
#include <tensorhop/detail/room/trim.hpp>
#include <tensorhop/detail/room/usage.hpp>

namespace tensorhop::detail {

/// One request for memory that the block cache could not serve.
class Allocation {
 public:
  /// With a `due` time it is one of a ticket's looks: it joins the queue even if it may not wait,
  /// and from that time on it throws for lack of room.
  Allocation(Attachment& pool, const Want& want, RoomSearch& search, Deadline& deadline,
             OnTimeout on_timeout, std::optional<nanoseconds> due = {}) noexcept
      : pool_(&pool),
        deadline_(&deadline),
        bytes_(want.bytes),
        units_(units_for(want.bytes)),
        slack_(want.aligned_units - 1),
        company_(want.company_units),
        due_(due),
        arena_(want.arena),
        on_timeout_(on_timeout),
        place_(&search.place),
        evicted_(&search.evicted) {
    place_->ask_for(arena_, units_wanted());
  }

  /// Returns a committed block that is this participant's, or 0.
  BlockId run() {
    if (on_device(arena_)) [[unlikely]]
      check_device_owner(*pool_, arena_, false);
    if (bytes_ > pool_->region.size_of(arena_)) [[unlikely]]
      fail_too_large();
    if (attempt(Need::committed)) [[likely]]
      return block_;
    for (bool trimmed = false;; trimmed = true) {
      if (!wait_for_block()) return 0;
      if (committed_ || commit()) return block_;
      if (deadline_->stopped()) return 0;
      // Free pages elsewhere in the pool, and this attempt's own, may be what fills the system.
      trim(*pool_, *deadline_, false);
      if (trimmed && !evict()) pool_->region.fail_to_commit(bytes_);
    }
  }

 private:
  enum class Need : std::uint8_t {
    committed,   // It takes only memory that is committed already.
    or_evict,    // It reclaims from the dead first, and a limit is no error yet.
    any,         // It reclaims from the dead first.
    in_turn,     // And it joins the queue if it gets nothing.
    last_chance  // It would throw next, so it passes older requests.
  };

  static constexpr std::uint64_t huge_units = Layout::huge_page / unit;

  enum class Unread : std::uint8_t { none, too_little, dropped };

  /// Returns whether it got a block.
  bool attempt(Need need) {
    const PoolLock lock(*pool_, *deadline_);
    if (!lock) [[unlikely]] {
      if (must_throw()) lock.require(*pool_);
      locked_out_ = true;
      return false;
    }
    const bool taken = take(need, lock);
    if (!taken && need == Need::in_turn) {
      place_->stay(lock);
    } else if (taken && place_->is_contested()) [[unlikely]] {
      place_->finish(lock);
    }
    return taken;
  }

  bool take(Need need, const PoolLock& lock) {
    const LeaseTable& leases = pool_->leases;
    if (need == Need::committed) {
      leases.collect();
    } else {
      pool_->reclaim();
    }
    if (!choose()) {
      leases.take_idle();
      if (!choose() && need == Need::committed) return false;
    }
    if (at_limit()) [[unlikely]] {
      if (need != Need::or_evict) fail_at_limit();
      block_ = 0;
    }
    if (block_ == 0) return false;
    if (place_->is_contested() && need != Need::last_chance && !place_->may_take(block_, lock)) {
      return false;
    }

    *evicted_ = 0;
    leases.reserve_records();
    if (!committed_ && arena_ == Arena::payload) {
      Shared<std::uint64_t>& touched = pool_->header().touched_units;
      touched.store(std::max(touched.load(), offset_of(block_) + skip_ + units_));
    }
    block_ = leases.free_lists(arena_).take_within(block_, skip_, units_, pool_->self());
    leases.records()[block_].bytes.store(bytes_);
    // A remembered block can be retaken unchecked, so one that is not committed has to wait.
    if (committed_ && arena_ == Arena::payload) pool_->block_cache.note(block_, units_);
    return true;
  }

  /// Finds the best block. Returns whether it can be had without committing memory.
  bool choose() {
    const FreeLists lists = pool_->leases.free_lists(arena_);
    block_ = lists.find(units_);
    if (slack_ != 0 && block_ != 0 && !has_room_to_align(block_)) [[unlikely]] {
      block_ = units_ + slack_ <= lists.units() ? lists.find(units_ + slack_) : 0;
    }
    if (company_ != 0 && lists.find(units_wanted()) == 0) block_ = 0;
    if (block_ == 0) return committed_ = false;
    place_at(skip_in(block_));
    if (!committed_ && units_ >= huge_units) [[unlikely]]
      prefer_huge_pages();
    return committed_ && !at_limit();
  }

  void place_at(std::uint64_t skip) {
    skip_ = skip;
    committed_ = pool_->region.is_committed(arena_, offset_of(block_) + skip, units_);
  }

  /// A huge page that a block only straddles is committed and trimmed as small ones, several times
  /// slower. A lean pool does both all the time, so it leaves a gap where that gains a huge page.
  /// The gaps stay in its first eighth. A capacity that a user has chosen loses nothing to them.
  void prefer_huge_pages() {
    if (pool_->region.identity().lean == 0 || arena_ != Arena::payload) return;
    const std::uint64_t offset = offset_of(block_);
    const std::uint64_t gap = -offset % huge_units;
    const bool gains = gap - skip_ > units_ % huge_units;
    if (gains && offset < pool_->region.size_of(arena_) / unit / 8 &&
        gap + units_ <= pool_->leases.records()[block_].units.load()) {
      place_at(gap);
    }
  }

  [[nodiscard]] std::uint64_t offset_of(BlockId block) const {
    return pool_->leases.records()[block].offset.load();
  }
  /// How far into a free block the first aligned unit lies.
  [[nodiscard]] std::uint64_t skip_in(BlockId block) const { return -offset_of(block) & slack_; }
  [[nodiscard]] bool has_room_to_align(BlockId block) const {
    return skip_in(block) + units_ <= pool_->leases.records()[block].units.load();
  }
  /// The size of a free block that is sure to do, or else that of the whole arena.
  [[nodiscard]] std::uint64_t units_wanted() const noexcept {
    const std::uint64_t more = slack_ + company_;
    return more == 0 ? units_ : std::min(units_ + more, pool_->region.size_of(arena_) / unit);
  }

  [[nodiscard]] const TableSizes& most() const noexcept { return pool_->region.layout().most; }

  [[nodiscard]] bool at_limit() const noexcept {
    if (arena_ == Arena::payload) [[likely]]
      return used_blocks() >= most().buffers;
    return pool_->leases.other_blocks_left() == 0 ||
           (on_device(arena_) && used_blocks() >= max_device_buffers);
  }

  [[nodiscard]] std::uint32_t used_blocks() const noexcept {
    return pool_->leases.free_lists(arena_).state().used_blocks.load();
  }

  [[nodiscard]] bool may_evict() const noexcept {
    return arena_ != Arena::system &&
           (Eviction::is_possible(*pool_) || pool_->header().had_lossy_subscriber.load() != 0);
  }

  /// Frees memory wherever it lies. Caches come first: they grow to fill a pool, and what they lose
  /// can be computed again.
  [[gnu::noinline]] bool evict(Effort effort = Effort::all) const {
    return may_evict() && (Eviction(*pool_, arena_, effort).free(units_ * unit) ||
                           drop_unread() == Unread::dropped);
  }

  /// Frees memory for one block. Scattered entries do not make room for a large one, so after the
  /// first few it takes those that lie side by side.
  [[gnu::noinline]] bool evict_for_block(Effort effort) const {
    if (at_limit()) return evict(effort);
    if (Eviction(*pool_, arena_, effort).make_room(units_wanted(), *evicted_)) return true;
    const Unread unread = drop_unread();
    return unread == Unread::dropped || (unread == Unread::too_little && evict(effort));
  }

  /// Takes their oldest unread message from the lossy subscribers of one topic: that which could
  /// best make the room. It takes none if all of them together would be too little.
  [[nodiscard]] Unread drop_unread() const {
    if (pool_->header().had_lossy_subscriber.load() == 0) return Unread::none;
    const PoolLock lock(*pool_, *deadline_);  // It keeps the topics from being removed.
    if (!lock) return Unread::none;
    const std::uint64_t bytes = units_ * unit;
    const FreeLists lists = pool_->leases.free_lists(arena_);
    std::uint64_t room = (lists.units() - lists.state().used_units.load()) * unit;
    std::uint64_t most = 0;
    std::optional<Topic> best;
    pool_->directory.for_each(NameKind::topic, [&](const Entry& entry) {
      const Topic topic = pool_->topic(pool_->directory.content<TopicState>(entry), entry.owner);
      const std::uint64_t spare = topic.spare_bytes(arena_, bytes);
      room += spare;
      if (spare > most) best.emplace(topic);
      most = std::max(most, spare);
    });
    if (best && room < bytes) return Unread::too_little;
    return best && best->give_way(arena_) ? Unread::dropped : Unread::none;
  }

  /// Evicts for as long as no free block fits. Returns whether it got one.
  bool attempt_with_eviction(Need need) {
    const Effort effort = need == Need::last_chance ? Effort::all : Effort::bounded;
    if (!may_evict()) return false;
    for (std::size_t round = 0; !attempt(Need::or_evict); ++round) {
      // Others may be filling what it frees, and a place in the queue stops them.
      if (need != Need::last_chance && round > max_subscriber_depth) return false;
      // A block that fits and was not taken is an older waiter's.
      if (locked_out_ || block_ != 0 || deadline_->stopped() || !evict_for_block(effort))
        return false;
    }
    return true;
  }

  bool wait_for_block() {
    if (locked_out_) return false;
    const Participants& participants = pool_->participants;
    const auto ends_wait = [this](Need need) {
      if (on_device(arena_)) check_device_owner(*pool_, arena_, false);
      if (!attempt_with_eviction(need) && !locked_out_ && !attempt(need)) return locked_out_;
      if (may_evict()) wake_first_waiters(pool_->region);  // The next one may evict for itself.
      return true;
    };
    if (!place_->has_entered()) participants.refresh();
    const bool may_wait = arena_ != Arena::system && !deadline_->expired();
    if (ends_wait(may_wait || due_ ? Need::in_turn : Need::any)) return !locked_out_;

    const auto look = [&](nanoseconds time) {
      participants.keep_watch(time);
      if (place_->should_try(time) && ends_wait(Need::in_turn)) return over;
      return place_->time_to_look(time);
    };
    const auto longest = [&](nanoseconds time) { return participants.time_to_sleep(time); };
    if (may_wait && sleep_until(place_->event(), *deadline_, look, longest)) return !locked_out_;

    // Keeping the order may leave a `try_` function empty-handed, but is no reason to throw.
    if (arena_ != Arena::system && !must_throw()) return false;
    participants.probe_all();
    if (ends_wait(Need::last_chance)) return !locked_out_;
    if (arena_ == Arena::system) fail_at_limit();
    fail_no_room();
  }

  [[nodiscard]] bool must_throw() const noexcept {
    return !deadline_->stopped() && (on_timeout_ == OnTimeout::fail || (due_ && now() >= *due_));
  }

  bool commit() {
    bool done = false;
    const ScopeExit undo([&] {
      if (!done) pool_->leases.release(block_);
    });
    if (!pool_->region.commit(arena_, offset_of(block_), units_, *deadline_)) return false;
    if (arena_ == Arena::payload) {
      Deadline brief(over);
      if (const PoolLock lock{*pool_, brief}) pool_->block_cache.note(block_, units_);
    }
    return done = true;
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail_too_large() const {
    if (on_device(arena_)) fail_no_room();
    const bool named = pool_->region.identity().named != 0;
    fail(Errc::out_of_memory,
         {pool_->label(), ": ", Size{bytes_}, " is more than its capacity of ",
          Size{pool_->region.size_of(arena_)}, ". Raise ", ApiName{"PoolOptions::capacity"},
          named ? join({", and see that ", folder(), " holds that much."}) : "."});
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail_at_limit() const {
    if (arena_ == Arena::payload || (on_device(arena_) && used_blocks() >= max_device_buffers)) {
      fail(Errc::limit_exceeded, {pool_->label(), " has its limit of ",
                                  on_device(arena_) ? max_device_buffers : most().buffers,
                                  " buffers. Release some, or use views of fewer, larger ones."});
    }
    if (at_limit()) {
      fail(Errc::limit_exceeded, {pool_->label(), " has its limit of ", most().other_blocks,
                                  " tables, open streams and GPU buffers. Release some."});
    }
    fail(
        Errc::limit_exceeded,
        {pool_->label(), ": no room for a table of ", Size{bytes_}, " in the ",
         Size{most().system_bytes}, " set aside for its channels, topics, services, calls, caches ",
         "and publications. Remove some, lower a channel's depth, or use a second pool. A ",
         "service that is called with an affinity takes ",
         Size{sizeof(ServiceState) + sizeof(RoutesState) + sizeof(CallSlab)}, "."});
  }

  [[noreturn, gnu::cold, gnu::noinline]] void fail_no_room() const {
    const std::uint64_t used = pool_->leases.free_lists(arena_).state().used_units.load() * unit;
    if (on_device(arena_)) {
      fail(Errc::out_of_memory,
           {pool_->label(), ": no room for ", Size{bytes_}, " on GPU ",
            pool_->region.device(arena_).index.load(), ". ", Size{used}, " of ",
            Size{pool_->region.size_of(arena_)}, " is in use", describe_holders(*pool_, arena_),
            ". Release tensors sooner, or reserve more."});
    }
    fail(Errc::out_of_memory,
         {pool_->label(), ": no room for ", Size{bytes_}, " after ",
          due_ ? pool_->allocate_timeout() : deadline_->timeout(), ". ", Size{used}, " of ",
          Size{pool_->region.size_of(arena_)}, " is in use", describe_holders(*pool_, arena_),
          ". Release tensors sooner or raise ", ApiName{"PoolOptions::capacity"},
          pool_->region.identity().named != 0 ? join({", within what ", folder(), " holds."})
                                              : "."});
  }

  [[nodiscard]] std::string folder() const { return named_file::folder_of(pool_->region.name()); }

  Attachment* pool_;
  Deadline* deadline_;
  std::size_t bytes_;
  std::uint64_t units_;
  std::uint64_t slack_;  // the alignment in units, less one
  std::uint64_t company_;
  std::optional<nanoseconds> due_;
  std::uint64_t skip_ = 0;  // how far into `block_` the new block starts
  BlockId block_ = 0;
  Arena arena_;
  OnTimeout on_timeout_;
  bool committed_ = false;
  bool locked_out_ = false;
  RoomPlace* place_;
  std::size_t* evicted_;
};

[[gnu::noinline]] TENSORHOP_COLD BlockId allocate_afresh(Attachment& pool, Arena arena,
                                                         std::size_t bytes, Deadline& deadline,
                                                         OnTimeout on_timeout,
                                                         std::uint64_t aligned_units) {
  const Want want{arena, bytes, aligned_units};
  if (Ticket* ticket = arena != Arena::system ? Ticket::find(pool) : nullptr) {
    return ticket->allocate(want, deadline, on_timeout);
  }
  RoomSearch search(pool);
  return Allocation(pool, want, search, deadline, on_timeout).run();
}

TENSORHOP_COLD BlockId Ticket::allocate(const Want& want, Deadline& deadline,
                                        OnTimeout on_timeout) {
  // The verb may have gone on without its last block, or have dropped that again.
  const bool dropped = last_ != 0 && pool_->leases.owner_of(last_).load() != pool_->self();
  if (std::exchange(lacks_room_, false) || dropped) asked_.pop_back();
  asked_.push_back(want);
  if (given_ != collected_.size() && collected_[given_].want == want) {
    return last_ = collected_[given_++].block;
  }
  last_ = 0;
  if (asked_.size() > furthest_) {
    furthest_ = asked_.size();
    const nanoseconds time = now();
    due_ = time + std::min(pool_->allocate_timeout(), nanoseconds::max() - time);
  }
  last_ = Allocation(*pool_, want, *search_, deadline, on_timeout, due_).run();
  lacks_room_ = last_ == 0;
  return last_;
}

TENSORHOP_COLD bool Ticket::collect() {
  collected_.reserve(asked_.size());
  while (collected_.size() < asked_.size()) {
    const nanoseconds time = now();
    pool_->participants.keep_watch(time);
    if (time >= due_) return true;
    if (search_->place.has_entered() && !search_->place.is_first()) give_back();
    if (!search_->place.should_try(time)) return false;
    Want want = asked_[collected_.size()];
    if (collected_.empty() && !search_->place.is_first()) {
      for (const Want& later : std::span(asked_).subspan(1)) {
        if (later.arena == want.arena) want.company_units += units_for(later.bytes);
      }
    }
    Deadline at_once(over);
    const BlockId block =
        Allocation(*pool_, want, *search_, at_once, OnTimeout::give_up, nanoseconds::max()).run();
    if (block == 0) return false;
    collected_.push_back({asked_[collected_.size()], block});
  }
  return true;
}

}  // namespace tensorhop::detail

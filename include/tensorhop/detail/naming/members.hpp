#pragma once

#include <tensorhop/detail/naming/standing.hpp>

namespace tensorhop::detail {

/// The endpoints of a channel or service, and what follows from their coming and going. Only
/// `join` needs a lock, so a stopped process cannot hide a death or delay a `close`.
///
/// A judgement stops at the first member that is attached, and `join` looks only at those that have
/// departed. The whole table is reviewed only after a death, or a change in a worker's seat.
class Members {
 public:
  /// What one side amounts to.
  struct Verdict {
    enum Kind : std::uint8_t { awaited, ended, lost } kind = awaited;
    ParticipantId who = 0;  // one that was lost
  };

  /// Stands for an index when a restarted worker reopens a stream that it had helped to end.
  TENSORHOP_PER_COPY static constexpr std::uint32_t after_the_end = max_endpoints;

  Members(MembersState& state, const Attachment& pool) noexcept
      : state_(&state), pool_(&pool), table_(state), standings_(table_, pool) {}

  /// How many producers must close, if that can no longer change.
  [[nodiscard]] std::optional<std::size_t> fixed_producers() const noexcept {
    const std::uint64_t status = state_->status.load();
    return is_fixed(status) ? std::optional(producers(status)) : std::nullopt;
  }

  void choose_producers(std::size_t count) const noexcept {
    for (std::uint64_t status = state_->status.load(); !is_fixed(status);) {
      state_->status.replace(status, status | count << MembersState::producers_shift);
      status = state_->status.load();
    }
  }

  /// From now on, no peer waits for `Workers` to bring back an endpoint that has gone.
  void ignore_restarts() const noexcept { state_->status.fetch_or(MembersState::no_restarts); }

  /// Adds an endpoint, and returns its index. It needs the pool lock.
  [[nodiscard]] std::uint32_t join(Role role, std::string_view label) const {
    const bool produces = role == Role::producer;
    if (produces) look_for_dead_producers();
    review();
    const bool seated = pool_->owns_seat();
    const std::optional<std::uint32_t> earlier = seated ? predecessor(role) : std::nullopt;
    const Member before = earlier ? table_.at(*earlier) : Member();
    const Member member{pool_->participants.self(), seated ? pool_->seat_number : 0, role,
                        Member::State::open, before.counted};
    if (produces && has_ended()) return refuse(member, label);

    const std::uint32_t index = earlier ? *earlier : make_place(label);
    table_.put(index, member);
    if (!produces) state_->status.fetch_or(MembersState::had_consumers);
    // Whoever is judging either sees the new member, or sees this and starts again.
    const bool ended = (state_->status.fetch_add(MembersState::opening) & MembersState::ended) != 0;
    if (produces && ended) {
      table_.replace(index, member, before);
      state_->departures.fetch_add(1);
      return refuse(member, label);
    }
    if (produces && !earlier) replace_the_lost(member);
    state_->arrivals[static_cast<std::size_t>(role)].fetch_add(1);
    return index;
  }

  void close(std::uint32_t index) const noexcept {
    depart(index, Member::State::closed);
    note_close();
    static_cast<void>(judge(Role::producer));
  }

  /// For an endpoint that is about to leave because of an exception.
  void mark_failed(std::uint32_t index) const noexcept {
    if (index != after_the_end && table_.at(index).participant == pool_->participants.self()) {
      table_.mark_failed(index);
    }
  }

  void leave(std::uint32_t index) const noexcept { depart(index, Member::State::left); }

  [[nodiscard]] bool has_ended() const noexcept {
    return (state_->status.load() & MembersState::ended) != 0;
  }

  /// It goes by the deaths that the pool has recorded.
  [[nodiscard]] Verdict judge(Role role) const noexcept {
    review();
    for (;;) {
      const std::uint64_t status = state_->status.load();
      if (role == Role::producer && (status & MembersState::ended) != 0) return {Verdict::ended};
      ParticipantId lost = 0;
      ParticipantId relieved = 0;
      std::size_t closes = 0;
      const bool awaited = table_.any(role, [&](std::uint32_t index, const Member& member) {
        const Standing is = standings_.of(index, member);
        if (is == Standing::attached || is == Standing::due) return true;
        // It may have closed, and then exited, since its word was read.
        const Member since = table_.at(index);
        closes += since.counted ? 1 : 0;
        if (is != Standing::finished && since.state != Member::State::closed) {
          (is == Standing::lost ? lost : relieved) = member.participant;
        }
        return false;
      });
      if (awaited) return {};
      if (state_->status.load() != status) continue;
      if (role == Role::consumer) {
        return {(status & MembersState::had_consumers) != 0 ? Verdict::lost : Verdict::awaited,
                lost};
      }
      if (lost != 0 || (status & MembersState::unlisted_loss) != 0) return {Verdict::lost, lost};
      if (closes < producers(status)) {
        return {relieved != 0 ? Verdict::lost : Verdict::awaited, relieved};
      }
      state_->status.replace(status, status | MembersState::ended);
    }
  }

  /// How many of that side's members are attached. It counts again only when that may have changed.
  [[nodiscard]] std::size_t count(Role role) const noexcept {
    constexpr std::uint64_t when = 1U << 16;
    const std::uint64_t stamp = (state_->status.load() / MembersState::opening +
                                 state_->departures.load() + pool_->participants.changes()) *
                                when;
    Shared<std::uint64_t>& known = state_->counts[static_cast<std::size_t>(role)];
    if (const std::uint64_t count = known.load() - stamp; count <= max_endpoints) return count;
    std::size_t count = 0;
    table_.any(role, [&](std::uint32_t, const Member& member) {
      count += standings_.is_attached(member) ? 1U : 0U;
      return false;
    });
    known.store(stamp + count);
    return count;
  }

  /// Rises after each `join` on that side.
  [[nodiscard]] std::uint64_t arrivals(Role role) const noexcept {
    return state_->arrivals[static_cast<std::size_t>(role)].load();
  }

  /// For a consumer that is about to report the producers that are lost now, so that their
  /// replacement does not report them again. Beside a stopped holder of the pool lock, it will.
  void count_losses() const {
    const auto is_due = [this](std::uint32_t index, const Member& member) {
      return !table_.is_weighed(index) && standings_.of(index, member) == Standing::lost;
    };
    if (!table_.any(Role::producer, is_due)) return;
    Deadline brief(over);
    const PoolLock lock(*pool_, brief);
    if (!lock) return;
    table_.any(Role::producer, [&](std::uint32_t index, const Member& member) {
      if (is_due(index, member)) count_loss(index, member);
      return false;
    });
  }

  [[nodiscard]] MembersState& state() const noexcept { return *state_; }

  /// Whether nobody is attached, on either side.
  [[nodiscard]] bool empty() const noexcept {
    return !table_.any_taken(
        [this](std::uint32_t, const Member& member) { return standings_.is_attached(member); });
  }

 private:
  static std::size_t chosen_producers(std::uint64_t status) noexcept {
    return status % MembersState::opening >> MembersState::producers_shift;
  }
  static std::size_t producers(std::uint64_t status) noexcept {
    return std::max<std::size_t>(chosen_producers(status), 1);
  }
  static bool is_fixed(std::uint64_t status) noexcept {
    return chosen_producers(status) != 0 ||
           (status & (MembersState::had_close | MembersState::ended)) != 0;
  }
  static bool is_missed(Standing standing) noexcept {
    return standing == Standing::lost || standing == Standing::relieved;
  }

  static std::uint32_t refuse(const Member& producer, std::string_view label) {
    if (producer.counted) return after_the_end;
    fail(Errc::closed, {label, ": its stream has ended."});
  }

  void note_close() const noexcept {
    if ((state_->status.load() & MembersState::had_close) == 0)
      state_->status.fetch_or(MembersState::had_close);
  }

  /// Marks those who have died. It also writes down who was relieved, since seats are used again.
  void review() const noexcept {
    const std::uint64_t changes = pool_->participants.changes();
    if (state_->reviewed.load() == changes) return;
    table_.any_taken([this](std::uint32_t index, const Member& member) {
      const Standing is = standings_.of(index, member);
      if (is == Standing::attached && !standings_.is_of_earlier_life(member)) return false;
      table_.mark_departed(index);
      if (member.counted) note_close();
      if (is == Standing::relieved && member.seat != Member::relieved) {
        Member noted = member;
        noted.seat = Member::relieved;
        table_.replace(index, member, noted);
      }
      return false;
    });
    state_->reviewed.store(changes);
  }

  /// A producer may take the place of one that died a moment ago, which the pool's next probe would
  /// find too late. Among many producers it does not ask.
  void look_for_dead_producers() const noexcept {
    constexpr int few = 8;
    if (table_.present(Role::producer) > few) return pool_->participants.keep_watch(now());
    table_.any(Role::producer, [this](std::uint32_t index, const Member& member) {
      const bool died =
          member.state != Member::State::closed && pool_->participants.probe(member.participant);
      if (died || member.state != Member::State::open) {
        table_.mark_departed(index);
      }
      return false;
    });
  }

  /// An earlier endpoint of this worker whose place a new one takes: if possible, one not closed.
  [[nodiscard]] std::optional<std::uint32_t> predecessor(Role role) const noexcept {
    std::optional<std::uint32_t> found;
    table_.any_departed([&](std::uint32_t index, const Member& member) {
      if (member.role != role || standings_.seat_of(member) != pool_->seat()) return false;
      const bool closed = member.state == Member::State::closed;
      if (!standings_.is_of_earlier_life(member) && (closed || standings_.is_attached(member))) {
        return false;
      }
      found = index;
      return !closed;
    });
    return found;
  }

  [[nodiscard]] std::uint32_t make_place(std::string_view label) const {
    // A worker that has closed may yet be restarted and come back to its line.
    constexpr std::size_t spare_closes = 16;
    clear_out(spare_closes);
    if (const auto index = table_.first_vacant()) return *index;
    pool_->participants.probe_all();
    review();
    clear_out(0);
    if (!table_.first_vacant()) unlist_a_loss();
    if (const auto index = table_.first_vacant()) return *index;
    fail(Errc::limit_exceeded, {label, " has its limit of ", max_endpoints,
                                " endpoints. Share one between a process's threads."});
  }

  /// Vacates the lines that no longer matter.
  void clear_out(std::size_t spare_closes) const noexcept {
    const std::size_t closes_to_keep = producers(state_->status.load()) + spare_closes;
    std::size_t closes = 0;
    table_.any_departed([&](std::uint32_t index, const Member& member) {
      if (member.state == Member::State::vacant ||
          (member.state == Member::State::closed && ++closes > closes_to_keep) ||
          (member.role == Role::consumer && is_missed(standings_.of(index, member)))) {
        table_.vacate(index, member);
      }
      return false;
    });
  }

  void unlist_a_loss() const noexcept {
    table_.any_departed([this](std::uint32_t index, const Member& member) {
      const Standing is = standings_.of(index, member);
      if (!is_missed(is) || member.counted) return false;
      if (is == Standing::lost) {
        state_->status.fetch_or(MembersState::unlisted_loss);
        count_loss(index, member);
      }
      return table_.vacate(index, member);
    });
  }

  /// Whether the producers that have closed or are attached are enough to end the stream.
  [[nodiscard]] bool has_enough_producers() const noexcept {
    std::size_t wanted = producers(state_->status.load());
    return table_.any(Role::producer, [&](std::uint32_t, const Member& member) {
      return (member.counted || standings_.is_attached(member)) && --wanted == 0;
    });
  }

  /// Counts a lost producer once, unless it was making way: it detached in good order, and its
  /// process goes on. It needs the pool lock. A death in here counts it twice, and never hides it.
  void count_loss(std::uint32_t index, const Member& member) const noexcept {
    if (table_.is_weighed(index)) return;
    if (table_.has_failed(index) || pool_->participants.is_gone(member.participant)) {
      state_->last_lost.store(member.participant);
      state_->losses.fetch_add(1);
    }
    table_.mark_weighed(index);
  }

  /// A new producer replaces one that was lost, and any others whose `close` is not needed. But a
  /// worker is no replacement for the worker beside it. The stream can then end, and consumers
  /// learn of the losses from their count.
  void replace_the_lost(const Member& newcomer) const noexcept {
    const Seat* own = standings_.seat_of(newcomer);
    std::optional<bool> all;
    const bool used_up = table_.any_departed([&](std::uint32_t index, const Member& member) {
      const Standing is = standings_.of(index, member);
      if (member.role != Role::producer || !is_missed(is)) return false;
      const Seat* seat = standings_.seat_of(member);
      if (is == Standing::lost && own != nullptr && seat != nullptr && seat != own &&
          seat->group.load() == own->group.load()) {
        return false;
      }
      if (!all) all = has_enough_producers();
      if (is == Standing::lost) count_loss(index, member);
      Member closed = member;
      closed.state = Member::State::closed;
      return (member.counted ? table_.replace(index, member, closed)
                             : table_.vacate(index, member)) &&
             !*all;
    });
    if (!used_up && (state_->status.load() & MembersState::unlisted_loss) != 0) {
      state_->status.fetch_and(~MembersState::unlisted_loss);
    }
  }

  void depart(std::uint32_t index, Member::State state) const noexcept {
    if (index == after_the_end) return;
    const Member before = table_.at(index);
    // What is left of a worker that was replaced has lost its line.
    if (before.participant != pool_->participants.self()) return;
    Member after = before;
    after.state = state;
    after.counted = before.counted || state == Member::State::closed;
    if (Seat* seat = pool_->seat();
        seat != nullptr && before.seat != 0 && state == Member::State::left) {
      state_->drops[index].store(seat->drops.fetch_add(1) + 1);
    }
    table_.replace(index, before, after);
    state_->departures.fetch_add(1);
  }

  MembersState* state_;
  const Attachment* pool_;
  MemberTable table_;
  Standings standings_;
};

}  // namespace tensorhop::detail

#pragma once

#include <span>
#include <tensorhop/detail/pool/attachment.hpp>

namespace tensorhop::detail {

/// The endpoints of a channel or service, and what follows from their coming and going. Only
/// `join` needs a lock, so a stopped process cannot hide a death or delay a `close`.
class Members {
 public:
  /// What one side amounts to.
  struct Verdict {
    enum Kind : std::uint8_t { awaited, ended, lost } kind = awaited;
    ParticipantId who = 0;  // one that was lost
  };

  /// Stands for an index when a restarted worker reopens a stream that it had helped to end.
  static constexpr std::uint32_t after_the_end = max_endpoints;

  Members(MembersState& state, const Attachment& pool) noexcept : state_(&state), pool_(&pool) {}

  /// How many producers must close, if that can no longer change.
  [[nodiscard]] std::optional<std::size_t> fixed_producers() const noexcept {
    const std::uint64_t status = state_->status.load();
    if (chosen_producers(status) == 0 && closes() == 0) return std::nullopt;
    return producers(status);
  }

  void choose_producers(std::size_t count) const noexcept {
    for (;;) {
      const std::uint64_t status = state_->status.load();
      if (fixed_producers()) return;
      if (state_->status.replace(status, status | count << MembersState::producers_shift)) return;
    }
  }

  /// Records any deaths, so that `join` knows whom it replaces.
  void probe_all() const noexcept {
    for (const auto& word : words()) static_cast<void>(standing(Member::unpack(word.load()), true));
  }

  /// Adds an endpoint, and returns its index. It needs the pool lock.
  [[nodiscard]] std::uint32_t join(Role role, std::string_view label) const {
    const std::uint32_t index = place_for(role, label);
    Shared<std::uint64_t>& word = state_->words[index];
    const Member before = Member::unpack(word.load());
    const bool inherits = role == Role::producer && is_predecessor(before);
    const Member member{pool_->participants.self(), pool_->seat_number, role, Member::State::open,
                        inherits && before.counted};
    const bool late = role == Role::producer && has_ended();
    if (!late) word.exchange(member.pack());
    if (role == Role::consumer) state_->status.fetch_or(MembersState::had_consumers);
    // Whoever is judging either sees the new member, or sees this and starts again.
    const bool ended = (state_->status.fetch_add(MembersState::opening) & MembersState::ended) != 0;
    if (role == Role::consumer) return index;
    if (ended) {
      word.store(before.pack());
      if (member.counted) return after_the_end;
      fail(Errc::closed, {label, ": its stream has ended. Use another name, or remove_channel() ",
                          "first; or raise ChannelOptions::producers before the first close()."});
    }
    if (!inherits) forgive_losses();
    return index;
  }

  void close(std::uint32_t index) const noexcept {
    change(index, Member::State::closed);
    static_cast<void>(judge(Role::producer, false));
  }

  void leave(std::uint32_t index) const noexcept { change(index, Member::State::left); }

  [[nodiscard]] bool has_ended() const noexcept {
    return (state_->status.load() & MembersState::ended) != 0;
  }

  /// With `probe`, it asks the kernel about that side's members, up to the first live one.
  [[nodiscard]] Verdict judge(Role role, bool probe) const noexcept {
    for (;;) {
      const std::uint64_t status = state_->status.load();
      if (role == Role::producer && (status & MembersState::ended) != 0) return {Verdict::ended};
      ParticipantId lost = 0;
      for (const auto& word : words()) {
        const Member member = Member::unpack(word.load());
        if (member.role != role) continue;
        const Standing is = standing(member, probe);
        if (is == Standing::attached || is == Standing::due) return {};
        // It may have closed, and then exited, since its word was read.
        if (is == Standing::lost && Member::unpack(word.load()).state != Member::State::closed) {
          lost = member.participant;
        }
      }
      if (state_->status.load() != status) continue;
      if (role == Role::consumer) {
        return {(status & MembersState::had_consumers) != 0 ? Verdict::lost : Verdict::awaited,
                lost};
      }
      if (lost != 0) return {Verdict::lost, lost};
      if (closes() < producers(status)) return {};
      state_->status.replace(status, status | MembersState::ended);
    }
  }

  /// How many of that side's members are attached.
  [[nodiscard]] std::size_t count(Role role) const noexcept {
    return count_if([&](const Member& member) {
      return member.role == role && standing(member, false) == Standing::attached;
    });
  }

 private:
  enum class Standing : std::uint8_t { finished, attached, due, lost };

  static std::size_t chosen_producers(std::uint64_t status) noexcept {
    return status % MembersState::opening >> MembersState::producers_shift;
  }
  static std::size_t producers(std::uint64_t status) noexcept {
    return std::max<std::size_t>(chosen_producers(status), 1);
  }

  [[nodiscard]] std::span<Shared<std::uint64_t>> words() const noexcept {
    return {state_->words, std::min<std::size_t>(state_->used.load(), max_endpoints)};
  }

  template <class Test>
  [[nodiscard]] std::size_t count_if(Test test) const noexcept {
    std::size_t count = 0;
    for (const auto& word : words()) count += test(Member::unpack(word.load())) ? 1U : 0U;
    return count;
  }

  [[nodiscard]] std::size_t closes() const noexcept {
    return count_if([](const Member& member) { return member.counted; });
  }

  /// The seat that a member had, if it is still in the same use.
  [[nodiscard]] const Seat* seat_of(const Member& member) const noexcept {
    if (member.seat - 1 >= max_seats) return nullptr;
    const Seat& seat = pool_->header().seats[member.seat - 1];
    return seat.host.load() != 0 && member.participant >= seat.born.load() ? &seat : nullptr;
  }

  [[nodiscard]] Standing standing(const Member& member, bool probe) const noexcept {
    const Participants& participants = pool_->participants;
    if (member.state == Member::State::vacant || member.state == Member::State::closed) {
      return Standing::finished;
    }
    if (member.state == Member::State::open && !participants.is_gone(member.participant, probe)) {
      return Standing::attached;
    }
    const Seat* seat = seat_of(member);
    if (seat == nullptr) return Standing::lost;
    const bool answered = seat->answered.load() != 0;  // first: it is cleared after `life` moves on
    const std::uint64_t life = seat->life.load();
    const bool replaced = member.participant < life >> Seat::flag_bits;
    const bool insured = (life & Seat::insured) != 0 || ((life & Seat::renewable) != 0 && answered);
    const bool due = (life & Seat::occupied) != 0 && (replaced || insured) &&
                     !participants.is_gone(seat->host.load(), probe);
    return due ? Standing::due : Standing::lost;
  }

  /// Whether it is an earlier endpoint of this worker that a new one takes the place of.
  [[nodiscard]] bool is_predecessor(const Member& member) const noexcept {
    const Seat* seat = seat_of(member);
    if (seat == nullptr || seat != pool_->seat()) return false;
    return member.participant < seat->life.load() >> Seat::flag_bits ||
           (member.state != Member::State::closed && standing(member, false) != Standing::attached);
  }

  [[nodiscard]] std::uint32_t place_for(Role role, std::string_view label) const {
    const bool closes_to_spare = closes() > producers(state_->status.load());
    auto best = static_cast<std::uint32_t>(words().size());
    int best_rank = 0;
    for (std::uint32_t index = 0; index < words().size(); ++index) {
      const Member member = Member::unpack(state_->words[index].load());
      int rank = 0;
      if (member.role == role && is_predecessor(member)) {
        rank = member.state == Member::State::closed ? 2 : 3;
      } else if (member.state == Member::State::closed) {
        rank = closes_to_spare ? 1 : 0;
      } else if (member.state == Member::State::vacant ||
                 (member.role == Role::consumer && standing(member, false) == Standing::lost)) {
        rank = 1;
      }
      if (rank > best_rank) {
        best = index;
        best_rank = rank;
      }
    }
    if (best == max_endpoints) {
      fail(Errc::limit_exceeded, {label, " has its limit of ", max_endpoints,
                                  " endpoints. Share one between a process's threads."});
    }
    if (best == words().size()) state_->used.store(best + 1);
    return best;
  }

  /// A new producer replaces one that was lost, and any others whose `close` is not needed. But a
  /// worker is no replacement for the worker beside it.
  void forgive_losses() const noexcept {
    const Seat* own = pool_->seat();
    const std::size_t promised = count_if([&](const Member& member) {
      return member.role == Role::producer &&
             (member.counted || standing(member, false) == Standing::attached);
    });
    const bool all = promised >= producers(state_->status.load());
    for (auto& word : words()) {
      const Member member = Member::unpack(word.load());
      if (member.role != Role::producer || standing(member, false) != Standing::lost) continue;
      const Seat* seat = seat_of(member);
      if (own != nullptr && seat != nullptr && seat != own &&
          seat->group.load() == own->group.load()) {
        continue;
      }
      Member forgiven = member;
      forgiven.state = Member::State::closed;
      if (word.replace(member.pack(), member.counted ? forgiven.pack() : 0) && !all) return;
    }
  }

  void change(std::uint32_t index, Member::State state) const noexcept {
    if (index == after_the_end) return;
    Member member = Member::unpack(state_->words[index].load());
    member.state = state;
    member.counted = member.counted || state == Member::State::closed;
    state_->words[index].exchange(member.pack());
  }

  MembersState* state_;
  const Attachment* pool_;
};

}  // namespace tensorhop::detail

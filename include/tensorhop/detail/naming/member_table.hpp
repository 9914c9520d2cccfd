#pragma once

#include <bit>
#include <optional>
#include <tensorhop/detail/layout/members.hpp>

namespace tensorhop::detail {

/// The lines of a member table, and the sets of bits that save walking it.
///
/// A line is marked as taken before it is filled and unmarked after it is emptied, so no member is
/// missed. It is marked as departed after the fact, by its member or by a review after a death.
/// Only the holder of the pool lock clears a bit, or gives a line to another member. Each `any`
/// calls `test(index, member)` until that returns true.
class MemberTable {
 public:
  explicit MemberTable(MembersState& state) noexcept : state_(&state) {}

  [[nodiscard]] MembersState& state() const noexcept { return *state_; }
  [[nodiscard]] Member at(std::uint32_t index) const noexcept {
    return Member::unpack(state_->words[index].load());
  }

  template <class Test>
  bool any(Role role, Test test) const {
    return any_of(taken(role), [&](std::uint32_t index, const Member& member) {
      return member.role == role && member.state != Member::State::vacant && test(index, member);
    });
  }

  /// Of either role, and perhaps vacant.
  template <class Test>
  bool any_taken(Test test) const {
    return any_of(taken(Role::producer), test) || any_of(taken(Role::consumer), test);
  }

  template <class Test>
  bool any_departed(Test test) const {
    return any_of(state_->departed, test);
  }

  /// How many of that role are not known to have departed.
  [[nodiscard]] int present(Role role) const noexcept {
    int count = 0;
    for (std::uint32_t word = 0; word < words; ++word) {
      const std::uint64_t bits = taken(role)[word].load();
      if (bits != 0) count += std::popcount(bits & ~state_->departed[word].load());
    }
    return count;
  }

  [[nodiscard]] std::optional<std::uint32_t> first_vacant() const noexcept {
    for (std::uint32_t word = 0; word < words; ++word) {
      const std::uint64_t free = ~(state_->taken[0][word].load() | state_->taken[1][word].load());
      if (free != 0) return word * 64 + static_cast<std::uint32_t>(std::countr_zero(free));
    }
    return std::nullopt;
  }

  /// The line is vacant, or has a member of the same role.
  void put(std::uint32_t index, const Member& member) const noexcept {
    set(taken(member.role), index);
    clear(state_->departed, index);
    clear(state_->failed, index);
    clear(state_->weighed, index);
    state_->words[index].exchange(member.pack());
  }

  /// Returns false if the line has changed since it was read.
  bool replace(std::uint32_t index, const Member& before, const Member& after) const noexcept {
    if (!state_->words[index].replace(before.pack(), after.pack())) return false;
    mark_departed(index);
    return true;
  }

  bool vacate(std::uint32_t index, const Member& before) const noexcept {
    if (!state_->words[index].replace(before.pack(), 0)) return false;
    clear(taken(Role::producer), index);
    clear(taken(Role::consumer), index);
    clear(state_->departed, index);
    return true;
  }

  void mark_departed(std::uint32_t index) const noexcept { set(state_->departed, index); }

  void mark_failed(std::uint32_t index) const noexcept { set(state_->failed, index); }
  [[nodiscard]] bool has_failed(std::uint32_t index) const noexcept {
    return has(state_->failed, index);
  }
  void mark_weighed(std::uint32_t index) const noexcept { set(state_->weighed, index); }
  [[nodiscard]] bool is_weighed(std::uint32_t index) const noexcept {
    return has(state_->weighed, index);
  }

 private:
  using Bits = MembersState::Bits;
  static constexpr std::uint32_t words = max_endpoints / 64;

  [[nodiscard]] Bits& taken(Role role) const noexcept {
    return state_->taken[static_cast<std::size_t>(role)];
  }

  static std::uint64_t bit(std::uint32_t index) noexcept { return std::uint64_t{1} << index % 64; }
  static bool has(const Bits& bits, std::uint32_t index) noexcept {
    return (bits[index / 64].load() & bit(index)) != 0;
  }
  static void set(Bits& bits, std::uint32_t index) noexcept {
    if (!has(bits, index)) bits[index / 64].fetch_or(bit(index));
  }
  static void clear(Bits& bits, std::uint32_t index) noexcept {
    if (has(bits, index)) bits[index / 64].fetch_and(~bit(index));
  }

  template <class Test>
  bool any_of(const Bits& bits, Test test) const {
    for (std::uint32_t word = 0; word < words; ++word) {
      for (std::uint64_t rest = bits[word].load(); rest != 0; rest &= rest - 1) {
        const std::uint32_t index = word * 64 + static_cast<std::uint32_t>(std::countr_zero(rest));
        if (test(index, at(index))) return true;
      }
    }
    return false;
  }

  MembersState* state_;
};

}  // namespace tensorhop::detail

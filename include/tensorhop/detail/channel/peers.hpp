#pragma once

#include <mutex>
#include <tensorhop/detail/naming/members.hpp>

namespace tensorhop::detail {

/// The other side of a channel or topic, as one endpoint sees it.
///
/// While that side has nobody, its loss is reported at each wait, unless the program has accepted
/// it. A producer that was cut short is also counted, when it is first reported or else when
/// another replaces it. An endpoint that has been told of fewer than that count gets one more
/// report.
class Peers {
 public:
  struct Verdict : Members::Verdict {
    std::uint64_t arrivals = 0;
    bool replaced = false;
  };

  /// Whether an endpoint gets what was sent before it opened, and so must know what is missing.
  enum class Past : bool { skipped, inherited };

  Peers(const Members& members, Role role, Past past) noexcept
      : members_(&members),
        role_(role),
        told_((past == Past::inherited ? state().losses_told : state().losses).load()) {}

  /// A loss is counted before its line goes, so the count is read last.
  [[nodiscard]] Verdict judge() const noexcept {
    const std::uint64_t arrivals = members_->arrivals(role_);  // first, so as to hide no loss
    const Members::Verdict verdict = members_->judge(role_);
    if (verdict.kind == Verdict::lost && arrivals != accepted_) return {verdict, arrivals};
    if (losses() > told_) return {{Verdict::lost, state().last_lost.load()}, arrivals, true};
    return verdict.kind == Verdict::lost ? Verdict{} : Verdict{verdict, arrivals};
  }

  /// Throws `peer_lost`, unless the loss is due once and another thread has just reported it.
  void report(const Verdict& loss, std::initializer_list<Piece> why) {
    if (role_ == Role::producer && !loss.replaced) members_->count_losses();
    std::unique_lock lock(mutex_);
    const std::uint64_t count = losses();
    if (loss.replaced && count <= told_) return;
    if (!loss.replaced) reported_ = loss.arrivals;
    told_ = count;
    state().losses_told.raise_to(count);
    just_told_ = true;
    lock.unlock();
    fail(Errc::peer_lost, why);
  }

  /// Accepts the loss that was last reported. With no report since the last call, it accepts those
  /// that are due instead, or else the next one, if that is replaced.
  void expect_replacement() noexcept {
    const std::lock_guard lock(mutex_);
    accepted_ = reported_;
    if (std::exchange(just_told_, false)) return;
    const std::uint64_t count = losses();
    told_ = count > told_ ? count : count + 1;
  }

 private:
  static constexpr std::uint64_t none = ~std::uint64_t{0};

  [[nodiscard]] MembersState& state() const noexcept { return members_->state(); }

  [[nodiscard]] std::uint64_t losses() const noexcept {
    return role_ == Role::producer ? state().losses.load() : 0;
  }

  const Members* members_;
  Role role_;
  std::mutex mutex_;  // for changes to what follows
  std::atomic<std::uint64_t> told_;
  std::atomic<std::uint64_t> accepted_{none};
  std::uint64_t reported_ = none;
  bool just_told_ = false;
};

}  // namespace tensorhop::detail

#pragma once

#include <atomic>
#include <tensorhop/detail/naming/members.hpp>

namespace tensorhop::detail {

/// The other side of a channel or topic, as one endpoint sees it. A loss that the program has
/// accepted counts as no loss, until another peer has come.
class Peers {
 public:
  struct Verdict : Members::Verdict {
    std::uint64_t arrivals = 0;
  };

  Peers(const Members& members, Role role) noexcept : members_(&members), role_(role) {}

  [[nodiscard]] Verdict judge() const noexcept {
    const std::uint64_t arrivals = members_->arrivals(role_);  // first, so as to hide no loss
    const Members::Verdict verdict = members_->judge(role_);
    if (verdict.kind == Verdict::lost && arrivals == accepted_) return {};
    return {verdict, arrivals};
  }

  /// Throws `peer_lost`.
  [[noreturn]] void report(const Verdict& loss, std::initializer_list<Piece> why) {
    reported_ = loss.arrivals;
    fail(Errc::peer_lost, why);
  }

  /// Accepts the loss that was last reported, if any.
  void expect_replacement() noexcept { accepted_ = reported_.load(); }

 private:
  static constexpr std::uint64_t none = ~std::uint64_t{0};

  const Members* members_;
  Role role_;
  std::atomic<std::uint64_t> reported_{none};
  std::atomic<std::uint64_t> accepted_{none};
};

}  // namespace tensorhop::detail

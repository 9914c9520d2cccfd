#pragma once

// The invariants of member tables and seats, for a pool in which nothing is going on.

#include <unistd.h>

#include <set>
#include <tensorhop/detail/service/service.hpp>

#include "crash/checkers/checker.hpp"

namespace crash {

class MemberInspection {
 public:
  explicit MemberInspection(const hop::Pool& pool) : pool_(&hop::detail::attachment_of(pool)) {
    for (const std::uint64_t id : attached(pool)) living_.insert(id);
  }

  void run() const {
    using namespace hop::detail;
    pool_->directory.for_each(NameKind::channel, [this](const Entry& entry) {
      table(pool_->directory.content<ChannelState>(entry).members);
    });
    pool_->directory.for_each(NameKind::service, [this](const Entry& entry) {
      table(pool_->directory.content<ServiceState>(entry).members);
    });
    seats();
  }

 private:
  static void require(bool holds, const char* invariant) {
    if (!holds) throw Violation(std::string("violated: ") + invariant);
  }

  void table(const hop::detail::MembersState& state) const {
    using namespace hop::detail;
    const bool ended = (state.status.load() & MembersState::ended) != 0;
    const bool reviewed = state.reviewed.load() == pool_->header().lookout.changes.load();
    for (std::uint32_t line = 0; line < max_endpoints; ++line) {
      const std::uint64_t word = state.words[line].load();
      if (word == 0) continue;
      const auto has = [line](const MembersState::Bits& bits) {
        return (bits[line / 64].load() >> line % 64 & 1) != 0;
      };
      const Member member = Member::unpack(word);
      const bool produces = member.role == Role::producer;
      const bool present =
          member.state == Member::State::open && living_.contains(member.participant);
      require(has(state.taken[0]) == produces && has(state.taken[1]) != produces,
              "a member's line is taken, for its role alone");
      require(present || !reviewed || has(state.departed), "a review marks all who have departed");
      require(!(present && produces && ended), "an ended stream has no open producer");
      require(member.state != Member::State::closed || member.counted, "a close counts");
      require(member.seat <= max_seats || member.seat == Member::relieved,
              "a member's seat exists");
    }
  }

  /// It reads the file, since a look through the mapping would commit the seats. They are claimed
  /// in order.
  void seats() const {
    using hop::detail::Seat;
    for (std::uint64_t index = 0; index < hop::detail::max_seats; ++index) {
      Seat seat{};
      const auto at = static_cast<off_t>(pool_->region.layout().seats + index * sizeof seat);
      require(pread(pool_->region.file().descriptor(), &seat, sizeof seat, at) == sizeof seat,
              "the seats can be read");
      if (seat.born.load() == 0) return;
      const std::uint64_t life = seat.life.load();
      if ((life & Seat::occupied) == 0) continue;
      require(seat.host.load() != 0, "only a host promises a worker");
      require(life >> Seat::flag_bits > seat.born.load(), "a promise is its present host's");
      require((life & (Seat::stopped | Seat::retired | Seat::evicted)) == 0,
              "a worker that is to end is not promised");
    }
  }

  const hop::detail::Attachment* pool_;
  std::set<std::uint64_t> living_;
};

}  // namespace crash

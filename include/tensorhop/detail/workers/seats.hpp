#pragma once

#include <tensorhop/detail/pool/attachment.hpp>

namespace tensorhop::detail {

/// A host's claim on one seat. Through it the pool knows whether a worker's endpoints, once dead,
/// will be replaced. That is promised ahead, since peers may see a death before the host does.
class SeatClaim {
 public:
  /// `first` is the first claim of the same group, unless this is.
  SeatClaim(const Attachment& pool, const SeatClaim* first) : pool_(&pool) {
    const Participants& participants = pool.participants;
    while (index_ < max_seats && !try_claim()) ++index_;
    if (index_ == max_seats) {
      fail(Errc::limit_exceeded, {pool.label(), " has its limit of ", max_seats,
                                  " workers. Lower WorkerOptions::count."});
    }
    seat().life.store(0);
    seat().born.store(participants.next_id());
    seat().group.store(first != nullptr ? first->index_ : index_);
    seat().stopping.store(0);
  }
  SeatClaim(const SeatClaim&) = delete;
  SeatClaim& operator=(const SeatClaim&) = delete;
  ~SeatClaim() {
    vacate();
    seat().host.store(0);
  }

  [[nodiscard]] std::uint32_t index() const noexcept { return index_; }
  [[nodiscard]] Seat& seat() const noexcept { return pool_->header().seats[index_]; }

  /// Announces the next worker. `flags` are `Seat::insured` and `Seat::renewable`.
  void begin_life(std::uint64_t flags) const noexcept {
    seat().life.store(pool_->participants.next_id() << Seat::flag_bits | Seat::occupied | flags);
    seat().answered.store(0);
    seat().ready.store(0);
    seat().serving.store(0);
  }

  void insure() const noexcept { seat().life.fetch_or(Seat::insured); }

  /// No worker will follow the present one.
  void vacate() const noexcept { seat().life.fetch_and(~Seat::occupied); }

 private:
  [[nodiscard]] bool try_claim() const noexcept {
    const ParticipantId host = seat().host.load();
    return (host == 0 || pool_->participants.probe(host)) &&
           seat().host.replace(host, pool_->participants.self());
  }

  const Attachment* pool_;
  std::uint32_t index_ = 0;
};

}  // namespace tensorhop::detail

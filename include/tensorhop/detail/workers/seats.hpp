#pragma once

#include <tensorhop/detail/pool/labels.hpp>

namespace tensorhop::detail {

/// A host's claim on one seat. Through it the pool knows whether a worker's endpoints, once dead,
/// will be replaced. No signal tells peers of a change to a seat, so each is noted for selectors.
class SeatClaim {
 public:
  SeatClaim(const Attachment& pool, std::uint64_t group, std::size_t index) : pool_(&pool) {
    pool.region.commit_table(pool.region.layout().seats, max_seats * sizeof(Seat));
    if (!try_claim()) {
      pool.participants.probe_all();
      if (!try_claim()) {
        fail(Errc::limit_exceeded, {pool.label(), " has its limit of ", max_seats,
                                    " workers. Lower ", ApiName{"WorkerOptions::count"}, "."});
      }
    }
    seat().born.store(draw_number(pool));
    seat().life.store(0);
    seat().heir.store(0);
    seat().group.store(group);
    seat().index.store(static_cast<std::uint32_t>(index));
    seat().restarts.store(0);
    seat().stopping.store(0);
    seat().outlived.store(seat().drops.load());
  }
  SeatClaim(const SeatClaim&) = delete;
  SeatClaim& operator=(const SeatClaim&) = delete;
  ~SeatClaim() { release(); }

  /// Afterwards the seat may be another's, and this claim must not write to it.
  void release() noexcept {
    if (std::exchange(released_, true)) return;
    set_flags(Seat::evicted);
    seat().host.store(0);
    pool_->participants.note_change();
  }

  /// A number that lies between the ids of all participants so far and those of all later ones.
  static std::uint64_t draw_number(const Attachment& pool) noexcept {
    return (pool.header().joins.fetch_add(1) + 1) * max_participants;
  }

  [[nodiscard]] std::uint32_t index() const noexcept { return index_; }
  [[nodiscard]] Seat& seat() const noexcept { return pool_->region.seat(index_); }
  [[nodiscard]] std::uint64_t life() const noexcept {
    return seat().life.load() >> Seat::flag_bits;
  }

  void set_label(std::string_view text) const {
    write_label(pool_->region, max_participants + index_, seat().born.load(), text);
  }

  /// Announces the next worker. `flags` are `Seat::insured` and `Seat::renewable`.
  void begin_life(std::uint64_t flags) const noexcept {
    seat().outlived_before.store(seat().outlived.load());
    seat().life.store(draw_number(*pool_) << Seat::flag_bits | Seat::occupied | flags);
    seat().answered.store(0);
    pool_->participants.note_change();
    seat().ready.store(0);
  }

  /// For just before the worker starts, when the last one's helpers have had time to die.
  void clear() const noexcept {
    seat().process.store(0);
    seat().busy_since.store(0);
    seat().has_calls.store(0);
    seat().serving.store(0);
  }

  void insure() const noexcept { seat().life.fetch_or(Seat::insured); }

  /// The worker has lived on after its first `drops` drops, so no restart will make up for them.
  void outlive(std::uint32_t drops) const noexcept {
    seat().outlived.store(drops);
    pool_->participants.note_change();
  }

  /// The process that had the seat has died, and the wrapper that started it lives on.
  void disown(std::uint64_t process) const noexcept {
    const std::uint64_t number = draw_number(*pool_);
    if (!seat().process.replace(process, 0)) return;
    seat().owned_from.raise_to(number);
    pool_->participants.note_change();
  }

  /// No worker will follow the present one. `flags` say why.
  void vacate(std::uint64_t flags) const noexcept {
    set_flags(flags);
    pool_->participants.note_change();
  }

  /// Sets whom the peers of a retired worker wait for.
  void name_heir(std::uint64_t heir) const noexcept {
    seat().heir.store(heir);
    pool_->participants.note_change();
  }

  /// Returns whether the worker will see the request.
  [[nodiscard]] bool ask_to_stop() const noexcept {
    // Read before as well: one that sees `stopping` may leave `serve` ahead of the second look.
    const bool was_serving = seat().serving.load() != 0;
    seat().stopping.exchange(1);
    pool_->participants.note_change();
    seat().asked.notify_all();
    return was_serving || seat().serving.load() != 0;
  }

 private:
  void set_flags(std::uint64_t flags) const noexcept {
    seat().life.store((seat().life.load() & ~Seat::occupied) | flags);
  }

  /// It takes the seat that was claimed longest ago, since a free one still says how its last
  /// worker ended.
  [[nodiscard]] bool try_claim() noexcept {
    const auto is_free = [this](ParticipantId host) {
      return host == 0 || pool_->participants.is_gone(host);
    };
    for (;;) {
      std::optional<std::uint64_t> oldest;
      for (std::uint32_t index = 0; index < max_seats && oldest != 0U; ++index) {
        const Seat& other = pool_->region.seat(index);
        const std::uint64_t born = other.born.load();
        if (!is_free(other.host.load()) || (oldest && born >= *oldest)) continue;
        oldest = born;
        index_ = index;
      }
      if (!oldest) return false;
      const std::uint64_t life = seat().life.load();
      const std::uint64_t heir = seat().heir.load();
      const ParticipantId host = seat().host.load();
      // A dead host's promises must not pass for this one's.
      if (is_free(host) && seat().life.replace(life, life & ~Seat::occupied) &&
          seat().heir.replace(heir, 0) && seat().host.replace(host, pool_->participants.self())) {
        return true;
      }
    }
  }

  const Attachment* pool_;
  std::uint32_t index_ = 0;
  bool released_ = false;
};

}  // namespace tensorhop::detail

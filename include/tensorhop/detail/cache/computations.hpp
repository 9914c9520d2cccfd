#pragma once

#include <span>
#include <tensorhop/detail/layout/caches.hpp>
#include <tensorhop/detail/os/cpu.hpp>
#include <tensorhop/detail/pool/attachment.hpp>

/// Who is computing the value of which key.
///
/// A computation is claimed under the cache's lock, and ends when its ticket is taken away, which
/// needs no lock. One whose participant has gone counts as ended, so a death needs no repair. Keys
/// are known here by their hashes: two that collide only wait for each other.
namespace tensorhop::detail {

/// The duty to compute one value. Dropping it lets the next waiter take over.
class CacheClaim {
 public:
  CacheClaim() noexcept = default;
  CacheClaim(const CacheClaim&) = delete;
  CacheClaim& operator=(const CacheClaim&) = delete;
  ~CacheClaim() { end(); }

  explicit operator bool() const noexcept { return pool_ != nullptr; }

  /// Without a computation, as when the table is full, nobody waits for it.
  void start(const Attachment& pool, Computation* computation, std::uint64_t ticket) noexcept {
    pool_ = &pool;
    computation_ = computation;
    ticket_ = ticket;
  }

  /// False once the key has been put or erased, since the result may then be out of date.
  [[nodiscard]] bool is_current() const noexcept {
    return computation_ != nullptr && computation_->ticket.load() == ticket_;
  }

  void end() noexcept {
    Computation* computation = std::exchange(computation_, nullptr);
    if (computation == nullptr || pool_->birthplace.inherited()) return;
    if (computation->ticket.replace(ticket_, 0)) computation->ended.notify_all();
  }

 private:
  const Attachment* pool_ = nullptr;
  Computation* computation_ = nullptr;
  std::uint64_t ticket_ = 0;
};

/// All of it needs the cache's lock.
class Computations {
 public:
  Computations(const Attachment& pool, CacheState& state) noexcept : pool_(&pool), state_(&state) {}

  /// The one that is under way for this key, or null.
  [[nodiscard]] Computation* find(std::uint64_t hash) const noexcept {
    for (Computation& computation : used()) {
      if (computation.hash.load() == hash && is_running(computation)) return &computation;
    }
    return nullptr;
  }

  [[nodiscard]] bool is_this_threads(const Computation& computation) const noexcept {
    return computation.participant.load() == pool_->participants.self() &&
           computation.thread.load() == thread_key();
  }

  void claim(std::uint64_t hash, std::uint64_t ticket, CacheClaim& claim) const noexcept {
    std::size_t count = used().size();
    while (count != 0 && !is_running(state_->computations[count - 1])) --count;
    std::size_t index = 0;
    while (index < count && is_running(state_->computations[index])) ++index;
    if (index == max_computations) return claim.start(*pool_, nullptr, 0);
    state_->computations_used.store(static_cast<std::uint32_t>(std::max(count, index + 1)));
    Computation& computation = state_->computations[index];
    end(computation);  // Its last claimant may have died, and its waiters not have noticed yet.
    computation.hash.store(hash);
    computation.participant.store(pool_->participants.self());
    computation.thread.store(thread_key());
    computation.ticket.store(ticket);
    claim.start(*pool_, &computation, ticket);
  }

  void end(std::uint64_t hash) const noexcept {
    if (Computation* computation = find(hash)) end(*computation);
  }

  void end_all() const noexcept {
    for (Computation& computation : used()) end(computation);
  }

 private:
  static void end(Computation& computation) noexcept {
    if (computation.ticket.load() == 0) return;
    computation.ticket.exchange(0);
    computation.ended.notify_all();
  }

  [[nodiscard]] std::span<Computation> used() const noexcept {
    return {state_->computations, std::min(state_->computations_used.load(), max_computations)};
  }

  [[nodiscard]] bool is_running(const Computation& computation) const noexcept {
    return computation.ticket.load() != 0 &&
           !pool_->participants.is_gone(computation.participant.load());
  }

  const Attachment* pool_;
  CacheState* state_;
};

}  // namespace tensorhop::detail

#pragma once

#include <tensorhop/detail/mailbox/keeper.hpp>
#include <tensorhop/detail/mailbox/log.hpp>

/// The queue under Python's stand-ins for `multiprocessing`.
///
/// Their contract rules a channel out: a queue has no limit, takes pickles while the pool is full,
/// and lasts for as long as any process has its descriptors, whether or not that process has used
/// it yet. So a mailbox is a log in a file of its own. The blocks of a queued message belong to a
/// keeper, whose lock is on a descriptor that goes wherever the mailbox goes. The mutex is never
/// held while the pool lock is waited for.
namespace tensorhop::detail {

/// A block that goes with a letter. A value counts towards the mailbox's weight.
struct Enclosed {
  Buffer buffer;
  std::uint64_t size;
  bool is_value;
};

struct Letter {
  std::uint64_t tag = 0;
  std::string bytes;
  std::vector<Enclosed> blocks;
  bool needs_pool = false;  // It has blocks and its reader gave no pool, so it is still queued.
};

/// A letter on its way in. From its first try until it is queued, it has a lease on each block.
class Posting {
 public:
  /// Only blocks need `pool`, and a mailbox that has entered its keeper.
  Posting(const Attachment* pool, std::uint64_t tag, std::string_view bytes,
          std::vector<Enclosed> blocks)
      : pool_(pool),
        envelope_{tag, bytes.size(), blocks.size(), bytes.size()},
        bytes_(bytes),
        blocks_(std::move(blocks)) {}
  Posting(const Posting&) = delete;
  Posting& operator=(const Posting&) = delete;
  ~Posting() {
    for (const Enclosure& enclosure : enclosures_) pool_->leases.release(enclosure.lease);
  }

 private:
  friend class Mailbox;

  /// Returns false if the pool lock is held and it may not wait.
  bool take_leases(bool may_wait) {
    if (blocks_.empty()) return true;
    Deadline deadline(may_wait ? pool_->allocate_timeout() : over);
    const PoolLock lock(*pool_, deadline);
    if (!lock && !may_wait) return false;
    lock.require(*pool_);
    pool_->make_room_for_leases(blocks_.size());
    enclosures_.reserve(blocks_.size());
    for (const Enclosed& each : blocks_) {
      const BlockId block = pool_->leases.block_of(Access::hold(each.buffer)->lease);
      enclosures_.push_back(
          {each.size, pool_->leases.add_lease(block, pool_->self()), each.is_value});
      if (each.is_value) envelope_.weight += each.size;
    }
    blocks_.clear();
    return true;
  }

  const Attachment* pool_;
  Envelope envelope_;
  std::string_view bytes_;
  std::vector<Enclosed> blocks_;
  std::vector<Enclosure> enclosures_;
};

class Mailbox {
 public:
  /// Whether a verb did its work before its deadline. With a deadline of zero it does not wait for
  /// the mutex either, and the outcome is empty if it found a lock held.
  using Outcome = std::optional<bool>;

  /// Without a pool it carries no blocks. It is full at either limit, of which 0 is none.
  Mailbox(const Attachment* pool, bool automatic_pool, std::uint64_t max_count,
          std::uint64_t max_weight)
      : log_(Log::create()) {
    head().max_count = max_count != 0 ? max_count : UINT64_MAX;
    head().max_weight = max_weight != 0 ? max_weight : UINT64_MAX;
    head().automatic_pool = automatic_pool;
    if (pool == nullptr) return;
    token_ = pool->region.file().reopen();
    head().pool = pool->region.identity().id;
    head().serial = pool->participants.lock_new_byte(token_);
  }

  /// Takes over what `descriptors()` gave in another process.
  Mailbox(int file, int bell, int token) : log_(File(file), File(bell)), token_(token) {
    for (const int descriptor : descriptors()) ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }

  [[nodiscard]] std::array<int, 3> descriptors() const noexcept {
    return {log_.file().descriptor(), log_.bell().descriptor(), token_.descriptor()};
  }
  [[nodiscard]] const Log& log() const noexcept { return log_; }
  [[nodiscard]] MailboxHead& head() const noexcept { return log_.head(); }

  /// A description of the pool's file, with the keeper's lock. It is empty if there is no pool.
  [[nodiscard]] File& token() noexcept { return token_; }

  /// Only a mailbox that carries blocks takes a participant for its keeper. If two processes race,
  /// the loser's keeper holds nothing and ends with the winner's.
  void need_keeper(const Attachment& pool) const {
    if (head().keeper.load() == 0) head().keeper.replace(0, enter_keeper(pool, head().serial));
  }

  /// Waits for room, unless it is to `force` the letter in.
  Outcome put(Posting& letter, bool force, Deadline& deadline) const {
    if (!letter.take_leases(deadline.timeout() != over)) return std::nullopt;
    return when(head().left, deadline, &head().arrived, [&] {
      if (letter.pool_ != nullptr) log_.repair(*letter.pool_);
      if (!force && log_.is_full()) return false;
      log_.append(letter.pool_, letter.envelope_, letter.enclosures_, letter.bytes_);
      return true;
    });
  }

  /// The tag is noted under `reader`, so that others can tell which letter a dead one had.
  Outcome get(Attachment* pool, std::optional<std::size_t> reader, Letter& letter,
              Deadline& deadline) const {
    return when(head().arrived, deadline, &head().left, [&] {
      if (pool != nullptr) log_.repair(*pool);
      if (log_.state().count == 0) return false;
      std::vector<Enclosure> enclosures;
      const Envelope envelope = log_.read(log_.state().first, enclosures, &letter.bytes);
      letter.tag = envelope.tag;
      letter.needs_pool = pool == nullptr && !enclosures.empty();
      if (letter.needs_pool) return true;
      log_.pop(envelope, reader);
      for (const Enclosure& each : enclosures) {
        letter.blocks.push_back({log_.take(*pool, each), each.size, each.is_value != 0});
      }
      return true;
    });
  }

  /// Waits until there is room, or a letter. It takes nothing, so it passes its wake on.
  Outcome wait(bool for_room, Deadline& deadline) const {
    Event& event = for_room ? head().left : head().arrived;
    return when(event, deadline, &event,
                [&] { return for_room ? !log_.is_full() : log_.state().count != 0; });
  }

  /// Counts one letter as finished. `counted` is false if every one had been.
  Outcome finish_one(bool& counted, Deadline& deadline) const {
    return when(head().finished, deadline, nullptr, [&] {
      LogState next = log_.state();
      counted = next.unfinished-- != 0;
      if (counted) log_.commit(next);
      if (next.unfinished == 0) head().finished.notify_all();
      return true;
    });
  }

  Outcome wait_until_finished(Deadline& deadline) const {
    return when(head().finished, deadline, nullptr, [&] { return log_.state().unfinished == 0; });
  }

  /// From now on the log's bell is readable while there is a letter.
  Outcome start_bell(Deadline& deadline) const {
    return when(head().finished, deadline, nullptr, [&] {
      log_.poll();
      return true;
    });
  }

  /// The tag that a reader took last, which is then forgotten.
  std::uint64_t taken_by(std::size_t reader) const { return head().taken.at(reader).exchange(0); }

 private:
  /// Repeats `attempt()` under the mutex until it returns true, and then wakes a sleeper on `next`.
  template <class Attempt>
  Outcome when(Event& event, Deadline& deadline, Event* next, Attempt attempt) const {
    constexpr nanoseconds slice = std::chrono::milliseconds(100);
    const auto look = [&](nanoseconds) {
      return log_.locked(slice, attempt) == true ? over : slice;
    };
    const Outcome done = deadline.timeout() == over ? log_.locked(over, attempt)
                                                    : sleep_until(event, deadline, look);
    if (done == true && next != nullptr) next->notify_one();
    return done;
  }

  Log log_;
  File token_;
};

}  // namespace tensorhop::detail

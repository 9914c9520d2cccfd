#pragma once

#include <tensorhop/detail/mailbox/keeper.hpp>
#include <tensorhop/detail/mailbox/log.hpp>

/// The queue under Python's stand-ins for `multiprocessing`.
///
/// Their contract rules a channel out: a queue has no limit, takes pickles while the pool is full,
/// and lasts for as long as any process has its descriptors, whether or not that process has used
/// it yet. So a mailbox is a log in a file of its own. The blocks of a queued message belong to a
/// keeper, whose lock hangs on a mapping that goes wherever the mailbox goes. The mutex is never
/// held while the pool lock is waited for.
namespace tensorhop::detail {

struct Letter {
  struct Part {
    Enclosed bytes;
    bool is_value;  // If not, all its holders are to see each other's writes.
  };

  std::uint64_t tag = 0;
  std::string bytes;
  std::vector<Part> parts;
  bool needs_pool = false;  // Its reader cannot reach its blocks, so it is still queued.
};

/// A letter on its way in. What it is given must outlast it.
class Posting {
 public:
  Posting(std::uint64_t tag, std::string_view bytes)
      : envelope_{tag, bytes.size(), 0, bytes.size()}, pieces_{bytes} {}

  /// These bytes go in the log.
  void enclose(std::string_view bytes) {
    add({bytes.size(), 0, 0, 1});
    pieces_.push_back(bytes);
    envelope_.bytes += bytes.size();
  }

  /// The block's lease goes with the letter, once that is queued. The mailbox must have a keeper.
  void enclose(Enclosed& block, bool is_value) {
    add({block.size(), block.place(), block.lease_, is_value});
    blocks_.push_back(&block);
  }

  /// How many letters came before it. It is empty if the limit on a file's size kept it out.
  [[nodiscard]] std::optional<std::uint64_t> number() const noexcept { return number_; }

 private:
  friend class Mailbox;

  void add(const Enclosure& enclosure) {
    enclosures_.push_back(enclosure);
    ++envelope_.enclosures;
    if (enclosure.is_value != 0) envelope_.weight += enclosure.size;
  }

  void append_to(const Log& log) {
    const Attachment* pool = blocks_.empty() ? nullptr : &blocks_.front()->pool();
    if (pool != nullptr) log.repair(*pool);
    const std::uint64_t number = log.state().removed + log.state().count;
    if (!log.append(pool, envelope_, enclosures_, pieces_)) return;
    for (Enclosed* block : blocks_) block->lease_ = 0;
    number_ = number;
  }

  Envelope envelope_;
  std::vector<Enclosure> enclosures_;
  std::vector<std::string_view> pieces_;
  std::vector<Enclosed*> blocks_;
  std::optional<std::uint64_t> number_;
};

class Mailbox {
 public:
  /// Whether a verb did its work before its deadline. With a deadline of zero it does not wait for
  /// the mutex either, and the outcome is empty if it found that held.
  using Outcome = std::optional<bool>;

  /// Without a pool it carries no blocks. It is full at either limit, of which 0 is none.
  Mailbox(const Attachment* pool, std::uint64_t max_count, std::uint64_t max_weight)
      : log_(Log::create()) {
    head().max_count = max_count != 0 ? max_count : UINT64_MAX;
    head().max_weight = max_weight != 0 ? max_weight : UINT64_MAX;
    if (pool == nullptr) return;
    try {
      const File own = pool->region.file().reopen();
      head().serial = pool->participants.lock_new_byte(own);
      hold_keeper(own);
      head().pool = pool->region.identity().id;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): at a limit, it does without blocks
    }
  }

  /// Takes over what `descriptors()` gave in another process. `carrier` has been through `carry`
  /// there, unless the mailbox has no pool.
  Mailbox(File file, File bell, const File* carrier) : log_(std::move(file), std::move(bell)) {
    for (const int descriptor : descriptors()) ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    if (carrier == nullptr) return;
    try {
      hold_keeper(carrier->reopen());
      static_cast<void>(carrier->try_lock(head().serial, F_UNLCK));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the carrier keeps the lock instead
    }
  }

  [[nodiscard]] std::array<int, 2> descriptors() const noexcept {
    return {log_.file().descriptor(), log_.bell().descriptor()};
  }
  [[nodiscard]] const Log& log() const noexcept { return log_; }
  [[nodiscard]] MailboxHead& head() const noexcept { return log_.head(); }

  /// Keeps the keeper alive through a description of the pool's file, which can carry any number.
  void carry(const File& carrier) const {
    if (!carrier.try_lock(head().serial, F_RDLCK)) fail_corrupt("a queue's keeper is locked");
  }

  /// If this process is the mailbox's last user, its unread blocks can now be swept.
  void let_go() noexcept { token_ = Mapping(); }

  /// Only a mailbox that carries blocks takes a participant for its keeper, and for mere values
  /// only while the pool is not crowded. Returns whether it has one. If two processes race, the
  /// loser's keeper holds nothing and ends with the winner's.
  [[nodiscard]] bool need_keeper(const Attachment& pool, bool for_value) const {
    if (head().keeper.load() != 0) return true;
    if (for_value && has_crowd(pool)) return false;
    head().keeper.replace(0, enter_keeper(pool, head().serial));
    return true;
  }

  /// Waits for room, unless it is to `force` the letter in.
  Outcome put(Posting& letter, bool force, Deadline& deadline) const {
    return when(head().left, deadline, &head().arrived, [&] {
      if (!force && log_.is_full()) return false;
      letter.append_to(log_);
      return true;
    });
  }

  /// The tag is noted under `reader`, so that others can tell which letter a dead one had. A reader
  /// that is not in the pool may give the pool's `file`, and then gets copies of the values.
  Outcome get(Attachment* pool, const File* file, std::optional<std::size_t> reader, Letter& letter,
              Deadline& deadline) const {
    return when(head().arrived, deadline, &head().left, [&] {
      if (pool != nullptr) log_.repair(*pool);
      if (log_.state().count == 0) return false;
      std::vector<Enclosure> enclosures;
      const Envelope envelope = log_.read(log_.state().first, enclosures, &letter.bytes);
      letter.tag = envelope.tag;
      letter.needs_pool = pool == nullptr && std::ranges::any_of(enclosures, [&](const auto& each) {
                            return each.lease != 0 && (file == nullptr || each.is_value == 0);
                          });
      if (letter.needs_pool) return true;
      std::vector<Enclosed> copies = copy_out(envelope, enclosures, letter, pool ? nullptr : file);
      letter.parts.reserve(enclosures.size());
      log_.pop(envelope, reader);
      auto copy = copies.begin();
      for (const Enclosure& each : enclosures) {
        const bool takes = each.lease != 0 && pool != nullptr;
        letter.parts.push_back(
            {takes ? log_.take(*pool, each) : std::move(*copy++), each.is_value != 0});
      }
      return true;
    });
  }

  /// A new lease on a block that went with a letter, if that is still queued. Its reader then finds
  /// that it does not have the block to itself.
  [[nodiscard]] std::optional<Enclosed> recall(Attachment& pool, std::uint64_t number,
                                               BlockId block, std::uint64_t size) const {
    if (!log_.is_queued(number)) return std::nullopt;
    LeaseId lease = 0;
    log_.locked(tick, [&] {
      if (!log_.is_queued(number)) return true;
      lease = pool.leases.try_share(block, pool.self());
      if (lease == 0) {
        lease = pool.leases.try_share_further(block, pool.self(), pool.participants.own_slot());
      }
      return true;
    });
    return lease == 0 ? std::nullopt : std::optional(Enclosed(pool, lease, size));
  }

  /// Adds `Envelope::withdrawn` to the tag of each queued letter that has one of these.
  Outcome withdraw(const std::unordered_set<std::uint64_t>& tags, Deadline& deadline) const {
    return at_once(deadline, [&] { log_.withdraw(tags); });
  }

  /// Waits until there is room, or a letter. It takes nothing, so it passes its wake on.
  Outcome wait(bool for_room, Deadline& deadline) const {
    Event& event = for_room ? head().left : head().arrived;
    return when(event, deadline, &event,
                [&] { return for_room ? !log_.is_full() : log_.state().count != 0; });
  }

  /// Counts one letter more or less as unfinished. `counted` is false if there was none to finish.
  Outcome count_unfinished(bool more, bool& counted, Deadline& deadline) const {
    return at_once(deadline, [&] {
      LogState next = log_.state();
      counted = more || next.unfinished != 0;
      if (!counted) return;
      next.unfinished = more ? next.unfinished + 1 : next.unfinished - 1;
      log_.commit(next);
      if (next.unfinished == 0) head().finished.notify_all();
    });
  }

  Outcome wait_until_finished(Deadline& deadline) const {
    return when(head().finished, deadline, nullptr, [&] { return log_.state().unfinished == 0; });
  }

  /// From now on the log's bell is readable while there is a letter.
  Outcome start_bell(Deadline& deadline) const {
    return at_once(deadline, [&] { log_.poll(); });
  }

  /// The tag that a reader took last, which is then forgotten.
  [[nodiscard]] std::uint64_t taken_by(std::size_t reader) const {
    return head().taken.at(reader).exchange(0);
  }

  /// For `tensorhop show`.
  void set_label(std::string_view label) const noexcept {
    std::array<char, sizeof head().label> text{};
    label.copy(text.data(), text.size());
    head().label.write(0, text.data(), text.size());
  }

 private:
  void hold_keeper(const File& own) {
    carry(own);
    token_ = Mapping(own, 1);
  }

  /// The first letter's parts that lie in the log, and with the pool's `file` the others too. The
  /// leases of those stay with the keeper, until a reader that is in the pool repairs the log.
  std::vector<Enclosed> copy_out(const Envelope& envelope, const std::vector<Enclosure>& enclosures,
                                 const Letter& letter, const File* file) const {
    std::vector<Enclosed> copies;
    std::uint64_t at = log_.state().first + envelope.size() - envelope.bytes + letter.bytes.size();
    for (const Enclosure& each : enclosures) {
      if (each.lease == 0) {
        log_.read(copies.emplace_back(each.size).heap(), each.size, at);
        at += each.size;
      } else if (file != nullptr) {
        copies.push_back(Enclosed::copied_from(*file, each.place, each.size));
        head().in_doubt.store(true);
      }
    }
    return copies;
  }

  /// Does work that needs only the mutex.
  template <class Work>
  Outcome at_once(Deadline& deadline, Work work) const {
    return when(head().finished, deadline, nullptr, [&] {
      work();
      return true;
    });
  }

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
  Mapping token_;  // of a description of the pool's file that has the keeper's lock
};

}  // namespace tensorhop::detail

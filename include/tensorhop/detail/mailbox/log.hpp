#pragma once

#include <sys/eventfd.h>

#include <tensorhop/detail/layout/digest.hpp>
#include <tensorhop/detail/mailbox/enclosed.hpp>
#include <tensorhop/detail/mailbox/head.hpp>
#include <unordered_set>

namespace tensorhop::detail {

/// The messages of a mailbox, end to end in a file, under its mutex.
///
/// The state is kept twice, and one store switches to the new one, so a death at any point leaves
/// it whole. Leases pass to the keeper before a message is added, and from the keeper after it is
/// removed. So a death can only leave the keeper too many, and `repair` frees those.
///
/// The front of the log is mapped, so a queue that is read promptly calls the kernel only to sleep.
/// Each page of it is first written through the file, where a lack of memory is an error.
class Log {
 public:
  /// Throws `incompatible` for the file of another build.
  Log(File file, File bell)
      : file_(std::move(file)), bell_(std::move(bell)), mapping_(file_, start + mapped) {
    const Stamp found = head().stamp;
    if (found == stamp()) return;
    fail_other_build("this queue", found.release != 0 ? found.text() : "an earlier release",
                     stamp());
  }

  /// That of this build's mailboxes. Its digest lists all that lies in one, and takes in the
  /// pool's.
  static Stamp stamp() noexcept {
    Digest digest;
    TENSORHOP_ADD_STRUCT(Enclosure, size, place, lease, is_value);
    TENSORHOP_ADD_STRUCT(Envelope, tag, weight, enclosures, bytes);
    TENSORHOP_ADD_STRUCT(LogState, first, end, count, weight, unfinished, removed);
    TENSORHOP_ADD_STRUCT(MailboxHead, stamp, mutex, arrived, left, finished, states, current,
                         max_count, max_weight, freed, reached, pool, serial, keeper, polled,
                         in_doubt, written, held_back, label, taken);
    digest.add(sizeof(RobustMutex), Envelope::withdrawn, start, kept, mapped, pool_stamp().layout);
    return {pool_stamp().release, digest.value()};
  }

  static Log create() {
    File file =
        File::checked(::memfd_create(mailbox_file_name, MFD_CLOEXEC), {"cannot create a queue"});
    file.resize(start);
    const Stamp own = stamp();
    transfer(file, reinterpret_cast<const char*>(&own), sizeof own, 0, ::pwrite);
    Log log(std::move(file),
            File::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), {"cannot create a queue"}));
    log.head().mutex.create();
    return log;
  }

  [[nodiscard]] MailboxHead& head() const noexcept {
    return *reinterpret_cast<MailboxHead*>(mapping_.data());
  }
  [[nodiscard]] const File& file() const noexcept { return file_; }

  /// After `poll()`, this is readable whenever there is a message.
  [[nodiscard]] const File& bell() const noexcept { return bell_; }

  /// Runs `attempt()` under the mutex. The result is empty if that stays held for `limit`.
  template <class Attempt>
  std::optional<bool> locked(nanoseconds limit, Attempt attempt) const {
    const RobustMutex::Taken taken = head().mutex.lock(limit);
    if (taken == RobustMutex::Taken::no) return std::nullopt;
    const ScopeExit unlock([this] { head().mutex.unlock(); });
    if (taken == RobustMutex::Taken::from_the_dead) {
      head().in_doubt.store(true);
      state().count == 0 ? silence() : ring();
    }
    return attempt();
  }

  /// How many messages there were a moment ago. It does not wait for the mutex.
  [[nodiscard]] std::uint64_t size() const noexcept {
    return __atomic_load_n(&state().count, __ATOMIC_SEQ_CST);
  }

  /// Whether the message that had `number` before it was still there a moment ago. Nor does this.
  [[nodiscard]] bool is_queued(std::uint64_t number) const noexcept {
    return number >= __atomic_load_n(&state().removed, __ATOMIC_SEQ_CST);
  }

  /// Whether so many more bytes would have lain in the mapped front a moment ago. Nor does this.
  [[nodiscard]] bool has_quick_room(std::uint64_t bytes) const noexcept {
    return __atomic_load_n(&state().end, __ATOMIC_SEQ_CST) + bytes <= mapped;
  }

  // The rest needs the mutex.

  [[nodiscard]] const LogState& state() const noexcept {
    return head().states[head().current.load() % 2];
  }

  void commit(const LogState& next) const noexcept {
    const std::uint64_t other = head().current.load() + 1;
    write_shared(&head().states[other % 2], &next, sizeof next);
    head().current.exchange(other);
  }

  [[nodiscard]] bool is_full() const noexcept {
    return state().count >= head().max_count || state().weight >= head().max_weight;
  }

  /// Adds a message, and moves the enclosures' leases to the keeper. Only they need `pool`. Returns
  /// false if this process may not write that far into a file.
  [[nodiscard]] bool append(const Attachment* pool, const Envelope& envelope,
                            std::span<const Enclosure> enclosures,
                            std::span<const std::string_view> pieces) const {
    LogState next = state();
    const std::uint64_t end = next.end + envelope.size();
    if (end > mapped && start + end > file_size_limit()) return false;
    head().reached.store(std::max(head().reached.load(), end));
    std::array<char, 512> front;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    std::uint64_t at = next.end;
    std::size_t gathered = 0;
    const auto flush = [&] {
      if (gathered != 0) write(front.data(), gathered, at - gathered);
      gathered = 0;
    };
    const auto add = [&](const void* from, std::size_t size) {
      if (gathered + size > front.size()) flush();
      if (size > front.size()) {
        write(from, size, at);
      } else if (size != 0) {
        std::memcpy(front.data() + std::exchange(gathered, gathered + size), from, size);
      }
      at += size;
    };
    add(&envelope, sizeof envelope);
    add(enclosures.data(), enclosures.size_bytes());
    for (const std::string_view piece : pieces) add(piece.data(), piece.size());
    flush();
    for (const Enclosure& each : enclosures) {
      if (each.lease != 0)
        pool->leases.unchecked_owner_of(each.lease).exchange(head().keeper.load());
    }
    next.end += envelope.size();
    next.weight += envelope.weight;
    ++next.count;
    ++next.unfinished;
    commit(next);
    if (next.count == 1) ring();  // only now, or a reader could wait for a dead writer's message
    return true;
  }

  void read(void* to, std::uint64_t size, std::uint64_t at) const {
    if (const std::byte* from = in_front(at, size)) {
      std::memcpy(to, from, size);
    } else {
      transfer(file_, static_cast<char*>(to), size, start + at, ::pread);
    }
  }

  /// Reads the message at an offset, without its enclosures' bytes. `bytes` may be null.
  Envelope read(std::uint64_t at, std::vector<Enclosure>& enclosures, std::string* bytes) const {
    std::array<char, 512> front;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const std::uint64_t left = state().end - at;
    Envelope envelope{};
    if (left >= sizeof envelope) {
      read(front.data(), std::min<std::uint64_t>(front.size(), left), at);
      std::memcpy(&envelope, front.data(), sizeof envelope);
    }
    if (envelope.enclosures > left || envelope.bytes > left || envelope.size() > left) {
      fail_corrupt("a message leaves its queue");
    }
    const auto fetch = [&](void* to, std::uint64_t size, std::uint64_t offset) {
      if (size == 0) return;
      if (offset + size > front.size()) return read(to, size, at + offset);
      std::memcpy(to, front.data() + offset, size);
    };
    enclosures.resize(envelope.enclosures);
    fetch(enclosures.data(), envelope.enclosures * sizeof(Enclosure), sizeof envelope);
    std::uint64_t own = envelope.bytes;
    for (const Enclosure& each : enclosures) {
      if (each.lease != 0) continue;
      if (each.size > own || each.is_value == 0) fail_corrupt("a part leaves its message");
      own -= each.size;
    }
    if (bytes != nullptr) {
      bytes->resize(own);
      fetch(bytes->data(), own, envelope.size() - envelope.bytes);
    }
    return envelope;
  }

  /// Removes the first message, which `read` gave. A numbered reader first notes its tag.
  void pop(const Envelope& envelope, std::optional<std::size_t> reader) const {
    if (reader) head().taken.at(*reader).exchange(envelope.tag);
    LogState next = state();
    next.first += envelope.size();
    next.weight -= envelope.weight;
    ++next.removed;
    if (--next.count == 0) next.first = next.end = 0;  // It starts again, on the pages it keeps.
    commit(next);
    if (next.count == 0) silence();
    const std::uint64_t from = std::max(head().freed.load(), kept);
    const std::uint64_t to =
        next.count == 0 ? round_up(head().reached.load(), kept) : next.first - next.first % kept;
    if (to > from) file_.punch(start + from, to - from);
    head().freed.store(next.count == 0 ? 0 : to);
    if (next.count == 0) head().reached.store(0);
  }

  /// Takes a block of the message that has just been removed.
  [[nodiscard]] Enclosed take(Attachment& pool, const Enclosure& enclosure) const {
    if (!pool.leases.owner_of(enclosure.lease).replace(head().keeper.load(), pool.self())) {
      fail_corrupt("a queue has lost an array");
    }
    return {pool, enclosure.lease, enclosure.size};
  }

  /// Each mark changes one byte, so a death leaves it made or not made.
  void withdraw(const std::unordered_set<std::uint64_t>& tags) const {
    std::vector<Enclosure> enclosures;
    for (std::uint64_t at = state().first; at < state().end;) {
      Envelope envelope = read(at, enclosures, nullptr);
      if (tags.contains(envelope.tag)) {
        envelope.tag |= Envelope::withdrawn;
        write(&envelope.tag, sizeof envelope.tag, at);
      }
      at += envelope.size();
    }
  }

  /// From now on the bell is kept up to date.
  void poll() const noexcept {
    if (!head().polled.exchange(true) && state().count != 0) ring();
  }

  /// After a death under the mutex, frees the keeper's leases that no message names.
  void repair(const Attachment& pool) const {
    if (!head().in_doubt.load()) [[likely]]
      return;
    std::unordered_set<LeaseId> named;
    std::vector<Enclosure> enclosures;
    for (std::uint64_t at = state().first; at < state().end;) {
      at += read(at, enclosures, nullptr).size();
      for (const Enclosure& enclosure : enclosures) named.insert(enclosure.lease);
    }
    const Owner keeper = head().keeper.load();
    pool.leases.for_each_lease([&](LeaseId lease, Owner owner) {
      if (owner == keeper && !named.contains(lease) &&
          pool.leases.owner_of(lease).replace(keeper, pool.self())) {
        pool.leases.release(lease);
      }
    });
    head().in_doubt.store(false);
  }

 private:
  TENSORHOP_PER_COPY static constexpr std::uint64_t start = std::uint64_t{128} << 10;
  TENSORHOP_PER_COPY static constexpr std::uint64_t kept = std::uint64_t{256} << 10;
  TENSORHOP_PER_COPY static constexpr std::uint64_t mapped = std::uint64_t{64} << 10;
  static_assert(sizeof(MailboxHead) <= start && mapped <= kept);

  /// Null unless the range is mapped and has pages.
  [[nodiscard]] std::byte* in_front(std::uint64_t at, std::uint64_t size) const noexcept {
    const std::uint64_t written = std::min<std::uint64_t>(head().written.load(), mapped);
    return at <= written && size <= written - at ? mapping_.data() + start + at : nullptr;
  }

  void ring() const noexcept {
    if (!head().polled.load()) return;
    ::eventfd_write(bell_.descriptor(), 1);
    step();
  }
  void silence() const noexcept {
    if (!head().polled.load()) return;
    eventfd_t rings = 0;
    ::eventfd_read(bell_.descriptor(), &rings);
    step();
  }

  void write(const void* from, std::uint64_t size, std::uint64_t at) const {
    if (std::byte* to = in_front(at, size)) return write_shared(to, from, size);
    transfer(file_, static_cast<const char*>(from), size, start + at, ::pwrite);
    step();
    if (const std::uint64_t written = head().written.load(); at <= written && written < mapped) {
      head().written.store(static_cast<std::uint32_t>(std::min(at + size, mapped)));
    }
  }

  File file_;
  File bell_;
  Mapping mapping_;
};

}  // namespace tensorhop::detail

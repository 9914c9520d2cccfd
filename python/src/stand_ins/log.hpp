#pragma once

#include <pthread.h>
#include <sys/eventfd.h>

#include <tensorhop/pool.hpp>
#include <unordered_set>

/// The queue under the stand-ins for `multiprocessing`.
///
/// Their contract rules a channel out: a queue has no limit, takes pickles while the pool is full,
/// and lasts for as long as any process has its descriptors, whether or not that process has used
/// it yet. So a mailbox is a log in a file of its own, under a robust mutex. Its state is kept
/// twice, and one store switches to the new one, so a death at any point leaves it whole.
///
/// The blocks of a queued message belong to a keeper, whose liveness lock is on a descriptor that
/// goes wherever the mailbox goes. They change owner under the mutex. Whoever finds that the
/// mutex's holder has died frees those that no message names. The mutex is never held while the GIL
/// or the pool lock is waited for.
///
/// This file does not use Python, so that the crash tests can kill a process at each of its steps.
namespace tensorhop::python {

/// One block of a message.
struct Ticket {
  std::uint64_t size;
  detail::LeaseId lease;
  std::uint32_t sharing;
};

/// How a message begins in the log. Its tickets follow, and then its bytes.
struct Envelope {
  std::uint64_t tag, weight, tickets, bytes;

  [[nodiscard]] std::uint64_t size() const noexcept {
    return sizeof(Envelope) + tickets * sizeof(Ticket) + bytes;
  }
};

struct MailboxHead {
  static constexpr std::size_t seats = 8192;

  struct State {
    std::uint64_t first, end;  // offsets in the log
    std::uint64_t count, weight, unfinished;
  };

  pthread_mutex_t mutex;
  detail::Event arrived, left, finished;
  std::array<State, 2> states;
  detail::Shared<std::uint64_t> current;
  std::uint64_t max_count, max_weight;
  detail::Shared<std::uint64_t> freed, reached;  // the part of the log that may have pages
  std::uint64_t pool, serial;                    // the pool's id, and the keeper's byte
  detail::Shared<detail::Owner> keeper;
  bool automatic_pool;
  detail::Shared<bool> polled, in_doubt;
  std::array<detail::Shared<std::uint64_t>, seats> taken;  // the last tag that each reader took
};

class Log {
 public:
  using State = MailboxHead::State;

  /// The longest that one try waits for the mutex.
  static constexpr std::chrono::nanoseconds slice = std::chrono::milliseconds(100);

  explicit Log(detail::File file, detail::File bell)
      : file_(std::move(file)), bell_(std::move(bell)), mapping_(file_, start) {}

  static Log create() {
    detail::File file =
        detail::File::checked(::memfd_create("queue", MFD_CLOEXEC), {"cannot create a queue"});
    file.resize(start);
    Log log(std::move(file), detail::File::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                                   {"cannot create a queue"}));
    pthread_mutexattr_t kind;
    ::pthread_mutexattr_init(&kind);
    ::pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    ::pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    ::pthread_mutex_init(&log.head().mutex, &kind);
    ::pthread_mutexattr_destroy(&kind);
    return log;
  }

  [[nodiscard]] MailboxHead& head() const noexcept {
    return *reinterpret_cast<MailboxHead*>(mapping_.data());
  }
  [[nodiscard]] const detail::File& file() const noexcept { return file_; }

  /// After `poll()`, this is readable whenever there is a message.
  [[nodiscard]] const detail::File& bell() const noexcept { return bell_; }

  /// Runs `attempt()` under the mutex. The result is empty if the mutex is held.
  template <class Attempt>
  std::optional<bool> at_once(Attempt& attempt) const {
    return under_mutex(::pthread_mutex_trylock(&head().mutex), attempt);
  }

  /// Repeats `attempt()` under the mutex until it returns true, for about `time`.
  template <class Attempt>
  bool within(std::chrono::nanoseconds time, detail::Event& event, Attempt& attempt) const {
    detail::Deadline deadline(time);
    return detail::sleep_until(event, deadline, [&](std::chrono::nanoseconds) {
      const timespec limit =
          detail::to_timespec(std::chrono::system_clock::now().time_since_epoch() + slice);
      const int locked = ::pthread_mutex_timedlock(&head().mutex, &limit);
      return under_mutex(locked, attempt).value_or(false) ? detail::over : slice;
    });
  }

  /// How many messages there were a moment ago. It does not wait for the mutex.
  [[nodiscard]] std::uint64_t size() const noexcept {
    return __atomic_load_n(&state().count, __ATOMIC_SEQ_CST);
  }

  // The rest needs the mutex.

  [[nodiscard]] const State& state() const noexcept {
    return head().states[head().current.load() % 2];
  }

  void commit(const State& next) const noexcept {
    const std::uint64_t other = head().current.load() + 1;
    detail::write_shared(&head().states[other % 2], &next, sizeof next);
    head().current.exchange(other);
  }

  [[nodiscard]] bool is_full() const noexcept {
    return state().count >= head().max_count || state().weight >= head().max_weight;
  }

  /// Adds a message, and moves the leases in `tickets` to the keeper. Only they need `pool`.
  void append(const detail::Attachment* pool, const Envelope& envelope,
              std::vector<Ticket>& tickets, std::string_view bytes) const {
    State next = state();
    head().reached.store(std::max(head().reached.load(), next.end + envelope.size()));
    std::array<char, 512> front;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    if (tickets.empty() && envelope.size() <= front.size()) {
      std::memcpy(front.data(), &envelope, sizeof envelope);
      std::memcpy(front.data() + sizeof envelope, bytes.data(), bytes.size());
      write(front.data(), envelope.size(), next.end);
    } else {
      write(&envelope, sizeof envelope, next.end);
      write(tickets.data(), tickets.size() * sizeof(Ticket), next.end + sizeof envelope);
      write(bytes.data(), bytes.size(), next.end + envelope.size() - bytes.size());
    }
    for (const Ticket& ticket : tickets) {
      pool->leases.unchecked_owner_of(ticket.lease).exchange(head().keeper.load());
    }
    tickets.clear();
    next.end += envelope.size();
    next.weight += envelope.weight;
    ++next.count;
    ++next.unfinished;
    commit(next);
    if (next.count == 1) ring();  // only now, or a reader could wait for a dead writer's message
  }

  /// Reads the message at an offset. `bytes` may be null.
  Envelope read(std::uint64_t at, std::vector<Ticket>& tickets, std::string* bytes) const {
    std::array<char, 512> front;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const std::uint64_t left = state().end - at;
    Envelope envelope{};
    if (left >= sizeof envelope) {
      read(front.data(), std::min<std::uint64_t>(front.size(), left), at);
      std::memcpy(&envelope, front.data(), sizeof envelope);
    }
    if (envelope.tickets > left || envelope.bytes > left || envelope.size() > left) {
      detail::fail_corrupt("a message leaves its queue");
    }
    const auto fetch = [&](void* to, std::uint64_t size, std::uint64_t offset) {
      if (size == 0) return;
      if (offset + size > front.size()) return read(to, size, at + offset);
      std::memcpy(to, front.data() + offset, size);
    };
    tickets.resize(envelope.tickets);
    fetch(tickets.data(), envelope.tickets * sizeof(Ticket), sizeof envelope);
    if (bytes != nullptr) {
      bytes->resize(envelope.bytes);
      fetch(bytes->data(), envelope.bytes, envelope.size() - envelope.bytes);
    }
    return envelope;
  }

  /// Removes the first message, which `read` gave, and returns its blocks. Only they need `pool`.
  std::vector<Buffer> take(detail::Attachment* pool, const Envelope& envelope,
                           std::span<const Ticket> tickets, std::optional<std::size_t> seat) const {
    if (seat) head().taken.at(*seat).exchange(envelope.tag);
    pop(envelope);
    std::vector<Buffer> buffers;
    for (const Ticket& ticket : tickets) {
      if (!pool->leases.owner_of(ticket.lease).replace(head().keeper.load(), pool->self())) {
        detail::fail_corrupt("a queue has lost an array");
      }
      buffers.push_back(detail::Access::buffer(pool->hold(ticket.lease)));
    }
    return buffers;
  }

  /// From now on the bell is kept up to date.
  void poll() const noexcept {
    if (!head().polled.exchange(true) && state().count != 0) ring();
  }

  /// After a death under the mutex, frees the keeper's leases that no message names.
  void settle(const detail::Attachment& pool) const {
    if (!head().in_doubt.load()) [[likely]]
      return;
    std::unordered_set<detail::LeaseId> named;
    std::vector<Ticket> tickets;
    for (std::uint64_t at = state().first; at < state().end;) {
      at += read(at, tickets, nullptr).size();
      for (const Ticket& ticket : tickets) named.insert(ticket.lease);
    }
    const detail::Owner keeper = head().keeper.load();
    pool.leases.for_each_lease([&](detail::LeaseId lease, detail::Owner owner) {
      if (owner == keeper && !named.contains(lease) &&
          pool.leases.owner_of(lease).replace(keeper, pool.self())) {
        pool.leases.release(lease);
      }
    });
    head().in_doubt.store(false);
  }

 private:
  static constexpr std::uint64_t start = std::uint64_t{128} << 10;
  static constexpr std::uint64_t kept = std::uint64_t{256} << 10;
  static_assert(sizeof(MailboxHead) <= start);

  /// `locked` is the result of the call that tried to take the mutex.
  template <class Attempt>
  std::optional<bool> under_mutex(int locked, Attempt& attempt) const {
    if (locked == EOWNERDEAD) {
      detail::step();
      head().in_doubt.store(true);
      if (state().count == 0) {
        silence();
      } else {
        ring();
      }
      locked = ::pthread_mutex_consistent(&head().mutex);
    }
    if (locked != 0) return std::nullopt;
    detail::step();
    const detail::ScopeExit unlock([this] {
      ::pthread_mutex_unlock(&head().mutex);
      detail::step();
    });
    return attempt();
  }

  /// An empty log starts again, on the pages that it keeps.
  void pop(const Envelope& envelope) const {
    State next = state();
    next.first += envelope.size();
    next.weight -= envelope.weight;
    if (--next.count == 0) next.first = next.end = 0;
    commit(next);
    if (next.count == 0) silence();
    const std::uint64_t from = std::max(head().freed.load(), kept);
    const std::uint64_t to = next.count == 0 ? detail::round_up(head().reached.load(), kept)
                                             : next.first - next.first % kept;
    if (to > from) file_.punch(start + from, to - from);
    head().freed.store(next.count == 0 ? 0 : to);
    if (next.count == 0) head().reached.store(0);
  }

  void ring() const noexcept {
    if (!head().polled.load()) return;
    ::eventfd_write(bell_.descriptor(), 1);
    detail::step();
  }
  void silence() const noexcept {
    if (!head().polled.load()) return;
    eventfd_t rings = 0;
    ::eventfd_read(bell_.descriptor(), &rings);
    detail::step();
  }

  template <class Byte, class Call>
  void transfer(Byte* bytes, std::uint64_t size, std::uint64_t at, Call call) const {
    while (size != 0) {
      const ssize_t done = call(file_.descriptor(), bytes, size, static_cast<off_t>(start + at));
      if (done < 0 && errno == EINTR) continue;
      if (done <= 0) detail::fail_system(done < 0 ? errno : EIO, {"cannot use a queue's memory"});
      bytes += done;
      at += static_cast<std::uint64_t>(done);
      size -= static_cast<std::uint64_t>(done);
    }
  }
  void write(const void* from, std::uint64_t size, std::uint64_t at) const {
    transfer(static_cast<const char*>(from), size, at, ::pwrite);
    detail::step();
  }
  void read(void* to, std::uint64_t size, std::uint64_t at) const {
    transfer(static_cast<char*>(to), size, at, ::pread);
  }

  detail::File file_;
  detail::File bell_;
  detail::Mapping mapping_;
};

}  // namespace tensorhop::python

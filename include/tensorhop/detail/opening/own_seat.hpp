#pragma once

#include <cinttypes>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <stop_token>
#include <tensorhop/detail/os/machine.hpp>
#include <tensorhop/detail/os/thread.hpp>
#include <tensorhop/detail/pool/attachment.hpp>

/// A worker's side of its seat.
namespace tensorhop::detail {

/// Names a process of this PID namespace, in a word that processes of any other can compare.
inline std::uint64_t process_number(pid_t pid) {
  return std::uint64_t{own_namespace("pid")} << 32 | static_cast<std::uint32_t>(pid);
}

/// In doubt it says no.
inline bool process_is_gone(std::uint64_t number) {
  const auto pid = static_cast<pid_t>(number % (1U << 31));
  return pid != 0 && ::kill(pid, 0) != 0 && errno == ESRCH && number == process_number(pid);
}

/// What `Workers` tells a worker, through its environment. A worker of another build reads it too,
/// and is refused when it opens the pool. So the form stays, and the descriptor comes first.
struct Inheritance {
  static constexpr const char* variable = "TENSORHOP_WORKER";

  int descriptor = -1;
  std::uint64_t pool = 0;
  std::uint32_t seat = 0;
  std::uint64_t life = 0;  // its number
  std::uint64_t host = 0;  // from `process_number`
  std::size_t index = 0;
  std::size_t count = 0;
  std::string name;

  [[nodiscard]] std::string text() const {
    return join({descriptor, ":", pool, ":", seat, ":", life, ":", host, ":", index, ":", count,
                 ":", name});
  }

  static std::optional<Inheritance> find() {
    const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    Inheritance found;
    int name_at = 0;
    if (text == nullptr) return std::nullopt;
    // NOLINTNEXTLINE(cert-err34-c): the host wrote these numbers
    std::sscanf(text, "%d:%" SCNu64 ":%" SCNu32 ":%" SCNu64 ":%" SCNu64 ":%zu:%zu:%n",
                &found.descriptor, &found.pool, &found.seat, &found.life, &found.host, &found.index,
                &found.count, &name_at);
    if (name_at == 0 || found.seat >= max_seats) return std::nullopt;
    found.name = text + name_at;
    return found;
  }

  static Inheritance require() {
    if (auto found = find()) return *std::move(found);
    const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    if (text != nullptr && *text != '\0') {
      fail_other_build(join({"this worker's ", variable, "=", quoted_text(text)}), host_of(text),
                       pool_stamp());
    }
    fail(Errc::not_found,
         {"this process was not started by tensorhop::Workers (", variable,
          " is not set). Start it from its host, or use ", ApiName{"Pool::open()"}, "."});
  }

  /// Names the build of a host whose `text` has another form.
  static std::string host_of(const char* text) {
    Identity identity{};
    const auto descriptor = static_cast<int>(std::strtol(text, nullptr, 10));
    if (::pread(descriptor, &identity, sizeof identity, 0) > 0 && identity.magic == pool_magic) {
      return "a host with " + identity.maker();
    }
    return "a host of another release";
  }
};

/// A thread that watches this process's seat, for as long as the process lives. It maps the pool's
/// seats by itself, and is no participant.
///
/// It turns the host's request into a stop token. And it ends a worker that has lost its host
/// behind a wrapper, where the kernel's signals may not reach: in a session of its own, say, or as
/// the first process of a PID namespace.
class SeatWatch {
 public:
  /// This process's, if it has one.
  static SeatWatch* find() noexcept {
    SeatWatch* watch = current().load();
    return watch != nullptr && !watch->birthplace_.inherited() ? watch : nullptr;
  }

  /// Only the first call in a process starts one.
  static SeatWatch& start(const Attachment& pool, const Inheritance& worker, bool guards) {
    const std::lock_guard one_at_a_time(ForkGuard::instance());
    if (SeatWatch* watch = find()) return *watch;
    std::unique_ptr<SeatWatch> watch(new SeatWatch(pool, worker, guards));
    start_thread([self = watch.get()](const std::stop_token&) { self->run(); }).detach();
    current() = watch.get();
    return *watch.release();
  }

  /// From now on the host leaves it to this process to stop.
  [[nodiscard]] std::stop_token token() noexcept {
    if (!heeded_.exchange(true) && is_own_life()) seat().serving.fetch_add(1);
    return stop_.get_token();
  }

 private:
  SeatWatch(const Attachment& pool, const Inheritance& worker, bool guards)
      : file_(pool.region.file().reopen()),
        tables_(file_, pool.region.layout().labels),
        seat_(reinterpret_cast<Seat*>(tables_.data() + pool.region.layout().seats) + worker.seat),
        life_(worker.life),
        host_(seat().host.load()),
        guards_(guards) {}

  struct Current {
    static constexpr const char* part_name = "seat watch";
    static std::uint64_t form() noexcept { return Attachment::form() + sizeof(SeatWatch); }

    std::atomic<SeatWatch*> watch{nullptr};
  };

  static std::atomic<SeatWatch*>& current() noexcept { return process_wide<Current>().watch; }

  [[nodiscard]] Seat& seat() const noexcept { return *seat_; }

  [[nodiscard]] bool is_own_life() const noexcept {
    return seat().life.load() >> Seat::flag_bits == life_;
  }

  [[nodiscard]] bool is_abandoned() const noexcept {
    return !is_own_life() || (seat().life.load() & Seat::evicted) != 0 || host_ == 0 ||
           !file_.is_locked(host_ / max_participants, 1);
  }

  void run() {
    constexpr nanoseconds pause = 5 * tick;
    const auto look = [&](nanoseconds) {
      const bool abandoned = is_abandoned();
      if (abandoned && guards_) ::_exit(128 + SIGKILL);
      if (!abandoned && seat().stopping.load() == 0) return pause;
      const auto unblocked = SignalMask::for_callbacks();
      stop_.request_stop();
      return guards_ ? pause : over;
    };
    Deadline never = Deadline::never();
    sleep_until(seat().asked, never, look, [&](nanoseconds) { return pause; });
  }

  Birthplace birthplace_;
  File file_;
  Mapping tables_;
  Seat* seat_;
  std::uint64_t life_;
  ParticipantId host_;
  bool guards_;
  std::atomic<bool> heeded_{false};
  std::stop_source stop_;
};

/// Every process that inherits a worker's environment may say that the worker is ready, and sees a
/// request to stop. But the seat belongs to one of them: the host's child, or behind a wrapper the
/// first to attach, for as long as that one lives.
inline void take_seat(Attachment& pool, const Inheritance& worker) {
  Seat& seat = pool.region.seat(worker.seat);
  if (seat.life.load() >> Seat::flag_bits != worker.life) return;
  pool.seat_number = worker.seat + 1;
  pool.process = process_number(::getpid());
  const std::uint64_t owner = seat.process.load();
  if (process_number(::getppid()) == worker.host) {
    if (owner == pool.process) return;
    seat.process.store(pool.process);
    if (owner == 0) return;
    seat.owned_from.raise_to(pool.participants.self());
    pool.participants.note_change();
    return;
  }
  if (owner == 0 || process_is_gone(owner)) seat.process.replace(owner, pool.process);
  if (pool.owns_seat()) SeatWatch::start(pool, worker, true);
}

}  // namespace tensorhop::detail

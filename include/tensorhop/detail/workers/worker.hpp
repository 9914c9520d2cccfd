#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <tensorhop/detail/opening/opening.hpp>
#include <tensorhop/detail/os/process.hpp>
#include <tensorhop/detail/pool/exits.hpp>
#include <tensorhop/detail/workers/seats.hpp>
#include <tensorhop/worker_options.hpp>

namespace tensorhop::detail {

/// One version of a group's workers: what the constructor or a `replace` was given.
struct Version {
  Version(const Attachment& pool, WorkerOptions given)
      : options(validated(std::move(given))),
        program(options.command[0]),
        group(SeatClaim::draw_number(pool)) {}

  WorkerOptions options;
  Program program;
  std::uint64_t group;

 private:
  static WorkerOptions validated(WorkerOptions options) {
    if (options.command.empty() || options.count == 0) {
      fail(Errc::invalid_argument,
           {"Workers needs a ", ApiName{"WorkerOptions::command"}, ", and a count of at least 1."});
    }
    const std::string& program = options.command[0];
    if (options.label.empty())
      options.label = program.substr(program.rfind('/') + 1, max_name_bytes);
    check_label(options.label);
    return options;
  }
};

/// One worker through all its restarts. Its supervisor does the locking.
class Worker {
 public:
  Worker(const Attachment& pool, std::shared_ptr<const Version> version, std::size_t index)
      : pool_(&pool),
        version_(std::move(version)),
        index_(index),
        claim_(pool, version_->group, index) {
    claim_.set_label(options().label);
    pool.header().exits.had_workers.store(1);
    announce();
  }

  [[nodiscard]] const WorkerOptions& options() const noexcept { return version_->options; }
  [[nodiscard]] const std::shared_ptr<const Version>& version() const noexcept { return version_; }
  [[nodiscard]] std::size_t index() const noexcept { return index_; }
  [[nodiscard]] const SeatClaim& claim() const noexcept { return claim_; }
  [[nodiscard]] bool finished() const noexcept { return finished_; }
  [[nodiscard]] bool has_been_ready() const noexcept {
    return was_ready_ || claim_.seat().ready.load() != 0;
  }
  /// Why it ended for good, unless that was success or a stop.
  [[nodiscard]] const std::exception_ptr& failure() const noexcept { return failure_; }
  [[nodiscard]] int exit_descriptor() const noexcept {
    return process_ ? process_->exit_descriptor() : -1;
  }

  [[nodiscard]] WorkerStatus status() const noexcept {
    WorkerStatus status = status_;
    if (process_) status.ready = claim_.seat().ready.load() != 0;
    return status;
  }

  /// A line about its last end, unless that was expected or is thrown as a failure to start.
  [[nodiscard]] const std::string& complaint() const noexcept { return complaint_; }

  /// How long until it should be started, if it is to be.
  [[nodiscard]] std::optional<nanoseconds> time_to_start(nanoseconds time) const noexcept {
    if (process_ || finished_) return std::nullopt;
    return std::max(start_at_ - time, over);
  }

  /// A restart gets the `descriptors` of the first start.
  void start(Environment environment, std::size_t count, const Descriptors& descriptors) {
    const Region& region = pool_->region;
    const int descriptor = region.file().descriptor();
    environment[Inheritance::variable] = Inheritance{descriptor,
                                                     region.identity().id,
                                                     claim_.index(),
                                                     claim_.life(),
                                                     process_number(::getpid()),
                                                     index_,
                                                     count,
                                                     region.name()}
                                             .text();
    if (!descriptors_) descriptors_ = descriptors;
    claim_.clear();
    drops_seen_ = claim_.seat().drops.load();
    drops_.clear();
    killed_for_.reset();
    owner_seen_at_ = start_at_ = now();
    process_.emplace(version_->program, options().command, std::move(environment), *descriptors_,
                     descriptor);
    if (status_.pid != 0) claim_.seat().restarts.store(++status_.restarts);
    status_.pid = process_->pid();
  }

  /// Restarts it if it may; else it is finished, with this failure.
  void failed(std::exception_ptr why) {
    if (!was_ready_ || run_ >= options().max_restarts) {
      failure_ = std::move(why);
      return finish(Seat::evicted);
    }
    constexpr nanoseconds first_pause = std::chrono::milliseconds(10);
    constexpr nanoseconds longest_pause = std::chrono::seconds(5);
    start_at_ =
        now() + std::min(first_pause * (1 << std::min<std::size_t>(run_, 16)), longest_pause);
    ++run_;
    announce();
  }

  /// Enforces the time limits, and deals with an exit. Returns whether there was one.
  bool tend(nanoseconds time) {
    if (!process_) return false;
    const std::optional<Exit> exit = process_->reap();
    const Seat& seat = claim_.seat();
    if (run_ != 0 && (seat.answered.load() != 0 || time - start_at_ >= std::chrono::seconds(10))) {
      run_ = 0;
      claim_.insure();
    }
    if (exit) {
      ended(*exit);
      return true;
    }

    const nanoseconds busy_since(seat.busy_since.load());
    if (patient_ && (busy_since != over || seat.has_calls.load() != 0)) stopped_at_ = time;
    if (busy_since >= start_at_ && time - busy_since >= options().call_timeout) {
      kill_for(ExitReason::call_timeout);
    } else if (stopped_at_) {
      if (time - *stopped_at_ >= options().stop_timeout) {
        signalled_ = true;
        process_->kill();
      }
    } else if (was_ready_ && seat.ready.load() == 0 &&
               time - start_at_ >= options().start_timeout) {
      kill_for(ExitReason::start_timeout);
    } else if (options().max_restarts != 0) {
      watch_drops(time);
      watch_behind_wrapper(time);
    }
    return false;
  }

  /// Ends it along with its whole group.
  void stop(nanoseconds time) {
    patient_ = false;
    if (stopped_at_ || finished_) return;
    claim_.vacate(Seat::stopped);
    ask_to_stop(time);
  }

  /// Ends it while its group goes on. Its `stop_timeout` starts only once it has no call left.
  void retire(nanoseconds time, std::uint64_t heir) {
    claim_.name_heir(heir);
    claim_.vacate(Seat::retired | (finished_ ? Seat::evicted : 0));
    if (stopped_at_ || finished_) return;
    patient_ = true;
    ask_to_stop(time);
  }

  // These two are for one that has finished, and has left its group.
  std::shared_ptr<const Version> give_up_version() noexcept { return std::move(version_); }
  void give_up_seat() noexcept { claim_.release(); }

 private:
  struct Drops {
    nanoseconds seen_at;
    std::uint32_t count;
  };

  void announce() const noexcept {
    claim_.begin_life((run_ < options().max_restarts ? Seat::insured : 0) |
                      (options().max_restarts != 0 ? Seat::renewable : 0));
  }

  void finish(std::uint64_t flags) noexcept {
    finished_ = true;
    claim_.vacate(flags);
  }

  void ask_to_stop(nanoseconds time) {
    stopped_at_ = time;
    if (!process_) return finish(Seat::evicted);
    signalled_ = !claim_.ask_to_stop();
    if (signalled_) process_->terminate();
  }

  void kill_for(ExitReason reason) {
    killed_for_ = reason;
    process_->kill();
  }

  /// An exception destroys a worker's endpoints some time before the worker ends, so its peers wait
  /// for the restart. If it is still alive `stop_timeout` later, none is coming.
  void watch_drops(nanoseconds time) {
    const nanoseconds limit = options().stop_timeout;
    const std::uint32_t count = claim_.seat().drops.load();
    if (count != drops_seen_ && (drops_.empty() || time - drops_.back().seen_at >= limit / 32)) {
      drops_.push_back({time, count});
      drops_seen_ = count;
    }
    for (; !drops_.empty() && time - drops_.front().seen_at >= limit; drops_.pop_front()) {
      claim_.outlive(drops_.front().count);
    }
  }

  /// The same holds for a wrapper whose program has died.
  void watch_behind_wrapper(nanoseconds time) {
    const std::uint64_t owner = claim_.seat().process.load();
    if (static_cast<pid_t>(owner) == process_->pid() || !process_is_gone(owner)) {
      owner_seen_at_ = time;
    } else if (time - owner_seen_at_ >= options().stop_timeout) {
      claim_.disown(owner);
    }
  }

  void ended(const Exit& exit) {
    process_.reset();
    status_.exit_code = exit.code;
    status_.signal = exit.signal;
    status_.ready = exit.code == 0;
    was_ready_ = has_been_ready() || status_.ready;
    complaint_.clear();
    const bool obeyed = stopped_at_ && !killed_for_ && (signalled_ || exit.code == 0);
    count(exit, obeyed);
    if (obeyed) return finish(Seat::evicted);
    if (status_.ready) return finish(0);
    const std::string what =
        join({"worker ", index_, " of ", quoted_text(options().label), " (", options().command[0],
              ", pid ", status_.pid, ") ", text_of(exit)});
    if (stopped_at_) {
      finish(Seat::evicted);
    } else {
      failed(std::make_exception_ptr(Error(
          Errc::peer_lost,
          join({what, was_ready_
                          ? join({" after ", status_.restarts, " restarts. See its output, or ",
                                  "raise ", ApiName{"WorkerOptions::max_restarts"}, "."})
                          : " before it was ready. See its output."}))));
    }
    if (!was_ready_) return;
    complaint_ = join({"tensorhop: ", what, ", and is ", finished_ ? "not " : "", "restarted.\n"});
  }

  void count(const Exit& exit, bool obeyed) const noexcept {
    const ExitReason reason = killed_for_.value_or(obeyed           ? ExitReason::stopped
                                                   : exit.code == 0 ? ExitReason::finished
                                                   : exit.signal    ? ExitReason::signal
                                                                    : ExitReason::status);
    pool_->header().exits.counts[static_cast<std::size_t>(reason)].fetch_add(1);
    if (!exit.code && !exit.signal) return;
    const auto number = static_cast<std::uint8_t>(exit.signal ? *exit.signal : *exit.code);
    note_exit(*pool_, static_cast<std::uint64_t>(status_.pid), claim_.life(),
              number + (exit.signal ? ExitsState::by_signal : 0));
  }

  [[nodiscard]] std::string text_of(const Exit& exit) const {
    if (exit.code) return join({"exited with status ", *exit.code});
    if (!exit.signal) return "was reaped elsewhere (is SIGCHLD ignored?)";
    const std::string killed = "was killed by " + text_of_signal(*exit.signal);
    if (!killed_for_) return killed;
    return killed_for_ == ExitReason::call_timeout
               ? join({killed, ", having been stuck on one call for ", options().call_timeout})
               : join({killed, ", not being ready after ", options().start_timeout});
  }

  const Attachment* pool_;
  std::shared_ptr<const Version> version_;
  std::size_t index_;
  SeatClaim claim_;
  std::optional<Descriptors> descriptors_;
  std::optional<Process> process_;
  WorkerStatus status_;
  std::size_t run_ = 0;      // restarts in a row
  nanoseconds start_at_{0};  // past, or to come
  std::optional<nanoseconds> stopped_at_;
  std::deque<Drops> drops_;  // those that it has not yet outlived
  std::uint32_t drops_seen_ = 0;
  nanoseconds owner_seen_at_{0};
  std::optional<ExitReason> killed_for_;
  std::string complaint_;
  std::exception_ptr failure_;
  bool was_ready_ = false;  // in an earlier life
  bool patient_ = false;
  bool signalled_ = false;  // to stop it
  bool finished_ = false;
};

}  // namespace tensorhop::detail

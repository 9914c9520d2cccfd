#pragma once

#include <exception>
#include <tensorhop/detail/os/process.hpp>
#include <tensorhop/detail/pool/opening.hpp>
#include <tensorhop/detail/workers/seats.hpp>
#include <tensorhop/worker_options.hpp>

namespace tensorhop::detail {

/// One worker through all its restarts. Its supervisor does the locking.
class Worker {
 public:
  Worker(const Attachment& pool, const WorkerOptions& options, std::size_t index,
         const Worker* first)
      : pool_(&pool),
        options_(&options),
        index_(index),
        claim_(pool, first != nullptr ? &first->claim_ : nullptr) {
    announce();
  }

  [[nodiscard]] bool finished() const noexcept { return finished_; }
  [[nodiscard]] bool has_been_ready() const noexcept {
    // A quick worker is ready before its pid is known, and `status` must have that by then.
    return was_ready_ || (status_.pid != 0 && claim_.seat().ready.load() != 0);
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

  /// How long until it should be started, if it is to be.
  [[nodiscard]] std::optional<nanoseconds> time_to_start(nanoseconds time) const noexcept {
    if (process_ || finished_) return std::nullopt;
    return std::max(start_at_ - time, over);
  }

  [[nodiscard]] Process spawn() const {
    Environment environment = options_->environment ? options_->environment(index_) : Environment();
    const Region& region = pool_->region;
    const int descriptor = region.file().descriptor();
    environment[Inheritance::variable] =
        Inheritance{descriptor, region.identity().id, claim_.index(),
                    index_,     options_->count,      region.name()}
            .text();
    return {options_->command, environment, descriptor};
  }

  void started(Process process, nanoseconds time) {
    if (status_.pid != 0) ++status_.restarts;
    status_.pid = process.pid();
    process_ = std::move(process);
    start_at_ = time;
    killed_for_.clear();
  }

  /// Restarts it if it may; else it is finished, with this failure.
  void failed(std::exception_ptr why) {
    if (!was_ready_ || run_ >= options_->max_restarts) {
      failure_ = std::move(why);
      return finish();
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

    if (stopped_at_ && time - *stopped_at_ >= options_->stop_timeout) {
      process_->kill();
    } else if (was_ready_ && seat.ready.load() == 0 &&
               time - start_at_ >= options_->start_timeout) {
      kill_for({", not being ready after ", options_->start_timeout});
    }
    return false;
  }

  /// Kills it if it has spent `call_timeout` on one call. An earlier life's time does not count.
  void kill_if_stuck(nanoseconds time) {
    const nanoseconds since(claim_.seat().busy_since.load());
    if (!process_ || since < start_at_ || time - since < options_->call_timeout) return;
    kill_for({", having been stuck on one call for ", options_->call_timeout});
  }

  void stop(nanoseconds time) {
    if (stopped_at_) return;
    stopped_at_ = time;
    if (!process_) return finish();
    claim_.vacate();
    // Read before as well: one that sees `stopping` may leave `serve` ahead of the second look.
    const bool was_serving = claim_.seat().serving.load() != 0;
    claim_.seat().stopping.exchange(1);
    if (!was_serving && claim_.seat().serving.load() == 0) process_->terminate();
  }

 private:
  void announce() const noexcept {
    claim_.begin_life((run_ < options_->max_restarts ? Seat::insured : 0) |
                      (options_->max_restarts != 0 ? Seat::renewable : 0));
  }

  void finish() noexcept {
    finished_ = true;
    claim_.vacate();
  }

  void kill_for(Pieces reason) {
    killed_for_ = join(reason);
    process_->kill();
  }

  void ended(const Exit& exit) {
    process_.reset();
    status_.exit_code = exit.code;
    status_.signal = exit.signal;
    status_.ready = exit.code == 0;
    was_ready_ = has_been_ready() || status_.ready;
    if (status_.ready || stopped_at_) return finish();
    const std::string how = exit.code ? join({"exited with status ", *exit.code})
                            : exit.signal
                                ? join({"was killed by signal ", *exit.signal, killed_for_})
                                : "was reaped elsewhere (is SIGCHLD ignored?)";
    failed(std::make_exception_ptr(Error(
        Errc::peer_lost,
        join({"worker ", index_, " (", options_->command[0], ", pid ", status_.pid, ") ", how,
              was_ready_ ? join({" after ", status_.restarts, " restarts. See its output, or ",
                                 "raise WorkerOptions::max_restarts."})
                         : " before it was ready. See its output."}))));
  }

  const Attachment* pool_;
  const WorkerOptions* options_;
  std::size_t index_;
  SeatClaim claim_;
  std::optional<Process> process_;
  WorkerStatus status_;
  std::size_t run_ = 0;      // restarts in a row
  nanoseconds start_at_{0};  // past, or to come
  std::optional<nanoseconds> stopped_at_;
  std::string killed_for_;
  std::exception_ptr failure_;
  bool was_ready_ = false;  // in an earlier life
  bool finished_ = false;
};

}  // namespace tensorhop::detail

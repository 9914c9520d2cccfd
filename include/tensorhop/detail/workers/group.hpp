#pragma once

#include <tensorhop/detail/workers/worker.hpp>

namespace tensorhop::detail {

/// A request to run `count` workers: the first start, a `resize` or a `replace`.
struct Change {
  std::shared_ptr<const Version> version;  // null keeps the present one
  std::size_t count = 0;
  std::stop_token cancel;

  enum Phase : std::uint8_t { queued, starting, draining, done } phase = queued;
  nanoseconds began{0};
  std::exception_ptr error{};
  /// The versions that the group has let go. Whoever asked for the change drops them, with no lock.
  std::vector<std::shared_ptr<const Version>> dropped{};
};

/// Which workers there are, and how a change takes them from one set to the next. Its supervisor
/// does the locking.
///
/// Changes run one at a time. New workers start beside the present ones, as newcomers. Once all are
/// ready they take their places, and those whom they displace retire. If one fails, the newcomers
/// retire instead. The change is done when all who retired have exited.
class Group {
 public:
  using WorkerList = std::vector<std::shared_ptr<Worker>>;

  explicit Group(const Attachment& pool) noexcept : pool_(&pool) {}

  /// By index.
  [[nodiscard]] const WorkerList& present() const noexcept { return present_; }
  [[nodiscard]] bool has_started() const noexcept { return version_ != nullptr; }

  [[nodiscard]] WorkerList everyone() const {
    WorkerList all = present_;
    all.insert(all.end(), newcomers_.begin(), newcomers_.end());
    for (const Leaver& leaver : leavers_) all.push_back(leaver.worker);
    return all;
  }

  /// What `this_worker::count()` is to give in this one.
  [[nodiscard]] std::size_t count_for(const std::shared_ptr<Worker>& worker) const noexcept {
    return std::ranges::count(newcomers_, worker) != 0 ? changes_.front()->count : present_.size();
  }

  /// Whether nothing is left to watch until the next change.
  [[nodiscard]] bool is_idle() const noexcept {
    return changes_.empty() && std::ranges::all_of(present_, &Worker::finished) &&
           std::ranges::all_of(leavers_, &Leaver::is_paused);
  }

  /// Whether all have exited. A group that was resized to none is only waiting for its next change.
  [[nodiscard]] bool has_finished() const noexcept {
    return changes_.empty() && (stopped_ || !present_.empty()) &&
           std::ranges::all_of(present_, &Worker::finished);
  }

  [[nodiscard]] bool newcomers_are_ready() const noexcept {
    return !newcomers_.empty() && first_late() == nullptr;
  }

  void request(std::shared_ptr<Change> change) { changes_.push_back(std::move(change)); }

  void stop(nanoseconds time) {
    stopped_ = true;
    for (const auto& worker : everyone()) worker->stop(time);
  }

  /// Returns whether a change is done.
  bool advance(nanoseconds time) {
    bool any = false;
    for (const auto& change : changes_) {
      if (change->phase != Change::queued || !(stopped_ || change->cancel.stop_requested()))
        continue;
      change->error = cancellation(*change);
      change->phase = Change::done;
      any = true;
    }
    std::erase_if(changes_, [](const auto& change) { return change->phase == Change::done; });
    for (; !changes_.empty() && advance(*changes_.front(), time); changes_.pop_front()) any = true;
    std::erase_if(leavers_, [&](const Leaver& leaver) {
      return leaver.worker->finished() && (stopped_ || time >= leaver.held_until);
    });
    return any;
  }

 private:
  /// A retired worker. Its peers wait for its heir for as long as its seat is held.
  struct Leaver {
    std::shared_ptr<Worker> worker;
    nanoseconds held_until;

    [[nodiscard]] bool is_paused() const noexcept { return held_until == nanoseconds::max(); }
  };

  bool advance(Change& change, nanoseconds time) {
    try {
      if (change.phase == Change::queued) begin(change, time);
      if (change.phase == Change::starting) {
        if (!has_all_ready(change, time)) return false;
        take_over(change, time);
      }
    } catch (...) {
      change.error = std::current_exception();
      roll_back(time);
    }
    change.phase = Change::draining;
    bool drained = true;
    for (const Leaver& leaver : leavers_) {
      if (change.cancel.stop_requested()) leaver.worker->stop(time);
      drained = drained && leaver.worker->finished();
    }
    if (!drained) return false;
    for (const Leaver& leaver : leavers_)
      change.dropped.push_back(leaver.worker->give_up_version());
    change.phase = Change::done;
    return true;
  }

  void begin(Change& change, nanoseconds time) {
    change.phase = Change::starting;
    change.began = time;
    heir_ = SeatClaim::draw_number(*pool_);
    if (!change.version) change.version = version_;
    for (std::size_t index = 0; index < change.count; ++index) {
      if (change.version != version_ || index >= present_.size() || present_[index]->failure()) {
        newcomers_.push_back(seat_worker(change.version, index));
      }
    }
  }

  /// When seats run out, the oldest that is only held for an heir gives way.
  std::shared_ptr<Worker> seat_worker(const std::shared_ptr<const Version>& version,
                                      std::size_t index) {
    try {
      return std::make_shared<Worker>(*pool_, version, index);
    } catch (const Error& error) {
      if (error.code() != Errc::limit_exceeded) throw;
      const auto spare = std::ranges::find_if(leavers_, [](const Leaver& leaver) {
        return leaver.worker->finished() && !leaver.is_paused();
      });
      if (spare == leavers_.end()) throw;
      spare->worker->give_up_seat();
      leavers_.erase(spare);
      return std::make_shared<Worker>(*pool_, version, index);
    }
  }

  /// At the first start it is enough to have been ready. Later there are others to lose.
  [[nodiscard]] bool is_ready(const Worker& worker) const noexcept {
    return has_started() ? worker.status().ready : worker.has_been_ready();
  }

  [[nodiscard]] const Worker* first_late() const noexcept {
    const auto late =
        std::ranges::find_if(newcomers_, [this](const auto& worker) { return !is_ready(*worker); });
    return late == newcomers_.end() ? nullptr : late->get();
  }

  /// Throws why the newcomers will not do.
  [[nodiscard]] bool has_all_ready(const Change& change, nanoseconds time) const {
    for (const auto& worker : newcomers_) {
      if (worker->failure() && !is_ready(*worker)) std::rethrow_exception(worker->failure());
    }
    const Worker* late = first_late();
    if (stopped_ || (late != nullptr && change.cancel.stop_requested())) {
      std::rethrow_exception(cancellation(change));
    }
    const WorkerOptions& options = change.version->options;
    if (late == nullptr || time - change.began < options.start_timeout) return late == nullptr;
    fail(Errc::timeout,
         {"worker ", late->index(), " (", options.command[0], ") was not ready after ",
          options.start_timeout, ". Raise ", ApiName{"WorkerOptions::start_timeout"},
          ", or have it call ", ApiName{"this_worker::ready()"}, "."});
  }

  [[nodiscard]] std::exception_ptr cancellation(const Change& change) const {
    const std::string& program = (change.version ? change.version : version_)->options.command[0];
    return std::make_exception_ptr(
        Error(Errc::cancelled,
              join({"starting ", program, " was cancelled", stopped_ ? " by a stop." : "."})));
  }

  void take_over(Change& change, nanoseconds time) {
    // A newcomer may be ready before it has opened all that it is going to.
    const nanoseconds grace =
        std::min<nanoseconds>(change.version->options.stop_timeout, std::chrono::minutes(1));
    const std::uint64_t heir = change.count == 0    ? Seat::no_heir_yet
                               : newcomers_.empty() ? 0
                                                    : heir_;
    const nanoseconds held_until =
        change.count == 0 ? nanoseconds::max() : time + (heir == 0 ? over : grace);
    for (Leaver& leaver : leavers_) {
      if (!leaver.is_paused()) continue;
      leaver.worker->claim().name_heir(heir);
      leaver.held_until = held_until;
    }

    WorkerList next = present_;
    next.resize(change.count);
    for (const auto& worker : std::exchange(newcomers_, {})) next[worker->index()] = worker;
    for (const auto& worker : std::exchange(present_, next)) {
      if (worker->index() < next.size() && next[worker->index()] == worker) continue;
      leavers_.push_back({worker, held_until});
      worker->retire(time, heir);
    }
    change.dropped.push_back(std::exchange(version_, change.version));
  }

  void roll_back(nanoseconds time) {
    for (const auto& worker : std::exchange(newcomers_, {})) {
      leavers_.push_back({worker, time});
      // The peers of one that crashed at work may have lost something, and are to know it.
      if (!has_started() || stopped_ || (worker->failure() && worker->has_been_ready())) {
        worker->stop(time);
      } else {
        worker->retire(time, 0);
      }
    }
  }

  const Attachment* pool_;
  std::shared_ptr<const Version> version_;  // null until the first start has succeeded
  WorkerList present_;
  WorkerList newcomers_;
  std::vector<Leaver> leavers_;
  std::deque<std::shared_ptr<Change>> changes_;
  std::uint64_t heir_ = 0;  // the least id that a newcomer can have
  bool stopped_ = false;
};

}  // namespace tensorhop::detail

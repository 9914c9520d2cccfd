#pragma once

#include <tensorhop/detail/batch/admission.hpp>
#include <tensorhop/detail/os/thread.hpp>

namespace tensorhop::detail {

/// The clients' side of a batcher, and its two threads. One sleeps until a request comes and the
/// other until the model answers. Whichever makes a batch due sends it, with no hand-over.
class BatchRunner {
 public:
  BatchRunner(const Pool& pool, std::string_view service, std::string_view model,
              BatchOptions options)
      : pool_(pool),
        options_(validated(std::move(options), service, model)),
        limits_{options_.max_rows, options_.max_elements,
                std::min<nanoseconds>(options_.max_delay, std::chrono::hours(1))},
        feeder_(attachment_of(pool), service, model, options_, limits_),
        server_(std::in_place, pool, service),
        label_(front().label()),
        admission_(*Access::inside(*server_), feeder_, options_, limits_, outcomes_),
        on_cancel_(options_.model_call.stop, Cancel{this}) {
    Access::inside(*server_)->stand_before(feeder_.model());
    admission_.check_declared_names();
    admission_.advertise();
    admission_.pass_signature_on();
    collector_ = start_thread([this](const std::stop_token& stop) { run_collector(stop); });
    intake_ = start_thread([this](const std::stop_token&) { run_intake(); });
  }

  BatchRunner(const BatchRunner&) = delete;
  BatchRunner& operator=(const BatchRunner&) = delete;
  ~BatchRunner() {
    stop();
    intake_.join();
  }

  [[nodiscard]] Attachment& pool() const noexcept { return *Access::inside(pool_); }

  [[nodiscard]] BatchStats stats() const {
    BatchStats stats = feeder_.stats();
    admission_.count(stats);
    return stats;
  }

  [[nodiscard]] RowCache& cache() noexcept { return feeder_.cache(); }

  void stop() {
    stop_.request_stop();
    Deadline limit(options_.stop_timeout);
    if (has_finished(limit)) return;
    halt_for_stop();  // in case both threads are stuck in a wait
    Deadline never = Deadline::never();
    has_finished(never);
  }

  bool wait(Deadline& deadline) {
    if (deadline.stopped() || !has_finished(deadline)) return false;
    if (error_) std::rethrow_exception(error_);
    return true;
  }

 private:
  struct Cancel {
    BatchRunner* runner;
    void operator()() const {
      if (runner->pool().birthplace.inherited()) return;
      runner->feeder_.halt(
          {Errc::cancelled, join({runner->label_, ": ", ApiName{"BatchOptions::model_call.stop"},
                                  " was requested."})});
    }
  };

  static BatchOptions validated(BatchOptions options, std::string_view service,
                                std::string_view model) {
    const auto require = [&](bool holds, auto... remedy) {
      if (!holds) fail(Errc::invalid_argument, {"batcher \"", service, "\": ", remedy...});
    };
    require(service != model, "it would call itself. Give the model's service another name.");
    require(options.max_rows != 0, ApiName{"BatchOptions::max_rows"}, " is 0. Make it 1 or more.");
    require(options.max_queue != 0, ApiName{"BatchOptions::max_queue"},
            " is 0. Make it 1 or more.");
    require(options.max_delay >= over, ApiName{"BatchOptions::max_delay"},
            " is negative. Make it 0 or more.");
    require(options.trim.empty() || !options.pad.empty(), ApiName{"BatchOptions::trim"},
            " has no length to cut back to. Name an input in ", ApiName{"BatchOptions::pad"}, ".");
    require(!options.model_call.affinity, "a batch mixes its callers' rows. Leave ",
            ApiName{"BatchOptions::model_call.affinity"}, " out.");
    return options;
  }

  [[nodiscard]] const Service& front() const noexcept {
    return Access::inside(*server_)->service();
  }

  bool has_finished(Deadline& deadline) {
    return sleep_until(finish_, deadline, [this](nanoseconds) { return finished_ ? over : tick; });
  }

  void run_collector(const std::stop_token& stop) {
    guard([&] {
      while (!stop.stop_requested()) {
        const Wait wait(feeder_.feed(), stop);
        progress_.notify_all();
        Deadline deadline(wait);
        feeder_.collect(deadline);
      }
    });
  }

  void run_intake() {
    guard([this] {
      while (!stop_.stop_requested() && !server_->done()) {
        // Nothing announces a change of the model's signature, so it looks for that in between.
        const Wait wait(std::min(feeder_.feed(), 2 * tick), stop_.get_token());
        if (auto call = server_->try_accept(wait)) admission_.admit(*std::move(call));
        admit_waiting(256);
        admission_.advertise();
        admission_.pass_signature_on();
      }
      Deadline deadline(options_.stop_timeout);
      static_cast<void>(deadline.left(now()));
      admit_waiting(max_service_calls);
      sleep_until(progress_, deadline, [this](nanoseconds) {
        feeder_.feed();
        return feeder_.drain() || broken_ ? over : tick;
      });
    });
    halt_for_stop();
    collector_.request_stop();
    collector_.join();
    feeder_.clear();
    front().state().appetite.store(0);
    Deadline brief(5 * tick);
    feeder_.cache().close(front().server_count() <= 1, brief);
    server_.reset();
    finished_ = true;
    finish_.notify_all();
  }

  /// An error that is no one request's, such as a damaged pool, ends the batcher.
  template <class Body>
  void guard(Body body) {
    try {
      body();
    } catch (const std::exception&) {
      if (!broken_.exchange(true)) error_ = std::current_exception();
      feeder_.halt(Failure::current());
      stop_.request_stop();
    }
  }

  void halt_for_stop() {
    feeder_.halt(
        {Errc::closed, join({label_, " has stopped, and the model did not answer within ",
                             std::max(options_.stop_timeout, over), ". Call again, or raise ",
                             ApiName{"BatchOptions::stop_timeout"}, "."})});
  }

  /// Takes up to `most` calls, and no more than there are now.
  void admit_waiting(std::size_t most) {
    for (most = std::min(most, Access::inside(*server_)->queue().size()); most != 0; --most) {
      auto call = server_->try_accept();
      if (!call) return;
      admission_.admit(*std::move(call));
    }
  }

  Pool pool_;
  BatchOptions options_;
  BatchLimits limits_;
  Outcomes outcomes_;
  Feeder feeder_;
  std::optional<Server<Bundle, Bundle>> server_;  // gone once it has stopped, which clients notice
  std::string label_;
  Admission admission_;
  std::stop_callback<Cancel> on_cancel_;

  std::stop_source stop_;
  Event progress_{};
  Event finish_{};
  std::exception_ptr error_;  // read only once `finished_`
  std::atomic<bool> broken_{false};
  std::atomic<bool> finished_{false};
  std::jthread collector_;
  std::jthread intake_;
};

}  // namespace tensorhop::detail

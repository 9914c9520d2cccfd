#pragma once

#include <tensorhop/detail/batch/feeder.hpp>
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
        feeder_(attachment_of(pool), model, options_, limits_),
        server_(std::in_place, pool, service),
        label_(front().label()),
        on_cancel_(options_.model_call.stop, Cancel{this}) {
    advertise();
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
    stats.queue_fraction =
        static_cast<double>(stats.queued_rows) / static_cast<double>(options_.max_queue);
    const std::size_t malformed = malformed_;
    stats.errors = malformed + outcomes_.errors;
    stats.overloaded = overloaded_;
    stats.cancelled = outcomes_.cancelled;
    stats.requests += malformed + stats.overloaded;
    return stats;
  }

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
          {Errc::cancelled, runner->label_ + ": BatchOptions::model_call.stop was requested."});
    }
  };

  static BatchOptions validated(BatchOptions options, std::string_view service,
                                std::string_view model) {
    const auto require = [&](bool holds, const char* remedy) {
      if (!holds) fail(Errc::invalid_argument, {"batcher \"", service, "\": ", remedy});
    };
    require(service != model, "it would call itself. Give the model's service another name.");
    require(options.max_rows != 0, "BatchOptions::max_rows is 0. Make it 1 or more.");
    require(options.max_queue != 0, "BatchOptions::max_queue is 0. Make it 1 or more.");
    require(options.max_delay >= over, "BatchOptions::max_delay is negative. Make it 0 or more.");
    require(options.trim.empty() || !options.pad.empty(),
            "BatchOptions::trim has no length to cut back to. Name an input in BatchOptions::pad.");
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
        const Wait wait(feeder_.feed(), stop_.get_token());
        if (auto call = server_->try_accept(wait)) admit(*std::move(call));
        admit_waiting(256);
        advertise();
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
    feeder_.halt({Errc::closed, join({label_, " has stopped, and the model did not answer within ",
                                      std::max(options_.stop_timeout, over),
                                      ". Call again, or raise BatchOptions::stop_timeout."})});
  }

  /// Takes up to `most` calls, and no more than there are now.
  void admit_waiting(std::size_t most) {
    for (most = std::min(most, Access::inside(*server_)->queue().size()); most != 0; --most) {
      auto call = server_->try_accept();
      if (!call) return;
      admit(*std::move(call));
    }
  }

  void admit(Call<Bundle, Bundle> call) {
    Measure measure;
    try {
      measure = measure_request(call.request(), options_);
      if (limits_.rows_at(measure.length) == 0) {
        fail(Errc::limit_exceeded,
             {"the request has length ", measure.length, " and BatchOptions::max_elements is ",
              options_.max_elements, ". Shorten it, or raise that."});
      }
    } catch (const Error& error) {
      ++malformed_;
      return call.fail(static_cast<Errc>(error.code().value()), join({label_, ": ", error.what()}));
    }
    const std::size_t rows = std::max<std::size_t>(measure.rows, 1);
    if (!feeder_.has_room(rows)) {
      ++overloaded_;
      const char* remedy = rows > options_.max_queue ? "Send fewer at once" : "Try again later";
      return call.fail(
          Errc::overloaded,
          join({label_, " has no room for ", rows, " more in its queue of ", options_.max_queue,
                " rows. ", remedy, ", add workers, or raise BatchOptions::max_queue."}));
    }
    usual_rows_ += (static_cast<double>(rows) - usual_rows_) / (usual_rows_ == 0 ? 1 : 16);
    enqueue(std::move(call), measure);
  }

  void enqueue(Call<Bundle, Bundle> call, const Measure& measure) {
    Bundle inputs = std::exchange(call.request(), {});
    const std::size_t most = limits_.rows_at(measure.length);
    const std::size_t count = measure.rows <= most ? 1 : (measure.rows - 1) / most + 1;
    // The parts of a split request are never padded, so that their outputs fit together.
    const std::string kind = count == 1 ? kind_of(inputs, options_.pad) : kind_of(inputs, {});
    Part part{measure, std::make_shared<BatchRequest>(std::move(call), count, outcomes_)};
    part.arrival = now();
    part.retries = options_.model_call.retries;
    if (count == 1) {
      part.inputs = std::move(inputs);
      return feeder_.add(kind, std::move(part));
    }
    for (; part.index < count; ++part.index) {
      const std::size_t first = part.index * most;
      part.rows = std::min(most, measure.rows - first);
      part.inputs = {};
      for (const Tensor& input : inputs) part.inputs.add(slice_of(input, 0, first, part.rows));
      feeder_.add(kind, part);
    }
  }

  /// Tells `map` how many calls fill four batches for each worker, within half the queue.
  void advertise() const {
    const auto most = static_cast<double>(options_.max_rows);
    const auto workers = static_cast<double>(std::max<std::size_t>(feeder_.workers(), 1));
    const double wanted = 4 * workers * most / std::max(usual_rows_, 1.0);
    const double safe =
        static_cast<double>(options_.max_queue) / 2 / (usual_rows_ == 0 ? most : usual_rows_);
    const auto calls =
        static_cast<std::uint64_t>(std::min({wanted, safe, double{max_service_calls}}));
    if (auto& appetite = front().state().appetite; appetite.load() != calls) appetite.store(calls);
  }

  Pool pool_;
  BatchOptions options_;
  BatchLimits limits_;
  Outcomes outcomes_;
  Feeder feeder_;
  std::optional<Server<Bundle, Bundle>> server_;  // gone once it has stopped, which clients notice
  std::string label_;
  std::stop_callback<Cancel> on_cancel_;
  std::atomic<std::size_t> malformed_{0};
  std::atomic<std::size_t> overloaded_{0};
  double usual_rows_ = 0;  // of a request: a moving mean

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

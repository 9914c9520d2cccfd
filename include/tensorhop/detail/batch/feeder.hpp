#pragma once

#include <tensorhop/detail/batch/headroom.hpp>
#include <tensorhop/detail/batch/planner.hpp>
#include <tensorhop/detail/batch/row_cache.hpp>
#include <tensorhop/detail/batch/tally.hpp>
#include <tensorhop/detail/client/client_call.hpp>

namespace tensorhop::detail {

/// The model's side of a batcher: it queues parts, sends what the planner picks, and shares out the
/// answers. Any thread may `feed`; one at a time may `collect`.
///
/// Its mutex is never held during a copy or a wait.
class Feeder {
 public:
  using Batch = Planner<Part>::Batch;

  Feeder(Attachment& pool, std::string_view service, std::string_view model,
         const BatchOptions& options, BatchLimits limits)
      : options_(&options),
        limits_(limits),
        caller_(open_caller(pool, model, service_signature<Bundle, Bundle>())),
        cache_(caller_->service(), service, options.cache_bytes),
        headroom_(pool),
        selector_(pool),
        planner_(limits) {}

  [[nodiscard]] const Service& model() const noexcept { return caller_->service(); }
  [[nodiscard]] std::size_t workers() const { return model().server_count(); }
  [[nodiscard]] const Declaration& declaration() const noexcept { return caller_->declaration(); }
  [[nodiscard]] RowCache& cache() noexcept { return cache_; }
  [[nodiscard]] std::stop_token halt_token() const noexcept { return halt_.get_token(); }

  /// Whether the queue can take so many rows. Only the thread that calls `add` may rely on it.
  [[nodiscard]] bool has_room(std::size_t rows) {
    const std::lock_guard lock(mutex_);
    const auto fits = [&] {
      return rows <= options_->max_queue && counted_rows() <= options_->max_queue - rows;
    };
    if (!fits()) sweep(now(), std::chrono::microseconds(1));
    return fits();
  }

  void add(const std::shared_ptr<BatchRequest>& request, Bundle inputs, const Measure& measure) {
    queue(request, std::move(inputs), measure, true);
  }

  /// Sends the batches that are due. Returns how long it may be until the next call.
  nanoseconds feed() {
    for (;;) {
      std::unique_lock lock(mutex_);
      const nanoseconds time = now();
      planner_.set_workers(workers());
      if (time >= next_look_) {
        next_look_ = time + tick;
        sweep(time, std::chrono::microseconds(10));
        recall_unwanted();
      }
      Batch parts = planner_.take(time, is_wanted);
      if (parts.empty()) {
        return planner_.idle() ? nanoseconds::max() : std::min(planner_.due() - time, tick);
      }
      lock.unlock();
      send(std::move(parts));
    }
  }

  /// Waits for a batch to end, and deals with it.
  void collect(Deadline& deadline) {
    if (!selector_.wait(deadline, ended_)) return;
    const std::size_t id = ended_.front();
    selector_.remove(id);
    std::unique_lock lock(mutex_);
    Trip trip = end_trip(id);
    answering_ = true;
    lock.unlock();
    const ScopeExit done([&] {
      trip = {};
      lock.lock();
      answering_ = false;
    });
    settle(trip);
  }

  /// Nothing more will be added. Returns whether all has been answered.
  [[nodiscard]] bool drain() {
    const std::lock_guard lock(mutex_);
    planner_.close();
    return planner_.idle() && !answering_;
  }

  /// Ends all waits for the model and for memory. Every request fails from now on, for this reason.
  void halt(const Failure& why) {
    if (const std::lock_guard lock(mutex_); !halted_) halted_ = why;
    halt_.request_stop();
  }

  /// Fails what is left. It has been halted, and no other thread feeds or collects any more.
  void clear() {
    const std::lock_guard lock(mutex_);
    planner_.sweep([this](const Part& part) {
      part.request->fail(*halted_);
      return false;
    });
    for (const auto& [id, trip] : trips_) {
      for (const Part& part : trip.parts) part.request->fail(*halted_);
      planner_.ended(trip.priority);
    }
    trips_.clear();
  }

  [[nodiscard]] BatchStats stats() const {
    model().pool().participants.refresh();
    const std::lock_guard lock(mutex_);
    BatchStats stats = tally_.stats();
    stats.queued_rows = planner_.queued_rows();
    stats.queue_fraction =
        static_cast<double>(counted_rows()) / static_cast<double>(options_->max_queue);
    stats.workers = workers();
    stats.batches_in_flight = planner_.in_flight();
    stats.delay = planner_.delay();
    return stats;
  }

 private:
  /// A batch on its way through the model.
  struct Trip {
    Batch parts;
    CallPointer call;
    std::optional<nanoseconds> started;  // since when a worker has been free for it
    bool recalled = false;
    Priority priority = Priority::normal;
    double input_bytes = 0;
    std::vector<RowCache::Keys> keys;  // for each part, if there is a cache
  };

  /// The rows that count against `max_queue`. Those of maps wait however many there are, and take
  /// at most half of it from the other callers.
  [[nodiscard]] std::size_t counted_rows() const noexcept {
    const std::size_t patient = planner_.patient_rows();
    return std::min(planner_.queued_rows() - patient + std::min(patient, options_->max_queue / 2),
                    options_->max_queue);
  }

  void queue(const std::shared_ptr<BatchRequest>& request, Bundle inputs, const Measure& measure,
             bool is_new) {
    Part whole{measure, request};
    whole.arrival = now();
    whole.priority = request->priority();
    whole.patient = request->patient();
    whole.retries = options_->model_call.retries;
    const bool fits = measure.rows <= limits_.rows_at(measure.length);
    // The parts of a split request are never padded, so that their outputs fit together.
    const std::string kind = kind_of(inputs, fits ? options_->pad : decltype(options_->pad)(),
                                     request->annotations().parameters);
    std::vector<Part> parts = fits ? Batch() : split(inputs, whole, limits_, *options_);
    request->expect(parts.size());
    whole.inputs = std::move(inputs);
    const std::lock_guard lock(mutex_);
    if (is_new) tally_.queued();
    if (fits) return planner_.add(kind, std::move(whole));
    for (Part& part : parts) planner_.add(kind, std::move(part));
  }

  /// Frees what cancelled requests hold. The longer the queue the more rarely it looks, so that
  /// this takes a fixed share of the time.
  void sweep(nanoseconds time, nanoseconds pause_a_row) {
    if (static_cast<std::size_t>((time - swept_at_) / pause_a_row) < planner_.queued_rows()) return;
    swept_at_ = time;
    planner_.sweep(is_wanted);
  }

  /// Takes back the batches that no worker has begun, if they hold a request that is not wanted.
  /// It cancels one that is running only when none of its requests is.
  void recall_unwanted() {
    for (auto& [id, trip] : trips_) {
      const auto wanted = std::count_if(trip.parts.begin(), trip.parts.end(), is_wanted);
      if (wanted == 0) {
        trip.call->cancel();
      } else if (wanted != std::ssize(trip.parts) && trip.call->recall()) {
        trip.recalled = true;
      }
    }
  }

  void send(Batch parts) {
    Trip trip;
    trip.priority = Planner<Part>::priority_of(parts);
    trip.input_bytes = Headroom::input_bytes(parts);
    bool gathered = false;
    std::optional<Failure> failure;
    try {
      if (parts.size() == 1 || headroom_.allows(trip.input_bytes, bytes_in_flight())) {
        // The model may write to its request, so the keys are taken first.
        for (const Part& part : parts) {
          if (!cache_.enabled()) break;
          trip.keys.push_back(cache_.keys_of(part.inputs, part.request->annotations().parameters));
        }
        Bundle request = gather(parts, *options_, {&caller_->pool(), Wait()});
        declaration().check_request(request);
        gathered = true;
        if (model().orphaned()) {
          fail(Errc::peer_lost,
               {model().label(), " has lost all its servers, and none is due. ",
                "Start one, or raise ", ApiName{"WorkerOptions::max_restarts"}, "."});
        }
        trip.call = make_call(caller_, request, call_options(parts), {.patient = true});
      }
    } catch (const std::exception&) {
      failure = Failure::current();
    }
    const std::lock_guard lock(mutex_);
    if (!trip.call) {
      planner_.ended(trip.priority);
      // A full pool makes for smaller batches, down to single parts, which need no memory.
      if (failure && (gathered || parts.size() == 1)) return fail_all(parts, *failure);
      return halve(std::move(parts));
    }
    const nanoseconds time = now();
    tally_.sent(parts, time);
    trip.parts = std::move(parts);
    if (trips_.size() < workers()) trip.started = time;
    const std::size_t id = next_id_++;
    selector_.add(*trips_.emplace(id, std::move(trip)).first->second.call, id);
  }

  [[nodiscard]] double bytes_in_flight() const {
    const std::lock_guard lock(mutex_);
    double bytes = 0;
    for (const auto& [id, trip] : trips_) bytes += trip.input_bytes;
    return bytes;
  }

  /// The call ends with its last caller's deadline, so the model can tell when to give up.
  /// It has the first trace that any of them has.
  [[nodiscard]] CallOptions call_options(const Batch& parts) const {
    CallOptions call{.timeout = options_->model_call.timeout,
                     .stop = halt_.get_token(),
                     .priority = Planner<Part>::priority_of(parts),
                     .parameters = parts.front().request->annotations().parameters};
    call.parameters.insert(options_->model_call.parameters.begin(),
                           options_->model_call.parameters.end());
    nanoseconds last{0};
    for (const Part& part : parts) {
      last = std::max(last, part.request->deadline());
      if (call.trace.empty()) call.trace = part.request->annotations().trace;
    }
    if (call.trace.empty()) call.trace = options_->model_call.trace;
    if (last != nanoseconds::max()) {
      call.timeout = std::min(last - now(), call.timeout.value_or(nanoseconds::max()));
    }
    return call;
  }

  /// Its worker then takes the oldest waiting batch of the highest priority.
  Trip end_trip(std::size_t id) {
    Trip trip = std::move(trips_.extract(id).mapped());
    for (const std::size_t count = workers();;) {
      std::size_t running = 0;
      Trip* next = nullptr;
      for (auto& [other_id, other] : trips_) {
        if (other.started) {
          ++running;
        } else if (next == nullptr || other.priority > next->priority) {
          next = &other;
        }
      }
      if (next == nullptr || running >= count) return trip;
      next->started = now();
    }
  }

  void settle(Trip& trip) {
    const nanoseconds time = now();
    Bundle output;
    try {
      output = trip.call->get<Bundle>();
      const Measure batch = measure_batch(trip.parts);
      trimmed_.confirm(output);
      check_output(output, batch, *options_, model().label());
      if (!trimmed_.empty() && batch.padded) {
        trimmed_.check(declaration().get()->outputs);
        trimmed_.check(output, "the model's reply", has_length);
      }
    } catch (const Error& error) {
      const std::lock_guard lock(mutex_);
      planner_.ended(trip.priority);
      if (trip.recalled) return planner_.repeat(std::move(trip.parts), options_->max_rows);
      return recover(std::move(trip.parts), error);
    }
    {
      const std::lock_guard lock(mutex_);
      const nanoseconds model_time = std::max(time - trip.started.value_or(time), over);
      if (trip.started) tally_.timed(model_time);
      planner_.succeeded(time, trip.parts.size(), model_time, trip.priority);
    }
    headroom_.learn(trip.input_bytes, output);
    for (Part& part : trip.parts) part.inputs = {};
    feed();  // the worker comes before the callers
    share_out(trip, std::move(output));
  }

  void share_out(const Trip& trip, Bundle output) {
    const Batch& parts = trip.parts;
    const Room room{&caller_->pool(), Wait(caller_->pool().allocate_timeout(), halt_.get_token())};
    std::size_t row = 0;
    for (const Part& part : parts) {
      const std::size_t first = std::exchange(row, row + part.rows);
      if (!is_wanted(part)) continue;
      try {
        Bundle share = share_of(output, first, part, parts.size() == 1, *options_, room);
        if (&part == &parts.back()) output = {};  // so that a lone reply is handed over
        if (cache_.enabled())
          cache_.put(trip.keys[static_cast<std::size_t>(&part - parts.data())], share);
        if (auto whole = part.request->deliver(part.index, std::move(share), room)) {
          const Measure measure = measure_request(*whole, *options_);
          queue(part.request, *std::move(whole), measure, false);
        }
      } catch (const std::exception&) {
        const std::lock_guard lock(mutex_);
        part.request->fail(halted_.value_or(Failure::current()));
      }
    }
  }

  /// Finds out whose fault it was. Only a part that fails alone takes the blame.
  void recover(Batch parts, const Error& error) {
    const Failure failure{static_cast<Errc>(error.code().value()), error.what()};
    if (halted_) return fail_all(parts, failure);
    if (std::none_of(parts.begin(), parts.end(), is_wanted)) return;
    tally_.failed();
    const bool died = !error.is_remote() && failure.code == Errc::peer_lost;
    const bool hung = !error.is_remote() && failure.code == Errc::timeout;
    if (parts.size() > 1) {
      if (!died && !hung) return halve(std::move(parts));
      // Each halving would cost another restart, or another timeout.
      for (Part& part : parts) part.suspect = died;
      return planner_.repeat(std::move(parts), 1);
    }
    Part& part = parts.front();
    if (died && (part.suspect || part.retries != 0)) {
      if (!std::exchange(part.suspect, false)) --part.retries;
      return planner_.repeat(std::move(parts), 1);
    }
    planner_.note_failure_alone();
    part.request->fail(failure);
  }

  void halve(Batch parts) {
    const std::size_t half = (parts.size() + 1) / 2;
    planner_.repeat(std::move(parts), half);
  }

  void fail_all(const Batch& parts, const Failure& failure) {
    for (const Part& part : parts) part.request->fail(halted_.value_or(failure));
  }

  const BatchOptions* options_;
  BatchLimits limits_;
  std::shared_ptr<Caller> caller_;
  RowCache cache_;
  Headroom headroom_;
  std::stop_source halt_;
  Selector selector_;                 // of the trips' calls
  std::vector<std::uint64_t> ended_;  // the ids that it last gave
  DoubtfulNames trimmed_{ApiName{"BatchOptions::trim"}, options_->trim};

  mutable std::mutex mutex_;
  Planner<Part> planner_;
  std::map<std::size_t, Trip> trips_;  // in the order of their sending
  std::size_t next_id_ = 0;
  Tally tally_;
  nanoseconds next_look_{0};
  nanoseconds swept_at_{0};
  std::optional<Failure> halted_;
  bool answering_ = false;
};

}  // namespace tensorhop::detail

#pragma once

#include <condition_variable>
#include <thread>

#include "caches.hpp"
#include "tensors.hpp"

/// `Workers` and `Batcher`. Their threads may wait for Python, so no join holds the GIL.
namespace tensorhop::python {

inline nb::tuple to_tuple(const WorkerStatus& status) {
  return nb::make_tuple(status.pid, status.ready, status.restarts, status.exit_code, status.signal);
}

inline std::string from_bytes(nb::handle object) {
  const auto bytes = nb::cast<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

/// What the constructor of `Workers`, or a `replace`, was given.
struct WorkersVersion {
  /// Both callbacks run on the supervising thread, and must not raise. `environment(index)` returns
  /// a dict of bytes, or the text of an error. `kept` lasts while a worker of this version may
  /// start.
  struct Objects {
    nb::object environment, on_exit, kept;
  };

  WorkersVersion(const nb::list& command, std::size_t count, std::size_t max_restarts,
                 Timeout start_timeout, Timeout stop_timeout, Timeout call_timeout,
                 nb::handle label, nb::object environment, nb::object on_exit, nb::object kept)
      : options{.count = count,
                .max_restarts = max_restarts,
                .start_timeout = duration_of(start_timeout),
                .stop_timeout = duration_of(stop_timeout),
                .call_timeout = duration_of(call_timeout),
                .label = from_str(label)},
        objects{std::move(environment), std::move(on_exit), std::move(kept)} {
    for (const nb::handle word : command) options.command.push_back(from_bytes(word));
  }

  WorkerOptions options;
  Objects objects;
};

class WorkersHandle {
 public:
  WorkersHandle() = default;
  WorkersHandle(const WorkersHandle&) = delete;
  WorkersHandle& operator=(const WorkersHandle&) = delete;

  ~WorkersHandle() {
    if (!in_callback) {
      unlocked([this] { workers_.reset(); });
      return;
    }
    // A thread cannot join itself. The callbacks are leaked, since it is still running them.
    static_cast<void>(new auto(std::move(versions_)));
    std::thread([workers = std::move(workers_)] {}).detach();
  }

  void start(PoolHandle& handle, WorkersVersion& version, const std::stop_source& cancel) {
    WorkerOptions options = adopt(version, cancel);
    workers_ = unlocked(
        [&, pool = handle.get()] { return std::make_unique<Workers>(pool, std::move(options)); });
  }

  void replace(WorkersVersion& version, const std::stop_source& cancel) {
    Workers& workers = started();
    const detail::ScopeExit tidy([this] { drop_unused(); });
    unlocked([&, options = adopt(version, cancel)] { workers.replace(options); });
  }

  void resize(std::size_t count, const std::stop_source& cancel) {
    Workers& workers = started();
    unlocked([&] { workers.resize(count, cancel.get_token()); });
  }

  void request_stop() { started().request_stop(); }

  /// Empty unless `start` has succeeded: a traceback or a debugger may print it before then.
  [[nodiscard]] nb::list status() const {
    nb::list all;
    if (!workers_) return all;
    for (const WorkerStatus& status : workers_->status()) all.append(to_tuple(status));
    return all;
  }

  [[nodiscard]] bool wait(Timeout timeout) const {
    Workers& workers = started();
    return wait_for(timeout, [&](const Wait& wait) { return workers.try_wait(wait); });
  }

  /// Then drops the callbacks. The collector cannot see them, so they would keep their module, and
  /// with it a named pool, past the interpreter's exit.
  void stop() {
    if (!workers_) return;
    unlocked([this] { workers_->stop(); });
    if (in_callback) return;
    for (const Shared& version : std::vector(versions_)) {
      const WorkersVersion::Objects dropped = std::exchange(*version, {});
    }
  }

 private:
  using Shared = std::shared_ptr<WorkersVersion::Objects>;

  static inline thread_local bool in_callback = false;

  [[nodiscard]] Workers& started() const {
    if (!workers_) fail(Errc::closed, {"these workers have not started. Make a new Workers."});
    return *workers_;
  }

  /// The options share the version's objects with this handle, which lets go last, under the GIL.
  WorkerOptions adopt(WorkersVersion& version, const std::stop_source& cancel) {
    const auto objects = std::make_shared<WorkersVersion::Objects>(std::move(version.objects));
    versions_.push_back(objects);
    WorkerOptions options = version.options;
    options.cancel_start = cancel.get_token();
    if (!objects->environment.is_none()) {
      options.environment = std::bind_front(ask_environment, nb::handle(objects->environment));
    }
    options.on_exit = [objects, wanted = !objects->on_exit.is_none()](std::size_t index,
                                                                      const WorkerStatus& status) {
      if (wanted) report_exit(objects->on_exit, index, status);
    };
    return options;
  }

  /// Dropping an object may run Python, so the list is whole again before that.
  void drop_unused() {
    const auto unused =
        std::ranges::partition(versions_, [](const Shared& each) { return each.use_count() > 1; });
    const std::vector<Shared> dropped(unused.begin(), unused.end());
    versions_.erase(unused.begin(), unused.end());
  }

  template <class Work>
  static void with_gil(Work work) {
    const PyGILState_STATE state = or_sleep(PyGILState_Ensure);
    in_callback = true;
    const detail::ScopeExit release([state] { or_sleep([state] { PyGILState_Release(state); }); });
    work();
  }

  static detail::Environment ask_environment(nb::handle callback, std::size_t index) {
    detail::Environment added;
    with_gil([&] {
      const nb::object answer = call(callback, nb::int_(index));
      if (nb::isinstance<nb::str>(answer)) fail(Errc::invalid_argument, {from_str(answer)});
      for (const auto [name, value] : nb::borrow<nb::dict>(answer)) {
        added[from_bytes(name)] = from_bytes(value);
      }
    });
    return added;
  }

  static void report_exit(nb::handle callback, std::size_t index, const WorkerStatus& status) {
    with_gil([&] { call(callback, nb::int_(index), to_tuple(status)); });
  }

  std::vector<Shared> versions_;
  std::unique_ptr<Workers> workers_;
};

inline bool wait_for_stop(const std::stop_token& token, Timeout timeout) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  return wait_for(timeout, [&](const Wait& wait) {
    std::unique_lock lock(mutex);
    return stopped.wait_for(lock, token, Deadline(wait).timeout(),
                            [&] { return token.stop_requested(); });
  });
}

class BatcherHandle {
 public:
  BatcherHandle(PoolHandle& handle, std::string_view service, std::string_view model_service,
                std::size_t max_rows, std::size_t max_elements, double max_delay,
                std::size_t max_queue, const nb::dict& pad, const nb::list& trim,
                Timeout model_timeout, std::size_t model_retries, Timeout stop_timeout,
                std::size_t cache_bytes, nb::handle length_of) {
    BatchOptions options;
    options.max_rows = max_rows;
    options.max_elements = max_elements;
    options.max_delay = duration_of(max_delay);
    options.max_queue = max_queue;
    options.stop_timeout = duration_of(stop_timeout);
    options.cache_bytes = cache_bytes;
    options.length_of = from_str(length_of);
    options.model_call.retries = model_retries;
    if (model_timeout) options.model_call.timeout = duration_of(model_timeout);
    for (const auto [name, value] : pad) options.pad[from_str(name)] = nb::cast<double>(value);
    for (const nb::handle name : trim) options.trim.push_back(from_str(name));
    batcher_ = unlocked([&, pool = handle.get()] {
      return std::make_unique<Batcher>(pool, service, model_service, std::move(options));
    });
  }
  BatcherHandle(const BatcherHandle&) = delete;
  BatcherHandle& operator=(const BatcherHandle&) = delete;
  ~BatcherHandle() {
    unlocked([this] { batcher_.reset(); });
  }

  [[nodiscard]] nb::tuple stats() const {
    const BatchStats stats = unlocked([this] { return batcher_->stats(); });
    nb::dict sizes;
    for (const auto& [rows, count] : stats.batch_sizes) sizes[nb::int_(rows)] = count;
    const auto seconds = [](nanoseconds time) {
      return std::chrono::duration<double>(time).count();
    };
    return nb::make_tuple(stats.requests, stats.batches, stats.queued_rows, stats.queue_fraction,
                          stats.workers, stats.batches_in_flight, stats.rows, sizes,
                          stats.mean_batch_rows, stats.padding_waste, seconds(stats.mean_wait),
                          seconds(stats.longest_wait), seconds(stats.mean_model_time),
                          seconds(stats.delay), stats.errors, stats.overloaded, stats.cancelled,
                          stats.failed_batches);
  }

  [[nodiscard]] nb::tuple cache_stats() const {
    return to_tuple(unlocked([this] { return batcher_->cache_stats(); }));
  }

  void clear_cache() const {
    unlocked([this] { batcher_->clear_cache(); });
  }

  [[nodiscard]] bool wait(Timeout timeout) const {
    return wait_for(timeout, [this](const Wait& wait) { return batcher_->try_wait(wait); });
  }

  void stop() const {
    unlocked([this] { batcher_->stop(); });
  }

 private:
  std::unique_ptr<Batcher> batcher_;
};

inline void bind_hosts(nb::module_& module) {
  nb::class_<std::stop_source>(module, "StopSource")
      .def(nb::init<>())
      .def("request_stop", [](std::stop_source& self) { self.request_stop(); });
  nb::class_<std::stop_token>(module, "StopToken")
      .def("stop_requested", [](const std::stop_token& self) { return self.stop_requested(); })
      .def("wait", wait_for_stop, "timeout"_a = nb::none());
  nb::class_<WorkersVersion>(module, "WorkersVersion")
      .def(nb::init<const nb::list&, std::size_t, std::size_t, Timeout, Timeout, Timeout,
                    nb::handle, nb::object, nb::object, nb::object>(),
           "command"_a, "count"_a, "max_restarts"_a, "start_timeout"_a.none(),
           "stop_timeout"_a.none(), "call_timeout"_a.none(), "label"_a, "environment"_a.none(),
           "on_exit"_a.none(), "kept"_a.none());
  nb::class_<WorkersHandle>(module, "Workers")
      .def(nb::init<>())
      .def("start", &WorkersHandle::start)
      .def("replace", &WorkersHandle::replace)
      .def("resize", &WorkersHandle::resize)
      .def("request_stop", &WorkersHandle::request_stop)
      .def("status", &WorkersHandle::status)
      .def("wait", &WorkersHandle::wait)
      .def("stop", &WorkersHandle::stop);
  module.def("worker_index", this_worker::index);
  module.def("worker_count", this_worker::count);
  module.def("worker_stop_token", [] { return unlocked(this_worker::stop_token); });
  module.def("worker_ready", [] { unlocked(this_worker::ready); });

  nb::class_<BatcherHandle>(module, "Batcher")
      .def(nb::init<PoolHandle&, std::string_view, std::string_view, std::size_t, std::size_t,
                    double, std::size_t, const nb::dict&, const nb::list&, Timeout, std::size_t,
                    Timeout, std::size_t, nb::str>())
      .def("stats", &BatcherHandle::stats)
      .def("cache_stats", &BatcherHandle::cache_stats)
      .def("clear_cache", &BatcherHandle::clear_cache)
      .def("wait", &BatcherHandle::wait)
      .def("stop", &BatcherHandle::stop);
}

}  // namespace tensorhop::python

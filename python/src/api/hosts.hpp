#pragma once

#include <thread>

#include "tensors.hpp"

/// `Workers` and `Batcher`. Their threads may wait for Python, so no join holds the GIL.
namespace tensorhop::python {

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

  WorkersVersion(const nb::list& command, const nb::dict& given)
      : objects{given["environment"], given["on_exit"], given["kept"]} {
    for (const nb::handle word : command) options.command.push_back(from_bytes(word));
    read_option(given, "count", options.count);
    read_option(given, "max_restarts", options.max_restarts);
    read_option(given, "start_timeout", options.start_timeout);
    read_option(given, "stop_timeout", options.stop_timeout);
    read_option(given, "call_timeout", options.call_timeout);
    read_option(given, "label", options.label);
  }

  WorkerOptions options;
  Objects objects;
};

class WorkersHandle {
 public:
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
    options.environment = [objects, wanted = !objects->environment.is_none()](std::size_t index) {
      return wanted ? ask_environment(objects->environment, index) : detail::Environment();
    };
    if (!objects->on_exit.is_none()) {
      options.on_exit = std::bind_front(report_exit, nb::handle(objects->on_exit));
    }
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
  return wait_for(timeout, [&](Deadline& slice) { return sleep_until_stopped(token, slice); });
}

/// Python stops a batcher before it drops it, so the destructor may have the GIL.
inline void start_batcher(Batcher* self, PoolHandle& handle, std::string_view service,
                          std::string_view model_service, const nb::dict& pad, const nb::list& trim,
                          const nb::dict& given) {
  BatchOptions options;
  read_option(given, "max_rows", options.max_rows);
  read_option(given, "max_elements", options.max_elements);
  read_option(given, "max_delay", options.max_delay);
  read_option(given, "max_queue", options.max_queue);
  read_option(given, "model_timeout", options.model_call.timeout);
  read_option(given, "model_retries", options.model_call.retries);
  read_option(given, "stop_timeout", options.stop_timeout);
  read_option(given, "cache_bytes", options.cache_bytes);
  read_option(given, "length_of", options.length_of);
  for (const auto [name, value] : pad) options.pad[from_str(name)] = nb::cast<double>(value);
  for (const nb::handle name : trim) options.trim.push_back(from_str(name));
  unlocked([&, pool = handle.get()] { new (self) Batcher(pool, service, model_service, options); });
}

inline void bind_hosts(Module& module) {
  Class<std::stop_source>(module, "StopSource")
      .def(nb::init<>())
      .def("request_stop", [](std::stop_source& self) { self.request_stop(); });
  Class<std::stop_token>(module, "StopToken")
      .def("stop_requested", [](const std::stop_token& self) { return self.stop_requested(); })
      .def("wait", wait_for_stop, "timeout"_a = nb::none());
  Class<WorkersVersion>(module, "WorkersVersion").def(nb::init<const nb::list&, const nb::dict&>());
  Class<WorkersHandle>(module, "Workers")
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

  Class<Batcher>(module, "Batcher")
      .def("__init__", start_batcher)
      .def("stats", [](Batcher& self) { return to_tuple(unlocked([&] { return self.stats(); })); })
      .def("cache_stats",
           [](Batcher& self) { return to_tuple(unlocked([&] { return self.cache_stats(); })); })
      .def("clear_cache", [](Batcher& self) { unlocked([&] { self.clear_cache(); }); })
      .def("wait",
           [](Batcher& self, Timeout timeout) {
             return wait_for(timeout, [&](const Wait& wait) { return self.try_wait(wait); });
           })
      .def("stop", [](Batcher& self) { unlocked([&] { self.stop(); }); });
}

}  // namespace tensorhop::python

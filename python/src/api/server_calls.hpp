#pragma once

#include "../arrays/messages.hpp"
#include "waiting.hpp"

/// `Call`.
namespace tensorhop::python {

template <template <class, class> class Of>
using AnyKinds =
    std::variant<Of<Tensor, Tensor>, Of<Tensor, Bundle>, Of<Bundle, Tensor>, Of<Bundle, Bundle>>;

class CallHandle {
 public:
  CallHandle(Pool pool, AnyKinds<Call> call) : pool_(std::move(pool)), call_(std::move(call)) {}

  /// Hands over the request, once.
  [[nodiscard]] nb::object request() {
    return std::visit([](auto& call) { return to_python(std::move(call.request())); }, call_);
  }

  /// A read-only view of the request, for a handler that may run more than once.
  [[nodiscard]] nb::object shared_request() {
    check_idle();
    if (inside().is_open()) inside().mark_begun(true);
    const auto share = [](auto& call) {
      detail::freeze(call.request());
      return to_python(call.request());
    };
    return std::visit(share, call_);
  }

  /// Gives what `handler()` returns, for a batch of `size` that this call is the first of.
  [[nodiscard]] nb::object run_batch(nb::handle handler, std::size_t size) {
    const detail::HandlerScope scope(inside().service());
    detail::count_batch(inside().service(), size);
    nb::object replies = python::call(handler);
    detail::check_reply_count(inside().service(), nb::len(replies), size);
    return replies;
  }

  void restart_timer() {
    if (!busy_ && inside().is_open()) inside().restart_timer();
  }

  [[nodiscard]] nb::dict parameters() {
    const auto convert = []<class T>(const T& value) -> nb::object {
      if constexpr (std::same_as<T, std::string>) {
        return to_str(value);
      } else {
        return nb::cast(value);
      }
    };
    nb::dict parameters;
    for (const auto& [name, value] : inside().annotations().parameters) {
      parameters[to_str(name)] = std::visit(convert, value);
    }
    return parameters;
  }

  [[nodiscard]] nb::object trace() { return to_str(inside().annotations().trace); }

  [[nodiscard]] std::stop_token stop_token() {
    if (!busy_) stop_ = inside().stop_token();
    return stop_;
  }

  /// Replies with what `handler` makes of the request, or streams the items of its generator.
  void run(nb::handle handler) {
    const detail::HandlerScope scope(inside().service());
    nb::object result = python::call(handler, request());
    if (PyGen_Check(result.ptr()) == 0) return reply(std::move(result));
    if (!inside().streaming()) {
      detail::fail(Errc::invalid_argument, {label(), ": its handler is a generator, and this ",
                                            "caller takes one reply. Call it with stream()."});
    }
    while (PyObject* item = run_python([&] { return PyIter_Next(result.ptr()); })) {
      write(nb::steal(item), std::nullopt);
    }
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    finish();
  }

  void reply(nb::object object) {
    Deadline never = Deadline::never();
    const auto reply = [&]<class Request, class Reply>(Call<Request, Reply>& call) {
      Outbound<Reply> outbound = from_python<Reply>(pool_, std::move(object), label(), never);
      const auto busy = become_busy();
      unlocked([&] { call.reply(std::move(outbound.message())); });
      outbound.sent();
    };
    try {
      const StoppedBy cancel([this] { return stop_token(); });
      std::visit(reply, call_);
    } catch (const Error& error) {
      if (error.code() != Errc::cancelled || !cancelled()) throw;
      abandon();
    }
  }

  /// Throws `timeout` where `reply` would wait for memory.
  void reply_at_once(nb::handle object) {
    if (!busy_ && inside().is_open() && cancelled()) return abandon();
    Deadline at_once(detail::over);
    const auto reply = [&]<class Request, class Reply>(Call<Request, Reply>& /*call*/) {
      Outbound<Reply> outbound = from_python<Reply>(pool_, nb::borrow(object), label(), at_once);
      check_idle();
      const bool done = !inside().expects_answer() ||
                        inside().try_reply(outbound.message(), at_once, detail::OnTimeout::give_up);
      if (done) outbound.sent();
      return done;
    };
    if (!std::visit(reply, call_)) detail::fail(Errc::timeout, {label(), ": no room to reply."});
  }

  /// Converts a reply or an item, for later. Throws `timeout` where that would wait for memory.
  [[nodiscard]] Draft draft(nb::handle object) {
    Deadline at_once(detail::over);
    const auto draft = [&]<class Request, class Reply>(Call<Request, Reply>& /*call*/) {
      return Draft{pool_, Outbound<Reply>(pool_, object, label(), at_once)};
    };
    return std::visit(draft, call_);
  }

  void write(nb::object object, Timeout timeout) {
    Deadline deadline(duration_of(timeout));
    const StoppedBy cancel([this] { return stop_token(); });
    const auto write = [&]<class Request, class Reply>(Call<Request, Reply>& /*call*/) {
      if (!busy_ && cancelled()) {  // The item would wait for room in vain.
        Reply nothing;
        return inside().write(nothing, deadline, detail::OnTimeout::give_up);
      }
      Outbound<Reply> item = from_python<Reply>(pool_, std::move(object), label(), deadline);
      const auto busy = become_busy();
      const bool written = wait_for(deadline, [&](Deadline& slice) {
        return inside().write(item.message(), slice, detail::OnTimeout::give_up);
      });
      if (written) item.sent();
      return written;
    };
    if (std::visit(write, call_)) return;
    detail::fail(Errc::timeout, {label(), ": no room for the item within ", deadline.timeout(),
                                 ". Read the stream faster, or raise its window or the timeout."});
  }

  void finish() {
    check_idle();
    std::visit([](auto& call) { call.finish(); }, call_);
  }

  void fail(int code, const nb::str& why) {
    check_idle();
    std::visit([&](auto& call) { call.fail(static_cast<Errc>(code), from_str(why)); }, call_);
  }

  void abandon() {
    check_idle();
    std::visit([](auto& call) { call.abandon(); }, call_);
  }

  [[nodiscard]] bool cancelled() {
    inside().check();
    return busy_ ? stop_.stop_requested() : inside().cancelled();
  }

  /// It waits on the call's stop token, so another thread may answer meanwhile.
  [[nodiscard]] bool wait_cancelled(Timeout timeout) {
    constexpr nanoseconds slice = std::chrono::milliseconds(100);
    Deadline deadline(duration_of(timeout));
    while (!cancelled()) {
      const nanoseconds left = deadline.left(detail::now());
      if (left == detail::over || (!busy_ && !inside().is_open())) return false;
      unlocked(
          [&, stop = stop_token()] { sleep_until_stopped(stop, Deadline(std::min(left, slice))); });
      attend_to_python();
    }
    return true;
  }

  [[nodiscard]] Timeout deadline() const {
    const auto time = std::visit([](const auto& call) { return call.deadline(); }, call_);
    if (!time) return std::nullopt;
    return seconds_of(time->time_since_epoch());
  }

  /// Ready when there is room, after a `write` that found none.
  [[nodiscard]] SourceRef room() { return {&while_open().room()}; }
  [[nodiscard]] SourceRef cancellation() { return {&while_open().cancellation()}; }

  [[nodiscard]] detail::ServerCall& inside() {
    return *std::visit([](auto& call) { return &detail::Access::inside(call); }, call_);
  }

 private:
  struct Rest {
    bool* busy;
    void operator()() const noexcept { *busy = false; }
  };

  [[nodiscard]] const std::string& label() { return inside().service().label(); }

  void check_idle() {
    inside().check();
    if (!busy_) return;
    detail::fail(Errc::invalid_argument,
                 {label(), ": another thread is answering this call. Answer it only once."});
  }

  [[nodiscard]] detail::ScopeExit<Rest> become_busy() {
    check_idle();
    busy_ = true;
    return detail::ScopeExit<Rest>(Rest{&busy_});
  }

  [[nodiscard]] detail::ServerCall& while_open() {
    check_idle();
    if (!inside().is_open()) detail::fail(Errc::closed, {label(), ": this call has ended."});
    return inside();
  }

  Pool pool_;
  AnyKinds<Call> call_;
  std::stop_token stop_;  // once somebody has waited for a cancel
  bool busy_ = false;     // A thread is answering without the GIL, which guards this flag.
};

inline void bind_server_calls(Module& module) {
  Class<CallHandle>(module, "Call")
      .def("request", &CallHandle::request)
      .def("shared_request", &CallHandle::shared_request)
      .def("run_batch", &CallHandle::run_batch)
      .def("restart_timer", &CallHandle::restart_timer)
      .def("parameters", &CallHandle::parameters)
      .def("trace", &CallHandle::trace)
      .def("stop_token", &CallHandle::stop_token)
      .def("run", &CallHandle::run)
      .def("reply", &CallHandle::reply, "reply"_a.none())
      .def("reply_at_once", &CallHandle::reply_at_once, "reply"_a.none())
      .def("draft", &CallHandle::draft, "reply"_a.none())
      .def("write", &CallHandle::write, "item"_a.none(), "timeout"_a.none())
      .def("finish", &CallHandle::finish)
      .def("fail", &CallHandle::fail)
      .def("abandon", &CallHandle::abandon)
      .def("cancelled", &CallHandle::cancelled)
      .def("wait_cancelled", &CallHandle::wait_cancelled)
      .def("deadline", &CallHandle::deadline)
      .def("streaming", [](CallHandle& self) { return self.inside().streaming(); })
      .def("level", [](CallHandle& self) { return self.inside().traits().level; })
      .def("affinity", [](CallHandle& self) { return self.inside().affinity(); })
      .def("room", &CallHandle::room)
      .def("cancellation", &CallHandle::cancellation);
}

}  // namespace tensorhop::python

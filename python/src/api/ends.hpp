#pragma once

#include "../arrays/messages.hpp"
#include "waiting.hpp"

/// The ends of channels and topics. Python has one class for those that send, and one for those
/// that receive.
namespace tensorhop::python {

template <template <class> class OfChannel, template <class> class OfTopic>
struct OpenEnd {
  Pool pool;
  std::variant<OfChannel<Tensor>, OfChannel<Bundle>, OfTopic<Tensor>, OfTopic<Bundle>> end;
  /// Between any value and a dict, on an end of `object`. It is never released.
  nb::handle convert{};
};
using SenderHandle = Closable<OpenEnd<Producer, Broadcaster>>;
using ReceiverHandle = Closable<OpenEnd<Consumer, Subscriber>>;

/// `kind` is "channel" or "topic".
template <template <class> class End, class Open>
void open_end(Closable<Open>* self, PoolHandle& handle, const char* kind, std::string_view name,
              bool is_dict, const auto& options) {
  const Pool pool = handle.get();
  auto opened = with_kind(is_dict, [&]<class T>(std::type_identity<T>) {
    const Unlocked scope;
    return std::make_shared<Open>(Open{pool, End<T>(pool, name, options)});
  });
  new (self) Closable<Open>(detail::label_for(kind, name), std::move(opened));
}

template <template <class> class End, class Handle>
void open_channel(Handle* self, PoolHandle& pool, std::string_view name, bool is_dict,
                  const nb::dict& given) {
  ChannelOptions options;
  read_option(given, "depth", options.depth);
  read_option(given, "producers", options.producers);
  read_option(given, "spin", options.spin);
  read_option(given, "temporary", options.temporary);
  open_end<End>(self, pool, "channel", name, is_dict, options);
}

inline void open_sender(SenderHandle* self, PoolHandle& pool, std::string_view name, bool is_dict,
                        bool is_topic, const nb::dict& given) {
  if (!is_topic) return open_channel<Producer>(self, pool, name, is_dict, given);
  BroadcastOptions options;
  read_option(given, "history", options.history);
  read_option(given, "broadcasters", options.broadcasters);
  open_end<Broadcaster>(self, pool, "topic", name, is_dict, options);
}

inline void open_receiver(ReceiverHandle* self, PoolHandle& pool, std::string_view name,
                          bool is_dict, bool is_topic, const nb::dict& given) {
  if (!is_topic) return open_channel<Consumer>(self, pool, name, is_dict, given);
  SubscribeOptions options;
  read_option(given, "depth", options.depth);
  if (from_str(given["when_full"]) == "drop_oldest") options.when_full = WhenFull::drop_oldest;
  open_end<Subscriber>(self, pool, "topic", name, is_dict, options);
}

/// Calls `work(end)`, which only some kinds of end suit.
template <class Result, class Work>
Result with_end(const auto& self, Work work) {
  const auto opened = self.get();
  const auto visit = [&](auto& end) -> Result {
    if constexpr (std::invocable<Work, decltype(end)>) {
      return work(end);
    } else {
      fail(Errc::invalid_argument, {self.label(), ": this kind of end cannot do that."});
    }
  };
  return std::visit(visit, opened->end);
}

/// The same as a method without arguments.
template <class Handle, class Result, class Work>
auto method_of(Work work) {
  return [work](const Handle& self) { return with_end<Result>(self, work); };
}

/// Why a send has run out of time, or would.
inline std::string no_room(const SenderHandle& self) {
  const auto culprit = [](const auto& end) -> std::string {
    if constexpr (requires { end.held_up_by(); }) return end.held_up_by();
    return {};
  };
  const std::string name = std::visit(culprit, self.get()->end);
  return name.empty() ? "Receive faster, or raise the depth or the timeout."
                      : "Its " + name + ": speed that one up, or let it drop its oldest.";
}

inline void send(const SenderHandle& self, nb::handle object, Timeout timeout) {
  const auto opened = self.get();
  Deadline deadline(duration_of(timeout));
  const auto send = [&]<template <class> class End, class T>(End<T>& sender) {
    const auto deliver = [&](auto& message) {  // One that is const is shared.
      const auto attempt = [&](const Wait& wait) {
        self.check();
        return sender.try_send(std::move(message), wait);
      };
      return attempt(Wait()) || wait_for(deadline, attempt);
    };
    return send_from_python<T>(opened->pool, object, self.label(), deadline, deliver);
  };
  if (std::visit(send, opened->end)) return;
  fail(Errc::timeout, {self.label(), ": no room for the message within ", deadline.timeout(), ". ",
                       no_room(self)});
}

inline void encode_and_send(const SenderHandle& self, nb::handle message, Timeout timeout) {
  const nb::handle encode = self.peek().convert;
  if (!encode) return send(self, message, timeout);
  send(self, call(encode, message), timeout);
}

inline nb::object receive(const ReceiverHandle& self, Timeout timeout) {
  const auto opened = self.get();
  Deadline deadline(duration_of(timeout));
  const auto receive = [&]<template <class> class End, class T>(End<T>& receiver) -> nb::object {
    std::optional<T> message;
    const bool answered = wait_for(deadline, [&](const Wait& wait) {
      self.check();
      message = receiver.try_receive(wait);
      return message || receiver.done();
    });
    if (answered) return message ? to_python(*std::move(message)) : nb::none();
    fail(Errc::timeout, {self.label(), ": no message within ", deadline.timeout(),
                         ". Check that its ", opened->end.index() < 2 ? "producer" : "broadcaster",
                         " is running, or raise the timeout."});
  };
  return std::visit(receive, opened->end);
}

inline nb::object receive_and_decode(const ReceiverHandle& self, Timeout timeout) {
  const nb::handle decode = self.peek().convert;
  nb::object message = receive(self, timeout);
  return decode && !message.is_none() ? call(decode, message) : message;
}

inline bool wait_for_subscribers(const SenderHandle& self, std::size_t count, Timeout timeout) {
  return with_end<bool>(self, [&]<class T>(Broadcaster<T>& end) {
    return wait_for(timeout, [&](const Wait& wait) {
      self.check();
      return end.try_wait_for_subscribers(count, wait);
    });
  });
}

/// Is ready once a broadcaster has a number of subscribers.
class Audience final : public detail::Source {
 public:
  Audience(std::shared_ptr<detail::BroadcastingEnd> end, std::size_t count) noexcept
      : end_(std::move(end)), count_(count) {}
  ~Audience() { leave_selectors(); }

  [[nodiscard]] detail::Attachment& pool() const noexcept override { return end_->pool(); }
  [[nodiscard]] bool is_ready() override { return end_->has_subscribers(count_); }
  void watch(detail::Watch watch) override { end_->watch(watch); }
  void unwatch(detail::Watch watch) noexcept override { end_->unwatch(watch); }

 private:
  std::shared_ptr<detail::BroadcastingEnd> end_;
  std::size_t count_;
};

inline SourceRef audience(const SenderHandle& self, std::size_t count) {
  return with_end<SourceRef>(self, [&]<class T>(Broadcaster<T>& end) {
    const auto made = std::make_shared<Audience>(
        std::shared_ptr<detail::BroadcastingEnd>(self.get(), &detail::Access::source(end)), count);
    return SourceRef{made.get(), made};
  });
}

template <class Handle>
Class<Handle> bind_end(Module& module, const char* name) {
  return Class<Handle>(module, name)
      .def("_detach", &Handle::close)
      .def("_convert_with", [](const Handle& self,
                               nb::handle function) { self.peek().convert = function.inc_ref(); })
      .def_prop_ro("closed", &Handle::closed)
      .def_prop_ro("_label", [](const Handle& self) { return to_str(self.label()); })
      .def("_source",
           [](const Handle& self) {
             return with_end<SourceRef>(self, [&](auto& end) {
               return SourceRef{&detail::Access::source(end), self.get()};
             });
           })
      .def("_state", [](const Handle& self) {
        return with_end<std::string>(self, [](auto& end) {
          if constexpr (requires { end.size(); }) {
            return detail::join({end.size(), " queued"});
          } else {
            return detail::join({end.subscribers(), " subscribed"});
          }
        });
      });
}

inline void bind_senders(Module& module) {
  using Self = SenderHandle;
  bind_end<SenderHandle>(module, "Sender")
      .def("__init__", open_sender)
      .def("send", encode_and_send, "message"_a.none(), "timeout"_a = nb::none(),
           "Waits for room. An array in the pool is shared, and so becomes read-only, unless it "
           "is handed over with move().")
      .def("_send", send, "message"_a.none(), "timeout"_a.none())
      .def("_no_room", no_room)
      .def("_close", method_of<Self, void>([](auto& end) { end.close(); }))
      .def("_mark_failed",
           method_of<Self, void>([](auto& end) { detail::Access::source(end).mark_failed(); }))
      .def("_size",
           method_of<Self, std::size_t>([]<class T>(Producer<T>& end) { return end.size(); }))
      .def("_expect_replacement",
           method_of<Self, void>([]<class T>(Producer<T>& end) { end.expect_replacement(); }))
      .def("_subscribers", method_of<Self, std::size_t>(
                               []<class T>(Broadcaster<T>& end) { return end.subscribers(); }))
      .def("_wait_for_subscribers", wait_for_subscribers)
      .def("_audience", audience);
}

inline void bind_receivers(Module& module) {
  using Self = ReceiverHandle;
  bind_end<ReceiverHandle>(module, "Receiver")
      .def("__init__", open_receiver)
      .def("receive", receive_and_decode, "timeout"_a = nb::none(),
           "Waits for a message. Returns None at the clean end of the stream.\n\n"
           "Raises PeerLostError once all is received, if the senders left without closing.")
      .def("_receive", receive)
      .def("done", method_of<Self, bool>([](auto& end) { return end.done(); }))
      .def("size", method_of<Self, std::size_t>([](auto& end) { return end.size(); }))
      .def("expect_replacement", method_of<Self, void>([](auto& end) { end.expect_replacement(); }))
      .def("_missed", method_of<Self, std::uint64_t>(
                          []<class T>(Subscriber<T>& end) { return end.missed(); }));
}

}  // namespace tensorhop::python

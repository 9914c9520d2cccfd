#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <iterator>
#include <optional>
#include <tensorhop/detail/client/client_call.hpp>

namespace tensorhop {

/// The replies to one call, in the order of their writing. After them comes the end or the call's
/// error, once. It is an input range, and may outlive its `Client`. Dropping it cancels the call.
template <class Reply>
class Stream {
 public:
  /// The input iterator of a stream. Comparing it or reading it waits for the next item.
  class Iterator {
   public:
    using value_type = Reply;
    using difference_type = std::ptrdiff_t;

    /// Makes an iterator of no stream, or one that stands at a stream's next item.
    Iterator() noexcept = default;
    explicit Iterator(Stream& stream) noexcept : stream_(&stream) {}

    Reply& operator*() const {
      if (auto& item = stream_->current()) return *item;
      detail::fail(Errc::invalid_argument, {"this stream has ended. Stop at its end()."});
    }
    Reply* operator->() const { return &**this; }
    Iterator& operator++() {
      stream_->current().reset();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const { return !stream_->current(); }

   private:
    Stream* stream_ = nullptr;
  };

  /// Stands for no call, like a stream that has been moved from.
  Stream() noexcept = default;

  /// Waits for the next item. Empty at the end. It throws what `Future::get` would, and is `done()`
  /// after that.
  [[nodiscard]] Received<Reply> receive() { return try_receive(Wait::unlimited()); }

  /// Like `receive`, but also empty if the wait ends first, which leaves the call running.
  [[nodiscard]] Received<Reply> try_receive(const Wait& wait = {}) {
    detail::ClientCall& call = detail::checked(call_);
    detail::Deadline deadline(wait);
    if (deadline.stopped()) return std::nullopt;
    if (current_) return std::exchange(current_, std::nullopt);
    return call.template next<Reply>(deadline);
  }

  /// Whether it has given its last item, its end or its error.
  [[nodiscard]] bool done() const { return detail::checked(call_).has_ended() && !current_; }

  /// Drops the unread items, and stops the handler. It never waits, and any thread may call it.
  void cancel() { detail::checked(call_).cancel(); }

  /// An item is received when the loop first asks for it, and taken when the loop moves on.
  [[nodiscard]] Iterator begin() noexcept { return Iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const noexcept { return {}; }

 private:
  friend struct detail::Access;

  explicit Stream(detail::CallPointer call) noexcept : call_(std::move(call)) {}

  [[nodiscard]] detail::Source& source() const { return detail::checked(call_); }

  Received<Reply>& current() {
    if (!current_) current_ = receive();
    return current_;
  }

  detail::CallPointer call_;
  Received<Reply> current_;  // the one that an iterator stands at
};

}  // namespace tensorhop

#endif  // C++20

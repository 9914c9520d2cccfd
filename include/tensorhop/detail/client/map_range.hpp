#pragma once

#include <deque>
#include <iterator>
#include <tensorhop/detail/client/client_call.hpp>
#include <unordered_map>

namespace tensorhop::detail {

/// The calls of one map that are in flight, in the order of their input or of their answers.
class Window {
 public:
  struct Item {
    std::size_t index = 0;
    CallPointer call;
    std::exception_ptr error;  // if it could not be submitted
  };

  Window(std::shared_ptr<Caller> caller, bool ordered);

  [[nodiscard]] Attachment& pool() const noexcept { return caller_->pool(); }
  [[nodiscard]] const std::shared_ptr<Caller>& caller() const noexcept { return caller_; }
  [[nodiscard]] std::size_t size() const noexcept { return in_order_.size() + watched_.size(); }

  /// Whether to submit another before taking one. A `limit` of 0 follows what the servers can take.
  [[nodiscard]] bool wants_more(std::size_t limit);

  void add(Item item);

  /// Waits until the next item has its answer. The window is not empty.
  bool wait(Deadline& deadline);

  /// The calls whose answer would end that wait, after one that has run out of time.
  [[nodiscard]] std::vector<ClientCall*> awaited() const;

  /// The next item. The window is not empty.
  [[nodiscard]] Item take();

 private:
  /// Returns false if no item is next by the deadline.
  bool line_up_answered(Deadline& deadline);

  std::shared_ptr<Caller> caller_;
  std::optional<Selector> selector_;  // if the order is that of the answers
  std::vector<std::uint64_t> answered_;
  std::deque<Item> in_order_;
  std::unordered_map<std::size_t, Item> watched_;
};

[[noreturn, gnu::cold]] void fail_item(std::size_t index, const std::exception_ptr& error);

/// The lazy, single-pass range that `map` and `map_unordered` return. `Input` is a reference unless
/// the range owns its input.
template <class Request, class Reply, class Input, bool Ordered>
class MapRange {
  class State;

 public:
  using Value = std::conditional_t<Ordered, Reply, std::pair<std::size_t, Reply>>;

  class Iterator {
   public:
    using value_type = Value;
    using difference_type = std::ptrdiff_t;

    Iterator() noexcept = default;
    explicit Iterator(State& state) noexcept : state_(&state) {}

    Value& operator*() const { return state_->current(); }
    Value* operator->() const { return &state_->current(); }
    Iterator& operator++() {
      state_->skip();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const { return !state_->has_current(); }

   private:
    State* state_ = nullptr;
  };

  MapRange(std::shared_ptr<Caller> caller, Input&& input, MapOptions options)
      : state_(new State(std::move(caller), std::forward<Input>(input), std::move(options))) {}

  [[nodiscard]] Iterator begin() const { return Iterator(checked(state_)); }
  [[nodiscard]] std::default_sentinel_t end() const noexcept { return {}; }

 private:
  class State {
   public:
    State(std::shared_ptr<Caller> caller, Input&& input, MapOptions options)
        : input_(std::forward<Input>(input)),
          options_(std::move(options)),
          window_(std::move(caller), Ordered) {}

    [[nodiscard]] Attachment& pool() const noexcept { return window_.pool(); }

    /// Reads ahead if there is no current item. All reading happens here, so that leaving a loop
    /// early reads no more input.
    bool has_current() {
      pool().birthplace.check();
      if (value_ || error_) return true;
      while (window_.wants_more(options_.window) && submit_next()) {
      }
      if (window_.size() == 0) {
        if (input_error_) std::rethrow_exception(std::exchange(input_error_, nullptr));
        return false;
      }
      unpack(window_.take());
      return true;
    }

    Value& current() {
      if (!has_current()) fail(Errc::invalid_argument, {"this map has ended. Stop at its end()."});
      if (!value_) fail_item(index_, error_);
      return *value_;
    }

    void skip() {
      static_cast<void>(has_current());
      value_.reset();
      error_ = nullptr;
    }

   private:
    /// What the input throws comes after the replies to all that was read before.
    bool read_next() {
      if (next_ || ended_) return !ended_;
      try {
        if (position_) {
          ++*position_;
        } else {
          position_.emplace(std::ranges::begin(input_));
        }
        if (*position_ != std::ranges::end(input_)) read_item();
      } catch (...) {
        input_error_ = std::current_exception();
      }
      ended_ = !next_;
      return !ended_;
    }

    /// The items of a container that the map owns are handed over, since nobody else has them.
    void read_item() {
      if constexpr (requires {
                      requires !std::is_reference_v<Input>;
                      input_.clear();
                    }) {
        next_.emplace(std::ranges::iter_move(*position_));
      } else {
        next_.emplace(**position_);
      }
    }

    /// While the service's queue is full, it waits only if it has no reply to wait for instead.
    bool submit_next() {
      if (!read_next()) return false;
      const bool idle = window_.size() == 0;
      CallOptions call = options_.call;
      const Wait wait(idle ? call.timeout.value_or(nanoseconds::max()) : over, options_.call.stop);
      if (Deadline deadline(wait); !window_.caller()->wait_for_room(deadline)) {
        if (!idle) return false;
        call.timeout = over;  // The item fails without being queued.
      }
      const ScopeExit done([this] { next_.reset(); });
      Window::Item item{submitted_++, nullptr, nullptr};
      try {
        item.call = make_call(window_.caller(), *next_, call, {.patient = true});
      } catch (const Error&) {
        item.error = std::current_exception();
      }
      window_.add(std::move(item));
      return true;
    }

    void unpack(Window::Item item) {
      index_ = item.index;
      error_ = item.error;
      if (error_) return;
      try {
        if constexpr (Ordered) {
          value_.emplace(item.call->template get<Reply>());
        } else {
          value_.emplace(index_, item.call->template get<Reply>());
        }
      } catch (const Error&) {
        error_ = std::current_exception();
      }
    }

    Input input_;
    MapOptions options_;
    Window window_;
    std::optional<decltype(std::ranges::begin(std::declval<Input&>()))> position_;
    std::optional<Request> next_;  // It has been read, and is not yet submitted.
    std::size_t submitted_ = 0;
    bool ended_ = false;
    std::exception_ptr input_error_;

    std::size_t index_ = 0;
    std::optional<Value> value_;
    std::exception_ptr error_;
  };

  std::unique_ptr<State, DeleteUnlessInherited> state_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/client/map_range_cold.ipp>
#endif

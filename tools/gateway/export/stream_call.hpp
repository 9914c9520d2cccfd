#pragma once

#include <list>
#include <set>

#include "export/rpc.hpp"

namespace tensorhop::gateway {

/// Handles `ModelStreamInfer`. Each request on it is a stream in the pool. A request's failure is a
/// response too, and the others go on.
///
/// Clients match responses to requests by position. So a request's responses are held until its
/// *turn*: when the earlier requests of its sequence have ended, and, unless its handler streams,
/// when those of its model have ended or begun to stream.
///
/// While the client leaves responses unread, no request is read and no handler gets past its
/// window. A request's first item is taken even then, so a plain reply never waits in the pool.
class StreamCall : public std::enable_shared_from_this<StreamCall> {
 public:
  explicit StreamCall(std::shared_ptr<Rpc> rpc) : rpc_(std::move(rpc)) {}

  void start() {
    rpc_->on_over = [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->let_go();
    };
    advance();
  }

 private:
  static constexpr std::size_t backlog_bytes = mib;
  static constexpr std::size_t backlog_messages = 64;

  struct Request {
    Outline outline;
    Budget::Charge place, in_pool;
    Stream<Bundle> items;
    std::uint64_t watch = 0;
    std::vector<Outgoing> held;
    bool streams = false;  // Its handler has written an item that was not its last.
    bool has_turn = false;
    bool has_ended = false;
  };
  using Position = std::list<Request>::iterator;

  [[nodiscard]] bool has_backlog() const {
    return unsent_bytes_ >= backlog_bytes || outbox_.size() >= backlog_messages;
  }

  /// Whether the responses that wait for an earlier one take much of what the client may have.
  [[nodiscard]] bool holds_much() const {
    std::size_t bytes = 0;
    for (const Request& request : requests_) {
      for (const Outgoing& response : request.held) bytes += response.message.Length();
    }
    return bytes != 0 && bytes >= rpc_->exports.options.max_memory / 16;
  }

  /// Starts whatever can start. Every callback ends with this.
  void advance() {
    if (rpc_->over || finished_) return;
    do {
      if (std::exchange(turns_may_change_, false)) give_turns();
      if (!has_backlog()) resume();
    } while (turns_may_change_);
    if (!writing_ && !outbox_.empty()) write();
    const bool has_room = !has_backlog() && requests_.size() < max_stream_calls;
    if (!arrival_ && !read_all_ && has_room && !holds_much()) read();
    if (read_all_ && requests_.empty() && outbox_.empty()) {
      finished_ = true;
      rpc_->stream.Finish(grpc::Status::OK, rpc_->loop.then([rpc = rpc_](bool) {}));
    }
  }

  /// Posts what is held of each request whose turn has come, and forgets those that have ended.
  void give_turns() {
    std::set<std::string_view> owed;  // the models that may yet give an earlier plain reply
    std::set<std::pair<std::string_view, std::uint64_t>> sequences;
    for (auto next = requests_.begin(); next != requests_.end();) {
      const Position request = next++;
      const std::string& model = request->outline.model;
      const std::optional<std::uint64_t> key = request->outline.options.affinity;
      const bool is_due = (request->streams || request->has_ended) &&
                          (request->streams || !owed.contains(model)) &&
                          !(key && sequences.contains({model, *key}));
      if (is_due && !std::exchange(request->has_turn, true)) {
        for (Outgoing& response : std::exchange(request->held, {})) post(std::move(response));
        if (!request->has_ended) paused_.push_back(request);
      }
      if (is_due && request->has_ended) {
        requests_.erase(request);
        continue;
      }
      if (key) sequences.emplace(model, *key);
      if (!request->streams) owed.insert(model);
    }
  }

  /// One request at a time is on its way into the pool, which keeps them in order.
  void read() {
    rpc_->stream.Read(&arrival_.emplace().message,
                      rpc_->loop.then([self = shared_from_this()](bool ok) {
                        self->read_all_ = !ok;
                        if (ok && !self->rpc_->over) self->admit();
                        self->advance();
                      }));
  }

  void admit() {
    const Outline& outline = arrival_->outline;
    const Model* model = nullptr;
    try {
      rpc_->parse(*arrival_);
      model = &rpc_->exports.catalog.find(outline.model, outline.version);
      admitted_.place = rpc_->charge(Budget::calls, 1);
      admitted_.in_pool = rpc_->charge(Budget::request_bytes, outline.pool_bytes);
    } catch (const std::exception& error) {
      arrival_->failure = Failure::of(error);
      return submit(nullptr);
    }
    rpc_->exports.intake.unpack(rpc_->loop, *arrival_, [self = shared_from_this(), model] {
      if (!self->rpc_->over) self->submit(model);
      self->advance();
    });
  }

  void submit(const Model* model) {
    keep_to_sequence(arrival_->outline);
    const auto request = requests_.insert(requests_.end(), std::exchange(admitted_, {}));
    request->outline = std::move(arrival_->outline);
    request->outline.tensors = {};
    Bundle tensors = std::move(arrival_->bundle);
    const std::optional<Failure> failure = std::move(arrival_->failure);
    arrival_.reset();
    if (failure) return fail(request, *failure);
    try {
      request->items = model->stream(std::move(tensors), rpc_->options_for(request->outline));
      watch(request);
    } catch (const std::exception& error) {
      fail(request, Failure::of(error));
    }
  }

  /// The pool keeps a key's calls in order only within a priority.
  void keep_to_sequence(Outline& later) const {
    if (!later.options.affinity) return;
    const auto earlier = std::ranges::find_if(requests_, [&](const Request& request) {
      return !request.has_ended && request.outline.options.affinity == later.options.affinity &&
             request.outline.model == later.model;
    });
    if (earlier != requests_.end()) later.options.priority = earlier->outline.options.priority;
  }

  void watch(Position request) {
    request->watch = rpc_->loop.watch(request->items, [self = shared_from_this(), request] {
      try {
        self->receive(request);
      } catch (const std::exception& error) {
        self->fail(request, Failure::of(error));
      }
      self->advance();
    });
  }

  void resume() {
    for (const Position request : std::exchange(paused_, {})) {
      try {
        watch(request);
      } catch (const std::exception& error) {
        fail(request, Failure::of(error));
      }
    }
  }

  void receive(Position request) {
    const Outline& outline = request->outline;
    const auto head = [&](bool is_final) { return head_for(outline, is_final); };
    while (!request->streams || (request->has_turn && !has_backlog())) {
      std::optional<Bundle> item = request->items.try_receive();
      const bool done = request->items.done();
      if (!item && !done) return;
      // A final response without tensors would be taken for the mere end.
      const bool is_last = item && done && !item->empty();
      if (item) add(request, rpc_->respond(outline, head(is_last), *std::move(item), true));
      if (done) {
        if (!is_last && outline.wants_empty_final) add(request, ending(head(true), ""));
        return end(request);
      }
      if (!std::exchange(request->streams, true)) turns_may_change_ = true;
    }
    rpc_->loop.unwatch(request->watch);
    if (request->has_turn) paused_.push_back(request);
  }

  static inference::ModelInferResponse head_for(const Outline& request, bool is_final) {
    auto head = Rpc::head_for(request);
    (*head.mutable_parameters())["triton_final_response"].set_bool_param(is_final);
    return head;
  }

  void fail(Position request, const Failure& failure) {
    auto head = head_for(request->outline, true);
    (*head.mutable_parameters())[label_key].set_string_param(failure.label());
    add(request, ending(std::move(head), for_client(failure, request->outline).message()));
    end(request);
  }

  /// It is not charged for, since it must not be refused. Each request has one at most.
  static Outgoing ending(inference::ModelInferResponse head, const std::string& error) {
    inference::ModelStreamInferResponse response;
    response.set_error_message(error);
    *response.mutable_infer_response() = std::move(head);
    return {to_buffer(response), {}};
  }

  void add(Position request, Outgoing response) {
    request->has_turn ? post(std::move(response)) : request->held.push_back(std::move(response));
  }

  void post(Outgoing response) {
    unsent_bytes_ += response.message.Length();
    outbox_.push_back(std::move(response));
  }

  /// Dropping a stream cancels its call.
  void end(Position request) {
    rpc_->loop.unwatch(request->watch);
    request->items = {};
    request->in_pool = {};
    request->has_ended = true;
    turns_may_change_ = true;
  }

  void write() {
    writing_ = true;
    rpc_->waits_for_client_since = Rpc::Clock::now();
    const grpc::ByteBuffer& message = outbox_.front().message;
    rpc_->stream.Write(
        message, rpc_->loop.then([self = shared_from_this(), size = message.Length()](bool ok) {
          self->rpc_->waits_for_client_since.reset();
          if (!ok) return self->rpc_->context.TryCancel();
          self->writing_ = false;
          self->unsent_bytes_ -= size;
          self->outbox_.pop_front();
          self->advance();
        }));
  }

  void let_go() {
    if (arrival_) arrival_->abandon();
    paused_.clear();
    for (Request& request : requests_) rpc_->loop.unwatch(request.watch);
    requests_.clear();
  }

  std::shared_ptr<Rpc> rpc_;
  std::optional<Arrival> arrival_;
  Request admitted_;  // the charges for `arrival_`
  std::list<Request> requests_;
  std::vector<Position> paused_;
  std::deque<Outgoing> outbox_;
  std::size_t unsent_bytes_ = 0;
  bool turns_may_change_ = false;
  bool writing_ = false;
  bool read_all_ = false;
  bool finished_ = false;
};

}  // namespace tensorhop::gateway

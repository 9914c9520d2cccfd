#pragma once

#include <list>

#include "export/rpc.hpp"

namespace tensorhop::gateway {

/// Handles `ModelStreamInfer`. Each request on it is a stream in the pool, and their responses
/// interleave. A request's failure is a response too, and the others go on.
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
    bool has_begun = false;
  };
  using Position = std::list<Request>::iterator;

  [[nodiscard]] bool has_backlog() const {
    return unsent_bytes_ >= backlog_bytes || outbox_.size() >= backlog_messages;
  }

  /// Starts whatever can start. Every callback ends with this.
  void advance() {
    if (rpc_->over || finished_) return;
    if (!has_backlog()) resume();
    if (!writing_ && !outbox_.empty()) write();
    if (!arrival_ && !read_all_ && !has_backlog() && requests_.size() < max_stream_calls) read();
    if (read_all_ && requests_.empty() && outbox_.empty()) {
      finished_ = true;
      rpc_->stream.Finish(grpc::Status::OK, rpc_->loop.then([rpc = rpc_](bool) {}));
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
      Parser::parse(arrival_->message, MessageKind::request, arrival_->outline);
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
    while (!request->has_begun || !has_backlog()) {
      std::optional<Bundle> item = request->items.try_receive();
      const bool done = request->items.done();
      if (!item && !done) return;
      // A final response without tensors would be taken for the mere end.
      const bool is_last = item && done && !item->empty();
      if (item) post(rpc_->respond(outline, head(is_last), *std::move(item), true));
      request->has_begun = true;
      if (!done) continue;
      if (!is_last && outline.wants_empty_final) post_end(head(true), "");
      return end(request);
    }
    rpc_->loop.unwatch(request->watch);
    paused_.push_back(request);
  }

  static inference::ModelInferResponse head_for(const Outline& request, bool is_final) {
    auto head = Rpc::head_for(request);
    (*head.mutable_parameters())["triton_final_response"].set_bool_param(is_final);
    return head;
  }

  void fail(Position request, const Failure& failure) {
    auto head = head_for(request->outline, true);
    (*head.mutable_parameters())[label_key].set_string_param(failure.label());
    post_end(std::move(head), failure.message());
    end(request);
  }

  /// It is not charged for, since it must not be refused. Each request has one at most.
  void post_end(inference::ModelInferResponse head, const std::string& error) {
    inference::ModelStreamInferResponse response;
    response.set_error_message(error);
    *response.mutable_infer_response() = std::move(head);
    post({to_buffer(response), {}});
  }

  void post(Outgoing response) {
    unsent_bytes_ += response.message.Length();
    outbox_.push_back(std::move(response));
  }

  void end(Position request) {
    rpc_->loop.unwatch(request->watch);
    requests_.erase(request);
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

  /// Dropping a stream cancels its call.
  void let_go() {
    if (arrival_) arrival_->abandon();
    paused_.clear();
    while (!requests_.empty()) end(requests_.begin());
  }

  std::shared_ptr<Rpc> rpc_;
  std::optional<Arrival> arrival_;
  Request admitted_;  // the charges for `arrival_`
  std::list<Request> requests_;
  std::vector<Position> paused_;
  std::deque<Outgoing> outbox_;
  std::size_t unsent_bytes_ = 0;
  bool writing_ = false;
  bool read_all_ = false;
  bool finished_ = false;
};

}  // namespace tensorhop::gateway

#pragma once

#include <tensorhop/server.hpp>

#include "import/remotes.hpp"
#include "net/intake.hpp"

namespace tensorhop::gateway {

/// What all of an importer's calls share.
struct Imports {
  Imports(const Pool& own, const Options& given)
      : pool(own), options(given), dialer(options), intake(pool), loop(pool, queue) {}

  const Pool pool;
  const Options options;
  const Dialer dialer;
  const Lender lender{SIZE_MAX};  // A request is in the pool until its call ends in any case.
  Intake intake;
  grpc::CompletionQueue queue;
  Loop loop;
};

/// Carries one call from the pool to another machine, and its answers back.
class RemoteCall : public std::enable_shared_from_this<RemoteCall> {
 public:
  /// `on_end` runs once, on the loop, and learns whether the machine was lost.
  RemoteCall(Imports& imports, const std::string& model, Call<Bundle, Bundle> call,
             std::function<void(bool)> on_end)
      : imports_(imports), model_(model), call_(std::move(call)), on_end_(std::move(on_end)) {}

  /// `on_end` never runs before this returns.
  void start(const Channel& channel) {
    try {
      if (!channel) refuse(Errc::peer_lost, "it has no address.");
      if (call_->cancelled()) refuse(Errc::cancelled, "its caller has gone.");
      request_ = Writer(imports_.lender, imports_.options.max_message)
                     .request(head(), std::exchange(call_->request(), {}));
      on_cancel_.emplace(call_->stop_token(), [this] { context_.TryCancel(); });
    } catch (const std::exception& error) {
      failure_ = Failure::of(error);
      return imports_.loop.after({}, [self = shared_from_this()] { self->end(); });
    }
    if (const auto deadline = call_->deadline()) {
      context_.set_deadline(std::chrono::system_clock::now() +
                            (*deadline - std::chrono::steady_clock::now()));
    }
    grpc::GenericStub stub(channel);
    call_->streaming() ? start_stream(stub) : start_unary(stub);
  }

  /// Ends the call soon, as if its machine had died.
  void give_up() {
    given_up_ = true;
    reply_.abandon();
    context_.TryCancel();
  }

 private:
  static constexpr std::chrono::microseconds first_pause{500};
  static constexpr std::chrono::microseconds longest_pause{20'000};

  [[nodiscard]] inference::ModelInferRequest head() const {
    inference::ModelInferRequest head;
    head.set_model_name(model_);
    auto& parameters = *head.mutable_parameters();
    if (const Priority priority = call_->priority(); priority != Priority::normal) {
      parameters["priority"].set_int64_param(priority == Priority::high ? 1 : 3);
    }
    if (const auto key = call_->affinity(); key == 0U) {
      parameters["sequence_id"].set_string_param("0");  // The integer 0 means no sequence.
    } else if (key) {
      parameters["sequence_id"].set_int64_param(static_cast<std::int64_t>(*key));
    }
    return head;
  }

  /// A tag that goes on with a member function. An operation of a stream that fails leads to its
  /// status.
  void* then(void (RemoteCall::*next)()) {
    return imports_.loop.then([self = shared_from_this(), next](bool ok) {
      ok ? (self.get()->*next)() : self->finish_stream();
    });
  }

  /// Brings the parsed reply into the pool. A failure is left in `failure_`.
  void unpack(void (RemoteCall::*next)()) {
    imports_.intake.unpack(imports_.loop, reply_, [self = shared_from_this(), next] {
      self->failure_ = self->reply_.failure;
      (self.get()->*next)();
    });
  }

  template <class Step>
  bool succeeds(Step step) {
    try {
      if (!failure_) step();
    } catch (const std::exception& error) {
      failure_ = Failure::of(error);
    }
    return !failure_;
  }

  void start_unary(grpc::GenericStub& stub) {
    static const std::string method = text(method_prefix, "ModelInfer");
    unary_ = stub.PrepareUnaryCall(&context_, method, request_, imports_.loop.queue());
    unary_->StartCall();
    unary_->Finish(&reply_.message, &status_, then(&RemoteCall::take_reply));
    request_.Clear();
  }

  void take_reply() {
    const auto parse = [&] {
      Parser::parse(reply_.message, MessageKind::response, reply_.outline);
    };
    if (status_.ok() && !reply_.message.Valid()) failure_ = {Errc::remote, "it sent no response."};
    status_.ok() && succeeds(parse) ? unpack(&RemoteCall::end) : end();
  }

  void start_stream(grpc::GenericStub& stub) {
    static const std::string method = text(method_prefix, "ModelStreamInfer");
    stream_ = stub.PrepareCall(&context_, method, imports_.loop.queue());
    stream_->StartCall(then(&RemoteCall::write_request));
  }

  void write_request() {
    stream_->WriteLast(request_, {}, then(&RemoteCall::read_item));
    request_.Clear();
  }

  void read_item() {
    reply_ = {};
    stream_->Read(&reply_.message, then(&RemoteCall::take_item));
  }

  void take_item() {
    Outline& item = reply_.outline;
    if (!succeeds([&] { Parser::parse(reply_.message, MessageKind::stream_response, item); })) {
      return finish_stream();
    }
    if (!item.error.empty()) {
      failure_ = Failure::labelled(item.label, item.error);
      return finish_stream();
    }
    pause_ = first_pause;
    if (!item.is_final) return unpack(&RemoteCall::write_item);
    item.tensors.empty() ? finish_stream() : unpack(&RemoteCall::finish_stream);
  }

  /// While the caller's window is full nothing more is read, which holds the remote handler back.
  void write_item() {
    bool written = false;
    const auto write = [&] { written = call_->try_write(std::move(reply_.bundle)); };
    if (given_up_ || !succeeds(write)) return finish_stream();
    if (written) return read_item();
    imports_.loop.after(pause_, [self = shared_from_this()] { self->write_item(); });
    pause_ = std::min(2 * pause_, longest_pause);
  }

  /// After a final response the status no longer matters.
  void finish_stream() {
    if (failure_ || reply_.outline.is_final) context_.TryCancel();
    stream_->Finish(&status_, then(&RemoteCall::end));
  }

  void end() {
    on_cancel_.reset();
    if (given_up_) failure_ = {Errc::peer_lost, "the gateway has stopped.", true};
    if (!failure_ && !status_.ok() && !reply_.outline.is_final) failure_ = failure_in_status();
    const bool has_reply = !stream_ || !reply_.bundle.empty();
    succeeds([&] { has_reply ? call_->reply(std::move(reply_.bundle)) : call_->finish(); });
    const bool lost = failure_ && failure_->lost && !call_->cancelled();
    try {
      if (lost) {
        call_->abandon();
      } else if (failure_) {
        call_->fail(failure_->code, text("remote model \"", model_, "\": ", failure_->why));
      }
    } catch (const Error& error) {  // Dropping the call then fails it.
      report(error.what());
    }
    call_.reset();
    std::exchange(on_end_, nullptr)(lost);
  }

  [[nodiscard]] Failure failure_in_status() const {
    const auto& trailers = context_.GetServerTrailingMetadata();
    const auto label = trailers.find(label_key);
    if (label == trailers.end()) return Failure::of(status_);
    return Failure::labelled({label->second.data(), label->second.size()}, status_.error_message());
  }

  Imports& imports_;
  const std::string& model_;
  std::optional<Call<Bundle, Bundle>> call_;
  std::function<void(bool)> on_end_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> unary_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel_;
  grpc::ByteBuffer request_;
  Arrival reply_;
  grpc::Status status_;
  std::optional<Failure> failure_;
  std::chrono::microseconds pause_{};
  bool given_up_ = false;
};

}  // namespace tensorhop::gateway

#pragma once

#include <random>
#include <tensorhop/server.hpp>

#include "net/budget.hpp"
#include "net/intake.hpp"
#include "options.hpp"
#include "protocol/writer.hpp"

namespace tensorhop::gateway {

/// What all of an importer's calls share.
struct Imports {
  Imports(const Pool& own, const Options& given)
      : pool(own), options(given), intake(pool), loop(pool, queue) {}

  const Pool pool;
  const Options options;
  const Lender lender{SIZE_MAX};  // A request is in the pool until its call ends in any case.
  Budget budget{{{{}, {}, {}, Budget::for_arrivals(options.max_memory)}}};
  Intake intake;
  Threads threads{SIZE_MAX};  // for calls over HTTP, which `--max-calls` bounds
  grpc::CompletionQueue queue;
  Loop loop;
};

/// What a call's end means for its key.
enum class Ending { answered, failed, sequence_over, lost };

/// A call from the pool, and how to send it.
struct Errand {
  Call<Bundle, Bundle> call;
  const RemoteModel& model;
  /// The model takes only sequences, and this key has none open there.
  bool opens_sequence = false;
  /// Takes out of a reply what the service must not give. It runs on the loop.
  std::function<void(Bundle&)> fit;
  /// It runs once, on the loop.
  std::function<void(Ending)> on_end;
};

/// Carries one call from the pool to another machine, and its answers back. This is the pool's side
/// of that, and by itself stands for a call that has nowhere to go.
class RemoteCall : public std::enable_shared_from_this<RemoteCall> {
 public:
  RemoteCall(Imports& imports, Errand errand)
      : imports_(imports),
        model_(errand.model),
        call_(std::move(errand.call)),
        opens_sequence_(errand.opens_sequence),
        fit_(std::move(errand.fit)),
        on_end_(std::move(errand.on_end)) {}
  virtual ~RemoteCall() = default;

  /// `on_end` never runs before this returns.
  void start() {
    const bool started = succeeds([&] {
      if (call_->cancelled()) refuse(Errc::cancelled, "its caller has gone.");
      on_cancel_.emplace(call_->stop_token(), [this] { interrupt(); });
      send(std::exchange(call_->request(), {}), Trace::split(call_->trace()));
    });
    if (!started) imports_.loop.after({}, [self = shared_from_this()] { self->end({}); });
  }

  /// Ends the call soon, as if its machine had died.
  virtual void give_up() {
    given_up_ = true;
    interrupt();
  }

 protected:
  /// Unless it throws, it must lead to `end` later.
  virtual void send(const Bundle& /*request*/, const Trace& /*trace*/) {
    refuse(Errc::peer_lost, "it has no address.");
  }

  /// Any thread may call it.
  virtual void interrupt() {}

  template <class Step>
  bool succeeds(Step step) {
    try {
      if (!failure_) step();
    } catch (const std::exception& error) {
      failure_ = Failure::of(error);
    }
    return !failure_;
  }

  /// The caller's own, and the protocol's for its other options.
  [[nodiscard]] Parameters parameters() const {
    Parameters all = call_->parameters();
    const std::optional<std::uint64_t> key = call_->affinity();
    for (const auto& [name, value] : all) {
      const auto* string = std::get_if<std::string>(&value);
      if (is_reserved(name) ||
          (name == "sequence_id" && (string == nullptr || key_of(*string) != key))) {
        refuse(Errc::incompatible, "the protocol has its own use for the parameter \"", name,
               "\". Rename it, or use the call's option for a timeout, priority or affinity.");
      }
      if (valid_utf8(name) != name || (string != nullptr && valid_utf8(*string) != *string)) {
        refuse(Errc::incompatible, "the parameter \"", name, "\" is not UTF-8. Send a tensor.");
      }
    }
    if (const Priority priority = call_->priority(); priority != Priority::normal) {
      all["priority"] = std::int64_t{priority == Priority::high ? 1 : 3};
    }
    if (key == 0U) all.try_emplace("sequence_id", std::string(id_of_key_0));
    if (key) all.try_emplace("sequence_id", static_cast<std::int64_t>(*key));
    if (opens_sequence_) all.try_emplace("sequence_start", true);
    if (opens_sequence_ && !key) {  // It is a sequence by itself.
      std::random_device random;
      all["sequence_id"] = std::uniform_int_distribution<std::int64_t>(1)(random);
      all["sequence_end"] = true;
    }
    return all;
  }

  void fit(Bundle& reply) {
    succeeds([&] { fit_(reply); });
  }

  /// Gives the caller `failure_`, or the reply. A stream may end without one.
  void end(std::optional<Bundle> reply) {
    on_cancel_.reset();
    if (given_up_) failure_ = {Errc::peer_lost, "the gateway has stopped.", true};
    const Ending ending = this->ending();
    succeeds([&] { reply ? call_->reply(*std::move(reply)) : call_->finish(); });
    try {
      if (ending == Ending::lost) {
        call_->abandon();
      } else if (failure_) {
        call_->fail(failure_->code, text("remote model \"", model_.name, "\": ", failure_->why));
      }
    } catch (const Error& error) {  // Dropping the call then fails it.
      report(error.what());
    }
    call_.reset();
    std::exchange(on_end_, nullptr)(ending);
  }

  Imports& imports_;
  const RemoteModel& model_;
  std::optional<Call<Bundle, Bundle>> call_;
  std::optional<Failure> failure_;
  bool given_up_ = false;

 private:
  [[nodiscard]] Ending ending() const {
    if (failure_ && failure_->lost && !call_->cancelled()) return Ending::lost;
    // Triton drops a sequence that has been idle, and says so to its next request in these words.
    if (failure_ && failure_->why.find("START flag") != std::string::npos) {
      return Ending::sequence_over;
    }
    if (failure_) return Ending::failed;
    const Parameters& given = call_->parameters();
    const auto last = given.find("sequence_end");
    if (last != given.end() && last->second == Parameters::mapped_type(true)) {
      return Ending::sequence_over;
    }
    return Ending::answered;
  }

  bool opens_sequence_;
  std::function<void(Bundle&)> fit_;
  std::function<void(Ending)> on_end_;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel_;
};

/// What an address says of a model.
struct Finding {
  enum State { unknown, serving, unserved, down, late, busy };

  State state = unknown;
  std::string why{};
  std::optional<inference::ModelConfig> config{};  ///< The protocol's core has none.
};

/// The way to one model at one address, over gRPC or HTTP. Threads may share it.
class Link : public std::enable_shared_from_this<Link> {
 public:
  /// `failed` is when an attempt to connect has. After a connection breaks, it is `unsure`.
  enum class Reach { connected, unsure, failed };

  static constexpr std::chrono::seconds time_to_answer{2};

  virtual ~Link() = default;

  [[nodiscard]] virtual Reach reach() const = 0;
  /// Waits for the answers.
  [[nodiscard]] virtual Finding ask(const RemoteModel& model) = 0;
  [[nodiscard]] virtual std::shared_ptr<RemoteCall> make_call(Errand errand) = 0;
};

}  // namespace tensorhop::gateway

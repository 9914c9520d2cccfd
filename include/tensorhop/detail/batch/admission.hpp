#pragma once

#include <tensorhop/detail/batch/feeder.hpp>

namespace tensorhop::detail {

/// What a batcher does with a call before it is queued, and what it tells its clients. One thread
/// uses it, and any may read its counts.
class Admission {
 public:
  Admission(const Acceptor& front, Feeder& feeder, const BatchOptions& options,
            const BatchLimits& limits, Outcomes& outcomes)
      : front_(&front),
        feeder_(&feeder),
        options_(&options),
        limits_(&limits),
        outcomes_(&outcomes),
        label_(front.service().label()) {}

  /// Refuses the call, answers it from the cache, or queues it.
  void admit(Call<Bundle, Bundle> call) {
    Measure measure;
    try {
      measure = check(call);
    } catch (const Error& error) {
      ++malformed_;
      return call.fail(static_cast<Errc>(error.code().value()), join({label_, ": ", error.what()}));
    }
    Bundle inputs = std::exchange(call.request(), {});
    std::optional<Selection> selection = select(inputs, call.parameters(), measure);
    const Room at_once{&front_->pool(), Wait()};
    try {
      if (selection && selection->empty() && answer(call, *selection, at_once)) return;
      if (selection && selection->empty()) selection.reset();
      if (selection) inputs = selection->inputs(at_once);
    } catch (const Error&) {
      selection.reset();  // A request that goes whole needs no memory.
    }
    if (selection) measure = measure_request(inputs, *options_);

    const std::size_t rows = std::max<std::size_t>(measure.rows, 1);
    if (!Access::inside(call).traits().patient && !feeder_->has_room(rows)) {
      return refuse(call, rows);
    }
    usual_rows_ += (static_cast<double>(rows) - usual_rows_) / (usual_rows_ == 0 ? 1 : 16);
    feeder_->add(std::make_shared<BatchRequest>(std::move(call), std::move(selection), *outcomes_),
                 std::move(inputs), measure);
  }

  /// Tells `map` how many calls fill four batches for each worker, within half the queue.
  void advertise() const {
    const auto most = static_cast<double>(options_->max_rows);
    const auto workers = static_cast<double>(std::max<std::size_t>(feeder_->workers(), 1));
    const double wanted = 4 * workers * most / std::max(usual_rows_, 1.0);
    const double safe =
        static_cast<double>(options_->max_queue) / 2 / (usual_rows_ == 0 ? most : usual_rows_);
    const auto calls =
        static_cast<std::uint64_t>(std::min({wanted, safe, double{max_service_calls}}));
    Shared<std::uint64_t>& appetite = front_->service().state().appetite;
    if (appetite.load() != calls) appetite.store(calls);
  }

  /// Throws `invalid_argument` if the options name a tensor that the model does not declare.
  void check_declared_names() const {
    const std::shared_ptr<const Declared> model = feeder_->declaration().get();
    padded_.check(model->inputs);
    text_.check(model->inputs);
    DoubtfulNames(ApiName{"BatchOptions::trim"}, options_->trim).check(model->outputs);
  }

  /// Declares what the model does, if that has changed.
  void pass_signature_on() {
    const ServiceState& model = feeder_->model().state();
    const std::pair version(model.declarations.load(), model.declared_size.load());
    if (version == declared_) return;
    try {
      front_->declare(*feeder_->declaration().get());
      declared_ = version;
    } catch (const Error& error) {
      if (error.code() != Errc::timeout) throw;  // Else it tries again with the next look.
    }
  }

  void count(BatchStats& stats) const noexcept {
    const std::size_t malformed = malformed_;
    stats.errors = malformed + outcomes_->errors;
    stats.overloaded = overloaded_;
    stats.cancelled = outcomes_->cancelled;
    stats.requests += malformed + stats.overloaded + from_cache_;
  }

 private:
  [[nodiscard]] Measure check(Call<Bundle, Bundle>& call) {
    if (call.affinity()) {
      fail(Errc::invalid_argument, {"a batcher mixes its callers' rows, so it cannot keep an ",
                                    "affinity. Leave that out, or call the model's own service."});
    }
    const Measure measure = measure_request(call.request(), *options_);
    if (!padded_.empty() || !text_.empty()) check_declared_names();
    padded_.check(call.request(), "the request", has_length);
    text_.check(call.request(), "the request", has_text);
    if (limits_->rows_at(measure.length) == 0) {
      fail(Errc::limit_exceeded, {"the request has length ", measure.length, " and ",
                                  ApiName{"BatchOptions::max_elements"}, " is ",
                                  options_->max_elements, ". Shorten it, or raise that."});
    }
    return measure;
  }

  /// Empty if all the rows are to go, in their order. Texts that fill several batches are sorted.
  [[nodiscard]] std::optional<Selection> select(const Bundle& inputs, const Parameters& parameters,
                                                const Measure& measure) {
    KnownRows known = feeder_->cache().find(inputs, parameters);
    const bool split = measure.rows > limits_->rows_at(measure.length);
    const auto lengths = split ? text_lengths(inputs, *options_) : std::vector<std::size_t>();
    if (known.empty() && std::is_sorted(lengths.begin(), lengths.end())) return std::nullopt;
    return Selection(inputs, std::move(known), lengths);
  }

  bool answer(Call<Bundle, Bundle>& call, Selection& selection, const Room& room) {
    std::optional<Bundle> reply = selection.reply({}, room);
    if (!reply) return false;
    ++from_cache_;  // before the caller can ask for the statistics
    try {
      Access::inside(call).reply(*reply, feeder_->halt_token());
    } catch (const Error&) {
      --from_cache_;
      throw;
    }
    return true;
  }

  void refuse(Call<Bundle, Bundle>& call, std::size_t rows) {
    ++overloaded_;
    const char* remedy = rows > options_->max_queue ? "Send fewer at once" : "Try again later";
    call.fail(Errc::overloaded,
              join({label_, " has no room for ", rows, " more in its queue of ",
                    options_->max_queue, " rows. ", remedy, ", add workers, or raise ",
                    ApiName{"BatchOptions::max_queue"}, "."}));
  }

  const Acceptor* front_;
  Feeder* feeder_;
  const BatchOptions* options_;
  const BatchLimits* limits_;
  Outcomes* outcomes_;
  std::string label_;
  DoubtfulNames padded_ = padded_names(*options_);
  DoubtfulNames text_ = text_names(*options_);
  std::atomic<std::size_t> malformed_{0};
  std::atomic<std::size_t> overloaded_{0};
  std::atomic<std::size_t> from_cache_{0};
  double usual_rows_ = 0;  // of a request: a moving mean
  std::pair<std::uint64_t, std::uint32_t> declared_{0, 0};
};

}  // namespace tensorhop::detail

#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <tensorhop/detail/batch/backlog.hpp>
#include <tensorhop/detail/batch/selection.hpp>
#include <tensorhop/server.hpp>

namespace tensorhop::detail {

/// What became of the queued requests that got no reply.
struct Outcomes {
  std::atomic<std::size_t> errors{0};
  std::atomic<std::size_t> cancelled{0};
};

/// A client's call, shared by the parts that it was cut into. Any thread may use it.
class BatchRequest {
 public:
  BatchRequest(Call<Bundle, Bundle> call, std::optional<Selection> selection, Outcomes& outcomes)
      : call_(std::move(call)),
        deadline_(call_.deadline() ? Access::inside(call_).deadline() : nanoseconds::max()),
        priority_(call_.priority()),
        patient_(Access::inside(call_).traits().patient),
        outcomes_(&outcomes),
        selection_(std::move(selection)) {}
  BatchRequest(const BatchRequest&) = delete;
  BatchRequest& operator=(const BatchRequest&) = delete;
  ~BatchRequest() {
    if (open_) ++outcomes_->cancelled;
  }

  [[nodiscard]] nanoseconds deadline() const noexcept { return deadline_; }
  [[nodiscard]] Priority priority() const noexcept { return priority_; }
  [[nodiscard]] bool patient() const noexcept { return patient_; }

  /// They never change, so this takes no lock.
  [[nodiscard]] const Annotations& annotations() const {
    return Access::inside(call_).annotations();
  }
  [[nodiscard]] const Service& service() const noexcept { return Access::inside(call_).service(); }

  /// A part of it has left for the model.
  void begin() {
    const std::lock_guard lock(mutex_);
    if (open_) Access::inside(call_).begin();
  }

  /// Call it before any of the parts is queued.
  void expect(std::size_t parts) {
    const std::lock_guard lock(mutex_);
    shares_.resize(parts > 1 ? parts : 0);
    missing_ = parts;
  }

  /// False once it has failed, or its caller has lost interest.
  [[nodiscard]] bool wanted() const {
    const std::lock_guard lock(mutex_);
    return open_ && !call_.cancelled();
  }

  /// The first failure of any part is the request's.
  void fail(const Failure& failure) {
    const std::lock_guard lock(mutex_);
    if (!open_ || call_.cancelled()) return;
    open_ = false;
    shares_.clear();
    selection_.reset();
    ++outcomes_->errors;
    call_.fail(failure.code, failure.text);
  }

  /// Takes the output for one part, and replies if that was the last. If it throws, call `fail`.
  /// It returns the whole request if its cached rows did not fit the new ones, and it must go
  /// again.
  [[nodiscard]] std::optional<Bundle> deliver(std::size_t part, Bundle share, const Room& room) {
    // Others ask `wanted` only for parts that are missing, so the waits below hold up nobody.
    const std::lock_guard lock(mutex_);
    if (!open_) return std::nullopt;
    if (!shares_.empty()) {
      shares_[part] = std::exchange(share, {});
      if (--missing_ != 0) return std::nullopt;
      share = put_together(room);
    }
    if (std::optional<Selection> selection = std::exchange(selection_, std::nullopt)) {
      std::optional<Bundle> reply = selection->reply(share, room);
      if (!reply) return selection->request();
      share = *std::move(reply);
    }
    Access::inside(call_).reply(share, Deadline(room.wait).token());
    open_ = false;
    return std::nullopt;
  }

 private:
  Bundle put_together(const Room& room) {
    std::vector<Bundle> shares = std::exchange(shares_, {});
    complete_parameters(shares, room);
    const std::string kind = kind_of(shares.front(), {});
    std::vector<const Bundle*> all;
    for (const Bundle& share : shares) {
      all.push_back(&share);
      if (kind_of(share, {}) == kind) continue;
      detail::fail(Errc::remote,
                   {"the request was split, and the model gave", text_of(shares.front()),
                    " for one part but", text_of(share), " for another. Send fewer rows at once."});
    }
    return stack_all(all, {}, room);
  }

  static std::string text_of(const Bundle& bundle) {
    std::string text;
    for (const Tensor& tensor : bundle) text += join({" ", Access::inside(tensor).text()});
    return text.empty() ? " nothing" : text;
  }

  mutable std::mutex mutex_;
  Call<Bundle, Bundle> call_;
  nanoseconds deadline_;
  Priority priority_;
  bool patient_;  // It belongs to a map, which waits rather than be refused.
  Outcomes* outcomes_;
  std::optional<Selection> selection_;
  std::vector<Bundle> shares_;  // if it was split
  std::size_t missing_ = 0;
  bool open_ = true;
};

/// Rows of one request that fit in a batch. Most requests are one part.
struct Part : Measure {
  std::shared_ptr<BatchRequest> request{};
  std::size_t index = 0;
  Bundle inputs{};
  nanoseconds arrival{0};
  Priority priority = Priority::normal;
  bool patient = false;
  std::size_t retries = 0;  // after deaths while it is alone
  bool suspect = false;     // it was in a batch whose worker died, and has a retry more for that
  bool sent = false;
  bool split = false;      // Other parts have other rows of its buffers.
  bool entangled = false;  // A write to its rows could reach theirs.
};

inline bool is_wanted(const Part& part) { return part.request->wanted(); }

inline Measure measure_batch(const std::vector<Part>& parts) noexcept {
  Measure batch{0, 0, 0, parts.front().padded};
  for (const Part& part : parts) {
    batch.rows += part.rows;
    batch.length = std::max(batch.length, part.length);
    batch.extent = std::max(batch.extent, part.extent);
  }
  return batch;
}

/// Cuts the inputs of a request that is too large for one batch. Each part is otherwise as `whole`.
inline std::vector<Part> split(const Bundle& inputs, const Part& whole, const BatchLimits& limits,
                               const BatchOptions& options) {
  const std::vector<std::size_t> lengths = text_lengths(inputs, options);
  const bool entangled =
      !std::ranges::all_of(inputs, [&](const Tensor& tensor) { return is_apart(tensor, inputs); });
  std::vector<Part> parts;
  for (std::size_t first = 0; first < whole.rows; first += parts.back().rows) {
    Part& part = parts.emplace_back(whole);
    part.index = parts.size() - 1;
    part.split = true;
    part.entangled = entangled;
    part.length = 0;
    for (part.rows = 0; first + part.rows < whole.rows; ++part.rows) {
      const std::size_t length =
          std::max(part.length, lengths.empty() ? whole.length : lengths[first + part.rows]);
      if (part.rows != 0 && part.rows >= limits.rows_at(length)) break;
      part.length = length;
    }
    part.inputs = rows_of(inputs, first, part.rows);
  }
  return parts;
}

/// The model's request, to which it may write. For several parts it throws if there is no room.
///
/// A part that is alone is handed over, unless its caller or a retry still needs it as it is. If
/// there is no room for the copy it goes read-only, since waiting could wedge a full pool.
inline Bundle gather(std::vector<Part>& parts, const BatchOptions& options, const Room& room) {
  std::vector<const Bundle*> inputs;
  inputs.reserve(parts.size());
  for (const Part& part : parts) inputs.push_back(&part.inputs);
  if (parts.size() > 1) return stack_all(inputs, options.pad, room);

  Part& part = parts.front();
  const bool kept = part.suspect || part.retries != 0;
  Bundle request;
  for (const Tensor& tensor : part.inputs) {
    try {
      if (kept || part.entangled || !is_own(tensor) || !is_apart(tensor, part.inputs)) {
        request.add(stack({&tensor}, {}, room));
      } else {
        request.add(part.split ? dealt_out(packed(tensor, room)) : packed(tensor, room));
      }
    } catch (const Error&) {
      request.add(tensor.read_only());
    }
  }
  if (!kept) part.inputs = {};
  return request;
}

}  // namespace tensorhop::detail

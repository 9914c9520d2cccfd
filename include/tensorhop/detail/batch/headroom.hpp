#pragma once

#include <atomic>
#include <tensorhop/detail/batch/request.hpp>

namespace tensorhop::detail {

/// Keeps a batcher's copies from taking the memory that the model needs for its output.
///
/// The requests stay in the pool while their batch runs, and the model needs one block for all its
/// rows. So a batch is gathered only if it and the outputs that are still to come take at most half
/// of what is free. The other half is for callers, who go on allocating meanwhile.
class Headroom {
 public:
  explicit Headroom(const Attachment& pool) noexcept : pool_(&pool) {}

  /// The bytes of a batch's inputs, with their padding.
  static double input_bytes(const std::vector<Part>& parts) noexcept {
    const Measure batch = measure_batch(parts);
    double bytes = 0;
    for (const Part& part : parts) {
      const double stretch =
          part.extent == 0 ? 1
                           : static_cast<double>(batch.extent) / static_cast<double>(part.extent);
      bytes += stretch * bytes_of(part.inputs);
    }
    return bytes;
  }

  /// Until the model has answered, its output is taken to be as large as its input.
  void learn(double input, const Bundle& output) noexcept {
    if (input != 0) output_per_byte_ = bytes_of(output) / input;
  }

  /// `in_flight` is the input bytes of the batches that the model has not yet answered.
  [[nodiscard]] bool allows(double input, double in_flight) const {
    const double needed = input + (input + in_flight) * output_per_byte_;
    if (8 * needed <= free_bytes()) [[likely]]
      return true;
    Deadline brief(over);
    const PoolLock lock(*pool_, brief);
    if (!lock) return false;
    pool_->reclaim();
    pool_->leases.take_idle();
    double cached = 0;  // The model's allocation would evict it.
    pool_->directory.for_each(NameKind::cache, [&](const Entry& entry) {
      cached += static_cast<double>(pool_->directory.content<CacheState>(entry).bytes.load());
    });
    if (2 * needed > free_bytes() + cached) return false;
    return needed <= cached ||
           lists().find(units_for(static_cast<std::uint64_t>(needed - cached))) != 0;
  }

 private:
  static double bytes_of(const Bundle& bundle) noexcept {
    double bytes = 0;
    for (const Tensor& tensor : bundle) bytes += static_cast<double>(tensor.nbytes());
    return bytes;
  }

  [[nodiscard]] FreeLists lists() const noexcept {
    return pool_->leases.free_lists(Arena::payload);
  }

  [[nodiscard]] double free_bytes() const noexcept {
    const std::uint64_t used = std::min(lists().state().used_units.load(), lists().units());
    return static_cast<double>((lists().units() - used) * unit);
  }

  const Attachment* pool_;
  std::atomic<double> output_per_byte_{1};
};

}  // namespace tensorhop::detail

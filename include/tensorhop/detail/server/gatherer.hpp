#pragma once

#include <algorithm>
#include <tensorhop/detail/server/server_call.hpp>
#include <vector>

namespace tensorhop::detail {

inline void check_reply_count(const Service& service, std::size_t replies, std::size_t requests) {
  if (replies == requests) return;
  fail(Errc::remote, {service.label(), ": its handler gave ", replies, " replies to ", requests,
                      " requests. Give one for each, in their order."});
}

/// Chooses the batches of `serve_batches`. One thread uses it.
///
/// It takes the calls that wait, in the queue's order. It waits for more only just after a batch,
/// and only until it has as many as it had then, since those callers are likely to come back. So a
/// lone caller never waits.
///
/// A call whose earlier server died may be what killed it. It runs alone and last, and no further
/// call is taken before it has ended.
class Gatherer {
 public:
  Gatherer(std::string_view label, const GatherOptions& options) : options_(options) {
    if (options.max_size == 0 || options.max_delay < over) {
      fail(Errc::invalid_argument,
           {label, ": give a ", ApiName{"GatherOptions::max_size"}, " of 1 or more, and a ",
            ApiName{"GatherOptions::max_delay"}, " of 0 or more."});
    }
    options_.max_delay = std::min<nanoseconds>(options.max_delay, std::chrono::hours(1));
  }

  /// The batches to run next, in their order. `first` has just been accepted, and `accept(time)`
  /// waits that long for another call. A batch's calls have the same parameters.
  template <class Call, class Accept, class Inside>
  std::vector<std::vector<Call>> gather(Call first, Accept accept, Inside inside) {
    std::vector<std::vector<Call>> batches;
    std::vector<std::string> keys;
    nanoseconds until = last_end_ + options_.max_delay;
    std::size_t count = 0;
    advertise(inside(first).service());
    for (std::optional<Call> call(std::move(first)); call;) {
      const ServerCall& taken = inside(*call);
      const bool alone = taken.traits().is(CallTraits::repeated);
      const std::string key = key_of(taken.annotations().parameters);
      if (taken.deadline() != over) until = std::min(until, now() + (taken.deadline() - now()) / 4);
      const auto found = alone ? keys.end() : std::ranges::find(keys, key);
      const auto index = static_cast<std::size_t>(found - keys.begin());
      if (index == keys.size()) keys.push_back(key);
      batches.resize(keys.size());
      if (index != 0) taken.mark_begun(false);
      batches[index].push_back(std::move(*call));
      call.reset();
      if (++count == options_.max_size || alone || keys.size() == most_batches) break;
      if (auto next = accept(count < last_count_ ? std::max(until - now(), over) : over)) {
        call.emplace(*std::move(next));
      }
    }
    last_count_ = count;
    return batches;
  }

  /// Those batches have been answered.
  void note_end() noexcept { last_end_ = now(); }

 private:
  /// Calls that it cannot batch are better left to the other servers.
  static constexpr std::size_t most_batches = 4;

  /// Tells `map` how many calls fill two batches for each server.
  void advertise(const Service& service) const {
    const std::size_t calls =
        2 * std::min<std::size_t>(options_.max_size, max_service_calls) * service.server_count();
    if (service.state().appetite.load() != calls) service.state().appetite.store(calls);
  }

  GatherOptions options_;
  std::size_t last_count_ = 0;
  nanoseconds last_end_{0};
};

}  // namespace tensorhop::detail

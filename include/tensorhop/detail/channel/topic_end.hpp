#pragma once

#include <tensorhop/detail/channel/end.hpp>

namespace tensorhop::detail {

/// What a broadcaster and a subscriber both have of a topic.
class TopicEnd : public End {
 protected:
  static constexpr Words words{
      "broadcaster", ApiName{"BroadcastOptions::broadcasters"},
      "and none remains. Start another, and call expect_replacement() to wait for it.",
      "close its other endpoints"};

  TopicEnd(Attachment& pool, std::string_view name, std::string_view signature, Role role)
      : End(pool, label_for("topic", name),
            OpenBlock::open<TopicState, NameKind::topic>(
                pool, name,
                [&](TopicState& state) { write_signature(state.signature, signature); }),
            parts_of, role, Peers::Past::skipped, words),
        topic_(pool.topic(block_.as<TopicState>(), block_.owner)) {
    check_signature(state().signature, signature, label_);
  }
  ~TopicEnd() = default;

  [[nodiscard]] TopicState& state() const noexcept { return topic_.state(); }

  /// Runs `work(lock)` under the send lock, once there are cells for a queue this long.
  template <class Work>
  void with_cells_for(std::uint32_t length, Work work) const {
    constexpr std::size_t bytes = sizeof topic_.state().own_cells;
    Deadline deadline(pool_->allocate_timeout());
    BlockId shelf = 0;
    const ScopeExit give_back([&] {
      if (shelf != 0) pool_->leases.release(shelf);
    });
    while (!topic_.locked(deadline, label_, [&](const LockGuard& lock) {
      if (shelf != 0 && !topic_.has_cells_for(length))
        topic_.add_shelf(std::exchange(shelf, 0), lock);
      if (!topic_.has_cells_for(length)) return false;
      work(lock);
      return true;
    })) {
      shelf = allocate_afresh(*pool_, Arena::system, bytes, deadline, OnTimeout::fail);
      zero_shared(pool_->leases.data_of(pool_->leases.records()[shelf], bytes), bytes);
    }
  }

  Topic topic_;

 private:
  static Parts parts_of(const OpenBlock& block) noexcept {
    auto& state = block.as<TopicState>();
    return {state.members, state.send_lock, state.filled, state.emptied};
  }
};

}  // namespace tensorhop::detail

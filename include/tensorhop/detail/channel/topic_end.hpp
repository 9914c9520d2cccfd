#pragma once

#include <tensorhop/detail/naming/members.hpp>
#include <tensorhop/detail/naming/temporary.hpp>
#include <tensorhop/detail/notify/selector.hpp>

namespace tensorhop::detail {

/// What a broadcaster and a subscriber both have of a topic.
struct OpenTopic {
  OpenTopic(Attachment& attachment, std::string_view name, std::string_view signature)
      : pool(&attachment),
        label(label_for("topic", name)),
        block(OpenBlock::open<TopicState, NameKind::topic>(
            attachment, name,
            [&](TopicState& state) { write_signature(state.signature, signature); })),
        topic(attachment.topic(block.as<TopicState>(), block.owner)),
        broadcasters(topic.state().members, attachment),
        waiter(attachment.participants) {
    check_signature(topic.state().signature, signature, label);
  }

  void check_range(Piece option, std::size_t value, std::size_t least, std::size_t most) const {
    if (value >= least && value <= most) return;
    fail(value < least ? Errc::invalid_argument : Errc::limit_exceeded,
         {label, ": ", option, " is ", value, ". Use ", least, " to ", most, "."});
  }

  /// Runs `work(lock)` under the send lock, once there are cells for a queue this long.
  template <class Work>
  void with_cells_for(std::uint32_t length, Work work) const {
    constexpr std::size_t bytes = sizeof topic.state().own_cells;
    Deadline deadline(pool->allocate_timeout());
    BlockId shelf = 0;
    const ScopeExit give_back([&] {
      if (shelf != 0) pool->leases.release(shelf);
    });
    while (!topic.locked(deadline, label, [&](const LockGuard& lock) {
      if (shelf != 0 && !topic.has_cells_for(length))
        topic.add_shelf(std::exchange(shelf, 0), lock);
      if (!topic.has_cells_for(length)) return false;
      work(lock);
      return true;
    })) {
      shelf = allocate_afresh(*pool, Arena::system, bytes, deadline, OnTimeout::fail);
      zero_shared(pool->leases.data_of(pool->leases.records()[shelf], bytes), bytes);
    }
  }

  Attachment* pool;  // `block` keeps it alive
  std::string label;
  OpenBlock block;
  Topic topic;
  Members broadcasters;
  Waiter waiter;
};

}  // namespace tensorhop::detail

#pragma once

#include <algorithm>
#include <array>
#include <tensorhop/detail/basics/fail.hpp>
#include <tensorhop/detail/layout/blocks.hpp>
#include <vector>

namespace tensorhop::detail {

/// The table of records, on any memory.
class Records {
 public:
  Records(RecordsState& state, Record* table, std::uint32_t limit) noexcept
      : state_(&state), table_(table), limit_(limit), last_(limit - 1) {}

  [[nodiscard]] bool has(BlockId id) const noexcept { return id - 1 < last_; }

  Record& operator[](BlockId id) const {
    if (!has(id)) [[unlikely]]
      fail_corrupt("a block's index is out of range");
    return table_[id];
  }

  /// For an index that has been checked before.
  [[nodiscard]] Record& unchecked(BlockId id) const noexcept { return table_[id]; }

  [[nodiscard]] std::uint32_t limit() const noexcept { return limit_; }
  [[nodiscard]] std::uint32_t count() const noexcept {
    return std::min(state_->count.load(), limit_);
  }

  /// The memory of the next unused record must be committed.
  [[nodiscard]] BlockId take() const {
    const BlockId reused = state_->unused.load();
    if (reused != 0) {
      state_->unused.store((*this)[reused].list_next.load());
      return reused;
    }
    const BlockId fresh = count() == 0 ? 1 : count();
    if (const std::uint64_t state = state_->first_state.load()) (*this)[fresh].state.store(state);
    state_->count.store(fresh + 1);
    return fresh;
  }

  void put_back(BlockId id) const {
    (*this)[id].list_next.store(state_->unused.load());
    state_->unused.store(id);
  }

  void push(Shared<BlockId>& list, BlockId id) const {
    Record& record = (*this)[id];
    const BlockId first = list.load();
    record.list_next.store(first);
    record.list_previous.store(0);
    if (first != 0) (*this)[first].list_previous.store(id);
    list.store(id);
  }

  void unlink(Shared<BlockId>& list, const Record& record) const {
    const BlockId next = record.list_next.load();
    const BlockId previous = record.list_previous.load();
    (previous != 0 ? (*this)[previous].list_next : list).store(next);
    if (next != 0) (*this)[next].list_previous.store(previous);
  }

  /// Calls `visit(id, record)` along `link` until it returns false. It may unlink that record.
  template <class Visit>
  void walk(BlockId id, Shared<BlockId> Record::*link, Visit visit) const {
    for (std::uint32_t left = count(); id != 0; --left) {
      if (left == 0) fail_corrupt("a list of blocks runs in a circle");
      Record& record = (*this)[id];
      const BlockId next = (record.*link).load();
      if (!visit(id, record)) return;
      id = next;
    }
  }

  /// Cuts off the unused records at the end, but none below `least`, and returns the new count.
  /// The lowest of the others are then taken first, so that the next cut goes further.
  [[nodiscard]] std::uint32_t shrink(std::uint32_t least) const {
    std::vector<bool> unused(count());
    walk(state_->unused.load(), &Record::list_next, [&](BlockId id, const Record&) {
      if (id >= unused.size()) fail_corrupt("an unused record is out of range");
      unused[id] = true;
      return true;
    });
    std::uint32_t end = count();
    std::uint64_t latest = state_->first_state.load();
    while (end > least && unused[end - 1]) latest = std::max(latest, table_[--end].state.load());
    if (end != count()) {
      state_->first_state.store((latest / Record::generation_step + 1) * Record::generation_step);
      state_->count.store(end);
    }
    state_->unused.store(0);
    for (BlockId id = end; id-- > 1;) {
      if (unused[id]) put_back(id);
    }
    return end;
  }

  /// Repair: `relink` walks every arena and sets `previous`; what it does not reach is unused.
  template <class Relink>
  void rebuild(Relink relink) const {
    constexpr BlockId unreached = ~BlockId{0};
    for (BlockId id = 1; id < count(); ++id) table_[id].previous.store(unreached);
    relink();
    state_->unused.store(0);
    for (BlockId id = 1; id < count(); ++id) {
      if (table_[id].previous.load() == unreached) put_back(id);
    }
  }

 private:
  RecordsState* state_;
  Record* table_;
  std::uint32_t limit_;
  std::uint32_t last_;
};

}  // namespace tensorhop::detail

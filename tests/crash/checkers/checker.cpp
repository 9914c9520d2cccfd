#include "crash/checkers/checker.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <tensorhop/detail/service/service.hpp>

#include "crash/checkers/cache_checker.hpp"
#include "crash/checkers/member_checker.hpp"
#include "crash/checkers/service_checker.hpp"
#include "crash/checkers/topic_checker.hpp"

namespace crash {
namespace {

namespace inner = hop::detail;

void require(bool holds, const char* invariant, std::uint64_t where = 0) {
  if (!holds)
    throw Violation(std::string("violated: ") + invariant + " [" + std::to_string(where) + "]");
}

class Inspection {
 public:
  explicit Inspection(const hop::Pool& pool)
      : region_(inner::attachment_of(pool).region),
        layout_(region_.layout()),
        header_(region_.header()),
        records_(region_.at<inner::Record>(layout_.records)),
        side_(region_.at<inner::SideLeases>(layout_.side)),
        further_(region_.at<inner::FurtherLease>(layout_.further)),
        blocks_(header_.records.count.load()) {}

  /// Follows the chains. The other checks build on what it finds.
  void tiling() {
    for (unsigned arena = 0; arena < inner::arena_count; ++arena) {
      if (arena >= 2 && header_.arenas[arena].first.load() == 0) continue;  // no GPU memory yet
      const std::uint64_t size =
          arena >= 2 ? header_.devices[arena - 2].units.load()
                     : (arena == 0 ? layout_.capacity : inner::system_arena_bytes) / 256;
      std::uint64_t reached = 0;
      for (std::uint32_t id = header_.arenas[arena].first.load(), previous = 0; id != 0;) {
        require(id < blocks_.size() && blocks_[id].units == 0, "a chain has each block once", id);
        require(records_[id].arena.load() == arena, "a block names its arena", id);
        require(records_[id].offset.load() == reached, "blocks tile the arena", id);
        const std::uint32_t next = records_[id].next.load();
        require(next < blocks_.size(), "a chain stays in the table", id);
        const std::uint64_t end = next != 0 ? records_[next].offset.load() : size;
        require(end > reached && end <= size, "blocks tile the arena", id);
        blocks_[id] = {.units = end - reached, .previous = previous};
        reached = end;
        previous = std::exchange(id, next);
      }
      require(reached == size, "blocks tile the arena", arena);
    }
  }

  void leases_are_on_blocks() {
    for (std::uint32_t id = 1; id < blocks_.size(); ++id) {
      require(blocks_[id].units != 0 || is_free(id), "an unused record has no owner", id);
      for (std::uint32_t side = 0; side < inner::side_leases; ++side) {
        if ((records_[id].state.load() >> side & 1) == 0) continue;
        require(side_[id].owners[side].load() >> 62 != 0, "a side lease has an owner", id);
        require(is_block(id) && records_[id].owner.load() > inner::owner::idle,
                "a side lease is on a block in use", id);
        ++blocks_[id].side;
      }
    }
    for (std::uint32_t index = 0; index < header_.further_count.load(); ++index) {
      const std::uint32_t word = further_[index].block.load();
      require(word == 0 || further_[index].owner.load() != inner::owner::none,
              "an unused lease names no block", index);
      if (word >> 31 == 0) continue;  // It is not counted yet.
      const std::uint32_t id = word % (1U << 31);
      require(is_block(id) && !is_free(id), "a further lease is on a block that is not free", id);
      // Its adder may not have set the bit yet, and then holds the block in another way, or is
      // dead.
      require((records_[id].state.load() & 16) != 0 || further_[index].owner.load() >> 62 <= 1,
              "a block with further leases is shared", id);
      ++blocks_[id].further;
    }
  }

  /// A touch of such a page could be a SIGBUS.
  void committed_pages_exist() const {
    const std::uint64_t count = (layout_.size - layout_.system_arena) / layout_.granule;
    const auto* words = region_.at<inner::Shared<std::uint64_t>>(layout_.granule_bits);
    for (std::uint64_t granule = 0; granule < count; ++granule) {
      if (granule % 64 == 0 && words[granule / 64].load() == 0) granule += 63;
      if (granule >= count || !is_committed(granule)) continue;
      const std::uint64_t start = layout_.system_arena + granule * layout_.granule;
      const off_t hole = lseek(region_.file().descriptor(), static_cast<off_t>(start), SEEK_HOLE);
      require(hole >= static_cast<off_t>(start + layout_.granule),
              "what is marked committed is backed by memory", granule);
    }
  }

  void participants() const {
    require(header_.lock.holder.load() == 0, "the pool lock is free");
    require(header_.deaths_swept.load() == header_.lookout.deaths.load(),
            "every death has been swept");
    for (std::uint32_t slot = 0; slot < header_.slots_used.load(); ++slot) {
      const std::uint64_t word = header_.participants[slot].word.load();
      require((word & inner::ParticipantSlot::unannounced) == 0, "every death has been counted",
              slot);
      require(word == 0 || (word & inner::ParticipantSlot::gone) != 0 || kernel_knows(word),
              "every death has been noticed", slot);
    }
  }

  void blocks_in_use() const {
    std::uint64_t units[inner::arena_count]{};
    std::uint32_t count[inner::arena_count]{};
    for (std::uint32_t id = 1; id < blocks_.size(); ++id) {
      if (!is_block(id)) continue;
      const inner::Record& record = records_[id];
      require(record.units.load() == blocks_[id].units, "a block knows its size", id);
      require(record.previous.load() == blocks_[id].previous, "a block knows its neighbour", id);
      require(record.further.load() == blocks_[id].further, "a block counts its leases", id);
      if (is_free(id)) continue;
      require(record.owner.load() >> 62 != 0 || blocks_[id].side + blocks_[id].further != 0,
              "a block that nobody holds is free", id);
      require(record.bytes.load() <= blocks_[id].units * 256, "a buffer fits its block", id);
      units[record.arena.load()] += blocks_[id].units;
      ++count[record.arena.load()];
      if (record.arena.load() >= 2) continue;
      const std::uint64_t start = start_of(id) - layout_.system_arena;
      for (std::uint64_t granule = start / layout_.granule;
           granule * layout_.granule < start + blocks_[id].units * 256; ++granule) {
        require(is_committed(granule), "a block in use is committed", id);
      }
    }
    for (unsigned arena = 0; arena < inner::arena_count; ++arena) {
      require(header_.arenas[arena].used_units.load() == units[arena] &&
                  header_.arenas[arena].used_blocks.load() == count[arena],
              "an arena counts what is in use", arena);
    }
  }

  void lists() {
    for (unsigned arena = 0; arena < inner::arena_count; ++arena) free_lists(arena);
    follow(header_.remembered.load(), true, [&](std::uint32_t id) {
      require(is_block(id) && !is_free(id) && records_[id].keeper.load() != 0,
              "a remembered block has a keeper", id);
    });
    follow(header_.records.unused.load(), false,
           [&](std::uint32_t id) { require(!is_block(id), "an unused record is no block", id); });
    for (std::uint32_t id = 1; id < blocks_.size(); ++id) {
      require(blocks_[id].listed == (is_free(id) || records_[id].keeper.load() != 0),
              "each free block, remembered block and unused record is listed", id);
    }
    std::uint32_t live = 0;
    for (const Block& block : blocks_) live += block.further;
    require(header_.further_live.load() == live, "the pool counts its further leases", live);
    require(header_.further_added.load() == 0 && header_.further_counting.load() == 0,
            "no lease waits to be counted");
    for (std::uint32_t index = 0; index < header_.further_count.load(); ++index) {
      if (further_[index].owner.load() == inner::owner::none) continue;
      const std::uint32_t word = further_[index].block.load();
      require(word >> 31 != 0 && (records_[word % (1U << 31)].state.load() & 16) != 0,
              "each further lease is counted, and keeps its block", index);
    }
  }

  /// Returns how many leases belong to participants.
  [[nodiscard]] std::size_t owners() const {
    std::size_t held = 0;
    const auto look = [&](inner::Owner owner, std::uint32_t id) {
      if (owner >> 62 == 1) ++held;
      require(is_living(owner), "each lease has a living owner", id);
    };
    for (std::uint32_t id = 1; id < blocks_.size(); ++id) {
      const inner::Owner owner = records_[id].owner.load();
      if (owner >> 62 != 0) look(owner, id);
      if (id >= header_.side_committed.load()) continue;
      for (std::uint32_t side = 0; side < inner::side_leases; ++side) {
        const inner::Owner sharer = side_[id].owners[side].load();
        if (sharer == inner::owner::none) continue;
        require((records_[id].state.load() >> side & 1) != 0, "a block knows its side leases", id);
        look(sharer, id);
      }
    }
    for (std::uint32_t index = 0; index < header_.further_count.load(); ++index) {
      const inner::Owner owner = further_[index].owner.load();
      if (owner != inner::owner::none) look(owner, further_[index].block.load() % (1U << 31));
    }
    return held;
  }

  void names() const {
    for (std::uint32_t index = 0; index < inner::anchor_count; ++index) {
      const std::uint64_t word = header_.anchors[index].word.load();
      if (word == 0) continue;
      const std::uint32_t id = named_block(index);
      require(is_block(id) && !is_free(id), "a name keeps its block", index);
      if (index < inner::max_names) ring(named<inner::RingState>(index), index);
      const bool is_topic = inner::is_anchor_of(inner::NameKind::topic, index);
      if (is_topic) topic(index).run([this](std::uint64_t who) { return is_alive(who); });
      if (is_topic ||
          (index < inner::max_names && named<inner::RingState>(index).temporary.load() != 0)) {
        require(records_[id].owner.load() >> 62 != 0 || blocks_[id].side + blocks_[id].further > 1,
                "a temporary name has an endpoint", index);
      }
    }
  }

  /// Returns how many call records belong to participants.
  [[nodiscard]] std::size_t calls() const {
    std::size_t held = 0;
    for (std::uint32_t call = 0; call < header_.call_slabs.load() * inner::calls_per_slab; ++call) {
      const inner::CallRecord& record = call_record(call);
      const std::uint64_t phase = record.word.load() % 8;
      if (phase == inner::CallState::running && is_alive(record.word.load() >> 8)) ++held;
      if (is_alive(record.holder.load())) ++held;
    }
    return held;
  }

  [[nodiscard]] bool is_alive(std::uint64_t id) const {
    const std::uint64_t word = header_.participants[id % inner::max_participants].word.load();
    return id != 0 && (word & ~inner::ParticipantSlot::unannounced) == id && kernel_knows(id);
  }

 private:
  struct Block {
    std::uint64_t units = 0;  // 0 if no chain reaches the record
    std::uint32_t previous = 0;
    std::uint32_t side = 0;
    std::uint32_t further = 0;
    bool listed = false;
  };

  [[nodiscard]] bool is_block(std::uint32_t id) const {
    return id < blocks_.size() && blocks_[id].units != 0;
  }
  [[nodiscard]] bool is_free(std::uint32_t id) const {
    return records_[id].owner.load() == inner::owner::none;
  }
  [[nodiscard]] bool is_committed(std::uint64_t granule) const {
    const auto* words = region_.at<inner::Shared<std::uint64_t>>(layout_.granule_bits);
    return (words[granule / 64].load() >> granule % 64 & 1) != 0;
  }
  [[nodiscard]] std::uint64_t start_of(std::uint32_t id) const {
    return (records_[id].arena.load() == 0 ? layout_.payload_arena : layout_.system_arena) +
           records_[id].offset.load() * 256;
  }
  [[nodiscard]] std::uint32_t named_block(std::uint32_t anchor) const {
    const std::uint64_t word = header_.anchors[anchor].word.load();
    const std::uint32_t index =
        static_cast<std::uint32_t>(word) - layout_.record_limit * (1 + inner::side_leases);
    require(index < header_.further_count.load() &&
                inner::owner::serial_of(further_[index].owner.load()) == word >> 32,
            "a name has a lease on its block", anchor);
    return further_[index].block.load() % (1U << 31);
  }
  template <class State>
  [[nodiscard]] const State& named(std::uint32_t anchor) const {
    return *region_.at<State>(start_of(named_block(anchor)));
  }

  [[nodiscard]] TopicInspection topic(std::uint32_t anchor) const {
    return {region_, named<inner::TopicState>(anchor)};
  }

  [[nodiscard]] bool kernel_knows(std::uint64_t id) const {
    struct flock lock {};
    lock.l_type = F_WRLCK;  // A keeper has a read lock.
    lock.l_start = static_cast<off_t>(id / inner::max_participants);
    lock.l_len = 1;
    return fcntl(region_.file().descriptor(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  }

  template <class Visit>
  void follow(std::uint32_t id, bool doubly_linked, Visit visit) {
    for (std::uint32_t previous = 0; id != 0;
         previous = std::exchange(id, records_[id].list_next.load())) {
      require(id < blocks_.size() && !blocks_[id].listed, "no record is listed twice", id);
      require(!doubly_linked || records_[id].list_previous.load() == previous,
              "a list's links agree", id);
      blocks_[id].listed = true;
      visit(id);
    }
  }

  void free_lists(unsigned arena) {
    const inner::ArenaState& state = header_.arenas[arena];
    if (state.first.load() == 0) return;
    std::uint64_t bits[inner::bucket_words]{};
    for (unsigned bucket = 0; bucket < inner::bucket_count; ++bucket) {
      if (state.buckets[bucket].load() == 0) continue;
      bits[bucket / 64] |= std::uint64_t{1} << bucket % 64;
      follow(state.buckets[bucket].load(), true, [&](std::uint32_t id) {
        require(is_block(id) && is_free(id) && records_[id].arena.load() == arena &&
                    records_[id].keeper.load() == 0,
                "a free list has only free blocks", id);
        unsigned expected = 0;
        std::uint64_t units = blocks_[id].units;
        for (; units >= 64; units /= 2) expected += 32;
        require(bucket == expected + units, "a free block is in the bucket for its size", id);
        const std::uint32_t next = records_[id].next.load();
        require(next == 0 || !is_free(next), "free neighbours are merged", id);
      });
    }
    for (unsigned word = 0; word < inner::bucket_words; ++word) {
      require(state.bits[word].load() == bits[word] &&
                  (state.words.load() >> word & 1) == (bits[word] != 0 ? 1U : 0U),
              "the bitmaps show the buckets that have blocks", word);
    }
  }

  void ring(const inner::RingState& ring, std::uint32_t anchor) const {
    require(ring.removed.load() == 0, "a removed channel has lost its name", anchor);
    require(ring.send_lock.holder.load() == 0 && ring.receive_lock.holder.load() == 0,
            "a channel's locks are free", anchor);
    const std::uint64_t geometry = ring.geometry.load();
    const std::uint64_t depth = geometry == 0 ? 64 : geometry % (std::uint64_t{1} << 32);
    const inner::Slot* slots =
        depth <= 64 ? ring.own_slots
                    : region_.at<inner::Slot>(layout_.system_arena + (geometry >> 32) * 256);
    const std::uint64_t head = ring.head.load();
    const std::uint64_t tail = ring.tail.load();
    require(ring.head_seen.load() <= head && head <= tail && tail - head <= depth,
            "a ring's positions are in order", anchor);
    require(ring.taken.load() == head, "no message is half taken", anchor);
    for (std::uint64_t position = head; position <= tail; ++position) {
      const bool published = slots[position % std::bit_ceil(depth)].sequence.load() == position + 1;
      require(published == (position < tail), "just the queued messages are published", position);
    }
  }

  [[nodiscard]] const inner::CallRecord& call_record(std::uint64_t call) const {
    const auto slab = static_cast<std::uint32_t>(call / inner::calls_per_slab);
    require(slab < header_.call_slabs.load(), "a call has a record", call);
    return named<inner::CallSlab>(inner::first_slab_anchor + slab)
        .records[call % inner::calls_per_slab];
  }

  [[nodiscard]] bool is_in_flight(std::uint64_t call, std::uint64_t attempt) const {
    const inner::CallRecord& record = call_record(call);
    const std::uint64_t phase = record.word.load() % 8;
    if (record.attempt.load() != attempt) return false;
    const bool awaited =
        record.holder.load() == record.caller.load() && is_alive(record.caller.load());
    const bool served = phase == inner::CallState::running && is_alive(record.word.load() >> 8);
    if ((record.word.load() & inner::CallState::streaming) != 0) return served || awaited;
    if (phase == inner::CallState::running) return served;
    return phase != inner::CallState::idle && phase != inner::CallState::dropped && awaited;
  }

  [[nodiscard]] bool is_living(inner::Owner owner) const {
    const std::uint64_t value = owner % (std::uint64_t{1} << 62);
    if (owner >> 62 == 1) return is_alive(value);
    if (owner >> 62 == 3) return is_in_flight(value % inner::max_calls, value / inner::max_calls);
    if (owner >> 62 == 0) return false;
    constexpr std::uint64_t queued = 1U << 17;
    const std::uint64_t part = value % (2 * queued);
    const auto anchor = static_cast<std::uint32_t>(value >> 18) % 8192;
    if (anchor >= inner::anchor_count || header_.anchors[anchor].word.load() >> 32 != value >> 31) {
      return false;
    }
    if (part == 0) return true;
    if (inner::is_anchor_of(inner::NameKind::cache, anchor)) return true;  // see `check_caches`
    if (inner::is_anchor_of(inner::NameKind::topic, anchor)) {
      return part < queued ? topic(anchor).has_shelf(part)
                           : topic(anchor).has_message_in(part - queued);
    }
    const auto& ring = named<inner::RingState>(anchor);
    if (part < queued) return ring.geometry.load() % (std::uint64_t{1} << 32) > 64;
    return (part - ring.head.load()) % queued < ring.tail.load() - ring.head.load();
  }

  const inner::Region& region_;
  const inner::Layout& layout_;
  const inner::Header& header_;
  const inner::Record* records_;
  const inner::SideLeases* side_;
  const inner::FurtherLease* further_;
  std::vector<Block> blocks_;
};

Inspection inspect(const hop::Pool& pool) {
  Inspection inspection(pool);
  inspection.tiling();
  inspection.leases_are_on_blocks();
  inspection.committed_pages_exist();
  return inspection;
}

/// Returns how many leases and call records belong to participants.
std::size_t inspect_at_rest(const hop::Pool& pool) {
  static_cast<void>(pool.stats());
  Inspection inspection = inspect(pool);
  inspection.participants();
  inspection.blocks_in_use();
  inspection.lists();
  inspection.names();
  MemberInspection(pool).run();
  check_services(pool);
  check_caches(pool);
  return inspection.owners() + inspection.calls();
}

}  // namespace

void check_between_steps(const hop::Pool& pool) { inspect(pool); }

void check_at_rest(const hop::Pool& pool) { inspect_at_rest(pool); }

void check_empty(const hop::Pool& pool) {
  const std::size_t held = inspect_at_rest(pool);
  require(held == 0, "a participant that holds nothing has no lease or call", held);
  const hop::PoolStats stats = pool.stats();
  require(stats.used_bytes == 0 && stats.buffers == 0, "no byte is leaked", stats.used_bytes);
  require(stats.participants == 1, "only the last user is attached", stats.participants);
  require(pool.try_allocate(stats.capacity).has_value(), "the whole capacity can be allocated");
}

std::vector<std::uint64_t> attached(const hop::Pool& pool) {
  const Inspection inspection(pool);
  const inner::Header& header = header_of(pool);
  std::vector<std::uint64_t> ids;
  for (std::uint32_t slot = 0; slot < header.slots_used.load(); ++slot) {
    const std::uint64_t id = header.participants[slot].word.load() << 2 >> 2;
    if (inspection.is_alive(id)) ids.push_back(id);
  }
  return ids;
}

inner::Header& header_of(const hop::Pool& pool) { return inner::attachment_of(pool).header(); }

inner::RingState& ring_of(const hop::Pool& pool, std::string_view channel) {
  const inner::Directory& directory = inner::attachment_of(pool).directory;
  return directory.content<inner::RingState>(directory.find(inner::NameKind::channel, channel));
}

}  // namespace crash

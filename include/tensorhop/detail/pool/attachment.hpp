#pragma once

#include <memory>
#include <mutex>
#include <tensorhop/detail/pool/block_cache.hpp>
#include <tensorhop/detail/pool/device_regions.hpp>
#include <tensorhop/detail/pool/local_references.hpp>
#include <tensorhop/detail/sync/thread_counts.hpp>
#include <vector>

namespace tensorhop::detail {

/// One participant: a mapping of a pool, and what this process holds of it. It lives as long as
/// any `Pool`, `Buffer` or endpoint refers to it. A forked child's copy is never destroyed.
///
/// Each hold is one reference to it, and all its other users together are one. While there is such
/// a user, threads count their holds apart, and the last holder ends a hold with a plain store. A
/// search refers to holds that its thread has no share in, so it pauses all that. The pause ends
/// once enough holds have begun without a search to pay for the next one.
class Attachment : public SharedPool {
 public:
  Attachment(File file, const Identity& identity, std::string name);

  /// The form of a `process_wide` part through which one copy of the library reaches another's
  /// attachments, or objects that refer to them.
  static std::uint64_t form() noexcept {
    return pool_stamp().layout ^ standard_library_form << 32 ^ sizeof(Attachment);
  }

  /// For a caller that has a reference of either kind.
  void retain() noexcept {
    if (users_.increment()) [[unlikely]]
      references_.increment();
  }

  void drop() noexcept {
    if (birthplace.inherited() || !users_.decrement()) return;
    unite();
    if (references_.decrement()) destroy();
  }

  /// Becomes a participant. For a named pool, `admit()` runs while the name cannot be removed.
  /// Returns false if that fails, or the name is being removed.
  template <class Admit>
  bool join(Admit admit) {
    std::uint64_t serial = 0;
    const bool locked = liveness_.take(region.file(), [&](const File& own) {
      if (!own.try_lock(LivenessLock::name_byte, F_RDLCK) || !admit()) return false;
      serial = participants.lock_new_byte(own);
      return true;
    });
    if (locked) participants.enter(serial);
    return locked;
  }

  /// Starts to hold a lease that is this participant's.
  Hold* hold(LeaseId lease, std::byte* data, std::size_t size, std::uint8_t sharing = 0) {
    Hold* hold = local_references.start(this, lease, data, size, sharing);
    if (const auto turn = references_.begin()) [[likely]] {
      turn.end(1);
    } else {
      count_atomically(*hold);
    }
    return hold;
  }

  /// The same, with the range that the block's record gives.
  Hold* hold(LeaseId lease) {
    const Record& record = leases.records()[leases.block_of(lease)];
    const std::uint64_t size = record.bytes.load();
    return hold(lease, leases.data_of(record, size), size);
  }

  /// Drops a reference to a hold, and with the last one its lease.
  [[gnu::flatten]] static void let_go(Hold* hold) noexcept {
    Attachment* attachment = hold->attachment;
    if (attachment->birthplace.inherited()) return;
    if (hold->references.load() == 1 && hold->data != nullptr) [[likely]] {
      if (const auto turn = attachment->begin_last_turn(*hold, 1)) [[likely]] {
        const LeaseId lease = hold->lease;
        hold->references.store(0);
        attachment->block_cache.note_release(lease);
        return attachment->leases.release(lease, [turn] { turn.end(-1); });
      }
    }
    attachment->let_go_atomically(*hold, Hold::holder);
  }

  /// The same for an onlooker.
  static void look_away(Hold& hold) noexcept {
    if (!hold.attachment->birthplace.inherited()) {
      hold.attachment->let_go_atomically(hold, Hold::onlooker);
    }
  }

  /// Ends a hold that has just these references, and leaves its lease to the caller. That caller
  /// has another reference to the attachment.
  [[nodiscard]] bool claim(Hold& hold, std::uint32_t references) noexcept {
    if (hold.references.load() != references) return false;
    if (const auto turn = begin_last_turn(hold, references)) [[likely]] {
      hold.references.store(0);
      turn.end(-1);
      return true;
    }
    if (!hold.references.replace(references, 0)) return false;
    static_cast<void>(references_.decrement());
    return true;
  }

  /// During the turn, the caller may end holds with a plain store, if it has seen that they have
  /// one reference after it read `phase`.
  [[nodiscard]] ThreadCounts::Turn begin_turn(ThreadCounts::Phase since) noexcept {
    return references_.begin(since);
  }
  [[nodiscard]] ThreadCounts::Phase phase() const noexcept { return references_.phase(); }

  void undo_claim(Hold& hold, std::uint32_t references) noexcept {
    references_.increment();
    hold.references.store(references);
  }

  /// Lets `accept(hold)` look at each hold that might contain `address`, until it has returned
  /// true.
  template <class Accept>
  void search(std::uintptr_t address, Accept accept) {
    const std::lock_guard lock(searching_);
    if (!references_.pause()) fail_system(EPERM, {label(), ": membarrier() is no longer allowed"});
    holds_to_pause_.store(least_pause + leases.records().count(), std::memory_order_relaxed);
    local_references.search(address, [&](Hold& hold) {
      const ScopeExit done([&] { look_away(hold); });
      return accept(hold);
    });
  }

  /// Whether no other lease is on the block of a hold that the caller has. None can come later,
  /// except by a handle.
  [[nodiscard]] bool has_only_lease(const Hold& hold) const;

  /// A new hold on the same block, with a lease of its own and the same `sharing`.
  [[nodiscard]] Hold* hold_again(const Hold& hold);

  [[nodiscard]] const Record& record_of(const Hold& hold) const {
    return leases.records()[leases.block_of(hold.lease)];
  }
  [[nodiscard]] Arena arena_of(const Hold& hold) const {
    return LeaseTable::arena_of(record_of(hold));
  }

  /// Null if this process cannot use a GPU.
  [[nodiscard]] static const DeviceDriver* driver() noexcept { return registry().driver.load(); }

  /// cuda.hpp calls it before `main`, or as its shared library loads. Returns the one before.
  static const DeviceDriver* link(const DeviceDriver* driver) noexcept {
    return registry().driver.exchange(driver);
  }

  /// Keeps `resource` until this participant has left. The mapping outlasts it.
  void keep(std::shared_ptr<void> resource);

  /// Waits for this process's work on a device's buffer.
  void settle(const Hold& hold) const;

  /// Returns false if that work may still be running. The driver then has the lease, and a
  /// reference to this attachment.
  bool settle_or_defer(const Hold& hold) noexcept;

  [[nodiscard]] bool same_pool(const Attachment& other) const noexcept {
    return this == &other || region.identity().id == other.region.identity().id;
  }

  [[nodiscard]] bool maps(const void* pointer) const noexcept {
    const auto start = reinterpret_cast<std::uintptr_t>(region.payload());
    return start != 0 &&
           reinterpret_cast<std::uintptr_t>(pointer) - start < region.layout().capacity;
  }

  /// The attachment of this pool and process that maps `pointer`, retained; or null.
  Attachment* find_mapper(const void* pointer);

  /// This process's seat, if it is a worker of this pool.
  [[nodiscard]] Seat* seat() const noexcept {
    return seat_number == 0 ? nullptr : &region.seat(seat_number - 1);
  }

  /// Whether this is the worker itself, which is restarted, and not a process that it started.
  [[nodiscard]] bool owns_seat() const noexcept {
    return seat_number != 0 && seat()->process.load() == process;
  }

  void mark_ready() const noexcept {
    if (seat_number != 0 && seat()->ready.load() == 0) [[unlikely]]
      announce();
  }

  Birthplace birthplace;
  std::uint32_t seat_number = 0;  // 1 + its index
  std::uint64_t process = 0;      // from `process_number`, if it has a seat
  LocalReferences local_references{leases};
  BlockCache block_cache{*this};

 private:
  /// The fork guard covers the list.
  struct Registry {
    static constexpr const char* part_name = "attachments";
    static std::uint64_t form() noexcept { return Attachment::form(); }

    Attachment* first = nullptr;
    bool watches_exit = false;
    std::atomic<const DeviceDriver*> driver{nullptr};
  };

  static Registry& registry() noexcept { return process_wide<Registry>(); }

  static constexpr std::uint32_t least_pause = 1024;  // in holds

  ~Attachment() = default;

  /// A turn in which the hold has just these references. A search may have added one since the
  /// caller looked, and its pause may have ended.
  [[gnu::always_inline]] ThreadCounts::Turn begin_last_turn(const Hold& hold,
                                                            std::uint32_t references) noexcept {
    const auto turn = references_.begin();
    if (!turn || hold.references.load() == references) [[likely]]
      return turn;
    turn.end(0);
    return {};
  }

  void count_atomically(const Hold& hold) noexcept;

  void unite() noexcept;

  void release(LeaseId lease) noexcept {
    leases.release(lease);
    block_cache.note_release(lease);
  }

  void let_go_atomically(Hold& hold, std::uint64_t reference) noexcept;

  void announce() const noexcept;

  /// Whether it has joined a named pool, and has yet to see to the messages that would go with it.
  [[nodiscard]] bool owes_a_wait() const noexcept {
    return !birthplace.inherited() && !region.name().empty() && participants.self() != 0 &&
           !waited_;
  }

  /// For the attachments that `exit` does not destroy.
  static void wait_at_exit() noexcept;

  void destroy() noexcept;

  LocalCount users_;
  ThreadCounts references_;
  std::mutex searching_;  // It covers each search, and each pause's start and end.
  std::atomic<std::uint32_t> holds_to_pause_{0};  // a guide only, so it pairs with nothing
  LivenessLock liveness_;
  std::vector<std::shared_ptr<void>> resources_;
  Attachment* next_ = nullptr;
  bool waited_ = false;  // The fork guard covers it.
};

/// A counted reference to an `Attachment`.
class AttachmentRef {
 public:
  /// Takes over one reference.
  explicit AttachmentRef(Attachment* attachment = nullptr) noexcept : attachment_(attachment) {}
  AttachmentRef(const AttachmentRef& other) noexcept : attachment_(other.attachment_) {
    if (attachment_ != nullptr) attachment_->retain();
  }
  AttachmentRef(AttachmentRef&& other) noexcept
      : attachment_(std::exchange(other.attachment_, nullptr)) {}
  AttachmentRef& operator=(AttachmentRef other) noexcept {
    std::swap(attachment_, other.attachment_);
    return *this;
  }
  ~AttachmentRef() {
    if (attachment_ != nullptr) attachment_->drop();
  }

  explicit operator bool() const noexcept { return attachment_ != nullptr; }
  Attachment* operator->() const noexcept { return attachment_; }
  Attachment& operator*() const noexcept { return *attachment_; }

  /// For the start of a public function.
  [[nodiscard]] Attachment& checked() const {
    if (attachment_ == nullptr) [[unlikely]] {
      fail(Errc::invalid_argument, {"this Pool has been moved from. Use the one it was moved to."});
    }
    attachment_->birthplace.check();
    return *attachment_;
  }

 private:
  Attachment* attachment_;
};

/// For the start of a public function, on an object that owns its state through a pointer.
template <class Pointer>
auto& checked(const Pointer& state) {
  if (!state) [[unlikely]] {
    fail(Errc::invalid_argument, {"this object has been moved from. Use the one it was moved to."});
  }
  state->pool().birthplace.check();
  return *state;
}

/// For state with threads or mutexes, which a forked child cannot take apart.
struct DeleteUnlessInherited {
  void operator()(auto* state) const noexcept {
    if (!state->pool().birthplace.inherited()) delete state;
  }
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/pool/attachment_cold.ipp>
#endif

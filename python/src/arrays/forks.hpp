#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "../basics/interpreter.hpp"
#include "../stand_ins/keeper.hpp"

/// What `fork` does to the arrays that lie in a pool.
///
/// A child inherits such an array as a view of shared pages, with no lease. So just before a fork,
/// the parent makes a keeper: a participant that belongs to no process, and that takes a lease on
/// each block that an array shows. The keeper's liveness lock hangs on a mapping which only the
/// child and its own children keep. Once they have all exited or called `exec`, it counts as dead
/// and its leases are swept. The parent may let go of the arrays, or die, at any time.
namespace tensorhop::python {

/// Something that an array's elements lie in.
class Exported {
 public:
  explicit Exported(Buffer buffer);
  Exported(const Exported&) = delete;
  Exported& operator=(const Exported&) = delete;
  virtual ~Exported();

  [[nodiscard]] const Buffer& buffer() const noexcept { return buffer_; }

  /// It runs inside `fork`, with the GIL.
  virtual void before_fork() noexcept {}

 private:
  friend class Forks;

  Buffer buffer_;
  Exported* previous_ = nullptr;
  Exported* next_ = nullptr;
};

class Forks {
 public:
  /// It is never destroyed, since a DLPack capsule may be released after the interpreter has gone.
  static Forks& instance() {
    static Forks* const forks = [] {
      detail::ForkGuard::instance();  // Its handler must run after ours, so it registers first.
      const int error =
          ::pthread_atfork([] { instance().prepare(); }, [] { instance().in_parent(); },
                           [] { instance().in_child(); });
      if (error != 0) detail::fail_system(error, {"cannot register a fork handler"});
      return new Forks;
    }();
    return *forks;
  }

  /// It is held all through a fork, so a child finds whole what it guards.
  [[nodiscard]] std::mutex& mutex() noexcept { return mutex_; }

  void add(Exported& one) noexcept {
    const std::lock_guard lock(mutex_);
    one.next_ = std::exchange(first_, &one);
    if (one.next_ != nullptr) one.next_->previous_ = &one;
    changed_ = true;
  }

  void remove(Exported& one) noexcept {
    const std::lock_guard lock(mutex_);
    (one.previous_ != nullptr ? one.previous_->next_ : first_) = one.next_;
    if (one.next_ != nullptr) one.next_->previous_ = one.previous_;
    changed_ = true;
  }

 private:
  using Holds = std::vector<detail::Hold*>;

  /// Where no keeper can be made, the parent holds the blocks until a later fork finds them unused.
  struct Unkept {
    std::vector<Buffer> buffers;
    std::uint64_t serial = 0;
  };

  /// A fork by a thread without the GIL is a library's, whose child runs no Python.
  void prepare() noexcept {
    const bool by_python = has_python_to_itself();
    if (by_python) std::erase_if(unkept_, is_unused);
    mutex_.lock();
    if (!by_python) return;
    std::map<detail::Attachment*, Holds> held;
    for (Exported* one = first_; one != nullptr; one = one->next_) {
      detail::Hold* hold = detail::Access::hold(one->buffer());
      if (hold->data == nullptr || hold->attachment->birthplace.inherited()) continue;
      one->before_fork();
      held[hold->attachment].push_back(hold);
    }
    if (std::exchange(changed_, false)) last_serials_.clear();
    for (auto& [pool, holds] : held) keep(*pool, holds);
  }

  void in_parent() noexcept {
    tokens_.clear();
    mutex_.unlock();
  }

  void in_child() noexcept {
    std::ranges::move(tokens_, std::back_inserter(inherited_tokens_));
    tokens_.clear();
    unkept_.clear();
    last_serials_.clear();
    mutex_.unlock();
  }

  void keep(detail::Attachment& pool, Holds& holds) noexcept {
    std::ranges::sort(holds);
    holds.erase(std::ranges::unique(holds).begin(), holds.end());
    std::uint64_t serial = 0;
    try {
      if (share_last_keeper(pool)) return;
      const detail::File own = pool.region.file().reopen();
      const std::uint64_t locked = pool.participants.lock_new_byte(own);
      static_cast<void>(own.try_lock(locked, F_RDLCK));  // so that later children can share it
      tokens_.emplace_back(own, 1);
      last_serials_[&pool] = serial = locked;
      if (is_crowded(pool, holds.size())) return hold_for_child(holds, serial);
      const detail::Owner keeper = enter_keeper(pool, serial);
      Deadline deadline(25 * detail::tick);
      const detail::PoolLock lock(pool, deadline);
      lock.require(pool);
      pool.make_room_for_leases(holds.size());
      for (const detail::Hold* hold : holds) {
        pool.leases.add_lease(pool.leases.block_of(hold->lease), keeper);
      }
    } catch (const std::exception&) {
      hold_for_child(holds, serial);
    }
  }

  /// Children that are forked in a row inherit the same arrays, and so need only one keeper.
  bool share_last_keeper(detail::Attachment& pool) {
    const auto last = last_serials_.find(&pool);
    if (last == last_serials_.end()) return false;
    const detail::File own = pool.region.file().reopen();
    // If another description has the lock after this one has, nobody can have seen it free.
    if (!own.try_lock(last->second, F_RDLCK) || !own.is_locked(last->second, 1)) return false;
    tokens_.emplace_back(own, 1);
    return true;
  }

  /// Keepers leave half of the participants, and half of the leases, to processes.
  static bool is_crowded(const detail::Attachment& pool, std::size_t leases) {
    std::size_t participants = 0;
    pool.participants.refresh();
    pool.participants.for_each([&](detail::ParticipantId) { ++participants; });
    if (const auto crowded =
            [&] {
              return pool.header().further_live.load() + leases > detail::max_further_leases / 2;
            };
        crowded()) {
      Deadline brief(detail::tick);
      if (const detail::PoolLock lock{pool, brief}) pool.reclaim();
      if (crowded()) return true;
    }
    return participants >= detail::max_participants / 2;
  }

  void hold_for_child(const Holds& holds, std::uint64_t serial) {
    Unkept& unkept = unkept_.emplace_back(Unkept{.buffers = {}, .serial = serial});
    for (detail::Hold* hold : holds) {
      hold->references.increment();
      unkept.buffers.push_back(detail::Access::buffer(hold));
    }
  }

  static bool is_unused(const Unkept& unkept) noexcept {
    const detail::Attachment& pool = *detail::Access::hold(unkept.buffers.front())->attachment;
    return unkept.serial != 0 && !pool.region.file().is_locked(unkept.serial, 1);
  }

  std::mutex mutex_;
  Exported* first_ = nullptr;
  bool changed_ = false;
  std::map<const detail::Attachment*, std::uint64_t> last_serials_;
  std::vector<detail::Mapping> tokens_;  // for the child that is being forked
  std::vector<detail::Mapping> inherited_tokens_;
  std::vector<Unkept> unkept_;
};

inline Exported::Exported(Buffer buffer) : buffer_(std::move(buffer)) {
  Forks::instance().add(*this);
}

inline Exported::~Exported() { Forks::instance().remove(*this); }

/// The buffers that each Python `Tensor` has shown by the buffer protocol. They count as exported
/// for the rest of its life, since some readers keep the object and not the `Py_buffer`.
class ShownBuffers {
 public:
  static void add(nb::handle object, const Buffer& buffer) {
    const auto [entry, is_new] = all().try_emplace(object.ptr());
    if (is_new)
      nb::keep_alive_cb(object, object.ptr(), [](void* key) noexcept { all().erase(key); });
    if (!ends_with(entry->second, buffer)) entry->second.emplace_back(buffer);
  }

  /// Returns whether it had been shown. The object must still hold it.
  static bool remove(nb::handle object, const Buffer& buffer) noexcept {
    const auto entry = all().find(object.ptr());
    if (entry == all().end() || !ends_with(entry->second, buffer)) return false;
    entry->second.pop_back();
    return true;
  }

 private:
  static std::unordered_map<void*, std::list<Exported>>& all() {
    static auto* const shown = new std::unordered_map<void*, std::list<Exported>>;
    return *shown;
  }

  static bool ends_with(const std::list<Exported>& list, const Buffer& buffer) noexcept {
    return !list.empty() &&
           detail::Access::hold(list.back().buffer()) == detail::Access::hold(buffer);
  }
};

}  // namespace tensorhop::python

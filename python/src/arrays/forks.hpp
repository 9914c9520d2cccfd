#pragma once

#include <list>
#include <tensorhop/detail/mailbox/enclosed.hpp>
#include <tensorhop/detail/mailbox/keeper.hpp>
#include <unordered_map>

#include "../basics/interpreter.hpp"

/// What `fork` does to the arrays that lie in a pool. A child inherits such an array as a view of
/// shared pages, so each is listed here, and a keeper holds its block for the child.
namespace tensorhop::python {

/// Something that an array's elements lie in.
class Exported {
 public:
  explicit Exported(Buffer buffer);
  Exported(const Exported&) = delete;
  Exported& operator=(const Exported&) = delete;
  ~Exported();

  [[nodiscard]] const Buffer& buffer() const noexcept { return buffer_; }

 private:
  friend class Forks;

  Buffer buffer_;
  detail::BlockId kept_ = 0;  // its block, from the first fork on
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

  struct Inherited {
    detail::BlockId block;
    std::ptrdiff_t offset;
  };

  /// The block that is kept for this process at an address, which lies in an ancestor's mapping.
  [[nodiscard]] std::optional<Inherited> find_inherited(const std::byte* address) {
    const std::lock_guard lock(mutex_);
    for (const Exported* one = first_; one != nullptr; one = one->next_) {
      const detail::Hold& hold = *detail::Access::hold(one->buffer());
      if (one->kept_ != 0 && address >= hold.data && address < hold.data + hold.size) {
        return Inherited{one->kept_, address - hold.data};
      }
    }
    return std::nullopt;
  }

  /// It runs first inside `fork`, with the GIL.
  void (*before_all)() noexcept = nullptr;

 private:
  /// A fork by a thread without the GIL is a library's, whose child runs no Python.
  void prepare() noexcept {
    const bool by_python = has_python_to_itself();
    if (by_python) {
      if (before_all != nullptr) before_all();
      keepers_.drop_unused();
    }
    mutex_.lock();
    if (!by_python) return;
    std::vector<detail::Hold*> holds;
    for (Exported* one = first_; one != nullptr; one = one->next_) {
      detail::Hold* hold = detail::Access::hold(one->buffer());
      if (hold->data == nullptr || hold->attachment->birthplace.inherited()) continue;
      one->kept_ = detail::Enclosed::block_of(one->buffer());
      holds.push_back(hold);
    }
    keepers_.before_fork(std::move(holds), std::exchange(changed_, false));
  }

  void in_parent() noexcept {
    keepers_.in_parent();
    mutex_.unlock();
  }

  void in_child() noexcept {
    keepers_.in_child();
    mutex_.unlock();
  }

  std::mutex mutex_;
  Exported* first_ = nullptr;
  bool changed_ = false;
  detail::ForkKeepers keepers_;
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
    if (is_new) {
      nb::keep_alive_cb(object, object.ptr(), [](void* key) noexcept {
        const Alone alone;
        all().erase(key);
      });
    }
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

#pragma once

#include <deque>
#include <tensorhop/detail/mailbox/reserve.hpp>
#include <tensorhop/detail/os/thread.hpp>

#include "../api/tensors.hpp"
#include "window.hpp"

namespace tensorhop::python {

/// One pool as the stand-ins of this process use it. A child joins the pool only once it has a use
/// for it. It needs the GIL.
class Store {
 public:
  /// The only one for a pool. It is of no use until `use` or `inherit`.
  static std::shared_ptr<Store> of(std::uint64_t id, const std::string& name) {
    std::erase_if(all(), [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Store> store = all()[id].lock();
    if (!store) all()[id] = store = std::make_shared<Store>(id, name);
    return store;
  }

  /// The one whose pool an address lies in, if any.
  static std::shared_ptr<Store> holding(const std::byte* address) {
    for (const auto& [id, weak] : std::map(all())) {
      std::shared_ptr<Store> store = weak.lock();
      if (store && store->find(address)) return store;
    }
    return nullptr;
  }

  Store(std::uint64_t pool_id, std::string pool_name) : id(pool_id), name(std::move(pool_name)) {}

  void use(Pool pool) {
    if (attached() != nullptr) return;
    // A forked child never destroys its parent's attachment.
    if (pool_) ancestors_.push_back(&*detail::Access::inside(*pool_));
    pool_ = std::move(pool);
    tended_ = std::make_shared<std::atomic<bool>>(false);
  }

  /// Takes over a descriptor of the pool's file.
  void inherit(int descriptor) {
    inherited_ = detail::File(descriptor);
    ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }

  [[nodiscard]] const detail::File& file() const {
    return inherited_ ? inherited_ : detail::Access::inside(pool_.value())->region.file();
  }

  /// Null until this process has joined the pool.
  [[nodiscard]] detail::Attachment* attached() const noexcept {
    detail::Attachment* inside = pool_ ? &*detail::Access::inside(*pool_) : nullptr;
    return inside != nullptr && !inside->birthplace.inherited() ? inside : nullptr;
  }

  /// It joins the pool if it must.
  const Pool& pool() {
    if (attached() == nullptr) use(open_descriptor(file().descriptor(), id, name));
    return pool_.value();
  }

  /// The same, but null if it cannot.
  detail::Attachment* reach() {
    try {
      pool();
    } catch (const Error&) {
      return nullptr;
    }
    return attached();
  }

  struct Found {
    Buffer buffer;
    std::ptrdiff_t offset;
  };

  /// The buffer that an address lies in, which may be one that came through `fork`.
  std::optional<Found> find(const std::byte* address) {
    if (reach() == nullptr) return std::nullopt;
    if (const std::optional<Buffer> buffer = pool().find(address)) {
      return Found{*buffer, address - buffer->data()};
    }
    for (const detail::Attachment* ancestor : ancestors_) {
      if (!ancestor->maps(address)) continue;
      if (const auto kept = Forks::instance().find_inherited(address)) {
        return Found{Enclosed::share(*attached(), kept->block, 0).to_buffer(), kept->offset};
      }
    }
    return std::nullopt;
  }

  /// Blocks recur, so a few shared windows are kept for the next value in their place.
  Window shared_window(const Enclosed& block) {
    const auto found = std::ranges::find_if(
        idle_, [range = Window::range_for(block)](const Window& each) { return each.maps(range); });
    if (found == idle_.end()) return {block, MAP_SHARED};
    Window window = std::move(*found);
    idle_.erase(found);
    idle_bytes_ -= window.size();
    window.show(block);
    return window;
  }

  void keep(Window window) noexcept {
    constexpr std::size_t most_windows = 64;
    constexpr std::size_t little = std::size_t{16} << 20;
    if (window.data() == nullptr) return;
    idle_bytes_ += window.size();
    idle_.push_front(std::move(window));
    rlimit addresses{};
    if (idle_bytes_ > little) ::getrlimit(RLIMIT_AS, &addresses);
    const std::size_t most = addresses.rlim_cur == RLIM_INFINITY ? 64 * little : little;
    for (; idle_.size() > most_windows || idle_bytes_ > most; idle_.pop_back()) {
      idle_bytes_ -= idle_.back().size();
    }
  }

  void note_dropped(std::size_t bytes) noexcept {
    constexpr std::size_t worth_a_look = std::size_t{2} << 20;
    if ((dropped_bytes_ += bytes) >= worth_a_look) tidy();
  }

  /// Gives the system back what has been dropped, unless the pool is the user's to manage.
  void tidy() noexcept {
    dropped_bytes_ = 0;
    if (attached() == nullptr || attached()->region.identity().lean == 0) return;
    try {
      const std::optional<nanoseconds> pause = detail::shed(*attached());
      if (!pause || tended_->exchange(true)) return;
      detail::start_thread([pool = pool_.value(), tended = tended_, pause](const std::stop_token&) {
        tend(detail::attachment_of(pool), *tended, pause);
      }).detach();
    } catch (const std::exception&) {
      tended_->store(false);  // The pages stay until the next drop.
    }
  }

  const std::uint64_t id;
  const std::string name;
  std::size_t kept_bytes = 0;  // of the values that are in use here

 private:
  static std::map<std::uint64_t, std::weak_ptr<Store>>& all() {
    static auto* const stores = new std::map<std::uint64_t, std::weak_ptr<Store>>;
    return *stores;
  }

  /// Ends a warm spell, since the program may never call a stand-in again.
  static void tend(const detail::Attachment& pool, std::atomic<bool>& tended,
                   std::optional<nanoseconds> pause) noexcept {
    try {
      do {
        std::this_thread::sleep_for(*pause);
        tended = false;
        pause = detail::shed(pool);
      } while (pause && !tended.exchange(true));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the pages only stay longer
    }
  }

  std::optional<Pool> pool_;
  detail::File inherited_;
  std::vector<const detail::Attachment*> ancestors_;
  std::deque<Window> idle_;  // the newest first
  std::size_t idle_bytes_ = 0;
  std::size_t dropped_bytes_ = 0;
  std::shared_ptr<std::atomic<bool>> tended_;  // Whether a thread is waiting to call `shed`.
};

struct StoreHandle {
  static StoreHandle of(const Pool& pool) {
    const detail::Region& region = detail::attachment_of(pool).region;
    StoreHandle handle{Store::of(region.identity().id, region.name())};
    handle.store->use(pool);
    return handle;
  }

  static std::optional<StoreHandle> create() {
    try {
      detail::AttachmentRef pool = unlocked(detail::create_lean);
      if (pool) return of(detail::Access::make<Pool>(std::move(pool)));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the process's limits allow none
    }
    return std::nullopt;
  }

  std::shared_ptr<Store> store;
};

inline void bind_store(Module& module) {
  using Self = const StoreHandle&;
  Class<StoreHandle>(module, "Store")
      .def_prop_ro("id", [](Self self) { return self.store->id; })
      .def_prop_ro("name", [](Self self) { return self.store->name; })
      .def("descriptor", [](Self self) { return self.store->file().descriptor(); })
      .def("reach", [](Self self) { return self.store->reach() != nullptr; })
      .def("pool", [](Self self) { return PoolHandle(self.store->pool()); })
      .def("tidy", [](Self self) { self.store->tidy(); });
  module.def("create_store", StoreHandle::create);
  module.def("store_of", [](PoolHandle& pool) { return StoreHandle::of(pool.get()); });
  module.def("inherit_store", [](int descriptor, std::uint64_t id, const std::string& name) {
    StoreHandle handle{Store::of(id, name)};
    handle.store->inherit(descriptor);
    return handle;
  });
  module.def("store_holding", [](std::uintptr_t address) -> std::optional<StoreHandle> {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only compared
    std::shared_ptr<Store> store = Store::holding(reinterpret_cast<const std::byte*>(address));
    return store ? std::optional(StoreHandle{std::move(store)}) : std::nullopt;
  });
}

}  // namespace tensorhop::python

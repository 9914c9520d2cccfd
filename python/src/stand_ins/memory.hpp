#pragma once

#include "../api/tensors.hpp"

/// The bytes under the arrays that the stand-ins send.
///
/// A value has a block to itself, in whole pages, and only one process holds it at a time. It is
/// read and written in place, through a mapping of the pool that `Pool::find` does not know, so all
/// else takes it for ordinary memory. Just before a fork its pages are mapped again, privately.
/// From then on parent and child each have their own, and the block does not change.
namespace tensorhop::python {

inline std::size_t whole_pages(std::size_t bytes) noexcept {
  return detail::round_up(bytes, detail::page_size());
}

/// Puts another mapping of the same bytes of the pool in the place of whole pages.
inline bool remap(const detail::Attachment& pool, std::byte* at, std::size_t size,
                  std::size_t offset, int flags) noexcept {
  return ::mmap(at, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED | MAP_NORESERVE,
                pool.region.file().descriptor(), static_cast<off_t>(offset)) != MAP_FAILED &&
         ::madvise(at, size, MADV_DONTDUMP) == 0;
}

class Memory;

/// One pool as the stand-ins of this process use it. It needs the GIL.
class Store {
 public:
  explicit Store(Pool pool) : pool_(std::move(pool)), inside_(&detail::attachment_of(pool_)) {}

  /// The store of a pool, which `open()` gives if there is none yet.
  template <class Open>
  static std::shared_ptr<Store> of(std::uint64_t id, Open open) {
    static auto* const stores = new std::map<std::uint64_t, std::weak_ptr<Store>>;
    std::erase_if(*stores, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Store> store = (*stores)[id].lock();
    if (!store || store->inherited()) (*stores)[id] = store = std::make_shared<Store>(open());
    return store;
  }

  [[nodiscard]] const Pool& pool() const noexcept { return pool_; }
  [[nodiscard]] detail::Attachment& inside() const noexcept { return *inside_; }
  [[nodiscard]] bool inherited() const noexcept { return inside_->birthplace.inherited(); }

  /// Where the pool is mapped for values; null if there is no address space left.
  [[nodiscard]] std::byte* alias() {
    try {
      if (alias_.data() == nullptr)
        alias_ = {inside_->region.file(), inside_->region.layout().size};
    } catch (const Error&) {
      return nullptr;
    }
    return alias_.data();
  }

  /// Past this, values are copied out as they arrive. After a fork each costs two of the kernel's
  /// 65,530 mappings, and senders need room.
  [[nodiscard]] bool may_keep(std::size_t bytes) const noexcept {
    constexpr std::size_t most_values = 8192;
    return values < most_values && kept_bytes + bytes <= inside_->region.layout().capacity / 2;
  }

  /// Gives the system back what has been dropped, in a pool that the user does not manage.
  void tidy() noexcept {
    constexpr std::size_t worth_it = std::size_t{4} << 20;
    if (!automatic || dropped_bytes < worth_it || inherited()) return;
    dropped_bytes = 0;
    try {
      detail::trim(*inside_, Deadline(detail::over), false);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the pages only stay longer
    }
  }

  static inline std::size_t values = 0;  // in all stores
  std::size_t kept_bytes = 0;
  std::size_t dropped_bytes = 0;
  std::size_t mailboxes = 0;
  bool automatic = false;

 private:
  Pool pool_;
  detail::Attachment* inside_;
  detail::Mapping alias_;
};

/// A block, or for a value the whole pages within one, as a Python buffer.
class Memory {
 public:
  /// With a size it is a value, and the store's alias has been mapped. Without, it is shared.
  Memory(std::shared_ptr<Store> store, Buffer buffer, std::optional<std::size_t> size)
      : store_(std::move(store)), size_(size.value_or(buffer.size())), is_value_(size) {
    const detail::Hold& hold = *detail::Access::hold(buffer);
    data_ = hold.data;
    pages_.emplace(std::move(buffer), *this);
    if (!is_value_) {
      opening_.emplace(pages_->buffer());
      return;
    }
    const auto start = static_cast<std::size_t>(data_ - hold.attachment->region.at<std::byte>(0));
    offset_ = whole_pages(start);
    data_ = store_->alias() + offset_;
    by_address().emplace(data_, this);
    ++Store::values;
    store_->kept_bytes += size_;
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  ~Memory() {
    if (!is_value_) return;
    const Alone alone;
    by_address().erase(data_);
    --Store::values;
    store_->kept_bytes -= size_;
    store_->dropped_bytes += size_;
    if (private_ && !remap(store_->inside(), data_, whole_pages(size_), offset_, MAP_SHARED)) {
      Buffer never_released = buffer();  // This process would not see the block's next contents.
      detail::Access::disown(never_released);
    }
    pages_.reset();
    if (store_->mailboxes == 0) store_->tidy();
  }

  static std::size_t block_for(std::size_t size) noexcept {
    return whole_pages(size) + detail::page_size() - detail::unit;
  }

  /// The value that starts at an address, if any.
  static Memory* value_at(const std::byte* address) {
    const auto found = by_address().find(address);
    return found == by_address().end() ? nullptr : found->second;
  }

  /// Whether a sender in this process still has the block. A second value would share its mapping.
  static bool has_value_in(Store& store, const Buffer& buffer) {
    const auto offset =
        static_cast<std::size_t>(buffer.data() - store.inside().region.at<std::byte>(0));
    return value_at(store.alias() + whole_pages(offset)) != nullptr;
  }

  [[nodiscard]] const Store& store() const noexcept { return *store_; }
  [[nodiscard]] const Buffer& buffer() const noexcept { return pages_->buffer(); }
  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool is_value() const noexcept { return is_value_; }

  /// Whether the block may no longer hold what this process sees.
  [[nodiscard]] bool is_private() const noexcept { return private_; }

  /// A read maps the pages around it too, where a write would fault for each.
  void map_pages() const noexcept {
    constexpr std::size_t fault_around = std::size_t{64} << 10;
    for (std::size_t at = 0; at < size_; at += fault_around) {
      [[maybe_unused]] const std::byte seen = *static_cast<const volatile std::byte*>(data_ + at);
    }
  }

 private:
  struct Pages final : Exported {
    Pages(Buffer buffer, Memory& memory) : Exported(std::move(buffer)), of(&memory) {}

    void before_fork() noexcept override {
      if (!of->is_value_ || std::exchange(of->private_, true)) return;
      if (remap(of->store_->inside(), of->data_, whole_pages(of->size_), of->offset_, MAP_PRIVATE))
        return;
      std::perror("tensorhop: an array stays shared across fork(), since mmap failed");
    }

    Memory* of;
  };

  static std::map<const std::byte*, Memory*>& by_address() {
    static auto* const values = new std::map<const std::byte*, Memory*>;
    return *values;
  }

  std::shared_ptr<Store> store_;
  std::optional<Pages> pages_;
  std::optional<Opening> opening_;
  std::byte* data_ = nullptr;
  std::size_t size_;
  std::size_t offset_ = 0;  // in the pool's file
  bool is_value_;
  bool private_ = false;
};

inline nb::object make_memory(std::shared_ptr<Store> store, Buffer buffer,
                              std::optional<std::size_t> size = {}) {
  nb::object object = nb::inst_alloc(nb::type<Memory>());
  new (nb::inst_ptr<Memory>(object)) Memory(std::move(store), std::move(buffer), size);
  nb::inst_mark_ready(object);
  return object;
}

/// Another process is to write to the buffer, so no later send can promise that it stays as it is.
inline void share_on_purpose(const Buffer& buffer) noexcept {
  detail::Sharing& sharing = detail::Access::hold(buffer)->sharing;
  if (!sharing.is_read_only()) sharing.add(detail::sharing::open);
}

/// The opposite of `Mailbox.share`.
inline TensorObject tensor_over(const Memory& memory, nb::handle name, nb::handle dtype,
                                nb::handle shape, nb::handle strides, std::size_t byte_offset,
                                bool writable) {
  Tensor tensor;
  detail::View& view = detail::Access::inside(tensor);
  view.name.assign(from_str(name));
  view.dtype = parse_dtype(dtype);
  view.shape = parse_shape(shape);
  view.strides = parse_shape(strides);
  view.byte_offset = byte_offset;
  view.writable = writable;
  view.buffer = memory.buffer();
  view.place();
  detail::Access::hold(view.buffer)
      ->sharing.add(writable ? detail::sharing::open : detail::sharing::frozen);
  return {std::move(tensor)};
}

inline void bind_memory(Module& module) {
  constexpr auto fill = [](PyObject* self, Py_buffer* view, int flags) noexcept {
    const Memory& memory = *nb::inst_ptr<Memory>(self);
    const auto size = static_cast<Py_ssize_t>(memory.data() != nullptr ? memory.size() : 0);
    return PyBuffer_FillInfo(view, self, memory.data(), size, 0, flags);
  };
  static const std::array<PyType_Slot, 2> entries{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(+fill)}, {0, nullptr}}};
  Class<Memory>(module, "Memory", nb::type_slots(entries.data()))
      .def_prop_ro("nbytes", &Memory::size)
      .def_prop_ro("is_value", &Memory::is_value)
      .def_prop_ro("is_private", &Memory::is_private)
      .def("tensor", tensor_over);
}

}  // namespace tensorhop::python

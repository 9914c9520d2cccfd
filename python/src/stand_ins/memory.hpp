#pragma once

#include "store.hpp"

/// The bytes under the arrays that the stand-ins send.
///
/// A value has a block of the pool, or the heap's memory if there is no room. Its receiver copies a
/// small one out. A large one has whole pages, which the receiver maps by themselves, so all else
/// takes them for ordinary memory. It writes to them in place if no other message has the same
/// block, and otherwise to copies that the kernel makes. Just before a fork all the pages are
/// copied in that way, and the block is released.
namespace tensorhop::python {

/// Where a copy that a sender has made can be found again.
struct Whereabouts {
  struct Queued {
    std::uint64_t number;
    detail::BlockId block;
    std::uint64_t size;
  };

  std::weak_ptr<Enclosed> unsent;
  std::optional<Queued> queued;
  std::uint64_t promise = 0;  // under which its bytes were last given, if any
  bool is_repeat = false;     // Whether it has stood for a second value.
};

/// A value. It is *open* while Python can reach its bytes. Until then, several may have one block.
class Memory {
 public:
  /// `store` may be null for bytes on the heap. With `window` it is open.
  Memory(std::shared_ptr<Store> store, std::shared_ptr<Enclosed> bytes, Window window = {},
         bool is_private = false)
      : store_(std::move(store)),
        bytes_(std::move(bytes)),
        window_(std::move(window)),
        size_(bytes_->size()),
        private_(is_private) {
    if (window_.data() == nullptr) return;
    Forks::instance().before_all = leave_pool_all;
    mapped().emplace(window_.data(), this);
    store_->kept_bytes += size_;
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  ~Memory() {
    const Alone alone;
    close();
    release();
  }

  /// The value that starts at an address, if that is mapped from a pool.
  static Memory* at(const void* address) {
    const auto found = mapped().find(address);
    return found == mapped().end() ? nullptr : found->second;
  }

  /// Past this, values are copied out as they arrive. Each costs one of the kernel's 65,530
  /// mappings, and senders need room.
  static bool may_keep(const Store& store, std::size_t bytes) noexcept {
    constexpr std::size_t most_values = 8192;
    return mapped().size() < most_values &&
           store.kept_bytes + bytes <= store.attached()->region.layout().capacity / 2;
  }

  [[nodiscard]] const std::shared_ptr<Store>& store() const noexcept { return store_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// Null if it lies in a block that is not mapped here.
  [[nodiscard]] char* data() const noexcept {
    return window_.data() != nullptr ? window_.data() : bytes_ ? bytes_->heap() : nullptr;
  }

  /// Whether a block of the pool holds what this process would see.
  [[nodiscard]] bool is_in_pool() const noexcept {
    return !private_ && bytes_ && bytes_->heap() == nullptr;
  }

  /// Unmaps it. No array may be left over it.
  void close() noexcept {
    if (window_.data() == nullptr) return;
    mapped().erase(window_.data());
    if (bytes_) store_->kept_bytes -= size_;
    Window window = std::move(window_);
    if (!private_) store_->keep(std::move(window));
  }

  void release() noexcept {
    const bool had_block = bytes_ && bytes_.use_count() == 1 && bytes_->heap() == nullptr;
    bytes_.reset();
    if (had_block) store_->note_dropped(size_);
  }

  /// It is null once it has been sent.
  [[nodiscard]] std::shared_ptr<Enclosed>& bytes() noexcept { return bytes_; }

  std::shared_ptr<Whereabouts> whereabouts;

 private:
  static std::map<const void*, Memory*>& mapped() {
    static auto* const values = new std::map<const void*, Memory*>;
    return *values;
  }

  static void leave_pool_all() noexcept {
    for (const auto& [address, memory] : mapped()) {
      if (memory->bytes_) memory->leave_pool();
    }
  }

  void leave_pool() noexcept {
    try {
      private_ = private_ || window_.make_private(*bytes_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is reported below
    }
    if (!private_) return std::perror("tensorhop: an array stays shared across fork()");
    window_.copy_pages();
    store_->kept_bytes -= size_;
    release();
  }

  std::shared_ptr<Store> store_;
  std::shared_ptr<Enclosed> bytes_;
  Window window_;
  std::size_t size_;
  bool private_;
};

/// A buffer of the pool that its holders share on purpose.
class SharedMemory {
 public:
  explicit SharedMemory(Buffer buffer) : exported_(std::move(buffer)), opening_(this->buffer()) {}

  [[nodiscard]] const Buffer& buffer() const noexcept { return exported_.buffer(); }
  [[nodiscard]] std::byte* data() const noexcept { return detail::Access::hold(buffer())->data; }
  [[nodiscard]] std::size_t size() const noexcept {
    return data() != nullptr ? detail::Access::hold(buffer())->size : 0;
  }

 private:
  Exported exported_;
  Opening opening_;
};

/// Makes the Python object of a class that cannot be moved.
template <class T, class... Arguments>
nb::object make_object(Arguments&&... arguments) {
  nb::object object = nb::inst_alloc(nb::type<T>());
  new (nb::inst_ptr<T>(object)) T(std::forward<Arguments>(arguments)...);
  nb::inst_mark_ready(object);
  return object;
}

/// An open value over a new block. It is None if there is no block, or it cannot be mapped.
inline nb::object open_memory(const std::shared_ptr<Store>& store, std::optional<Enclosed> block) {
  Window window = block ? store->shared_window(*block) : Window();
  if (!block || window.data() == nullptr) return nb::none();
  window.map_pages();
  return make_object<Memory>(store, std::make_shared<Enclosed>(*std::move(block)),
                             std::move(window));
}

/// Another for the same bytes, which are not open and have not been sent.
inline nb::object another_of(Memory& memory) {
  if (!memory.bytes()) fail(Errc::invalid_argument, {"this value has been sent already."});
  nb::object other = make_object<Memory>(memory.store(), memory.bytes());
  nb::inst_ptr<Memory>(other)->whereabouts = memory.whereabouts;
  return other;
}

/// Another process is to write to the buffer, so no later send can promise that it stays as it is.
inline void share_on_purpose(const Buffer& buffer) noexcept {
  detail::Sharing& sharing = detail::Access::hold(buffer)->sharing;
  if (!sharing.is_read_only()) sharing.add(detail::sharing::open);
}

/// The opposite of `Mailbox.share`.
inline TensorObject tensor_over(const SharedMemory& memory, nb::handle name, nb::handle dtype,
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

/// Binds a class whose `data()` and `size()` are a writable Python buffer.
template <class T>
Class<T> bind_bytes(Module& module, const char* name) {
  constexpr auto fill = [](PyObject* self, Py_buffer* view, int flags) noexcept {
    const T& memory = *nb::inst_ptr<T>(self);
    const auto size = static_cast<Py_ssize_t>(memory.data() != nullptr ? memory.size() : 0);
    return PyBuffer_FillInfo(view, self, memory.data(), size, 0, flags);
  };
  static const std::array<PyType_Slot, 2> entries{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(+fill)}, {0, nullptr}}};
  return Class<T>(module, name, nb::type_slots(entries.data()));
}

inline void bind_memory(Module& module) {
  bind_bytes<SharedMemory>(module, "SharedMemory").def("tensor", tensor_over);
  bind_bytes<Memory>(module, "Memory")
      .def_prop_ro("nbytes", &Memory::size)
      .def_prop_ro("is_in_pool", &Memory::is_in_pool)
      .def_prop_ro(
          "is_repeat",
          [](const Memory& self) { return self.whereabouts && self.whereabouts->is_repeat; })
      .def("another", another_of);
}

}  // namespace tensorhop::python

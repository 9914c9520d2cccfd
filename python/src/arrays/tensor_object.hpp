#pragma once

#include "openings.hpp"

/// What a Python `Tensor` consists of.
namespace tensorhop::python {

/// A read-only tensor's elements, for a reader that may write all the same. Large ones are mapped
/// again, copy-on-write, and others are copied. Any thread may release them, without the GIL.
class PrivatePages {
 public:
  explicit PrivatePages(const Tensor& tensor) : exported_(tensor.buffer()) {
    const detail::Hold& hold = *detail::Access::hold(tensor.buffer());
    const auto [begin, end] = detail::Access::inside(tensor).extent();
    const std::size_t step = end - begin >= worth_mapping ? detail::page_size() : detail::unit;
    shared_ = hold.data + begin - reinterpret_cast<std::uintptr_t>(hold.data + begin) % step;
    size_ = static_cast<std::size_t>(hold.data + end - shared_);
    // A page that has not been written shows the pool's, so that must not change either.
    if (end - begin >= worth_mapping && hold.sharing.is_read_only() && map(*hold.attachment))
      return;
    own_ = static_cast<std::byte*>(::operator new(size_, alignment));
    std::memcpy(own_ + (hold.data + begin - shared_), hold.data + begin, end - begin);
  }
  PrivatePages(const PrivatePages&) = delete;
  PrivatePages& operator=(const PrivatePages&) = delete;
  ~PrivatePages() {
    if (mapped_) {
      ::munmap(own_, size_);
      --mappings;
    } else {
      ::operator delete(own_, alignment);
    }
  }

  /// Where a byte of the tensor lies here.
  [[nodiscard]] std::byte* translate(const std::byte* shared) const noexcept {
    return own_ + (shared - shared_);
  }

 private:
  static constexpr std::size_t worth_mapping = std::size_t{128} << 10;
  static constexpr std::size_t most_mappings = 8192;  // of the 65,530 that the kernel allows
  static constexpr std::align_val_t alignment{detail::unit};

  bool map(const detail::Attachment& pool) noexcept {
    if (mappings >= most_mappings) return false;
    void* pages = ::mmap(
        nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
        pool.region.file().descriptor(),
        static_cast<off_t>(pool.region.layout().payload_arena) + (shared_ - pool.region.payload()));
    if (pages == MAP_FAILED) return false;
    own_ = static_cast<std::byte*>(pages);
    ++mappings;
    return mapped_ = true;
  }

  static inline std::atomic<std::size_t> mappings{0};

  Exported exported_;
  const std::byte* shared_;
  std::byte* own_ = nullptr;
  std::size_t size_;
  bool mapped_ = false;
};

[[noreturn]] inline void refuse_moved(std::string_view what) {
  fail(Errc::invalid_argument,
       {what, " was handed over by tensorhop.move(), so its contents are the receiver's. To keep ",
        "it, or to send it more than once, send it without move()."});
}

struct TensorObject {
  Tensor tensor;
  std::shared_ptr<const PrivatePages> pages{};  // if its elements are there, and not in the pool
  bool moved = false;

  /// Throws once it has been handed over.
  [[nodiscard]] const Tensor& checked() const {
    const detail::Hold* hold = detail::Access::hold(tensor.buffer());
    if (moved || (hold != nullptr && hold->sharing.has(detail::sharing::gone))) {
      refuse_moved("tensor " + detail::Access::inside(tensor).text());
    }
    return tensor;
  }

  [[nodiscard]] std::byte* first() const noexcept {
    return pages ? pages->translate(tensor.raw()) : tensor.raw();
  }

  /// Private pages are for the reader that they were made for.
  [[nodiscard]] bool writable() const noexcept { return !moved && !pages && tensor.writable(); }

  /// The same elements, as another view of them.
  [[nodiscard]] TensorObject with(Tensor view) const { return {std::move(view), pages}; }

  /// For a reader that may write. It is in the CPU's memory.
  void make_private_if_read_only() {
    if (!pages && !tensor.writable() && tensor.size() != 0) {
      pages = std::make_shared<PrivatePages>(tensor);
    }
  }
};

/// What a DLPack capsule owns. It holds no Python object, so any thread may release it, without the
/// GIL and even after the interpreter has gone.
template <class Capsule>
struct Export {
  explicit Export(TensorObject given) : object(std::move(given)), exported(object.tensor.buffer()) {
    if (!object.pages) opening.emplace(exported.buffer());
  }

  static void release(Capsule* self) { delete static_cast<Export*>(self->owner); }

  TensorObject object;
  Exported exported;
  std::optional<Opening> opening;
  Capsule capsule{};
};

}  // namespace tensorhop::python

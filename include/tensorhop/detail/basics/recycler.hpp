#pragma once

#include <pthread.h>

#include <cstddef>
#include <new>
#include <tensorhop/detail/basics/process_wide.hpp>  // It keeps `sweep` loaded.

#if defined(__SANITIZE_ADDRESS__)
#define TENSORHOP_DETAIL_CHECKS_HEAP
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TENSORHOP_DETAIL_CHECKS_HEAP
#endif
#endif

namespace tensorhop::detail {

/// Heap memory of one size, for an object that comes and goes with each message. A thread keeps a
/// few pieces that it has freed, and takes one again for a tenth of what the heap would cost.
///
/// Any thread or shared library may free what another allocated.
template <std::size_t bytes>
class TENSORHOP_PER_COPY Recycler {
 public:
  [[nodiscard, gnu::always_inline]] static void* allocate() {
    void* memory = take_kept();
    return memory != nullptr ? memory : ::operator new(bytes);
  }

  /// Null if this thread keeps none.
  [[nodiscard, gnu::always_inline]] static void* take_kept() noexcept {
    Kept& kept = kept_;
    Piece* piece = kept.first;
    if (piece == nullptr) [[unlikely]]
      return nullptr;
    kept.first = piece->next;
    ++kept.room;
    return piece;
  }

  [[gnu::always_inline]] static void free(void* memory) noexcept {
    Kept& kept = kept_;
    if (kept.room == 0) [[unlikely]]
      return free_to_heap(memory);
    --kept.room;
    kept.first = ::new (memory) Piece{kept.first};
  }

 private:
#ifdef TENSORHOP_DETAIL_CHECKS_HEAP
  static constexpr unsigned most = 0;  // AddressSanitizer must see each object end.
#else
  static constexpr unsigned most = 8;
#endif

  struct Piece {
    Piece* next;
  };

  /// It has no destructor, so using it takes no check, and is safe while the thread ends.
  struct Kept {
    Piece* first;
    unsigned room;  // 0 until the thread is due a `sweep`, and again after that
    bool opened;
  };

  static void sweep(void* /*kept*/) noexcept {
    while (void* memory = take_kept()) ::operator delete(memory);
    kept_.room = 0;
  }

  /// A key has the thread swept as it ends. To register the destructor of a `thread_local` takes
  /// the loader's lock, under which a plug-in's initialiser may be waiting for this very thread.
  [[gnu::noinline]] static void free_to_heap(void* memory) noexcept {
    ::operator delete(memory);
    if (kept_.opened) return;
    kept_.opened = true;
    ::pthread_once(&once_, [] { has_key_ = ::pthread_key_create(&key_, sweep) == 0; });
    if (has_key_ && ::pthread_setspecific(key_, &kept_) == 0) kept_.room = most;
  }

  static inline constinit pthread_once_t once_ = PTHREAD_ONCE_INIT;
  static inline constinit pthread_key_t key_{};
  static inline constinit bool has_key_ = false;
  static inline constinit thread_local Kept kept_{};
};

/// A base that has `new` and `delete` recycle a `T`, from which no other class may derive.
template <class T>
struct Recycled {
  static void* operator new(std::size_t /*size*/) { return Recycler<sizeof(T)>::allocate(); }
  static void operator delete(void* object) noexcept { Recycler<sizeof(T)>::free(object); }
};

}  // namespace tensorhop::detail

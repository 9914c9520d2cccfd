#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace tensorhop::detail {

inline constexpr std::size_t cache_line = 64;

/// Follows each change that another process could see: every write through `Shared` or
/// `SharedBytes`, with the bytes that it wrote, and every system call that acts on a pool. The
/// crash tests define it.
#ifdef TENSORHOP_TEST_STEPS
void step(const void* written = nullptr, std::size_t count = 0) noexcept;
#else
[[gnu::always_inline]] inline void step(const void* = nullptr, std::size_t = 0) noexcept {}
#endif

/// A word in shared memory, and the only way to write one.
///
/// Every `store` releases and pairs with any `load` of the same word. So writes become visible in
/// program order, which is what repair relies on when their writer is killed between two of them.
/// All else is sequentially consistent: where a write must precede a later read, as in going to
/// sleep, the writer uses `exchange`. A load costs the same as an acquiring one on both targets.
template <class T>
class Shared {
  static_assert(std::atomic<T>::is_always_lock_free);

 public:
  [[nodiscard, gnu::always_inline]] T load() const noexcept {
    return __atomic_load_n(&value_, __ATOMIC_SEQ_CST);
  }
  /// For a word whose memory may have been given to another use, where any value is harmless.
#ifdef __clang__
  [[clang::disable_sanitizer_instrumentation]]
#endif
  [[nodiscard, gnu::no_sanitize_thread]] T
  load_hint() const noexcept {
    return __atomic_load_n(&value_, __ATOMIC_SEQ_CST);
  }
  [[gnu::always_inline]] void store(T value) noexcept {
    __atomic_store_n(&value_, value, __ATOMIC_RELEASE);
    step(this, sizeof(T));
  }
  T exchange(T value) noexcept {
    return stepped(__atomic_exchange_n(&value_, value, __ATOMIC_SEQ_CST));
  }
  T fetch_add(T value) noexcept {
    return stepped(__atomic_fetch_add(&value_, value, __ATOMIC_SEQ_CST));
  }
  T fetch_or(T bits) noexcept {
    return stepped(__atomic_fetch_or(&value_, bits, __ATOMIC_SEQ_CST));
  }
  T fetch_and(T bits) noexcept {
    return stepped(__atomic_fetch_and(&value_, bits, __ATOMIC_SEQ_CST));
  }

  /// Compare-and-swap.
  bool replace(T expected, T value) noexcept {
    const bool done = __atomic_compare_exchange_n(&value_, &expected, value, false,
                                                  __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (done) step(this, sizeof(T));
    return done;
  }

  void raise_to(T least) noexcept {
    for (T value = load(); value < least && !replace(value, least);) value = load();
  }

  // Not atomic: for counts that a lock guards.
  void increase(T amount) noexcept { store(load() + amount); }
  void decrease(T amount) noexcept { store(load() - amount); }

 private:
  T stepped(T result) const noexcept {
    step(this, sizeof(T));
    return result;
  }

  alignas(sizeof(T)) T value_;
};

/// Copies into shared memory. A later `Shared::store` publishes the bytes.
inline void write_shared(void* to, const void* from, std::size_t count) noexcept {
  if (count != 0) std::memcpy(to, from, count);
  step(to, count);
}

inline void zero_shared(void* to, std::size_t count) noexcept {
  std::memset(to, 0, count);
  step(to, count);
}

/// Bytes in shared memory.
template <std::size_t N>
class SharedBytes {
 public:
  void write(std::size_t at, const void* from, std::size_t count) noexcept {
    write_shared(bytes_ + at, from, count);
  }
  [[nodiscard]] const std::byte* data() const noexcept { return bytes_; }

  /// For `write_shared`.
  [[nodiscard]] std::byte* destination() noexcept { return bytes_; }

 private:
  std::byte bytes_[N];
};

}  // namespace tensorhop::detail

#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <tensorhop/cache_options.hpp>
#include <tensorhop/detail/cache/open_cache.hpp>
#include <tensorhop/message.hpp>
#include <tensorhop/pool.hpp>

namespace tensorhop {

/// Values under keys, for all processes of a pool. A key is any bytes. The entries outlive those
/// who put them, and give way when the cache or the pool needs room. Any thread may use it.
///
/// A plain verb throws `timeout` if a stopped process keeps the cache's lock for the pool's
/// `allocate_timeout`, except that `find_or_compute` waits. All throw `closed` after
/// `remove_cache`.
template <Message T>
class Cache {
 public:
  /// Opens the cache, or makes it. Throws `type_mismatch`, or `invalid_argument` for options that
  /// disagree with those chosen before.
  Cache(const Pool& pool, std::string_view name, const CacheOptions& options = {})
      : cache_(new detail::OpenCache(detail::attachment_of(pool), name, detail::signature_of<T>(),
                                     options)) {}

  /// The value, or empty if there is no such key. Its tensors are read-only and uncopied, and stay
  /// valid after an eviction.
  [[nodiscard]] Received<T> find(std::string_view key) const {
    detail::Deadline deadline = open().patience();
    return find(key, deadline, detail::OnTimeout::fail);
  }

  /// Like `find`, but also empty if the wait for the lock ends first.
  [[nodiscard]] Received<T> try_find(std::string_view key, const Wait& wait = {}) const {
    detail::Deadline deadline(wait);
    return deadline.stopped() ? Received<T>() : find(key, deadline, detail::OnTimeout::give_up);
  }

  /// Keeps the value, in the place of any earlier one. Its tensors are shared, and so become
  /// read-only. Throws `limit_exceeded` if it is larger than the whole cache, and `out_of_memory`
  /// if the pool has no room for the key.
  void put(std::string_view key, const T& value) const {
    detail::Deadline deadline = open().patience();
    static_cast<void>(open().put(key, value, deadline, detail::OnTimeout::fail));
  }

  /// Like `put`, but returns false if the wait runs out.
  [[nodiscard]] bool try_put(std::string_view key, const T& value, const Wait& wait = {}) const {
    detail::Deadline deadline(wait);
    return !deadline.stopped() && open().put(key, value, deadline, detail::OnTimeout::give_up);
  }

  /// Finds the value, or calls `compute()` and puts its result. Of all who miss one key, one
  /// computes and the rest wait; if it throws or dies, another takes over. A result that does not
  /// fit, or whose key is put or erased meanwhile, is returned without being kept. It is
  /// read-only either way.
  template <std::invocable Compute>
  T find_or_compute(std::string_view key, Compute compute) const {
    return *try_find_or_compute(key, std::move(compute), Wait::unlimited());  // NOLINT: never empty
  }

  /// The same, but empty if the wait ends while another is computing. The wait does not bound
  /// `compute` itself.
  template <std::invocable Compute>
  [[nodiscard]] Received<T> try_find_or_compute(std::string_view key, Compute compute,
                                                const Wait& wait = {}) const {
    detail::Deadline deadline(wait);
    detail::CacheClaim claim;
    Received<T> value;
    if (detail::Incoming in(open().pool()); open().find_or_claim(key, in, claim, deadline)) {
      detail::decode(in, value.emplace());
    } else if (claim) {
      value = open().template complete<T>(claim, key, std::invoke(compute), deadline);
    }
    return value;
  }

  /// Removes the entry, if there is such a key.
  void erase(std::string_view key) const { open().erase(key); }
  /// Removes every entry. Readers keep what they have found.
  void clear() const { open().clear(); }

  /// Its figures so far.
  [[nodiscard]] CacheStats stats() const { return open().stats(); }

 private:
  [[nodiscard]] detail::OpenCache& open() const { return detail::checked(cache_); }

  Received<T> find(std::string_view key, detail::Deadline& deadline,
                   detail::OnTimeout on_timeout) const {
    Received<T> value;
    detail::Incoming in(open().pool());
    if (open().find(key, in, deadline, on_timeout) == detail::Found::hit) {
      detail::decode(in, value.emplace());
    }
    return value;
  }

  std::unique_ptr<detail::OpenCache> cache_;
};

/// Frees the cache's entries and its name, if it exists. Readers keep what they have found.
inline void remove_cache(const Pool& pool, std::string_view name) {
  detail::Deadline deadline(detail::attachment_of(pool).allocate_timeout());
  detail::remove_cache(detail::attachment_of(pool), name, deadline);
}

}  // namespace tensorhop

#endif  // C++20

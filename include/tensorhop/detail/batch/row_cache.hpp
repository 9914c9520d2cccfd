#pragma once

#include <mutex>
#include <tensorhop/detail/batch/request.hpp>
#include <tensorhop/detail/cache/open_cache.hpp>

namespace tensorhop::detail {

/// The outputs of the rows that a batcher has seen. Any thread may use it.
///
/// A key holds all the bytes of a row, and its call's parameters. It starts with an epoch, which
/// moves on when the model's servers change, so an old version's rows are never found and simply
/// age out. Rows go in and come out as copies, since a caller may write to its reply. A cache that
/// has no room or is locked only misses.
class RowCache {
 public:
  using Keys = std::vector<std::string>;

  RowCache(const Service& model, std::string_view service, std::size_t bytes)
      : model_(&model),
        name_(join({"batcher ", service}).substr(0, max_name_bytes)),
        bytes_(bytes) {
    if (enabled()) open();
  }

  [[nodiscard]] bool enabled() const noexcept { return bytes_ != 0; }

  /// One for each row, or none if they are not to be cached.
  [[nodiscard]] Keys keys_of(const Bundle& inputs, const Parameters& parameters) {
    if (!enabled()) return {};
    const std::string prefix = epoch() + kind_of(inputs, {}, parameters);
    Keys keys(extent_of(*inputs.begin(), 0), prefix);
    for (const Tensor* tensor : by_name(inputs)) {
      if (!keys.empty() && tensor->nbytes() / keys.size() > bytes_) return {};
      for (std::size_t row = 0; row < keys.size(); ++row) {
        append_bytes(slice_of(*tensor, 0, row, 1), keys[row]);
      }
    }
    return keys;
  }

  /// The outputs that it has, by row. It is empty if it has none.
  [[nodiscard]] KnownRows find(const Bundle& inputs, const Parameters& parameters) {
    KnownRows known;
    const Keys keys = keys_of(inputs, parameters);
    if (keys.empty()) return known;
    attempt([&](OpenCache& cache) {
      for (std::size_t row = 0; row < keys.size(); ++row) {
        Deadline brief(over);
        Incoming in(cache.pool());
        if (cache.find(keys[row], in, brief, OnTimeout::fail) != Found::hit) continue;
        known.resize(keys.size());
        decode(in, known[row].emplace());
      }
    });
    return known;
  }

  /// `outputs` has a row for each key.
  void put(const Keys& keys, const Bundle& outputs) {
    if (keys.empty()) return;
    attempt([&](OpenCache& cache) {
      for (std::size_t row = 0; row < keys.size(); ++row) {
        const Bundle view = rows_of(outputs, row, 1);
        Deadline brief(over);
        cache.put(keys[row], stack_all({&view}, {}, {&cache.pool(), Wait()}), brief,
                  OnTimeout::fail);
      }
    });
  }

  [[nodiscard]] CacheStats stats() {
    CacheStats stats;
    attempt([&](OpenCache& cache) { stats = cache.stats(); });
    return stats;
  }

  void clear() {
    if (const std::lock_guard lock(mutex_); cache_) ++epoch_;
    attempt([](OpenCache& cache) { cache.clear(); });
  }

  /// For when the batcher has stopped. The cache goes with the last one of its service.
  void close(bool last, Deadline& deadline) noexcept {
    if (const std::lock_guard lock(mutex_); !std::exchange(cache_, nullptr) || !last) return;
    try {
      remove_cache(model_->pool(), name_, deadline);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): allocations evict what stays
    }
  }

 private:
  static void append_bytes(const Tensor& row, std::string& key) {
    if (row.dtype() != DType::string) {
      key.resize(key.size() + row.nbytes());
      return Access::inside(row).gather(
          reinterpret_cast<std::byte*>(key.data() + key.size() - row.nbytes()));
    }
    for (std::size_t index = 0; index < row.size(); ++index) {
      const std::string_view text = row.string_at(index);
      key += std::to_string(text.size()) + ':';
      key += text;
    }
  }

  void open() {
    auto cache =
        std::make_shared<OpenCache>(model_->pool(), name_, signature_of<Bundle>(), CacheOptions{});
    cache->resize(bytes_);
    const std::lock_guard lock(mutex_);
    cache_ = std::move(cache);
  }

  [[nodiscard]] std::shared_ptr<OpenCache> current() {
    const std::lock_guard lock(mutex_);
    return cache_;
  }

  /// While the model has no server at all, what its last ones answered still stands.
  [[nodiscard]] std::string epoch() {
    const std::lock_guard lock(mutex_);
    if (const std::uint64_t roster = model_->roster(); std::exchange(roster_, roster) != roster) {
      if (std::vector<ServerId> servers = model_->servers(); !servers.empty()) {
        // One that has come and gone since the last look may have answered too.
        const std::uint64_t changes = model_->state().roster.load();
        if (!servers_.empty() && (servers != servers_ || changes != changes_)) ++epoch_;
        changes_ = changes;
        servers_ = std::move(servers);
      }
    }
    const std::array<std::uint64_t, 3> words{model_->pool().participants.self(), started_, epoch_};
    return {reinterpret_cast<const char*>(words.data()), sizeof words};
  }

  template <class Use>
  void attempt(Use use) {
    const std::shared_ptr<OpenCache> cache = current();
    try {
      try {
        if (cache) use(*cache);
      } catch (const Error& error) {
        if (error.code() != Errc::closed || !current()) throw;
        open();  // Another batcher of this service took it along when it stopped.
      }
    } catch (const Error& error) {
      if (error.code() == Errc::corrupt) throw;
    }
  }

  const Service* model_;
  std::string name_;
  std::size_t bytes_;
  std::uint64_t started_ = static_cast<std::uint64_t>(now().count());

  std::mutex mutex_;
  std::shared_ptr<OpenCache> cache_;
  std::uint64_t epoch_ = 0;
  std::uint64_t roster_ = ~std::uint64_t{0};
  std::uint64_t changes_ = 0;
  std::vector<ServerId> servers_;
};

}  // namespace tensorhop::detail

#pragma once

#include <tensorhop/detail/wire/codec.hpp>

namespace tensorhop::detail {

/// A key, with its hash. That takes eight bytes a step, since a key may be a whole tensor. Its seed
/// differs from pool to pool, so that texts from outside cannot be chosen to collide.
struct CacheKey {
  CacheKey(std::string_view key, std::uint64_t seed) noexcept
      : bytes(key), hash(seed ^ key.size()) {
    const auto mix = [this](std::uint64_t word) {
      const auto product =
          __extension__ static_cast<unsigned __int128>(hash ^ word) * 0x9e37'79b9'7f4a'7c15;
      hash = static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
    };
    mix(0);
    for (; key.size() > 8; key.remove_prefix(8)) {
      mix(read_as<std::uint64_t>(reinterpret_cast<const std::byte*>(key.data())));
    }
    std::uint64_t rest = 0;
    for (const char c : key) rest = rest << 8 | static_cast<unsigned char>(c);
    mix(rest);
    mix(0);
  }

  [[nodiscard]] std::uint32_t tag() const noexcept {
    return static_cast<std::uint32_t>(hash) | 1U << 31;
  }

  std::string_view bytes;
  std::uint64_t hash;
};

/// An entry on its way into a cache. Until `given`, all its leases are this participant's.
class NewEntry {
 public:
  template <class T>
  NewEntry(Attachment& pool, std::string_view label, const CacheKey& key, const T& value)
      : pool_(&pool), key_(&key), value_(pool, label, value) {}
  ~NewEntry() {
    if (entry_.head.block != 0) pool_->leases.release(entry_.head.block);
  }

  /// Of its own block.
  [[nodiscard]] std::size_t size() const noexcept {
    return CacheEntry::parcel_start(key_->bytes.size()) + value_.size();
  }

  /// Returns false if the deadline ends first.
  [[nodiscard]] bool write(Deadline& deadline, OnTimeout on_timeout) {
    const std::string_view key = key_->bytes;
    entry_.head = {key_->tag(), allocate_block(*pool_, size(), deadline, on_timeout), key.size(),
                   value_.size(), 0};
    if (entry_.head.block == 0 ||
        !value_.prepare(Transfer::share, value_.size(), deadline, on_timeout)) {
      return false;
    }
    std::byte* data = pool_->leases.data_of(pool_->leases.records()[entry_.head.block], size());
    entry_.head.stored_at = now().count();
    entry_.data = data;
    write_shared(data, &entry_.head, sizeof entry_.head);
    write_shared(data + sizeof entry_.head, key.data(), key.size());
    value_.write(data + CacheEntry::parcel_start(key.size()), pool_->self());
    return true;
  }

  [[nodiscard]] const CacheEntry& entry() const noexcept { return entry_; }

  void given() noexcept {
    entry_.head.block = 0;
    value_.sent();
  }

 private:
  Attachment* pool_;
  const CacheKey* key_;
  Outgoing value_;
  CacheEntry entry_{};
};

}  // namespace tensorhop::detail

#pragma once

#include <string_view>
#include <tensorhop/detail/layout/owner.hpp>
#include <tensorhop/detail/os/shared.hpp>

namespace tensorhop::detail {

enum class NameKind : std::uint8_t { channel, publication, service, topic, cache };

/// How many names of a kind a pool has.
constexpr std::uint32_t name_limit(NameKind kind) noexcept {
  if (kind == NameKind::cache) return max_caches;
  return kind == NameKind::service ? max_services : max_names;
}

constexpr std::uint32_t first_anchor(NameKind kind) noexcept {
  std::uint32_t first = 0;
  for (std::uint8_t before = 0; before < static_cast<std::uint8_t>(kind); ++before) {
    first += name_limit(static_cast<NameKind>(before));
  }
  return first;
}

constexpr bool is_anchor_of(NameKind kind, std::uint32_t anchor) noexcept {
  return anchor - first_anchor(kind) < name_limit(kind);
}

inline constexpr std::uint32_t calls_per_slab = 256;

// The anchors of names come first, by kind. These hold blocks that stay once they have been made.
inline constexpr std::uint32_t first_slab_anchor = first_anchor(NameKind::cache) + max_caches;
inline constexpr std::uint32_t anchor_count = first_slab_anchor + max_calls / calls_per_slab;
static_assert(anchor_count <= 1U << owner::anchor_bits);

/// Keeps a named block alive, and with it every lease whose owner has the same serial number.
struct Anchor {
  Shared<std::uint64_t> word;  // serial number, then a further lease on the block; 0 if unused
  Shared<std::uint32_t> hash;  // of the name that it has, or had last
  Shared<std::uint32_t> next;  // 1 + the next anchor in its chain
};
static_assert(sizeof(Anchor) == 16);

/// Finds the anchor of a name, and an unused anchor, without looking at the others.
struct NameIndex {
  static constexpr std::uint32_t chain_count = 8192;

  Shared<std::uint16_t> chains[chain_count];              // 1 + the first anchor with each hash
  Shared<std::uint64_t> bound[(anchor_count + 63) / 64];  // An anchor whose bit is set is in use.
  Shared<std::uint64_t>
      left[(anchor_count + 63) / 64];  // An endpoint has left since the last look.
  Shared<std::uint64_t> any_left;      // It is set after a bit of `left`.
};
static_assert(anchor_count < 1U << 16);

/// Up to 255 bytes of text. Every named block starts with one.
class SharedText {
 public:
  void write(std::string_view text) noexcept {
    text = text.substr(0, max_name_bytes);
    bytes_.write(0, text.data(), text.size());
    size_.store(static_cast<std::uint8_t>(text.size()));
  }
  [[nodiscard]] std::string_view view() const noexcept {
    return {reinterpret_cast<const char*>(bytes_.data()), size_.load()};
  }

 private:
  friend constexpr std::uint64_t pool_digest() noexcept;

  Shared<std::uint8_t> size_;
  SharedBytes<max_name_bytes> bytes_;
};
static_assert(sizeof(SharedText) == 256);

/// What a participant or a group of workers calls itself, for the command alone.
struct Label {
  Shared<std::uint64_t> whose;  // the participant's id or the seat's `born`; 0 while it is written
  SharedText text;
};
static_assert(sizeof(Label) == 264);

/// The message type of a channel, publication or service.
struct Signature {
  SharedText text;
  Shared<std::uint64_t> hash;
};
static_assert(sizeof(Signature) == 264);

/// A lasting parcel follows it. The block never changes once it has its name.
struct PublicationState {
  SharedText name;
  Signature signature;
};
static_assert(sizeof(PublicationState) == 520);

}  // namespace tensorhop::detail

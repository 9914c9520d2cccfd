#pragma once

#include <tensorhop/detail/basics/fail.hpp>

namespace tensorhop::detail {

/// Raise it when the meaning of shared bytes changes and no size, offset or constant does: in the
/// encoding of a message, say, or in the locks that show a pool to be alive.
inline constexpr std::uint32_t layout_version = 6;

/// What processes must have in common to share a file.
struct Stamp {
  /// The first layout version whose pools have one.
  static constexpr std::uint32_t since_version = 6;

  std::uint64_t release;  // as `TENSORHOP_VERSION_NUMBER`
  std::uint64_t layout;   // a digest of `layout_version`, and of all that lies in the file

  bool operator==(const Stamp&) const = default;

  /// Such as "tensorhop 0.2.0 (layout 1f0c55e2a09b37d4)".
  [[nodiscard]] std::string text() const;
};
static_assert(sizeof(Stamp) == 16);

/// That of this build's pools.
Stamp pool_stamp() noexcept;

/// `other` describes the build that made `what`.
[[noreturn]] void fail_other_build(std::string_view what, std::string_view other, const Stamp& own,
                                   std::string_view remedy = {});

}  // namespace tensorhop::detail

#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

namespace tensorhop {

/// Specialise this to send a struct to which you cannot add `fields`. Do so before its first use as
/// a message:
///
///     template <>
///     struct tensorhop::MessageTraits<timespec> {
///       static auto fields(auto& self) { return std::tie(self.tv_sec, self.tv_nsec); }
///     };
template <class T>
struct MessageTraits {};

}  // namespace tensorhop

#endif  // C++20

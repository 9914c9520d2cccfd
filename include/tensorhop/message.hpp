#pragma once

#include <tensorhop/detail/wire/culprit.hpp>

namespace tensorhop {

/// What a channel can carry:
/// - a `Tensor`, `Buffer` or `Bundle`, which travels with its leases;
/// - a `Handle` or `TensorDescriptor`, which carries none;
/// - a number, an enum, `std::string` or `std::monostate`;
/// - a `std::chrono::duration`, or a `time_point` of `system_clock` or `steady_clock`;
/// - a `std::array`, `vector`, `optional`, `pair`, `tuple`, `variant`, `map` or `unordered_map` of
///   messages;
/// - a default-constructible struct that lists its members, itself or through `MessageTraits`:
///   `static auto fields(auto& self) { return std::tie(self.index, self.embedding); }`
///
/// For any other type, the compiler's error shows the part at fault, such as
/// `InField<2, Sample, CannotSend<float*>>`.
template <class T>
concept Message = detail::Blameless<decltype(detail::culprit<T>())>;

}  // namespace tensorhop

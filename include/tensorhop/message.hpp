#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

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
///
/// Types are compared by structure and not by name, so programs from different compilers agree. A
/// time's unit and clock are part of its type, and a steady time is shifted in a process that has
/// its own time namespace. `_Float16` and `std::complex` are numbers. Either kind of map receives
/// the other, but a message with two keys that the receiver's map finds equal is dropped with
/// `type_mismatch`. A buffer of another pool, or a variant with no value, is `invalid_argument`.
template <class T>
concept Message = detail::Blameless<decltype(detail::culprit<T>())>;

}  // namespace tensorhop

#endif  // C++20

#pragma once

#include <array>
#include <optional>
#include <string>
#include <tensorhop/detail/tensor/received.hpp>
#include <tensorhop/detail/wire/tensor_codec.hpp>
#include <tensorhop/message_traits.hpp>
#include <tuple>
#include <variant>
#include <vector>

namespace tensorhop::detail {

template <class T>
concept Encodable = requires(std::string& signature) { Codec<T>::describe(signature); };

template <class T>
concept Number = std::is_arithmetic_v<T> || ComplexNumber<T> || HalfNumber<T>;

/// Any bytes make a valid value, so an array of them can be copied at once.
template <class T>
concept Plain = (Number<T> && !std::same_as<T, bool>) || std::same_as<T, std::byte>;

template <Number T>
  requires(!std::is_const_v<T>)
struct Codec<T> {
  static void describe(std::string& out) {
    if constexpr (std::same_as<T, char>) {
      out += "char";  // its sign differs between machines
    } else if constexpr (dtype_of<T>() != DType::string) {
      out += facts_of(dtype_of<T>()).name;
    } else {
      out += join({std::integral<T> ? "integer" : "real", 8 * sizeof(T)});
    }
  }
  static void encode(auto& out, const T& value) { out.plain(value); }
  static void decode(Reader& in, T& value) {
    if constexpr (std::same_as<T, bool>) {
      value = in.plain<std::uint8_t>() != 0;
    } else {
      value = in.plain<T>();
    }
  }
};

template <class T>
  requires(std::is_enum_v<T> && !std::is_const_v<T>)
struct Codec<T> {
  using Underlying = std::underlying_type_t<T>;

  static void describe(std::string& out) { Codec<Underlying>::describe(out); }
  static void encode(auto& out, const T& value) { out.plain(value); }
  static void decode(Reader& in, T& value) {
    Underlying number{};
    Codec<Underlying>::decode(in, number);
    value = static_cast<T>(number);
  }
};

template <>
struct Codec<std::monostate> {
  static void describe(std::string& out) { out += "()"; }
  static void encode(auto& out, std::monostate) { out.plain(std::byte{}); }
  static void decode(Reader& in, std::monostate&) { static_cast<void>(in.bytes(1)); }
};

inline std::size_t decode_length(Reader& in) {
  const auto length = in.plain<std::uint64_t>();
  if (length > in.left()) fail_corrupt("a length in a message is too large");
  return length;
}

template <>
struct Codec<std::string> {
  static void describe(std::string& out) { out += "string"; }
  static void encode(auto& out, const std::string& value) {
    out.plain(std::uint64_t{value.size()});
    out.bytes(value.data(), value.size());
  }
  static void decode(Reader& in, std::string& value) {
    const std::size_t length = decode_length(in);
    value.assign(reinterpret_cast<const char*>(in.bytes(length)), length);
  }
};

template <Encodable T>
struct Codec<std::vector<T>> {
  static void describe(std::string& out) {
    Codec<T>::describe(out);
    out += "[]";
  }
  static void encode(auto& out, const std::vector<T>& values) {
    out.plain(std::uint64_t{values.size()});
    if constexpr (Plain<T>) {
      out.bytes(values.data(), values.size() * sizeof(T));
    } else {
      for (const T& value : values) Codec<T>::encode(out, value);
    }
  }
  static void decode(Reader& in, std::vector<T>& values) {
    const std::size_t length = decode_length(in);
    values.clear();
    if constexpr (Plain<T>) {
      const std::byte* from = in.bytes(length * sizeof(T));
      values.resize(length);
      if (length != 0) std::memcpy(static_cast<void*>(values.data()), from, length * sizeof(T));
    } else {
      values.reserve(std::min(length, max_message_buffers));
      while (values.size() < length) {
        T value{};
        Codec<T>::decode(in, value);
        values.push_back(std::move(value));
      }
    }
  }
};

template <Encodable T, std::size_t N>
struct Codec<std::array<T, N>> {
  static void describe(std::string& out) {
    Codec<T>::describe(out);
    out += join({"[", N, "]"});
  }
  static void encode(auto& out, const std::array<T, N>& values) {
    if constexpr (N == 0) {
      out.plain(std::byte{});
    } else if constexpr (Plain<T>) {
      out.plain(values);
    } else {
      for (const T& value : values) Codec<T>::encode(out, value);
    }
  }
  static void decode(Reader& in, std::array<T, N>& values) {
    if constexpr (N == 0) {
      static_cast<void>(in.bytes(1));
    } else if constexpr (Plain<T>) {
      std::memcpy(static_cast<void*>(values.data()), in.bytes(sizeof values), sizeof values);
    } else {
      for (T& value : values) Codec<T>::decode(in, value);
    }
  }
};

template <Encodable T>
struct Codec<std::optional<T>> {
  static void describe(std::string& out) {
    Codec<T>::describe(out);
    out += "?";
  }
  static void encode(auto& out, const std::optional<T>& value) {
    out.plain(value.has_value());
    if (value) Codec<T>::encode(out, *value);
  }
  static void decode(Reader& in, std::optional<T>& value) {
    value.reset();
    if (in.plain<std::uint8_t>() != 0) Codec<T>::decode(in, value.emplace());
  }
};

/// Tuples, pairs and structs are all the same to a channel: their members, in order.
template <class... Members>
struct MembersCodec {
  static void describe(std::string& out) {
    out += "(";
    [[maybe_unused]] const char* comma = "";
    ((out += std::exchange(comma, ", "), Codec<Members>::describe(out)), ...);
    out += ")";
  }
  static void encode(auto& out, const auto& members) {
    if constexpr (sizeof...(Members) == 0) out.plain(std::byte{});
    std::apply([&](const auto&... member) { (Codec<Members>::encode(out, member), ...); }, members);
  }
  static void decode(Reader& in, auto&& members) {
    if constexpr (sizeof...(Members) == 0) static_cast<void>(in.bytes(1));
    std::apply([&](auto&... member) { (Codec<Members>::decode(in, member), ...); }, members);
  }
};

template <Encodable... Members>
struct Codec<std::tuple<Members...>> : MembersCodec<Members...> {};

template <Encodable First, Encodable Second>
struct Codec<std::pair<First, Second>> : MembersCodec<First, Second> {};

/// What `fields` returns: references, so that a moved message's own buffers can be emptied.
template <class Tied>
struct TiedCodec {};
template <Encodable... Members>
struct TiedCodec<std::tuple<Members&...>> : MembersCodec<Members...> {};

template <class T>
concept HasTraits = requires(T& value) { MessageTraits<T>::fields(value); };

template <class T>
concept HasFields = HasTraits<T> || requires(T& value) { T::fields(value); };

/// The class whose `fields` lists the members of a `T`.
template <HasFields T>
using Lister = std::conditional_t<HasTraits<T>, MessageTraits<T>, T>;

template <HasFields T>
using Fields = decltype(Lister<T>::fields(std::declval<T&>()));

template <std::default_initializable T>
  requires requires(std::string& signature) { TiedCodec<Fields<T>>::describe(signature); }
struct Codec<T> {
  using Tied = TiedCodec<Fields<T>>;

  static void describe(std::string& out) { Tied::describe(out); }
  static void encode(auto& out, const T& value) { Tied::encode(out, Lister<T>::fields(value)); }
  static void decode(Reader& in, T& value) { Tied::decode(in, Lister<T>::fields(value)); }
};

template <>
struct Codec<Buffer> {
  static void describe(std::string& out) { out += "Buffer"; }
  static void encode(auto& out, const Buffer& value) {
    out.plain(static_cast<bool>(value));
    if (value) out.buffer(value);
  }
  static void decode(Reader& in, Buffer& value) {
    value = in.plain<std::uint8_t>() != 0 ? Access::buffer(in.buffer()) : Buffer();
  }
};

template <>
struct Codec<Handle> {
  static void describe(std::string& out) { out += "Handle"; }
  static void encode(auto& out, const Handle& value) { out.plain(value); }
  static void decode(Reader& in, Handle& value) { value = in.plain<Handle>(); }
};

template <>
struct Codec<Tensor> {
  static void describe(std::string& out) { out += "Tensor"; }
  static void encode(auto& out, const Tensor& value) { encode_view(out, Access::inside(value)); }
  static void decode(Reader& in, Tensor& value) { decode_view(in, Access::inside(value)); }
};

template <>
struct Codec<TensorDescriptor> {
  static void describe(std::string& out) { out += "TensorDescriptor"; }
  static void encode(auto& out, const TensorDescriptor& value) { encode_descriptor(out, value); }
  static void decode(Reader& in, TensorDescriptor& value) { decode_descriptor(in, value); }
};

template <>
inline constexpr bool walks_once<Bundle> = true;

template <>
struct Codec<Bundle> {
  static void describe(std::string& out) { out += "Bundle"; }
  static void encode(auto& out, const Bundle& value) {
    out.plain(std::uint64_t{value.size()});
    for (const Tensor& tensor : value) Codec<Tensor>::encode(out, tensor);
  }
  static void decode(Reader& in, Bundle& value) {
    auto& tensors = Access::inside(value);
    const std::size_t length = decode_length(in);
    if (!tensors.empty()) [[unlikely]]
      clear(value);
    tensors.reserve(std::min(length, max_message_buffers));
    for (std::size_t left = length; left != 0; --left) {
      decode_new_view(in, Access::inside(tensors.add()));
    }
    Access::lookup(value).add_last(std::span(tensors));
  }

  /// A struct may give its bundle a default value.
  [[gnu::cold, gnu::noinline]] static void clear(Bundle& value) { value = Bundle(); }
};

template <class T>
std::string signature_of() {
  std::string signature;
  Codec<T>::describe(signature);
  return signature;
}

/// Decodes a whole parcel.
template <class T>
void decode(Reader& in, T& message) {
  Codec<T>::decode(in, message);
  in.finish();
}

/// The same for a message that has just been made.
template <class T>
void decode_new(Reader& in, T& message) {
  if constexpr (std::same_as<T, Tensor>) {
    decode_new_view(in, Access::inside(message));
    in.finish();
  } else {
    decode(in, message);
  }
}

/// Takes and decodes a parcel that no lock guards into a new message.
template <class T>
[[gnu::flatten]] void take_message(Attachment& pool, const std::byte* from, std::size_t room,
                                   Owner owner, T& message) {
  ParcelStore store;
  Reader in(pool);
  in.take(store, from, room, owner, Rivals::possible);
  decode_new(in, message);
}

}  // namespace tensorhop::detail

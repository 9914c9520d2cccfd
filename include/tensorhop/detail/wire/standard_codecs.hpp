#pragma once

#include <chrono>
#include <tensorhop/detail/wire/codec.hpp>

/// Variants, maps, durations and times.
namespace tensorhop::detail {

template <Encodable... Choices>
struct Codec<std::variant<Choices...>> {
  using Variant = std::variant<Choices...>;

  static void describe(std::string& out) {
    const char* before = "variant<";
    ((out += std::exchange(before, ", "), Codec<Choices>::describe(out)), ...);
    out += ">";
  }
  template <class Out>
  static void encode(Out& out, const Variant& value) {
    if (Out::checks && value.valueless_by_exception()) {
      fail(Errc::invalid_argument, {"a variant in the message lost its value to an exception. ",
                                    "Give it one before you send it."});
    }
    out.plain(static_cast<std::uint16_t>(value.index()));
    with_index(value.index(), [&](auto index) {
      Codec<std::variant_alternative_t<index, Variant>>::encode(out, *std::get_if<index>(&value));
    });
  }
  static void decode(Reader& in, Variant& value) {
    const auto chosen = in.plain<std::uint16_t>();
    if (chosen >= sizeof...(Choices)) fail_corrupt("a variant in a message has no such choice");
    with_index(chosen, [&](auto index) {
      Codec<std::variant_alternative_t<index, Variant>>::decode(in,
                                                                value.template emplace<index>());
    });
  }

 private:
  static void with_index(std::size_t chosen, auto use) {
    [&]<std::size_t... index>(std::index_sequence<index...>) {
      ((index == chosen ? use(std::integral_constant<std::size_t, index>()) : void()), ...);
    }(std::index_sequence_for<Choices...>());
  }
};

/// `std::map`, `std::unordered_map` and their like, recognised without the cost of including them.
template <class T>
concept UniqueMap = std::default_initializable<T> && !std::is_const_v<T> && !HasFields<T> &&
                    requires(T& map, typename T::key_type key) {
                      typename T::mapped_type;
                      map.try_emplace(std::move(key)).second;
                    };

template <UniqueMap Map>
  requires Encodable<typename Map::key_type> && Encodable<typename Map::mapped_type>
struct Codec<Map> {
  using Key = typename Map::key_type;
  using Value = typename Map::mapped_type;

  static void describe(std::string& out) {
    out += "map";
    MembersCodec<Key, Value>::describe(out);
  }
  static void encode(auto& out, const Map& map) {
    out.plain(std::uint64_t{map.size()});
    for (const auto& entry : map) {
      Codec<Key>::encode(out, entry.first);
      Codec<Value>::encode(out, entry.second);
    }
  }
  static void decode(Reader& in, Map& map) {
    map.clear();
    for (std::size_t left = decode_length(in); left != 0; --left) {
      Key key{};
      Codec<Key>::decode(in, key);
      const auto [entry, is_new] = map.try_emplace(std::move(key));
      if (!is_new) {
        fail(Errc::type_mismatch, {"two keys of a map in the message are equal for this receiver. ",
                                   "Compare keys as the sender does."});
      }
      Codec<Value>::decode(in, entry->second);
    }
  }
};

/// The unit is part of the description, so that milliseconds are never read as seconds.
template <Encodable Count, class Period>
struct Codec<std::chrono::duration<Count, Period>> {
  using Duration = std::chrono::duration<Count, Period>;

  static void describe(std::string& out) {
    out += "duration<";
    Codec<Count>::describe(out);
    out += join({", ", Period::num, "/", Period::den, " s>"});
  }
  static void encode(auto& out, const Duration& value) { Codec<Count>::encode(out, value.count()); }
  static void decode(Reader& in, Duration& value) {
    Count count{};
    Codec<Count>::decode(in, count);
    value = Duration(count);
  }
};

/// The clocks whose epoch is the same in every program.
template <class Clock>
concept CommonClock = std::same_as<Clock, std::chrono::system_clock> ||
                      std::same_as<Clock, std::chrono::steady_clock>;

template <CommonClock Clock, Encodable Duration>
struct Codec<std::chrono::time_point<Clock, Duration>> {
  using Time = std::chrono::time_point<Clock, Duration>;

  static void describe(std::string& out) {
    out += Clock::is_steady ? "steady_clock + " : "system_clock + ";
    Codec<Duration>::describe(out);
  }
  static void encode(auto& out, const Time& value) {
    Codec<Duration>::encode(out, value.time_since_epoch());
  }
  static void decode(Reader& in, Time& value) {
    Duration since_epoch{};
    Codec<Duration>::decode(in, since_epoch);
    value = Time(since_epoch);
  }
};

}  // namespace tensorhop::detail

#pragma once

// What the soak's players and its referee share.

#include <array>
#include <atomic>

#include "crash/note.hpp"

namespace crash {

enum class Part : std::uint8_t {
  producer,
  relay,
  sink,
  churner,
  client,
  server,
  broadcaster,
  follower,
  previewer
};

/// Producers feed `raw`. Relays forward each note to `left`, and fan some out to `right` as well.
enum Route : std::uint8_t { raw, left, right, calls, topic };
inline constexpr std::array channel_names{"raw", "left", "right"};

struct Casting {
  Part part;
  Route from;
};

inline constexpr std::array cast{
    Casting{Part::producer, raw},      Casting{Part::producer, raw},
    Casting{Part::relay, raw},         Casting{Part::relay, raw},
    Casting{Part::sink, left},         Casting{Part::sink, left},
    Casting{Part::sink, right},        Casting{Part::churner, raw},
    Casting{Part::client, calls},      Casting{Part::client, calls},
    Casting{Part::server, calls},      Casting{Part::server, calls},
    Casting{Part::broadcaster, topic}, Casting{Part::broadcaster, topic},
    Casting{Part::follower, topic},    Casting{Part::previewer, topic}};

/// One message on one hop, or one call. Its index is its ticket.
struct Hop {
  std::atomic<std::uint32_t> position;  // 1 + its place in the ring, once the send has returned
  std::atomic<std::uint32_t> sender;    // which life of which player
  std::atomic<std::uint32_t> follows;   // 1 + the ticket of the broadcast before it, once seen
  std::atomic<std::uint8_t> route;
  std::atomic<std::uint8_t> allowed;  // how often it may arrive
  std::atomic<std::uint8_t> arrived;
};

/// One player, through all its lives.
struct Desk {
  std::atomic<std::int64_t> fuse;       // if positive, it dies after this many steps
  std::atomic<std::uint64_t> progress;  // operations that it has completed
  std::atomic<std::uint64_t> begun;     // 1 + the position of the message that it is receiving
};

struct Books {
  static constexpr std::uint64_t most_tickets = 1U << 26;

  std::array<char, 128> address;
  std::atomic<bool> created;
  std::atomic<std::uint64_t> tickets;
  std::atomic<std::uint64_t> replies, calls_lost, streams, deliveries;
  std::array<std::atomic<std::uint64_t>, 8> keys;  // the last server of each affinity key
  std::array<Desk, cast.size()> desks;
  std::array<std::atomic<std::uint64_t>, 16> computers;  // who is computing each key of the cache
  std::array<Hop, most_tickets> hops;
};

/// Plays a part until it is killed. Anything that it throws is a failure of the soak.
[[noreturn]] void play(Books& books, std::size_t player, std::uint32_t life, std::uint64_t seed);

/// From now on this process burns that desk's fuse.
void obey_fuse(Desk& desk);

/// The second part of the soak, and what each of its workers runs.
void soak_workers(std::uint64_t kills, std::uint64_t seed);
void work_for_host(int ledger);

/// Checks a note's bytes, and that it has not arrived before.
void book_arrival(Books& books, const Note& note, Route route);

}  // namespace crash

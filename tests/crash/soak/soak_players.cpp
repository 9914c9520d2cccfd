#include <csignal>
#include <deque>
#include <map>
#include <random>
#include <tensorhop/broadcast.hpp>
#include <tensorhop/cache.hpp>
#include <tensorhop/client.hpp>
#include <tensorhop/publish.hpp>
#include <tensorhop/server.hpp>
#include <tensorhop/wait_set.hpp>

#include "crash/soak/soak.hpp"

namespace crash {
namespace {

using hop::detail::RingState;

/// What `step` needs to know of this process.
struct Watch {
  Desk* desk = nullptr;
  hop::detail::ParticipantId self = 0;
  const RingState* sending = nullptr;
  const RingState* receiving = nullptr;
  std::uint64_t tail = 0;  // as this process's last send left it
} watch;

class Player {
 public:
  Player(Books& books, std::size_t player, std::uint32_t life, std::uint64_t seed)
      : books_(books), desk_(books.desks[player]), life_(life), random_(seed), pool_(enter(books)) {
    watch.self = hop::detail::attachment_of(pool_).participants.self();
  }

  void produce() {
    Outlet out(pool_, raw);
    for (;; ++desk_.progress) {
      send(out, any_note(), below(4) == 0);
      if (below(2) == 0) use_cache();
    }
  }

  void relay() {
    Outlet to_left(pool_, left);
    Outlet to_right(pool_, right);
    consume(raw, [&](Note note) {
      if (below(2) == 0) send(to_right, note, true);
      send(to_left, std::move(note), false);
    });
  }

  /// Keeps a few notes, to see that nobody else's death changes them.
  void sink(Route route) {
    std::array<std::optional<Note>, 4> kept;
    consume(route, [&](Note note) {
      std::optional<Note>& place = kept[below(kept.size())];
      if (place) place->check();
      place = std::move(note);
    });
  }

  /// All that the others do not: large requests that wait, handles, publications and trimming.
  void churn() {
    for (;; ++desk_.progress) {
      const Note note = any_note();
      hop::publish(pool_, "weights", note);
      if (auto large = pool_.try_allocate(8 + below(2 << 20) / 2, std::chrono::microseconds(200))) {
        check_stamp(pool_.acquire(stamped(*large, note.id).handle()), note.id);
      }
      hop::lookup<Note>(pool_, "weights").check();
      if (below(4) == 0) hop::unpublish(pool_, "weights");
      if (below(4) == 0) pool_.trim();
      use_cache();
    }
  }

  void call() {
    const hop::Client<Note, Note> client(pool_, "echo");
    for (;;) {
      hop::CallOptions options{.retries = below(2), .window = 1 + below(3)};
      if (below(2) == 0) options.priority = static_cast<hop::Priority>(below(3));
      if (below(2) == 0) options.affinity = below(books_.keys.size());
      if (below(3) == 0) {
        options.trace.assign(1 + below(600), 't');
        options.parameters = {{"trace", options.trace}, {"keyed", options.affinity.has_value()}};
      }
      if (below(4) == 0) {
        below(8) == 0 ? call_all(client) : stream(client, options);
        continue;
      }
      std::vector<Note> notes(1 + below(3));
      for (Note& note : notes) (note = any_note()).ticket = ticket(calls, 1 + options.retries);
      if (notes.size() == 3) {
        auto replies = client.map(notes, {.call = options});
        auto reply = replies.begin();
        for (const Note& note : notes) {
          expect_reply(note.id, [&] { return Note(*reply); });
          ++reply;
        }
        continue;
      }
      const std::uint64_t id = notes[0].id;
      auto future = client.submit(std::move(notes[0]), options);
      if (notes.size() == 2) static_cast<void>(client.submit(std::move(notes[1]), options));
      expect_reply(id, [&] { return future.get(); });
    }
  }

  void serve() {
    hop::Server<Note, Note> server(pool_, "echo");
    for (;; ++desk_.progress) {
      hop::Call<Note, Note> call = server.accept().value();
      book_arrival(books_, call.request(), calls);
      check_routing(call);
      const hop::Parameters sent{{"trace", call.trace()}, {"keyed", call.affinity().has_value()}};
      if (call.parameters() != (call.trace().empty() ? hop::Parameters() : sent)) {
        throw Violation("violated: a call has its own parameters and trace");
      }
      if (call.streaming()) {
        throws(hop::Errc::cancelled, [&] { write_items(call); });
        continue;
      }
      call.reply(below(2) == 0 ? std::move(call.request()) : Note::make(pool_, call.request().id));
    }
  }

  /// A broadcast's id counts the sends of this life.
  void broadcast() {
    hop::Broadcaster<Note> out(pool_, "frames", {.history = below(3)});
    for (std::uint64_t id = 0;; ++id, ++desk_.progress) {
      Note note = Note::make(pool_, id, below(8) == 0 ? Note::spills : 0);
      note.ticket = ticket(topic, 0);
      out.wait_for_subscribers(1);
      below(4) == 0 ? out.send(note) : out.send(std::move(note));
    }
  }

  /// Three subscribers in one wait set. Each keeps its last note, so that leases run out.
  void follow(hop::WhenFull when_full) {
    hop::WaitSet set(pool_);
    std::deque<Follower> followers;
    for (std::size_t key = 0; key < 3; ++key) {
      followers.push_back({{pool_, "frames", {1 + below(4), when_full}}});
      set.add(followers.back().in, key);
    }
    for (;;) {
      for (const std::uint64_t key : set.wait()) {
        Follower& follower = followers[key];
        std::optional<Note> note;
        if (throws(hop::Errc::peer_lost, [&] { note = follower.in.try_receive(); })) {
          follower.in.expect_replacement();
        }
        if (note) book_delivery(follower, *std::move(note), when_full == hop::WhenFull::block);
      }
    }
  }

 private:
  struct Follower {
    hop::Subscriber<Note> in;
    std::optional<Note> last{};
    std::map<std::uint32_t, std::uint64_t> last_ids{};  // by sender
  };

  /// A message that reached only some subscribers would give the next one two predecessors.
  void book_delivery(Follower& follower, Note note, bool lossless) {
    Hop& hop = books_.hops.at(note.ticket);
    const auto [known, is_first] = follower.last_ids.try_emplace(hop.sender, note.check());
    const std::uint64_t before = std::exchange(known->second, note.id);
    if (hop.route != topic ||
        (!is_first && (lossless ? note.id != before + 1 : note.id <= before))) {
      throw Violation("violated: broadcasts arrive once, in order, and with no gap");
    }
    if (follower.last) follower.last->check();
    if (follower.last && lossless) {
      const auto mine = static_cast<std::uint32_t>(follower.last->ticket + 1);
      if (const std::uint32_t others = hop.follows.exchange(mine); others != 0 && others != mine) {
        throw Violation("violated: all subscribers get the same messages in the same order");
      }
    }
    follower.last = std::move(note);
    ++books_.deliveries;
    ++desk_.progress;
  }

  struct Outlet {
    Outlet(const hop::Pool& pool, Route to)
        : route(to),
          producer(pool, channel_names.at(to), options(to)),
          ring(ring_of(pool, channel_names.at(to))) {}

    Route route;
    hop::Producer<Note> producer;
    const RingState& ring;
  };

  static hop::ChannelOptions options(Route route) { return {.depth = route == right ? 65 : 8}; }

  /// The first player creates the pool, and dies like any other.
  static hop::Pool enter(Books& books) {
    if (books.created) return hop::Pool::open(books.address.data());
    hop::Pool pool = hop::Pool::create({.capacity = 2 << 20});
    pool.address().copy(books.address.data(), books.address.size() - 1);
    books.created = true;
    return pool;
  }

  std::size_t below(std::size_t limit) { return random_() % limit; }

  Note any_note() {
    const std::size_t bytes = below(2) == 0 ? 4096 : 8 + below(12'000);
    return Note::make(pool_, random_() >> 2, below(8) == 0 ? Note::spills : 0, bytes);
  }

  /// A cached note's id ends in its key. The first few keys are only ever computed.
  void use_cache() {
    constexpr std::uint64_t keys = 64;
    if (!cache_) cache_.emplace(pool_, "rows", hop::CacheOptions{.capacity = 200'000});
    const std::uint64_t key = below(below(2) == 0 ? keys : books_.computers.size());
    const std::string text = std::to_string(key);
    const auto make = [&] {
      return Note::make(pool_, (random_() >> 16) * keys + key, below(8) == 0 ? Note::spills : 0,
                        8 + below(12'000));
    };
    const auto compute = [&] {
      const hop::detail::ParticipantId other = books_.computers.at(key).exchange(watch.self);
      if (other != 0 && !hop::detail::attachment_of(pool_).participants.is_gone(other)) {
        throw Violation("violated: one process at a time computes a key's value");
      }
      Note note = make();
      books_.computers.at(key) = 0;
      return note;
    };
    std::optional<Note> note;
    if (key < books_.computers.size()) {
      note = cache_->find_or_compute(text, compute);
    } else if (below(2) == 0) {
      note = cache_->find(text);
    } else {
      return below(8) == 0 ? cache_->erase(text) : cache_->put(text, make());
    }
    if (cached_) cached_->check();
    if (note && note->check() % keys != key) throw Violation("violated: a value is its own key's");
    cached_ = std::move(note);
  }

  std::uint64_t ticket(Route route, std::size_t allowed) {
    const std::uint64_t ticket = books_.tickets++;
    Hop& hop = books_.hops.at(ticket);
    hop.sender = life_;
    hop.route = route;
    hop.allowed = static_cast<std::uint8_t>(allowed);
    return ticket;
  }

  /// All peers may be dead for a moment, until the referee has replaced them.
  template <class Body>
  static void until_a_peer_is_back(const Body& body) {
    while (throws(hop::Errc::peer_lost, body)) usleep(200);
  }

  void send(Outlet& out, Note note, bool shared) {
    Hop& hop = books_.hops[note.ticket = ticket(out.route, 1)];
    watch.sending = &out.ring;
    until_a_peer_is_back(
        [&] { shared ? out.producer.send(note) : out.producer.send(std::move(note)); });
    hop.position = static_cast<std::uint32_t>(watch.tail);
    if (shared) note.check();
  }

  template <class Use>
  void consume(Route route, Use use) {
    hop::Consumer<Note> consumer(pool_, channel_names.at(route), options(route));
    const RingState& ring = ring_of(pool_, channel_names.at(route));
    std::map<std::uint32_t, std::uint64_t> last_ticket;
    for (;; ++desk_.progress) {
      Note note;
      until_a_peer_is_back([&] {
        watch.receiving = &ring;
        note = consumer.receive().value();
      });
      book_arrival(books_, note, route);
      desk_.begun = 0;
      if (std::exchange(last_ticket[books_.hops[note.ticket].sender], note.ticket) > note.ticket) {
        throw Violation("violated: messages arrive in their producer's order");
      }
      use(std::move(note));
    }
  }

  /// Returns false if the call has lost its server.
  template <class Get>
  bool expect_reply(std::uint64_t id, Get get) {
    try {
      if (get().check() != id) throw Violation("violated: a reply is its own call's");
      ++books_.replies;
      ++desk_.progress;
      return true;
    } catch (const hop::Error& error) {
      if (error.code() != hop::Errc::peer_lost) throw;
      const bool taken = std::string_view(error.what()).find("died during") != std::string::npos;
      if (taken) ++books_.calls_lost;
      return false;
    }
  }

  /// A stream's items have the ids that follow its request's.
  static std::uint64_t items_for(std::uint64_t id) { return 1 + id % 6; }

  void write_items(hop::Call<Note, Note>& call) {
    const std::uint64_t id = call.request().id;
    for (std::uint64_t item = 1; item <= items_for(id); ++item) {
      Note note = Note::make(pool_, id + item, below(8) == 0 ? Note::spills : 0);
      if (item == items_for(id) && below(2) == 0) return call.reply(std::move(note));
      call.write(std::move(note));
    }
    call.finish();
  }

  /// It drops some streams half-way.
  void stream(const hop::Client<Note, Note>& client, const hop::CallOptions& options) {
    Note request = any_note();
    request.ticket = ticket(calls, 1 + options.retries);
    const std::uint64_t id = request.id;
    hop::Stream<Note> items = client.stream(std::move(request), options);
    const auto next = [&] {
      if (auto item = items.receive()) return *std::move(item);
      throw Violation("violated: a stream that is cut short ends with an error");
    };
    for (std::uint64_t item = 1; item <= items_for(id); ++item) {
      if (below(16) == 0) return;
      if (!expect_reply(id + item, next)) break;
    }
    // Its server may die between the last item and the end.
    if (!items.done() && throws(hop::Errc::peer_lost, [&] { expect_end(items); })) {
      ++books_.calls_lost;
    }
    expect_end(items);
    ++books_.streams;
  }

  static void expect_end(hop::Stream<Note>& items) {
    if (items.receive()) throw Violation("violated: nothing follows a stream's end or error");
  }

  void call_all(const hop::Client<Note, Note>& client) {
    Note request = any_note();
    request.ticket = ticket(calls, to_all);
    for (auto& future : client.submit_to_all(request)) {
      expect_reply(request.id, [&] { return future.get(); });
    }
  }

  void check_routing(const hop::Call<Note, Note>& call) {
    const std::uint64_t ticket = call.request().ticket;
    const Hop& hop = books_.hops[ticket];
    const std::optional<std::uint64_t> key = call.affinity();
    if (key) {
      const hop::detail::ParticipantId last = books_.keys.at(*key).exchange(watch.self);
      if (last != 0 && last != watch.self &&
          !hop::detail::attachment_of(pool_).participants.is_gone(last)) {
        throw Violation("violated: a key stays with its server while that lives");
      }
    }
    if (hop.allowed != (key ? 1 : to_all)) return;  // A retry goes to the back.
    if (std::exchange(started_[{hop.sender, key, call.priority()}], ticket + 1) > ticket) {
      throw Violation("violated: a server starts the calls that are for it once, and in order");
    }
  }

  /// The arrivals that a call to all is allowed, and that tell it from others.
  static constexpr std::uint8_t to_all = 255;

  Books& books_;
  Desk& desk_;
  std::uint32_t life_;
  std::mt19937_64 random_;
  hop::Pool pool_;
  std::optional<hop::Cache<Note>> cache_;
  std::optional<Note> cached_;  // kept, to see that no eviction changes it
  /// For a client, a key and a priority: 1 + the ticket of the last call that was started here.
  std::map<std::tuple<std::uint32_t, std::optional<std::uint64_t>, hop::Priority>, std::uint64_t>
      started_;
};

}  // namespace

void book_arrival(Books& books, const Note& note, Route route) {
  note.check();
  if (note.ticket >= books.tickets || books.hops[note.ticket].route != route) {
    throw Violation("violated: what arrives was sent there");
  }
  if (++books.hops[note.ticket].arrived > books.hops[note.ticket].allowed) {
    throw Violation("violated: a message arrives at most once");
  }
}

void obey_fuse(Desk& desk) { watch.desk = &desk; }

void play(Books& books, std::size_t player, std::uint32_t life, std::uint64_t seed) {
  watch.desk = &books.desks[player];
  Player self(books, player, life, seed);
  const Part part = cast.at(player).part;
  if (part == Part::producer) self.produce();
  if (part == Part::relay) self.relay();
  if (part == Part::sink) self.sink(cast[player].from);
  if (part == Part::churner) self.churn();
  if (part == Part::client) self.call();
  if (part == Part::broadcaster) self.broadcast();
  if (part == Part::follower) self.follow(hop::WhenFull::block);
  if (part == Part::previewer) self.follow(hop::WhenFull::drop_oldest);
  self.serve();
  std::abort();
}

}  // namespace crash

// Besides burning the fuse, it notes ring positions while their locks are held. A consumer's note
// is there before it touches the message, so even a kill between two steps is accounted for.
void tensorhop::detail::step(const void* written, std::size_t /*count*/) noexcept {
  auto& watch = crash::watch;
  if (watch.desk == nullptr) return;
  if (watch.sending != nullptr && written == &watch.sending->tail)
    watch.tail = watch.sending->tail.load();
  if (const RingState* ring = watch.receiving) {
    watch.desk->begun = ring->receive_lock.holder.load() == watch.self ? ring->head.load() + 1 : 0;
    if (written == &ring->taken) watch.receiving = nullptr;
  }
  if (watch.desk->fuse > 0 && --watch.desk->fuse == 0) static_cast<void>(raise(SIGKILL));
}

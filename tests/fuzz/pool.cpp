// Stray writes to a pool that is in use: to its header, its tables, and the blocks of its channels,
// topics, publications, calls and streams. An input is a list of writes. The pool is then used in
// every way.

#include "fuzz.hpp"

namespace fuzz {
namespace {

using std::chrono::milliseconds;

struct Write {
  std::uint16_t word;  // which of `Scene::words`
  std::uint8_t how;    // see `damage`
  std::uint8_t other;
  std::uint32_t low, high;
};
static_assert(sizeof(Write) == 12);

/// A pool with something of everything in it.
class Scene {
 public:
  Scene() {
    for (const std::size_t size : {300U, 300U, 300U, 70'000U, 5000U, 256U}) {
      held_.push_back(pool_.allocate(size));
    }
    held_[1].reset();  // idle and remembered
    held_[3].reset();  // free, between two that are not
    const hop::Tensor tensor("shared", hop::DType::int32, {5, 15}, held_[0]);
    producer_.send(hop::Tensor(pool_, "dense", hop::DType::int16, {2, 3}));
    producer_.send(tensor);
    producer_.send(hop::Tensor(pool_, std::string(250, 'n'), hop::DType::int8, {9}));  // spills
    hop::publish(pool_, "weights", tensor);
    set_.add(subscriber_, 1);
    set_.add(broadcaster_, 2);
    for (int count = 0; count < 3; ++count) broadcaster_.send(tensor);
    answered_ = client_.submit(held_[0]);
    server_.try_accept()->reply(held_[2]);
    stream_ = client_.stream(held_[0], {.window = 2});
    writer_ = server_.try_accept();
    writer_->write(held_[2]);
    queued_ = client_.submit(held_[4]);
    keyed_ = client_.submit(held_[4], {.affinity = 7});
    cache_.put("shared", tensor);
    cache_.put("spare", hop::Tensor(pool_, "", hop::DType::int8, {130'000}));
  }

  /// The 32-bit words that are worth damaging: all in use, and some unused ones after each table.
  [[nodiscard]] std::vector<std::byte*> words() const {
    const detail::Attachment& pool = detail::attachment_of(pool_);
    const detail::Layout& layout = pool.region.layout();
    detail::Header& header = pool.header();
    std::vector<std::byte*> words;
    const auto add = [&](void* start, std::size_t bytes) {
      for (std::size_t at = 0; at < bytes; at += 4) {
        words.push_back(static_cast<std::byte*>(start) + at);
      }
    };
    const auto add_up_to = [&](void* start, void* end) {
      add(start, reinterpret_cast<std::uintptr_t>(end) - reinterpret_cast<std::uintptr_t>(start));
    };
    const auto add_members = [&](detail::MembersState& members) {
      add_up_to(&members, members.taken[0] + 1);
      add(members.taken[1], 8);
      add(members.departed, 8);
      add(members.words, 32);
      add(members.drops, 8);
    };
    const auto named = [&]<class T>(std::uint32_t anchor, T*) -> T& {
      add(&header.anchors[anchor], 2 * sizeof(detail::Anchor));
      return pool.directory.content<T>(pool.directory.at(anchor));
    };
    add_up_to(&header, header.arenas);
    for (detail::ArenaState& arena : std::span(header.arenas, 3)) {
      add(&arena, 64);
      for (auto& bucket : arena.buckets) {
        if (bucket.load() != 0 || &bucket == &arena.buckets[1]) add(&bucket, 4);
      }
    }
    add(header.participants, 3 * sizeof(detail::ParticipantSlot));
    add(&pool.region.seat(0), sizeof(detail::Seat));
    add(header.devices, 32);
    add(pool.region.at<void>(layout.block_hints), 8);
    add(pool.region.at<void>(layout.further_hints), 8);
    add(pool.region.at<void>(layout.granule_bits), 8);
    add(pool.region.at<void>(layout.records), (pool.leases.records().count() + 2) * 64);
    add(pool.region.at<void>(layout.side), (pool.leases.records().count() + 2) * 32);
    add(pool.region.at<void>(layout.further), (header.further_count.load() + 2) * 16);

    auto& channel = named(0, static_cast<detail::ChannelState*>(nullptr));
    add(&channel.ring.send_lock, 24);
    add(&channel.ring.receive_lock, 16);
    add(&channel.ring.head, 8);
    add(&channel.ring.filled, 32);
    for (detail::Slot& slot : std::span(channel.ring.own_slots, 4)) add(&slot, 64);
    add_members(channel.members);
    add(&named(detail::max_names, static_cast<detail::PublicationState*>(nullptr)) + 1, 48);
    auto& topic = named(detail::first_anchor(detail::NameKind::topic),
                        static_cast<detail::TopicState*>(nullptr));
    add_up_to(&topic.send_lock, &topic.last_cell + 1);
    add_up_to(&topic.history, topic.shelf_offsets + 1);
    add(topic.shelf_blocks, 4);
    add(topic.subscriptions, 3 * sizeof(detail::Subscription));
    for (auto* signal : {&topic.filled, &topic.emptied}) {
      add(&signal->counts, sizeof signal->counts);
      add(signal->watches, 8);
    }
    for (detail::Cursor& cursor : std::span(topic.cursors, 2)) add(&cursor, 16);
    add(topic.order, 5 * 8);
    for (detail::Cell& cell : std::span(topic.own_cells, 5)) add(&cell, 64);
    add(header.ready_set_holders, 8);
    add(&header.names.any_left, 8);
    auto& service = named(2 * detail::max_names, static_cast<detail::ServiceState*>(nullptr));
    add_members(service.members);
    add(&service.lane.tail, 8);
    add(&service.lane.head, 8);
    add(service.lane.entries, 32);
    auto& slab = named(detail::first_slab_anchor, static_cast<detail::CallSlab*>(nullptr));
    for (detail::CallRecord& record : std::span(slab.records, 5)) {
      add(&record.word, 8);
      add(&record.parcel, 32);
      add_up_to(&record.attempt, &record.items + 1);
      if (record.items.load() == 0) continue;
      auto& ring = pool.directory.content<detail::StreamState>({record.items.load(), 0});
      add(&ring, 8);
      for (auto& item : std::span(reinterpret_cast<detail::StreamItem*>(&ring + 1), 2)) {
        add(&item, 32);
      }
    }
    add_up_to(service.parts, &service.desks_used + 1);
    add(service.desks, sizeof(detail::Desk));
    add(&service.slabs.vacant, 8);
    add(&service.slabs.indices, 4);
    const auto part = static_cast<std::size_t>(detail::ServicePart::routes);
    auto& routes = pool.directory.content<detail::RoutesState>(
        {pool.leases.block_of(service.parts[part].load()), 0});
    add(&routes.roster, 8);
    add_up_to(&routes.lock, &routes.next_desk + 1);
    add(routes.lists, sizeof(detail::RouteList));
    add(routes.calls, 2 * sizeof(detail::RoutedCall));
    add(&routes.keys[routes.calls[0].key.load()], sizeof(detail::AffinityKey));
    auto& cache = named(detail::first_cache_anchor, static_cast<detail::CacheState*>(nullptr));
    add(header.cache_gates, offsetof(detail::CacheGate, entries) + 4);
    add_up_to(&cache.clock, cache.computations + 1);
    const detail::CacheIndex index(pool.region, pool.leases, cache,
                                   pool.directory.at(detail::first_cache_anchor).owner);
    for (std::size_t place = 0; place < index.keys().size(); ++place) {
      if (index.blocks().at(place).tag.load() != 0) add(&index.blocks().at(place), 16);
    }
    for (const char* key : {"shared", "spare"}) {
      detail::CacheSlot& slot = *index.find(detail::CacheKey(key, header.identity.id).tag(), key);
      add(&slot, sizeof slot);
      add(pool.region.bytes(detail::Arena::payload, slot.value.load(), 96), 96);
    }
    return words;
  }

  /// Returns whether all went without an error.
  bool use() {
    attempt([&] {
      // A pool's own timeout may be as long as its creator likes.
      auto& timeout = detail::attachment_of(pool_).header().identity.allocate_timeout;
      timeout = std::min<std::int64_t>(timeout, 0);
      const hop::Pool guest = hop::Pool::open(pool_.address());
      inspect(guest.allocate(1000));
      static_cast<void>(hop::Consumer<hop::Tensor>(guest, "frames").size());
    });
    for (const std::size_t size : {300U, 100U, 60'000U}) {
      attempt([&] { inspect(held_.emplace_back(pool_.allocate(size))); });
    }
    attempt([&] { inspect(pool_.acquire(held_[0].handle())); });
    attempt([&] { inspect(hop::lookup<hop::Tensor>(pool_, "weights")); });
    attempt([&] {
      static_cast<void>(producer_.try_send(hop::Tensor("", hop::DType::int8, {1}, held_[2])));
    });
    attempt([&] { producer_.close(); });
    for (int turn = 0; turn < 5; ++turn) {
      attempt([&] { inspect(consumer_.try_receive().value_or(hop::Tensor())); });
    }
    attempt([&] { static_cast<void>(set_.try_wait()); });
    attempt([&] {
      static_cast<void>(broadcaster_.try_send(hop::Tensor(pool_, "", hop::DType::int8, {1})));
    });
    attempt([&] {
      inspect(hop::Subscriber<hop::Tensor>(pool_, "news").try_receive().value_or(hop::Tensor()));
    });
    for (hop::Subscriber<hop::Tensor>* in : {&subscriber_, &preview_, &subscriber_}) {
      attempt([&] { inspect(in->try_receive().value_or(hop::Tensor())); });
    }
    use_service();
    attempt([&] { inspect(cache_.find("shared").value_or(hop::Tensor())); });
    attempt([&] {
      const auto compute = [&] { return hop::Tensor(pool_, "", hop::DType::int8, {1}); };
      inspect(cache_.try_find_or_compute("new", compute).value_or(hop::Tensor()));
    });
    attempt([&] { inspect(pool_.allocate(120'000)); });  // It has to evict.
    attempt([&] { cache_.erase("shared"); });
    attempt([&] { static_cast<void>(cache_.stats()); });
    attempt([&] { hop::remove_cache(pool_, "rows"); });
    attempt([&] { static_cast<void>(pool_.trim()); });
    attempt([&] { hop::remove_channel(pool_, "frames"); });
    held_.clear();
    attempt([&] { static_cast<void>(pool_.stats()); });
    return clean_;
  }

  /// Lets the caller see that nothing keeps the attachment alive.
  [[nodiscard]] int descriptor() const {
    return detail::attachment_of(pool_).region.file().descriptor();
  }

 private:
  void use_service() {
    attempt([&] { static_cast<void>(client_.submit(held_[0])); });
    attempt([&] { static_cast<void>(client_.submit(held_[0], {.affinity = 7})); });
    attempt([&] { static_cast<void>(client_.submit_to_all(held_[0])); });
    for (int turn = 0; turn < 2; ++turn) {
      attempt([&] {
        if (auto call = server_.try_accept()) call->reply(std::move(call->request()));
      });
    }
    for (hop::Future<hop::Buffer>* future : {&answered_, &queued_, &keyed_}) {
      attempt([&] { inspect(future->try_wait() ? future->get() : hop::Buffer()); });
    }
    attempt([&] { static_cast<void>(writer_->try_write(hop::Buffer(held_[0]))); });
    attempt([&] { inspect(stream_.try_receive().value_or(hop::Buffer())); });
    attempt([&] { static_cast<void>(client_.stats()); });
  }

  /// A damaged word may also read as a true state: a full pool, a closed channel, a dead peer, a
  /// lock that a stopped process holds. Those have their own errors.
  template <class Step>
  void attempt(Step step) {
    using enum hop::Errc;
    if (locked_) return;  // each step would wait for the same lock
    try {
      step();
    } catch (const hop::Error& error) {
      clean_ = false;
      locked_ = error.code() == timeout;
      if (error.is_remote()) return;
      require_one_of(
          error, {corrupt, incompatible, not_found, type_mismatch, limit_exceeded, out_of_memory,
                  stale_handle, closed, peer_lost, timeout, cancelled, overloaded});
    }
  }

  hop::Pool pool_ = hop::Pool::create({.capacity = 256 << 10, .allocate_timeout = milliseconds(0)});
  hop::Producer<hop::Tensor> producer_{pool_, "frames", {.depth = 4}};
  hop::Consumer<hop::Tensor> consumer_{pool_, "frames"};
  hop::Broadcaster<hop::Tensor> broadcaster_{pool_, "news", {.history = 1}};
  hop::Subscriber<hop::Tensor> subscriber_{pool_, "news", {.depth = 100}};
  hop::Subscriber<hop::Tensor> preview_{pool_, "news", {1, hop::WhenFull::drop_oldest}};
  hop::WaitSet set_{pool_};
  hop::Client<hop::Buffer, hop::Buffer> client_{pool_, "echo"};
  hop::Server<hop::Buffer, hop::Buffer> server_{pool_, "echo"};
  hop::Cache<hop::Tensor> cache_{
      pool_, "rows", {.capacity = 200'000, .ttl = std::chrono::hours(1)}};
  hop::Future<hop::Buffer> answered_, queued_, keyed_;
  hop::Stream<hop::Buffer> stream_;
  std::optional<hop::Call<hop::Buffer, hop::Buffer>> writer_;
  std::vector<hop::Buffer> held_;
  bool clean_ = true;
  bool locked_ = false;
};

/// Values near the true one, or copied from elsewhere, get further than random ones.
void damage(const Write& write, const std::vector<std::byte*>& words) {
  std::byte* to = words[write.word % words.size()];
  const std::size_t width = (write.how & 4) != 0 ? 8 : 4;
  const std::uint64_t given = std::uint64_t{write.high} << 32 | write.low;
  std::uint64_t value = 0;
  std::memcpy(&value, to, width);
  if (write.how % 4 == 0) {
    value ^= given;
  } else if (write.how % 4 == 1) {
    value += static_cast<std::uint64_t>(write.other) - 128;
  } else if (write.how % 4 == 2) {
    value = given;
  } else {
    std::memcpy(&value, words[write.low % words.size()], width);
  }
  std::memcpy(to, &value, width);
}

bool run_pool(Bytes input) {
  bool clean = false;
  int descriptor = -1;
  {
    Scene scene;
    descriptor = scene.descriptor();
    const std::vector<std::byte*> words = scene.words();
    while (!input.empty()) damage(take<Write>(input), words);
    clean = scene.use();
  }
  require(::fcntl(descriptor, F_GETFD) < 0, "the pool's attachment was leaked");
  return clean;
}

std::vector<Seed> pool_seeds() {
  const auto seed_of = [](const Write& write) {
    Seed seed;
    append(seed, write);
    return seed;
  };
  std::vector<Seed> seeds;
  const std::size_t count = Scene().words().size();
  for (std::size_t word = 0; word < count; word += 32) {
    seeds.push_back(seed_of({static_cast<std::uint16_t>(word), 0, 0, 0, 0}));  // changes nothing
  }
  // A holder that has died, so that the next one repairs.
  seeds.push_back(seed_of({offsetof(detail::Header, lock) / 4, 2, 0, 7, 0}));
  return seeds;
}

}  // namespace

Target pool_target() { return {"pool", run_pool, pool_seeds}; }

}  // namespace fuzz

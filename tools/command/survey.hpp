#pragma once

#include <tensorhop/detail/channel/endpoint.hpp>
#include <tensorhop/detail/naming/publication.hpp>
#include <tensorhop/detail/room/usage.hpp>
#include <tensorhop/detail/service/statistics.hpp>

#include "census.hpp"
#include "claims.hpp"
#include "queues.hpp"
#include "workers.hpp"

namespace tensorhop::command {

/// Fills in a report from one snapshot. A damaged part is noted, and the others are still read.
class Survey {
 public:
  Survey(const PoolFile& source, Json& report, ParticipantIds& gone)
      : snapshot_(source), pool_(&snapshot_.pool()), report_(&report), census_(snapshot_, gone) {}

  void run(const Processes& processes, const struct stat& file) {
    using namespace detail;
    const auto channels = fetch_all<ChannelState>(NameKind::channel);
    const auto topics = fetch_all<TopicState>(NameKind::topic);
    const auto services =
        fetch_all<ServiceState>(NameKind::service, offsetof(ServiceState, lane.entries));
    const auto publications = fetch_all<PublicationState>(NameKind::publication);
    const auto caches = fetch_all<CacheState>(NameKind::cache, offsetof(CacheState, computations));
    for (const auto& [entry, state] : services) services_[entry.owner] = state;
    guarded([&] { fetch_calls(); });
    time_ = now();
    snapshot_.refresh_participants();

    census_.take(processes, file);
    Json parts{{"lock", holder_of(pool_->header().lock)},
               {"holders", nullptr},
               {"devices", nullptr},
               {"channels", describe_all("channel", channels)},
               {"topics", describe_all("topic", topics)},
               {"services", describe_all("service", services)},
               {"workers", list_workers(*pool_, census_)},
               {"worker_exits", count_exits(*pool_)},
               {"publications", describe_all("publication", publications)},
               {"caches", describe_all("cache", caches)},
               {"queues", list_queues(pool_->region.identity().id, census_.all())}};
    const Claims claims(*pool_, [this](Owner owner) { return holder_of(owner); });
    guarded([&] { claims.check(); });
    Json memory = measure(claims, Arena::payload);
    parts.update({{"holders", memory["holders"]}, {"devices", devices(claims)}});
    memory.erase("holders");
    report_->update(memory);
    (*report_)["cgroup_limit_bytes"] = cgroup_limit(census_.all());
    (*report_)["participants"] = census_.all();
    report_->update(parts);
  }

 private:
  template <class Part>
  void guarded(Part part) {
    try {
      part();
    } catch (const Error& error) {
      Json& problems = report_->at("problems");
      if (std::count(problems.begin(), problems.end(), error.what()) == 0) {
        problems.push_back(error.what());
      }
    }
  }

  template <class State>
  std::vector<std::pair<detail::Entry, State*>> fetch_all(detail::NameKind kind,
                                                          std::size_t size = sizeof(State)) {
    std::vector<std::pair<detail::Entry, State*>> found;
    pool_->directory.for_each(kind, [&](const detail::Entry& entry) {
      guarded([&] {
        auto* state = snapshot_.fetch_named<State>(entry, size);
        if (state == nullptr) return;
        const detail::Anchor& anchor =
            pool_->header().anchors[detail::owner::anchor_of(entry.owner)];
        if (detail::short_hash_of(pool_->directory.content<detail::SharedText>(entry).view()) !=
            anchor.hash.load()) {
          detail::fail_corrupt("a name has been overwritten");
        }
        found.emplace_back(entry, state);
      });
    });
    return found;
  }

  void fetch_calls() {
    using namespace detail;
    for (std::uint32_t slab = 0; slab < CallTable::slab_count(pool_->header()); ++slab) {
      const auto* copy =
          snapshot_.fetch_named<CallSlab>(pool_->directory.at(first_slab_anchor + slab));
      if (copy == nullptr) return;
      const Owner service = detail::holder_of(copy->service.load());
      for (const CallRecord& record : copy->records) {
        service_of_call_.push_back(service);
        calls_[service].push_back(&record);
      }
    }
  }

  /// In the order of their names. One that has been removed is described as null, and left out.
  template <class State>
  Json describe_all(const char* kind, const std::vector<std::pair<detail::Entry, State*>>& found) {
    Json::array_t items;
    for (const auto& one : found) {
      const auto name = pool_->directory.content<detail::SharedText>(one.first).view();
      Json item{{"name", name}, {"type", one.second->signature.text.view()}};
      names_[one.first.owner] = {{"kind", kind}, {"name", name}, {"participant", nullptr}};
      guarded([&] {
        const Json figures = describe(one.first.owner, *one.second);
        if (figures.is_null()) return;
        item.update(figures);
        items.push_back(std::move(item));
      });
    }
    sort_by(items, "name");
    return items;
  }

  Json describe(detail::Owner owner, detail::ChannelState& state) {
    const detail::Ring ring = pool_->ring(state.ring, owner);
    if (ring.removed()) return nullptr;
    return {{"depth", ring.depth()},
            {"queued", ring.size()},
            {"sent", state.ring.tail.load()},
            {"ended", detail::Members(state.members, *pool_).has_ended()},
            {"producers", ends(state.members, detail::Role::producer)},
            {"consumers", ends(state.members, detail::Role::consumer)},
            {"send_lock", holder_of(state.ring.send_lock)},
            {"receive_lock", holder_of(state.ring.receive_lock)}};
  }

  Json describe(detail::Owner owner, detail::TopicState& state) {
    Json subscribers = Json::array();
    const detail::Topic queue = pool_->topic(state, owner);
    queue.all_subscriptions([&](std::uint32_t index, const detail::Subscription& each) {
      const detail::ParticipantId id = each.participant.load();
      if (const Json who = census_.mention(id); !who.is_null()) {
        subscribers.push_back({{"index", index},
                               {"state", census_.is_alive(id) ? "open" : "dead"},
                               {"participant", who},
                               {"depth", each.depth.load()},
                               {"when_full", each.drops.load() != 0 ? "drop_oldest" : "block"},
                               {"lag", queue.lag(index)},
                               {"missed", queue.missed(index)}});
      }
      return true;
    });
    return {{"history", state.history.load()},
            {"sent", state.tail.load()},
            {"ended", detail::Members(state.members, *pool_).has_ended()},
            {"broadcasters", ends(state.members, detail::Role::producer)},
            {"subscribers", subscribers},
            {"send_lock", holder_of(state.send_lock)}};
  }

  /// The records, and not the queues, say what waits: a queue keeps its cancelled calls.
  Json describe(detail::Owner owner, const detail::ServiceState& state) {
    if (state.removed.load() != 0) {
      names_.erase(owner);
      return nullptr;
    }
    const auto queued = std::ranges::count_if(calls_[owner], [&](const detail::CallRecord* call) {
      const detail::CallState now = call->state();
      return call->is_waiting() && is_wanted(*call) &&
             (now.phase() == detail::CallState::queued || census_.is_alive(now.whose()));
    });
    const auto histogram = [](const Histogram& times) -> Json {
      return {
          {"count", times.count}, {"sum_seconds", seconds(times.sum)}, {"buckets", times.buckets}};
    };
    const ServiceStats stats = detail::read_counts(state.counts);
    const Histogram sizes = detail::read_histogram(state.counts.batch_sizes);
    const Json batches{
        {"count", sizes.count}, {"sum", sizes.sum.count()}, {"buckets", sizes.buckets}};
    const std::uint64_t elements = state.counts.batch_elements.load();
    return {{"queued", queued},
            {"submitted", state.lane.tail.load() + state.counts.queued_aside.load()},
            {"servers", ends(state.members, detail::Role::consumer, &state)},
            {"running", running_calls(owner)},
            {"max_queue", state.max_queue.load()},
            {"calls",
             {{"completed", stats.completed},
              {"failed", stats.failed},
              {"timed_out", stats.timed_out},
              {"cancelled", stats.cancelled},
              {"refused", stats.refused}}},
            {"queue_time", histogram(stats.queue_time)},
            {"run_time", histogram(stats.run_time)},
            {"batch_sizes", sizes.count != 0 ? batches : Json()},
            {"batch_elements", elements != 0 ? Json(elements) : Json()},
            {"batch_padding", elements != 0 ? Json(state.counts.batch_padding.load()) : Json()}};
  }

  Json describe(detail::Owner, const detail::PublicationState&) { return Json::object(); }

  Json describe(detail::Owner owner, const detail::CacheState& state) {
    const detail::CacheGate& gate = detail::CacheIndex::gate_of(pool_->region, owner);
    const detail::nanoseconds ttl(state.ttl.load());
    return {{"entries", gate.entries.load()},
            {"bytes", state.bytes.load()},
            {"capacity_bytes", state.capacity_in(pool_->region.layout().capacity)},
            {"hits", state.hits.load()},
            {"misses", state.misses.load()},
            {"evictions", state.evictions.load()},
            {"ttl_seconds", ttl.count() > 0 ? Json(seconds(ttl)) : Json()},
            {"lock", holder_of(gate.lock)}};
  }

  /// Whether a server is a batcher whose model has none that can answer.
  bool lacks_model(const detail::ServiceState& service, std::ptrdiff_t desk) {
    const detail::Owner model = service.models[desk].load();
    const auto state_of = [this](detail::Owner owner) { return services_[owner]; };
    const auto is_alive = [this](detail::ParticipantId id) { return census_.is_alive(id); };
    return model != detail::owner::none && !detail::can_answer(model, state_of, is_alive);
  }

  /// The least limit on the memory of any participant that can be seen from here.
  static Json cgroup_limit(const Json& participants) {
    std::uint64_t least = detail::unlimited;
    for (const Json& who : participants) {
      if (who.at("pid").is_null()) continue;
      least = std::min(least, detail::cgroup_memory_limit(folder_of(number_of(who.at("pid")))));
    }
    return least < std::uint64_t{1} << 62 ? Json(least) : Json();
  }

  Json ends(const detail::MembersState& members, detail::Role role,
            const detail::ServiceState* service = nullptr) {
    using State = detail::Member::State;
    Json found = Json::array();
    for (const auto& word : members.words) {
      const auto member = detail::Member::unpack(word.load());
      const detail::ParticipantId id = member.participant;
      if (member.state == State::vacant || member.role != role) continue;
      if (member.state != State::open) {
        found.push_back({{"state", member.state == State::closed ? "closed" : "left"},
                         {"participant", census_.find(id)}});
      } else if (const Json who = census_.mention(id); !who.is_null()) {
        const bool unable = service != nullptr && lacks_model(*service, &word - members.words);
        const char* state = !census_.is_alive(id) ? "dead" : unable ? "no_model" : "open";
        found.push_back({{"state", state}, {"participant", who}});
      }
    }
    return found;
  }

  /// False once its caller has cancelled, run out of time or died.
  bool is_wanted(const detail::CallRecord& call) {
    const std::int64_t deadline = call.deadline.load();
    return !call.state().has(detail::CallState::abandoned) &&
           (deadline == 0 || time_.count() < deadline) && census_.is_alive(call.caller.load());
  }

  static Json trace_of(const detail::CallRecord& call) {
    const auto size = std::to_integer<std::size_t>(*call.trace.data()) % sizeof call.trace;
    if ((call.traits.load() & detail::CallTraits::annotated) == 0 || size == 0) return nullptr;
    return std::string(reinterpret_cast<const char*>(call.trace.data()) + 1, size);
  }

  /// The oldest first.
  Json running_calls(detail::Owner service) {
    Json::array_t running;
    for (const detail::CallRecord* call : calls_[service]) {
      const detail::CallState state = call->state();
      if (state.phase() != detail::CallState::running || call->is_waiting() ||
          !census_.is_alive(state.whose())) {
        continue;
      }
      const Json server = census_.mention(state.whose());
      const Json caller = census_.mention(call->caller.load());
      if (server.is_null() || caller.is_null()) continue;
      const detail::nanoseconds started(call->started.load());
      const Json age =
          started.count() > 0 ? Json(seconds(time_ - std::min(started, time_))) : Json();
      running.push_back({{"age_seconds", age},
                         {"server", server},
                         {"caller", caller},
                         {"abandoned", !is_wanted(*call)},
                         {"trace", trace_of(*call)}});
    }
    sort_by(running, "age_seconds", std::greater());
    return running;
  }

  Json holder_of(const detail::SharedLock& lock) { return census_.mention(lock.holder.load()); }

  /// Like `detail::holder_of`, but tells the services' calls apart. An owner without a name any
  /// more is the `orphan`.
  [[nodiscard]] detail::Owner holder_of(detail::Owner lease_owner) const {
    using namespace detail;
    Owner holder = detail::holder_of(lease_owner);
    if (owner::kind_of(holder) == owner::Kind::participant) return holder;
    const std::uint32_t call = owner::call_of(lease_owner);
    if (holder == all_calls && call < service_of_call_.size()) holder = service_of_call_[call];
    return names_.contains(holder) ? holder : owner::orphan;
  }

  /// It leaves out a participant that went during the look.
  Json measure(const Claims& claims, detail::Arena arena) {
    return claims.measure(arena, [this](detail::Owner holder) -> Json {
      if (names_.contains(holder)) return names_[holder];
      const Json who = census_.mention(detail::owner::participant_of(holder));
      if (who.is_null()) return nullptr;
      return {{"kind", "participant"}, {"name", nullptr}, {"participant", who}};
    });
  }

  /// A region whose owner has gone is listed while anyone still holds a buffer in it.
  Json devices(const Claims& claims) {
    using namespace detail;
    Json devices = Json::array();
    for (std::size_t index = 0; index < max_device_regions; ++index) {
      const auto arena = static_cast<Arena>(static_cast<std::size_t>(Arena::first_device) + index);
      const DeviceRegion& region = pool_->region.device(arena);
      if (region.owner.load() == 0) continue;
      const Json memory = measure(claims, arena);
      if (memory["buffers"] == 0 && !census_.is_alive(region.owner.load())) continue;
      const Json owner = census_.mention(region.owner.load());
      if (owner.is_null()) continue;
      std::string uuid =
          hex({reinterpret_cast<const char*>(region.uuid.data()), sizeof region.uuid});
      for (const std::size_t at : {20U, 16U, 12U, 8U, 0U}) uuid.insert(at, 1, '-');  // nvidia-smi's
      devices.push_back({{"region", index},
                         {"gpu", region.index.load()},
                         {"uuid", "GPU" + uuid},
                         {"owner", owner}});
      devices.back().update(memory);
    }
    return devices;
  }

  Snapshot snapshot_;
  detail::Attachment* pool_;
  Json* report_;
  Census census_;
  detail::nanoseconds time_{0};
  std::map<detail::Owner, Json> names_{
      // the holders that are no participants
      {detail::owner::orphan, {{"kind", "ended"}, {"name", nullptr}, {"participant", nullptr}}}};
  std::map<detail::Owner, std::vector<const detail::CallRecord*>> calls_;  // by service
  std::vector<detail::Owner> service_of_call_;
  std::map<detail::Owner, const detail::ServiceState*> services_;
};

/// What looks like damage or a death may be a change that was caught half-way, so it must be seen
/// more than once.
inline Json look_at(const PoolFile& pool, const Processes& processes) {
  constexpr int looks = 4;
  ParticipantIds gone;
  for (int look = 1;; ++look) {
    Json report{{"pool", word(pool.address())},
                {"name", pool.name.empty() ? Json() : Json(pool.name)},
                {"id", std::to_string(pool.identity.id)},  // too large for a double
                {"state", pool.is_live() ? "live" : "dead"},
                {"problems", Json::array()},
                {"committed_bytes", pool.file.committed_bytes()}};
    try {
      report["committed_bytes"] = Snapshot::committed_bytes(pool);
      Survey(pool, report, gone).run(processes, pool.file.status());
    } catch (const Error& error) {
      report["problems"].push_back(error.what());
    }
    const bool sure = report["problems"].empty() && (gone.empty() || look > 1);
    if (sure || look == looks) return report;
  }
}

}  // namespace tensorhop::command

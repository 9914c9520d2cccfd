#pragma once

#include <tensorhop/detail/channel/endpoint.hpp>
#include <tensorhop/detail/naming/publication.hpp>
#include <tensorhop/detail/pool/usage.hpp>
#include <tensorhop/detail/service/statistics.hpp>

#include "census.hpp"
#include "claims.hpp"
#include "workers.hpp"

namespace tensorhop::command {

/// Fills in a report from one snapshot. A damaged part is noted, and the others are still read.
class Survey {
 public:
  Survey(const PoolFile& source, Report& report, ParticipantIds& gone)
      : snapshot_(source),
        pool_(&snapshot_.pool()),
        report_(&report),
        census_(snapshot_, report, gone) {}

  void run(const Processes& processes, const struct stat& file) {
    using namespace detail;
    const auto channels = fetch_all<ChannelState>(NameKind::channel);
    const auto topics = fetch_all<TopicState>(NameKind::topic);
    const auto services =
        fetch_all<ServiceState>(NameKind::service, offsetof(ServiceState, lane.entries));
    const auto publications = fetch_all<PublicationState>(NameKind::publication);
    const auto caches = fetch_all<CacheState>(NameKind::cache, offsetof(CacheState, computations));
    guarded([&] { fetch_calls(); });
    time_ = now();
    snapshot_.refresh_participants();

    pool_->participants.for_each([&](ParticipantId id) { census_.mention(id); });
    report_->lock = census_.mention(pool_->header().lock.holder.load());
    for (const auto& channel : channels) {
      guarded([&] { add_channel(channel.first, *channel.second); });
    }
    for (const auto& [entry, state] : topics) add_topic(entry, *state);
    for (const auto& [entry, state] : services) add_service(entry, *state);
    for (const auto& [entry, state] : publications) {
      report_->publications.push_back(
          {std::string(state->name.view()), std::string(state->signature.text.view())});
      names_[entry.owner] = {.kind = "publication", .name = report_->publications.back().name};
    }
    for (const auto& [entry, state] : caches) add_cache(entry, *state);
    add_calls();
    report_->workers = list_workers(*pool_, census_);
    const Claims claims(*pool_, [this](Owner owner) { return holder_of(owner); });
    guarded([&] { claims.check(); });
    report_->memory = measure(claims, Arena::payload);
    add_devices(claims);
    census_.identify(processes, file);

    sort_by_name(report_->channels);
    sort_by_name(report_->topics);
    sort_by_name(report_->services);
    sort_by_name(report_->publications);
    sort_by_name(report_->caches);
  }

 private:
  struct CallAt {
    const detail::CallRecord* record;
    detail::Owner service;
  };

  template <class Part>
  void guarded(Part part) {
    try {
      part();
    } catch (const Error& error) {
      note(error.what());
    }
  }

  void note(const std::string& problem) {
    auto& problems = report_->problems;
    if (std::find(problems.begin(), problems.end(), problem) == problems.end()) {
      problems.push_back(problem);
    }
  }

  template <class Item>
  static void sort_by_name(std::vector<Item>& items) {
    std::sort(items.begin(), items.end(), [](auto& a, auto& b) { return a.name < b.name; });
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
      for (const CallRecord& record : copy->records) calls_.push_back({&record, service});
    }
  }

  std::vector<End> ends(const detail::MembersState& members, detail::Role role) {
    using State = detail::Member::State;
    std::vector<End> found;
    for (const auto& word : members.words) {
      const auto member = detail::Member::unpack(word.load());
      if (member.state == State::vacant || member.role != role) continue;
      if (member.state != State::open) {
        found.push_back({member.participant / detail::max_participants,
                         member.state == State::closed ? "closed" : "left"});
      } else if (const auto number = census_.mention(member.participant)) {
        found.push_back({*number, census_.is_alive(member.participant) ? "open" : "dead"});
      }
    }
    return found;
  }

  void add_channel(const detail::Entry& entry, detail::ChannelState& state) {
    const std::string name(state.ring.name.view());
    names_[entry.owner] = {.kind = "channel", .name = name};
    const detail::Ring ring = pool_->ring(state.ring, entry.owner);
    if (ring.removed()) return;
    Channel channel{name, std::string(state.signature.text.view()), ring.depth(), ring.size()};
    channel.sent = state.ring.tail.load();
    channel.ended = detail::Members(state.members, *pool_).has_ended();
    channel.producers = ends(state.members, detail::Role::producer);
    channel.consumers = ends(state.members, detail::Role::consumer);
    channel.send_lock = census_.mention(state.ring.send_lock.holder.load());
    channel.receive_lock = census_.mention(state.ring.receive_lock.holder.load());
    report_->channels.push_back(std::move(channel));
  }

  void add_topic(const detail::Entry& entry, detail::TopicState& state) {
    const std::string name(state.name.view());
    names_[entry.owner] = {.kind = "topic", .name = name};
    Topic topic{name, std::string(state.signature.text.view()), state.history.load(),
                state.tail.load(), detail::Members(state.members, *pool_).has_ended()};
    topic.broadcasters = ends(state.members, detail::Role::producer);
    topic.send_lock = census_.mention(state.send_lock.holder.load());
    const detail::Topic queue = pool_->topic(state, entry.owner);
    queue.all_subscriptions([&](std::uint32_t index, const detail::Subscription& each) {
      const detail::ParticipantId id = each.participant.load();
      if (const auto number = census_.mention(id)) {
        topic.subscribers.push_back({index,
                                     {*number, census_.is_alive(id) ? "open" : "dead"},
                                     each.depth.load(),
                                     each.drops.load() != 0,
                                     queue.lag(index),
                                     queue.missed(index)});
      }
      return true;
    });
    report_->topics.push_back(std::move(topic));
  }

  void add_service(const detail::Entry& entry, const detail::ServiceState& state) {
    if (state.removed.load() != 0) return;
    services_[entry.owner] = report_->services.size();
    report_->services.push_back(
        {.name = std::string(state.name.view()),
         .type = std::string(state.signature.text.view()),
         .submitted = state.lane.tail.load() + state.counts.queued_aside.load(),
         .servers = ends(state.members, detail::Role::consumer),
         .max_queue = state.max_queue.load(),
         .history = detail::read_counts(state.counts)});
    names_[entry.owner] = {.kind = "service", .name = report_->services.back().name};
  }

  void add_cache(const detail::Entry& entry, const detail::CacheState& state) {
    const detail::CacheGate& gate = detail::CacheIndex::gate_of(pool_->region, entry.owner);
    Cache cache{std::string(state.name.view()),
                std::string(state.signature.text.view()),
                {gate.entries.load(), state.bytes.load(), state.hits.load(), state.misses.load(),
                 state.evictions.load(), state.capacity_in(pool_->region.layout().capacity)}};
    if (state.ttl.load() > 0) cache.ttl = detail::nanoseconds(state.ttl.load());
    cache.lock = census_.mention(gate.lock.holder.load());
    names_[entry.owner] = {.kind = "cache", .name = cache.name};
    report_->caches.push_back(std::move(cache));
  }

  /// The records, and not the queues, say what waits: a queue keeps its cancelled calls.
  void add_calls() {
    using detail::CallState;
    for (const auto& [record, its_service] : calls_) {
      const CallState state = record->state();
      const auto at = services_.find(its_service);
      const bool open = state.phase() == CallState::queued || state.phase() == CallState::running;
      if (!open || at == services_.end()) continue;
      Service& service = report_->services[at->second];
      const std::int64_t deadline = record->deadline.load();
      const bool wanted = !state.has(CallState::abandoned) &&
                          (deadline == 0 || time_.count() < deadline) &&
                          census_.is_alive(record->caller.load());
      if (state.phase() == CallState::queued && wanted) ++service.queued;
      if (state.phase() != CallState::running || !census_.is_alive(state.whose())) continue;
      const auto server = census_.mention(state.whose());
      const auto caller = census_.mention(record->caller.load());
      if (!server || !caller) continue;
      RunningCall call{*server, *caller, std::nullopt, !wanted};
      if (const detail::nanoseconds started(record->started.load()); started.count() > 0) {
        call.age = time_ - std::min(started, time_);
      }
      service.running.push_back(call);
    }
    for (Service& service : report_->services) {
      std::sort(service.running.begin(), service.running.end(),
                [](const RunningCall& a, const RunningCall& b) { return a.age > b.age; });
    }
  }

  /// Like `detail::holder_of`, but tells the services' calls apart. An owner without a name any
  /// more is the `orphan`.
  [[nodiscard]] detail::Owner holder_of(detail::Owner lease_owner) const {
    using namespace detail;
    const Owner holder = detail::holder_of(lease_owner);
    if (owner::kind_of(holder) == owner::Kind::participant || names_.contains(holder))
      return holder;
    const std::uint32_t call = owner::call_of(lease_owner);
    if (holder != all_calls || call >= calls_.size()) return owner::orphan;
    return services_.contains(calls_[call].service) ? calls_[call].service : owner::orphan;
  }

  Memory measure(const Claims& claims, detail::Arena arena) {
    return claims.measure(
        arena, [this](detail::Owner holder, Holding& holding) { return label(holder, holding); });
  }

  /// A region whose owner has gone is listed while anyone still holds a buffer in it.
  void add_devices(const Claims& claims) {
    using namespace detail;
    for (std::size_t index = 0; index < max_device_regions; ++index) {
      const auto arena = static_cast<Arena>(static_cast<std::size_t>(Arena::first_device) + index);
      const DeviceRegion& region = pool_->region.device(arena);
      if (region.owner.load() == 0) continue;
      Memory memory = measure(claims, arena);
      if (memory.buffers == 0 && !census_.is_alive(region.owner.load())) continue;
      const auto owner = census_.mention(region.owner.load());
      if (!owner) continue;
      std::string uuid = "GPU";
      for (std::size_t at = 0; at < sizeof region.uuid; ++at) {
        if (at <= 10 && at % 2 == 0 && at != 2) uuid += '-';
        uuid += hex(static_cast<std::uint32_t>(region.uuid.data()[at]), 2);
      }
      report_->devices.push_back({index, region.index.load(), uuid, *owner, std::move(memory)});
    }
  }

  /// Returns false for a participant that went during the look.
  bool label(detail::Owner holder, Holding& holding) {
    if (holder == detail::owner::orphan) {
      holding.kind = "ended";
    } else if (const auto named = names_.find(holder); named != names_.end()) {
      holding.kind = named->second.kind;
      holding.name = named->second.name;
    } else {
      holding.kind = "participant";
      holding.participant = census_.mention(detail::owner::participant_of(holder));
      return holding.participant.has_value();
    }
    return true;
  }

  Snapshot snapshot_;
  detail::Attachment* pool_;
  Report* report_;
  Census census_;
  detail::nanoseconds time_{0};
  std::map<detail::Owner, Holding> names_;         // only their kinds and names
  std::map<detail::Owner, std::size_t> services_;  // their places in the report
  std::vector<CallAt> calls_;
};

/// What looks like damage or a death may be a change that was caught half-way, so it must be seen
/// more than once.
inline Report look_at(const PoolFile& pool, const Processes& processes) {
  constexpr int looks = 4;
  ParticipantIds gone;
  for (int look = 1;; ++look) {
    Report report{.address = pool.address(), .id = pool.identity.id, .live = pool.is_live()};
    if (!pool.name.empty()) report.name = pool.name;
    report.committed = pool.file.committed_bytes();
    try {
      report.committed = Snapshot::committed_bytes(pool);
      Survey(pool, report, gone).run(processes, pool.file.status());
      report.readable = true;
    } catch (const Error& error) {
      report.problems.emplace_back(error.what());
    }
    const bool sure = report.problems.empty() && (gone.empty() || look > 1);
    if (sure || look == looks) return report;
  }
}

}  // namespace tensorhop::command

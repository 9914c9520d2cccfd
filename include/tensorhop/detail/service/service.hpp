#pragma once

#include <tensorhop/detail/naming/members.hpp>
#include <tensorhop/detail/service/call_table.hpp>
#include <tensorhop/detail/wire/codec.hpp>
#include <vector>

namespace tensorhop::detail {

template <class Request, class Reply>
std::string service_signature() {
  return signature_of<Request>() + " -> " + signature_of<Reply>();
}

/// Frees a service's name and blocks. Whoever has it open keeps them until letting go.
void end_service(const Attachment& pool, const Entry& entry, const PoolLock& /*lock*/);

void remove_service(const Attachment& pool, std::string_view name);

/// Whether a service's block has any lease but its name's. It needs the pool lock.
bool is_open_anywhere(const Attachment& pool, const Entry& entry);

/// At the limit of services, ends the oldest one that nobody has open, if there is one.
void make_room_for_service(const Attachment& pool, const PoolLock& lock);

/// Whether a service that batchers may stand in front of has a server that can answer.
/// `state_of(owner)` is null for a service that has gone.
bool can_answer(Owner service, auto state_of, auto is_alive, int depth = 0) {
  constexpr int longest_chain = 4;
  const ServiceState* state = depth < longest_chain ? state_of(service) : nullptr;
  const std::uint32_t desks = state ? std::min(state->desks_used.load(), max_endpoints) : 0;
  for (std::uint32_t desk = 0; desk < desks; ++desk) {
    const ParticipantId server = owner::participant_of(state->desks[desk].server.load());
    if (server == 0 || !is_alive(server)) continue;
    const Owner model = state->models[desk].load();
    if (model == owner::none || can_answer(model, state_of, is_alive, depth + 1)) return true;
  }
  return depth == longest_chain;
}

/// One opening of a named service: its blocks, its records and its servers.
class Service {
 public:
  Service(Attachment& pool, std::string_view name, std::string_view signature);

  [[nodiscard]] Attachment& pool() const noexcept { return *pool_; }
  [[nodiscard]] const std::string& label() const noexcept { return label_; }
  [[nodiscard]] ServiceState& state() const noexcept { return *state_; }
  [[nodiscard]] const Members& members() const noexcept { return members_; }
  [[nodiscard]] const CallTable& calls() const noexcept { return calls_; }
  [[nodiscard]] Owner owner() const noexcept { return block_.owner; }

  [[nodiscard]] bool removed() const noexcept { return state_->removed.load() != 0; }

  void check_present() const {
    if (removed()) [[unlikely]]
      fail(Errc::closed, {label_, " has been removed. Open it again to make a new one."});
  }

  /// Whether it has lost all its servers, and none is due.
  [[nodiscard]] bool orphaned() const noexcept {
    return members_.judge(Role::consumer).kind == Members::Verdict::lost;
  }

  /// What a queued call's word says of its place. It tells the call from an earlier one in the same
  /// record whose entry is still about, in this service or another.
  [[nodiscard]] static std::uint64_t ticket(Owner service, std::uint32_t queue,
                                            std::uint64_t position) noexcept {
    return (service * 0x9e37'79b9'7f4a'7c15 / 0x10'0001 + 4 * position + queue) << 8 >> 8;
  }

  /// Whether the caller of a queued call still waits for it.
  [[nodiscard]] bool is_awaited(const CallRecord& record) const noexcept {
    const std::int64_t deadline = record.deadline.load();
    return !pool_->participants.is_gone(record.caller.load()) &&
           (deadline == 0 || now().count() < deadline);
  }

  // Servers.

  /// Changes whenever a server may have come or gone.
  [[nodiscard]] std::uint64_t roster() const noexcept {
    return state_->roster.load() + pool_->participants.deaths();
  }

  /// Whether that server still takes calls.
  [[nodiscard]] bool is_serving(ServerId server) const noexcept {
    const ParticipantId participant = owner::participant_of(server);
    return participant != 0 && state_->desks[desk_of(server)].server.load() == server &&
           !pool_->participants.is_gone(participant);
  }

  [[nodiscard]] std::uint32_t desks_used() const noexcept {
    return std::min(state_->desks_used.load(), max_endpoints);
  }

  [[nodiscard]] std::vector<ServerId> servers() const;

  /// It counts them only after a change.
  [[nodiscard]] std::size_t server_count() const {
    constexpr std::uint64_t counts = 2 * max_endpoints;
    const std::uint64_t stamp = (roster() + 1) * counts;
    if (const std::uint64_t known = counted_ - stamp; known < counts) return known;
    const std::size_t count = servers().size();
    counted_ = stamp + count;
    return count;
  }

  /// Those that can answer, which a batcher can only while its model has such a server.
  [[nodiscard]] std::size_t able_servers() const;

  // Parts.

  [[nodiscard]] bool has(ServicePart part) const noexcept { return lease_of(part).load() != 0; }

  /// Whether any call so far has had a priority or a server of its own.
  [[nodiscard]] bool has_parts() const noexcept {
    return has(ServicePart::low_lane) || has(ServicePart::high_lane) || has(ServicePart::routes);
  }

  /// Null unless it has been opened here.
  template <class State>
  [[nodiscard]] State* opened(ServicePart part) const noexcept {
    return reinterpret_cast<State*>(parts_[static_cast<std::size_t>(part)].data.load());
  }

  /// Null if there is no such part, or the pool lock is not to be had at once.
  template <class State>
  [[nodiscard]] State* find(ServicePart part) const {
    if (opened<State>(part) == nullptr && has(part)) [[unlikely]] {
      Deadline at_once(over);
      if (const PoolLock lock{*pool_, at_once}) open_part(part, sizeof(State), lock);
    }
    return opened<State>(part);
  }

  /// Makes the part if there is none.
  template <class State>
  [[nodiscard]] State& need(ServicePart part) const {
    if (opened<State>(part) == nullptr) [[unlikely]]
      make_part(part, sizeof(State));
    return *opened<State>(part);
  }

 private:
  struct OpenPart {
    Buffer block;  // The pool lock guards it.
    std::atomic<std::byte*> data{nullptr};
  };

  static NamedBlock open(Attachment& pool, std::string_view name, std::string_view signature);

  [[nodiscard]] Shared<LeaseId>& lease_of(ServicePart part) const noexcept {
    return state_->parts[static_cast<std::size_t>(part)];
  }

  void open_part(ServicePart part, std::size_t size, const PoolLock& /*lock*/) const;

  void make_part(ServicePart part, std::size_t size) const;

  Attachment* pool_;  // `block_` keeps it alive
  std::string label_;
  NamedBlock block_;
  ServiceState* state_;
  Members members_;
  CallTable calls_;
  mutable std::array<OpenPart, 3> parts_;
  mutable std::atomic<std::uint64_t> counted_{0};  // 1 + a roster, and then its servers
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/service/service_cold.ipp>
#endif

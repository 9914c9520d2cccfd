#pragma once

#include <tensorhop/detail/server/acceptor.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD Acceptor::Acceptor(Attachment& pool, std::string_view name,
                                  std::string_view signature, const ServiceOptions& options)
    : service_(pool, name, signature) {
  const std::string declared =
      Declaration::pack({options.inputs, options.outputs}, service_.label());
  pool.participants.refresh();
  const PoolLock lock(pool);
  const bool alone = service_.server_count() == 0;
  if (!alone) check_agreement(declared);
  index_ = service_.members().join(Role::consumer, service_.label());
  if (alone || !declared.empty()) declaration_.write(declared, lock);
  if (alone || options.max_queue != 0) state().max_queue.store(options.max_queue);
  if (alone && state().appetite.load() != 0) state().appetite.store(0);
  if (alone || options.streams) state().streams.store(options.streams ? 1 : 0);
  take_desk();
}

TENSORHOP_COLD Acceptor::~Acceptor() {
  close();
  if (serving_ && pool().seat() != nullptr) pool().seat()->serving.fetch_add(~0U);
  service_.members().leave(index_);
  pool().participants.note_change();
}

TENSORHOP_COLD void Acceptor::declare(const Declared& declared) const {
  const std::string packed = Declaration::pack(declared, service_.label());
  declaration_.write(packed, PoolLock(pool()));
}

TENSORHOP_COLD void Acceptor::close() noexcept {
  leave_selectors();
  leave_desk();
}

TENSORHOP_COLD void Acceptor::check_agreement(std::string_view declared) const {
  const std::string_view stored = declaration_.stored();
  if (declared.empty() || stored.empty() || declared == stored) return;
  const Declared other = Declaration::unpack(stored);
  fail(Errc::type_mismatch,
       {service_.label(), " has servers that take ", text_of(other.inputs), " and give ",
        text_of(other.outputs), ". Declare the same, stop ", "those first, or use another name."});
}

TENSORHOP_COLD void Acceptor::take_desk() noexcept {
  const std::uint64_t use = (desk().server.load() >> Desk::use_shift) + 1;
  id_ = use << Desk::use_shift | std::uint64_t{index_} << participant_id_bits |
        pool().participants.self();
  desk().running.store(0);
  desk().tags.store(0);
  state().models[index_].store(owner::none);
  state().desks_used.raise_to(index_ + 1);
  desk().server.store(id_);
  state().roster.fetch_add(1);
}

[[gnu::noinline]] TENSORHOP_COLD void Acceptor::leave_desk() noexcept {
  if (!desk().server.replace(id_, id_ >> Desk::use_shift << Desk::use_shift)) return;
  state().roster.fetch_add(1);
  pool().participants.note_change();
  if (service_.has(ServicePart::routes)) pool().ready_sets.notify_all(state().filled);
}

[[gnu::noinline]] TENSORHOP_COLD bool Acceptor::wait(Deadline& deadline) {
  const auto tag = static_cast<std::uint32_t>(own_futex_tag());
  if ((desk().tags.load() & tag) == 0) desk().tags.fetch_or(tag);
  return waiter_.wait(
      state().filled.sleepers, deadline, [this] { return queue_.has_entry(id_); },
      [this] { return done() || service_.removed(); });
}

}  // namespace tensorhop::detail

#pragma once

#include <tensorhop/detail/client/caller.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD bool Caller::wait_for_room(Deadline& deadline) {
  return !queue_.is_full() ||
         sleep_until(service_.state().emptied, deadline, [this](nanoseconds time) {
           pool().participants.keep_watch(time);
           return !queue_.is_full() || service_.removed() || service_.orphaned() ? over : tick;
         });
}

TENSORHOP_COLD std::vector<ServerId> Caller::all_servers() const {
  pool().participants.refresh();
  std::vector<ServerId> servers = service_.servers();
  if (servers.empty()) servers.push_back(0);
  return servers;
}

TENSORHOP_COLD std::list<Caller::Retry>::iterator Caller::enlist(Retry retry) {
  const std::lock_guard lock(mutex_);
  return retries_.insert(retries_.end(), std::move(retry));
}

TENSORHOP_COLD void Caller::unlist(std::list<Retry>::iterator retry) noexcept {
  const std::lock_guard lock(mutex_);
  retries_.erase(retry);
}

TENSORHOP_COLD std::shared_ptr<Caller> open_caller(Attachment& pool, std::string_view name,
                                                   std::string_view signature) {
  return {new Caller(pool, name, signature), DeleteUnlessInherited()};
}

}  // namespace tensorhop::detail

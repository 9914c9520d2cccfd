#pragma once

#include <tensorhop/detail/workers/supervisor.hpp>
#include <tensorhop/workers.hpp>

namespace tensorhop {

TENSORHOP_COLD Workers::Workers(const Pool& pool, WorkerOptions options) {
  static_cast<void>(detail::attachment_of(pool));
  supervisor_.reset(new detail::Supervisor(detail::Access::inside(pool)));
  supervisor_->replace(std::move(options));
}

TENSORHOP_COLD void Workers::Delete::operator()(detail::Supervisor* state) const noexcept {
  detail::DeleteUnlessInherited()(state);
}

TENSORHOP_COLD void Workers::resize(std::size_t count, const std::stop_token& cancel) {
  detail::checked(supervisor_).resize(count, cancel);
}

TENSORHOP_COLD void Workers::replace(const WorkerOptions& options) {
  detail::checked(supervisor_).replace(options);
}

TENSORHOP_COLD std::vector<WorkerStatus> Workers::status() const {
  return detail::checked(supervisor_).status();
}

TENSORHOP_COLD bool Workers::try_wait(const Wait& wait) {
  detail::Deadline deadline(wait);
  return detail::checked(supervisor_).wait(deadline);
}

TENSORHOP_COLD void Workers::stop() { detail::checked(supervisor_).stop(); }

TENSORHOP_COLD void Workers::request_stop() { detail::checked(supervisor_).request_stop(); }

TENSORHOP_COLD std::size_t this_worker::index() { return detail::Inheritance::require().index; }

TENSORHOP_COLD std::size_t this_worker::count() { return detail::Inheritance::require().count; }

TENSORHOP_COLD void this_worker::ready() { detail::inherit_pool()->mark_ready(); }

TENSORHOP_COLD std::stop_token this_worker::stop_token() {
  if (detail::SeatWatch* watch = detail::SeatWatch::find()) return watch->token();
  return detail::SeatWatch::start(*detail::inherit_pool(), detail::Inheritance::require(), false)
      .token();
}

}  // namespace tensorhop

#pragma once

#include <tensorhop/pool.hpp>

namespace tensorhop::python {

/// Makes a keeper: a participant that belongs to no process. It lives for as long as its byte
/// `serial` is locked through some description of the pool's file.
inline detail::Owner enter_keeper(const detail::Attachment& pool, std::uint64_t serial) {
  detail::Participants keeper(pool.region);
  keeper.enter_without_process(serial);
  return detail::owner::participant(keeper.self());
}

}  // namespace tensorhop::python

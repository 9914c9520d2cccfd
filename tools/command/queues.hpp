#pragma once

#include <tensorhop/detail/mailbox/log.hpp>

#include "discovery.hpp"
#include "report.hpp"

/// The queues of Python's stand-ins. Each is a file of its own that names its pool, so they are
/// found among the descriptors of the pool's processes.
namespace tensorhop::command {

/// Null unless the descriptor is of a queue of that pool.
inline Json describe_queue(const std::string& link, std::uint64_t pool) {
  std::error_code gone;
  const std::string target = std::filesystem::read_symlink(link, gone);
  if (!target.starts_with(detail::join({"/memfd:", detail::mailbox_file_name, " "})))
    return nullptr;
  const std::optional<PoolFile> queue = open_file(link, "", Whose::readable);
  const auto head = std::make_unique<detail::MailboxHead>();
  constexpr std::size_t size = offsetof(detail::MailboxHead, taken);
  if (!queue || queue->file.read_start(head.get(), size) != size ||
      head->stamp != detail::Log::stamp() || head->pool != pool)
    return nullptr;
  const detail::LogState& state = head->states[head->current.load() % 2];
  const std::string_view label(reinterpret_cast<const char*>(head->label.data()),
                               sizeof head->label);
  return {{"number", head->serial}, {"name", label.substr(0, label.find('\0'))},
          {"queued", state.count},  {"held_back", head->held_back.load()},
          {"bytes", state.weight},  {"received", state.removed}};
}

/// In the order in which they were made, each with the oldest participant that has it open.
inline Json list_queues(std::uint64_t pool, const Json& participants) {
  std::map<std::uint64_t, Json> queues;
  for (const Json& who : participants) {
    if (who.at("pid").is_null()) continue;
    const std::string folder = folder_of(number_of(who.at("pid"))) + "/fd/";
    for (const std::uint64_t descriptor : numbers_in(folder)) {
      Json queue = describe_queue(detail::join({folder, descriptor}), pool);
      if (queue.is_null()) continue;
      queue["participant"] = who;
      queues.try_emplace(number_of(queue.at("number")), queue);
    }
  }
  Json all = Json::array();
  for (const auto& [number, queue] : queues) all.push_back(queue);
  return all;
}

}  // namespace tensorhop::command

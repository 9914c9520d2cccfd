#pragma once

#include <tensorhop/detail/pool/attachment.hpp>

/// The table of labels has a line for each participant's slot, and then one for each seat. Only the
/// holder of the slot or seat writes its line, and only the tools read it.
namespace tensorhop::detail {

inline void check_label(std::string_view text) {
  if (text.size() <= max_name_bytes) return;
  fail(Errc::limit_exceeded, {"a label of ", text.size(), " bytes is past the limit of ",
                              max_name_bytes, ". Use a shorter one."});
}

inline void write_label(const Region& region, std::uint32_t line, std::uint64_t whose,
                        std::string_view text) {
  check_label(text);
  const std::uint64_t offset = region.layout().labels + line * sizeof(Label);
  region.commit_table(offset, sizeof(Label));
  Label& label = *region.at<Label>(offset);
  const std::lock_guard one_thread_at_a_time(ForkGuard::instance());
  label.whose.store(0);
  label.text.write(text);
  label.whose.store(whose);
}

/// Empty if the line is another's. The line must be committed, unless the pool is a copy.
inline std::string_view read_label(const Region& region, std::uint32_t line, std::uint64_t whose) {
  const Label& label = region.at<Label>(region.layout().labels)[line];
  return label.whose.load() == whose ? label.text.view() : std::string_view();
}

}  // namespace tensorhop::detail

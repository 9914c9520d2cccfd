// The command's survey is a unit by itself, since it is long to compile.
#include "export/metrics.hpp"

#include <mutex>

#include "../command/as_prometheus.hpp"
#include "../command/survey.hpp"

std::string tensorhop::gateway::metrics_of(const Pool& pool) {
  static std::mutex one_at_a_time;  // Each survey copies the pool's tables.
  const std::lock_guard lock(one_at_a_time);
  const detail::Region& region = detail::attachment_of(pool).region;
  auto file = command::open_file(detail::File::path_of(region.file().descriptor()), "",
                                 command::Whose::anybodys)
                  .value();
  file.name = region.name();
  return command::prometheus::show(command::look_at(file, command::Processes()));
}

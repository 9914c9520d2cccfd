// tensorhop._command: the command, and a pool's metrics. Few programs need it, so it is not in
// _core.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "../../tools/command/commands.hpp"
#include "basics/unlocked.hpp"

namespace {

namespace nb = nanobind;
namespace command = tensorhop::command;

int run(const nb::list& words) {
  std::vector<const char*> arguments{"tensorhop"};
  for (const nb::handle word : words) arguments.push_back(nb::cast<nb::bytes>(word).c_str());
  return command::run(static_cast<int>(arguments.size()), arguments.data());
}

/// `descriptor` is this process's own, so it needs no right to look at another.
std::string metrics(int descriptor, const nb::bytes& name) {
  const std::string pool_name(name.c_str(), name.size());
  const tensorhop::python::Unlocked scope;
  const std::string path = tensorhop::detail::File::path_of(descriptor);
  command::PoolFile pool = command::open_file(path, "", command::Whose::anybodys).value();
  pool.name = pool_name;
  const command::Json report = command::look_at(pool, command::Processes());
  if (!command::is_readable(report)) {
    throw std::runtime_error(command::text_of(report.at("problems").back()));
  }
  return command::prometheus::show(report);
}

}  // namespace

NB_MODULE(_command, module) {
  module.def("run", run);
  module.def("metrics", metrics);
}

#include <cstdio>
#include <thread>

#include "as_json.hpp"
#include "as_prometheus.hpp"
#include "as_text.hpp"
#include "options.hpp"
#include "survey.hpp"

namespace tensorhop::command {
namespace {

using detail::join;
using Format = Options::Format;

constexpr int succeeded = 0;
constexpr int failed = 1;
constexpr int misused = 2;

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
}

void complain(std::string_view text) {
  std::fprintf(stderr, "tensorhop: %s\n", printable(text).c_str());
}

int list(const Options& options) {
  const Processes processes;
  std::vector<Report> reports;
  const auto add = [&](const PoolFile& pool) { reports.push_back(look_at(pool, processes)); };
  if (options.folder.empty()) {
    for_each_pool(add);
  } else {
    for_each_named_pool(options.folder, Whose::readable, add);
  }
  print(options.format == Format::json ? json::list(reports) : text::list(reports));
  if (options.format != Format::text) return succeeded;
  if (reports.empty()) {
    complain("this user has no pools" + (options.folder.empty() ? "" : " in " + options.folder) +
             ".");
  }
  for (const Report& report : reports) {
    if (report.problems.empty()) continue;
    complain((report.readable ? report.address + ": " : "") + report.problems.front());
  }
  return succeeded;
}

/// The file is closed again at once, or a watcher would keep a finished pool's memory.
std::optional<Report> look_once(const std::string& wanted) {
  const auto pool = find_pool(wanted);
  if (!pool) return std::nullopt;
  if (!pool->has_magic()) {
    throw std::runtime_error(pool->path + " is not a tensorhop pool. `tensorhop ls` lists them.");
  }
  Report report = look_at(*pool, Processes());
  if (!report.readable) throw std::runtime_error(report.problems.back());
  return report;
}

int show(const Options& options) {
  const auto render = options.format == Format::json         ? json::show
                      : options.format == Format::prometheus ? prometheus::show
                                                             : text::show;
  const bool redraw = options.watch && options.format == Format::text && ::isatty(STDOUT_FILENO);
  std::optional<Report> report = look_once(options.pool);
  if (!report) {
    complain("there is no pool \"" + options.pool + "\". `tensorhop ls` lists them.");
    return failed;
  }
  while (report) {
    print((redraw ? "\033[H\033[2J" : "") + render(*report));
    for (const std::string& problem : report->problems) complain(problem);
    if (!options.watch) return report->problems.empty() ? succeeded : failed;
    if (!redraw && options.format != Format::json) print("\n");
    std::this_thread::sleep_for(*options.watch);
    report = look_once(report->name ? detail::named_file::path_of(*report->name) : report->address);
  }
  complain("the pool has gone.");
  return succeeded;
}

/// Throws if a dead pool cannot be removed.
void clean_one(const PoolFile& pool, bool dry_run) {
  // Any lock means a user, if only one half-way in. Asking takes none that it could run into.
  if (pool.file.is_locked(detail::LivenessLock::name_byte, 0)) return;
  try {
    pool.check();
  } catch (const Error& error) {
    // Another version may show in some other way that it is alive.
    complain(join({"left alone: ", error.what()}));
    return;
  }
  const std::string what =
      join({word(pool.name), " (", text::size(Snapshot::committed_bytes(pool)), ")"});
  if (!dry_run && !detail::named_file::remove_if_unused(pool.file, pool.name)) return;
  print(join({dry_run ? "would remove " : "removed ", what, "\n"}));
}

int clean(const Options& options) {
  int status = succeeded;
  for_each_named_pool(options.folder, Whose::own, [&](const PoolFile& pool) {
    try {
      clean_one(pool, options.dry_run);
    } catch (const Error& error) {
      complain(join({"cannot remove ", pool.path, ": ", error.what()}));
      status = failed;
    }
  });
  return status;
}

int run(const Options& options) {
  switch (options.action) {
    case Options::Action::ls:
      return list(options);
    case Options::Action::show:
      return show(options);
    case Options::Action::clean:
      return clean(options);
    case Options::Action::version:
      print(
          join({"tensorhop ", TENSORHOP_VERSION, " (pool layout ", detail::layout_version, ")\n"}));
      break;
    case Options::Action::help:
      print(help);
      break;
  }
  return succeeded;
}

}  // namespace
}  // namespace tensorhop::command

int main(int argc, char** argv) {
  using namespace tensorhop::command;
  try {
    return run(parse({argv + std::min(argc, 1), argv + argc}));
  } catch (const UsageError& error) {
    complain(join({error.what(), " See `tensorhop --help`."}));
    return misused;
  } catch (const std::exception& error) {
    complain(error.what());
    return failed;
  }
}

#pragma once

#include <cstdio>
#include <thread>

#include "as_json.hpp"
#include "as_prometheus.hpp"
#include "as_text.hpp"
#include "options.hpp"
#include "survey.hpp"

/// The three commands. The program and the Python package both run them through `run`.
namespace tensorhop::command {

using detail::join;

inline constexpr int succeeded = 0;
inline constexpr int failed = 1;
inline constexpr int misused = 2;

inline void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
}

inline void complain(std::string_view text) {
  std::fprintf(stderr, "tensorhop: %s\n", printable(text).c_str());
}

inline int list(const Options& options) {
  const Processes processes;
  Json reports = Json::array();
  const auto add = [&](const PoolFile& pool) { reports.push_back(look_at(pool, processes)); };
  if (options.folder.empty()) {
    for_each_pool(add);
  } else {
    for_each_named_pool(options.folder, Whose::readable, add);
  }
  print(options.json ? json::list(reports) : text::list(reports));
  if (options.json) return succeeded;
  if (reports.empty()) {
    complain("this user has no pools" + (options.folder.empty() ? "" : " in " + options.folder) +
             ".");
  }
  for (const Json& report : reports) {
    if (report.at("problems").empty()) continue;
    complain((is_readable(report) ? unescape(text_of(report.at("pool"))) + ": " : "") +
             text_of(report.at("problems").front()));
  }
  return succeeded;
}

/// The file is closed again at once, or a watcher would keep a finished pool's memory.
inline std::optional<Json> look_once(const std::string& wanted) {
  const auto pool = find_pool(wanted);
  if (!pool) return std::nullopt;
  if (!pool->has_magic()) {
    throw std::runtime_error(pool->path + " is not a tensorhop pool. `tensorhop ls` lists them.");
  }
  Json report = look_at(*pool, Processes());
  if (!is_readable(report)) throw std::runtime_error(text_of(report["problems"].back()));
  return report;
}

inline int show(const Options& options) {
  const auto render = options.json         ? json::show
                      : options.prometheus ? prometheus::show
                                           : text::show;
  const bool redraw = options.watch && render == text::show && ::isatty(STDOUT_FILENO);
  std::optional<Json> report = look_once(options.pool);
  if (!report) {
    complain("there is no pool \"" + options.pool + "\". `tensorhop ls` lists them.");
    return failed;
  }
  while (report) {
    print((redraw ? "\033[H\033[2J" : "") + render(*report));
    const Json& problems = report->at("problems");
    for (const Json& problem : problems) complain(text_of(problem));
    if (!options.watch) return problems.empty() ? succeeded : failed;
    if (!redraw && !options.json) print("\n");
    std::this_thread::sleep_for(std::chrono::duration<double>(*options.watch));
    report = look_once(text_of(report->at("pool")));
  }
  complain("the pool has gone.");
  return succeeded;
}

/// Throws if a dead pool cannot be removed.
inline void clean_one(const PoolFile& pool, bool dry_run) {
  // Any lock means a user, if only one half-way in. Asking takes none that it could run into.
  if (pool.file.is_locked(detail::LivenessLock::name_byte, 0)) return;
  try {
    if (!detail::is_left_by_other_build(pool.identity, pool.file)) pool.check();
  } catch (const Error& error) {
    // Another version may show in some other way that it is alive.
    complain(join({"left alone: ", error.what()}));
    return;
  }
  const std::uint64_t bytes = pool.identity.is_of_this_build() ? Snapshot::committed_bytes(pool)
                                                               : pool.file.committed_bytes();
  const std::string what = join({word(pool.name), " (", text::size(bytes), ")"});
  if (!dry_run && !detail::named_file::remove_if_unused(pool.file, pool.name)) return;
  print(join({dry_run ? "would remove " : "removed ", what, "\n"}));
}

inline int clean(const Options& options) {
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

/// Returns the exit status.
inline int run(int argc, const char* const* argv) {
  CLI::App app(summary, "tensorhop");
  try {
    Options options;
    parse(app, argc, argv, options);
    return (options.command == "ls" ? list : options.command == "show" ? show : clean)(options);
  } catch (const CLI::CallForHelp&) {
    std::cout << app.get_formatter()->make_help(&app, "tensorhop", CLI::AppFormatMode::All);
  } catch (const CLI::CallForVersion& version) {
    std::cout << version.what() << '\n';
  } catch (const CLI::ParseError& error) {
    complain(join({error.what(), " See `tensorhop --help`."}));
    return misused;
  } catch (const std::exception& error) {
    complain(error.what());
    return failed;
  }
  return succeeded;
}

}  // namespace tensorhop::command

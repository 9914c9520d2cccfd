#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>
#include <tensorhop/detail/layout/header.hpp>

/// The command line.
namespace tensorhop::command {

inline constexpr const char* summary = R"(tensorhop shows what is going on in tensorhop's pools.

  tensorhop ls [FOLDER] [--json]
  tensorhop show POOL [--watch[=SECONDS]] [--json | --prometheus]
  tensorhop clean [FOLDER] [--dry-run]
)";

inline constexpr const char* notes =
    R"(ls and show only read. They do not join a pool or take its locks, so they work
while one of its processes is stopped. Put -- before a name that starts with a dash.

Examples:
  tensorhop show vision --watch                   see whose share keeps growing
  tensorhop show vision --json | jq .holders[0]   the largest holder

The exit status is 0 for success, 1 if a pool is missing, damaged or could not
be removed, and 2 for a wrong command line.)";

struct Options {
  std::string command;
  std::string pool;
  std::string folder;
  std::optional<double> watch;  // in seconds
  bool json = false;
  bool prometheus = false;
  bool dry_run = false;
};

inline void require(bool holds, const std::string& complaint) {
  if (!holds) throw CLI::ValidationError(complaint);
}

inline void declare(CLI::App& app, Options& options) {
  const auto watch = [&options](const std::string& text) {
    char* end = nullptr;
    options.watch = std::strtod(text.c_str(), &end);
    require(*end == '\0' && options.watch >= 0.01 && options.watch <= 86'400,
            "--watch takes seconds from 0.01 to 86400, not \"" + text + "\".");
  };
  app.set_version_flag("--version", detail::pool_stamp().text());
  app.footer(notes)->allow_extras()->require_subcommand(0, 1);

  CLI::App* ls = app.add_subcommand("ls", "List this user's pools, live and dead, named or not.");
  ls->add_option("FOLDER", options.folder, "List the pools there that this user may read.");
  ls->add_flag("--json", options.json, "Print JSON.");

  CLI::App* show = app.add_subcommand("show", "Show a pool's memory, its holders, and all in it.");
  show->add_option("POOL", options.pool, "A name, a path, an address, or the first column of ls.");
  show->add_flag("--watch{1}")
      ->description("Look again every second, or as given, until the pool has gone.")
      ->each(watch);
  show->add_flag("--json", options.json, "Print JSON, one line for each look.");
  show->add_flag("--prometheus", options.prometheus, "Print metrics in Prometheus's text format.");

  CLI::App* clean = app.add_subcommand("clean", "Remove this user's dead pools, and nothing else.");
  clean->add_option("FOLDER", options.folder, "Look there, in place of /dev/shm.");
  clean->add_flag("-n,--dry-run", options.dry_run, "Say what would go, and remove nothing.");
}

/// Throws a `CLI::ParseError`, which is a `CLI::Success` for the help and the version.
inline void parse(CLI::App& app, int argc, const char* const* argv, Options& options) {
  declare(app, options);
  app.parse(argc, argv);
  std::vector<std::string> extras = app.remaining(true);
  std::erase(extras, "--");
  const std::string extra = extras.empty() ? "" : '"' + extras.front() + '"';
  if (app.get_subcommands().empty()) {
    if (extra == "\"help\"") throw CLI::CallForHelp();
    require(extras.empty(), extra + " is not a command. They are ls, show and clean.");
    require(false, "give a command: ls, show or clean.");
  }
  options.command = app.get_subcommands().front()->get_name();
  require(!extra.starts_with("\"-"), options.command + " has no option " + extra + ".");
  if (options.command == "show") {
    require(app.get_subcommand("show")->count("POOL") != 0,
            "show needs a pool. `tensorhop ls` lists them.");
    require(extras.empty(), options.watch
                                ? "show takes one pool. Give an interval as --watch=SECONDS."
                                : "show takes one pool.");
    require(!options.json || !options.prometheus, "choose one of --json and --prometheus.");
  } else if (app.get_subcommands().front()->count("FOLDER") != 0) {
    require(extras.empty() && options.folder.starts_with('/'),
            options.command + " works on all pools, or on those of one folder that starts with " +
                "a slash. It takes no " + (extras.empty() ? '"' + options.folder + '"' : extra) +
                ".");
  }
}

}  // namespace tensorhop::command

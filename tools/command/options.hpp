#pragma once

#include <chrono>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

/// The command line.
namespace tensorhop::command {

inline constexpr const char* help = R"(tensorhop shows what is going on in tensorhop's pools.

Usage:
  tensorhop ls [FOLDER] [--json]
  tensorhop show POOL [--watch[=SECONDS]] [--json | --prometheus]
  tensorhop clean [FOLDER] [--dry-run]

Commands:
  ls      List this user's pools: live and dead, named and unnamed.
  show    Show a pool's memory and who holds it, its channels, its services
          and their running calls. POOL is a name, a path, a Pool::address(),
          or the first column of ls. Put -- before a name that starts with a dash.
  clean   Remove this user's dead pools from /dev/shm, and nothing else.

With a FOLDER, which starts with a slash, ls lists the pools there that this
user may read, and clean removes the dead ones there that are this user's.

Options:
  --watch[=SECONDS]  Look again every second, or as given, until the pool has
                     gone or you press Ctrl-C.
  --json             Print JSON, one line for each look.
  --prometheus       Print metrics in Prometheus's text format.
  -n, --dry-run      Say what clean would remove, and remove nothing.
  -h, --help         Print this help.
  --version          Print the version.

ls and show only read. They do not join a pool or take its locks, so they work
while one of its processes is stopped.

Examples:
  tensorhop show vision --watch                   see whose share keeps growing
  tensorhop show vision --json | jq .holders[0]   the largest holder

The exit status is 0 for success, 1 if a pool is missing, damaged or could not
be removed, and 2 for a wrong command line.
)";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Options {
  enum class Action : std::uint8_t { help, version, ls, show, clean } action = Action::help;
  enum class Format : std::uint8_t { text, json, prometheus } format = Format::text;
  std::string pool{};
  std::string folder{};
  std::optional<std::chrono::duration<double>> watch{};
  bool dry_run = false;
};

inline std::chrono::duration<double> parse_interval(const std::string& text) {
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end == '\0' && seconds >= 0.01 && seconds <= 86'400) {
    return std::chrono::duration<double>(seconds);
  }
  throw UsageError("--watch takes seconds from 0.01 to 86400, not \"" + text + "\".");
}

inline void apply_flag(Options& options, const std::string& command, const std::string& flag) {
  using Action = Options::Action;
  using Format = Options::Format;
  const auto choose = [&](Format format) {
    if (options.format != Format::text && options.format != format) {
      throw UsageError("choose one of --json and --prometheus.");
    }
    options.format = format;
  };
  const bool show = options.action == Action::show;
  if (flag == "--json" && (show || options.action == Action::ls)) {
    choose(Format::json);
  } else if (flag == "--prometheus" && show) {
    choose(Format::prometheus);
  } else if ((flag == "--watch" || flag.starts_with("--watch=")) && show) {
    options.watch = parse_interval(flag == "--watch" ? "1" : flag.substr(flag.find('=') + 1));
  } else if ((flag == "--dry-run" || flag == "-n") && options.action == Action::clean) {
    options.dry_run = true;
  } else {
    throw UsageError(command + " has no option \"" + flag + "\".");
  }
}

inline Options parse(const std::vector<std::string>& arguments) {
  using Action = Options::Action;
  std::vector<std::string> words;
  std::vector<std::string> flags;
  bool only_words = false;
  for (const std::string& argument : arguments) {
    if (only_words || argument.size() < 2 || argument.front() != '-') {
      words.push_back(argument);
    } else if (argument == "--") {
      only_words = true;
    } else if (argument == "--help" || argument == "-h") {
      return {Action::help};
    } else if (argument == "--version") {
      return {Action::version};
    } else {
      flags.push_back(argument);
    }
  }
  if (words.empty()) throw UsageError("give a command: ls, show or clean.");
  const std::string& command = words.front();
  if (command == "help") return {Action::help};
  if (command != "ls" && command != "show" && command != "clean") {
    throw UsageError("\"" + command + "\" is not a command. They are ls, show and clean.");
  }
  Options options{command == "ls" ? Action::ls : command == "show" ? Action::show : Action::clean};
  for (const std::string& flag : flags) apply_flag(options, command, flag);
  if (options.action != Action::show) {
    if (words.size() == 1) return options;
    options.folder = words[1];
    if (words.size() == 2 && options.folder.starts_with('/')) return options;
    throw UsageError(command + " works on all pools, or on those of one folder that starts with " +
                     "a slash. It takes no \"" + words.back() + "\".");
  }
  if (words.size() == 1) throw UsageError("show needs a pool. `tensorhop ls` lists them.");
  if (words.size() > 2) {
    throw UsageError(options.watch ? "show takes one pool. Give an interval as --watch=SECONDS."
                                   : "show takes one pool.");
  }
  options.pool = words[1];
  return options;
}

}  // namespace tensorhop::command

#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "net/address.hpp"
#include "protocol/limits.hpp"

/// The command line.
namespace tensorhop::gateway {

inline constexpr const char* help =
    R"(tensorhop-gateway joins a pool to other machines, by the Open Inference Protocol on gRPC.

Usage:
  tensorhop-gateway export [OPTION...] SERVICE...
  tensorhop-gateway import [OPTION...] --from HOST:PORT[,HOST:PORT...] MODEL[=SERVICE]...

Commands:
  export   Offer these services of Bundles as models, and no others.
  import   Serve each remote MODEL in the pool, under its own name or as SERVICE.

Options:
  --pool ADDRESS       The pool's name or address. Without it, the pool of the Workers
                       that started this program.
  --cert FILE          This side's certificate chain, in PEM. It turns TLS on.
  --key FILE           Its private key.
  --ca FILE            Admit only peers whose certificates these authorities signed.
  --insecure           Allow another address than loopback without TLS.
  --max-message SIZE   The longest message (256MiB; at most 2047MiB).
  --max-memory SIZE    For messages that are arriving, and as much for replies that
                       are leaving (8 times --max-message, and at least 64MiB).
  --max-calls N        Calls in flight (export: 16384; import: 1024 for each model).
  --stop-timeout S     Seconds that calls get to finish after SIGTERM or SIGINT (4).
  -h, --help           Print this help.
  --version            Print the version.

Options of export:
  --listen HOST:PORT   Where to listen (127.0.0.1:8001). Port 0 takes a free one.
  --stall-timeout S    Seconds that a client gets to send or take one message (60).
  --threads N          Threads that read requests (one for every four cores, up to 8).

Options of import:
  --from HOST:PORT,... The servers. Calls go to all addresses of each name.
  --tls                Use TLS, and trust the system's authorities.
  --server-name NAME   The name in the servers' certificates (the HOST of --from).
  --servers N          How many servers to stand for (as many as the model has).

The exit status is 0 after a stop, 1 if it cannot start, and 2 for a wrong command line.
)";

struct UsageError : std::runtime_error {
  template <class... Parts>
  explicit UsageError(const char* first, const Parts&... rest)
      : runtime_error(text(first, rest...)) {}
};

struct Options {
  enum class Action { help, version, exporting, importing } action = Action::help;
  std::vector<std::string> names{};
  std::string pool{}, cert{}, key{}, ca{}, server_name{};
  bool tls = false;
  bool insecure = false;
  Address listen{"127.0.0.1", 8001};
  std::vector<Address> from{};
  std::size_t max_message = 256 * mib;
  std::size_t max_memory = 0;
  std::size_t max_calls = 0;
  std::size_t threads = std::clamp(std::thread::hardware_concurrency() / 4, 1U, 8U);
  std::size_t servers = 0;
  std::chrono::seconds stop_timeout{4};  // `Workers` kills after 5
  std::chrono::seconds stall_timeout{60};
};

inline std::size_t parse_count(std::string_view what, std::string_view value, std::size_t least,
                               std::size_t most) {
  std::size_t count = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), count);
  if (error == std::errc() && end == value.end() && count >= least && count <= most) return count;
  throw UsageError("", what, " is a whole number from ", least, " to ", most, ", not \"", value,
                   "\".");
}

inline std::size_t parse_size(std::string_view flag, std::string_view value, std::size_t most) {
  const std::map<std::string_view, unsigned> shifts{{"", 0}, {"KiB", 10}, {"MiB", 20}, {"GiB", 30}};
  std::size_t count = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), count);
  const auto unit = shifts.find({end, value.end()});
  if (error == std::errc() && unit != shifts.end() && count <= most >> unit->second &&
      count << unit->second >= 1024) {
    return count << unit->second;
  }
  throw UsageError("", flag, " is a size from 1KiB to ", most / mib,
                   "MiB, in bytes, KiB, MiB or GiB, not \"", value, "\".");
}

inline Address parse_address(std::string_view flag, std::string_view value) {
  const std::size_t colon = value.rfind(':');
  std::string_view host = value.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == value.npos || host.empty() || host.find_first_of("/ []") != host.npos ||
      bracketed != (host.find(':') != host.npos)) {
    throw UsageError("", flag, " takes HOST:PORT, such as 127.0.0.1:8001 or [::1]:8001, not \"",
                     value, "\".");
  }
  const auto port = parse_count("a port", value.substr(colon + 1), flag == "--from" ? 1 : 0, 65535);
  return {std::string(host), static_cast<std::uint16_t>(port)};
}

/// `value()` takes the option's value from the command line.
template <class Value>
void apply_flag(Options& options, const std::string& flag, Value value) {
  const bool exporting = options.action == Options::Action::exporting;
  const auto seconds = [&](std::size_t least) {
    return std::chrono::seconds(parse_count(flag, value(), least, 86'400));
  };
  if (flag == "--pool") {
    options.pool = value();
  } else if (flag == "--cert" || flag == "--key" || flag == "--ca") {
    (flag == "--cert" ? options.cert : flag == "--key" ? options.key : options.ca) = value();
    options.tls = true;
  } else if (flag == "--insecure") {
    options.insecure = true;
  } else if (flag == "--max-message") {
    options.max_message = parse_size(flag, value(), 2047 * mib);
  } else if (flag == "--max-calls") {
    options.max_calls = parse_count(flag, value(), 1, 65'536);
  } else if (flag == "--stop-timeout") {
    options.stop_timeout = seconds(0);
  } else if (exporting && flag == "--listen") {
    options.listen = parse_address(flag, value());
  } else if (flag == "--max-memory") {
    options.max_memory = parse_size(flag, value(), mib * mib);
  } else if (exporting && flag == "--stall-timeout") {
    options.stall_timeout = seconds(1);
  } else if (exporting && flag == "--threads") {
    options.threads = parse_count(flag, value(), 1, 64);
  } else if (!exporting && flag == "--from") {
    std::istringstream list(value());
    for (std::string item; std::getline(list >> std::ws, item, ',');) {
      options.from.push_back(parse_address(flag, item));
    }
  } else if (!exporting && flag == "--tls") {
    options.tls = true;
  } else if (!exporting && flag == "--server-name") {
    options.server_name = value();
  } else if (!exporting && flag == "--servers") {
    options.servers = parse_count(flag, value(), 1, max_import_servers);
  } else {
    throw UsageError(exporting ? "export" : "import", " has no option \"", flag, "\".");
  }
}

inline void complete_export(Options& options) {
  if (options.names.empty()) throw UsageError("name the services to export.");
  if (options.tls && options.cert.empty()) throw UsageError("--ca needs --cert and --key too.");
  if (!options.listen.is_loopback() && !options.tls && !options.insecure) {
    throw UsageError("anybody who can reach ", options.listen.str(), " could read and make calls. ",
                     "Give --cert and --key, and --ca to admit only known clients; or --insecure.");
  }
  if (options.max_calls == 0) options.max_calls = 16'384;
}

inline void complete_import(Options& options) {
  if (options.from.empty()) throw UsageError("import needs --from HOST:PORT.");
  if (options.names.empty()) throw UsageError("name the models to import.");
  for (const Address& address : options.from) {
    if (!address.is_loopback() && !options.tls && !options.insecure) {
      throw UsageError("calls to ", address.str(), " would cross the network unprotected. ",
                       "Give --ca, or --tls for the system's authorities; or --insecure.");
    }
    if (options.tls && options.server_name.empty() && address.host != options.from[0].host) {
      throw UsageError("--from has several hosts. Give --server-name, with a name that all ",
                       "their certificates have.");
    }
  }
  if (options.max_calls == 0) options.max_calls = 1024;
}

inline Options parse(const std::vector<std::string>& arguments) {
  using Action = Options::Action;
  const auto flags_end = std::ranges::find(arguments, "--");
  for (auto word = arguments.begin(); word != flags_end; ++word) {
    if (*word == "--help" || *word == "-h") return {Action::help};
    if (*word == "--version") return {Action::version};
  }
  if (arguments.empty() || (arguments[0] != "export" && arguments[0] != "import")) {
    throw UsageError("start with a command: export or import.");
  }
  Options options{arguments[0] == "export" ? Action::exporting : Action::importing};
  for (auto word = arguments.begin() + 1; word != arguments.end(); ++word) {
    if (word == flags_end) continue;
    if (word > flags_end || !word->starts_with('-')) {
      options.names.push_back(*word);
      continue;
    }
    const std::size_t equals = word->find('=');
    const std::string flag = word->substr(0, equals);
    bool unused_value = equals != std::string::npos;
    apply_flag(options, flag, [&] {
      std::string value = std::exchange(unused_value, false) ? word->substr(equals + 1)
                          : word + 1 != flags_end            ? *++word
                                                             : "";
      // An unset variable in a script must not turn a check off.
      if (value.empty()) throw UsageError("", flag, " needs a value.");
      return value;
    });
    if (unused_value) throw UsageError("", flag, " takes no value.");
  }
  if (options.cert.empty() != options.key.empty()) throw UsageError("give --cert with --key.");
  if (options.tls && options.insecure) throw UsageError("choose one of TLS and --insecure.");
  if (options.max_memory == 0) options.max_memory = std::max(8 * options.max_message, 64 * mib);
  if (options.max_memory < 2 * options.max_message) {
    throw UsageError("--max-memory must be at least twice --max-message, which is ",
                     options.max_message, " bytes.");
  }
  options.action == Action::exporting ? complete_export(options) : complete_import(options);
  return options;
}

}  // namespace tensorhop::gateway

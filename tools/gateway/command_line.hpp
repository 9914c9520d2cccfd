#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <tensorhop/version.hpp>

#include "options.hpp"

namespace tensorhop::gateway {

inline std::size_t parse_count(std::string_view what, std::string_view value, std::size_t least,
                               std::size_t most) {
  std::size_t count = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), count);
  if (error == std::errc() && end == value.end() && count >= least && count <= most) return count;
  throw UsageError(what, " is a whole number from ", least, " to ", most, ", not \"", value, "\".");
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
  throw UsageError(flag, " is a size from 1KiB to ", most / mib,
                   "MiB, in bytes, KiB, MiB or GiB, not \"", value, "\".");
}

inline Address parse_address(std::string_view flag, std::string_view value) {
  const std::size_t colon = value.rfind(':');
  std::string_view host = value.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (colon == value.npos || host.empty() || host.find_first_of("/ []") != host.npos ||
      bracketed != (host.find(':') != host.npos)) {
    throw UsageError(flag, " takes HOST:PORT, such as 127.0.0.1:8001 or [::1]:8001, not \"", value,
                     "\".");
  }
  const auto port = parse_count("a port", value.substr(colon + 1), flag == "--from" ? 1 : 0, 65535);
  return {std::string(host), static_cast<std::uint16_t>(port)};
}

/// Adds one of `--from`'s addresses.
inline void add_source(Options& options, std::string_view value) {
  const bool secure = value.starts_with("https://");
  const bool http = secure || value.starts_with("http://");
  std::string rest(http ? value.substr(value.find("//") + 2) : value);
  if (http && rest.ends_with('/')) rest.pop_back();
  if (http && (rest.find(':') == rest.npos || rest.ends_with(']'))) rest += secure ? ":443" : ":80";
  options.from.push_back(parse_address("--from", rest));
  options.from.back().http = http;
  options.tls = options.tls || secure;
  options.has_plain_url = options.has_plain_url || (http && !secure);
}

/// MODEL[/versions/VERSION][=SERVICE], after the protocol's own paths.
inline RemoteModel parse_model(const std::string& given) {
  constexpr std::string_view versions = "/versions/";
  const std::size_t equals = given.find('=');
  const std::string remote = given.substr(0, equals);
  const std::size_t version = remote.rfind(versions);
  RemoteModel model{remote.substr(0, version), "", ""};
  if (version != remote.npos) model.version = remote.substr(version + versions.size());
  model.service = equals != given.npos ? given.substr(equals + 1) : model.name;
  if (model.name.empty() || model.service.empty() || remote.ends_with(versions) ||
      valid_utf8(remote) != remote) {
    throw UsageError("\"", given, "\" is not MODEL, MODEL=SERVICE or MODEL/versions/N=SERVICE.");
  }
  return model;
}

/// Declares one command's options.
inline void declare(CLI::App& command, Options& options) {
  using Text = const std::string&;
  const auto add = [&](Text flag, Text value, Text help, auto take) {
    const auto checked = [=](Text given) {
      // An unset variable in a script must not turn a check off.
      if (given.empty()) throw UsageError(flag, " needs a value.");
      take(flag, given);
    };
    command.add_option(flag, help)->expected(1)->option_text(value)->take_all()->each(checked);
  };
  const auto word = [](std::string& to) { return [&to](Text, Text given) { to = given; }; };
  const auto size = [](std::size_t& to, std::size_t most) {
    return [&to, most](Text flag, Text given) { to = parse_size(flag, given, most); };
  };
  const auto count = []<class To>(To& to, std::size_t least, std::size_t most) {
    return [=, &to](Text flag, Text given) { to = To(parse_count(flag, given, least, most)); };
  };
  add("--pool", "ADDRESS",
      "The pool, which may come later. Without it, that of the Workers that started this program.",
      word(options.pool));
  add("--cert", "FILE", "This side's certificate chain, in PEM. It turns TLS on.",
      word(options.cert));
  add("--key", "FILE", "Its private key.", word(options.key));
  add("--ca", "FILE", "Admit only peers that these authorities signed.", word(options.ca));
  command
      .add_flag("--insecure", options.insecure, "Allow other addresses than loopback without TLS.")
      ->disable_flag_override();
  add("--max-message", "SIZE", "The longest message (256MiB).",
      size(options.max_message, 2047 * mib));
  add("--max-memory", "SIZE",
      "For messages that arrive, and for those that leave (8 of the longest).",
      size(options.max_memory, mib * mib));
  add("--max-calls", "N", "Calls in flight (export: 16384; import: 1024 for each model).",
      count(options.max_calls, 1, 65'536));
  add("--stop-timeout", "S", "Seconds that calls get to finish after SIGTERM or SIGINT (4).",
      count(options.stop_timeout, 0, 86'400));
  const bool exporting = command.get_name() == "export";
  if (exporting) {
    add("--listen", "HOST:PORT",
        "Where to listen for gRPC (127.0.0.1:8001). Port 0 takes a free one.",
        [&](Text flag, Text given) { options.listen = parse_address(flag, given); });
    add("--http", "HOST:PORT", "Where to listen for HTTP as well.",
        [&](Text flag, Text given) { options.http = parse_address(flag, given); });
    add("--max-connections", "N", "HTTP connections that are open at once (4096).",
        count(options.max_connections, 1, 16'384));
    add("--stall-timeout", "S", "Seconds that a client gets to send or take one message (60).",
        count(options.stall_timeout, 1, 86'400));
    add("--threads", "N", "Threads that read requests (one for every four cores, up to 8).",
        count(options.threads, 1, 64));
  } else {
    add("--from", "HOST:PORT,...",
        "The servers, with http:// or https:// for HTTP. Calls go to all addresses of each name.",
        [&](Text, Text given) {
          std::istringstream list(given);
          for (std::string item; std::getline(list >> std::ws, item, ',');) {
            add_source(options, item);
          }
        });
    command
        .add_flag_callback(
            "--tls", [&] { options.tls = true; }, "Use TLS, and trust the system's authorities.")
        ->disable_flag_override();
    add("--server-name", "NAME", "The name in the servers' certificates (the HOST of --from).",
        word(options.server_name));
    add("--servers", "N", "How many servers to stand for (as many as the model has).",
        count(options.servers, 1, max_import_servers));
  }
  // As an ordinary list, it would end at "--" and take a name in brackets for a list of its own.
  command.add_option(exporting ? "SERVICE" : "MODEL", options.names, "One or more.")
      ->expected(65'536, -1)
      ->allow_extra_args(false)
      ->take_all()
      ->option_text("...");
}

inline void complete_export(Options& options) {
  if (options.names.empty()) throw UsageError("name the services to export.");
  if (options.tls && options.cert.empty()) throw UsageError("--ca needs --cert and --key too.");
  for (const Address& address : {options.listen, options.http.value_or(options.listen)}) {
    if (address.is_loopback() || options.tls || options.insecure) continue;
    throw UsageError("anybody who can reach ", address.str(), " could read and make calls. ",
                     "Give --cert and --key, and --ca to admit only known clients; or --insecure.");
  }
  if (options.max_calls == 0) options.max_calls = 16'384;
}

inline void complete_import(Options& options) {
  if (options.from.empty()) throw UsageError("import needs --from HOST:PORT.");
  if (options.names.empty()) throw UsageError("name the models to import.");
  for (const std::string& name : options.names) {
    const RemoteModel model = parse_model(name);
    if (std::ranges::count(options.models, model.service, &RemoteModel::service) != 0) {
      throw UsageError("two models would be service \"", model.service, "\". Rename one.");
    }
    options.models.push_back(model);
  }
  if (options.tls && options.has_plain_url) {
    throw UsageError("TLS is for all the servers or none, and http:// has none. Write https://.");
  }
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

/// Empty once it has printed the help or the version.
inline std::optional<Options> parse(int argc, char** argv) {
  Options options;
  CLI::App app("Joins a pool to other machines, by the Open Inference Protocol.");
  app.set_version_flag("--version", "tensorhop-gateway " TENSORHOP_VERSION);
  app.footer("The exit status is 0 after a stop, 1 if it cannot start, and 2 for a wrong line.");
  app.require_subcommand(0, 1)->fallthrough();
  declare(
      *app.add_subcommand("export", "Offer these services of Bundles as models, and no others."),
      options);
  declare(
      *app.add_subcommand("import", "Serve each remote MODEL[/versions/N][=SERVICE] in the pool."),
      options);
  // CLI11 would take the next word for the value of "--ca=".
  for (const std::string_view word : std::span(argv, static_cast<std::size_t>(argc))) {
    if (word.starts_with("--") && word.find('=') == word.size() - 1) {
      throw UsageError(word.substr(0, word.size() - 1), " needs a value.");
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    std::cout << app.get_formatter()->make_help(&app, "tensorhop-gateway", CLI::AppFormatMode::All);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) throw UsageError(error.what(), ".");
    app.exit(error);
    return std::nullopt;
  }
  if (app.get_subcommands().empty()) throw UsageError("start with a command: export or import.");
  options.exporting = app.got_subcommand("export");
  options.tls = options.tls || !options.cert.empty() || !options.ca.empty();
  if (options.cert.empty() != options.key.empty()) throw UsageError("give --cert with --key.");
  if (options.tls && options.insecure) throw UsageError("choose one of TLS and --insecure.");
  if (options.max_memory == 0) options.max_memory = std::max(8 * options.max_message, 64 * mib);
  if (options.max_memory < 2 * options.max_message) {
    throw UsageError("--max-memory must be at least twice --max-message, which is ",
                     options.max_message, " bytes.");
  }
  options.exporting ? complete_export(options) : complete_import(options);
  return options;
}

}  // namespace tensorhop::gateway

#pragma once

#include <cinttypes>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <tensorhop/detail/os/machine.hpp>

namespace tensorhop::detail {

/// Names a process of this PID namespace, in a word that processes of any other can compare.
inline std::uint64_t process_number(pid_t pid) {
  return std::uint64_t{own_namespace("pid")} << 32 | static_cast<std::uint32_t>(pid);
}

/// In doubt it says no.
inline bool process_is_gone(std::uint64_t number) {
  const auto pid = static_cast<pid_t>(number % (1U << 31));
  return pid != 0 && ::kill(pid, 0) != 0 && errno == ESRCH && number == process_number(pid);
}

/// What `Workers` tells a worker, through its environment.
struct Inheritance {
  static constexpr const char* variable = "TENSORHOP_WORKER";

  int descriptor = -1;
  std::uint64_t pool = 0;
  std::uint32_t seat = 0;
  std::uint64_t life = 0;  // its number
  std::uint64_t host = 0;  // from `process_number`
  std::size_t index = 0;
  std::size_t count = 0;
  std::string name;

  [[nodiscard]] std::string text() const {
    return join({descriptor, ":", pool, ":", seat, ":", life, ":", host, ":", index, ":", count,
                 ":", name});
  }

  static std::optional<Inheritance> find() {
    const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    Inheritance found;
    int name_at = 0;
    if (text == nullptr) return std::nullopt;
    // NOLINTNEXTLINE(cert-err34-c): the host wrote these numbers
    std::sscanf(text, "%d:%" SCNu64 ":%" SCNu32 ":%" SCNu64 ":%" SCNu64 ":%zu:%zu:%n",
                &found.descriptor, &found.pool, &found.seat, &found.life, &found.host, &found.index,
                &found.count, &name_at);
    if (name_at == 0 || found.seat >= max_seats) return std::nullopt;
    found.name = text + name_at;
    return found;
  }

  static Inheritance require() {
    if (auto found = find()) return *std::move(found);
    fail(Errc::not_found,
         {"this process was not started by tensorhop::Workers (", variable,
          " is not set). Start it from its host, or use ", ApiName{"Pool::open()"}, "."});
  }
};

}  // namespace tensorhop::detail

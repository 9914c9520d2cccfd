#pragma once

// A worker whose command line says what it does, one word at a time.

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "support/tensors.hpp"

namespace support {

inline bool is_published(const hop::Pool& pool, const std::string& name) {
  try {
    static_cast<void>(hop::lookup<int>(pool, name));
    return true;
  } catch (const hop::Error& error) {
    if (error.code() != hop::Errc::not_found) throw;
    return false;
  }
}

/// Words are VERB or VERB=VALUE. "worker=N" and "life=N" restrict the next word to one worker, or
/// to a worker's Nth process, counted from 0.
inline void follow_script(const Arguments& words) {
  const auto pool = hop::Pool::inherit();
  const std::string self = std::to_string(hop::this_worker::index());
  const std::string lives = "lives of " + self;
  const int life = is_published(pool, lives) ? hop::lookup<int>(pool, lives) : 0;
  hop::publish(pool, lives, life + 1);

  std::optional<hop::Producer<int>> out;
  std::optional<hop::Consumer<int>> in;
  bool skip = false;
  for (const std::string& word : words) {
    const std::string verb = word.substr(0, word.find('='));
    const std::string value = word.substr(word.find('=') + 1);
    if (std::exchange(skip, false)) continue;
    if (verb == "worker")
      skip = value != self;
    else if (verb == "life")
      skip = value != std::to_string(life);
    else if (verb == "ready")
      hop::this_worker::ready();
    else if (verb == "produce")
      out.emplace(pool, value);
    else if (verb == "consume")
      in.emplace(pool, value);
    else if (verb == "send")
      out.value().send(std::stoi(value));
    else if (verb == "close")
      out.value().close();
    else if (verb == "receive")
      static_cast<void>(in.value().receive());
    else if (verb == "publish")
      hop::publish(pool, value, int{getpid()});
    else if (verb == "await")
      ASSERT_TRUE(eventually([&] { return is_published(pool, value); }));
    else if (verb == "ignore")
      static_cast<void>(std::signal(std::stoi(value), SIG_IGN));
    else if (verb == "raise")
      static_cast<void>(std::raise(std::stoi(value)));
    else if (verb == "exit")
      _exit(std::stoi(value));
    else if (verb == "stay")
      stay_until_killed();
    else
      FAIL() << "no such word: " << word;
  }
}

inline const Role script("script", follow_script);

/// A status has no pid before the first start, and signalling 0 would hit the test's own group.
inline void kill_worker(const hop::Workers& workers, std::size_t index, int signal = SIGKILL) {
  const pid_t pid = workers.status().at(index).pid;
  ASSERT_GT(pid, 1);
  ASSERT_EQ(kill(pid, signal), 0);
}

/// Whether this process has no child, not even one that waits to be reaped.
inline bool is_childless() {
  siginfo_t info{};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0 && errno == ECHILD;
}

}  // namespace support

#pragma once

// Runs the built command, and reads what it prints.

#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>

#define BOOST_BIND_GLOBAL_PLACEHOLDERS  // or Boost 1.74 warns about its own parser
#include <boost/property_tree/json_parser.hpp>
#include <sstream>
#include <tensorhop/tensorhop.hpp>

#include "support/support.hpp"

namespace command_test {

namespace hop = tensorhop;
namespace detail = tensorhop::detail;
using namespace support;

/// A parsed document. Paths have dots, as in "lock.pid".
class Json {
 public:
  explicit Json(const std::string& text) {
    std::istringstream stream(text);
    boost::property_tree::read_json(stream, tree_);
  }

  [[nodiscard]] std::string text(const char* path) const { return tree_.get_child(path).data(); }
  [[nodiscard]] std::size_t number(const char* path) const { return std::stoull(text(path)); }
  [[nodiscard]] pid_t pid(const char* path) const { return std::stoi(text(path)); }

  [[nodiscard]] std::vector<Json> items(const char* path = "") const {
    std::vector<Json> items;
    for (const auto& item : tree_.get_child(path)) items.push_back(Json(item.second));
    return items;
  }

  /// The one item of the array at `path` that has this value at `key`.
  [[nodiscard]] Json one(const char* path, const char* key, const std::string& value) const {
    std::vector<Json> found = items(path);
    std::erase_if(found, [&](const Json& item) {
      const auto child = item.tree_.get_child_optional(key);
      return !child || child->data() != value;
    });
    if (found.size() == 1) return found.front();
    throw std::runtime_error(detail::join({found.size(), " of ", path, " have ", key, " ", value}));
  }

 private:
  explicit Json(const boost::property_tree::ptree& tree) : tree_(tree) {}

  boost::property_tree::ptree tree_;
};

struct Result {
  int status;  // the exit code, or minus the signal
  std::string out;
  std::string errors;
};

/// The command, started.
class Running {
 public:
  explicit Running(const Arguments& arguments) : child_([&] { become(arguments); }) {}

  [[nodiscard]] std::string out() const { return contents(out_); }

  Result finish() {
    const int status = child_.reap();
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), out(), contents(errors_)};
  }

 private:
  static std::string contents(const detail::File& file) {
    return read_file(detail::File::path_of(file.descriptor()));
  }

  void become(const Arguments& arguments) const {
    Arguments words = emulator();
    words.emplace_back(COMMAND_PROGRAM);
    words.insert(words.end(), arguments.begin(), arguments.end());
    std::vector<char*> pointers;
    for (std::string& word : words) pointers.push_back(word.data());
    pointers.push_back(nullptr);
    dup2(out_.descriptor(), STDOUT_FILENO);
    dup2(errors_.descriptor(), STDERR_FILENO);
    execvp(pointers.front(), pointers.data());
    _exit(127);
  }

  detail::File out_{memfd_create("out", MFD_CLOEXEC)};
  detail::File errors_{memfd_create("errors", MFD_CLOEXEC)};
  Child child_;
};

inline Result run(const Arguments& arguments) { return Running(arguments).finish(); }

/// Expects it to succeed with no complaint.
inline std::string output(const Arguments& arguments) {
  const Result result = run(arguments);
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.errors, "");
  return result.out;
}

inline Json show(const std::string& pool) { return Json(output({"show", "--json", "--", pool})); }

/// Runs of spaces count as one, so that the widths of columns do not matter.
inline testing::AssertionResult has(std::string text, detail::Pieces pieces) {
  const auto both_spaces = [](char a, char b) { return a == ' ' && b == ' '; };
  text.erase(std::unique(text.begin(), text.end(), both_spaces), text.end());
  const std::string part = detail::join(pieces);
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "there is no\n" << part << "\nin\n" << text;
}

/// Runs `body` as process 1 of a new PID namespace.
inline void in_pid_namespace(Callback<void> body) {
  in_child([&] {
    if (!enter_pid_namespace()) GTEST_SKIP() << "this user may not make a PID namespace";
    in_child(body);
  });
}

/// Gives this process and its children the /proc of their own PID namespace.
inline bool mount_private_proc() {
  return unshare(CLONE_NEWNS) == 0 &&
         mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0;
}

/// With a /dev/shm and a /proc of its own, where the command sees nobody else's pools.
inline void in_sandbox(Callback<void> body) {
  in_child([&] {
    if (!mount_private_tmpfs("/dev/shm", 256 * mib)) {
      GTEST_SKIP() << "this user may not mount a private /dev/shm";
    }
    in_pid_namespace([&] {
      if (!mount_private_proc()) GTEST_SKIP() << "this user may not mount a private /proc";
      body();
    });
  });
}

/// A process that opens the pool, runs `prepare`, and keeps what that returns until it is killed.
template <class Prepare>
Child user_of(const std::string& address, Prepare prepare) {
  const Pipe ready;
  Child child([&] {
    const auto pool = hop::Pool::open(address);
    [[maybe_unused]] const auto kept = prepare(pool);
    ready.post();
    stay_until_killed();
  });
  ready.wait();
  return child;
}

inline Child holder_of(const std::string& address, std::size_t bytes) {
  return user_of(address, [&](const hop::Pool& pool) { return pool.allocate(bytes); });
}

/// Leaves a pool whose only process was killed while it held 1 MiB.
inline void make_dead_pool(std::string_view name) {
  const Pipe ready;
  const Child child([&] {
    const auto buffer = hop::Pool::create(name, {.capacity = 4 * mib}).allocate(mib);
    ready.post();
    stay_until_killed();
  });
  ready.wait();
}

}  // namespace command_test

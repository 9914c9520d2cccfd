// The Python processes of the benchmarks, on the interpreter that bench/python/prepare set up.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frame/process.hpp"

namespace bench {

/// Why an entry that imports this package cannot run, if it cannot.
std::string lacks_package(const std::string& package);

/// A program of bench/python. It starts at its first command, and sleeps between commands.
class Interpreter {
 public:
  Interpreter(const std::string& program, const std::vector<std::string>& arguments);

  /// After a failure, the next command starts the program again.
  Numbers ask(const Numbers& command);

  /// Returns once the program has answered or ended, and does nothing if it is not running.
  void ask_if_running(const Numbers& command) noexcept;

 private:
  std::vector<std::string> command_;
  std::optional<Process> process_;
};

}  // namespace bench

#include "cases/interpreter.hpp"

#include <cstdlib>
#include <fstream>

namespace bench {

std::string lacks_package(const std::string& package) {
  std::ifstream versions(BENCH_PYTHON_PREPARED "/versions");
  for (std::string line; std::getline(versions, line);) {
    if (line.starts_with(package + " ")) return {};
  }
  return "the Python package " + package + " is missing; bench/python/prepare installs it";
}

Interpreter::Interpreter(const std::string& program, const std::vector<std::string>& arguments)
    : command_{BENCH_PYTHON_PREPARED "/python", BENCH_PYTHON_PROGRAMS "/" + program} {
  command_.insert(command_.end(), arguments.begin(), arguments.end());
}

Numbers Interpreter::ask(const Numbers& command) {
  if (!process_) {
    process_.emplace(Cores::both, [this] {
      setenv("OMP_NUM_THREADS", "1", 1);
      setenv("OPENBLAS_NUM_THREADS", "1", 1);
      setenv("KMP_INIT_AT_FORK", "FALSE", 1);  // or OpenMP leaves a file in /dev/shm for each fork
      setenv("PYTHONPYCACHEPREFIX", BENCH_PYTHON_PREPARED "/../pycache", 1);
      exec(command_);
    });
  }
  try {
    process_->tell(command);
    return process_->hear();
  } catch (const std::exception&) {
    process_.reset();
    throw;
  }
}

void Interpreter::ask_if_running(const Numbers& command) noexcept {
  try {
    if (process_) ask(command);
  } catch (const std::exception&) {
    process_.reset();
  }
}

}  // namespace bench

#pragma once

// Buffers and messages whose every byte can be checked.

#include <cstring>
#include <string>
#include <tuple>
#include <vector>

#include "crash/checkers/checker.hpp"

namespace crash {

/// Eight bytes that differ for each id, repeated.
inline hop::Buffer stamped(hop::Buffer buffer, std::uint64_t id) {
  const std::uint64_t pattern = (id + 1) * 0x9e37'79b9'7f4a'7c15;
  std::memcpy(buffer.data(), &pattern, sizeof pattern);
  for (std::size_t done = sizeof pattern; done < buffer.size(); done *= 2) {
    std::memcpy(buffer.data() + done, buffer.data(), std::min(done, buffer.size() - done));
  }
  return buffer;
}

inline void check_stamp(const hop::Buffer& buffer, std::uint64_t id) {
  const std::uint64_t pattern = (id + 1) * 0x9e37'79b9'7f4a'7c15;
  if (buffer.size() < sizeof pattern || std::memcmp(buffer.data(), &pattern, sizeof pattern) != 0 ||
      std::memcmp(buffer.data(), buffer.data() + sizeof pattern, buffer.size() - sizeof pattern) !=
          0) {
    throw Violation("violated: held bytes are intact [" + std::to_string(id) + "]");
  }
}

struct Note {
  /// With this much padding a note fits neither a ring's slot nor a call's record.
  static constexpr std::size_t spills = 600;

  std::uint64_t id = 0;
  std::uint64_t ticket = 0;  // the soak numbers each hop
  hop::Buffer first{};
  hop::Buffer second{};
  std::string padding{};

  static auto fields(auto& self) {
    return std::tie(self.id, self.ticket, self.first, self.second, self.padding);
  }

  static Note make(const hop::Pool& pool, std::uint64_t id, std::size_t padding = 0,
                   std::size_t bytes = 1000) {
    return {id, 0, stamped(pool.allocate(bytes), 2 * id), stamped(pool.allocate(100), 2 * id + 1),
            std::string(padding, static_cast<char>(id))};
  }

  /// Returns the id, if the note is whole.
  std::uint64_t check() const {  // NOLINT(modernize-use-nodiscard)
    check_stamp(first, 2 * id);
    check_stamp(second, 2 * id + 1);
    if (padding != std::string(padding.size(), static_cast<char>(id))) {
      throw Violation("violated: a message arrives whole [" + std::to_string(id) + "]");
    }
    return id;
  }
};

/// Returns whether `body` threw an error with this code. Other errors pass.
template <class Body>
bool throws(hop::Errc code, const Body& body) {
  try {
    static_cast<void>(body());
    return false;
  } catch (const hop::Error& error) {
    if (error.code() != code) throw;
    return true;
  }
}

/// Memory that a process shares with those that it forks, and that no pool knows about.
template <class T>
class Board {
 public:
  Board()
      : memory_(mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (memory_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  }
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board() { munmap(memory_, sizeof(T)); }

  T* operator->() const { return static_cast<T*>(memory_); }
  T& operator*() const { return *operator->(); }

 private:
  void* memory_;
};

}  // namespace crash

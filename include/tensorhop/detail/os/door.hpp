#pragma once

#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <tensorhop/detail/os/machine.hpp>

/// A descriptor that another process can make readable, knowing only its number.
///
/// A door is a Unix datagram socket with a random abstract name, and a knock is an empty datagram.
/// So a door leaves no file behind, one socket can knock on any number of doors, and a knock from a
/// stranger causes no more than a needless look. The names belong to a network namespace.
///
/// This does without <sys/socket.h>, which would take names such as `shutdown` from the program.
namespace tensorhop::detail {

namespace sockets {

inline constexpr int unix_family = 1, datagrams = 2, no_signal = 0x4000;

struct Address {
  explicit Address(std::uint64_t door) noexcept {
    for (char& digit : digits) {
      digit = "0123456789abcdef"[door % 16];
      door /= 16;
    }
  }

  std::uint16_t family = unix_family;
  std::array<char, 10> prefix{'\0', 't', 'e', 'n', 's', 'o', 'r', 'h', 'o', 'p'};
  std::array<char, 16> digits{};
};

/// An `iovec`.
struct Room {
  char* bytes;
  std::size_t size;
};

/// An `mmsghdr`.
struct Header {
  std::array<std::uint64_t, 2> sender{};
  Room* rooms = nullptr;
  std::size_t room_count = 0;
  std::array<std::uint64_t, 4> rest{};
};

inline int open() noexcept {
  const long made = ::syscall(SYS_socket, unix_family, datagrams | O_NONBLOCK | O_CLOEXEC, 0);
  return static_cast<int>(made);
}

inline bool knock(int socket, const Address& address) noexcept {
  const long sent = ::syscall(SYS_sendto, socket, "", 1UL, no_signal, &address, sizeof address);
  step();
  return sent == 1;
}

}  // namespace sockets

/// It is readable from a knock until `answer`.
class Door {
 public:
  Door() : socket_(File::checked(sockets::open(), {failure})) {
    const sockets::Address address(number_);
    if (::syscall(SYS_bind, descriptor(), &address, sizeof address) != 0) {
      fail_system(errno, {failure});
    }
  }

  /// It is never 0.
  [[nodiscard]] std::uint64_t number() const noexcept { return number_; }
  [[nodiscard]] int descriptor() const noexcept { return socket_.descriptor(); }

  /// It fails only if the door is readable already, or the kernel has no memory.
  [[nodiscard]] bool knock() const noexcept {
    return sockets::knock(descriptor(), sockets::Address(number_));
  }

  /// After a flood of knocks, the door stays readable.
  void answer() const noexcept {
    // QEMU takes no message out for a header that has no room.
    char byte = 0;
    sockets::Room room{&byte, 1};
    std::array<sockets::Header, 8> headers;
    headers.fill({.rooms = &room, .room_count = 1});
    ::syscall(SYS_recvmmsg, descriptor(), headers.data(), headers.size(), 0, nullptr);
  }

 private:
  static constexpr const char* failure = "cannot make a wait set's descriptor";

  std::uint64_t number_ = random_number() | 1;
  File socket_;
};

/// Knocks on any door, through one descriptor that it opens at its first knock.
class Knocker {
 public:
  /// It never waits. Returns false if the door is gone, out of reach or full, or if this process
  /// can have no socket.
  [[nodiscard]] bool knock(std::uint64_t door) const noexcept {
    if (descriptor_.load() < 0) open();
    return sockets::knock(descriptor_.load(), sockets::Address(door));
  }

 private:
  [[gnu::cold, gnu::noinline]] void open() const noexcept {
    const int descriptor = sockets::open();
    if (descriptor < 0) return;  // Where that lasts, each knock would pay for an exception.
    try {
      File made = File::checked(descriptor, {"cannot knock"});
      int none = -1;
      if (descriptor_.compare_exchange_strong(none, made.descriptor())) socket_ = std::move(made);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the knock then fails
    }
  }

  mutable std::atomic<int> descriptor_{-1};
  mutable File socket_;
};

}  // namespace tensorhop::detail

#pragma once

#include <chrono>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace tensorhop::gateway {

/// A connection has failed or ended.
struct Broken : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Its peer took too long.
struct Late : Broken {
  using Broken::Broken;
};

/// A connection, for one thread that may wait. Its verbs throw `Broken`.
class Wire {
 public:
  using Clock = std::chrono::steady_clock;

  Wire() = default;
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  virtual ~Wire() = default;

  /// Returns 0 at the end.
  virtual std::size_t read_some(char* to, std::size_t size) = 0;
  virtual void write(const std::vector<std::string_view>& pieces) = 0;
  /// Whether the peer has closed its side. It does not wait.
  [[nodiscard]] virtual bool has_left() const = 0;
  /// Ends its waits, now and later. Any thread may call it.
  virtual void interrupt() const = 0;
  /// Closes this side, and drops what the peer still sends. To close at once would reset the
  /// connection, and a client that is still sending would never see why.
  virtual void linger() = 0;

  /// Sets the time for all that follows.
  void allow(std::optional<std::chrono::seconds> time) {
    allowed_ = time;
    renew();
  }

  /// Starts that time afresh, after a wait that was not the peer's fault.
  void renew() { deadline_ = allowed_ ? Clock::now() + *allowed_ : Clock::time_point::max(); }

 protected:
  [[nodiscard]] Clock::time_point deadline() const { return deadline_; }

 private:
  std::optional<std::chrono::seconds> allowed_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace tensorhop::gateway

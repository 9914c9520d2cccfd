#pragma once

#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "protocol/failure.hpp"

namespace tensorhop::gateway {

struct Address {
  std::string host;  ///< a name, or an IP address without brackets
  std::uint16_t port = 0;
  bool http = false;  ///< An importer reaches it over HTTP.

  [[nodiscard]] bool is_ipv6() const { return host.find(':') != std::string::npos; }
  [[nodiscard]] std::string str() const {
    return is_ipv6() ? text("[", host, "]:", port) : text(host, ":", port);
  }

  /// No other name than localhost counts, since what it stands for may change.
  [[nodiscard]] bool is_loopback() const {
    std::array<unsigned char, 4> v4{};
    in6_addr v6{};
    if (inet_pton(AF_INET, host.c_str(), v4.data()) == 1) return v4[0] == 127;
    if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
    return host == "localhost";
  }

  /// The system's list of the host's socket addresses. Throws `not_found`.
  [[nodiscard]] std::shared_ptr<addrinfo> look_up() const {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first)) {
      refuse(Errc::not_found, "cannot resolve \"", host, "\": ", gai_strerror(error), ".");
    }
    return {first, freeaddrinfo};
  }

  /// The same as IP addresses.
  [[nodiscard]] std::set<Address> resolve() const {
    const auto list = look_up();
    std::set<Address> found;
    for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
      std::array<char, NI_MAXHOST> ip{};
      if (getnameinfo(entry->ai_addr, entry->ai_addrlen, ip.data(), ip.size(), nullptr, 0,
                      NI_NUMERICHOST) == 0) {
        found.insert({ip.data(), port, http});
      }
    }
    return found;
  }

  friend auto operator<=>(const Address&, const Address&) = default;
};

}  // namespace tensorhop::gateway

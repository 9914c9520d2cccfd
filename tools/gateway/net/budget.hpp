#pragma once

#include <array>
#include <mutex>
#include <string>
#include <unordered_map>

#include "protocol/failure.hpp"

namespace tensorhop::gateway {

/// What clients hold of the gateway. Each resource has a limit for all connections together, and a
/// lower one for each, so that a greedy or slow client runs out first. Threads may share it.
class Budget {
  struct Account;

 public:
  enum Resource { calls, request_bytes, reply_bytes, arriving_bytes };

  struct Limit {
    std::size_t all, each;
    const char* what;
    const char* option;
  };

  /// Gives its amount back when it is destroyed.
  class Charge {
   public:
    Charge() = default;
    Charge(Charge&& other) noexcept { *this = std::move(other); }
    Charge& operator=(Charge&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(account_, other.account_);
      std::swap(resource_, other.resource_);
      std::swap(amount_, other.amount_);
      return *this;
    }
    ~Charge() {
      if (budget_ != nullptr) budget_->refund(*account_, resource_, amount_);
    }

   private:
    friend class Budget;

    Budget* budget_ = nullptr;
    std::pair<const std::string, Account>* account_ = nullptr;
    Resource resource_ = calls;
    std::size_t amount_ = 0;
  };

  explicit Budget(const std::array<Limit, 4>& limits) : limits_(limits) {}

  /// gRPC keeps its own count of these, so they are HTTP's. A connection has one message at a time.
  static Limit for_arrivals(std::size_t most) {
    return {most, most, "bytes of messages that are arriving", "--max-memory"};
  }

  [[nodiscard]] std::size_t limit(Resource resource) const { return limits_[resource].all; }

  /// Throws `overloaded`. Who holds nothing may pass a limit, or a large message could never go.
  [[nodiscard]] Charge charge(const std::string& connection, Resource resource,
                              std::size_t amount) {
    const Limit& limit = limits_[resource];
    const std::lock_guard lock(mutex_);
    const auto check = [&](const Account& account, std::size_t most, const char* whose) {
      const std::size_t held = account.held[resource];
      if (held == 0 || held + amount <= most) return;
      refuse(Errc::overloaded, whose, " has ", held, " ", limit.what, ", and ", amount,
             " more would pass its limit of ", most, ". Keep fewer calls in flight, or raise ",
             limit.option, ".");
    };
    check(total_, limit.all, "the gateway");
    auto& account = *accounts_.try_emplace(connection).first;
    check(account.second, limit.each, "this connection");
    total_.held[resource] += amount;
    account.second.held[resource] += amount;
    ++account.second.charges;
    Charge made;
    made.budget_ = this;
    made.account_ = &account;
    made.resource_ = resource;
    made.amount_ = amount;
    return made;
  }

 private:
  struct Account {
    std::array<std::size_t, 4> held{};
    std::size_t charges = 0;
  };

  void refund(std::pair<const std::string, Account>& account, Resource resource,
              std::size_t amount) {
    const std::lock_guard lock(mutex_);
    total_.held[resource] -= amount;
    account.second.held[resource] -= amount;
    if (--account.second.charges == 0) accounts_.erase(accounts_.find(account.first));
  }

  std::array<Limit, 4> limits_;
  std::mutex mutex_;
  Account total_;
  std::unordered_map<std::string, Account> accounts_;
};

}  // namespace tensorhop::gateway

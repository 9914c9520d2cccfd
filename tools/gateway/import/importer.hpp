#pragma once

#include "import/grpc_link.hpp"
#include "import/http_link.hpp"
#include "import/service.hpp"

namespace tensorhop::gateway {

/// `tensorhop-gateway import`. Its destructor lets the calls in flight finish.
class Importer {
 public:
  Importer(const Pool& pool, const Options& options) : imports_(pool, options) {
    for (const RemoteModel& model : imports_.options.models)
      services_.emplace_back(imports_, model);
    try {
      refresh();
    } catch (const std::exception&) {
      for_each_service(&ImportedService::stop_accepting);
      throw;
    }
    imports_.loop.start();
    refresher_ = std::jthread([this](const std::stop_token& stop) { keep_refreshing(stop); });
  }
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;

  ~Importer() {
    for_each_service(&ImportedService::stop_accepting);
    refresher_.request_stop();
    if (!imports_.loop.wait_until_idle(grace_)) {
      for_each_service(&ImportedService::give_up);
      imports_.loop.wait_until_idle();
    }
  }

  void set_grace(std::chrono::milliseconds grace) { grace_ = grace; }

  /// Whether `Workers` has asked this process to stop.
  [[nodiscard]] bool asked_to_stop() {
    bool asked = false;
    imports_.loop.run(
        [&] { asked = std::ranges::all_of(services_, &ImportedService::asked_to_stop); });
    return asked;
  }

 private:
  void for_each_service(void (ImportedService::*step)()) {
    imports_.loop.run([&] { std::ranges::for_each(services_, step); });
  }

  /// A name that fails to resolve keeps the addresses that it had.
  std::set<Address> resolve() {
    std::set<Address> all;
    for (const Address& name : imports_.options.from) {
      try {
        resolved_[name] = name.resolve();
        unresolved_.erase(name);
      } catch (const Error& error) {
        if (unresolved_.insert(name).second) report(error.what());
      }
      all.insert(resolved_[name].begin(), resolved_[name].end());
    }
    return all;
  }

  std::shared_ptr<Link> dial(const Address& address) {
    if (!address.http) return std::make_shared<GrpcLink>(imports_, dialer_.dial(address));
    const auto named = std::ranges::find_if(
        resolved_, [&](const auto& name) { return name.second.contains(address); });
    return std::make_shared<HttpLink>(imports_, address, named->first, tls_);
  }

  void refresh() {
    const std::set<Address> addresses = resolve();
    for (ImportedService& service : services_) {
      service.remotes().refresh(addresses, [this](const Address& one) { return dial(one); });
    }
    for_each_service(&ImportedService::adjust);
  }

  void keep_refreshing(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    while (!timer.wait_for(lock, stop, std::chrono::seconds(1),
                           [&] { return stop.stop_requested(); })) {
      try {
        refresh();
      } catch (const std::exception& error) {
        report(error.what());
      }
    }
  }

  Imports imports_;
  const Dialer dialer_{imports_.options};
  const TlsContext tls_ = std::ranges::any_of(imports_.options.from, &Address::http)
                              ? tls_context(imports_.options)
                              : nullptr;
  std::chrono::milliseconds grace_ = imports_.options.stop_timeout;
  std::list<ImportedService> services_;
  std::map<Address, std::set<Address>> resolved_;
  std::set<Address> unresolved_;
  std::jthread refresher_;
};

}  // namespace tensorhop::gateway

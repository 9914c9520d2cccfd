#pragma once

#include "import/service.hpp"

namespace tensorhop::gateway {

/// `tensorhop-gateway import`. Its destructor lets the calls in flight finish.
class Importer {
 public:
  Importer(const Pool& pool, const Options& options) : imports_(pool, options) {
    std::set<std::string> taken;
    for (const std::string& name : options.names) {
      const std::string model = name.substr(0, name.find('='));
      const std::string service = name.substr(name.find('=') + 1);
      if (model.empty() || service.empty() || valid_utf8(model) != model) {
        throw UsageError("\"", name, "\" is not MODEL or MODEL=SERVICE.");
      }
      if (!taken.insert(service).second) {
        throw UsageError("two models would be service \"", service, "\". Rename one.");
      }
      services_.emplace_back(imports_, model, service);
    }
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
    if (!imports_.loop.wait_until_idle(imports_.options.stop_timeout)) {
      for_each_service(&ImportedService::give_up);
      imports_.loop.wait_until_idle();
    }
  }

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

  void refresh() {
    const std::set<Address> addresses = resolve();
    for (ImportedService& service : services_) service.remotes().refresh(addresses);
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
      } catch (const Error& error) {
        report(error.what());
      }
    }
  }

  Imports imports_;
  std::list<ImportedService> services_;
  std::map<Address, std::set<Address>> resolved_;
  std::set<Address> unresolved_;
  std::jthread refresher_;
};

}  // namespace tensorhop::gateway

#pragma once

#include <future>
#include <list>
#include <map>
#include <mutex>
#include <tensorhop/service_options.hpp>
#include <unordered_map>

#include "import/remote_call.hpp"

namespace tensorhop::gateway {

/// The machines that have a model, and which of them gets a call. One thread calls `refresh`, and
/// any may call the rest.
class Remotes {
 public:
  using Dial = std::function<std::shared_ptr<Link>(const Address&)>;

  /// Where a call goes.
  struct Way {
    std::shared_ptr<Link> link{};  ///< null if no name has an address
    bool opens_sequence = false;
  };

  explicit Remotes(const RemoteModel& model) : model_(model) {}

  /// Asks all addresses about the model at once, and waits for the answers.
  void refresh(const std::set<Address>& addresses, const Dial& dial) {
    std::map<Address, Remote> fresh;
    std::map<Address, std::future<Finding>> findings;
    for (const Address& address : addresses) {
      const auto known = remotes_.find(address);
      fresh[address] = known != remotes_.end() ? known->second : Remote{dial(address)};
      findings[address] = std::async(
          std::launch::async, [this, link = fresh[address].link] { return link->ask(model_); });
    }
    for (auto& [address, finding] : findings) learn(address, fresh[address], finding.get());
    const std::lock_guard lock(mutex_);
    remotes_.swap(fresh);
  }

  /// How many servers the model has, on all the machines that answer.
  [[nodiscard]] std::size_t servers() const {
    const std::lock_guard lock(mutex_);
    std::size_t count = 0;
    for (const auto& [address, remote] : remotes_) count += remote.serves() ? remote.servers : 0;
    return count;
  }

  /// What an exporting gateway's service has declared. For the refreshing thread.
  [[nodiscard]] const ServiceOptions& signature() const { return signature_; }

  [[nodiscard]] Way route(std::optional<std::uint64_t> key) {
    const std::lock_guard lock(mutex_);
    if (remotes_.empty()) return {};
    if (!key) {
      const Remote& remote = next_in_turn();
      return {remote.link, remote.takes_sequences};
    }
    const auto known = homes_.find(*key);
    auto home = known != homes_.end() ? remotes_.find(known->second->address) : remotes_.end();
    const bool stays = home != remotes_.end() && home->second.may_keep_keys();
    const bool in_sequence = stays && known->second->in_sequence;
    if (!stays) home = best_for(*key);
    forget(*key);
    if (homes_.size() == max_affinity_keys) forget(by_use_.front().key);
    homes_[*key] = by_use_.insert(by_use_.end(), {*key, home->first, in_sequence});
    return {home->second.link, home->second.takes_sequences && !in_sequence};
  }

  /// After a loss, the key's next call chooses an address afresh. But an open sequence stays while
  /// its server can be reached, since a new start would wipe its state.
  void note(std::uint64_t key, Ending ending) {
    const std::lock_guard lock(mutex_);
    const auto home = homes_.find(key);
    if (home == homes_.end() || ending == Ending::failed) return;
    if (ending == Ending::lost) {
      const auto remote = remotes_.find(home->second->address);
      const bool open =
          home->second->in_sequence && remote != remotes_.end() && remote->second.takes_sequences;
      if (!open) forget(key);
      return;
    }
    home->second->in_sequence = ending == Ending::answered;
  }

 private:
  struct Remote {
    std::shared_ptr<Link> link;
    Finding::State state = Finding::unknown;
    std::size_t servers = 0;
    bool takes_sequences = false;

    [[nodiscard]] bool serves() const { return state == Finding::serving; }

    /// A call goes to one of the highest. If none serves, an exporter keeps it until one does.
    [[nodiscard]] int merit() const {
      const Link::Reach reach = link->reach();
      if (reach == Link::Reach::failed) return 0;
      return 1 + (serves() ? 2 : 0) + (reach == Link::Reach::connected ? 1 : 0);
    }

    [[nodiscard]] bool may_keep_keys() const {
      return state != Finding::unserved && link->reach() != Link::Reach::failed;
    }
  };

  struct Home {
    std::uint64_t key;
    Address address;
    bool in_sequence;
  };

  const Remote& next_in_turn() {
    std::vector<const Remote*> best;
    int highest = 0;
    for (const auto& [address, remote] : remotes_) {
      const int merit = remote.merit();
      if (merit > highest) best.clear();
      highest = std::max(highest, merit);
      if (merit == highest) best.push_back(&remote);
    }
    return *best[turn_++ % best.size()];
  }

  /// By rendezvous hashing, so that the importers on several machines agree.
  std::map<Address, Remote>::iterator best_for(std::uint64_t key) {
    const auto merit = [&](const auto& entry) {
      return std::pair(entry.second.merit(),
                       std::hash<std::string>()(std::to_string(key) + entry.first.str()));
    };
    return std::ranges::max_element(remotes_, {}, merit);
  }

  void forget(std::uint64_t key) {
    if (const auto home = homes_.extract(key)) by_use_.erase(home.mapped());
  }

  void learn(const Address& address, Remote& remote, const Finding& finding) {
    const Finding::State before = remote.state;
    const bool late = finding.state == Finding::late;
    const bool busy = finding.state == Finding::busy;
    // A machine that is only slow or full keeps its calls and its keys.
    if ((late || busy) && before != Finding::unknown) return;
    remote.state = late ? Finding::down : busy ? Finding::serving : finding.state;
    if (remote.serves()) read_config(remote, finding.config.value_or(inference::ModelConfig()));
    if (remote.state == before || (remote.serves() && before == Finding::unknown)) return;
    const char* news = remote.serves()                 ? " now serves"
                       : remote.state == Finding::down ? " does not answer for"
                                                       : " has no server for";
    report(text(address.str(), news, " model \"", model_.name, "\"",
                finding.why.empty() ? "." : ": ", finding.why));
  }

  /// A server that cannot tell counts as one.
  void read_config(Remote& remote, const inference::ModelConfig& config) {
    std::size_t servers = 0;
    for (const auto& group : config.instance_group()) {  // Triton's count is for each GPU.
      const auto count = static_cast<std::size_t>(group.passive() ? 0 : std::max(group.count(), 0));
      servers += count * static_cast<std::size_t>(std::max(group.gpus_size(), 1));
    }
    remote.servers = std::max<std::size_t>(servers, 1);
    remote.takes_sequences = config.has_sequence_batching();
    signature_.streams = config.model_transaction_policy().decoupled();
    // Another server may take more than it declares, such as a ragged batch.
    if (config.platform() != platform_name) return;
    signature_.inputs = specs_of(config.input(), config);
    signature_.outputs = specs_of(config.output(), config);
    for (TensorSpec& spec : signature_.outputs) {
      // An empty object of parameters does not cross, even if the model always gives one.
      spec.optional =
          config.parameters().contains(optional_key(spec.name)) || spec.name == parameters_name;
    }
  }

  template <class Tensors>
  static std::vector<TensorSpec> specs_of(const Tensors& tensors,
                                          const inference::ModelConfig& config) {
    std::vector<TensorSpec> specs;
    for (const auto& tensor : tensors) {
      const auto* type = std::ranges::find(datatypes, tensor.data_type(), &Datatype::in_config);
      if (type == datatypes.end()) return {};
      TensorSpec& spec = specs.emplace_back(TensorSpec{tensor.name(), type->dtype});
      if (config.max_batch_size() > 0) spec.shape.push_back(-1);
      spec.shape.insert(spec.shape.end(), tensor.dims().begin(), tensor.dims().end());
      if constexpr (requires { tensor.optional(); }) spec.optional = tensor.optional();
    }
    return specs;
  }

  const RemoteModel& model_;
  ServiceOptions signature_;
  mutable std::mutex mutex_;  // The refreshing thread alone writes the next, and reads it freely.
  std::map<Address, Remote> remotes_;
  std::size_t turn_ = 0;
  std::list<Home> by_use_;
  std::unordered_map<std::uint64_t, std::list<Home>::iterator> homes_;
};

}  // namespace tensorhop::gateway

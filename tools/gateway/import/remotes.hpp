#pragma once

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/resource_quota.h>

#include <iostream>
#include <list>
#include <mutex>
#include <tensorhop/service_options.hpp>
#include <unordered_map>

#include "net/tls.hpp"
#include "protocol/writer.hpp"

/// The machines that have a model.
///
/// Calls share one channel, which gRPC balances over all addresses and keeps connected. It has no
/// way to hold a key to one address, so each address also has a channel of its own. That one takes
/// the calls with affinity, and a question each second on whether the model has servers there.
namespace tensorhop::gateway {

using Channel = std::shared_ptr<grpc::Channel>;

inline void report(const std::string& line) { std::cerr << "tensorhop-gateway: " + line + "\n"; }

class Dialer {
 public:
  explicit Dialer(const Options& options) : credentials_(channel_credentials(options)) {
    const std::string& name = options.server_name;
    arguments_.SetString(GRPC_ARG_DEFAULT_AUTHORITY, name.empty() ? options.from[0].str() : name);
    arguments_.SetLoadBalancingPolicyName("round_robin");
    arguments_.SetMaxReceiveMessageSize(static_cast<int>(options.max_message));
    arguments_.SetResourceQuota(grpc::ResourceQuota().Resize(options.max_memory));
    arguments_.SetInt(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE);
    arguments_.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments_.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
    arguments_.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments_.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
    arguments_.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);  // the time that an attempt gets
    // A machine that loses power closes no connection.
    arguments_.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
    arguments_.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
    arguments_.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }

  /// The addresses are IP addresses. gRPC takes a list of one family, and IPv6 can spell IPv4.
  [[nodiscard]] Channel dial(const std::set<Address>& addresses) const {
    const bool ipv6 = std::ranges::any_of(addresses, &Address::is_ipv6);
    std::string target;
    for (Address address : addresses) {
      if (ipv6 && !address.is_ipv6()) address.host.insert(0, "::ffff:");
      target += (!target.empty() ? "," : ipv6 ? "ipv6:" : "ipv4:") + address.str();
    }
    Channel channel = grpc::CreateCustomChannel(target, credentials_, arguments_);
    channel->GetState(true);
    return channel;
  }

 private:
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  grpc::ChannelArguments arguments_;
};

/// One thread calls `refresh`, and any may call the rest.
class Remotes {
 public:
  Remotes(const Dialer& dialer, std::string model) : dialer_(dialer), model_(std::move(model)) {}

  /// Asks each address about the model, and waits up to 2 s for the answers.
  void refresh(const std::set<Address>& addresses) {
    std::map<Address, Remote> fresh;
    for (const Address& address : addresses) {
      const auto known = remotes_.find(address);
      fresh[address] = known != remotes_.end() ? known->second : Remote{dialer_.dial({address})};
    }
    ask(fresh);
    // Those that are down stay in, so that gRPC uses them as soon as they are back.
    std::set<Address> wanted;
    for (const auto& [address, remote] : fresh) {
      if (remote.state != State::unserved) wanted.insert(address);
    }
    if (std::ranges::none_of(fresh, [](const auto& one) { return one.second.serves(); })) {
      wanted = addresses;
    }
    Channel balanced = balanced_;
    if (wanted != balanced_over_) balanced = wanted.empty() ? nullptr : dialer_.dial(wanted);
    balanced_over_ = wanted;
    const std::lock_guard lock(mutex_);
    remotes_.swap(fresh);
    balanced_.swap(balanced);
  }

  /// How many servers the model has, on all the machines that answer.
  [[nodiscard]] std::size_t servers() const {
    const std::lock_guard lock(mutex_);
    std::size_t count = 0;
    for (const auto& [address, remote] : remotes_) count += remote.serves() ? remote.servers : 0;
    return count;
  }

  /// The inputs and outputs that an exporting gateway has declared. For the refreshing thread.
  [[nodiscard]] const ServiceOptions& signature() const { return signature_; }

  /// Null if no name has an address.
  [[nodiscard]] Channel route(std::optional<std::uint64_t> key) {
    const std::lock_guard lock(mutex_);
    if (!key || remotes_.empty()) return balanced_;
    const auto known = homes_.find(*key);
    auto home = known != homes_.end() ? remotes_.find(known->second->second) : remotes_.end();
    if (home == remotes_.end() || !home->second.may_keep_keys()) home = best_for(*key);
    forget_locked(*key);
    if (homes_.size() == max_affinity_keys) forget_locked(by_use_.front().first);
    homes_[*key] = by_use_.emplace(by_use_.end(), *key, home->first);
    return home->second.channel;
  }

  /// The key's next call chooses an address afresh.
  void forget(std::uint64_t key) {
    const std::lock_guard lock(mutex_);
    forget_locked(key);
  }

 private:
  enum class State { unknown, serving, unserved, down };

  struct Remote {
    Channel channel;
    State state = State::unknown;
    std::size_t servers = 0;

    [[nodiscard]] bool serves() const { return state == State::serving; }
    [[nodiscard]] bool may_keep_keys() const {
      return state != State::unserved && channel->GetState(true) != GRPC_CHANNEL_TRANSIENT_FAILURE;
    }
  };

  using Homes = std::list<std::pair<std::uint64_t, Address>>;

  /// By rendezvous hashing, so that the importers on several machines agree.
  std::map<Address, Remote>::iterator best_for(std::uint64_t key) {
    const auto merit = [&](const auto& entry) {
      const bool connected = entry.second.channel->GetState(true) == GRPC_CHANNEL_READY;
      return std::tuple(connected && entry.second.serves(), connected,
                        std::hash<std::string>()(std::to_string(key) + entry.first.str()));
    };
    return std::ranges::max_element(remotes_, {}, merit);
  }

  void forget_locked(std::uint64_t key) {
    if (const auto home = homes_.extract(key)) by_use_.erase(home.mapped());
  }

  void ask(std::map<Address, Remote>& remotes) {
    struct Question {
      grpc::ClientContext context;
      std::unique_ptr<grpc::GenericClientAsyncResponseReader> call;
      grpc::ByteBuffer answer;
      grpc::Status status;
    };
    inference::ModelConfigRequest request;
    request.set_name(model_);
    const std::string method = text(method_prefix, "ModelConfig");
    grpc::CompletionQueue queue;
    std::map<Address, Question> questions;
    for (const auto& [address, remote] : remotes) {
      Question& question = questions[address];
      question.context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(2));
      question.call = grpc::GenericStub(remote.channel)
                          .PrepareUnaryCall(&question.context, method, to_buffer(request), &queue);
      question.call->StartCall();
      question.call->Finish(&question.answer, &question.status, &question);
    }
    queue.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue.Next(&tag, &ok);) continue;
    for (auto& [address, question] : questions) {
      learn(address, remotes[address], question.status, question.answer);
    }
  }

  void learn(const Address& address, Remote& remote, const grpc::Status& status,
             grpc::ByteBuffer& answer) {
    const State before = remote.state;
    const grpc::StatusCode code = status.error_code();
    const bool late = code == grpc::DEADLINE_EXCEEDED;
    // A machine that is only slow or full keeps its calls and its keys.
    if ((late || code == grpc::RESOURCE_EXHAUSTED) && before != State::unknown) return;
    // A server that has only the protocol's core cannot tell, and counts as one.
    remote.servers = code == grpc::NOT_FOUND ? 0 : status.ok() ? servers_in(answer) : 1;
    remote.state = late || Failure::of(status).lost ? State::down
                   : remote.servers == 0            ? State::unserved
                                                    : State::serving;
    if (remote.state == before || (remote.serves() && before == State::unknown)) return;
    const char* news = remote.serves()               ? " now serves"
                       : remote.state == State::down ? " does not answer for"
                                                     : " has no server for";
    report(text(address.str(), news, " model \"", model_, "\"", status.ok() ? "." : ": ",
                status.error_message()));
  }

  std::size_t servers_in(grpc::ByteBuffer& answer) {
    if (answer.Length() > mib) return 1;
    try {
      const auto response = from_buffer<inference::ModelConfigResponse>(answer);
      const inference::ModelConfig& config = response.config();
      std::size_t servers = 0;
      for (const auto& group : config.instance_group()) {
        servers += static_cast<std::size_t>(std::max(group.count(), 0));
      }
      // Another server's inputs may be optional, or leave out the axis of the batch.
      if (config.platform() != "tensorhop") return std::max<std::size_t>(servers, 1);
      if (servers != 0) signature_ = {0, specs_of(config.input()), specs_of(config.output())};
      return servers;
    } catch (const Error&) {
      return 1;
    }
  }

  template <class Tensors>
  static std::vector<TensorSpec> specs_of(const Tensors& tensors) {
    std::vector<TensorSpec> specs;
    for (const auto& tensor : tensors) {
      const auto* type = std::ranges::find(datatypes, tensor.data_type(), &Datatype::in_config);
      if (type == datatypes.end()) return {};
      specs.push_back({tensor.name(), type->dtype, {tensor.dims().begin(), tensor.dims().end()}});
    }
    return specs;
  }

  const Dialer& dialer_;
  const std::string model_;
  ServiceOptions signature_;
  std::set<Address> balanced_over_;
  mutable std::mutex mutex_;  // The refreshing thread alone writes the next two, and reads freely.
  std::map<Address, Remote> remotes_;
  Channel balanced_;
  Homes by_use_;
  std::unordered_map<std::uint64_t, Homes::iterator> homes_;
};

}  // namespace tensorhop::gateway

#pragma once

#include <tensorhop/client.hpp>

#include "import/remotes.hpp"

namespace tensorhop::gateway {

/// Serves one remote model in the pool. All but `remotes()` is for the loop's callbacks.
///
/// A map sizes its window, and a batcher its batches, by the number of a service's servers. So this
/// opens a `Server` for each one that the model has elsewhere.
class ImportedService {
 public:
  ImportedService(Imports& imports, const RemoteModel& model)
      : imports_(imports), model_(model), remotes_(model), onlooker_(imports.pool, model.service) {}

  [[nodiscard]] Remotes& remotes() { return remotes_; }
  [[nodiscard]] bool asked_to_stop() const { return servers_.front().server.done(); }

  /// Follows what `remotes()` has learnt. No server is ever closed, since its keys would move.
  void adjust() {
    if (servers_.empty()) signature_ = remotes_.signature();
    const std::size_t fixed = imports_.options.servers;
    remote_servers_ =
        fixed != 0 ? fixed : std::clamp<std::size_t>(remotes_.servers(), 1, max_import_servers);
    while (!stopping_ && servers_.size() < remote_servers_) {
      servers_.push_back({Server<Bundle, Bundle>(imports_.pool, model_.service, signature_)});
    }
    has_rivals_ = onlooker_.stats().servers > servers_.size();
    listen();
  }

  void stop_accepting() {
    stopping_ = true;
    listen();
  }

  void give_up() {
    given_up_ = true;
    for (const Entry& entry : calls_) {
      if (entry.call) entry.call->give_up();
    }
  }

 private:
  struct Door {
    Server<Bundle, Bundle> server;
    std::uint64_t watch = 0;
  };

  struct Entry {
    std::optional<std::uint64_t> key;
    std::optional<Call<Bundle, Bundle>> waiting{};  // for its key's turn
    std::shared_ptr<RemoteCall> call{};
    std::size_t bytes = 0;
  };
  using Position = std::list<Entry>::iterator;

  /// Beside other servers it takes only enough to keep the remote ones busy. The rest stays in the
  /// queue, for whoever is idle first.
  [[nodiscard]] bool has_room() const {
    const Options& options = imports_.options;
    return !stopping_ && calls_.size() < options.max_calls && bytes_ < options.max_message &&
           (!has_rivals_ || calls_.size() < 2 * remote_servers_);
  }

  /// Watches the servers while there is room for a call.
  void listen() {
    for (Door& door : servers_) {
      if (!has_room()) {
        imports_.loop.unwatch(door.watch);
      } else if (door.watch == 0) {
        door.watch = imports_.loop.watch(door.server, [this, &door] { accept(door.server); });
      }
    }
  }

  void accept(Server<Bundle, Bundle>& server) {
    try {
      if (auto call = server.try_accept()) begin(*std::move(call));
    } catch (const Error& error) {
      report(error.what());
    }
    stopping_ = stopping_ || server.done();
    if (!has_room()) listen();
  }

  /// The network may reorder calls, so those of one key go one at a time.
  void begin(Call<Bundle, Bundle> call) {
    const auto entry = calls_.insert(calls_.end(), {call.affinity()});
    for (const Tensor& tensor : call.request()) entry->bytes += tensor.nbytes();
    bytes_ += entry->bytes;
    entry->waiting.emplace(std::move(call));
    if (entry->key) turns_[*entry->key].push_back(entry);
    if (!entry->key || turns_[*entry->key].size() == 1) start(entry);
  }

  void start(Position entry) {
    const Remotes::Way way = given_up_ ? Remotes::Way() : remotes_.route(entry->key);
    Errand errand{*std::move(entry->waiting), model_, way.opens_sequence,
                  [this](Bundle& reply) { fit(reply); },
                  [this, entry](Ending ending) { end(entry, ending); }};
    entry->call = way.link ? way.link->make_call(std::move(errand))
                           : std::make_shared<RemoteCall>(imports_, std::move(errand));
    entry->call->start();
  }

  /// Local servers may have declared the service's outputs, and a further one would fail the call.
  void fit(Bundle& reply) {
    if (!reply.contains(parameters_name)) return;
    const std::vector<TensorSpec> declared = onlooker_.outputs();
    if (declared.empty() || std::ranges::count(declared, parameters_name, &TensorSpec::name) != 0)
      return;
    reply = without_parameters(reply);
    if (std::exchange(has_left_out_, true)) return;
    report(text("remote model \"", model_.name,
                "\" gives parameters, for which the outputs of service \"", model_.service,
                "\" have no place. To get them, declare the optional output \"", parameters_name,
                "\" as string[-1]."));
  }

  void end(Position entry, Ending ending) {
    const bool had_room = has_room();
    if (const auto key = entry->key) {
      remotes_.note(*key, ending);
      std::list<Position>& line = turns_[*key];
      line.pop_front();
      line.empty() ? static_cast<void>(turns_.erase(*key)) : start(line.front());
    }
    bytes_ -= entry->bytes;
    calls_.erase(entry);
    if (!had_room) listen();
  }

  Imports& imports_;
  const RemoteModel& model_;
  Remotes remotes_;
  Client<Bundle, Bundle> onlooker_;  // for the service's statistics and its outputs
  ServiceOptions signature_;
  std::list<Door> servers_;
  std::list<Entry> calls_;
  std::unordered_map<std::uint64_t, std::list<Position>> turns_;
  std::size_t bytes_ = 0;
  std::size_t remote_servers_ = 1;
  bool has_rivals_ = false;
  bool has_left_out_ = false;
  bool stopping_ = false;
  bool given_up_ = false;
};

}  // namespace tensorhop::gateway

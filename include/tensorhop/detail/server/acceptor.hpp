#pragma once

#include <memory>
#include <tensorhop/detail/server/call_timer.hpp>
#include <tensorhop/detail/service/call_queue.hpp>
#include <tensorhop/detail/service/declaration.hpp>
#include <tensorhop/detail/service/notifier.hpp>

namespace tensorhop::detail {

/// A call that has just become one server's.
struct Claim {
  explicit Claim(const Attachment& pool) noexcept : timer(pool.seat()) {}

  std::uint32_t call = 0;
  CallTimer timer;
};

/// A server, whatever its types. Its calls share it, so it counts as attached until they end. As a
/// source, it is ready while there is a call for it, or it is done.
class Acceptor final : public Source, public std::enable_shared_from_this<Acceptor> {
 public:
  Acceptor(Attachment& pool, std::string_view name, std::string_view signature,
           const ServiceOptions& options);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  [[nodiscard]] Attachment& pool() const noexcept override { return service_.pool(); }
  [[nodiscard]] const Service& service() const noexcept { return service_; }
  [[nodiscard]] const CallQueue& queue() const noexcept { return queue_; }
  [[nodiscard]] const Declaration& declaration() const noexcept { return declaration_; }
  [[nodiscard]] Desk& desk() const noexcept { return state().desks[index_]; }
  [[nodiscard]] Waiter& writers() noexcept { return writers_; }
  [[nodiscard]] Notifier& notifier() noexcept { return notifier_; }

  [[nodiscard]] bool done() const noexcept {
    return pool().seat() != nullptr && pool().seat()->stopping.load() != 0;
  }

  /// Replaces the service's inputs and outputs.
  void declare(const Declared& declared) const;

  /// For a batcher, before it accepts a call. Its calls count as waiting until it begins them.
  void stand_before(const Service& model) noexcept {
    sets_aside_ = true;
    state().models[index_].store(model.owner());
  }
  [[nodiscard]] bool sets_aside() const noexcept { return sets_aside_; }

  /// For when the last `Server` has gone. Calls that it has accepted may go on.
  void close() noexcept;

  /// Claims a call. False if the deadline ends first, or the host asks this worker to stop.
  [[nodiscard, gnu::flatten]] bool claim(Deadline& deadline, Claim& claim) {
    start_serving();
    bool claimed = false;
    bool waited = false;
    while (!is_over() && !deadline.stopped()) {
      service_.check_present();
      if (queue_.has_entry(id_)) {
        claim.timer.restart();
        if (const auto call = queue_.claim(id_)) {
          claim.call = *call;
          claimed = true;
          break;
        }
        claim.timer.stop();
        // An entry may stay there while a stopped process holds a lock.
        if (waited && deadline.expired()) break;
      }
      waited = true;
      if (!wait(deadline)) break;
    }
    // It may have had the wake for a call that it leaves to the others.
    if (waited && (!claimed || service_.has_parts()) && queue_.has_entry_for_any()) {
      state().filled.sleepers.notify_one();
    }
    return claimed;
  }

  [[nodiscard]] bool is_ready() override {
    start_serving();
    return is_over() || service_.removed() || queue_.has_call(id_);
  }
  void watch(Watch watch) override {
    pool().ready_sets.watch(state().filled, watch, service_.label());
  }
  void unwatch(Watch watch) noexcept override { pool().ready_sets.unwatch(state().filled, watch); }

 private:
  [[nodiscard]] ServiceState& state() const noexcept { return service_.state(); }

  void check_agreement(std::string_view declared) const;

  void take_desk() noexcept;

  /// Its keys move on, and the calls that were for it alone fail.
  void leave_desk() noexcept;

  [[nodiscard]] bool is_over() noexcept {
    if (!done()) [[likely]]
      return false;
    leave_desk();
    return true;
  }

  void start_serving() noexcept {
    if (!serving_ && !serving_.exchange(true) && pool().seat() != nullptr) {
      pool().seat()->serving.fetch_add(1);  // before it is ready, or a prompt stop would kill it
    }
    pool().mark_ready();
  }

  bool wait(Deadline& deadline);

  Service service_;
  CallQueue queue_{service_};
  Declaration declaration_{service_};
  Waiter waiter_{pool().participants};
  Waiter writers_{pool().participants};  // for those that wait for room in a stream
  std::uint32_t index_ = 0;
  ServerId id_ = 0;
  std::atomic<bool> serving_{false};
  bool sets_aside_ = false;
  Notifier notifier_{pool()};
};

/// The last copy of the result closes the acceptor.
template <class Request, class Reply>
std::shared_ptr<Acceptor> open_acceptor(Attachment& pool, std::string_view name,
                                        const ServiceOptions& options) {
  if ((!options.inputs.empty() && !std::same_as<Request, Bundle>) ||
      (!options.outputs.empty() && !std::same_as<Reply, Bundle>)) {
    fail(Errc::invalid_argument, {label_for("service", name), ": inputs and outputs describe the ",
                                  "tensors of a Bundle, or in Python a dict. Use that as the ",
                                  "message's type, or declare none."});
  }
  std::shared_ptr<Acceptor> shared(
      new Acceptor(pool, name, service_signature<Request, Reply>(), options),
      DeleteUnlessInherited());
  Acceptor* acceptor = shared.get();
  const auto close = [shared = std::move(shared)](void* /*unused*/) mutable {
    if (!shared->pool().birthplace.inherited()) shared->close();
    shared.reset();
  };
  return {std::shared_ptr<void>(nullptr, close), acceptor};
}

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/server/acceptor_cold.ipp>
#endif

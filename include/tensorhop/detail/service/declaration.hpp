#pragma once

#include <memory>
#include <mutex>
#include <tensorhop/bundle.hpp>
#include <tensorhop/detail/service/service.hpp>
#include <tensorhop/service_options.hpp>

namespace tensorhop::detail {

/// The tensors that a service takes and gives. An empty list allows any.
struct Declared {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;

  friend bool operator==(const Declared&, const Declared&) = default;
};

std::string text_of(const std::vector<TensorSpec>& specs);

/// A service's declared inputs and outputs. It keeps a copy, and reads them again after a change.
class Declaration {
 public:
  explicit Declaration(const Service& service) noexcept : service_(&service) {}

  /// Checks the specs, and returns them as the pool keeps them: for each, whether it is an output
  /// and whether optional, its dtype, its rank and its name's size, then its extents and its name.
  [[nodiscard]] static std::string pack(const Declared& declared, std::string_view label);

  /// A death half-way leaves nothing declared.
  void write(std::string_view packed, const PoolLock& /*lock*/) const noexcept;

  /// It needs the pool lock.
  [[nodiscard]] std::string_view stored() const noexcept {
    const ServiceState& state = service_->state();
    return {reinterpret_cast<const char*>(state.declared.data()),
            std::min(state.declared_size.load(), max_declared_bytes)};
  }

  [[nodiscard]] static Declared unpack(std::string_view bytes);

  /// It takes the pool lock only after a change.
  [[nodiscard]] std::shared_ptr<const Declared> get() const;

  /// Throws `invalid_argument`, naming the tensor that does not fit.
  template <class Request>
  void check_request(const Request& request) const {
    if constexpr (std::same_as<Request, Bundle>) {
      if (service_->state().declared_size.load() != 0) check(request, get()->inputs, "request");
    }
  }

  template <class Reply>
  void check_reply(const Reply& reply) const {
    if constexpr (std::same_as<Reply, Bundle>) {
      if (service_->state().declared_size.load() != 0) check(reply, get()->outputs, "reply");
    }
  }

 private:
  static void check_spec(const TensorSpec& spec, const std::vector<TensorSpec>& all,
                         std::string_view label);

  void check(const Bundle& bundle, const std::vector<TensorSpec>& specs, const char* what) const;

  const Service* service_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Declared> copy_;
  mutable std::uint64_t copied_at_ = 0;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/service/declaration_cold.ipp>
#endif

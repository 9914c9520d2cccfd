#pragma once

#include <tensorhop/detail/service/service.hpp>

namespace tensorhop::detail {

/// The answer of a call that failed.
struct Failure {
  Errc code = Errc::remote;
  std::string text;

  static auto fields(auto& self) { return std::tie(self.code, self.text); }

  /// For the exception that is being handled.
  static Failure current() {
    try {
      throw;
    } catch (const Error& error) {
      return {static_cast<Errc>(error.code().value()), error.what()};
    } catch (const std::exception& error) {
      return {Errc::remote, error.what()};
    } catch (...) {
      return {Errc::remote, "the handler threw something that is not a std::exception."};
    }
  }
};

/// The handlers that are running on this thread, innermost first.
class HandlerScope {
 public:
  explicit HandlerScope(const Service& service) noexcept
      : service_(&service), outer_(std::exchange(innermost(), this)) {}
  HandlerScope(const HandlerScope&) = delete;
  HandlerScope& operator=(const HandlerScope&) = delete;
  ~HandlerScope() { innermost() = outer_; }

  static void refuse_cycle(const Service& called) {
    for (const HandlerScope* scope = innermost(); scope != nullptr; scope = scope->outer_) {
      if (!scope->service_->is_same(called)) continue;
      fail(Errc::invalid_argument, {called.label(), " is called by its own handler, which could ",
                                    "wait for ever. Move the inner work to another service."});
    }
  }

 private:
  static const HandlerScope*& innermost() noexcept {
    static thread_local const HandlerScope* scope = nullptr;
    return scope;
  }

  const Service* service_;
  const HandlerScope* outer_;
};

}  // namespace tensorhop::detail

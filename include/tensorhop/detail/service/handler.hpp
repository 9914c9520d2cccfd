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

/// The handlers that are running on this thread, innermost first. It holds plain numbers, which a
/// copy of the library with another standard library can read too.
class HandlerScope {
 public:
  explicit HandlerScope(const Service& service) noexcept
      : pool_(pool_of(service)),
        service_(service.owner()),
        outer_(std::exchange(innermost(), this)) {}
  HandlerScope(const HandlerScope&) = delete;
  HandlerScope& operator=(const HandlerScope&) = delete;
  ~HandlerScope() { innermost() = outer_; }

  static void refuse_cycle(const Service& called) {
    for (const HandlerScope* scope = innermost(); scope != nullptr; scope = scope->outer_) {
      if (scope->service_ != called.owner() || scope->pool_ != pool_of(called)) continue;
      fail(Errc::invalid_argument, {called.label(), " is called by its own handler, which could ",
                                    "wait for ever. Move the inner work to another service."});
    }
  }

 private:
  struct Innermost {
    static constexpr const char* part_name = "handler";
    static std::uint64_t form() noexcept { return sizeof(HandlerScope); }

    const HandlerScope* scope;
  };

  static const HandlerScope*& innermost() noexcept { return per_thread<Innermost>().scope; }

  static std::uint64_t pool_of(const Service& service) noexcept {
    return service.pool().region.identity().id;
  }

  std::uint64_t pool_;
  Owner service_;
  const HandlerScope* outer_;
};

}  // namespace tensorhop::detail

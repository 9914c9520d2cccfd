#pragma once

#include "../arrays/messages.hpp"

/// `Cache`.
namespace tensorhop::python {

class CacheHandle {
 public:
  CacheHandle(PoolHandle& handle, std::string_view name, bool is_dict, const nb::dict& given)
      : pool_(handle.get()), label_(detail::label_for("cache", name)), is_dict_(is_dict) {
    CacheOptions options;
    read_option(given, "capacity", options.capacity);
    read_option(given, "ttl", options.ttl);
    with_kind(is_dict, [&]<class T>(std::type_identity<T>) {
      const Unlocked scope;
      cache_ = std::make_unique<detail::OpenCache>(detail::attachment_of(pool_), name,
                                                   detail::signature_of<T>(), options);
    });
  }

  /// None if there is no such key.
  [[nodiscard]] nb::object find(const nb::bytes& key, Timeout timeout) {
    std::optional<detail::Incoming> in;
    const std::string_view bytes = view_of(key);
    auto outcome = detail::Found::locked_out;
    Deadline deadline = bounded(timeout);
    const bool looked = wait_for(deadline, [&](Deadline& slice) {
      outcome = cache().find(bytes, in.emplace(cache().pool()), slice, detail::OnTimeout::give_up);
      return outcome != detail::Found::locked_out;
    });
    if (!looked) fail_late("a lock", deadline);
    return outcome == detail::Found::hit ? decode(*in) : nb::none();
  }

  void put(const nb::bytes& key, nb::handle object, Timeout timeout) {
    const std::string_view bytes = view_of(key);
    Deadline copying(duration_of(timeout));
    with_kind(is_dict_, [&]<class T>(std::type_identity<T>) {
      Outbound<T> value = from_python<T>(pool_, nb::borrow(object), label_, copying);
      const auto attempt = [&](Deadline& slice, detail::OnTimeout on_timeout) {
        return cache().put(bytes, value.message(), slice, on_timeout);
      };
      Deadline deadline = timeout ? copying : bounded(timeout);
      if (!wait_for(deadline,
                    [&](Deadline& slice) { return attempt(slice, detail::OnTimeout::give_up); })) {
        Deadline at_once(detail::over);
        unlocked([&] { return attempt(at_once, detail::OnTimeout::fail); });  // It names the cause.
      }
      value.sent();
    });
  }

  [[nodiscard]] nb::object find_or_compute(const nb::bytes& key, nb::handle compute,
                                           Timeout timeout) {
    const std::string_view bytes = view_of(key);
    Deadline deadline(duration_of(timeout));
    detail::CacheClaim claim;
    {
      std::optional<detail::Incoming> in;
      const bool answered = wait_for(deadline, [&](Deadline& slice) {
        return cache().find_or_claim(bytes, in.emplace(cache().pool()), claim, slice) || claim;
      });
      if (!answered) fail_late("the value that another is computing", deadline);
      if (!claim) return decode(*in);
    }
    nb::object computed = call(compute);
    return with_kind(is_dict_, [&]<class T>(std::type_identity<T>) {
      Deadline never = Deadline::never();
      Outbound<T> value = from_python<T>(pool_, std::move(computed), label_, never);
      value.sent();  // The result is read-only whether or not it is kept.
      return to_python(unlocked(
          [&] { return cache().complete(claim, bytes, std::move(value.message()), deadline); }));
    });
  }

  void erase(const nb::bytes& key) {
    unlocked([this, bytes = view_of(key)] { cache().erase(bytes); });
  }

  void clear() {
    unlocked([this] { cache().clear(); });
  }

  [[nodiscard]] nb::tuple stats() {
    return to_tuple(unlocked([this] { return cache().stats(); }));
  }

 private:
  static std::string_view view_of(const nb::bytes& key) { return {key.c_str(), key.size()}; }

  detail::OpenCache& cache() { return detail::checked(cache_); }

  Deadline bounded(Timeout timeout) {
    return timeout ? Deadline(duration_of(timeout)) : cache().patience();
  }

  nb::object decode(detail::Incoming& in) const {
    return with_kind(is_dict_, [&]<class T>(std::type_identity<T>) {
      T value;
      detail::decode(in, value);
      return to_python(std::move(value));
    });
  }

  [[noreturn]] void fail_late(const char* what, const Deadline& deadline) const {
    fail(Errc::timeout, {label_, ": gave up on ", what, " after ", deadline.timeout(),
                         ". Check that no process is stopped, or raise the timeout."});
  }

  Pool pool_;
  std::string label_;
  bool is_dict_;
  std::unique_ptr<detail::OpenCache> cache_;
};

inline void bind_caches(Module& module) {
  Class<CacheHandle>(module, "Cache")
      .def(nb::init<PoolHandle&, std::string_view, bool, const nb::dict&>())
      .def("find", &CacheHandle::find)
      .def("put", &CacheHandle::put, "key"_a, "value"_a.none(), "timeout"_a.none())
      .def("find_or_compute", &CacheHandle::find_or_compute)
      .def("erase", &CacheHandle::erase)
      .def("clear", &CacheHandle::clear)
      .def("stats", &CacheHandle::stats);
  bind_removal(module, "remove_cache", remove_cache);
}

}  // namespace tensorhop::python

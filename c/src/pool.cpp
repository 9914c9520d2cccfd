#include "boundary.hpp"

using namespace tensorhop::c;

namespace {

hop::PoolOptions pool_options_of(const tensorhop_pool_options* options) {
  const auto given = or_defaults(options);
  hop::PoolOptions result{.capacity = given.capacity};
  if (given.allocate_timeout_ns != 0) {
    result.allocate_timeout = std::chrono::nanoseconds(given.allocate_timeout_ns);
  }
  if (given.mode != 0) result.mode = given.mode;
  return result;
}

}  // namespace

tensorhop_code tensorhop_pool_create(const char* name, const tensorhop_pool_options* options,
                                     tensorhop_pool** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    return name != nullptr ? hop::Pool::create(name, pool_options_of(options))
                           : hop::Pool::create(pool_options_of(options));
  });
}

tensorhop_code tensorhop_pool_open_or_create(const char* name,
                                             const tensorhop_pool_options* options,
                                             tensorhop_pool** out, tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    return hop::Pool::open_or_create(string_of(name, "name"), pool_options_of(options));
  });
}

tensorhop_code tensorhop_pool_open(const char* address, int64_t wait_ns, tensorhop_pool** out,
                                   tensorhop_error* error) {
  return give(__func__, out, error, [&] {
    auto pool = hop::Pool::try_open(string_of(address, "address"), wait_of(wait_ns));
    return pool ? *std::move(pool) : hop::Pool::open(address);  // The plain verb says why not.
  });
}

tensorhop_code tensorhop_pool_inherit(tensorhop_pool** out, tensorhop_error* error) {
  return give(__func__, out, error, [] { return hop::Pool::inherit(); });
}

tensorhop_code tensorhop_pool_address(const tensorhop_pool* pool, char* buffer, size_t size,
                                      tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    const std::string address = unbox(pool, "pool").address();
    if (address.size() >= size) {
      refuse_number("size", static_cast<std::int64_t>(size),
                    ("Give a buffer of " + std::to_string(address.size() + 1) + " bytes.").c_str());
    }
    std::memcpy(&required(buffer, "buffer"), address.c_str(), address.size() + 1);
  });
}

tensorhop_code tensorhop_pool_describe(const tensorhop_pool* pool, tensorhop_pool_info* out,
                                       tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& info = cleared(out);
    const hop::PoolStats stats = unbox(pool, "pool").stats();
    info = {stats.capacity, stats.committed_bytes, stats.used_bytes, stats.buffers,
            stats.participants};
  });
}

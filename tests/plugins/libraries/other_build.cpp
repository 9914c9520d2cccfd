#include <tensorhop/pool.hpp>

extern "C" void open_pool(const char* address) {
  static_cast<void>(tensorhop::Pool::open(address));
}

/// Calls `use(address)` while a pool of this build exists.
extern "C" void with_pool(void (*use)(const char* address)) {
  const auto pool = tensorhop::Pool::create({.capacity = 1 << 20});
  const tensorhop::Buffer buffer = pool.allocate(1);
  use(pool.address().c_str());
}

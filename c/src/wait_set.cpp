#include <algorithm>

#include "boundary.hpp"

using namespace tensorhop::c;

tensorhop_code tensorhop_wait_set_create(const tensorhop_pool* pool, tensorhop_wait_set** out,
                                         tensorhop_error* error) {
  return give(__func__, out, error, [&] { return hop::WaitSet(unbox(pool, "pool")); });
}

tensorhop_code tensorhop_wait_set_add(const tensorhop_wait_set* set, const void* source,
                                      uint64_t key, tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    hop::WaitSet& own = unbox(set, "set");
    const auto add = [&](auto& each) { own.add(each, key); };
    switch (source != nullptr ? kind_of(source) : Kind{}) {
      case Kind::sender:
        return std::visit(add, static_cast<const tensorhop_sender*>(source)->value);
      case Kind::receiver:
        return std::visit(add, static_cast<const tensorhop_receiver*>(source)->value);
      case Kind::server:
        return add(static_cast<const tensorhop_server*>(source)->value);
      case Kind::future:
        return add(static_cast<const tensorhop_future*>(source)->value);
      case Kind::stream:
        return add(static_cast<const tensorhop_stream*>(source)->value);
      default:
        refuse_handle(source, "source", "a sender, receiver, server, future or stream");
    }
  });
}

tensorhop_code tensorhop_wait_set_remove(const tensorhop_wait_set* set, uint64_t key,
                                         tensorhop_error* error) {
  return guarded(__func__, error, [&] { unbox(set, "set").remove(key); });
}

tensorhop_code tensorhop_wait_set_wait(const tensorhop_wait_set* set, int64_t wait_ns,
                                       uint64_t* keys, size_t capacity, size_t* count,
                                       tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    auto& given = cleared(count, "count");
    if (keys == nullptr) refuse_null("keys");
    if (capacity == 0) refuse_number("capacity", 0, "Make room for at least one key.");
    std::vector<std::uint64_t> ready = unbox(set, "set").try_wait(wait_of(wait_ns));
    std::size_t first = 0;
    if (ready.size() > capacity) {
      std::sort(ready.begin(), ready.end());
      first = set->turn.fetch_add(capacity) % ready.size();
    }
    for (; given < std::min(capacity, ready.size()); ++given) {
      keys[given] = ready[(first + given) % ready.size()];
    }
    return ready.empty() ? TENSORHOP_NOT_YET : TENSORHOP_OK;
  });
}

tensorhop_code tensorhop_wait_set_fd(const tensorhop_wait_set* set, int* out,
                                     tensorhop_error* error) {
  return guarded(__func__, error, [&] {
    int& fd = required(out, "out") = -1;
    fd = unbox(set, "set").fd();
  });
}

// No object can pass between this copy and the program's, so it opens the pool for itself.

#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>

extern "C" [[gnu::visibility("default")]] void answer_one(const char* address,
                                                          const char* service) {
  using namespace tensorhop;
  Server<int, int>(Pool::open(address), service).accept().value().reply(0);
}

extern "C" [[gnu::visibility("default")]] int call_one(const char* address, const char* service) {
  using namespace tensorhop;
  return Client<int, int>(Pool::open(address), service).call(0);
}

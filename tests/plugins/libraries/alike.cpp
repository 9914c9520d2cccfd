#include "alike.hpp"

extern "C" const Alike* alike() {
  using namespace tensorhop;
  static const Alike table{
      .open = [](const std::string& address) { return Pool::open(address); },
      .wrap =
          [](const Pool& pool, const void* data, std::int64_t bytes) {
            return Tensor::from_memory(pool, "wrapped", DType::uint8, {bytes}, data);
          },
      .accept =
          [](const Pool& pool, const char* service) {
            return Server<int, int>(pool, service).accept().value();
          },
      .reply = [](Alike::Call call) { call.reply(call.request()); },
      .throw_at =
          [](Alike::Call call) {
            const Alike::Call own = std::move(call);
            throw Error(Errc::overloaded, "from the plug-in");
          },
      .watch = [](const Alike::Call& call) { static_cast<void>(call.stop_token()); },
      .call = [](const Pool& pool,
                 const char* service) { return Client<int, int>(pool, service).call(0); },
      .stop_token = this_worker::stop_token,
      .fork_guard = []() -> const void* { return &detail::ForkGuard::instance(); }};
  return &table;
}

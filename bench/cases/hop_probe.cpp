// Hops within one process that has had a thread, for callgrind to count: allocate, send, receive
// and release. Its arguments are a kind of message, or "call", and the number of hops.
#include <string_view>
#include <tensorhop/channel.hpp>
#include <tensorhop/client.hpp>
#include <tensorhop/server.hpp>
#include <thread>

#include "contenders/tensorhop_payload.hpp"

namespace {

namespace hop = tensorhop;

// GCC takes main() to run once, and would optimise the loop for size if it were inlined there.
template <class Form>
[[gnu::noinline]] bool hops(long count) {
  const auto pool = hop::Pool::create();
  hop::Producer<typename Form::Message> out(pool, "hops");
  hop::Consumer<typename Form::Message> in(pool, "hops");
  const auto make_frame = [&] { return hop::Tensor(pool, "frame", hop::DType::uint8, {64}); };
  for (long turn = 0; turn < count; ++turn) {
    Form::send(out, Form::make(pool, make_frame));
    if (!in.receive()) return false;
  }
  return true;
}

// Both ends of a call, with a new tensor each way.
[[gnu::noinline]] bool calls(long count) {
  const auto pool = hop::Pool::create();
  hop::Server<hop::Tensor, hop::Tensor> server(pool, "calls");
  const hop::Client<hop::Tensor, hop::Tensor> client(pool, "calls");
  const auto make_frame = [&] { return hop::Tensor(pool, "frame", hop::DType::uint8, {64}); };
  for (long turn = 0; turn < count; ++turn) {
    auto future = client.submit(make_frame());
    auto call = server.accept();
    if (!call) return false;
    call->reply(make_frame());
    if (future.get().size() != 64) return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  std::thread([] {}).join();
  const long count = std::stol(argv[2]);
  if (std::string_view(argv[1]) == "call") return calls(count) ? 0 : 1;
  const bool arrived =
      bench::with_form(argv[1], [&]<class Form>(Form) { return hops<Form>(count); });
  return arrived ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}

// The steady hot path makes no system call and no heap allocation, shown by counting both.

#include <sys/syscall.h>
#include <unistd.h>

#include "support/probes.hpp"
#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

// Allocates, sends, receives and releases, one way between two participants.
class SteadyStream {
 public:
  explicit SteadyStream(int burst, std::size_t name_bytes = 31)
      : burst_(burst), name_(name_bytes, 'n') {
    run();
  }

  void run() {
    for (int round = 0; round < 500; ++round) {
      for (int i = 0; i < burst_; ++i) {
        hop::Tensor tensor(sender_, name_, hop::DType::int32, {2, 16, 32});
        tensor.data<std::int32_t>().back() = i;
        out_.send(std::move(tensor));
      }
      for (int i = 0; i < burst_; ++i) {
        if (in_.receive().value().data<std::int32_t>().back() != i) FAIL() << "wrong payload";
      }
    }
  }

 private:
  int burst_;
  std::string name_;
  hop::Pool sender_ = small_pool();
  hop::Producer<hop::Tensor> out_{sender_, "frames"};
  hop::Consumer<hop::Tensor> in_{hop::Pool::open(sender_.address()), "frames"};
};

struct HotPath : testing::Test {
  void SetUp() override {
    if (sanitized) GTEST_SKIP() << "a sanitizer owns the heap, and makes system calls of its own";
  }
};

struct TracedHotPath : HotPath {
  void SetUp() override {
    HotPath::SetUp();
    if (IsSkipped()) return;
    const auto control = trace_system_calls([] {
      mark_trace();
      syscall(SYS_getppid);
      mark_trace();
    });
    if (!control) GTEST_SKIP() << "ptrace is not available here";
    ASSERT_EQ(*control, std::vector<long>{SYS_getppid}) << "the counter does not work";
  }
};

TEST_F(HotPath, MakesNoHeapAllocation) {
  for (const int burst : {1, 64}) {
    SteadyStream stream(burst);
    const std::size_t before = heap_allocations();
    stream.run();
    EXPECT_EQ(heap_allocations() - before, 0U) << "in bursts of " << burst;
  }
}

TEST_F(HotPath, ACallWithAFewTensorsMakesNoHeapAllocation) {
  const auto pool = small_pool();
  const hop::Client<hop::Bundle, hop::Bundle> client(pool, "echo");
  hop::Server<hop::Bundle, hop::Bundle> server(pool, "echo");
  const auto call_often = [&] {
    for (int round = 0; round < 10; ++round) {
      hop::Bundle request;
      for (const char* name : {"ids", "mask", "types", "image"}) {
        request.add(hop::Tensor(pool, name, hop::DType::int32, {16}));
      }
      auto reply = client.submit(std::move(request));
      auto call = server.accept();
      call->reply(std::move(call->request()));
      if (reply.get().size() != 4) FAIL() << "wrong reply";
    }
  };
  call_often();
  const std::size_t before = heap_allocations();
  call_often();
  EXPECT_EQ(heap_allocations() - before, 0U);
}

// The control: the counter does see what the library allocates.
TEST_F(HotPath, TakesALongNameToTheHeap) {
  SteadyStream stream(1, 255);
  const std::size_t before = heap_allocations();
  stream.run();
  EXPECT_GT(heap_allocations(), before);
}

TEST_F(TracedHotPath, MakesNoSystemCall) {
  for (const int burst : {1, 64}) {
    const auto calls = trace_system_calls([&] {
      SteadyStream stream(burst);
      mark_trace();
      stream.run();
      mark_trace();
    });
    EXPECT_EQ(calls.value(), std::vector<long>()) << "in bursts of " << burst;
  }
}

TEST_F(TracedHotPath, DoesNotKeepWakingAReceiverThatDiedAsleep) {
  const auto pool = small_pool();
  const std::string address = pool.address();
  const Pipe opened;
  Child sleeper([&] {
    hop::Consumer<int> in(hop::Pool::open(address), "numbers");
    opened.post();
    EXPECT_FALSE(in.receive());
  });
  opened.wait();
  ASSERT_TRUE(falls_asleep(sleeper.pid()));
  sleeper.kill();

  const auto calls = trace_system_calls([&] {
    hop::Producer<int> out(hop::Pool::open(address), "numbers");
    out.send(0);
    mark_trace();
    for (int i = 1; i < 64; ++i) out.send(i);
    mark_trace();
  });
  EXPECT_EQ(calls.value(), std::vector<long>());
}

}  // namespace

// The floor: a ring of fixed buffers for one producer and one consumer, with no allocator, no
// descriptor and no defence against a death. It spins; its twin sleeps on a bare futex.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <boost/interprocess/anonymous_shared_memory.hpp>
#include <new>

#include "contenders/contenders.hpp"
#include "work/player.hpp"

namespace bench {
namespace {

using Counter = std::atomic<std::uint32_t>;

struct Spin {
  static void wait(Counter& /*counter*/, std::uint32_t /*seen*/) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  static void wake(Counter& /*counter*/) {}
};

struct Futex {
  static void wait(Counter& counter, std::uint32_t seen) {
    syscall(SYS_futex, &counter, FUTEX_WAIT, seen, nullptr);
  }
  static void wake(Counter& counter) { syscall(SYS_futex, &counter, FUTEX_WAKE, 1); }
};

// Two lines each, since CPUs fetch lines in pairs. Every release store to a counter pairs with
// the other side's acquire load of it.
struct Counters {
  alignas(128) Counter written{0};
  alignas(128) Counter read{0};
};

// A ring goes through all of its buffers, so it leaves out the two beyond the depth where that
// helps it to stay in cache: at 6 MiB this doubles its rate.
std::size_t best_slots(const Traffic& traffic) {
  return traffic.bytes <= 8 * mib ? traffic.depth() : traffic.in_flight();
}

template <class Waiting, bool deep = false>
class Ring {
 public:
  explicit Ring(const Traffic& traffic)
      : slots_(static_cast<std::uint32_t>(deep ? traffic.in_flight() : best_slots(traffic))),
        // Buffers a whole number of pages apart would compete for the same cache sets.
        stride_(traffic.bytes % (4 * kib) == 0 ? traffic.bytes + 128 : traffic.bytes) {
    for (auto& lane : lanes_) {
      lane = boost::interprocess::anonymous_shared_memory(sizeof(Counters) + slots_ * stride_);
      new (lane.get_address()) Counters;
    }
  }

  class End {
   public:
    End(const Ring& ring, std::size_t side) : out_(ring, side), in_(ring, 1 - side) {}

    void send(const Payload& payload, std::uint64_t stamp) {
      // Always spins, so that a consumer never pays for a wake call.
      out_.template await<Spin>(out_.counters->read, out_.count - out_.slots);
      payload.write(out_.buffer, stamp);
      out_.advance(out_.counters->written);
      Waiting::wake(out_.counters->written);
    }

    std::uint64_t receive(const Payload& payload) {
      in_.template await<Waiting>(in_.counters->written, in_.count);
      const std::uint64_t stamp = payload.read(in_.buffer, payload.bytes);
      in_.advance(in_.counters->read);
      return stamp;
    }

   private:
    struct Cursor {
      Cursor(const Ring& ring, std::size_t lane)
          : counters(static_cast<Counters*>(ring.lanes_.at(lane).get_address())),
            first(static_cast<std::byte*>(ring.lanes_.at(lane).get_address()) + sizeof(Counters)),
            end(first + ring.slots_ * ring.stride_),
            stride(ring.stride_),
            slots(ring.slots_) {}

      // Reads the other side's line only when the remembered value would block.
      template <class How>
      void await(Counter& theirs, std::uint32_t blocked) {
        while (seen == blocked) {
          seen = theirs.load(std::memory_order_acquire);
          if (seen == blocked) How::wait(theirs, seen);
        }
      }

      void advance(Counter& ours) {
        ours.store(++count, std::memory_order_release);
        buffer = buffer + stride == end ? first : buffer + stride;
      }

      Counters* counters;
      std::byte* first;
      std::byte* end;
      std::byte* buffer = first;
      std::size_t stride;
      std::uint32_t slots;
      std::uint32_t count = 0;
      std::uint32_t seen = 0;
    };

    Cursor out_;
    Cursor in_;
  };

 private:
  std::uint32_t slots_;
  std::size_t stride_;
  std::array<boost::interprocess::mapped_region, 2> lanes_;
};

}  // namespace

std::unique_ptr<Session> start_floor(const Traffic& traffic) {
  return start_contender<Ring<Spin>>(traffic);
}

std::unique_ptr<Session> start_deep_floor(const Traffic& traffic) {
  return start_contender<Ring<Spin, true>>(traffic);
}

std::unique_ptr<Session> start_futex(const Traffic& traffic) {
  return start_contender<Ring<Futex>>(traffic);
}

}  // namespace bench

// Times a tensor's round trip between two processes, in C++ and through the C interface, in rounds
// that take turns. Each hop allocates, writes, sends, receives, reads and releases. It fails if C
// takes more than 1.3 times as long. With --smoke it only checks each pairing of the two languages.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <tensorhop/tensorhop.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <tensorhop/channel.hpp>
#include <thread>

namespace {

namespace hop = tensorhop;

constexpr std::int64_t frame_size = 512;  // 4 KiB

class InCpp {
 public:
  InCpp(const std::string& address, const char* out, const char* in)
      : pool_(hop::Pool::open(address)), out_(pool_, out), in_(pool_, in) {}

  void send(std::int64_t stamp) {
    hop::Tensor tensor(pool_, "frame", hop::DType::int64, {frame_size});
    tensor.data<std::int64_t>()[0] = stamp;
    out_.send(std::move(tensor));
  }
  std::int64_t receive() {
    const auto tensor = in_.receive();
    return tensor.value().data<const std::int64_t>()[0];
  }

 private:
  hop::Pool pool_;
  hop::Producer<hop::Tensor> out_;
  hop::Consumer<hop::Tensor> in_;
};

class ThroughC {
 public:
  ThroughC(const std::string& address, const char* out, const char* in) {
    check(tensorhop_pool_open(address.c_str(), 0, &pool_, &error_));
    check(tensorhop_producer_open(pool_, out, TENSORHOP_TENSORS, nullptr, &out_, &error_));
    check(tensorhop_consumer_open(pool_, in, TENSORHOP_TENSORS, nullptr, &in_, &error_));
  }
  ThroughC(const ThroughC&) = delete;
  ThroughC& operator=(const ThroughC&) = delete;
  ~ThroughC() {
    tensorhop_receiver_free(in_);
    tensorhop_sender_free(out_);
    tensorhop_pool_free(pool_);
  }

  void send(std::int64_t stamp) {
    tensorhop_tensor* tensor = nullptr;
    void* data = nullptr;
    check(
        tensorhop_tensor_create(pool_, "frame", TENSORHOP_INT64, &frame_size, 1, &tensor, &error_));
    check(tensorhop_tensor_writable_data(tensor, TENSORHOP_INT64, &data, nullptr, &error_));
    *static_cast<std::int64_t*>(data) = stamp;
    check(tensorhop_send_tensor(out_, &tensor, TENSORHOP_FOREVER, &error_));
  }
  std::int64_t receive() {
    tensorhop_tensor* tensor = nullptr;
    const void* data = nullptr;
    check(tensorhop_receive_tensor(in_, TENSORHOP_FOREVER, &tensor, &error_));
    check(tensorhop_tensor_data(tensor, TENSORHOP_INT64, &data, nullptr, &error_));
    const std::int64_t stamp = *static_cast<const std::int64_t*>(data);
    tensorhop_tensor_free(tensor);
    return stamp;
  }

 private:
  void check(tensorhop_code code) const {
    if (code != TENSORHOP_OK) throw std::runtime_error(error_.text);
  }

  tensorhop_pool* pool_ = nullptr;
  tensorhop_sender* out_ = nullptr;
  tensorhop_receiver* in_ = nullptr;
  tensorhop_error error_{};
};

/// Returns the nanoseconds of one trip. The first tenth of the trips only warms up.
template <class Near, class Far>
double round_trip(std::int64_t trips) {
  alarm(60);
  const auto pool = hop::Pool::create();
  const std::string address = pool.address();
  const std::int64_t first = -trips / 10;
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  // Real programs have had a thread, and from then on the library must allow for others.
  std::thread([] {}).join();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Far far(address, "back", "there");
    for (std::int64_t trip = first; trip < trips; ++trip) far.send(far.receive() + 1);
    _exit(0);
  }
  Near near(address, "there", "back");
  std::chrono::steady_clock::time_point start;
  for (std::int64_t trip = first; trip < trips; ++trip) {
    if (trip == 0) start = std::chrono::steady_clock::now();
    near.send(trip);
    if (near.receive() != trip + 1) throw std::runtime_error("a wrong tensor came back");
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  int status = 1;
  if (waitpid(child, &status, 0) != child || status != 0)
    throw std::runtime_error("the echo failed");
  return time.count() / static_cast<double>(trips);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  const bool smoke = argc == 2 && std::string_view(argv[1]) == "--smoke";
  if (argc != 1 && !smoke) throw std::runtime_error("its one option is --smoke");
  round_trip<InCpp, ThroughC>(100);
  round_trip<ThroughC, InCpp>(100);

  const std::int64_t trips = smoke ? 100 : 200'000;
  std::vector<double> in_cpp, through_c, ratios;
  for (int round = 0; round < (smoke ? 1 : 15); ++round) {
    in_cpp.push_back(round_trip<InCpp, InCpp>(trips));
    through_c.push_back(round_trip<ThroughC, ThroughC>(trips));
    ratios.push_back(through_c.back() / in_cpp.back());
  }
  std::printf("A round trip of 4 KiB takes %.0f ns in C++, and %.0f ns through C.\n",
              median(in_cpp), median(through_c));
  std::printf("The median ratio is %.2f, from %.2f to %.2f. The target is at most 1.3%s.\n",
              median(ratios), std::ranges::min(ratios), std::ranges::max(ratios),
              smoke ? ", but --smoke is too short to judge" : "");
  return smoke || median(ratios) <= 1.3 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "round_trip: %s\n", error.what());
  return 1;
}

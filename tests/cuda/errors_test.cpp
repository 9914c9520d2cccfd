// What CUDA refuses, and what it cannot recover from.

#include "gpu.hpp"

namespace cuda_errors {

GPU_TEST(Errors, ABlockIsKeptUntilAWaitHasSucceeded, stand_in) {
  const auto pool = hop::Pool::create({.capacity = 8 * mib});
  cuda::reserve(pool, region_bytes);
  hop::Tensor tensor = gpu_bytes(pool, region_bytes / 2);
  start_filling(tensor, 7);
  cuda_stand_in_refuse_waits(cudaErrorStreamCaptureUnsupported);
  EXPECT_ERROR_SAYING(incompatible, "capturing a graph", tensor.descriptor());
  tensor = {};

  const int waits = cuda_stand_in_calls("cudaDeviceSynchronize");
  const hop::Tensor other = gpu_bytes(pool, region_bytes / 2);
  EXPECT_CALLS("cudaDeviceSynchronize", waits);
  EXPECT_FALSE(cuda::try_allocate(pool, "", hop::DType::uint8, {1}));

  cuda_stand_in_refuse_waits(cudaSuccess);
  EXPECT_TRUE(is_all(1, filled(pool, region_bytes / 2, 1))) << "the old work came after the new";
}

GPU_TEST(Errors, AnyLaterWaitFreesAKeptBlockForOthers, stand_in) {
  const auto pool = hop::Pool::create({.capacity = mib});
  const Pipe freed;
  Child other = peer(pool, [&](const hop::Pool& own) {
    freed.wait();
    EXPECT_TRUE(cuda::try_allocate(own, "", hop::DType::uint8, {region_bytes}));
  });
  cuda::reserve(pool, region_bytes);
  hop::Tensor first = gpu_bytes(pool, 1);
  hop::Tensor second = gpu_bytes(pool, 1);
  cuda_stand_in_refuse_waits(cudaErrorStreamCaptureUnsupported);
  first = {};
  cuda_stand_in_refuse_waits(cudaSuccess);
  second = {};
  freed.post();
  other.join();
}

GPU_TEST(Errors, EveryOneThatNeedsARestartIsCorrupt, stand_in) {
  const auto pool = hop::Pool::create({.capacity = mib});
  cuda::reserve(pool, region_bytes);
  const hop::Tensor tensor = gpu_bytes(pool, 1);
  for (const int error : {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}) {
    cuda_stand_in_refuse_waits(error);
    EXPECT_ERROR_SAYING(corrupt, "Restart this process", tensor.descriptor());
  }
}

GPU_TEST(Errors, TooMuchToPinIsRefusedBeforeItIsCommitted, stand_in) {
  const auto pool = hop::Pool::create({.capacity = 512 * gib});
  EXPECT_ERROR_SAYING(limit_exceeded, "less than 512 GiB", cuda::pin(pool));
  EXPECT_LT(pool.stats().committed_bytes, 16 * mib);
}

GPU_TEST(Errors, EqualPidsInTwoContainersAreNoPlugIn, stand_in) {
  const PoolName name;
  const auto pool = hop::Pool::create(name, {.capacity = mib});
  const auto contained = [](Callback<void> body) {
    return Child([&] {
      if (!enter_pid_namespace()) GTEST_SKIP() << "needs a PID namespace";
      in_child(body);
    });
  };
  const Child owner = contained([&] {
    const auto own = hop::Pool::open(name);
    cuda::reserve(own, region_bytes);
    hop::Producer<hop::Tensor> out(own, "work");
    out.send(gpu_bytes(own, 1));
    stay_until_killed();
  });
  contained([&] {
    const auto own = hop::Pool::open(name);
    EXPECT_ERROR_SAYING(incompatible, "another PID namespace", cuda::raw(take(own, "work")));
  }).join();
}

}  // namespace cuda_errors

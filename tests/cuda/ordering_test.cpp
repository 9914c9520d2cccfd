#include "gpu.hpp"

namespace {

using Hand = void (*)(const hop::Pool&, hop::Tensor&);
using Fetch = hop::Tensor (*)(const hop::Pool&);

/// Starts to write a tensor, and hands it over. Then nothing else waits until the peer has read it.
void expect_finished(Hand hand, Fetch fetch) {
  const auto pool = small_pool();
  const Pipe handed;
  Child reader = peer(pool, [&](const hop::Pool& own) {
    ASSERT_CUDA(cudaDeviceSynchronize());  // making a context takes long enough to hide a race
    handed.wait();
    EXPECT_TRUE(is_all(7, fetch(own)));
  });
  cuda::reserve(pool, region_bytes);
  hop::Tensor tensor = filled(pool, 4096, 1);
  start_filling(tensor, 7);
  hand(pool, tensor);
  handed.post();
  reader.join();
}

hop::Tensor take_work(const hop::Pool& pool) { return take(pool, "work"); }

GPU_TEST(Ordering, AMoveWaitsForTheSendersWork, gpu) {
  expect_finished(
      [](const hop::Pool& pool, hop::Tensor& tensor) {
        hop::Producer<hop::Tensor>(pool, "work").send(std::move(tensor));
      },
      take_work);
}

GPU_TEST(Ordering, AShareWaitsForTheSendersWork, gpu) {
  expect_finished(
      [](const hop::Pool& pool, hop::Tensor& tensor) {
        hop::Producer<hop::Tensor>(pool, "work").send(tensor);
      },
      take_work);
}

GPU_TEST(Ordering, AThreadInAContextOfItsOwnWaitsForThePrimaryOneAndStaysInItsOwn, gpu) {
  expect_finished(
      [](const hop::Pool& pool, hop::Tensor& tensor) {
        void* create = nullptr;
        ASSERT_CUDA(
            cudaGetDriverEntryPointByVersion("cuCtxCreate", &create, 12000, cudaEnableDefault));
        void* own = nullptr;
        ASSERT_EQ((reinterpret_cast<int (*)(void**, void*, int, unsigned, int)>(create)(
                      &own, nullptr, 0, 0, 0)),
                  0);
        hop::Producer<hop::Tensor>(pool, "work").send(std::move(tensor));
        EXPECT_EQ(hop::detail::gpu::Contexts::current(), own);
      },
      take_work);
}

GPU_TEST(WriteRule, AShareIsReadOnlyAndMakeWritableCopiesItOnTheGpu, gpu) {
  const auto pool = small_pool();
  cuda::reserve(pool, region_bytes);
  const hop::Tensor kept = cuda::to_device(counting(pool, {2, 3}));
  hop::Producer<hop::Tensor>(pool, "work").send(kept.slice(1, 1, 3));
  hop::Tensor got = take_work(pool);
  EXPECT_ERROR_SAYING(invalid_argument, "read-only", cuda::data<std::int32_t>(kept));
  EXPECT_FALSE(got.writable());
  EXPECT_EQ(got.make_writable().device(), kept.device());
  EXPECT_EQ(values_on_gpu(got), (Values{1, 2, 4, 5}));
  start_filling(got.slice(0, 0, 1), 0);
  EXPECT_EQ(values_on_gpu(got), (Values{0, 0, 4, 5}));
  EXPECT_EQ(values_on_gpu(kept), (Values{0, 1, 2, 3, 4, 5}));
}

GPU_TEST(Ordering, PublishingWaits, gpu) {
  expect_finished(
      [](const hop::Pool& pool, hop::Tensor& tensor) { hop::publish(pool, "weights", tensor); },
      [](const hop::Pool& pool) { return hop::lookup<hop::Tensor>(pool, "weights"); });
}

GPU_TEST(Ordering, ADescriptorWaits, gpu) {
  expect_finished([](const hop::Pool& pool,
                     hop::Tensor& tensor) { hop::publish(pool, "named", tensor.descriptor()); },
                  [](const hop::Pool& pool) {
                    return hop::Tensor(pool, hop::lookup<hop::TensorDescriptor>(pool, "named"));
                  });
}

GPU_TEST(Ordering, WaitsForWorkStartedThroughAnotherAttachment, gpu) {
  const auto pool = small_pool();
  Child reader = peer(pool, [](const hop::Pool& own) { EXPECT_TRUE(is_all(7, take_work(own))); });
  cuda::reserve(pool, region_bytes);
  const auto second = hop::Pool::open(pool.address());
  const hop::Tensor tensor = filled(pool, 4096, 1);
  const hop::Tensor alias(second, tensor.descriptor());
  start_filling(tensor, 7);
  hop::Producer<hop::Tensor> work(second, "work");
  work.send(alias);
  reader.join();
}

GPU_TEST(Ordering, ARequestAndAReplyWait, gpu) {
  const auto pool = small_pool();
  Child server = peer(pool, [](const hop::Pool& own) {
    hop::Server<hop::Tensor, hop::Tensor>(own, "paint").serve([](hop::Tensor tensor) {
      if (is_all(7, tensor)) start_filling(tensor, 8);
      return tensor;
    });
  });
  cuda::reserve(pool, region_bytes);
  hop::Tensor tensor = filled(pool, 4096, 1);
  start_filling(tensor, 7);
  const hop::Client<hop::Tensor, hop::Tensor> paint(pool, "paint");
  EXPECT_TRUE(is_all(8, paint.call(std::move(tensor))));
}

GPU_TEST(Ordering, ABlockIsNotReusedWhileWorkStillReadsIt, gpu) {
  const auto pool = small_pool();
  const Pipe allocated;
  const Pipe overwritten;
  Child reader = peer(pool, [&](const hop::Pool& own) {
    hop::Tensor input = take_work(own);
    const hop::Tensor output = gpu_bytes(own, mib);
    allocated.post();
    const std::byte* from = cuda::raw(input);
    ASSERT_CUDA(cudaMemcpyAsync(cuda::raw(output), from, mib, cudaMemcpyDefault, slow_stream()));
    input = {};
    overwritten.wait();
    ASSERT_CUDA(cudaDeviceSynchronize());
    EXPECT_TRUE(is_all(1, output));
  });
  cuda::reserve(pool, region_bytes);
  hop::Producer<hop::Tensor> work(pool, "work");
  work.send(filled(pool, mib, 1));
  allocated.wait();
  const hop::Tensor reused = filled(pool, mib, 2);  // the region has no other room
  overwritten.post();
  reader.join();
}

GPU_TEST(Ordering, ToHostWaitsForEveryStream, gpu) {
  const auto pool = small_pool();
  cuda::reserve(pool, region_bytes);
  const hop::Tensor tensor = filled(pool, 4096, 1);
  start_filling(tensor, 7);
  EXPECT_TRUE(is_all(7, tensor));
}

GPU_TEST(Ordering, ToDeviceHasFinishedWhenItReturns, gpu) {
  const auto pool = small_pool();
  cuda::reserve(pool, region_bytes);
  cuda::pin(pool);
  const hop::Tensor host = counting(pool, {3});
  const hop::Tensor tensor = cuda::to_device(host);
  std::ranges::fill(host.data<std::int32_t>(), -1);
  EXPECT_EQ(values_on_gpu(tensor), (Values{0, 1, 2}));
}

GPU_TEST(Ordering, NoWaitCoversOneThreadAndOneScope, stand_in) {
  const auto pool = small_pool();
  cuda::reserve(pool, region_bytes);
  const hop::Tensor tensor = filled(pool, 4096, 1);
  hop::Producer<hop::Tensor> work(pool, "work");
  start_filling(tensor, 7);
  {
    const cuda::NoWait outer;
    { const cuda::NoWait inner; }
    work.send(tensor);
    static_cast<void>(gpu_bytes(pool, 1));
    EXPECT_TRUE(is_all(1, tensor));
    EXPECT_CALLS("cudaDeviceSynchronize", 0);
    std::jthread([&] { work.send(tensor); }).join();
    EXPECT_TRUE(is_all(7, tensor));
  }
  start_filling(tensor, 8);
  EXPECT_TRUE(is_all(8, tensor));
}

GPU_TEST(Ordering, AHostTensorWaitsForNothing, stand_in) {
  const auto pool = small_pool();
  cuda::reserve(pool, region_bytes);
  const int calls = cuda_stand_in_calls("");
  hop::Producer<hop::Tensor>(pool, "work").send(counting(pool, {2}));
  EXPECT_EQ(values_of(take_work(pool)), (Values{0, 1}));
  EXPECT_CALLS("", calls);
}

GPU_TEST(Ordering, WhatFailedWorkLeftIsNotSent, stand_in) {
  const auto pool = small_pool();
  cuda::reserve(pool, region_bytes);
  hop::Producer<hop::Tensor> work(pool, "work");
  hop::Tensor tensor = gpu_bytes(pool, region_bytes);
  cuda_stand_in_fail_next_work();
  start_filling(tensor, 7);
  EXPECT_ERROR_SAYING(corrupt, "work on the GPU has failed", work.send(std::move(tensor)));
  EXPECT_ERROR(corrupt, hop::publish(pool, "weights", tensor));
  EXPECT_ERROR(corrupt, tensor.descriptor());
  EXPECT_ERROR(corrupt, cuda::to_host(tensor));
  EXPECT_EQ(work.size(), 0U);
  EXPECT_TRUE(tensor.buffer());
  tensor = {};
  EXPECT_TRUE(cuda::try_allocate(pool, "", hop::DType::uint8, {region_bytes}));
}

}  // namespace

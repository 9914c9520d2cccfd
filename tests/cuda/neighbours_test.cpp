// GPU tensors beside programs and libraries that are built apart from this one.

#include <dlfcn.h>

#include <cstdio>
#include <tensorhop/dlpack.hpp>

#include "gpu.hpp"
#include "library.hpp"

namespace {

GPU_TEST(Forwarding, NeedsNoCudaAtAll, gpu) {
  const auto pool = small_pool();
  cuda::reserve(pool, region_bytes);
  hop::Producer<hop::Tensor> in(pool, "in");
  hop::Consumer<hop::Tensor> out(pool, "out");
  const hop::Tensor tensor = cuda::to_device(counting(pool, {3, 2}));
  in.send(tensor);
  in.close();
  hop::Workers relay(pool, {.command = {RELAY}});
  const hop::Tensor rest = out.receive().value();
  relay.wait();
  EXPECT_EQ(cuda::raw(rest), cuda::raw(tensor) + 8);
  EXPECT_EQ(values_on_gpu(rest), (Values{2, 3, 4, 5}));
}

GPU_TEST(Forwarding, DoesNotStartCudaThoughItIsLinked, gpu) {
  const auto pool = small_pool();
  Child relay = peer(pool, [](const hop::Pool& own) {
    hop::Producer<hop::Tensor>(own, "out").send(take(own, "in").slice(0, 1, 3));
    static_cast<void>(take(own, "in").buffer().handle());
    EXPECT_CALLS("", 0);
    in_child([] { ASSERT_CUDA(cudaDeviceSynchronize()); });
  });
  cuda::reserve(pool, region_bytes);
  hop::Producer<hop::Tensor> in(pool, "in");
  for (int i = 0; i < 2; ++i) in.send(cuda::to_device(counting(pool, {3})));
  relay.join();
  EXPECT_EQ(values_on_gpu(take(pool, "out")), (Values{1, 2}));
}

GPU_TEST(Libraries, OneWithHiddenSymbolsSharesTheProgramsRegions, gpu) {
  const auto pool = small_pool();
  cuda::reserve(pool, region_bytes);
  const hop::Tensor tensor = gpu_bytes(pool, 256);
  const Library& library = *gpu_test_library();
  EXPECT_EQ(library.raw(library.acquire(pool.address(), tensor.descriptor())), cuda::raw(tensor));
}

const Library& sealed_library() {
  void* library = dlopen(SEALED_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return *reinterpret_cast<decltype(&gpu_test_library)>(dlsym(library, "gpu_test_library"))();
}

GPU_TEST(Libraries, ASealedOneUsesTheProgramsTensors, gpu) {
  const auto pool = small_pool();
  cuda::reserve(pool, region_bytes);
  const hop::Tensor tensor = gpu_bytes(pool, 256);
  const Library& library = sealed_library();
  EXPECT_EQ(library.raw(tensor), cuda::raw(tensor));
  EXPECT_EQ(library.raw(library.acquire(pool.address(), tensor.descriptor())), cuda::raw(tensor));
}

GPU_TEST(Libraries, TheProgramUsesAndWaitsForASealedOnesRegion, gpu) {
  const auto pool = small_pool();
  sealed_library().reserve(pool, region_bytes);
  const hop::Tensor tensor = filled(pool, 256, 1);
  start_filling(tensor, 7);
  EXPECT_TRUE(is_all(7, tensor));
}

GPU_TEST(DLPack, ExportsTheReceiversPointerAndDeviceNumber, stand_in) {
  const auto pool = small_pool();
  Child worker = peer(pool, [](const hop::Pool& own) {
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    const hop::Tensor part = take(own, "work").slice(1, 1, 3);
    DLManagedTensor* managed = hop::to_dlpack(part);
    EXPECT_EQ(managed->dl_tensor.device.device_type, kDLCUDA);
    EXPECT_EQ(managed->dl_tensor.device.device_id, 0);
    EXPECT_EQ(managed->dl_tensor.data, cuda::raw(part));
    const hop::Tensor back = hop::from_dlpack(own, "back", managed);
    EXPECT_EQ(cuda::raw(back), cuda::raw(part));
    EXPECT_EQ(values_on_gpu(back), (Values{1, 2, 4, 5}));
    DLManagedTensor* earlier = hop::to_dlpack(part);
    hop::publish(own, "shared", part);
    EXPECT_FALSE(hop::from_dlpack(own, "again", earlier).writable());
  });
  cuda::reserve(pool, region_bytes, 1);
  const hop::Tensor before = gpu_bytes(pool, 1000, 1);
  hop::Producer<hop::Tensor> work(pool, "work");
  work.send(cuda::to_device(counting(pool, {2, 3}), 1));
  worker.join();
}

GPU_TEST(DLPack, TheDeleterWaitsForTheBorrowersWork, gpu) {
  const auto pool = small_pool();
  Child worker = peer(pool, [](const hop::Pool& own) {
    DLManagedTensor* managed = hop::to_dlpack(take(own, "work"));
    ASSERT_CUDA(cudaMemsetAsync(managed->dl_tensor.data, 7, 256, slow_stream()));
    managed->deleter(managed);
  });
  cuda::reserve(pool, region_bytes);
  const hop::Tensor tensor = filled(pool, 256, 1);
  hop::Producer<hop::Tensor> work(pool, "work");
  work.send(tensor.share_writable());
  worker.join();
  EXPECT_TRUE(is_all(7, tensor));
}

GPU_TEST(DLPack, RefusesGpuMemoryThatIsForeignOrLost, gpu) {
  const auto pool = small_pool();
  hop::Tensor lost;
  {
    const auto owner = hop::Pool::open(pool.address());
    cuda::reserve(owner, region_bytes);
    DLManagedTensor* managed = hop::to_dlpack(gpu_bytes(owner, 256));
    lost = hop::from_dlpack(pool, "lost", managed->dl_tensor);
    ASSERT_CUDA(cudaMalloc(&managed->dl_tensor.data, 256));
    EXPECT_ERROR_SAYING(invalid_argument, "in no buffer", hop::from_dlpack(pool, "", managed));
  }
  EXPECT_ERROR(peer_lost, hop::to_dlpack(lost));
}

GPU_TEST(Command, ShowsARegionAndWhoHoldsIt, gpu) {
  const auto pool = small_pool();
  cuda::reserve(pool, 4 * mib);
  const hop::Tensor held = gpu_bytes(pool, mib);
  hop::Producer<hop::Tensor> frames(pool, "frames");
  frames.send(gpu_bytes(pool, mib / 2));

  std::string text(1 << 16, '\0');
  FILE* output = popen(("'" COMMAND "' show '" + pool.address() + "'").c_str(), "r");
  ASSERT_NE(output, nullptr);
  text.resize(std::fread(text.data(), 1, text.size(), output));
  EXPECT_EQ(pclose(output), 0);

  cudaDeviceProp gpu{};
  ASSERT_CUDA(cudaGetDeviceProperties(&gpu, 0));
  const auto uuid = std::bit_cast<hop::detail::gpu::Uuid>(gpu.uuid);
  const std::size_t section = text.find(hop::detail::gpu::uuid_text(uuid.data()));
  ASSERT_NE(section, std::string::npos) << text;
  for (const std::string& part :
       Arguments{"pid " + std::to_string(getpid()), "1.5 MiB", "4 MiB", "512 KiB", "frames"}) {
    EXPECT_NE(text.find(part, section), std::string::npos) << part << " is not in:\n" << text;
  }
}

}  // namespace

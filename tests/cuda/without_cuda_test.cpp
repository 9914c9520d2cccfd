// A process that lacks cuda.hpp. The pool knows a region only by its description, so no GPU is
// needed, and this file is built with the library's other tests.

#include "support/tensors.hpp"

namespace {

/// A 4 x 6 tensor, 512 bytes into a region that is said to be on GPU 3.
hop::Tensor described_as_on_gpu(const hop::Pool& pool) {
  using namespace hop::detail;
  Attachment& attachment = attachment_of(pool);
  const Arena arena = add_device_region(attachment, support::mib,
                                        [](DeviceRegion& region) { region.index.store(3); });
  Deadline deadline(attachment.allocate_timeout());
  const hop::Buffer before = allocate_on_device(attachment, arena, 512, deadline, OnTimeout::fail);
  return {"frame",
          hop::DType::int32,
          {4, 6},
          allocate_on_device(attachment, arena, 96, deadline, OnTimeout::fail)};
}

TEST(WithoutCuda, ReceivesSlicesAndForwardsAGpuTensor) {
  const auto pool = support::small_pool();
  const std::string address = pool.address();
  hop::Producer<hop::Tensor> in(pool, "in");
  hop::Consumer<hop::Tensor> out(pool, "out");
  hop::Tensor tensor = described_as_on_gpu(pool);
  const hop::Handle handle = tensor.buffer().handle();
  in.send(std::move(tensor));

  support::in_child([&] {
    const auto own = hop::Pool::open(address);
    const hop::Tensor frame = hop::Consumer<hop::Tensor>(own, "in").receive().value();
    EXPECT_EQ(frame.device(), (hop::Device{hop::Device::cuda, 3}));
    hop::Producer<hop::Tensor>(own, "out").send(frame.slice(0, 1, 3).transpose(0, 1));
  });

  const hop::TensorDescriptor part = out.receive().value().descriptor();
  EXPECT_EQ(handle.offset, 512U);
  EXPECT_EQ(
      part,
      (hop::TensorDescriptor{
          "frame", {6, 2}, hop::DType::int32, handle, {1, 6}, 24, {hop::Device::cuda, 3}, false}));
  EXPECT_ERROR(stale_handle, pool.acquire(handle));
}

TEST(WithoutCuda, RefusesToReadAGpuTensor) {
  const auto pool = support::small_pool();
  const hop::Tensor tensor = described_as_on_gpu(pool);
  EXPECT_EQ(tensor.raw(), nullptr);
  EXPECT_ERROR_SAYING(invalid_argument, "cuda::to_host()", tensor.data<std::int32_t>());
  EXPECT_ERROR_SAYING(invalid_argument, "on a GPU", tensor.at<std::int32_t>(0, 0));
  EXPECT_ERROR_SAYING(invalid_argument, "on a GPU", tensor.transpose(0, 1).contiguous());
  EXPECT_TRUE(support::is_empty(pool));
}

}  // namespace

#include <array>
#include <tensorhop/dlpack.hpp>

#include "dlpack/foreign.hpp"

namespace {

using namespace support;
using hop::DType;

// The adapter only computes with a GPU's addresses, so a driver that makes them up will do.
namespace inner = hop::detail;
constexpr std::uintptr_t region_start = std::uintptr_t{1} << 44;
constexpr inner::DeviceDriver pretend_driver{
    [](inner::Attachment&, inner::Arena) { return reinterpret_cast<std::byte*>(region_start); },
    [](const inner::Attachment&, inner::Arena) {},
    [](const inner::Attachment&, inner::Arena) noexcept { return 3; }};

struct PretendDriver {
  PretendDriver() { inner::Attachment::link(&pretend_driver); }
  ~PretendDriver() { inner::Attachment::link(nullptr); }
};

/// Two tensors of 64 elements, one after the other in a new region.
std::array<hop::Tensor, 2> on_a_gpu(const hop::Pool& pool) {
  inner::Attachment& attachment = inner::attachment_of(pool);
  const inner::Arena arena = inner::add_device_region(attachment, mib, [](inner::DeviceRegion&) {});
  inner::Deadline deadline(attachment.allocate_timeout());
  std::array<hop::Tensor, 2> tensors;
  for (hop::Tensor& tensor : tensors) {
    tensor = {"t",
              DType::int32,
              {64},
              inner::allocate_on_device(attachment, arena, 256, deadline, inner::OnTimeout::fail)};
  }
  return tensors;
}

TEST(DlpackGpu, AnExportWithoutADriverNamesTheHeaderToInclude) {
  EXPECT_ERROR_SAYING(not_found, "cuda.hpp", hop::to_dlpack(on_a_gpu(small_pool())[0]));
}

TEST(DlpackGpu, ATensorGoesThereAndBackAsAView) {
  const hop::Pool pool = small_pool();
  const PretendDriver driver;
  const hop::Tensor part = on_a_gpu(pool)[1].slice(0, 10, 20);
  DLManagedTensor* managed = hop::to_dlpack(part);
  EXPECT_EQ(managed->dl_tensor.device.device_type, kDLCUDA);
  EXPECT_EQ(managed->dl_tensor.device.device_id, 3);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(managed->dl_tensor.data),
            region_start + part.buffer().handle().offset + 40);
  EXPECT_EQ(managed->dl_tensor.byte_offset, 0U);
  EXPECT_EQ(hop::from_dlpack(pool, "t", managed).descriptor(), part.descriptor());
}

TEST(DlpackGpu, RefusesMemoryThatIsInNoHeldBuffer) {
  const hop::Pool pool = small_pool();
  const PretendDriver driver;
  auto tensors = on_a_gpu(pool);
  const std::uint64_t held = tensors[0].buffer().handle().offset;
  const std::uint64_t released = tensors[1].buffer().handle().offset;
  tensors[1] = {};
  const auto take = [&](std::uint64_t offset, std::int64_t extent, int device) {
    Foreign<DLManagedTensor> foreign(reinterpret_cast<void*>(region_start + offset), {extent});
    foreign.tensor().device = {kDLCUDA, device};
    return hop::from_dlpack(pool, "t", foreign.managed());
  };
  EXPECT_EQ(take(held, 64, 3).descriptor(), tensors[0].descriptor());
  EXPECT_ERROR_SAYING(invalid_argument, "leaves its buffer", take(held, 65, 3));
  EXPECT_ERROR_SAYING(invalid_argument, "cuda::allocate", take(held, 1, 0));
  EXPECT_ERROR_SAYING(invalid_argument, "cuda::allocate", take(released, 1, 3));
  EXPECT_ERROR_SAYING(invalid_argument, "cuda::allocate", take(mib, 1, 3));
}

}  // namespace

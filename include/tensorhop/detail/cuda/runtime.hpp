#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <tensorhop/detail/basics/fail.hpp>
#include <vector>

/// The CUDA runtime, with its failures turned into errors.
namespace tensorhop::detail::gpu {

/// Whether a call worked. If not, its failure is kept from the user's next `cudaGetLastError`.
inline bool worked(cudaError_t status) noexcept {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

/// Whether the process can do no more on that GPU.
inline bool is_fatal(cudaError_t status) noexcept {
  // These go by number, since the first releases of CUDA 12 have no names for them.
  constexpr std::array newer{226 /* Contained */, 721 /* TensorMemoryLeak */,
                             810 /* MpsClientTerminated */, 911 /* ExternalDevice */};
  constexpr std::array named{
      cudaErrorIllegalAddress,      cudaErrorIllegalInstruction, cudaErrorMisalignedAddress,
      cudaErrorInvalidAddressSpace, cudaErrorInvalidPc,          cudaErrorHardwareStackError,
      cudaErrorLaunchFailure,       cudaErrorLaunchTimeout,      cudaErrorAssert,
      cudaErrorECCUncorrectable};
  return std::ranges::count(named, status) + std::ranges::count(newer, int{status}) != 0;
}

[[noreturn, gnu::cold]] inline void fail_cuda(cudaError_t status, Pieces what) {
  const std::string cause =
      join({join(what), ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), "). "});
  if (is_fatal(status)) {
    fail(Errc::corrupt, {cause, "Earlier work on the GPU has failed. Restart this process, and ",
                         "look for the fault with compute-sanitizer."});
  }
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorSystemDriverMismatch:
      fail(Errc::not_found,
           {cause, "This machine has no NVIDIA driver that runs CUDA ", CUDART_VERSION / 1000,
            ". Install one, and give a container its GPUs (docker run --gpus all)."});
    case cudaErrorNoDevice:
      fail(Errc::not_found, {cause, "Check nvidia-smi and CUDA_VISIBLE_DEVICES."});
    case cudaErrorInitializationError:
      fail(Errc::forked, {cause, "CUDA says this after a fork() from a process that had used it. ",
                          "Fork sooner, or start the process with Workers."});
    case cudaErrorMemoryAllocation:
      fail(Errc::out_of_memory, {cause, "Ask for less, or stop other users of that memory."});
    case cudaErrorHostMemoryAlreadyRegistered:
      fail(Errc::already_exists, {cause, "Call cudaHostUnregister() on what you pinned there."});
    case cudaErrorStreamCaptureUnsupported:
      fail(Errc::incompatible, {cause, "A stream is capturing a graph. Finish the capture first, ",
                                "or order the work yourself and use cuda::NoWait."});
    default:
      fail(Errc::incompatible, {cause, "The GPU must support CUDA IPC, every process needs the ",
                                "same CUDA version, and no stream may be capturing a graph."});
  }
}

inline void check(cudaError_t status, Pieces what) {
  if (!worked(status)) fail_cuda(status, what);
}

/// A program may make contexts of its own, through the driver. The runtime then works in the one
/// that is current, and cannot say which that is.
class TENSORHOP_PER_COPY Contexts {
 public:
  using Context = void*;

  /// Null if this thread has none.
  static Context current() {
    static const auto get = find<Context*>("cuCtxGetCurrent");
    Context context = nullptr;
    return get != nullptr && get(&context) == 0 ? context : nullptr;
  }

  /// For one that `current` has given.
  static void restore(Context context) {
    static const auto set = find<Context>("cuCtxSetCurrent");
    if (set != nullptr) set(context);
  }

 private:
  template <class Argument>
  static auto find(const char* name) -> int (*)(Argument) {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    worked(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr));
#else
    worked(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr));
#endif
    return reinterpret_cast<int (*)(Argument)>(function);
  }
};

/// Waits for the work on the current GPU, which is `device`. `cudaDeviceSynchronize` covers only
/// the current context, so if that is the program's own, it then waits for the primary one too.
inline cudaError_t finish_work(int device) {
  cudaError_t status = cudaDeviceSynchronize();
  const Contexts::Context own = Contexts::current();
  if (status == cudaSuccess) status = cudaSetDevice(device);
  if (own == nullptr || Contexts::current() == own) return status;
  if (status == cudaSuccess) status = cudaDeviceSynchronize();
  Contexts::restore(own);
  return status;
}

/// Makes a device this thread's current one, until the end of the scope.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check(cudaGetDevice(&previous_), {"cannot use GPU ", device});
    if (previous_ == device) return;
    context_ = Contexts::current();
    check(cudaSetDevice(device), {"cannot use GPU ", device});
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (previous_ == device_) return;
    worked(cudaSetDevice(previous_));
    if (context_ != nullptr) Contexts::restore(context_);
  }

 private:
  int device_;
  int previous_ = 0;
  Contexts::Context context_ = nullptr;
};

/// For clean-up, which has nobody to report to.
template <class Call>
void quietly_on(int device, Call call) noexcept {
  try {
    const OnDevice current(device);
    worked(call());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

/// Names a GPU in every process, which its number does not.
using Uuid = std::array<std::byte, sizeof(cudaUUID_t)>;

/// By number. It starts the driver, but makes no context.
inline std::vector<Uuid> visible_devices() {
  int count = 0;
  check(cudaGetDeviceCount(&count), {"cannot use a GPU"});
  std::vector<Uuid> uuids(static_cast<std::size_t>(count));
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), {"cannot identify GPU ", device});
    std::memcpy(&uuids[static_cast<std::size_t>(device)], &properties.uuid, sizeof(Uuid));
  }
  return uuids;
}

/// As nvidia-smi prints it, and CUDA_VISIBLE_DEVICES takes it.
inline std::string uuid_text(const std::byte* uuid) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text = "GPU";
  for (std::size_t i = 0; i < sizeof(Uuid); ++i) {
    const auto value = std::to_integer<std::size_t>(uuid[i]);
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += {digits[value / 16], digits[value % 16]};
  }
  return text;
}

/// Drivers from R580, which brought CUDA 13, refuse so much in one call. Pinning in pieces is no
/// way out, since a copy may not cross from one piece into the next.
inline void check_can_pin(std::uint64_t bytes, const std::string& label) {
  constexpr std::uint64_t limit = std::uint64_t{512} << 30;
  int driver = 0;
  if (bytes < limit || !worked(cudaDriverGetVersion(&driver)) || driver < 13000) return;
  fail(Errc::limit_exceeded, {label, ": cannot pin its ", Size{bytes}, ", since this driver pins ",
                              "less than ", Size{limit}, " at once. Lower PoolOptions::capacity."});
}

/// Returns once the bytes have arrived, which `cudaMemcpy` does not promise.
inline void copy(int device, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const OnDevice current(device);
  cudaError_t status = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread);
  if (status == cudaSuccess) status = cudaStreamSynchronize(cudaStreamPerThread);
  check(status, {"cannot copy ", Size{bytes}, " to or from GPU ", device});
}

}  // namespace tensorhop::detail::gpu

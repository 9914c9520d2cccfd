// A stand-in for libcudart, for tests alone. It has two GPUs without peer access, and holds real
// processes to CUDA's rules:
//
// - The CPU cannot read or write through a device pointer.
// - Asynchronous work runs only when something waits for it, and dies with its process.
// - A wait covers only the current context.
// - A handle opens in other processes only, on its own GPU, and while its maker lives.
// - CUDA_VISIBLE_DEVICES numbers the GPUs, and no call works after a fork.
// - What CUDA leaves undefined or advises against aborts the process.

#include "stand_in.hpp"

#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

constexpr std::size_t gpu_bytes = std::size_t{1} << 30;
constexpr std::size_t block_bytes = std::size_t{2} << 20;

struct Export {
  pid_t pid;
  int descriptor;
  std::int64_t gpu;  // wide, so that a handle has no padding
  ino_t inode;
  std::size_t size;
};

struct Memory {
  Export origin;
  int descriptor;
  char* pointer;  // what the caller gets; no access is allowed
  char* bytes;
  int opens;  // 0 where it was allocated
};

struct Work {
  int gpu;
  std::uintptr_t context;
  cudaStream_t stream;
  std::function<void()> run;
};

struct State {
  std::mutex mutex;
  pid_t pid = 0;  // of the first call
  bool unloaded = false;
  bool next_work_fails = false;
  bool failed = false;
  cudaError_t wait_refusal = cudaSuccess;
  std::vector<int> visible;
  std::list<Memory> memories;
  std::list<Work> queue;
  std::map<const char*, std::size_t> pinned;
  std::map<std::string, int> calls;
  std::uintptr_t streams = 0x100;
  std::atomic<std::uintptr_t> contexts = 1;
};

State& state = *new State;
thread_local int current_device = 0;
// A context is its serial number, which is 1 for a primary one, times 16, plus its device.
thread_local std::uintptr_t current_context = 1;
thread_local cudaError_t last_error = cudaSuccess;

[[noreturn]] void violation(const char* what) {
  static_cast<void>(std::fprintf(stderr, "CUDA stand-in, pid %d: %s\n", getpid(), what));
  std::abort();
}

void initialise() {
  state.pid = getpid();
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  for (const char digit : std::string(list != nullptr ? list : "0,1")) {
    if (digit == ',') continue;
    if (digit != '0' && digit != '1') break;
    state.visible.push_back(digit - '0');
  }
  static_cast<void>(std::atexit([] { state.unloaded = true; }));
}

cudaError_t call(const char* name, const std::function<cudaError_t()>& body) {
  if (state.pid != 0 && state.pid != getpid()) return last_error = cudaErrorInitializationError;
  const std::lock_guard guard(state.mutex);
  if (state.unloaded) violation("a call came after the runtime had shut down");
  if (state.pid == 0) initialise();
  ++state.calls[name];
  ++state.calls[""];
  const cudaError_t status = state.visible.empty() ? cudaErrorNoDevice : body();
  if (status != cudaSuccess) last_error = status;
  return status;
}

bool is_visible(int device) {
  return device >= 0 && static_cast<std::size_t>(device) < state.visible.size();
}
int gpu_of(int device) { return state.visible[static_cast<std::size_t>(device)]; }
int current_gpu() { return gpu_of(current_device); }

Memory* memory_at(const void* pointer) {
  for (Memory& memory : state.memories) {
    if (pointer >= memory.pointer && pointer < memory.pointer + memory.origin.size) return &memory;
  }
  return nullptr;
}

/// Where the bytes behind a host or device pointer are.
char* bytes_at(const void* pointer, std::size_t count) {
  const Memory* memory = memory_at(pointer);
  if (memory == nullptr) return static_cast<char*>(const_cast<void*>(pointer));
  const auto offset = static_cast<std::size_t>(static_cast<const char*>(pointer) - memory->pointer);
  if (count > memory->origin.size - offset) violation("work overruns its allocation");
  return memory->bytes + offset;
}

bool is_pinned(const void* pointer) {
  for (const auto& [start, size] : state.pinned) {
    if (pointer >= start && pointer < start + size) return true;
  }
  return false;
}
bool is_pageable(const void* pointer) { return !memory_at(pointer) && !is_pinned(pointer); }

void* map(const Export& origin, int descriptor, int opens) {
  void* pointer = mmap(nullptr, origin.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  void* bytes = mmap(nullptr, origin.size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (pointer == MAP_FAILED || bytes == MAP_FAILED) violation("cannot map memory");
  state.memories.push_back(
      {origin, descriptor, static_cast<char*>(pointer), static_cast<char*>(bytes), opens});
  return pointer;
}

/// The pointer's range stays reserved, so that work which comes too late crashes.
cudaError_t unmap(const Memory* memory) {
  munmap(memory->bytes, memory->origin.size);
  close(memory->descriptor);
  state.memories.remove_if([&](const Memory& each) { return &each == memory; });
  return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> run) {
  state.queue.push_back({current_gpu(), current_context, stream, std::move(run)});
  return cudaSuccess;
}

/// Runs the current context's work: that of one stream, or all.
cudaError_t finish(const cudaStream_t* stream) {
  state.queue.remove_if([&](const Work& work) {
    if (work.gpu != current_gpu() || work.context != current_context ||
        (stream != nullptr && work.stream != *stream))
      return false;
    state.failed = state.failed || state.next_work_fails;
    if (!state.failed) work.run();
    return true;
  });
  return state.failed ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t copy(void* to, const void* from, std::size_t count, cudaStream_t stream) {
  if (is_pageable(from)) {
    enqueue(stream, [to, staged = std::string(static_cast<const char*>(from), count)] {
      staged.copy(bytes_at(to, staged.size()), staged.size());
    });
  } else {
    enqueue(stream, [=] { std::memcpy(bytes_at(to, count), bytes_at(from, count), count); });
  }
  return is_pageable(to) ? finish(&stream) : cudaSuccess;
}

int get_context(std::uintptr_t* context) {
  *context = current_context * 16 + static_cast<std::uintptr_t>(current_device);
  return 0;
}

int set_context(std::uintptr_t context) {
  current_context = context / 16;
  current_device = static_cast<int>(context % 16);
  return 0;
}

int create_context(std::uintptr_t* context, void* /*affinities*/, int /*count*/, unsigned /*flags*/,
                   int device) {
  return set_context(*context = ++state.contexts * 16 + static_cast<std::uintptr_t>(device));
}

}  // namespace

extern "C" {

int cuda_stand_in_calls(const char* name) {
  const std::lock_guard guard(state.mutex);
  return state.calls[name];
}

bool cuda_stand_in_is_pinned(const void* pointer) {
  const std::lock_guard guard(state.mutex);
  return is_pinned(pointer);
}

void cuda_stand_in_fail_next_work() {
  const std::lock_guard guard(state.mutex);
  state.next_work_fails = true;
}

void cuda_stand_in_refuse_waits(int error) {
  const std::lock_guard guard(state.mutex);
  state.wait_refusal = static_cast<cudaError_t>(error);
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 13000;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  const std::map<std::string, void*> functions{
      {"cuCtxGetCurrent", reinterpret_cast<void*>(get_context)},
      {"cuCtxSetCurrent", reinterpret_cast<void*>(set_context)},
      {"cuCtxCreate", reinterpret_cast<void*>(create_context)}};
  *function = functions.at(name);
  return cudaSuccess;
}

const char* cudaGetErrorName(cudaError_t /*error*/) { return "stand-in"; }

const char* cudaGetErrorString(cudaError_t error) {
  thread_local std::string text;
  return (text = "CUDA error " + std::to_string(error)).c_str();
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, [&] {
    *count = static_cast<int>(state.visible.size());
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call("cudaGetDeviceProperties", [&] {
    if (!is_visible(device)) return cudaErrorInvalidDevice;
    *properties = {};
    std::strcpy(properties->name, "stand-in");
    std::memset(&properties->uuid, 0xa0 + gpu_of(device), sizeof properties->uuid);
    return cudaSuccess;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return call(__func__, [&] {
    *device = current_device;
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&] {
    if (!is_visible(device)) return cudaErrorInvalidDevice;
    current_device = device;
    current_context = 1;
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** pointer, std::size_t size) {
  return call(__func__, [&] {
    if (size > gpu_bytes) return cudaErrorMemoryAllocation;
    const int descriptor = memfd_create("gpu", MFD_CLOEXEC);
    struct stat file {};
    if (ftruncate(descriptor, static_cast<off_t>(size)) != 0 || fstat(descriptor, &file) != 0) {
      return cudaErrorMemoryAllocation;
    }
    *pointer = map({getpid(), descriptor, current_gpu(), file.st_ino, size}, descriptor, 0);
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* pointer) {
  return call(__func__, [&] {
    const Memory* memory = memory_at(pointer);
    if (!memory || memory->pointer != pointer || memory->opens != 0) return cudaErrorInvalidValue;
    if (flock(memory->descriptor, LOCK_EX | LOCK_NB) != 0) {
      violation("memory was freed while another process had it open");
    }
    finish(nullptr);
    return unmap(memory);
  });
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return call(__func__, [&] {
    const Memory* memory = memory_at(pointer);
    if (!memory || memory->pointer != pointer || memory->opens != 0) return cudaErrorInvalidValue;
    if (memory->origin.size % block_bytes != 0) violation("a handle would share its neighbours");
    *handle = {};
    std::memcpy(handle, &memory->origin, sizeof(Export));
    return cudaSuccess;
  });
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags) {
  return call(__func__, [&] {
    Export origin{};
    std::memcpy(&origin, &handle, sizeof origin);
    if (flags != cudaIpcMemLazyEnablePeerAccess) return cudaErrorInvalidValue;
    if (origin.pid == getpid()) return cudaErrorDeviceUninitialized;
    if (origin.gpu != current_gpu()) return cudaErrorPeerAccessUnsupported;
    for (Memory& memory : state.memories) {
      if (memory.origin.inode != origin.inode) continue;
      ++memory.opens;
      *pointer = memory.pointer;
      return cudaSuccess;
    }
    const std::string path =
        "/proc/" + std::to_string(origin.pid) + "/fd/" + std::to_string(origin.descriptor);
    const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
    struct stat file {};
    if (fstat(descriptor, &file) != 0 || file.st_ino != origin.inode ||
        flock(descriptor, LOCK_SH | LOCK_NB) != 0) {
      close(descriptor);
      return cudaErrorInvalidResourceHandle;
    }
    *pointer = map(origin, descriptor, 1);
    return cudaSuccess;
  });
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  return call(__func__, [&] {
    Memory* memory = memory_at(pointer);
    if (!memory || memory->pointer != pointer || memory->opens == 0) return cudaErrorInvalidValue;
    if (memory->origin.gpu != current_gpu()) violation("a handle was closed on another GPU");
    return --memory->opens == 0 ? unmap(memory) : cudaSuccess;
  });
}

cudaError_t cudaHostRegister(void* pointer, std::size_t size, unsigned /*flags*/) {
  return call(__func__, [&] {
    const bool added = state.pinned.emplace(static_cast<const char*>(pointer), size).second;
    return added ? cudaSuccess : cudaErrorHostMemoryAlreadyRegistered;
  });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return call(__func__, [&] {
    if (state.pinned.erase(static_cast<const char*>(pointer)) == 0) {
      return cudaErrorHostMemoryNotRegistered;
    }
    unsigned char resident = 0;
    if (mincore(pointer, 1, &resident) != 0) violation("pinned memory was unmapped");
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return call(__func__, [&] {
    *stream = reinterpret_cast<cudaStream_t>(++state.streams);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call(__func__, [&] { return finish(&stream); });
}

cudaError_t cudaDeviceSynchronize() {
  return call(__func__, [] {
    return state.wait_refusal != cudaSuccess ? state.wait_refusal : finish(nullptr);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return call(__func__, [&] { return enqueue(stream, [=] { function(argument); }); });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, std::size_t count, cudaStream_t stream) {
  return call(__func__, [&] {
    const Memory* memory = memory_at(pointer);
    if (memory == nullptr || memory->origin.gpu != current_gpu()) return cudaErrorInvalidValue;
    return enqueue(stream, [=] { std::memset(bytes_at(pointer, count), value, count); });
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return call(__func__, [&] { return copy(to, from, count, stream); });
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return call(__func__, [&] {
    if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
    cudaError_t status = cudaSuccess;
    for (std::size_t row = 0; row < height && status == cudaSuccess; ++row) {
      status = copy(static_cast<char*>(to) + row * to_pitch,
                    static_cast<const char*>(from) + row * from_pitch, width, stream);
    }
    return status;
  });
}

}  // extern "C"

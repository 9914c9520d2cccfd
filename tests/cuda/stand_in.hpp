#pragma once

// What the stand-in adds to the CUDA runtime. With the real one, these are null.
extern "C" {

/// How often this process has called a function; for "", any of them.
[[gnu::weak]] int cuda_stand_in_calls(const char* name);
[[gnu::weak]] bool cuda_stand_in_is_pinned(const void* pointer);
/// The next work to run fails for good, as a kernel does that writes out of bounds.
[[gnu::weak]] void cuda_stand_in_fail_next_work();
/// `cudaDeviceSynchronize` gives this error and runs nothing, until this is called with 0.
[[gnu::weak]] void cuda_stand_in_refuse_waits(int error);
}

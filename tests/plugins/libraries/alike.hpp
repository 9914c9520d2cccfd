#pragma once

#include <tensorhop/tensorhop.hpp>

/// What a plug-in does with its own copy of the library.
struct Alike {
  using Call = tensorhop::Call<int, int>;
  using Pool = tensorhop::Pool;
  using Tensor = tensorhop::Tensor;

  Pool (*open)(const std::string& address);
  Tensor (*wrap)(const Pool& pool, const void* data, std::int64_t bytes);
  Call (*accept)(const Pool& pool, const char* service);
  void (*reply)(Call call);
  void (*throw_at)(Call call);
  void (*watch)(const Call& call);
  int (*call)(const Pool& pool, const char* service);
  std::stop_token (*stop_token)();
  const void* (*fork_guard)();
};

extern "C" const Alike* alike();

#pragma once

// The whole library.

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else
#include <tensorhop/batcher.hpp>
#include <tensorhop/broadcast.hpp>
#include <tensorhop/buffer.hpp>
#include <tensorhop/bundle.hpp>
#include <tensorhop/cache.hpp>
#include <tensorhop/channel.hpp>
#include <tensorhop/client.hpp>
#include <tensorhop/dtype.hpp>
#include <tensorhop/error.hpp>
#include <tensorhop/message.hpp>
#include <tensorhop/pool.hpp>
#include <tensorhop/publish.hpp>
#include <tensorhop/server.hpp>
#include <tensorhop/shape.hpp>
#include <tensorhop/tensor.hpp>
#include <tensorhop/version.hpp>
#include <tensorhop/wait.hpp>
#include <tensorhop/wait_set.hpp>
#include <tensorhop/workers.hpp>
#endif

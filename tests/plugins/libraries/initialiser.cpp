// The loader holds its lock while this waits for another thread to make and drop a bundle.

#include <tensorhop/bundle.hpp>
#include <thread>

namespace {

const std::size_t counted = [] {
  std::size_t count = 0;
  std::thread([&] { count = tensorhop::Bundle{tensorhop::Tensor()}.size(); }).join();
  return count;
}();

}  // namespace

extern "C" [[gnu::visibility("default")]] std::size_t tensors_at_load() { return counted; }

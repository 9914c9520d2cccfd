// Misuse that must not compile. Each MISUSE_ macro swaps one correct line for a wrong one, and with
// none of them the file compiles.

#include <chrono>
#include <string>
#include <string_view>
#include <tensorhop/tensorhop.hpp>
#include <tuple>
#include <vector>

namespace hop = tensorhop;

struct Sample {
  int index{};
#ifdef MISUSE_POINTER_FIELD
  float* score{};
#else
  float score{};
#endif

#ifndef MISUSE_NO_FIELDS
  static auto fields(auto& self) { return std::tie(self.index, self.score); }
#endif
};

void use(const hop::Pool& pool, const hop::Tensor& tensor) {
  const hop::Producer<std::vector<Sample>> samples(pool, "samples");

#ifdef MISUSE_POINTER
  const hop::Producer<float*> numbers(pool, "numbers");
#else
  const hop::Producer<float> numbers(pool, "numbers");
#endif

#ifdef MISUSE_STRING_VIEW
  hop::Consumer<std::string_view> lines(pool, "lines");
#else
  hop::Consumer<std::string> lines(pool, "lines");
#endif

#ifdef MISUSE_POINTER_ELEMENT
  const hop::Consumer<std::vector<hop::Tensor*>> lists(pool, "lists");
#else
  const hop::Consumer<std::vector<hop::Tensor>> lists(pool, "lists");
#endif

#ifdef MISUSE_PUBLISH
  hop::publish(pool, "weights", &tensor);
#else
  hop::publish(pool, "weights", tensor);
#endif

#ifdef MISUSE_ELEMENT
  std::ignore = tensor.data<std::string>();
#else
  std::ignore = tensor.data<float>();
#endif

#ifdef MISUSE_FLOAT_INDEX
  tensor.at<float>(0.5) = 1;
#else
  tensor.at<float>(0) = 1;
#endif

#ifdef MISUSE_BARE_TIMEOUT
  std::ignore = lines.try_receive(100);
#else
  std::ignore = lines.try_receive(std::chrono::milliseconds(100));
#endif
}

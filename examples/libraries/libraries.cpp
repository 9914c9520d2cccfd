// One tensor's bytes as OpenCV, Eigen and libtorch see them. Each prints what it finds.

#include <ATen/DLConvertor.h>

#include <Eigen/Core>
#include <iostream>
#include <opencv2/core.hpp>
#include <tensorhop/dlpack.hpp>
#include <tensorhop/tensorhop.hpp>

namespace hop = tensorhop;

namespace {

void with_opencv(const hop::Pool& pool) {
  const hop::Tensor frame(pool, "frame", hop::DType::uint8, {480, 640, 3});
  cv::Mat image(480, 640, CV_8UC3, frame.data<std::uint8_t>().data());  // `frame` must last
  image = cv::Scalar(10, 20, 30);

  const cv::Mat part = image(cv::Rect(100, 50, 224, 224));
  const hop::Tensor crop = hop::Tensor::from_memory(pool, "crop", hop::DType::uint8, {224, 224, 3},
                                                    part.data, {part.step1(), 3, 1});

  std::cout << crop << " starts at byte " << crop.raw() - frame.raw() << " and ends with "
            << int{crop.at<const std::uint8_t>(223, 223, 2)} << '\n';
}

void with_eigen(const hop::Pool& pool) {
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const hop::Tensor weights(pool, "weights", hop::DType::float32, {2, 3});
  Eigen::Map<Matrix> matrix(weights.data<float>().data(), 2, 3);
  matrix << 1, 2, 3, 4, 5, 6;

  std::cout << weights << " has " << weights.at<const float>(1, 0) << " in its second row\n";
}

void with_libtorch(const hop::Pool& pool) {
  const hop::Tensor input(pool, "input", hop::DType::float32, {2, 3});
  const at::Tensor shared = at::fromDLPack(hop::to_dlpack(input));  // keeps the bytes itself
  shared.fill_(2);
  const hop::Tensor output = hop::from_dlpack(pool, "output", at::toDLPack(shared.sum(1)));

  std::cout << input << " of " << input.at<const float>(1, 2) << "s sums to " << output << " of "
            << output.at<const float>(0) << "s\n";
}

}  // namespace

int main() try {
  const auto pool = hop::Pool::create();
  with_opencv(pool);
  with_eigen(pool);
  with_libtorch(pool);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// The second model of an ensemble. It asks the host's detector for boxes, and adds their areas.

#include <string>
#include <tensorhop/tensorhop.hpp>
namespace hop = tensorhop;

hop::Tensor areas_of(const hop::Pool& pool, const hop::Tensor& boxes) {
  hop::Tensor areas(pool, "areas", hop::DType::float32, {boxes.shape()[0]});
  for (std::size_t box = 0; box < areas.size(); ++box) {
    areas.at<float>(box) = boxes.at<const float>(box, 2) * boxes.at<const float>(box, 3);
  }
  return areas;
}

int main() {
  auto pool = hop::Pool::inherit();
  hop::Client<std::string, hop::Tensor> detector(pool, "detect");
  hop::Server<std::string, hop::Bundle> server(pool, "measure");
  server.serve([&](const std::string& picture) {
    hop::Tensor boxes = detector.call(picture);        // if this throws, our caller gets the error
    return hop::Bundle{boxes, areas_of(pool, boxes)};  // `boxes` goes on as it is, uncopied
  });
}

// The C++ side of the Python tests.
//   peer channel           a worker: checks and reverses each tensor of "down", and sends it "up"
//   peer service           a worker: does the same to the bundles of service "reverse"
//   peer inspect           a worker: replies with how C++ sees each tensor, and a row-major copy
//   peer gpu               a worker: sends a GPU tensor "up", and expects rows of it "down"
//   peer host COMMAND...   a host: sends every dtype to COMMAND both ways, and checks what returns
#include <algorithm>
#include <complex>
#include <iostream>
#include <sstream>
#include <tensorhop/tensorhop.hpp>

namespace hop = tensorhop;
using hop::DType;

namespace {

std::string text_of(const auto& value) { return (std::ostringstream() << value).str(); }

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}

template <class T>
hop::Tensor filled(const hop::Pool& pool, DType dtype, std::array<T, 3> values) {
  hop::Tensor tensor(pool, text_of(dtype), dtype, {3});
  std::memcpy(tensor.raw(), values.data(), sizeof values);
  return tensor;
}

/// 1, 2 and 4, as nearly as the dtype allows.
hop::Tensor sample(const hop::Pool& pool, DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return filled<bool>(pool, dtype, {true, true, false});
    case DType::float8_e4m3fn:
      return filled<std::uint8_t>(pool, dtype, {0x38, 0x40, 0x48});
    case DType::float8_e5m2:
      return filled<std::uint8_t>(pool, dtype, {0x3c, 0x40, 0x44});
    case DType::float16:
      return filled<std::uint16_t>(pool, dtype, {0x3c00, 0x4000, 0x4400});
    case DType::bfloat16:
      return filled<std::uint16_t>(pool, dtype, {0x3f80, 0x4000, 0x4080});
    case DType::float32:
      return filled<float>(pool, dtype, {1, 2, 4});
    case DType::float64:
      return filled<double>(pool, dtype, {1, 2, 4});
    case DType::complex64:
      return filled<std::complex<float>>(pool, dtype, {{{1, 0}, {0, 2}, {4, 0}}});
    case DType::complex128:
      return filled<std::complex<double>>(pool, dtype, {{{1, 0}, {0, 2}, {4, 0}}});
    case DType::string:
      return hop::Tensor::from_strings(pool, "string", {"", {"a\0", 2}, "\xc3\xa9"});
    default:
      break;
  }
  const std::size_t size = hop::size_of(dtype);
  if (size == 1) return filled<std::uint8_t>(pool, dtype, {1, 2, 4});
  if (size == 2) return filled<std::uint16_t>(pool, dtype, {1, 2, 4});
  if (size == 4) return filled<std::uint32_t>(pool, dtype, {1, 2, 4});
  return filled<std::uint64_t>(pool, dtype, {1, 2, 4});
}

/// Strings stay as they are, since Python cannot write to them.
void reverse(const hop::Tensor& tensor) {
  const std::size_t size = hop::size_of(tensor.dtype());
  if (tensor.dtype() == DType::string) return;
  std::swap_ranges(tensor.raw(), tensor.raw() + size, tensor.raw() + 2 * size);
}

void require_sample(const hop::Pool& pool, const hop::Tensor& tensor) {
  const hop::Tensor expected = sample(pool, tensor.dtype());
  require(text_of(tensor) == text_of(expected), text_of(tensor) + " is not " + text_of(expected));
  bool same = std::memcmp(tensor.raw(), expected.raw(), expected.nbytes()) == 0;
  for (std::size_t index = 0; tensor.dtype() == DType::string && index < 3; ++index) {
    same = same && tensor.string_at(index) == expected.string_at(index);
  }
  require(same, text_of(tensor) + " has the wrong elements");
}

void host(std::vector<std::string> command) {
  const auto pool = hop::Pool::create();
  hop::Producer<hop::Tensor> down(pool, "down");
  hop::Consumer<hop::Tensor> up(pool, "up");
  const hop::Client<hop::Bundle, hop::Bundle> client(pool, "reverse");
  hop::Workers workers(pool, {.command = std::move(command)});
  const auto check = [&](const hop::Tensor& back, const hop::Tensor& sent) {
    require(back.raw() == sent.raw(), text_of(sent) + " came back at another address");
    reverse(back);
    require_sample(pool, back);
    require(back.dtype() == sent.dtype(), text_of(sent) + " came back as " + text_of(back));
  };
  hop::Bundle all;
  for (int code = 0; code <= static_cast<int>(DType::string); ++code) {
    const hop::Tensor tensor = sample(pool, static_cast<DType>(code));
    down.send(tensor.share_writable());
    check(up.receive().value(), tensor);
    all.add(tensor);
  }
  down.close();
  const hop::Bundle back = client.call(all);
  for (const hop::Tensor& tensor : all) check(back.at(tensor.name()), tensor);
  std::cout << back.size() << " dtypes\n";
  try {
    client.call({});
  } catch (const hop::Error& error) {
    std::cout << error.code().message() << ": " << error.what() << '\n';
  }
}

/// The pool keeps only offsets for a GPU, so this needs none.
void send_gpu_tensor(const hop::Pool& pool) {
  using namespace hop::detail;
  Attachment& attachment = attachment_of(pool);
  const Arena arena =
      add_device_region(attachment, 1 << 20, [](DeviceRegion& region) { region.index.store(3); });
  Deadline never = Deadline::never();
  const hop::Tensor tensor("frame", DType::int32, {4, 6},
                           allocate_on_device(attachment, arena, 96, never, OnTimeout::fail));
  hop::Producer<hop::Tensor> up(pool, "up");
  up.send(tensor);
  const hop::Tensor back = hop::Consumer<hop::Tensor>(pool, "down").receive().value();
  require(back.descriptor() == tensor.slice(0, 1, 3).descriptor(), "it is not the same rows");
  up.close();
}

void work(const hop::Pool& pool, std::string_view mode) {
  if (mode == "gpu") return send_gpu_tensor(pool);
  if (mode == "channel") {
    hop::Consumer<hop::Tensor> down(pool, "down");
    hop::Producer<hop::Tensor> up(pool, "up");
    while (auto tensor = down.receive()) {
      require_sample(pool, *tensor);
      reverse(*tensor);
      up.send(*std::move(tensor));
    }
    return up.close();
  }
  hop::Server<hop::Bundle, hop::Bundle> server(pool, mode == "service" ? "reverse" : "inspect");
  server.serve([&](const hop::Bundle& request) {
    if (mode == "inspect") {
      const hop::Tensor& tensor = request.at("x");
      return hop::Bundle{tensor.clone(),
                         hop::Tensor::from_strings(pool, "text", {text_of(tensor)})};
    }
    for (const hop::Tensor& tensor : request) {
      require_sample(pool, tensor);
      reverse(tensor);
    }
    return request;
  });
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view mode = count > 1 ? arguments[1] : "";
  if (mode == "host") {
    host({arguments + 2, arguments + count});
  } else {
    work(hop::Pool::inherit(), mode);
  }
}

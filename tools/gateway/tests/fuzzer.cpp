// Fuzzes both passes of the parser, and the writer, against protobuf's own parser. An input's first
// byte chooses the kind of message and where gRPC would have cut it into slices. From 128 on, it
// chooses HTTP.
#include "fuzz_http.hpp"
#include "protocol/unpack.hpp"
#include "protocol/writer.hpp"

namespace tensorhop::gateway {
namespace {

std::string bytes_of(const Tensor& tensor) {
  if (tensor.dtype() != DType::string) {
    return {reinterpret_cast<const char*>(tensor.raw()), tensor.nbytes()};
  }
  std::string bytes;
  for (std::size_t index = 0; index < tensor.size(); ++index) {
    const auto size = static_cast<std::uint32_t>(tensor.string_at(index).size());
    bytes.append(reinterpret_cast<const char*>(&size), 4).append(tensor.string_at(index));
  }
  return bytes;
}

std::string bytes_of(const inference::InferTensorContents& contents, std::size_t element) {
  std::string bytes;
  const auto add = [&](const auto& values) {
    for (const auto value : values) {
      bytes.append(reinterpret_cast<const char*>(&value), std::min(element, sizeof value));
    }
  };
  add(contents.bool_contents());
  add(contents.int_contents());
  add(contents.int64_contents());
  add(contents.uint_contents());
  add(contents.uint64_contents());
  add(contents.fp32_contents());
  add(contents.fp64_contents());
  for (const std::string& string : contents.bytes_contents()) {
    add(std::array{static_cast<std::uint32_t>(string.size())});
    bytes += string;
  }
  return bytes;
}

template <class Tensors, class Raws>
void compare(const Bundle& ours, const Tensors& theirs, const Raws& raws) {
  require(ours.size() == static_cast<std::size_t>(theirs.size()), "the counts of tensors differ");
  int index = 0;
  for (const Tensor& tensor : ours) {
    const auto& other = theirs[index];
    require(tensor.name() == other.name() && tensor.shape() == Shape(other.shape()) &&
                datatype_of(tensor.dtype(), "").name == other.datatype(),
            "a description differs");
    std::string expected =
        raws.empty() ? bytes_of(other.contents(), size_of(tensor.dtype())) : raws[index];
    if (tensor.dtype() == DType::boolean) {
      for (char& byte : expected) byte = byte != 0 ? 1 : 0;
    }
    require(bytes_of(tensor) == expected, "the elements differ");
    ++index;
  }
}

void try_input(const Pool& pool, std::uint8_t choice, const std::string& bytes) {
  const auto kind = static_cast<MessageKind>(choice % 3);
  const std::size_t step = choice < 3 ? bytes.size() : choice / 3U;
  std::vector<grpc::Slice> slices;
  for (std::size_t at = 0; at < bytes.size(); at += step)
    slices.emplace_back(bytes.substr(at, step));
  grpc::ByteBuffer message(slices.data(), slices.size());
  Outline outline;
  Bundle bundle;
  try {
    Parser::parse(message, kind, outline);
    require(outline.pool_bytes <= 9 * bytes.size(), "a short message asks for much memory");
    bundle = Unpacker::unpack(message, outline, pool).value();
    if (!outline.parameters.empty()) {
      require(!take_out_parameters(bundle).empty(), "parameters do not come out as they went in");
    }
  } catch (const Error& error) {
    require(error.code() == Errc::invalid_argument || error.code() == Errc::limit_exceeded ||
                error.code() == Errc::incompatible,
            error.what());
    return;
  }

  // protobuf also checks fields that the gateway skips, so it may refuse more.
  inference::ModelInferRequest request;
  inference::ModelStreamInferResponse item;
  if (kind == MessageKind::request) {
    if (request.ParseFromString(bytes)) {
      require(outline.model == request.model_name() && outline.id == request.id(), "names differ");
      compare(bundle, request.inputs(), request.raw_input_contents());
    }
  } else if (kind == MessageKind::response ? item.mutable_infer_response()->ParseFromString(bytes)
                                           : item.ParseFromString(bytes)) {
    compare(bundle, item.infer_response().outputs(), item.infer_response().raw_output_contents());
  }

  grpc::ByteBuffer written = Writer(Lender(mib), mib).response({}, bundle, true);
  item = from_buffer<inference::ModelStreamInferResponse>(written);
  compare(bundle, item.infer_response().outputs(), item.infer_response().raw_output_contents());
}

}  // namespace
}  // namespace tensorhop::gateway

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorhop;
  static const Pool pool = Pool::create({.capacity = 16 * gateway::mib});
  static const google::protobuf::LogSilencer quiet;
  if (size == 0) return -1;
  if (data[0] >= 128) return gateway::try_http(data[0] - 128U, {data + 1, data + size}), 0;
  gateway::try_input(pool, data[0], {data + 1, data + size});
  gateway::require(pool.stats().used_bytes == 0, "a buffer is left in the pool");
  return 0;
}

// Both ends of plain gRPC, as protoc generates them from the gateway's .proto, and a client of
// HTTP.
//
//   gateway_bench_peer plain           an echo server, which says where it listens
//   gateway_bench_peer tuned           the same, with the gateway's settings for its process
//   gateway_bench_peer ADDRESS BYTES   a client: for each count that it reads, it makes that many
//                                      calls and prints the mean time of one. ADDRESS may start
//                                      with http://
#include <absl/synchronization/mutex.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/server_builder.h>
#include <malloc.h>

#include <iostream>

#include "frame/machine.hpp"
#include "http/message.hpp"
#include "http/socket.hpp"
#include "inference.grpc.pb.h"
#include "work/payload.hpp"

namespace bench {
namespace {

using inference::GRPCInferenceService;
using inference::ModelInferRequest;
using inference::ModelInferResponse;

class Echo final : public GRPCInferenceService::Service {
  grpc::Status ModelInfer(grpc::ServerContext*, const ModelInferRequest* request,
                          ModelInferResponse* response) override {
    response->set_model_name(request->model_name());
    for (const auto& input : request->inputs()) {
      auto& output = *response->add_outputs();
      output.set_name(input.name());
      output.set_datatype(input.datatype());
      *output.mutable_shape() = input.shape();
    }
    *response->mutable_raw_output_contents() = request->raw_input_contents();
    return grpc::Status::OK;
  }
};

/// Keeps freed memory for the next message, and turns off Abseil's search for deadlocks.
void tune() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
}

void serve_echo() {
  Echo echo;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  const auto server = builder.RegisterService(&echo).BuildAndStart();
  require(server != nullptr, "the echo server cannot listen");
  std::cout << "listening on 127.0.0.1:" << port << std::endl;
  server->Wait();
}

/// `call(payload, stamp)` sends the payload, and returns the echo.
template <class Call>
void time_calls(std::size_t bytes, Call call) {
  std::uint64_t stamp = 0;
  const auto checked = [&](const Payload& payload) {
    const std::string_view echoed = call(payload, ++stamp);
    require(payload.read(echoed.data(), echoed.size()) == stamp, "a reply is another's");
  };
  checked({bytes, true});
  for (double count = 0; std::cin >> count;) {
    const double begin = now();
    for (int made = 0; made < static_cast<int>(count); ++made) checked({bytes, false});
    std::cout << (now() - begin) / count << std::endl;
  }
}

/// Binary tensors both ways, on one connection.
void call_over_http(const std::string& address, std::size_t bytes) {
  using namespace tensorhop::gateway;
  Socket wire(tensorhop::detail::File(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)));
  const auto port = static_cast<std::uint16_t>(std::stoul(address.substr(address.rfind(':') + 1)));
  wire.connect({"127.0.0.1", port}, nullptr, "");
  const std::string json = text(R"({"inputs":[{"name":"x","datatype":"UINT8","shape":[)", bytes,
                                R"(],"parameters":{"binary_data_size":)", bytes,
                                R"(}}],"parameters":{"binary_data_output":true}})");
  const std::string head =
      text("POST /v2/models/model/infer HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: ",
           json.size() + bytes, "\r\n", json_size_key, ": ", json.size(), "\r\n\r\n", json);
  std::string contents(bytes, '\0');
  std::string body;
  Inbox inbox(wire);
  time_calls(bytes, [&](const Payload& payload, std::uint64_t stamp) {
    payload.write(contents.data(), stamp);
    wire.write({head, contents});
    HttpReader<false> in(inbox, INT_MAX);
    in.read_header();
    require(in.header().result_int() == 200, "the gateway refuses a call");
    body.resize(in.length().value());
    in.read(body.data(), body.size());
    return std::string_view(body).substr(std::stoul(std::string(in.field(json_size_key))));
  });
}

void call_over_grpc(const std::string& address, std::size_t bytes) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  GRPCInferenceService::Stub stub(
      grpc::CreateCustomChannel("ipv4:" + address, grpc::InsecureChannelCredentials(), arguments));
  ModelInferRequest request;
  request.set_model_name("model");
  auto& input = *request.add_inputs();
  input.set_name("x");
  input.set_datatype("UINT8");
  input.add_shape(static_cast<std::int64_t>(bytes));
  std::string& contents = *request.add_raw_input_contents();
  contents.resize(bytes);
  ModelInferResponse response;
  time_calls(bytes, [&](const Payload& payload, std::uint64_t stamp) {
    payload.write(contents.data(), stamp);
    grpc::ClientContext context;
    const grpc::Status status = stub.ModelInfer(&context, request, &response);
    if (!status.ok()) throw std::runtime_error(status.error_message());
    require(response.raw_output_contents_size() == 1, "a reply has no tensor");
    return std::string_view(response.raw_output_contents(0));
  });
}

void make_calls(const std::string& address, std::size_t bytes) {
  (address.starts_with("http://") ? call_over_http : call_over_grpc)(address, bytes);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("the benchmarks start this program");
  if (std::string_view(argv[1]) != "plain") bench::tune();
  argc == 3 ? bench::make_calls(argv[1], std::stoul(argv[2])) : bench::serve_echo();
} catch (const std::exception& error) {
  std::cerr << "gateway_bench_peer: " << error.what() << '\n';
  return 1;
}

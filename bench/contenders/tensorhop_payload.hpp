// A payload as a named tensor, and the forms of message that carry one.
#pragma once

#include <string_view>
#include <tensorhop/bundle.hpp>
#include <tuple>

#include "work/payload.hpp"

namespace bench {

namespace hop = tensorhop;

inline hop::Tensor make_tensor(const hop::Pool& pool, const Payload& payload, std::uint64_t stamp) {
  hop::Tensor tensor(pool, "frame", hop::DType::uint8, {payload.bytes});
  payload.write(tensor.data<std::uint8_t>().data(), stamp);
  return tensor;
}

inline std::uint64_t read_tensor(const hop::Tensor& tensor, const Payload& payload) {
  const auto data = tensor.data<const std::uint8_t>();
  return payload.read(data.data(), data.size());
}

struct Moved {
  using Message = hop::Tensor;

  static Message make(const hop::Pool& /*pool*/, auto make_frame) { return make_frame(); }
  static void send(auto& out, auto&& message) {
    out.send(std::forward<decltype(message)>(message));
  }
  static const hop::Tensor& frame_of(const Message& message) { return message; }
};

/// The sender lets go of its tensor only after the send.
struct Shared : Moved {
  static void send(auto& out, const Message& message) { out.send(message); }
};

struct InStruct : Moved {
  struct Message {
    std::int64_t index = 0;
    hop::Tensor frame;

    static auto fields(auto& self) { return std::tie(self.index, self.frame); }
  };

  static Message make(const hop::Pool& /*pool*/, auto make_frame) { return {1, make_frame()}; }
  static const hop::Tensor& frame_of(const Message& message) { return message.frame; }
};

/// Two tensors of 64 bytes go with the payload.
struct InBundle : Moved {
  using Message = hop::Bundle;

  static Message make(const hop::Pool& pool, auto make_frame) {
    Message bundle;
    bundle.add(make_frame());
    bundle.add(hop::Tensor(pool, "boxes", hop::DType::uint8, {64}));
    bundle.add(hop::Tensor(pool, "scores", hop::DType::uint8, {64}));
    return bundle;
  }
  static const hop::Tensor& frame_of(const Message& message) { return *message.begin(); }
};

auto with_form(std::string_view name, auto use) {
  if (name == "struct") return use(InStruct{});
  if (name == "shared") return use(Shared{});
  if (name == "bundle") return use(InBundle{});
  require(name == "tensor", "there is no such form of message");
  return use(Moved{});
}

}  // namespace bench

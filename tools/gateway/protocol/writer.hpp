#pragma once

#include <atomic>
#include <cstring>
#include <memory>
#include <tensorhop/bundle.hpp>
#include <vector>

#include "protocol/datatypes.hpp"
#include "protocol/fields.hpp"

/// Tensors to a message. protobuf or JSON has all but the raw contents, which follow as slices of
/// the pool's own memory. Each such slice holds its buffer until it has been sent.
namespace tensorhop::gateway {

/// Bounds the pool memory that unsent messages hold, so that a peer that does not read cannot fill
/// the pool. Past the bound, tensors are copied out instead.
class Lender {
 public:
  explicit Lender(std::size_t limit) : limit_(limit) {}

  std::optional<grpc::Slice> lend(const Tensor& tensor) const {
    auto loan = std::make_unique<Loan>(tensor.buffer(), lent_);
    if (*lent_ > limit_) return std::nullopt;
    const auto give_back = [](void* ended) { delete static_cast<Loan*>(ended); };
    return grpc::Slice(tensor.raw(), tensor.nbytes(), give_back, loan.release());
  }

 private:
  using Count = std::shared_ptr<std::atomic<std::size_t>>;

  struct Loan {
    Loan(Buffer held, Count count) : buffer(std::move(held)), lent(std::move(count)) {
      *lent += buffer.size();
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { *lent -= buffer.size(); }

    Buffer buffer;
    Count lent;
  };

  std::size_t limit_;
  Count lent_ = std::make_shared<std::atomic<std::size_t>>(0);
};

class Writer {
 public:
  Writer(const Lender& lender, std::size_t max_message)
      : lender_(lender), max_message_(max_message) {}

  grpc::ByteBuffer request(inference::ModelInferRequest head, const Bundle& tensors) && {
    for (const Tensor& tensor : tensors) describe(tensor, *head.add_inputs());
    write(head, 7, tensors);
    return finish();
  }

  grpc::ByteBuffer response(inference::ModelInferResponse head, const Bundle& tensors,
                            bool for_stream) && {
    for (const Tensor& tensor : tensors) describe(tensor, *head.add_outputs());
    write(head, 6, tensors);
    if (for_stream) slices_.insert(slices_.begin(), grpc::Slice(opening(2, size_)));
    return finish();
  }

  // The rest of the public verbs are for a message that has another frame.

  /// Throws `incompatible` for a tensor that the protocol cannot carry.
  static const Datatype& check(const Tensor& tensor) {
    const std::string_view name = tensor.name();
    if (valid_utf8(name) != name) {
      refuse(Errc::incompatible, "the name of tensor \"", name, "\" is not UTF-8. Rename it.");
    }
    if (tensor.raw() == nullptr) {
      refuse(Errc::incompatible, "tensor \"", name, "\" has no bytes in the CPU's memory. ",
             "Copy it from the GPU first.");
    }
    return datatype_of(tensor.dtype(), name);
  }

  void check_size(std::size_t size) const {
    if (size <= max_message_) return;
    refuse(Errc::limit_exceeded, "the message would have at least ", size,
           " bytes, and the gateway's limit is ", max_message_, ". Raise its --max-message.");
  }

  /// It stops counting past the limit.
  [[nodiscard]] std::size_t size_of_contents(const Tensor& tensor) const {
    if (tensor.dtype() != DType::string) return tensor.nbytes();
    std::size_t size = 0;
    for (std::size_t index = 0; index < tensor.size() && size <= max_message_; ++index) {
      size += 4 + tensor.string_at(index).size();
    }
    return size;
  }

  void append(std::string bytes) {
    check_size(size_ += bytes.size());
    copied_ = copied_.empty() ? std::move(bytes) : std::move(copied_) + bytes;
  }

  void append_contents(const Tensor& tensor) {
    check_size(size_ += size_of_contents(tensor));
    tensor.dtype() == DType::string ? write_strings(tensor) : write_numbers(tensor);
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  std::vector<grpc::Slice> slices() && {
    flush();
    return std::move(slices_);
  }

 private:
  /// Less than this is cheaper to copy than to lend.
  static constexpr std::size_t worth_lending = 8192;

  template <class Description>
  static void describe(const Tensor& tensor, Description& description) {
    description.set_datatype(std::string(check(tensor).name));
    description.set_name(std::string(tensor.name()));
    description.mutable_shape()->Add(tensor.shape().begin(), tensor.shape().end());
  }

  /// The tag and length of a field of bytes.
  static std::string opening(std::uint32_t field, std::size_t size) {
    using Out = google::protobuf::io::CodedOutputStream;
    std::array<std::uint8_t, 16> bytes{};
    std::uint8_t* end = Out::WriteTagToArray(field << 3U | 2U, bytes.data());
    return {bytes.data(), Out::WriteVarint64ToArray(size, end)};
  }

  void write(const google::protobuf::MessageLite& head, std::uint32_t field,
             const Bundle& tensors) {
    append(head.SerializeAsString());
    for (const Tensor& tensor : tensors) {
      append(opening(field, size_of_contents(tensor)));
      append_contents(tensor);
    }
    flush();
  }

  void write_strings(const Tensor& tensor) {
    for (std::size_t index = 0; index < tensor.size(); ++index) {
      const std::string_view string = tensor.string_at(index);
      const auto size = static_cast<std::uint32_t>(string.size());
      copy(&size, sizeof size);
      copied_ += string;
    }
  }

  void write_numbers(const Tensor& tensor) {
    if (tensor.size() == 0) return;
    if (!tensor.is_contiguous()) return gather(tensor);
    const auto lent = tensor.nbytes() >= worth_lending ? lender_.lend(tensor) : std::nullopt;
    if (!lent) return copy(tensor.raw(), tensor.nbytes());
    flush();
    slices_.push_back(*lent);
  }

  /// `Tensor::contiguous()` would wait for room in the pool.
  void gather(const Tensor& tensor) {
    const std::size_t start = copied_.size();
    copied_.resize(start + tensor.nbytes());
    detail::Access::inside(tensor).gather(reinterpret_cast<std::byte*>(&copied_[start]));
  }

  void copy(const void* bytes, std::size_t size) {
    copied_.append(static_cast<const char*>(bytes), size);
  }

  void flush() {
    if (copied_.empty()) return;
    auto* owned = new std::string(std::exchange(copied_, {}));
    const auto destroy = [](void* sent) { delete static_cast<std::string*>(sent); };
    slices_.emplace_back(owned->data(), owned->size(), destroy, owned);
  }

  grpc::ByteBuffer finish() { return {slices_.data(), slices_.size()}; }

  const Lender& lender_;
  std::size_t max_message_;
  std::size_t size_ = 0;
  std::string copied_;  // what comes after the slices
  std::vector<grpc::Slice> slices_;
};

inline grpc::ByteBuffer to_buffer(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

inline grpc::ByteBuffer to_buffer(const google::protobuf::MessageLite& message) {
  return to_buffer(message.SerializeAsString());
}

/// For the messages that hold no tensors.
template <class Message>
Message from_buffer(grpc::ByteBuffer& buffer) {
  Message message;
  grpc::ProtoBufferReader reader(&buffer);
  if (!message.ParseFromZeroCopyStream(&reader)) {
    refuse(Errc::invalid_argument, "the message is not a valid ", message.GetTypeName(), ".");
  }
  return message;
}

}  // namespace tensorhop::gateway

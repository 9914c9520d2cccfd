#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <string>

#include "protocol/failure.hpp"

namespace tensorhop::gateway {

enum class WireType : std::uint32_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

struct Field {
  std::uint32_t number = 0;
  WireType type = WireType::varint;
  std::uint64_t value = 0;  ///< a number's bits, or the length of bytes
  int end = 0;              ///< the position after it

  [[nodiscard]] bool is(std::uint32_t wanted, WireType as = WireType::bytes) const {
    return number == wanted && type == as;
  }
};

/// Reads a protobuf message forwards, from the slices in which gRPC received it. Each length is
/// checked against the message around it before anybody acts on it.
class Fields {
 public:
  explicit Fields(grpc::ByteBuffer& message)
      : size_(static_cast<int>(message.Length())), slices_(&message), in_(&slices_) {}

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int position() const { return in_.CurrentPosition(); }

  /// Visits the fields up to `end`. It skips what `visit` leaves unread of a field's bytes.
  template <class Visit>
  void each(int end, Visit visit) {
    while (position() < end) {
      const std::uint32_t tag = in_.ReadTagNoLastTag();
      Field field{tag >> 3U, static_cast<WireType>(tag & 7U)};
      check(field.number != 0);
      field.value = number(field.type == WireType::bytes ? WireType::varint : field.type, end);
      field.end = position();
      if (field.type == WireType::bytes) {
        check(field.value <= static_cast<std::uint64_t>(end - field.end));
        field.end += static_cast<int>(field.value);
      }
      visit(field);
      skip_to(field.end);
    }
  }

  /// Visits the numbers in one occurrence of a repeated field, packed or not.
  template <class Visit>
  void each_number(const Field& field, WireType type, Visit visit) {
    if (field.type == type) visit(field.value);
    if (field.type != WireType::bytes) return;
    while (position() < field.end) visit(number(type, field.end));
  }

  std::uint64_t number(WireType type, int end) {
    std::uint64_t wide = 0;
    std::uint32_t narrow = 0;
    check((type == WireType::varint && in_.ReadVarint64(&wide)) ||
          (type == WireType::fixed64 && in_.ReadLittleEndian64(&wide)) ||
          (type == WireType::fixed32 && in_.ReadLittleEndian32(&narrow)));
    check(position() <= end);
    return wide | narrow;
  }

  std::string string(const Field& field, std::size_t limit, const char* what) {
    check_length(field.value, limit, what);
    std::string bytes(field.value, '\0');
    copy(bytes.data(), bytes.size());
    return bytes;
  }

  void copy(void* to, std::size_t bytes) {
    check(bytes == 0 || in_.ReadRaw(to, static_cast<int>(bytes)));
  }

  void skip_to(int target) { check(in_.Skip(target - position())); }

  void check(bool sound) const {
    if (sound) return;
    refuse(Errc::invalid_argument, "the message is not valid protobuf near byte ", position(),
           ". Build it from the Open Inference Protocol's definitions.");
  }

 private:
  int size_;
  grpc::ProtoBufferReader slices_;
  google::protobuf::io::CodedInputStream in_;
};

}  // namespace tensorhop::gateway

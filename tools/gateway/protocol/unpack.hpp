#pragma once

#include <cstring>
#include <tensorhop/bundle.hpp>

#include "protocol/parser.hpp"
#include "protocol/raw.hpp"

/// The second pass over a message: its elements go from gRPC's slices into the pool.
namespace tensorhop::gateway {

class Unpacker {
 public:
  /// Empty if the pool has no room now. `outline` is what `Parser` made of `message`.
  static std::optional<Bundle> unpack(grpc::ByteBuffer& message, const Outline& outline,
                                      const Pool& pool) {
    Unpacker unpacker(message, pool);
    Bundle bundle;
    std::size_t descriptions = outline.parameter_bytes + outline.options.trace.size();
    for (const TensorOutline& tensor : outline.tensors) {
      unpacker.in_.skip_to(tensor.place.begin);
      auto made = tensor.has_strings() ? unpacker.strings(tensor) : unpacker.numbers(tensor);
      if (!made) return std::nullopt;
      bundle.add(*std::move(made));
      descriptions += tensor.name.size() + 64 + 16 * tensor.shape.size();
    }
    if (!outline.parameters.try_add_to(bundle, pool)) return std::nullopt;
    // Sending a bundle with a long description takes room too, and would wait for it.
    if (descriptions > 256 && !unpacker.has_room(descriptions)) return std::nullopt;
    return bundle;
  }

 private:
  Unpacker(grpc::ByteBuffer& message, const Pool& pool) : in_(message), pool_(pool) {}

  [[nodiscard]] bool has_room(std::size_t bytes) const {
    return pool_.try_allocate(bytes).has_value();
  }

  /// Visits each occurrence of the field that holds the tensor's typed contents.
  template <class Visit>
  void each_run(const TensorOutline& tensor, Visit visit) {
    in_.each(tensor.place.end, [&](const Field& contents) {
      if (!contents.is(5)) return;
      in_.each(contents.end, [&](const Field& run) {
        if (run.number == static_cast<std::uint32_t>(tensor.type->contents)) visit(run);
      });
    });
  }

  std::optional<Tensor> numbers(const TensorOutline& tensor) {
    auto made = Tensor::try_create(pool_, tensor.name, tensor.type->dtype, tensor.shape);
    if (!made) return made;
    if (!tensor.raw) {
      read_typed(tensor, made->raw());
      return made;
    }
    in_.copy(made->raw(), tensor.place.size());
    correct_bools(*made);
    return made;
  }

  void read_typed(const TensorOutline& tensor, std::byte* next) {
    const std::size_t size = size_of(tensor.type->dtype);
    const WireType type = wire_type_of(tensor.type->contents);
    each_run(tensor, [&](const Field& run) {
      if (run.type == WireType::bytes && type != WireType::varint) {
        in_.copy(next, run.value);
        next += run.value;
        return;
      }
      in_.each_number(run, type, [&](std::uint64_t bits) {
        bits = narrowed(tensor, bits);
        std::memcpy(next, &bits, size);
        next += size;
      });
    });
  }

  /// The 8-bit and 16-bit integers travel in fields of 32 bits.
  static std::uint64_t narrowed(const TensorOutline& tensor, std::uint64_t bits) {
    const Contents contents = tensor.type->contents;
    if (contents == Contents::bools) return bits != 0 ? 1 : 0;
    if (contents != Contents::ints && contents != Contents::uints) return bits;
    const bool is_signed = contents == Contents::ints;
    const std::int64_t value = is_signed ? std::int64_t{static_cast<std::int32_t>(bits)}
                                         : std::int64_t{static_cast<std::uint32_t>(bits)};
    const std::int64_t values = std::int64_t{1} << (8 * size_of(tensor.type->dtype));
    const std::int64_t least = is_signed ? -values / 2 : 0;
    if (value < least || value >= least + values) {
      tensor.refuse("which cannot hold ", value, ". Use a wider datatype.");
    }
    return bits;
  }

  /// A string may lie across slices, so the texts are gathered first.
  std::optional<Tensor> strings(const TensorOutline& tensor) {
    if (!has_room(tensor.pool_bytes())) return std::nullopt;
    const auto gathered = std::make_unique_for_overwrite<char[]>(tensor.place.size());
    char* next = gathered.get();
    std::vector<std::string_view> texts;
    if (tensor.raw) {
      in_.copy(next, tensor.place.size());
      texts = split_strings(tensor, {next, tensor.place.size()});
    } else {
      each_run(tensor, [&](const Field& run) {
        if (run.type != WireType::bytes) return;
        in_.copy(next, run.value);
        texts.emplace_back(next, run.value);
        next += run.value;
      });
    }
    return Tensor::from_strings(pool_, tensor.name, texts).reshape(tensor.shape);
  }

  Fields in_;
  const Pool& pool_;
};

}  // namespace tensorhop::gateway

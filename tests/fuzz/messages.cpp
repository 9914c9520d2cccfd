// Garbage in the place of a message, and in the place of a descriptor.

#include "fuzz.hpp"

namespace fuzz {
namespace {

enum class Colour : std::uint8_t { red, green };

/// LocalReferences each kind of message that is not a tensor.
struct Mixed {
  bool flag = true;
  Colour colour = Colour::green;
  std::array<std::int16_t, 2> numbers{1, 2};
  std::vector<float> weights{1, 2, 3};
  std::vector<std::optional<std::string>> labels{"cat", std::nullopt};
  std::pair<hop::Handle, std::monostate> handle;
  hop::TensorDescriptor descriptor{.name = "x", .shape = {2, 3}};
  hop::Buffer buffer;

  static auto fields(auto& self) {
    return std::tie(self.flag, self.colour, self.numbers, self.weights, self.labels, self.handle,
                    self.descriptor, self.buffer);
  }
};

using Message = std::pair<hop::Bundle, std::optional<Mixed>>;

/// A pool with a few buffers, which are held throughout so that inputs can name them.
class Stock {
 public:
  static constexpr std::size_t spill_room = 4096;

  static Stock& instance() {
    static Stock stock;
    return stock;
  }

  [[nodiscard]] const hop::Pool& pool() const { return pool_; }
  [[nodiscard]] detail::Attachment& attachment() const { return detail::attachment_of(pool_); }
  [[nodiscard]] const hop::Buffer& spill() const { return buffers_.back(); }

  [[nodiscard]] std::vector<hop::Tensor> tensors() const {
    const hop::Tensor cube("cube", hop::DType::float32, {2, 3, 4}, buffers_[0]);
    return {cube, cube.transpose(0, 2).slice(1, 1, 3).renamed(std::string(40, 'n')),
            hop::Tensor("scalar", hop::DType::complex128, {}, buffers_[1], 8),
            hop::Tensor("empty", hop::DType::int8, {0, 384}, buffers_[1]), strings_};
  }

  /// Gives `owner` a lease on each buffer. They have the same ids each time.
  void lend(detail::Owner owner) {
    const detail::PoolLock lock(attachment());
    attachment().make_room_for_leases(buffers_.size());
    for (const hop::Buffer& buffer : buffers_) {
      const auto block = static_cast<detail::BlockId>(buffer.handle().record);
      leases_[block] = attachment().leases.add_lease(block, owner);
    }
  }

  /// Takes back what `owner` still has, and checks that no other lease was lost or left over.
  void settle(detail::Owner owner) const {
    attachment().leases.release_all(owner);
    require(pool_.stats().buffers == buffers_.size(), "a buffer was freed or leaked");
    require(attachment().header().further_live.load() == 0, "a lease was leaked");
  }

  [[nodiscard]] detail::LeaseId lease_on(detail::BlockId block) const { return leases_.at(block); }

  /// Makes the last buffer hold exactly these bytes.
  void fill_spill(Bytes bytes) const {
    bytes = bytes.first(std::min(bytes.size(), spill_room));
    std::copy(bytes.begin(), bytes.end(), spill().data());
    attachment().leases.records()[detail::Access::hold(spill())->lease].bytes.store(bytes.size());
    detail::Access::hold(spill())->size = bytes.size();
  }

 private:
  Stock() {
    lend(detail::owner::orphan);  // once, since the first ids come in another order
    settle(detail::owner::orphan);
  }

  hop::Pool pool_ = hop::Pool::create({.capacity = 1 << 20});
  hop::Tensor strings_ = hop::Tensor::from_strings(pool_, "strings", {"a", "", "three"});
  std::vector<hop::Buffer> buffers_{pool_.allocate(96), pool_.allocate(1000), strings_.buffer(),
                                    pool_.allocate(spill_room)};
  std::map<detail::BlockId, detail::LeaseId> leases_;
};

constexpr detail::Owner position = detail::owner::position(detail::owner::anchored(0, 1), 0);

/// The input's first byte. The rest is a parcel, unless it is `spilled`: then a parcel of
/// `stand_in_bytes` comes first, and the rest goes into a block.
enum Route : std::uint8_t { direct, spilled, published, dense, routes };
constexpr std::size_t stand_in_bytes = sizeof(detail::ParcelHead) + sizeof(detail::ParcelRef);

/// The short cut for one tensor, which takes a block's first lease. The block is the same each
/// time.
void receive_dense(const Stock& stock, Bytes input) {
  detail::Deadline deadline = detail::Deadline::never();
  const detail::BlockId block =
      detail::allocate_block(stock.attachment(), 96, deadline, detail::OnTimeout::fail);
  stock.attachment().leases.owner_of(block).store(position);
  const auto slot = take<std::array<std::byte, detail::Slot::room>>(input);
  hop::Tensor tensor;
  if (!detail::take_dense(stock.attachment(), slot.data(), position,
                          detail::Access::inside(tensor))) {
    detail::Incoming in(stock.attachment());
    in.take(slot.data(), slot.size(), position);
    detail::decode(in, tensor);
  }
  inspect(tensor);
}

void receive(Stock& stock, Bytes input) {
  const int route = take<std::uint8_t>(input) % routes;
  if (route == dense) return receive_dense(stock, input);
  detail::Incoming in(stock.attachment());
  if (route == published) {
    stock.fill_spill(input);
    const detail::PoolLock lock(stock.attachment());
    in.borrow(stock.spill(), 0);
  } else {
    stock.fill_spill(input.subspan(route == spilled ? std::min(stand_in_bytes, input.size()) : 0));
    const auto place = take<std::array<std::byte, detail::CallRecord::room>>(input);
    in.take(place.data(), place.size(), position);
  }
  Message message;
  detail::decode(in, message);
  for (const hop::Tensor& tensor : message.first) inspect(tensor);
  if (message.second) inspect(message.second->buffer);
}

bool run_message(Bytes input) {
  Stock& stock = Stock::instance();
  stock.lend(position);
  bool accepted = true;
  try {
    receive(stock, input);
  } catch (const hop::Error& error) {
    require_one_of(error, {hop::Errc::corrupt});
    accepted = false;
  }
  stock.settle(position);
  return accepted;
}

Seed seed_for(Stock& stock, const Message& message, Route route) {
  detail::Outgoing out(stock.attachment(), "seed");
  detail::Codec<Message>::encode(out, message);
  Seed parcel(out.size());
  const std::size_t refs = out.buffers();
  out.write_body(parcel.data());
  if (const detail::PoolLock lock{stock.attachment()}) out.write_lasting(parcel.data(), position);
  stock.settle(position);
  stock.lend(position);
  stock.settle(position);
  for (std::size_t index = 0; route != published && index < refs; ++index) {
    std::byte* at = &parcel[sizeof(detail::ParcelHead) + index * sizeof(detail::ParcelRef)];
    Bytes block(at, sizeof(detail::BlockId));
    const detail::LeaseId lease = stock.lease_on(take<detail::BlockId>(block));
    std::memcpy(at, &lease, sizeof lease);
  }

  Seed seed{std::byte{route}};
  if (route == spilled) {
    const hop::Handle spill = stock.spill().handle();
    append(seed, detail::ParcelHead{1, 1, stand_in_bytes});
    append(seed,
           detail::ParcelRef{stock.lease_on(static_cast<detail::BlockId>(spill.record)),
                             static_cast<std::uint32_t>(spill.offset / detail::unit),
                             std::uint64_t{1} << detail::ParcelRef::size_bits | parcel.size()});
  }
  seed.insert(seed.end(), parcel.begin(), parcel.end());
  return seed;
}

std::vector<Seed> message_seeds() {
  Stock& stock = Stock::instance();
  std::vector<Seed> seeds;
  hop::Bundle all;
  for (const hop::Tensor& tensor : stock.tensors()) {
    all.add(tensor);
    seeds.push_back(seed_for(stock, {{tensor}, std::nullopt}, direct));
  }
  Mixed mixed;
  mixed.buffer = all.at("cube").buffer();
  seeds.push_back(seed_for(stock, {{hop::Tensor()}, mixed}, direct));
  seeds.push_back(seed_for(stock, {all, mixed}, spilled));
  seeds.push_back(seed_for(stock, {all, mixed}, published));

  hop::Tensor tensor(stock.pool(), "dense", hop::DType::float32, {2, 3, 4});
  Seed& seed = seeds.emplace_back(1 + detail::Slot::room, std::byte{});
  seed[0] = std::byte{dense};
  detail::DenseOutgoing out(stock.attachment(), detail::Access::inside(tensor));
  out.write(&seed[1], position);
  out.sent();
  stock.settle(position);
  return seeds;
}

/// The input is an encoded descriptor, with its pool's id XORed so that 0 is the right one.
bool run_descriptor(Bytes input) {
  const Stock& stock = Stock::instance();
  Seed parcel;
  input = input.first(std::min<std::size_t>(input.size(), 500));
  append(parcel, detail::ParcelHead{
                     0, 0, static_cast<std::uint32_t>(sizeof(detail::ParcelHead) + input.size())});
  parcel.insert(parcel.end(), input.begin(), input.end());
  bool accepted = true;
  try {
    detail::Incoming in(stock.attachment());
    in.take(parcel.data(), parcel.size(), position);
    hop::TensorDescriptor descriptor;
    detail::Codec<hop::TensorDescriptor>::decode(in, descriptor);
    descriptor.handle.pool ^= stock.attachment().region.identity().id;
    inspect(hop::Tensor(stock.pool(), descriptor));
  } catch (const hop::Error& error) {
    require_one_of(error, {hop::Errc::corrupt, hop::Errc::invalid_argument,
                           hop::Errc::limit_exceeded, hop::Errc::stale_handle});
    accepted = false;
  }
  stock.settle(position);
  return accepted;
}

std::vector<Seed> descriptor_seeds() {
  const Stock& stock = Stock::instance();
  std::vector<Seed> seeds;
  for (const hop::Tensor& tensor : stock.tensors()) {
    hop::TensorDescriptor descriptor = tensor.descriptor();
    descriptor.handle.pool = 0;
    detail::Outgoing out(stock.attachment(), "seed");
    detail::Codec<hop::TensorDescriptor>::encode(out, descriptor);
    Seed parcel(out.size());
    out.write_body(parcel.data());
    seeds.emplace_back(parcel.begin() + sizeof(detail::ParcelHead), parcel.end());
  }
  return seeds;
}

}  // namespace

Target messages_target() { return {"messages", run_message, message_seeds}; }
Target descriptors_target() { return {"descriptors", run_descriptor, descriptor_seeds}; }

}  // namespace fuzz

// Garbage in the place of a message, and in the place of a descriptor.

#include <map>

#include "fuzz.hpp"

namespace fuzz {
namespace {

enum class Colour : std::uint8_t { red, green };

/// Holds each kind of message that is not a tensor.
struct Mixed {
  bool flag = true;
  Colour colour = Colour::green;
  std::array<std::int16_t, 2> numbers{1, 2};
  std::vector<float> weights{1, 2, 3};
  std::vector<std::optional<std::string>> labels{"cat", std::nullopt};
  std::pair<hop::Handle, std::monostate> handle;
  hop::TensorDescriptor descriptor{.name = "x", .shape = {2, 3}};
  hop::Buffer buffer;
  std::map<std::int8_t, std::variant<bool, std::chrono::seconds, hop::Buffer>> choices{
      {1, true}, {2, std::chrono::seconds(2)}};

  static auto fields(auto& self) {
    return std::tie(self.flag, self.colour, self.numbers, self.weights, self.labels, self.handle,
                    self.descriptor, self.buffer, self.choices);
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

  /// Gives `owner` a side lease and a further one on each buffer. A side lease has the same id each
  /// time, and it is the one that sharing the buffer would give.
  void lend(detail::Owner owner) const {
    const detail::PoolLock lock(attachment());
    attachment().make_room_for_leases(buffers_.size());
    for (const hop::Buffer& buffer : buffers_) {
      const detail::BlockId block = detail::Access::hold(buffer)->lease;
      require(attachment().leases.try_share(block, owner) != 0, "a block has no side lease left");
      attachment().leases.add_lease(block, owner);
    }
  }

  /// Takes back what `owner` still has, and checks that no other lease was lost or left over.
  void settle(detail::Owner owner) const {
    attachment().leases.release_all(owner);
    require(pool_.stats().buffers == buffers_.size(), "a buffer was freed or leaked");
    std::size_t leases = 0;
    attachment().leases.for_each_lease([&](detail::LeaseId, detail::Owner) { ++leases; });
    require(leases == buffers_.size(), "a lease was leaked");
  }

  /// Makes the last buffer hold exactly these bytes.
  void fill_spill(Bytes bytes) const {
    bytes = bytes.first(std::min(bytes.size(), spill_room));
    std::copy(bytes.begin(), bytes.end(), spill().data());
    attachment().leases.records()[detail::Access::hold(spill())->lease].bytes.store(bytes.size());
    detail::Access::hold(spill())->size = bytes.size();
  }

 private:
  hop::Pool pool_ = hop::Pool::create({.capacity = 1 << 20});
  hop::Tensor strings_ = hop::Tensor::from_strings(pool_, "strings", {"a", "", "three"});
  std::vector<hop::Buffer> buffers_{pool_.allocate(96), pool_.allocate(1000), strings_.buffer(),
                                    pool_.allocate(spill_room)};
};

constexpr detail::Owner position = detail::owner::position(detail::owner::anchored(0, 1), 0);

/// The input's first byte is a route, plus `routes` times a use. The rest is a parcel, unless it is
/// `spilled`: then a parcel of `stand_in_bytes` comes first, and the rest goes into a block.
enum Route : std::uint8_t { direct, spilled, published, moved, routes };
enum Use : std::uint8_t { taken, borrowed, discarded, uses };
constexpr std::size_t stand_in_bytes = sizeof(detail::ParcelHead) + sizeof(detail::ParcelRef);

/// One tensor that comes with its block's first lease. The block is the same each time.
void receive_moved(const Stock& stock, Bytes input) {
  detail::Deadline deadline = detail::Deadline::never();
  const detail::BlockId block =
      detail::allocate_block(stock.attachment(), 96, deadline, detail::OnTimeout::fail);
  stock.attachment().leases.owner_of(block).store(position);
  const auto slot = take<std::array<std::byte, detail::Slot::room>>(input);
  hop::Tensor tensor;
  detail::Incoming in(stock.attachment());
  in.take(slot.data(), slot.size(), position, detail::Rivals::none);
  detail::decode(in, tensor);
  inspect(tensor);
}

void receive(Stock& stock, Bytes input) {
  const auto way = take<std::uint8_t>(input);
  const int route = way % routes;
  const int use = way / routes % uses;
  if (route == moved) return receive_moved(stock, input);
  detail::Incoming in(stock.attachment());
  detail::Deadline deadline = detail::Deadline::never();
  if (route == published) {
    stock.fill_spill(input);
    in.borrow(stock.spill(), 0, deadline);
  } else {
    stock.fill_spill(input.subspan(route == spilled ? std::min(stand_in_bytes, input.size()) : 0));
    const auto place = take<std::array<std::byte, detail::CallRecord::room>>(input);
    if (use == discarded) {
      return stock.attachment().parcels.discard(place.data(), place.size(), position);
    }
    use == taken ? in.take(place.data(), place.size(), position)
                 : in.borrow(place.data(), place.size(), deadline);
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
    // The second is for a map that has a key twice.
    require_one_of(error, {hop::Errc::corrupt, hop::Errc::type_mismatch});
    accepted = false;
  }
  stock.settle(position);
  return accepted;
}

template <class T>
Seed parcel_of(const Stock& stock, const T& message) {
  detail::Outgoing out(stock.attachment(), "seed", message);
  detail::Deadline deadline = detail::Deadline::never();
  require(out.prepare(detail::Transfer::share, out.size(), deadline, detail::OnTimeout::fail),
          "a seed cannot be prepared");
  Seed parcel(out.size());
  out.write(parcel.data(), stock.attachment().self());
  return parcel;
}

Seed seed_for(const Stock& stock, const Message& message, Route route, Use use = taken) {
  const Seed parcel = parcel_of(stock, message);
  Seed seed{static_cast<std::byte>(route + int{routes} * use)};
  if (route == spilled) {
    auto ref = detail::read_as<detail::ParcelRef>(
        &parcel_of(stock, stock.spill())[sizeof(detail::ParcelHead)]);
    ref.arena_and_size = parcel.size();
    append(seed, detail::ParcelHead{1, stand_in_bytes, 1});
    append(seed, ref);
  }
  seed.insert(seed.end(), parcel.begin(), parcel.end());
  return seed;
}

std::vector<Seed> message_seeds() {
  Stock& stock = Stock::instance();
  // A pool's first share would be a further lease, whose id `lend` does not give again.
  stock.lend(position);
  stock.settle(position);
  std::vector<Seed> seeds;
  hop::Bundle all;
  for (const hop::Tensor& tensor : stock.tensors()) {
    all.add(tensor);
    seeds.push_back(seed_for(stock, {{tensor}, std::nullopt}, direct));
  }
  Mixed mixed;
  mixed.buffer = all.at("cube").buffer();
  mixed.choices[3] = stock.tensors().back().buffer();
  seeds.push_back(seed_for(stock, {{hop::Tensor()}, mixed}, direct));
  for (const Use use : {taken, borrowed, discarded}) {
    seeds.push_back(seed_for(stock, {all, mixed}, spilled, use));
  }
  seeds.push_back(seed_for(stock, {all, mixed}, published));

  hop::Tensor tensor(stock.pool(), "dense", hop::DType::float32, {2, 3, 4});
  Seed& seed = seeds.emplace_back(1 + detail::Slot::room, std::byte{});
  seed[0] = std::byte{moved};
  detail::Outgoing out(stock.attachment(), "seed", tensor);
  detail::Deadline deadline = detail::Deadline::never();
  require(out.prepare(detail::Transfer::move, out.size(), deadline, detail::OnTimeout::fail),
          "a seed cannot be prepared");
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
                     0, static_cast<std::uint16_t>(sizeof(detail::ParcelHead) + input.size()), 0});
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
    const Seed parcel = parcel_of(stock, descriptor);
    seeds.emplace_back(parcel.begin() + sizeof(detail::ParcelHead), parcel.end());
  }
  return seeds;
}

}  // namespace

Target messages_target() { return {"messages", run_message, message_seeds}; }
Target descriptors_target() { return {"descriptors", run_descriptor, descriptor_seeds}; }

}  // namespace fuzz

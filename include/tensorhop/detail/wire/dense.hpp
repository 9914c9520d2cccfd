#pragma once

#include <tensorhop/detail/wire/codec.hpp>

/// A short cut for the commonest message: one dense tensor with a short name, moved. It writes and
/// reads the same parcel as `Outgoing` and `Incoming`, in a fraction of the instructions.
namespace tensorhop::detail {

/// Where the parts of such a parcel lie. The extents and the name follow.
struct DenseParcel {
  static constexpr std::size_t ref = sizeof(ParcelHead);
  static constexpr std::size_t index = ref + sizeof(ParcelRef);
  static constexpr std::size_t head = index + sizeof(BufferIndex);
  static constexpr std::size_t extents = head + sizeof(TensorHead);

  static constexpr std::uint64_t one_use = std::uint64_t{1} << ParcelRef::size_bits;

  static constexpr std::size_t name(std::size_t rank) noexcept { return extents + 4 * rank; }
};
static_assert(DenseParcel::name(max_rank) + Name::short_bytes <= Slot::room);

/// Like an `Outgoing` that is to be moved, if it tests true.
class DenseOutgoing {
 public:
  DenseOutgoing(Attachment& pool, View& view) noexcept
      : pool_(&pool), view_(&view), hold_(Access::hold(view.buffer)) {
    if (hold_ == nullptr || !view.dense || !view.name.is_short() || hold_->attachment != &pool ||
        hold_->data == nullptr || !hold_->references.replace(1, 0)) {
      hold_ = nullptr;
    }
  }
  DenseOutgoing(const DenseOutgoing&) = delete;
  DenseOutgoing& operator=(const DenseOutgoing&) = delete;
  ~DenseOutgoing() {
    if (hold_ != nullptr) hold_->references.store(1);
  }

  explicit operator bool() const noexcept { return hold_ != nullptr; }

  static bool prepare(Transfer, std::size_t, Deadline&, OnTimeout) noexcept { return true; }

  void write(std::byte* to, Owner owner) const noexcept {
    const std::string_view name = view_->name.view();
    const std::size_t rank = view_->shape.size();
    const std::size_t size = DenseParcel::name(rank) + name.size();
    const LeaseId lease = hold_->lease;
    const auto offset = static_cast<std::uint32_t>(pool_->region.payload_offset(hold_->data));
    const ParcelRef ref{lease, offset, DenseParcel::one_use | hold_->size};
    const TensorHead head{view_->dtype, view_->writable ? TensorHead::writable : std::uint8_t{},
                          static_cast<std::uint8_t>(rank), static_cast<std::uint8_t>(name.size())};
    put(to, ParcelHead{1, 0, static_cast<std::uint32_t>(size)});
    put(to + DenseParcel::ref, ref);
    put(to + DenseParcel::index, BufferIndex{1});
    put(to + DenseParcel::head, head);
    for (std::size_t axis = 0; axis < rank; ++axis) {
      put(to + DenseParcel::name(axis), static_cast<std::uint32_t>(view_->shape[axis]));
    }
    copy_short(to + DenseParcel::name(rank), name.data(), name.size());
    step(to + DenseParcel::name(rank), name.size());
    pool_->leases.unchecked_owner_of(lease).store(owner);
  }

  void sent() noexcept {
    hold_ = nullptr;
    Access::disown(view_->buffer);
    pool_->drop();
  }

 private:
  template <class T>
  static void put(std::byte* to, const T& value) noexcept {
    write_shared(to, &value, sizeof value);
  }

  Attachment* pool_;
  View* view_;
  Hold* hold_;
};

/// Takes and decodes the parcel at `from` into a new view. If it is any other kind, or is garbage,
/// this returns false and has taken nothing.
inline bool take_dense(Attachment& pool, const std::byte* from, Owner owner, View& view) {
  const auto parcel = read_as<ParcelHead>(from);
  const auto ref = read_as<ParcelRef>(from + DenseParcel::ref);
  const auto head = read_as<TensorHead>(from + DenseParcel::head);
  const std::uint64_t size =
      ref.uses_and_size - DenseParcel::one_use;  // huge unless in the payload
  const std::uint64_t start = std::uint64_t{ref.offset} * unit;
  const std::uint64_t capacity = pool.region.layout().capacity;
  if (parcel.refs != 1 || parcel.spilled != 0 || head.flags > TensorHead::writable ||
      head.rank > max_rank || head.name_size > Name::short_bytes ||
      parcel.size != DenseParcel::name(head.rank) + head.name_size ||
      read_as<BufferIndex>(from + DenseParcel::index) != 1 || start >= capacity ||
      size > capacity - start || ref.lease - 1 >= pool.leases.records().limit() - 1) {
    return false;
  }
  Record& record = pool.leases.records().unchecked(ref.lease);
  std::byte* data = pool.region.at<std::byte>(pool.region.start_of(Arena::payload) + start);
  prefetch_for_write(&record);
  // For writing, since a receiver often works in place, or takes the block again for its reply.
  prefetch_for_write(data);
  prefetch_for_write(data + size - 1);

  view.dtype = head.dtype;
  view.writable = head.flags != 0;
  view.name.assign_short(from + DenseParcel::name(head.rank), head.name_size);
  const std::size_t bytes = view.lay_out_dense(head.rank, [from](std::size_t axis) {
    return read_as<std::uint32_t>(from + DenseParcel::name(axis));
  });
  if (bytes == 0 || bytes > size || record.offset.load() != ref.offset ||
      record.bytes.load() != size || record.arena.load() != 0 ||
      !record.owner.replace(owner, pool.self())) {
    return false;
  }
  Access::adopt(view.buffer, pool.hold(ref.lease, data, size));
  return true;
}

/// Encodes a message that is to be moved, the quick way if it can, and calls `use(outgoing)`.
template <class T, class Use>
auto with_moved(Attachment& pool, std::string_view label, T& message, Use use) {
  if constexpr (std::same_as<T, Tensor>) {
    if (DenseOutgoing dense{pool, Access::inside(message)}) [[likely]]
      return use(dense);
  }
  Outgoing out(pool, label);
  Codec<T>::encode(out, message);
  return use(out);
}

/// Takes and decodes a parcel that no lock guards into a new message.
template <class T>
void take_message(Attachment& pool, const std::byte* from, std::size_t room, Owner owner,
                  T& message) {
  if constexpr (std::same_as<T, Tensor>) {
    if (take_dense(pool, from, owner, Access::inside(message))) [[likely]]
      return;
  }
  Incoming in(pool);
  in.take(from, room, owner);
  decode(in, message);
}

}  // namespace tensorhop::detail

#pragma once

#include <tensorhop/detail/basics/small_vector.hpp>
#include <tensorhop/detail/room/allocation.hpp>
#include <tensorhop/detail/tensor/name.hpp>

/// `Codec<T>::encode(out, message)` walks a message, and is used twice. With a `Survey` it checks
/// the message, measures it and lists its buffers; that may throw. With a `Writer` it puts the body
/// straight into its place; that cannot fail, so it may run under a lock.
///
/// A tensor asks `out.sharing_of(buffer)` before it gives `out.buffer(buffer)`. If the sender keeps
/// anything of that buffer, the answer is frozen, and so is the sender's hold once the message has
/// gone. A bare `Buffer` does not ask, and so changes nothing.
namespace tensorhop::detail {

/// How a message type is encoded, decoded and described. The description is structural, so every
/// compiler and language arrives at the same one. Every value takes at least one byte, which
/// bounds the lengths that garbage can ask for.
template <class T>
struct Codec {};

/// Whether the sender keeps its message.
enum class Transfer : bool { share, move };

class Writer {
 public:
  static constexpr bool checks = false;

  explicit Writer(std::byte* to) noexcept : to_(to) {}

  template <class T>
  void plain(const T& value) noexcept {
    std::memcpy(to_, &value, sizeof value);
    to_ += sizeof value;
  }

  void bytes(const void* from, std::size_t count) noexcept {
    if (count <= Name::short_bytes) {
      copy_short(to_, from, count);
    } else {
      std::memcpy(to_, from, count);
    }
    to_ += count;
  }

 private:
  std::byte* to_;
};

/// A walk that makes a message's tensors read-only.
struct Freezer {
  static constexpr bool checks = false;

  static void plain(const auto&) noexcept {}
  static void bytes(const void*, std::size_t) noexcept {}
  static void buffer(const Buffer&) noexcept {}
  static std::uint8_t sharing_of(const Buffer& buffer) noexcept {
    Access::hold(buffer)->sharing.add(sharing::frozen);
    return 0;
  }
};

template <class T>
void freeze(const T& message) noexcept {
  Freezer freezer;
  Codec<T>::encode(freezer, message);
}

/// A message on its way out: `prepare`, `write`, publish, then `sent`. If it is destroyed before
/// `sent`, the message is as it was. The message must stay where it is until then.
class Outgoing {
 public:
  template <class T>
  [[gnu::always_inline]] Outgoing(Attachment& pool, std::string_view label, const T& message)
      : pool_(&pool), message_(&message), write_body_(write_body<T>) {
    Survey survey(*this, label);
    Codec<T>::encode(survey, message);
    size_ = survey.size();
  }
  template <class T>
  Outgoing(Attachment&, std::string_view, const T&&) = delete;
  Outgoing(const Outgoing&) = delete;
  Outgoing& operator=(const Outgoing&) = delete;
  ~Outgoing() {
    if (prepared_) [[unlikely]]
      undo();
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// Gets a lease for each buffer, and spills if the parcel needs more than `room`. Returns false
  /// if the deadline ends first. A shared message may be prepared again once it has been sent.
  [[nodiscard]] bool prepare(Transfer transfer, std::size_t room, Deadline& deadline,
                             OnTimeout on_timeout) {
    return prepare_at_once(transfer, room) || prepare_the_rest(room, deadline, on_timeout);
  }

  /// The part of `prepare` that needs no deadline. Returns whether that was all.
  [[nodiscard]] bool prepare_at_once(Transfer transfer, std::size_t room) noexcept {
    transfer_ = transfer;
    prepared_ = true;
    if (size_ > room) [[unlikely]]
      return false;
    for (Cargo& cargo : cargo_) {
      if (transfer == Transfer::share || !claim(cargo, 1)) [[unlikely]]
        return false;
    }
    return true;
  }

  /// Writes the parcel at `to`, and gives its leases to `owner`.
  void write(std::byte* to, Owner owner) const noexcept {
    if (spill_.lease == 0) [[likely]]
      return write_parcel(to, owner);
    const ParcelHead head{1, sizeof(ParcelHead) + sizeof(ParcelRef), 1};
    write_shared(to, &head, sizeof head);
    write_shared(to + sizeof head, &spill_, sizeof spill_);
    give(owner);
  }

  /// Passes on the leases of a parcel that has been written, but not published.
  [[gnu::noinline]] void give(Owner owner) const noexcept {
    give(spill_.lease, owner);
    for (const Cargo& cargo : cargo_) give(cargo.ref.lease, owner);
  }

  /// The leases are gone for good. A moved message's buffers become empty, and the tensors that the
  /// sender keeps become read-only.
  void sent() noexcept {
    prepared_ = false;
    spill_.lease = 0;
    for (Cargo& cargo : cargo_) {
      if (cargo.claimed != 0) [[likely]] {
        Access::disown(*cargo.source);
        continue;
      }
      if (cargo.of_tensor && is_kept(cargo)) cargo.hold->sharing.add(sharing::frozen);
      if (transfer_ == Transfer::move) {
        empty_unclaimed(cargo);
      } else {
        cargo.ref.lease = 0;
      }
    }
  }

 private:
  /// One buffer of the message.
  struct Cargo {
    Buffer* source;  // It is changed only if the message is moved.
    Hold* hold;
    ParcelRef ref;
    std::uint32_t claimed;  // the references that were taken from the hold, if its own lease goes
    bool of_tensor;
    bool held_elsewhere;  // if the message is moved: this process has other holders of it
  };

  [[nodiscard]] bool is_kept(const Cargo& cargo) const noexcept {
    return transfer_ == Transfer::share || cargo.held_elsewhere;
  }

  class BodyWriter : public Writer {
   public:
    BodyWriter(const Outgoing& out, std::byte* to) noexcept
        : Writer(to), out_(&out), next_(out.cargo_.begin()) {}

    [[nodiscard]] std::uint8_t sharing_of(const Buffer&) const noexcept {
      return next_->hold->sharing.bits() | (out_->is_kept(*next_) ? sharing::frozen : 0);
    }
    void buffer(const Buffer&) noexcept { ++next_; }

   private:
    const Outgoing* out_;
    const Cargo* next_;
  };

  class Survey {
   public:
    static constexpr bool checks = true;

    Survey(Outgoing& out, std::string_view label) noexcept : out_(&out), label_(label) {}

    [[nodiscard]] std::size_t size() const noexcept { return size_; }

    template <class T>
    void plain(const T&) noexcept {
      size_ += sizeof(T);
    }
    void bytes(const void*, std::size_t count) noexcept { size_ += count; }

    std::uint8_t sharing_of(const Buffer&) noexcept {
      of_tensor_ = true;
      return 0;
    }

    /// For one that is not empty.
    [[gnu::always_inline]] void buffer(const Buffer& buffer) {
      Hold* hold = Access::hold(buffer);
      const bool usual = hold->attachment == out_->pool_ && hold->data != nullptr &&
                         out_->cargo_.size() < max_message_buffers;
      const ParcelRef ref = usual ? range_of(*hold) : out_->unusual_range_of(*hold, label_);
      out_->cargo_.push_back(
          {const_cast<Buffer*>(&buffer), hold, ref, 0, std::exchange(of_tensor_, false), false});
      size_ += sizeof(ParcelRef);
    }

   private:
    Outgoing* out_;
    std::string_view label_;
    std::size_t size_ = sizeof(ParcelHead);
    bool of_tensor_ = false;
  };

  template <class T>
  [[gnu::flatten]] static void write_body(const Outgoing& out, std::byte* to) noexcept {
    BodyWriter writer(out, to);
    Codec<T>::encode(writer, *static_cast<const T*>(out.message_));
  }

  static ParcelRef range_of(const Hold& hold) noexcept {
    return {0, static_cast<std::uint32_t>(hold.attachment->region.payload_offset(hold.data)),
            hold.size};
  }

  [[nodiscard, gnu::cold]] ParcelRef unusual_range_of(const Hold& hold,
                                                      std::string_view label) const;

  /// A buffer's own lease goes with the message if nothing else in the process refers to it.
  bool claim(Cargo& cargo, std::uint32_t references) const noexcept {
    Hold& hold = *cargo.hold;
    if (cargo.ref.lease != 0) [[unlikely]]
      return true;
    if (hold.attachment != pool_ || !pool_->claim(hold, references)) [[unlikely]]
      return false;
    cargo.claimed = references;
    cargo.ref.lease = hold.lease;
    return true;
  }

  /// It may follow an attempt that got some of the leases.
  bool prepare_the_rest(std::size_t room, Deadline& deadline, OnTimeout on_timeout);

  bool get_leases(Deadline& deadline, OnTimeout on_timeout);

  /// Views of one buffer need one lease. It is the buffer's own if a moved message has them all.
  void merge_repeats();

  void give(LeaseId lease, Owner owner) const noexcept {
    if (lease != 0) pool_->leases.unchecked_owner_of(lease).store(owner);
  }

  void write_parcel(std::byte* to, Owner owner) const noexcept {
    const ParcelHead head{static_cast<std::uint32_t>(cargo_.size()),
                          static_cast<std::uint16_t>(size_), 0};
    write_shared(to, &head, sizeof head);
    std::byte* at = to + sizeof head;
    for (const Cargo& cargo : cargo_) {
      write_shared(std::exchange(at, at + sizeof cargo.ref), &cargo.ref, sizeof cargo.ref);
      give(cargo.ref.lease, owner);
    }
    write_body_(*this, at);
    step(to, size_);
  }

  void empty_unclaimed(const Cargo& cargo) const noexcept;

  [[gnu::cold]] void undo() noexcept;

  Attachment* pool_;
  const void* message_;
  void (*write_body_)(const Outgoing& out, std::byte* to) noexcept;
  std::size_t size_;
  ParcelRef spill_{};
  Transfer transfer_ = Transfer::share;
  bool prepared_ = false;
  SmallVector<Cargo, 8> cargo_;
};

}  // namespace tensorhop::detail

#ifndef TENSORHOP_COMPILED
#include <tensorhop/detail/wire/outgoing_cold.ipp>
#endif

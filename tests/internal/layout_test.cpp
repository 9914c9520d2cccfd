// Pins what builds must agree on, and the digest of the layout cannot see. If an encoding or a hash
// here has to change, raise `layout_version` with it.

#include <cstddef>
#include <string>
#include <tensorhop/detail/mailbox/head.hpp>
#include <tensorhop/detail/opening/own_seat.hpp>
#include <vector>

#include "support/tensors.hpp"

namespace layout {
namespace {

using namespace hop::detail;

TEST(Layout, KeepsWhatOtherBuildsRead) {
  EXPECT_EQ(pool_magic, 0x504f4852534e4554U);
  EXPECT_EQ(offsetof(Header, identity), 0U);
  EXPECT_EQ(offsetof(Identity, magic), 0U);
  EXPECT_EQ(offsetof(Identity, version), 8U);
  EXPECT_EQ(offsetof(Identity, id), 16U);
  EXPECT_EQ(offsetof(Identity, stamp), 40U);
  EXPECT_EQ(offsetof(MailboxHead, stamp), 0U);
  EXPECT_EQ(offsetof(Stamp, layout), 8U);
  EXPECT_EQ((Inheritance{3, 4, 5, 6, 7, 8, 9, "name"}.text()), "3:4:5:6:7:8:9:name");
}

TEST(Layout, NamesHaveThePinnedHash) { EXPECT_EQ(hash_of("Tensor"), 0xcb42b9cdc2ad49e4); }

/// The start of the slot that the message is sent in, as hexadecimal digits.
template <class T>
std::string parcel_of(const hop::Pool& pool, T message) {
  Attachment& attachment = attachment_of(pool);
  Outgoing out(attachment, "test", message);
  Deadline deadline(attachment.allocate_timeout());
  EXPECT_TRUE(out.prepare(Transfer::move, Slot::room, deadline, OnTimeout::fail));
  std::array<std::byte, Slot::room> slot{};
  out.write(slot.data(), attachment.self());
  ParcelHead head{};
  std::memcpy(&head, slot.data(), sizeof head);
  std::string digits;
  for (const std::byte byte : std::span(slot).first(head.size)) {
    digits += "0123456789abcdef"[std::to_integer<unsigned>(byte >> 4)];
    digits += "0123456789abcdef"[std::to_integer<unsigned>(byte) % 16];
  }
  return digits;
}

// clang-format off
TEST(Layout, ParcelsHaveThePinnedBytes) {
  const hop::Pool pool = support::small_pool();
  const hop::Buffer first = pool.allocate(512);  // record 1; record 2 is the system arena's
  EXPECT_EQ(parcel_of(pool, hop::Tensor(pool, "ab", hop::DType::float32, {2, 3})),
            "01000000" "2600" "0000"                  // one reference, 38 bytes, not spilled
            "03000000" "02000000" "1800000000000000"  // lease, offset, 24 bytes
            "0d" "01" "02" "02"                       // dtype, writable, rank, name
            "02000000" "03000000" "6162");

  const hop::Pool second = support::small_pool();
  hop::Tensor tail = hop::Tensor(second, "", hop::DType::int16, {4}).slice(0, 1, 4).read_only();
  EXPECT_EQ(parcel_of(second, std::move(tail)),
            "01000000" "3400" "0000"
            "01000000" "00000000" "0800000000000000"
            "02" "10" "01" "00"                       // general, so 64 bits each:
            "0300000000000000" "0100000000000000" "0200000000000000");  // extent, stride, offset

  using Plain = std::tuple<bool, std::string, std::optional<std::int16_t>, std::vector<char>>;
  EXPECT_EQ(parcel_of(pool, Plain{true, "x", -2, {'y'}}),
            "00000000" "1e00" "0000"
            "01" "0100000000000000" "78" "01" "feff" "0100000000000000" "79");

  EXPECT_EQ(parcel_of(support::small_pool(), std::string(1000, 'x')),
            "01000000" "1800" "0100"                  // spilled into a block of 1,016 bytes
            "01000000" "00000000" "f803000000000000");
}
// clang-format on

struct Sample {
  enum class Split : std::uint8_t { train, test } split{};
  hop::Tensor image;
  std::optional<std::string> label;

  static auto fields(auto& self) { return std::tie(self.split, self.image, self.label); }
};

TEST(Layout, SignaturesHaveThePinnedText) {
  EXPECT_EQ(signature_of<Sample>(), "(uint8, Tensor, string?)");
  EXPECT_EQ((signature_of<std::tuple<bool, char, long, float, std::monostate>>()),
            "(boolean, char, int64, float32, ())");
  EXPECT_EQ((signature_of<std::vector<std::array<double, 3>>>()), "float64[3][]");
  EXPECT_EQ((signature_of<std::pair<hop::Handle, hop::TensorDescriptor>>()),
            "(Handle, TensorDescriptor)");
  EXPECT_EQ((service_signature<hop::Bundle, hop::Buffer>()), "Bundle -> Buffer");
}

}  // namespace
}  // namespace layout

// Every kind of message arrives as it was sent.

#include <limits>
#include <tuple>
#include <variant>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

enum class Colour : std::uint8_t { red, green };

struct Plain {
  bool flag = false;
  Colour colour = Colour::red;
  std::tuple<std::int8_t, std::uint64_t, double, std::monostate> numbers{};
  std::array<std::int16_t, 3> array{};
  std::vector<bool> bits{};
  std::vector<std::pair<std::string, std::optional<float>>> entries{};

  static auto fields(auto& self) {
    return std::tie(self.flag, self.colour, self.numbers, self.array, self.bits, self.entries);
  }
  bool operator==(const Plain&) const = default;
};

struct Mixed {
  Plain plain{};
  hop::Buffer buffer{};
  std::vector<hop::Tensor> tensors{};
  std::optional<hop::Bundle> bundle{};
  hop::Handle handle{};

  static auto fields(auto& self) {
    return std::tie(self.plain, self.buffer, self.tensors, self.bundle, self.handle);
  }
};

struct Scored {
  std::int32_t index = 0;
  float score = 0;
  static auto fields(auto& self) { return std::tie(self.index, self.score); }
};

struct Weighted {
  std::int32_t id = 0;
  float weight = 0;
  static auto fields(auto& self) { return std::tie(self.id, self.weight); }
};

struct Swapped {
  std::int32_t index = 0;
  float score = 0;
  static auto fields(auto& self) { return std::tie(self.score, self.index); }
};

struct Message : testing::Test {
  hop::Pool pool = small_pool();
  hop::Pool other = hop::Pool::open(pool.address());

  // Sends it to another attachment, which maps the pool elsewhere, as another process would.
  template <class T>
  T carried(T message) {
    hop::Producer<T>(pool, "messages").send(std::move(message));
    T received = hop::Consumer<T>(other, "messages").receive().value();
    hop::remove_channel(pool, "messages");
    return received;
  }
};

TEST_F(Message, CarriesNumbersEnumsAndContainers) {
  const Plain plain{
      .flag = true,
      .colour = Colour::green,
      .numbers = {std::int8_t{-128}, std::numeric_limits<std::uint64_t>::max(), -0.1, {}},
      .array = {1, -2, 3},
      .bits = {true, false, true},
      .entries = {{"", std::nullopt}, {std::string("a\0b", 3), 1.5F}}};
  EXPECT_TRUE(carried(Mixed{.plain = plain}).plain == plain);
}

TEST_F(Message, CarriesEmptyMembers) {
  const Mixed received = carried(Mixed{.tensors = {hop::Tensor()}});
  EXPECT_TRUE(received.plain == Plain{});
  EXPECT_EQ(received.buffer.data(), nullptr);
  EXPECT_EQ(received.tensors.at(0).size(), 0U);
  EXPECT_FALSE(received.bundle);
}

TEST_F(Message, CarriesTensorsAtAnyDepthWithoutCopying) {
  auto base = counting(pool, {4}).share_writable();
  Mixed received = carried(Mixed{.buffer = base.buffer(),
                                 .tensors = {base.slice(0, 0, 2), counting(pool, {1}, 9)},
                                 .bundle = hop::Bundle{base.slice(0, 2, 4)},
                                 .handle = base.buffer().handle()});
  base.at<std::int32_t>(3) = 30;
  base = {};
  overwrite_free_memory(pool);
  EXPECT_EQ(pool.stats().buffers, 2U);
  EXPECT_EQ(received.buffer.size(), 16U);
  EXPECT_EQ(other.acquire(received.handle).data(), received.buffer.data());
  EXPECT_EQ(values_of(received.tensors.at(0)), (Values{0, 1}));
  EXPECT_EQ(values_of(received.tensors.at(1)), Values{9});
  EXPECT_EQ(values_of(received.bundle.value().at("counting")), (Values{2, 30}));
  received = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Message, MovesSeveralViewsOfOneBuffer) {
  const auto halves = [&] {
    const auto base = counting(pool, {4});
    return hop::Bundle{base.slice(0, 0, 2).renamed("low"), base.slice(0, 2, 4).renamed("high")};
  };
  hop::Tensor high = carried(halves()).at("high");
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(high), (Values{2, 3}));
  high = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Message, CarriesViewsScalarsAndEmptyTensors) {
  const auto matrix = counting(pool, {3, 4});
  hop::TensorDescriptor reversed = matrix.descriptor();
  reversed.strides = {0, -1};
  reversed.byte_offset = 12;
  for (const auto& sent :
       {matrix.transpose(0, 1), matrix.slice(1, 2, 3), matrix.read_only(),
        hop::Tensor(pool, reversed), counting(pool, {}, 7), counting(pool, {0, 384}),
        counting(pool, {1, 2, 1, 2, 1, 2, 1, 2}).renamed(std::string(255, 'n')),
        matrix.renamed("")}) {
    const auto received = carried(sent);
    EXPECT_EQ(received.name(), sent.name());
    EXPECT_TRUE(received.shape() == sent.shape() && received.strides() == sent.strides()) << sent;
    EXPECT_EQ(received.writable(), sent.writable());
    EXPECT_EQ(values_of(received), values_of(sent));
  }
}

TEST_F(Message, CarriesEveryDType) {
  for (int code = 0; code < static_cast<int>(hop::DType::string); ++code) {
    const hop::Tensor sent(pool, "any", static_cast<hop::DType>(code), {3});
    const auto received = carried(sent);
    EXPECT_TRUE(received.dtype() == sent.dtype());
    EXPECT_EQ(received.nbytes(), 3 * hop::size_of(sent.dtype()));
  }
}

TEST_F(Message, CarriesStringsByteForByte) {
  const std::vector<std::string> strings{"",         std::string("a\0b", 3),    "žluťoučký 🐎",
                                         "\xFF\xFE", std::string(100'000, 'x'), ""};
  const auto received = carried(hop::Tensor::from_strings(pool, "text", strings));
  ASSERT_EQ(received.size(), strings.size());
  for (std::size_t i = 0; i < strings.size(); ++i) EXPECT_EQ(received.string_at(i), strings[i]);
}

TEST_F(Message, KeepsDataAlignedAfterAnOddSizedTensor) {
  const hop::Tensor odd(pool, "odd", hop::DType::int8, {7});
  const double value = 0.25;
  const auto received = carried(
      hop::Bundle{odd, hop::Tensor::from_memory(pool, "wide", hop::DType::float64, {1}, &value)});
  EXPECT_EQ(received.begin()->name(), "odd");
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(received.at("wide").raw()) % alignof(double), 0U);
  EXPECT_EQ(received.at("wide").at<double>(0), value);
}

TEST_F(Message, BareDescriptorCarriesNoLease) {
  auto view = counting(pool, {2, 2}).transpose(0, 1);
  hop::Producer<hop::TensorDescriptor> out(pool, "descriptors");
  hop::Consumer<hop::TensorDescriptor> in(other, "descriptors");
  out.send(view.descriptor());
  out.send(view.descriptor());
  EXPECT_EQ(values_of(hop::Tensor(other, in.receive().value())), (Values{0, 2, 1, 3}));
  view = {};
  EXPECT_TRUE(is_empty(pool));
  EXPECT_ERROR(stale_handle, hop::Tensor(other, in.receive().value()));
}

TEST_F(Message, OfEverySizeAroundTheSlotsArrivesWhole) {
  hop::Producer<std::string> out(pool, "text");
  hop::Consumer<std::string> in(other, "text");
  std::string text;
  for (int size = 0; size < 1100; ++size) {
    out.send(text);
    ASSERT_EQ(in.receive(), text);
    text.push_back(static_cast<char>(size));
  }
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Message, ThatSpillsCountsAgainstTheCapacity) {
  pool = hop::Pool::create({.capacity = mib, .allocate_timeout = 10ms});
  hop::Producer<std::string> out(pool, "text");
  const std::string large(600 * kib, 'x');
  out.send(large);
  EXPECT_GE(pool.stats().used_bytes, large.size());
  EXPECT_FALSE(out.try_send(large, 1ms));
  EXPECT_ERROR(out_of_memory, out.send(std::string(2 * mib, 'x')));
  EXPECT_TRUE(hop::Consumer<std::string>(pool, "text").receive() == large);
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Message, TypesMatchByStructureAndNotByName) {
  hop::Producer<Scored>(pool, "scores").send({.index = 3, .score = 0.5F});
  EXPECT_ERROR(type_mismatch, hop::Consumer<Swapped>(pool, "scores"));
  EXPECT_ERROR(type_mismatch, hop::Consumer<std::int64_t>(pool, "scores"));
  const Weighted received = hop::Consumer<Weighted>(pool, "scores").receive().value();
  EXPECT_EQ(received.id, 3);
  EXPECT_EQ(received.weight, 0.5F);
}

TEST_F(Message, TypesOfOneSizeStillDiffer) {
  const hop::Producer<int> numbers(pool, "numbers");
  EXPECT_ERROR(type_mismatch, hop::Consumer<unsigned>(pool, "numbers"));
  EXPECT_ERROR(type_mismatch, hop::Consumer<float>(pool, "numbers"));
  const hop::Producer<hop::Tensor> frames(pool, "frames");
  EXPECT_ERROR(type_mismatch, hop::Consumer<hop::TensorDescriptor>(pool, "frames"));
  EXPECT_ERROR(type_mismatch, hop::Consumer<hop::Bundle>(pool, "frames"));
}

}  // namespace

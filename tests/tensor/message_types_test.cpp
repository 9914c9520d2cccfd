// Half floats, variants, maps, times and other people's structs as messages.

#include <ctime>
#include <map>
#include <unordered_map>

#include "support/tensors.hpp"

template <>
struct tensorhop::MessageTraits<timespec> {
  static auto fields(auto& self) { return std::tie(self.tv_sec, self.tv_nsec); }
};

namespace message_types_test {
namespace {

using namespace std::chrono_literals;
using namespace support;

struct MessageTypes : testing::Test {
  hop::Pool pool = small_pool();
  hop::Pool other = hop::Pool::open(pool.address());

  template <class T, class Received = T>
  Received carried(T message) {
    hop::remove_channel(pool, "messages");
    hop::Producer<T>(pool, "messages").send(std::move(message));
    return hop::Consumer<Received>(other, "messages").receive().value();
  }

  template <class T, class Other>
  void expect_apart() {
    const auto mistake = [&] { carried<T, Other>(T{}); };
    EXPECT_ERROR(type_mismatch, mistake());
  }
};

#if defined(__x86_64__) || defined(TENSORHOP_DETAIL_HAS_FLOAT16)
TEST_F(MessageTypes, AHalfFloatIsANumberAndAnElement) {
  const auto half = static_cast<_Float16>(-1.5F);
  EXPECT_EQ(static_cast<float>(carried(std::vector{half, half}).at(1)), -1.5F);
  expect_apart<_Float16, std::uint16_t>();

  const hop::Tensor tensor(pool, "x", hop::DType::float16, {2});
  tensor.at<_Float16>(1) = half;
  EXPECT_EQ(tensor.data<std::uint16_t>()[1], 0xbe00);
  const hop::Tensor brain(pool, "x", hop::DType::bfloat16, {2});
  EXPECT_ERROR(type_mismatch, brain.data<_Float16>());
  hop::publish(pool, "x", tensor);
  EXPECT_ERROR(invalid_argument, hop::lookup<hop::Tensor>(pool, "x").data<_Float16>());
}
#endif

TEST_F(MessageTypes, AVariantKeepsItsChoice) {
  using Choice = std::variant<std::monostate, int, int, std::string>;
  const std::vector<Choice> choices{
      {}, Choice(std::in_place_index<1>, 7), Choice(std::in_place_index<2>, 7), "seven"};
  EXPECT_TRUE(carried(choices) == choices);
  expect_apart<std::variant<int, float>, std::variant<float, int>>();
  expect_apart<std::variant<int, float>, std::tuple<int, float>>();
}

TEST_F(MessageTypes, AVariantWithoutAValueIsRefusedAndNothingIsLost) {
  struct Throws {
    operator std::pair<std::string, int>() const { throw std::runtime_error("no value"); }
  };
  std::pair<hop::Tensor, std::variant<int, std::pair<std::string, int>>> message{
      counting(pool, {2}), 0};
  EXPECT_THROW(message.second.emplace<1>(Throws()), std::runtime_error);
  ASSERT_TRUE(message.second.valueless_by_exception());
  hop::Producer<decltype(message)> producer(pool, "messages");
  EXPECT_ERROR(invalid_argument, producer.send(std::move(message)));
  EXPECT_EQ(values_of(message.first), (Values{0, 1}));  // NOLINT(bugprone-use-after-move)
  EXPECT_EQ(producer.size(), 0U);
}

TEST_F(MessageTypes, AMapCarriesTensorsWithoutCopying) {
  using Layers = std::map<std::string, std::variant<int, hop::Tensor>>;
  hop::Tensor base = counting(pool, {4}).share_writable();
  Layers received =
      carried(Layers{{"bias", base.slice(0, 2, 4)}, {"own", counting(pool, {1}, 9)}, {"step", 3}});
  base.at<std::int32_t>(3) = 30;
  base = {};
  overwrite_free_memory(pool);
  EXPECT_EQ(values_of(std::get<1>(received.at("bias"))), (Values{2, 30}));
  EXPECT_EQ(values_of(std::get<1>(received.at("own"))), Values{9});
  EXPECT_EQ(std::get<0>(received.at("step")), 3);
  received.clear();
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(MessageTypes, OrderedAndUnorderedMapsAreOneType) {
  using Unordered = std::unordered_map<int, int>;
  Unordered squares;
  for (int i = 0; i < 1000; ++i) squares[i] = i * i;
  EXPECT_EQ((carried<Unordered, std::map<int, int>>(squares)),
            (std::map<int, int>(squares.begin(), squares.end())));
  EXPECT_TRUE(carried(Unordered{}).empty());
  expect_apart<std::map<int, int>, std::vector<std::pair<int, int>>>();
}

TEST_F(MessageTypes, KeysThatTheReceiverCannotTellApartAreAnError) {
  struct ByTens {
    bool operator()(int left, int right) const { return left / 10 < right / 10; }
  };
  using Sent = std::map<int, hop::Tensor>;
  const auto merge = [&] {
    carried<Sent, std::map<int, hop::Tensor, ByTens>>(
        {{1, counting(pool, {1})}, {2, counting(pool, {1})}});
  };
  EXPECT_ERROR(type_mismatch, merge());
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(MessageTypes, ATimeKeepsItsUnitAndClock) {
  using std::chrono::steady_clock, std::chrono::system_clock;
  const std::tuple times{-5ms, 1.5s, system_clock::now(), steady_clock::now()};
  EXPECT_TRUE(carried(times) == times);
  expect_apart<std::chrono::milliseconds, std::chrono::seconds>();
  expect_apart<std::chrono::nanoseconds, std::int64_t>();
  expect_apart<system_clock::time_point, steady_clock::time_point>();
  static_assert(!hop::Message<std::chrono::file_clock::time_point>);
}

TEST_F(MessageTypes, TraitsListTheMembersOfAForeignStruct) {
  const timespec received = carried(std::vector{timespec{3, 4}}).at(0);
  EXPECT_EQ(received.tv_sec, 3);
  EXPECT_EQ(received.tv_nsec, 4);
}

static_assert(!hop::Message<std::multimap<int, int>> && !hop::Message<std::map<int, int*>> &&
              !hop::Message<std::variant<int, int*>> && !hop::Message<std::tm> &&
              !hop::Message<void> && !hop::Message<const int> && !hop::Message<int&>);

}  // namespace
}  // namespace message_types_test

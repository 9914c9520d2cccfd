// Each documented limit, at its value and just past it. The numbers are spelled out on purpose.

#include <sys/resource.h>

#include <deque>

#include "support/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace support;

struct Limit : testing::Test {
  hop::Pool pool = small_pool();
};

TEST_F(Limit, RankIs8) {
  EXPECT_EQ(counting(pool, std::vector<int>(8, 2)).size(), 256U);
  EXPECT_ERROR_SAYING(limit_exceeded, "8", counting(pool, std::vector<int>(9, 2)));
}

TEST_F(Limit, NamesHave255Bytes) {
  const std::string longest(255, 'n');
  const std::string past(256, 'n');
  const hop::Tensor tensor(pool, longest, hop::DType::int32, {1});
  EXPECT_EQ(tensor.name(), longest);
  EXPECT_ERROR_SAYING(limit_exceeded, "255", hop::Tensor(pool, past, hop::DType::int32, {1}));
  EXPECT_ERROR(limit_exceeded, tensor.renamed(past));

  const std::string similar = longest.substr(1) + "m";
  hop::Producer<int>(pool, longest).send(1);
  EXPECT_EQ(hop::Consumer<int>(pool, similar).size(), 0U);
  EXPECT_EQ(hop::Consumer<int>(pool, longest).receive(), 1);
  EXPECT_ERROR(limit_exceeded, hop::Producer<int>(pool, past));

  hop::publish(pool, longest, 2);
  EXPECT_EQ(hop::lookup<int>(pool, longest), 2);
  EXPECT_ERROR(not_found, hop::lookup<int>(pool, similar));
  EXPECT_ERROR(limit_exceeded, hop::publish(pool, past, 2));
}

TEST_F(Limit, PoolNamesHave255Bytes) {
  const PoolName unique;
  std::string name(std::string_view{unique});
  name.resize(255, 'n');
  const auto named = hop::Pool::create(name, {.capacity = kib});
  EXPECT_EQ(hop::Pool::open(name).stats().participants, 2U);
  EXPECT_ERROR(limit_exceeded, hop::Pool::create(name + "n", {.capacity = kib}));
}

TEST_F(Limit, MessageHolds262144Tensors) {
  pool = small_pool(16 * mib);
  using Buffers = std::vector<hop::Buffer>;
  hop::Producer<Buffers> out(pool, "buffers");
  Buffers buffers(262'144, pool.allocate(1));
  buffers.back() = pool.allocate(2);
  out.send(buffers);
  EXPECT_EQ(hop::Consumer<Buffers>(pool, "buffers").receive().value().at(262'143).size(), 2U);
  buffers.push_back(buffers.back());
  EXPECT_ERROR_SAYING(limit_exceeded, "262144", out.send(buffers));
  buffers.clear();
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Limit, PoolHas512Attachments) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  if (files.rlim_max < 2048) GTEST_SKIP() << "too few file descriptors are allowed";
  if (emulated()) GTEST_SKIP() << "the emulator is slow to map 200 GiB";
  const std::string address = pool.address();
  in_child([&] {
    files.rlim_cur = files.rlim_max;
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);
    std::vector<hop::Pool> others;
    while (others.size() < 511) others.push_back(hop::Pool::open(address));
    EXPECT_EQ(others.back().stats().participants, 512U);
    EXPECT_ERROR_SAYING(limit_exceeded, "512", hop::Pool::open(address));
    others.pop_back();
    others.push_back(hop::Pool::open(address));
    // Leave as a crash would, with every place still taken.
    _exit(HasFailure() ? 1 : 0);
  });
  EXPECT_EQ(hop::Pool::open(address).stats().participants, 2U);
}

TEST_F(Limit, PoolHas1024Channels) {
  for (int i = 0; i < 1024; ++i) hop::Producer<int>(pool, std::to_string(i), {.depth = 1}).send(i);
  EXPECT_ERROR_SAYING(limit_exceeded, "remove_channel", hop::Producer<int>(pool, "one more"));
  EXPECT_EQ(hop::Consumer<int>(pool, "1023").receive(), 1023);
  hop::remove_channel(pool, "500");
  EXPECT_EQ(hop::Consumer<int>(pool, "one more").size(), 0U);
}

TEST_F(Limit, ChannelHas1024Endpoints) {
  hop::Producer<int> out(pool, "numbers");
  std::vector<hop::Consumer<int>> ins;
  while (ins.size() < 1023) ins.emplace_back(pool, "numbers");
  EXPECT_ERROR(limit_exceeded, hop::Consumer<int>(pool, "numbers"));
  EXPECT_ERROR(limit_exceeded, hop::Producer<int>(pool, "numbers"));
  ins.pop_back();
  out.send(1);
  EXPECT_EQ(hop::Consumer<int>(pool, "numbers").receive(), 1);
}

TEST_F(Limit, EndpointsThatLeftDoNotCount) {
  for (int i = 0; i < 3000; ++i) {
    hop::Producer<int>(pool, "numbers").send(i);
    ASSERT_EQ(hop::Consumer<int>(pool, "numbers").receive(), i);
  }
}

TEST_F(Limit, StreamHas512Producers) {
  EXPECT_ERROR(limit_exceeded, hop::Consumer<int>(pool, "numbers", {.producers = 513}));
  hop::Consumer<int> in(pool, "numbers", {.producers = 512});
  for (int i = 0; i < 512; ++i) {
    ASSERT_FALSE(in.done());
    hop::Producer<int>(pool, "numbers").close();
  }
  EXPECT_TRUE(in.done());
}

TEST_F(Limit, DepthIs65536) {
  EXPECT_ERROR(limit_exceeded, hop::Producer<int>(pool, "numbers", {.depth = 65'537}));
  EXPECT_ERROR(limit_exceeded, hop::Producer<int>(pool, "numbers", {.depth = 4 * gib + 1}));
  hop::Producer<int> out(pool, "numbers", {.depth = 65'536});
  int sent = 0;
  while (out.try_send(sent)) ++sent;
  EXPECT_EQ(sent, 65'536);
  hop::Consumer<int> in(pool, "numbers");
  for (int i = 0; i < sent; ++i) ASSERT_EQ(in.receive(), i);
}

TEST_F(Limit, StreamsTake224MebibytesOfTablesAndLeaveTheRest) {
  hop::Server<int, int> server(pool, "tokens");
  const hop::Client<int, int> client(pool, "tokens");
  std::deque<hop::Stream<int>> streams;
  std::deque<hop::Call<int, int>> calls;
  const auto open = [&](std::size_t window) {
    streams.push_back(client.stream(0, {.window = window}));
    calls.emplace_back(server.accept().value()).write(0);
  };
  for (int stream = 0; stream < 20'000; ++stream) open(1);
  for (int stream = 0; stream < 12; ++stream) open(65'536);
  EXPECT_ERROR_SAYING(limit_exceeded, "224 MiB. Lower CallOptions::window", open(65'536));
  EXPECT_EQ(hop::Producer<int>(pool, "other", {.depth = 65'536}).size(), 0U);
}

TEST_F(Limit, TablesHave256MebibytesWhichIs67ServicesWithAffinity) {
  std::deque<hop::Client<int, int>> clients;
  const auto open = [&] {
    const auto& client = clients.emplace_back(pool, std::to_string(clients.size()));
    static_cast<void>(client.submit(0, {.affinity = 1}));
  };
  for (int service = 0; service < 67; ++service) open();
  EXPECT_ERROR_SAYING(limit_exceeded, "affinity", open());
}

TEST_F(Limit, PoolHas1024PublishedNames) {
  for (int i = 0; i < 1024; ++i) hop::publish(pool, std::to_string(i), i);
  EXPECT_ERROR(limit_exceeded, hop::publish(pool, "one more", 0));
  hop::publish(pool, "7", -7);
  EXPECT_EQ(hop::lookup<int>(pool, "7"), -7);
  hop::unpublish(pool, "500");
  hop::publish(pool, "one more", 1);
  EXPECT_EQ(hop::lookup<int>(pool, "1023"), 1023);
}

TEST_F(Limit, PoolHas1048576LiveBuffers) {
  if (available_memory() < gib) GTEST_SKIP() << "needs 1 GiB of free memory";
  pool = hop::Pool::create({.capacity = gib, .allocate_timeout = 1h});
  std::vector<hop::Buffer> held(1'048'576);
  for (hop::Buffer& buffer : held) buffer = pool.allocate(1);
  EXPECT_EQ(pool.stats().buffers, held.size());
  EXPECT_ERROR(limit_exceeded, pool.allocate(1));
  held.pop_back();
  EXPECT_EQ(pool.allocate(1000).size(), 1000U);
}

TEST_F(Limit, PoolHas1048576FurtherLeases) {
  if (available_memory() < gib) GTEST_SKIP() << "needs 1 GiB of free memory";
  pool = small_pool(512 * mib);
  hop::Bundle bundle;
  for (int i = 0; i < 1024; ++i) bundle.add(counting(pool, {1}).renamed(std::to_string(i)));
  // Each of the three endpoints has a lease on its channel. Each buffer has four that do not count.
  hop::Producer<hop::Bundle> out(pool, "bundles", {.depth = 2048});
  hop::Consumer<hop::Bundle> in(pool, "bundles");
  hop::Producer<hop::Tensor> frames(pool, "frames", {.depth = 1024});
  for (int i = 0; i < 4 + 1023; ++i) out.send(bundle);
  for (int i = 0; i < 1024 - 3; ++i) frames.send(bundle.at("0"));

  EXPECT_ERROR_SAYING(limit_exceeded, "1048576", frames.send(bundle.at("0")));
  EXPECT_NO_THROW(frames.send(counting(pool, {1})));
  EXPECT_TRUE(in.receive());
  EXPECT_NO_THROW(frames.send(bundle.at("0")));

  // At the limit, what frees leases still works.
  EXPECT_ERROR(limit_exceeded, frames.send(bundle.at("0")));
  EXPECT_TRUE(hop::Consumer<hop::Tensor>(pool, "frames").receive());
  hop::remove_channel(pool, "bundles");
  hop::remove_channel(pool, "frames");
  bundle = {};
  EXPECT_TRUE(is_empty(pool));
}

TEST_F(Limit, CapacityIsOneTebibyte) {
  EXPECT_ERROR(limit_exceeded, small_pool(1024 * gib + 1));
  EXPECT_ERROR(limit_exceeded, small_pool(~std::size_t{0}));
  if (sanitized || emulated()) GTEST_SKIP() << "a sanitizer or an emulator may not map 1 TiB";
  pool = small_pool(1024 * gib);
  EXPECT_EQ(pool.stats().capacity, 1024 * gib);
  EXPECT_LT(pool.stats().committed_bytes, mib);
  EXPECT_EQ(values_of(counting(pool, {2})), (Values{0, 1}));
}

TEST_F(Limit, PoolSeats1024Workers) {
  if (emulated()) GTEST_SKIP() << "the emulator is slow to start a thousand processes";
  EXPECT_ERROR(limit_exceeded, hop::Workers(pool, {.command = {"true"}, .count = 1025}));
  {
    const hop::Workers most(pool, {.command = {"true"}, .count = 1024});
    EXPECT_EQ(most.status().size(), 1024U);
    EXPECT_ERROR(limit_exceeded, hop::Workers(pool, {.command = {"true"}}));
  }
  EXPECT_NO_THROW(hop::Workers(pool, {.command = {"true"}}).wait());
}

}  // namespace

#include <dlfcn.h>

#include "libraries/alike.hpp"
#include "support/tensors.hpp"

namespace {

using namespace support;
using namespace std::chrono_literals;

using Client = hop::Client<int, int>;
using Server = hop::Server<int, int>;

/// A plug-in, loaded so that it shares no symbol with the program.
class Plugin {
 public:
  explicit Plugin(const std::string& name)
      : handle_(dlopen((PLUGINS "/libplugin_" + name + ".so").c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin() { dlclose(handle_); }

  template <class Function>
  [[nodiscard]] Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }
  const Alike* operator->() const { return find<decltype(alike)>("alike")(); }

 private:
  void* handle_;
};

/// Runs a worker to its end, which must be a clean one.
void run_worker(const Role& role, const Arguments& arguments = {}) {
  hop::Workers workers(small_pool(), {.command = role.command(arguments)});
  workers.wait();
  EXPECT_EQ(workers.status().at(0).exit_code, 0);
}

/// What the host's `call_timeout` goes by.
std::int64_t busy_since(const hop::Pool& pool) {
  return hop::detail::attachment_of(pool).seat()->busy_since.load();
}

/// Expects a handler to be refused when `call` calls its own service.
void expect_refusal_of_cycle(const hop::Pool& pool, Callback<int> call) {
  auto future = Client(pool, "self").submit(0);
  std::stop_source stop;
  Server(pool, "self").serve([&](int) { return stop.request_stop(), call(); }, stop.get_token());
  EXPECT_ERROR_SAYING(invalid_argument, "called by its own handler", future.get());
}

/// The parameter names the plug-in.
struct Copies : testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(, Copies, testing::Values("open", "sealed"),
                         [](const auto& each) { return each.param; });

const Role timers("timers", [](const Arguments& arguments) {
  const auto pool = hop::Pool::inherit();
  const Plugin plugin(arguments.at(0));
  const Client client(pool, "work");
  std::array futures{client.submit(1), client.submit(2), client.submit(3)};
  Server server(pool, "work");

  auto stuck = server.accept().value();
  const std::int64_t first = busy_since(pool);
  ASSERT_NE(first, 0);
  plugin->reply(plugin->accept(pool, "work"));
  EXPECT_EQ(busy_since(pool), first);

  auto theirs = plugin->accept(pool, "work");
  EXPECT_EQ(busy_since(pool), first);
  plugin->reply(std::move(stuck));
  EXPECT_GT(busy_since(pool), first);
  theirs.reply(3);
  EXPECT_EQ(busy_since(pool), 0);
  for (int index = 0; auto& future : futures) EXPECT_EQ(future.get(), ++index);
});

TEST_P(Copies, TimeTheOldestCallWhicheverTookOrAnswersIt) { run_worker(timers, {GetParam()}); }

TEST_P(Copies, RefuseACycleThroughAnother) {
  const Plugin plugin(GetParam());
  const auto pool = small_pool();
  expect_refusal_of_cycle(pool, [&] { return plugin->call(pool, "self"); });
}

TEST_P(Copies, TellTheCallerWhatAnotherThrewWhileItHadTheCall) {
  const Plugin plugin(GetParam());
  const auto pool = small_pool();
  auto future = Client(pool, "work").submit(0);
  std::stop_source stop;
  const auto handler = [&](Alike::Call call) {
    stop.request_stop();
    plugin->throw_at(std::move(call));
  };
  Server(pool, "work").serve(handler, stop.get_token());
  EXPECT_ERROR_SAYING(overloaded, "from the plug-in", future.get());
}

TEST_P(Copies, ThrowErrorsThatOutliveThem) {
  std::exception_ptr thrown;
  {
    const Plugin plugin(GetParam());
    try {
      plugin->open("/proc/self/fd/0#1");
    } catch (...) {
      thrown = std::current_exception();
    }
  }
  ASSERT_TRUE(thrown);
  try {
    std::rethrow_exception(thrown);
  } catch (const hop::Error& error) {
    EXPECT_EQ(error.code(), make_error_code(hop::Errc::not_found));
    EXPECT_EQ(error.code().message(), "not_found");
  }
}

TEST_P(Copies, TakeEachOthersTensorsWithoutACopyOrALeak) {
  const auto pool = small_pool();
  {
    const Plugin plugin(GetParam());
    const hop::Pool theirs = plugin->open(pool.address());
    const hop::Tensor here(pool, "here", hop::DType::uint8, {16});
    const hop::Tensor there(theirs, "there", hop::DType::uint8, {16});
    EXPECT_EQ(plugin->wrap(theirs, here.raw(), 16).raw(), here.raw());
    EXPECT_EQ(hop::Tensor::from_memory(pool, "", hop::DType::uint8, {16}, there.raw()).raw(),
              there.raw());
  }
  EXPECT_TRUE(is_empty(pool));
  EXPECT_EQ(pool.stats().participants, 1U);
}

TEST_P(Copies, HoldOffAForkWithOneLock) {
  EXPECT_EQ(Plugin(GetParam())->fork_guard(), &hop::detail::ForkGuard::instance());
}

TEST_P(Copies, LeaveCallsAndThreadsThatOutliveAnUnload) {
  const auto pool = small_pool();
  const Client client(pool, "work");
  auto answered = client.submit(1);
  auto theirs = Plugin(GetParam())->accept(pool, "work");
  theirs.reply(2);
  EXPECT_EQ(answered.get(), 2);

  auto cancelled = client.submit(3);
  const auto call = Server(pool, "work").accept().value();
  Plugin(GetParam())->watch(call);  // The plug-in's code starts the thread of this server.
  cancelled.cancel();
  EXPECT_TRUE(eventually([&] { return call.stop_token().stop_requested(); }));
}

const Role stopping("stopping", [](const Arguments& arguments) {
  const std::stop_token theirs = Plugin(arguments.at(0))->stop_token();
  EXPECT_EQ(theirs, hop::this_worker::stop_token());
  hop::this_worker::ready();
  EXPECT_TRUE(eventually([&] { return theirs.stop_requested(); }));
});

TEST_P(Copies, HaveOneStopTokenThatOutlivesAnUnload) {
  hop::Workers workers(small_pool(), {.command = stopping.command({GetParam()})});
  workers.stop();
  EXPECT_EQ(workers.status().at(0).exit_code, 0);
}

const Role old_abi("old_abi", [](const Arguments&) {
  const auto pool = hop::Pool::inherit();
  const std::string address = pool.address();
  const Plugin plugin("old_abi");
  const Client client(pool, "work");
  const std::array futures{client.submit(1), client.submit(2)};

  const auto stuck = Server(pool, "work").accept().value();
  const std::int64_t first = busy_since(pool);
  ASSERT_NE(first, 0);
  plugin.find<void(const char*, const char*)>("answer_one")(address.c_str(), "work");
  EXPECT_EQ(busy_since(pool), first);

  const auto call_one = plugin.find<int(const char*, const char*)>("call_one");
  expect_refusal_of_cycle(pool, [&] { return call_one(address.c_str(), "self"); });
});

TEST(OtherCopy, ForAnotherStandardLibraryStillSharesTimersAndHandlers) { run_worker(old_abi); }

TEST(OtherCopy, MayWaitForAThreadWhileItLoads) {
  EXPECT_EQ(Plugin("initialiser").find<std::size_t()>("tensors_at_load")(), 1U);
}

TEST(OtherCopy, WithAnotherLayoutIsRefusedBothWaysAndKeepsToItself) {
  static const std::string own = hop::detail::pool_stamp().text();
  const auto pool = small_pool();
  const Plugin first("open");  // It offers the linker every symbol that the other one has.
  const hop::Pool attached = first->open(pool.address());

  const Plugin other("other_build");
  EXPECT_ERROR_SAYING(incompatible, "made by " + own + ", and this program has tensorhop",
                      other.find<void(const char*)>("open_pool")(pool.address().c_str()));
  other.find<void(void (*)(const char*))>("with_pool")([](const char* address) {
    EXPECT_ERROR_SAYING(incompatible, "this program has " + own, hop::Pool::open(address));
  });

  std::size_t forms = 0;
  for (const auto* part = hop::detail::Copies::parts().load(); part; part = part->next) {
    if (std::string_view(part->name) == "attachments") ++forms;
  }
  EXPECT_EQ(forms, 2U);
}

}  // namespace

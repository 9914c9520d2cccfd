// Stands for a machine in the tests: a pool, some models, and a client. It prints the pool's
// address, and then answers each line on its standard input with a line.
//
//   gateway_test_machine NAME CAPACITY [POOL]
#include <condition_variable>
#include <iostream>
#include <list>
#include <map>
#include <sstream>
#include <tensorhop/tensorhop.hpp>
#include <thread>

namespace hop = tensorhop;
using namespace std::chrono_literals;
using hop::Bundle;
using hop::DType;
using hop::Tensor;
using Call = hop::Call<Bundle, Bundle>;
using Client = hop::Client<Bundle, Bundle>;

namespace {

/// Named counts, which the tests read and set.
class Counters {
 public:
  std::int64_t add(const std::string& name, std::int64_t amount = 1) {
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
    return counts_[name] += amount;
  }

  bool await(const std::string& name, std::int64_t least, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    return changed_.wait(lock, stop, [&] { return counts_[name] >= least; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, std::int64_t> counts_;
};

class Machine {
 public:
  Machine(std::string name, hop::Pool pool) : name_(std::move(name)), pool_(std::move(pool)) {
    std::cout << pool_.address() << std::endl;
  }

  std::string obey(const std::string& verb, const std::string& word, std::istream& numbers) {
    std::int64_t first = 0;
    std::int64_t second = 0;
    numbers >> first >> second;
    if (verb == "add") return std::to_string(counters_.add(word, first));
    if (verb == "used") return std::to_string(pool_.stats().used_bytes);
    if (verb == "stats") return statistics(word);
    if (verb == "call") return call(word, first, second);
    if (verb == "serve") {
      serve(word);
    } else if (verb == "batch") {  // The service "batched", with batches of that many rows.
      const hop::BatchOptions options{.max_rows = static_cast<std::size_t>(first),
                                      .cache_bytes = static_cast<std::size_t>(second)};
      batchers_.emplace_back(pool_, "batched", word, options);
    } else if (verb == "map") {
      threads_.emplace_back([=, this](const std::stop_token& stop) { map(word, first, stop); });
    } else if (verb == "fill") {
      for (const std::size_t size : {1U << 20U, 1U << 14U, 256U}) {
        while (auto buffer = pool_.try_allocate(size)) ballast_.push_back(*std::move(buffer));
      }
    } else if (verb == "free") {
      ballast_.clear();
    } else {
      throw std::invalid_argument("no command " + verb);
    }
    return "done";
  }

 private:
  [[nodiscard]] Tensor number(std::string_view name, std::int64_t value) const {
    return Tensor::from_memory(pool_, name, DType::int64, {1}, &value);
  }

  [[nodiscard]] Tensor filled(std::int64_t bytes) const {
    Tensor made(pool_, "bytes", DType::uint8, {bytes});
    std::ranges::fill(made.data<std::uint8_t>(), 7);
    return made;
  }

  static std::int64_t given(const Bundle& bundle, std::string_view name) {
    return bundle.contains(name) ? bundle.at(name).at<const std::int64_t>(0) : 0;
  }

  void serve(const std::string& model) {
    hop::ServiceOptions options;
    if (model == "declared") {
      options.inputs = {{"x", DType::float32, {-1, 4}}};
      options.outputs = options.inputs;
    }
    if (model == "remarks") {
      options.outputs = {{"x", DType::float32, {-1, 4}},
                         {"tensorhop.parameters", DType::string, {-1}, true}};
    }
    if (model == "sparing") {
      options.outputs = {{"x", DType::int64, {1}}, {"y", DType::int64, {1}, true}};
    }
    if (model == "fixed") {
      options.inputs = {{"x", DType::float32, {-1, 4}}, {"scale", DType::float32, {1}, true}};
    }
    options.streams = model == "count";
    if (model == "narrow") options.max_queue = 1;
    hop::Server<Bundle, Bundle> server(pool_, model, options);
    const std::int64_t index = counters_.add("servers");
    threads_.emplace_back([=, this, own = std::move(server)](const std::stop_token& stop) mutable {
      own.serve([&](Call call) { answer(model, index, call); }, stop);
    });
  }

  void answer(const std::string& model, std::int64_t server, Call& call) {
    const Bundle request = std::move(call.request());
    const std::int64_t turn = counters_.add("begun");
    const auto fail = [&] {
      call.fail(static_cast<hop::Errc>(given(request, "code")), request.at("why").string_at(0));
    };
    if (model == "who") {
      const auto deadline = call.deadline();
      call.reply(
          {Tensor::from_strings(pool_, "machine", {name_}), number("server", server),
           number("turn", turn), number("x", given(request, "x")),
           number("priority", static_cast<std::int64_t>(call.priority())),
           number("key", static_cast<std::int64_t>(call.affinity().value_or(-1))),
           number("seconds", deadline ? (*deadline - std::chrono::steady_clock::now()) / 1s : -1)});
    } else if (model == "notes") {
      call.reply(
          {describe(call.parameters()), Tensor::from_strings(pool_, "trace", {call.trace()})});
    } else if (model == "gated") {  // It writes its items, waits at its gate, and replies or fails.
      write_items(call, given(request, "items"), 0);
      counters_.await("gate", given(request, "gate"), call.stop_token());
      request.contains("code") ? fail() : call.reply({request.at("x"), number("turn", turn)});
    } else if (model == "hold" || model == "narrow") {
      const bool released = counters_.await("release", 1, call.stop_token());
      released ? call.reply(request) : static_cast<void>(counters_.add("cancelled"));
    } else if (model == "count") {
      write_items(call, given(request, "items"), given(request, "size"));
      request.contains("code") ? fail() : call.finish();
    } else if (model == "fail") {
      fail();
    } else if (model == "die") {
      call.abandon();
    } else if (model == "big") {
      call.reply({filled(given(request, "size"))});
    } else if (model == "views") {
      const Tensor& x = request.at("x");
      call.reply({x.transpose(0, 1).renamed("turned"), x.slice(1, 1, 3).renamed("columns"),
                  x.slice(0, 1, x.shape()[0]).renamed("rows")});
    } else if (model == "complex") {
      call.reply({Tensor(pool_, "z", DType::complex64, {1})});
    } else {
      call.reply(request);
    }
  }

  /// Each becomes a string: its name, the index of its type, and its value.
  [[nodiscard]] Tensor describe(const hop::Parameters& parameters) const {
    std::vector<std::string> lines;
    for (const auto& [name, value] : parameters) {
      std::ostringstream line;
      line << name << " " << value.index() << " ";
      std::visit([&](const auto& one) { line << one; }, value);
      lines.push_back(line.str());
    }
    return Tensor::from_strings(pool_, "parameters", lines);
  }

  void write_items(Call& call, std::int64_t items, std::int64_t size) {
    try {
      for (std::int64_t index = 0; index < items; ++index) {
        call.write({number("index", index), filled(size)});
        counters_.add("written");
      }
    } catch (const hop::Error& error) {
      if (error.code() == hop::Errc::cancelled) counters_.add("cancelled");
      throw;
    }
  }

  std::string statistics(const std::string& service) const {
    const hop::ServiceStats stats = Client(pool_, service).stats();
    std::ostringstream line;
    line << "servers " << stats.servers << " queued " << stats.queued << " running "
         << stats.running << " attempts " << stats.queue_time.count;
    return line.str();
  }

  /// Gives the machine that answered and the key that it saw, or the error's name. A negative key
  /// is none, and -2 adds a parameter that the protocol reserves.
  std::string call(const std::string& service, std::int64_t key, std::int64_t retries) const {
    hop::CallOptions options{.timeout = 60s, .retries = static_cast<std::size_t>(retries)};
    if (key == -2) options.parameters["timeout"] = std::int64_t{1};
    if (key >= 0) options.affinity = static_cast<std::uint64_t>(key);
    try {
      const Bundle reply = Client(pool_, service).call({number("x", 1)}, options);
      return std::string(reply.at("machine").string_at(0)) + " " +
             std::to_string(given(reply, "key"));
    } catch (const hop::Error& error) {
      return error.code().message() + (error.is_remote() ? " remote" : " local");
    }
  }

  /// Counts the replies that come in order, and takes no more than the counter "allowed" says.
  void map(const std::string& service, std::int64_t items, const std::stop_token& stop) try {
    struct Item {
      const Machine* machine;
      std::int64_t x;
      operator Bundle() const { return {machine->number("x", x)}; }
    };
    std::vector<Item> input;
    for (std::int64_t x = 0; x < items; ++x) input.push_back({this, x});
    std::int64_t next = 0;
    for (const Bundle& reply :
         Client(pool_, service).map(input, {.call = {.retries = 2, .stop = stop}})) {
      if (given(reply, "x") != next++) throw std::runtime_error("a reply is out of order");
      counters_.add("by_" + std::string(reply.at("machine").string_at(0)));
      if (!counters_.await("allowed", next, stop)) return;
      counters_.add("mapped");
    }
    counters_.add("ended");
  } catch (const std::exception& error) {
    std::cerr << "map: " << error.what() << '\n';
    counters_.add("ended");
  }

  std::string name_;
  hop::Pool pool_;
  Counters counters_;
  std::vector<hop::Buffer> ballast_;
  std::list<hop::Batcher> batchers_;
  std::list<std::jthread> threads_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const hop::PoolOptions options{.capacity = std::stoul(argv[2])};
  Machine machine(argv[1],
                  argc > 3 ? hop::Pool::create(argv[3], options) : hop::Pool::create(options));
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string verb;
    std::string word;
    words >> verb >> word;
    std::cout << machine.obey(verb, word, words) << std::endl;
  }
  std::_Exit(0);  // A model may still hold a call.
}

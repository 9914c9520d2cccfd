// The batch planner on plain values, with a clock that the tests move.

#include <gtest/gtest.h>

#include <random>
#include <set>
#include <tensorhop/detail/batch/planner.hpp>

namespace {
namespace planning {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;
using tensorhop::detail::BatchLimits;

struct Job {
  std::size_t rows = 1;
  std::size_t length = 1;
  nanoseconds arrival{0};
  std::size_t id = 0;
  char kind = 'a';
  tensorhop::Priority priority = tensorhop::Priority::normal;
  bool patient = false;
};
using Planner = tensorhop::detail::Planner<Job>;
using Batch = Planner::Batch;

bool always(const Job& /*job*/) { return true; }

void add(Planner& planner, std::size_t count, Job job = {}) {
  for (std::size_t i = 0; i < count; ++i) planner.add({job.kind}, job);
}

/// It has just answered `callers` at 1 s, in a batch that took `model_time`.
Planner warm(BatchLimits limits, nanoseconds model_time, std::size_t callers = 1) {
  Planner planner(limits);
  add(planner, callers);
  planner.succeeded(1s, planner.take(0s, always).size(), model_time);
  return planner;
}

std::size_t longest(const Batch& batch) { return std::ranges::max(batch, {}, &Job::length).length; }

std::size_t padding(const Batch& batch) {
  const std::size_t length = longest(batch);
  std::size_t sum = 0;
  for (const Job& job : batch) sum += job.rows * (length - job.length);
  return sum;
}

TEST(Planner, SendsALoneRequestAtOnce) {
  Planner planner({32, 0, 5ms});
  for (nanoseconds time = 0s; time < 20ms; time += 2ms) {
    add(planner, 1, {.arrival = time});
    ASSERT_EQ(planner.take(time, always).size(), 1U);
    planner.succeeded(time + 2ms, 1, 2ms);
  }
}

TEST(Planner, WaitsForTheCallersItHasJustAnsweredAndNoLonger) {
  Planner planner = warm({32, 0, 5ms}, 4ms, 8);
  add(planner, 7, {.arrival = 1s});
  EXPECT_EQ(planner.due(), 1s + 1ms);
  EXPECT_TRUE(planner.take(1s + 999us, always).empty());
  add(planner, 1, {.arrival = 1s});
  EXPECT_EQ(planner.take(1s, always).size(), 8U);

  planner.succeeded(2s, 8, 4ms);
  add(planner, 1, {.arrival = 3s});
  EXPECT_EQ(planner.take(3s, always).size(), 1U) << "they did not come, and it is idle again";
}

TEST(Planner, DelayFollowsModelTimeAndWorkersBelowItsLimit) {
  Planner planner = warm({32, 0, 5ms}, 8ms);
  EXPECT_EQ(planner.delay(), 2ms);
  planner.set_workers(4);
  EXPECT_EQ(planner.delay(), 500us);
  for (int i = 0; i < 20; ++i) {
    add(planner, 32);
    planner.succeeded(1s, planner.take(1s, always).size(), 1s);
  }
  EXPECT_EQ(planner.delay(), 5ms);
  add(planner, 1, {.arrival = 1s});
  planner.close();
  EXPECT_EQ(planner.take(1s, always).size(), 1U);
}

TEST(Planner, KeepsOneFullBatchReadyBehindEachWorker) {
  Planner planner = warm({4, 0, 5ms}, 1ms);
  planner.set_workers(2);
  add(planner, 11);
  EXPECT_EQ(planner.take(2s, always).size(), 4U);
  EXPECT_EQ(planner.take(2s, always).size(), 4U);
  EXPECT_EQ(planner.due(), Planner::never) << "three rows can still become four";
  add(planner, 21);
  EXPECT_EQ(planner.take(2s, always).size(), 4U);
  EXPECT_EQ(planner.take(2s, always).size(), 4U);
  EXPECT_EQ(planner.due(), Planner::never);
}

TEST(Planner, ServesALongRequestAmongAStreamOfShortOnes) {
  Planner planner({8, 512, 5ms});
  add(planner, 24, {.length = 8});
  add(planner, 1, {.length = 512});
  for (int turn = 0; turn < 4; ++turn) {
    add(planner, 16, {.length = 8});
    const Batch batch = planner.take(1s, always);
    EXPECT_EQ(longest(batch), turn < 3 ? 8U : 512U);
    planner.ended();
  }
}

TEST(Planner, PadsUnderHalfAsMuchAsArrivalOrder) {
  for (const std::size_t backlog : {128U, 1000U}) {
    std::mt19937 random(7);
    Planner planner({32, 0, 5ms});
    std::size_t planned = 0;
    std::size_t in_order = 0;
    Batch arrived;
    for (std::size_t left = 3200; left != 0 || !planner.idle(); planner.ended()) {
      for (; left != 0 && planner.queued_rows() < backlog; --left) {
        arrived.push_back({.length = 8 + random() % 505});
        add(planner, 1, arrived.back());
        if (arrived.size() == 32) in_order += padding(std::exchange(arrived, {}));
      }
      planned += padding(planner.take(1s, always));
    }
    EXPECT_LE(2 * planned, in_order) << "with a backlog of " << backlog;
  }
}

TEST(Planner, LooksAtAsFewRequestsInALongQueueAsInAShortOne) {
  for (const std::size_t queued : {320U, 32'000U}) {
    Planner planner({32, 0, 5ms});
    for (std::size_t i = 0; i < queued; ++i) add(planner, 1, {.length = 8 + i * 7 % 505});
    std::size_t looks = 0;
    EXPECT_EQ(planner.take(1s, [&](const Job&) { return ++looks != 0; }).size(), 32U);
    EXPECT_LE(looks, 33U);
  }
}

TEST(Planner, SendsRequestsAloneWhileEverythingFails) {
  Planner planner({8, 0, 5ms});
  add(planner, 16);
  for (std::size_t i = 0; i < Planner::failures_before_going_alone; ++i) {
    planner.note_failure_alone();
  }
  EXPECT_EQ(planner.take(1s, always).size(), 1U);
  planner.succeeded(1s, 1, 1ms);
  EXPECT_EQ(planner.take(1s, always).size(), 8U);
}

/// Random arrivals, cancellations, failures and workers, against a plain list of what is queued.
class Traffic {
 public:
  explicit Traffic(unsigned seed)
      : random_(seed), limits_{1 + below(16), below(2) * (64 + below(200)), below(6) * 1ms} {}

  void run() {
    for (int step = 0; step < 600 || !planner_.idle(); ++step) {
      ASSERT_LT(step, 100'000) << "it never drains";
      time_ += below(400) * 1us;
      if (below(50) == 0) planner_.set_workers(workers_ = 1 + below(3));
      for (std::size_t count = step < 600 ? below(3) : 0; count != 0; --count) arrive();
      if (next_id_ != 0 && below(6) == 0) cancelled_.insert(below(next_id_));
      if (below(40) == 0) planner_.sweep(wanted());
      if (!running_.empty() && below(2) == 0) end_one();
      while (take()) {
      }
      check_rest();
      if (testing::Test::HasFailure()) return;
    }
    EXPECT_TRUE(queued_.empty());
    EXPECT_EQ(settled_, next_id_);
  }

 private:
  struct Wanted {
    Traffic* traffic;
    bool operator()(const Job& job) const {
      if (!traffic->cancelled_.contains(job.id)) return true;
      traffic->settled_ += traffic->queued_.erase(job.id);
      return false;
    }
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }
  Wanted wanted() { return {this}; }

  void arrive() {
    const std::size_t length = below(64);
    const std::size_t rows = below(4) == 0 ? below(limits_.rows_at(length) + 1) : 1;
    const Job job{rows, length, time_, next_id_++, static_cast<char>('a' + below(3))};
    queued_[job.id] = job;
    planner_.add({job.kind}, job);
  }

  bool take() {
    Batch batch = planner_.take(time_, wanted());
    if (batch.empty()) return false;
    EXPECT_LT(running_.size(), 2 * workers_);
    if (!repeated_.contains(batch.front().id)) {
      EXPECT_EQ(batch.front().id, queued_.begin()->first) << "the oldest was passed over";
    }
    std::size_t rows = 0;
    for (const Job& job : batch) {
      EXPECT_EQ(queued_.erase(job.id), 1U) << "it was sent twice";
      EXPECT_FALSE(cancelled_.contains(job.id));
      EXPECT_EQ(job.kind, batch.front().kind);
      rows += job.rows;
    }
    EXPECT_LE(std::max(rows, batch.size()), limits_.max_rows);
    EXPECT_TRUE(limits_.max_elements == 0 || rows * longest(batch) <= limits_.max_elements);
    running_.push_back(std::move(batch));
    return true;
  }

  void end_one() {
    const Batch batch = running_.front();
    running_.pop_front();
    if (below(5) != 0) {
      planner_.succeeded(time_, batch.size(), (1 + below(40)) * 1ms);
    } else if (planner_.ended(); batch.size() == 1) {
      planner_.note_failure_alone();
    } else {
      for (const Job& job : batch) queued_[*repeated_.insert(job.id).first] = job;
      return planner_.repeat(batch, (batch.size() + 1) / 2);
    }
    settled_ += batch.size();
  }

  void check_rest() const {
    std::size_t rows = 0;
    for (const auto& [id, job] : queued_) rows += std::max<std::size_t>(job.rows, 1);
    EXPECT_EQ(planner_.queued_rows(), rows);
    EXPECT_EQ(planner_.in_flight(), running_.size());
    EXPECT_LE(planner_.delay(), limits_.max_delay);
    if (queued_.empty() || running_.size() >= workers_) return;
    EXPECT_LT(rows, 2 * limits_.max_rows) << "a worker is idle beside a backlog";
    EXPECT_LE(planner_.due(), queued_.begin()->second.arrival + limits_.max_delay);
    EXPECT_LE(planner_.due(), time_ + planner_.delay());
  }

  std::mt19937 random_;
  BatchLimits limits_;
  Planner planner_{limits_};
  nanoseconds time_{0};
  std::size_t workers_ = 1;
  std::size_t next_id_ = 0;
  std::size_t settled_ = 0;
  std::map<std::size_t, Job> queued_;
  std::set<std::size_t> cancelled_;
  std::set<std::size_t> repeated_;
  std::deque<Batch> running_;
};

TEST(Planner, KeepsItsPromisesUnderRandomTraffic) {
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Traffic(seed).run();
  }
}

}  // namespace planning
}  // namespace

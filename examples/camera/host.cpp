// A camera feeds a detector, a recorder and a preview. The host hears from all three in one epoll
// loop, beside a timer. At each tick it kills a stage, once the last one has come back.

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <deque>
#include <iostream>
#include <map>

#include "messages.hpp"

constexpr std::array names{"camera", "detector", "recorder", "preview"};

struct Stage {
  Stage(const hop::Pool& pool, const char* name)
      : worker(pool, {.command = {"./stage", name}, .max_restarts = 3}) {}

  hop::Workers worker;
  pid_t heard = 0;  // the last of its processes that did some work
  std::uint64_t frames = 0;
  std::uint64_t missed = 0;
};

int watch(int epoll, int descriptor) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = descriptor}};
  if (epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event) != 0) {
    throw std::system_error(errno, std::generic_category(), "epoll_ctl");
  }
  return descriptor;
}

int main() {
  auto pool = hop::Pool::create();
  std::map<std::uint64_t, hop::Consumer<Report>> reports;
  hop::WaitSet sources(pool);
  for (std::uint64_t key = 1; key < names.size(); ++key) {
    sources.add(reports.try_emplace(key, pool, names.at(key)).first->second, key);
  }
  std::deque<Stage> stages;
  for (const char* name : names) stages.emplace_back(pool, name);

  const int epoll = epoll_create1(EPOLL_CLOEXEC);
  const int timer = watch(epoll, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  const itimerspec ticks{.it_interval = {0, 250'000'000}, .it_value = {0, 250'000'000}};
  timerfd_settime(timer, 0, &ticks, nullptr);
  watch(epoll, sources.fd());

  std::size_t kills = 0;
  for (epoll_event event{}; kills <= stages.size();) {
    if (epoll_wait(epoll, &event, 1, -1) != 1) continue;
    if (event.data.fd == sources.fd()) {
      for (const std::uint64_t key : sources.try_wait()) {
        while (const std::optional<Report> report = reports.at(key).try_receive()) {
          if (!report->right) throw std::runtime_error("a frame was wrong");
          stages[0].heard = report->camera;
          stages[key].heard = report->stage;
          stages[key].missed = report->missed;
          ++stages[key].frames;
        }
      }
    } else if (std::uint64_t count = 0; read(timer, &count, sizeof count) > 0) {
      const auto is_working = [](const Stage& stage) {
        const hop::WorkerStatus status = stage.worker.status().at(0);
        return status.ready && stage.heard == status.pid;
      };
      const bool noticed = kills == 0 || stages[kills - 1].worker.status().at(0).restarts != 0;
      if (!noticed || !std::ranges::all_of(stages, is_working)) continue;
      if (kills != 0) std::cout << "the " << names.at(kills - 1) << " was killed, and is back\n";
      if (kills != stages.size()) kill(stages[kills].heard, SIGKILL);
      ++kills;
    }
  }

  for (; stages.size() > 1; stages.pop_back()) {  // The camera stops last.
    std::cout << names.at(stages.size() - 1) << ": " << stages.back().frames << " frames, "
              << stages.back().missed << " missed since its restart\n";
  }
}

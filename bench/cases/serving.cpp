// A model behind HTTP, beside other model servers. bench/python/serving.py has the job.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "cases/cases.hpp"
#include "cases/interpreter.hpp"

namespace bench {
namespace {

constexpr int most_rounds = 5;

struct Contender {
  const char* name;
  const char* package;
};

constexpr std::array contenders{
    Contender{"tensorhop", "tensorhop"},
    Contender{"gateway", "tensorhop"},
    Contender{"litserve", "litserve"},
    Contender{"mosec", "mosec"},
};

class ServingSession : public Session {
 public:
  ServingSession(const std::string& contender, const std::string& model, double seconds)
      : interpreter_("serving.py", {contender, model}), seconds_(seconds) {
    interpreter_.ask({seconds});
  }
  ServingSession(const ServingSession&) = delete;
  ServingSession& operator=(const ServingSession&) = delete;
  ~ServingSession() override { interpreter_.ask_if_running({0}); }

  Reading round() override {
    const Numbers seconds = interpreter_.ask({seconds_});
    return {seconds.at(0), {{"p99", seconds.at(1)}, {"cpu", seconds.at(2)}}};
  }

 private:
  Interpreter interpreter_;
  double seconds_;
};

Target ahead_in(const std::string& figure, const std::string& extra) {
  return {"ahead of LitServe in " + figure,
          Target::Kind::speed_at_least,
          1,
          {"litserve"},
          "tensorhop",
          extra};
}

Target gateway_ahead_in(const std::string& figure, const std::string& extra) {
  return {"through the gateway, ahead of mosec in " + figure,
          Target::Kind::speed_at_least,
          1,
          {"mosec"},
          "gateway",
          extra};
}

Case serving(const Settings& settings, const std::string& model, double seconds,
             const std::vector<std::string>& packages) {
  Case spec{.measure = "serve",
            .variant = model,
            .unit = Unit::seconds_a_request,
            .bytes = image_bytes,
            .targets = {ahead_in("rate", ""), ahead_in("p99", "p99"), ahead_in("CPU time", "cpu"),
                        gateway_ahead_in("rate", ""), gateway_ahead_in("p99", "p99"),
                        gateway_ahead_in("CPU time", "cpu")}};
  for (const Contender& contender : contenders) {
    std::string missing = lacks_package(contender.package);
    for (const std::string& package : packages) {
      if (missing.empty()) missing = lacks_package(package);
    }
    if (missing.empty() && std::string_view(contender.name) == "gateway") missing = lacks_gateway();
    const auto start = [name = contender.name, model, seconds] {
      return std::make_unique<ServingSession>(name, model, seconds);
    };
    spec.entries.push_back(
        {contender.name, start, std::min(settings.rounds, most_rounds), missing});
  }
  return spec;
}

}  // namespace

void add_serving_cases(std::vector<Case>& cases, const Settings& settings) {
  if (settings.smoke) return;
  setenv("TENSORHOP_GATEWAY", gateway_program, 1);
  cases.push_back(serving(settings, "nothing", 1, {"fastapi"}));
  cases.push_back(serving(settings, "resnet18", 2.5, {"fastapi", "resnet18"}));
}

}  // namespace bench

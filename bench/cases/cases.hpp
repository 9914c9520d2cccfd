// What is measured, against whom, and the targets.
#pragma once

#include <string>
#include <vector>

#include "frame/case.hpp"
#include "work/traffic.hpp"

namespace bench {

void add_transport_cases(std::vector<Case>& cases, const Settings& settings);
void add_count_cases(std::vector<Case>& cases, const Settings& settings);
void add_waiting_cases(std::vector<Case>& cases, const Settings& settings);
void add_crowd_cases(std::vector<Case>& cases, const Settings& settings);
void add_scale_cases(std::vector<Case>& cases, const Settings& settings);
void add_broadcast_cases(std::vector<Case>& cases, const Settings& settings);
void add_event_loop_cases(std::vector<Case>& cases, const Settings& settings);
void add_call_cases(std::vector<Case>& cases, const Settings& settings);
void add_batching_cases(std::vector<Case>& cases, const Settings& settings);
void add_gateway_cases(std::vector<Case>& cases, const Settings& settings);
void add_cache_cases(std::vector<Case>& cases, const Settings& settings);
void add_memory_cases(std::vector<Case>& cases, const Settings& settings);
void add_startup_cases(std::vector<Case>& cases, const Settings& settings);
void add_python_cases(std::vector<Case>& cases, const Settings& settings);
void add_python_job_cases(std::vector<Case>& cases, const Settings& settings);
void add_serving_cases(std::vector<Case>& cases, const Settings& settings);

/// Every transport, tensorhop first.
std::vector<std::string> contender_names();
/// An entry for each. Those that copy or map every payload take at most `slow_rounds`.
std::vector<Entry> contender_entries(const Traffic& traffic, int rounds, int slow_rounds);

extern const char* const gateway_program;
/// Why an entry that needs the gateway cannot run, if it cannot.
std::string lacks_gateway();

/// Such as "64B" or "588KiB".
std::string size_name(std::size_t bytes);

/// One 224 x 224 image of three float channels.
inline constexpr std::size_t image_bytes = sizeof(float) * 3 * 224 * 224;

}  // namespace bench

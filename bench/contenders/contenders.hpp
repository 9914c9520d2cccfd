// How to start each contender. Only the tensorhop_*.cpp files include the library.
#pragma once

#include <memory>
#include <string>

#include "frame/case.hpp"

namespace bench {

struct Traffic;
struct Churn;

std::unique_ptr<Session> start_tensorhop(const Traffic& traffic);
/// The form is "tensor", "struct", "shared" or "bundle".
std::unique_ptr<Session> start_tensorhop_form(const Traffic& traffic, const std::string& form);
/// It is defined only in a build that has the C interface.
std::unique_ptr<Session> start_tensorhop_c(const Traffic& traffic);
std::unique_ptr<Session> start_floor(const Traffic& traffic);
/// A floor that goes through as many buffers as tensorhop has in flight.
std::unique_ptr<Session> start_deep_floor(const Traffic& traffic);
std::unique_ptr<Session> start_futex(const Traffic& traffic);
std::unique_ptr<Session> start_pipe(const Traffic& traffic);
std::unique_ptr<Session> start_socket(const Traffic& traffic);
std::unique_ptr<Session> start_message_queue(const Traffic& traffic);
std::unique_ptr<Session> start_managed(const Traffic& traffic);
std::unique_ptr<Session> start_fresh_segment(const Traffic& traffic);
std::unique_ptr<Session> start_zeromq(const Traffic& traffic);
std::unique_ptr<Session> start_iceoryx(const Traffic& traffic);
std::unique_ptr<Session> start_iceoryx2(const Traffic& traffic);

/// A round trip as a call.
std::unique_ptr<Session> start_tensorhop_calls(const Traffic& traffic);
/// A stream of replies, to requests that the consumer makes ahead.
std::unique_ptr<Session> start_tensorhop_jobs(const Traffic& traffic);
/// The same messages as the items of one streamed call.
std::unique_ptr<Session> start_tensorhop_items(const Traffic& traffic);
std::unique_ptr<Session> start_pipe_jobs(const Traffic& traffic);

/// Through topics, to `Traffic::subscribers`.
std::unique_ptr<Session> start_tensorhop_broadcast(const Traffic& traffic);
/// The value is the sender's time to make and send a message, and "send" is the second part.
std::unique_ptr<Session> start_tensorhop_bursts(std::size_t subscribers, std::size_t bytes,
                                                std::size_t bursts);
/// The value is the time to send a message, find it with a wait set, and receive it.
std::unique_ptr<Session> start_tensorhop_wait_set(std::size_t sources, std::size_t waits);

/// The job of work/camera.hpp, with so many frames in a round.
std::unique_ptr<Session> start_tensorhop_camera(std::size_t frames);
std::unique_ptr<Session> start_iceoryx2_camera(std::size_t frames);
std::unique_ptr<Session> start_zeromq_camera(std::size_t frames);

/// Why each cannot run here, or empty if it can.
std::string zeromq_missing();
std::string iceoryx_missing();
std::string iceoryx2_missing();

std::unique_ptr<Session> start_tensorhop_churn(const Churn& churn);
std::unique_ptr<Session> start_managed_churn(const Churn& churn);
/// The value is peak committed memory over the peak of live bytes.
std::unique_ptr<Session> start_tensorhop_footprint(const Churn& churn);

/// The value is the time from the end of a killed producer's exit to the consumer's `peer_lost`.
/// The consumer either blocks or polls; the producer holds a tensor that it has filled.
std::unique_ptr<Session> start_tensorhop_death(std::size_t touched_bytes, bool polls);

}  // namespace bench

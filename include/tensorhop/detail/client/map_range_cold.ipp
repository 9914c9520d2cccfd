#pragma once

#include <tensorhop/detail/client/map_range.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD Window::Window(std::shared_ptr<Caller> caller, bool ordered)
    : caller_(std::move(caller)) {
  if (!ordered) selector_.emplace(caller_->pool());
}

TENSORHOP_COLD void Window::add(Item item) {
  if (!selector_ || !item.call) return in_order_.push_back(std::move(item));
  selector_->add(*item.call, item.index);
  watched_.emplace(item.index, std::move(item));
}

TENSORHOP_COLD bool Window::wants_more(std::size_t limit) {
  if (size() >= (limit != 0 ? limit : caller_->appetite())) return false;
  Deadline at_once(over);
  return !line_up_answered(at_once) || (in_order_.front().call && !in_order_.front().call->poll());
}

TENSORHOP_COLD bool Window::wait(Deadline& deadline) {
  return line_up_answered(deadline) &&
         (!in_order_.front().call || in_order_.front().call->wait(deadline));
}

TENSORHOP_COLD std::vector<ClientCall*> Window::awaited() const {
  if (!in_order_.empty()) return {&*in_order_.front().call};
  std::vector<ClientCall*> calls;
  calls.reserve(watched_.size());
  for (const auto& each : watched_) calls.push_back(&*each.second.call);
  return calls;
}

TENSORHOP_COLD Window::Item Window::take() {
  Deadline never = Deadline::never();
  line_up_answered(never);
  Item item = std::move(in_order_.front());
  in_order_.pop_front();
  return item;
}

TENSORHOP_COLD bool Window::line_up_answered(Deadline& deadline) {
  if (in_order_.empty() && !watched_.empty() && selector_->wait(deadline, answered_)) {
    for (const std::uint64_t index : answered_) {
      selector_->remove(index);
      in_order_.push_back(std::move(watched_.extract(index).mapped()));
    }
  }
  return !in_order_.empty();
}

[[gnu::noinline]] TENSORHOP_COLD void fail_item(std::size_t index,
                                                const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Error& cause) {
    const auto code = static_cast<Errc>(cause.code().value());
    const std::string text = join({"item ", index, ": ", cause.what()});
    throw cause.is_remote() ? Error(FromHandler{}, code, text) : Error(code, text);
  }
}

}  // namespace tensorhop::detail

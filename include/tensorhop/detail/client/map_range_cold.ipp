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

TENSORHOP_COLD bool Window::has_ready() {
  if (in_order_.empty() && !watched_.empty()) {
    Deadline at_once(over);
    selector_->wait(at_once, answered_);
    line_up_answered();
  }
  return !in_order_.empty() && (!in_order_.front().call || in_order_.front().call->poll());
}

TENSORHOP_COLD Window::Item Window::take() {
  if (in_order_.empty()) {
    Deadline never = Deadline::never();
    selector_->wait(never, answered_);
    line_up_answered();
  }
  Item item = std::move(in_order_.front());
  in_order_.pop_front();
  return item;
}

TENSORHOP_COLD void Window::line_up_answered() {
  for (const std::uint64_t index : answered_) {
    selector_->remove(index);
    in_order_.push_back(std::move(watched_.extract(index).mapped()));
  }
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

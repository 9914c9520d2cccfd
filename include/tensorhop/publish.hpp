#pragma once

#if __cplusplus <= 201703L
#include <tensorhop/detail/basics/needs_cpp20.hpp>
#else

#include <string_view>
#include <tensorhop/detail/naming/publication.hpp>
#include <tensorhop/message.hpp>
#include <tensorhop/pool.hpp>

namespace tensorhop {

/// Keeps a message under a name, in the place of any earlier one, even after this process has
/// gone. Its tensors are shared, not copied, and so become read-only.
template <Message T>
void publish(const Pool& pool, std::string_view name, const T& message) {
  const std::string label = detail::label_for("publication", name);
  detail::Outgoing out(detail::attachment_of(pool), label, message);
  detail::publish(detail::attachment_of(pool), name, detail::signature_of<T>(), out);
}

/// What is published under a name, with read-only tensors. Throws `not_found` or `type_mismatch`.
template <Message T>
[[nodiscard]] T lookup(const Pool& pool, std::string_view name) {
  detail::Incoming in(detail::attachment_of(pool));
  detail::lookup(detail::attachment_of(pool), name, detail::signature_of<T>(), in);
  T message{};
  detail::decode(in, message);
  return message;
}

/// Frees the name, if it is in use. Those who looked it up keep their tensors.
inline void unpublish(const Pool& pool, std::string_view name) {
  const detail::Attachment& attachment = detail::attachment_of(pool);
  detail::check_name_length("publication", name);
  detail::unpublish(attachment, name);
}

}  // namespace tensorhop

#endif  // C++20

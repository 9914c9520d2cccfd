// The texts of errors, and the end of every handle.

#include "boundary.hpp"

#include <cstdio>
#include <new>
#include <sstream>

namespace tensorhop::c {
namespace {

static_assert(static_cast<int>(Errc::forked) == TENSORHOP_FORKED);

/// It allocates nothing. A text names its cause first and its remedy last, so it keeps both ends.
tensorhop_code report(const char* function, tensorhop_code code, std::string_view text, bool remote,
                      tensorhop_error* error) noexcept {
  if (error == nullptr) return code;
  error->code = code;
  error->remote = remote;
  char* end = error->text;
  const auto append = [&end](std::string_view part) { end += part.copy(end, part.size()); };
  // A handler's text stays as it is, so that passing it on does not make it grow.
  if (!remote) {
    append(function);
    append(": ");
  }
  const auto room = static_cast<std::size_t>(std::end(error->text) - end) - 1;
  if (text.size() > room) {
    constexpr std::string_view gap = " ... ";
    const auto splits_a_character = [&](std::size_t at) { return (text[at] & 0xc0) == 0x80; };
    std::size_t keep = (room - gap.size()) / 2;
    std::size_t resume = text.size() - keep;
    while (keep != 0 && splits_a_character(keep)) --keep;
    while (resume < text.size() && splits_a_character(resume)) ++resume;
    append(text.substr(0, keep));
    append(gap);
    text.remove_prefix(resume);
  }
  append(text);
  *end = '\0';
  return code;
}

template <class Boxed>
tensorhop_code destroy(Boxed* handle) noexcept {
  if (handle != nullptr && kind_of(handle) != Boxed::own_kind) return TENSORHOP_INVALID_ARGUMENT;
  delete handle;
  return TENSORHOP_OK;
}

}  // namespace

const char* name_of(Kind kind) noexcept {
  static constexpr const char* names[] = {
      "a tensorhop_pool",     "a tensorhop_tensor", "a tensorhop_bundle",  "a tensorhop_sender",
      "a tensorhop_receiver", "a tensorhop_client", "a tensorhop_future",  "a tensorhop_stream",
      "a tensorhop_server",   "a tensorhop_call",   "a tensorhop_wait_set"};
  const auto index = static_cast<std::uint64_t>(kind) - static_cast<std::uint64_t>(Kind::pool);
  return index < std::size(names) ? names[index] : "not a handle";
}

std::string name_of(DType dtype) {
  std::ostringstream text;
  text << dtype;
  return text.str();
}

void refuse_null(const char* argument) {
  throw Error(Errc::invalid_argument,
              std::string("`") + argument + "` is null. Give it a pointer that is not.");
}

void refuse_handle(const void* handle, const char* argument, const char* wanted) {
  const char* found = handle != nullptr ? name_of(kind_of(handle))
                                        : "null, as after a failure or once it is handed over";
  throw Error(Errc::invalid_argument,
              std::string("`") + argument + "` is " + found + ". Give it " + wanted + ".");
}

void refuse_number(const char* argument, std::int64_t value, const char* remedy) {
  throw Error(Errc::invalid_argument,
              std::string("`") + argument + "` is " + std::to_string(value) + ". " + remedy);
}

void report_outcome(const char* function, tensorhop_code code, tensorhop_error* error) noexcept {
  const char* text = code == TENSORHOP_END ? "nothing more will come."
                                           : "the wait ran out. Try again, or raise `wait_ns`.";
  report(function, code, text, false, error);
}

tensorhop_code report_exception(const char* function, tensorhop_error* error) noexcept {
  try {
    throw;
  } catch (const Error& thrown) {
    return report(function, thrown.code().value(), thrown.what(), thrown.is_remote(), error);
  } catch (const std::bad_alloc&) {
    return report(function, TENSORHOP_OUT_OF_MEMORY,
                  "this process has no memory left. Free some, or raise its limit.", false, error);
  } catch (const std::exception& thrown) {
    return report(function, TENSORHOP_UNEXPECTED, thrown.what(), false, error);
  } catch (...) {
    return report(function, TENSORHOP_UNEXPECTED, "an unknown exception was thrown.", false, error);
  }
}

}  // namespace tensorhop::c

using namespace tensorhop::c;

uint32_t tensorhop_abi_version() { return TENSORHOP_ABI_VERSION; }

tensorhop_code tensorhop_pool_free(tensorhop_pool* pool) { return destroy(pool); }
tensorhop_code tensorhop_tensor_free(tensorhop_tensor* tensor) { return destroy(tensor); }
tensorhop_code tensorhop_bundle_free(tensorhop_bundle* bundle) { return destroy(bundle); }
tensorhop_code tensorhop_sender_free(tensorhop_sender* sender) { return destroy(sender); }
tensorhop_code tensorhop_receiver_free(tensorhop_receiver* receiver) { return destroy(receiver); }
tensorhop_code tensorhop_client_free(tensorhop_client* client) { return destroy(client); }
tensorhop_code tensorhop_future_free(tensorhop_future* future) { return destroy(future); }
tensorhop_code tensorhop_stream_free(tensorhop_stream* stream) { return destroy(stream); }
tensorhop_code tensorhop_server_free(tensorhop_server* server) { return destroy(server); }
tensorhop_code tensorhop_call_free(tensorhop_call* call) { return destroy(call); }
tensorhop_code tensorhop_wait_set_free(tensorhop_wait_set* set) { return destroy(set); }

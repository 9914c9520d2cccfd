#pragma once

#include <tensorhop/detail/mailbox/mailbox.hpp>

#include "memory.hpp"

/// `Mailbox`, with the pool that its messages' arrays lie in.
namespace tensorhop::python {

class MailboxHandle {
 public:
  /// Without a pool, or where the pool cannot be used, it carries only pickles.
  MailboxHandle(PoolHandle* handle, bool automatic_pool, std::uint64_t max_count,
                std::uint64_t max_weight)
      : mailbox_(handle != nullptr ? &detail::attachment_of(handle->get()) : nullptr,
                 automatic_pool, max_count, max_weight) {
    if (handle == nullptr) return;
    use([&] { return handle->get(); });
    name_ = store_->inside().region.name();
  }

  /// Takes over what `descriptors()` and `pool_name()` gave in another process.
  MailboxHandle(int file, int bell, int token, std::string name)
      : mailbox_(file, bell, token), name_(std::move(name)) {}
  MailboxHandle(const MailboxHandle&) = delete;
  MailboxHandle& operator=(const MailboxHandle&) = delete;

  ~MailboxHandle() {
    const Alone alone;
    mailbox_.token() = detail::File();  // first, so that the last user's unread messages are freed
    if (store_ && --store_->mailboxes == 0) store_->tidy();
  }

  [[nodiscard]] std::array<int, 3> descriptors() const { return mailbox_.descriptors(); }
  [[nodiscard]] const std::string& pool_name() const { return name_; }

  /// Whether this process is in the pool. It joins if it must.
  bool reach() {
    try {
      if (mailbox_.token()) store();
    } catch (const Error&) {
      return false;
    }
    return attached() != nullptr;
  }

  /// Whether arrays can be sent through the pool.
  bool attach() {
    if (!reach()) return false;
    try {
      mailbox_.need_keeper(store_->inside());
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  /// A new block, or None if there is no room for it at once.
  nb::object allocate(std::size_t bytes, bool shared) {
    if (!attach() || (!shared && store_->alias() == nullptr)) return nb::none();
    std::optional<Buffer> buffer;
    try {
      std::optional<Unlocked> scope;
      if (bytes >= std::size_t{1} << 20) scope.emplace();
      buffer = store_->pool().try_allocate(shared ? bytes : Memory::block_for(bytes));
    } catch (const Error& error) {
      if (error.code() != Errc::out_of_memory && error.code() != Errc::limit_exceeded) throw;
    }
    if (!buffer) return nb::none();
    nb::object memory =
        make_memory(store_, *std::move(buffer), shared ? std::nullopt : std::optional(bytes));
    nb::inst_ptr<Memory>(memory)->map_pages();
    return memory;
  }

  /// The memory of the pool that an array lies in, with the offset of its first element; or None.
  /// A value counts only if the array starts where it does.
  nb::object locate(nb::handle array) {
    check_not_moved(array);
    const std::byte* first = fields_of(array).data;
    if (!mailbox_.token()) return nb::none();
    if (Memory* value = Memory::value_at(first)) {
      const bool ours = value->store().inside().region.identity().id == mailbox_.head().pool;
      if (!ours || value->is_private() || !attach()) return nb::none();
      return nb::make_tuple(nb::find(value), 0);
    }
    if (!reach()) return nb::none();
    std::optional<Buffer> buffer = store_->pool().find(first);
    if (!buffer || !attach()) return nb::none();
    const auto offset = first - buffer->data();
    if (fields_of(array).may_write()) share_on_purpose(*buffer);
    return nb::make_tuple(make_memory(store_, *std::move(buffer)), offset);
  }

  /// A tensor's block, and the arguments with which `Memory.tensor` gives the tensor back.
  nb::tuple share(nb::handle object) {
    if (!attach()) fail(Errc::limit_exceeded, {"this queue has no pool. Send the numpy()."});
    Deadline never = Deadline::never();
    const Tensor tensor = Importer(store_->inside(), "", never).from(store_->pool(), object);
    attachment_of(tensor);
    const detail::View& view = detail::Access::inside(tensor);
    if (tensor.writable()) share_on_purpose(tensor.buffer());
    return nb::make_tuple(make_memory(store_, tensor.buffer()), to_str(tensor.name()),
                          name_of(view.dtype), to_tuple(view.shape), to_tuple(view.strides),
                          view.byte_offset, tensor.writable());
  }

  /// Returns false if it is still full when the time is up. With `force` it is never full.
  bool put(std::uint64_t tag, const nb::bytes& bytes, const nb::list& parts, Timeout timeout,
           bool force) {
    if (!parts.empty() && !attach())
      fail(Errc::limit_exceeded, {"this queue cannot use its pool."});
    std::vector<detail::Enclosed> blocks;
    for (const nb::handle part : parts) {
      const auto& memory = nb::cast<const Memory&>(part);
      if (memory.is_private()) throw nb::buffer_error("a fork has made the memory private");
      blocks.push_back({memory.buffer(), memory.size(), memory.is_value()});
    }
    detail::Posting letter(attached(), tag, {bytes.c_str(), bytes.size()}, std::move(blocks));
    return carry_out(timeout, [&](Deadline& slice) { return mailbox_.put(letter, force, slice); });
  }

  /// The tag, the bytes and the parts of the first message; or None once the time is up.
  nb::object get(Timeout timeout, std::optional<std::size_t> reader) {
    detail::Letter letter;
    detail::Attachment* pool = attached();
    const auto get = [&](Deadline& slice) { return mailbox_.get(pool, reader, letter, slice); };
    Deadline deadline(duration_of(timeout));
    if (!carry_out(deadline, get)) return nb::none();
    if (letter.needs_pool) {
      pool = &store().inside();
      if (!carry_out(deadline, get)) return nb::none();
    }
    nb::list parts;
    for (detail::Enclosed& block : letter.blocks) parts.append(arrive(std::move(block)));
    return nb::make_tuple(letter.tag, nb::bytes(letter.bytes.data(), letter.bytes.size()), parts);
  }

  [[nodiscard]] std::uint64_t size() const { return mailbox_.log().size(); }

  /// Waits until there is room, or a message, and takes nothing.
  [[nodiscard]] bool wait(bool for_room, Timeout timeout) const {
    return carry_out(timeout, [&](Deadline& slice) { return mailbox_.wait(for_room, slice); });
  }

  /// Returns false if every message has been counted already.
  bool task_done() {
    bool counted = false;
    carry_out({}, [&](Deadline& slice) { return mailbox_.finish_one(counted, slice); });
    return counted;
  }

  void join() const {
    carry_out({}, [this](Deadline& slice) { return mailbox_.wait_until_finished(slice); });
  }

  /// A descriptor that is readable while there is a message.
  int fileno() {
    carry_out({}, [this](Deadline& slice) { return mailbox_.start_bell(slice); });
    return mailbox_.log().bell().descriptor();
  }

  std::uint64_t taken_by(std::size_t reader) { return mailbox_.taken_by(reader); }

  void tidy() {
    if (store_) store_->tidy();
  }

 private:
  /// Repeats a verb until it has done its work. Even with no time, it waits a little for a lock.
  template <class Verb, class Limit = Timeout>
  static bool carry_out(Limit&& limit, Verb verb) {
    return wait_for(limit, [&](Deadline& slice) {
      if (const detail::Mailbox::Outcome done = verb(slice)) return *done;
      Deadline moment(nanoseconds(1));
      return unlocked([&] { return verb(moment) == true; });
    });
  }

  [[nodiscard]] detail::Attachment* attached() const noexcept {
    return store_ && !store_->inherited() ? &store_->inside() : nullptr;
  }

  /// `open()` gives the pool, if this process has no store of it yet.
  template <class Open>
  void use(Open open) {
    store_ = Store::of(mailbox_.head().pool, open);
    store_->automatic = store_->automatic || mailbox_.head().automatic_pool;
    ++store_->mailboxes;
  }

  Store& store() {
    if (attached() != nullptr) return *store_;
    use([&] {
      return open_descriptor(mailbox_.token().descriptor(), mailbox_.head().pool, name_);
    });
    return *store_;
  }

  nb::object arrive(detail::Enclosed block) {
    auto& [buffer, size, is_value] = block;
    if (!is_value) return make_memory(store_, std::move(buffer));
    if (size > buffer.size() || Memory::block_for(size) > buffer.size()) {
      detail::fail_corrupt("a value is larger than its block");
    }
    if (store_->may_keep(size) && store_->alias() != nullptr &&
        !Memory::has_value_in(*store_, buffer)) {
      return make_memory(store_, std::move(buffer), size);
    }
    const auto address = reinterpret_cast<std::uintptr_t>(buffer.data());
    const std::byte* first = buffer.data() + (whole_pages(address) - address);
    store_->dropped_bytes += size;
    return owned(PyByteArray_FromStringAndSize(reinterpret_cast<const char*>(first),
                                               static_cast<Py_ssize_t>(size)));
  }

  detail::Mailbox mailbox_;
  std::string name_;
  std::shared_ptr<Store> store_;
};

inline void bind_mailboxes(Module& module) {
  bind_memory(module);
  Class<MailboxHandle>(module, "Mailbox")
      .def(nb::init<PoolHandle*, bool, std::uint64_t, std::uint64_t>(), "pool"_a.none(),
           "automatic_pool"_a, "max_count"_a, "max_weight"_a)
      .def(nb::init<int, int, int, std::string>())
      .def("descriptors", &MailboxHandle::descriptors)
      .def("pool_name", &MailboxHandle::pool_name)
      .def("reach", &MailboxHandle::reach)
      .def("allocate", &MailboxHandle::allocate)
      .def("locate", &MailboxHandle::locate)
      .def("share", &MailboxHandle::share)
      .def("put", &MailboxHandle::put)
      .def("get", &MailboxHandle::get)
      .def("size", &MailboxHandle::size)
      .def("wait", &MailboxHandle::wait)
      .def("task_done", &MailboxHandle::task_done)
      .def("join", &MailboxHandle::join)
      .def("fileno", &MailboxHandle::fileno)
      .def("taken_by", &MailboxHandle::taken_by)
      .def("tidy", &MailboxHandle::tidy);
}

}  // namespace tensorhop::python

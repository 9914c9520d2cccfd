#pragma once

#include "../arrays/forks.hpp"
#include "log.hpp"
#include "memory.hpp"

/// `Mailbox`: a log, and the pool that its messages' arrays lie in.
namespace tensorhop::python {

class Mailbox {
 public:
  /// Without a pool, or where the pool cannot be used, it carries only pickles.
  Mailbox(PoolHandle* handle, bool automatic_pool, std::uint64_t max_count,
          std::uint64_t max_weight)
      : log_(Log::create()) {
    MailboxHead& head = log_.head();
    head.max_count = max_count != 0 ? max_count : UINT64_MAX;
    head.max_weight = max_weight != 0 ? max_weight : UINT64_MAX;
    head.automatic_pool = automatic_pool;
    if (handle == nullptr) return;
    const Pool pool = handle->get();
    const detail::Attachment& inside = detail::attachment_of(pool);
    token_ = inside.region.file().reopen();
    name_ = inside.region.name();
    head.pool = inside.region.identity().id;
    head.serial = inside.participants.lock_new_byte(token_);
    use(Store::of(head.pool, [&] { return pool; }));
  }

  /// Takes over what `descriptors()` gave in another process.
  Mailbox(int file, int bell, int token, std::string name)
      : log_(detail::File(file), detail::File(bell)), token_(token), name_(std::move(name)) {
    for (const int descriptor : {file, bell, token}) ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  ~Mailbox() {
    token_ = detail::File();  // first, so that the unread messages of the last user are freed too
    if (store_ && --store_->mailboxes == 0) store_->tidy();
  }

  [[nodiscard]] nb::tuple descriptors() const {
    return nb::make_tuple(log_.file().descriptor(), log_.bell().descriptor(), token_.descriptor(),
                          name_);
  }

  /// Whether this process is in the pool. It joins if it must.
  bool reach() {
    try {
      if (token_) store();
    } catch (const Error&) {
      return false;
    }
    return attached() != nullptr;
  }

  /// Whether arrays can be sent through the pool. Only a mailbox that carries one gets a keeper.
  bool attach() {
    if (!reach()) return false;
    try {
      if (log_.head().keeper.load() != 0) return true;
      // If two processes race, the loser's keeper holds nothing and ends with the winner's.
      log_.head().keeper.replace(0, enter_keeper(store_->inside(), log_.head().serial));
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  /// A new block, or None if there is no room for it at once.
  nb::object allocate(std::size_t bytes, bool shared) {
    const Sharing sharing = shared ? Sharing::on_purpose : Sharing::value;
    if (!attach() || (!shared && store_->window() == nullptr)) return nb::none();
    std::optional<Buffer> buffer;
    try {
      std::optional<Unlocked> scope;
      if (bytes >= std::size_t{1} << 20) scope.emplace();
      buffer = store_->pool().try_allocate(shared ? bytes : Memory::block_for(bytes));
    } catch (const Error& error) {
      if (error.code() != Errc::out_of_memory && error.code() != Errc::limit_exceeded) throw;
    }
    if (!buffer) return nb::none();
    nb::object memory = make_memory(store_, *std::move(buffer), sharing, bytes);
    nb::inst_ptr<Memory>(memory)->map_pages();
    return memory;
  }

  /// The memory of the pool that an array lies in, with the offset of its first element; or None.
  /// A value counts only if the array starts where it does.
  nb::object locate(nb::handle array) {
    check_not_moved(array);
    const std::byte* first = fields_of(array).data;
    if (!token_) return nb::none();
    if (Memory* value = Memory::value_at(first)) {
      const bool ours = value->store().inside().region.identity().id == log_.head().pool;
      if (!ours || value->is_private() || !attach()) return nb::none();
      return nb::make_tuple(nb::find(value), 0);
    }
    if (!reach()) return nb::none();
    std::optional<Buffer> buffer = store_->pool().find(first);
    if (!buffer || !attach()) return nb::none();
    const auto offset = first - buffer->data();
    if (fields_of(array).may_write()) share_on_purpose(*buffer);
    return nb::make_tuple(make_memory(store_, *std::move(buffer), Sharing::on_purpose), offset);
  }

  /// A tensor's block, and the arguments with which `Memory.tensor` gives the tensor back.
  nb::tuple share(nb::handle object) {
    if (!attach()) fail(Errc::limit_exceeded, {"this queue has no pool. Send the numpy()."});
    Deadline never = Deadline::never();
    const Tensor tensor = Importer(store_->inside(), "", never).from(store_->pool(), object);
    attachment_of(tensor);
    const detail::View& view = detail::Access::inside(tensor);
    if (tensor.writable()) share_on_purpose(tensor.buffer());
    return nb::make_tuple(make_memory(store_, tensor.buffer(), Sharing::on_purpose),
                          to_str(tensor.name()), name_of(view.dtype), to_tuple(view.shape),
                          to_tuple(view.strides), view.byte_offset, tensor.writable());
  }

  /// Returns false if it is still full when the time is up. With `force` it is never full.
  bool put(std::uint64_t tag, const nb::bytes& bytes, const nb::list& parts, Timeout timeout,
           bool force) {
    Envelope envelope{tag, bytes.size(), parts.size(), bytes.size()};
    std::vector<Ticket> tickets;
    const detail::ScopeExit unsent([&] {
      for (const Ticket& ticket : tickets) store_->inside().leases.release(ticket.lease);
    });
    if (!parts.empty()) lease(parts, tickets, envelope.weight);
    const detail::Attachment* pool = attached();
    const std::string_view text(bytes.c_str(), bytes.size());
    Deadline deadline(duration_of(timeout));
    MailboxHead& head = log_.head();
    const bool done = when(head.left, deadline, [&] {
      if (pool != nullptr) log_.settle(*pool);
      if (!force && log_.is_full()) return false;
      log_.append(pool, envelope, tickets, text);
      return true;
    });
    if (done) head.arrived.notify_one();
    return done;
  }

  /// The tag, the bytes and the parts of the first message; or None once the time is up. The tag is
  /// noted under `seat`, so that others can tell which message a dead reader had.
  nb::object get(Timeout timeout, std::optional<std::size_t> seat) {
    Deadline deadline(duration_of(timeout));
    MailboxHead& head = log_.head();
    Envelope envelope{};
    std::vector<Ticket> tickets;
    std::vector<Buffer> buffers;
    std::string bytes;
    for (detail::Attachment* pool = attached();; pool = &store().inside()) {
      const bool found = when(head.arrived, deadline, [&] {
        if (pool != nullptr) log_.settle(*pool);
        if (log_.state().count == 0) return false;
        envelope = log_.read(log_.state().first, tickets, &bytes);
        if (pool == nullptr && !tickets.empty()) return true;
        buffers = log_.take(pool, envelope, tickets, seat);
        return true;
      });
      if (!found) return nb::none();
      if (buffers.size() == tickets.size()) break;
    }
    head.left.notify_one();
    nb::list parts;
    for (std::size_t index = 0; index < tickets.size(); ++index) {
      parts.append(arrive(std::move(buffers[index]), tickets[index]));
    }
    return nb::make_tuple(envelope.tag, nb::bytes(bytes.data(), bytes.size()), parts);
  }

  [[nodiscard]] std::uint64_t size() const { return log_.size(); }
  [[nodiscard]] bool is_full() const {
    return locked([this] { return log_.is_full(); });
  }

  /// Waits until there is room, or a message, and takes nothing.
  [[nodiscard]] bool wait(bool for_room, Timeout timeout) const {
    Deadline deadline(duration_of(timeout));
    detail::Event& event = for_room ? log_.head().left : log_.head().arrived;
    const bool ready =
        when(event, deadline, [&] { return for_room ? !log_.is_full() : log_.state().count != 0; });
    if (ready) event.notify_one();  // The wake may have been meant for another.
    return ready;
  }

  /// Returns false if every message has been counted already.
  bool task_done() {
    const std::uint64_t before = locked([this] {
      Log::State next = log_.state();
      if (next.unfinished == 0) return next.unfinished;
      --next.unfinished;
      log_.commit(next);
      return next.unfinished + 1;
    });
    if (before == 1) log_.head().finished.notify_all();
    return before != 0;
  }

  void join() const {
    Deadline never = Deadline::never();
    when(log_.head().finished, never, [this] { return log_.state().unfinished == 0; });
  }

  /// A descriptor that is readable while there is a message.
  int fileno() {
    return locked([this] {
      log_.poll();
      return log_.bell().descriptor();
    });
  }

  /// The tag that a reader took last, which is then forgotten.
  std::uint64_t taken_by(std::size_t seat) { return log_.head().taken.at(seat).exchange(0); }

  void tidy() {
    if (store_) store_->tidy();
  }

 private:
  /// Repeats `attempt()` under the mutex until it returns true, or the deadline ends. It is called
  /// with the GIL, which `attempt` must not need. Signal handlers run while it waits.
  template <class Attempt>
  bool when(detail::Event& event, Deadline& deadline, Attempt attempt) const {
    const std::optional<bool> first = log_.at_once(attempt);
    if (first && (*first || deadline.timeout() == detail::over)) return *first;
    for (;;) {
      const nanoseconds time = std::min(Log::slice, deadline.left(detail::now()));
      if (unlocked([&] { return log_.within(time, event, attempt); })) return true;
      attend_to_python();
      if (deadline.expired()) return false;
    }
  }

  template <class Work>
  std::invoke_result_t<Work> locked(Work work) const {
    Deadline never = Deadline::never();
    std::invoke_result_t<Work> result{};
    when(log_.head().finished, never, [&] {
      result = work();
      return true;
    });
    return result;
  }

  [[nodiscard]] detail::Attachment* attached() const noexcept {
    return store_ && !store_->inherited() ? &store_->inside() : nullptr;
  }

  void use(std::shared_ptr<Store> store) noexcept {
    store_ = std::move(store);
    store_->automatic = store_->automatic || log_.head().automatic_pool;
    ++store_->mailboxes;
  }

  Store& store() {
    if (attached() != nullptr) return *store_;
    const std::uint64_t id = log_.head().pool;
    use(Store::of(id, [&] { return open_descriptor(token_.descriptor(), id, name_); }));
    return *store_;
  }

  /// Takes a further lease on each part's block.
  void lease(const nb::list& parts, std::vector<Ticket>& tickets, std::uint64_t& weight) {
    if (!attach()) fail(Errc::limit_exceeded, {"this queue cannot use its pool."});
    std::vector<std::pair<detail::BlockId, Ticket>> wanted;
    for (const nb::handle part : parts) {
      const auto& memory = nb::cast<const Memory&>(part);
      if (memory.is_private()) throw nb::buffer_error("a fork has made the memory private");
      const auto block = static_cast<detail::BlockId>(memory.buffer().handle().record);
      wanted.push_back({block, {memory.size(), 0, static_cast<std::uint32_t>(memory.sharing())}});
      if (memory.sharing() == Sharing::value) weight += memory.size();
    }
    const detail::Attachment& pool = store_->inside();
    tickets.reserve(wanted.size());
    const auto take = [&] {
      pool.make_room_for_leases(wanted.size());
      for (auto& [block, ticket] : wanted) {
        ticket.lease = pool.leases.add_lease(block, pool.self());
        tickets.push_back(ticket);
      }
    };
    Deadline at_once(detail::over);
    if (const detail::PoolLock lock{pool, at_once}) return take();
    const Unlocked scope;
    const detail::PoolLock lock(pool);
    take();
  }

  nb::object arrive(Buffer buffer, const Ticket& ticket) {
    if (ticket.sharing != static_cast<std::uint32_t>(Sharing::value)) {
      return make_memory(store_, std::move(buffer), Sharing::on_purpose);
    }
    const std::size_t size = ticket.size;
    if (store_->may_keep(size) && store_->window() != nullptr &&
        !Memory::has_value_in(*store_, buffer)) {
      return make_memory(store_, std::move(buffer), Sharing::value, size);
    }
    const auto address = reinterpret_cast<std::uintptr_t>(buffer.data());
    const std::size_t skip = detail::round_up(address, page_size()) - address;
    if (size > buffer.size() || skip + size > buffer.size()) {
      detail::fail_corrupt("a value is larger than its block");
    }
    store_->dropped_bytes += size;
    return owned(PyByteArray_FromStringAndSize(reinterpret_cast<const char*>(buffer.data() + skip),
                                               static_cast<Py_ssize_t>(size)));
  }

  Log log_;
  detail::File token_;  // a description of the pool's file, with the keeper's lock
  std::string name_;
  std::shared_ptr<Store> store_;
};

inline void bind_mailboxes(nb::module_& module) {
  bind_memory(module);
  nb::class_<Mailbox>(module, "Mailbox")
      .def(nb::init<PoolHandle*, bool, std::uint64_t, std::uint64_t>(), "pool"_a.none(),
           "automatic_pool"_a, "max_count"_a, "max_weight"_a)
      .def(nb::init<int, int, int, std::string>())
      .def("descriptors", &Mailbox::descriptors)
      .def("reach", &Mailbox::reach)
      .def("allocate", &Mailbox::allocate)
      .def("locate", &Mailbox::locate)
      .def("share", &Mailbox::share)
      .def("put", &Mailbox::put)
      .def("get", &Mailbox::get)
      .def("size", &Mailbox::size)
      .def("is_full", &Mailbox::is_full)
      .def("wait", &Mailbox::wait)
      .def("task_done", &Mailbox::task_done)
      .def("join", &Mailbox::join)
      .def("fileno", &Mailbox::fileno)
      .def("taken_by", &Mailbox::taken_by)
      .def("tidy", &Mailbox::tidy);
}

}  // namespace tensorhop::python

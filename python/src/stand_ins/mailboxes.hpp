#pragma once

#include "copies.hpp"

/// `Mailbox`, with the pool that its messages' arrays lie in.
namespace tensorhop::python {

/// The parts of a message that Python is putting. Those that are not sent stay as they were.
class Sending {
 public:
  Sending() = default;
  Sending(const Sending&) = delete;
  Sending& operator=(const Sending&) = delete;

  ~Sending() {
    for (const Taken& each : taken_) {
      if (!each.bytes) continue;
      each.memory->bytes() = each.bytes;
      if (each.memory->whereabouts) each.memory->whereabouts->unsent = each.bytes;
    }
  }

  /// The receiver can write to a block in place only if it gets the last lease.
  void add(detail::Posting& letter, Memory& memory) {
    if (!memory.is_in_pool()) {
      if (memory.data() == nullptr) fail(Errc::invalid_argument, {"a value is sent twice."});
      return letter.enclose({memory.data(), memory.size()});
    }
    memory.close();
    Enclosed& bytes = *memory.bytes();
    Taken& taken = taken_.emplace_back(Taken{&memory, bytes.block(), std::move(memory.bytes())});
    if (taken.bytes.use_count() != 1) {
      try {
        return letter.enclose(share(bytes.pool(), taken.block, bytes.size()), true);
      } catch (const Error&) {  // With no lease to be had, it goes through the log.
        const Enclosed& copy = shares_.emplace_back(
            Enclosed::copied_from(bytes.pool().region.file(), bytes.place(), bytes.size()));
        taken.block = 0;
        return letter.enclose({copy.heap(), copy.size()});
      }
    }
    if (memory.whereabouts) memory.whereabouts->unsent.reset();
    letter.enclose(bytes, true);
  }

  void add(detail::Posting& letter, const SharedMemory& memory) {
    detail::Attachment& pool = *detail::Access::hold(memory.buffer())->attachment;
    pool.birthplace.check();
    letter.enclose(share(pool, Enclosed::block_of(memory.buffer()), 0), false);
  }

  void sent(std::uint64_t number) noexcept {
    for (Taken& each : taken_) {
      each.bytes.reset();
      if (each.memory->whereabouts && each.block != 0) {
        each.memory->whereabouts->queued = {number, each.block, each.memory->size()};
      }
    }
  }

 private:
  struct Taken {
    Memory* memory;
    detail::BlockId block;
    std::shared_ptr<Enclosed> bytes;
  };

  Enclosed& share(detail::Attachment& pool, detail::BlockId block, std::size_t size) {
    return shares_.emplace_back(Enclosed::share(pool, block, size));
  }

  std::vector<Taken> taken_;
  std::list<Enclosed> shares_;
};

class MailboxHandle {
 public:
  /// Without a store, or where its pool cannot be used, all that it carries goes through its log.
  MailboxHandle(const StoreHandle* handle, std::uint64_t max_count, std::uint64_t max_weight)
      : mailbox_(handle != nullptr ? handle->store->reach() : nullptr, max_count, max_weight),
        store_(mailbox_.head().pool != 0 ? handle->store : nullptr) {}

  /// Takes over what `descriptors()` gave in another process.
  MailboxHandle(int file, int bell, const StoreHandle* handle)
      : mailbox_(detail::File(file), detail::File(bell), handle ? &handle->store->file() : nullptr),
        store_(handle != nullptr ? handle->store : nullptr) {}
  MailboxHandle(const MailboxHandle&) = delete;
  MailboxHandle& operator=(const MailboxHandle&) = delete;

  ~MailboxHandle() {
    const Alone alone;
    mailbox_.let_go();
    if (attached() == nullptr || mailbox_.head().keeper.load() == 0) return;
    if (size() != 0) attached()->participants.probe_all();
    store_->tidy();
  }

  [[nodiscard]] std::array<int, 2> descriptors() const { return mailbox_.descriptors(); }
  [[nodiscard]] std::optional<StoreHandle> store() const {
    return store_ ? std::optional(StoreHandle{store_}) : std::nullopt;
  }

  void carry(int carrier) const {
    mailbox_.carry(
        detail::File::checked(::fcntl(carrier, F_DUPFD_CLOEXEC, 0), {"cannot pass a queue on"}));
  }

  /// A new value that is open, or None if the pool has no room for it at once.
  nb::object allocate(std::size_t size) {
    auto [bytes, window] = new_block(store_ ? store_->reach() : nullptr, size);
    return bytes ? make_object<Memory>(store_, std::move(bytes), std::move(window)) : nb::none();
  }

  /// A value with these bytes, which shares its block with an equal one that is waiting. If
  /// `only_repeats`, it is None for bytes that have not been seen before. A lone chunk that comes
  /// from `allocate` needs no copy, and is closed.
  nb::object copy_of(const nb::list& list, std::uint64_t origin, bool only_repeats) {
    const Chunks chunks(list);
    Copies::Search search = copies_.find(chunks, origin, mailbox_, store_.get());
    if (!search.bytes && (search.was_seen || !only_repeats)) {
      Memory* own = nb::isinstance<Memory>(list[0]) ? nb::inst_ptr<Memory>(list[0]) : nullptr;
      if (own != nullptr && own->is_in_pool() && for_values() != nullptr) {
        own->close();
        search.bytes = std::move(own->bytes());
      } else {
        search.bytes = copy(chunks);
      }
    }
    copies_.file(search, mailbox_);
    if (!search.bytes) return nb::none();
    nb::object memory = make_object<Memory>(store_, std::move(search.bytes));
    nb::inst_ptr<Memory>(memory)->whereabouts = std::move(search.whereabouts);
    return memory;
  }

  /// The memory of the pool that an array lies in, with the offset of its first element; or None.
  /// A value counts only if the array starts where it does.
  nb::object locate(nb::handle array) {
    check_not_moved(array);
    const std::byte* first = fields_of(array).data;
    if (!store_) return nb::none();
    if (Memory* value = Memory::at(first)) {
      const bool ours = value->store() == store_ && value->is_in_pool();
      if (!ours || for_values() == nullptr) return nb::none();
      return nb::make_tuple(nb::find(value), 0);
    }
    std::optional<Store::Found> found = store_->find(first);
    if (!found) return nb::none();
    need_keeper();
    if (fields_of(array).may_write()) share_on_purpose(found->buffer);
    return nb::make_tuple(make_object<SharedMemory>(std::move(found->buffer)), found->offset);
  }

  /// A tensor's block, and the arguments with which `SharedMemory.tensor` gives the tensor back.
  nb::tuple share(nb::handle object) {
    if (!store_) fail(Errc::limit_exceeded, {"this queue has no pool. Send the numpy()."});
    need_keeper();
    Deadline never = Deadline::never();
    const Tensor tensor = Importer(*attached(), "", never).from(store_->pool(), object);
    attachment_of(tensor);
    const detail::View& view = detail::Access::inside(tensor);
    if (tensor.writable()) share_on_purpose(tensor.buffer());
    return nb::make_tuple(make_object<SharedMemory>(tensor.buffer()), to_str(tensor.name()),
                          name_of(view.dtype), to_tuple(view.shape), to_tuple(view.strides),
                          view.byte_offset, tensor.writable());
  }

  /// Returns false if it is still full when the time is up, and None if its file may not grow by as
  /// much. With `force` it is never full. A message that goes adds an item to `receipt`, which a
  /// KeyboardInterrupt cannot take away as it can a result.
  std::optional<bool> put(std::uint64_t tag, const nb::bytes& bytes, const nb::list& parts,
                          Timeout timeout, bool force, nb::list receipt) {
    detail::Posting letter(tag, {bytes.c_str(), bytes.size()});
    Sending sending;
    for (const nb::handle part : parts) {
      if (nb::isinstance<Memory>(part)) {
        sending.add(letter, *nb::inst_ptr<Memory>(part));
      } else {
        sending.add(letter, nb::cast<const SharedMemory&>(part));
      }
    }
    const auto put = [&](Deadline& slice) { return mailbox_.put(letter, force, slice); };
    if (!carry_out(timeout, put)) return false;
    const std::optional<std::uint64_t> number = letter.number();
    if (!number) return std::nullopt;
    sending.sent(*number);
    receipt.append(true);
    return true;
  }

  /// The tag, the bytes and the parts of the first message; or None once the time is up.
  nb::object get(Timeout timeout, std::optional<std::size_t> reader) {
    detail::Letter letter;
    detail::Attachment* pool = attached();
    const detail::File* file = nullptr;
    const auto get = [&](Deadline& slice) {
      return mailbox_.get(pool, file, reader, letter, slice);
    };
    for (Deadline deadline(duration_of(timeout));;) {
      if (!carry_out(deadline, get)) return nb::none();
      if (!letter.needs_pool) break;
      if (!store_ || pool != nullptr) detail::fail_corrupt("a queue with no pool has a block");
      if (file != nullptr) store_->pool();  // No copy will do, so this says why it cannot join.
      pool = store_->reach();
      file = &store_->file();
    }
    nb::list parts;
    for (auto& [bytes, is_value] : letter.parts) {
      parts.append(is_value ? arrive(std::move(bytes))
                            : make_object<SharedMemory>(std::move(bytes).to_buffer()));
    }
    return nb::make_tuple(letter.tag, nb::bytes(letter.bytes.data(), letter.bytes.size()), parts);
  }

  void withdraw(const nb::list& list) {
    std::unordered_set<std::uint64_t> tags;
    for (const nb::handle tag : list) tags.insert(nb::cast<std::uint64_t>(tag));
    carry_out({}, [&](Deadline& slice) { return mailbox_.withdraw(tags, slice); });
  }

  [[nodiscard]] std::uint64_t size() const { return mailbox_.log().size(); }
  [[nodiscard]] std::uint64_t backlog() const { return size() + mailbox_.head().held_back.load(); }
  void hold_back(std::uint64_t count) const { mailbox_.head().held_back.store(count); }
  void set_label(nb::handle label) const { mailbox_.set_label(from_str(label)); }

  /// Waits until there is room, or a message, and takes nothing.
  [[nodiscard]] bool wait(bool for_room, Timeout timeout) const {
    return carry_out(timeout, [&](Deadline& slice) { return mailbox_.wait(for_room, slice); });
  }

  /// Returns false if there is no message to count as finished.
  bool count_unfinished(bool more) {
    bool counted = false;
    carry_out({}, [&](Deadline& slice) { return mailbox_.count_unfinished(more, counted, slice); });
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
    return store_ ? store_->attached() : nullptr;
  }

  /// What is shared cannot go any other way, so this throws.
  void need_keeper() {
    static_cast<void>(mailbox_.need_keeper(detail::attachment_of(store_->pool()), false));
  }

  /// The pool, if values can be sent through it.
  detail::Attachment* for_values() {
    try {
      detail::Attachment* pool = store_ ? store_->reach() : nullptr;
      return pool != nullptr && mailbox_.need_keeper(*pool, true) ? pool : nullptr;
    } catch (const Error&) {
      return nullptr;
    }
  }

  /// It is null if there is no room.
  std::pair<std::shared_ptr<Enclosed>, Window> new_block(detail::Attachment* pool,
                                                         std::size_t size) {
    if (pool == nullptr) return {};
    const auto take = [&] { return Enclosed::allocate(*pool, size); };
    std::optional<Enclosed> block = size >= std::size_t{1} << 20 ? unlocked(take) : take();
    Window window = block ? store_->shared_window(*block) : Window();
    if (!block || window.data() == nullptr) return {};
    window.map_pages();
    return {std::make_shared<Enclosed>(*std::move(block)), std::move(window)};
  }

  std::shared_ptr<Enclosed> copy(const Chunks& chunks) {
    auto [bytes, window] = new_block(for_values(), chunks.size());
    if (!bytes) bytes = std::make_shared<Enclosed>(chunks.size());
    chunks.copy_to(window.data() != nullptr ? window.data() : bytes->heap());
    if (store_) store_->keep(std::move(window));
    return std::move(bytes);
  }

  nb::object arrive(Enclosed arrived) {
    constexpr std::size_t worth_mapping = std::size_t{32} << 10;
    const std::size_t size = arrived.size();
    auto bytes = std::make_shared<Enclosed>(std::move(arrived));
    if (bytes->heap() != nullptr) return make_object<Memory>(nullptr, std::move(bytes));
    if (size >= worth_mapping && Memory::may_keep(*store_, size)) {
      const bool alone = bytes->is_alone();
      Window window = alone ? store_->shared_window(*bytes) : Window(*bytes, MAP_PRIVATE);
      if (window.data() != nullptr) {
        return make_object<Memory>(store_, std::move(bytes), std::move(window), !alone);
      }
    }
    bytes = std::make_shared<Enclosed>(Enclosed::copied_from(store_->file(), bytes->place(), size));
    store_->note_dropped(size);
    return make_object<Memory>(nullptr, std::move(bytes));
  }

  detail::Mailbox mailbox_;
  std::shared_ptr<Store> store_;
  Copies copies_;
};

inline void bind_mailboxes(Module& module) {
  bind_store(module);
  bind_memory(module);
  module.attr("WITHDRAWN") = detail::Envelope::withdrawn;
  Class<MailboxHandle>(module, "Mailbox")
      .def(nb::init<const StoreHandle*, std::uint64_t, std::uint64_t>(), "store"_a.none(),
           "max_count"_a, "max_weight"_a)
      .def(nb::init<int, int, const StoreHandle*>(), "file"_a, "bell"_a, "store"_a.none())
      .def("descriptors", &MailboxHandle::descriptors)
      .def("store", &MailboxHandle::store)
      .def("carry", &MailboxHandle::carry)
      .def("allocate", &MailboxHandle::allocate)
      .def("copy_of", &MailboxHandle::copy_of)
      .def("locate", &MailboxHandle::locate)
      .def("share", &MailboxHandle::share)
      .def("put", &MailboxHandle::put)
      .def("get", &MailboxHandle::get)
      .def("withdraw", &MailboxHandle::withdraw)
      .def("size", &MailboxHandle::size)
      .def("backlog", &MailboxHandle::backlog)
      .def("hold_back", &MailboxHandle::hold_back)
      .def("set_label", &MailboxHandle::set_label)
      .def("wait", &MailboxHandle::wait)
      .def("count_unfinished", &MailboxHandle::count_unfinished)
      .def("join", &MailboxHandle::join)
      .def("fileno", &MailboxHandle::fileno)
      .def("taken_by", &MailboxHandle::taken_by);
}

}  // namespace tensorhop::python

#pragma once

#include <nanobind/stl/vector.h>

#include "copies.hpp"
#include "flat_arrays.hpp"
#include "nursery.hpp"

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

  /// A new value that is open, or None if it is not worth mapping or the pool has no room at once.
  nb::object allocate(std::size_t size) {
    if (!store_ || size < Enclosed::worth_mapping) return nb::none();
    return open_memory(store_, new_block(store_->reach(), size));
  }

  /// The sizes of the arrays in the result that this thread has just packed.
  void expect(std::vector<std::size_t> sizes) {
    Nursery::instance().expect(store_, std::move(sizes));
  }

  /// The bytes for `unflatten`; or None, also for an array that is shared.
  nb::object flatten(nb::handle array, std::size_t limit) {
    const ArrayFields& fields = fields_of(array);
    check_not_moved(array);
    const bool is_own = (fields.flags & ArrayFields::owns_data) != 0;
    return !is_own && store_ && store_->find(fields.data) ? nb::none()
                                                          : python::flatten(fields, limit);
  }

  /// A value with these bytes, which shares its block with an equal one that is waiting. A lone
  /// chunk that comes from `allocate` needs no copy, and is closed. A caller that gives one
  /// `promise` twice says that the bytes are the same.
  nb::object copy_of(const nb::list& list, std::uint64_t origin, std::uint64_t promise) {
    const Chunks chunks(list);
    Copies::Search search = copies_.find(chunks, origin, promise, mailbox_, store_.get());
    if (!search.bytes) {
      Memory* own = nb::isinstance<Memory>(list[0]) ? nb::inst_ptr<Memory>(list[0]) : nullptr;
      if (own != nullptr && own->is_in_pool() && for_values() != nullptr) {
        own->close();
        search.bytes = std::move(own->bytes());
      } else {
        search.bytes = copy(chunks);
      }
    }
    copies_.file(search, mailbox_);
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

  /// The tag, the bytes and the parts of the first message; or None once the time is up. A
  /// message with no bytes has its pickle as its last part.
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
      const bool is_pickle = letter.bytes.empty() && parts.size() + 1 == letter.parts.size();
      parts.append(is_value ? arrive(std::move(bytes), is_pickle)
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

  /// Whether so many bytes are better off in a block than in the log. Behind a backlog the log's
  /// pages are cold, and equal blocks can be shared.
  [[nodiscard]] bool prefers_block(std::uint64_t bytes) const {
    constexpr std::uint64_t backlog = 16;
    return !mailbox_.log().has_quick_room(bytes) ||
           size() + mailbox_.head().held_back.load() >= backlog;
  }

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

  /// It is empty if there is no room.
  static std::optional<Enclosed> new_block(detail::Attachment* pool, std::size_t size) {
    if (pool == nullptr) return {};
    const auto take = [&] { return Enclosed::allocate(*pool, size); };
    return size >= std::size_t{1} << 20 ? unlocked(take) : take();
  }

  std::shared_ptr<Enclosed> copy(const Chunks& chunks) {
    std::optional<Enclosed> block = new_block(for_values(), chunks.size());
    if (Window window = block ? store_->shared_window(*block) : Window();
        block && window.data() != nullptr) {
      window.map_pages();
      chunks.copy_to(window.data());
      store_->keep(std::move(window));
      return std::make_shared<Enclosed>(*std::move(block));
    }
    auto bytes = std::make_shared<Enclosed>(chunks.size());
    chunks.copy_to(bytes->heap());
    return bytes;
  }

  /// A pickle is only read, and is soon dropped, so any window will do for it.
  nb::object arrive(Enclosed arrived, bool is_pickle) {
    const std::size_t size = arrived.size();
    auto bytes = std::make_shared<Enclosed>(std::move(arrived));
    if (bytes->heap() != nullptr) return make_object<Memory>(nullptr, std::move(bytes));
    if ((is_pickle || size >= Enclosed::worth_mapping) && Memory::may_keep(*store_, size)) {
      const bool in_place = is_pickle || bytes->is_alone();
      Window window = in_place ? store_->shared_window(*bytes) : Window(*bytes, MAP_PRIVATE);
      if (window.data() != nullptr) {
        return make_object<Memory>(store_, std::move(bytes), std::move(window), !in_place);
      }
    }
    bytes = std::make_shared<Enclosed>(copy_out(*bytes));
    store_->note_dropped(size);
    return make_object<Memory>(nullptr, std::move(bytes));
  }

  Enclosed copy_out(const Enclosed& block) {
    const bool is_small = block.size() < Enclosed::worth_mapping;
    Window window = is_small ? store_->shared_window(block) : Window();
    if (window.data() == nullptr) {
      return Enclosed::copied_from(store_->file(), block.place(), block.size());
    }
    Enclosed copy(block.size());
    std::memcpy(copy.heap(), window.data(), block.size());
    store_->keep(std::move(window));
    return copy;
  }

  detail::Mailbox mailbox_;
  std::shared_ptr<Store> store_;
  Copies copies_;
};

inline void bind_mailboxes(Module& module) {
  bind_store(module);
  bind_memory(module);
  module.def("unflatten", unflatten);
  module.attr("WITHDRAWN") = detail::Envelope::withdrawn;
  Class<MailboxHandle>(module, "Mailbox")
      .def(nb::init<const StoreHandle*, std::uint64_t, std::uint64_t>(), "store"_a.none(),
           "max_count"_a, "max_weight"_a)
      .def(nb::init<int, int, const StoreHandle*>(), "file"_a, "bell"_a, "store"_a.none())
      .def("descriptors", &MailboxHandle::descriptors)
      .def("store", &MailboxHandle::store)
      .def("carry", &MailboxHandle::carry)
      .def("allocate", &MailboxHandle::allocate)
      .def("expect", &MailboxHandle::expect)
      .def("flatten", &MailboxHandle::flatten)
      .def("copy_of", &MailboxHandle::copy_of)
      .def("locate", &MailboxHandle::locate)
      .def("share", &MailboxHandle::share)
      .def("put", &MailboxHandle::put)
      .def("get", &MailboxHandle::get)
      .def("withdraw", &MailboxHandle::withdraw)
      .def("size", &MailboxHandle::size)
      .def("prefers_block", &MailboxHandle::prefers_block)
      .def("hold_back", &MailboxHandle::hold_back)
      .def("set_label", &MailboxHandle::set_label)
      .def("wait", &MailboxHandle::wait)
      .def("count_unfinished", &MailboxHandle::count_unfinished)
      .def("join", &MailboxHandle::join)
      .def("fileno", &MailboxHandle::fileno)
      .def("taken_by", &MailboxHandle::taken_by);
}

}  // namespace tensorhop::python

#pragma once

#include <set>
#include <tensorhop/detail/notify/selector.hpp>
#include <unordered_map>

namespace tensorhop::detail {

/// The inside of a `Selector`. Its sources share it, so that either side may go first.
class SourceTable : public std::enable_shared_from_this<SourceTable> {
 public:
  explicit SourceTable(Attachment& pool)
      : pool_((pool.retain(), &pool)), first_watch_(pool.ready_sets.reserve()) {
    ready_set().door.store(0);  // Its last holder may have died.
  }
  ~SourceTable() {
    if (!pool_->birthplace.inherited()) pool_->ready_sets.release(first_watch_);
  }

  [[nodiscard]] Attachment& pool() const noexcept { return *pool_; }
  [[nodiscard]] ReadySet& ready_set() const noexcept {
    return pool_->region.ready_set(first_watch_);
  }
  [[nodiscard]] nanoseconds next_alarm() const noexcept { return next_alarm_.load(); }

  /// Whether `collect` has a source to ask, alarms aside.
  [[nodiscard]] bool has_news() const noexcept {
    return marked().any() || has_candidates_ || pool_->participants.changes() != changes_seen_;
  }

  void mark(std::uint32_t id) const noexcept { detail::mark(pool_->region, first_watch_ + id); }

  void add(Source& source, std::uint64_t key) {
    const std::lock_guard lock(mutex_);
    if (ids_.contains(key)) {
      fail(Errc::invalid_argument,
           {"the wait set already has key ", key, ". Remove it first, or choose another key."});
    }
    mark(insert(source, key));
  }

  void expect(Source* source, std::uint64_t key) {
    const std::lock_guard lock(mutex_);
    const auto found = ids_.find(key);
    if (found == ids_.end() && source == nullptr) return;
    const std::uint32_t id = found != ids_.end() ? found->second : insert(*source, key);
    if (ask(id)) mark(id);
    publish_alarm();
  }

  [[nodiscard]] bool contains(std::uint64_t key) noexcept {
    const std::lock_guard lock(mutex_);
    return ids_.contains(key);
  }

  void remove(std::uint64_t key) noexcept {
    const std::lock_guard lock(mutex_);
    if (const auto found = ids_.find(key); found != ids_.end()) erase(found->second);
  }

  void remove(const Source& source, std::uint32_t id) noexcept {
    const std::lock_guard lock(mutex_);
    if (entries_[id].source == &source) erase(id);
  }

  void remove_all() noexcept {
    const std::lock_guard lock(mutex_);
    while (!ids_.empty()) erase(ids_.begin()->second);
  }

  /// Appends the keys of the sources that are ready, in the order in which they were marked. With
  /// `again`, the next call asks those too.
  void collect(std::vector<std::uint64_t>& keys, bool again = true) {
    const std::lock_guard lock(mutex_);
    gather_candidates();
    keys.reserve(keys.size() + candidates_.size());
    std::erase_if(candidates_, [&](std::uint32_t id) {
      Entry& entry = entries_[id];
      const bool ready = entry.source != nullptr && ask(id);
      if (ready) keys.push_back(entry.key);
      entry.candidate = ready && again;
      return !entry.candidate;
    });
    has_candidates_ = !candidates_.empty();
    publish_alarm();
  }

 private:
  struct Entry {
    Source* source = nullptr;
    std::uint64_t key = 0;
    nanoseconds alarm = nanoseconds::max();
    bool candidate = false;
  };

  [[nodiscard]] DirtySet marked() const noexcept { return ready_set().ids(); }

  std::uint32_t insert(Source& source, std::uint64_t key) {
    source.pool().birthplace.check();
    if (!pool_->same_pool(source.pool())) {
      fail(Errc::invalid_argument, {pool_->label(), ": a wait set cannot take a source of ",
                                    "another pool. Use one wait set for each pool."});
    }
    const std::uint32_t id = unused_id();
    source.watch(first_watch_ + id);
    ids_.emplace(key, id);
    unused_ids_.pop_back();
    entries_[id].source = &source;
    entries_[id].key = key;
    const std::lock_guard links(source.links_mutex_);
    source.links_.push_back({shared_from_this(), id});
    source.ever_linked_ = true;
    return id;
  }

  /// A sentry wakes by itself within three ticks, and so learns of a later alarm in time.
  void publish_alarm() noexcept {
    const nanoseconds before = next_alarm_;
    const nanoseconds alarm = alarms_.empty() ? nanoseconds::max() : alarms_.begin()->first;
    if (alarm == before) return;
    next_alarm_ = alarm;
    if (alarm < before) ready_set().event.notify_all();
    if (alarm < roughly_now() + 3 * tick) ready_set().sentry.notify_all();
  }

  /// The last of `unused_ids_`.
  std::uint32_t unused_id() {
    if (unused_ids_.empty()) {
      if (entries_.size() == max_selector_sources) {
        fail(Errc::limit_exceeded, {"a wait set has its limit of ", max_selector_sources,
                                    " sources. Remove some, or use a second set."});
      }
      entries_.emplace_back();
      unused_ids_.reserve(entries_.capacity());  // `erase` then needs no memory.
      unused_ids_.push_back(static_cast<std::uint32_t>(entries_.size() - 1));
    }
    return unused_ids_.back();
  }

  void erase(std::uint32_t id) noexcept {
    Source& source = *std::exchange(entries_[id].source, nullptr);
    source.unwatch(first_watch_ + id);
    set_alarm(id, nanoseconds::max());
    ids_.erase(entries_[id].key);
    unused_ids_.push_back(id);
    // This comes last, since the source may be destroyed as soon as it has no link.
    const std::lock_guard links(source.links_mutex_);
    std::erase_if(source.links_, [&](const Source::Link& link) {
      return link.table.get() == this && link.id == id;
    });
  }

  void gather_candidates() {
    const auto consider = [this](std::uint32_t id) {
      if (id < entries_.size() && !std::exchange(entries_[id].candidate, true)) {
        candidates_.push_back(id);
      }
    };
    // Another thread that waits must not find the news gone before it shows as candidates.
    if (has_news()) has_candidates_ = true;
    marked().drain(max_selector_sources, consider);
    if (const std::uint64_t changes = pool_->participants.changes(); changes != changes_seen_) {
      changes_seen_ = changes;
      for (const auto& [key, id] : ids_) consider(id);
    }
    if (alarms_.empty()) return;
    const nanoseconds time = now();
    for (auto due = alarms_.begin(); due != alarms_.end() && due->first <= time; ++due) {
      consider(due->second);
    }
  }

  bool ask(std::uint32_t id) {
    Source& source = *entries_[id].source;
    bool ready = true;
    try {
      ready = source.is_ready();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): see `Source::is_ready`
    }
    set_alarm(id, ready ? nanoseconds::max() : source.alarm());
    return ready;
  }

  void set_alarm(std::uint32_t id, nanoseconds alarm) {
    const nanoseconds before = std::exchange(entries_[id].alarm, alarm);
    if (before == alarm) return;
    alarms_.erase({before, id});
    if (alarm != nanoseconds::max()) alarms_.emplace(alarm, id);
  }

  AttachmentRef pool_;
  Watch first_watch_;
  std::mutex mutex_;
  std::vector<Entry> entries_;  // by id
  std::vector<std::uint32_t> unused_ids_;
  std::unordered_map<std::uint64_t, std::uint32_t> ids_;  // by key
  std::vector<std::uint32_t> candidates_;
  std::set<std::pair<nanoseconds, std::uint32_t>> alarms_;
  // A waiting thread reads these three without the mutex.
  std::atomic<bool> has_candidates_{false};
  std::atomic<std::uint64_t> changes_seen_{pool_->participants.changes()};
  std::atomic<nanoseconds> next_alarm_{nanoseconds::max()};
};

TENSORHOP_COLD void Source::mark_in_selectors() const noexcept {
  const std::lock_guard lock(links_mutex_);
  for (const Link& link : links_) link.table->mark(link.id);
}

TENSORHOP_COLD void Source::leave_selectors() noexcept {
  while (ever_linked_ && !pool().birthplace.inherited()) {
    std::unique_lock lock(links_mutex_);
    if (links_.empty()) return;
    const Link link = links_.back();
    lock.unlock();
    link.table->remove(*this, link.id);
  }
}

TENSORHOP_COLD Selector::Selector(Attachment& pool)
    : table_(std::make_shared<SourceTable>(pool)), waiter_(pool.participants) {}

TENSORHOP_COLD Selector::~Selector() {
  if (!pool().birthplace.inherited()) table_->remove_all();
}

TENSORHOP_COLD Attachment& Selector::pool() const noexcept { return table_->pool(); }

TENSORHOP_COLD void Selector::add(Source& source, std::uint64_t key) { table_->add(source, key); }

TENSORHOP_COLD bool Selector::contains(std::uint64_t key) const noexcept {
  return table_->contains(key);
}

TENSORHOP_COLD void Selector::expect(Source& source, std::uint64_t key) {
  table_->expect(&source, key);
}

TENSORHOP_COLD void Selector::expect(std::uint64_t key) { table_->expect(nullptr, key); }

TENSORHOP_COLD void Selector::remove(std::uint64_t key) noexcept { table_->remove(key); }

TENSORHOP_COLD bool Selector::wait(Deadline& deadline, std::vector<std::uint64_t>& keys) {
  keys.clear();
  pool().participants.keep_watch(roughly_now());  // Busy sources must not hide a death.
  table_->collect(keys);
  while (keys.empty() && wait_for_news(deadline)) {
    table_->collect(keys);
    if (keys.empty() && deadline.expired()) break;
  }
  return !keys.empty();
}

TENSORHOP_COLD void Selector::take_news(std::vector<std::uint64_t>& keys) {
  keys.clear();
  pool().participants.keep_watch(roughly_now());
  table_->collect(keys, /*again=*/false);
}

TENSORHOP_COLD bool Selector::has_news() const noexcept { return table_->has_news(); }

TENSORHOP_COLD nanoseconds Selector::next_alarm() const noexcept { return table_->next_alarm(); }

TENSORHOP_COLD ReadySet& Selector::ready_set() const noexcept { return table_->ready_set(); }

TENSORHOP_COLD bool Selector::wait_for_news(Deadline& deadline) {
  for (;;) {
    const nanoseconds alarm = table_->next_alarm();
    const auto ready = [&] { return table_->has_news() || table_->next_alarm() < alarm; };
    if (!waiter_.wait(
            ready_set().event, deadline, ready, [] { return false; }, alarm)) {
      return false;
    }
    if (table_->has_news() || now() >= table_->next_alarm()) return true;
  }
}

}  // namespace tensorhop::detail

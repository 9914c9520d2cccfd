#pragma once

#include <tensorhop/detail/mailbox/mailbox.hpp>

#include "memory.hpp"

/// How the messages that wait for one mailbox come to share a copy of equal bytes.
namespace tensorhop::python {

/// A list of Python's contiguous buffers, taken as one run of bytes.
class Chunks {
 public:
  explicit Chunks(const nb::list& chunks) {
    for (const nb::handle chunk : chunks) {
      auto view = std::make_unique<Py_buffer>();
      if (PyObject_GetBuffer(chunk.ptr(), view.get(), PyBUF_ANY_CONTIGUOUS) != 0) {
        throw nb::python_error();
      }
      size_ += static_cast<std::size_t>(view->len);
      views_.emplace_back(view.release());
    }
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// Of the size and of a few words from all over. Only `equals` can tell for sure.
  [[nodiscard]] std::uint64_t fingerprint() const noexcept {
    const std::size_t step = std::max<std::size_t>(size_ / 32, 8);
    std::uint64_t hash = size_;
    for (const auto& view : views_) {
      for (std::size_t at = 0; at + 8 <= bytes_of(*view).size(); at += step) {
        std::uint64_t word = 0;
        std::memcpy(&word, bytes_of(*view).data() + at, sizeof word);
        hash = (std::rotl(hash, 29) ^ word) * 0x9e37'79b9'7f4a'7c15;
      }
    }
    return hash;
  }

  [[nodiscard]] bool equals(const char* other) const noexcept {
    const auto scope = let_others_run();
    return std::ranges::all_of(views_, [&](const auto& view) {
      const std::string_view bytes = bytes_of(*view);
      return bytes == std::string_view(std::exchange(other, other + bytes.size()), bytes.size());
    });
  }

  void copy_to(char* to) const noexcept {
    const auto scope = let_others_run();
    for (const auto& view : views_) to += bytes_of(*view).copy(to, std::string_view::npos);
  }

 private:
  struct Release {
    void operator()(Py_buffer* view) const noexcept {
      PyBuffer_Release(view);
      delete view;
    }
  };

  static std::string_view bytes_of(const Py_buffer& view) noexcept {
    return {static_cast<const char*>(view.buf), static_cast<std::size_t>(view.len)};
  }

  [[nodiscard]] std::optional<Unlocked> let_others_run() const noexcept {
    constexpr std::size_t worth_it = std::size_t{256} << 10;
    return size_ >= worth_it ? std::optional<Unlocked>(std::in_place) : std::nullopt;
  }

  std::vector<std::unique_ptr<Py_buffer, Release>> views_;
  std::size_t size_ = 0;
};

/// The copies that a sender has made for a mailbox, by their fingerprints. Two arrays that differ
/// in few places have the same, so a copy is also filed under the `origin` of its bytes.
class Copies {
 public:
  struct Search {
    std::array<std::uint64_t, 2> keys;
    std::shared_ptr<Whereabouts> whereabouts{};
    std::shared_ptr<Enclosed> bytes{};  // of an equal copy
  };

  /// Bytes that come under the same `promise` as a copy's did are not compared. 0 is no promise.
  Search find(const Chunks& chunks, std::uint64_t origin, std::uint64_t promise,
              const detail::Mailbox& mailbox, Store* store) {
    const std::uint64_t fingerprint = chunks.fingerprint();
    Search search{{fingerprint + origin, fingerprint}};
    for (const std::uint64_t key : search.keys) {
      const auto found = table_.find(key);
      if (found == table_.end() || found->second == search.whereabouts) continue;
      search.whereabouts = found->second;
      search.bytes = fetch(*search.whereabouts, mailbox, store);
      if (!search.bytes || search.bytes->size() != chunks.size()) continue;
      const bool is_promised = promise != 0 && promise == search.whereabouts->promise;
      if (!is_promised && !is_equal(*search.bytes, chunks, store)) continue;
      search.whereabouts->promise = promise;
      search.whereabouts->is_repeat = true;
      return search;
    }
    search.bytes.reset();
    search.whereabouts = std::make_shared<Whereabouts>();
    search.whereabouts->promise = promise;
    return search;
  }

  /// Notes the outcome of a search, whose `bytes` may have been filled in since.
  void file(const Search& search, const detail::Mailbox& mailbox) {
    search.whereabouts->unsent = search.bytes;
    if (table_.size() >= crowd_) {
      std::erase_if(table_, [&](const auto& entry) {
        const auto& where = *entry.second;
        return where.unsent.expired() &&
               !(where.queued && mailbox.log().is_queued(where.queued->number));
      });
      crowd_ = 2 * table_.size() + least_crowd;
    }
    for (const std::uint64_t key : search.keys) table_[key] = search.whereabouts;
  }

 private:
  static constexpr std::size_t least_crowd = 256;

  std::shared_ptr<Enclosed> fetch(const Whereabouts& where, const detail::Mailbox& mailbox,
                                  Store* store) {
    if (std::shared_ptr<Enclosed> unsent = where.unsent.lock()) {
      if (unsent->heap() != nullptr || !unsent->is_inherited()) return unsent;
    }
    if (!where.queued || store->attached() == nullptr) return nullptr;
    const auto [number, block, size] = *where.queued;
    std::optional<Enclosed> recalled = mailbox.recall(*store->attached(), number, block, size);
    return recalled ? std::make_shared<Enclosed>(*std::move(recalled)) : nullptr;
  }

  static bool is_equal(const Enclosed& bytes, const Chunks& chunks, Store* store) {
    if (bytes.heap() != nullptr) return chunks.equals(bytes.heap());
    Window window = store->shared_window(bytes);
    const bool equal = window.data() != nullptr && chunks.equals(window.data());
    store->keep(std::move(window));
    return equal;
  }

  std::unordered_map<std::uint64_t, std::shared_ptr<Whereabouts>> table_;
  std::size_t crowd_ = least_crowd;
};

}  // namespace tensorhop::python

#pragma once

#include <optional>
#include <tensorhop/detail/batch/rows.hpp>

namespace tensorhop::detail {

/// The outputs that a request's rows are known to have. It has no elements, or one for each row.
using KnownRows = std::vector<std::optional<Bundle>>;

/// The rows of a request that go to the model, when those are not simply all in their order.
class Selection {
 public:
  /// It selects the rows that are not known, shortest first if they have `lengths`.
  Selection(Bundle request, KnownRows known, const std::vector<std::size_t>& lengths)
      : request_(std::move(request)), known_(std::move(known)) {
    known_.resize(extent_of(*request_.begin(), 0));
    for (std::size_t row = 0; row < known_.size(); ++row) {
      if (!known_[row]) rows_.push_back(row);
    }
    if (lengths.empty()) return;
    std::stable_sort(rows_.begin(), rows_.end(),
                     [&](std::size_t a, std::size_t b) { return lengths[a] < lengths[b]; });
  }

  [[nodiscard]] bool empty() const noexcept { return rows_.empty(); }
  [[nodiscard]] const Bundle& request() const noexcept { return request_; }

  /// A copy of the selected rows.
  [[nodiscard]] Bundle inputs(const Room& room) const {
    std::vector<Bundle> rows;
    std::vector<const Bundle*> all;
    rows.reserve(rows_.size());
    for (const std::size_t row : rows_)
      all.push_back(&rows.emplace_back(rows_of(request_, row, 1)));
    return stack_all(all, {}, room);
  }

  /// The reply, given the model's output for the selected rows. It is empty if the rows differ in
  /// shape, as they may when the model's output depends on the batch that a row was in.
  [[nodiscard]] std::optional<Bundle> reply(const Bundle& output, const Room& room) {
    for (std::size_t at = 0; at < rows_.size(); ++at) known_[rows_[at]] = rows_of(output, at, 1);
    std::vector<const Bundle*> all;
    all.reserve(known_.size());
    for (const std::optional<Bundle>& row : known_) {
      if (row) all.push_back(&*row);
    }
    const std::string kind = kind_of(*all.front(), {});
    const auto differs = [&](const Bundle* row) { return kind_of(*row, {}) != kind; };
    if (std::any_of(all.begin() + 1, all.end(), differs)) return std::nullopt;
    return stack_all(all, {}, room);
  }

 private:
  Bundle request_;
  KnownRows known_;
  std::vector<std::size_t> rows_;
};

}  // namespace tensorhop::detail

#pragma once

#include <bit>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace tensorhop::detail {

/// Finds a name in a long span of named things, which grows only at its end. A short list is
/// searched one by one, and costs no memory here.
class NameLookup {
 public:
  static constexpr std::size_t longest_short_list = 32;

  NameLookup() noexcept = default;
  NameLookup(const NameLookup& other)
      : places_(other.places_ ? std::make_unique<Places>(*other.places_) : nullptr) {}
  NameLookup(NameLookup&&) noexcept = default;
  NameLookup& operator=(const NameLookup& other) { return *this = NameLookup(other); }
  NameLookup& operator=(NameLookup&&) noexcept = default;

  [[nodiscard]] auto find(auto list, std::string_view name) const noexcept {
    auto found = list.begin();
    if (places_) [[unlikely]] {
      const std::uint32_t number = place_of(list, name);
      return number != 0 ? found + (number - 1) : list.end();
    }
    while (found != list.end() && found->name() != name) ++found;
    return found;
  }

  /// Takes in the last of the list, or all of it if it has had none yet.
  void add_last(auto list) {
    if (list.size() > longest_short_list) [[unlikely]]
      enter(list, list.size() - 1);
  }

 private:
  /// A hash table that is at most half full. A place has 1 + an index, or 0.
  using Places = std::vector<std::uint32_t>;

  /// The place that has the name, or else the one where it belongs.
  [[gnu::noinline]] std::uint32_t& place_of(auto list, std::string_view name) const noexcept {
    for (std::size_t at = std::hash<std::string_view>()(name);; ++at) {
      std::uint32_t& place = (*places_)[at & (places_->size() - 1)];
      if (place == 0 || list[place - 1].name() == name) return place;
    }
  }

  [[gnu::noinline]] void enter(auto list, std::size_t first) {
    if (!places_ || places_->size() < 2 * list.size()) {
      places_.reset();  // If there is no memory for more, the search goes one by one.
      places_ = std::make_unique<Places>(std::bit_ceil(3 * list.size()));
      first = 0;
    }
    for (; first < list.size(); ++first) {
      std::uint32_t& place = place_of(list, list[first].name());
      if (place == 0) place = static_cast<std::uint32_t>(first + 1);
    }
  }

  std::unique_ptr<Places> places_;
};

}  // namespace tensorhop::detail

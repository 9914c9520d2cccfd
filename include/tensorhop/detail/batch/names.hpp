#pragma once

#include <algorithm>
#include <tensorhop/batch_options.hpp>
#include <tensorhop/bundle.hpp>
#include <tensorhop/detail/basics/per_copy.hpp>
#include <tensorhop/service_options.hpp>

/// The tensors that a batcher's options name. One that the model lacks is a mistake, and without
/// these checks it would show only as padding in the replies, or as small batches.
namespace tensorhop::detail {

/// The tensor in which Python sends the pickle of an `object` message.
TENSORHOP_PER_COPY inline constexpr std::string_view pickle_name = "tensorhop.object";

/// The tensor in which a reply has a JSON object about itself as a whole. The gateway puts the
/// parameters of a remote response there.
inline constexpr std::string_view parameters_name = "tensorhop.parameters";

/// The names in one option that the model is not yet known to have. One thread at a time uses it.
class DoubtfulNames {
 public:
  DoubtfulNames(ApiName option, std::vector<std::string> names)
      : option_(option), all_(std::move(names)), doubtful_(all_) {}

  [[nodiscard]] bool empty() const noexcept { return doubtful_.empty(); }

  void confirm(const Bundle& bundle) {
    std::erase_if(doubtful_, [&](const std::string& name) { return bundle.contains(name); });
  }

  /// Throws `invalid_argument` if the model declares its tensors, and a name is not among them.
  void check(const std::vector<TensorSpec>& declared) const {
    std::vector<std::string_view> names;
    for (const TensorSpec& spec : declared) names.emplace_back(spec.name);
    for (const std::string& name : doubtful_) {
      if (!names.empty() && std::ranges::count(names, name) == 0) refuse(name, names, "the model");
    }
  }

  /// Without a declaration, a model may take several kinds of request. So a name that has never
  /// come is refused only beside another tensor that it `suits`, and was probably meant for.
  void check(const Bundle& bundle, const char* whose, bool (*suits)(const Tensor&)) {
    confirm(bundle);
    const auto is_meant = [&](const Tensor& tensor) {
      return suits(tensor) && std::ranges::count(all_, tensor.name()) == 0;
    };
    if (doubtful_.empty() || std::ranges::none_of(bundle, is_meant)) return;
    std::vector<std::string_view> names;
    for (const Tensor& tensor : bundle) names.push_back(tensor.name());
    refuse(doubtful_.front(), names, whose);
  }

 private:
  [[noreturn]] void refuse(std::string_view name, const std::vector<std::string_view>& names,
                           const char* whose) const {
    std::string listed;
    for (const std::string_view each : names) {
      listed += join({listed.empty() ? "\"" : ", \"", each, "\""});
    }
    fail(Errc::invalid_argument, {option_, " names \"", name, "\", but ", whose, " has only ",
                                  listed, ". Correct the name, or take it out."});
  }

  ApiName option_;
  std::vector<std::string> all_;
  std::vector<std::string> doubtful_;
};

inline bool has_length(const Tensor& tensor) { return tensor.shape().size() >= 2; }
inline bool has_text(const Tensor& tensor) { return tensor.dtype() == DType::string; }

inline DoubtfulNames padded_names(const BatchOptions& options) {
  std::vector<std::string> names;
  for (const auto& [name, value] : options.pad) names.push_back(name);
  return {ApiName{"BatchOptions::pad"}, std::move(names)};
}

inline DoubtfulNames text_names(const BatchOptions& options) {
  return {ApiName{"BatchOptions::length_of"},
          std::vector<std::string>(options.length_of.empty() ? 0 : 1, options.length_of)};
}

}  // namespace tensorhop::detail

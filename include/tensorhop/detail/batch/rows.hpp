#pragma once

#include <tensorhop/batch_options.hpp>
#include <tensorhop/bundle.hpp>
#include <tensorhop/detail/batch/names.hpp>
#include <tensorhop/detail/batch/padding.hpp>
#include <tensorhop/detail/service/annotations.hpp>

// Putting rows of tensors together, and taking them apart.
namespace tensorhop::detail {

inline std::size_t extent_of(const Tensor& tensor, std::size_t axis) noexcept {
  return static_cast<std::size_t>(tensor.shape()[axis]);
}

inline Tensor slice_of(const Tensor& tensor, std::size_t axis, std::size_t first,
                       std::size_t count) {
  return tensor.slice(axis, static_cast<std::int64_t>(first),
                      static_cast<std::int64_t>(first + count));
}

/// Views of the same rows of each tensor.
inline Bundle rows_of(const Bundle& bundle, std::size_t first, std::size_t count) {
  Bundle rows;
  for (const Tensor& tensor : bundle) rows.add(slice_of(tensor, 0, first, count));
  return rows;
}

inline std::vector<const Tensor*> by_name(const Bundle& bundle) {
  std::vector<const Tensor*> sorted;
  sorted.reserve(bundle.size());
  for (const Tensor& tensor : bundle) sorted.push_back(&tensor);
  std::sort(sorted.begin(), sorted.end(),
            [](const Tensor* a, const Tensor* b) { return a->name() < b->name(); });
  return sorted;
}

/// Where a copy gets its memory, and how long it may wait for that.
struct Room {
  Attachment* pool;
  Wait wait;

  Buffer operator()(std::size_t bytes) const {
    Deadline deadline(wait);
    Hold* hold = allocate(*pool, bytes, deadline, OnTimeout::fail);
    if (hold == nullptr) fail(Errc::cancelled, {pool->label(), ": an allocation was cancelled."});
    return Access::buffer(hold);
  }
};

/// Copies the rows of `source` to `to`, and fills each up to `pitch` bytes.
inline void copy_rows(const Tensor& source, std::byte* to, std::size_t pitch, const Element& pad) {
  const std::size_t rows = extent_of(source, 0);
  if (source.nbytes() == rows * pitch) return Access::inside(source).gather(to);
  const std::size_t own = source.nbytes() / rows;
  for (std::size_t row = 0; row < rows; ++row, to += pitch) {
    if (!source.is_contiguous()) {
      const Tensor strided = slice_of(source, 0, row, 1);
      Access::inside(strided).gather(to);
    } else if (own != 0) {
      std::memcpy(to, source.raw() + row * own, own);
    }
    fill_elements(to + own, pitch - own, pad, size_of(source.dtype()));
  }
}

/// A new row-major tensor with the rows of all `sources`. They agree in dtype, rank and the extents
/// past axis 1; on that axis, `pad` makes up the difference.
inline Tensor stack(const std::vector<const Tensor*>& sources, const Element& pad,
                    const Room& room) {
  Tensor whole;
  View& view = Access::inside(whole);
  view.name.assign(sources.front()->name());
  view.dtype = sources.front()->dtype();
  view.shape = sources.front()->shape();
  view.shape[0] = 0;
  for (const Tensor* source : sources) {
    view.shape[0] += source->shape()[0];
    if (view.shape.size() > 1) view.shape[1] = std::max(view.shape[1], source->shape()[1]);
  }
  const std::size_t bytes = view.measure();
  const std::size_t per_row = view.count == 0 ? 0 : view.count / extent_of(whole, 0);
  if (view.dtype != DType::string) {
    view.buffer = room(bytes);
    const std::size_t pitch = per_row * size_of(view.dtype);
    std::byte* to = view.first();
    for (const Tensor* source : sources) {
      copy_rows(*source, to, pitch, pad);
      to += extent_of(*source, 0) * pitch;
    }
    return whole;
  }
  std::vector<std::string_view> texts(view.count);
  std::size_t first_row = 0;
  for (const Tensor* source : sources) {
    for (std::size_t index = 0; index < source->size(); ++index) {
      const std::size_t own = source->size() / extent_of(*source, 0);
      texts[(first_row + index / own) * per_row + index % own] = source->string_at(index);
    }
    first_row += extent_of(*source, 0);
  }
  write_strings(
      view, [&](std::size_t index) { return texts[index]; }, room);
  return whole;
}

/// Row-major, and a view if it can be.
inline Tensor packed(const Tensor& tensor, const Room& room) {
  return tensor.is_contiguous() ? tensor.reshape(tensor.shape()) : stack({&tensor}, {}, room);
}

/// Whether a write to a row of a bundle's tensor reaches no other row, and no other tensor.
inline bool is_apart(const Tensor& tensor, const Bundle& bundle) {
  const View::Extent own = Access::inside(tensor).extent();
  return tensor.is_contiguous() && std::ranges::none_of(bundle, [&](const Tensor& other) {
           const View::Extent theirs = Access::inside(other).extent();
           return &other != &tensor && other.buffer().data() == tensor.buffer().data() &&
                  theirs.begin < own.end && own.begin < theirs.end;
         });
}

/// Whether nobody outside this process can see a write to the tensor, and it may be written.
inline bool is_own(const Tensor& tensor) {
  const Hold* hold = Access::hold(tensor.buffer());
  return hold == nullptr || (tensor.writable() && !hold->sharing.has(sharing::open));
}

/// Gives rows that are apart a hold of their own, so that they can be handed over while this
/// process keeps other rows of their buffer.
inline Tensor dealt_out(Tensor rows) {
  Hold* whole = Access::hold(rows.buffer());
  if (whole == nullptr) return rows;
  whole->sharing.add(sharing::dealt);
  Access::inside(rows).buffer = Access::buffer(whole->attachment->hold_again(*whole));
  return rows;
}

/// Stacks the tensors of each name. The bundles agree, but for what `pad` allows.
inline Bundle stack_all(const std::vector<const Bundle*>& bundles,
                        const std::map<std::string, double>& pad, const Room& room) {
  Bundle whole;
  std::vector<const Tensor*> sources(bundles.size());
  for (const Tensor& first : *bundles.front()) {
    for (std::size_t i = 0; i < bundles.size(); ++i) sources[i] = &bundles[i]->at(first.name());
    const auto value = pad.find(std::string(first.name()));
    const double with = value == pad.end() ? 0 : value->second;
    whole.add(stack(sources, padding_element(first.dtype(), with).value(), room));
  }
  return whole;
}

/// Equal for bundles that can be stacked: it spells out the names and dtypes, and each extent but
/// for the rows and what `pad` allows to differ.
inline std::string kind_of(const Bundle& bundle, const std::map<std::string, double>& pad,
                           const Parameters& parameters = {}) {
  std::string kind = (parameters.empty() ? "-" : "+") + key_of(parameters);
  for (const Tensor* tensor : by_name(bundle)) {
    const Shape& shape = tensor->shape();
    const std::size_t fixed = pad.contains(std::string(tensor->name())) ? 2 : 1;
    kind += {static_cast<char>(tensor->name().size()), static_cast<char>(tensor->dtype()),
             static_cast<char>(shape.size()), static_cast<char>(fixed)};
    kind += tensor->name();
    kind.append(reinterpret_cast<const char*>(shape.begin() + fixed),
                (shape.size() - fixed) * sizeof(std::int64_t));
  }
  return kind;
}

/// How much a request or a batch holds.
struct Measure {
  std::size_t rows = 0;
  std::size_t length = 1;  // of its longest row: the bytes of its text, or else `extent`
  std::size_t extent = 1;  // on axis 1 of its longest padded input
  bool padded = false;     // whether it has such an input
};

/// The bytes in each row of the input that `length_of` names; none if there is no such input.
inline std::vector<std::size_t> text_lengths(const Bundle& request, const BatchOptions& options) {
  if (options.length_of.empty() || !request.contains(options.length_of)) return {};
  const Tensor& texts = request.at(options.length_of);
  if (texts.dtype() != DType::string) {
    Access::inside(texts).refuse(
        Errc::invalid_argument,
        {ApiName{"BatchOptions::length_of"}, " names it, but it holds no strings. Send ",
         "text, or name it in ", ApiName{"BatchOptions::pad"}, " instead."});
  }
  std::vector<std::size_t> lengths(extent_of(texts, 0));
  for (std::size_t index = 0; index < texts.size(); ++index) {
    lengths[index / (texts.size() / lengths.size())] += texts.string_at(index).size();
  }
  return lengths;
}

/// Throws `invalid_argument` for a request that cannot be batched.
inline Measure measure_request(const Bundle& request, const BatchOptions& options) {
  if (request.empty()) fail(Errc::invalid_argument, {"the request is empty. Give it a tensor."});
  if (request.contains(pickle_name)) {
    fail(Errc::type_mismatch,
         {"the request is a pickled Python object, which has no rows. Send a dict of tensors, or ",
          "call the model's own service."});
  }
  Measure measure;
  const Tensor& first = *request.begin();
  for (const Tensor& tensor : request) {
    const auto refuse = [&](Pieces why) {
      Access::inside(tensor).refuse(Errc::invalid_argument, why);
    };
    if (tensor.shape().empty()) refuse({"it has no rows. Give it an axis 0."});
    if (tensor.device() != Device{}) refuse({"it is on a device. Batch tensors on the CPU."});
    measure.rows = extent_of(first, 0);
    if (extent_of(tensor, 0) != measure.rows) {
      refuse({"\"", first.name(), "\" has ", measure.rows,
              " rows. Give all tensors of a request the same axis 0."});
    }
    const auto pad = options.pad.find(std::string(tensor.name()));
    if (pad == options.pad.end()) continue;
    if (tensor.shape().size() < 2) {
      refuse({ApiName{"BatchOptions::pad"},
              " names it, but it has no axis 1. Shape it as [rows, length]."});
    }
    if (!padding_element(tensor.dtype(), pad->second)) {
      refuse({"its dtype cannot hold the padding ", std::to_string(pad->second),
              ". Send another dtype, or change ", ApiName{"BatchOptions::pad"}, "."});
    }
    const std::size_t length = extent_of(tensor, 1);
    if (measure.padded && length != measure.extent && !options.trim.empty()) {
      refuse({"another padded input has length ", measure.extent,
              ", so there is no one length to trim to. Give them the same axis 1."});
    }
    measure.extent = measure.padded ? std::max(measure.extent, length) : length;
    measure.padded = true;
  }
  const std::vector<std::size_t> lengths = text_lengths(request, options);
  measure.length = lengths.empty() ? measure.extent : std::ranges::max(lengths);
  return measure;
}

inline bool is_trimmed(const Tensor& output, const Measure& measure, const BatchOptions& options) {
  return measure.padded &&
         std::find(options.trim.begin(), options.trim.end(), output.name()) != options.trim.end();
}

/// Whether an output holds the parameters of a whole batch, which then go to each of its rows.
inline bool is_for_all_rows(const Tensor& output) {
  return output.name() == parameters_name && output.dtype() == DType::string && output.size() == 1;
}

inline Tensor parameters_for(std::size_t rows, std::string_view json, const Room& room) {
  Tensor made;
  View& view = Access::inside(made);
  view.name.assign(parameters_name);
  view.dtype = DType::string;
  view.shape = {static_cast<std::int64_t>(rows)};
  static_cast<void>(view.measure());
  write_strings(
      view, [&](std::size_t) { return json; }, room);
  return made;
}

/// A model may give parameters for only some parts of a request. The others get an empty object.
inline void complete_parameters(std::vector<Bundle>& shares, const Room& room) {
  const auto has_them = [](const Bundle& share) { return share.contains(parameters_name); };
  if (std::ranges::none_of(shares, has_them)) return;
  for (Bundle& share : shares) {
    if (has_them(share) || share.empty()) continue;
    share.add(parameters_for(extent_of(*share.begin(), 0), "{}", room));
  }
}

/// Throws `remote` unless the model's answer can be shared out.
inline void check_output(const Bundle& output, const Measure& batch, const BatchOptions& options,
                         std::string_view model) {
  if (output.contains(pickle_name)) {
    fail(Errc::type_mismatch, {model, " gave a pickled Python object, which has no rows. Have it ",
                               "return a dict of tensors."});
  }
  for (const Tensor& tensor : output) {
    if (is_for_all_rows(tensor)) continue;
    const auto refuse = [&](Pieces why) {
      fail(Errc::remote, {model, " gave the output ", Access::inside(tensor).text(), join(why)});
    };
    if (tensor.shape().empty() || extent_of(tensor, 0) != batch.rows) {
      refuse({" for ", batch.rows, " rows. Have it return one row for each, on axis 0."});
    }
    if (tensor.device() != Device{}) refuse({" on a device. Have it return tensors on the CPU."});
    if (is_trimmed(tensor, batch, options) &&
        (tensor.shape().size() < 2 || extent_of(tensor, 1) < batch.extent)) {
      refuse({" for length ", batch.extent, ". Have it keep that length on axis 1, or take it out ",
              "of ", ApiName{"BatchOptions::trim"}, "."});
    }
  }
}

/// One request's share of an output that has been checked. It is `alone` if no other has a share.
inline Bundle share_of(const Bundle& output, std::size_t first_row, const Measure& own, bool alone,
                       const BatchOptions& options, const Room& room) {
  Bundle share;
  for (const Tensor& tensor : output) {
    if (is_for_all_rows(tensor)) {
      share.add(parameters_for(own.rows, tensor.string_at(0), room));
      continue;
    }
    Tensor rows = slice_of(tensor, 0, first_row, own.rows);
    if (is_trimmed(tensor, own, options)) rows = slice_of(rows, 1, 0, own.extent);
    if (alone || !is_own(tensor) || !rows.is_contiguous()) {
      share.add(packed(rows, room));
    } else if (is_apart(tensor, output)) {
      share.add(dealt_out(packed(rows, room)));
    } else {  // Rows that overlap must not reach two callers, each of whom may write to its own.
      share.add(stack({&rows}, {}, room));
    }
  }
  return share;
}

}  // namespace tensorhop::detail

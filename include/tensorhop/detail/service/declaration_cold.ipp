#pragma once

#include <tensorhop/detail/service/declaration.hpp>

namespace tensorhop::detail {

TENSORHOP_COLD std::string text_of(const std::vector<TensorSpec>& specs) {
  std::string text;
  for (const TensorSpec& spec : specs) {
    text += join({text.empty() ? "" : ", ", spec.name, spec.name.empty() ? "" : " ",
                  facts_of(spec.dtype).name, text_of(Shape(spec.shape)),
                  spec.optional ? " (optional)" : ""});
  }
  return text.empty() ? "any" : text;
}

TENSORHOP_COLD std::string Declaration::pack(const Declared& declared, std::string_view label) {
  std::string bytes;
  for (const auto* specs : {&declared.inputs, &declared.outputs}) {
    for (const TensorSpec& spec : *specs) {
      check_spec(spec, *specs, label);
      bytes += {static_cast<char>((specs == &declared.outputs ? 1 : 0) + (spec.optional ? 2 : 0)),
                static_cast<char>(spec.dtype), static_cast<char>(spec.shape.size()),
                static_cast<char>(spec.name.size())};
      for (const std::int64_t extent : spec.shape) {
        bytes.append(reinterpret_cast<const char*>(&extent), sizeof extent);
      }
      bytes += spec.name;
    }
  }
  if (bytes.size() <= max_declared_bytes) return bytes;
  fail(Errc::limit_exceeded, {label, ": its inputs and outputs take ", bytes.size(), " bytes, ",
                              "and the limit is ", max_declared_bytes, ". Shorten their names."});
}

TENSORHOP_COLD void Declaration::write(std::string_view packed,
                                       const PoolLock& /*lock*/) const noexcept {
  ServiceState& state = service_->state();
  if (packed == stored()) return;
  state.declared_size.store(0);
  state.declarations.increase(1);
  state.declared.write(0, packed.data(), packed.size());
  state.declared_size.store(static_cast<std::uint32_t>(packed.size()));
}

TENSORHOP_COLD Declared Declaration::unpack(std::string_view bytes) {
  const auto take = [&](std::size_t count) {
    if (count > bytes.size()) fail_corrupt("a service's signature is cut short");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  Declared declared;
  while (!bytes.empty()) {
    std::array<std::uint8_t, 4> head{};
    std::memcpy(head.data(), take(head.size()).data(), head.size());
    if (head[2] > max_rank) fail_corrupt("a service's signature has too many axes");
    TensorSpec& spec = (head[0] % 2 == 0 ? declared.inputs : declared.outputs).emplace_back();
    spec.optional = head[0] >= 2;
    spec.dtype = static_cast<DType>(head[1]);
    spec.shape.resize(head[2]);
    for (std::int64_t& extent : spec.shape) {
      std::memcpy(&extent, take(sizeof extent).data(), sizeof extent);
    }
    spec.name = take(head[3]);
  }
  return declared;
}

TENSORHOP_COLD std::shared_ptr<const Declared> Declaration::get() const {
  const ServiceState& state = service_->state();
  if (state.declared_size.load() == 0) return std::make_shared<Declared>();
  if (const std::lock_guard lock(mutex_); copy_ && copied_at_ == state.declarations.load()) {
    return copy_;
  }
  std::string bytes(max_declared_bytes, '\0');
  std::uint64_t version = 0;
  {
    const PoolLock lock(service_->pool());
    bytes = stored();
    version = state.declarations.load();
  }
  const std::lock_guard lock(mutex_);
  copied_at_ = version;
  return copy_ = std::make_shared<Declared>(unpack(bytes));
}

TENSORHOP_COLD void Declaration::check_spec(const TensorSpec& spec,
                                            const std::vector<TensorSpec>& all,
                                            std::string_view label) {
  const auto require = [&](bool holds, const char* remedy) {
    if (holds) return;
    fail(Errc::invalid_argument, {label, ": the declared tensor \"", spec.name, "\" ", remedy});
  };
  check_name_length("tensor", spec.name);
  require(size_of(spec.dtype) != 0, "has no known dtype. Give it one of DType's.");
  require(Shape(spec.shape).empty() || std::ranges::min(spec.shape) >= -1,
          "has an extent below -1. Write -1 for any extent.");
  require(std::ranges::count(all, spec.name, &TensorSpec::name) == 1,
          "is there twice. Give each its own name.");
}

[[gnu::noinline]] TENSORHOP_COLD void Declaration::check(const Bundle& bundle,
                                                         const std::vector<TensorSpec>& specs,
                                                         const char* what) const {
  const auto refuse = [&](Pieces why) {
    fail(Errc::invalid_argument, {service_->label(), ": the ", what, join(why),
                                  ". Make it fit what the service declares: ", text_of(specs)});
  };
  const auto fits = [](std::int64_t want, std::int64_t has) { return want == -1 || want == has; };
  std::size_t found = 0;
  for (const TensorSpec& spec : specs) {
    if (!bundle.contains(spec.name)) {
      if (spec.optional) continue;
      refuse({" has no tensor \"", spec.name, "\""});
    }
    ++found;
    const Tensor& tensor = bundle.at(spec.name);
    if (tensor.dtype() != spec.dtype || !std::ranges::equal(spec.shape, tensor.shape(), fits)) {
      refuse({"'s tensor \"", spec.name, "\" is ", facts_of(tensor.dtype()).name,
              text_of(tensor.shape())});
    }
  }
  if (specs.empty() || bundle.size() == found) return;
  for (const Tensor& tensor : bundle) {
    if (std::ranges::count(specs, tensor.name(), &TensorSpec::name) == 0) {
      refuse({" has a tensor \"", tensor.name(), "\" that is not declared"});
    }
  }
}

}  // namespace tensorhop::detail

#pragma once

#include <map>
#include <tensorhop/client.hpp>
#include <tensorhop/version.hpp>

#include "protocol/datatypes.hpp"

namespace tensorhop::gateway {

using Model = Client<Bundle, Bundle>;

/// The exported services, and the answers to every question about them. Threads may share it.
class Catalog {
 public:
  Catalog(const Pool& pool, const std::vector<std::string>& services) {
    for (const std::string& name : services) {
      if (valid_utf8(name) != name) refuse(Errc::invalid_argument, name, " is not UTF-8.");
      models_.try_emplace(name, pool, name);
    }
  }

  /// Throws `not_found`. Every model has the one version 1.
  [[nodiscard]] const Model& find(const std::string& name, const std::string& version) const {
    const auto found = models_.find(name);
    if (found == models_.end()) {
      std::string names;
      for (const auto& model : models_) names += text(names.empty() ? "" : ", ", model.first);
      refuse(Errc::not_found, "the gateway has no model \"", name, "\". It exports ", names, ".");
    }
    if (!version.empty() && version != "1") {
      refuse(Errc::not_found, "model \"", name, "\" has no version \"", version,
             "\". Ask for version 1, or for none.");
    }
    return found->second;
  }

  [[nodiscard]] bool all_ready() const {
    return std::ranges::all_of(models_, [](const auto& model) { return is_served(model.second); });
  }

  [[nodiscard]] bool is_ready(const std::string& name, const std::string& version) const {
    return models_.contains(name) && (version.empty() || version == "1") &&
           is_served(models_.at(name));
  }

  static inference::ServerMetadataResponse server_metadata() {
    inference::ServerMetadataResponse answer;
    answer.set_name("tensorhop-gateway");
    answer.set_version(TENSORHOP_VERSION);
    for (const char* name : {"binary_tensor_data", "model_configuration", "parameters",
                             "schedule_policy", "sequence", "sequence(string_id)", "statistics"}) {
      answer.add_extensions(name);
    }
    return answer;
  }

  [[nodiscard]] inference::ModelMetadataResponse metadata(const std::string& name,
                                                          const std::string& version) const {
    const Model& model = find(name, version);
    inference::ModelMetadataResponse answer;
    answer.set_name(name);
    answer.add_versions("1");
    answer.set_platform(platform_name);
    const auto describe = [](const TensorSpec& spec, auto& tensor) {
      tensor.set_name(spec.name);
      tensor.set_datatype(std::string(datatype_of(spec.dtype, spec.name).name));
      tensor.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
    };
    for (const TensorSpec& spec : model.inputs()) describe(spec, *answer.add_inputs());
    for (const TensorSpec& spec : model.outputs()) describe(spec, *answer.add_outputs());
    return answer;
  }

  /// If every declared tensor starts with an axis of any extent, that is the axis of the batch.
  /// The service sets it no limit, since a batcher splits what is too large for its model.
  [[nodiscard]] inference::ModelConfig config(const std::string& name,
                                              const std::string& version) const {
    const Model& model = find(name, version);
    const std::vector<TensorSpec> inputs = model.inputs();
    const std::vector<TensorSpec> outputs = model.outputs();
    const auto has_rows = [](const TensorSpec& spec) {
      return !spec.shape.empty() && spec.shape[0] == -1;
    };
    const bool batched = !inputs.empty() && std::ranges::all_of(inputs, has_rows) &&
                         std::ranges::all_of(outputs, has_rows);
    inference::ModelConfig config;
    config.set_name(name);
    config.set_platform(platform_name);
    config.set_backend(platform_name);
    config.set_max_batch_size(batched ? INT32_MAX : 0);
    config.mutable_model_transaction_policy()->set_decoupled(model.streams());
    config.add_instance_group()->set_count(static_cast<std::int32_t>(model.stats().servers));
    const auto describe = [&](const TensorSpec& spec, auto& tensor) -> auto& {
      tensor.set_name(spec.name);
      tensor.set_data_type(datatype_of(spec.dtype, spec.name).in_config);
      tensor.mutable_dims()->Add(spec.shape.begin() + (batched ? 1 : 0), spec.shape.end());
      return tensor;
    };
    for (const TensorSpec& spec : inputs) {
      describe(spec, *config.add_input()).set_optional(spec.optional);
    }
    for (const TensorSpec& spec : outputs) {
      describe(spec, *config.add_output());
      if (spec.optional)
        (*config.mutable_parameters())[optional_key(spec.name)].set_string_value("true");
    }
    return config;
  }

  [[nodiscard]] inference::RepositoryIndexResponse index(bool only_ready) const {
    inference::RepositoryIndexResponse answer;
    for (const auto& [name, model] : models_) {
      const bool served = is_served(model);
      if (only_ready && !served) continue;
      auto& entry = *answer.add_models();
      entry.set_name(name);
      entry.set_version("1");
      entry.set_state(served ? "READY" : "UNAVAILABLE");
    }
    return answer;
  }

  /// An empty name asks for all.
  [[nodiscard]] inference::ModelStatisticsResponse statistics(const std::string& wanted,
                                                              const std::string& version) const {
    inference::ModelStatisticsResponse answer;
    const auto add = [&](const std::string& name) {
      const ServiceStats stats = find(name, version).stats();
      inference::ModelStatistics& entry = *answer.add_model_stats();
      entry.set_name(name);
      entry.set_version("1");
      entry.set_inference_count(stats.completed);
      entry.set_execution_count(stats.completed);
      const auto set = [](auto* figure, std::uint64_t count, std::chrono::nanoseconds time) {
        figure->set_count(count);
        figure->set_ns(static_cast<std::uint64_t>(time.count()));
      };
      inference::InferStatistics& times = *entry.mutable_inference_stats();
      set(times.mutable_success(), stats.completed, stats.queue_time.sum + stats.run_time.sum);
      set(times.mutable_fail(), stats.failed + stats.timed_out + stats.cancelled + stats.refused,
          {});
      set(times.mutable_queue(), stats.queue_time.count, stats.queue_time.sum);
      set(times.mutable_compute_input(), stats.run_time.count, {});
      set(times.mutable_compute_infer(), stats.run_time.count, stats.run_time.sum);
      set(times.mutable_compute_output(), stats.run_time.count, {});
      set(times.mutable_cache_hit(), 0, {});  // perf_analyzer insists on these two.
      set(times.mutable_cache_miss(), 0, {});
    };
    if (!wanted.empty()) {
      add(wanted);
    } else {
      for (const auto& model : models_) add(model.first);
    }
    return answer;
  }

 private:
  static bool is_served(const Model& model) { return model.stats().servers != 0; }

  std::map<std::string, Model> models_;
};

}  // namespace tensorhop::gateway

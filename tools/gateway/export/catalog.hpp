#pragma once

#include <map>
#include <tensorhop/client.hpp>
#include <tensorhop/version.hpp>

#include "protocol/limits.hpp"
#include "protocol/writer.hpp"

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

  [[nodiscard]] grpc::ByteBuffer answer(std::string_view path, grpc::ByteBuffer& question) const {
    using namespace inference;
    if (question.Length() > max_question) {
      refuse(Errc::limit_exceeded, "a request of ", question.Length(), " bytes to ", path,
             " is past the limit of ", max_question, ".");
    }
    if (path == "/grpc.health.v1.Health/Check") {
      return health(from_buffer<ModelReadyRequest>(question).name());
    }
    const auto method = path.starts_with(method_prefix) ? path.substr(method_prefix.size()) : path;
    if (method == "ServerLive") return yes_or_no(true);
    if (method == "ServerReady") return yes_or_no(all_ready());
    if (method == "ServerMetadata") return server_metadata();
    if (method == "ModelReady") return yes_or_no(ready(from_buffer<ModelReadyRequest>(question)));
    if (method == "ModelMetadata") return metadata(from_buffer<ModelMetadataRequest>(question));
    if (method == "ModelConfig") return config(from_buffer<ModelConfigRequest>(question));
    if (method == "RepositoryIndex") return index(from_buffer<RepositoryIndexRequest>(question));
    if (method == "ModelStatistics") {
      return statistics(from_buffer<ModelStatisticsRequest>(question));
    }
    // Triton's tools unregister all regions before they start, and there are none.
    if (method.ends_with("SharedMemoryUnregister") && question.Length() == 0) return to_buffer("");
    if (method.find("SharedMemory") != method.npos) refuse_shared_memory();
    refuse(Errc::incompatible, "the gateway has no method ", path, ".");
  }

 private:
  static bool is_served(const Model& model) { return model.stats().servers != 0; }

  [[nodiscard]] bool all_ready() const {
    return std::ranges::all_of(models_, [](const auto& model) { return is_served(model.second); });
  }

  [[nodiscard]] bool ready(const inference::ModelReadyRequest& question) const {
    return models_.contains(question.name()) &&
           (question.version().empty() || question.version() == "1") &&
           is_served(models_.at(question.name()));
  }

  /// The answers on liveness and readiness are all alike.
  static grpc::ByteBuffer yes_or_no(bool yes) {
    inference::ModelReadyResponse answer;
    answer.set_ready(yes);
    return to_buffer(answer);
  }

  /// gRPC's own health check names a service in field 1. Its answer is 1 or 2 in field 1.
  [[nodiscard]] grpc::ByteBuffer health(const std::string& name) const {
    const bool serving = name.empty() ? all_ready() : is_served(find(name, ""));
    return to_buffer(serving ? "\x08\x01" : "\x08\x02");
  }

  static grpc::ByteBuffer server_metadata() {
    inference::ServerMetadataResponse answer;
    answer.set_name("tensorhop-gateway");
    answer.set_version(TENSORHOP_VERSION);
    for (const char* name : {"model_configuration", "schedule_policy", "sequence", "statistics"}) {
      answer.add_extensions(name);
    }
    return to_buffer(answer);
  }

  [[nodiscard]] grpc::ByteBuffer metadata(const inference::ModelMetadataRequest& question) const {
    const Model& model = find(question.name(), question.version());
    inference::ModelMetadataResponse answer;
    answer.set_name(question.name());
    answer.add_versions("1");
    answer.set_platform("tensorhop");
    const auto describe = [](const TensorSpec& spec, auto& tensor) {
      tensor.set_name(spec.name);
      tensor.set_datatype(std::string(datatype_of(spec.dtype, spec.name).name));
      tensor.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
    };
    for (const TensorSpec& spec : model.inputs()) describe(spec, *answer.add_inputs());
    for (const TensorSpec& spec : model.outputs()) describe(spec, *answer.add_outputs());
    return to_buffer(answer);
  }

  [[nodiscard]] grpc::ByteBuffer config(const inference::ModelConfigRequest& question) const {
    const Model& model = find(question.name(), question.version());
    inference::ModelConfigResponse answer;
    inference::ModelConfig& config = *answer.mutable_config();
    config.set_name(question.name());
    config.set_platform("tensorhop");
    config.set_backend("tensorhop");
    config.add_instance_group()->set_count(static_cast<std::int32_t>(model.stats().servers));
    const auto describe = [](const TensorSpec& spec, auto& tensor) {
      tensor.set_name(spec.name);
      tensor.set_data_type(datatype_of(spec.dtype, spec.name).in_config);
      tensor.mutable_dims()->Add(spec.shape.begin(), spec.shape.end());
    };
    for (const TensorSpec& spec : model.inputs()) describe(spec, *config.add_input());
    for (const TensorSpec& spec : model.outputs()) describe(spec, *config.add_output());
    return to_buffer(answer);
  }

  [[nodiscard]] grpc::ByteBuffer index(const inference::RepositoryIndexRequest& question) const {
    inference::RepositoryIndexResponse answer;
    for (const auto& [name, model] : models_) {
      const bool served = is_served(model);
      if (question.ready() && !served) continue;
      auto& entry = *answer.add_models();
      entry.set_name(name);
      entry.set_version("1");
      entry.set_state(served ? "READY" : "UNAVAILABLE");
    }
    return to_buffer(answer);
  }

  [[nodiscard]] grpc::ByteBuffer statistics(
      const inference::ModelStatisticsRequest& question) const {
    inference::ModelStatisticsResponse answer;
    const auto add = [&](const std::string& name) {
      const ServiceStats stats = find(name, question.version()).stats();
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
    };
    if (!question.name().empty()) {
      add(question.name());
    } else {
      for (const auto& model : models_) add(model.first);
    }
    return to_buffer(answer);
  }

  std::map<std::string, Model> models_;
};

}  // namespace tensorhop::gateway

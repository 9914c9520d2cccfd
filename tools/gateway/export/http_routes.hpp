#pragma once

#include <google/protobuf/util/json_util.h>

#include "export/catalog.hpp"
#include "http/json_writer.hpp"

/// The paths of the protocol's HTTP form, and the answers to all but an inference.
namespace tensorhop::gateway {

struct Response {
  Body body;
  unsigned status = 200;
  std::string fields{};  ///< further lines of its header
};

/// What a request's target asks for.
struct Route {
  /// The path, or for one that names a model what follows that: "", "/infer", "/ready" and so on.
  std::string_view action;
  std::optional<std::string> model{};
  std::string version{};

  static Route of(std::string_view target) {
    std::string_view path = target.substr(0, target.find('?'));
    if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
    constexpr std::string_view models = "/v2/models/";
    constexpr std::string_view versions = "/versions/";
    if (!path.starts_with(models) || path == "/v2/models/stats") return {path};
    path.remove_prefix(models.size());
    Route route;
    for (const std::string_view action : {"/infer", "/ready", "/config", "/stats"}) {
      if (path.ends_with(action)) route.action = action;
    }
    path.remove_suffix(route.action.size());
    const std::size_t version = path.rfind(versions);
    if (version != path.npos) route.version = unescape(path.substr(version + versions.size()));
    route.model = unescape(path.substr(0, version));
    return route;
  }

  [[nodiscard]] bool is_inference() const { return model && action == "/infer"; }

  [[nodiscard]] bool takes_post() const {
    return is_inference() || action == "/v2/repository/index" || action.ends_with("/unregister");
  }

 private:
  static std::string unescape(std::string_view part) {
    std::string bytes;
    for (std::size_t at = 0; at < part.size(); ++at) {
      auto byte = static_cast<unsigned char>(part[at]);
      if (byte == '%' && at + 2 < part.size()) {
        const char* digits = &part[at + 1];
        unsigned char meant = 0;
        if (std::from_chars(digits, digits + 2, meant, 16).ptr == digits + 2) {
          byte = meant;
          at += 2;
        }
      }
      bytes += static_cast<char>(byte);
    }
    return bytes;
  }
};

/// The protocol says no with a status from 400.
inline Response yes_or_no(Json answer, const char* question, bool yes) {
  answer[question] = yes;
  return {body_of(answer), yes ? 200U : 400U};
}

inline Response answer_about_model(const Catalog& catalog, const Route& route) {
  const std::string& name = *route.model;
  static_cast<void>(catalog.find(name, route.version));
  if (route.action == "/ready") {
    return yes_or_no({{"name", name}}, "ready", catalog.is_ready(name, route.version));
  }
  return {body_of(route.action == "/config"  ? as_json(catalog.config(name, route.version))
                  : route.action == "/stats" ? as_json(catalog.statistics(name, route.version))
                                             : as_json(catalog.metadata(name, route.version)))};
}

/// Empty if there is no such path.
inline std::optional<Response> answer(const Catalog& catalog, const Route& route,
                                      const std::string& body) {
  if (route.model) return answer_about_model(catalog, route);
  const std::string_view path = route.action;
  if (path == "/v2") return {{body_of(as_json(Catalog::server_metadata()))}};
  if (path == "/v2/health/live") return yes_or_no({}, "live", true);
  if (path == "/v2/health/ready") return yes_or_no({}, "ready", catalog.all_ready());
  if (path == "/v2/models/stats") return {{body_of(as_json(catalog.statistics("", "")))}};
  if (path == "/v2/repository/index") {
    inference::RepositoryIndexRequest question;
    if (!body.empty() && !google::protobuf::util::JsonStringToMessage(body, &question).ok()) {
      refuse(Errc::invalid_argument, R"(the body must be empty, or {"ready": true}.)");
    }
    return {{body_of(as_json(catalog.index(question.ready()))["models"])}};
  }
  // Triton's tools unregister all regions before they start, and there are none.
  if (path.ends_with("sharedmemory/unregister")) return {{body_of(Json::object())}};
  if (path.find("sharedmemory/") != path.npos) refuse_shared_memory();
  if (path.starts_with("/v2/repository/")) {
    refuse(Errc::incompatible, "the gateway loads no models. Start or stop their workers.");
  }
  return std::nullopt;
}

}  // namespace tensorhop::gateway

#pragma once

#include "export/exports.hpp"
#include "export/http_routes.hpp"
#include "http/inference_reader.hpp"

namespace tensorhop::gateway {

inline Response refusal(const Failure& failure, unsigned status) {
  return {body_of(Json{{"error", failure.message()}}), status,
          text(label_key, ": ", failure.label(), "\r\n")};
}

inline void send(Wire& wire, const Response& response, bool keep_alive) {
  std::string head = "HTTP/1.1 " + std::to_string(response.status) + " ";
  head += view_of(http::obsolete_reason(http::int_to_status(response.status)));
  head += keep_alive ? "\r\nConnection: keep-alive\r\n" : "\r\nConnection: close\r\n";
  send(wire, std::move(head) + response.fields, response.body);
}

/// Serves one HTTP connection, a request at a time, on a thread that may wait.
class HttpSession {
 public:
  using Metrics = std::function<std::string()>;

  /// After `draining` is requested, it finishes the request that it has and takes no other.
  HttpSession(Exports& exports, const Metrics& metrics, Wire& wire, std::string connection,
              std::stop_token draining)
      : exports_(exports),
        options_(exports.options),
        metrics_(metrics),
        wire_(wire),
        connection_(std::move(connection)),
        draining_(std::move(draining)) {}

  void run() {
    try {
      for (auto idle = brief();
           await_request(idle) && !draining_.stop_requested() && serve_request();) {
        idle = options_.stall_timeout;
      }
    } catch (const Broken&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
    }
  }

 private:
  using Reader = HttpReader<true>;

  [[nodiscard]] std::chrono::seconds brief() const {
    return std::min(header_timeout, options_.stall_timeout);
  }

  bool await_request(std::chrono::seconds limit) {
    wire_.allow(limit);
    const std::stop_callback on_drain(draining_, [this] { wire_.interrupt(); });
    for (;;) {
      // Some clients put an empty line after a body.
      inbox_.drop(std::min(inbox_.bytes().find_first_not_of("\r\n"), inbox_.bytes().size()));
      if (!inbox_.bytes().empty()) return true;
      if (!inbox_.fill()) return false;
    }
  }

  /// Returns whether the connection can take another.
  bool serve_request() {
    Reader in(inbox_, options_.max_message);
    Outline request;
    Budget::Charge unread;
    Response response;
    try {
      wire_.allow(brief());
      in.read_header();
      wire_.allow(options_.stall_timeout);
      response = respond(in, request, unread);
    } catch (const Late&) {
      response = refusal(
          {Errc::timeout, text("the request came too slowly. Send its headers in ", brief().count(),
                               " s and its body in ", options_.stall_timeout.count(),
                               " s, or raise the gateway's --stall-timeout.")},
          408);
    } catch (const Broken&) {
      throw;
    } catch (const HttpError& error) {
      response = refusal(Failure::of(error), error.status);
    } catch (const std::exception& error) {
      const Failure failure = for_client(Failure::of(error), request);
      response = refusal(failure, failure.http_status());
    }
    if (in.header().method() == http::verb::head) response.body.slices.clear();
    const bool keep_alive = in.is_reusable() && !draining_.stop_requested();
    wire_.allow(options_.stall_timeout);
    send(wire_, std::exchange(response, {}), keep_alive);
    if (!keep_alive && (!in.is_done() || !inbox_.bytes().empty())) {
      wire_.allow(brief());
      wire_.linger();
    }
    return keep_alive;
  }

  Response respond(Reader& in, Outline& request, Budget::Charge& unread) {
    check_origin(in.field("Origin"));
    const Route route = Route::of(view_of(in.header().target()));
    const http::verb method = in.header().method();
    const bool is_allowed = route.takes_post()
                                ? method == http::verb::post
                                : method == http::verb::get || method == http::verb::head;
    if (route.is_inference() && is_allowed) return infer(in, route, request, unread);
    std::optional<Response> response;
    if (!route.is_inference()) {
      const std::string body = in.read_short(max_question);
      if (route.action != "/metrics") response = answer(exports_.catalog, route, body);
      if (!response && route.action != "/metrics") {
        refuse(Errc::not_found, "the gateway has no path ", JsonParser::excerpt(route.action),
               ". Post a request to /v2/models/MODEL/infer.");
      }
    }
    if (!is_allowed) {
      const char* right = route.takes_post() ? "POST" : "GET";
      response = refusal({Errc::invalid_argument, text("this path needs the method ", right)}, 405);
      response->fields += text("Allow: ", right, "\r\n");
    }
    if (response) return *std::move(response);
    return {body_of(metrics_(), "text/plain; version=0.0.4; charset=utf-8")};
  }

  /// Any page in a browser may post to this machine's loopback, which is meant for its own users.
  void check_origin(std::string_view origin) const {
    if (origin.empty() || options_.tls || !options_.http->is_loopback()) return;
    std::string_view host = origin.substr(std::min(origin.find("//"), origin.size()));
    host.remove_prefix(std::min(host.find_first_not_of("/["), host.size()));
    host = host.substr(0, host.find(host.find(']') != host.npos ? ']' : ':'));
    if (Address{std::string(host)}.is_loopback()) return;
    throw HttpError(403, Errc::invalid_argument, "a gateway on loopback takes no request from ",
                    "another site's page. If a proxy has checked it, have that remove Origin.");
  }

  Response infer(Reader& in, const Route& route, Outline& request, Budget::Charge& unread) {
    const Budget::Charge place = charge(Budget::calls, 1);
    const Model& model = exports_.catalog.find(*route.model, route.version);
    const auto is_wanted = [this] { return !wire_.has_left(); };
    Budget::Charge in_pool;
    Bundle inputs;
    {
      InferenceReader<true> body(in, request, exports_.budget, connection_);
      body.parse();
      if (!request.model.empty() && request.model != *route.model) {
        refuse(Errc::invalid_argument, "the body names model \"", request.model,
               "\", and the path another. Leave \"model_name\" out.");
      }
      request.model = *route.model;
      static_cast<void>(exports_.catalog.find(request.model, request.version));
      in_pool = charge(Budget::request_bytes, request.pool_bytes);
      inputs = body.unpack(exports_.pool, is_wanted);
    }
    request.options.trace = Trace{std::string(in.field("traceparent")), request.id}.joined();
    Future<Bundle> reply = model.submit(std::move(inputs), request.options);
    while (!reply.try_wait(look_up_every)) {
      if (!is_wanted()) throw Broken("the client has gone");  // Dropping the future cancels.
    }
    return {write(request, reply.get(), unread)};
  }

  Body write(const Outline& request, Bundle reply, Budget::Charge& unread) const {
    Json head = Json::object();
    head["model_name"] = request.model;
    head["model_version"] = "1";
    if (!request.id.empty()) head["id"] = request.id;
    std::size_t most = 0;
    if (Json parameters = choose_parameters(request, reply); !parameters.empty()) {
      most = parameters.dump().size();
      head["parameters"] = std::move(parameters);
    }
    const Bundle outputs = choose_outputs(request, std::move(reply), false);
    const auto is_binary = [&](const Tensor& tensor) {
      const auto wanted = std::ranges::find(request.outputs, tensor.name(), &WantedOutput::name);
      return wanted == request.outputs.end() ? request.wants_binary
                                             : wanted->binary.value_or(request.wants_binary);
    };
    JsonWriter writer(exports_.lender, options_.max_message);
    for (const Tensor& tensor : outputs) most += writer.most_bytes(tensor, is_binary(tensor));
    unread = charge(Budget::reply_bytes, std::min(most, options_.max_message));
    return std::move(writer).write(head, "outputs", outputs, is_binary);
  }

  [[nodiscard]] Budget::Charge charge(Budget::Resource resource, std::size_t amount) const {
    return exports_.budget.charge(connection_, resource, amount);
  }

  Exports& exports_;
  const Options& options_;
  const Metrics& metrics_;
  Wire& wire_;
  Inbox inbox_{wire_};
  std::string connection_;
  std::stop_token draining_;
};

}  // namespace tensorhop::gateway

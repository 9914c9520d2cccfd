#pragma once

#include <google/protobuf/util/json_util.h>

#include "../command/escape.hpp"
#include "http/inference_reader.hpp"
#include "http/json_writer.hpp"
#include "http/socket.hpp"
#include "import/remote_call.hpp"
#include "net/tls.hpp"

namespace tensorhop::gateway {

/// A connection carries one call at a time, on a thread that waits for it, and is then kept for
/// the next.
class HttpLink final : public Link {
 public:
  using Reader = HttpReader<false>;

  /// `address` is an IP address of the host in `named`.
  HttpLink(Imports& imports, Address address, const Address& named, TlsContext tls)
      : imports_(imports), address_(std::move(address)), tls_(std::move(tls)) {
    const std::string& given = imports.options.server_name;
    name_ = given.empty() ? named.host : given;
    host_field_ = text("Host: ", Address{name_, named.port}.str(), "\r\n");
  }

  [[nodiscard]] Reach reach() const override { return reach_; }

  [[nodiscard]] Finding ask(const RemoteModel& model) override {
    try {
      const auto [status, why] = get(path_of(model) + "/ready", {});
      if (status != 200) {
        return {status == 429 ? Finding::busy : Finding::unserved, reason_in(why, status)};
      }
      Finding finding{Finding::serving};
      finding.config = parse<inference::ModelConfig>(get(path_of(model) + "/config", {}));
      return finding;
    } catch (const Late& error) {
      return {Finding::late, error.what()};
    } catch (const std::exception& error) {
      return {Finding::down, error.what()};
    }
  }

  [[nodiscard]] std::shared_ptr<RemoteCall> make_call(Errand errand) override;

  /// Whether the server has Triton's extension for binary tensors. MLServer has not.
  bool takes_binary(const std::stop_token& stop) {
    if (const Form known = form_; known != Form::unknown) return known == Form::binary;
    const auto said = parse<inference::ServerMetadataResponse>(get("/v2", stop));
    const bool binary = said && std::ranges::count(said->extensions(), "binary_tensor_data") != 0;
    if (said) form_ = binary ? Form::binary : Form::json;
    return binary;
  }

  static std::string path_of(const RemoteModel& model) {
    const auto escape = [](std::string_view part) {
      std::string out;
      for (const char byte : part) {
        const bool plain = std::isalnum(static_cast<unsigned char>(byte)) != 0 ||
                           std::string_view("-._~").find(byte) != std::string_view::npos;
        out += plain ? std::string(1, byte) : "%" + command::hex({&byte, 1});
      }
      return out;
    };
    return "/v2/models/" + escape(model.name) +
           (model.version.empty() ? "" : "/versions/" + escape(model.version));
  }

  /// The text of a refusal, whether or not it has the protocol's form.
  static std::string reason_in(const std::string& body, unsigned status) {
    const Json json = Json::parse(body, nullptr, false);
    const auto error = json.find("error");
    if (error != json.end() && error->is_string()) return *error;
    return text("HTTP status ", status, ": ", body.substr(0, 1000));
  }

  /// Sends a request, and has `take` read the body of the response. Throws `Broken` if the server
  /// is out of reach, or `stop` is requested.
  template <class Take>
  void exchange(const std::string& line, const std::string& fields, const Body& body,
                std::optional<std::chrono::seconds> limit, const std::stop_token& stop, Take take) {
    std::unique_ptr<Socket> socket = borrow(limit.value_or(time_to_connect), stop);
    try {
      const std::stop_callback on_stop(stop, [&] { socket->interrupt(); });
      socket->allow(limit);
      try {
        send(*socket, line + " HTTP/1.1\r\n" + host_field_ + fields, body);
      } catch (const Broken&) {  // NOLINT(bugprone-empty-catch): It may have answered early.
      }
      Inbox inbox(*socket);
      std::optional<Reader> in;
      do {
        in.emplace(inbox, imports_.options.max_message).read_header();
      } while (in->header().result_int() < 200);
      reach_ = Reach::connected;
      take(*in);
      if (!in->is_reusable() || !inbox.bytes().empty()) return;
    } catch (const Late&) {
      throw;
    } catch (const Broken&) {
      if (!stop.stop_requested()) note_loss(Reach::unsure);
      throw;
    }
    const std::lock_guard lock(mutex_);
    if (!stop.stop_requested()) idle_.emplace_back(Wire::Clock::now(), std::move(socket));
  }

 private:
  enum class Form { unknown, json, binary };

  static constexpr std::chrono::seconds time_to_connect{5};
  /// Servers close idle connections, uvicorn after 5 s, and a request could cross with that.
  static constexpr std::chrono::seconds longest_idle{2};

  template <class Answer>
  static std::optional<Answer> parse(const std::pair<unsigned, std::string>& response) {
    google::protobuf::util::JsonParseOptions tolerant;
    tolerant.ignore_unknown_fields = true;
    Answer answer;
    const bool sound =
        response.first == 200 && JsonStringToMessage(response.second, &answer, tolerant).ok();
    return sound ? std::optional(answer) : std::nullopt;
  }

  std::pair<unsigned, std::string> get(const std::string& path, const std::stop_token& stop) {
    std::pair<unsigned, std::string> response;
    // A call has its own time limit, which requests its stop.
    const auto limit = stop.stop_possible() ? std::nullopt : std::optional(time_to_answer);
    exchange("GET " + path, "", {}, limit, stop, [&](Reader& in) {
      const bool is_full = in.field(label_key) == "overloaded";  // KServe's 503 is "not ready".
      response = {is_full ? 429 : in.header().result_int(), in.read_short(mib)};
    });
    return response;
  }

  /// Another program may be there when it is back.
  void note_loss(Reach reach) {
    reach_ = reach;
    form_ = Form::unknown;
  }

  std::unique_ptr<Socket> borrow(std::chrono::seconds limit, const std::stop_token& stop) {
    {
      const std::lock_guard lock(mutex_);
      const auto too_old = Wire::Clock::now() - longest_idle;
      while (!idle_.empty() && idle_.front().first < too_old) idle_.pop_front();
      while (!idle_.empty()) {
        std::unique_ptr<Socket> socket = std::move(idle_.back().second);
        idle_.pop_back();
        if (!socket->has_left()) return socket;
      }
    }
    const int family = address_.is_ipv6() ? AF_INET6 : AF_INET;
    auto socket = std::make_unique<Socket>(detail::File::checked(
        ::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), {"cannot make a socket"}));
    try {
      const std::stop_callback on_stop(stop, [&] { socket->interrupt(); });
      socket->allow(limit);
      socket->connect(address_, tls_.get(), name_);
    } catch (const Broken& error) {
      if (!stop.stop_requested()) note_loss(Reach::failed);
      throw Broken(text("cannot connect: ", error.what()));
    }
    return socket;
  }

  Imports& imports_;
  Address address_;
  TlsContext tls_;
  std::string name_, host_field_;
  std::atomic<Reach> reach_ = Reach::unsure;
  std::atomic<Form> form_ = Form::unknown;
  std::mutex mutex_;
  std::deque<std::pair<Wire::Clock::time_point, std::unique_ptr<Socket>>> idle_;
};

/// The network's side of a call over HTTP. That has no streams, so a stream gets one item.
class HttpCall final : public RemoteCall {
 public:
  HttpCall(Imports& imports, Errand errand, std::shared_ptr<HttpLink> link)
      : RemoteCall(imports, std::move(errand)), link_(std::move(link)) {}

 private:
  void interrupt() override { stop_.request_stop(); }

  /// The thread has the members below until it completes the tag.
  void send(const Bundle& request, const Trace& trace) override {
    request_ = request;
    if (!trace.id.empty()) head_["id"] = trace.id;
    for (const auto& parameter : parameters()) add(parameter.first, parameter.second);
    if (const auto deadline = call_->deadline()) {
      const auto left = (*deadline - Wire::Clock::now()) / std::chrono::microseconds(1);
      head_["parameters"]["timeout"] = std::max<std::int64_t>(left + 1, 1);
    }
    if (!trace.traceparent.empty()) fields_ = "traceparent: " + trace.traceparent + "\r\n";
    void* tag = imports_.loop.then([this, self = shared_from_this()](bool) {
      failure_ = std::move(refusal_);
      fit(reply_);
      end(std::move(reply_));
    });
    try {
      imports_.threads.run([this, tag] {
        cross();
        imports_.loop.complete(tag, true);
      });
    } catch (const std::exception&) {
      imports_.loop.forget(tag);
      throw;
    }
  }

  void add(const std::string& name, const Parameters::mapped_type& value) {
    Json& to = head_["parameters"][name];
    std::visit([&](const auto& given) { to = given; }, value);
    if (name == "sequence_id" && to.is_number()) to = to.get<std::uint64_t>();
    if (to.is_number_float() && !std::isfinite(to.get<double>())) {
      refuse(Errc::incompatible, "the parameter \"", name, "\" is not finite, which JSON cannot ",
             "carry. Import the model over gRPC.");
    }
  }

  void cross() {
    const std::stop_token stop = stop_.get_token();
    try {
      const bool binary = link_->takes_binary(stop);
      if (binary) head_["parameters"]["binary_data_output"] = true;
      Body body = JsonWriter(imports_.lender, imports_.options.max_message)
                      .write(head_, "inputs", std::exchange(request_, {}),
                             [&](const Tensor&) { return binary; });
      link_->exchange("POST " + HttpLink::path_of(model_) + "/infer", fields_, body, {}, stop,
                      [&](HttpLink::Reader& in) {
                        body = {};  // The reply may need the request's room.
                        take(in, stop);
                      });
    } catch (const Broken& error) {
      refusal_ = {Errc::peer_lost, error.what(), true};
    } catch (const std::exception& error) {
      refusal_ = Failure::of(error);
    }
    request_ = {};
  }

  void take(HttpLink::Reader& in, const std::stop_token& stop) {
    if (const unsigned status = in.header().result_int(); status != 200) {
      std::string why = HttpLink::reason_in(in.read_short(mib), status);
      const std::string_view label = in.field(label_key);
      refusal_ = label.empty() ? Failure::of_http(status, std::move(why))
                               : Failure::labelled(label, std::move(why));
      return;
    }
    Outline outline;
    InferenceReader<false> body(in, outline, imports_.budget, model_.service);
    body.parse();
    reply_ = body.unpack(imports_.pool, [&] { return !stop.stop_requested(); });
  }

  std::shared_ptr<HttpLink> link_;
  std::stop_source stop_;
  Json head_ = Json::object();
  std::string fields_;
  Bundle request_, reply_;
  std::optional<Failure> refusal_;
};

inline std::shared_ptr<RemoteCall> HttpLink::make_call(Errand errand) {
  return std::make_shared<HttpCall>(imports_, std::move(errand),
                                    std::static_pointer_cast<HttpLink>(shared_from_this()));
}

}  // namespace tensorhop::gateway

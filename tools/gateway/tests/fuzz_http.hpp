#pragma once

#include <iostream>
#include <tensorhop/server.hpp>

#include "export/http_session.hpp"

/// Fuzzes a whole HTTP session against an echo service, and the importer's reading of a response.
namespace tensorhop::gateway {

inline void require(bool truth, const char* what) {
  if (truth) return;
  std::cerr << "fuzzer: " << what << '\n';
  std::abort();
}

/// A peer that sends its bytes a few at a time.
class Script final : public Wire {
 public:
  Script(std::string_view bytes, std::size_t step) : rest_(bytes), step_(step) {}

  std::size_t read_some(char* to, std::size_t size) override {
    size = rest_.copy(to, std::min(size, step_));
    rest_.remove_prefix(size);
    return size;
  }
  void write(const std::vector<std::string_view>& pieces) override {
    for (const std::string_view piece : pieces) heard += piece;
  }
  [[nodiscard]] bool has_left() const override { return false; }
  void interrupt() const override {}
  void linger() override {}

  std::string heard;

 private:
  std::string_view rest_;
  std::size_t step_;
};

class Echoing {
 public:
  /// Returns all that the gateway says.
  std::string serve(std::string_view bytes, std::size_t step) {
    Script client(bytes, step);
    HttpSession(exports_, [] { return "none"; }, client, "fuzzer", {}).run();
    require(client.heard.find("HTTP/1.1 500") != 0, client.heard.c_str());
    return std::move(client.heard);
  }

  Bundle read_response(std::string_view bytes, std::size_t step) {
    Script server(bytes, step);
    Inbox inbox(server);
    HttpReader<false> in(inbox, mib);
    in.read_header();
    Outline outline;
    const std::string connection;
    InferenceReader<false> body(in, outline, exports_.budget, connection);
    body.parse();
    return body.unpack(pool_, [] { return true; });
  }

  /// The server may still have a request whose call has timed out.
  void require_empty_pool() const {
    const auto limit = Wire::Clock::now() + std::chrono::seconds(10);
    while (pool_.stats().used_bytes != 0) {
      require(Wire::Clock::now() < limit, "a buffer is left in the pool");
    }
  }

 private:
  Pool pool_ = Pool::create({.capacity = 16 * mib});
  Exports exports_{pool_,
                   {.names = {"echo"},
                    .http = Address{"127.0.0.1"},
                    .max_message = mib,
                    .max_memory = 8 * mib,
                    .max_calls = 4},
                   16 * mib};
  std::jthread server_{[this](const std::stop_token& stop) {
    Server<Bundle, Bundle>(pool_, "echo").serve([](Bundle request) { return request; }, stop);
  }};
};

inline void flatten(const Json& data, std::vector<Json>& elements) {
  if (!data.is_array()) return elements.push_back(data);
  for (const Json& item : data) flatten(item, elements);
}

/// What came back must be what another parser finds in the request.
inline void compare(const Json& input, const Tensor& echoed) {
  require(input.at("name") == echoed.name() &&
              input.at("shape") == std::vector(echoed.shape().begin(), echoed.shape().end()),
          "a description differs");
  if (input.value("data", Json()).is_null()) return;
  std::vector<Json> elements;
  flatten(input.at("data"), elements);
  require(elements.size() == echoed.size(), "the counts of elements differ");
  for (std::size_t index = 0; index < elements.size(); ++index) {
    const Json& given = elements[index];
    if (given.is_string()) {
      require(given == echoed.string_at(index), "a string differs");
      continue;
    }
    with_element_type(echoed.dtype(), [&]<class Element>(std::type_identity<Element>) {
      const auto got = static_cast<double>(reinterpret_cast<const Element*>(echoed.raw())[index]);
      const double wanted = given.is_boolean() ? given.get<bool>() : given.get<double>();
      const bool is_rounded = !std::integral<Element> && sizeof(Element) < 8;
      require(std::abs(got - wanted) <= (is_rounded ? std::abs(wanted) / 256 + 1e-7 : 0),
              "a number differs");
    });
  }
}

/// The input is JSON, and after a zero any binary tensors. This gives it the right lengths.
inline void try_body(Echoing& gateway, std::string body, std::size_t step) {
  const std::string json = body.substr(0, body.find('\0'));
  body.erase(json.size(), 1);
  const std::string heard =
      gateway.serve(text("POST /v2/models/echo/infer HTTP/1.1\r\nContent-Length: ", body.size(),
                         "\r\n", json_size_key, ": ", json.size(), "\r\n\r\n", body),
                    step);
  const Json request = Json::parse(json, nullptr, false);
  if (!heard.starts_with("HTTP/1.1 200")) {
    const Json error = Json::parse(heard.substr(heard.find("\r\n\r\n"))).at("error");
    require(
        request.is_discarded() || !error.get<std::string>().starts_with("the body is not valid"),
        "valid JSON is refused");
    return;
  }
  const Bundle echoed = gateway.read_response(heard, step);
  if (request.is_discarded()) return;  // The gateway also takes NaN, and numbers such as .5.
  // It skips a field that is null, where the other parser takes the last of a name.
  if (json.find("null") != std::string::npos) return;
  for (const Json& input : request.at("inputs")) {
    const std::string name = input.at("name");
    if (echoed.contains(name) || !request.contains("outputs")) compare(input, echoed.at(name));
  }
}

/// `choice` says what the bytes are, and how many come at a time.
inline void try_http(unsigned choice, const std::string& bytes) {
  static Echoing gateway;
  const std::size_t step = choice < 3 ? SIZE_MAX : choice / 3;
  if (choice % 3 == 0) static_cast<void>(gateway.serve(bytes, step));
  if (choice % 3 == 1) try_body(gateway, bytes, step);
  try {
    if (choice % 3 == 2) static_cast<void>(gateway.read_response(bytes, step));
  } catch (const Broken&) {  // NOLINT(bugprone-empty-catch): it was cut off
  } catch (const Error& error) {
    require(error.code() == Errc::invalid_argument || error.code() == Errc::limit_exceeded ||
                error.code() == Errc::incompatible,
            error.what());
  }
  gateway.require_empty_pool();
}

}  // namespace tensorhop::gateway

#pragma once

#include <functional>
#include <tensorhop/bundle.hpp>
#include <tensorhop/detail/room/ticket.hpp>

#include "http/json_parser.hpp"
#include "http/message.hpp"
#include "net/budget.hpp"
#include "protocol/raw.hpp"

namespace tensorhop::gateway {

/// How often a thread that waits for the pool looks whether its call is still wanted.
inline constexpr std::chrono::milliseconds look_up_every{100};

/// Brings the body of an inference request or response into the pool. Binary numbers go there
/// straight from the socket. The JSON and all strings pass through memory that the budget counts.
template <bool is_request>
class InferenceReader {
 public:
  InferenceReader(HttpReader<is_request>& in, Outline& outline, Budget& budget,
                  const std::string& connection)
      : in_(in), outline_(outline), budget_(budget), connection_(connection) {}

  /// Reads the JSON, and checks the whole message by it.
  void parse() {
    std::optional<std::size_t> json_size = in_.length();
    if (const std::string_view given = in_.field(json_size_key); !given.empty()) {
      json_size = parse_exactly<std::size_t>(given);
      if (json_size.value_or(0) == 0 || *json_size > in_.length().value_or(SIZE_MAX)) {
        refuse(Errc::invalid_argument, json_size_key, " is ", JsonParser::excerpt(given),
               ". Give the size of the JSON with which the body starts.");
      }
      in_.check_size(*json_size);
    }
    std::string json = read_text(json_size, JsonParser::bytes_per_byte);
    size_ = json.size();
    parser_.parse(std::move(json));
    for (const TensorOutline& tensor : outline_.tensors) {
      size_ += tensor.raw ? tensor.place.size() : 0;
    }
    if (size_ != in_.length().value_or(size_)) refuse_length();
    in_.check_size(size_);
  }

  /// Waits for room for as long as the pool allows, and `is_wanted()`.
  Bundle unpack(const Pool& pool, const std::function<bool()>& is_wanted) {
    std::vector<Part> parts(outline_.tensors.size());
    with_room(is_wanted, [&] { return allocate(pool, parts); });
    in_.wire().renew();
    for (std::size_t index = 0; index < parts.size(); ++index) {
      prepare(outline_.tensors[index], parts[index]);
    }
    if (char further = 0; in_.read(&further, 1) != 0) refuse_length();
    parser_.each_element([&](std::size_t index, std::string_view token) {
      store(outline_.tensors.at(index), parts[index], token);
    });
    Bundle bundle;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const TensorOutline& tensor = outline_.tensors[index];
      if (tensor.has_strings()) {
        with_room(is_wanted, [&] {
          return pool.try_allocate(tensor.pool_bytes(), look_up_every).has_value();
        });
        parts[index].tensor =
            Tensor::from_strings(pool, tensor.name, parts[index].texts).reshape(tensor.shape);
      }
      bundle.add(std::move(parts[index].tensor));
    }
    with_room(is_wanted,
              [&] { return outline_.parameters.try_add_to(bundle, pool, look_up_every); });
    return bundle;
  }

 private:
  /// A tensor in the making.
  struct Part {
    Tensor tensor;
    std::size_t stored = 0;
    std::string raw_strings;
    std::vector<std::string_view> texts;
  };

  [[noreturn]] void refuse_length() const {
    refuse(Errc::invalid_argument, "the body does not have the ", size_, " bytes that its JSON ",
           "and each \"binary_data_size\" add up to. Correct those, and give ", json_size_key, ".");
  }

  void take_memory(std::size_t bytes) {
    memory_ += bytes;
    if (const std::size_t limit = budget_.limit(Budget::arriving_bytes); memory_ > limit) {
      refuse(Errc::limit_exceeded, "reading the message would take more than the gateway's ", limit,
             " bytes of memory. Send binary tensors, or raise its --max-memory.");
    }
    charges_.push_back(budget_.charge(connection_, Budget::arriving_bytes, bytes));
  }

  /// Reads `size` bytes, or all that are left. The memory is taken as they come, so that a mere
  /// claim to a length holds little.
  std::string read_text(std::optional<std::size_t> size, std::size_t bytes_per_byte) {
    std::string bytes;
    while (bytes.size() != size && !in_.is_done()) {
      const std::size_t had = bytes.size();
      const std::size_t step = std::min(size.value_or(SIZE_MAX) - had, had / 2 + 16'384);
      take_memory(step * bytes_per_byte);
      bytes.reserve(had + step + JsonParser::padding);
      bytes.resize(had + step);
      bytes.resize(had + in_.read(&bytes[had], step));
    }
    if (bytes.size() != size.value_or(bytes.size())) {
      refuse(Errc::invalid_argument, "the body ends too soon. Correct the sizes that it declares.");
    }
    return bytes;
  }

  /// The ticket keeps its place in the queue for room from one attempt to the next.
  template <class Attempt>
  static void with_room(const std::function<bool()>& is_wanted, Attempt attempt) {
    for (detail::Ticket ticket;;) {
      if (const detail::Ticket::Attempt scope(ticket); attempt()) return;
      if (!is_wanted()) refuse(Errc::cancelled, "the call has ended.");
    }
  }

  /// It keeps all the tensors or none, so that two messages cannot hold each other up.
  bool allocate(const Pool& pool, std::vector<Part>& parts) const {
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const TensorOutline& tensor = outline_.tensors[index];
      if (tensor.has_strings()) continue;
      auto made =
          Tensor::try_create(pool, tensor.name, tensor.type->dtype, tensor.shape, look_up_every);
      if (!made) {
        for (Part& part : parts) part.tensor = {};
        return false;
      }
      parts[index].tensor = *std::move(made);
    }
    return true;
  }

  /// Reads a tensor's raw contents, if it has any.
  void prepare(const TensorOutline& tensor, Part& part) {
    if (tensor.has_strings()) {
      take_memory(2 * tensor.count * sizeof(std::string_view));
      part.texts.reserve(tensor.count);
      if (!tensor.raw) return;
      part.raw_strings = read_text(tensor.place.size(), 2);
      part.texts = split_strings(tensor, part.raw_strings);
    } else if (tensor.raw) {
      if (in_.read(part.tensor.raw(), tensor.place.size()) != tensor.place.size()) refuse_length();
      correct_bools(part.tensor);
    }
  }

  static void store(const TensorOutline& tensor, Part& part, std::string_view token) {
    const std::size_t index = part.stored++;
    if (tensor.raw || index >= tensor.count) tensor.refuse("but its data is not valid JSON.");
    if (tensor.has_strings()) return part.texts.push_back(token);
    with_element_type(tensor.type->dtype, [&]<class Element>(std::type_identity<Element>) {
      const std::optional<Element> element = parse_element<Element>(token);
      if (!element) {
        tensor.refuse("which cannot hold its element ", index, ": ", JsonParser::excerpt(token),
                      ". Correct that, or use another datatype.");
      }
      std::memcpy(part.tensor.raw() + index * sizeof(Element), &*element, sizeof(Element));
    });
  }

  HttpReader<is_request>& in_;
  Outline& outline_;
  Budget& budget_;
  const std::string& connection_;
  std::vector<Budget::Charge> charges_;
  std::size_t memory_ = 0;
  std::size_t size_ = 0;  // of the body, by its JSON
  JsonParser parser_{is_request, outline_};
};

}  // namespace tensorhop::gateway

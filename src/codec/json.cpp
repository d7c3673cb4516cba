#include "codec/json.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "codec/pickle_text.hpp"
#include "model/value_walk.hpp"

namespace reshard {
namespace {

using nlohmann::json;

class TreeBuilder final : public json::json_sax_t {
 public:
  TreeBuilder(std::string_view streamed_key, TakeEntry take) : streamed_key_(streamed_key), take_(std::move(take)) {}

  bool null() override { return add({}); }
  bool boolean(bool truth) override { return add(truth); }
  bool number_integer(number_integer_t number) override { return add(number); }
  bool number_unsigned(number_unsigned_t number) override {
    return add(std::in_range<int64_t>(number) ? Value(number) : integer_from_decimal(std::to_string(number)));
  }
  bool number_float(number_float_t number, const string_t& text) override {
    return add(text.find_first_of(".eE") == std::string::npos ? integer_from_decimal(text) : Value(number));
  }
  bool string(string_t& text) override { return add(text); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Value::dict()); }
  bool start_array(size_t /*size*/) override { return open(Value::list()); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    const Value closed = std::move(open_.back());
    open_.pop_back();
    if (is_streaming()) take_(entry_key_, closed);
    return true;
  }
  bool key(string_t& text) override {
    if (is_streaming()) {
      entry_key_ = text;
      return true;
    }
    key_ = text;
    if (open_.back().has(key_)) throw input_error("the JSON has the key {} twice", describe(key_));
    return true;
  }
  bool parse_error(size_t position, const std::string& token, const json::exception& /*error*/) override {
    throw input_error("expected JSON, but it is malformed at byte {}, near {}", position, describe(token));
  }

  [[nodiscard]] const Value& root() const { return root_; }

 private:
  [[nodiscard]] bool is_streaming() const { return !open_.empty() && open_.back().identity() == streamed_; }

  bool add(Value value) {
    if (is_streaming()) {
      if (!value.is_dict() && !value.is_sequence()) take_(entry_key_, value);
    } else if (open_.empty()) {
      root_ = std::move(value);
    } else if (open_.back().is_dict()) {
      open_.back().set(key_, std::move(value));
    } else {
      open_.back().push_back(std::move(value));
    }
    return true;
  }

  bool open(const Value& container) {
    if (std::ssize(open_) == max_nesting) throw input_error("the JSON is nested more than {} deep", max_nesting);
    const bool is_wanted =
        streamed_key_.empty() ? open_.empty() : open_.size() == 1 && root_.is_dict() && key_ == streamed_key_;
    if (take_ && is_wanted && container.is_dict()) streamed_ = container.identity();
    add(container);
    open_.push_back(container);
    return true;
  }

  std::string_view streamed_key_;
  TakeEntry take_;
  const void* streamed_ = nullptr;
  std::string entry_key_;
  Value root_;
  Value key_;
  std::vector<Value> open_;
};

constexpr std::array<std::string_view, 3> python_numbers{"NaN", "Infinity", "-Infinity"};

/// Replaces the numbers that Python writes and JSON lacks. `stand_in` is given the length of each.
std::string without_nan(std::string_view text, const std::function<std::string(size_t)>& stand_in) {
  std::string strict;
  for (bool in_string = false; !text.empty();) {
    const auto* word =
        std::ranges::find_if(python_numbers, [&](std::string_view w) { return !in_string && text.starts_with(w); });
    const std::string_view token = word != python_numbers.end() ? *word : text.substr(0, text.front() == '\\' ? 2 : 1);
    in_string = in_string != (token == "\"");
    strict += word != python_numbers.end() ? stand_in(token.size()) : std::string(token);
    text.remove_prefix(token.size());
  }
  return strict;
}

class Printer {
 public:
  explicit Printer(JsonStyle style) : indented_(style == JsonStyle::indented) {}

  std::string run(const Value& root) {
    print(root);
    return std::move(out_);
  }

 private:
  void print(const Value& value) {
    switch (value.kind()) {
      case Value::Kind::none: out_ += "null"; break;
      case Value::Kind::boolean: out_ += value.as_bool() ? "true" : "false"; break;
      case Value::Kind::integer: out_ += std::to_string(value.as_integer()); break;
      case Value::Kind::big_integer: out_ += decimal_of_big_integer(value.as_bytes()); break;
      case Value::Kind::list:
      case Value::Kind::tuple: print_list(value.items()); break;
      case Value::Kind::dict: print_dict(value.entries()); break;
      default:
        if (value.is_number() && std::isfinite(value.as_number())) {
          out_ += json(value.as_number()).dump();
        } else {
          print_string(value);
        }
    }
  }

  void print_string(const Value& value) {
    const auto needs_no_escape = [](char letter) {
      return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    };
    if (value.is_text() && std::ranges::all_of(value.as_text(), needs_no_escape)) {
      out_.append(1, '"').append(value.as_text()).append(1, '"');
      return;
    }
    out_ +=
        json(value.is_text() ? value.as_text() : describe(value)).dump(-1, ' ', false, json::error_handler_t::replace);
  }

  void print_list(const std::vector<Value>& items) {
    const bool one_line = std::ranges::all_of(items, &Value::is_number);
    print_between('[', ']', items, one_line, [&](const Value& item) { print(item); });
  }

  void print_dict(const std::vector<Value::Entry>& entries) {
    print_between('{', '}', entries, entries.empty(), [&](const Value::Entry& entry) {
      print_string(entry.first);
      out_ += indented_ ? ": " : ":";
      print(entry.second);
    });
  }

  template <class Item, class PrintItem>
  void print_between(char open, char close, const std::vector<Item>& items, bool one_line,
                     const PrintItem& print_item) {
    const Nesting nesting(depth_);
    const auto break_line = [&](int indent) {
      if (indented_ && !one_line) out_.append("\n").append(static_cast<size_t>(indent) * 2, ' ');
    };
    out_ += open;
    for (size_t i = 0; i < items.size(); ++i) {
      if (i != 0) out_ += indented_ && one_line ? ", " : ",";
      break_line(depth_);
      print_item(items[i]);
    }
    break_line(depth_ - 1);
    out_ += close;
  }

  bool indented_;
  int depth_ = 0;
  std::string out_;
};

}  // namespace

Value parse_json(std::string_view text) { return parse_json_entries(text, "", nullptr); }

Value parse_json_entries(std::string_view text, std::string_view key, const TakeEntry& take) {
  TreeBuilder builder(key, take);
  json::sax_parse(text.begin(), text.end(), &builder);
  return builder.root();
}

Value parse_python_json(std::string_view text) {
  return parse_json(without_nan(text, [](size_t) { return "null"; }));
}

std::string edit_json_texts(std::string_view document,
                            const std::function<std::string(const std::string&, const std::string&)>& edit) {
  std::istringstream stream(without_nan(document, [](size_t length) { return fmt::format("{:{}}", 0, length); }));
  std::string edited;
  std::string key;
  size_t copied = 0;
  size_t key_end = 0;
  // The parser reports a text when it has just read its closing quote.
  const auto on_event = [&](int /*depth*/, json::parse_event_t event, const json& parsed) {
    const std::string own_key = std::exchange(key, event == json::parse_event_t::key ? parsed.get<std::string>() : "");
    if (!parsed.is_string()) return true;
    const auto end = static_cast<size_t>(stream.tellg());
    if (event == json::parse_event_t::key) key_end = end;
    if (own_key.empty()) return true;
    if (const std::string text = edit(own_key, parsed.get<std::string>()); text != parsed.get<std::string>()) {
      edited.append(document.substr(copied, document.find('"', key_end) - copied)).append(json(text).dump());
      copied = end;
    }
    return true;
  };
  if (json::parse(stream, on_event, false).is_discarded()) throw input_error("expected JSON, but it is malformed");
  return edited.append(document.substr(copied));
}

std::string edit_python_json(std::string_view document, const std::function<Value(const Value&)>& edit) {
  const auto stand_in = [](size_t length) { return fmt::format("\"<not finite: {}>\"", length); };
  std::string edited = to_json(edit(parse_json(without_nan(document, stand_in))));
  for (const std::string_view word : python_numbers) edited = replace_all(edited, stand_in(word.size()), word);
  return edited + "\n";
}

std::string to_json(const Value& value, JsonStyle style) { return Printer(style).run(value); }

}  // namespace reshard

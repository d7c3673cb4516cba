#include "codec/yaml.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include <yaml-cpp/yaml.h>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "model/value_walk.hpp"

namespace reshard {
namespace {

template <class Number>
bool reads_as(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

Value value_of_scalar(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() == "!") return text;  // It was quoted.
  if (text == "true" || text == "True") return true;
  if (text == "false" || text == "False") return false;
  if (int64_t integer = 0; reads_as(text, integer)) return integer;
  if (double real = 0; reads_as(text, real)) return real;
  return text;
}

struct Converter {
  /// Aliases let a small text stand for an endless tree.
  int64_t nodes_left = 1'000'000;
  int depth = 0;

  Value operator()(const YAML::Node& node) {
    const Nesting nesting(depth);
    if (--nodes_left < 0) throw input_error("expected a configuration, found YAML with over a million values");
    if (node.IsScalar()) return value_of_scalar(node);
    if (!node.IsMap() && !node.IsSequence()) return {};
    Value container = node.IsMap() ? Value::dict() : Value::list();
    for (const auto& child : node) {
      if (node.IsSequence()) {
        container.push_back((*this)(child));
      } else if (container.has(child.first.Scalar())) {
        throw input_error("the YAML has the key '{}' twice", child.first.Scalar());
      } else {
        container.set(child.first.Scalar(), (*this)(child.second));
      }
    }
    return container;
  }
};

/// By their lines: the key's column, the key, and the new value.
using Edits = std::map<size_t, std::tuple<size_t, std::string, Value>, std::greater<>>;

void find_edits(const YAML::Node& map, const std::vector<std::string>& path, size_t depth, const Value& value,
                Edits& edits) {
  for (const auto& child : map.IsMap() ? map : YAML::Node()) {
    if (child.first.Scalar() != path[depth]) continue;
    if (depth + 1 < path.size()) {
      find_edits(child.second, path, depth + 1, value, edits);
    } else if (Converter()(child.second) != value) {
      if (map.Style() == YAML::EmitterStyle::Flow)
        throw input_error("expected '{}' on a line of its own, found it between braces; save the file in block style",
                          join(path, "."));
      edits[child.first.Mark().line] = {child.first.Mark().column, path[depth], value};
    }
  }
}

}  // namespace

std::string edit_yaml(std::string_view text, const Value& changes) {
  const YAML::Node root = YAML::Load(std::string(text));
  Edits edits;
  for (const auto& [path, value] : changes.entries()) find_edits(root, split(path.as_text(), '.'), 0, value, edits);
  std::vector<std::string> lines = split(text, '\n');
  for (const auto& [number, edit] : edits) {
    const auto& [column, key, value] = edit;
    const auto line = lines.begin() + static_cast<int64_t>(number);
    const auto is_of_value = [at = column](const std::string& next) {
      const size_t indent = next.find_first_not_of(" \r");
      return indent != std::string::npos && (indent > at || (indent == at && next[indent] == '-'));
    };
    *line = fmt::format("{}{}: {}", line->substr(0, column), key, to_json(value));
    lines.erase(line + 1, std::find_if_not(line + 1, lines.end(), is_of_value));
  }
  return join(lines, "\n");
}

Value parse_yaml(std::string_view text) {
  try {
    return Converter()(YAML::Load(std::string(text)));
  } catch (const YAML::Exception& error) {
    throw input_error("expected YAML, but it is malformed in line {}: {}", error.mark.line + 1, error.msg);
  }
}

}  // namespace reshard

#include "codec/yaml.hpp"

#include <charconv>

#include <yaml-cpp/yaml.h>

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

}  // namespace

Value parse_yaml(std::string_view text) {
  try {
    return Converter()(YAML::Load(std::string(text)));
  } catch (const YAML::Exception& error) {
    throw input_error("expected YAML, but it is malformed in line {}: {}", error.mark.line + 1, error.msg);
  }
}

}  // namespace reshard

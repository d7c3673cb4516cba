#include "family/transformers/formulas.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/built_in.hpp"
#include "family/family.hpp"

namespace reshard::family {
namespace {

std::optional<double> number_in(const Value& value) {
  if (value.kind() == Value::Kind::boolean) return value.as_bool() ? 1 : 0;
  return value.is_number() ? std::optional(value.as_number()) : std::nullopt;
}

bool is_truthy(const Value& value) { return is_set(value) && value != 0.0 && value != ""; }

/// Doubles hold every size exactly, and cannot overflow.
std::optional<Value> computed(const std::string& name, double a, double b) {
  if (name == "==") return a == b;
  if (name == "<") return a < b;
  const double result = name == "+"     ? a + b
                        : name == "-"   ? a - b
                        : name == "*"   ? a * b
                        : name == "/"   ? a / b
                        : name == "//"  ? std::floor(a / b)
                        : name == "%"   ? a - b * std::floor(a / b)
                        : name == "**"  ? std::pow(a, b)
                        : name == "int" ? std::trunc(a)
                                        : std::ceil(a);
  if (!(std::abs(result) < 0x1p53)) return std::nullopt;
  return result == std::trunc(result) ? Value(static_cast<int64_t>(result)) : Value(result);
}

bool has_item(const Value& list, const Value& item) { return std::ranges::count(list.items(), item) != 0; }

std::optional<Value> applied(const std::string& name, const Value& a, const Value& b) {
  if (name == "not") return !is_truthy(a);
  if (name == "len" && a.is_dict()) return a.entries().size();
  if (name == "has" && a.is_none()) return false;
  if (a.is_sequence()) {
    const int64_t length = std::ssize(a.items());
    if (name == "len") return length;
    if (name == "has") return has_item(a, b);
    if (name == "at" && b.is_integer() && b.as_integer() >= -length && b.as_integer() < length)
      return a.item((b.as_integer() + length) % length);
  }
  const std::optional<double> left = number_in(a);
  const std::optional<double> right = number_in(b);
  if (!left || !right || name == "len" || name == "has" || name == "at") return std::nullopt;
  return computed(name, *left, *right);
}

}  // namespace

Value table_of(const Value& model_type) {
  // Some releases have a type of their own for a class of another.
  if (const Value other = Family::of(Value::dict({{"model_type", model_type}})).data.get("table"); other.is_text())
    return table_of(other.as_text());
  const std::span<const BuiltIn> files = built_in_architectures();
  const auto file = std::ranges::find_if(files, [&](const BuiltIn& one) { return model_type == one.name; });
  if (file == files.end()) return {};
  Value table = parse_json(file->json);
  return table.has("same_as") ? table_of(table.at("same_as")) : table.has("classes") ? table : Value();
}

std::string version_of_table() {
  return parse_json(std::ranges::find(built_in_architectures(), "_about", &BuiltIn::name)->json)
      .at("transformers")
      .as_text();
}

std::optional<Value> Formulas::value(const Value& formula, const Dims& numbers) const {
  if (formula.is_none()) return std::nullopt;
  if (formula.is_text()) {
    const std::string& word = formula.as_text();
    if (word.starts_with('{')) return numbers.at(word[1] - 'i');
    if (word.starts_with('$')) return value(table_.at("sizes").item(std::stoul(word.substr(1))), numbers);
    if (const auto known = settings_.find(word); known != settings_.end()) return known->second;
    return settings_[word] = setting(word);
  }
  if (!formula.is_sequence()) return formula;
  const std::string& name = formula.item(0).as_text();
  if (name == "and") {
    bool is_known = true;
    for (const Value& part : std::span(formula.items()).subspan(1)) {
      const std::optional<bool> one = holds(part, numbers);
      if (one == false) return false;
      is_known = is_known && one.has_value();
    }
    return is_known ? std::optional<Value>(true) : std::nullopt;
  }
  const std::optional<Value> first = value(formula.item(1), numbers);
  if (!first) return std::nullopt;
  if (name == "if") return value(formula.item(is_truthy(*first) ? 2 : 3), numbers);
  if (name == "is") return *first == formula.item(2);
  if (name == "among") {
    const bool is_among = has_item(formula.item(2), *first);
    return is_among || has_item(formula.item(3), *first) ? std::optional<Value>(is_among) : std::nullopt;
  }
  const std::optional<Value> second = formula.items().size() > 2 ? value(formula.item(2), numbers) : Value(0);
  return second ? applied(name, *first, *second) : std::nullopt;
}

std::optional<int64_t> Formulas::size(const Value& formula, const Dims& numbers) const {
  const std::optional<Value> found = value(formula, numbers);
  return found && found->is_integer() ? std::optional(found->as_integer()) : std::nullopt;
}

std::optional<bool> Formulas::holds(const Value& formula, const Dims& numbers) const {
  const std::optional<Value> found = value(formula, numbers);
  return found ? std::optional(is_truthy(*found)) : std::nullopt;
}

std::optional<const Value*> Formulas::written(const std::string& path) const {
  const Value* place = &config_;
  for (const std::string& key : split(path, '.')) {
    // Older configs of some classes have the keys of their text model at the top.
    if (place == &config_ && table_.get("may_be_flat") == key && !config_.get(key).is_dict()) continue;
    if (place == nullptr || !place->is_dict()) return std::nullopt;
    place = place->find(key);
  }
  return place;
}

std::optional<Value> Formulas::setting(std::string path) const {
  if (const size_t dot = path.find('.'); dot != std::string::npos && towers_.contains(path.substr(0, dot)))
    return towers_.at(path.substr(0, dot))->value(path.substr(dot + 1));
  const Value aliases = table_.get("aliases");
  if (aliases.has(path)) path = aliases.at(path).as_text();
  const std::optional<const Value*> own = written(path);
  if (!own) return std::nullopt;
  const size_t last = path.rfind('.') + 1;
  const Value* by_layer = written(path.substr(0, last) + "per_layer_config").value_or(nullptr);
  const auto overrides = [&](const Value::Entry& layer) { return layer.second.has(path.substr(last)); };
  if (by_layer != nullptr && by_layer->is_dict() && std::ranges::any_of(by_layer->entries(), overrides))
    return std::nullopt;
  const Value* found = *own;
  for (const auto& [alias, key] : Family::entries_of(aliases)) {
    const Value* other = key == path ? written(alias.as_text()).value_or(nullptr) : nullptr;
    if (other != nullptr && found != nullptr && *other != *found) return std::nullopt;
    if (other != nullptr) found = other;
  }
  if (found != nullptr) return *found;
  // A key of an older release may stand in for any size or flag.
  const auto is_there = [&](const Value& key) { return written(key.as_text()).value_or(nullptr) != nullptr; };
  if (table_.has("older_keys") && !path.ends_with("tie_word_embeddings") &&
      std::ranges::any_of(table_.at("older_keys").items(), is_there))
    return std::nullopt;
  if (path == "id2label") return Value::dict({{"0", "LABEL_0"}, {"1", "LABEL_1"}});
  const Value defaults = table_.get("defaults");
  return defaults.has(path) ? std::optional(defaults.at(path)) : std::nullopt;
}

}  // namespace reshard::family

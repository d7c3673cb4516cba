#include "model/value_walk.hpp"

#include <bit>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/checksums.hpp"

namespace reshard {
namespace {

using Kind = Value::Kind;

bool is_container(const Value& value) { return value.is_sequence() || value.is_dict() || value.is_object(); }

template <class Visitor>
void for_each_child(const Value& value, const Visitor& visitor) {
  const auto each_entry = [&](const std::vector<Value::Entry>& entries) {
    for (const auto& [key, item] : entries) {
      visitor(key);
      visitor(item);
    }
  };
  if (value.is_sequence()) {
    for (const Value& item : value.items()) visitor(item);
  } else if (value.is_dict()) {
    each_entry(value.entries());
    if (!value.attributes().is_none()) visitor(value.attributes());
  } else if (value.is_object()) {
    const Object& object = value.as_object();
    visitor(object.callable);
    visitor(object.arguments);
    for (const Value& item : object.items) visitor(item);
    each_entry(object.entries);
    if (object.state) visitor(*object.state);
  }
}

std::vector<Value> children_of(const Value& value) {
  std::vector<Value> children;
  for_each_child(value, [&](const Value& child) { children.push_back(child); });
  return children;
}

struct Visit {
  const std::function<void(const Value&)>& visitor;
  std::unordered_set<const void*> seen;
  int depth = 0;

  void operator()(const Value& value) {
    if (is_container(value) && !seen.insert(value.identity()).second) return;
    const Nesting nesting(depth);
    visitor(value);
    for_each_child(value, std::ref(*this));
  }
};

struct Rewrite {
  const std::function<std::optional<Value>(const Value&)>& replace;
  std::unordered_map<const void*, Value> copies;
  int depth = 0;

  Value operator()(const Value& value) {
    if (const auto copy = copies.find(value.identity()); copy != copies.end()) return copy->second;
    if (auto replacement = replace(value)) return *replacement;
    if (!is_container(value)) return value;
    const Nesting nesting(depth);
    if (value.is_object()) return copy_object(value);
    return value.is_dict() ? copy_dict(value) : copy_sequence(value);
  }

  Value copy_sequence(const Value& value) {
    Value copy = copies[value.identity()] = value.kind() == Kind::list ? Value::list() : Value::tuple();
    for (const Value& item : value.items()) copy.push_back((*this)(item));
    return copy;
  }

  Value copy_dict(const Value& value) {
    Value copy = copies[value.identity()] = value.is_ordered() ? Value::ordered_dict() : Value::dict();
    for (const auto& [key, item] : value.entries()) {
      Value new_key = (*this)(key);
      copy.set(std::move(new_key), (*this)(item));
    }
    if (!value.attributes().is_none()) copy.set_attributes((*this)(value.attributes()));
    return copy;
  }

  Value copy_object(const Value& value) {
    Value copy = copies[value.identity()] = value.shallow_copy();
    Object& object = copy.as_object();
    object.callable = (*this)(object.callable);
    object.arguments = (*this)(object.arguments);
    for (Value& item : object.items) item = (*this)(item);
    for (auto& [key, item] : object.entries) {
      key = (*this)(key);
      item = (*this)(item);
    }
    if (object.state) object.state = (*this)(*object.state);
    return copy;
  }
};

struct Compare {
  using Difference = std::optional<std::string>;

  const std::function<bool(size_t, size_t)>& same_tensor;
  std::set<std::pair<const void*, const void*>> seen;
  /// Looking a key up starts another comparison, which must count as deeper still.
  static inline thread_local int depth = 0;

  static std::string contrast(const Value& a, const Value& b) {
    return fmt::format(": {} and {}", describe(a), describe(b));
  }

  Difference operator()(const Value& a, const Value& b) {
    if (a.kind() != b.kind()) return contrast(a, b);
    if (a.is_tensor() && same_tensor) {
      return same_tensor(a.as_tensor(), b.as_tensor()) ? Difference() : ": the tensors differ";
    }
    if (!is_container(a)) return a == b ? Difference() : contrast(a, b);
    if (!seen.emplace(a.identity(), b.identity()).second) return std::nullopt;
    const Nesting nesting(depth);
    if (a.is_dict()) return compare_dicts(a, b);
    const std::vector<Value> left = children_of(a);
    const std::vector<Value> right = children_of(b);
    if (left.size() != right.size()) return contrast(a, b);
    for (size_t i = 0; i < left.size(); ++i) {
      if (auto found = (*this)(left[i], right[i])) return a.is_object() ? *found : fmt::format("[{}]{}", i, *found);
    }
    return std::nullopt;
  }

  Difference compare_dicts(const Value& a, const Value& b) {
    const auto only_in = [](const Value& key, std::string_view which) {
      return fmt::format("[{}]: only in the {}", describe(key), which);
    };
    for (size_t i = 0; i < a.entries().size(); ++i) {
      const auto& [key, item] = a.entries()[i];
      const Value* other = b.find(key);
      // Objects cannot be looked up, so keys that are objects pair by position.
      if (key.is_object() && i < b.entries().size() && !(*this)(key, b.entries()[i].first)) {
        other = &b.entries()[i].second;
      }
      if (other == nullptr) return only_in(key, "first");
      if (auto found = (*this)(item, *other)) return fmt::format("[{}]{}", describe(key), *found);
    }
    if (b.entries().size() == a.entries().size()) return std::nullopt;
    for (const auto& entry : b.entries()) {
      if (!a.has(entry.first)) return only_in(entry.first, "second");
    }
    return contrast(a, b);
  }
};

struct Hash {
  const std::function<uint64_t(size_t)>& hash_tensor;
  std::unordered_map<const void*, uint64_t> known;
  int depth = 0;

  uint64_t operator()(const Value& value) {
    const auto seed = static_cast<uint64_t>(value.kind());
    switch (value.kind()) {
      case Kind::none: return seed;
      case Kind::boolean: return hash_of(value.as_bool() ? 1 : 0, seed);
      case Kind::integer: return hash_of(value.as_integer(), seed);
      case Kind::real: return hash_of(std::bit_cast<int64_t>(value.as_number()), seed);
      case Kind::global: return hash_of(value.name(), hash_of(value.module(), seed));
      case Kind::tensor:
        return hash_tensor ? hash_tensor(value.as_tensor()) : hash_of(static_cast<int64_t>(value.as_tensor()), seed);
      case Kind::text:
      case Kind::bytes:
      case Kind::big_integer: return hash_of(value.as_bytes(), seed);
      default: return hash_container(value, seed);
    }
  }

  uint64_t hash_container(const Value& value, uint64_t hash) {
    if (const auto [slot, is_new] = known.emplace(value.identity(), hash); !is_new) return slot->second;
    const Nesting nesting(depth);
    for_each_child(value, [&](const Value& child) { hash = hash_of(static_cast<int64_t>((*this)(child)), hash); });
    return known[value.identity()] = hash;
  }
};

struct Expand {
  int64_t most;
  std::unordered_map<const void*, int64_t> known;
  int depth = 0;

  int64_t operator()(const Value& value) {
    if (!is_container(value)) return 1;
    if (const auto [slot, is_new] = known.emplace(value.identity(), 1); !is_new) return slot->second;
    const Nesting nesting(depth);
    int64_t count = 1;
    for_each_child(value, [&](const Value& child) { count = std::min(count + (*this)(child), most); });
    return known[value.identity()] = count;
  }
};

std::string shorten(std::string_view text) {
  constexpr size_t most = 200;
  return text.size() <= most ? std::string(text) : fmt::format("{}...", text.substr(0, most));
}

std::string describe_at(const Value& value, int depth);

std::string describe_container(const Value& value, int depth) {
  constexpr size_t most = 6;
  const size_t count = value.is_dict() ? value.entries().size() : value.items().size();
  const size_t shown = depth < 2 ? std::min(count, most) : 0;
  std::string inside;
  for (size_t i = 0; i < shown; ++i) {
    if (i != 0) inside += ", ";
    inside += value.is_dict() ? describe_at(value.entries()[i].first, depth + 1) + ": ..."
                              : describe_at(value.items()[i], depth + 1);
  }
  if (shown < count) inside += shown == 0 ? "..." : ", ...";
  if (value.is_dict()) return fmt::format("{{{}}}", inside);
  return value.kind() == Kind::list ? fmt::format("[{}]", inside) : fmt::format("({})", inside);
}

std::string describe_at(const Value& value, int depth) {
  switch (value.kind()) {
    case Kind::none: return "None";
    case Kind::boolean: return value.as_bool() ? "True" : "False";
    case Kind::integer: return fmt::format("{}", value.as_integer());
    case Kind::real: return fmt::format("{:#}", value.as_number());
    case Kind::text: return fmt::format("'{}'", shorten(value.as_text()));
    case Kind::bytes: return fmt::format("{} bytes", value.as_bytes().size());
    case Kind::big_integer: return "an integer of over 64 bits";
    case Kind::global: return fmt::format("{}.{}", shorten(value.module()), shorten(value.name()));
    case Kind::object: return fmt::format("a {}.{} object", shorten(value.module()), shorten(value.name()));
    case Kind::tensor: return "a tensor";
    default: return describe_container(value, depth);
  }
}

}  // namespace

void visit(const Value& root, const std::function<void(const Value&)>& visitor) { Visit{visitor}(root); }

Value rewrite(const Value& root, const std::function<std::optional<Value>(const Value&)>& replace) {
  return Rewrite{replace}(root);
}

std::optional<std::string> first_difference(const Value& a, const Value& b,
                                            const std::function<bool(size_t, size_t)>& same_tensor) {
  auto found = Compare{same_tensor}(a, b);
  if (found && found->starts_with(": ")) found->erase(0, 2);
  return found;
}

uint64_t hash_tree(const Value& root, const std::function<uint64_t(size_t)>& hash_tensor) {
  return Hash{hash_tensor}(root);
}

int64_t expanded_count(const Value& root, int64_t most) { return Expand{most}(root); }

std::string describe(const Value& value) { return describe_at(value, 0); }

}  // namespace reshard

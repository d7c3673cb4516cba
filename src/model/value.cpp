#include "model/value.hpp"

#include <algorithm>
#include <bit>

#include "base/checksums.hpp"
#include "base/hash_index.hpp"
#include "model/value_walk.hpp"

namespace reshard {
namespace {

/// Consistent with `==`. It does not look inside objects, which may change after they become keys.
uint64_t hash_key(const Value& key, int depth = 0) {
  using enum Value::Kind;
  if (key.is_text() || key.kind() == bytes || key.kind() == big_integer) return hash_of(key.as_bytes());
  if (key.kind() == global) return hash_of(key.name(), hash_of(key.module()));
  if (key.is_integer()) return hash_of(key.as_integer(), 0);
  if (key.kind() == Value::Kind::real) return hash_of(std::bit_cast<int64_t>(key.as_number()), 0);
  if (key.is_tensor()) return hash_of(static_cast<int64_t>(key.as_tensor()), 1);
  uint64_t hash = 0;
  if (key.kind() == Value::Kind::tuple && depth < 3) {
    for (const Value& item : key.items()) hash = hash_of(static_cast<int64_t>(hash_key(item, depth + 1)), hash);
  }
  return hash;
}

}  // namespace

struct Value::Node {
  /// Lets go of a child without recursion, so that no depth of nesting can overflow the stack.
  static void release(Value& child) {
    if (child.node_.use_count() != 1) return;
    thread_local std::vector<std::shared_ptr<Node>>* waiting = nullptr;
    if (waiting != nullptr) {
      waiting->push_back(std::move(child.node_));
      return;
    }
    std::vector<std::shared_ptr<Node>> queue;
    waiting = &queue;
    child.node_.reset();
    while (!queue.empty()) {
      const std::shared_ptr<Node> last = std::move(queue.back());
      queue.pop_back();
    }
    waiting = nullptr;
  }

  static void release(std::vector<Value>& items) {
    for (Value& item : items) release(item);
  }

  static void release(std::vector<Entry>& entries) {
    for (auto& [key, value] : entries) {
      release(key);
      release(value);
    }
  }
};

struct Value::String : Node {
  explicit String(std::string content) : text(std::move(content)) {}
  std::string text;
};

struct Value::Sequence : Node {
  explicit Sequence(std::vector<Value> content) : items(std::move(content)) {}
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence() { release(items); }
  std::vector<Value> items;
};

struct Value::Mapping : Node {
  static constexpr size_t indexed_from = 16;

  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    release(entries);
    release(attributes);
  }

  Value* find(const Value& key) {
    // Two objects are never taken for one key: only their own class could tell.
    if (key.is_object()) return nullptr;
    if (!index) {
      const auto found = std::ranges::find(entries, key, &Entry::first);
      return found == entries.end() ? nullptr : &found->second;
    }
    const auto row = index->find(hash_key(key), [&](size_t at) { return entries[at].first == key; });
    return row ? &entries[*row].second : nullptr;
  }

  void add(Value key, Value value) {
    entries.emplace_back(std::move(key), std::move(value));
    if (entries.size() < indexed_from) return;
    const size_t first = index ? entries.size() - 1 : 0;
    if (!index) index = std::make_unique<HashIndex>();
    for (size_t i = first; i < entries.size(); ++i) {
      if (!entries[i].first.is_object()) index->add(hash_key(entries[i].first), i);
    }
  }

  std::vector<Entry> entries;
  std::unique_ptr<HashIndex> index;
  Value attributes;
  bool ordered = false;
};

struct Value::Instance : Node {
  explicit Instance(Object content) : object(std::move(content)) {}
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() {
    release(object.callable);
    release(object.arguments);
    if (object.state) release(*object.state);
    release(object.items);
    release(object.entries);
  }
  Object object;
};

template <class Part>
Part& Value::part(bool is_right_kind, std::string_view expected) const {
  if (!is_right_kind) throw input_error("expected {}, found {}", expected, describe(*this));
  return static_cast<Part&>(*node_);
}

Value::Value(double number) : kind_(Kind::real), number_(std::bit_cast<int64_t>(number)) {}
Value::Value(std::string text) : Value(Kind::text, std::make_shared<String>(std::move(text))) {}
Value::Value(Object object) : Value(Kind::object, std::make_shared<Instance>(std::move(object))) {}

Value Value::bytes(std::string bytes) { return {Kind::bytes, std::make_shared<String>(std::move(bytes))}; }
Value Value::list(std::vector<Value> items) { return {Kind::list, std::make_shared<Sequence>(std::move(items))}; }
Value Value::tuple(std::vector<Value> items) { return {Kind::tuple, std::make_shared<Sequence>(std::move(items))}; }

Value Value::big_integer(std::string twos_complement) {
  return {Kind::big_integer, std::make_shared<String>(std::move(twos_complement))};
}

Value Value::dict(std::initializer_list<Entry> entries) {
  Value result(Kind::dict, std::make_shared<Mapping>());
  for (const auto& [key, value] : entries) result.set(key, value);
  return result;
}

Value Value::ordered_dict() {
  Value result = dict();
  static_cast<Mapping&>(*result.node_).ordered = true;
  return result;
}

Value Value::global(std::string_view module, std::string_view name) {
  Value result(Kind::global, std::make_shared<String>(std::string(module).append(name)));
  result.number_ = std::ssize(module);
  return result;
}

Value Value::tensor(size_t index) {
  Value result(index);
  result.kind_ = Kind::tensor;
  return result;
}

Value Value::call(Value callable, std::vector<Value> arguments) {
  return Object{.callable = std::move(callable), .arguments = tuple(std::move(arguments))};
}

bool Value::as_bool() const {
  if (kind_ != Kind::boolean) throw input_error("expected True or False, found {}", describe(*this));
  return number_ != 0;
}

int64_t Value::as_integer() const {
  if (!is_integer()) throw input_error("expected an integer, found {}", describe(*this));
  return number_;
}

double Value::as_number() const {
  if (!is_number()) throw input_error("expected a number, found {}", describe(*this));
  return is_integer() ? static_cast<double>(number_) : std::bit_cast<double>(number_);
}

size_t Value::as_tensor() const {
  if (!is_tensor()) throw input_error("expected a tensor, found {}", describe(*this));
  return static_cast<size_t>(number_);
}

const std::string& Value::as_text() const { return part<String>(is_text(), "a string").text; }

const std::string& Value::as_bytes() const {
  return part<String>(is_text() || kind_ == Kind::bytes || kind_ == Kind::big_integer, "bytes").text;
}

Dims Value::as_dims() const {
  const Value& sizes = is_object() && name() == "Size" ? as_object().arguments.item(0) : *this;
  Dims dims;
  for (const Value& size : sizes.items()) dims.push_back(size.as_integer());
  return dims;
}

std::vector<std::string> Value::as_texts() const {
  std::vector<std::string> texts;
  for (const Value& text : items()) texts.push_back(text.as_text());
  return texts;
}

Object& Value::as_object() const { return part<Instance>(is_object(), "an object").object; }

std::string_view Value::module() const {
  const Value& named = is_object() ? as_object().callable : *this;
  if (named.kind_ != Kind::global) return {};
  return std::string_view(static_cast<String&>(*named.node_).text).substr(0, named.number_);
}

std::string_view Value::name() const {
  const Value& named = is_object() ? as_object().callable : *this;
  if (named.kind_ != Kind::global) return {};
  return std::string_view(static_cast<String&>(*named.node_).text).substr(named.number_);
}

const std::vector<Value>& Value::items() const { return part<Sequence>(is_sequence(), "a list or tuple").items; }

const Value& Value::item(size_t index) const {
  if (index >= items().size()) throw input_error("expected at least {} items, found {}", index + 1, describe(*this));
  return items()[index];
}

void Value::set_item(size_t index, Value item) {
  part<Sequence>(is_sequence(), "a list").items.at(index) = std::move(item);
}

void Value::push_back(Value item) { part<Sequence>(is_sequence(), "a list").items.push_back(std::move(item)); }

const std::vector<Value::Entry>& Value::entries() const { return part<Mapping>(is_dict(), "a dict").entries; }

const Value* Value::find(const Value& key) const {
  return is_dict() ? static_cast<Mapping&>(*node_).find(key) : nullptr;
}

const Value& Value::at(const Value& key) const {
  const Value* found = find(key);
  if (found == nullptr) throw input_error("expected a dict with the key {}, found {}", describe(key), describe(*this));
  return *found;
}

Value Value::get(const Value& key) const {
  const Value* found = find(key);
  return found == nullptr ? Value() : *found;
}

void Value::set(Value key, Value value) {
  auto& mapping = part<Mapping>(is_dict(), "a dict");
  if (Value* found = mapping.find(key)) {
    *found = std::move(value);
  } else {
    mapping.add(std::move(key), std::move(value));
  }
}

Value Value::without(std::initializer_list<std::string_view> keys) const {
  Value result = is_ordered() ? ordered_dict() : dict();
  result.set_attributes(attributes());
  for (const auto& [key, value] : entries()) {
    if (!key.is_text() || std::ranges::find(keys, key.as_text()) == keys.end()) result.set(key, value);
  }
  return result;
}

bool Value::is_ordered() const { return part<Mapping>(is_dict(), "a dict").ordered; }
const Value& Value::attributes() const { return part<Mapping>(is_dict(), "a dict").attributes; }

void Value::set_attributes(Value attributes) {
  auto& mapping = part<Mapping>(is_dict(), "a dict");
  mapping.ordered = mapping.ordered || !attributes.is_none();  // A plain dict cannot carry any.
  mapping.attributes = std::move(attributes);
}

bool Value::empty() const {
  return is_none() || (is_dict() && entries().empty()) || (is_sequence() && items().empty());
}

Value Value::shallow_copy() const {
  if (is_dict()) return without({});
  if (is_sequence()) return {kind_, std::make_shared<Sequence>(items())};
  return is_object() ? Value(as_object()) : *this;
}

bool Value::operator==(const Value& other) const {
  if (kind_ != other.kind_ || number_ != other.number_) return false;
  if (node_ == other.node_) return true;
  if (is_sequence() || is_dict() || is_object()) return !first_difference(*this, other);
  return static_cast<String&>(*node_).text == static_cast<String&>(*other.node_).text;
}

Value Object::attributes() const {
  if (!state) return {};
  if (state->is_dict()) return *state;
  if (state->kind() != Value::Kind::tuple || state->items().size() != 2 || !state->item(1).is_dict()) return {};
  if (!state->item(0).is_dict()) return state->item(1);
  Value both = state->item(0).shallow_copy();
  for (const auto& [key, value] : state->item(1).entries()) both.set(key, value);
  return both;
}

}  // namespace reshard

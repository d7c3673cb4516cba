/// A tree of Python values: what a pickle or a JSON document holds. Nothing in it is ever executed.
#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/box.hpp"

namespace reshard {

struct Object;

/// Copies share their containers, as Python's references do; `shallow_copy` makes one that can be changed apart.
/// Asking a value for something of another kind throws an input error that says what was found.
class Value {
 public:
  // clang-format off
  enum class Kind : std::uint8_t {
    none, boolean, integer, real, text, bytes, list, tuple, dict,
    big_integer,  ///< Too large for 64 bits; kept as little-endian two's complement.
    global,       ///< A class or function, by module and name.
    object,       ///< The recipe by which Python would make an instance.
    tensor,       ///< A position in the table of tensors that accompanies the tree.
  };
  // clang-format on
  using Entry = std::pair<Value, Value>;

  // NOLINTBEGIN(google-explicit-constructor): trees read best when leaves are written as themselves
  Value() = default;
  template <std::integral T>
  Value(T number)
      : kind_(std::same_as<T, bool> ? Kind::boolean : Kind::integer), number_(static_cast<int64_t>(number)) {}
  Value(double number);
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Object object);
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] static Value bytes(std::string bytes);
  [[nodiscard]] static Value big_integer(std::string twos_complement);
  [[nodiscard]] static Value list(std::vector<Value> items = {});
  [[nodiscard]] static Value tuple(std::vector<Value> items = {});
  [[nodiscard]] static Value dict(std::initializer_list<Entry> entries = {});
  [[nodiscard]] static Value ordered_dict();
  [[nodiscard]] static Value global(std::string_view module, std::string_view name);
  [[nodiscard]] static Value tensor(size_t index);
  /// The object that calling `callable` with these arguments would give.
  [[nodiscard]] static Value call(Value callable, std::vector<Value> arguments);
  template <class Items>
  [[nodiscard]] static Value list_of(const Items& items) {
    return list(std::vector<Value>(items.begin(), items.end()));
  }
  template <class Items>
  [[nodiscard]] static Value tuple_of(const Items& items) {
    return tuple(std::vector<Value>(items.begin(), items.end()));
  }

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is_none() const { return kind_ == Kind::none; }
  [[nodiscard]] bool is_integer() const { return kind_ == Kind::integer; }
  [[nodiscard]] bool is_number() const { return kind_ == Kind::integer || kind_ == Kind::real; }
  [[nodiscard]] bool is_text() const { return kind_ == Kind::text; }
  [[nodiscard]] bool is_sequence() const { return kind_ == Kind::list || kind_ == Kind::tuple; }
  [[nodiscard]] bool is_dict() const { return kind_ == Kind::dict; }
  [[nodiscard]] bool is_tensor() const { return kind_ == Kind::tensor; }
  [[nodiscard]] bool is_object() const { return kind_ == Kind::object; }

  [[nodiscard]] bool as_bool() const;
  [[nodiscard]] int64_t as_integer() const;
  [[nodiscard]] double as_number() const;
  [[nodiscard]] const std::string& as_text() const;
  /// The content of bytes, text or a big integer.
  [[nodiscard]] const std::string& as_bytes() const;
  [[nodiscard]] size_t as_tensor() const;
  /// A list, tuple or `torch.Size` of integers.
  [[nodiscard]] Dims as_dims() const;
  [[nodiscard]] std::vector<std::string> as_texts() const;
  [[nodiscard]] Object& as_object() const;

  /// The module and name of a global, or of an object's class. Empty for anything else.
  [[nodiscard]] std::string_view module() const;
  [[nodiscard]] std::string_view name() const;

  [[nodiscard]] const std::vector<Value>& items() const;
  /// Item `index` of a list or tuple, which must have one.
  [[nodiscard]] const Value& item(size_t index) const;
  void push_back(Value item);
  void set_item(size_t index, Value item);

  /// A dict's entries, in the order of insertion.
  [[nodiscard]] const std::vector<Entry>& entries() const;
  /// Null if this is no dict or lacks the key.
  [[nodiscard]] const Value* find(const Value& key) const;
  [[nodiscard]] bool has(const Value& key) const { return find(key) != nullptr; }
  /// The value under `key`, which must be there.
  [[nodiscard]] const Value& at(const Value& key) const;
  /// The value under `key`, or None.
  [[nodiscard]] Value get(const Value& key) const;
  void set(Value key, Value value);
  /// A new dict of the same class without these keys.
  [[nodiscard]] Value without(std::initializer_list<std::string_view> keys) const;
  /// Whether a dict is an OrderedDict, and what attributes (a state dict's `_metadata`) it carries beside its entries.
  [[nodiscard]] bool is_ordered() const;
  [[nodiscard]] const Value& attributes() const;
  void set_attributes(Value attributes);

  /// Whether this is None, or a container with nothing in it.
  [[nodiscard]] bool empty() const;
  [[nodiscard]] Value shallow_copy() const;
  /// Equal for two values exactly when they are one container; null for numbers, None and tensors.
  [[nodiscard]] const void* identity() const { return node_.get(); }

  /// Equality of content. Floats compare by their bits, and tensors by their position.
  bool operator==(const Value& other) const;

 private:
  struct Node;
  struct Sequence;
  struct Mapping;
  struct Instance;
  struct String;

  Value(Kind kind, std::shared_ptr<Node> node) : kind_(kind), node_(std::move(node)) {}
  template <class Part>
  Part& part(bool is_right_kind, std::string_view expected) const;

  Kind kind_ = Kind::none;
  int64_t number_ = 0;
  std::shared_ptr<Node> node_;
};

/// An instance of a class that we do not know, kept so that it can be written back as it came.
struct Object {
  enum class Recipe : std::uint8_t {
    call,                    ///< callable(*arguments)
    allocate,                ///< callable.__new__(callable, *arguments)
    allocate_with_keywords,  ///< The same, where `arguments` is (positional, keywords).
    persistent_id,           ///< Whatever the loader keeps under `arguments`.
  };

  Recipe recipe = Recipe::call;
  Value callable;
  Value arguments;
  std::optional<Value> state;
  std::vector<Value> items;           ///< Appended afterwards, for subclasses of list.
  std::vector<Value::Entry> entries;  ///< Set afterwards, for subclasses of dict.

  /// The instance's attributes as a dict, whether it keeps them in `__dict__` or in slots; None if it has no such
  /// state.
  [[nodiscard]] Value attributes() const;
};

/// A short Python-like rendering, for messages.
[[nodiscard]] std::string describe(const Value& value);

}  // namespace reshard

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/pickle.hpp"
#include "codec/pickle_limits.hpp"
#include "codec/pickle_memo.hpp"
#include "codec/pickle_opcodes.hpp"
#include "codec/pickle_scan.hpp"
#include "codec/pickle_text.hpp"

namespace reshard {
namespace {

struct OutOfBytes {};

bool is_builtin(const Value& value, std::string_view name) {
  return value.name() == name && (value.module() == "__builtin__" || value.module() == "builtins");
}

/// Sets and bytearrays are kept as protocol 2 spells them, whichever protocol they came in.
Value call_builtin(std::string_view name, Value argument) {
  return Value::call(Value::global("__builtin__", name), {std::move(argument)});
}

/// The calls that stand for a plain value.
std::optional<Value> plain_result(const Value& callable, const std::vector<Value>& arguments) {
  if (callable.name() == "OrderedDict" && callable.module() == "collections") {
    Value dict = Value::ordered_dict();
    if (arguments.empty()) return dict;
    for (const Value& pair : arguments[0].items()) {
      PickleLimits::check_key(pair.item(0));
      dict.set(pair.item(0), pair.item(1));
    }
    return dict;
  }
  if (callable.name() == "encode" && callable.module() == "_codecs" && arguments.size() == 2 &&
      arguments[1] == "latin1") {
    return Value::bytes(utf8_to_latin1(arguments[0].as_text()));
  }
  if (is_builtin(callable, "bytes") && arguments.empty()) return Value::bytes("");
  if (is_builtin(callable, "getattr") && arguments.size() == 2 && arguments[0].kind() == Value::Kind::global) {
    // How protocol 2 names a nested class.
    return Value::global(arguments[0].module(), fmt::format("{}.{}", arguments[0].name(), arguments[1].as_text()));
  }
  return std::nullopt;
}

class Unpickler {
 public:
  Unpickler(std::string_view bytes, const UnpickleHooks& hooks)
      : bytes_(bytes),
        hooks_(hooks),
        limits_(bytes.size()),
        memo_(hooks.built ? std::optional(recalled_memo_indices(bytes)) : std::nullopt) {}

  Unpickled run() {
    for (Op op = next<Op>(); op != Op::stop; op = next<Op>()) {
      if (!step_leaf(op) && !step_container(op) && !step_stack(op) && !step_object(op)) {
        throw malformed(fmt::format("the opcode 0x{:02x} is unknown or unsupported", static_cast<unsigned>(op)));
      }
    }
    limits_.check_expansion(top());
    return {pop(), at_};
  }

 private:
  bool step_leaf(Op op) {
    switch (op) {
      case Op::none: return push({});
      case Op::newtrue: return push(true);
      case Op::newfalse: return push(false);
      case Op::binint1: return push(next<uint8_t>());
      case Op::binint2: return push(next<uint16_t>());
      case Op::binint: return push(next<int32_t>());
      case Op::long1: return push(integer_from_bytes(counted_bytes<uint8_t>()));
      case Op::long4: return push(integer_from_bytes(counted_bytes<uint32_t>()));
      case Op::text_int:
      case Op::text_long: return push(integer_line());
      case Op::binfloat: return push(std::bit_cast<double>(__builtin_bswap64(next<uint64_t>())));
      case Op::text_float: return push(float_line());
      case Op::short_binunicode: return push(counted_bytes<uint8_t>());
      case Op::binunicode: return push(counted_bytes<uint32_t>());
      case Op::binunicode8: return push(counted_bytes<uint64_t>());
      case Op::unicode: return push(decode_unicode_line(line()));
      case Op::short_binstring: return push(python2_string(counted_bytes<uint8_t>()));
      case Op::binstring: return push(python2_string(counted_bytes<uint32_t>()));
      case Op::string: return push(python2_string(decode_quoted_line(line())));
      case Op::short_binbytes: return push(Value::bytes(std::string(counted_bytes<uint8_t>())));
      case Op::binbytes: return push(Value::bytes(std::string(counted_bytes<uint32_t>())));
      case Op::binbytes8: return push(Value::bytes(std::string(counted_bytes<uint64_t>())));
      case Op::bytearray8: return push(call_builtin("bytearray", Value::bytes(std::string(counted_bytes<uint64_t>()))));
      default: return false;
    }
  }

  bool step_container(Op op) {
    switch (op) {
      case Op::empty_tuple: return push(Value::tuple());
      case Op::tuple1: return push(Value::tuple(pop_many(1)));
      case Op::tuple2: return push(Value::tuple(pop_many(2)));
      case Op::tuple3: return push(Value::tuple(pop_many(3)));
      case Op::tuple: return push(Value::tuple(pop_to_mark()));
      case Op::empty_list: return push(Value::list());
      case Op::list: return push(Value::list(pop_to_mark()));
      case Op::append: return append(pop_many(1));
      case Op::appends: return append(pop_to_mark());
      case Op::empty_dict: return push(Value::dict());
      case Op::dict: {
        std::vector<Value> items = pop_to_mark();
        return push(Value::dict()) && set_items(std::move(items));
      }
      case Op::setitem: return set_items(pop_many(2));
      case Op::setitems: return set_items(pop_to_mark());
      case Op::empty_set: return push(call_builtin("set", Value::list()));
      case Op::frozenset: return push(call_builtin("frozenset", Value::list(pop_to_mark())));
      case Op::additems: {
        std::vector<Value> items = pop_to_mark();
        Value members = top().as_object().arguments.item(0);
        if (members.kind() != Value::Kind::list) throw malformed("it adds to something that is not a set");
        for (Value& item : items) members.push_back(std::move(item));
        return true;
      }
      default: return false;
    }
  }

  bool step_stack(Op op) {
    switch (op) {
      case Op::proto:
        if (next<uint8_t>() > 5) throw malformed("its protocol is newer than 5");
        return true;
      case Op::frame: next<uint64_t>(); return true;
      case Op::mark:
        if (!skip_batch()) marks_.push_back(stack_.size());
        PickleLimits::check_stack(marks_.size());
        return true;
      case Op::pop:
        if (depth() == 0) {
          pop_to_mark();
        } else {
          pop();
        }
        return true;
      case Op::pop_mark: pop_to_mark(); return true;
      case Op::dup: limits_.count_reuse(top()); return push(top());
      case Op::binput: return remember(next<uint8_t>());
      case Op::long_binput: return remember(next<uint32_t>());
      case Op::put: return remember(static_cast<size_t>(integer_line().as_integer()));
      case Op::memoize: return remember(memo_.size());
      case Op::binget: return recall(next<uint8_t>());
      case Op::long_binget: return recall(next<uint32_t>());
      case Op::get: return recall(static_cast<size_t>(integer_line().as_integer()));
      default: return false;
    }
  }

  bool step_object(Op op) {
    switch (op) {
      case Op::global: return push(global_lines());
      case Op::stack_global: {
        const std::vector<Value> names = pop_many(2);
        for (const Value& name : names) limits_.count_copy(name);
        return push(Value::global(names[0].as_text(), names[1].as_text()));
      }
      case Op::reduce: {
        Value arguments = pop();
        return call(pop(), std::move(arguments));
      }
      case Op::inst: return call(global_lines(), Value::tuple(pop_to_mark()));
      case Op::obj: {
        const Value all = Value::tuple(pop_to_mark());
        const Value& callable = all.item(0);
        return call(callable, Value::tuple({all.items().begin() + 1, all.items().end()}));
      }
      case Op::newobj: return allocate(Object::Recipe::allocate, pop());
      case Op::newobj_ex: return allocate(Object::Recipe::allocate_with_keywords, Value::tuple(pop_many(2)));
      case Op::build: return build(pop());
      case Op::binpersid: return persistent(pop());
      case Op::persid: return persistent(line());
      default: return false;
    }
  }

  bool call(Value callable, Value arguments) {
    if (callable.kind() == Value::Kind::global) {
      if (auto result = plain_result(callable, arguments.items())) {
        for (const Value& argument : arguments.items()) limits_.count_copy(argument);
        return push(std::move(*result));
      }
      if (auto result = hooks_.call ? hooks_.call(callable, arguments) : std::nullopt) return push(std::move(*result));
    }
    return push(Object{.callable = std::move(callable), .arguments = std::move(arguments)});
  }

  bool allocate(Object::Recipe recipe, Value arguments) {
    return push(Object{.recipe = recipe, .callable = pop(), .arguments = std::move(arguments)});
  }

  bool build(Value state) {
    if (top().is_dict()) {
      top().set_attributes(std::move(state));
    } else if (!top().is_tensor()) {  // A tensor's Python attributes are no part of its value.
      top().as_object().state = std::move(state);
      if (auto smaller = hooks_.built ? hooks_.built(top()) : std::nullopt) top() = std::move(*smaller);
    }
    return true;
  }

  bool persistent(const Value& id) {
    if (!hooks_.persistent) throw malformed("it refers to data outside itself");
    return push(hooks_.persistent(id));
  }

  bool append(std::vector<Value> items) {
    Value& target = top();
    if (target.kind() == Value::Kind::tuple) throw malformed("it appends to a tuple");
    for (Value& item : items) {
      if (target.is_object()) {
        target.as_object().items.push_back(std::move(item));
      } else {
        target.push_back(std::move(item));
      }
    }
    return true;
  }

  bool set_items(std::vector<Value> items) {
    if (items.size() % 2 != 0) throw malformed("a key has no value");
    Value& target = top();
    for (size_t i = 0; i < items.size(); i += 2) {
      if (target.is_object()) {
        target.as_object().entries.emplace_back(std::move(items[i]), std::move(items[i + 1]));
      } else {
        PickleLimits::check_key(items[i]);
        target.set(std::move(items[i]), std::move(items[i + 1]));
      }
    }
    return true;
  }

  bool remember(size_t index) {
    // Every pickler numbers from 0 or 1 upwards, so an honest index is below the count of bytes read.
    if (index > at_) throw malformed(fmt::format("the memo index {} is out of sequence", index));
    memo_.put(index, top());
    return true;
  }

  bool recall(size_t index) {
    const Value* value = memo_.get(index);
    if (value == nullptr) throw malformed(fmt::format("the memo has no entry {}", index));
    limits_.count_reuse(*value);
    return push(*value);
  }

  /// While an attribute is read, the stack ends: object, its state dict, any earlier attributes, name, value.
  [[nodiscard]] bool is_in_unwanted_list() const {
    const size_t size = stack_.size();
    if (depth() < 2 || stack_.back().kind() != Value::Kind::list || !stack_[size - 2].is_text()) return false;
    const auto is_attribute_of = [&](size_t first_attribute, std::string_view class_name) {
      return first_attribute >= 2 && stack_[first_attribute - 1].is_dict() &&
             stack_[first_attribute - 2].name() == class_name;
    };
    return std::ranges::any_of(hooks_.unwanted->places, [&](const UnwantedLists::Place& place) {
      return stack_[size - 2].as_text() == place.attribute &&
             (is_attribute_of(size - depth(), place.class_name) || is_attribute_of(size - 2, place.class_name));
    });
  }

  bool skip_batch() {
    if (hooks_.unwanted == nullptr || !is_in_unwanted_list()) return false;
    const std::optional<Batch> batch = hooks_.unwanted->meter.measure(bytes_.substr(at_), memo_.size());
    if (batch) memo_.skip(take(batch->length), batch->memo_entries);
    return batch.has_value();
  }

  static Value python2_string(std::string_view bytes) {
    return is_utf8(bytes) ? Value(bytes) : Value::bytes(std::string(bytes));
  }

  Value integer_line() {
    std::string_view text = line();
    if (text == "00" || text == "01") return text == "01";
    if (text.ends_with('L')) text.remove_suffix(1);
    return integer_from_decimal(text);
  }

  double float_line() {
    const std::string_view text = line();
    double number = 0;
    if (text.empty() || std::from_chars(text.begin(), text.end(), number).ptr != text.end()) {
      throw malformed("a float is not a number");
    }
    return number;
  }

  Value global_lines() {
    const std::string_view module = line();
    return Value::global(module, line());
  }

  std::string_view take(size_t count) {
    if (count > bytes_.size() - at_) throw OutOfBytes{};
    at_ += count;
    return {bytes_.data() + at_ - count, count};
  }

  template <class T>
  T next() {
    return load<T>(take(sizeof(T)).data());
  }

  template <class Count>
  std::string_view counted_bytes() {
    return take(next<Count>());
  }

  std::string_view line() {
    const size_t end = bytes_.find('\n', at_);
    if (end == std::string_view::npos) throw OutOfBytes{};
    const std::string_view text = take(end - at_);
    ++at_;
    return text;
  }

  bool push(Value value) {
    stack_.push_back(std::move(value));
    PickleLimits::check_stack(stack_.size());
    return true;
  }

  /// The number of values above the last mark.
  [[nodiscard]] size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Value& top() {
    if (depth() == 0) throw malformed("its stack is empty");
    return stack_.back();
  }

  Value pop() {
    Value value = std::move(top());
    stack_.pop_back();
    return value;
  }

  std::vector<Value> pop_many(size_t count) {
    if (count > depth()) throw malformed("its stack is empty");
    const auto first = stack_.end() - static_cast<std::ptrdiff_t>(count);
    std::vector<Value> values(std::make_move_iterator(first), std::make_move_iterator(stack_.end()));
    stack_.erase(first, stack_.end());
    return values;
  }

  std::vector<Value> pop_to_mark() {
    if (marks_.empty()) throw malformed("a mark is missing");
    std::vector<Value> values = pop_many(depth());
    marks_.pop_back();
    return values;
  }

  [[nodiscard]] Error malformed(std::string_view how) const {
    return input_error("the pickle is malformed at its byte {}: {}", at_, how);
  }

  std::string_view bytes_;
  const UnpickleHooks& hooks_;
  PickleLimits limits_;
  size_t at_ = 0;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  PickleMemo memo_;
};

}  // namespace

std::optional<Unpickled> unpickle_start(std::string_view bytes, const UnpickleHooks& hooks) {
  try {
    return Unpickler(bytes, hooks).run();
  } catch (const OutOfBytes&) {
    return std::nullopt;
  }
}

Value unpickle(std::string_view bytes, const UnpickleHooks& hooks) {
  auto result = unpickle_start(bytes, hooks);
  if (!result) throw input_error("the pickle goes on past its {} bytes; was the file cut short?", bytes.size());
  return std::move(result->value);
}

void from_wire(WireIn& in, Value& value) {
  size_t length = 0;
  from_wire(in, length);
  const auto tensor = [](const Value& index) { return Value::tensor(static_cast<size_t>(index.as_integer())); };
  value = unpickle(in.take(length), {.persistent = tensor});
}

}  // namespace reshard

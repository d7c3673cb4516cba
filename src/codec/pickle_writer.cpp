#include <bit>
#include <limits>
#include <unordered_map>

#include "base/endian.hpp"
#include "codec/pickle.hpp"
#include "codec/pickle_opcodes.hpp"
#include "codec/pickle_text.hpp"
#include "model/value_walk.hpp"

namespace reshard {

using Kind = Value::Kind;

/// Keeps to the opcodes that `torch.load(weights_only=True)` knows, unless the tree itself needs more.
/// Strings and globals are memoised by content and containers by identity, so equal trees give equal bytes.
class Pickler {
 public:
  Pickler(PickleTensor tensor, const Pickler* preamble) : tensor_(std::move(tensor)), preamble_(preamble) {
    if (preamble == nullptr) {
      emit(Op::proto, uint8_t{2});
    } else {
      out_ = preamble->out_;
      memo_size_ = preamble->memo_size_;
    }
  }

  void write_aside(const Value& value) {
    write(value);
    emit(Op::pop);
  }

  std::string finish(const Value& root) && {
    write(root);
    emit(Op::stop);
    return std::move(out_);
  }

 private:
  void write(const Value& value) {
    const Nesting nesting(depth_);
    switch (value.kind()) {
      case Kind::none: emit(Op::none); break;
      case Kind::boolean: emit(value.as_bool() ? Op::newtrue : Op::newfalse); break;
      case Kind::integer: write_integer(value.as_integer()); break;
      case Kind::big_integer: write_long(value.as_bytes()); break;
      case Kind::real: emit(Op::binfloat, __builtin_bswap64(std::bit_cast<uint64_t>(value.as_number()))); break;
      case Kind::text: write_text(value.as_text()); break;
      case Kind::global: write_global(value.module(), value.name()); break;
      case Kind::tensor: write_tensor(value.as_tensor()); break;
      default: write_shared(value);
    }
  }

  void write_tensor(size_t index) {
    ensure(tensor_ != nullptr, "no tensor in a plain pickle");
    const bool was_forgetting = std::exchange(forgetting_, true);
    write(tensor_(index));
    forgetting_ = was_forgetting;
  }

  void write_shared(const Value& value) {
    if (recall(value)) return;
    switch (value.kind()) {
      case Kind::bytes: write_bytes(value); break;
      case Kind::tuple: write_tuple(value); break;
      case Kind::dict: write_dict(value); break;
      case Kind::object: write_object(value); break;
      default:
        emit(Op::empty_list);
        remember(value);
        write_items(value.items());
    }
  }

  void write_integer(int64_t number) {
    if (number >= 0 && number <= 0xff) {
      emit(Op::binint1, static_cast<uint8_t>(number));
    } else if (number >= 0 && number <= 0xffff) {
      emit(Op::binint2, static_cast<uint16_t>(number));
    } else if (std::in_range<int32_t>(number)) {
      emit(Op::binint, static_cast<int32_t>(number));
    } else {
      emit(Op::long1, uint8_t{8});
      append(out_, number);
    }
  }

  void write_long(const std::string& bytes) {
    if (bytes.size() <= 0xff) {
      emit(Op::long1, static_cast<uint8_t>(bytes.size()));
    } else {
      emit(Op::long4, static_cast<uint32_t>(bytes.size()));
    }
    out_ += bytes;
  }

  void write_text(const std::string& text) {
    if (recall(&Pickler::texts_, text)) return;
    if (std::in_range<uint32_t>(text.size())) {
      emit(Op::binunicode, static_cast<uint32_t>(text.size()));
    } else {
      emit(Op::binunicode8, uint64_t{text.size()});
    }
    out_ += text;
    texts_.emplace(text, put());
  }

  void write_global(std::string_view module, std::string_view name) {
    std::string lines;
    lines.reserve(module.size() + name.size() + 2);
    lines.append(module).append(1, '\n').append(name).append(1, '\n');
    // A line break in a name would end the opcode early, and the rest of the name would be run as opcodes.
    if (lines.find('\n') != module.size() || name.find('\n') != std::string_view::npos) {
      throw input_error("the class name {} has a line break", describe(Value::global(module, name)));
    }
    if (recall(&Pickler::globals_, lines)) return;
    if (const size_t dot = name.rfind('.'); dot != std::string_view::npos) {
      const Nesting nesting(depth_);
      write_global("__builtin__", "getattr");
      write_global(module, name.substr(0, dot));
      write_text(std::string(name.substr(dot + 1)));
      emit(Op::tuple2);
      emit(Op::reduce);
    } else {
      emit(Op::global);
      out_ += lines;
    }
    globals_.emplace(lines, put());
  }

  void write_bytes(const Value& value) {
    write_global("_codecs", "encode");
    write_text(latin1_to_utf8(value.as_bytes()));
    write_text("latin1");
    emit(Op::tuple2);
    emit(Op::reduce);
    remember(value);
  }

  void write_tuple(const Value& value) {
    if (value.items().empty()) {
      emit(Op::empty_tuple);
      return;
    }
    emit(Op::mark);
    for (const Value& item : value.items()) write(item);
    emit(Op::tuple);
    remember(value);
  }

  void write_dict(const Value& value) {
    if (value.is_ordered()) {
      write_global("collections", "OrderedDict");
      emit(Op::empty_tuple);
      emit(Op::reduce);
    } else {
      emit(Op::empty_dict);
    }
    remember(value);
    write_entries(value.entries());
    if (!value.attributes().is_none()) write_state(value.attributes());
  }

  void write_object(const Value& value) {
    const Object& object = value.as_object();
    if (object.recipe != Object::Recipe::persistent_id) write(object.callable);
    if (object.recipe == Object::Recipe::allocate_with_keywords) {
      write(object.arguments.item(0));
      write(object.arguments.item(1));
    } else {
      write(object.arguments);
    }
    switch (object.recipe) {
      case Object::Recipe::call: emit(Op::reduce); break;
      case Object::Recipe::allocate: emit(Op::newobj); break;
      case Object::Recipe::allocate_with_keywords: emit(Op::newobj_ex); break;
      case Object::Recipe::persistent_id: emit(Op::binpersid); return;
    }
    if (!remember(value)) return;
    write_items(object.items);
    write_entries(object.entries);
    if (object.state) write_state(*object.state);
  }

  void write_items(const std::vector<Value>& items) {
    if (items.empty()) return;
    emit(Op::mark);
    for (const Value& item : items) write(item);
    emit(Op::appends);
  }

  void write_entries(const std::vector<Value::Entry>& entries) {
    if (entries.empty()) return;
    emit(Op::mark);
    for (const auto& [key, item] : entries) {
      write(key);
      write(item);
    }
    emit(Op::setitems);
  }

  void write_state(const Value& state) {
    write(state);
    emit(Op::build);
  }

  /// Memoises the value on top of the stack. If a cycle has written it in the meantime, that copy takes its place.
  bool remember(const Value& value) {
    if (forgetting_) return true;
    if (containers_.contains(value.identity())) {
      emit(Op::pop);
      return !recall(value);
    }
    containers_.emplace(value.identity(), put());
    kept_alive_.push_back(value);
    return true;
  }

  bool recall(const Value& value) { return recall(&Pickler::containers_, value.identity()); }

  template <class Key>
  bool recall(std::unordered_map<Key, uint32_t> Pickler::* memo, const Key& key) {
    for (const Pickler* owner = this; owner != nullptr; owner = owner->preamble_) {
      const auto found = (owner->*memo).find(key);
      if (found == (owner->*memo).end()) continue;
      if (found->second <= 0xff) {
        emit(Op::binget, static_cast<uint8_t>(found->second));
      } else {
        emit(Op::long_binget, found->second);
      }
      return true;
    }
    return false;
  }

  uint32_t put() {
    if (memo_size_ <= 0xff) {
      emit(Op::binput, static_cast<uint8_t>(memo_size_));
    } else {
      emit(Op::long_binput, memo_size_);
    }
    return memo_size_++;
  }

  template <class... Argument>
  void emit(Op op, Argument... argument) {
    out_ += static_cast<char>(op);
    (append(out_, argument), ...);
  }

  PickleTensor tensor_;
  const Pickler* preamble_;
  bool forgetting_ = false;
  std::string out_;
  int depth_ = 0;
  uint32_t memo_size_ = 0;
  std::unordered_map<std::string, uint32_t> texts_;
  std::unordered_map<std::string, uint32_t> globals_;
  std::unordered_map<const void*, uint32_t> containers_;
  std::vector<Value> kept_alive_;  ///< So that no later container gets the address of a memoised one.
};

PicklePreamble::PicklePreamble(const Value& shared) {
  auto pickler = std::make_shared<Pickler>(nullptr, nullptr);
  pickler->write_aside(shared);
  pickler_ = std::move(pickler);
}

std::string pickle(const Value& root, const PickleTensor& tensor, const PicklePreamble* preamble) {
  return Pickler(tensor, preamble == nullptr ? nullptr : &preamble->pickler()).finish(root);
}

void to_wire(WireOut& out, const Value& value) {
  to_wire(out, pickle(value, [](size_t index) -> Value {
            return Object{.recipe = Object::Recipe::persistent_id, .arguments = index};
          }));
}

}  // namespace reshard

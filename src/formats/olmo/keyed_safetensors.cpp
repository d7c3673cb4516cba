#include "formats/olmo/keyed_safetensors.hpp"

#include <algorithm>
#include <deque>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/base64.hpp"
#include "codec/pickle_opcodes.hpp"
#include "codec/safetensors.hpp"
#include "model/value_walk.hpp"

namespace reshard::olmo {
namespace {

/// The very bytes that Python's pickle gives at protocol 4, so that the keys are those of OLMo's own files.
std::string encode_key(const TreePath& path, bool is_pickled) {
  std::string body;
  const auto emit = [&](auto... ops) { ((body += static_cast<char>(ops)), ...); };
  if (path.size() > 3) emit(Op::mark);
  for (const Value& key : path) {
    if (key.is_text()) {
      const std::string& text = key.as_text();
      if (text.size() <= 0xff) {
        emit(Op::short_binunicode, text.size());
      } else {
        emit(Op::binunicode);
        append(body, static_cast<uint32_t>(text.size()));
      }
      body += text;
      emit(Op::memoize);
    } else {
      const std::string whole = pickle(key.as_integer());
      body += whole.substr(2, whole.size() - 3);
    }
  }
  emit(path.size() > 3 ? Op::tuple : std::array{Op::tuple1, Op::tuple2, Op::tuple3}.at(path.size() - 1), Op::memoize);
  emit(is_pickled ? Op::newtrue : Op::newfalse, Op::tuple2, Op::memoize, Op::stop);
  std::string head{static_cast<char>(Op::proto), 4, static_cast<char>(Op::frame)};
  append(head, uint64_t{body.size()});
  return to_base64_url(head + body);
}

struct Leaves {
  std::vector<std::pair<std::string, const Tensor*>> entries;
  std::deque<Tensor> pickled;

  void add(const Value& part, const TreePath& path, const std::vector<const Tensor*>& tensors, Catalog& catalog) {
    if (path.size() > max_nesting) throw input_error("values are nested more than {} deep", max_nesting);
    if (part.is_tensor()) {
      entries.emplace_back(encode_key(path, false), tensors[part.as_tensor()]);
    } else if (part.is_dict() && (path.empty() || !part.empty())) {  // An empty dict would vanish, so it is pickled.
      for (const auto& [key, child] : part.entries()) {
        TreePath deeper = path;
        deeper.push_back(key);
        add(child, deeper, tensors, catalog);
      }
    } else {
      const std::string bytes = pickle(part, [&](size_t /*tensor*/) -> Value {
        throw input_error("'{}' holds tensors inside a list or an object; leave --safe-tensors out", to_string(path));
      });
      pickled.push_back(Tensor::of("", View::dense(catalog.add_bytes(bytes), 0, DType::uint8, {std::ssize(bytes)})));
      entries.emplace_back(encode_key(path, true), &pickled.back());
    }
  }
};

}  // namespace

bool is_keyed_safetensors(Source& source, const SourceFile& file) {
  const auto has_pickled_keys = [](const Window& bytes) {
    const std::vector<std::string> names = read_safetensors(bytes).names;
    return !names.empty() && std::ranges::all_of(names, [](const std::string& name) {
      const std::string key = from_base64_url(name).value_or("");
      return key.starts_with('\x80') && key.ends_with('.');
    });
  };
  return !source.filter({&file}, has_pickled_keys).empty();
}

TensorTree read_keyed_safetensors(Source& source, const SourceFile& file) {
  const Manifest::File* listed = source.manifest() ? source.manifest()->find(file.name) : nullptr;
  TorchArchive archive = source.scan_one(file, [&](const SourceFile&, const Window& bytes) {
    SafetensorsFile header = read_safetensors(bytes, listed == nullptr ? 0 : listed->crc);
    Value root = Value::dict();
    for (size_t i = 0; i < header.names.size(); ++i) {
      const std::optional<std::string> pickled_key = from_base64_url(header.names[i]);
      if (!pickled_key) throw input_error("expected keys in base64, as OLMo writes them, found '{}'", header.names[i]);
      const Value key = unpickle(*pickled_key);
      const std::vector<Value>& path = key.item(0).items();
      const View& view = header.stored.views[i];
      Value parent = root;
      for (size_t depth = 0; depth + 1 < path.size(); ++depth) {
        if (!parent.has(path[depth])) parent.set(path[depth], Value::dict());
        parent = parent.get(path[depth]);
      }
      parent.set(key.item(0).item(path.size() - 1),
                 key.item(1) == true ? unpickle(bytes.read(view.offset_bytes, view.count(), "a pickled value"))
                                     : Value::tensor(i));
    }
    return TorchArchive{root, std::move(header.stored)};
  });
  return tree_of(std::move(archive), source.catalog());
}

OutputFile keyed_safetensors_file(std::string name, const Checkpoint& checkpoint, Catalog& catalog,
                                  const std::function<Value(const StateDictWriter&)>& build) {
  std::vector<const Tensor*> tensors;
  const Value root = build({checkpoint, catalog, [&](const Tensor& tensor) {
                              tensors.push_back(&tensor);
                              return Value::tensor(tensors.size() - 1);
                            }});
  const auto leaves = std::make_shared<Leaves>();
  leaves->add(root, {}, tensors, catalog);
  return {std::move(name), [leaves] { return describe_safetensors(leaves->entries); }};
}

}  // namespace reshard::olmo

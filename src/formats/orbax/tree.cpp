#include "formats/orbax/tree.hpp"

#include <algorithm>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/orbax/arrays.hpp"
#include "storage/path.hpp"

namespace reshard::orbax {
namespace {

Value json_in(Source& source, const SourceFile& file) {
  return blame(file.path, [&] { return parse_json(source.read(file)); });
}

std::optional<Value> empty_value_of(const std::string& type) {
  if (type == "None") return Value();
  if (type == "Dict") return Value::dict();
  if (type == "List") return Value::list();
  return type == "Tuple" || type == "NamedTuple" ? std::optional(Value::tuple()) : std::nullopt;
}

/// Nothing for a number that Python's own types here cannot hold.
std::optional<Value> python_number(const Tensor& tensor, const Catalog& catalog) {
  if (!tensor.shape.empty()) return std::nullopt;
  const std::string_view bytes = catalog.bytes_of(tensor.pieces.front().record).value_or("");
  if (tensor.dtype == DType::boolean) return Value(bytes.front() != 0);
  if (tensor.dtype == DType::int64) return Value(load<int64_t>(bytes.data()));
  return tensor.dtype == DType::float64 ? std::optional<Value>(load<double>(bytes.data())) : std::nullopt;
}

bool is_database(Source& source, const std::string& folder, const Value& metadata) {
  if (metadata.has("use_ocdbt")) return metadata.at("use_ocdbt").as_bool();
  return source.find(join_path(folder, database_name)) != nullptr ||
         std::ranges::any_of(source.folders(folder),
                             [](const std::string& name) { return base_name(name).starts_with("ocdbt.process_"); });
}

/// A key of JAX's generators is stored as integers. Only these files tell it from other arrays.
Value kinds_of_random_keys(Source& source, const std::string& folder) {
  Value kinds = Value::dict();
  const SourceFile* file = source.find(join_path(folder, "array_metadatas/process_0"));
  if (file == nullptr) return kinds;
  const Value listed = json_in(source, *file);
  blame(file->path, [&] {
    for (const Value& entry : listed.at("array_metadatas").items()) {
      const Value& array = entry.at("array_metadata");
      if (const Value kind = array.get("ext_metadata").get("random_key_impl"); !kind.is_none())
        kinds.set(array.at("param_name"), kind);
    }
  });
  return kinds;
}

/// These describe the mesh and mark the save, and hold no value of the job's.
void use_descriptions(Source& source, const std::string& folder) {
  for (const char* name : {"_sharding", "checkpoint", commit_mark}) {
    if (const SourceFile* file = source.find(join_path(folder, name))) source.use(*file);
  }
  if (const std::string inner = join_path(folder, "array_metadatas");
      std::ranges::count(source.folders(folder), inner) != 0)
    use_all_in(source, inner, 0);
}

}  // namespace

Tree read_saved_tree(Source& source, const std::string& folder, const std::vector<std::string>& prefix,
                     const std::function<bool(const Leaf&)>& is_wanted, Notes& notes) {
  const SourceFile& file = *source.find(join_path(folder, tree_metadata_name));
  const Value metadata = json_in(source, file);
  const SourceFile* strings_file = source.find(join_path(folder, strings_name));
  const Value strings = strings_file != nullptr ? json_in(source, *strings_file) : Value::dict();

  const Value key_kinds = kinds_of_random_keys(source, folder);

  std::vector<Leaf> leaves;
  std::set<std::string> known;
  std::vector<std::string> names;
  std::vector<std::pair<size_t, bool>> places;  // Of each array's leaf, and whether it is a Python number.
  blame(file.path, [&] {
    for (const auto& [text, entry] : metadata.at("tree_metadata").entries()) {
      Leaf leaf{prefix};
      for (const Value& key : entry.at("key_metadata").items()) leaf.path.push_back(key.at("key").as_text());
      const std::string name = join(std::span(leaf.path).subspan(prefix.size()), ".");
      if (!known.insert(name).second)
        throw input_error("has two leaves that are both stored as '{}', so Orbax has kept only one; rename a key",
                          name);
      const Value& about = entry.at("value_metadata");
      const std::string& type = about.at("value_type").as_text();
      leaf.about = Value::dict({{"name", join(leaf.path, ".")}, {"keys", entry.at("key_metadata")}, {"type", type}});
      if (key_kinds.has(name)) leaf.about.set("key_impl", key_kinds.at(name));
      if (const std::optional<Value> empty = empty_value_of(type)) {
        leaf.value = *empty;
      } else if (about.get("skip_deserialize") == true ||
                 !matches_glob("@(jax.Array|np.ndarray|scalar|string)", type)) {
        throw input_error(
            "has '{}' as a {} that is not stored as an array, which is unsupported; save it again with a current Orbax",
            name, type);
      } else if (type == "string") {
        if (!strings.has(name)) throw input_error("lists the text '{}', which _strings.json lacks", name);
        leaf.value = strings.at(name);
      } else if (is_wanted(leaf)) {
        names.push_back(name);
        places.emplace_back(leaves.size(), type == "scalar");
      } else {
        continue;
      }
      leaves.push_back(std::move(leaf));
    }
  });

  Store store(source, folder, is_database(source, folder, metadata));
  const ArrayStyle style{metadata.get("use_zarr3") == true,
                         metadata.get("store_array_data_equal_to_fill_value") == true};
  std::vector<Tensor> tensors = read_arrays(store, names, style, source.catalog(), notes);
  for (size_t i = 0; i < tensors.size(); ++i) {
    Leaf& leaf = leaves[places[i].first];
    tensors[i].name = join(leaf.path, ".");
    if (const std::optional<Value> number =
            places[i].second ? python_number(tensors[i], source.catalog()) : std::nullopt) {
      leaf.value = *number;
    } else {
      if (tensors[i].shape.empty()) leaf.about.set("dtype", name_of(tensors[i].dtype));
      leaf.array = std::move(tensors[i]);
    }
  }
  if (const std::vector<std::string> others = store.arrays_beside(known); !others.empty())
    notes.dropped("{}, which {} does not list, so that Orbax would not restore it either", list_some(others),
                  tree_metadata_name);
  use_descriptions(source, folder);
  return {folder, metadata.get("custom_metadata"), std::move(leaves)};
}

}  // namespace reshard::orbax

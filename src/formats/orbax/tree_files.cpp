#include "formats/orbax/tree_files.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "codec/ocdbt.hpp"
#include "codec/zarr.hpp"
#include "storage/path.hpp"

namespace reshard::orbax {
namespace {

/// Orbax reads whole chunks, so a host reads less in vain where they are small.
constexpr int64_t largest_chunk_bytes = 16 * mib;
constexpr int64_t smallest_slice_bytes = 64 * kib;
constexpr int64_t largest_data_file_bytes = 4 * gib;
constexpr int64_t chunk_alignment_bytes = 16;

/// Only the first axis that is longer than 1 may be cut unevenly, so that a chunk's padding lies at its end.
Dims chunk_shape_for(const Tensor& tensor) {
  Dims chunk = tensor.shape;
  for (int64_t& length : chunk) length = std::max<int64_t>(length, 1);
  const auto bytes_per_position = [&](size_t axis) { return count_of(chunk) / chunk[axis] * item_bytes(tensor.dtype); };
  // Layers or experts that were stacked stay apart, so that each is read from its source in one go.
  for (size_t axis = 0; axis < chunk.size(); ++axis) {
    const auto is_thin = [&](const Piece& piece) { return piece.axes[axis].size == 1; };
    if (bytes_per_position(axis) >= smallest_slice_bytes && std::ranges::all_of(tensor.pieces, is_thin))
      chunk[axis] = 1;
  }
  for (size_t axis = 0; axis < chunk.size(); ++axis) {
    const int64_t most = std::max<int64_t>(largest_chunk_bytes / bytes_per_position(axis), 1);
    chunk[axis] = divide_up(chunk[axis], divide_up(chunk[axis], most));
  }
  return chunk;
}

/// Those of one stacked layer follow each other.
std::vector<Dims> chunk_positions(const zarr::Array& array) {
  std::vector<Dims> positions = array.positions();
  for (size_t axis = array.shape.size(); axis-- > 0;) {
    if (array.chunk_shape[axis] == 1) std::ranges::stable_sort(positions, {}, [&](const Dims& at) { return at[axis]; });
  }
  return positions;
}

class DataFiles {
 public:
  /// Returns the shape of its chunks.
  Dims add(const std::string& name, const Tensor& tensor) {
    if (!zarr::has_dtype(tensor.dtype))
      throw input_error("has '{}' as {}, which Orbax cannot store; leave it out with --exclude", tensor.key(),
                        name_of(tensor.dtype));
    if (!stays_inside(name))
      throw input_error("has the tensor '{}', whose name Orbax would take for a path; change it with --rename", name);
    const zarr::Array array{.dtype = tensor.dtype, .shape = tensor.shape, .chunk_shape = chunk_shape_for(tensor)};
    entries_.push_back(
        {.key = fmt::format("{}/{}", name, zarr::metadata_key(false)), .bytes = zarr::plain_metadata(array)});
    const int64_t size = count_of(array.chunk_shape) * item_bytes(array.dtype);
    for (const Dims& position : chunk_positions(array)) {
      if (contents_.empty() || contents_.back().size() + size > largest_data_file_bytes) contents_.emplace_back();
      FileContent& content = contents_.back();
      const int64_t begin = round_up(content.size(), chunk_alignment_bytes);
      Box box{position, array.chunk_shape};
      for (size_t axis = 0; axis < position.size(); ++axis) box.origin[axis] *= box.shape[axis];
      content.add_zeros(begin - content.size());
      content.add_region({&tensor, intersect(box, Box::whole(tensor.shape))});
      content.add_zeros(begin + size - content.size());
      entries_.push_back({fmt::format("{}/{}", name, array.key_of(position)),
                          name_of_file(contents_.size() - 1),
                          {begin, begin + size}});
    }
    return array.chunk_shape;
  }

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  /// The regions point into `tree`.
  void finish(const std::shared_ptr<const Tree>& tree, Layout& layout) {
    for (size_t i = 0; i < contents_.size(); ++i)
      layout.files.push_back(
          {join_path(tree->folder, name_of_file(i)), [tree, content = std::move(contents_[i])] { return content; }});
    constexpr const char* node_file = "d/index";
    ocdbt::Database database = ocdbt::write_database(std::move(entries_), node_file);
    layout.files.push_back(file_of_bytes(join_path(tree->folder, node_file), std::move(database.node)));
    layout.files.push_back(file_of_bytes(join_path(tree->folder, database_name), std::move(database.manifest)));
  }

 private:
  static std::string name_of_file(size_t number) { return fmt::format("d/arrays-{:05}", number); }

  std::vector<FileContent> contents_;
  std::vector<ocdbt::Entry> entries_;
};

Value entry_of_leaf(const Leaf& leaf) {
  const Value type = leaf.about.at("type") == "jax.Array" ? "np.ndarray" : leaf.about.at("type");
  return Value::dict({{"key_metadata", leaf.about.at("keys")},
                      {"value_metadata", Value::dict({{"value_type", type},
                                                      {"skip_deserialize", !leaf.array && !leaf.value.is_text()}})}});
}

Value entry_of_array(const std::string& name, const Dims& chunk_shape, const Value& key_kind) {
  const Value shape = Value::list_of(chunk_shape);
  const Value more = key_kind.is_none() ? Value() : Value::dict({{"random_key_impl", key_kind}});
  return Value::dict(
      {{"array_metadata",
        Value::dict({{"param_name", name}, {"write_shape", shape}, {"chunk_shape", shape}, {"ext_metadata", more}})}});
}

}  // namespace

void add_tree_files(Tree tree, Layout& layout) {
  const auto owned = std::make_shared<const Tree>(std::move(tree));
  DataFiles data;
  Value leaves = Value::dict();
  Value strings = Value::dict();
  Value arrays = Value::list();
  std::set<std::string> names;
  for (const Leaf& leaf : owned->leaves) {
    const std::string name = join(leaf.path, ".");
    if (!names.insert(name).second)
      throw input_error("has two tensors that Orbax would both store as '{}'; change one with --rename", name);
    leaves.set(fmt::format("('{}'{})", join(leaf.path, "', '"), leaf.path.size() == 1 ? "," : ""), entry_of_leaf(leaf));
    if (leaf.array) arrays.push_back(entry_of_array(name, data.add(name, *leaf.array), leaf.about.get("key_impl")));
    if (leaf.value.is_text()) strings.set(name, leaf.value);
  }
  const auto add_json = [&](const char* name, const Value& content) {
    layout.files.push_back(file_of_bytes(join_path(owned->folder, name), to_json(content, JsonStyle::compact)));
  };
  const bool has_database = !data.empty();
  if (has_database) data.finish(owned, layout);
  if (!strings.empty()) add_json(strings_name, strings);
  if (std::ranges::any_of(owned->leaves, [](const Leaf& leaf) { return leaf.about.has("key_impl"); }))
    add_json("array_metadatas/process_0", Value::dict({{"array_metadatas", arrays}}));
  add_json(tree_metadata_name, Value::dict({{"tree_metadata", leaves},
                                            {"use_ocdbt", has_database},
                                            {"use_zarr3", false},
                                            {"store_array_data_equal_to_fill_value", true},
                                            {"custom_metadata", owned->custom_metadata}}));
  layout.files.back().is_marker = true;
  for (const char* name : {"_sharding", strings_name, "array_metadatas/process_*", "ocdbt.process_*/*"})
    layout.claims.push_back(join_path(escape_glob(owned->folder), name));
}

}  // namespace reshard::orbax

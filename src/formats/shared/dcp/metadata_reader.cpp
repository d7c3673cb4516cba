#include <algorithm>
#include <deque>
#include <unordered_map>

#include "base/text.hpp"
#include "codec/torch_tensors.hpp"
#include "formats/shared/dcp/metadata.hpp"

namespace reshard::dcp {
namespace {

/// There are three objects for each chunk, and may be millions of chunks. So each becomes a row of a table as soon as
/// it is built, and stands in the tree as the number of that row.
class Parser {
 public:
  Metadata parse(std::string_view bytes) {
    const Value root = unpickle(bytes, {.built = [this](const Value& object) { return row_of(object); }});
    if (root.name() != "Metadata")
      throw input_error("expected the metadata of a DCP checkpoint, found {}", describe(root));
    const Value fields = root.as_object().attributes();
    std::unordered_map<size_t, std::vector<Stored>> stored;
    for (const auto& [index, place] : fields.at("storage_data").entries()) {
      const Index& found = row(indices_, index);
      stored[found.key].push_back({&found.origin, &row(places_, place)});
    }
    const Value& described = fields.at("state_dict_metadata");
    const Value paths = fields.get("planner_data").is_dict() ? fields.at("planner_data") : Value::dict();
    const auto add = [&](const Value& key) {
      Item& item =
          metadata_.items.emplace_back(read_item(key.as_text(), described.at(key), stored[number_of(keys_, key)]));
      if (paths.has(key)) item.path = paths.at(key).items();
      if (paths.has(key) && to_string(item.path) != item.key) {
        throw input_error("the item '{}' has the path '{}'; the file is damaged", item.key, to_string(item.path));
      }
    };
    for (const auto& entry : paths.entries()) {
      if (described.has(entry.first)) {
        add(entry.first);
      } else {
        metadata_.without_data.push_back(entry.second.items());
      }
    }
    for (const auto& entry : described.entries()) {
      if (!paths.has(entry.first)) add(entry.first);
    }
    return std::move(metadata_);
  }

 private:
  struct Index {
    size_t key;
    Dims origin;
  };
  struct Place {
    uint32_t file;
    bool is_zstd;
    Range range;
  };
  struct Stored {
    const Dims* origin;
    const Place* place;
  };
  using Numbers = std::unordered_map<std::string, size_t>;

  static size_t number_of(Numbers& numbers, const Value& text) {
    return numbers.try_emplace(text.as_text(), numbers.size()).first->second;
  }

  std::optional<Value> row_of(const Value& object) {
    const std::string_view type = object.name();
    const auto added = [](auto& table, auto entry) {
      table.push_back(std::move(entry));
      return Value::tensor(table.size() - 1);
    };
    const Value fields = object.as_object().attributes();
    if (type == "ChunkStorageMetadata")
      return added(boxes_, Box{fields.at("offsets").as_dims(), fields.at("sizes").as_dims()});
    if (type == "_StorageInfo") return added(places_, read_place(fields));
    if (type != "MetadataIndex") return std::nullopt;
    const Value origin = fields.get("offset");
    return added(indices_, Index{number_of(keys_, fields.at("fqn")), origin.is_none() ? Dims() : origin.as_dims()});
  }

  template <class Row>
  const Row& row(const std::deque<Row>& table, const Value& value) {
    const size_t number = (value.is_object() ? row_of(value).value_or(value) : value).as_tensor();
    if (number >= table.size()) throw input_error("the metadata has an object of the wrong class; the file is damaged");
    return table[number];
  }

  Place read_place(const Value& fields) {
    const size_t file = number_of(files_, fields.at("relative_path"));
    if (file == metadata_.files.size()) metadata_.files.push_back(fields.at("relative_path").as_text());
    const Value transforms = fields.get("transform_descriptors");
    const bool is_zstd = transforms == Value::list({"stream.zstd/1"});
    if (!is_zstd && !transforms.empty()) {
      throw input_error("its items went through {}, but reshard can undo only 'stream.zstd/1'", describe(transforms));
    }
    const int64_t offset = fields.at("offset").as_integer();
    return {static_cast<uint32_t>(file), is_zstd, {offset, checked_add(offset, fields.at("length").as_integer())}};
  }

  Item read_item(const std::string& key, const Value& description, std::vector<Stored>& stored) {
    const auto origin_of = [](const Stored& entry) -> const Dims& { return *entry.origin; };
    std::ranges::sort(stored, std::less(), origin_of);
    Item item{.key = key};
    const auto add_chunk = [&](const Box& box) {
      const auto found = std::ranges::lower_bound(stored, box.origin, std::less(), origin_of);
      if (found == stored.end() || *found->origin != box.origin) {
        throw input_error("the metadata does not say where the part of '{}' at {} lies", key, to_string(box.origin));
      }
      item.chunks.push_back({box, found->place->file, found->place->is_zstd, found->place->range});
    };
    if (description.name() == "BytesStorageMetadata") {
      add_chunk({});
      return item;
    }
    const Value fields = description.as_object().attributes();
    const Value properties = fields.at("properties").as_object().state.value_or(Value());
    item.dtype = dtype_of_global(properties.is_dict() ? properties.at("dtype") : properties.item(0));
    item.shape = fields.at("size").as_dims();
    for (const Value& chunk : fields.at("chunks").items()) {
      if (const Box& box = row(boxes_, chunk); box.count() != 0) add_chunk(box);
    }
    return item;
  }

  Metadata metadata_;
  Numbers keys_;
  Numbers files_;
  std::deque<Box> boxes_;
  std::deque<Index> indices_;
  std::deque<Place> places_;
};

}  // namespace

Metadata parse_metadata(std::string_view bytes) { return Parser().parse(bytes); }

void merge_into(Metadata& all, Metadata more) {
  std::unordered_map<std::string, size_t> positions;
  for (const Item& item : all.items) positions.emplace(item.key, positions.size());
  for (Item& item : more.items) {
    for (Chunk& chunk : item.chunks) chunk.file += static_cast<uint32_t>(all.files.size());
    const auto known = positions.find(item.key);
    if (known == positions.end()) {
      all.items.push_back(std::move(item));
      continue;
    }
    Item& first = all.items[known->second];
    if (first.dtype != item.dtype || first.shape != item.shape) {
      throw input_error("has '{}' with another type or shape than an earlier rank; is it from another run?", item.key);
    }
    if (item.dtype) std::ranges::move(item.chunks, std::back_inserter(first.chunks));
  }
  std::ranges::move(more.files, std::back_inserter(all.files));
  std::ranges::move(more.without_data, std::back_inserter(all.without_data));
  for (const Item& item : all.items) positions.emplace(item.key, positions.size());
  std::erase_if(all.without_data, [&](const TreePath& path) { return positions.contains(to_string(path)); });
}

}  // namespace reshard::dcp

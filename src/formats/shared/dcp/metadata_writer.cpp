#include "codec/torch_writer.hpp"
#include "formats/shared/dcp/metadata.hpp"

namespace reshard::dcp {
namespace {

Value make(std::string_view type, std::optional<Value> fields) {
  return instance_of(Value::global("torch.distributed.checkpoint.metadata", type), std::move(fields));
}

Value description_of(const Item& item) {
  if (!item.dtype) return make("BytesStorageMetadata", std::nullopt);
  Value chunks = Value::list();
  for (const Chunk& chunk : item.chunks) {
    chunks.push_back(make("ChunkStorageMetadata", Value::dict({{"offsets", torch_size(chunk.box.origin)},
                                                               {"sizes", torch_size(chunk.box.shape)}})));
  }
  return make("TensorStorageMetadata", Value::dict({{"properties", torch_tensor_properties(*item.dtype)},
                                                    {"size", torch_size(item.shape)},
                                                    {"chunks", chunks}}));
}

Value index_of(const Item& item, const Chunk& chunk) {
  Value fields = Value::dict({{"fqn", item.key}, {"index", Value()}});
  if (item.dtype) fields.set("offset", torch_size(chunk.box.origin));
  return make("MetadataIndex", fields);
}

Value place_of(const Metadata& metadata, const Chunk& chunk) {
  return instance_of(Value::global("torch.distributed.checkpoint.filesystem", "_StorageInfo"),
                     Value::dict({{"relative_path", metadata.files[chunk.file]},
                                  {"offset", chunk.range.begin},
                                  {"length", chunk.range.size()}}));
}

}  // namespace

std::string pickle_metadata(const Metadata& metadata) {
  // The objects of a million chunks would not fit in memory together, so each is made when its turn comes.
  std::vector<std::pair<const Item*, const Chunk*>> later;
  const auto put_off = [&](const Item& item, const Chunk* chunk) {
    later.emplace_back(&item, chunk);
    return 2 * (later.size() - 1);
  };
  Value descriptions = Value::dict();
  Value paths = Value::dict();
  Value places = Value::dict();
  for (const Item& item : metadata.items) {
    descriptions.set(item.key, Value::tensor(put_off(item, nullptr)));
    paths.set(item.key, Value::tuple(item.path));
    for (const Chunk& chunk : item.chunks) {
      const size_t number = put_off(item, &chunk);
      places.set(Value::tensor(number), Value::tensor(number + 1));
    }
  }
  const Value fields =
      Value::dict({{"state_dict_metadata", descriptions}, {"planner_data", paths}, {"storage_data", places}});
  return pickle(make("Metadata", fields), [&](size_t number) {
    const auto [item, chunk] = later[number / 2];
    if (chunk == nullptr) return description_of(*item);
    return number % 2 == 0 ? index_of(*item, *chunk) : place_of(metadata, *chunk);
  });
}

}  // namespace reshard::dcp

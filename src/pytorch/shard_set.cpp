#include "pytorch/shard_set.hpp"

#include <algorithm>
#include <map>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "codec/pickle_scan.hpp"
#include "model/value_walk.hpp"
#include "pytorch/names.hpp"

namespace reshard {
namespace {

constexpr std::string_view leaf_class = "distributed tensor";  // No class of Python's can have this name.

/// `tree` with its tensors numbered in the order of a walk, so that it does not depend on the rest of its file.
Value renumbered(const Value& tree, ShardArchive& shard) {
  size_t distributed = 0;
  return rewrite(tree, [&](const Value& value) -> std::optional<Value> {
    if (value.is_tensor()) {
      shard.common_views.push_back(value.as_tensor());
      return Value::tensor(shard.common_views.size() - 1);
    }
    const std::optional<DistributedTensor> tensor = read_distributed_tensor(value, shard.stored.views);
    if (!tensor) return std::nullopt;
    for (const LocalPart& local : tensor->parts) shard.parts.push_back({distributed, local});
    if (tensor->saved_by) shard.saved_by = tensor->saved_by;
    shard.widest_mesh = std::max(shard.widest_mesh, tensor->mesh_ranks);
    return Value::call(Value::global("", leaf_class),
                       {distributed++, name_of(tensor->dtype), Value::tuple_of(tensor->shape)});
  });
}

/// Returns the common tree, and fills in all of `shard` but its file.
Value summarize(const Window& bytes, const ShardSplitter& split, BatchMeter& meter, ShardArchive& shard) {
  TorchArchive archive = read_without_shard_lists(bytes, meter);
  ShardSplit parts = split(archive.root);
  shard.own = std::move(parts.own);
  shard.stored = std::move(archive.stored);
  Value common = renumbered(parts.common, shard);
  shard.common_hash = hash_tree(common);
  return common;
}

Value read_common(Source& source, const SourceFile& file, const ShardSplitter& split) {
  return source.scan_one(file, [&](const SourceFile&, const Window& bytes) {
    BatchMeter meter;
    ShardArchive unused;
    return summarize(bytes, split, meter, unused);
  });
}

/// A DTensor's mesh keeps its ranks in a tensor, which is the only kind that the common tree does not show.
void set_meshes_aside(const ShardArchive& shard, Catalog& catalog) {
  std::vector<bool> is_shown(shard.stored.views.size());
  for (const size_t view : shard.common_views) is_shown[view] = true;
  for (const ShardPart& part : shard.parts) is_shown[part.local.view] = true;
  for (size_t i = 0; i < is_shown.size(); ++i) {
    const View& view = shard.stored.views[i];
    if (!is_shown[i] && is_integral(view.dtype)) catalog.set_aside.emplace(view.record, Fate::padding);
  }
}

std::string describe_missing(const std::map<int64_t, size_t>& present, int64_t world) {
  constexpr size_t most = 8;
  std::vector<std::string> missing;
  for (int64_t rank = 0; rank < world && missing.size() < most; ++rank) {
    if (!present.contains(rank)) missing.push_back(std::to_string(rank));
  }
  const int64_t more = world - std::ssize(present) - std::ssize(missing);
  return fmt::format("{} {}{}", missing.size() == 1 ? "shard" : "shards", join(missing, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace

std::vector<ShardArchive> read_shard_archives(Source& source, const SourceFiles& files, const ShardSplitter& split) {
  BatchMeter meter;
  std::vector<ShardArchive> shards = source.scan(files, [&](const SourceFile&, const Window& bytes) {
    ShardArchive shard;
    summarize(bytes, split, meter, shard);
    return shard;
  });
  for (size_t i = 0; i < files.size(); ++i) shards[i].file = files[i];
  return shards;
}

bool have_one_tree(const std::vector<ShardArchive>& shards) {
  return std::ranges::count(shards, shards.front().common_hash, &ShardArchive::common_hash) == std::ssize(shards);
}

ShardSet::ShardSet(Source& source, std::vector<ShardArchive> shards, const ShardSplitter& split)
    : catalog_(source.catalog()), shards_(std::move(shards)), common_(read_common(source, file(0), split)) {
  for (ShardArchive& shard : shards_) {
    if (shard.common_hash != shards_.front().common_hash) {
      const auto difference = first_difference(read_common(source, *shard.file, split), common_);
      throw file_error(shard.file->path, "differs from {} ({}); is it from another step or run?", file(0).name,
                       difference.value_or("in the order of its entries"));
    }
    shard.stored.move_into(source.catalog());
    if (shard.widest_mesh != 0) set_meshes_aside(shard, source.catalog());
  }
}

ShardSet ShardSet::subset(const std::vector<size_t>& shards) const {
  ShardSet some(catalog_, common_);
  for (const size_t shard : shards) some.shards_.push_back(shards_.at(shard));
  return some;
}

const View& ShardSet::view(size_t shard, const Value& tensor) const {
  return shards_[shard].stored.views.at(shards_[shard].common_views.at(tensor.as_tensor()));
}

uint64_t ShardSet::digest(size_t shard, const View& view) const {
  const auto bytes = catalog_.bytes_of(view.record);
  const uint32_t crc = catalog_.records[view.record].crc;
  if (!bytes && crc == 0) return shard;
  const uint64_t hash = hash_of(view.offset_bytes, hash_of(name_of(view.dtype), bytes ? hash_of(*bytes) : crc));
  return hash_of(to_string(view.shape) + to_string(view.strides_bytes), hash);
}

Tensor ShardSet::replicated(const Value& tensor, const std::string& name) const {
  Tensor first = Tensor::of(name, view(0, tensor));
  for (size_t shard = 1; shard < size() && first.count() != 0; ++shard) {
    const View& copy = view(shard, tensor);
    first.replicas.emplace_back(copy, Dims(copy.shape.size(), 0));
  }
  return first;
}

Tensor ShardSet::counter(const Value& tensor, const std::string& name) const {
  const View& first = view(0, tensor);
  const auto show = [&](const View& scalar) {
    const auto number = Tensor::of(name, scalar).number(catalog_);
    return number ? fmt::format("{}", *number) : std::string("another value");
  };
  for (size_t shard = 1; shard < size(); ++shard) {
    const View& other = view(shard, tensor);
    if (other.dtype == first.dtype && other.scalar_bytes(catalog_) == first.scalar_bytes(catalog_)) continue;
    throw file_error(file(shard).path, "has {} for '{}', but {} has {}; is it from another step?", show(other), name,
                     file(0).name, show(first));
  }
  return Tensor::of(name, first);
}

Value ShardSet::attach_common(Checkpoint& checkpoint, const Value& part) const {
  return checkpoint.attach(part, [&](size_t position) { return Tensor::of("", view(0, Value::tensor(position))); });
}

Value ShardSet::attach_own(Checkpoint& checkpoint, size_t shard, const Value& part) const {
  return checkpoint.attach(part,
                           [&](size_t position) { return Tensor::of("", shards_[shard].stored.views.at(position)); });
}

void ShardSet::take_state(Checkpoint& checkpoint, const Value& key,
                          const std::function<Value(const Value&, const Value&)>& rename) const {
  Value names = Value::dict();
  for (const ShardArchive& shard : shards_) {
    for (const auto& [name, value] : shard.own.at(key).entries()) names.set(name, true);
  }
  for (const auto& entry : names.entries()) {
    const Value& name = entry.first;
    const auto part = [&](size_t shard) { return own(shard).at(key).get(name); };
    const auto hash = [&](size_t shard) {
      return hash_tree(part(shard), [&](size_t at) { return digest(shard, shards_[shard].stored.views.at(at)); });
    };
    const uint64_t first = hash(0);
    size_t odd = 1;
    while (odd < size() && hash(odd) == first) ++odd;
    if (odd < size() && name.is_text() && is_progress_counter(name.as_text())) {
      throw file_error(file(odd).path, "has {} for {}, but {} has {}; is it from another step?", describe(part(odd)),
                       describe(name), file(0).name, describe(part(0)));
    }
    if (odd == size()) {
      const Value value = attach_own(checkpoint, 0, part(0));
      checkpoint.state.set(rename ? rename(name, value) : name, value);
      continue;
    }
    while (checkpoint.shard_state.size() < size()) checkpoint.shard_state.push_back(Value::dict());
    const Value stored_as = rename ? rename(name, Value()) : name;
    for (size_t shard = 0; shard < size(); ++shard) {
      if (own(shard).at(key).has(name))
        checkpoint.shard_state[shard].set(stored_as, attach_own(checkpoint, shard, part(shard)));
    }
  }
}

std::optional<DistributedLeaf> DistributedLeaf::of(const Value& value) {
  if (!value.is_object() || value.name() != leaf_class) return std::nullopt;
  const Value& facts = value.as_object().arguments;
  const std::optional<DType> dtype = find_dtype(&DTypeInfo::name, facts.item(1).as_text());
  if (!dtype) return std::nullopt;
  return DistributedLeaf{static_cast<size_t>(facts.item(0).as_integer()), *dtype, facts.item(2).as_dims()};
}

RankOrder order_present_ranks(const SourceFiles& files, const std::vector<int64_t>& ranks, int64_t world,
                              std::string_view what) {
  std::map<int64_t, size_t> by_rank;
  for (size_t i = 0; i < files.size(); ++i) {
    if (ranks[i] < 0 || ranks[i] >= world) {
      throw file_error(files[i]->path, "is shard {}, but the checkpoint has {}; is it left from another save?",
                       ranks[i], counted(world, "shard"));
    }
    if (const auto [first, is_new] = by_rank.emplace(ranks[i], i); !is_new) {
      throw file_error(
          files[i]->path,
          "holds shard {} of {}, and so does {}; remove the copy, or name one checkpoint's files with a glob", ranks[i],
          what, files[first->second]->name);
    }
  }
  return by_rank;
}

Error missing_shards(const RankOrder& present, int64_t world, std::string_view what) {
  return input_error(
      "expected {} of {}, but found no file for {}; if it is spread over several nodes, run on them all or name all "
      "their folders",
      counted(world, "shard"), what, describe_missing(present, world));
}

std::vector<size_t> order_by_rank(const SourceFiles& files, const std::vector<int64_t>& ranks, int64_t world,
                                  std::string_view what) {
  const RankOrder by_rank = order_present_ranks(files, ranks, world, what);
  if (std::ssize(by_rank) < world) throw missing_shards(by_rank, world, what);
  std::vector<size_t> order;
  for (const auto& entry : by_rank) order.push_back(entry.second);
  return order;
}

}  // namespace reshard

#include "formats/xla_fsdp/shard_files.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "formats/format.hpp"
#include "model/value_walk.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/state_file.hpp"
#include "pytorch/tensor_tree.hpp"
#include "storage/path.hpp"

namespace reshard::xla_fsdp {
namespace {

ShardSplit split_file(const Value& root) {
  const Value& metadata = root.at("shard_metadata");
  Value common = Value::dict({{"shard_metadata", with_part(metadata, {"rank"}, 0)}});
  Value keys = Value::list();
  for (const auto& [key, value] : root.entries()) {
    keys.push_back(key);
    if ((key == "model" || key == "optimizer") && !value.is_none()) common.set(key, value);
  }
  return {common, Value::dict({{"rank", metadata.at("rank")},
                               {"world", metadata.at("world_size")},
                               {"model", common.has("model")},
                               {"optimizer", common.has("optimizer")},
                               {"keys", keys},
                               {"others", root.without({"model", "optimizer", "shard_metadata"})}})};
}

SourceFiles candidates_for_shards(Source& source, Parts parts) {
  SourceFiles files = source.files();
  const auto is_optimizer = [](const SourceFile* file) { return contains(base_name(file->name), "optim"); };
  std::erase_if(files,
                [&](const SourceFile* file) { return is_side_file(file->name) || file->name == state_file_name; });
  if (parts == Parts::model && !std::ranges::all_of(files, is_optimizer)) std::erase_if(files, is_optimizer);
  return files;
}

bool says_it_is_a_shard(const Window& bytes) { return torch_archive_mentions(bytes, "flatten_info"); }

/// Throws if another file is named like a shard but cannot be read, so that its damage is reported.
SourceFiles shards_among(Source& source, SourceFiles files) {
  SourceFiles shards = source.filter(files, says_it_is_a_shard);
  const std::set<const SourceFile*> found(shards.begin(), shards.end());
  std::erase_if(files, [&](const SourceFile* file) {
    return found.contains(file) || !matches_glob("*rank*[0-9]?of?[0-9]*.@(pt|pth|bin)", file->name);
  });
  static_cast<void>(source.probe(
      files, [](const SourceFile&, const Window& bytes) { return read_torch_archive(bytes).root.is_dict(); }));
  return shards;
}

std::shared_ptr<const ShardSet> set_of(Source& source, std::vector<ShardArchive>& all, const std::string& part) {
  std::vector<ShardArchive*> members;
  SourceFiles files;
  std::vector<int64_t> ranks;
  for (ShardArchive& archive : all) {
    if (archive.own.get(part) != true) continue;
    members.push_back(&archive);
    files.push_back(archive.file);
    ranks.push_back(blame(archive.file->path, [&] { return archive.own.at("rank").as_integer(); }));
  }
  if (members.empty()) return nullptr;
  std::vector<ShardArchive> ordered;
  const int64_t world = members.front()->own.at("world").as_integer();
  for (const size_t i : order_by_rank(files, ranks, world, "the " + part))
    ordered.push_back(std::exchange(*members[i], {}));
  return std::make_shared<const ShardSet>(source, std::move(ordered), split_file);
}

void check_one_world(const std::vector<ShardArchive>& archives) {
  const Value& world = archives.front().own.at("world");
  for (const ShardArchive& archive : archives) {
    if (archive.own.at("world") == world) continue;
    throw file_error(archive.file->path,
                     "is one of {} shards, but {} is one of {}; name one set with a glob such as '*of-{}*'",
                     describe(archive.own.at("world")), archives.front().file->name, describe(world), describe(world));
  }
}

}  // namespace

bool has_shard_files(Source& source, Parts parts) {
  SourceFiles files = candidates_for_shards(source, parts);
  if (files.empty()) return false;
  if (!source.filter({files.back()}, says_it_is_a_shard).empty()) return true;
  return found_or_damaged([&] { return !shards_among(source, files).empty(); });
}

ShardFiles open_shard_files(Source& source, Parts parts) {
  const SourceFiles files = shards_among(source, candidates_for_shards(source, parts));
  std::vector<ShardArchive> archives = read_shard_archives(source, files, split_file);
  check_one_world(archives);
  ShardFiles sets{set_of(source, archives, "model")};
  sets.optimizer = set_of(source, archives, "optimizer");
  if (sets.model && sets.model->common().has("optimizer")) {
    if (sets.optimizer) {
      throw file_error(sets.optimizer->file(0).path, "holds an optimizer, and so does {}; name one set with a glob",
                       sets.model->file(0).name);
    }
    sets.optimizer = sets.model;
  }
  if (!sets.model && !sets.optimizer)
    throw file_error(files.front()->path, "has 'shard_metadata', but no 'model' or 'optimizer'");
  if (sets.model && sets.optimizer) {
    const auto difference =
        first_difference(sets.optimizer->common().at("shard_metadata"), sets.model->common().at("shard_metadata"));
    if (difference) {
      throw file_error(sets.optimizer->file(0).path, "has other shard_metadata than {} ({}); is it from another run?",
                       sets.model->file(0).name, *difference);
    }
  }
  return sets;
}

bool can_hold(const Dims& shard_shape, int64_t world, const Sharded& sharded) {
  if (shard_shape.empty()) return false;
  const int64_t room = checked_multiply(shard_shape[0], world);
  if (shard_shape.size() == 1) return room >= count_of(sharded.shape);
  return shard_shape.size() == sharded.shape.size() && room >= sharded.shape[0] &&
         std::equal(shard_shape.begin() + 1, shard_shape.end(), sharded.shape.begin() + 1);
}

std::vector<Tensor> assemble(const ShardSet& files, const Value& shard, const Sharded& sharded,
                             const std::string& slot) {
  const View& first = files.view(0, shard);
  const std::string label = slot.empty() ? sharded.members.front().name : sharded.members.front().name + "." + slot;
  const auto world = static_cast<int64_t>(files.size());
  if (!can_hold(first.shape, world, sharded)) {
    throw file_error(files.file(0).path, "{} shards of shape {} cannot hold '{}' of shape {}", world,
                     to_string(first.shape), label, to_string(sharded.shape));
  }
  for (size_t rank = 1; rank < files.size(); ++rank) {
    const View& view = files.view(rank, shard);
    if (view.shape == first.shape && view.dtype == first.dtype) continue;
    throw file_error(files.file(rank).path,
                     "holds the shard of '{}' as {} {}, but {} holds it as {} {}; is it from another run?", label,
                     name_of(view.dtype), to_string(view.shape), files.file(0).name, name_of(first.dtype),
                     to_string(first.shape));
  }
  const bool by_rows = first.shape.size() > 1;
  const int64_t length = first.shape[0];
  std::vector<Tensor> tensors;
  Range member_range;
  for (const Sharded::Original& member : sharded.members) {
    Tensor& tensor = tensors.emplace_back(Tensor{member.name, slot, first.dtype, member.shape});
    member_range = {member_range.end, member_range.end + (by_rows ? member.shape[0] : tensor.count())};
    for (int64_t at = member_range.begin; at < member_range.end;) {
      const int64_t rank = at / length;
      const Range part = member_range.within({at, (rank + 1) * length});
      const View view =
          files.view(rank, shard).crop(Box::whole(first.shape).with(0, {at - rank * length, part.end - rank * length}));
      if (by_rows) {
        tensor.add(view, Box::whole(view.shape).with(0, part).origin);
      } else {
        tensor.add_flat(view, at - member_range.begin);
      }
      at = part.end;
    }
    tensor.finish();
  }
  for (int64_t rank = length == 0 ? 0 : divide_up(member_range.end, length); rank < world; ++rank)
    files.set_aside(rank, shard, Fate::padding);
  return tensors;
}

}  // namespace reshard::xla_fsdp

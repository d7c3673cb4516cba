#include <algorithm>

#include "base/text.hpp"
#include "family/config.hpp"
#include "family/rule_sets.hpp"
#include "formats/per_rank/per_rank.hpp"
#include "pytorch/joined_tree.hpp"
#include "pytorch/present_shards.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/trainer_tree.hpp"
#include "transform/rules/merge_ranks.hpp"

namespace reshard::per_rank {
namespace {

struct RankedFiles {
  SourceFiles files;
  std::vector<int64_t> ranks;
  int64_t world = 0;
};

/// The source's torch files, if their names differ in one number alone.
RankedFiles ranked_files(Source& source) {
  SourceFiles files = source.files();
  std::erase_if(files, [](const SourceFile* file) {
    return is_side_file(file->name) || !matches_glob("*.@(pt|pth|ckpt)", file->name);
  });
  if (files.size() == 1 && source.wrote(*files.front()) && source.manifest()->format == format.name)
    return {files, {0}, 1};
  if (files.size() < 2) return {};
  const auto [text, first] = take_numbers(files.front()->name);
  const Dims last = take_numbers(files.back()->name).second;
  const auto varying = static_cast<size_t>(std::ranges::mismatch(first, last).in1 - first.begin());
  std::vector<int64_t> ranks;
  for (const SourceFile* file : files) {
    auto [own_text, numbers] = take_numbers(file->name);
    if (own_text != text || varying >= numbers.size()) return {};
    ranks.push_back(std::exchange(numbers[varying], first[varying]));
    if (numbers != first) return {};
  }
  // The steps of a run are numbered too, but seldom from 0.
  if (first[varying] != 0 && !matches_glob("*@(rank|shard|tp)*", text)) return {};
  const bool names_world = matches_glob("*#?of?#*", text) && varying + 1 < first.size();
  return {files, ranks, names_world ? first[varying + 1] : std::ranges::max(ranks) + 1};
}

TreePlaces places_in(const Value& root, const ReadOptions& options, Notes& notes) {
  TreePlaces places = locate_parts(root, options, notes);
  if (!places.model) throw input_error("holds no model, only {}", describe(root));
  return places;
}

Checkpoint read_distributed(Source& source, const SourceFiles& files, const Value& first, const ReadOptions& options,
                            const PresentShards& present) {
  Checkpoint checkpoint{.shards = static_cast<int>(files.size())};
  const TreePlaces places = places_in(first, options, checkpoint.notes);
  bool is_strange = false;
  const auto split = [&](const Value& root) {
    ShardSplit parts{Value::dict(), Value::dict({{"state", Value::dict()}})};
    Value wanted = root;
    if (const Value* optimizer = places.optimizer ? find_at(root, *places.optimizer) : nullptr) {
      if (is_strange) wanted = with_part(root, *places.optimizer, with_only_steps(*optimizer));
      if (options.parts == Parts::model) wanted = without_part(root, *places.optimizer);
    }
    for (const auto& [key, value] : wanted.entries()) {
      const auto is_under = [&, &top = key](const std::optional<TreePath>& path) {
        return path && (path->empty() || path->front() == top);
      };
      const bool is_common = is_under(places.model) || is_under(places.optimizer) || has_distributed_tensors(value);
      (is_common ? parts.common : parts.own.get("state")).set(key, value);
    }
    return parts;
  };
  std::vector<ShardArchive> archives = read_shard_archives(source, files, split);
  is_strange = places.optimizer && !have_one_tree(archives);
  if (is_strange) archives = read_shard_archives(source, files, split);
  const ShardSet shards(source, std::move(archives), split);
  // Ranks outside the mesh, such as those of another pipeline stage, may have had other tensors.
  if (shards.archive(0).widest_mesh < present.world()) present.require_all();
  shards.take_state(checkpoint, "state");
  const TensorTree tree = join_shards(shards);
  take_tree({checkpoint, tree, source.catalog(), {}}, places, options);
  if (is_strange) checkpoint.main().optimizer().unsupported = ranks_differ_in_state;
  return checkpoint;
}

Checkpoint read_slices(Source& source, const SourceFiles& files, const Value& first, const ReadOptions& options) {
  std::vector<TorchArchive> archives = read_archives(source, files);
  std::vector<Checkpoint> ranks(files.size());
  for (size_t rank = 0; rank < files.size(); ++rank) {
    blame(files[rank]->path, [&] {
      TensorTree tree = tree_of(std::move(archives[rank]), source.catalog());
      if (tree.root.has(rules_key)) tree.root = tree.root.without({rules_key});
      take_tree({ranks[rank], tree, source.catalog(), {.is_final = first.has(rules_key)}},
                places_in(tree.root, options, ranks[rank].notes), options);
    });
  }
  Rules rules = family::rules_for(family::config_in(source), {first.get(rules_key), options.rules});
  const Value flat = Value::dict({{"match", "*flat_param"}, {"split", 0}});
  rules.add(Value::dict({{"version", 1}, {"rules", Value::list({flat})}}));
  Checkpoint checkpoint = merge_ranks(std::move(ranks), rules, options.parts, source.catalog());
  if (!source.wrote(*files.front()))
    checkpoint.notes.unchecked("bare slices record no whole shapes, so files after rank {} would not be missed",
                               files.size() - 1);
  return checkpoint;
}

Checkpoint read_ranks(Source& source, const ReadOptions& options, PresentShards& present) {
  const RankedFiles found = ranked_files(source);
  const SourceFiles files = present.in_order(found.files, found.ranks, found.world, "the checkpoint");
  const TorchArchive first = source.scan_one(*files.front(), [](const SourceFile&, const Window& bytes) {
    BatchMeter meter;
    return read_without_shard_lists(bytes, meter);
  });
  if (has_distributed_tensors(first.root)) return read_distributed(source, files, first.root, options, present);
  present.require_all();
  return read_slices(source, files, first.root, options);
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return found_or_damaged([&] { return !ranked_files(source).files.empty(); });
}

Checkpoint read(Source& source, const ReadOptions& options) {
  return PresentShards::read([&](PresentShards& present) { return read_ranks(source, options, present); });
}

const Format format{.name = "per-rank",
                    .summary = "one torch.save file per rank, with DTensors, ShardedTensors or bare slices",
                    .kind = Format::Kind::sharded,
                    .detect = detect,
                    .read = read,
                    .writer = {.lay_out = lay_out, .settings = settings},
                    .holds_slices = true,
                    .has_ranks_by_name = true};

}  // namespace reshard::per_rank

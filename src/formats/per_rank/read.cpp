#include <algorithm>

#include "base/text.hpp"
#include "family/config.hpp"
#include "family/rule_sets.hpp"
#include "formats/per_rank/file_sets.hpp"
#include "formats/per_rank/per_rank.hpp"
#include "pytorch/distributed_tensor.hpp"
#include "pytorch/present_shards.hpp"
#include "pytorch/rank_files.hpp"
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

/// That of the files, unless it has other numbers or leading zeros, which might not hold for the new ranks.
RankedName name_for_output(const std::string& first) {
  const size_t at = first.find_first_of("0123456789");
  const bool is_plain = matches_glob("*([!0-9/])0*([!0-9/])", first);
  return is_plain ? RankedName{first.substr(0, at), first.substr(at + 1)} : RankedName{"rank", ".pt"};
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
  const TorchArchive first = read_without_shard_lists(source, *files.front());
  if (has_distributed_tensors(first.root))
    return read_one_set(source, files, first, name_for_output(files.front()->name), options, present);
  present.require_all();
  return read_slices(source, files, first.root, options);
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return found_or_damaged([&] { return !ranked_files(source).files.empty() || !sets_in(source).empty(); });
}

Checkpoint read(Source& source, const ReadOptions& options) {
  if (ranked_files(source).files.empty()) return read_sets(source, sets_in(source), options);
  return PresentShards::read([&](PresentShards& present) { return read_ranks(source, options, present); });
}

const Format format{.name = "per-rank",
                    .summary = "one torch.save file per rank, with DTensors, ShardedTensors or bare slices",
                    .kind = Format::Kind::sharded,
                    .detect = detect,
                    .read = read,
                    .facts_of = [](const Value& /*native*/) { return NativeFacts{.is_hashed = false}; },
                    .writer = {.lay_out = lay_out, .settings = settings},
                    .holds_slices = true,
                    .has_ranks_by_name = true};

}  // namespace reshard::per_rank

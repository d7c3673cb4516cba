#include "formats/shared/zero/files.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"
#include "formats/shared/zero/tag_folder.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/tensor_tree.hpp"
#include "storage/path.hpp"

namespace reshard::zero {
namespace {

constexpr const char* model_glob = "?(zero_pp_rank_+([0-9])_)mp_rank_+([0-9])_model_states.pt";
constexpr const char* optimizer_glob = "?(bf16_)zero_pp_rank_+([0-9])_mp_rank_+([0-9])?(_)optim_states.pt";

constexpr std::array common_keys{"module",       "buffer_names",        "optimizer",
                                 "param_shapes", "frozen_param_shapes", "frozen_param_fragments",
                                 "dp_world_size"};
constexpr std::array fixed_keys{
    "shared_params",    "sparse_tensor_module_names",     "csr_tensor_module_names",   "mp_world_size", "num_experts",
    "ds_autoep_layers", "checkpoint_parallel_dimensions", "universal_checkpoint_info", "ds_config",     "ds_version"};

SourceFiles matching(SourceFiles files, const char* glob) {
  std::erase_if(files, [&](const SourceFile* file) { return !matches_glob(glob, base_name(file->name)); });
  return files;
}

SourceFiles in_rank_order(const SourceFiles& files, int64_t world, std::string_view what) {
  std::vector<int64_t> ranks;
  for (const SourceFile* file : files) {
    const std::vector<std::string> words = split(base_name(file->name), '_');
    const auto pp = std::ranges::find(words, "pp");
    ranks.push_back(pp == words.end() ? 0 : parse_count(pp[2]).value_or(-1));
  }
  SourceFiles ordered;
  for (const size_t i : order_by_rank(files, ranks, world, what)) ordered.push_back(files[i]);
  return ordered;
}

ShardSplit split_model_file(const Value& root) {
  Value common = Value::dict({{"module", root.at("module")}});
  Value fixed = Value::dict();
  Value state = Value::dict();
  for (const auto& [key, value] : root.entries()) {
    const auto is_key = [&wanted = key](const char* name) { return wanted == name; };
    const bool is_fixed = std::ranges::any_of(fixed_keys, is_key);
    fixed.set(key, is_fixed ? value : Value());
    if (!is_fixed) (std::ranges::any_of(common_keys, is_key) ? common : state).set(key, value);
  }
  return {common, Value::dict({{"fixed", fixed}, {"state", state}})};
}

ShardSplit split_optimizer_file(const Value& root) {
  Value wrapper = root.at("optimizer_state_dict").shallow_copy();
  if (wrapper.has("ds_zero_partition_groups"))
    throw input_error("was trained with DeepSpeed's AutoEP, which reshard does not read");
  const Value mappings = wrapper.get("param_slice_mappings");
  for (const char* key : {"param_slice_mappings", "group_paddings"}) {
    if (wrapper.has(key)) wrapper.set(key, Value());
  }
  return {with_part(root, {"optimizer_state_dict"}, wrapper), mappings};
}

/// The same, with no more of the inner optimizer than what tells its step and its groups.
ShardSplit split_without_state(const Value& root) {
  ShardSplit split = split_optimizer_file(root);
  Value wrapper = split.common.at("optimizer_state_dict");
  const char* key = wrapper.has("base_optimizer_state") ? "base_optimizer_state" : "optimizer_state_dict";
  const Value inner = wrapper.get(key);
  if (!inner.get("state").is_dict()) return split;
  wrapper.set(key, with_only_steps(inner));
  wrapper.set(has_strange_state_key, true);
  return split;
}

/// Not all files record their rank. But no two ranks have the same weights, so a copy shows in the checksums.
void refuse_copies(const ShardSet& shards) {
  std::map<std::vector<uint32_t>, size_t> seen;
  for (size_t rank = 0; rank < shards.size(); ++rank) {
    std::vector<uint32_t> crcs;
    int64_t longest = 0;
    for (const View& view : shards.archive(rank).stored.views) {
      crcs.push_back(shards.catalog().records[view.record].crc);
      if (crcs.back() != 0) longest = std::max(longest, view.count());
    }
    if (constexpr int64_t more_than_padding = 64; longest < more_than_padding) continue;
    if (const auto [first, is_new] = seen.emplace(crcs, rank); !is_new) {
      throw file_error(shards.file(rank).path, "has the same content as {}; restore this rank's own file",
                       shards.file(first->second).name);
    }
  }
}

}  // namespace

bool has_files(Source& source, const std::string& folder) {
  return !matching(source.files(folder), model_glob).empty() || !matching(source.files(folder), optimizer_glob).empty();
}

std::vector<SourceFiles> by_model_parallel_rank(const SourceFiles& files) {
  std::map<int64_t, SourceFiles> by_rank;
  for (const char* glob : {model_glob, optimizer_glob}) {
    for (const SourceFile* file : matching(files, glob)) {
      const std::string rest = file->name.substr(file->name.rfind("mp_rank_") + 8);
      by_rank[parse_count(rest.substr(0, rest.find_first_not_of("0123456789"))).value_or(-1)].push_back(file);
    }
  }
  std::vector<SourceFiles> ranks;
  for (auto& [rank, own] : by_rank) {
    if (rank != std::ssize(ranks))
      throw input_error("has files of mp_rank_{:02}, but none of mp_rank_{:02}; name the folders of all nodes", rank,
                        ranks.size());
    ranks.push_back(std::move(own));
  }
  if (ranks.empty()) ranks.emplace_back();
  return ranks;
}

ShardSet open_model_files(Source& source, const SourceFiles& files) {
  SourceFiles found = matching(files, model_glob);
  if (found.empty())
    throw input_error(
        "has DeepSpeed's optimizer files, but no *_model_states.pt; restore it, or add the folder of the first node");
  // Each node may have been given a copy of the one model file.
  if (std::ranges::all_of(found, [](const SourceFile* file) { return base_name(file->name).starts_with("mp_"); })) {
    return {source, read_shard_archives(source, {found.front()}, split_model_file), split_model_file};
  }
  const Value world = source.scan_one(*found.front(), [](const SourceFile&, const Window& bytes) {
    return read_torch_archive(bytes).root.at("dp_world_size");
  });
  return {source, read_shard_archives(source, in_rank_order(found, world.as_integer(), "the model"), split_model_file),
          split_model_file};
}

std::optional<ShardSet> open_optimizer_files(Source& source, const SourceFiles& files, int64_t world,
                                             bool has_experts) {
  const SourceFiles found = matching(files, optimizer_glob);
  if (found.empty()) return std::nullopt;
  const SourceFiles ordered = in_rank_order(found, world, "the optimizer");
  std::vector<ShardArchive> archives = read_shard_archives(source, ordered, split_optimizer_file);
  const bool are_alike = have_one_tree(archives);
  if (!are_alike) archives = read_shard_archives(source, ordered, split_without_state);
  ShardSet shards(source, std::move(archives), are_alike ? split_optimizer_file : split_without_state);
  const Value counts = shards.common().at("optimizer_state_dict").get("partition_count");
  for (const Value& count : counts.is_sequence() ? counts.items() : std::vector{counts}) {
    if (count != world && !has_experts)
      throw file_error(shards.file(0).path,
                       "is cut for {} ranks, but the model was saved by {}; reshard does not read MiCS",
                       describe(count), world);
  }
  refuse_copies(shards);
  return shards;
}

std::string model_file_name(std::optional<int> rank) {
  return (rank ? fmt::format("zero_pp_rank_{}_", *rank) : "") + "mp_rank_00_model_states.pt";
}

std::string optimizer_file_name(std::string_view prefix, int rank) {
  return fmt::format("{}zero_pp_rank_{}_mp_rank_00_optim_states.pt", prefix, rank);
}

}  // namespace reshard::zero

#include <algorithm>

#include "formats/olmo/olmo.hpp"
#include "formats/olmo/trainer.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/joined_tree.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/sharded_tensor_writer.hpp"
#include "pytorch/state_dict_reader.hpp"

namespace reshard::olmo {
namespace {

RankedName file_name() { return {"rank", ".pt"}; }

ShardSplit split(const Value& root) {
  if (!root.has("model") || !root.has("optim"))
    throw input_error("expected OLMo's keys 'model' and 'optim', found {}", describe(root));
  return {Value::dict({{"model", root.at("model")}, {"optim", root.at("optim")}}),
          Value::dict({{"state", root.without({"model", "optim"})}})};
}

/// Training scripts use the same file names and keys, also for bare slices. A first file that cannot be read is an
/// error for any of them.
bool is_olmo(Source& source, const SourceFile& file) {
  const bool is_marked =
      source.wrote(file) ? source.manifest()->format == "olmo-legacy" : source.find("config.yaml") != nullptr;
  const auto has_olmos_tree = [&](const Window& bytes) {
    BatchMeter meter;
    const TorchArchive archive = read_without_shard_lists(bytes, meter);
    const Value& root = archive.root;
    return root.has("model") && root.has("optim") && (is_marked || root.has("checkpoints")) &&
           has_distributed_tensors(archive.root);
  };
  return !source.filter({&file}, has_olmos_tree).empty();
}

std::vector<ShardArchive> read_all_ranks(Source& source, PresentShards& present) {
  const SourceFiles files = files_named(source, file_name());
  std::vector<int64_t> ranks;
  for (const SourceFile* file : files) ranks.push_back(*file_name().rank_in(file->name));
  std::vector<ShardArchive> shards = read_shard_archives(source, files, split);
  const auto world_of = [](const ShardArchive& shard) {
    return shard.saved_by ? Value(shard.saved_by->world) : shard.own.at("state").get("world_size");
  };
  const Value first = world_of(shards.front());
  const int64_t world = first.is_integer() ? first.as_integer() : std::ranges::max(ranks) + 1;
  std::ignore = present.in_order(files, ranks, world, "rankN.pt");
  for (size_t i = 0; i < shards.size(); ++i) {
    const ShardArchive& shard = shards[i];
    if (shard.saved_by && shard.saved_by->rank != ranks[i])
      throw file_error(shard.file->path, "was saved by rank {}, not {}; restore the right file", shard.saved_by->rank,
                       ranks[i]);
    if (const Value recorded = world_of(shard); recorded.is_integer() && recorded != world) {
      throw file_error(shard.file->path, "is one of {} shards, but {} is one of {}; is it from another run?",
                       recorded.as_integer(), shards[0].file->name, world);
    }
  }
  std::ranges::sort(shards, {}, [](const ShardArchive& shard) { return file_name().rank_in(shard.file->name); });
  return shards;
}

Checkpoint read_ranks(Source& source, const ReadOptions& options, PresentShards& present) {
  const ShardSet shards(source, read_all_ranks(source, present), split);
  Checkpoint checkpoint{.shards = static_cast<int>(shards.size())};
  shards.take_state(checkpoint, "state");
  const TensorTree tree = join_shards(shards);
  const StateDictReader reader{checkpoint, tree, source.catalog(), {}};
  reader.take_model(tree.root.at("model"));
  if (options.parts != Parts::model) reader.take_optimizer(tree.root.at("optim"), options);
  take_config(source, checkpoint);
  return checkpoint;
}

bool detect_legacy(Source& source, const ReadOptions& /*options*/) {
  const SourceFiles files = files_named(source, file_name());
  return !files.empty() && found_or_damaged([&] { return is_olmo(source, *files.front()); });
}

Checkpoint read_legacy(Source& source, const ReadOptions& options) {
  return PresentShards::read([&](PresentShards& present) { return read_ranks(source, options, present); });
}

Layout lay_out_legacy(const Checkpoint& checkpoint, const Target& target) {
  check_is_loadable(checkpoint);
  Layout layout{.claims = {file_name().glob()}, .shards = target.shards};
  Value state = trainer_state(checkpoint, layout.notes);
  if (state.has("global_step")) state.set("world_size", target.shards);
  const bool keeps_rng = checkpoint.state.get("world_size") == target.shards;
  if (keeps_rng && target.shards == 1 && checkpoint.state.has("rng")) state.set("rng", checkpoint.state.at("rng"));
  if (!keeps_rng && state_of_shard(checkpoint, 0).has("rng"))
    layout.notes.dropped("'rng', which OLMo restores only at the size that saved it");
  if (!keeps_rng && !checkpoint.shard_state.empty())
    note_dropped_entries(layout.notes, "state of single shards", checkpoint.shard_state.front().without({"rng"}));
  if (checkpoint.format != "olmo-legacy")
    layout.notes.remark("start OLMo with --load_path_sharded_checkpointer=torch_legacy to load this layout");

  std::vector<const Tensor*> tensors = pointers_to(checkpoint.main().tensors);
  std::ranges::copy(pointers_to(checkpoint.main().optimizer().tensors), std::back_inserter(tensors));
  const auto sharded = std::make_shared<const ShardedTensorWriter>(tensors, target.shards);
  for (int rank = 0; rank < target.shards; ++rank) {
    const auto describe = [=, &checkpoint, &catalog = target.catalog] {
      TorchWriter archive(&sharded->preamble());
      const StateDictWriter writer{checkpoint, catalog, [&](const Tensor& tensor) {
                                     return checkpoint.is_attached(tensor) ? archive.add(tensor)
                                                                           : sharded->add(archive, tensor, rank);
                                   }};
      Value root = Value::dict({{"model", writer.model()}, {"optim", optimizer_state(writer)}});
      const bool has_own = keeps_rng && rank < std::ssize(checkpoint.shard_state);
      for (const Value& part :
           {writer.attached(state), writer.attached(has_own ? checkpoint.shard_state[rank] : Value::dict())}) {
        for (const auto& [key, value] : part.entries()) root.set(key, value);
      }
      return archive.write(root);
    };
    layout.files.push_back({file_name().of(rank), describe, rank});
  }
  return layout;
}

}  // namespace

const Format legacy_format{.name = "olmo-legacy",
                           .summary = "OLMo's torch_legacy shards",
                           .kind = Format::Kind::sharded,
                           .detect = detect_legacy,
                           .read = read_legacy,
                           .writer = {.lay_out = lay_out_legacy}};

}  // namespace reshard::olmo

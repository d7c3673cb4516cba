#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "formats/composer/composer.hpp"
#include "formats/shared/dcp/folders.hpp"
#include "model/value_walk.hpp"
#include "pytorch/joined_tree.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/trainer_tree.hpp"
#include "storage/path.hpp"

namespace reshard::composer {
namespace {

constexpr const char* usual_names = "@(ep+([0-9])-ba+([0-9])*|@(it|ep)+([0-9]).@(pt|tar|tgz)*)";

bool is_composer_tree(const Value& root) {
  const Value state = root.get("state");
  return state.has("timestamp") || state.has("timer") ||
         (state.has("model") && root.without({"state", "rng", "seed"}).empty());
}

/// The files that would make up the checkpoint, if it is Composer's. Early versions save into RUN/rank_N/FOLDER/.
SourceFiles candidates_of(Source& source) {
  SourceFiles files = source.files();
  std::erase_if(files,
                [](const SourceFile* file) { return is_side_file(file->name) || file->name.ends_with(manifest_name); });
  if (!source.is_folder()) return files;
  SourceFiles named = files;
  for (const std::string& rank : source.folders()) {
    if (!matches_glob("rank_+([0-9])", rank)) continue;
    for (const std::string& folder : source.folders(rank))
      std::ranges::copy(source.files(folder), std::back_inserter(named));
  }
  std::erase_if(named, [](const SourceFile* file) { return !matches_glob(usual_names, base_name(file->name)); });
  std::set<std::string> steps;
  for (const SourceFile* file : named)
    steps.insert(base_name(file->name).substr(0, base_name(file->name).find("-rank")));
  if (steps.size() > 1) {
    throw input_error("holds several steps ({}) and no 'latest' link; name the files of one, with {{rank}} if need be",
                      list_some(std::vector(steps.begin(), steps.end())));
  }
  return named.empty() && files.size() == 1 ? files : named;
}

TorchArchive read_alone(Source& source, const SourceFile& file) {
  return source
      .probe({&file},
             [](const SourceFile&, const Window& bytes) {
               BatchMeter meter;
               return read_without_shard_lists(bytes, meter);
             })
      .front();
}

TreePlaces places_in(const Value& root, const ReadOptions& options, Notes& notes) {
  TreePlaces places = locate_parts(root, options, notes);
  if (!places.model && !places.optimizer)
    throw input_error("holds no model; with DeepSpeed, name the archives of all ranks by {{rank}}");
  return places;
}

/// Every rank's file has the whole tree. All but the sharded tensors is taken from the first.
void join_ranks(Source& source, const SourceFiles& files, const TreePlaces& places, TensorTree& tree, Notes& notes) {
  const auto split = [&](const Value& root) {
    const auto part = [&](const std::optional<TreePath>& path) {
      return path && find_at(root, *path) != nullptr ? *find_at(root, *path) : Value();
    };
    const Value batch = root.get("state").get("timestamp").get("Timestamp").get("batch");
    Value others = Value::dict();
    const Value rest = without_part(without_part(root, places.model.value_or(TreePath{"rng"})),
                                    places.optimizer.value_or(TreePath{"rng"}));
    for (const auto& [view, path] : paths_of_tensors(rest.without({"rng"}))) others.set(path, Value::tensor(view));
    return ShardSplit{
        Value::dict({{"model", part(places.model)}, {"optimizer", part(places.optimizer)}, {"batch", batch}}), others};
  };
  const ShardSet shards(source, read_shard_archives(source, files, split), split);
  std::set<std::string> differing;
  for (size_t rank = 1; rank < shards.size(); ++rank) {
    for (const auto& [path, tensor] : shards.own(rank).entries()) {
      const auto of_rank = [&, &key = path](size_t one) {
        return Tensor::of("", shards.archive(one).stored.views.at(shards.own(one).at(key).as_tensor()));
      };
      // The ledger refuses a tensor that rank 0 lacks.
      if (!shards.own(0).has(path) ||
          have_equal_content(of_rank(0).pieces, of_rank(rank).pieces, source.catalog()) == true)
        continue;
      set_aside(of_rank(rank), Fate::dropped, source.catalog());
      differing.insert(path.as_text());
    }
  }
  if (!differing.empty())
    notes.dropped("all but the first rank's values of {}, which differ between the ranks",
                  list_some(std::vector(differing.begin(), differing.end())));
  const TensorTree joined = join_shards(shards);
  const Value parts = rewrite(joined.root, [&](const Value& part) {
    return part.is_tensor() ? std::optional(tree.add(joined.tensors[part.as_tensor()])) : std::nullopt;
  });
  if (places.model) tree.root = with_part(tree.root, *places.model, parts.at("model"));
  if (places.optimizer) tree.root = with_part(tree.root, *places.optimizer, parts.at("optimizer"));
}

Checkpoint read_torch_files(Source& source, const SourceFiles& files, TorchArchive first, const ReadOptions& options) {
  Checkpoint checkpoint{.shards = static_cast<int>(files.size())};
  const bool is_sharded = files.size() > 1 || has_distributed_tensors(first.root);
  TensorTree tree = tree_of(std::move(first), source.catalog());
  const TreePlaces places = places_in(tree.root, options, checkpoint.notes);
  if (is_sharded) join_ranks(source, files, places, tree, checkpoint.notes);
  const Value& state = tree.root.at("state");
  const bool has_ddp_prefix = state.get("_is_model_ddp_wrapped") == true || state.get("is_model_ddp") == true;
  const Value arrangement =
      take_tree({checkpoint, tree, source.catalog(), {.prefix = has_ddp_prefix ? "module." : ""}}, places, options);
  checkpoint.native = Value::dict({{"layout", is_sharded ? "sharded" : "mono"}, {"tree", arrangement}});
  return checkpoint;
}

Checkpoint read_deepspeed(Source& source, const SourceFiles& members, const SourceFile* states,
                          const ReadOptions& options) {
  if (states == nullptr)
    throw input_error(
        "lacks rank 0's archive, which has composer_states.pt; name the archives of all ranks by {{rank}}");
  Checkpoint checkpoint = zero::read_files(source, members, "", options);
  const TensorTree tree = read_tree(source, *states);
  const Value own = tree.attach_to(checkpoint, tree.root);
  for (const auto& [key, value] : own.entries()) checkpoint.state.set(key, value);
  checkpoint.native =
      Value::dict({{"layout", "deepspeed"}, {"deepspeed", checkpoint.native}, {"states_file", states->name}});
  return checkpoint;
}

bool is_states_file(const SourceFile* member) {
  return member->name == "composer_states.pt" || member->name == "mosaic_states.pt";
}

bool is_of_deepspeed(const SourceFile* member) { return member->is_inside && member->name.starts_with("deepspeed/"); }

/// The files themselves, or what their archives hold of Composer's own.
SourceFiles torch_files_among(SourceFiles members) {
  if (std::ranges::any_of(members, is_states_file)) std::erase_if(members, std::not_fn(is_states_file));
  return members;
}

bool has_composers_files(Source& source) {
  const SourceFiles members = source.contents(candidates_of(source));
  if (std::ranges::any_of(members, is_of_deepspeed)) return true;
  const SourceFiles own = torch_files_among(members);
  if (own.empty() || !looks_like_torch_archive(source.heads({own.front()}).front())) return false;
  return is_composer_tree(read_alone(source, *own.front()).root);
}

bool has_composers_items(Source& source) {
  const SourceFile* metadata = source.find(std::string(dcp::metadata_name));
  const auto mentions_model = [](const Window& bytes) {
    const std::string pickle = bytes.read_all();
    return contains(pickle, "state.model.") &&
           (contains(pickle, "state.timestamp") || contains(pickle, "composer_env_info") ||
            contains(pickle, "state.metadata"));
  };
  return metadata != nullptr && !source.filter({metadata}, mentions_model).empty();
}

Checkpoint read_files(Source& source, const ReadOptions& options) {
  const SourceFiles files = candidates_of(source);
  const SourceFiles members = source.contents(files);
  const SourceFiles own = torch_files_among(members);
  Checkpoint checkpoint =
      std::ranges::any_of(members, is_of_deepspeed)
          ? read_deepspeed(source, members, is_states_file(own.front()) ? own.front() : nullptr, options)
          : read_torch_files(source, own, read_alone(source, *own.at(0)), options);
  for (const SourceFile* file : files) source.use(*file);
  return checkpoint;
}

Checkpoint read_dcp(Source& source, const ReadOptions& options) {
  Checkpoint checkpoint = dcp::read_folders(source, {""}, options);
  const Value folder = checkpoint.native.at("folders").item(0);
  checkpoint.native =
      Value::dict({{"layout", "dcp"}, {"tree", folder.at("tree")}, {"whole_items", folder.at("whole_items")}});
  return checkpoint;
}

NativeFacts facts_of(const Value& native) {
  return {.wrapper_prefix = native.has("hf_prefix") ? native.at("hf_prefix").as_text() : ""};
}

/// From version 0.5 on, `rng` is a list by rank.
void take_rng(Checkpoint& checkpoint) {
  const Value rng = checkpoint.state.get("rng");
  const Value world = checkpoint.state.get("state").get("metadata").get("world_size");
  const Value by_rank = rng.is_sequence() ? rng : rng.get("python");
  if (checkpoint.native.at("layout") != "deepspeed" && world.is_integer()) {
    checkpoint.shards = static_cast<int>(std::clamp<int64_t>(world.as_integer(), 1, INT32_MAX));
  } else if (checkpoint.native.at("layout") != "deepspeed" && by_rank.is_sequence()) {
    checkpoint.shards = std::max(checkpoint.shards, static_cast<int>(by_rank.items().size()));
  }
  if (!rng.is_sequence()) return;
  checkpoint.state = checkpoint.state.without({"rng"});
  for (size_t rank = 0; rank < rng.items().size(); ++rank) {
    if (rank == checkpoint.shard_state.size()) checkpoint.shard_state.push_back(Value::dict());
    checkpoint.shard_state[rank].set("rng", rng.item(rank));
  }
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return dcp::is_in(source, "") ? has_composers_items(source)
                                : found_or_damaged([&] { return has_composers_files(source); });
}

Checkpoint read(Source& source, const ReadOptions& options) {
  Checkpoint checkpoint = dcp::is_in(source, "") ? read_dcp(source, options) : read_files(source, options);
  checkpoint.native.set("format", format_name);
  checkpoint.native.set("version", native_version);
  take_rng(checkpoint);
  take_embedded_files(checkpoint, source.catalog());
  return checkpoint;
}

const Format format{.name = format_name,
                    .summary = "MosaicML Composer: one file, DCP, or archives with DeepSpeed",
                    .kind = Format::Kind::sharded,
                    .detect = detect,
                    .read = read,
                    .facts_of = facts_of,
                    .writer = {.lay_out = lay_out, .settings = settings, .run_pointers = run_pointers}};

}  // namespace reshard::composer

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "family/family.hpp"
#include "formats/megatron/flat_buffers.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/megatron/saved.hpp"
#include "storage/path.hpp"

namespace reshard::megatron {
namespace {

struct RankFile {
  const SourceFile* file;
  TensorTree tree;
  std::vector<RankSlice> slices;
};

std::vector<Value> chunks_in(const Value& root) {
  std::vector<Value> chunks;
  while (const Value* chunk = root.find(fmt::format("model{}", chunks.size()))) chunks.push_back(*chunk);
  if (chunks.empty()) chunks.push_back(root.at("model"));
  if (chunks.front().has("language_model"))
    throw input_error(
        "holds one of Megatron's models from before megatron-core, which reshard does not read; Megatron's own "
        "tools/checkpoint/convert.py makes a core model of it");
  return chunks;
}

int64_t layers_in(const Value& state_dict) {
  int64_t layers = 0;
  for (const auto& entry : state_dict.entries()) {
    if (const Name name = Name::parse(entry.first.as_text()); name.is_of_decoder())
      layers = std::max(layers, name.layer.value_or(0) + 1);
  }
  return layers;
}

const SourceFile* rank_file(Source& source, const std::string& rank_folder, std::string_view name) {
  const std::string path = join_path(rank_folder, name);
  const SourceFiles files = source.files(rank_folder);
  const auto found = std::ranges::find(files, path, &SourceFile::name);
  if (found != files.end()) return *found;
  throw input_error("lacks '{}'; restore it, or name the folders of all nodes{}", path,
                    name == flat_file_name ? "; --only model reads the weights without it" : "");
}

class LegacyReader {
 public:
  LegacyReader(Source& source, std::string folder, const std::vector<std::string>& rank_folders,
               const TensorTree& first)
      : source_(source), folder_(std::move(folder)), saved_(first, first.root, "legacy", {}), grid_(saved_.args) {
    if (saved_.args.all.empty()) throw input_error("has no args, which tell how the model is split");
    if (grid_.etp != grid_.tp) {
      throw input_error(
          "has an {} of {} and a tensor-parallel size of {}; where the two differ, reshard reads only torch_dist",
          etp_key, grid_.etp, grid_.tp);
    }
    SourceFiles files;
    std::set<std::string> strays(rank_folders.begin(), rank_folders.end());
    for (int i = 0; i < grid_.size(); ++i) {
      files.push_back(rank_file(source, folder_of(i), rank_file_name));
      strays.erase(folder_of(i));
    }
    for (const std::string& stray : strays) {
      if (!source.files(stray).empty())
        throw input_error("has '{}', but was saved with tp {}, pp {} and ep {}; is it left from another save?", stray,
                          grid_.tp, grid_.pp, grid_.ep);
    }
    std::vector<TorchArchive> archives = read_archives(source, files);
    for (size_t i = 0; i < files.size(); ++i)
      ranks_.push_back({files[i], tree_of(std::move(archives[i]), source.catalog())});
  }

  Saved read(const ReadOptions& options) {
    for_each_rank([&](Rank, RankFile& own) {
      check_belongs(own);
      set_steps_aside(own.tree, own.tree.root.get("optimizer"), source_.catalog());
      set_aside(own.tree.root.get("rerun_state_machine"), own.tree.tensors, Fate::dropped, source_.catalog());
    });
    count_layers();
    for_each_rank([&](Rank rank, RankFile& own) { take_slices(rank, own); });
    refuse_copies();
    std::vector<const Tensor*> weights;
    for (const RankFile& own : ranks_) {
      for (const RankSlice& slice : own.slices) weights.push_back(&slice.weight);
    }
    const Scheme scheme(saved_.args, weights, options.rules);
    compare_order(scheme);
    if (!ranks_.front().tree.root.get("optimizer").is_none()) {
      std::vector<std::vector<RankSlice>> weights_alone;
      for (const RankFile& own : ranks_) weights_alone.push_back(own.slices);
      const bool is_read = saved_.read_for_optimizer(options, [&] { take_optimizer(); });
      for (size_t i = 0; !is_read && i < ranks_.size(); ++i) ranks_[i].slices = std::move(weights_alone[i]);
    }
    take_rng();
    for (int stage = 0; stage < grid_.pp; ++stage) {
      for (int ep = 0; ep < grid_.ep; ++ep) join(stage, ep, scheme);
    }
    return std::move(saved_);
  }

 private:
  [[nodiscard]] std::string folder_of(int index) const {
    return join_path(folder_, grid_.folder_of(grid_.rank_at(index)));
  }

  void for_each_rank(const std::function<void(Rank, RankFile&)>& work) {
    for (int i = 0; i < grid_.size(); ++i) blame(ranks_[i].file->path, [&] { work(grid_.rank_at(i), ranks_[i]); });
  }

  void check_belongs(const RankFile& own) const {
    const Value& first = ranks_.front().tree.root;
    const Value args = own.tree.root.at("args");
    if (own.tree.root.get("iteration") != first.get("iteration")) {
      throw input_error("is of iteration {}, but {} is of iteration {}; is it from another save?",
                        describe(own.tree.root.get("iteration")), ranks_.front().file->name,
                        describe(first.get("iteration")));
    }
    if (Grid(Args{args.is_object() ? args.as_object().attributes() : args}) != grid_ ||
        chunks_in(own.tree.root).size() != chunks_in(first).size())
      throw input_error("was saved with other parallel sizes than {}; is it from another run?",
                        ranks_.front().file->name);
  }

  void count_layers() {
    const size_t chunks = chunks_in(ranks_.front().tree.root).size();
    for (size_t i = 0; i < chunks * grid_.pp; ++i) {
      const RankFile& own = ranks_[grid_.index_of({.stage = static_cast<int>(i % grid_.pp)})];
      first_layers_.push_back(first_layers_.back() +
                              blame(own.file->path, [&] { return layers_in(chunks_in(own.tree.root)[i / grid_.pp]); }));
    }
    if (const int64_t layers = saved_.args.count("num_layers"); layers != first_layers_.back())
      throw input_error("should have {}, but its stages have {}; is a file from another run?", counted(layers, "layer"),
                        first_layers_.back());
  }

  /// The files know better than `args` how the job has named things.
  void note_form(const std::string& key, const Name& name) {
    if (name.rest.ends_with(".layer_norm_weight")) saved_.args.all.set("transformer_impl", "transformer_engine");
    const char* local_norm =
        saved_.args.is_set("multi_latent_attention") ? "self_attention.kv_layernorm.weight" : "input_layernorm.weight";
    if (name.rest == local_norm) saved_.args.all.set("transformer_impl", "local");
    if (const bool is_grouped = !contains(key, ".local_experts.");
        name.expert && is_grouped != saved_.args.has_grouped_experts())
      saved_.args.all.set("moe_grouped_gemm", is_grouped);
    if (!name.expert && name.rest.starts_with("mlp.experts.") && !is_extra_state(key))
      throw input_error("packs its experts into '{}', which reshard reads only from torch_dist", key);
  }

  void take_slices(Rank rank, RankFile& own) {
    const int64_t local_experts = saved_.args.count("num_experts", 1) / grid_.ep;
    const bool is_tied = saved_.args.get(untie_key) == false;
    const bool shares = (is_tied || family::is_set(saved_.args.get("mtp_num_layers"))) && grid_.pp > 1;
    const std::vector<Value> chunks = chunks_in(own.tree.root);
    for (int chunk = 0; chunk < std::ssize(chunks); ++chunk) {
      for (const auto& [key, value] : chunks[chunk].entries()) {
        Name name = Name::parse(key.as_text());
        note_form(key.as_text(), name);
        if (name.expert >= local_experts)
          throw input_error("has {}, but should have {} in a layer", describe(key), counted(local_experts, "expert"));
        if (name.layer && !name.is_of_mtp()) *name.layer += first_layers_[chunk * grid_.pp + rank.stage];
        if (name.expert) *name.expert += rank.ep * local_experts;
        const std::string whole = with_local_norms(name.text());
        if (value.is_tensor() && !is_extra_state(whole)) {
          RankSlice& slice =
              own.slices.emplace_back(RankSlice{key.as_text(), chunk, own.tree.tensors.at(value.as_tensor())});
          slice.weight.name = whole;
          slice.is_expert = name.expert.has_value();
          slice.is_shared = shares && (whole == embedding_name || (is_tied && whole == output_name));
        } else if (!name.expert && name.rest.starts_with("mlp.experts.")) {
          drop_extra_state(value, own, "grouped experts");
        } else if (rank.tp == 0 && (name.expert || rank.ep == 0)) {
          saved_.checkpoint.main().extras.set(whole, own.tree.attach_to(saved_.checkpoint, value));
        } else {
          drop_extra_state(value, own, "all ranks but the first of each stage");
        }
      }
    }
  }

  /// Without FP8 it is empty, as a rule.
  void drop_extra_state(const Value& value, const RankFile& own, std::string_view whose) {
    set_aside(value, own.tree.tensors, Fate::dropped, source_.catalog());
    const auto has_values = [&](const auto& entry) { return own.tree.tensors.at(entry.first).count() != 0; };
    if (!saved_.args.get("fp8").is_none()) {
      saved_.checkpoint.notes.dropped("the FP8 scales of {}", whose);
    } else if (std::ranges::any_of(paths_of_tensors(value), has_values)) {
      saved_.checkpoint.notes.dropped("the '_extra_state' of {}", whose);
    }
  }

  /// The files do not record their rank. But no two ranks of a stage have the same weights.
  void refuse_copies() {
    std::map<std::pair<int, std::vector<uint32_t>>, const SourceFile*> seen;
    for_each_rank([&](Rank rank, RankFile& own) {
      std::vector<uint32_t> crcs;
      bool is_telling = false;
      for (const RankSlice& slice : own.slices) {
        if (slice.weight.pieces.empty()) continue;
        crcs.push_back(source_.catalog().records[slice.weight.pieces.front().record].crc);
        is_telling = is_telling || (crcs.back() != 0 && rank.ep == 0 && slice.weight.name.starts_with(layers_prefix));
      }
      if (!is_telling) return;
      if (const auto [first, is_new] = seen.try_emplace({rank.stage, crcs}, own.file); !is_new)
        throw input_error("has the same weights as {}; restore this rank's own file", first->second->name);
    });
  }

  void compare_order(const Scheme& scheme) {
    for (int stage = 0; stage < grid_.pp; ++stage) {
      std::vector<std::string> names;
      for (const RankSlice& slice : ranks_[grid_.index_of({.stage = stage})].slices) {
        if (slice.chunk == 0 || !is_of_embedding(slice.weight.name)) names.push_back(slice.weight.name);
      }
      const std::optional<std::vector<size_t>> order = scheme.module_order(names);
      if (order && !std::ranges::is_sorted(*order)) saved_.checkpoint.native.set("stock_order", false);
    }
  }

  /// Lends `work` the parameters of each of a rank's optimizers, with its part of `saved`.
  void for_each_chain(RankFile& own, const Value& saved,
                      const std::function<void(std::vector<RankSlice>&, const Value&)>& work) const {
    const std::vector<Chain> chains = chains_of(grid_);
    const std::vector<Value> parts = saved.is_sequence() ? saved.items() : std::vector{saved};
    if (parts.size() != chains.size())
      throw input_error("expected {}, found {}; --only model reads the weights",
                        counted(std::ssize(chains), "optimizer"), parts.size());
    for (size_t i = 0; i < chains.size(); ++i) {
      const auto is_other = [&](const RankSlice& m) {
        return !is_parameter(m.weight.name) || chain_of(m.is_expert, grid_) != chains[i];
      };
      const auto lent = std::ranges::stable_partition(own.slices, is_other);
      std::vector<RankSlice> slices(std::make_move_iterator(lent.begin()), std::make_move_iterator(lent.end()));
      work(slices, parts[i]);
      std::ranges::move(slices, lent.begin());
    }
  }

  void take_optimizer() {
    for_each_rank([&](Rank, RankFile& own) {
      for (const Value& part : chained(own.tree.root.at("optimizer")))
        saved_.take_groups(own.tree, part, source_.catalog());
    });
    const bool is_plain = inner_state_dict(chained(ranks_.front().tree.root.at("optimizer")).front()).has("state");
    saved_.checkpoint.native.set("optimizer", is_plain ? "plain" : "distributed");
    if (!is_plain) return take_flat_files();
    for_each_rank([&](Rank, RankFile& own) {
      for_each_chain(own, own.tree.root.at("optimizer"),
                     [&](std::vector<RankSlice>& slices, const Value& part) { take_plain(slices, part, own.tree); });
    });
  }

  void take_flat_files() {
    SourceFiles files;
    for (int i = 0; i < grid_.size(); ++i) files.push_back(rank_file(source_, folder_of(i), flat_file_name));
    std::vector<TorchArchive> archives = read_archives(source_, files);
    for (int i = 0; i < grid_.size(); ++i) {
      const Rank rank = grid_.rank_at(i);
      const TensorTree tree = tree_of(std::move(archives[i]), source_.catalog());
      blame(files[i]->path, [&] {
        for_each_chain(ranks_[i], tree.root, [&](std::vector<RankSlice>& slices, const Value& part) {
          // Only the first expert-parallel rank saves what all have.
          if (!slices.empty() && (rank.ep == 0 || slices.front().is_expert))
            take_coalesced(slices, rank.stage, saved_.args, part, tree);
        });
      });
    }
  }

  void take_plain(std::vector<RankSlice>& slices, const Value& saved, const TensorTree& tree) {
    const Value& inner = inner_state_dict(saved);
    const std::vector<size_t> groups = saved_.take_groups(tree, saved, source_.catalog());
    size_t taken = 0;
    for (size_t g = 0; g < groups.size(); ++g) {
      const std::vector<Value>& ids = inner.at("param_groups").item(g).at("params").items();
      size_t next = 0;
      for (RankSlice& slice : slices) {
        if (saved_.groups.group_of(slice.weight) != groups[g] || next++ >= ids.size()) continue;
        Value slots =
            inner.at("state").has(ids[next - 1]) ? inner.at("state").at(ids[next - 1]).shallow_copy() : Value::dict();
        if (saved.has("fp32_from_fp16_params"))
          slots.set(master_slot, saved.at("fp32_from_fp16_params").item(g).item(next - 1));
        take_slots(slice, slots, tree);
      }
      if (next != ids.size())
        throw input_error("should have {} in optimizer group {}, but has {}; --only model reads the weights",
                          counted(static_cast<int64_t>(next), "parameter"), g, ids.size());
      taken += next;
    }
    if (taken != slices.size())
      throw input_error("has {} parameters, but its optimizer has {}; --only model reads the weights", slices.size(),
                        taken);
  }

  void take_slots(RankSlice& slice, const Value& slots, const TensorTree& tree) {
    for (const auto& [slot, value] : slots.entries()) {
      if (slot == "step") {
        saved_.groups.add_step(value.is_tensor()
                                   ? tree.tensors.at(value.as_tensor()).number(source_.catalog()).value_or(-1)
                                   : value.as_number(),
                               false);
        continue;
      }
      Tensor& tensor = slice.slots.emplace_back(tree.tensors.at(value.as_tensor()));
      tensor.slot = slot.as_text();
      if (tensor.shape != slice.weight.shape) {
        throw input_error("'{}' has the shape {}, but the {} in its place has {}; --only model reads the weights",
                          slice.key, to_string(slice.weight.shape), tensor.slot, to_string(tensor.shape));
      }
    }
  }

  void take_rng() {
    if (!std::ranges::all_of(ranks_, [](const RankFile& own) { return own.tree.root.has("rng_state"); })) return;
    Checkpoint& checkpoint = saved_.checkpoint;
    for (const RankFile& own : ranks_)
      checkpoint.shard_state.push_back(
          Value::dict({{"rng_state", own.tree.attach_to(checkpoint, own.tree.root.at("rng_state"))}}));
    checkpoint.native.set(
        "rng_shape", grid_.ep == 1 ? Value::list({grid_.pp, grid_.tp}) : Value::list({grid_.pp, grid_.tp, grid_.ep}));
  }

  void join(int stage, int ep, const Scheme& scheme) {
    std::vector<std::vector<RankSlice>> by_rank;
    for (int tp = 0; tp < grid_.tp; ++tp) {
      by_rank.push_back(std::move(ranks_[grid_.index_of({tp, stage, ep})].slices));
      std::erase_if(by_rank.back(), [&](const RankSlice& slice) { return ep != 0 && !slice.is_expert; });
    }
    join_slices(by_rank, grid_, scheme, source_.catalog(), saved_.checkpoint);
  }

  Source& source_;
  std::string folder_;
  Saved saved_;
  Grid grid_;
  std::vector<RankFile> ranks_;
  std::vector<int64_t> first_layers_{0};  ///< Of chunk 0 on each stage, then of chunk 1, and so on.
};

}  // namespace

Saved read_legacy(Source& source, const std::string& folder, const ReadOptions& options) {
  std::vector<std::string> rank_folders = source.folders(folder);
  std::erase_if(rank_folders,
                [](const std::string& name) { return !matches_glob("mp_rank_+([0-9_])", base_name(name)); });
  const auto filled =
      std::ranges::find_if(rank_folders, [&](const std::string& name) { return !source.files(name).empty(); });
  const SourceFile* first =
      rank_file(source, filled == rank_folders.end() ? rank_folders.front() : *filled, rank_file_name);
  return LegacyReader(source, folder, rank_folders, read_tree(source, *first)).read(options);
}

}  // namespace reshard::megatron

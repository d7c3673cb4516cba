#include <algorithm>

#include "base/text.hpp"
#include "formats/megatron/dist_keys.hpp"
#include "formats/megatron/flat_buffers.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/megatron/nemo.hpp"
#include "formats/megatron/saved.hpp"
#include "formats/megatron/saved_parts.hpp"
#include "formats/megatron/towers.hpp"
#include "formats/shared/dcp/saved_tree.hpp"
#include "pytorch/dropped.hpp"
#include "storage/path.hpp"
#include "transform/reshape.hpp"

namespace reshard::megatron {
namespace {

constexpr std::string_view slots_prefix = "optimizer.state.";

std::string without_chain(const std::string& key) {
  return matches_glob("chained_+([0-9]).*", key) ? key.substr(key.find('.') + 1) : key;
}

/// It stands in front of the model's keys, also inside those of the optimizer.
void drop_prefix(TensorTree& items, std::string_view prefix) {
  if (!items.root.has(fmt::format("{}{}", prefix, embedding_name))) return;
  Value root = Value::dict();
  for (const auto& [key, value] : items.root.entries()) {
    std::string text = key.as_text();
    if (const size_t at = text.find(prefix); at != std::string::npos) text.erase(at, prefix.size());
    if (root.has(text)) throw input_error("has '{}' both with the prefix '{}' and without", text, prefix);
    if (value.is_tensor()) items.tensors.at(value.as_tensor()).name = text;
    root.set(text, value);
  }
  items.root = root;
}

/// From 0.19 on it is an item like any other.
TensorTree read_common(Source& source, const std::string& folder, const TensorTree& items) {
  if (const SourceFile* file = source.find(join_path(folder, common_name))) return read_tree(source, *file);
  const Value* item = items.root.find("common_state/shard_0_1");
  if (item == nullptr)
    throw input_error("lacks '{}'; restore it, or add the folder of the first node", join_path(folder, common_name));
  return {item->item(0), items.tensors};
}

class DistReader {
 public:
  DistReader(const TensorTree& items, const TensorTree& common, const Value& other_args, Catalog& catalog)
      : items_(items), common_(common), catalog_(catalog), saved_(common, common.root, "dist", other_args) {}

  Saved read(const ReadOptions& options) {
    Checkpoint& checkpoint = saved_.checkpoint;
    set_aside(common_.root.get("rerun_state_machine"), common_.tensors, Fate::dropped, catalog_);
    Value unknown = Value::dict();
    bool has_optimizer = false;
    for (const auto& [key, value] : items_.root.entries()) {
      const std::string& text = key.as_text();
      if (without_chain(text).starts_with("optimizer.")) {
        has_optimizer = true;
      } else if (value.is_tensor()) {
        add_unstacked(text, "", "", checkpoint.main().tensors);
      } else if (const auto object = Stacked::of_object(text); !object || !take_object(*object, value.item(0))) {
        if (!object || object->key != "rerun_state_machine_state" || common_.root.get("rerun_state_machine").empty())
          unknown.set(object ? object->key : text, {});
        set_aside(value, items_.tensors, Fate::dropped, catalog_);
      }
    }
    note_dropped_entries(checkpoint.notes, "items that belong to the ranks that saved them", unknown);
    take_rng();
    if (has_optimizer) saved_.read_for_optimizer(options, [&] { take_optimizer(options); });
    return std::move(saved_);
  }

 private:
  /// `key` is the parameter's, and `prefix` is what the key of its slot has before that.
  void add_unstacked(std::string key, const std::string& prefix, const std::string& slot,
                     std::vector<Tensor>& tensors) {
    const auto tensor_of = [&](const std::string& parameter) {
      const Tensor& stored = items_.tensors.at(items_.root.at(prefix + parameter).as_tensor());
      const Dims& shape = items_.tensors.at(items_.root.at(parameter).as_tensor()).shape;
      return stored.shape.size() == shape.size() + 1 ? from_flat_blocks(stored, shape) : stored;
    };
    Tensor tensor = tensor_of(key);
    if (const std::optional<KeyOfParts> fused = KeyOfParts::of(key, items_.root)) {
      std::vector<Tensor> parts;
      for (const std::string& ending : fused->endings) parts.push_back(tensor_of(fused->whole + ending));
      if (!key.ends_with(fused->endings.front())) return;
      key = fused->whole;
      tensor = concatenate(parts, stacked_axes(key));
    }
    const bool is_singleton = common_.root.get("content_metadata").get("singleton_local_shards") == true;
    if (Name::parse(key).is_of_decoder() && !is_singleton) saved_.checkpoint.native.set("numbered_layers", true);
    tensor.name = std::move(key);
    tensor.slot = slot;
    std::ranges::move(unstack(tensor), std::back_inserter(tensors));
  }

  bool take_object(const Stacked& object, const Value& value) {
    if (object.key == "rng_state") {
      rng_.emplace(object.place, value);
      rng_shape_ = object.shape;
    } else if (is_extra_state(object.key)) {
      saved_.checkpoint.main().extras.set(object.name(), items_.attach_to(saved_.checkpoint, value));
    } else {
      return object.key == "common_state";
    }
    return true;
  }

  void take_rng() {
    Checkpoint& checkpoint = saved_.checkpoint;
    if (rng_.empty()) return;
    if (std::ssize(rng_) != count_of(rng_shape_)) {
      for (const auto& entry : rng_) set_aside(entry.second, items_.tensors, Fate::dropped, catalog_);
      return checkpoint.notes.dropped("the RNG state, which not all ranks have saved");
    }
    for (const auto& entry : rng_)
      checkpoint.shard_state.push_back(Value::dict({{"rng_state", items_.attach_to(checkpoint, entry.second)}}));
    checkpoint.native.set("rng_shape", Value::list_of(rng_shape_));
  }

  void take_optimizer(const ReadOptions& options) {
    const std::vector<Value> parts = chained(common_.root.at("optimizer"));
    const Value form = parts.front().get("param_state_sharding_type");
    set_steps_aside(common_, common_.root.at("optimizer"), catalog_);
    for (const auto& [key, value] : items_.root.entries()) {
      const std::string text = without_chain(key.as_text());
      if (!text.starts_with("optimizer.") || text.starts_with(slots_prefix)) continue;
      if (!value.is_tensor()) {
        set_steps_aside(items_, value, catalog_);
      } else if (matches_glob("*.bucket_idx_+([0-9]).@(param|exp_avg|exp_avg_sq)", text)) {
        set_aside(value, items_.tensors, Fate::padding,
                  catalog_);  // The gaps between parameters are chunks of their own.
      } else {
        return saved_.leave_out_optimizer(
            fmt::format("it has the item {}, which reshard does not know", describe(key)));
      }
    }
    saved_.checkpoint.native.set("optimizer", form.is_none() ? "plain" : "distributed");
    if (form == "dp_reshardable" || form == "dp_zero_gather_scatter")
      return take_flat(parts.size(), form == "dp_reshardable", options);
    if (!form.is_none() && form != "fully_reshardable" && form != "fully_sharded_model_space")
      return saved_.leave_out_optimizer(fmt::format("it has the sharding type {}", describe(form)));
    for (const Value& part : parts) {
      saved_.take_groups(common_, part, catalog_);
      const Value step = inner_state_dict(part).get("state").get("common_step");
      if (!step.is_none())
        saved_.groups.add_step(
            step.is_tensor() ? common_.tensors.at(step.as_tensor()).number(catalog_).value_or(-1) : step.as_number(),
            false);
    }
    for (const auto& [key, value] : items_.root.entries()) {
      if (const std::string text = without_chain(key.as_text()); text.starts_with(slots_prefix))
        take_slot(key.as_text());
    }
  }

  /// `key` ends with `slots_prefix`, the slot, a dot, and the parameter's key.
  void take_slot(const std::string& key) {
    const size_t start = key.find(slots_prefix) + slots_prefix.size();
    const std::string slot = key.substr(start, key.find('.', start) - start);
    const std::string prefix = key.substr(0, start + slot.size() + 1);
    add_unstacked(key.substr(prefix.size()), prefix, slot == "fp32_param" ? master_slot : slot,
                  saved_.checkpoint.main().optimizer().tensors);
  }

  void take_flat(size_t optimizers, bool has_buckets, const ReadOptions& options) {
    Checkpoint& checkpoint = saved_.checkpoint;
    if (saved_.args.all.empty())
      return saved_.leave_out_optimizer(
          "it is flat, and there are no args and no run_config.yaml that tell how the model was split");
    const std::vector<Chain> chains = chains_of(Grid(saved_.args));
    if (optimizers != chains.size())
      throw input_error("expected {}, found {}; --only model reads the weights",
                        counted(std::ssize(chains), "optimizer"), optimizers);
    Checkpoint model{.native = checkpoint.native};
    model.main().tensors = checkpoint.main().tensors;
    add_tied_output(model, saved_.args);
    const Distribution distribution(model, options.rules);
    if (distribution.has_second_embedding())
      return saved_.leave_out_optimizer(
          "it is flat, and with tied embeddings, multi-token prediction and pipeline stages reshard cannot match its "
          "state to the parameters");
    if (!distribution.has_order()) {
      const auto unknown = std::ranges::find(distribution.entries(), nullptr, &Distribution::Entry::rule);
      return saved_.leave_out_optimizer(fmt::format(
          "it is flat, and the model is not Megatron's GPT{}, so reshard cannot match its state to the parameters",
          unknown == distribution.entries().end() ? "" : fmt::format(", which has no '{}'", unknown->tensor->name)));
    }

    Checkpoint joined;
    for (size_t c = 0; c < chains.size(); ++c) {
      const std::vector<Rank> holders = holders_of(chains[c], distribution.grid);
      std::vector<std::vector<RankSlice>> by_rank;
      for (size_t i = 0; i < holders.size(); ++i) {
        by_rank.push_back(distribution.slices_of(holders[i], chains[c]));
        if (!by_rank.back().empty())
          take_flat_of(by_rank.back(), holders[i], flat_prefix(chains.size(), c, i), has_buckets);
        if (i + 1 != holders.size() && holders[i + 1].tp != 0) continue;
        join_slices(std::exchange(by_rank, {}), distribution.grid, distribution.scheme, catalog_, joined);
      }
    }
    checkpoint.main().optimizer().tensors = std::move(joined.main().optimizer().tensors);
    checkpoint.notes.add(joined.notes);
  }

  void take_flat_of(std::vector<RankSlice>& slices, Rank rank, const std::string& prefix, bool has_buckets) {
    const auto object = [&](const char* name) { return items_.root.get(Stacked{prefix + name}.object_key()); };
    Value optimizer = Value::dict({{"optimizer", object("optimizer").item(0)}});
    if (!object("grad_scaler").is_none()) optimizer.set("grad_scaler", object("grad_scaler").item(0));
    saved_.take_groups(items_, optimizer, catalog_);
    if (has_buckets) {
      take_buckets(slices, prefix, items_);
    } else {
      take_coalesced(slices, rank.stage, saved_.args, object("param_state").item(0), items_);
    }
  }

  const TensorTree& items_;
  const TensorTree& common_;
  Catalog& catalog_;
  Saved saved_;
  std::map<Dims, Value> rng_;
  Dims rng_shape_;
};

}  // namespace

Saved read_dist(Source& source, const std::string& folder, const Value& other_args, const ReadOptions& options) {
  Notes notes;
  dcp::SavedTree items(source, folder, false, notes);
  items.locate_tensors({}, options, notes);
  drop_prefix(items.tree, nemo_prefix);
  if (items.tree.root.has(family::megatron_tower) || items.tree.root.has(family::megatron_plain_tower))
    drop_prefix(items.tree, language_prefix);
  const TensorTree common = read_common(source, folder, items.tree);
  Saved saved = DistReader(items.tree, common, other_args, source.catalog()).read(options);
  saved.checkpoint.notes.add(notes);
  return saved;
}

}  // namespace reshard::megatron

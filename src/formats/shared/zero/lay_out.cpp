#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "codec/torch_tensors.hpp"
#include "formats/shared/zero/default_native.hpp"
#include "formats/shared/zero/expert_layout.hpp"
#include "formats/shared/zero/files.hpp"
#include "formats/shared/zero/flat_groups.hpp"
#include "formats/shared/zero/tag_folder.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/names.hpp"
#include "storage/path.hpp"

namespace reshard::zero {
namespace {

class Arrangement {
 public:
  Arrangement(const Checkpoint& checkpoint, Value native, Value state, std::vector<Value> shard_state,
              const Target& target)
      : checkpoint_(checkpoint),
        catalog_(target.catalog),
        native_(std::move(native)),
        state_(std::move(state)),
        shard_state_(std::move(shard_state)),
        world_(target.shards),
        index_(checkpoint.main().tensors) {
    FlatParts parts(checkpoint, catalog_);
    for (int rank = 0; native_.has("groups") && rank < world_; ++rank)
      by_experts_.try_emplace(sets_of_experts(rank), checkpoint, native_, target, rank, parts);
    if (!by_experts_.empty()) flats_ = &by_experts_.at(sets_of_experts(0));
    place_module(parts);
    if (native_.has("degrees")) place_experts(parts);
    if (flats_ != nullptr) parts.check_all_placed(format_name);
    if (flats_ == nullptr && module_.size() != checkpoint.main().tensors.size())
      throw input_error("the deepspeed layout has places for {} of the model's {} tensors", module_.size(),
                        checkpoint.main().tensors.size());
  }

  [[nodiscard]] int64_t stage() const { return native_.at("stage").as_integer(); }

  void model_file(FileContent& out, int rank) const {
    TorchWriter archive;
    const StateDictWriter whole{checkpoint_, catalog_, [&](const Tensor& tensor) { return archive.add(tensor); }};
    Value root = whole.attached(native_.at("model_file"));
    const bool has_own = stage() == 3 && rank < std::ssize(shard_state_);
    for (const Value& part : {whole.attached(state_), whole.attached(has_own ? shard_state_[rank] : Value::dict())}) {
      for (const auto& [key, value] : part.entries()) {
        if (key != "loss_scaler" || !native_.has("scaler_in_state")) root.set(key, value);
      }
    }
    const Value module = module_of(archive, whole);
    root.set("module", module);
    root.set("dp_world_size", world_);
    if (rank != 0 && root.has("shared_params")) root.set("shared_params", Value::dict());
    if (stage() == 0)
      root.set("optimizer", checkpoint_.main().optimizer().empty() ? Value() : wrapper_of(archive, whole, 0));
    if (stage() != 0) root.set("param_shapes", flats_->param_shapes());
    if (stage() != 0) root.set("ds_config", whole.attached(flats_->config()));
    if (stage() >= 2 && native_.at("frozen").is_sequence()) add_frozen(root, module, archive, rank);
    archive.write(root, out);
  }

  void optimizer_file(FileContent& out, int rank) const {
    TorchWriter archive;
    const StateDictWriter whole{checkpoint_, catalog_, [&](const Tensor& tensor) { return archive.add(tensor); }};
    Value root = whole.attached(native_.at("optimizer_file"));
    root.set("optimizer_state_dict", wrapper_of(archive, whole, rank));
    if (root.has("ds_config")) root.set("ds_config", whole.attached(flats_->config()));
    if (root.has("param_shapes")) root.set("param_shapes", flats_->param_shapes());
    archive.write(root, out);
  }

  [[nodiscard]] const auto& expert_files() const { return expert_files_; }

 private:
  [[nodiscard]] Dims sets_of_experts(int rank) const {
    Dims sets = native_.has("degrees") ? native_.at("degrees").as_dims() : Dims();
    for (int64_t& degree : sets) degree = ExpertPlace(native_, degree, world_, rank).set;
    return sets;
  }

  void place_experts(FlatParts& parts) {
    const TensorIndex copies(checkpoint_.main().working_copies);
    const auto slots = slots_by_parameter(checkpoint_.main().optimizer());
    const ExpertTensors layers = expert_tensors(checkpoint_, native_);
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      for (size_t expert = 0; expert < layers[layer].size(); ++expert) {
        std::vector<Tensor> tensors;
        for (const Tensor* tensor : layers[layer][expert]) {
          const Tensor* copy = copies.find(parts.weight(tensor->name).name);
          const DType dtype = checkpoint_.training_dtype.value_or(tensor->dtype);
          tensors.push_back(copy != nullptr && copy->dtype == dtype ? *copy : *tensor);
          if (slots.contains(tensor->name)) tensors.back().dtype = dtype;
        }
        expert_files_.emplace_back(fmt::format("layer_{}_expert_{}_{}", layer, expert, model_file_name(std::nullopt)),
                                   std::move(tensors));
      }
    }
  }

  /// The module has the trained parameters in the training dtype: the source's own copies, or else the masters rounded.
  void place_module(FlatParts& parts) {
    const TensorIndex copies(checkpoint_.main().working_copies);
    const auto slots = slots_by_parameter(checkpoint_.main().optimizer());
    for (const auto& [key, dtype] : native_.at("module").entries()) {
      const std::string name = without_wrappers(key.as_text());
      if (dtype.is_none() || (stage() == 3 && index_.find(name) == nullptr && !is_buffer(key))) continue;
      const Tensor& value = parts.weight(name);
      const std::string& first = value.first_name();
      const Tensor* copy = copies.find(first);
      Tensor& placed =
          module_.emplace(key.as_text(), copy != nullptr && copy->dtype == dtype_of_global(dtype) ? *copy : value)
              .first->second;
      placed.name = first;
      if (!native_.at("masters_key").is_none() && slots.contains(first) && is_castable(dtype_of_global(dtype)))
        placed.dtype = dtype_of_global(dtype);
    }
  }

  [[nodiscard]] bool is_buffer(const Value& key) const {
    const Value names = native_.at("model_file").get("buffer_names");
    return names.is_sequence() && std::ranges::count(names.items(), key) != 0;
  }

  Value module_of(TorchWriter& archive, const StateDictWriter& whole) const {
    const Value extras = whole.attached(checkpoint_.main().extras);
    Value module = Value::ordered_dict();
    Value written = Value::dict();
    for (const auto& [key, dtype] : native_.at("module").entries()) {
      if (dtype.is_none()) {
        module.set(key, extras.get(without_wrappers(key.as_text())));
      } else if (stage() == 3 && !is_buffer(key)) {
        module.set(key, archive.add(dtype_of_global(dtype), {0}, {}));
      } else {
        const Tensor& tensor = module_.at(key.as_text());
        if (!written.has(tensor.name)) written.set(tensor.name, archive.add(tensor));
        module.set(key, written.at(tensor.name));
      }
    }
    module.set_attributes(extras.attributes());
    return module;
  }

  void add_frozen(Value& root, const Value& module, TorchWriter& archive, int rank) const {
    Value shapes = Value::ordered_dict();
    Value fragments = Value::ordered_dict();
    for (const std::string& key : native_.at("frozen").as_texts()) {
      const auto tensor = module_.find(key);
      if (tensor == module_.end()) throw input_error("lists the frozen parameter '{}', which the module lacks", key);
      shapes.set(key, torch_size(tensor->second.shape));
      fragments.set(key, stage() == 3 ? add_pieces(archive, {&tensor->second}, world_, rank) : module.at(key));
    }
    root.set("frozen_param_shapes", shapes);
    root.set("frozen_param_fragments", fragments);
  }

  Value wrapper_of(TorchWriter& archive, const StateDictWriter& whole, int rank) const {
    if (native_.at("masters_key").is_none()) return whole.optimizer(ids_by_name(checkpoint_.main().optimizer()));
    Value wrapper = whole.attached(native_.at("wrapper"));
    if (native_.has("scaler_in_state") && state_.has("loss_scaler"))
      wrapper.set("loss_scaler", whole.attached(state_.at("loss_scaler")));
    if (flats_ != nullptr) {
      by_experts_.at(sets_of_experts(rank)).fill(wrapper, archive, whole, rank);
      return wrapper;
    }
    Value masters = Value::list();
    for (const ParameterGroup& group : checkpoint_.main().optimizer().groups) {
      Value of_group = Value::list();
      for (const std::string& name : group.parameters) of_group.push_back(archive.add(*index_.find(name)));
      masters.push_back(of_group);
    }
    wrapper.set("optimizer_state_dict", whole.optimizer(ids_by_name(checkpoint_.main().optimizer())));
    wrapper.set(masters_of_unfused, masters);
    return wrapper;
  }

  const Checkpoint& checkpoint_;
  const Catalog& catalog_;
  Value native_;
  Value state_;
  std::vector<Value> shard_state_;
  int world_;
  TensorIndex index_;
  std::map<Dims, FlatGroups> by_experts_;
  const FlatGroups* flats_ = nullptr;  ///< Those of rank 0.
  std::vector<std::pair<std::string, std::vector<Tensor>>> expert_files_;
  std::map<std::string, Tensor> module_;  ///< By key, and named after the first name of a tied weight.
};

Value native_for(const Checkpoint& checkpoint, const Value& saved, const Target& target, Notes& notes) {
  const std::optional<int64_t> asked = target.count(stage_setting.name);
  const bool has_experts = saved.has("degrees") && (!asked || saved.at("stage") == *asked);
  if (has_experts) return with_new_degree(saved, checkpoint, target);
  if (target.settings.has(ep_setting.name))
    throw usage_error("--ep needs a source or a template with DeepSpeed's experts under ZeRO stage 1 or 2");
  if (saved.is_dict() && !saved.has("is_joined") && !saved.has("degrees")) return saved;
  return default_native(checkpoint, asked.value_or(saved.has("stage") ? saved.at("stage").as_integer() : 3), notes);
}

void note_batch_size(const Checkpoint& checkpoint, const Value& state, int shards, Notes& notes) {
  if (shards == checkpoint.shards) return;
  const Value samples = state.get("global_samples");
  const Value steps = state.get("global_steps");
  const bool is_known = samples.is_integer() && steps.is_integer() && steps.as_integer() > 0;
  if (const int64_t batch = is_known ? samples.as_integer() / steps.as_integer() : 0; batch % shards != 0)
    return notes.remark("the global batch of {} does not divide among {}, so the new job will train with another",
                        batch, counted(shards, "rank"));
  notes.remark(
      "keep the global batch{}: on {}, set the micro batch and the accumulation steps to give the same product",
      is_known ? fmt::format(" of {}", samples.as_integer() / steps.as_integer()) : "", counted(shards, "rank"));
}

}  // namespace

std::vector<TagFile> tag_files(const Checkpoint& checkpoint, const Value* native, const Value& state,
                               const std::vector<Value>& shard_state, const Target& target, Notes& notes) {
  const Value chosen = native_for(checkpoint, native != nullptr ? *native : Value(), target, notes);
  const auto arrangement = std::make_shared<const Arrangement>(checkpoint, chosen, state, shard_state, target);
  const int64_t stage = arrangement->stage();
  if (target.count(stage_setting.name).value_or(stage) != stage) {
    throw usage_error(
        "the source is laid out for stage {}; to change that, use --like with a checkpoint of the new job", stage);
  }
  std::vector<TagFile> files;
  if (stage != 3)
    files.push_back(
        {model_file_name(std::nullopt), std::nullopt, [=](FileContent& out) { arrangement->model_file(out, 0); }});
  for (int rank = 0; stage != 0 && rank < target.shards; ++rank) {
    if (stage == 3)
      files.push_back({model_file_name(rank), rank, [=](FileContent& out) { arrangement->model_file(out, rank); }});
    files.push_back({optimizer_file_name(chosen.at("prefix").as_text(), rank), rank,
                     [=](FileContent& out) { arrangement->optimizer_file(out, rank); }});
  }
  for (const auto& file : arrangement->expert_files()) {
    files.push_back({file.first, std::nullopt, [arrangement, &tensors = file.second](FileContent& out) {
                       TorchWriter archive;
                       Value root = Value::dict();
                       for (const Tensor& tensor : tensors) root.set(tensor.name, archive.add(tensor));
                       archive.write(root, out);
                     }});
  }
  note_batch_size(checkpoint, state, target.shards, notes);
  return files;
}

}  // namespace reshard::zero

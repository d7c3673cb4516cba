#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "codec/torch_writer.hpp"
#include "family/config.hpp"
#include "family/rule_sets.hpp"
#include "formats/shared/zero/expert_layout.hpp"
#include "formats/shared/zero/experts.hpp"
#include "formats/shared/zero/files.hpp"
#include "formats/shared/zero/groups.hpp"
#include "formats/shared/zero/loose_files.hpp"
#include "formats/shared/zero/masters.hpp"
#include "formats/shared/zero/recorded_splits.hpp"
#include "formats/shared/zero/tag_folder.hpp"
#include "model/value_walk.hpp"
#include "pytorch/joined_tree.hpp"
#include "pytorch/master_check.hpp"
#include "pytorch/names.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/state_dict_reader.hpp"
#include "storage/path.hpp"
#include "transform/rules/merge_ranks.hpp"

namespace reshard::zero {
namespace {

class Reader {
 public:
  Reader(Source& source, const SourceFiles& files)
      : source_(source),
        files_(files),
        models_(open_model_files(source, files)),
        saved_(models_.common()),
        module_(saved_.at("module").is_none() ? Value::dict() : saved_.at("module")) {
    checkpoint_.shards = static_cast<int>(std::clamp<int64_t>(saved_.at("dp_world_size").as_integer(), 1, INT32_MAX));
    models_.take_state(checkpoint_, "state");
    describe_module();
    if (!native().at("model_file").get("ds_autoep_layers").empty())
      throw input_error("was trained with DeepSpeed's AutoEP, which reshard does not read");
  }

  /// `universal` is the folder of a Universal Checkpoint's parameters, or empty.
  Checkpoint read(const std::string& universal, const ReadOptions& options) {
    const std::optional<ShardSet> optimizers = open_optimizer_files(source_, files_, checkpoint_.shards, has_experts());
    const Value wrapper = saved_.get("optimizer");
    if (is_loose() && !optimizers && !expects_zero_files()) return without_optimizer(options);
    if (is_loose() && !optimizers && !universal.empty())
      throw input_error(
          "is a Universal Checkpoint of a pipeline or of experts, which reshard does not read; name the original");
    if (optimizers) {
      read_zero(*optimizers);
    } else if (!universal.empty()) {
      masters_ = read_universal(source_, universal, saved_.at("param_shapes"), checkpoint_);
    } else if (wrapper.has(masters_of_fused)) {
      masters_ = read_partitions(models_, wrapper, shapes_by_storage(wrapper.at(masters_of_fused)), checkpoint_,
                                 source_.catalog());
    } else if (wrapper.is_none() && expects_zero_files()) {
      throw input_error(
          "was trained with ZeRO, but has no *_optim_states.pt, which hold its weights; add the folders of all nodes");
    }
    take_module();
    if (!options.only_listed) check_working_copies();
    if (native().at("masters_key").is_none() && !wrapper.is_none()) take_unpartitioned_optimizer(wrapper, options);
    return std::move(checkpoint_);
  }

  /// The masters whose weights are in files of their own.
  std::vector<std::string> unplaced;

 private:
  Value& native() { return checkpoint_.native; }
  bool has_experts() { return native().at("model_file").has("num_experts"); }
  bool is_loose() { return has_experts() || saved_.at("module").is_none(); }

  Checkpoint without_optimizer(const ReadOptions& options) {
    const auto is_of_experts = [](const SourceFile* file) { return base_name(file->name).starts_with("expp_rank_"); };
    if (options.parts != Parts::model &&
        (!saved_.get("optimizer").is_none() || std::ranges::any_of(source_.known(), is_of_experts))) {
      checkpoint_.main().optimizer().unsupported =
          "without ZeRO, the files of a pipeline or of experts do not tell which parameters it has";
    }
    take_module();
    return std::move(checkpoint_);
  }

  void describe_module() {
    Value dtypes = Value::dict();
    std::map<DType, int64_t> counts;
    for (const auto& [key, value] : module_.entries()) {
      dtypes.set(key, value.is_tensor() ? torch_dtype(models_.view(0, value).dtype) : Value());
      if (value.is_tensor() && !is_buffer(key)) ++counts[models_.view(0, value).dtype];
    }
    for (const DType dtype : {DType::float16, DType::bfloat16}) {
      if (counts.contains(dtype)) checkpoint_.training_dtype = dtype;
    }
    Value model_file = models_.attach_own(checkpoint_, 0, models_.own(0).at("fixed"));
    if (saved_.has("buffer_names")) model_file.set("buffer_names", saved_.at("buffer_names"));
    native() = Value::dict({{"format", format_name},
                            {"version", native_version},
                            {"stage", 0},
                            {"masters_key", Value()},
                            {"tag", Value()},
                            {"prefix", ""},
                            {"model_file", model_file},
                            {"optimizer_file", Value::dict()},
                            {"wrapper", Value()},
                            {"module", dtypes},
                            {"frozen", Value()},
                            {"world", checkpoint_.shards},
                            {"alignment", 1}});
    if (saved_.get("frozen_param_shapes").is_dict()) {
      native().set("frozen", Value::list());
      for (const FlatParameter& member : parameters_of(saved_.at("frozen_param_shapes")))
        native().get("frozen").push_back(member.key);
    }
  }

  [[nodiscard]] bool is_buffer(const Value& key) const {
    const Value names = saved_.get("buffer_names");
    return names.is_sequence() && std::ranges::find(names.items(), key) != names.items().end();
  }

  /// One weight of each flat tensor of each rank shows whether that file belongs here.
  void check_working_copies() {
    const TensorIndex model(checkpoint_.main().tensors);
    std::vector<MasterAndWeight> pairs;
    for (const Tensor& copy : checkpoint_.main().working_copies) {
      if (const Tensor* master = model.find(copy.name)) pairs.push_back({master, &copy});
    }
    check_masters(pairs, source_,
                  "is it of another step or rank? '--from torch --model-key module' on the model's file reads the "
                  "weights without their masters",
                  Sampling::each_record_of_masters);
  }

  bool expects_zero_files() {
    const Value stage = native().at("model_file").get("ds_config").get("zero_optimization").get("stage");
    const bool is_stage_3 = base_name(models_.file(0).name).starts_with("zero");
    return is_stage_3 || !saved_.get("param_shapes").is_none() || (stage.is_integer() && stage != 0);
  }

  void read_zero(const ShardSet& optimizers) {
    const Value& file = optimizers.common();
    Value outer = with_part(file, {"optimizer_state_dict"}, {});
    if (outer.has("param_shapes")) outer.set("param_shapes", Value());
    native().set("optimizer_file", optimizers.attach_common(checkpoint_, outer));
    native().set("prefix", base_name(optimizers.file(0).name).starts_with("bf16_") ? "bf16_" : "");
    const Value shapes = file.has("param_shapes") ? file.at("param_shapes") : saved_.at("param_shapes");
    const Value& wrapper = file.at("optimizer_state_dict");
    masters_ = has_experts() ? read_expert_partitions(optimizers, wrapper, shapes, checkpoint_, source_.catalog())
                             : read_partitions(optimizers, wrapper, shapes, checkpoint_, source_.catalog());
    const Optimizer& optimizer = checkpoint_.main().optimizer();
    if (native().at("stage") == 3 && optimizers.size() > 1 && optimizer.unsupported.empty() &&
        std::ranges::count(optimizer.tensors, "step", &Tensor::slot) == 0)
      checkpoint_.notes.unchecked(
          "the optimizer's files record no step, so one from another step would not be noticed");
  }

  /// Stage 0 records no shapes. But each group's parameters are views of one storage, whose length tells the group.
  [[nodiscard]] Value shapes_by_storage(const Value& flats) const {
    std::map<RecordId, std::map<int64_t, const Value::Entry*>> storages;
    for (const Value::Entry& entry : module_.entries()) {
      if (!entry.second.is_tensor() || is_buffer(entry.first)) continue;
      const View& view = models_.view(0, entry.second);
      storages[view.record].emplace(view.offset_bytes, &entry);
    }
    Value shapes = Value::list();
    for (const Value& flat : flats.items()) {
      std::vector<Value> fitting;
      for (const auto& storage : storages) {
        Value of_storage = Value::dict();
        for (const auto& [offset, entry] : storage.second)
          of_storage.set(entry->first, Value::tuple_of(models_.view(0, entry->second).shape));
        if (flat_count(parameters_of(of_storage)) == models_.view(0, flat).count()) fitting.push_back(of_storage);
      }
      if (fitting.size() != 1) {
        throw input_error(
            "does not tell which parameters optimizer group {} has; '--from torch --model-key module --only model' on "
            "the model's file reads the 16-bit weights",
            shapes.items().size());
      }
      shapes.push_back(fitting.front());
    }
    return shapes;
  }

  /// Nothing for a placeholder of stage 3, whose values are not in the files.
  std::optional<Tensor> tensor_of(const std::string& key, const Value& value) {
    const bool is_stage_3 = native().at("stage") == 3;
    if (const auto master = masters_.find(key); master != masters_.end()) {
      const View& copy = models_.view(0, value);
      if (!is_stage_3 && copy.shape == master->second.shape)
        checkpoint_.main().working_copies.push_back(Tensor::of(without_wrappers(key), copy));
      return std::move(master->second);
    }
    if (const Value fragment = saved_.get("frozen_param_fragments").get(key); is_stage_3 && fragment.is_tensor()) {
      return unflatten(models_, fragment,
                       std::array{FlatParameter{key, saved_.at("frozen_param_shapes").at(key).as_dims()}}, true)
          .front();
    }
    const View& first = models_.view(0, value);
    if (is_stage_3 && !is_buffer(key) && first.count() == 0) return std::nullopt;
    Tensor tensor{.name = key, .dtype = first.dtype, .shape = first.shape};
    for (size_t rank = 0; rank < models_.size(); ++rank)
      tensor.add(models_.view(rank, value), Dims(first.shape.size(), 0));
    finish_with_replicas(tensor, source_.catalog());
    return tensor;
  }

  /// Before 0.9.2 a tie shows only as two entries with one view.
  Value aliases() {
    const Value shared = native().at("model_file").get("shared_params");
    Value firsts = shared.is_dict() ? shared.shallow_copy() : Value::dict();
    for (const auto& [key, value] : module_.entries()) {
      if (!value.is_tensor() || firsts.has(key) || masters_.contains(key.as_text()) ||
          models_.view(0, value).count() == 0)
        continue;
      for (const auto& master : masters_) {
        const Value other = module_.get(master.first);
        if (other.is_tensor() && models_.view(0, other) == models_.view(0, value)) firsts.set(key, master.first);
      }
    }
    return firsts;
  }

  void take_module() {
    const Value firsts = aliases();
    TensorTree tree;
    Value found = Value::dict();
    for (const auto& [key, value] : module_.entries()) {
      if (!value.is_tensor() || firsts.has(key)) continue;
      if (std::optional<Tensor> tensor = tensor_of(key.as_text(), value)) found.set(key, tree.add(std::move(*tensor)));
    }
    Value state_dict = Value::ordered_dict();
    std::vector<std::string> lost;
    for (const auto& [key, value] : module_.entries()) {
      const Value tensor = found.get(firsts.has(key) ? firsts.at(key) : key);
      if (!value.is_tensor()) {
        state_dict.set(key, rewrite(value, [&](const Value& part) {
                         return part.is_tensor() ? std::optional(tree.add(Tensor::of("", models_.view(0, part))))
                                                 : std::nullopt;
                       }));
      } else {
        if (tensor.is_none()) {
          lost.push_back(key.as_text());
        } else {
          state_dict.set(key, tensor);
        }
      }
    }
    std::vector<std::string> others;
    for (const auto& master : masters_) {
      if (!found.has(master.first)) others.push_back(master.first);
    }
    std::ranges::sort(others, natural_less);
    for (const std::string& key : others) {
      if (!is_loose()) throw input_error("the optimizer has the parameter '{}', which the module lacks", key);
      state_dict.set(key, tree.add(std::move(masters_.at(key))));
      unplaced.push_back(without_wrappers(key));
    }
    state_dict.set_attributes(module_.attributes());
    StateDictReader{checkpoint_, tree, source_.catalog(), {}}.take_model(state_dict);
    if (!lost.empty())
      checkpoint_.notes.dropped("{}: this DeepSpeed saved no values for frozen or tied parameters in stage 3",
                                list_some(lost));
  }

  void take_unpartitioned_optimizer(const Value& wrapper, const ReadOptions& options) {
    const bool has_masters = wrapper.has(masters_of_unfused);
    if (options.parts == Parts::model && !has_masters) return;
    const TensorTree tree = join_shards(models_);
    const Value& joined = tree.root.at("optimizer");
    StateDictReader{checkpoint_, tree, source_.catalog(), {}}.take_optimizer(
        has_masters ? joined.at("optimizer_state_dict") : joined, options);
    if (!has_masters) return;
    if (checkpoint_.main().optimizer().naming != Optimizer::Naming::known)
      throw input_error("does not tell which parameter each master weight is; list the names for --optimizer-names");
    native().set("masters_key", masters_of_unfused);
    take_wrapper(checkpoint_,
                 tree.attach_to(checkpoint_, joined.without({masters_of_unfused, "optimizer_state_dict"})));
    std::unordered_map<std::string, const Tensor*> masters;
    for (size_t g = 0; g < checkpoint_.main().optimizer().groups.size(); ++g) {
      const std::vector<std::string>& names = checkpoint_.main().optimizer().groups[g].parameters;
      for (size_t i = 0; i < names.size(); ++i)
        masters[names[i]] = &tree.tensors.at(joined.at(masters_of_unfused).item(g).item(i).as_tensor());
    }
    for (Tensor& tensor : checkpoint_.main().tensors) {
      const Tensor* master = masters[tensor.first_name()];
      if (master == nullptr) continue;
      set_aside(tensor, Fate::working_copy, source_.catalog());
      tensor.take_values_of(*master);
    }
  }

  Source& source_;
  const SourceFiles& files_;
  const ShardSet models_;
  const Value saved_;
  const Value module_;
  Checkpoint checkpoint_;
  Masters masters_;
};

/// The stages of one tensor-parallel rank, as one model.
Checkpoint read_stages(Source& source, const std::vector<SourceFiles>& stages, const SourceFiles& layers,
                       const std::string& universal, const ReadOptions& options) {
  Checkpoint whole;
  std::vector<std::string> unplaced;
  for (const SourceFiles& files : stages) {
    Reader reader(source, files);
    Checkpoint stage = reader.read(universal, options);
    unplaced.insert(unplaced.end(), reader.unplaced.begin(), reader.unplaced.end());
    if (&files == &stages.front()) {
      whole = std::move(stage);
      continue;
    }
    if (stage.state.get("global_steps") != whole.state.get("global_steps"))
      throw file_error(files.front()->path, "is of a different step from the first stage; is it from another save?");
    whole.shards += stage.shards;
    unite(whole, std::move(stage));
  }
  add_loose(whole, read_layer_files(source, layers), unplaced, source);
  std::ranges::stable_sort(whole.main().tensors, natural_less, &Tensor::name);
  return whole;
}

Checkpoint read_rank(Source& source, const SourceFiles& own, const SourceFiles& all, const std::string& universal,
                     const ReadOptions& options) {
  Reader reader(source, own);
  Checkpoint checkpoint = reader.read(universal, options);
  const Value model_file = checkpoint.native.at("model_file");
  if (model_file.has("num_experts")) {
    std::vector<Tensor> experts = read_expert_files(source, all, model_file);
    Value layers = Value::list();
    for (const Tensor& tensor : experts) {
      const std::optional<ExpertKey> key = ExpertKey::of(tensor.name);
      if (key && (layers.empty() || layers.items().back() != key->layer)) layers.push_back(key->layer);
    }
    checkpoint.native.set("expert_layers", layers);
    add_loose(checkpoint, std::move(experts), reader.unplaced, source);
  } else if (!reader.unplaced.empty() || checkpoint.main().tensors.empty()) {
    throw input_error(
        "has no weights in its module, as a pipeline saves it, but no layer_*-model_states.pt; restore those");
  }
  return checkpoint;
}

bool can_write_experts(const Value& native) {
  const Value counts = native.at("model_file").get("num_experts");
  return native.has("degrees") && native.get("round_robin") != true && counts.is_sequence() &&
         counts.items().size() == native.at("expert_layers").items().size() &&
         native.at("degrees").items().size() == native.at("groups").items().size();
}

}  // namespace

Checkpoint read_files(Source& source, const SourceFiles& files, const std::string& universal,
                      const ReadOptions& options) {
  const std::vector<SourceFiles> by_rank = by_model_parallel_rank(files);
  const std::vector<SourceFiles> layers = layer_files_by_rank(files);
  const size_t degree = layers.empty() ? by_rank.size() : layers.size();
  if (by_rank.size() > 1 && !universal.empty())
    throw input_error(
        "is a Universal Checkpoint of a model-parallel run, which reshard does not read; name the original");
  const bool has_experts = std::ranges::any_of(
      files, [](const SourceFile* file) { return matches_glob("*expert_*_model_states.pt", base_name(file->name)); });
  if (has_experts && (by_rank.size() > 1 || !layers.empty()))
    throw input_error("has experts together with tensor or pipeline parallelism, which reshard does not read");
  std::vector<Checkpoint> ranks;
  for (size_t rank = 0; rank < std::min(degree, by_rank.size()); ++rank) {
    std::vector<SourceFiles> stages;
    for (size_t i = rank; i < by_rank.size(); i += degree) stages.push_back(by_rank[i]);
    ranks.push_back(layers.empty() ? read_rank(source, by_rank[rank], files, universal, options)
                                   : read_stages(source, stages, layers[rank], universal, options));
    const Value saved = ranks.back().native.at("model_file").get("mp_world_size");
    if ((saved.is_integer() && saved != by_rank.size()) || by_rank.size() % degree != 0)
      throw input_error("was saved by {} {}-parallel ranks, but has the files of {}", describe(saved),
                        layers.empty() ? "tensor" : "model", by_rank.size());
  }
  const Value native = ranks.front().native;
  const bool is_joined = ranks.size() > 1;
  const Value recorded = recorded_splits(native.at("model_file").get("universal_checkpoint_info"), std::ssize(ranks));
  Checkpoint checkpoint =
      is_joined ? merge_ranks(std::move(ranks), family::rules_for(family::config_in(source), {recorded, options.rules}),
                              options.parts, source.catalog())
                : std::move(ranks.front());
  if (layers.empty() && !has_experts && !is_joined) return checkpoint;
  if (has_experts && can_write_experts(native)) return checkpoint;
  checkpoint.native = native.at("stage") == 0 ? Value()
                                              : Value::dict({{"format", format_name},
                                                             {"version", native_version},
                                                             {"stage", native.at("stage")},
                                                             {"is_joined", true}});
  if (layers.empty() && !has_experts) return checkpoint;
  checkpoint.notes.remark("the source's {} are read as one model, and DeepSpeed's files for them are not written",
                          has_experts ? "experts" : "stages");
  if (!has_experts && checkpoint.main().optimizer().empty())
    checkpoint.notes.unchecked("nothing lists a pipeline's layers, so a missing file of one would not be noticed");
  return checkpoint;
}

}  // namespace reshard::zero

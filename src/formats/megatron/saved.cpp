#include "formats/megatron/saved.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/key_map.hpp"
#include "formats/megatron/masters.hpp"
#include "formats/megatron/megatron.hpp"
#include "pytorch/safetensors_files.hpp"
#include "transform/rules/placement.hpp"

namespace reshard::megatron {
namespace {

Value attributes_of(const Value& args) {
  const Value found = args.is_object() ? args.as_object().attributes() : args;
  return found.is_dict() ? found.shallow_copy() : Value::dict();
}

/// A later stage has a copy of the embedding, as a tied output or for multi-token prediction. It becomes a replica.
void set_copies_aside(std::vector<Tensor>& tensors, bool is_tied) {
  std::vector<Tensor> copies;
  std::set<std::string> seen;
  for (Tensor& tensor : std::exchange(tensors, {})) {
    const bool is_copy =
        (is_tied && tensor.name == output_name) || (is_of_embedding(tensor.name) && !seen.insert(tensor.key()).second);
    (is_copy ? copies : tensors).push_back(std::move(tensor));
  }
  for (const Tensor& copy : copies) {
    const std::string name = copy.name == output_name ? embedding_name : copy.name;
    const auto first = std::ranges::find_if(
        tensors, [&](const Tensor& tensor) { return tensor.name == name && tensor.slot == copy.slot; });
    if (first == tensors.end() || first->shape != copy.shape || first->dtype != copy.dtype)
      throw input_error("ties '{}' to the embedding, which is missing or has another shape or dtype", copy.key());
    for (const auto* pieces : {&copy.pieces, &copy.replicas})
      first->replicas.insert(first->replicas.end(), pieces->begin(), pieces->end());
  }
}

void sort_like_modules(std::vector<Tensor>& model, const Scheme& scheme) {
  std::vector<std::string> names;
  for (const Tensor& tensor : model) names.push_back(tensor.name);
  const std::optional<std::vector<size_t>> order = scheme.module_order(names);
  if (!order) return;
  std::vector<Tensor> sorted;
  for (const size_t i : *order) sorted.push_back(std::move(model[i]));
  model = std::move(sorted);
}

}  // namespace

Saved::Saved(const TensorTree& tree, const Value& common, std::string_view layout, const Value& other_args)
    : args{attributes_of(common.has("args") ? tree.attach_to(checkpoint, common.at("args")) : other_args)},
      groups(args) {
  checkpoint.shards = Grid(args).size();
  checkpoint.native =
      Value::dict({{"format", format_name}, {"version", native_version}, {"args", args.all}, {"layout", layout}});
  if (!common.has("args") && !args.all.empty()) checkpoint.native.set("has_args", false);
  for (const auto& [key, value] : common.entries()) {
    const char* taken = "@(args|model*([0-9])|optimizer|rng_state|rerun_state_machine|content_metadata)";
    if (!key.is_text() || !matches_glob(taken, key.as_text()))
      checkpoint.state.set(key, tree.attach_to(checkpoint, value));
  }
  for (const char* key : sample_counters) {
    if (args.all.has(key)) checkpoint.state.set(key, args.get(key));
  }
  if (!common.get("rerun_state_machine").empty())
    checkpoint.notes.dropped("'rerun_state_machine', which belongs to the ranks that saved it");
}

std::vector<size_t> Saved::take_groups(const TensorTree& tree, const Value& optimizer, const Catalog& catalog) {
  std::vector<size_t> positions;
  const Value& inner = inner_state_dict(optimizer);
  for (const Value& group : inner.at("param_groups").items()) {
    const Value step = group.get("step");
    if (step.is_tensor()) groups.add_step(tree.tensors.at(step.as_tensor()).number(catalog).value_or(-1), true);
    positions.push_back(groups.add(tree.attach_to(checkpoint, step.is_tensor() ? group.without({"step"}) : group)));
  }
  if (optimizer.has("grad_scaler") && !checkpoint.state.has("grad_scaler"))
    checkpoint.state.set("grad_scaler", tree.attach_to(checkpoint, optimizer.at("grad_scaler")));
  return positions;
}

bool Saved::read_for_optimizer(const ReadOptions& options, const std::function<void()>& step) {
  const size_t attached = checkpoint.attached.size();
  try {
    step();
    return true;
  } catch (const Error& error) {
    if (options.parts != Parts::model || !is_bad_input(error)) throw;
  }
  checkpoint.main().optimizer() = {};
  checkpoint.attached.resize(attached);
  checkpoint.state = checkpoint.state.without({"grad_scaler"});
  checkpoint.native = checkpoint.native.without({"optimizer", "step_in_group"});
  checkpoint.notes.remark("the optimizer cannot be read, so the values are the saved weights and not their masters");
  return false;
}

void Saved::leave_out_optimizer(std::string why) {
  checkpoint.main().optimizer() = {.unsupported = std::move(why)};
  checkpoint.native = checkpoint.native.without({"optimizer"});
}

Checkpoint Saved::finish(Source& source, const ReadOptions& options) {
  if (checkpoint.main().tensors.empty()) throw input_error("holds no weights");
  const bool has_tied_copy = args.get(untie_key) == false && Grid(args).pp > 1;
  set_copies_aside(checkpoint.main().tensors, has_tied_copy);
  set_copies_aside(checkpoint.main().optimizer().tensors, has_tied_copy);
  add_tied_output(checkpoint, args);
  const Value as_local = family::with_entries(args.all, {{"transformer_impl", "local"}, {"moe_grouped_gemm", false}});
  const Scheme scheme(Args{as_local}, pointers_to(checkpoint.main().tensors), options.rules);
  sort_like_modules(checkpoint.main().tensors, scheme);
  for (auto* tensors : {&checkpoint.main().tensors, &checkpoint.main().optimizer().tensors}) {
    for (Tensor& tensor : *tensors) {
      const Rule* rule = Name::parse(tensor.name).layer ? nullptr : scheme.rules().find_placing(tensor.name);
      tensor.is_padded = rule != nullptr && rule->padded;
    }
  }
  if (!checkpoint.training_dtype && is_castable(checkpoint.main().tensors.front().dtype))
    checkpoint.training_dtype = checkpoint.main().tensors.front().dtype;
  const auto finish_optimizer = [&] {
    check_state_follows_parameters(checkpoint, checkpoint.main());
    if (!options.only_listed || args.is_set("use_precision_aware_optimizer")) check_masters(checkpoint, args, source);
    groups.finish(checkpoint, source.catalog());
  };
  if (!checkpoint.native.get("optimizer").is_none() && read_for_optimizer(options, finish_optimizer))
    promote_masters(checkpoint, source.catalog());
  return std::move(checkpoint);
}

void set_steps_aside(const TensorTree& tree, const Value& optimizer, Catalog& catalog) {
  for (const auto& [position, path] : paths_of_tensors(optimizer)) {
    const Tensor& tensor = tree.tensors.at(position);
    if (path.ends_with("step") && tensor.count() == 1) set_aside(tensor, Fate::used, catalog);
  }
}

std::vector<Value> chained(const Value& optimizer) {
  if (optimizer.is_sequence()) return optimizer.items().size() == 1 ? chained(optimizer.item(0)) : optimizer.items();
  std::vector<Value> parts;
  while (optimizer.has(parts.size())) parts.push_back(optimizer.at(parts.size()));
  return parts.empty() ? std::vector{optimizer} : parts;
}

}  // namespace reshard::megatron

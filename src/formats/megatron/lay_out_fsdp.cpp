#include "base/text.hpp"
#include "formats/megatron/job.hpp"
#include "formats/shared/dcp/folder_writer.hpp"
#include "transform/reshape.hpp"

namespace reshard::megatron {
namespace {

/// Layers and experts are numbered through the whole model.
std::string fsdp_key(const Name& name, const Scheme& scheme) { return scheme.in_job(name).text(scheme.is_grouped()); }

/// The parts in which a tensor is saved, by what follows its key.
std::map<std::string, Value> add_parts(dcp::FolderTree& tree, const Tensor& tensor, bool has_halves) {
  const auto leaf = [&](Tensor part) {
    tree.leaves.push_back({&tree.made.emplace_back(std::move(part)), true});
    return Value::tensor(tree.leaves.size() - 1);
  };
  if (!has_halves) return {{"", leaf(tensor)}};
  const int64_t rows = tensor.shape.at(0) / 2;
  return {{"_w", leaf(slice(tensor, 0, 0, rows))}, {"_v", leaf(slice(tensor, 0, rows, rows))}};
}

}  // namespace

void add_fsdp_files(Layout& layout, const std::shared_ptr<const Job>& job) {
  const Distribution& distribution = job->distribution;
  dcp::FolderTree tree = dcp::FolderTree::of(
      job->checkpoint, job->catalog, [&](const StateDictWriter& writer) { return writer.attached(job->common()); });
  Value model = Value::dict();
  Value state = Value::dict();
  Value options = Value::dict();
  for (const Distribution::Entry& entry : distribution.entries()) {
    if (!entry.tensor->tied_to.empty()) continue;
    const std::string key = fsdp_key(entry.name, distribution.scheme);
    const bool has_halves =
        distribution.args.is_set("swiglu") && matches_glob("?(*.)linear_fc1.@(weight|bias)", entry.name.rest);
    for (const auto& [end, value] : add_parts(tree, *entry.tensor, has_halves))
      model.set(fmt::format("module.{}{}", with_older_mtp(key), end), value);
    if (entry.slots.empty()) continue;
    // Each wrapper of the model adds a prefix, and only a model of 16 bits has the one that casts.
    const char* prefix = job->checkpoint.training_dtype == DType::float32 ? "module.module." : "module.module.module.";
    for (const Tensor* slot : entry.slots) {
      for (const auto& [end, value] : add_parts(tree, *slot, has_halves)) {
        const std::string own =
            fmt::format("{}{}{}", prefix, replace_all(key, "mtp_model_layer", "transformer_layer"), end);
        if (!state.has(own)) state.set(own, Value::dict());
        state.get(own).set(slot->slot, value);
      }
    }
    const auto groups = job->groups.of(chain_of(entry.name.expert.has_value(), job->grid));
    options.set(prefix + key, groups.at(job->groups.group_of(*entry.tensor)).second);
  }
  tree.root.set("model", model);
  if (job->has_optimizer())
    tree.root.set("optimizer", Value::dict({{"state", state}, {"param_to_group_meta", options}}));
  dcp::add_folder(layout, layout.folder, std::move(tree), Value::list());
  for (OutputFile& file : layout.files) file.shard.reset();  // Any rank may ask for any chunk.
}

}  // namespace reshard::megatron

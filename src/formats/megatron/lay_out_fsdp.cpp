#include "base/text.hpp"
#include "formats/megatron/job.hpp"
#include "formats/megatron/saved_parts.hpp"
#include "formats/shared/dcp/folder_writer.hpp"
#include "transform/reshape.hpp"

namespace reshard::megatron {
namespace {

/// Layers and experts are numbered through the whole model.
std::string fsdp_key(const Name& name, const Scheme& scheme) { return scheme.in_job(name).text(scheme.is_grouped()); }

/// The parts in which a tensor is saved, by what follows its key.
std::map<std::string, Value> add_parts(dcp::FolderTree& tree, const Tensor& tensor,
                                       const std::vector<SavedPart>& parts) {
  const auto leaf = [&](Tensor part) {
    tree.leaves.push_back({&tree.made.emplace_back(std::move(part)), true});
    return Value::tensor(tree.leaves.size() - 1);
  };
  std::map<std::string, Value> leaves;
  for (const SavedPart& part : parts) leaves[part.ending] = leaf(slice(tensor, 0, part.rows.begin, part.rows.size()));
  if (parts.empty()) leaves[""] = leaf(tensor);
  return leaves;
}

/// Mamba's tensors stay whole here.
std::vector<SavedPart> parts_of(const Distribution::Entry& entry, const Distribution& distribution) {
  if (distribution.args.is_set("swiglu") && matches_glob("?(*.)linear_fc1.@(weight|bias)", entry.name.rest)) {
    const int64_t rows = entry.tensor->shape.at(0) / 2;
    return {{"_w", {0, rows}}, {"_v", {rows, 2 * rows}}};
  }
  return entry.name.rest.starts_with("mixer.") ? std::vector<SavedPart>()
                                               : saved_parts(*entry.tensor, distribution.scheme.rules());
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
    const std::vector<SavedPart> parts = parts_of(entry, distribution);
    for (const auto& [end, value] : add_parts(tree, *entry.tensor, parts))
      model.set(fmt::format("module.{}{}", with_older_mtp(key), end), value);
    if (entry.slots.empty()) continue;
    // Each wrapper of the model adds a prefix, and only a model of 16 bits has the one that casts.
    const char* prefix = job->checkpoint.training_dtype == DType::float32 ? "module.module." : "module.module.module.";
    for (const Tensor* slot : entry.slots) {
      for (const auto& [end, value] : add_parts(tree, *slot, parts)) {
        const std::string own = fmt::format("{}{}{}", prefix, with_older_mtp(key), end);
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

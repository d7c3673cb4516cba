#include "formats/shared/zero/groups.hpp"
#include "formats/shared/zero/masters.hpp"
#include "formats/shared/zero/tag_folder.hpp"
#include "pytorch/names.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/tensor_tree.hpp"
#include "storage/path.hpp"

namespace reshard::zero {
namespace {

/// From stages 1 and 2 a file has {"param": tensor}, and from stage 3 a flat tensor. A step is a scalar.
Tensor tensor_of_file(TorchArchive archive, const FlatParameter& member, bool is_step, Catalog& catalog) {
  archive.stored.move_into(catalog);
  const Value value = archive.root.is_dict() ? archive.root.at("param") : archive.root;
  if (value.is_number()) return tensor_of_number(value, catalog);
  const View& view = archive.view(value);
  if (is_step || view.shape == member.shape) return Tensor::of(member.key, view);
  Tensor tensor{.name = member.key, .dtype = view.dtype, .shape = member.shape};
  tensor.add_flat(view, 0);
  tensor.finish();
  return tensor;
}

std::vector<std::string> base_names(const SourceFiles& files) {
  std::vector<std::string> names;
  for (const SourceFile* file : files) names.push_back(base_name(file->name));
  return names;
}

/// The script always writes Adam's moments, so a file that some parameter lacks has been lost.
SourceFiles files_of_parameter(Source& source, const std::string& folder, const FlatParameter& member, bool has_steps) {
  SourceFiles files;
  for (const std::string slot : {"fp32", "step", "exp_avg", "exp_avg_sq"}) {
    if (slot == "step" && !has_steps) continue;
    const std::string name = join_path(folder, member.key + "/" + slot + ".pt");
    files.push_back(source.find(name));
    if (files.back() == nullptr) throw input_error("lacks '{}'; did the conversion or the copy finish?", name);
  }
  return files;
}

}  // namespace

Masters read_universal(Source& source, const std::string& folder, const Value& shapes, Checkpoint& checkpoint) {
  const SourceFile* file = source.find(join_path(folder, "optimizer_state.pt"));
  if (file == nullptr)
    throw input_error("lacks '{}/optimizer_state.pt'; did the conversion or the copy finish?", folder);
  const TensorTree tree = read_tree(source, *file);
  const bool is_stage_3 = tree.root.has(masters_of_stage_3);
  const std::string_view masters_key = is_stage_3 ? masters_of_stage_3 : masters_of_stage_2;
  const Value wrapper =
      tree.root.without({"param_groups", "optimizer_state_dict", masters_key, "param_alignment_paddings"});
  take_wrapper(checkpoint, tree.attach_to(checkpoint, wrapper));
  checkpoint.native.set("masters_key", masters_key);
  checkpoint.native.set("prefix", checkpoint.training_dtype == DType::bfloat16 ? "bf16_" : "");

  std::vector<std::vector<FlatParameter>> flats;
  for (const Value& of_flat : shapes.items()) flats.push_back(parameters_of(of_flat));
  SourceFiles files;
  std::vector<std::pair<size_t, const FlatParameter*>> owners;
  for (size_t flat = 0; flat < flats.size(); ++flat) {
    for (const FlatParameter& member : flats[flat]) {
      const bool has_steps = source.find(join_path(folder, member.key + "/step.pt")) != nullptr;
      std::ranges::copy(files_of_parameter(source, folder, member, has_steps), std::back_inserter(files));
      owners.resize(files.size(), {flat, &member});
    }
  }
  std::vector<TorchArchive> archives = read_archives(source, files);
  const std::vector<std::string> names = base_names(files);
  Masters masters;
  const auto add_slot = [&](Tensor tensor, const FlatParameter& member, std::string slot) {
    tensor.name = without_wrappers(member.key);
    tensor.slot = std::move(slot);
    checkpoint.main().optimizer().tensors.push_back(std::move(tensor));
  };
  for (size_t i = 0; i < files.size(); ++i) {
    const auto& [flat, member] = owners[i];
    Tensor tensor = blame(files[i]->path, [&, &of = *member] {
      return tensor_of_file(std::move(archives[i]), of, names[i] == "step.pt", source.catalog());
    });
    if (names[i] != "fp32.pt") {
      add_slot(std::move(tensor), *member, names[i].substr(0, names[i].size() - 3));
      continue;
    }
    masters.emplace(member->key, std::move(tensor));
    // From stage 3, the steps are only in the copy of rank 0's state.
    const Value step = tree.root.get("optimizer_state_dict").get("state").get(flat).get("step");
    if (step.is_none() || names[i + 1] == "step.pt") continue;
    add_slot(step.is_tensor() ? tree.tensors.at(step.as_tensor()) : tensor_of_number(step, source.catalog()), *member,
             "step");
  }
  if (is_stage_3) {
    for (const std::string_view key : {masters_key, std::string_view("optimizer_state_dict")})
      set_aside(tree.root.get(key), tree.tensors, Fate::dropped, source.catalog());
    checkpoint.notes.dropped(
        "rank 0's old slices in optimizer_state.pt, since the parameters' own files have those values");
  }
  take_groups(checkpoint, flats, tree.attach_to(checkpoint, tree.root.at("param_groups")), {}, source.catalog());
  return masters;
}

}  // namespace reshard::zero

#include "formats/shared/zero/loose_files.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "pytorch/master_check.hpp"
#include "pytorch/names.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/tensor_tree.hpp"
#include "storage/path.hpp"

namespace reshard::zero {
namespace {

int64_t number_in(const SourceFile& file, std::string_view word) {
  const std::string name = base_name(file.name);
  const std::optional<Range> digits = number_after(name, word);
  return digits ? parse_count(name.substr(digits->begin, digits->size())).value_or(-1) : 0;
}

void add_missing(std::vector<Tensor>& tensors, std::vector<Tensor>& more) {
  std::set<std::string> keys;
  for (const Tensor& tensor : tensors) keys.insert(tensor.key());
  for (Tensor& tensor : more) {
    if (!keys.contains(tensor.key())) tensors.push_back(std::move(tensor));
  }
}

}  // namespace

std::vector<Tensor> read_loose_files(Source& source, const SourceFiles& files,
                                     const std::function<std::string(const SourceFile&)>& prefix_of) {
  std::vector<TorchArchive> archives = read_archives(source, files);
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < files.size(); ++i) {
    const TensorTree tree = tree_of(std::move(archives[i]), source.catalog());
    blame(files[i]->path, [&] {
      for (const auto& [key, value] : tree.root.entries()) {
        if (value.is_none()) continue;  // An empty `_extra_state`.
        tensors.emplace_back(tree.tensors.at(value.as_tensor())).name =
            without_wrappers(prefix_of(*files[i]) + key.as_text());
      }
    });
  }
  return tensors;
}

std::vector<SourceFiles> layer_files_by_rank(const SourceFiles& files) {
  std::map<int64_t, SourceFiles> by_rank;
  for (const SourceFile* file : files) {
    if (matches_glob("layer_+([0-9])?(-model_+([0-9]))-model_states.pt", base_name(file->name)))
      by_rank[number_in(*file, "model")].push_back(file);
  }
  std::vector<SourceFiles> ranks;
  for (auto& [rank, own] : by_rank) {
    if (rank != std::ssize(ranks) || (!ranks.empty() && own.size() != ranks.front().size()))
      throw input_error(
          "does not have the same layer files for each tensor-parallel rank up to {}; name the folders of all nodes",
          rank);
    std::ranges::sort(own, {}, [](const SourceFile* file) { return number_in(*file, "layer"); });
    ranks.push_back(std::move(own));
  }
  return ranks;
}

std::vector<Tensor> read_layer_files(Source& source, const SourceFiles& files) {
  return read_loose_files(source, files,
                          [](const SourceFile& file) { return fmt::format("{}.", number_in(file, "layer")); });
}

void unite(Checkpoint& whole, Checkpoint part) {
  std::vector<ParameterGroup>& groups = whole.main().optimizer().groups;
  if (groups.size() != part.main().optimizer().groups.size())
    throw input_error("has stages with {} and with {} optimizer groups, which reshard cannot match", groups.size(),
                      part.main().optimizer().groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    const std::set<std::string> known(groups[i].parameters.begin(), groups[i].parameters.end());
    std::ranges::copy_if(part.main().optimizer().groups[i].parameters, std::back_inserter(groups[i].parameters),
                         [&](const std::string& name) { return !known.contains(name); });
  }
  add_missing(whole.main().tensors, part.main().tensors);
  add_missing(whole.main().optimizer().tensors, part.main().optimizer().tensors);
  whole.notes.add(part.notes);
  if (!part.main().optimizer().unsupported.empty())
    whole.main().optimizer().unsupported = part.main().optimizer().unsupported;
}

void add_loose(Checkpoint& checkpoint, std::vector<Tensor> loose, const std::vector<std::string>& unplaced,
               Source& source) {
  const TensorIndex model(checkpoint.main().tensors);
  const TensorIndex weights(loose);
  std::vector<MasterAndWeight> pairs;
  for (const std::string& name : unplaced) {
    const Tensor* weight = weights.find(name);
    // The files do not tell which layers a tied module is.
    if (weight == nullptr && name.starts_with("tied_modules.")) continue;
    if (weight == nullptr || weight->shape != model.find(name)->shape)
      throw input_error("has a master weight for '{}', but no file with a weight like it; restore that layer's file",
                        name);
    pairs.push_back({model.find(name), weight});
  }
  check_masters(pairs, source, "is a file from another step, or of another rank?");
  std::vector<Tensor> others;
  for (Tensor& tensor : loose) {
    if (!checkpoint.training_dtype && (tensor.dtype == DType::float16 || tensor.dtype == DType::bfloat16))
      checkpoint.training_dtype = tensor.dtype;
    (model.find(tensor.name) != nullptr ? checkpoint.main().working_copies : others).push_back(std::move(tensor));
  }
  std::ranges::move(others, std::back_inserter(checkpoint.main().tensors));
}

}  // namespace reshard::zero

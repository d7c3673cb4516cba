#include "formats/safetensors/safetensors.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/safetensors.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/state_file.hpp"
#include "storage/path.hpp"

namespace reshard::safetensors {
namespace {

constexpr std::string_view model_file = "model.safetensors";
constexpr std::string_view optimizer_file = "optimizer.safetensors";

SourceFiles files_of_tensors(Source& source) {
  const SourceFiles files = source.files();
  const std::vector<std::string> heads = source.heads(files);
  SourceFiles found;
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i]->name.ends_with(".safetensors") || looks_like_safetensors(heads[i])) found.push_back(files[i]);
  }
  return found;
}

/// A slot's name ends the key. It is the last component, unless only a longer one leaves a parameter's name.
void split_key(Tensor& tensor, const TensorIndex& model) {
  const std::string key = tensor.name;
  const size_t last = key.rfind('.');
  if (last == std::string::npos || last == 0 || last + 1 == key.size()) {
    throw input_error("expected optimizer state named <parameter>.<slot>, found '{}'", key);
  }
  size_t dot = last;
  while (dot != std::string::npos && dot != 0 && model.find(key.substr(0, dot)) == nullptr)
    dot = key.rfind('.', dot - 1);
  if (dot == std::string::npos || dot == 0) dot = last;
  tensor.name = key.substr(0, dot);
  tensor.slot = key.substr(dot + 1);
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) { return !files_of_tensors(source).empty(); }

Checkpoint read(Source& source, const ReadOptions& options) {
  SourceFiles models;
  SourceFiles optimizers;
  for (const SourceFile* file : files_of_tensors(source))
    (base_name(file->name) == optimizer_file ? optimizers : models).push_back(file);
  if (models.size() > 1 && source.is_folder()) {
    throw input_error("holds several safetensors files ({}) and no index; name those that make up the model",
                      list_some(names_of(models)));
  }
  if (options.parts == Parts::model) optimizers.clear();

  Checkpoint checkpoint;
  checkpoint.main().tensors = joined(read_safetensors_files(source, models));
  const TensorIndex model(checkpoint.main().tensors);
  for (auto& tensors : read_safetensors_files(source, optimizers)) {
    for (Tensor& tensor : tensors) blame(optimizers.front()->path, [&] { split_key(tensor, model); });
    std::ranges::move(tensors, std::back_inserter(checkpoint.main().optimizer().tensors));
  }
  read_state_file(source, checkpoint);
  return checkpoint;
}

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  Layout layout{.claims = {std::string(model_file), std::string(optimizer_file), std::string(state_file_name)}};
  if (!checkpoint.main().tensors.empty()) {
    layout.files.push_back(safetensors_file(std::string(model_file), pointers_to(checkpoint.main().tensors)));
    layout.files.back().is_marker = true;
  }
  if (!checkpoint.main().optimizer().tensors.empty()) {
    layout.files.push_back(
        safetensors_file(std::string(optimizer_file), pointers_to(checkpoint.main().optimizer().tensors)));
  }
  if (auto file = lay_out_state_file(checkpoint, target.catalog, all_but_tensors(checkpoint, target.catalog))) {
    layout.files.push_back(*file);
  }
  return layout;
}

const Format format{.name = "safetensors",
                    .summary = "model.safetensors and optimizer.safetensors",
                    .detect = detect,
                    .read = read,
                    .writer = {.lay_out = lay_out},
                    .is_plain_file = true,
                    .companions = "state.pt optimizer.@(pt|bin)"};

}  // namespace reshard::safetensors

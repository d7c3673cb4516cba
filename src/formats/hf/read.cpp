#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "family/config.hpp"
#include "formats/hf/hf.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/state_dict_reader.hpp"
#include "trainer/trainer.hpp"

namespace reshard::hf {
namespace {

struct Weights {
  SourceFiles files;
  Value file_by_name;  ///< None without an index.
  bool are_safetensors = false;
};

Weights follow_index(Source& source, const SourceFile& index) {
  return blame(index.path, [&] {
    Weights weights{.file_by_name = parse_json(source.read(index)).at("weight_map")};
    std::set<std::string, decltype(&natural_less)> names(natural_less);
    for (const auto& entry : weights.file_by_name.entries()) names.insert(entry.second.as_text());
    if (names.empty()) throw input_error("expected the names of the model's tensors, found an empty weight_map");
    for (const std::string& name : names) {
      weights.files.push_back(source.find(name));
      if (weights.files.back() == nullptr)
        throw input_error("lists '{}', which is missing; did the download or copy finish?", name);
    }
    return weights;
  });
}

/// The file of weights, or their index, that transformers would take. A lone model.safetensors without a config is
/// plain safetensors.
const SourceFile* first_file(Source& source) {
  const bool has_config = source.find(std::string(family::config_name)) != nullptr;
  for (const std::string name : {"model.safetensors", "pytorch_model.bin"}) {
    if (const SourceFile* file = source.find(name)) {
      const bool is_hf = source.wrote(*file) ? source.manifest()->format == format.name
                                             : has_config && source.find("optimizer.safetensors") == nullptr;
      return is_hf ? file : nullptr;
    }
    if (const SourceFile* index = source.find(name + ".index.json")) return index;
  }
  return nullptr;
}

Weights find_weights(Source& source, Parts parts) {
  for (const char* name : of_all_trainers(&Trainer::weight_files)) {
    const SourceFile* file = source.find(name);
    if (file != nullptr && parts != Parts::model) return {{file}};
  }
  const SourceFile& first = *first_file(source);
  Weights weights = first.name.ends_with(".json") ? follow_index(source, first) : Weights{{&first}};
  weights.are_safetensors = contains(first.name, ".safetensors");
  return weights;
}

TensorTree read_weights(Source& source, const Weights& weights) {
  TensorTree tree{Value::ordered_dict()};
  const auto add = [&](size_t file, const Value& name, Tensor tensor) {
    const std::string& file_name = weights.files[file]->name;
    if (weights.file_by_name.is_dict() && weights.file_by_name.get(name) != file_name) {
      throw file_error(weights.files[file]->path,
                       "holds {}, which the index does not put there; is it from another save?", describe(name));
    }
    tree.root.set(name, tree.add(std::move(tensor)));
  };
  if (weights.are_safetensors) {
    auto tensors = read_safetensors_files(source, weights.files);
    for (size_t file = 0; file < tensors.size(); ++file) {
      for (const Tensor& tensor : tensors[file]) add(file, tensor.name, tensor);
    }
  } else if (weights.file_by_name.is_none()) {
    return read_tree(source, *weights.files.front());
  } else {
    auto archives = read_archives(source, weights.files);
    for (size_t file = 0; file < archives.size(); ++file) {
      const TensorTree part = tree_of(std::move(archives[file]), source.catalog());
      blame(weights.files[file]->path, [&] {
        for (const auto& [name, value] : part.root.entries()) add(file, name, part.tensors.at(value.as_tensor()));
      });
    }
  }
  if (weights.file_by_name.is_none()) return tree;
  for (const auto& [name, file] : weights.file_by_name.entries()) {
    if (!tree.root.has(name))
      throw input_error("its index puts {} in {}, which lacks it", describe(name), describe(file));
  }
  return tree;
}

void restore_ties(Checkpoint& checkpoint, const Value& config) {
  std::vector<Tensor> aliases;
  const TensorIndex index(checkpoint.main().tensors);
  for (const family::Tie& tie : family::ties_of(config, index)) {
    if (index.find(tie.other) != nullptr ||
        (family::has_language_head(config) != true && config.get("tie_word_embeddings") != true))
      continue;
    Tensor& alias = aliases.emplace_back(*index.find(tie.embedding));
    alias.name = tie.other;
    if (alias.tied_to.empty()) alias.tied_to = tie.embedding;
  }
  std::ranges::move(aliases, std::back_inserter(checkpoint.main().tensors));
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return found_or_damaged([&] { return first_file(source) != nullptr; });
}

Checkpoint read(Source& source, const ReadOptions& options) {
  const Weights weights = find_weights(source, options.parts);
  Checkpoint checkpoint;
  const TensorTree tree = read_weights(source, weights);
  const KeyStyle style{.is_final = source.wrote(*weights.files.front())};
  StateDictReader{checkpoint, tree, source.catalog(), style}.take_model(tree.root);
  if (const SourceFile* file = source.find(std::string(family::config_name))) {
    add_side_file(checkpoint, source, *file, file->name);
    // For a folder of our own, the manifest knows the ties.
    if (!style.is_final) restore_ties(checkpoint, family::config_of(checkpoint, source.catalog()));
  }
  if (options.as_template && !checkpoint.main().tensors.empty() && is_castable(checkpoint.main().tensors.front().dtype))
    checkpoint.training_dtype = checkpoint.main().tensors.front().dtype;
  // Trainer saves this beside the model. safetensors sorts the names, which loses the order that its ids count through.
  for (const char* name : of_all_trainers(&Trainer::optimizer_files)) {
    const SourceFile* file = source.find(name);
    if (file == nullptr || options.parts == Parts::model || !checkpoint.main().optimizer().empty()) continue;
    const TensorTree optimizer = read_tree(source, *file);
    blame(file->path, [&] {
      StateDictReader{checkpoint, optimizer, source.catalog(), {}, !weights.are_safetensors}.take_optimizer(
          optimizer.root, options);
    });
  }
  return checkpoint;
}

const Format format{.name = "hf",
                    .summary = "a Hugging Face model folder, for from_pretrained",
                    .kind = Format::Kind::model,
                    .detect = detect,
                    .read = read,
                    .writer = {.prepare = prepare, .lay_out = lay_out, .settings = settings},
                    .dialect = family::Dialect::hub,
                    .companions = "optimizer.@(pt|bin|safetensors) adapter_config.json"};

}  // namespace reshard::hf

#include <algorithm>

#include "base/text.hpp"
#include "family/config.hpp"
#include "family/ties.hpp"
#include "formats/hf/hf.hpp"
#include "formats/hf/weight_map.hpp"
#include "pytorch/safetensors_files.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/state_dict_reader.hpp"
#include "trainer/trainer.hpp"

namespace reshard::hf {
namespace {

struct Weights {
  SourceFiles files;
  std::optional<WeightMap> index;
  bool are_safetensors = false;
};

Weights follow_index(Source& source, const SourceFile& index) {
  return blame(index.path, [&] {
    Weights weights{.index = WeightMap(source.read(index))};
    std::vector<std::string> names = weights.index->files;
    std::ranges::sort(names, natural_less);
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
  for (const char* glob : {"model.safetensors.index.*.json", "pytorch_model.bin.index.*.json"}) {
    SourceFiles variants = source.files();
    std::erase_if(variants, [&](const SourceFile* file) { return !matches_glob(glob, file->name); });
    if (variants.size() > 1)
      throw input_error("holds several variants ({}); name the files of one", list_some(names_of(variants)));
    if (!variants.empty()) return variants.front();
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

void check_against_index(const std::vector<std::vector<Tensor>>& by_file, const SourceFiles& files,
                         const WeightMap& index) {
  std::vector<bool> is_found(index.size());
  for (size_t file = 0; file < files.size(); ++file) {
    for (const Tensor& tensor : by_file[file]) {
      const std::optional<size_t> entry = index.find(tensor.name);
      if (!entry || index.file(*entry) != files[file]->name)
        throw file_error(files[file]->path, "holds {}, which the index does not put there; is it from another save?",
                         describe(tensor.name));
      is_found[*entry] = true;
    }
  }
  if (const size_t entry = std::ranges::find(is_found, false) - is_found.begin(); entry != is_found.size())
    throw input_error("its index puts {} in {}, which lacks it", describe(index.name(entry)),
                      describe(index.file(entry)));
}

/// Nothing for one torch file, which may hold more than tensors.
std::optional<std::vector<Tensor>> read_plain_weights(Source& source, const Weights& weights) {
  if (!weights.are_safetensors && !weights.index) return std::nullopt;
  std::vector<std::vector<Tensor>> by_file;
  if (weights.are_safetensors) by_file = read_safetensors_files(source, weights.files);
  for (auto& archive : read_archives(source, weights.are_safetensors ? SourceFiles() : weights.files)) {
    const TensorTree part = tree_of(std::move(archive), source.catalog());
    blame(weights.files[by_file.size()]->path, [&] {
      std::vector<Tensor>& tensors = by_file.emplace_back();
      for (const auto& [name, value] : part.root.entries())
        tensors.emplace_back(part.tensors.at(value.as_tensor())).name = name.as_text();
    });
  }
  if (weights.index) check_against_index(by_file, weights.files, *weights.index);
  return joined(std::move(by_file));
}

void read_model(Source& source, const Weights& weights, const KeyStyle& style, Checkpoint& checkpoint) {
  std::optional<std::vector<Tensor>> plain = read_plain_weights(source, weights);
  const TensorTree tree = plain ? TensorTree{Value::ordered_dict()} : read_tree(source, *weights.files.front());
  StateDictReader{checkpoint, tree, source.catalog(), style}.take_model(
      tree.root, std::move(plain).value_or(std::vector<Tensor>()));
}

void restore_ties(std::vector<Tensor>& model, const Value& config) {
  const size_t stored = model.size();
  family::restore_ties(model, family::ties_of(config, model));
  // Fingerprints count the usual ties, and no others.
  const std::vector<family::Tie> usual = family::usual_ties(config, model);
  for (Tensor& tensor : std::span(model).subspan(stored))
    tensor.is_implied = std::ranges::count(usual, tensor.name, &family::Tie::copy) == 0;
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return found_or_damaged([&] { return first_file(source) != nullptr; });
}

Checkpoint read(Source& source, const ReadOptions& options) {
  Weights weights = find_weights(source, options.parts);
  Checkpoint checkpoint;
  const KeyStyle style{.is_final = source.wrote(*weights.files.front())};
  read_model(source, weights, style, checkpoint);
  weights.index.reset();
  if (const SourceFile* file = source.find(std::string(family::config_name))) {
    add_side_file(checkpoint, source, *file, file->name);
    // For a folder of our own, the manifest knows the ties.
    if (!style.is_final) restore_ties(checkpoint.main().tensors, family::config_of(checkpoint, source.catalog()));
  }
  if (options.as_template) checkpoint.training_dtype = main_dtype(checkpoint.main().tensors);
  // Trainer saves this beside the model. safetensors sorts the names, which loses the order that its ids count through.
  for (const char* name : of_all_trainers(&Trainer::optimizer_files)) {
    const SourceFile* file = source.find(name);
    if (file == nullptr || options.parts == Parts::model || !checkpoint.main().optimizer().empty()) continue;
    const TensorTree optimizer = read_tree(source, *file);
    blame(file->path, [&] {
      const Value keys =
          StateDictReader{checkpoint, optimizer, source.catalog(), {}, !weights.are_safetensors}.take_optimizer(
              optimizer.root, options);
      if (!options.as_template) return;
      const std::string& first = weights.files.front()->name;
      checkpoint.native = Value::dict({{"format", format.name},
                                       {"version", 1},
                                       {"weights", is_known_as(&Trainer::weight_files, first) ? Value(first) : Value()},
                                       {"optimizer", name},
                                       {"has_ids", !keys.empty() && keys.entries().front().second.is_integer()}});
    });
  }
  Notes unheard;  // The ledger names what is left of a whole checkpoint.
  if (!options.as_template)
    take_other_files(checkpoint, source, options.parts == Parts::model ? checkpoint.notes : unheard);
  return checkpoint;
}

family::Outline outline_of(Source& source) {
  family::Outline outline;
  const SourceFile* first = nullptr;
  // The weights are often absent, or only pointers of Git LFS.
  const auto read_if_sound = [](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (!is_bad_input(error)) throw;
    }
  };
  read_if_sound([&] {
    first = first_file(source);
    if (first == nullptr) return;
    Checkpoint base;
    read_model(source, find_weights(source, Parts::model), {.is_final = true}, base);
    outline = {std::move(base.main().tensors), true};
    for (Tensor& tensor : outline.tensors)
      tensor = {.name = std::move(tensor.name), .dtype = tensor.dtype, .shape = tensor.shape};
  });
  if (outline.has_shapes || first == nullptr || !first->name.ends_with(".json")) return outline;
  blame(first->path, [&] {
    const WeightMap index(source.read(*first));
    for (size_t entry = 0; entry < index.size(); ++entry) outline.tensors.push_back({std::string(index.name(entry))});
  });
  return outline;
}

const Format format{.name = "hf",
                    .summary = "a Hugging Face model folder, for from_pretrained",
                    .kind = Format::Kind::model,
                    .detect = detect,
                    .read = read,
                    .writer = {.prepare = prepare, .lay_out = lay_out, .settings = settings, .outline_of = outline_of},
                    .for_resuming = &format_of_trainer,
                    .dialect = family::Dialect::hub,
                    .companions = "optimizer.@(pt|bin|safetensors) adapter_config.json"};

}  // namespace reshard::hf

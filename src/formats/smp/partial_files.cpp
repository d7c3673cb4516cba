#include "formats/smp/partial_files.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/ties.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/state_dict_reader.hpp"

namespace reshard::smp {
namespace {

constexpr std::string_view marker = "_smp_is_partial";

/// A dict of one file that has something of one rank.
struct SavedDict {
  const SourceFile* file = nullptr;
  std::shared_ptr<const TensorTree> tree;
  Value dict;
};

struct RankParts {
  SavedDict model;
  SavedDict optimizer;
  SavedDict masters;
  SavedDict rest;
  bool has_sharded_state = false;
};

using Grid = std::map<std::pair<int64_t, int64_t>, RankParts>;

bool any_is_marked(Source& source, const SourceFiles& files) {
  return !source.filter(files, [](const Window& bytes) { return torch_archive_mentions(bytes, marker); }).empty();
}

void enter(RankParts& rank, const SavedDict& whole, bool is_sharded) {
  const auto set = [&](SavedDict& part, const Value& dict) {
    if (part.file != nullptr)
      throw file_error(whole.file->path, "holds the same part as {}; name one checkpoint's files with a glob",
                       part.file->name);
    part = {whole.file, whole.tree, dict};
  };
  Value rest = Value::dict();
  std::vector<Value> dicts{whole.dict};
  for (const auto& [key, value] : whole.dict.entries()) {
    if (value.has(marker) || value.has("fp32_from_fp16")) {
      dicts.push_back(value);
    } else {
      rest.set(key, value);
    }
  }
  for (const Value& dict : dicts) {
    const Value inner = dict.has("fp32_from_fp16") ? dict.get("optimizer_state_dict") : dict;
    const bool is_optimizer = inner.has("param_groups") && (inner.has(marker) || dict.has("fp32_from_fp16"));
    if ((is_optimizer || dict.has("fp32_from_fp16")) && (is_sharded || inner.get("state").is_sequence())) {
      rank.has_sharded_state = true;
      continue;
    }
    if (dict.has("fp32_from_fp16")) set(rank.masters, dict);
    if (is_optimizer) set(rank.optimizer, inner);
    if (!dict.has("_smp_load_info") || (is_sharded && rank.model.file != nullptr)) continue;
    set(rank.model, dict);
    if (dict.identity() != whole.dict.identity()) rank.rest = {whole.file, whole.tree, rest};
  }
}

/// Ids count through the whole model, and a stage has entries for its own.
Value own_optimizer(const Value& saved) {
  Value groups = Value::list();
  for (const Value& group : saved.at("param_groups").items()) {
    Value ids = Value::list();
    for (const Value& id : group.at("params").items()) {
      if (saved.at("state").has(id)) ids.push_back(id);
    }
    groups.push_back(with_part(group, {"params"}, ids));
  }
  return Value::dict({{"state", saved.at("state")}, {"param_groups", groups}});
}

/// Each name of a tied weight has its own copy. Only the first has optimizer state, and a master weight.
void tie_copies(Checkpoint& checkpoint, const Catalog& catalog) {
  const auto slots = slots_by_parameter(checkpoint.main().optimizer());
  for (auto tensor = checkpoint.main().tensors.begin(); tensor != checkpoint.main().tensors.end(); ++tensor) {
    if (!tensor->name.ends_with("lm_head.weight") || slots.contains(tensor->name)) continue;
    const auto first = std::find_if(checkpoint.main().tensors.begin(), tensor, [&](const Tensor& other) {
      return family::may_be_tied(other.name, tensor->name) && have_equal_content(other, *tensor, catalog) == true;
    });
    if (first != tensor) tensor->tied_to = first->name;
  }
}

void take_masters(Checkpoint& checkpoint, const SavedDict& part, Catalog& catalog) {
  const auto slots = slots_by_parameter(checkpoint.main().optimizer());
  std::unordered_map<std::string, const Tensor*> masters;
  for (size_t g = 0; g < checkpoint.main().optimizer().groups.size(); ++g) {
    const std::vector<std::string>& names = checkpoint.main().optimizer().groups[g].parameters;
    const std::vector<Value>& tensors = part.dict.at("fp32_from_fp16").item(g).items();
    if (tensors.size() != names.size())
      throw input_error("has {} master weights in group {}, but the optimizer has state for {}", tensors.size(), g,
                        names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      if (slots.contains(names[i])) masters[names[i]] = &part.tree->tensors.at(tensors[i].as_tensor());
    }
  }
  for (Tensor& tensor : checkpoint.main().tensors) {
    const Tensor* master = masters[tensor.first_name()];
    if (master == nullptr) continue;
    checkpoint.training_dtype = tensor.dtype;
    set_aside(tensor, Fate::working_copy, catalog);
    tensor.take_values_of(*master);
  }
  const Value scaler = part.dict.without({"fp32_from_fp16", "optimizer_state_dict", marker});
  checkpoint.state.set("fp16_states", part.tree->attach_to(checkpoint, scaler));
}

Checkpoint read_rank(const RankParts& rank, const ReadOptions& options, Catalog& catalog) {
  Checkpoint checkpoint;
  blame(rank.model.file->path, [&] {
    StateDictReader{checkpoint, *rank.model.tree, catalog, {}}.take_model(
        rank.model.dict.without({marker, "_smp_load_info"}));
  });
  if (rank.rest.file != nullptr) checkpoint.state = rank.rest.tree->attach_to(checkpoint, rank.rest.dict);
  if (rank.optimizer.file != nullptr && (options.parts != Parts::model || rank.masters.file != nullptr)) {
    blame(rank.optimizer.file->path, [&] {
      StateDictReader{checkpoint, *rank.optimizer.tree, catalog, {}}.take_optimizer(own_optimizer(rank.optimizer.dict),
                                                                                    {});
    });
  }
  if (rank.has_sharded_state)
    checkpoint.main().optimizer() = {.unsupported =
                                         "it was saved with shard_optimizer_state, which records no names or offsets"};
  if (checkpoint.main().optimizer().naming != Optimizer::Naming::known)
    checkpoint.main().optimizer() = {.unsupported = "its ids fit a stage's parameters in several ways, or in none"};
  tie_copies(checkpoint, catalog);
  if (rank.masters.file != nullptr && !checkpoint.main().optimizer().tensors.empty())
    blame(rank.masters.file->path, [&] { take_masters(checkpoint, rank.masters, catalog); });
  if (checkpoint.main().optimizer().tensors.empty() &&
      std::ranges::find(checkpoint.main().tensors, DType::float16, &Tensor::dtype) != checkpoint.main().tensors.end()) {
    checkpoint.notes.remark("the weights are the float16 ones, since no master weights could be matched with them");
  }
  if (options.parts == Parts::model) checkpoint.main().optimizer() = {};
  return checkpoint;
}

}  // namespace

std::vector<Series> find_series(Source& source, const std::string& folder) {
  std::map<std::string, Series> by_stem;
  for (const SourceFile* file : source.files(folder)) {
    std::string stem = file->name.substr(0, file->name.size() - (file->name.ends_with(".pt") ? 3 : 0));
    Dims numbers;
    for (size_t at = 0; (at = stem.rfind('_')) != std::string::npos && parse_count(stem.substr(at + 1));
         stem.erase(at)) {
      numbers.insert(numbers.begin(), *parse_count(stem.substr(at + 1)));
    }
    if (!numbers.empty() && !contains(file->name, ".sagemaker-")) by_stem[stem][numbers] = file;
  }
  std::vector<Series> all;
  SourceFiles samples;
  for (const auto& [stem, series] : by_stem) {
    // A name may end in numbers of its own, such as a step. Those are not 0 in the first file.
    const Dims& first = series.begin()->first;
    auto own = std::max<int64_t>(std::ssize(first) - 3, 0);
    while (std::ssize(first) - own > 2 && first[own] != 0) ++own;
    Series& renumbered = all.emplace_back();
    for (const auto& [numbers, file] : series) {
      if (numbers.size() == first.size() && std::equal(first.begin(), first.begin() + own, numbers.begin()))
        renumbered[{numbers.begin() + own, numbers.end()}] = file;
    }
    samples.insert(samples.end(), {series.begin()->second, series.rbegin()->second});
    if (renumbered.size() != series.size() && any_is_marked(source, samples))
      throw input_error("holds several saves named '{}'; name the files of one with a glob", stem);
  }
  return any_is_marked(source, samples) ? all : std::vector<Series>();
}

std::vector<std::vector<Checkpoint>> read_partials(Source& source, const std::vector<Series>& all,
                                                   const ReadOptions& options) {
  Grid grid;
  for (const Series& series : all) {
    SourceFiles files;
    for (const auto& entry : series) files.push_back(entry.second);
    auto archives = read_archives(source, files);
    auto archive = archives.begin();
    for (const auto& [numbers, file] : series) {
      const auto tree = std::make_shared<const TensorTree>(tree_of(std::move(*archive++), source.catalog()));
      RankParts& rank = grid[{numbers[0], numbers.size() > 1 ? numbers[1] : 0}];
      blame(file->path,
            [&, &from = file, is_sharded = numbers.size() == 3] { enter(rank, {from, tree, tree->root}, is_sharded); });
    }
  }
  const auto any = [&](SavedDict RankParts::* part) {
    return std::ranges::find_if(grid, [&](const auto& rank) { return (rank.second.*part).file != nullptr; });
  };
  if (any(&RankParts::model) == grid.end()) {
    if (options.parts == Parts::model) return {};
    throw input_error(
        "has SMP's partial optimizer files, but no partial model files, which name their parameters; use --only model");
  }
  const Value info = any(&RankParts::model)->second.model.dict.at("_smp_load_info");
  const int64_t stages = info.at("pipeline_parallel_degree").as_integer();
  const int64_t degree = info.at("tensor_parallel_degree").as_integer();
  if (stages < 1 || degree < 1 || grid.rbegin()->first.first >= stages ||
      std::ranges::any_of(grid, [&](const auto& rank) { return rank.first.second >= degree; })) {
    throw input_error("has files beyond its {} pipeline and {} tensor-parallel ranks; are they left from another save?",
                      stages, degree);
  }
  std::vector<std::vector<Checkpoint>> checkpoints;
  for (int64_t pp = 0; pp < stages; ++pp) {
    checkpoints.emplace_back();
    for (int64_t tp = 0; tp < degree; ++tp) {
      const RankParts& rank = grid[{pp, tp}];
      const bool needs_optimizer = options.parts != Parts::model || any(&RankParts::masters) != grid.end();
      for (const auto& [part, what] : {std::pair(&RankParts::model, "model"),
                                       {&RankParts::optimizer, "optimizer"},
                                       {&RankParts::masters, "master weights"}}) {
        if ((rank.*part).file != nullptr || any(part) == grid.end() || (part != &RankParts::model && !needs_optimizer))
          continue;
        throw input_error("lacks the {} of pipeline rank {} and tensor-parallel rank {}; name the folders of all nodes",
                          what, pp, tp);
      }
      checkpoints.back().push_back(read_rank(rank, options, source.catalog()));
    }
  }
  return checkpoints;
}

}  // namespace reshard::smp

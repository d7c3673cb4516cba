#include "formats/smp/smp.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "family/config.hpp"
#include "family/dialects.hpp"
#include "family/rule_sets.hpp"
#include "formats/shared/dcp/folders.hpp"
#include "formats/smp/partial_files.hpp"
#include "pytorch/state_dict_reader.hpp"
#include "pytorch/state_dict_writer.hpp"
#include "storage/path.hpp"
#include "transform/rules/merge_ranks.hpp"

namespace reshard::smp {
namespace {

constexpr std::string_view full_tag = "fullmodel.pt";

std::string current_folder(Source& source) {
  const SourceFile* newest = source.find("newest");
  if (newest == nullptr || newest->size > mib) return "";
  std::string folder(trimmed(split(replace_all(trimmed(source.read(*newest)), "\r", "\n"), '\n').back()));
  if (!stays_inside(folder) || source.files(folder).empty())
    throw file_error(newest->path, "names '{}' in its last line, but no such folder is there", folder);
  return folder;
}

const Tensor* find_ending(const Checkpoint& checkpoint, std::string_view ending) {
  const auto found = std::ranges::find_if(checkpoint.main().tensors,
                                          [&](const Tensor& tensor) { return tensor.name.ends_with(ending); });
  return found == checkpoint.main().tensors.end() ? nullptr : &*found;
}

/// The config, with the two settings that the built-in rules depend on. The files show them in which keys and shapes
/// they have.
Value facts_of(const std::vector<Checkpoint>& ranks, const Value& config) {
  Value facts = config.is_dict() ? config.shallow_copy() : Value::dict();
  const bool saves_memory = find_ending(ranks.front(), "output.dense1.bias") != nullptr &&
                            find_ending(ranks.back(), "output.dense1.bias") == nullptr;
  facts.set("optimize", saves_memory ? "memory" : "speed");
  const Tensor* embedding = find_ending(ranks.front(), "word_embedding.weight");
  const Value width = facts.get(facts.has("n_embd") ? "n_embd" : "hidden_size");
  if (embedding == nullptr || embedding->shape.size() != 2) return facts;
  if (facts.get("vocab_size").is_integer() && embedding->shape[0] < facts.at("vocab_size").as_integer())
    facts.set("embedding", "rows");
  if (width.is_integer() && embedding->shape[1] < width.as_integer()) facts.set("embedding", "columns");
  return facts;
}

void add_stage(Checkpoint& whole, Checkpoint stage, const Catalog& catalog) {
  const auto step_of = [&](const Checkpoint& checkpoint) {
    const auto step = std::ranges::find(checkpoint.main().optimizer().tensors, "step", &Tensor::slot);
    return step == checkpoint.main().optimizer().tensors.end() ? std::nullopt : step->number(catalog);
  };
  if (step_of(whole) && step_of(stage) && step_of(whole) != step_of(stage)) {
    throw input_error("has pipeline stages at the steps {} and {}; is a file from another save?", *step_of(whole),
                      *step_of(stage));
  }
  for (const std::string& why : {whole.main().optimizer().unsupported, stage.main().optimizer().unsupported}) {
    if (!why.empty()) whole.main().optimizer() = stage.main().optimizer() = {.unsupported = why};
  }
  if (stage.main().optimizer().groups.size() != whole.main().optimizer().groups.size())
    throw input_error("has pipeline stages with different optimizer groups; are they from one run?");
  std::ranges::move(stage.main().tensors, std::back_inserter(whole.main().tensors));
  std::ranges::move(stage.main().optimizer().tensors, std::back_inserter(whole.main().optimizer().tensors));
  for (size_t g = 0; g < stage.main().optimizer().groups.size(); ++g)
    std::ranges::move(stage.main().optimizer().groups[g].parameters,
                      std::back_inserter(whole.main().optimizer().groups[g].parameters));
  whole.notes.add(stage.notes);
  whole.shards += stage.shards;
  static_cast<void>(TensorIndex(whole.main().tensors));  // No tensor is on two stages.
}

/// Nothing if only the model is wanted, and the partial files are all the optimizer's.
std::optional<Checkpoint> read_version_1(Source& source, const std::string& folder, const std::vector<Series>& series,
                                         const ReadOptions& options) {
  std::vector<std::vector<Checkpoint>> stages = read_partials(source, series, options);
  if (stages.empty()) return std::nullopt;
  const Value config = family::config_in(source);
  std::optional<Checkpoint> whole;
  for (std::vector<Checkpoint>& ranks : stages) {
    const Rules rules = family::rules_for(facts_of(ranks, config), {options.rules, "smp"});
    Checkpoint stage = merge_ranks(std::move(ranks), rules, options.parts, source.catalog());
    if (whole) {
      add_stage(*whole, std::move(stage), source.catalog());
    } else {
      whole = std::move(stage);
    }
  }
  for (const std::string name : {"user_content", "smp_config"}) {
    const SourceFile* file = source.find(join_path(folder, name + ".pt"));
    if (file == nullptr) continue;
    const TensorTree tree = read_tree(source, *file);
    whole->state.set(name, tree.attach_to(*whole, tree.root));
  }
  family::read_as(*whole, family::Dialect::smp, config, source.catalog());
  return whole;
}

std::vector<std::string> folders_of_version_2(Source& source) {
  std::vector<std::string> folders = source.folders();
  std::erase_if(folders,
                [&](const std::string& folder) { return !matches_glob("tp+([0-9])@(_ep+([0-9])|-+([0-9]))", folder); });
  return folders;
}

Checkpoint read_version_2(Source& source, const std::vector<std::string>& folders, const ReadOptions& options) {
  const bool names_degree = contains(folders.front(), "-");
  const int64_t degree =
      names_degree ? parse_count(split(folders.front(), '-')[0].substr(2)).value_or(0) : std::ssize(folders);
  std::vector<Checkpoint> ranks;
  for (int64_t rank = 0; rank < std::max(degree, std::ssize(folders)); ++rank) {
    const std::string name = names_degree ? fmt::format("tp{}-{}", degree, rank) : fmt::format("tp{}_ep0", rank);
    if (std::ranges::find(folders, name) == folders.end())
      throw input_error("expected the folder '{}' among {}; with expert parallelism, convert each folder by itself",
                        name, list_some(folders));
    ranks.push_back(dcp::read_folders(source, {name}, options));
  }
  return merge_ranks(std::move(ranks), family::rules_for(family::config_in(source), {options.rules}), options.parts,
                     source.catalog());
}

constexpr std::string_view user_prefix = "user_content_";

/// The one that has its user content beside it.
const SourceFile* full_model_in(Source& source) {
  for (const SourceFile* file : source.files()) {
    const std::string name = file->name.starts_with(user_prefix) ? file->name.substr(user_prefix.size()) : "";
    if (const SourceFile* model = stays_inside(name) && !name.empty() ? source.find(name) : nullptr) return model;
  }
  return nullptr;
}

Checkpoint read_full(Source& source, const SourceFile& model) {
  Checkpoint checkpoint;
  const TensorTree tree = read_tree(source, model);
  StateDictReader{checkpoint, tree, source.catalog(), {.is_final = source.wrote(model)}}.take_model(
      tree.root.without({"_smp_is_partial"}));
  const TensorTree user = read_tree(source, *source.find(std::string(user_prefix) + model.name));
  if (!user.root.empty()) checkpoint.state.set("user_content", user.attach_to(checkpoint, user.root));
  return checkpoint;
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return !folders_of_version_2(source).empty() || full_model_in(source) != nullptr || found_or_damaged([&] {
    const std::string folder = current_folder(source);
    return has_sharded_data_parallel(source, folder) || !find_series(source, folder).empty();
  });
}

Checkpoint read(Source& source, const ReadOptions& options) {
  const std::string folder = current_folder(source);
  if (has_sharded_data_parallel(source, folder)) return read_sharded_data_parallel(source, folder);
  if (const auto series = find_series(source, folder); !series.empty()) {
    if (auto whole = read_version_1(source, folder, series, options)) return std::move(*whole);
  }
  if (const auto folders = folders_of_version_2(source); !folders.empty())
    return read_version_2(source, folders, options);
  if (const SourceFile* model = full_model_in(source)) return read_full(source, *model);
  throw input_error("has SMP's partial optimizer files, but no model; name the model's file");
}

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  const bool has_own_names = find_ending(checkpoint, "attention.query.weight") != nullptr;
  const auto model = [has_own_names](const StateDictWriter& writer) {
    return has_own_names ? with_part(writer.model(), {"_smp_is_partial"}, false) : writer.model();
  };
  Layout layout;
  layout.files.emplace_back(file_of_whole_tensors(std::string(full_tag), checkpoint, target.catalog, model)).is_marker =
      true;
  layout.files.push_back(file_of_whole_tensors(fmt::format("user_content_{}", full_tag), checkpoint, target.catalog,
                                               [](const StateDictWriter&) { return Value::dict(); }));
  return layout;
}

const Format format{.name = "smp",
                    .summary = "SageMaker Model Parallel: partial checkpoints are read, and the full one written",
                    .kind = Format::Kind::model,
                    .detect = detect,
                    .read = read,
                    .writer = {.lay_out = lay_out},
                    .has_ranks_by_name = true};

}  // namespace reshard::smp

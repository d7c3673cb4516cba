#include <algorithm>
#include <numeric>

#include "codec/json.hpp"
#include "family/meta.hpp"
#include "formats/meta/meta.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/state_dict_writer.hpp"
#include "transform/reshape.hpp"
#include "transform/rules/placement.hpp"
#include "transform/select.hpp"

namespace reshard::meta {
namespace {

int64_t degree_of(const Checkpoint& checkpoint, const Target& target) {
  return target.count("tp").value_or(checkpoint.format == format_name ? checkpoint.shards : 1);
}

int64_t embedding_axis(const Checkpoint& checkpoint, const Target& target, bool matters, Notes& notes) {
  if (const Value* given = target.settings.find("embedding-axis")) {
    if (*given != "0" && *given != "1")
      throw usage_error("--embedding-axis expects 0 or 1, found {}", describe(*given));
    return *given == "1" ? 1 : 0;
  }
  if (const Value* native = checkpoint.native_of(format_name, native_version))
    return native->at("embedding_axis").as_integer();
  constexpr int64_t code_llama_vocabulary = 32016;
  const Tensor* embedding = TensorIndex(checkpoint.main().tensors).find(family::meta_embedding);
  const bool is_old = embedding != nullptr && !embedding->shape.empty() && embedding->shape[0] >= 32000 &&
                      embedding->shape[0] <= code_llama_vocabulary;
  if (matters)
    notes.guessed("the embedding is split for the code of Llama {}; --embedding-axis changes that", is_old ? 2 : 3);
  return is_old ? 1 : 0;
}

void check_degree(int64_t degree, const Checkpoint& checkpoint, const family::MetaParams& params, const Rules& rules) {
  const int64_t heads = params.count("n_heads");
  const int64_t groups = params.key_value_heads();
  int64_t common = heads;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const Rule* rule = rules.find_placing(tensor.name);
    if (rule != nullptr && rule->split.is_integer() && rule->axis() < tensor.shape.size() &&
        !family::is_key_or_value(tensor.name))
      common = std::gcd(common, tensor.shape[rule->axis()]);
  }
  require_degree(
      "tp", degree, heads,
      fmt::format("the {} heads, the {} key-value heads, the vocabulary and the width of the MLPs", heads, groups),
      [&](int64_t n) { return common % n == 0 && (groups % n == 0 || n % groups == 0); });
}

Checkpoint slices_of_rank(const Checkpoint& checkpoint, const family::MetaParams& params, const Rules& rules, int rank,
                          int degree) {
  const auto groups = static_cast<int>(params.key_value_heads());
  Checkpoint own;
  for (const Tensor& tensor : checkpoint.main().tensors) {
    const int sharing = family::is_key_or_value(tensor.name) && degree > groups ? degree / groups : 1;
    std::optional<Tensor> part =
        degree == 1 ? tensor : slice_for_rank(tensor, rules.placing(tensor), rules, rank / sharing, degree / sharing);
    if (!part) continue;
    // A tie holds on a rank only if both names are split alike.
    const auto first = std::ranges::find(own.main().tensors, part->tied_to, &Tensor::name);
    if (first == own.main().tensors.end() || first->pieces != part->pieces) part->tied_to.clear();
    own.main().tensors.push_back(std::move(*part));
  }
  return own;
}

}  // namespace

void prepare(Checkpoint& checkpoint, const Target& target, const Selection& selection) {
  const bool has_params = target.model_settings.is_none();
  const family::MetaParams params =
      has_params ? family::MetaParams::of(checkpoint, target.catalog) : family::MetaParams{target.model_settings};
  if (const family::MetaParams changed = params.for_ranks(degree_of(checkpoint, target));
      !has_params || changed.all != params.all)
    set_side_text(checkpoint, target.catalog, std::string(family::meta_params_name), to_json(changed.all) + "\n");
  if (!selection.dtype) cast_to_training_dtype(checkpoint, "--dtype gives another");
}

Layout lay_out(const Checkpoint& checkpoint, const Target& target) {
  const family::MetaParams params = family::MetaParams::of(checkpoint, target.catalog);
  const int64_t degree = degree_of(checkpoint, target);
  Layout layout{.claims = {file_glob}};
  const Rules rules = params.split_rules(embedding_axis(checkpoint, target, degree > 1, layout.notes), target.rules);
  check_degree(degree, checkpoint, params, rules);
  layout.shards = static_cast<int>(degree);
  for (int rank = 0; rank < layout.shards; ++rank) {
    const auto own = std::make_shared<const Checkpoint>(slices_of_rank(checkpoint, params, rules, rank, layout.shards));
    layout.files.push_back(file_of_whole_tensors(fmt::format("consolidated.{:02}.pth", rank), *own, target.catalog,
                                                 [own](const StateDictWriter& writer) { return writer.model(); }));
  }
  note_dropped_entries(layout.notes, "entries of the model that are not tensors", checkpoint.main().extras);
  return layout;
}

}  // namespace reshard::meta

#include "transform/like/state_parts.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "model/value_walk.hpp"

namespace reshard {
namespace {

using Kind = StatePart::Kind;

bool is_named(const Value& key, const char* glob) { return key.is_text() && matches_glob(glob, key.as_text()); }

std::optional<Kind> kind_of_whole(const Value& key, const Value& value) {
  if (value.get("last_epoch").is_integer() || value.get("last_batch_iteration").is_integer()) return Kind::scheduler;
  if (value.has("batch") && is_named(key, "@(Timestamp|Timer)")) return Kind::timestamp;
  if (!value.is_number() && !value.is_tensor()) return std::nullopt;
  if (is_named(
          key,
          "@(?(global_|train_|completed_)step?(s)|iteration|iter_num|*opt*.@(count|gradient_step)?(.value)|*.step?(."
          "value))"))
    return Kind::step;
  if (is_named(key, "@(global_samples|global_train_*_seen*|consumed_*samples|?(n)tokens_seen|*operations_so_far)"))
    return Kind::total;
  return std::nullopt;
}

/// A list keeps a None in the place of each.
bool had_only_optimizers(const Value& key, const Value& value) {
  return is_named(key, "optimizer*") && value.is_sequence() && std::ranges::all_of(value.items(), &Value::is_none);
}

void collect(const Value& dict, TreePath& path, Kind kind, std::vector<StatePart>& parts) {
  if (path.size() == max_nesting) throw input_error("values are nested more than {} deep", max_nesting);
  for (const auto& [key, value] : dict.entries()) {
    if (is_rng_key(key) ||
        is_named(key,
                 "@(?(dp_)world_size|?(unsharded_|ephemeral_)checkpoints|metadata|integrations|run_name|scan_layers)"))
      continue;
    const bool is_optional =
        kind == Kind::optional || is_named(key,
                                           "@(skipped_@(steps|train_samples)|?(rank_zero_)seed|callbacks|?(loss_)"
                                           "scaler|@(train|eval)_metrics|_CHECKPOINT_METADATA.*)");
    const std::optional<Kind> whole = is_optional ? std::nullopt : kind_of_whole(key, value);
    path.push_back(key);
    if (!whole && value.is_dict()) {
      collect(value, path, is_optional ? Kind::optional : Kind::plain, parts);
    } else if (!value.empty() && !had_only_optimizers(key, value)) {
      parts.push_back({path, value, whole.value_or(is_optional ? Kind::optional : Kind::plain)});
    }
    path.pop_back();
  }
}

}  // namespace

std::vector<StatePart> parts_of_state(const Value& state, const Value& other, bool is_foreign) {
  std::vector<StatePart> parts;
  Value rest = state;
  const auto take_whole = [&](const char* key, Kind kind) {
    parts.push_back({{key}, state.at(key), kind});
    rest = rest.without({key});
  };
  if (state.has("checkpoint_version")) take_whole("checkpoint_version", Kind::of_job);
  // Between two jobs of Megatron's, each of its entries is a part.
  if (counts_samples(state.get("opt_param_scheduler")) && !other.has("opt_param_scheduler"))
    take_whole("opt_param_scheduler", Kind::scheduler);
  if (is_foreign && state.has("dataloader")) take_whole("dataloader", Kind::loader);
  TreePath path;
  collect(rest, path, Kind::plain, parts);
  return parts;
}

bool is_rng_key(const Value& key) { return is_named(key, "@(?(*_)rng?(_*)|random_state?(s))"); }

}  // namespace reshard

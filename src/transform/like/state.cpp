#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "pytorch/dropped.hpp"
#include "transform/like/state_parts.hpp"
#include "transform/like/template_fit.hpp"

namespace reshard {
namespace {

using Kind = StatePart::Kind;

/// torch's schedulers count the steps taken, and DeepSpeed's own one less.
int64_t position_of(const Value& scheduler) {
  return scheduler.has("last_epoch") ? scheduler.at("last_epoch").as_integer()
                                     : checked_add(scheduler.at("last_batch_iteration").as_integer(), 1);
}

bool is_count_of_samples(const StatePart& part) {
  return part.path.back() == "consumed_train_samples" || part.path.back() == "global_samples";
}

/// torchtitan counts the tokens of one rank. Nothing unless its loader's state tells how many ranks there are.
std::optional<double> ranks_with_loaders(const Checkpoint& checkpoint) {
  const Value loader = checkpoint.state.get("dataloader");
  int ranks = 0;
  while (loader.has(fmt::format("dp_rank_{}", ranks))) ++ranks;
  return ranks == 0 ? std::nullopt : std::optional<double>(ranks);
}

class StateFit {
 public:
  explicit StateFit(TemplateFit& fit)
      : fit_(fit),
        own_(fit.checkpoint),
        state_(fit.adopt(fit.like.state)),
        sources_(parts_of_state(own_.state, state_, fit.is_foreign)),
        places_(parts_of_state(state_, own_.state, fit.is_foreign)) {
    for (const StatePart& part : sources_) by_path_.emplace(to_string(part.path), &part);
  }

  Value carry() {
    for (const StatePart& place : places_) {
      const StatePart* source = source_of(place);
      if (source != nullptr) taken_.insert(source);
      if (fit_.resets.has(names_of(place, own_.state)) || place.kind == Kind::of_job) continue;
      if (place.kind == Kind::loader) {
        own_.notes.remark(
            "the data restarts where the template's loader was; with 'dataloader' in torchtitan's "
            "exclude_from_loading, it restarts at its first sample");
        continue;
      }
      if (const std::optional<Value> value = value_for(place, source)) {
        Value parent = *find_at(state_, {place.path.begin(), place.path.end() - 1});
        parent.set(place.path.back(), *value);
      } else if (place.kind != Kind::optional) {
        fit_.resets.need(names_of(place, own_.state),
                         source != nullptr ? "the two have different kinds" : "only the template has it");
      }
    }
    for (const StatePart& source : sources_) {
      if (taken_.contains(&source) || source.value == 0 || source.value == false) continue;
      if (source.kind == Kind::plain || source.kind == Kind::scheduler) {
        fit_.resets.need(names_of(source, state_), "only the source has it");
      } else if (!fit_.resets.has(names_of(source, state_)) && source.kind != Kind::step &&
                 source.kind != Kind::of_job) {
        own_.notes.dropped("'{}', which the template has no place for", names_of(source, state_).front());
      }
    }
    return state_;
  }

 private:
  /// First comes the shortest start of its path that the other side lacks.
  static Resets::Names names_of(const StatePart& part, const Value& other) {
    TreePath start{part.path.front()};
    while (start.size() < part.path.size() && find_at(other, start) != nullptr)
      start.push_back(part.path[start.size()]);
    if (start.size() == 1 && start.front() == "state" && part.path.size() > 1)
      start.push_back(part.path[1]);  // Composer's wrapper.
    Resets::Names names{to_string(start), to_string(part.path), to_string(TreePath{part.path.back()})};
    if (part.kind == Kind::scheduler) names.insert(names.begin(), "scheduler");
    if (contains(names.back(), "opt_state.")) names.insert(names.begin(), "optimizer");
    return names;
  }

  /// The part at the same path; or else the only one of its kind, or the only one with its key.
  [[nodiscard]] const StatePart* source_of(const StatePart& place) const {
    if (const auto found = by_path_.find(to_string(place.path));
        found != by_path_.end() && found->second->kind == place.kind)
      return found->second;
    const auto is_alike = [&](const StatePart& part) {
      return part.kind == place.kind &&
             (place.kind == Kind::scheduler || place.kind == Kind::timestamp || part.path.back() == place.path.back());
    };
    const bool is_single =
        std::ranges::count_if(sources_, is_alike) == 1 && std::ranges::count_if(places_, is_alike) == 1;
    return is_single ? &*std::ranges::find_if(sources_, is_alike) : nullptr;
  }

  std::optional<Value> value_for(const StatePart& place, const StatePart* source) {
    if (place.kind == Kind::scheduler && counts_samples(place.value)) return schedule_in_samples(place.value, source);
    if (place.kind == Kind::scheduler)
      return source == nullptr ? std::nullopt : scheduler_for(place.value, source->value);
    if (place.kind == Kind::timestamp) return timestamp_for(place.value, source);
    if (source != nullptr && source->value.is_tensor() == place.value.is_tensor()) return source->value;
    if (const std::optional<double> step = place.kind == Kind::step ? steps_taken(place) : std::nullopt)
      return number_like(place.value, *step);
    if (place.kind != Kind::total) return std::nullopt;
    const std::optional<double> count = converted_count(place);
    return count ? number_like(place.value, *count) : scaled(place.value, to_string(place.path));
  }

  /// The name of a JAX job's folder may count something else, and optax's schedules count the optimizer's updates.
  [[nodiscard]] std::optional<double> steps_taken(const StatePart& place) const {
    const std::vector<Tensor>& slots = own_.main().optimizer().tensors;
    const auto updates = std::ranges::find(slots, "step", &Tensor::slot);
    if (updates != slots.end() && contains(to_string(place.path), ".count")) return updates->number(fit_.catalog);
    const Value step = own_.state.get("step");
    if (step.is_tensor() && own_.attached.at(step.as_tensor()).number(fit_.catalog))
      return own_.attached.at(step.as_tensor()).number(fit_.catalog);
    if (step.is_integer() && own_.native.get("format") == "orbax") return step.as_number();
    return own_.step ? std::optional(static_cast<double>(*own_.step)) : std::nullopt;
  }

  /// The source's count of samples or tokens, in the unit of the template's.
  std::optional<double> converted_count(const StatePart& place) {
    const auto is_of_tokens = [](const StatePart& part) { return part.path.back() == "ntokens_seen"; };
    const auto source = std::ranges::find_if(sources_, [&](const StatePart& part) {
      return (is_count_of_samples(part) || is_of_tokens(part)) && part.value.is_number();
    });
    if (source == sources_.end() || !(is_count_of_samples(place) || is_of_tokens(place))) return std::nullopt;
    double count = source->value.as_number();
    if (is_of_tokens(place) != is_of_tokens(*source)) {
      const std::optional<double> ranks = ranks_with_loaders(is_of_tokens(place) ? fit_.like : own_);
      const Value length = (is_of_tokens(place) ? own_ : fit_.like).facts.model_settings.get("seq_length");
      if (!ranks || !length.is_integer() || length.as_integer() <= 0) return std::nullopt;
      count *= std::pow(length.as_number() / *ranks, is_of_tokens(place) ? 1 : -1);
      own_.notes.guessed("'{}' is worked out from '{}', for samples of {} tokens and {} ranks that count them",
                         to_string(place.path), to_string(source->path), length.as_integer(), *ranks);
    }
    taken_.insert(&*source);
    return count;
  }

  std::optional<Value> schedule_in_samples(const Value& place, const StatePart* source) {
    const Value batch = fit_.like.facts.model_settings.get("global_batch_size");
    const std::optional<int64_t> position = source != nullptr ? position_of(source->value) : own_.step;
    if (!position || !batch.is_integer()) return std::nullopt;
    Value result = place.shallow_copy();
    result.set("num_steps", checked_multiply(*position, batch.as_integer()));
    note_other_curve(*position);
    return result;
  }

  void note_other_curve(int64_t position) {
    own_.notes.remark(
        "the schedulers are of different classes, so the new job's is set to step {}; check that it has the same curve",
        position);
  }

  Value number_like(const Value& kind, double number) {
    if (!kind.is_tensor()) return kind.is_integer() ? Value(std::llround(number)) : Value(number);
    own_.attached.push_back(fit_.scalar_like(own_.attached.at(kind.as_tensor()), number));
    return Value::tensor(own_.attached.size() - 1);
  }

  /// What a count of the template's would be at the source's step.
  std::optional<Value> scaled(const Value& count, const std::string& name) {
    const std::optional<double> number =
        count.is_tensor() ? own_.attached.at(count.as_tensor()).number(fit_.catalog) : count.as_number();
    if (!number || !own_.step || fit_.like.step.value_or(0) == 0) return std::nullopt;
    own_.notes.guessed("'{}' is the template's count per step, times the source's {} steps", name, *own_.step);
    return number_like(count, *number / static_cast<double>(*fit_.like.step) * static_cast<double>(*own_.step));
  }

  std::optional<Value> timestamp_for(const Value& place, const StatePart* source) {
    Value time = place.shallow_copy();
    for (const auto& [key, value] : place.entries()) {
      const bool is_count = matches_glob("@(batch|sample|token)?(_in_epoch|_in_iteration)", key.as_text());
      const std::optional<Value> carried = source != nullptr && source->value.has(key) ? source->value.at(key)
                                           : is_count                                  ? scaled(value, "timestamp")
                                                                                       : value;
      if (!carried) return std::nullopt;
      time.set(key, *carried);
    }
    if (source == nullptr) own_.notes.guessed("the run is taken to be in its first epoch");
    return time;
  }

  /// A list with one item for each of the source's groups, for the template's groups.
  [[nodiscard]] Value regrouped(const Value& place, const Value& items) const {
    Value result = place.shallow_copy();
    for (size_t g = 0; g < std::min(place.items().size(), fit_.source_groups.size()); ++g) {
      if (fit_.source_groups[g].value_or(SIZE_MAX) < items.items().size())
        result.set_item(g, items.item(*fit_.source_groups[g]));
    }
    return result;
  }

  /// Between different classes only the position can be carried. The curve is then the new job's.
  std::optional<Value> scheduler_for(const Value& place, const Value& source) {
    const auto lacks_a_key = [](const Value& a, const Value& b) {
      return std::ranges::any_of(a.entries(), [&](const Value::Entry& entry) {
        return !b.has(entry.first) && !matches_glob("@(verbose|_is_initial|_get_lr*)", entry.first.as_text());
      });
    };
    Value result = place.shallow_copy();
    if (!lacks_a_key(place, source) && !lacks_a_key(source, place)) {
      for (const auto& [key, value] : place.entries()) {
        const bool is_by_group = matches_glob("@(base_lrs|_last_lr|lr_lambdas|min_lrs)", key.as_text()) &&
                                 value.is_sequence() && source.get(key).is_sequence();
        if (source.has(key)) result.set(key, is_by_group ? regrouped(value, source.at(key)) : source.at(key));
      }
      return result;
    }
    if (place.has("_schedulers") || place.has("num_bad_epochs"))
      return std::nullopt;  // These have more state than a position.
    if (counts_samples(source) && !own_.step) return std::nullopt;
    const int64_t position = counts_samples(source) ? own_.step.value_or(0) : position_of(source);
    if (place.has("last_epoch")) {
      result.set("last_epoch", position);
    } else {
      result.set("last_batch_iteration", position - 1);
    }
    if (place.has("_step_count")) result.set("_step_count", checked_add(position, 1));
    Value rates = Value::list();
    for (const ParameterGroup& group : own_.main().optimizer().groups) rates.push_back(group.options.get("lr"));
    if (place.has("_last_lr")) result.set("_last_lr", rates);
    note_other_curve(position);
    return result;
  }

  TemplateFit& fit_;
  Checkpoint& own_;
  Value state_;
  std::vector<StatePart> sources_;
  std::vector<StatePart> places_;
  std::map<std::string, const StatePart*> by_path_;
  std::set<const StatePart*> taken_;
};

/// Only the framework that saved a rank's own state can use it; and if its ranks form a grid, only on that grid.
void carry_shard_state(TemplateFit& fit) {
  Checkpoint& own = fit.checkpoint;
  const Checkpoint& like = fit.like;
  const bool resets_rng = fit.resets.has({"rng"});
  const bool has_same_ranks = own.format == like.format && own.facts.rank_grid == like.facts.rank_grid;
  if (has_same_ranks && !own.shard_state.empty() && !resets_rng) return;
  const auto first_of = [](const Checkpoint& checkpoint) {
    return checkpoint.shard_state.empty() ? Value::dict() : checkpoint.shard_state.front();
  };
  for (const Value& of_shard : {first_of(own), first_of(like)}) {
    for (const auto& entry : of_shard.entries()) {
      if (!is_rng_key(entry.first)) fit.resets.need({to_string(TreePath{entry.first})}, "it differs from rank to rank");
    }
  }
  if (!own.shard_state.empty()) note_dropped_entries(own.notes, "state of single shards", own.shard_state.front());
  own.shard_state = fit.adopt(Value::list(like.shard_state)).items();
}

}  // namespace

void TemplateFit::carry_state() {
  checkpoint.state = StateFit(*this).carry();
  carry_shard_state(*this);
}

}  // namespace reshard

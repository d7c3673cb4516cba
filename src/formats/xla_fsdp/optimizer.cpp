#include "formats/xla_fsdp/optimizer.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "formats/xla_fsdp/xla_fsdp.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard::xla_fsdp {
namespace {

/// Padding never gets a gradient, so these slots are zero there.
Value accumulator_of(const Value& slots) {
  for (const char* slot : {"exp_avg_sq", "exp_avg", "momentum_buffer", "square_avg"}) {
    if (slots.get(slot).is_tensor()) return slots.at(slot);
  }
  return {};
}

/// One past the last element of a dense shard, from `first` on, that is not zero; 0 if there is none.
int64_t end_of_values(const Window& file, const TorchArchive& archive, const Value& shard, int64_t first) {
  const View& view = archive.view(shard);
  const int64_t item = item_bytes(view.dtype);
  if (first >= view.count() || view.strides_bytes != dense_strides(view.shape, item)) return 0;
  const Record& record = archive.stored.catalog.records[view.record];
  const int64_t offset = view.offset_bytes + first * item;
  const int64_t size = (view.count() - first) * item;
  const auto in_memory = archive.stored.catalog.bytes_of(view.record);
  const std::string bytes =
      in_memory ? std::string(in_memory->substr(offset, size))
                : Window{file.files, record.file, record.base, record.length}.read(offset, size, "a shard");
  // The top bit of an element's last byte is its sign, and -0 is padding too.
  for (int64_t at = size - 1; at >= 0; --at) {
    if ((bytes[at] & (at % item == item - 1 ? 0x7f : 0xff)) != 0) return first + at / item + 1;
  }
  return 0;
}

/// For each id, how many elements its parameter has at least. Only what could be padding is read.
std::vector<int64_t> least_counts(Source& source, const ShardSet& files, const std::vector<Dims>& shapes) {
  SourceFiles paths;
  for (size_t rank = 0; rank < files.size(); ++rank) paths.push_back(&files.file(rank));
  const auto world = static_cast<int64_t>(files.size());
  const auto by_file = source.scan(paths, [&](const SourceFile&, const Window& bytes) {
    const TorchArchive archive = read_torch_archive(bytes);
    const int64_t rank = archive.root.at("shard_metadata").at("rank").as_integer();
    std::vector<int64_t> counts;
    for (const auto& parameter : SavedOptimizer(archive.root.at("optimizer")).parameters) {
      const Dims& shape = shapes.at(counts.size());
      const Value shard = accumulator_of(parameter.slots);
      const int64_t length = shape.empty() ? 0 : count_of(shape);
      const int64_t most_padding =
          length == 0 ? 0 : world * (shape.size() == 1 ? default_size_multiple : length / shape[0]);
      const int64_t first = std::max<int64_t>((world - rank) * length - most_padding, 0);
      const int64_t end = shard.is_none() || length == 0 ? 0 : end_of_values(bytes, archive, shard, first);
      counts.push_back(end == 0 ? 0 : rank * length + end);
    }
    return counts;
  });
  std::vector<int64_t> least(shapes.size());
  for (const auto& counts : by_file) std::ranges::transform(least, counts, least.begin(), std::ranges::max);
  return least;
}

/// The shape of each id's state in one file; that of a scalar if it has none. Nothing if one has several.
std::optional<std::vector<Dims>> state_shapes(const SavedOptimizer& saved, const ShardSet& files) {
  std::vector<Dims> shapes(saved.parameters.size());
  for (size_t id = 0; id < shapes.size(); ++id) {
    if (saved.parameters[id].slots.is_none()) continue;
    for (const auto& [slot, value] : saved.parameters[id].slots.entries()) {
      if (!value.is_tensor() || files.view(0, value).shape.empty()) continue;
      const Dims& shape = files.view(0, value).shape;
      if (!shapes[id].empty() && shapes[id] != shape) return std::nullopt;
      shapes[id] = shape;
    }
  }
  return shapes;
}

bool fits_shape(const Dims& shape, const Candidate& candidate, int64_t world) {
  if (shape.empty()) return true;
  if (candidate.shard_shape) return shape == *candidate.shard_shape;
  const Sharded& sharded = candidate.sharded;
  return can_hold(shape, world, sharded) &&
         shape[0] <= sharded.shard_shape(world, default_size_multiple, shape.size() > 1)[0] + default_size_multiple;
}

/// Resharding needs only the size of each id's parameter, so a choice between equal ones does it no harm.
bool differs_only_in_names(const IdMatch& match, const IdProblem& problem, const std::vector<Candidate>& candidates) {
  for (size_t id = 0; id < match.possible.size(); ++id) {
    const auto has_other_size = [&](size_t other) {
      return count_of(candidates[other].sharded.shape) != count_of(candidates[match.chosen[id]].sharded.shape);
    };
    if (problem.has_state[id] && std::ranges::any_of(match.possible[id], has_other_size)) return false;
  }
  return true;
}

std::optional<std::vector<size_t>> by_recorded_names(const SavedOptimizer& saved,
                                                     const std::vector<Candidate>& candidates,
                                                     const std::string& outer) {
  const auto names = saved.recorded_names();
  if (!names) return std::nullopt;
  std::vector<size_t> chosen;
  for (const std::string& name : *names) {
    const auto found = std::ranges::find_if(candidates, [&](const Candidate& candidate) {
      return name == candidate.sharded.key || name == outer + candidate.sharded.key;
    });
    if (found == candidates.end()) return std::nullopt;
    chosen.push_back(static_cast<size_t>(found - candidates.begin()));
  }
  return chosen;
}

std::vector<size_t> choose_candidates(Checkpoint& checkpoint, Source& source, const ShardSet& files,
                                      const SavedOptimizer& saved, const std::vector<Candidate>& candidates,
                                      const ReadOptions& options) {
  const std::vector<Dims> shapes = *state_shapes(saved, files);
  std::vector<int64_t> least(shapes.size());
  IdProblem problem = saved.id_problem();
  for (const auto& [sharded, shard_shape, repeats] : candidates) {
    problem.candidates.push_back({sharded.members.front().name, sharded.is_flat || sharded.shape.size() > 1, repeats});
  }
  problem.fits = [&](size_t id, size_t at) {
    return fits_shape(shapes[id], candidates[at], static_cast<int64_t>(files.size())) &&
           least[id] <= count_of(candidates[at].sharded.shape);
  };
  if (options.optimizer_names.empty()) {
    if (auto chosen = by_recorded_names(saved, candidates, checkpoint.native.at("outer").as_text())) return *chosen;
    if (const auto match = match_ids(problem); match && match->is_settled(problem))
      return *settle_ids(problem, checkpoint.notes);
  }
  least = least_counts(source, files, shapes);
  if (!options.optimizer_names.empty()) return apply_given_names(problem, options.optimizer_names);
  if (auto chosen = settle_ids(problem, checkpoint.notes)) return *chosen;
  const auto match = match_ids(problem);
  if (!match || !differs_only_in_names(*match, problem, candidates)) {
    throw input_error(
        "the files do not tell which parameter each of the optimizer's {} ids is; list them with --optimizer-names "
        "FILE, or leave the optimizer out with --only model",
        shapes.size());
  }
  checkpoint.main().optimizer().naming = Optimizer::Naming::tentative;
  return match->chosen;
}

void take_slots(Checkpoint& checkpoint, Source& source, const ShardSet& files, const Value& slots,
                Candidate& candidate) {
  const Sharded& sharded = candidate.sharded;
  std::vector<std::vector<Tensor>> by_slot;
  for (const auto& [slot, value] : slots.entries()) {
    const View* view = value.is_tensor() ? &files.view(0, value) : nullptr;
    const bool is_array = view != nullptr && !view->shape.empty();
    const bool is_known = !is_array || matches_glob("exp_avg*", slot.as_text());
    if (view == nullptr
            ? !paths_of_tensors(value).empty()
            : !is_known && (!is_castable(view->dtype) || candidate.shard_shape.value_or(view->shape) != view->shape)) {
      checkpoint.main().optimizer().unsupported =
          fmt::format("its state {} does not have one floating value for each element", describe(slot));
      return;
    }
    std::vector<Tensor>& members = by_slot.emplace_back();
    if (is_array) {
      members = assemble(files, value, sharded, slot.as_text());
      candidate.shard_shape = files.view(0, value).shape;
    } else if (value.is_tensor()) {
      members.assign(sharded.members.size(), files.counter(value, sharded.members.front().name + "." + slot.as_text()));
    }
  }
  for (size_t member = 0; member < sharded.members.size(); ++member) {
    const std::string& name = sharded.members[member].name;
    for (size_t i = 0; i < by_slot.size(); ++i) {
      const auto& [slot, value] = slots.entries()[i];
      if (!value.is_tensor()) {
        add_plain_slot(checkpoint.main().optimizer(), name, slot.as_text(), files.attach_common(checkpoint, value),
                       source.catalog());
        continue;
      }
      Tensor& tensor = checkpoint.main().optimizer().tensors.emplace_back(std::move(by_slot[i][member]));
      tensor.name = name;
      tensor.slot = slot.as_text();
    }
  }
}

}  // namespace

void take_optimizer(Checkpoint& checkpoint, Source& source, const ShardSet& files, std::vector<Candidate>& candidates,
                    const ReadOptions& options) {
  const SavedOptimizer saved(files.common().at("optimizer"));
  if (!state_shapes(saved, files)) {
    checkpoint.main().optimizer().unsupported = "its state is factored, and so cannot be cut anew";
    return;
  }
  const std::vector<size_t> chosen = choose_candidates(checkpoint, source, files, saved, candidates, options);
  Value groups = Value::list();
  Value param_names = Value::list();
  size_t id = 0;
  for (size_t i = 0; i < saved.groups.size(); ++i) {
    ParameterGroup group{files.attach_common(checkpoint, options_of_group(saved.groups[i]).without({"param_names"}))};
    Value pairs = Value::list();
    for (const size_t end = id + saved.group_sizes[i]; id < end; ++id) {
      Candidate& candidate = candidates[chosen[id]];
      pairs.push_back(Value::list({saved.parameters[id].key, candidate.sharded.key}));
      for (const Sharded::Original& member : candidate.sharded.members) group.parameters.push_back(member.name);
      if (!saved.parameters[id].slots.is_none())
        take_slots(checkpoint, source, files, saved.parameters[id].slots, candidate);
    }
    checkpoint.main().optimizer().groups.push_back(std::move(group));
    groups.push_back(pairs);
    param_names.push_back(saved.groups[i].get("param_names"));
  }
  if (id != saved.parameters.size()) throw input_error("the optimizer has state that no group lists");
  checkpoint.main().optimizer().other_keys = files.attach_common(checkpoint, saved.other_keys);
  checkpoint.native.set("groups", groups);
  checkpoint.native.set("param_names", param_names);
}

}  // namespace reshard::xla_fsdp

#include "pipeline/copies.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "base/text.hpp"
#include "pytorch/names.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard {
namespace {

enum class Role : std::uint8_t { parameter, optimizer_state, other };

struct Copied {
  Tensor* tensor;
  std::string name;
  Role role;
};

std::vector<Copied> copied_tensors(Checkpoint& checkpoint) {
  std::vector<Copied> found;
  Optimizer& optimizer = checkpoint.main().optimizer();
  std::unordered_set<std::string_view> trained;
  const auto has_copies = [](const Tensor& tensor) { return !tensor.replicas.empty(); };
  if (std::ranges::any_of(checkpoint.main().tensors, has_copies)) {
    for (const ParameterGroup& group : optimizer.groups)
      trained.insert(group.parameters.begin(), group.parameters.end());
  }
  for (Tensor& tensor : checkpoint.main().tensors) {
    if (tensor.replicas.empty()) continue;
    // Only a rule, which may be wrong, says that a bare matrix is a copy.
    const bool may_be_slice = !tensor.rule.empty() && tensor.shape.size() > 1;
    const bool is_parameter =
        trained.contains(tensor.name) ||
        ((is_named_like_parameter(tensor.name) || may_be_slice) && !is_likely_buffer(tensor.name));
    found.push_back({&tensor, tensor.name, is_parameter ? Role::parameter : Role::other});
  }
  for (Tensor& copy : checkpoint.main().working_copies) {
    if (has_copies(copy)) found.push_back({&copy, copy.name, Role::parameter});
  }
  for (Tensor& slot : optimizer.tensors) {
    if (!slot.replicas.empty())
      found.push_back({&slot, slot.key(), slot.shape.empty() ? Role::other : Role::optimizer_state});
  }
  if (std::ranges::none_of(checkpoint.attached, has_copies)) return found;
  for (const ParameterGroup& group : optimizer.groups) {
    for (const auto& [position, path] : paths_of_tensors(group.options))
      found.push_back({&checkpoint.attached.at(position), path, path == "lr" ? Role::parameter : Role::other});
  }
  for (const Value* tree :
       {&optimizer.other_slots, &optimizer.other_keys, &checkpoint.main().extras, &checkpoint.state}) {
    for (const auto& [position, path] : paths_of_tensors(*tree)) {
      Tensor& tensor = checkpoint.attached.at(position);
      if (tensor.replicas.empty()) continue;
      const bool is_nested_slot = tree == &optimizer.other_slots && !tensor.shape.empty();
      const bool is_parameter =
          tree == &checkpoint.state && (is_named_like_parameter(path) || contains(path, "exp_avg"));
      found.push_back({&tensor, path, is_parameter ? Role::parameter : Role::other});
      if (is_nested_slot) found.back().role = Role::optimizer_state;
    }
  }
  return found;
}

/// Nothing if the checksums cannot tell.
std::optional<bool> is_replica(const Tensor& tensor, const Piece& copy, const Catalog& catalog) {
  const Box box = copy.box();
  if (box.ndim() != tensor.shape.size() || intersect(box, Box::whole(tensor.shape)).count() != box.count())
    return false;
  for (const Piece& piece : tensor.pieces_near(box)) {
    if (piece.stored != copy.stored && !(is_castable(piece.stored) && is_castable(copy.stored))) return false;
    if (piece.box() == box) return have_equal_content(piece, copy, catalog);
  }
  return std::nullopt;
}

/// `differs` is asked once for each copy, in order.
void settle_copies(const std::vector<Copied>& all, Checkpoint& checkpoint, Inputs& inputs, bool takes_first,
                   const std::function<bool(const Tensor&, const Piece&)>& differs) {
  std::vector<std::string> dropped;
  std::string unsupported;
  for (const auto& [tensor, name, role] : all) {
    for (const Piece& copy : std::exchange(tensor->replicas, {})) {
      if (!differs(*tensor, copy)) {
        tensor->replicas.push_back(copy);
        continue;
      }
      inputs.catalog.set_aside.emplace(copy.record, Fate::dropped);
      if (role == Role::other || takes_first) {
        if (dropped.empty() || dropped.back() != name) dropped.push_back(name);
      } else if (role == Role::optimizer_state) {
        if (unsupported.empty())
          unsupported = fmt::format(
              "the ranks hold different values for '{}' in plain tensors, so those are either slices that nothing "
              "describes or copies from different steps (--first-copy takes the first rank's)",
              name);
      } else {
        throw file_error(
            inputs.path_of(copy.record),
            "holds other values for '{}' than the first copy{}; is it from another step? If the ranks hold slices of "
            "it, say so with --rules; if their copies have drifted apart, --first-copy takes the first",
            name, tensor->rule.empty() ? "" : fmt::format(", although the rule {} calls it replicated", tensor->rule));
      }
    }
  }
  if (!dropped.empty())
    checkpoint.notes.dropped("all but the first shard's values of {}, which differ between the shards",
                             list_some(dropped));
  if (!unsupported.empty()) checkpoint.main().optimizer() = {.unsupported = unsupported};
}

/// The records' own checksums are left to the conversion, since a copy may be a tiny part of one.
std::vector<int64_t> count_differences(Workspace& workspace, const Checkpoint& checkpoint,
                                       const std::vector<RegionPair>& pairs) {
  std::mutex mutex;
  std::vector<int64_t> counts(pairs.size());
  const Routing routing = workspace.routing_for({&checkpoint});
  ScanJob job(pairs, workspace.block_bytes(), workspace.group.rank(), workspace.group.size(),
              [&](const ScanChunk& chunk) {
                if (chunk.a == chunk.b) return;
                const std::lock_guard lock(mutex);
                ++counts[chunk.pair];
              });
  workspace.executor_for(routing, {.block_bytes = workspace.block_bytes()}).run(job);
  workspace.group.sum(counts);
  return counts;
}

}  // namespace

void judge_copies(Checkpoint& checkpoint, Inputs& inputs, bool takes_first) {
  settle_copies(
      copied_tensors(checkpoint), checkpoint, inputs, takes_first,
      [&](const Tensor& tensor, const Piece& copy) { return is_replica(tensor, copy, inputs.catalog) == false; });
}

void compare_unproved_copies(Workspace& workspace, Checkpoint& checkpoint, bool takes_first) {
  const auto is_unproved = [&](const Tensor& tensor, const Piece& copy) {
    return !is_replica(tensor, copy, workspace.inputs.catalog).has_value();
  };
  const std::vector<Copied> all = copied_tensors(checkpoint);
  std::deque<Tensor> kept;
  std::vector<RegionPair> pairs;
  for (const Copied& one : all) {
    for (const Piece& copy : one.tensor->replicas) {
      if (is_unproved(*one.tensor, copy)) pairs.push_back(pair_of_copy(*one.tensor, copy, kept));
    }
  }
  if (pairs.empty()) return;
  const std::vector<int64_t> counts = count_differences(workspace, checkpoint, pairs);
  auto next = counts.begin();
  settle_copies(all, checkpoint, workspace.inputs, takes_first,
                [&](const Tensor& tensor, const Piece& copy) { return is_unproved(tensor, copy) && *next++ != 0; });
  require_supported_optimizer(checkpoint);
}

bool have_equal_values(Workspace& workspace, const Checkpoint& checkpoint, const Tensor& a, const Tensor& b) {
  return count_differences(workspace, checkpoint, {{Region::whole(a), Region::whole(b)}}).front() == 0;
}

RegionPair pair_of_copy(const Tensor& tensor, const Piece& copy, std::deque<Tensor>& kept) {
  const Box box = copy.box();
  kept.push_back({.name = tensor.name,
                  .slot = tensor.slot,
                  .dtype = tensor.dtype,
                  .shape = tensor.shape,
                  .pieces = {copy},
                  .longest_piece = box.ndim() == 0 ? 0 : box.shape[0]});
  return {{&tensor, box}, {&kept.back(), box}};
}

}  // namespace reshard

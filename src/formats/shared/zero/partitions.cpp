#include <algorithm>

#include "base/text.hpp"
#include "codec/torch_tensors.hpp"
#include "formats/shared/zero/files.hpp"
#include "formats/shared/zero/groups.hpp"
#include "formats/shared/zero/masters.hpp"
#include "formats/shared/zero/tag_folder.hpp"
#include "pytorch/names.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/tensor_tree.hpp"

namespace reshard::zero {
namespace {

constexpr const char* recomputed_slot = "RMS";
constexpr const char* momentum_slot = "momentum_buffer";

const View& flat_view(const ShardSet& shards, size_t rank, const Value& leaf) {
  const View& view = shards.view(rank, leaf);
  if (view.shape.size() != 1)
    throw file_error(shards.file(rank).path, "expected a flat tensor, found one of shape {}", to_string(view.shape));
  return view;
}

int64_t stored_count(const ShardSet& shards, const Value& leaf) {
  int64_t count = 0;
  for (size_t rank = 0; rank < shards.size(); ++rank) count += flat_view(shards, rank, leaf).count();
  return count;
}

void add_pieces_of_each(const ShardSet& shards, const Value& leaf, std::vector<Tensor>& tensors) {
  const auto world = static_cast<int64_t>(shards.size());
  int64_t length = 0;
  for (const Tensor& tensor : tensors) length += divide_up(tensor.count(), world);
  for (int64_t rank = 0; rank < world; ++rank) {
    const View& view = flat_view(shards, rank, leaf);
    if (view.count() != length) {
      throw file_error(shards.file(rank).path,
                       "should have {} elements for '{}' and its sub-group, but has {}; is it from another run?",
                       length, tensors.front().name, view.count());
    }
    int64_t offset = 0;
    for (Tensor& tensor : tensors) {
      const Range part = chunk_of(tensor.count(), world, rank);
      tensor.add_flat(view.crop({{offset}, {part.size()}}), part.begin);
      offset += divide_up(tensor.count(), world);
    }
  }
}

/// Versions differ in which ranks keep their padding. In all of them the parts, end to end, start with the parameters.
void add_parts_of_whole(const ShardSet& shards, const Value& leaf, std::span<const FlatParameter> members,
                        std::vector<Tensor>& tensors) {
  const int64_t count = flat_count(members);
  const int64_t stored = stored_count(shards, leaf);
  if (stored < count || stored >= count + 2 * std::max<int64_t>(static_cast<int64_t>(shards.size()), 8)) {
    throw input_error(
        "the group of '{}' has {} elements, but the optimizer's files hold {}; are they from another run?",
        tensors.front().name, count, stored);
  }
  Range part;
  int64_t start = 0;
  size_t member = 0;
  for (size_t rank = 0; rank < shards.size(); ++rank) {
    const View& view = shards.view(rank, leaf);
    if (rank != 0 && view.count() > part.size())
      throw file_error(shards.file(rank).path,
                       "holds more elements than the rank before it; are the two files swapped?");
    part = {part.end, part.end + view.count()};
    for (; member < members.size(); start += flat_count(members.subspan(member++, 1))) {
      const Range whole{start, start + tensors[member].count()};
      if (const Range common = whole.within(part); !common.empty()) {
        tensors[member].add_flat(view.crop({{common.begin - part.begin}, {common.size()}}), common.begin - start);
      }
      if (whole.end > part.end) break;
    }
  }
}

/// Before 0.5.4 one dict had the shapes of all groups, whose ends show only in the lengths of the flat tensors.
std::vector<std::vector<FlatParameter>> parameters_of_flats(const ShardSet& shards, const Value& masters,
                                                            const Value& shapes, bool is_stage_3) {
  std::vector<std::vector<FlatParameter>> flats;
  if (shapes.is_sequence()) {
    for (const Value& of_flat : shapes.items()) flats.push_back(parameters_of(of_flat));
    return flats;
  }
  const std::vector<FlatParameter> all = parameters_of(shapes);
  const int64_t multiple = is_stage_3 ? static_cast<int64_t>(shards.size()) : 1;
  auto next = all.begin();
  for (const Value& leaf : masters.items()) {
    flats.emplace_back();
    for (int64_t room = stored_count(shards, leaf);
         next != all.end() && (room -= round_up(count_of(next->shape), multiple)) >= 0;)
      flats.back().push_back(*next++);
  }
  if (next != all.end())
    throw input_error("the optimizer's files have no room for '{}'; are they from another run?", next->key);
  return flats;
}

/// `parameter_alignment` pads each parameter to 16 bytes of the training dtype. Returns that many elements, or 1.
int64_t apply_paddings(std::vector<std::vector<FlatParameter>>& flats, const Value& paddings,
                       const Checkpoint& checkpoint) {
  const auto fits = [&](int64_t alignment) {
    Value made = Value::list();
    for (std::vector<FlatParameter>& members : flats) {
      align(members, alignment);
      Value of_flat = Value::list();
      for (const FlatParameter& member : members) of_flat.push_back(member.padding);
      made.push_back(of_flat);
    }
    return paddings.is_none() || made == paddings;
  };
  const int64_t aligned = 16 / item_bytes(checkpoint.training_dtype.value_or(DType::float32));
  const bool is_asked =
      checkpoint.native.at("model_file").get("ds_config").get("zero_optimization").get("parameter_alignment") == true;
  if (!(is_asked && !paddings.is_none()) && fits(1)) return 1;
  if (fits(aligned)) return aligned;
  throw input_error("expected the parameters to be aligned to 1 or {} elements, found the paddings {}", aligned,
                    describe(paddings));
}

std::vector<std::vector<std::string>> keys_in_mappings(const ShardSet& shards, size_t groups) {
  std::vector<std::vector<std::string>> keys(groups);
  for (size_t rank = 0; rank < shards.size() && shards.own(rank).is_sequence(); ++rank) {
    for (size_t g = 0; g < std::min(groups, shards.own(rank).items().size()); ++g) {
      for (const auto& entry : shards.own(rank).item(g).entries()) {
        if (keys[g].empty() || entry.first != keys[g].back()) keys[g].push_back(entry.first.as_text());
      }
    }
  }
  return keys;
}

/// bitsandbytes saves its moments one level deeper, but loads them at either. `native` keeps where they were.
Value with_nested_slots_lifted(const Value& slots, Value& native) {
  if (!slots.get(bitsandbytes_key).is_dict()) return slots;
  Value lifted = slots.without({bitsandbytes_key});
  Value names = Value::list();
  for (const auto& [slot, value] : slots.at(bitsandbytes_key).entries()) {
    lifted.set(slot, value);
    names.push_back(slot);
  }
  native.set("nested_slots", names);
  return lifted;
}

bool has_one_value(const ShardSet& shards, const Value& scalar) {
  for (size_t rank = 1; rank < shards.size(); ++rank) {
    if (shards.view(rank, scalar).scalar_bytes(shards.catalog()) !=
        shards.view(0, scalar).scalar_bytes(shards.catalog()))
      return false;
  }
  return true;
}

/// A slot can be cut anew if it is of a known kind, is one value for all, or provably has a value for each element.
std::string why_unsupported(const ShardSet& shards, const std::string& slot, const Value& value, const Value& masters) {
  if (!value.is_tensor()) {
    const bool is_nested = !paths_of_tensors(value).empty() || is_unsupported_tensor(value);
    return is_nested ? fmt::format("its state '{}' is {}, which cannot be cut anew", slot, describe(value)) : "";
  }
  const View& view = shards.view(0, value);
  if (view.shape.empty()) {
    const bool is_known = is_progress_counter(slot) || slot == recomputed_slot;
    return is_known || has_one_value(shards, value)
               ? ""
               : fmt::format("each rank has its own '{}', which cannot be cut anew", slot);
  }
  if (!is_castable(view.dtype))
    return fmt::format(
        "its state '{}' is quantised to {}, with scales for blocks of each rank's own slice, as by the 8-bit "
        "optimizers of bitsandbytes",
        slot, name_of(view.dtype));
  if (matches_glob("@(exp_avg|exp_avg_sq|max_exp_avg_sq)", slot)) return "";
  // Versions differ in whether the masters or the state keep their padding.
  const int64_t most_padding = 2 * std::max<int64_t>(static_cast<int64_t>(shards.size()), 8);
  const bool fits =
      view.shape.size() == 1 && std::abs(stored_count(shards, value) - stored_count(shards, masters)) < most_padding;
  return fits ? ""
              : fmt::format("its state '{}' of shape {} does not have one value for each element", slot,
                            to_string(view.shape));
}

/// Nothing unless each rank has the whole of each member that its part touches.
std::optional<std::vector<Tensor>> whole_members(const ShardSet& shards, const Value& leaf,
                                                 std::span<const FlatParameter> members) {
  std::vector<Tensor> tensors;
  for (const FlatParameter& member : members)
    tensors.push_back({.name = member.key, .dtype = shards.view(0, leaf).dtype, .shape = member.shape});
  for (size_t rank = 0; rank < shards.size(); ++rank) {
    const View& view = flat_view(shards, rank, leaf);
    int64_t offset = 0;
    for (const size_t i : members_touched(members, static_cast<int64_t>(shards.size()), static_cast<int64_t>(rank))) {
      const int64_t count = tensors[i].count();
      if (count > view.count() - offset) return std::nullopt;
      tensors[i].add_flat(view.crop({{std::exchange(offset, offset + count)}, {count}}), 0);
    }
    if (offset != view.count()) return std::nullopt;
  }
  for (Tensor& tensor : tensors) finish_with_replicas(tensor, shards.catalog());
  return tensors;
}

/// Moves Muon's momentum from `slots` to the checkpoint. Returns why it cannot, if so.
std::string take_whole_momentum(const ShardSet& shards, Value& slots, std::span<const FlatParameter> members,
                                Checkpoint& checkpoint) {
  std::optional<std::vector<Tensor>> tensors = whole_members(shards, slots.at(momentum_slot), members);
  if (!tensors) return "Muon's momentum is not that of the whole matrices which each rank's slice touches";
  for (Tensor& tensor : *tensors) {
    tensor.name = without_wrappers(tensor.name);
    checkpoint.main().optimizer().tensors.emplace_back(std::move(tensor)).slot = momentum_slot;
  }
  slots = slots.without({momentum_slot});
  return "";
}

void take_slots(const ShardSet& shards, const Value& slots, std::span<const FlatParameter> members, bool is_stage_3,
                Checkpoint& checkpoint, Catalog& catalog) {
  std::vector<std::vector<Tensor>> by_slot;
  for (const auto& [slot, value] : slots.entries()) {
    if (value.is_tensor() && !shards.view(0, value).shape.empty()) {
      by_slot.push_back(unflatten(shards, value, members, is_stage_3));
    } else if (value.is_tensor() && slot == recomputed_slot) {
      by_slot.emplace_back(members.size(), Tensor::of("", shards.view(0, value)));
      for (size_t rank = 1; rank < shards.size(); ++rank) shards.set_aside(rank, value, Fate::dropped);
      checkpoint.notes.dropped("'{}' of all ranks but the first, which Adafactor works out anew in each step",
                               recomputed_slot);
    } else if (value.is_tensor() || value.is_number()) {
      by_slot.emplace_back(
          members.size(), value.is_tensor() ? shards.counter(value, slot.as_text()) : tensor_of_number(value, catalog));
    } else {
      for (const FlatParameter& member : members)
        add_plain_slot(checkpoint.main().optimizer(), without_wrappers(member.key), slot.as_text(),
                       shards.attach_common(checkpoint, value), catalog);
      continue;
    }
    for (Tensor& tensor : by_slot.back()) tensor.slot = slot.as_text();
  }
  for (size_t i = 0; i < members.size(); ++i) {
    for (std::vector<Tensor>& tensors : by_slot)
      checkpoint.main().optimizer().tensors.emplace_back(std::move(tensors[i])).name = without_wrappers(members[i].key);
  }
}

}  // namespace

std::vector<Tensor> unflatten(const ShardSet& shards, const Value& leaf, std::span<const FlatParameter> members,
                              bool is_stage_3) {
  std::vector<Tensor> tensors;
  if (members.empty()) return tensors;
  for (const FlatParameter& member : members)
    tensors.push_back({.name = member.key, .dtype = shards.view(0, leaf).dtype, .shape = member.shape});
  if (is_stage_3) {
    add_pieces_of_each(shards, leaf, tensors);
  } else {
    add_parts_of_whole(shards, leaf, members, tensors);
  }
  for (Tensor& tensor : tensors) tensor.finish();
  // A rank whose part no parameter reaches has only padding.
  for (size_t rank = 0; rank < shards.size(); ++rank) shards.set_aside(rank, leaf, Fate::padding);
  return tensors;
}

Masters read_partitions(const ShardSet& shards, const Value& wrapper, const Value& shapes, Checkpoint& checkpoint,
                        Catalog& catalog, const std::function<const ShardSet&(size_t)>& holders_of) {
  const bool is_stage_3 = wrapper.has(masters_of_stage_3);
  const std::string_view masters_key = is_stage_3                      ? masters_of_stage_3
                                       : wrapper.has(masters_of_fused) ? masters_of_fused
                                                                       : masters_of_stage_2;
  const char* inner_key = masters_key == masters_of_stage_2 ? "base_optimizer_state" : "optimizer_state_dict";
  const Value& leaves = wrapper.at(masters_key);
  const Value& inner = wrapper.at(inner_key);
  std::vector<std::vector<FlatParameter>> flats = parameters_of_flats(shards, leaves, shapes, is_stage_3);
  if (flats.size() != leaves.items().size())
    throw input_error("the model lists {} flat tensors, but the optimizer has {}; are they from one run?", flats.size(),
                      leaves.items().size());
  checkpoint.native.set("masters_key", masters_key);
  checkpoint.native.set("alignment", apply_paddings(flats, wrapper.get("param_alignment_paddings"), checkpoint));
  take_wrapper(checkpoint,
               shards.attach_common(checkpoint, with_part(with_part(wrapper, {masters_key}, {}), {inner_key}, {})));

  Masters masters;
  std::string unsupported = wrapper.has(has_strange_state_key) ? ranks_differ_in_state : "";
  for (size_t i = 0; i < flats.size(); ++i) {
    const ShardSet& holders = holders_of ? holders_of(i) : shards;
    if (!is_castable(holders.view(0, leaves.item(i)).dtype))
      throw input_error("expected floating master weights, found {}", name_of(holders.view(0, leaves.item(i)).dtype));
    for (Tensor& tensor : unflatten(holders, leaves.item(i), flats[i], is_stage_3)) {
      const std::string key = tensor.name;
      masters.emplace(key, std::move(tensor));
    }
    Value slots =
        with_nested_slots_lifted(inner.is_sequence() ? inner.item(i) : inner.at("state").get(i), checkpoint.native);
    if (slots.is_none()) continue;
    const Value groups = inner.get("param_groups");
    if (unsupported.empty() && !is_stage_3 && slots.get(momentum_slot).is_tensor() && groups.is_sequence() &&
        i < groups.items().size() &&
        is_kept_whole(momentum_slot, groups.item(i), checkpoint.native.at("model_file").get("ds_config")))
      unsupported = take_whole_momentum(holders, slots, flats[i], checkpoint);
    for (const auto& [slot, value] : slots.entries()) {
      if (unsupported.empty()) unsupported = why_unsupported(holders, to_string(TreePath{slot}), value, leaves.item(i));
    }
    if (unsupported.empty()) take_slots(holders, slots, flats[i], is_stage_3, checkpoint, catalog);
  }
  take_groups(checkpoint, flats, shards.attach_common(checkpoint, inner.get("param_groups")),
              keys_in_mappings(shards, holders_of ? 0 : flats.size()), catalog);
  if (!unsupported.empty()) checkpoint.main().optimizer() = {.unsupported = unsupported};
  return masters;
}

}  // namespace reshard::zero

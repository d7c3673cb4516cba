#include "formats/shared/zero/flat_groups.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "formats/shared/zero/expert_layout.hpp"
#include "formats/shared/zero/files.hpp"
#include "formats/shared/zero/tag_folder.hpp"
#include "pytorch/names.hpp"

namespace reshard::zero {
namespace {

int64_t sub_group_size_for(const Value& native, const Target& target) {
  if (const Value* text = target.settings.find(sub_group_setting.name)) {
    char* end = nullptr;
    const double size = std::strtod(text->as_text().c_str(), &end);  // Configs write it as 1e9.
    if (*end != '\0' || !(size >= 1 && size <= 1e18))
      throw usage_error("--sub-group-size expects a positive number, found {}", describe(*text));
    return static_cast<int64_t>(std::ceil(size));
  }
  if (native.get("sub_group_size").is_integer()) return std::max<int64_t>(native.at("sub_group_size").as_integer(), 1);
  throw usage_error(
      "the files do not record the job's sub_group_size, on which the layout depends; give it with --sub-group-size "
      "(DeepSpeed's default is 1e9)");
}

Value config_for(const Value& native, const Target& target) {
  const bool is_stage_3 = native.at("stage") == 3;
  const std::string_view setting = is_stage_3 ? sub_group_setting.name : round_robin_setting.name;
  Value saved = native.at("model_file").get("ds_config");
  if (native.at("stage") == 0 || (saved.is_dict() && !target.settings.has(setting))) return saved;
  Value used = target.settings.has(setting) ? Value(target.settings.at(setting) == "yes") : native.get("round_robin");
  if (is_stage_3) used = sub_group_size_for(native, target);
  if (used.is_none()) return saved;
  return with_part(saved.is_dict() ? saved : Value(),
                   {"zero_optimization", is_stage_3 ? "sub_group_size" : "round_robin_gradients"}, used);
}

}  // namespace

FlatGroups::FlatGroups(const Checkpoint& checkpoint, Value native, const Target& target, int rank, FlatParts& parts)
    : checkpoint_(checkpoint),
      native_(std::move(native)),
      stage_(native_.at("stage").as_integer()),
      world_(stage_ == 0 ? 1 : target.shards) {
  config_ = config_for(native_, target);
  const std::vector<Value>& groups = native_.at("groups").items();
  if (groups.size() != checkpoint.main().optimizer().groups.size()) {
    throw input_error(
        "DeepSpeed keeps the weights with the optimizer, so the layout needs {}, but the source has {}; use --to hf or "
        "--to torch for a model alone",
        counted(std::ssize(groups), "optimizer group"), checkpoint.main().optimizer().groups.size());
  }
  for (size_t g = 0; g < groups.size(); ++g) {
    std::vector<FlatParameter> members;
    for (const std::string& key : order_of(groups[g].as_texts(), target))
      members.push_back({key, parts.weight(without_wrappers(key)).shape});
    if (stage_ == 3) {
      for (auto& sub_group : sub_groups_of(members, native_.at("module"), world_, sub_group_size_for(native_, target)))
        add_flat(g, std::move(sub_group), rank, parts);
    } else if (!members.empty()) {
      align(members, std::max<int64_t>(native_.at("alignment").as_integer(), 1));
      add_flat(g, std::move(members), rank, parts);
    }
  }
}

std::vector<std::string> FlatGroups::order_of(const std::vector<std::string>& saved, const Target& target) const {
  Value was = native_.get("round_robin");
  Value will_be = was;
  if (const Value* given = target.settings.find(round_robin_setting.name)) {
    if (*given != "yes" && *given != "no")
      throw usage_error("--round-robin expects yes or no, found {}", describe(*given));
    if (*given == "yes" && (stage_ == 0 || stage_ == 3))
      throw usage_error("--round-robin applies to stages 1 and 2, but this is stage {}", stage_);
    will_be = *given == "yes";
    if (was.is_none()) was = will_be;
  }
  if (native_.has("degrees") && will_be == true)
    throw usage_error("round_robin_gradients is unsupported for a model with experts");
  const int64_t saved_world = std::max<int64_t>(native_.at("world").as_integer(), 1);
  if (was.is_none() && with_round_robin(without_round_robin(saved, saved_world), world_) != saved) {
    throw usage_error(
        "the files do not record whether the job sets round_robin_gradients, on which the layout depends; say so with "
        "--round-robin yes or no");
  }
  const std::vector<std::string> original = was == true ? without_round_robin(saved, saved_world) : saved;
  return will_be == true ? with_round_robin(original, world_) : original;
}

void FlatGroups::add_flat(size_t group, std::vector<FlatParameter> members, int rank, FlatParts& parts) {
  Flat flat{group, std::move(members), native_.has("degrees") ? native_.at("degrees").item(group).as_integer() : 1};
  std::vector<std::string> keys;
  std::vector<Dims> shapes;
  for (const FlatParameter& member : flat.members) {
    keys.push_back(member.key);
    shapes.push_back(member.shape);
  }
  const std::vector<std::string> names =
      names_in_set(keys, native_, flat.degree, ExpertPlace(native_, flat.degree, world_, rank).set);
  for (size_t i = 0; i < names.size(); ++i) {
    const Tensor* master = &parts.weight(names[i], &shapes[i]);
    if (master->dtype == DType::float16 || master->dtype == DType::bfloat16) {
      widened_.push_back(*master);
      widened_.back().dtype = DType::float32;
      master = &widened_.back();
    }
    if (master->dtype != DType::float32)
      throw input_error("'{}' is {}, but DeepSpeed's master weights are float32", master->name, name_of(master->dtype));
    flat.masters.push_back(master);
  }
  flat.slots = parts.slots(names, shapes);
  flats_.push_back(std::move(flat));
}

Value FlatGroups::param_shapes() const {
  Value all = Value::list();
  for (const Flat& flat : flats_) {
    Value shapes = Value::ordered_dict();
    for (const FlatParameter& member : flat.members) shapes.set(member.key, torch_size(member.shape));
    all.push_back(shapes);
  }
  return all;
}

int64_t FlatGroups::position_of(const Flat& flat, int rank) const {
  return ExpertPlace(native_, flat.degree, world_, rank).position;
}

Range FlatGroups::range_of(const Flat& flat, int rank) const {
  const int64_t count = flat_count(flat.members);
  const int64_t length = stage_ == 0 ? count : partition_length(count, world_ / flat.degree);
  return {position_of(flat, rank) * length, (position_of(flat, rank) + 1) * length};
}

/// None for a rank that has only padding.
Value FlatGroups::whole_members(TorchWriter& archive, const Flat& flat, const FlatSlot& slot, int rank) const {
  std::vector<const Tensor*> touched;
  int64_t count = 0;
  for (const size_t i : members_touched(flat.members, world_ / flat.degree, position_of(flat, rank)))
    count += touched.emplace_back(slot.members[i])->count();
  if (touched.empty()) return {};
  return archive.add(touched.front()->dtype, {count}, regions_of_concatenation(touched, {0, count}));
}

Value FlatGroups::part(TorchWriter& archive, const Flat& flat, const std::vector<const Tensor*>& tensors, int rank,
                       bool is_trimmed) const {
  if (stage_ == 3) return add_pieces(archive, tensors, world_, rank);
  const Range range = range_of(flat, rank);
  std::vector<Region> regions;
  int64_t start = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int64_t end = start + tensors[i]->count();
    if (const Range own = range.within({start, end}); !own.empty()) {
      std::ranges::move(regions_of_flat_range(*tensors[i], {own.begin - start, own.end - start}),
                        std::back_inserter(regions));
    }
    start = end + flat.members[i].padding;
    if (const Range padding = range.within({end, start}); !padding.empty())
      regions.push_back(TorchWriter::gap(padding.size()));
  }
  return archive.add(tensors.front()->dtype, {is_trimmed ? range.within({0, start}).size() : range.size()},
                     std::move(regions));
}

Value FlatGroups::step_of(size_t group, const StateDictWriter& whole) const {
  const auto flat = std::ranges::find(flats_, group, &Flat::group);
  if (flat == flats_.end()) return {};
  const auto slot = std::ranges::find(flat->slots, "step", &FlatSlot::name);
  const std::optional<double> step =
      slot == flat->slots.end() ? std::nullopt : slot->members.front()->number(whole.catalog);
  return step ? Value(std::llround(*step)) : Value();
}

Value FlatGroups::inner_state(TorchWriter& archive, const StateDictWriter& whole, int rank) const {
  const bool is_elastic = native_.get("elastic") == true;
  const bool step_in_group = native_.get("step_in_group") == true;
  const Optimizer& optimizer = checkpoint_.main().optimizer();
  std::vector<Value> groups;
  for (const ParameterGroup& group : optimizer.groups) {
    Value options = with_part(whole.attached(group.options), {"params"}, Value::list());
    if (step_in_group && !step_of(groups.size(), whole).is_none()) options.set("step", step_of(groups.size(), whole));
    groups.push_back(options);
  }
  Value by_id = Value::dict();
  Value in_order = Value::list();
  for (const Flat& flat : flats_) {
    Value slots = Value::dict();
    for (const FlatSlot& slot : flat.slots) {
      if (slot.name == "step" && step_in_group) continue;
      if ((stage_ == 1 || stage_ == 2) && slot.per_element && is_kept_whole(slot.name, groups[flat.group], config_)) {
        if (const Value own = whole_members(archive, flat, slot, rank); !own.is_none()) slots.set(slot.name, own);
        continue;
      }
      slots.set(slot.name, slot.per_element ? part(archive, flat, slot.members, rank, is_elastic)
                                            : whole.slot(*slot.members.front()));
    }
    if (const Value* others = optimizer.other_slots.find(flat.masters.front()->name)) {
      for (const auto& [slot, value] : others->entries()) slots.set(slot, whole.attached(value));
    }
    if (native_.has("nested_slots") && !slots.empty()) {
      const Value nested = entries_under(slots, native_.at("nested_slots"));
      for (const auto& entry : nested.entries()) slots = slots.without({entry.first.as_text()});
      slots.set(bitsandbytes_key, nested);
    }
    if (groups[flat.group].get("moe") == true) groups[flat.group].set("name", fmt::format("ep_size_{}", flat.degree));
    groups[flat.group].get("params").push_back(in_order.items().size());
    if (!slots.empty()) by_id.set(in_order.items().size(), slots);
    in_order.push_back(slots);
  }
  return is_elastic ? in_order : Value::dict({{"state", by_id}, {"param_groups", Value::list(groups)}});
}

void FlatGroups::fill_bookkeeping(Value& wrapper, int rank) const {
  Value paddings = Value::list();
  Value alignments = Value::list();
  Value mappings = Value::list();
  Value counts = Value::list();
  for (const Flat& flat : flats_) {
    const Range range = range_of(flat, rank);
    Value of_members = Value::list();
    Value mapping = Value::ordered_dict();
    int64_t start = 0;
    for (const FlatParameter& member : flat.members) {
      if (const Range own = range.within({start, start + count_of(member.shape)}); !own.empty()) {
        mapping.set(member.key, instance_of(Value::global("deepspeed.utils.tensor_fragment", "fragment_address"),
                                            Value::dict({{"numel", own.size()}, {"start", own.begin - range.begin}})));
      }
      start += count_of(member.shape) + member.padding;
      of_members.push_back(member.padding);
    }
    // The BF16 optimizer, which has no zero_stage, charges all padding to the last rank.
    const int64_t of_last_rank = position_of(flat, rank) + 1 == world_ / flat.degree ? range.end - start : 0;
    paddings.push_back(wrapper.has("zero_stage") ? range.size() - range.within({0, start}).size() : of_last_rank);
    alignments.push_back(of_members);
    mappings.push_back(mapping);
    counts.push_back(world_ / flat.degree);
  }
  wrapper.set("group_paddings", paddings);
  wrapper.set("partition_count", counts);
  wrapper.set("param_slice_mappings", mappings);
  if (wrapper.has("param_alignment_paddings")) wrapper.set("param_alignment_paddings", alignments);
}

void FlatGroups::fill(Value& wrapper, TorchWriter& archive, const StateDictWriter& whole, int rank) const {
  const bool is_stage_1_or_2 = stage_ == 1 || stage_ == 2;
  wrapper.set(is_stage_1_or_2 ? "base_optimizer_state" : "optimizer_state_dict", inner_state(archive, whole, rank));
  Value masters = Value::list();
  for (const Flat& flat : flats_) masters.push_back(part(archive, flat, flat.masters, rank, wrapper.has("zero_stage")));
  wrapper.set(native_.at("masters_key"), masters);
  if (wrapper.has("base_optimizer_state_step") && native_.get("step_in_group") == true)
    wrapper.set("base_optimizer_state_step", step_of(0, whole));
  if (stage_ == 3) wrapper.set("partition_count", world_);
  if (is_stage_1_or_2) fill_bookkeeping(wrapper, rank);
}

Value add_pieces(TorchWriter& archive, const std::vector<const Tensor*>& tensors, int64_t world, int rank) {
  std::vector<Region> regions;
  int64_t length = 0;
  for (const Tensor* tensor : tensors) {
    const Range own = chunk_of(tensor->count(), world, rank);
    std::ranges::move(regions_of_flat_range(*tensor, own), std::back_inserter(regions));
    regions.push_back(TorchWriter::gap(divide_up(tensor->count(), world) - own.size()));
    length += divide_up(tensor->count(), world);
  }
  return archive.add(tensors.front()->dtype, {length}, std::move(regions));
}

}  // namespace reshard::zero

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "codec/torch_writer.hpp"
#include "formats/xla_fsdp/file_names.hpp"
#include "formats/xla_fsdp/metadata.hpp"
#include "formats/xla_fsdp/xla_fsdp.hpp"
#include "pytorch/dropped.hpp"
#include "pytorch/flat_parts.hpp"
#include "pytorch/names.hpp"
#include "pytorch/state_dict_writer.hpp"

namespace reshard::xla_fsdp {
namespace {

/// The checkpoint's tensors, matched once with the places that `native` has for them. All the files share it.
class Arrangement {
 public:
  Arrangement(const Checkpoint& checkpoint, const Target& target, Value native, int64_t size_multiple)
      : checkpoint_(checkpoint),
        catalog_(target.catalog),
        native_(std::move(native)),
        world_(target.shards),
        size_multiple_(size_multiple) {
    for (Sharded& sharded : sharded_parameters(native_.at("metadata")))
      sharded_.emplace(sharded.key, std::move(sharded));
    FlatParts parts(checkpoint, catalog_);
    if (!checkpoint.main().tensors.empty()) place_model(parts);
    if (!checkpoint.main().optimizer().empty()) place_optimizer(parts);
    parts.check_all_placed(format_name);
  }

  [[nodiscard]] FileContent describe(const Value& keys, int rank) const {
    TorchWriter archive;
    const StateDictWriter whole{checkpoint_, catalog_, [&](const Tensor& tensor) { return archive.add(tensor); }};
    const bool is_optimizer_file = std::ranges::find(keys.items(), "model") == keys.items().end();
    Value root = Value::dict();
    for (const Value& key : keys.items()) {
      if (key == "model" || key == "optimizer") {
        if (key == "model" && !checkpoint_.main().tensors.empty()) root.set(key, model(archive, whole, rank));
        if (key == "optimizer" && !checkpoint_.main().optimizer().empty())
          root.set(key, optimizer(archive, whole, rank));
      } else if (key == "shard_metadata") {
        root.set(key,
                 with_part(with_part(whole.attached(native_.at("metadata")), {"world_size"}, world_), {"rank"}, rank));
      } else if (const Value* value = other_state(key, rank, is_optimizer_file)) {
        root.set(key, whole.attached(*value));
      }
    }
    return archive.write(root);
  }

 private:
  struct Entry {
    Value key;
    const Sharded* sharded = nullptr;
    std::vector<const Tensor*> members;  ///< Of a shard; or the one buffer; or none, for an entry that is no tensor.
    std::string name;
  };
  struct State {
    Value id;
    const Sharded* sharded;
    std::vector<FlatSlot> slots;
  };

  [[nodiscard]] const Sharded& sharded_at(const std::string& key) const {
    const auto found = sharded_.find(key);
    if (found == sharded_.end()) throw input_error("the optimizer has the parameter '{}', which the model lacks", key);
    return found->second;
  }

  void place_model(FlatParts& parts) {
    const std::string& outer = native_.at("outer").as_text();
    for (const Value& key : native_.at("model_keys").items()) {
      const std::string inner = key.as_text().substr(key.as_text().starts_with(outer) ? outer.size() : 0);
      Entry& entry = model_.emplace_back(Entry{.key = key, .name = without_wrappers(inner)});
      if (is_shard_key(inner)) {
        entry.sharded = &sharded_at(inner);
        for (const auto& [name, shape] : entry.sharded->members) entry.members.push_back(&parts.weight(name, &shape));
      } else if (!checkpoint_.main().extras.has(entry.name)) {
        entry.members.push_back(&parts.weight(entry.name));
      }
    }
  }

  void place_optimizer(FlatParts& parts) {
    const std::vector<Value>& groups = native_.at("groups").items();
    if (groups.size() != checkpoint_.main().optimizer().groups.size()) {
      throw input_error("the layout has {}, but the optimizer has {}", counted(std::ssize(groups), "optimizer group"),
                        checkpoint_.main().optimizer().groups.size());
    }
    for (const Value& group : groups) {
      for (const Value& pair : group.items()) {
        const Sharded& sharded = sharded_at(pair.item(1).as_text());
        std::vector<std::string> names;
        std::vector<Dims> shapes;
        for (const auto& [name, shape] : sharded.members) {
          names.push_back(name);
          shapes.push_back(shape);
        }
        states_.push_back({pair.item(0), &sharded, parts.slots(names, shapes)});
      }
    }
  }

  Value shard(TorchWriter& archive, const Sharded& sharded, const std::vector<const Tensor*>& members, int rank) const {
    const Dims shape = sharded.shard_shape(world_, size_multiple_, native_.at("by_rows").as_bool());
    const int64_t length = count_of(shape);
    return archive.add(members.front()->dtype, shape,
                       regions_of_concatenation(members, {rank * length, (rank + 1) * length}));
  }

  Value model(TorchWriter& archive, const StateDictWriter& whole, int rank) const {
    Value state_dict = whole.attached(native_.at("model"));
    for (const Entry& entry : model_) {
      if (entry.sharded != nullptr) {
        state_dict.set(entry.key, shard(archive, *entry.sharded, entry.members, rank));
      } else {
        state_dict.set(entry.key, entry.members.empty() ? whole.attached(checkpoint_.main().extras.at(entry.name))
                                                        : archive.add(*entry.members.front()));
      }
    }
    return state_dict;
  }

  Value optimizer(TorchWriter& archive, const StateDictWriter& whole, int rank) const {
    const Optimizer& saved = checkpoint_.main().optimizer();
    Value state = Value::dict();
    for (const auto& [id, sharded, slots] : states_) {
      Value values = Value::dict();
      for (const FlatSlot& slot : slots) {
        values.set(slot.name,
                   slot.per_element ? shard(archive, *sharded, slot.members, rank) : whole.slot(*slot.members.front()));
      }
      if (const Value* others = saved.other_slots.find(sharded->members.front().name)) {
        for (const auto& [slot, value] : others->entries()) values.set(slot, whole.attached(value));
      }
      if (!values.empty()) state.set(id, values);
    }
    Value groups = Value::list();
    for (size_t i = 0; i < saved.groups.size(); ++i) groups.push_back(group(whole, i));
    Value state_dict = Value::dict({{"state", state}, {"param_groups", groups}});
    for (const auto& [key, value] : saved.other_keys.entries()) state_dict.set(key, whole.attached(value));
    return state_dict;
  }

  /// A layout of our own making records the names, so that its ids need never be matched.
  [[nodiscard]] Value group(const StateDictWriter& whole, size_t index) const {
    Value ids = Value::list();
    Value keys = Value::list();
    for (const Value& pair : native_.at("groups").item(index).items()) {
      ids.push_back(pair.item(0));
      keys.push_back(pair.item(1));
    }
    Value options = whole.attached(checkpoint_.main().optimizer().groups[index].options).without({"param_names"});
    options.set("params", ids);
    const Value names = native_.has("param_names") ? native_.at("param_names").item(index) : keys;
    if (!names.is_none()) options.set("param_names", names);
    return options;
  }

  [[nodiscard]] const Value* other_state(const Value& key, int rank, bool is_optimizer_file) const {
    if (is_optimizer_file && key.is_text()) {
      if (const Value* own = other_state("optimizer." + key.as_text(), rank, false)) return own;
    }
    const bool has_own = rank < std::ssize(checkpoint_.shard_state) && checkpoint_.shard_state[rank].has(key);
    return has_own ? checkpoint_.shard_state[rank].find(key) : checkpoint_.state.find(key);
  }

  const Checkpoint& checkpoint_;
  const Catalog& catalog_;
  Value native_;
  int64_t world_;
  int64_t size_multiple_;
  std::map<std::string, Sharded> sharded_;
  std::vector<Entry> model_;
  std::vector<State> states_;
};

int64_t size_multiple_for(const Value& native, const Target& target, Notes& notes) {
  if (const auto given = target.count("size-multiple")) return *given;
  if (!native.at("size_multiple").is_integer() || native.at("size_multiple").as_integer() < 1) {
    throw input_error(
        "no single size multiple explains the lengths of the shards; give the job's with --size-multiple");
  }
  const int64_t multiple = native.at("size_multiple").as_integer();
  if (multiple != default_size_multiple && multiple != 1) {
    notes.guessed("shards are padded to a multiple of {}, which fits the source's; --size-multiple gives another",
                  multiple);
  }
  return multiple;
}

}  // namespace

Layout lay_out(const Checkpoint& checkpoint, const Target& target) { return lay_out_as(checkpoint, target, Value()); }

Layout lay_out_as(const Checkpoint& checkpoint, const Target& target, const Value& files) {
  Layout layout{.shards = target.shards};
  const Value* stored = checkpoint.native_of(format_name, native_version);
  const Value native = stored != nullptr ? *stored : default_native(checkpoint, layout.notes);
  const auto arrangement =
      std::make_shared<const Arrangement>(checkpoint, target, native, size_multiple_for(native, target, layout.notes));
  for (const Value& file : (files.is_none() ? native.at("files") : files).items()) {
    const Value keys = file.at("keys");
    layout.claims.push_back(glob_of(file.at("name")));
    const auto holds = [&](const char* part) { return std::ranges::find(keys.items(), part) != keys.items().end(); };
    if (!(holds("model") && !checkpoint.main().tensors.empty()) &&
        !(holds("optimizer") && !checkpoint.main().optimizer().empty()))
      continue;
    for (int rank = 0; rank < target.shards; ++rank) {
      layout.files.push_back(
          {file_name(file.at("name"), rank, target.shards), [=] { return arrangement->describe(keys, rank); }, rank});
    }
  }
  if (stored == nullptr) {
    note_dropped_entries(layout.notes, "entries of the model that are not tensors", checkpoint.main().extras);
    if (!checkpoint.shard_state.empty())
      note_dropped_entries(layout.notes, "state of single shards", checkpoint.shard_state.front());
  } else {
    note_shard_state(layout.notes, checkpoint, target.shards);
  }
  return layout;
}

}  // namespace reshard::xla_fsdp

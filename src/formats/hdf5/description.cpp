#include "formats/hdf5/description.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"
#include "codec/pickle.hpp"
#include "model/value_walk.hpp"
#include "storage/path.hpp"

namespace reshard::hdf5 {
namespace {

constexpr std::array<std::string_view, 3> namings{"known", "ids", "tentative"};

/// A slash would make groups, and HDF5 takes neither "." nor "" for a name.
std::string escaped(const std::string& name) {
  if (name.empty() || name == ".") return name.empty() ? "%" : "%2E";
  return replace_all(replace_all(replace_all(name, "%", "%25"), "/", "%2F"), {"\0", 1}, "%00");
}

void add_named(const char* group, const std::vector<Tensor>& tensors, std::vector<Dataset>& datasets) {
  std::map<std::string, const Tensor*> earlier;
  for (const Tensor& tensor : tensors) {
    const auto path_of = [&](const std::string& name) { return fmt::format("/{}/{}", group, escaped(name)); };
    const auto first = earlier.find(tensor.tied_to);
    const bool is_link = !tensor.tied_to.empty() && first != earlier.end() && first->second->shape == tensor.shape &&
                         first->second->dtype == tensor.dtype;
    datasets.push_back({path_of(tensor.name), &tensor, is_link ? path_of(tensor.tied_to) : ""});
    earlier.emplace(tensor.name, &tensor);
  }
}

std::string role_of(const Value& entry) { return split(entry.at("path").as_text() + "//", '/')[1]; }

std::optional<DType> dtype_named(const Value& name) {
  if (name.is_none()) return std::nullopt;
  if (const auto dtype = find_dtype(&DTypeInfo::name, name.as_text())) return dtype;
  throw input_error("has the unknown dtype {}; upgrade reshard", describe(name));
}

int count_from(const Value& number, int least) {
  if (number.as_integer() < least || number.as_integer() > INT32_MAX)
    throw input_error("expected a count of shards, found {}", describe(number));
  return static_cast<int>(number.as_integer());
}

const Value& dict_at(const Value& root, const char* key) {
  std::ignore = root.at(key).entries();
  return root.at(key);
}

}  // namespace

std::vector<Dataset> datasets_of(const Checkpoint& checkpoint) {
  std::vector<Dataset> datasets;
  add_named("model", checkpoint.main().tensors, datasets);
  for (const Tensor& tensor : checkpoint.main().optimizer().tensors)
    datasets.push_back({fmt::format("/optimizer/{}/{}", escaped(tensor.name), escaped(tensor.slot)), &tensor});
  add_named("working_copies", checkpoint.main().working_copies, datasets);
  for (size_t i = 0; i < checkpoint.attached.size(); ++i)
    datasets.push_back({fmt::format("/attached/{}", i), &checkpoint.attached[i]});
  for (const SideFile& file : checkpoint.side_files)
    datasets.push_back({"/files/" + escaped(file.content.name), &file.content});
  return datasets;
}

std::string pickle_description(const Checkpoint& checkpoint, const std::vector<Dataset>& datasets) {
  Value tensors = Value::list();
  for (const auto& [path, tensor, same_as] : datasets) {
    Value entry = Value::dict({{"path", path},
                               {"name", tensor->name},
                               {"dtype", name_of(tensor->dtype)},
                               {"shape", Value::list_of(tensor->shape)}});
    if (!tensor->slot.empty()) entry.set("slot", tensor->slot);
    if (!tensor->tied_to.empty()) entry.set("tied_to", tensor->tied_to);
    if (!same_as.empty()) entry.set("same_as", same_as);
    if (tensor->plain_number) entry.set("plain_number", true);
    if (const SideFile* file = path.starts_with("/files/") ? checkpoint.side_file(tensor->name) : nullptr) {
      entry.set("shard", file->shard ? Value(*file->shard) : Value());
      entry.set("describes_model", file->describes_model);
    }
    tensors.push_back(entry);
  }
  const Optimizer& optimizer = checkpoint.main().optimizer();
  Value groups = Value::list();
  for (const ParameterGroup& group : optimizer.groups)
    groups.push_back(Value::dict({{"options", group.options}, {"parameters", Value::list_of(group.parameters)}}));
  const Value root =
      Value::dict({{"tensors", tensors},
                   {"shards", checkpoint.shards},
                   {"step", checkpoint.step ? Value(*checkpoint.step) : Value()},
                   {"training_dtype", checkpoint.training_dtype ? Value(name_of(*checkpoint.training_dtype)) : Value()},
                   {"model_extras", checkpoint.main().extras},
                   {"optimizer_groups", groups},
                   {"optimizer_slots", optimizer.other_slots},
                   {"optimizer_keys", optimizer.other_keys},
                   {"optimizer_naming", namings.at(static_cast<size_t>(optimizer.naming))},
                   {"state", checkpoint.state},
                   {"shard_state", Value::list(checkpoint.shard_state)},
                   {"native", checkpoint.native}});
  return pickle(
      root, [](size_t index) { return Value(Object{.recipe = Object::Recipe::persistent_id, .arguments = index}); });
}

Value unpickle_description(std::string_view bytes) {
  return unpickle(
      bytes, {.persistent = [](const Value& index) { return Value::tensor(static_cast<size_t>(index.as_integer())); }});
}

Tensor tensor_of_entry(const Value& entry) {
  const auto text = [&](const char* key) { return entry.has(key) ? entry.at(key).as_text() : ""; };
  return {.name = entry.at("name").as_text(),
          .slot = text("slot"),
          .dtype = *dtype_named(entry.at("dtype").as_text()),
          .shape = entry.at("shape").as_dims(),
          .tied_to = text("tied_to"),
          .plain_number = entry.get("plain_number") == true};
}

bool is_wanted(const Value& entry, Parts parts) {
  const std::string role = role_of(entry);
  if (parts == Parts::all || role == "attached" || role == "files") return true;
  return role == (parts == Parts::model ? "model" : "optimizer");
}

Checkpoint checkpoint_of(const Value& description, std::vector<Tensor> tensors) {
  Checkpoint checkpoint{.shards = count_from(description.at("shards"), 1),
                        .training_dtype = dtype_named(description.at("training_dtype")),
                        .state = dict_at(description, "state"),
                        .shard_state = description.at("shard_state").items(),
                        .native = description.at("native")};
  checkpoint.main().extras = dict_at(description, "model_extras");
  if (!description.at("step").is_none()) checkpoint.step = description.at("step").as_integer();
  Optimizer& optimizer = checkpoint.main().optimizer();
  optimizer.other_slots = dict_at(description, "optimizer_slots");
  optimizer.other_keys = dict_at(description, "optimizer_keys");
  const auto* naming = std::ranges::find(namings, description.at("optimizer_naming").as_text());
  if (naming == namings.end()) throw input_error("has an unknown optimizer_naming; upgrade reshard");
  optimizer.naming = static_cast<Optimizer::Naming>(naming - namings.begin());
  for (const Value& group : description.at("optimizer_groups").items())
    optimizer.groups.push_back({dict_at(group, "options"), group.at("parameters").as_texts()});

  const std::map<std::string, std::vector<Tensor>*> homes{{"model", &checkpoint.main().tensors},
                                                          {"optimizer", &optimizer.tensors},
                                                          {"working_copies", &checkpoint.main().working_copies},
                                                          {"attached", &checkpoint.attached}};
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Value& entry = description.at("tensors").item(i);
    if (const auto home = homes.find(role_of(entry)); home != homes.end()) {
      home->second->push_back(std::move(tensors[i]));
      continue;
    }
    if (role_of(entry) != "files" || !stays_inside(tensors[i].name))
      throw input_error("lists {} at {}, where it does not belong", describe(entry.at("name")),
                        describe(entry.at("path")));
    const Value& shard = entry.at("shard");
    checkpoint.side_files.push_back({std::move(tensors[i]),
                                     shard.is_none() ? std::nullopt : std::optional(count_from(shard, 0)),
                                     entry.at("describes_model").as_bool()});
  }
  visit(description, [&](const Value& part) {
    if (part.is_tensor() && part.as_tensor() >= checkpoint.attached.size())
      throw input_error("refers to /attached/{}, which it does not list", part.as_tensor());
  });
  return checkpoint;
}

}  // namespace reshard::hdf5

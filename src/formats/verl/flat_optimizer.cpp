#include "formats/verl/flat_optimizer.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/torch_writer.hpp"
#include "formats/verl/units.hpp"
#include "formats/verl/verl.hpp"
#include "model/value_walk.hpp"
#include "pytorch/flat_parts.hpp"
#include "pytorch/replicas.hpp"
#include "pytorch/saved_optimizer.hpp"
#include "pytorch/state_dict_reader.hpp"

namespace reshard::verl {
namespace {

/// Parameters start at multiples of 16 bytes, in the dtype that the job computes in.
constexpr std::array usual_alignments{int64_t{4}, int64_t{8}};

struct RankFile {
  const SourceFile* file;
  TorchArchive archive;
  SavedOptimizer saved;
};

class FlatReader {
 public:
  FlatReader(Source& source, const SourceFiles& files, int64_t group) : catalog_(source.catalog()), group_(group) {
    std::vector<TorchArchive> archives = read_archives(source, files);
    for (size_t rank = 0; rank < files.size(); ++rank) {
      archives[rank].stored.move_into(catalog_);
      blame(files[rank]->path, [&] {
        SavedOptimizer saved(archives[rank].root);
        if (const auto difference = ranks_.empty()
                                        ? std::nullopt
                                        : first_difference(Value::list(saved.groups), Value::list(first().groups)))
          throw input_error("has other groups than {} ({}); is it from another step?", files.front()->name,
                            *difference);
        ranks_.push_back({files[rank], std::move(archives[rank]), std::move(saved)});
      });
    }
  }

  [[nodiscard]] const SavedOptimizer& first() const { return ranks_.front().saved; }

  /// Why the positions cannot be these units, if so.
  [[nodiscard]] std::string misfit(const std::vector<Unit>& units) const {
    if (units.size() != first().parameters.size())
      return fmt::format("it has {}, but the model has {} if each layer is wrapped",
                         counted(std::ssize(first().parameters), "flat parameter"), units.size());
    for (size_t id = 0; id < units.size(); ++id) {
      const int64_t length = slice_of(units[id], 1, group_, 0).length;
      if (const int64_t found = length_at(0, id); found != length && found != 0)
        return fmt::format("flat parameter {} has slices of {} elements, but should have {} if each layer is wrapped",
                           id, found, length);
    }
    return "";
  }

  /// Whether each position is a parameter, of which the ranks hold all in turn, or nothing.
  [[nodiscard]] bool has_original(const std::vector<const Tensor*>& parameters) const {
    for (size_t id = 0; id < parameters.size() && parameters.size() == first().parameters.size(); ++id) {
      int64_t count = 0;
      for (int64_t rank = 0; rank < group_; ++rank) count += length_at(rank, id);
      if (count != 0 && count != parameters[id]->count()) return false;
    }
    return parameters.size() == first().parameters.size();
  }

  [[nodiscard]] bool is_explained_by(int64_t alignment, const std::vector<Unit>& units,
                                     const std::vector<const Tensor*>& parameters) const {
    std::map<const Tensor*, size_t> ids;
    for (const Tensor* parameter : parameters) ids.emplace(parameter, ids.size());
    for (const Unit& unit : units) {
      for (int64_t rank = 0; rank < group_; ++rank) {
        const Slice slice = slice_of(unit, alignment, group_, rank);
        for (size_t i = 0; i < unit.size(); ++i) {
          if (const int64_t found = length_at(rank, ids.at(unit[i])); found != 0 && found != slice.held[i].size())
            return false;
        }
      }
    }
    return true;
  }

  /// The state dict by names, given the parameters of each position.
  TensorTree by_names(const std::vector<Unit>& positions) {
    TensorTree tree;
    Value state = Value::dict();
    Value groups = Value::list();
    size_t id = 0;
    for (size_t g = 0; g < first().groups.size(); ++g) {
      Value names = Value::list();
      for (const size_t end = id + first().group_sizes[g]; id < end; ++id) {
        for (const Tensor* parameter : positions[id]) names.push_back(parameter->name);
        take_position(id, positions[id], state, tree);
      }
      groups.push_back(with_part(first().groups[g], {"params"}, names));
    }
    if (!paths_of_tensors(groups).empty() || !first().other_keys.empty())
      throw input_error("expected FSDP1's optimizer to have tensors only in its state; --only model reads the weights");
    tree.root = Value::dict({{"state", state}, {"param_groups", groups}});
    return tree;
  }

 private:
  [[nodiscard]] Value slots_at(size_t rank, size_t id) const {
    const Value& slots = ranks_[rank].saved.parameters.at(id).slots;
    return slots.is_none() ? Value::dict() : slots;
  }

  [[nodiscard]] int64_t length_at(size_t rank, size_t id) const {
    int64_t length = 0;
    const Value slots = slots_at(rank, id);
    for (const auto& [slot, value] : slots.entries()) {
      if (value.is_tensor() && !ranks_[rank].archive.view(value).shape.empty())
        length = std::max(length, ranks_[rank].archive.view(value).count());
    }
    return length;
  }

  void take_position(size_t id, const Unit& members, Value& state, TensorTree& tree) {
    std::map<std::string, std::vector<Tensor>> by_slot;
    std::vector<std::string> order;
    int64_t start = 0;
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      if (rank % group_ == 0) start = 0;
      const Value slots = slots_at(rank, id);
      for (const auto& [slot, value] : slots.entries()) {
        const auto [tensors, is_new] = by_slot.try_emplace(slot.as_text());
        if (is_new) order.push_back(slot.as_text());
        blame(ranks_[rank].file->path, [&, &name = slot, &saved = value, &of_slot = tensors->second] {
          add_slice(view_of(rank, name, saved, length_at(rank, id)), start, members, name.as_text(), of_slot);
        });
      }
      start += length_at(rank, id);
    }
    for (const std::string& slot : order) {
      for (Tensor& tensor : by_slot.at(slot)) {
        finish_with_replicas(tensor, catalog_);
        if (!state.has(tensor.name)) state.set(tensor.name, Value::dict());
        state.get(tensor.name).set(slot, tree.add(tensor));
      }
    }
  }

  /// A scalar, or a flat slice.
  View view_of(size_t rank, const Value& slot, const Value& saved, int64_t length) {
    View view = saved.is_tensor() ? ranks_[rank].archive.view(saved) : View{.shape = {-1}};
    const bool is_slice =
        saved.is_tensor() && view.count() == length && is_castable(view.dtype) &&
        (view.shape.size() == 1 || view.strides_bytes == dense_strides(view.shape, item_bytes(view.dtype)));
    if (!view.shape.empty() && !is_slice)
      throw input_error(
          "has the state {}, which does not have one floating value for each element, so it cannot be cut anew; --only "
          "model reads the weights",
          describe(slot));
    catalog_.set_aside.emplace(view.record, Fate::padding);  // Unless a parameter reaches it.
    if (view.shape.size() > 1)
      std::tie(view.shape, view.strides_bytes) = std::pair(Dims{length}, Dims{item_bytes(view.dtype)});
    return view;
  }

  static void add_slice(const View& view, int64_t start, const Unit& members, const std::string& slot,
                        std::vector<Tensor>& tensors) {
    for (size_t i = 0; i < members.size(); start -= members[i++]->count()) {
      if (i == tensors.size())
        tensors.push_back({members[i]->name, slot, view.dtype, view.shape.empty() ? Dims() : members[i]->shape});
      if (view.shape.empty()) {
        tensors[i].add(view, {});
      } else if (const Range own = Range{start, start + view.count()}.within({0, members[i]->count()}); !own.empty()) {
        tensors[i].add_flat(view.crop({{own.begin - start}, {own.size()}}), own.begin);
      }
    }
  }

  Catalog& catalog_;
  int64_t group_;
  std::vector<RankFile> ranks_;
};

/// One position of the optimizer, and its state.
struct Position {
  Unit unit;
  std::optional<size_t> member;  ///< Of the unit, if the position is one parameter.
  std::vector<FlatSlot> slots;
};

std::vector<Position> positions_of(const Checkpoint& role, const Value& account, const Catalog& catalog) {
  FlatParts parts(role, catalog);
  std::vector<Position> positions;
  for (const Value& listed : account.at("units").items()) {
    const std::vector<std::string> names = listed.as_texts();
    Unit unit;
    std::vector<Dims> shapes;
    for (const std::string& name : names) shapes.push_back(unit.emplace_back(&parts.weight(name))->shape);
    if (!account.has("alignments")) {
      positions.push_back({unit, std::nullopt, names.empty() ? std::vector<FlatSlot>() : parts.slots(names, shapes)});
      continue;
    }
    for (size_t i = 0; i < names.size(); ++i)
      positions.push_back({unit, i, parts.slots({&names[i], 1}, {&shapes[i], 1})});
  }
  for (const Tensor& tensor : role.main().tensors) parts.weight(tensor.name);  // The model's files have those.
  parts.check_all_placed(format_name);
  if (account.has("order")) {
    std::map<std::string, size_t> ids;
    for (const std::string& name : account.at("order").as_texts()) ids.emplace(name, ids.size());
    std::ranges::sort(positions, {}, [&](const Position& at) { return ids[at.unit[at.member.value_or(0)]->name]; });
  }
  return positions;
}

int64_t alignment_for(const std::vector<Position>& positions, const Value& account, int group) {
  if (!account.has("alignments")) return 1;
  const Dims fitting = account.at("alignments").as_dims();
  bool is_settled = !fitting.empty();
  for (const Position& at : positions) {
    for (int rank = 0; is_settled && at.member == 0 && rank < group; ++rank)
      is_settled =
          slice_of(at.unit, fitting.front(), group, rank).held == slice_of(at.unit, fitting.back(), group, rank).held;
  }
  if (is_settled) return fitting.front();
  throw input_error(
      "has FSDP1's optimizer with use_orig_params, and does not show how the job wraps and aligns its parameters; "
      "--only model writes the weights");
}

Value state_of(const Position& at, const Slice& slice, int rank, int group, TorchWriter& archive) {
  Value slots = Value::dict();
  const Range range = at.member ? slice.held[*at.member] : Range{rank * slice.length, (rank + 1) * slice.length};
  for (const FlatSlot& slot : range.empty() ? std::span<const FlatSlot>() : at.slots) {
    const Tensor& first = *slot.members.front();
    const Dims shape = at.member && group == 1 ? first.shape : Dims{range.size()};
    slots.set(slot.name, slot.per_element
                             ? archive.add(first.dtype, shape, regions_of_concatenation(slot.members, range))
                             : archive.add(first));
  }
  return slots;
}

}  // namespace

Value read_flat_optimizer(Source& source, const SourceFiles& files, const std::vector<const Tensor*>& parameters,
                          int64_t group, Checkpoint& role) {
  FlatReader reader(source, files, group);
  const std::vector<Unit> units = units_of(parameters);
  Value account = Value::dict({{"units", Value::list()}, {"groups", Value::list_of(reader.first().group_sizes)}});
  const auto names_of = [](const Unit& unit) {
    Value names = Value::list();
    for (const Tensor* parameter : unit) names.push_back(parameter->name);
    return names;
  };
  for (const Unit& unit : units) account.get("units").push_back(names_of(unit));
  std::vector<Unit> positions = units;
  if (const std::string misfit = reader.misfit(units); !misfit.empty()) {
    if (!reader.has_original(parameters)) {
      role.main().optimizer().unsupported = misfit;
      return {};
    }
    positions.clear();
    for (const Tensor* parameter : parameters) positions.push_back({parameter});
    account.set("order", names_of(parameters));
    account.set("alignments", Value::list());
    for (const int64_t alignment : usual_alignments) {
      if (reader.is_explained_by(alignment, units, parameters)) account.get("alignments").push_back(alignment);
    }
  }
  const TensorTree tree = reader.by_names(positions);
  StateDictReader{role, tree, source.catalog(), {.is_final = true}}.take_optimizer(tree.root, {});
  return account;
}

std::function<FileContent(int)> flat_optimizer_files(const Checkpoint& role, const Value& account, int group,
                                                     const Catalog& catalog) {
  const auto positions = std::make_shared<const std::vector<Position>>(positions_of(role, account, catalog));
  const int64_t alignment = alignment_for(*positions, account, group);
  const Dims sizes = account.at("groups").as_dims();
  const Optimizer& optimizer = role.main().optimizer();
  if (sizes.size() != optimizer.groups.size())
    throw input_error("expected {} in FSDP1's optimizer, found {}", counted(std::ssize(sizes), "group"),
                      optimizer.groups.size());
  return [=, &role, &optimizer](int rank) {
    TorchWriter archive;
    Value state = Value::dict();
    Value groups = Value::list();
    size_t id = 0;
    for (size_t g = 0; g < sizes.size(); ++g) {
      Value ids = Value::list();
      for (const size_t end = id + sizes[g]; id < end; ++id) {
        const Position& at = positions->at(id);
        const Value slots = state_of(at, slice_of(at.unit, alignment, group, rank), rank, group, archive);
        if (!slots.empty()) state.set(id, slots);
        ids.push_back(id);
      }
      const Value options =
          write_attached(role, optimizer.groups[g].options, [&](const Tensor& tensor) { return archive.add(tensor); });
      groups.push_back(with_part(options, {"params"}, ids));
    }
    return archive.write(Value::dict({{"state", state}, {"param_groups", groups}}));
  };
}

}  // namespace reshard::verl

#include "pipeline/comparison.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "model/value_walk.hpp"
#include "pytorch/tensor_tree.hpp"

namespace reshard {
namespace {

std::string type_of(const Tensor& tensor) {
  return fmt::format("{} {}", name_of(tensor.dtype), to_string(tensor.shape));
}

/// Leaves out differences that formats make and that mean nothing: `betas` may be a tuple or a list, and DCP stores no
/// empty dict and turns keys into strings.
Value normalised(const Value& value, int depth = 0) {
  constexpr int deepest = 16;
  if (depth == deepest || (!value.is_sequence() && !value.is_dict())) return value;
  Value result = value.is_dict() ? Value::dict() : Value::list();
  if (value.is_sequence()) {
    for (const Value& item : value.items()) result.push_back(normalised(item, depth + 1));
    return result;
  }
  for (const auto& [key, item] : value.entries()) {
    const Value plain = normalised(item, depth + 1);
    if (!plain.is_dict() || !plain.empty()) result.set(key.is_integer() ? Value(describe(key)) : key, plain);
  }
  return result;
}

class Comparer {
 public:
  Comparer(const Checkpoint& a, const Checkpoint& b, const Catalog& catalog, bool allows_other_floats)
      : a_(a), b_(b), catalog_(catalog), allows_other_floats_(allows_other_floats) {}

  Comparison compare() {
    if (a_.step && b_.step && a_.step != b_.step) add("state", "step", fmt::format("{} and {}", *a_.step, *b_.step));
    compare_part("model", a_.main().tensors, b_.main().tensors);
    compare_part("optimizer", a_.main().optimizer().tensors, b_.main().optimizer().tensors);
    compare_groups();
    compare_entries("state", a_.state, b_.state);
    compare_entries("model", a_.main().extras, b_.main().extras);
    compare_entries("optimizer", a_.main().optimizer().other_slots, b_.main().optimizer().other_slots);
    compare_entries("optimizer", a_.main().optimizer().other_keys, b_.main().optimizer().other_keys);
    compare_working_copies();
    compare_processes();
    compare_side_files();
    if (a_.native.get("format") == b_.native.get("format")) note_tensors("the layout record", a_.native, b_.native);
    for (const auto& [which, keys] : {std::pair("first", &only_in_a_), std::pair("second", &only_in_b_)}) {
      if (!keys->empty())
        result_.notes.remark("only the {} has {}", which, list_some(std::vector(keys->begin(), keys->end()), 12));
    }
    return std::move(result_);
  }

 private:
  void add(std::string_view kind, std::string subject, std::string text) {
    result_.findings.push_back({kind, std::move(subject), std::move(text)});
  }

  void compare_part(const std::string& part, const std::vector<Tensor>& ours, const std::vector<Tensor>& theirs) {
    if (ours.empty() != theirs.empty()) {
      add(ours.empty() ? "extra" : "missing", part,
          fmt::format("only the {} checkpoint has one; --only compares the other part alone",
                      ours.empty() ? "second" : "first"));
      return;
    }
    const TensorIndex in_a(ours);
    const TensorIndex in_b(theirs);
    for (const Tensor& tensor : ours) {
      if (const Tensor* other = in_b.find(tensor.key())) {
        ++result_.tensors;
        compare_tensors(tensor, *other);
      } else {
        add("missing", tensor.key(), "is only in the first checkpoint");
      }
    }
    for (const Tensor& tensor : theirs) {
      if (in_a.find(tensor.key()) == nullptr) add("extra", tensor.key(), "is only in the second checkpoint");
    }
  }

  /// After `--dtype`, that is the value before the cast.
  Region widened(const Tensor& tensor, DType dtype) {
    result_.kept.emplace_back(tensor).dtype = dtype;
    return Region::whole(result_.kept.back());
  }

  static bool differ_in_padding(const Tensor& a, const Tensor& b) {
    return a.shape != b.shape && a.dtype == b.dtype && !a.shape.empty() && !b.shape.empty() &&
           std::equal(a.shape.begin() + 1, a.shape.end(), b.shape.begin() + 1, b.shape.end()) && a.is_padded &&
           b.is_padded;
  }

  void compare_tensors(const Tensor& a, const Tensor& b) {
    const std::optional<double> x = a.slot.empty() ? std::nullopt : a.number(catalog_);
    const std::optional<double> y = b.number(catalog_);
    if (x && y && Value(*x) == Value(*y)) return;
    if (x && y) {
      add("values", a.key(), fmt::format("{} and {}", *x, *y));
    } else if (allows_other_floats_ && a.dtype != b.dtype && is_castable(a.dtype) && is_castable(b.dtype) &&
               a.shape == b.shape) {
      const DType common = a.dtype == DType::float64 || b.dtype == DType::float64 ? DType::float64 : DType::float32;
      result_.pairs.push_back({widened(a, common), widened(b, common)});
    } else if (differ_in_padding(a, b)) {
      const Box common = intersect(Box::whole(a.shape), Box::whole(b.shape));
      result_.pairs.push_back({{&a, common}, {&b, common}});
      result_.notes.unchecked("the rows of '{}' from {} on, which are padding", a.name, common.shape[0]);
    } else if (a.dtype != b.dtype || a.shape != b.shape) {
      add("type", a.key(), fmt::format("{} and {}", type_of(a), type_of(b)));
      if (a.slot.empty() && a.shape == b.shape && is_castable(a.dtype) && is_castable(b.dtype))
        result_.notes.remark("if the second checkpoint was cast, as exports often are, add --dtype {}",
                             name_of(b.dtype));
    } else {
      result_.pairs.push_back({Region::whole(a), Region::whole(b)});
    }
  }

  Region named(const Tensor& tensor, const std::string& name) {
    Tensor& copy = result_.kept.emplace_back(tensor);
    copy.name = name;
    copy.slot.clear();
    return Region::whole(copy);
  }

  /// Adds the pairs of tensors that lie at one place in both trees to `pairs`.
  std::optional<std::string> compare_trees(const std::string& root, const Value& ours, const Value& theirs,
                                           std::vector<RegionPair>& pairs) {
    std::map<size_t, std::string> paths;
    return first_difference(normalised(ours), normalised(theirs), [&](size_t i, size_t j) {
      const Tensor& x = a_.attached.at(i);
      const Tensor& y = b_.attached.at(j);
      if (x.dtype != y.dtype || x.shape != y.shape) return false;
      if (paths.empty()) paths = paths_of_tensors(ours, root);
      pairs.push_back({named(x, paths[i]), Region::whole(y)});
      return true;
    });
  }

  /// A reshard changes much in these trees, but none of their tensors.
  void note_tensors(const std::string& root, const Value& ours, const Value& theirs) {
    std::map<std::string, const Tensor*> in_b;
    for (const auto& [position, path] : paths_of_tensors(theirs, root)) in_b.emplace(path, &b_.attached.at(position));
    for (const auto& [position, path] : paths_of_tensors(ours, root)) {
      const Tensor& tensor = a_.attached.at(position);
      const auto other = in_b.extract(path);
      if (other && other.mapped()->dtype == tensor.dtype && other.mapped()->shape == tensor.shape)
        result_.noted_pairs.push_back({named(tensor, path), Region::whole(*other.mapped())});
    }
  }

  /// An output without them has the masters, from which they follow.
  void compare_working_copies() {
    const TensorIndex in_b(b_.main().working_copies);
    for (const Tensor& copy : a_.main().working_copies) {
      const Tensor* other = in_b.find(copy.name);
      if (other != nullptr && other->dtype == copy.dtype && other->shape == copy.shape)
        result_.pairs.push_back({named(copy, "the working copy of " + copy.name), Region::whole(*other)});
    }
  }

  void compare_processes() {
    const size_t common = std::min(a_.shard_state.size(), b_.shard_state.size());
    for (size_t shard = 0; shard < common; ++shard) {
      for (const auto& [key, value] : a_.shard_state[shard].entries()) {
        const std::string what = fmt::format("shard {}'s {}", shard, to_string(TreePath{key}));
        if (!b_.shard_state[shard].has(key)) {
          only_in_a_.insert(what);
        } else if (compare_trees(what, value, b_.shard_state[shard].at(key), result_.noted_pairs)) {
          result_.noted.push_back(what);
        }
      }
    }
    const std::vector<Value>& more = a_.shard_state.size() > common ? a_.shard_state : b_.shard_state;
    for (const auto& entry : more.size() > common ? more.back().entries() : std::vector<Value::Entry>())
      (&more == &a_.shard_state ? only_in_a_ : only_in_b_)
          .insert(fmt::format("{} of shards {} to {}", to_string(TreePath{entry.first}), common, more.size() - 1));
  }

  void compare_side_files() {
    for (const SideFile& file : a_.side_files) {
      const SideFile* other = b_.side_file(file.content.name);
      if (other == nullptr) {
        only_in_a_.insert(file.content.name);
      } else if (other->content.shape != file.content.shape) {
        result_.noted.push_back(file.content.name);
      } else {
        result_.noted_pairs.push_back({Region::whole(file.content), Region::whole(other->content)});
      }
    }
    for (const SideFile& file : b_.side_files) {
      if (a_.side_file(file.content.name) == nullptr) only_in_b_.insert(file.content.name);
    }
  }

  void compare_entries(const std::string& what, const Value& ours, const Value& theirs) {
    const auto name_of_key = [](const Value& key) { return key.is_text() ? key.as_text() : describe(key); };
    for (const auto& [key, value] : ours.entries()) {
      if (key == "world_size") continue;  // It is the one thing that a reshard is meant to change.
      const Value* other = theirs.find(key);
      if (other == nullptr) {
        only_in_a_.insert(name_of_key(key));
      } else if (const auto difference = compare_trees(name_of_key(key), value, *other, result_.pairs)) {
        add("state", fmt::format("{}[{}]", what, describe(key)), *difference);
      }
    }
    for (const auto& entry : theirs.entries()) {
      if (!ours.has(entry.first)) only_in_b_.insert(name_of_key(entry.first));
    }
  }

  /// DeepSpeed names a group of experts after the size of its job.
  static Value options_of(const ParameterGroup& group) {
    const Value options = group.options.without({"params", "param_names"});
    return options.get("moe") == true ? options.without({"name"}) : options;
  }

  /// What counts is the options that each parameter gets, and not how the parameters are grouped.
  void compare_groups() {
    std::map<std::string_view, size_t> group_in_b;
    for (size_t j = 0; j < b_.main().optimizer().groups.size(); ++j) {
      for (const std::string& name : b_.main().optimizer().groups[j].parameters) group_in_b[name] = j;
    }
    for (const ParameterGroup& group : a_.main().optimizer().groups) {
      std::set<size_t> met;
      for (const std::string& name : group.parameters) {
        const auto found = group_in_b.find(name);
        if (found == group_in_b.end() || !met.insert(found->second).second) continue;
        compare_entries(fmt::format("the group of {}", name), options_of(group),
                        options_of(b_.main().optimizer().groups[found->second]));
      }
    }
  }

  const Checkpoint& a_;
  const Checkpoint& b_;
  const Catalog& catalog_;
  bool allows_other_floats_;
  std::set<std::string> only_in_a_;
  std::set<std::string> only_in_b_;
  Comparison result_;
};

}  // namespace

Comparison compare_descriptions(const Checkpoint& a, const Checkpoint& b, const Catalog& catalog,
                                bool allows_other_floats) {
  return Comparer(a, b, catalog, allows_other_floats).compare();
}

}  // namespace reshard

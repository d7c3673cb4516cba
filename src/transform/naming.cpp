#include "transform/naming.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/text.hpp"

namespace reshard {
namespace {

using NewNames = std::unordered_map<std::string, std::optional<std::string>>;

void change_tensors(std::vector<Tensor>& tensors, const NewNames& names) {
  std::erase_if(tensors, [&](const Tensor& tensor) { return !names.at(tensor.name); });
  // If the first name of a tied weight has gone, the next takes its place.
  std::unordered_map<std::string, std::string> firsts;
  for (Tensor& tensor : tensors) {
    const std::string old_first = tensor.first_name();
    tensor.name = *names.at(tensor.name);
    const std::string& first = firsts.try_emplace(old_first, tensor.name).first->second;
    tensor.tied_to = first == tensor.name ? "" : first;
  }
}

Value with_changed_keys(const Value& dict, const NewNames& names) {
  Value changed = Value::dict();
  for (const auto& [key, value] : dict.entries()) {
    if (!key.is_text()) {
      changed.set(key, value);
    } else if (const std::optional<std::string>& name = names.at(key.as_text())) {
      changed.set(*name, value);
    }
  }
  changed.set_attributes(dict.attributes());
  return changed;
}

void change_group(ParameterGroup& group, const NewNames& names) {
  const Value recorded = group.options.get("param_names");
  const bool has_names = recorded.is_sequence() && recorded.items().size() == group.parameters.size();
  Value new_recorded = Value::list();
  std::vector<std::string> parameters;
  for (size_t i = 0; i < group.parameters.size(); ++i) {
    const std::optional<std::string>& name = names.at(group.parameters[i]);
    if (!name) continue;
    parameters.push_back(*name);
    if (has_names) new_recorded.push_back(name == group.parameters[i] ? recorded.item(i) : Value(*name));
  }
  group.parameters = std::move(parameters);
  group.options = group.options.shallow_copy();
  if (has_names) group.options.set("param_names", new_recorded);
}

}  // namespace

Renaming::Renaming(const std::string& text) {
  const std::vector<std::string> sides = split(text, '=');
  if (sides.size() != 2 || sides[0].empty()) {
    throw usage_error(
        "--rename expects FROM=TO, as in 'module.=' or 'blocks.*.attn.*=layers.*.attention.*', found '{}'", text);
  }
  from_ = split(sides[0], '*');
  to_ = sides[1].empty() ? std::vector<std::string>{""} : split(sides[1], '*');
  if (to_.size() > from_.size()) throw usage_error("--rename '{}' has more stars after the = than before it", text);
}

std::optional<std::string> Renaming::apply(const std::string& name) const {
  if (from_.size() == 1) {
    const size_t at = name.find(from_[0]);
    return at == std::string::npos ? std::nullopt
                                   : std::optional(std::string(name).replace(at, from_[0].size(), to_[0]));
  }
  if (!name.starts_with(from_[0])) return std::nullopt;
  std::string result = to_[0];
  size_t at = from_[0].size();
  for (size_t i = 1; i < from_.size(); ++i) {
    const bool is_last = i + 1 == from_.size();
    if (is_last && !std::string_view(name).substr(at).ends_with(from_[i])) return std::nullopt;
    const size_t next = is_last ? name.size() - from_[i].size() : name.find(from_[i], at);
    if (next == std::string::npos) return std::nullopt;
    if (i < to_.size()) result += name.substr(at, next - at) + to_[i];
    at = next + from_[i].size();
  }
  return result;
}

std::vector<std::string> all_names(const Part& part) {
  std::vector<std::string> names;
  std::unordered_set<std::string> seen;
  const auto add = [&](const std::string& name) {
    if (seen.insert(name).second) names.push_back(name);
  };
  const auto add_keys = [&](const Value& dict) {
    for (const auto& entry : dict.entries()) {
      if (entry.first.is_text()) add(entry.first.as_text());
    }
  };
  std::ranges::for_each(part.tensors, add, &Tensor::name);
  for (const Optimizer& optimizer : part.optimizers) {
    std::ranges::for_each(optimizer.tensors, add, &Tensor::name);
    for (const ParameterGroup& group : optimizer.groups) std::ranges::for_each(group.parameters, add);
  }
  add_keys(part.extras);
  for (const Optimizer& optimizer : part.optimizers) add_keys(optimizer.other_slots);
  return names;
}

std::vector<std::string> all_names(const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  for (const Part& part : checkpoint.parts) std::ranges::move(all_names(part), std::back_inserter(names));
  return names;
}

void change_names(Checkpoint& checkpoint, const std::function<std::optional<std::string>(const std::string&)>& change) {
  for (Part& part : checkpoint.parts) {
    NewNames names;
    std::unordered_map<std::string, std::string> old_names;
    for (const std::string& name : all_names(part)) {
      const std::optional<std::string>& new_name = names[name] = change(name);
      if (new_name == "") throw usage_error("renaming leaves nothing of '{}'", name);
      if (new_name && !old_names.emplace(*new_name, name).second)
        throw usage_error("renaming gives both '{}' and '{}' the name '{}'", old_names[*new_name], name, *new_name);
    }
    change_tensors(part.tensors, names);
    change_tensors(part.working_copies, names);
    part.extras = with_changed_keys(part.extras, names);
    for (Optimizer& optimizer : part.optimizers) {
      change_tensors(optimizer.tensors, names);
      for (ParameterGroup& group : optimizer.groups) change_group(group, names);
      optimizer.other_slots = with_changed_keys(optimizer.other_slots, names);
    }
  }
}

std::string suggest_rename(const std::vector<std::string>& missing, const std::vector<std::string>& extra) {
  using Names = std::vector<std::string>;
  const std::set<std::string> wanted(missing.begin(), missing.end());
  std::string best;
  int64_t most = std::ssize(extra) / 2;
  size_t most_shared = 0;
  // Each try is a pass over all names, so only the first few with the longest common ending so far get one.
  constexpr int most_tries = 16;
  int tries_left = most_tries;
  for (const std::string& name : extra.empty() ? Names() : missing) {
    Names from = split(extra.front(), '.');
    Names to = split(name, '.');
    if (from.back() != to.back()) continue;
    size_t shared = 0;
    for (; !from.empty() && !to.empty() && from.back() == to.back(); to.pop_back(), ++shared) from.pop_back();
    if (shared > most_shared) tries_left = most_tries;
    most_shared = std::max(most_shared, shared);
    if (tries_left-- <= 0) continue;
    const auto prefix = [](const Names& parts) { return parts.empty() ? "" : join(parts, ".") + "."; };
    const std::string old_prefix = prefix(from);
    const std::string new_prefix = prefix(to);
    const auto fixed = std::ranges::count_if(extra, [&](const std::string& own) {
      return own.starts_with(old_prefix) && wanted.contains(new_prefix + own.substr(old_prefix.size()));
    });
    if (fixed <= most) continue;
    most = fixed;
    best = fmt::format("--rename '{}*={}*'", old_prefix, new_prefix);
  }
  return best;
}

}  // namespace reshard

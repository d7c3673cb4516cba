#include "formats/verl/units.hpp"

#include <map>

#include "base/text.hpp"

namespace reshard::verl {
namespace {

/// The start of the name up to the number of its layer, or nothing.
std::string layer_of(const std::string& name) {
  const std::vector<std::string> words = split(name, '.');
  std::string start;
  for (size_t i = 0; i + 2 < words.size(); ++i) {
    start += words[i] + ".";
    if (matches_glob("@(layers|layer|blocks|h)", words[i]) && parse_count(words[i + 1])) return start + words[i + 1];
  }
  return "";
}

}  // namespace

std::vector<Unit> units_of(const std::vector<const Tensor*>& parameters) {
  std::vector<Unit> units(1);
  std::map<std::string, size_t> positions{{"", 0}};
  const auto unit_named = [&](const std::string& module) -> Unit& {
    const auto [known, is_new] = positions.try_emplace(module, units.size());
    return is_new ? units.emplace_back() : units[known->second];
  };
  for (const Tensor* parameter : parameters) {
    const std::string& name = parameter->name;
    const std::string layer = layer_of(name);
    unit_named(layer);  // It is one even if the files have only its adapters.
    const bool is_adapter = matches_glob("*.@(lora_[AB]|modules_to_save).*", name);
    unit_named(is_adapter ? name.substr(0, name.rfind('.')) : layer).push_back(parameter);
  }
  return units;
}

Slice slice_of(const Unit& unit, int64_t alignment, int64_t group, int64_t rank) {
  std::vector<int64_t> starts;
  int64_t total = 0;
  for (const Tensor* parameter : unit)
    total = checked_add(starts.emplace_back(round_up(total, alignment)), parameter->count());
  Slice slice{divide_up(total, group)};
  for (size_t i = 0; i < unit.size(); ++i) {
    const int64_t begin = rank * slice.length - starts[i];
    const Range held = Range{begin, begin + slice.length}.within({0, unit[i]->count()});
    slice.held.push_back(held.empty() ? Range() : held);
  }
  return slice;
}

}  // namespace reshard::verl

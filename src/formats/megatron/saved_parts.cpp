#include "formats/megatron/saved_parts.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace reshard::megatron {
namespace {

struct Module {
  std::string_view name;
  std::string_view projection_endings;
  std::string_view convolution_endings;
};

constexpr std::string_view projection = "in_proj.weight";
constexpr std::array modules{Module{".self_attention.", ".query .key .value .z .beta .alpha", ".query .key .value"},
                             Module{".mixer.", ".z .x .B .C .dt", ".x .B .C"}};

std::vector<std::string> endings_of(std::string_view whole) {
  for (const Module& module : modules) {
    const size_t at = whole.rfind(module.name);
    const std::string_view rest = at == std::string_view::npos ? "" : whole.substr(at + module.name.size());
    if (rest == projection) return split(module.projection_endings, ' ');
    if (rest == "conv1d.weight" || rest == "conv1d.bias") return split(module.convolution_endings, ' ');
  }
  return {};
}

}  // namespace

std::vector<SavedPart> saved_parts(const Tensor& tensor, const Rules& rules) {
  const std::vector<std::string> endings = endings_of(tensor.name);
  if (endings.empty()) return {};
  const Rule* rule = rules.find_placing(tensor.name);
  if (rule == nullptr || rule->parts.size() != endings.size())
    throw input_error(
        "'{}' has the shape {}, which is not that of Mamba or a gated delta net with the sizes in its args, so its "
        "parts cannot be told apart; --to safetensors keeps it whole",
        tensor.name, to_string(tensor.shape));
  std::vector<SavedPart> parts;
  for (const Tensor& part : rules.parts_of(tensor, *rule)) {
    const int64_t first = parts.empty() ? 0 : parts.back().rows.end;
    parts.push_back({endings[parts.size()], {first, first + part.shape.at(0)}});
  }
  return parts;
}

std::optional<KeyOfParts> KeyOfParts::of(const std::string& key, const Value& keys) {
  if ((key.ends_with("_w") || key.ends_with("_v")) && matches_glob("*.linear_fc1.@(weight|bias)*([0-9])_?", key))
    return KeyOfParts{key.substr(0, key.size() - 2), {"_w", "_v"}};
  KeyOfParts found{key.substr(0, key.rfind('.'))};
  found.endings = endings_of(found.whole);
  if (std::ranges::count(found.endings, key.substr(found.whole.size())) == 0) return std::nullopt;
  // Other kinds of layers have the same convolution, and their parts stay apart.
  const std::string sibling =
      found.whole.substr(0, found.whole.rfind('.', found.whole.rfind('.') - 1) + 1) + std::string(projection);
  const auto is_there = [&](const std::string& ending) { return keys.has(sibling + ending); };
  return std::ranges::all_of(endings_of(sibling), is_there) ? std::optional(found) : std::nullopt;
}

}  // namespace reshard::megatron

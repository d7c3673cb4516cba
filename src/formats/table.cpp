#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "formats/format.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "formats/torch/torch.hpp"
#include "formats/xla_fsdp/xla_fsdp.hpp"

namespace reshard {
namespace {

using enum Format::Kind;

// clang-format off
constexpr std::array table{
    Format{"xla-fsdp", "XLA FSDP shards: pytorch/xla, TorchAcc, Trainer on TPU", sharded,
           xla_fsdp::read, xla_fsdp::lay_out, xla_fsdp::settings},
    Format{"safetensors", "model.safetensors and optimizer.safetensors", whole,
           safetensors::read, safetensors::lay_out},
    Format{"torch", "torch.save files: model.pt and optimizer.pt, or a trainer's one file", whole,
           torch_save::read, torch_save::lay_out},
};
// clang-format on

}  // namespace

std::span<const Format> all_formats() { return table; }

const Format& format_named(std::string_view name) {
  std::vector<std::string> names;
  for (const Format& format : table) {
    if (format.name == name) return format;
    names.emplace_back(format.name);
  }
  throw usage_error("there is no format '{}'; the formats are {}", name, join(names, ", "));
}

std::optional<int64_t> Target::count(std::string_view setting) const {
  if (!settings.has(setting)) return std::nullopt;
  const std::string& text = settings.at(setting).as_text();
  const std::optional<int64_t> number = parse_count(text);
  if (!number || *number == 0) throw usage_error("--{} expects a positive whole number, found '{}'", setting, text);
  return number;
}

}  // namespace reshard

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "formats/composer/composer.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/format.hpp"
#include "formats/hdf5/hdf5.hpp"
#include "formats/hf/hf.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/meta/meta.hpp"
#include "formats/olmo/olmo.hpp"
#include "formats/orbax/orbax.hpp"
#include "formats/peft/peft.hpp"
#include "formats/per_rank/per_rank.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "formats/smp/smp.hpp"
#include "formats/torch/torch.hpp"
#include "formats/verl/verl.hpp"
#include "formats/xla_fsdp/compat.hpp"
#include "formats/xla_fsdp/xla_fsdp.hpp"

namespace reshard {
namespace {

constexpr std::array table{
    &verl::format,        &deepspeed::format,  &megatron::format,      &composer::format,       &dcp::format,
    &olmo::legacy_format, &olmo::local_format, &olmo::core_format,     &xla_fsdp::format,       &smp::format,
    &hdf5::format,        &orbax::format,      &orbax::maxtext_format, &olmo::unsharded_format, &hf::format,
    &peft::format,        &meta::format,       &safetensors::format,   &per_rank::format,       &torch_save::format};

constexpr std::array outputs_of_tools{&dcp::torch_save_output, &deepspeed::fp32_output, &olmo::unshard_output,
                                      &xla_fsdp::torchacc_output, &xla_fsdp::consolidated_output};

}  // namespace

std::span<const Format* const> all_formats() { return table; }

const Format* find_format(std::string_view name) {
  const auto* row = std::ranges::find(table, name, &Format::name);
  return row == table.end() ? nullptr : *row;
}

const Format* output_of_tool(std::string_view tool) {
  const auto* row = std::ranges::find(outputs_of_tools, tool, &Format::tool);
  return row == outputs_of_tools.end() ? nullptr : *row;
}

const Format& format_named(std::string_view name) {
  if (const Format* format = find_format(name)) return *format;
  std::vector<std::string> names;
  for (const Format* format : table) names.emplace_back(format->name);
  throw usage_error("there is no format '{}'; the formats are {}", name, join(names, ", "));
}

RunPointers run_pointers_for(std::string_view format, const std::string& folder_name,
                             std::span<const std::string> files) {
  const Format* row = find_format(format);
  const bool has_own = row != nullptr && row->writer.run_pointers != nullptr;
  return (has_own ? row->writer.run_pointers(folder_name, files) : std::nullopt)
      .value_or(RunPointers{{{"latest", folder_name, true}}});
}

bool found_or_damaged(const std::function<bool()>& look) {
  try {
    return look();
  } catch (const Error& error) {
    if (!is_bad_input(error)) throw;
    return true;
  }
}

std::optional<int64_t> Target::count(std::string_view setting) const {
  if (!settings.has(setting)) return std::nullopt;
  const std::string& text = settings.at(setting).as_text();
  const std::optional<int64_t> number = parse_count(text);
  if (!number || *number == 0) throw usage_error("--{} expects a positive whole number, found '{}'", setting, text);
  return number;
}

std::optional<int64_t> Target::size(std::string_view setting) const {
  if (!settings.has(setting)) return std::nullopt;
  const std::string& text = settings.at(setting).as_text();
  const std::optional<int64_t> bytes = parse_size(text);
  if (!bytes || *bytes == 0) throw usage_error("--{} expects a size such as 500M or 5GB, found '{}'", setting, text);
  return bytes;
}

}  // namespace reshard

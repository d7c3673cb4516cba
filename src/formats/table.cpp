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
#include "formats/per_rank/per_rank.hpp"
#include "formats/safetensors/safetensors.hpp"
#include "formats/smp/smp.hpp"
#include "formats/torch/torch.hpp"
#include "formats/xla_fsdp/xla_fsdp.hpp"

namespace reshard {
namespace {

using enum Format::Kind;

// clang-format off
constexpr std::array table{
    Format{"deepspeed", "DeepSpeed ZeRO, stages 0 to 3, and Universal Checkpoints", sharded,
           deepspeed::read, deepspeed::lay_out, deepspeed::settings, "", nullptr, deepspeed::run_pointers},
    Format{"megatron", "Megatron-LM: mp_rank folders, or torch_dist", sharded,
           megatron::read, megatron::lay_out, megatron::settings, "", megatron::prepare, megatron::run_pointers, false, true},
    Format{"composer", "MosaicML Composer: one file, DCP, or archives with DeepSpeed", sharded,
           composer::read, composer::lay_out, composer::settings, "", nullptr, composer::run_pointers},
    Format{"dcp", "PyTorch's distributed checkpoint: FSDP, FSDP2, torchtitan, Trainer", sharded,
           dcp::read, dcp::lay_out, {}, "", nullptr, nullptr, false, false, "optimizer_+([0-9])/*"},
    Format{"olmo-legacy", "OLMo's torch_legacy shards", sharded,
           olmo::read_legacy, olmo::lay_out_legacy},
    Format{"olmo-local", "OLMo's local shards", sharded,
           olmo::read_local, nullptr, {}, "olmo-legacy"},
    Format{"olmo-core", "OLMo-core's shards, and OLMo's torch_new", sharded,
           olmo::read_core, nullptr, {}, "olmo-legacy"},
    Format{"xla-fsdp", "XLA FSDP shards: pytorch/xla, TorchAcc, Trainer on TPU", sharded,
           xla_fsdp::read, xla_fsdp::lay_out, xla_fsdp::settings},
    Format{"smp", "SageMaker Model Parallel: partial checkpoints are read, and the full one written", model,
           smp::read, smp::lay_out},
    Format{"hdf5", "checkpoint.h5: all of a checkpoint in one file, for h5py and for interchange", whole,
           hdf5::read, hdf5::lay_out, {}, "", nullptr, nullptr, true},
    Format{"olmo", "OLMo's unsharded folder", whole,
           olmo::read_unsharded, olmo::lay_out_unsharded, olmo::unsharded_settings, "", nullptr, olmo::unsharded_pointers,
           false, false, "@(optim|train|other).@(pt|safetensors)"},
    Format{"hf", "a Hugging Face model folder, for from_pretrained", model,
           hf::read, hf::lay_out, hf::settings, "", hf::prepare, nullptr, false, false,
           "optimizer.@(pt|bin|safetensors) adapter_config.json"},
    Format{"meta", "Meta's Llama: consolidated.NN.pth and params.json", model,
           meta::read, meta::lay_out, meta::settings, "", meta::prepare, nullptr, false, true},
    Format{"safetensors", "model.safetensors and optimizer.safetensors", whole,
           safetensors::read, safetensors::lay_out, {}, "", nullptr, nullptr, false, false, "state.pt optimizer.@(pt|bin)"},
    Format{"per-rank", "one torch.save file per rank, with DTensors, ShardedTensors or bare slices", sharded,
           per_rank::read, per_rank::lay_out, per_rank::settings, "", nullptr, nullptr, false, true},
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

RunPointers run_pointers_for(std::string_view format, const std::string& folder_name,
                             std::span<const std::string> files) {
  const auto* row = std::ranges::find(table, format, &Format::name);
  const bool has_own = row != table.end() && row->run_pointers != nullptr;
  return (has_own ? row->run_pointers(folder_name, files) : std::nullopt)
      .value_or(RunPointers{{{"latest", folder_name, true}}});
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

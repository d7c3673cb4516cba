/// The YAML that describes a job: `run_config.yaml` of Megatron-Bridge and of Megatron-LM since 0.20, and NeMo 2's
/// `context/model.yaml`. It has the fields of Megatron's config classes, some of which `args` call otherwise.
#pragma once

#include "formats/megatron/args.hpp"

namespace reshard::megatron {

/// The `args` that it stands for.
[[nodiscard]] Value args_of_config(std::string_view yaml);

/// The same text, but for what `args` say of the new job's grid and of what its checkpoint holds.
[[nodiscard]] std::string config_for_new_job(std::string_view yaml, const Args& args);

}  // namespace reshard::megatron

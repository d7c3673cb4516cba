/// What the names of a run's files and folders tell, by the table of trainers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/arithmetic.hpp"

namespace reshard {

/// verl records the rank and the alpha of a LoRA in it.
inline constexpr const char* lora_settings_name = "lora_train_meta.json";

/// Knows `step1000`, `global_step1000`, `step-1000`, `checkpoint-1000`, `ep2-ba1000-rank0.pt`, `iter_0001000`,
/// `epoch=2-step=1000.ckpt`, a bare `1000` and the like.
[[nodiscard]] std::optional<std::int64_t> step_in_name(const std::string& name);

/// The name with `{rank}` for the number of its rank, if it has one.
[[nodiscard]] std::string with_rank_placeholder(const std::string& name);

/// Where the digits lie that follow a word in a name, as in `rank3`, `rank_3` or `step=3`.
[[nodiscard]] std::optional<Range> number_after(const std::string& name, std::string_view word);

/// The training process that alone loads a file, as far as its name tells.
[[nodiscard]] std::optional<int> shard_in_name(const std::string& name);

/// Whether it is one of the small files that are saved beside the tensors.
[[nodiscard]] bool is_side_file(const std::string& name);
/// Whether such a file belongs to the training, and not to the model.
[[nodiscard]] bool is_training_file(const std::string& name);

/// The name under which a job of that size looks for a file of its first process.
[[nodiscard]] std::string name_in_job_of(int processes, const std::string& name);

}  // namespace reshard

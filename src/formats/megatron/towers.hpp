/// The vision towers that Megatron-Bridge puts before a language model. In its files, that model's keys then have a
/// prefix.
#pragma once

#include <array>

#include "formats/megatron/args.hpp"

namespace reshard::megatron {

inline constexpr std::string_view language_prefix = "language_model.";
/// The lists of modules that torch_dist stacks along a first axis.
inline constexpr std::array<std::string_view, 2> tower_stacks{"vision_model.decoder.layers.",
                                                              "vision_model.decoder.deepstack_merger_list."};

[[nodiscard]] inline bool is_of_tower(std::string_view name) {
  return name.starts_with("vision_model.") || name.starts_with("visual.");
}
/// Whether the job leaves it out of its optimizer.
[[nodiscard]] bool is_frozen(std::string_view name, const Args& args);

}  // namespace reshard::megatron

/// What the names in a state dict tell.
#pragma once

#include <string>
#include <string_view>

namespace reshard {

/// Drops the components that FSDP, `torch.compile` and activation checkpointing put into a name.
/// DDP's `module` stays, since it may as well be an attribute of the model.
[[nodiscard]] std::string without_wrappers(std::string_view name);

/// "a.b", or just the one that is not empty.
[[nodiscard]] std::string dotted(std::string_view a, std::string_view b);

/// Whether torch's own modules register this name as a buffer. Files never mark which entries are buffers.
[[nodiscard]] bool is_known_buffer(std::string_view name);

/// Whether common models use this name for a buffer, though nothing stops a parameter from having it.
[[nodiscard]] bool is_likely_buffer(std::string_view name);

/// Whether a key of a trainer's state counts its progress, and must therefore be equal in all the shards of one save.
[[nodiscard]] bool is_progress_counter(std::string_view key);

/// As the parameters of torch's own modules are named.
[[nodiscard]] bool is_named_like_parameter(std::string_view name);
/// Whether a key of a trainer's state is known to hold what belongs to one process, such as its place in the data.
[[nodiscard]] bool belongs_to_process(const std::string& key);

}  // namespace reshard

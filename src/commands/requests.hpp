/// The options that several commands share, and the requests that they make.
#pragma once

#include "commands/resources.hpp"
#include "pipeline/destination.hpp"

namespace reshard::cli {

[[nodiscard]] OptionGroup source_options();
[[nodiscard]] SourceRequest source_request(const Call& call, std::vector<std::string> paths);
/// The same, but with `--step` it is for that step of the run.
[[nodiscard]] SourceRequest source_request(const Call& call, const Workspace& workspace,
                                           std::vector<std::string> paths);

[[nodiscard]] OptionGroup selection_options();
[[nodiscard]] Selection selection_of(const Arguments& arguments);
[[nodiscard]] OptionGroup compute_options();
[[nodiscard]] ComputeRequest compute_request(const Arguments& arguments);
/// Collective. Computes, selects, renames, casts and applies the rules, as a conversion into the `other` checkpoint
/// would.
void transform_as_asked(const Call& call, Workspace& workspace, Opened& opened, const ComputeRequest& computed,
                        const Checkpoint* other = nullptr);

/// These include every writer's own.
[[nodiscard]] Option rotary_option();
[[nodiscard]] std::string rotary_of(const Arguments& arguments);
[[nodiscard]] OptionGroup output_options();
[[nodiscard]] OutputRequest output_request(const Call& call);

[[nodiscard]] OptionGroup destination_options();
[[nodiscard]] Destination destination_of(const Arguments& arguments, std::string path);

/// Rank 0 reads it, since the others may not see it.
[[nodiscard]] std::string text_of_file(Group& group, Storage& storage, const std::string& path);

}  // namespace reshard::cli

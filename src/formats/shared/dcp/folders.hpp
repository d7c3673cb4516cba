/// PyTorch's distributed checkpoint (`torch.distributed.checkpoint`).
///
///     .metadata              a pickle that lists every item of the flattened tree, and where its chunks lie
///     __<rank>_<n>.distcp    chunks, one after another, each a whole torch.save archive
///
/// An item is a tensor, cut into boxes, or any other value ("bytes"). The `native` of such a checkpoint has `folders`,
/// since Trainer saves the model and the optimizer apart. Each has
///
///     name             relative to the checkpoint; empty for the checkpoint's own folder
///     tree             where the model and the optimizer lie, as `take_tree` returns it
///     whole_items      the paths of the dicts and lists that are one item each, as torch before 2.4 leaves them
///     flat_optimizer   whether the optimizer is in torchtitan's form
///     is_nested        the whole tree lies in `state` under `name`; it then has only `whole_items` besides
///
/// It may also have `rank_files`: the `prefix`, `suffix`, `count` and `keys` of a trainer's own files of state.
#pragma once

#include "source/read_options.hpp"
#include "source/source.hpp"

namespace reshard::dcp {

inline constexpr std::string_view format_name = "dcp";
inline constexpr int64_t native_version = 1;
inline constexpr std::string_view metadata_name = ".metadata";

/// Whether a folder of the source has any file of this format.
[[nodiscard]] bool is_in(Source& source, const std::string& folder);
/// Reads the checkpoint that these folders of the source make up, the model's first.
[[nodiscard]] Checkpoint read_folders(Source& source, const std::vector<std::string>& folders,
                                      const ReadOptions& options);
/// Adds the tree of one more folder to the `state` of such a checkpoint, under the folder's name.
void add_folder_to_state(Source& source, const std::string& folder, Checkpoint& checkpoint);

}  // namespace reshard::dcp

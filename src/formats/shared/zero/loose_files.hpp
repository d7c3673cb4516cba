/// The weights of pipeline layers and of experts, which lie in files of their own and not in the module.
///
/// A pipeline has `layer_<l>[-model_<t>]-model_states.pt`. Its `mp_rank` counts through the stages, and within each
/// through the tensor-parallel ranks t.
#pragma once

#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard::zero {

/// The tensors of flat state dicts, each named by its key after `prefix_of` its file.
[[nodiscard]] std::vector<Tensor> read_loose_files(Source& source, const SourceFiles& files,
                                                   const std::function<std::string(const SourceFile&)>& prefix_of);

/// For each tensor-parallel rank, its layers' files. Empty if there is no pipeline.
[[nodiscard]] std::vector<SourceFiles> layer_files_by_rank(const SourceFiles& files);
[[nodiscard]] std::vector<Tensor> read_layer_files(Source& source, const SourceFiles& files);

/// Adds the tensors, the optimizer state and the members of groups that another stage or expert-parallel rank has
/// beyond those of `whole`.
void unite(Checkpoint& whole, Checkpoint part);

/// `unplaced` names the model's tensors that are masters without a weight in the module. The loose tensors become their
/// working copies, or else tensors of the model. Throws if a master has no weight or another value.
void add_loose(Checkpoint& checkpoint, std::vector<Tensor> loose, const std::vector<std::string>& unplaced,
               Source& source);

}  // namespace reshard::zero

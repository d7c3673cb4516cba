/// SageMaker Model Parallel. Version 1 saves one torch.save file for each pipeline and tensor-parallel rank,
///
///     <name>_<pp>_<tp>[_<rdp>][.pt]       with "_smp_is_partial" in its dict, or in one just below
///
/// maybe in a folder `<tag>_partial` that the last line of `newest` names. The files say neither how a tensor is split
/// nor which parameter an optimizer id is. Under sharded data parallelism the files are `model_<r>.pt` and
/// `optimizer_<r>.pt`, laid out as in ZeRO-3. Version 2 saves one DCP folder for each tensor-parallel rank.
#pragma once

#include "formats/format.hpp"

namespace reshard::smp {

extern const Format format;

[[nodiscard]] bool detect(Source& source, const ReadOptions& options);
[[nodiscard]] Checkpoint read(Source& source, const ReadOptions& options);

/// The full checkpoint, which SMP splits when it loads it.
[[nodiscard]] Layout lay_out(const Checkpoint& checkpoint, const Target& target);

}  // namespace reshard::smp

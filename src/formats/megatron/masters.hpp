/// The master weights, which are a slot of the optimizer in Megatron's files, and the model's values in a checkpoint.
#pragma once

#include "formats/megatron/args.hpp"
#include "model/checkpoint.hpp"
#include "source/source.hpp"

namespace reshard::megatron {

/// Throws if a sample of the masters is not like the weights, unless they are remainders, which `native` then says.
void check_masters(Checkpoint& checkpoint, const Args& args, Source& source);

/// Makes the masters the model's values, and the weights its working copies.
void promote_masters(Checkpoint& checkpoint, Catalog& catalog);
/// The reverse. A weight without a working copy is cast from its master.
void demote_masters(Checkpoint& checkpoint, bool optimizer_has_masters, bool has_flat_buckets, Catalog& catalog);

}  // namespace reshard::megatron

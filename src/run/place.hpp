/// Puts a transfer's packed bytes where they belong in a block.
#pragma once

#include "base/buffer.hpp"
#include "plan/transfer.hpp"

namespace reshard {

/// Casts, scatters and transposes as the transfer says. It may change `packed`, and use `spare`.
/// Returns how many values the cast has made infinite.
int64_t place(const Transfer& transfer, char* packed, char* block, Buffer& spare);

}  // namespace reshard

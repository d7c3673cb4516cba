/// Carries the bulk data of the exchange rounds: over MPI, or through the GPUs with NCCL.
#pragma once

#include <memory>

#include "comm/group.hpp"

namespace reshard {

class BulkChannel {
 public:
  /// Two to send from and two to receive into, so that one pair is filled and emptied while the other travels.
  static constexpr int buffers = 4;

  virtual ~BulkChannel() = default;
  /// One of the buffers, with room for `size` bytes. Growing loses its content.
  [[nodiscard]] virtual char* buffer(int index, std::int64_t size) = 0;
  /// Collective, and so is waiting for the result. Both sides are buffers of this channel.
  [[nodiscard]] virtual std::unique_ptr<Exchange> start(ExchangeBuffer send, ExchangeBuffer receive) = 0;
};

[[nodiscard]] std::unique_ptr<BulkChannel> make_mpi_channel(Group& group);

/// Collective. Loads the plug-in, takes a GPU and joins the other ranks. An exchange may take up to `patience`.
[[nodiscard]] std::unique_ptr<BulkChannel> make_nccl_channel(Group& group, Seconds patience);

[[nodiscard]] bool has_nccl_plugin();

}  // namespace reshard

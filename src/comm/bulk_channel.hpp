/// Carries the bulk data of the exchange rounds: over MPI, or through the GPUs with NCCL.
#pragma once

#include <memory>

#include "comm/group.hpp"

namespace reshard {

class BulkChannel {
 public:
  virtual ~BulkChannel() = default;
  /// Memory for two buffers to send from and two to receive into, so that one pair is filled and emptied while the
  /// other travels. Every call must give the same sizes, and returns the same memory.
  [[nodiscard]] virtual char* allocate(std::int64_t most_sent, std::int64_t most_received) = 0;
  /// Collective, and so is waiting for the result. Both sides lie in that memory.
  [[nodiscard]] virtual std::unique_ptr<Exchange> start(ExchangeBuffer send, ExchangeBuffer receive) = 0;
  /// Where the last exchange's bytes from a rank lie, if they have stayed in that rank's memory. They are then good
  /// only until the next collective. Null if they were received.
  [[nodiscard]] virtual char* left_at(int /*rank*/) const { return nullptr; }
};

/// A few ranks on one node copy nothing, if they can share memory.
[[nodiscard]] std::unique_ptr<BulkChannel> make_mpi_channel(Group& group);

/// Collective. Loads the plug-in, takes a GPU and joins the other ranks. An exchange may take up to `patience`.
[[nodiscard]] std::unique_ptr<BulkChannel> make_nccl_channel(Group& group, Seconds patience);

[[nodiscard]] bool has_nccl_plugin();

}  // namespace reshard

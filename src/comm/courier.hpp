/// Carries the bulk data of the exchange rounds: over MPI, or through the GPUs with NCCL.
#pragma once

#include <memory>

#include "comm/group.hpp"

namespace reshard {

class Courier {
 public:
  /// Two to send from and two to receive into, so that one pair is filled and emptied while the other travels.
  static constexpr int buffers = 4;

  virtual ~Courier() = default;
  /// One of the buffers, with room for `size` bytes. Growing loses its content.
  [[nodiscard]] virtual char* buffer(int index, std::int64_t size) = 0;
  /// Collective, and so is waiting for the result. Both sides are buffers of this courier.
  [[nodiscard]] virtual std::unique_ptr<Exchange> start(ExchangeBuffer send, ExchangeBuffer receive) = 0;
};

[[nodiscard]] std::unique_ptr<Courier> make_mpi_courier(Group& group);

/// Collective. Loads the plug-in, takes a GPU and joins the other ranks. An exchange may take up to `patience`.
[[nodiscard]] std::unique_ptr<Courier> make_nccl_courier(Group& group, Seconds patience);

[[nodiscard]] bool has_nccl_plugin();

}  // namespace reshard

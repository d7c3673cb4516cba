/// What the NCCL plug-in offers. It is a library of its own, so that the program runs where CUDA is not installed.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace reshard {

/// No call waits for another rank. All throw `std::runtime_error`, and the destructor abandons what is under way.
class GpuLink {
 public:
  virtual ~GpuLink() = default;

  /// On the node's bus. Unlike a GPU's number, it is the same whichever GPUs are hidden from a rank.
  [[nodiscard]] virtual std::string address_of_gpu() const = 0;
  [[nodiscard]] virtual bool sees_one_gpu() const = 0;

  /// One rank makes it, and all pass it to `start_joining`.
  [[nodiscard]] virtual std::string make_id() = 0;
  virtual void start_joining(const std::string& id, int rank, int ranks) = 0;

  /// As `BulkChannel::allocate`, in page-locked memory. It may be called only once.
  [[nodiscard]] virtual char* allocate(std::int64_t most_sent, std::int64_t most_received) = 0;
  /// Each side holds its bytes for each rank back to back. The sizes must live until it is done.
  virtual void start_exchange(const char* from, std::span<const std::int64_t> sent, char* into,
                              std::span<const std::int64_t> received) = 0;

  /// Moves on what was last started, and tells whether it is done.
  [[nodiscard]] virtual bool poll() = 0;
};

/// The plug-in's one symbol. Its name changes whenever this file does.
using OpenGpuLink = GpuLink* (*)(int rank_on_node);
inline constexpr const char* open_gpu_link_symbol = "reshard_open_gpu_link_2";

}  // namespace reshard

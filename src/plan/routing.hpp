/// Decides which rank reads a slice, and prices the traffic that follows.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "model/checkpoint.hpp"
#include "model/layout.hpp"
#include "plan/partition.hpp"

namespace reshard {

enum class Transport : std::uint8_t {
  automatic,
  direct,  ///< The rank that needs a slice reads it, if it can see the file.
  mpi,     ///< The rank that owns the file reads it, and sends it.
  nccl,    ///< The same, through the GPUs. A lone rank sends to itself, so that one GPU can try the whole path.
};

[[nodiscard]] std::string_view name_of(Transport transport);

/// Points into the access table and the catalog.
class Routing {
 public:
  /// Settles `automatic` from the pieces of the checkpoints that will be read.
  Routing(const FileAccess& access, const Catalog& catalog, Transport asked,
          std::span<const Checkpoint* const> checkpoints);

  [[nodiscard]] Transport transport() const { return transport_; }
  /// Whether any slice may have to travel. If not, ranks work without waiting for each other.
  [[nodiscard]] bool needs_exchange() const { return needs_exchange_; }
  [[nodiscard]] int reader_of(RecordId record, int needing_rank) const;
  [[nodiscard]] bool travels(RecordId record, int needing_rank) const;
  /// The rank that collects the partial CRCs of a record, and reads what nobody else has.
  [[nodiscard]] int checker_of(RecordId record) const;

 private:
  const FileAccess& access_;
  const Catalog& catalog_;
  Transport transport_;
  bool needs_exchange_ = false;
  bool only_owners_read_ = false;
};

/// One rank's share of a run, in bytes. Padding that is read only to check a record's CRC is not counted.
struct RankLoad {
  int64_t read = 0;
  int64_t sent = 0;
  int64_t written = 0;
};

/// Some bytes on their way from a record to a file of the layout.
struct Flow {
  RecordId record;
  size_t file;
  int reader;
  int writer;
  int64_t bytes;
};
using FlowVisitor = std::function<void(const Flow&)>;

/// Expands every share, one file at a time, to find what each of `ranks` ranks would do.
[[nodiscard]] std::vector<RankLoad> price(const Layout& layout, const Partition& partition, const Routing& routing,
                                          int ranks, const FlowVisitor& visit = nullptr);

}  // namespace reshard

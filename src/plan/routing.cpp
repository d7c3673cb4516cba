#include "plan/routing.hpp"

#include <algorithm>
#include <unordered_set>

#include "plan/transfer.hpp"

namespace reshard {
namespace {

/// Below this, every rank would open every file to make many short reads, which parallel file systems do badly.
constexpr int64_t short_slice_bytes = 64 * kib;

}  // namespace

std::string_view name_of(Transport transport) {
  if (transport == Transport::automatic) return "auto";
  if (transport == Transport::nccl) return "nccl";
  return transport == Transport::direct ? "direct" : "mpi";
}

Routing::Routing(const FileAccess& access, const Catalog& catalog, Transport asked,
                 std::span<const Checkpoint* const> checkpoints)
    : access_(access), catalog_(catalog), transport_(asked) {
  if (access.ranks() == 1) {
    if (asked == Transport::automatic) transport_ = Transport::direct;
    needs_exchange_ = asked == Transport::nccl;
    return;
  }
  std::unordered_set<FileId> files;
  int64_t bytes = 0;
  int64_t pieces = 0;
  for (const Checkpoint* checkpoint : checkpoints) {
    checkpoint->for_each_tensor([&](const Tensor& tensor) {
      bytes += tensor.size_bytes();
      pieces += tensor.shape.empty() ? 0 : std::ssize(tensor.pieces);
      for (const auto* copies : {&tensor.pieces, &tensor.replicas}) {
        for (const Piece& piece : *copies) {
          for (const FileId file : catalog.files_of(piece.record)) files.insert(file);
        }
      }
    });
  }
  const bool all_visible = std::ranges::all_of(files, [&](FileId file) { return access.all_see(file); });
  const bool short_slices = bytes < pieces * short_slice_bytes && std::ssize(files) > access.ranks();
  if (asked == Transport::automatic) transport_ = all_visible && !short_slices ? Transport::direct : Transport::mpi;
  // Where it is only for a node's own disk that slices travel, none need go to a rank that sees its file.
  only_owners_read_ = transport_ != Transport::direct && (asked != Transport::automatic || all_visible);
  needs_exchange_ = only_owners_read_ || !all_visible;
}

int Routing::reader_of(RecordId record, int needing_rank) const {
  const auto files = catalog_.files_of(record);
  const auto sees_all = [&](int rank) {
    return std::ranges::all_of(files, [&](FileId file) { return access_.sees(rank, file); });
  };
  if (files.empty() || (!only_owners_read_ && sees_all(needing_rank))) return needing_rank;
  for (int i = 0; i < access_.ranks(); ++i) {
    if (const int rank = (access_.owner(files.front()) + i) % access_.ranks(); sees_all(rank)) return rank;
  }
  throw input_error(
      "has values that are made from several files, and no rank sees them all; gather them with 'reshard copy'");
}

bool Routing::travels(RecordId record, int needing_rank) const {
  if (access_.ranks() == 1) return needs_exchange_ && !catalog_.files_of(record).empty();
  return reader_of(record, needing_rank) != needing_rank;
}

int Routing::checker_of(RecordId record) const {
  return reader_of(record, static_cast<int>(record % static_cast<RecordId>(access_.ranks())));
}

std::vector<RankLoad> price(const Layout& layout, const Partition& partition, const Routing& routing, int ranks,
                            const FlowVisitor& visit) {
  std::vector<RankLoad> loads(ranks);
  for (size_t file = 0; file < layout.files.size(); ++file) {
    const FileContent content = layout.files[file].describe();
    for (const Partition::Share& share : partition.shares_of_file(file)) {
      loads[share.rank].written += share.range.size();
      for (const Transfer& transfer : transfers_for(content, share.range)) {
        const int reader = routing.reader_of(transfer.record, share.rank);
        loads[reader].read += transfer.packed_bytes();
        if (routing.travels(transfer.record, share.rank)) loads[reader].sent += transfer.packed_bytes();
        if (visit) visit({transfer.record, file, reader, share.rank, transfer.packed_bytes()});
      }
    }
  }
  return loads;
}

}  // namespace reshard

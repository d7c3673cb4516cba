#include "run/write_job.hpp"

#include <algorithm>
#include <set>

#include "base/checksums.hpp"
#include "plan/column_cuts.hpp"
#include "plan/stream_order.hpp"

namespace reshard {
namespace {

/// Holes this close, as in a zip's central directory, are amended together and cost one write.
constexpr int64_t hole_gap_bytes = 512;

}  // namespace

WriteJob::WriteJob(const Parts& parts, Group& group, const Catalog& catalog)
    : parts_(parts), group_(group), catalog_(catalog), blocks_(parts.partition, {}) {
  set_blocks(take_over_from(parts.earlier));
}

void WriteJob::set_blocks(std::vector<FileRange> ranges) {
  std::vector<FileRange> ordered = blocks_side_by_side(parts_.layout, parts_.partition, ranges);
  side_by_side_ = ordered.size();
  std::erase_if(ranges,
                [&](const FileRange& range) { return parts_.partition.files()[range.file].column_set.has_value(); });
  std::ranges::copy(ranges, std::back_inserter(ordered));
  blocks_ = Blocks(parts_.partition, std::move(ordered));
  continuing_ = blocks_inside_streams(parts_.layout, blocks_, catalog_);
}

/// Returns what is left to do of this rank's shares.
std::vector<FileRange> WriteJob::take_over_from(const Progress* earlier) {
  std::vector<FileRange> rest;
  const FileProgress nothing;
  for (const auto& [file, share] : parts_.partition.shares_of_rank(group_.rank())) {
    const FileProgress* found = earlier != nullptr ? earlier->find(file) : nullptr;
    const FileProgress& before = found != nullptr ? *found : nothing;
    Output& output = outputs_[file];
    output.result.file = file;
    count_seals(output, before.seals);
    if (share.begin == 0) output.result.add({.crc_share = before.crc_share});
    for (const OpenBlock& block : before.open) {
      if (block.range.begin >= share.begin && block.range.begin < share.end) output.result.open.push_back(block);
    }
    for (const Receipt& receipt : before.receipts) {
      const int64_t offset = checked_multiply(receipt.part, parts_.partition.files()[file].block_bytes);
      if (offset >= share.begin && offset < share.end) output.result.receipts.push_back(receipt);
    }
    for (const Range range : before.rest_of(share)) {
      rest.push_back({file, range});
      output.bytes_left += range.size();
    }
  }
  return rest;
}

void WriteJob::count_seals(Output& output, std::span<const SealShare> shares) {
  for (const SealShare& share : shares) {
    ensure(share.seal < static_cast<size_t>(parts_.partition.files()[output.result.file].size), "a seal of the file");
    while (output.seals.size() <= share.seal) output.seals.push_back({output.seals.size()});
    output.seals[share.seal].add(share);
  }
}

bool WriteJob::follows(size_t task) const {
  const FileRange block = blocks_[task];
  return parts_.partition.files()[block.file].is_sequential && block.range.begin != 0;
}

Task WriteJob::expand(size_t task) {
  const FileRange block = blocks_[task];
  Output& output = outputs_.at(block.file);
  {
    const std::lock_guard lock(output.mutex);
    if (!output.content) {
      output.content = std::make_shared<const FileContent>(parts_.layout.files[block.file].describe());
      ensure(output.content->size() == parts_.partition.files()[block.file].size,
             "a file to be described alike each time");
    }
  }
  return {block.range.size(), transfers_for(*output.content, block.range)};
}

void WriteJob::fill_known_holes(const Output& output, OpenBlock& block, std::span<char> bytes) const {
  std::erase_if(block.holes, [&](const Hole& hole) {
    if (hole.seal >= output.seals.size() || output.seals[hole.seal].bytes != output.content->seals()[hole.seal].size())
      return false;
    fill_hole(hole, output.seals[hole.seal].crc, bytes, block.range.begin);
    block.crc ^= share_of_hole(hole, output.seals[hole.seal].crc, block.range.end);
    return true;
  });
}

void WriteJob::finish(size_t task, std::span<char> bytes, BlockChecksums checksums) {
  const FileRange place = blocks_[task];
  Output& output = outputs_.at(place.file);
  SealedBlock sealed = seal_block(*output.content, place.range, bytes, std::move(checksums.crcs));
  OpenBlock block{place.range, sealed.crc, std::move(sealed.holes)};
  {
    const std::lock_guard lock(output.mutex);
    if (!fills_again_) count_seals(output, sealed.shares);
    fill_known_holes(output, block, bytes);
    if (fills_again_ && std::ranges::find(output.result.open, place.range, &OpenBlock::range)->crc != block.crc)
      throw input_error("gave different bytes when it was read a second time; check its storage");
  }

  FileProgress progress{place.file};
  if (block.holes.empty() || parts_.files.can_amend()) {
    std::string receipt = parts_.files.put(place.file, place.range.begin, {bytes.data(), bytes.size()});
    const int64_t part = place.range.begin / parts_.partition.files()[place.file].block_bytes;
    if (!receipt.empty()) progress.receipts.push_back({part, std::move(receipt)});
    bytes_written_ += place.range.size();
  }
  if (!fills_again_) {
    progress.done = {place.range};
    progress.crc_share = crc32_share(block.crc, output.content->size() - place.range.end);
    progress.seals = std::move(sealed.shares);
    if (!block.holes.empty()) progress.open.push_back(std::move(block));
  }
  record(output, place, {{std::move(progress)}, std::move(checksums.readings)});
}

void WriteJob::record(Output& output, FileRange block, Progress progress) {
  std::unique_lock lock(output.mutex);
  const FileProgress& own = progress.files.front();
  output.result.add({.crc_share = own.crc_share, .open = own.open, .receipts = own.receipts});
  const bool is_last = (output.bytes_left -= block.range.size()) == 0;
  if (is_last) output.content.reset();
  if (parts_.partition.files()[block.file].is_sequential) {
    output.unfinished.add(std::move(progress));
    if (!is_last) return;
    progress = std::exchange(output.unfinished, {});
  }
  lock.unlock();
  if (is_last) parts_.files.leave(block.file);
  if (parts_.journal != nullptr && parts_.files.stores_at_once(block.file)) parts_.journal->note(std::move(progress));
}

/// Only a rank's first and last file, or column set, can be shared, so few messages have anything in them.
void WriteJob::join_seals() {
  std::vector<std::vector<FileProgress>> for_rank(group_.size());
  for (const auto& [file, output] : outputs_) {
    const auto shares = parts_.partition.shares_of_file(file);
    if (shares.size() == 1) continue;
    FileProgress own{.file = file, .seals = output.seals};
    // All of them know what the earlier run did, and it must count once.
    if (const FileProgress* before = parts_.earlier != nullptr ? parts_.earlier->find(file) : nullptr) {
      for (const SealShare& share : before->seals) own.seals[share.seal].add({share.seal, share.crc, -share.bytes});
    }
    std::erase_if(own.seals, [](const SealShare& share) { return share.bytes == 0; });
    for (const Partition::Share& share : shares) {
      if (share.rank != group_.rank()) for_rank[share.rank].push_back(own);
    }
  }
  std::vector<std::string> messages;
  for (const auto& files : for_rank) messages.push_back(pack(files));
  for (const std::string& message : group_.all_to_all(std::move(messages))) {
    for (const FileProgress& theirs : unpack<std::vector<FileProgress>>(message))
      count_seals(outputs_.at(theirs.file), theirs.seals);
  }
}

/// Brings the CRCs up to date, and amends the file if that can be done.
void WriteJob::close_open_blocks(size_t file, Output& output) {
  std::vector<Range> ranges;
  std::vector<std::vector<Hole>> holes;
  for (OpenBlock& block : output.result.open) {
    for (const Hole& hole : block.holes) {
      const uint32_t crc = output.seals.at(hole.seal).crc;
      block.crc ^= share_of_hole(hole, crc, block.range.end);
      output.result.crc_share ^= share_of_hole(hole, crc, parts_.partition.files()[file].size);
      if (&hole == &block.holes.front() || hole.range.begin - ranges.back().end > hole_gap_bytes) {
        ranges.push_back(hole.range);
        holes.emplace_back();
      }
      ranges.back().end = hole.range.end;
      holes.back().push_back(hole);
    }
  }
  if (ranges.empty() || !parts_.files.can_amend()) return;
  parts_.files.amend(file, ranges, [&](size_t i, std::span<char> bytes) {
    for (const Hole& hole : holes[i]) fill_hole(hole, output.seals[hole.seal].crc, bytes, ranges[i].begin);
  });
  output.result.open.clear();
}

std::vector<FileRange> WriteJob::blocks_to_fill_again() {
  std::vector<FileRange> blocks;
  for (auto& [file, output] : outputs_) {
    std::set<int64_t> uploaded;
    for (const Receipt& receipt : output.result.receipts) uploaded.insert(receipt.part);
    for (const OpenBlock& block : output.result.open) {
      if (uploaded.contains(block.range.begin / parts_.partition.files()[file].block_bytes)) continue;
      blocks.push_back({file, block.range});
      output.bytes_left += block.range.size();
    }
  }
  return blocks;
}

Progress WriteJob::run(Executor& executor, int threads) {
  executor.run(*this);
  join_seals();
  std::vector<Output*> outputs;
  for (auto& entry : outputs_) outputs.push_back(&entry.second);
  parallel_for(outputs.size(), threads, [&](size_t i, int /*thread*/) {
    ensure(outputs[i]->bytes_left == 0, "every block to have been written");
    close_open_blocks(outputs[i]->result.file, *outputs[i]);
  });
  if (!parts_.files.can_amend()) {
    set_blocks(blocks_to_fill_again());
    fills_again_ = true;
    executor.run(*this);
  }
  Progress result;
  for (Output* output : outputs) result.files.emplace_back(std::move(output->result)).open.clear();
  return result;
}

}  // namespace reshard

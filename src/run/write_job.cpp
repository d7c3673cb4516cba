#include "run/write_job.hpp"

#include <algorithm>

#include "base/checksums.hpp"
#include "base/parallel.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

/// Holes this close, as in a zip's central directory, are held back together and cost one write.
constexpr int64_t hole_gap_bytes = 512;

struct FileSeals {
  size_t file = 0;
  std::vector<uint32_t> crcs;
  auto fields() { return std::tie(file, crcs); }
};

struct FileShare {
  size_t file = 0;
  uint64_t crc = 0;
};

}  // namespace

WriteJob::WriteJob(const Layout& layout, const Partition& partition, Group& group, std::optional<WriteTarget> target)
    : layout_(layout),
      partition_(partition),
      group_(group),
      target_(std::move(target)),
      blocks_(partition.blocks_of_rank(group.rank())) {
  for (size_t file = 0; file < layout.files.size(); ++file) {
    const Range mine = partition.blocks_of_file(file).within(blocks_);
    if (!mine.empty()) outputs_[file].blocks_left = mine.size();
  }
}

std::unique_ptr<File> WriteJob::open_file(size_t file) const {
  return target_ ? target_->storage.open_to_write(join_path(target_->folder, layout_.files[file].name)) : nullptr;
}

Task WriteJob::expand(size_t task) {
  const Block block = partition_.block(blocks_.begin + static_cast<int64_t>(task));
  Output& output = outputs_.at(block.file);
  {
    const std::lock_guard lock(output.mutex);
    if (!output.content) {
      output.content = std::make_shared<const FileContent>(layout_.files[block.file].describe());
      ensure(output.content->size() == partition_.file_sizes()[block.file], "a file to be described alike each time");
      output.seal_crcs.resize(output.content->seals().size());
      output.open = open_file(block.file);
    }
  }
  return {block.range.size(), transfers_for(*output.content, block.range)};
}

void WriteJob::finish(size_t task, std::span<char> bytes, std::vector<KnownCrc> known) {
  const Block block = partition_.block(blocks_.begin + static_cast<int64_t>(task));
  Output& output = outputs_.at(block.file);
  const SealedBlock sealed = seal_block(*output.content, block.range, bytes, std::move(known));
  const auto part = [&](int64_t begin, int64_t end) {
    return std::string_view(bytes.data() + (begin - block.range.begin), static_cast<size_t>(end - begin));
  };
  const auto write = [&](int64_t begin, int64_t end) {
    if (output.open && begin < end) output.open->write(begin, part(begin, end));
  };

  std::vector<HeldBack> held_back;
  int64_t position = block.range.begin;
  for (const Hole& hole : sealed.holes) {
    if (held_back.empty() || hole.range.begin - position > hole_gap_bytes) {
      write(position, hole.range.begin);
      position = held_back.emplace_back(HeldBack{.offset = hole.range.begin}).offset;
    }
    held_back.back().bytes += part(position, hole.range.end);
    held_back.back().holes.push_back(hole);
    position = hole.range.end;
  }
  write(position, block.range.end);
  if (target_ && target_->durability == Durability::synced) output.open->start_write_back(block.range);

  const uint32_t share = crc32_share(sealed.crc, output.content->size() - block.range.end);
  const std::lock_guard lock(output.mutex);
  output.crc_share ^= share;
  for (const SealShare& seal : sealed.shares) output.seal_crcs[seal.seal] ^= seal.crc;
  std::ranges::move(held_back, std::back_inserter(output.held_back));
  if (--output.blocks_left != 0) return;
  output.content.reset();
  if (output.open) std::exchange(output.open, nullptr)->close();
}

/// Only a rank's first and last file can be shared, so few messages have anything in them.
void WriteJob::join_seal_crcs() {
  std::vector<std::vector<FileSeals>> for_rank(group_.size());
  for (const auto& [file, output] : outputs_) {
    const Range sharers = partition_.ranks_of_file(file);
    for (auto rank = static_cast<int>(sharers.begin); rank < sharers.end; ++rank) {
      if (rank != group_.rank() && !partition_.blocks_of_rank(rank).empty())
        for_rank[rank].push_back({file, output.seal_crcs});
    }
  }
  std::vector<std::string> messages;
  for (const auto& seals : for_rank) messages.push_back(pack(seals));
  for (const std::string& message : group_.all_to_all(std::move(messages))) {
    for (const FileSeals& theirs : unpack<std::vector<FileSeals>>(message)) {
      std::vector<uint32_t>& mine = outputs_.at(theirs.file).seal_crcs;
      ensure(mine.size() == theirs.crcs.size(), "all ranks to describe a file alike");
      std::ranges::transform(mine, theirs.crcs, mine.begin(), std::bit_xor());
    }
  }
}

void WriteJob::write_held_back(size_t file, Output& output) {
  const bool syncs = target_ && target_->durability == Durability::synced;
  if (output.held_back.empty() && !syncs) return;
  const std::unique_ptr<File> open = open_file(file);
  for (HeldBack& held : output.held_back) {
    const uint32_t before = crc32_of(held.bytes);
    for (const Hole& hole : held.holes) fill_hole(hole, output.seal_crcs[hole.seal], held.bytes, held.offset);
    const int64_t bytes_after = partition_.file_sizes()[file] - held.offset - std::ssize(held.bytes);
    output.crc_share ^= crc32_share(before ^ crc32_of(held.bytes), bytes_after);
    if (open) open->write(held.offset, held.bytes);
  }
  if (syncs) open->sync();
  if (open) open->close();
}

std::vector<uint32_t> WriteJob::complete(int threads) {
  join_seal_crcs();
  std::vector<FileShare> shares;
  for (const auto& entry : outputs_) shares.push_back({entry.first});
  parallel_for(shares.size(), threads, [&](size_t i, int /*thread*/) {
    Output& output = outputs_.at(shares[i].file);
    ensure(output.blocks_left == 0, "every block to have been written");
    write_held_back(shares[i].file, output);
    shares[i].crc = output.crc_share;
  });
  std::vector<uint32_t> crcs(layout_.files.size());
  for (const auto& of_rank : gather(group_, shares)) {
    for (const FileShare& share : of_rank) crcs[share.file] ^= static_cast<uint32_t>(share.crc);
  }
  return crcs;
}

}  // namespace reshard

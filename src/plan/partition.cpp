#include "plan/partition.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace reshard {
namespace {

/// The start of the block that lies as far into the file as `part` does into `whole`.
int64_t same_part_of(const FileToWrite& file, int64_t part, int64_t whole) {
  if (part == whole) return file.size;
  const double blocks = static_cast<double>(file.size) / static_cast<double>(file.block_bytes);
  const int64_t block = std::llround(blocks * static_cast<double>(part) / static_cast<double>(whole));
  return std::min(file.size, block * file.block_bytes);
}

}  // namespace

int64_t part_bytes_for(int64_t file_bytes) {
  constexpr int64_t most_parts = 10'000;
  return std::max(bucket_block_bytes, round_up(divide_up(file_bytes, most_parts), mib));
}

Partition::Partition(std::vector<FileToWrite> files, const std::vector<Team>& teams) : files_(std::move(files)) {
  std::vector<std::vector<size_t>> by_team(teams.size());
  for (size_t file = 0; file < files_.size(); ++file) by_team.at(files_[file].team).push_back(file);
  for (size_t team = 0; team < teams.size(); ++team) divide(by_team[team], teams[team]);
  std::ranges::stable_sort(shares_, {}, &Share::file);
}

void Partition::divide(const std::vector<size_t>& files, const Team& team) {
  struct Unit {
    std::vector<size_t> files;
    int64_t size = 0;
    int64_t step = 0;  ///< A block of each file.
  };
  std::map<size_t, Unit> units;
  int64_t total = 0;
  for (const size_t file : files) {
    const FileToWrite& one = files_[file];
    if (one.size == 0) continue;
    total = checked_add(total, one.size);
    Unit& unit = units[one.column_set ? one.column_set->first_file : file];
    unit.files.push_back(file);
    unit.size += one.size;
    unit.step += one.block_bytes;
  }
  const int64_t members = std::ssize(team);
  const auto end_of = [&](int64_t member) {
    return total / members * (member + 1) + total % members * (member + 1) / members;
  };
  int64_t member = 0;
  int64_t before = 0;
  for (const auto& [first, unit] : units) {
    const bool is_sequential = files_[unit.files.front()].is_sequential;
    for (int64_t at = 0; at < unit.size;) {
      while (end_of(member) <= before + (is_sequential ? unit.size / 2 : at)) ++member;
      const int64_t end = is_sequential ? unit.size : std::min(unit.size, round_up(end_of(member) - before, unit.step));
      for (const size_t file : unit.files) {
        const Range range{same_part_of(files_[file], at, unit.size), same_part_of(files_[file], end, unit.size)};
        if (!range.empty()) shares_.push_back({file, team[member], range});
      }
      at = end;
    }
    before += unit.size;
  }
}

int64_t Partition::widest_band_bytes() const {
  int64_t widest = 0;
  for (const FileToWrite& file : files_) {
    if (file.column_set && file.size != 0) widest = std::max(widest, file.column_set->spread * file.block_bytes);
  }
  return widest;
}

int64_t Partition::largest_block_bytes() const {
  return files_.empty() ? disk_block_bytes : std::ranges::max(files_, {}, &FileToWrite::block_bytes).block_bytes;
}

std::span<const Partition::Share> Partition::shares_of_file(size_t file) const {
  const auto found = std::ranges::equal_range(shares_, file, {}, &Share::file);
  return {found.begin(), found.end()};
}

std::vector<FileRange> Partition::shares_of_rank(int rank) const {
  std::vector<FileRange> mine;
  for (const Share& share : shares_) {
    if (share.rank == rank) mine.push_back({share.file, share.range});
  }
  return mine;
}

Blocks::Blocks(const Partition& partition, std::vector<FileRange> ranges)
    : partition_(&partition), ranges_(std::move(ranges)) {
  for (const auto& [file, range] : ranges_) {
    before_.push_back(before_.back() + divide_up(range.size(), partition.files()[file].block_bytes));
    bytes_ += range.size();
  }
}

FileRange Blocks::operator[](size_t number) const {
  const auto index = std::ranges::upper_bound(before_, static_cast<int64_t>(number)) - before_.begin() - 1;
  const auto& [file, range] = ranges_.at(index);
  const int64_t size = partition_->files()[file].block_bytes;
  const int64_t begin = range.begin + (static_cast<int64_t>(number) - before_[index]) * size;
  return {file, range.within({begin, begin + size})};
}

}  // namespace reshard

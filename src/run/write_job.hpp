/// Writes this rank's blocks of a layout.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "comm/group.hpp"
#include "plan/partition.hpp"
#include "run/job.hpp"
#include "run/seal.hpp"
#include "storage/storage.hpp"

namespace reshard {

/// Where the files go. They exist already, at their full size.
struct WriteTarget {
  Storage& storage;
  std::string folder;
  Durability durability;
};

/// A checksum of data in other blocks is not known when its own block is written. The few bytes around it are held
/// back, and their owner writes them in `complete`. So each byte is written once, and by one rank.
class WriteJob final : public Job {
 public:
  /// Without a target nothing is written, and only the files' CRCs are worked out.
  WriteJob(const Layout& layout, const Partition& partition, Group& group, std::optional<WriteTarget> target);

  [[nodiscard]] size_t task_count() const override { return static_cast<size_t>(blocks_.size()); }
  [[nodiscard]] int64_t total_bytes() const override { return partition_.total_bytes(); }
  [[nodiscard]] Task expand(size_t task) override;
  void finish(size_t task, std::span<char> bytes, std::vector<KnownCrc> known) override;

  /// Collective, after the last task. Writes what was held back, syncs, and returns the CRC of every file.
  [[nodiscard]] std::vector<uint32_t> complete(int threads);

 private:
  struct HeldBack {
    int64_t offset = 0;
    std::string bytes;
    std::vector<Hole> holes;
  };

  /// A file that this rank has blocks of. Its description and descriptor live only while those are under way.
  struct Output {
    std::mutex mutex;
    int64_t blocks_left = 0;
    std::shared_ptr<const FileContent> content;
    std::shared_ptr<File> open;
    uint32_t crc_share = 0;
    std::vector<uint32_t> seal_crcs;
    std::vector<HeldBack> held_back;
  };

  [[nodiscard]] std::unique_ptr<File> open_file(size_t file) const;
  void join_seal_crcs();
  void write_held_back(size_t file, Output& output);

  const Layout& layout_;
  const Partition& partition_;
  Group& group_;
  std::optional<WriteTarget> target_;
  Range blocks_;
  std::map<size_t, Output> outputs_;
};

}  // namespace reshard

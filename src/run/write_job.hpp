/// Writes this rank's blocks of a layout.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "run/executor.hpp"
#include "run/journal.hpp"

namespace reshard {

/// A block can hold the CRC of data that other threads or ranks have yet to read. It is then left *open*, and its own
/// rank finishes it at the end: in a file by amending those few bytes, and in a bucket by filling the part again.
class WriteJob final : public Job {
 public:
  struct Parts {
    const Layout& layout;
    const Partition& partition;
    OutputFiles& files;
    Journal* journal = nullptr;
    const Progress* earlier = nullptr;  ///< What an interrupted run has done of these files.
  };

  WriteJob(const Parts& parts, Group& group, const Catalog& catalog);

  /// Collective. Returns this rank's shares of the files' CRCs, and its receipts.
  [[nodiscard]] Progress run(Executor& executor, int threads);

  [[nodiscard]] size_t task_count() const override { return blocks_.count(); }
  [[nodiscard]] int64_t bytes() const override { return blocks_.bytes(); }
  [[nodiscard]] bool follows(size_t task) const override;
  [[nodiscard]] bool continues(size_t task) const override { return task < continuing_.size() && continuing_[task]; }
  [[nodiscard]] size_t tasks_side_by_side() const override { return side_by_side_; }
  [[nodiscard]] Task expand(size_t task) override;
  void finish(size_t task, std::span<char> bytes, BlockChecksums checksums) override;

  [[nodiscard]] int64_t bytes_written() const { return bytes_written_; }

 private:
  /// A file that this rank has a share of. Its description lives only while its blocks are under way.
  struct Output {
    std::mutex mutex;
    int64_t bytes_left = 0;
    std::shared_ptr<const FileContent> content;
    std::vector<SealShare> seals;  ///< By their numbers: the sums of all the shares that this rank knows of.
    FileProgress result;           ///< Without `done` and `seals`.
    Progress unfinished;           ///< Of a sequential file, which the journal takes only as a whole.
  };

  [[nodiscard]] std::vector<FileRange> take_over_from(const Progress* earlier);
  void set_blocks(std::vector<FileRange> ranges);
  void count_seals(Output& output, std::span<const SealShare> shares);
  void fill_known_holes(const Output& output, OpenBlock& block, std::span<char> bytes) const;
  void record(Output& output, FileRange block, Progress progress);
  void join_seals();
  void close_open_blocks(size_t file, Output& output);
  [[nodiscard]] std::vector<FileRange> blocks_to_fill_again();

  Parts parts_;
  Group& group_;
  const Catalog& catalog_;
  std::map<size_t, Output> outputs_;
  Blocks blocks_;
  std::vector<bool> continuing_;
  size_t side_by_side_ = 0;
  bool fills_again_ = false;
  std::atomic<int64_t> bytes_written_ = 0;
};

}  // namespace reshard

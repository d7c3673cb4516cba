/// What a writer produces: a description of every byte of the output.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "model/note.hpp"
#include "model/tensor.hpp"

namespace reshard {

/// A range of an output file.
struct Extent {
  struct Zeros {};
  /// The little-endian CRC-32 of one of the file's sealed ranges, which ends before it.
  struct Checksum {
    size_t seal;
  };

  Range range;
  std::variant<std::string, Zeros, Region, Checksum> content;
};

/// One output file, described from front to back.
class FileContent {
 public:
  void add_bytes(std::string bytes);
  void add_zeros(int64_t count);
  /// The region's elements in row-major order. The position must be a multiple of the element size.
  void add_region(Region region);
  /// Marks the bytes from `begin` to here as a range whose CRC is wanted. They hold no checksum themselves.
  size_t seal_from(int64_t begin);
  void add_checksum(size_t seal);

  [[nodiscard]] int64_t size() const { return extents_.empty() ? 0 : extents_.back().range.end; }
  [[nodiscard]] const std::vector<Extent>& extents() const { return extents_; }
  /// Sorted and disjoint.
  [[nodiscard]] const std::vector<Range>& seals() const { return seals_; }
  /// The extents that meet `range`.
  [[nodiscard]] std::span<const Extent> extents_in(Range range) const;

 private:
  std::vector<Extent> extents_;
  std::vector<Range> seals_;
};

struct OutputFile {
  std::string name;  ///< Relative to the destination.
  /// Called on demand, from any thread and maybe more than once, since all the descriptions together can be huge.
  std::function<FileContent()> describe;
  std::optional<int> shard;  ///< The training process that loads it, if only one does.
  bool is_marker = false;    ///< Its presence tells a loader that the checkpoint is whole, so it is published last.
  bool is_side = false;      ///< It is a copy of one of the checkpoint's side files.
};

/// It points into the checkpoint that it was made from.
struct Layout {
  std::vector<OutputFile> files;
  /// Globs for the names that a loader would take for part of this checkpoint. Old files that match must not stay.
  std::vector<std::string> claims;
  /// The checkpoint's own folder in the destination, if that is a run folder. It holds the manifest, and all but side
  /// files.
  std::string folder;
  /// Small files, by name, that say which checkpoint of a run folder is the latest. Each replaces its namesake at the
  /// very end, and none is part of the manifest.
  std::vector<std::pair<std::string, std::string>> pointers;
  int shards = 1;
  Notes notes;
};

/// An output file of known bytes.
[[nodiscard]] OutputFile file_of_bytes(std::string name, std::string bytes);

}  // namespace reshard

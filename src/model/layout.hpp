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
  std::optional<int> shard;  ///< The training process that loads it, unless every node needs it.
  bool is_marker = false;    ///< Its presence tells a loader that the checkpoint is whole, so it is published last.
  bool is_side = false;      ///< It is a copy of one of the checkpoint's side files.
};

/// A link or a small text file that names a checkpoint, as `latest` does.
struct Pointer {
  std::string name;
  std::string target;  ///< The file's text, or the path of the link's target from the folder of the link.
  bool is_link = false;

  auto fields() { return std::tie(name, target, is_link); }
};

/// It points into the checkpoint that it was made from.
struct Layout {
  std::vector<OutputFile> files;
  /// Globs for the names that a loader would take for part of this checkpoint. Old files that match must not stay.
  std::vector<std::string> claims;
  /// The checkpoint's own folder in the destination, if that is a run folder. It holds the manifest, and all but side
  /// files.
  std::string folder;
  /// The side files that are among `files` under other names.
  std::vector<std::string> placed_side_files;
  /// What a loader expects beside the files in a new destination. None is part of the manifest.
  std::vector<Pointer> pointers;
  /// The files have the step in their names, so that several steps can lie in one folder.
  bool can_join_run = false;
  int shards = 1;
  Notes notes;
};

/// An output file of known bytes.
[[nodiscard]] OutputFile file_of_bytes(std::string name, std::string bytes);

/// An output file that is all of a tensor, and has its name. It points to the tensor.
[[nodiscard]] OutputFile file_of_tensor(const Tensor& content);

}  // namespace reshard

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

/// A range of an output file. It points into the file's description.
struct Extent {
  struct Zeros {};
  /// The little-endian CRC-32 of one of the file's sealed ranges, which ends before it.
  struct Checksum {
    size_t seal;
  };

  Range range;
  std::variant<std::string_view, Zeros, const Region*, Checksum> content;
};

/// One output file, described from front to back. It may have millions of extents, so it keeps them in a short form.
class FileContent {
 public:
  void add_bytes(std::string bytes);
  void add_zeros(int64_t count);
  /// The region's elements in row-major order. The position must be a multiple of the element size.
  void add_region(Region region);
  /// Marks the bytes from `begin` to here as a range whose CRC is wanted. They hold no checksum themselves.
  size_t seal_from(int64_t begin);
  void add_checksum(size_t seal);
  /// All that `pattern` has, but with `region` in the place of its one region, which has the same size.
  void add_like(const std::shared_ptr<const FileContent>& pattern, Region region);

  [[nodiscard]] int64_t size() const { return parts_.empty() ? 0 : parts_.back().end; }
  /// Sorted and disjoint.
  [[nodiscard]] const std::vector<Range>& seals() const { return seals_; }
  [[nodiscard]] const std::vector<Region>& regions() const { return regions_; }
  /// The extents that meet `range`.
  [[nodiscard]] std::vector<Extent> extents_in(Range range) const;

 private:
  struct Part {
    enum class Kind : std::uint8_t { bytes, zeros, region, checksum, pattern };

    int64_t end;
    Kind kind;
    uint32_t number = 0;  ///< Of the text, the region or the seal.
    uint32_t detail = 0;  ///< Where its bytes start in that text, or the number of its pattern.
  };

  void add_part(int64_t bytes, Part::Kind kind, size_t number, size_t detail = 0);

  std::vector<Part> parts_;
  std::vector<std::shared_ptr<std::string>> texts_;  ///< Short ones are joined, and copies of a description share them.
  std::vector<Region> regions_;
  std::vector<std::shared_ptr<const FileContent>> patterns_;
  std::unordered_map<const FileContent*, size_t> pattern_numbers_;
  std::vector<Range> seals_;
};

/// Files that take different columns of the same matrices.
struct ColumnSet {
  size_t first_file = 0;
  int64_t spread = 0;  ///< The most bytes of the source that lie across one byte of a file.
};

struct OutputFile {
  std::string name;  ///< Relative to the destination.
  /// Called on demand, from any thread and maybe more than once, since all the descriptions together can be huge.
  std::function<FileContent()> describe;
  std::optional<int> shard;  ///< The training process that loads it, unless every node needs it.
  bool is_marker = false;    ///< Its presence tells a loader that the checkpoint is whole, so it is published last.
  bool is_side = false;      ///< It is a copy of one of the checkpoint's side files.
  std::optional<ColumnSet> column_set;  ///< The pipeline finds it from the description.
};

/// A link or a small text file that names a checkpoint, as `latest` does.
struct Pointer {
  std::string name;
  std::string target;  ///< The file's text, or the path of the link's target from the folder of the link.
  bool is_link = false;

  auto fields() { return std::tie(name, target, is_link); }
};

/// Tells whether the destination has a file of that name.
using HasFile = std::function<bool(std::string_view)>;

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
  /// Says why the destination is the wrong kind of folder for this output, or nothing. It may be null.
  std::function<std::string(const HasFile&)> objection;
  int shards = 1;
  Notes notes;
};

/// An output file of known bytes.
[[nodiscard]] OutputFile file_of_bytes(std::string name, std::string bytes);

/// An output file that is all of a tensor, and has its name. It points to the tensor.
[[nodiscard]] OutputFile file_of_tensor(const Tensor& content);

}  // namespace reshard

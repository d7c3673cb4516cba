#include "formats/shared/dcp/chunk_files.hpp"

#include <map>
#include <mutex>

#include "base/text.hpp"
#include "formats/shared/dcp/folders.hpp"
#include "storage/path.hpp"

namespace reshard::dcp {
namespace {

/// Archives start at multiples of this, so their data is aligned in the file too. The loader ignores the gaps.
constexpr int64_t alignment = 64;

std::string data_file_name(int file, int shards) {
  return file == shards ? "__0_1.distcp" : fmt::format("__{}_0.distcp", file);
}

/// Describes one archive for all the chunks of a dtype and shape.
class ArchivePatterns {
 public:
  explicit ArchivePatterns(const ChunkedItems& items) : items_(items) {}

  const std::shared_ptr<const FileContent>& of(size_t index, const Region& region) {
    std::shared_ptr<const FileContent>& pattern = patterns_[{region.tensor->dtype, region.box.shape}];
    if (pattern) return pattern;
    FileContent archive;
    items_.write(index, region.box, archive);
    return pattern = std::make_shared<const FileContent>(std::move(archive));
  }

 private:
  const ChunkedItems& items_;
  std::map<std::pair<DType, Dims>, std::shared_ptr<const FileContent>> patterns_;
};

FileContent data_file(const ChunkedItems& items, int number) {
  FileContent file;
  ArchivePatterns patterns(items);
  for (size_t i = 0; i < items.count(); ++i) {
    for (const Box& box : items.boxes_in(i, number)) {
      file.add_zeros(round_up(file.size(), alignment) - file.size());
      if (const std::optional<Region> region = items.plain_region(i, box)) {
        file.add_like(patterns.of(i, *region), *region);
      } else {
        items.write(i, box, file);
      }
    }
  }
  return file;
}

FileContent metadata_file(const ChunkedItems& items, int shards) {
  Metadata metadata;
  for (int file = 0; file < items.files(); ++file) metadata.files.push_back(data_file_name(file, shards));
  std::vector<int64_t> ends(items.files());
  ArchivePatterns patterns(items);
  metadata.items.reserve(items.count());
  for (size_t i = 0; i < items.count(); ++i) {
    Item& item = metadata.items.emplace_back(items.item(i));
    std::map<Dims, int64_t> lengths;
    for (int file = 0; file < items.files(); ++file) {
      for (const Box& box : items.boxes_in(i, file)) {
        if (!lengths.contains(box.shape)) {
          FileContent archive;
          const std::optional<Region> region = items.plain_region(i, box);
          if (!region) items.write(i, box, archive);
          lengths[box.shape] = region ? patterns.of(i, *region)->size() : archive.size();
        }
        const int64_t begin = round_up(ends[file], alignment);
        ends[file] = begin + lengths[box.shape];
        item.chunks.push_back({box, static_cast<uint32_t>(file), false, {begin, ends[file]}});
      }
    }
    item.chunks.shrink_to_fit();
  }
  FileContent file;
  file.add_bytes(pickle_metadata(metadata));
  return file;
}

/// It is asked for more than once, and slow to make, so it is kept unless it is large.
class MetadataFile {
 public:
  MetadataFile(std::shared_ptr<const ChunkedItems> items, int shards) : items_(std::move(items)), shards_(shards) {}

  FileContent content() {
    const std::lock_guard lock(mutex_);
    if (kept_.size() != 0) return kept_;
    FileContent file = metadata_file(*items_, shards_);
    if (file.size() <= 256 * mib) kept_ = file;
    return file;
  }

 private:
  std::shared_ptr<const ChunkedItems> items_;
  int shards_;
  std::mutex mutex_;
  FileContent kept_;
};

}  // namespace

void add_chunk_files(Layout& layout, const std::string& folder, const std::shared_ptr<const ChunkedItems>& items) {
  const int shards = layout.shards;
  for (int file = 0; file < items->files(); ++file) {
    layout.files.push_back({join_path(folder, data_file_name(file, shards)), [=] { return data_file(*items, file); },
                            file < shards ? std::optional(file) : std::nullopt});
  }
  const auto metadata = std::make_shared<MetadataFile>(items, shards);
  layout.files.push_back(
      {.name = join_path(folder, metadata_name), .describe = [=] { return metadata->content(); }, .is_marker = true});
  for (const char* glob : {"__+([0-9])_+([0-9]).distcp", "__+([0-9]).metadata"})
    layout.claims.push_back(join_path(escape_glob(folder), glob));
}

}  // namespace reshard::dcp

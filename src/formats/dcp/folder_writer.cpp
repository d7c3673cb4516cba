#include "formats/dcp/folder_writer.hpp"

#include <map>
#include <set>

#include "base/text.hpp"
#include "codec/torch_writer.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/dcp/flattening.hpp"
#include "model/value_walk.hpp"
#include "storage/path.hpp"

namespace reshard::dcp {
namespace {

/// torch reads a whole chunk into memory for any part that it needs.
constexpr int64_t largest_chunk_bytes = 256 * mib;
/// Archives start at multiples of this, so their data is aligned in the file too. The loader ignores the gaps.
constexpr int64_t alignment = 64;

/// Each shard has a file with its rows. Items that are not cut are needed by all, and lie in one more file.
std::string data_file_name(int file, int shards) {
  return file == shards ? "__0_1.distcp" : fmt::format("__{}_0.distcp", file);
}

class FolderWriter {
 public:
  FolderWriter(FolderTree tree, const Value& whole_items, int shards)
      : tree_(std::move(tree)), shards_(shards), files_(shards) {
    std::set<std::string> keys;
    flatten(tree_.root, whole_items, [&](const TreePath& path, const Value& value) {
      if (!keys.insert(to_string(path)).second)
        throw input_error("two items would both have the key '{}'", to_string(path));
      const FolderTree::Leaf* leaf = value.is_tensor() ? &tree_.leaves[value.as_tensor()] : nullptr;
      const bool is_cut = leaf != nullptr && leaf->is_cut && !leaf->tensor->shape.empty() && leaf->tensor->count() != 0;
      entries_.push_back({path, value, leaf == nullptr ? nullptr : leaf->tensor,
                          is_cut ? std::nullopt : std::optional(shards == 1 ? 0 : shards)});
      files_ = std::max(files_, entries_.back().owner.value_or(0) + 1);
    });
  }

  [[nodiscard]] int files() const { return files_; }

  [[nodiscard]] FileContent data_file(int shard) const {
    FileContent file;
    for (const Entry& entry : entries_) {
      for (const Box& box : boxes_of(entry, shard)) {
        file.add_zeros(round_up(file.size(), alignment) - file.size());
        write(entry, box, file);
      }
    }
    return file;
  }

  [[nodiscard]] FileContent metadata_file() const {
    Metadata metadata;
    for (int file = 0; file < files_; ++file) metadata.files.push_back(data_file_name(file, shards_));
    std::vector<int64_t> ends(files_);
    for (const Entry& entry : entries_) {
      Item& item = metadata.items.emplace_back(Item{to_string(entry.path), entry.path});
      if (entry.tensor != nullptr)
        std::tie(item.dtype, item.shape) = std::tie(entry.tensor->dtype, entry.tensor->shape);
      std::map<Dims, int64_t> lengths;  // An archive's length follows from its shape.
      for (int shard = 0; shard < files_; ++shard) {
        for (const Box& box : boxes_of(entry, shard)) {
          if (FileContent archive; !lengths.contains(box.shape)) lengths[box.shape] = write(entry, box, archive).size();
          const int64_t begin = round_up(ends[shard], alignment);
          ends[shard] = begin + lengths[box.shape];
          item.chunks.push_back({box, static_cast<uint32_t>(shard), false, {begin, ends[shard]}});
        }
      }
    }
    FileContent file;
    file.add_bytes(pickle_metadata(metadata));
    return file;
  }

 private:
  struct Entry {
    TreePath path;
    Value value;
    const Tensor* tensor;      ///< Null for a bytes item.
    std::optional<int> owner;  ///< The file that has all of it, if it is not cut.
  };

  [[nodiscard]] std::vector<Box> boxes_of(const Entry& entry, int shard) const {
    if (entry.owner ? entry.owner != shard : shard == shards_) return {};
    const Box whole = entry.tensor == nullptr ? Box() : Box::whole(entry.tensor->shape);
    if (whole.ndim() == 0 || whole.count() == 0) return {whole};
    const Range rows = entry.owner ? whole.along(0) : chunk_of(whole.shape[0], shards_, shard);
    const int64_t most_rows = std::max<int64_t>(largest_chunk_bytes / (entry.tensor->size_bytes() / whole.shape[0]), 1);
    std::vector<Box> boxes;
    for (int64_t row = rows.begin; row < rows.end; row += most_rows)
      boxes.push_back(whole.with(0, {row, std::min(row + most_rows, rows.end)}));
    return boxes;
  }

  FileContent& write(const Entry& entry, const Box& box, FileContent& file) const {
    TorchWriter archive;
    const auto add_whole = [&](const Value& part) {
      return part.is_tensor() ? std::optional(archive.add(*tree_.leaves[part.as_tensor()].tensor)) : std::nullopt;
    };
    const Value root = entry.tensor != nullptr ? archive.add({entry.tensor, box}) : rewrite(entry.value, add_whole);
    archive.write(root, file);
    return file;
  }

  FolderTree tree_;
  int shards_;
  int files_;
  std::vector<Entry> entries_;
};

}  // namespace

void add_folder(Layout& layout, const std::string& folder, FolderTree tree, const Value& whole_items) {
  const auto writer = std::make_shared<const FolderWriter>(std::move(tree), whole_items, layout.shards);
  for (int file = 0; file < writer->files(); ++file) {
    layout.files.push_back({join_path(folder, data_file_name(file, layout.shards)),
                            [=] { return writer->data_file(file); },
                            file < layout.shards ? std::optional(file) : std::nullopt});
  }
  layout.files.push_back({.name = join_path(folder, metadata_name),
                          .describe = [=] { return writer->metadata_file(); },
                          .is_marker = true});
  for (const char* glob : {"__+([0-9])_+([0-9]).distcp", "__+([0-9]).metadata"})
    layout.claims.push_back(join_path(escape_glob(folder), glob));
}

}  // namespace reshard::dcp

#include "formats/shared/dcp/folder_writer.hpp"

#include <set>

#include "codec/torch_writer.hpp"
#include "formats/shared/dcp/chunk_files.hpp"
#include "formats/shared/dcp/flattening.hpp"
#include "model/value_walk.hpp"

namespace reshard::dcp {
namespace {

/// torch reads a whole chunk into memory for any part that it needs.
constexpr int64_t largest_chunk_bytes = 256 * mib;

/// Each shard has a file with its rows. Items that are not cut are needed by all, and lie in one more file.
class FolderWriter final : public ChunkedItems {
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

  [[nodiscard]] int files() const override { return files_; }
  [[nodiscard]] size_t count() const override { return entries_.size(); }

  [[nodiscard]] Item item(size_t index) const override {
    const Entry& entry = entries_[index];
    Item item{to_string(entry.path), entry.path};
    if (entry.tensor != nullptr) std::tie(item.dtype, item.shape) = std::tie(entry.tensor->dtype, entry.tensor->shape);
    return item;
  }

  [[nodiscard]] std::vector<Box> boxes_in(size_t index, int shard) const override {
    const Entry& entry = entries_[index];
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

  [[nodiscard]] std::optional<Region> plain_region(size_t index, const Box& box) const override {
    const Tensor* tensor = entries_[index].tensor;
    return tensor == nullptr || box.count() == 0 ? std::nullopt : std::optional(Region{tensor, box});
  }

  void write(size_t index, const Box& box, FileContent& file) const override {
    const Entry& entry = entries_[index];
    TorchWriter archive;
    const auto add_whole = [&](const Value& part) {
      return part.is_tensor() ? std::optional(archive.add(*tree_.leaves[part.as_tensor()].tensor)) : std::nullopt;
    };
    const Value root = entry.tensor != nullptr ? archive.add({entry.tensor, box}) : rewrite(entry.value, add_whole);
    archive.write(root, file);
  }

 private:
  struct Entry {
    TreePath path;
    Value value;
    const Tensor* tensor;      ///< Null for a bytes item.
    std::optional<int> owner;  ///< The file that has all of it, if it is not cut.
  };

  FolderTree tree_;
  int shards_;
  int files_;
  std::vector<Entry> entries_;
};

}  // namespace

void add_folder(Layout& layout, const std::string& folder, FolderTree tree, const Value& whole_items) {
  add_chunk_files(layout, folder, std::make_shared<const FolderWriter>(std::move(tree), whole_items, layout.shards));
}

}  // namespace reshard::dcp

/// The items of a torch_dist folder, collected chunk by chunk.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "codec/torch_writer.hpp"
#include "formats/shared/dcp/chunk_files.hpp"

namespace reshard::megatron {

class DistItems final : public dcp::ChunkedItems {
 public:
  /// Gives the root of a chunk's archive.
  using Content = std::function<Value(TorchWriter&)>;

  explicit DistItems(int files) : files_(files) {}

  /// Throws if an earlier chunk of the key had another type or whole shape.
  void add_chunk(const std::string& key, DType dtype, const Dims& shape, const Box& box, int file, Content content);
  /// Without `content` it is a list of None, as the `_extra_state` of each expert is.
  void add_object(const std::string& key, int file, Content content = nullptr);
  /// Throws if the chunks of a tensor leave a gap.
  void check_whole() const;

  [[nodiscard]] int files() const override { return files_; }
  [[nodiscard]] size_t count() const override { return entries_.size(); }
  [[nodiscard]] dcp::Item item(size_t index) const override;
  [[nodiscard]] std::vector<Box> boxes_in(size_t index, int file) const override;
  void write(size_t index, const Box& box, FileContent& file) const override;

 private:
  struct Entry {
    dcp::Item item;
    std::map<int, std::vector<Box>> boxes;  ///< By file.
    std::map<Dims, Content> contents;       ///< By origin.
    int64_t covered = 0;
    int file_of_none = -1;
  };

  int files_;
  std::deque<Entry> entries_;
  std::unordered_map<std::string, size_t> positions_;
};

}  // namespace reshard::megatron

#include "formats/megatron/dist_items.hpp"

namespace reshard::megatron {

namespace {

const std::string& archive_of_none() {
  static const std::string bytes = TorchWriter().bytes_of(Value::list({Value()}), Catalog());
  return bytes;
}

}  // namespace

void DistItems::add_chunk(const std::string& key, DType dtype, const Dims& shape, const Box& box, int file,
                          Content content) {
  const auto [position, is_new] = positions_.try_emplace(key, entries_.size());
  if (is_new) entries_.push_back({{key, {}, dtype, shape}});
  Entry& entry = entries_[position->second];
  if (entry.item.dtype != dtype || entry.item.shape != shape)
    throw input_error("its layers or experts differ in '{}', but its args say that they are alike", key);
  entry.boxes[file].push_back(box);
  entry.contents.emplace(box.origin, std::move(content));
  entry.covered += box.count();
}

void DistItems::add_object(const std::string& key, int file, Content content) {
  if (content) {
    entries_.push_back({{key}, {{file, {Box()}}}, {{Dims(), std::move(content)}}, 1});
  } else {
    entries_.push_back({.item = {key}, .covered = 1, .file_of_none = file});
  }
}

void DistItems::check_whole() const {
  for (const Entry& entry : entries_) {
    if (entry.covered != count_of(entry.item.shape))
      throw input_error("some of its layers or experts lack '{}', but its args say that they are alike",
                        entry.item.key);
  }
}

dcp::Item DistItems::item(size_t index) const {
  dcp::Item item = entries_[index].item;
  item.path = {item.key};
  return item;
}

std::vector<Box> DistItems::boxes_in(size_t index, int file) const {
  if (entries_[index].file_of_none == file) return {Box()};
  const auto found = entries_[index].boxes.find(file);
  return found == entries_[index].boxes.end() ? std::vector<Box>() : found->second;
}

void DistItems::write(size_t index, const Box& box, FileContent& file) const {
  if (entries_[index].contents.empty()) return file.add_bytes(archive_of_none());
  TorchWriter archive;
  const Value root = entries_[index].contents.at(box.origin)(archive);
  archive.write(root, file);
}

}  // namespace reshard::megatron

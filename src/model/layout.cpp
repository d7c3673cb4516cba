#include "model/layout.hpp"

#include <algorithm>

namespace reshard {

void FileContent::add_bytes(std::string bytes) {
  if (bytes.empty()) return;
  const Range range{size(), size() + std::ssize(bytes)};
  extents_.push_back({range, std::move(bytes)});
}

void FileContent::add_zeros(int64_t count) {
  if (count != 0) extents_.push_back({{size(), checked_add(size(), count)}, Extent::Zeros{}});
}

void FileContent::add_region(Region region) {
  const Range range{size(), checked_add(size(), region.size_bytes())};
  if (range.empty()) return;
  ensure(range.begin % item_bytes(region.tensor->dtype) == 0, "tensor data aligned to its element size");
  extents_.push_back({range, std::move(region)});
}

size_t FileContent::seal_from(int64_t begin) {
  ensure(seals_.empty() || seals_.back().end <= begin, "sealed ranges that do not overlap");
  seals_.push_back({begin, size()});
  for (const Extent& extent : extents_in(seals_.back())) {
    ensure(!std::holds_alternative<Extent::Checksum>(extent.content), "no checksum inside a sealed range");
  }
  return seals_.size() - 1;
}

void FileContent::add_checksum(size_t seal) {
  if (seals_.at(seal).empty()) {
    add_zeros(4);
  } else {
    extents_.push_back({{size(), size() + 4}, Extent::Checksum{seal}});
  }
}

std::span<const Extent> FileContent::extents_in(Range range) const {
  if (range.empty()) return {};
  return {std::ranges::upper_bound(extents_, range.begin, {}, [](const Extent& extent) { return extent.range.end; }),
          std::ranges::lower_bound(extents_, range.end, {}, [](const Extent& extent) { return extent.range.begin; })};
}

OutputFile file_of_bytes(std::string name, std::string bytes) {
  return {std::move(name), [bytes = std::move(bytes)] {
            FileContent content;
            content.add_bytes(bytes);
            return content;
          }};
}

OutputFile file_of_tensor(const Tensor& content) {
  return {content.name, [&content] {
            FileContent file;
            file.add_region(Region::whole(content));
            return file;
          }};
}

}  // namespace reshard

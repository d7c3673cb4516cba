#include "model/layout.hpp"

#include <algorithm>

namespace reshard {

void FileContent::add_part(int64_t bytes, Part::Kind kind, size_t number, size_t detail) {
  ensure(number <= UINT32_MAX, "a file of fewer than 2^32 parts");
  parts_.push_back({checked_add(size(), bytes), kind, static_cast<uint32_t>(number), static_cast<uint32_t>(detail)});
}

void FileContent::add_bytes(std::string bytes) {
  constexpr size_t most_joined = 16 * kib;
  const int64_t count = std::ssize(bytes);
  if (count == 0) return;
  if (texts_.empty() || texts_.back().use_count() != 1 || texts_.back()->size() + bytes.size() > most_joined) {
    if (!texts_.empty() && texts_.back().use_count() == 1 && texts_.back()->size() <= most_joined)
      texts_.back()->shrink_to_fit();
    texts_.push_back(std::make_shared<std::string>(std::move(bytes)));
    return add_part(count, Part::Kind::bytes, texts_.size() - 1);
  }
  const size_t start = texts_.back()->size();
  texts_.back()->append(bytes);
  if (parts_.back().kind != Part::Kind::bytes) return add_part(count, Part::Kind::bytes, texts_.size() - 1, start);
  parts_.back().end += count;
}

void FileContent::add_zeros(int64_t count) {
  if (count != 0) add_part(count, Part::Kind::zeros, 0);
}

void FileContent::add_region(Region region) {
  if (region.size_bytes() == 0) return;
  ensure(size() % item_bytes(region.tensor->dtype) == 0, "tensor data aligned to its element size");
  add_part(region.size_bytes(), Part::Kind::region, regions_.size());
  regions_.push_back(std::move(region));
}

size_t FileContent::seal_from(int64_t begin) {
  ensure(seals_.empty() || seals_.back().end <= begin, "sealed ranges that do not overlap");
  seals_.push_back({begin, size()});
  for (auto part = parts_.rbegin(); part != parts_.rend() && part->end > begin; ++part)
    ensure(part->kind != Part::Kind::checksum && part->kind != Part::Kind::pattern,
           "no checksum inside a sealed range");
  return seals_.size() - 1;
}

void FileContent::add_checksum(size_t seal) {
  add_part(4, seals_.at(seal).empty() ? Part::Kind::zeros : Part::Kind::checksum, seal);
}

void FileContent::add_like(const std::shared_ptr<const FileContent>& pattern, Region region) {
  ensure(pattern->patterns_.empty() && pattern->regions_.size() == 1 &&
             pattern->regions_.front().size_bytes() == region.size_bytes() &&
             size() % item_bytes(region.tensor->dtype) == 0,
         "a pattern that fits its region");
  const auto [known, is_new] = pattern_numbers_.try_emplace(pattern.get(), patterns_.size());
  if (is_new) patterns_.push_back(pattern);
  for (const Range seal : pattern->seals_) seals_.push_back({size() + seal.begin, size() + seal.end});
  add_part(pattern->size(), Part::Kind::pattern, regions_.size(), known->second);
  regions_.push_back(std::move(region));
}

std::vector<Extent> FileContent::extents_in(Range range) const {
  std::vector<Extent> extents;
  for (auto part = std::ranges::upper_bound(parts_, range.begin, {}, &Part::end);
       part != parts_.end() && !range.empty(); ++part) {
    const Range own{part == parts_.begin() ? 0 : std::prev(part)->end, part->end};
    if (own.begin >= range.end) break;
    switch (part->kind) {
      case Part::Kind::bytes:
        extents.push_back({own, std::string_view(*texts_[part->number]).substr(part->detail, own.size())});
        break;
      case Part::Kind::zeros: extents.push_back({own, Extent::Zeros{}}); break;
      case Part::Kind::region: extents.push_back({own, &regions_[part->number]}); break;
      case Part::Kind::checksum: extents.push_back({own, Extent::Checksum{part->number}}); break;
      case Part::Kind::pattern:
        const FileContent& pattern = *patterns_[part->detail];
        const size_t first_seal =
            std::ranges::lower_bound(seals_, own.end, {}, &Range::end) - seals_.begin() - pattern.seals_.size();
        for (Extent extent : pattern.extents_in({range.begin - own.begin, range.end - own.begin})) {
          extent.range = {own.begin + extent.range.begin, own.begin + extent.range.end};
          if (auto* checksum = std::get_if<Extent::Checksum>(&extent.content)) checksum->seal += first_seal;
          if (auto* region = std::get_if<const Region*>(&extent.content)) *region = &regions_[part->number];
          extents.push_back(extent);
        }
    }
  }
  return extents;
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

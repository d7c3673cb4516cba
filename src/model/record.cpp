#include "model/record.hpp"

#include <algorithm>

namespace reshard {

FileId Catalog::add_maker(std::shared_ptr<const Maker> maker) {
  makers.push_back(std::move(maker));
  return first_made_file + static_cast<FileId>(makers.size() - 1);
}

boost::container::small_vector<FileId, 1> Catalog::files_of(RecordId record) const {
  const FileId own = records[record].file;
  boost::container::small_vector<FileId, 1> files;
  if (own < first_made_file) files.push_back(own);
  if (!is_made(own)) return files;
  for (const RecordId input : maker_of(own).inputs()) std::ranges::copy(files_of(input), std::back_inserter(files));
  return files;
}

boost::container::small_vector<RecordId, 1> Catalog::streams_of(RecordId record) const {
  const FileId own = records[record].file;
  boost::container::small_vector<RecordId, 1> streams;
  if (!is_made(own)) return streams;
  if (maker_of(own).is_long_stream()) return {record};
  for (const RecordId input : maker_of(own).inputs()) std::ranges::copy(streams_of(input), std::back_inserter(streams));
  return streams;
}

bool Catalog::has_streams() const { return std::ranges::any_of(makers, &Maker::is_long_stream); }

const StoredArchive* Catalog::archive_of(RecordId record) const {
  const auto found = std::ranges::upper_bound(archives, record, {}, &StoredArchive::end);
  return found != archives.end() && found->first <= record ? &*found : nullptr;
}

RecordId Catalog::add(const Record& record) {
  records.push_back(record);
  return static_cast<RecordId>(records.size() - 1);
}

RecordId Catalog::add_bytes(std::string_view bytes) {
  const RecordId id = add({.base = std::ssize(memory), .length = std::ssize(bytes)});
  memory.append(bytes);
  return id;
}

RecordId Catalog::adopt(const Catalog& other) {
  const auto first = static_cast<RecordId>(records.size());
  for (Record record : other.records) {
    if (record.file == memory_file) record.base += std::ssize(memory);
    records.push_back(record);
  }
  memory += other.memory;
  return first;
}

std::optional<std::string_view> Catalog::bytes_of(RecordId record) const {
  const Record& found = records.at(record);
  if (found.file != memory_file) return std::nullopt;
  return std::string_view(memory).substr(found.base, found.length);
}

void FileAccess::add(int64_t size, std::vector<int> viewers) {
  const auto lighter = [&](int a, int b) { return owned_bytes_[a] < owned_bytes_[b]; };
  const int owner = viewers.empty() ? static_cast<int>(std::ranges::min_element(owned_bytes_) - owned_bytes_.begin())
                                    : *std::ranges::min_element(viewers, lighter);
  owned_bytes_[owner] += size;
  owners_.push_back(owner);
  if (std::ssize(viewers) == ranks()) viewers = {};
  viewers_.push_back(std::move(viewers));
}

int FileAccess::owner(FileId file) const {
  if (const auto scratch = ScratchId::of(file)) return scratch->rank;
  return file >= first_made_file ? 0 : owners_.at(file);
}

bool FileAccess::sees(int rank, FileId file) const {
  if (const auto scratch = ScratchId::of(file)) return scratch->rank == rank;
  return all_see(file) || std::ranges::binary_search(viewers_[file], rank);
}

bool FileAccess::all_see(FileId file) const {
  if (ScratchId::of(file)) return ranks() == 1;
  return file >= first_made_file || viewers_.at(file).empty();
}

}  // namespace reshard

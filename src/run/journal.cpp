#include "run/journal.hpp"

#include <algorithm>
#include <utility>

#include "base/parallel.hpp"
#include "base/process.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

constexpr std::string_view head_name = "head";

/// A block that counted twice would cancel out of the CRCs.
bool fits(const Progress& entry, const Progress& sum, const std::vector<int64_t>& sizes, const Catalog& catalog) {
  const auto is_new = [&](const FileProgress& file) {
    const FileProgress* known = sum.find(file.file);
    return file.file < sizes.size() && std::ranges::all_of(
                                           file.done,
                                           [&](Range range) {
                                             return range.end <= sizes[file.file] &&
                                                    (known == nullptr || known->rest_of(range) == std::vector{range});
                                           });
  };
  const auto is_in_source = [&](const Reading& reading) {
    return reading.record < catalog.records.size() && reading.range.end <= catalog.records[reading.record].length;
  };
  return std::ranges::all_of(entry.files, is_new) && std::ranges::all_of(entry.readings, is_in_source);
}

}  // namespace

std::optional<JournalHead> read_journal_head(Storage& storage, const std::string& folder) {
  const std::optional<std::string> text = read_if_there(storage, join_path(folder, head_name));
  return text ? decode_head(*text) : std::nullopt;
}

void write_journal_head(Storage& storage, const std::string& folder, const JournalHead& head) {
  storage.make_folder(folder);
  storage.put(join_path(folder, head_name), encode(head), Durability::unsynced);
}

Progress read_journal(Storage& storage, const std::string& folder, const std::string& mark,
                      const std::vector<int64_t>& file_sizes, const Catalog& catalog, int threads) {
  std::vector<FolderEntry> files = storage.list(folder);
  std::erase_if(files, [&](const FolderEntry& file) { return !file.name.starts_with(mark) || file.size > gib; });
  std::vector<std::optional<Progress>> entries(files.size());
  parallel_for(files.size(), threads, [&](size_t i, int /*thread*/) {
    entries[i] = decode_entry(read_whole(storage, join_path(folder, files[i].name), files[i].size));
  });
  Progress sum;
  for (std::optional<Progress>& entry : entries) {
    if (!entry || !fits(*entry, sum, file_sizes, catalog)) continue;
    for (FileProgress& file : std::exchange(entry->files, {})) {
      FileProgress& known = sum.of(file.file);
      known.add(std::move(file));
      known.compact();
    }
    sum.add(std::move(*entry));
  }
  sum.compact();
  return sum;
}

Journal::Journal(Storage& storage, const std::string& folder, const JournalHead& head, OutputFiles& files,
                 std::optional<int64_t> entry_bytes)
    : storage_(storage),
      prefix_(join_path(folder, fmt::format("{}-{}-", head.mark, random_token()))),
      files_(files),
      entry_bytes_(entry_bytes) {}

void Journal::note(Progress finished) {
  std::unique_lock lock(noting_);
  noted_bytes_ += finished.done_bytes();
  noted_.add(std::move(finished));
  if (++notes_ % 4096 == 0) noted_.compact();
  if (!entry_bytes_ || noted_bytes_ < *entry_bytes_) return;
  noted_bytes_ = 0;
  lock.unlock();
  commit();
}

void Journal::make_durable(std::span<const size_t> files) {
  const std::lock_guard lock(committing_);
  ensure(!std::exchange(is_broken_, true), "a run to end with its first failure");
  files_.make_durable(files);
  is_broken_ = false;
}

void Journal::commit() {
  const std::lock_guard lock(committing_);
  Progress entry;
  {
    const std::lock_guard noting(noting_);
    std::swap(entry, noted_);
  }
  // A failed sync is reported once, and the next may then succeed without the data. So nothing counts after it.
  if (entry.files.empty() || std::exchange(is_broken_, true)) return;
  std::vector<size_t> files;
  for (const FileProgress& file : entry.files) files.push_back(file.file);
  files_.make_durable(files);
  entry.compact();
  storage_.put(prefix_ + std::to_string(entries_), encode(entry), Durability::unsynced);
  ++entries_;
  is_broken_ = false;
}

}  // namespace reshard

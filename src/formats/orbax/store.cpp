#include "formats/orbax/store.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "formats/orbax/tree.hpp"
#include "storage/path.hpp"

namespace reshard::orbax {

Store::Store(Source& source, std::string folder, bool is_database)
    : source_(source), folder_(std::move(folder)), is_database_(is_database) {
  if (is_database) read_database();
}

Stored Store::in_file(const std::string& name, Range range) {
  const SourceFile* file = source_.find(join_path(folder_, name));
  if (file == nullptr) {
    throw input_error(
        "lacks '{}', which its database refers to; each process of a job writes its own folder, so copy them all",
        join_path(folder_, name));
  }
  if (range.end > file->size)
    throw file_error(file->path, "should have at least {} bytes, but has {}; was the file cut short?", range.end,
                     file->size);
  return {file, range};
}

void Store::read_database() {
  const SourceFile* manifest = source_.find(join_path(folder_, database_name));
  if (manifest == nullptr)
    throw input_error("lacks '{}'; did the save or the copy finish?", join_path(folder_, database_name));
  const ocdbt::Root root = source_.scan_one(*manifest, [](const SourceFile&, const Window& bytes) {
    return ocdbt::parse_manifest(bytes.head(ocdbt::most_node_bytes));
  });
  // No sound tree has a node twice, and one that did could grow without end.
  std::set<std::pair<std::string, int64_t>> seen;
  for (std::vector<ocdbt::NodePlace> level(root.keys == 0 ? 0 : 1, root.node); !level.empty();) {
    std::vector<SourceRange> ranges;
    for (const ocdbt::NodePlace& place : level) {
      if (place.range.size() > ocdbt::most_node_bytes || !seen.emplace(place.file, place.range.begin).second)
        throw file_error(manifest->path, "leads to an OCDBT node twice, or to one of over {}",
                         format_size(ocdbt::most_node_bytes));
      ranges.push_back({in_file(place.file, place.range).file, place.range});
    }
    auto nodes = source_.scan_ranges(ranges, [&](size_t i, const Window& file) {
      return ocdbt::parse_node(file.read(level[i].range.begin, level[i].range.size(), "an OCDBT node"), level[i]);
    });
    level.clear();
    for (ocdbt::Node& node : nodes) {
      std::ranges::move(node.children, std::back_inserter(level));
      for (ocdbt::Entry& entry : node.entries) entries_.emplace(std::string(entry.key), std::move(entry));
    }
  }
  if (std::ssize(entries_) != root.keys)
    throw file_error(manifest->path, "counts {} keys, but its tree has {}", root.keys, entries_.size());
  // The rest of these folders is the processes' own trees, and nodes that newer ones have replaced.
  for (const std::string& inner : source_.folders(folder_)) {
    if (matches_glob("@(d|ocdbt.process_*)", base_name(inner))) use_all_in(source_, inner, 1);
  }
}

std::optional<Stored> Store::find(const std::string& key) {
  if (!is_database_) {
    const SourceFile* file = source_.find(join_path(folder_, key));
    if (file == nullptr) return std::nullopt;
    source_.use(*file);
    return Stored{file, {0, file->size}};
  }
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  const ocdbt::Entry& entry = found->second;
  return entry.file.empty() ? Stored{nullptr, entry.range, entry.bytes} : in_file(entry.file, entry.range);
}

std::vector<std::string> Store::read(const std::vector<Stored>& values) {
  std::vector<SourceRange> ranges;
  for (const Stored& value : values) {
    if (value.file == nullptr) continue;
    if (value.range.size() > mib)
      throw file_error(value.file->path, "expected a small value, found {}", format_size(value.range.size()));
    ranges.push_back({value.file, value.range});
  }
  auto fetched = source_.scan_ranges(ranges, [&](size_t i, const Window& file) {
    return file.read(ranges[i].range.begin, ranges[i].range.size(), "a value");
  });
  std::vector<std::string> all;
  auto next = fetched.begin();
  for (const Stored& value : values)
    all.push_back(value.file != nullptr ? std::move(*next++)
                                        : std::string(value.bytes.substr(value.range.begin, value.range.size())));
  return all;
}

std::vector<std::string> Store::arrays_beside(const std::set<std::string>& names) const {
  std::vector<std::string> others;
  for (const auto& entry : entries_) {
    const std::string& key = entry.first;
    if ((key.ends_with("/.zarray") || key.ends_with("/zarr.json")) && !names.contains(parent_of(key)))
      others.push_back(parent_of(key));
  }
  std::ranges::sort(others);
  return others;
}

RecordId Store::add_record(const Stored& value) {
  if (value.file == nullptr)
    return source_.catalog().add_bytes(value.bytes.substr(value.range.begin, value.range.size()));
  return source_.catalog().add({value.file->base + value.range.begin, value.range.size(), value.file->id});
}

void use_all_in(Source& source, const std::string& folder, int depth) {
  for (const SourceFile* file : source.files(folder)) source.use(*file);
  for (const std::string& inner : depth > 0 ? source.folders(folder) : std::vector<std::string>())
    use_all_in(source, inner, depth - 1);
}

}  // namespace reshard::orbax

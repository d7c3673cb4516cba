#include <algorithm>
#include <array>
#include <map>

#include "base/checksums.hpp"
#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/ocdbt.hpp"

namespace reshard::ocdbt {
namespace {

constexpr int64_t most_inline_bytes = 1024;
constexpr int64_t version_tree_arity_log2 = 4;

void put_numbers(std::string& into, const std::vector<int64_t>& numbers) {
  for (int64_t number : numbers) {
    for (; number > 0x7f; number >>= 7) into += static_cast<char>((number & 0x7f) | 0x80);
    into += static_cast<char>(number);
  }
}

/// A table of files has a third column, for the lengths of their bases.
void put_names(std::string& into, const std::vector<std::string>& names, bool are_files) {
  std::vector<int64_t> columns{std::ssize(names)};
  std::vector<int64_t> lengths;
  std::string ends;
  for (size_t i = 0; i < names.size(); ++i) {
    const int64_t shared = i == 0 ? 0 : std::ranges::mismatch(names[i], names[i - 1]).in1 - names[i].begin();
    if (i != 0) columns.push_back(shared);
    lengths.push_back(std::ssize(names[i]) - shared);
    ends += names[i].substr(shared);
  }
  lengths.resize(names.size() * (are_files ? 2 : 1));
  put_numbers(into, columns);
  put_numbers(into, lengths);
  into += ends;
}

std::string in_envelope(std::string_view magic, const std::string& body) {
  std::string bytes(magic);
  append(bytes, uint64_t{body.size() + 18});
  put_numbers(bytes, {0, 0});  // The version, and no compression.
  bytes += body;
  append(bytes, crc32c_of(bytes));
  return bytes;
}

std::string leaf_with(const std::vector<Entry>& entries) {
  std::map<std::string, int64_t> file_numbers;
  std::vector<std::string> files;
  std::vector<std::string> keys;
  std::array<std::vector<int64_t>, 4> columns;
  auto& [lengths, kinds, numbers, offsets] = columns;
  std::string values;
  for (const Entry& entry : entries) {
    keys.push_back(entry.key);
    lengths.push_back(entry.file.empty() ? std::ssize(entry.bytes) : entry.range.size());
    kinds.push_back(entry.file.empty() ? 0 : 1);
    values += entry.bytes;
    if (entry.file.empty()) continue;
    if (file_numbers.emplace(entry.file, std::ssize(files)).second) files.push_back(entry.file);
    numbers.push_back(file_numbers.at(entry.file));
    offsets.push_back(entry.range.begin);
  }
  std::string body(1, '\0');  // Its height.
  put_names(body, files, true);
  put_names(body, keys, false);
  for (const std::vector<int64_t>& column : columns) put_numbers(body, column);
  return in_envelope(node_magic, body + values);
}

}  // namespace

Database write_database(std::vector<Entry> entries, const std::string& node_file) {
  std::ranges::sort(entries, {}, &Entry::key);
  std::string node = leaf_with(entries);
  if (std::ssize(node) > most_node_bytes)
    throw input_error("has {} arrays and chunks, whose index would take more than the {} that Orbax allows",
                      entries.size(), format_size(most_node_bytes));
  int64_t outside_bytes = 0;
  for (const Entry& entry : entries) outside_bytes += entry.file.empty() ? 0 : entry.range.size();

  std::string body;
  for (const uint64_t seed : {0, 1}) append(body, hash_of(node, seed));  // In place of a random UUID.
  put_numbers(body, {0, most_inline_bytes, most_node_bytes, version_tree_arity_log2, 0});
  put_names(body, {node_file}, true);
  put_numbers(body, {1, 1, 0});  // One version: its generation, and the height of its root.
  put_numbers(body, {0, 0, std::ssize(node), std::ssize(entries), std::ssize(node), outside_bytes});
  append(body, uint64_t{1});  // Its time.
  put_numbers(body, {0});     // No older versions.
  return {in_envelope(manifest_magic, body), std::move(node)};
}

}  // namespace reshard::ocdbt

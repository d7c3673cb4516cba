#include "codec/ocdbt.hpp"

#include "base/checksums.hpp"
#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/zstd_stream.hpp"
#include "storage/path.hpp"

namespace reshard::ocdbt {
namespace {

constexpr size_t longest_name = 4096;
constexpr int greatest_height = 32;

/// Records are stored by column, as unsigned LEB128 numbers.
class Columns {
 public:
  explicit Columns(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(int64_t count) {
    if (count > std::ssize(rest_))
      throw input_error("an OCDBT node needs {} more bytes, but has {}", count, rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  /// A missing root has offsets of all ones, which come out as the largest number.
  int64_t number() {
    uint64_t sum = 0;
    for (int shift = 0; shift < 70; shift += 7) {
      const auto byte = static_cast<unsigned char>(take(1).front());
      sum |= static_cast<uint64_t>(byte & 0x7fU) << shift;
      if (byte < 0x80) return static_cast<int64_t>(std::min<uint64_t>(sum, INT64_MAX));
    }
    throw input_error("an OCDBT node has a number of more than 64 bits");
  }

  std::vector<int64_t> numbers(int64_t count) {
    std::vector<int64_t> column;
    while (std::ssize(column) < count) column.push_back(number());
    return column;
  }

  /// Each shares its start with the one before. A `third` column may lie before their ends.
  std::vector<std::string> names(int64_t count, std::vector<int64_t>* third) {
    const std::vector<int64_t> shared = numbers(count - 1);
    const std::vector<int64_t> lengths = numbers(count);
    if (third != nullptr) *third = numbers(count);
    std::vector<std::string> all;
    int64_t bytes = 0;
    for (size_t i = 0; i < lengths.size(); ++i) {
      std::string name = i == 0 ? "" : start_of(all.back(), shared[i - 1]);
      name += take(lengths[i]);
      bytes += std::ssize(name);
      if (name.size() > longest_name || bytes > 2 * most_node_bytes)
        throw input_error("an OCDBT node has names of over {} bytes, or too many", longest_name);
      all.push_back(std::move(name));
    }
    return all;
  }

  static std::string start_of(const std::string& name, int64_t length) {
    if (length > std::ssize(name))
      throw input_error("an OCDBT node takes {} bytes of a name of {}", length, name.size());
    return name.substr(0, length);
  }

  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
};

class FileTable {
 public:
  FileTable(Columns& columns, std::string base) : base_(std::move(base)) {
    paths_ = columns.names(columns.number(), &base_lengths_);
  }

  [[nodiscard]] NodePlace place(int64_t file, int64_t offset, int64_t length) const {
    if (file >= std::ssize(paths_)) throw input_error("an OCDBT node names file {} of {}", file, paths_.size());
    const std::string path = base_ + paths_[file];
    if (!stays_inside(path) || path.size() > longest_name)
      throw input_error("the file name '{}' leads outside the checkpoint", printable(path));
    return {.file = path,
            .base = base_ + Columns::start_of(paths_[file], base_lengths_[file]),
            .range = {offset, checked_add(offset, length)}};
  }

 private:
  std::string base_;
  std::vector<int64_t> base_lengths_;
  std::vector<std::string> paths_;
};

std::string body_of(std::string_view bytes, std::string_view magic, std::string_view what) {
  if (!bytes.starts_with(magic) || bytes.size() < 18)
    throw input_error("expected an OCDBT {}, found bytes that start with '{}'", what, printable(bytes.substr(0, 8)));
  if (const auto length = load<uint64_t>(bytes.data() + 4); length != bytes.size())
    throw input_error("an OCDBT {} should have {} bytes, but has {}; was the file cut short?", what, length,
                      bytes.size());
  const std::string_view checked = bytes.substr(0, bytes.size() - 4);
  if (const auto crc = load<uint32_t>(bytes.data() + checked.size()); crc != crc32c_of(checked)) {
    throw Error(ErrorKind::checksum, "",
                fmt::format("an OCDBT {} should have the CRC-32C {:08x}, but has {:08x}; the file is damaged, so "
                            "restore it from another copy",
                            what, crc, crc32c_of(checked)));
  }
  Columns head(checked.substr(12));
  const int64_t version = head.number();
  const int64_t compression = head.number();
  if (version != 0 || compression > 1)
    throw input_error("an OCDBT {} has version {} and compression {}, but reshard knows version 0, plain or with zstd",
                      what, version, compression);
  return compression == 0 ? std::string(head.rest()) : unpack_zstd(head.rest(), most_node_bytes);
}

std::vector<Entry> entries_of_leaf(Columns& columns, const FileTable& files, const std::string& prefix) {
  const int64_t count = columns.number();
  const std::vector<std::string> keys = columns.names(count, nullptr);
  const std::vector<int64_t> lengths = columns.numbers(count);
  const std::vector<int64_t> kinds = columns.numbers(count);
  const std::vector<int64_t> file_numbers = columns.numbers(std::ranges::count(kinds, 1));
  const std::vector<int64_t> offsets = columns.numbers(std::ssize(file_numbers));
  std::vector<Entry> entries;
  for (size_t i = 0, outside = 0; i < keys.size(); ++i) {
    if (kinds[i] > 1) throw input_error("an OCDBT node has a value of the unknown kind {}", kinds[i]);
    if (kinds[i] == 0) {
      entries.push_back(
          {.key = prefix + keys[i], .range = {0, lengths[i]}, .bytes = std::string(columns.take(lengths[i]))});
      continue;
    }
    const NodePlace place = files.place(file_numbers[outside], offsets[outside], lengths[i]);
    entries.push_back({prefix + keys[i], place.file, place.range});
    ++outside;
  }
  return entries;
}

std::vector<NodePlace> children_of(Columns& columns, const FileTable& files, const NodePlace& parent) {
  const int64_t count = columns.number();
  std::vector<int64_t> shared;
  const std::vector<std::string> keys = columns.names(count, &shared);
  const std::vector<int64_t> file_numbers = columns.numbers(count);
  const std::vector<int64_t> offsets = columns.numbers(count);
  const std::vector<int64_t> lengths = columns.numbers(count);
  std::vector<NodePlace> children;
  for (size_t i = 0; i < keys.size(); ++i) {
    NodePlace& child = children.emplace_back(files.place(file_numbers[i], offsets[i], lengths[i]));
    child.prefix = parent.prefix + Columns::start_of(keys[i], shared[i]);
    child.height = parent.height - 1;
    if (child.prefix.size() > longest_name) throw input_error("an OCDBT node has keys of over {} bytes", longest_name);
  }
  return children;
}

}  // namespace

Root parse_manifest(std::string_view bytes) {
  const std::string body = body_of(bytes, manifest_magic, "manifest");
  Columns columns(body);
  columns.take(16);
  if (columns.number() != 0) throw input_error("is an OCDBT manifest of the numbered kind, which Orbax does not write");
  columns.numbers(2);
  columns.take(1);
  if (columns.number() == 1) columns.take(4);
  const FileTable files(columns, "");
  const int64_t versions = columns.number();
  if (versions == 0) return {};
  columns.numbers(versions);
  const auto height = static_cast<unsigned char>(columns.take(versions).back());
  const int64_t file = columns.numbers(versions).back();
  const int64_t offset = columns.numbers(versions).back();
  const int64_t length = columns.numbers(versions).back();
  const int64_t keys = columns.numbers(versions).back();
  if (keys == 0) return {};
  if (height > greatest_height) throw input_error("has an OCDBT tree that is more than {} high", greatest_height);
  Root root{files.place(file, offset, length), keys};
  root.node.height = height;
  return root;
}

Node parse_node(std::string_view bytes, const NodePlace& place) {
  const std::string body = body_of(bytes, node_magic, "node");
  Columns columns(body);
  if (const int height = static_cast<unsigned char>(columns.take(1).front()); height != place.height)
    throw input_error("expected an OCDBT node of height {}, found one of {}", place.height, height);
  const FileTable files(columns, place.base);
  if (place.height == 0) return {.entries = entries_of_leaf(columns, files, place.prefix)};
  return {.children = children_of(columns, files, place)};
}

}  // namespace reshard::ocdbt

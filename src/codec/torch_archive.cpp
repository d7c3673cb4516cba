#include "codec/torch_archive.hpp"

#include <algorithm>

#include "base/endian.hpp"
#include "base/text.hpp"
#include "codec/torch_tensors.hpp"
#include "codec/zip.hpp"

namespace reshard {
namespace {

constexpr int64_t largest_inline_storage = 16;
constexpr std::string_view zip_magic = "PK\x03\x04";

bool has_legacy_magic(std::string_view head) {
  constexpr std::string_view binary = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  return (head.starts_with('\x80') && contains(head, binary)) || head.starts_with("L119547037146038801333356L");
}

/// Files get renamed, so the prefix comes from the first member.
std::string prefix_of(const ZipReader& zip) {
  const std::string first = zip.members().empty() ? "" : zip.members().front().name;
  return first.substr(0, first.find('/') + 1);
}

void check_size(const TensorCollector::NamedStorage& storage, int64_t found_bytes) {
  if (found_bytes >= storage.size_bytes) return;
  throw input_error("storage '{}' should have {} bytes, but has {}", storage.key, storage.size_bytes, found_bytes);
}

TorchArchive read_zip_format(const Window& file, const UnwantedLists* unwanted) {
  const ZipReader zip(file);
  const std::string prefix = prefix_of(zip);
  const ZipMember* tree = zip.find(prefix + "data.pkl");
  if (tree == nullptr)
    throw input_error("is a zip archive without '{}data.pkl', so torch.save did not write it", prefix);
  if (zip.find(prefix + "constants.pkl") != nullptr) {
    throw input_error("is a TorchScript archive; save the module's state_dict() with torch.save instead");
  }
  if (const ZipMember* order = zip.find(prefix + "byteorder"); order != nullptr && zip.read(*order) != "little") {
    throw input_error("was saved on a big-endian machine; load and save it again with torch on a little-endian one");
  }
  TensorCollector tensors;
  UnpickleHooks hooks = tensors.hooks();
  hooks.unwanted = unwanted;
  Value root = unpickle(zip.read(*tree), hooks);
  for (const auto& storage : tensors.storages()) {
    const ZipMember* member = zip.find(prefix + "data/" + storage.key);
    if (member == nullptr) throw input_error("lacks storage '{}', which its pickle refers to", storage.key);
    check_size(storage, member->size);
    if (member->size <= largest_inline_storage) {
      tensors.place(storage, zip.read(*member));
    } else {
      tensors.place(storage, zip.locate(*member).record(member->crc));
    }
  }
  TorchArchive archive{std::move(root), std::move(tensors).finish()};
  archive.stored.place = file.record();
  archive.stored.saved_as = prefix.substr(0, prefix.find('/'));
  return archive;
}

/// Reads the five pickles. Their length is not recorded, so this gives up if they go on past `head`.
std::optional<TorchArchive> read_legacy_format(const Window& file, std::string_view head) {
  TensorCollector tensors;
  std::vector<Value> pickles;
  int64_t offset = 0;
  while (pickles.size() < 5) {
    auto next = unpickle_start(head.substr(offset), tensors.hooks());
    if (!next) return std::nullopt;
    pickles.push_back(std::move(next->value));
    offset += static_cast<int64_t>(next->length);
  }
  const std::vector<std::string> keys = pickles[4].as_texts();
  for (const std::string& key : keys) {
    const auto* storage = tensors.find(key);
    if (storage == nullptr) throw input_error("lists storage '{}', which its pickle does not use", key);
    const auto count = load<int64_t>(file.read(offset, 8, "a storage's size").data());
    const Window data = file.part(offset + 8, checked_multiply(count, storage->item_bytes), "a storage");
    check_size(*storage, data.length);
    if (data.length <= largest_inline_storage) {
      tensors.place(*storage, data.read_all());
    } else {
      tensors.place(*storage, data.record());
    }
    offset += 8 + data.length;
  }
  TorchArchive archive{std::move(pickles[3]), std::move(tensors).finish()};
  archive.stored.place = file.record();
  return archive;
}

TorchArchive read_legacy_format(const Window& file) {
  for (int64_t reach = 64 * kib;; reach *= 4) {
    if (auto archive = read_legacy_format(file, file.head(reach))) return std::move(*archive);
    if (reach >= std::min(file.length, gib)) {
      throw input_error("its pickles go on past byte {}; was the file cut short?", std::min(file.length, reach));
    }
  }
}

}  // namespace

void StoredViews::move_into(Catalog& run) {
  const RecordId first = run.adopt(catalog);
  std::vector<bool> has_values(catalog.records.size());
  for (View& view : views) {
    if (view.count() != 0) has_values.at(view.record) = true;
    view.record += first;
  }
  for (RecordId record = 0; record < has_values.size(); ++record) {
    if (!has_values[record]) run.set_aside.emplace(first + record, Fate::padding);
  }
  if (place.length != 0 && !catalog.records.empty())
    run.archives.push_back({place, saved_as, first, static_cast<RecordId>(run.records.size())});
  catalog = {};
}

bool looks_like_torch_archive(std::string_view head) { return head.starts_with(zip_magic) || has_legacy_magic(head); }

TorchArchive read_torch_archive(const Window& file, const UnwantedLists* unwanted) {
  const std::string head = file.head(magic_bytes);
  try {
    if (head.starts_with(zip_magic)) return read_zip_format(file, unwanted);
  } catch (const SkippedTooMuch&) {
    return read_zip_format(file, nullptr);
  }
  if (has_legacy_magic(head)) return read_legacy_format(file);
  if (head.empty()) throw input_error("expected a torch.save file, found an empty one; did the save or copy finish?");
  throw input_error("expected a torch.save file, found one that starts with '{}'", printable(head));
}

bool torch_archive_mentions(const Window& file, std::string_view word) {
  const std::string head = file.head(magic_bytes);
  if (!looks_like_torch_archive(head)) return false;
  try {
    if (has_legacy_magic(head)) return contains(pack(read_legacy_format(file).root), word);
    const ZipReader zip(file);
    const ZipMember* tree = zip.find(prefix_of(zip) + "data.pkl");
    return tree != nullptr && contains(zip.read(*tree), word);
  } catch (const Error& error) {
    if (!is_bad_input(error)) throw;
    return false;
  }
}

}  // namespace reshard

#include "formats/shared/dcp/stored_chunks.hpp"

#include <array>

#include "base/text.hpp"
#include "codec/torch_tensors.hpp"
#include "codec/zstd_stream.hpp"

namespace reshard::dcp {
namespace {

Window window_of(const Item& item, const Chunk& chunk, const Window& file) {
  return file.part(chunk.range.begin, chunk.range.size(), fmt::format("a part of '{}'", item.key));
}

/// Its records have `first_made_file` for their file, until the catalog has a maker for them.
TorchArchive read_zstd_archive(const Item& item, const Window& packed) {
  // A chunk may be a view of a storage as large as the whole tensor. Any other value may be all pickle.
  const int64_t most_bytes = checked_add(checked_multiply(count_of(item.shape), 16), 2 * gib);
  const StreamEnds ends = unpack_zstd_ends(packed, item.dtype ? 128 * kib : most_bytes, most_bytes);
  const std::array fetched{Fetched{0, ends.head}, Fetched{ends.size - std::ssize(ends.tail), ends.tail}};
  return read_torch_archive({packed.files, first_made_file, 0, ends.size, fetched});
}

}  // namespace

void unpack_when_needed(std::span<Record> records, const SourceFile& file, const Chunk& chunk, Catalog& catalog) {
  int64_t end = 0;
  for (const Record& record : records) end = std::max(end, is_made(record.file) ? record.base + record.length : 0);
  if (end == 0) return;
  const RecordId packed = catalog.add({file.base + chunk.range.begin, chunk.range.size(), file.id});
  const FileId made = catalog.add_maker(zstd_maker(packed, chunk.range.size(), end));
  for (Record& record : records) record.file = is_made(record.file) ? made : record.file;
}

TorchArchive read_archive(const Item& item, const Chunk& chunk, const Window& file) {
  const Window stored = window_of(item, chunk, file);
  try {
    return chunk.is_zstd ? read_zstd_archive(item, stored) : read_torch_archive(stored);
  } catch (const Error& error) {
    if (!error.path().empty()) throw;
    throw Error(error.kind(), "", fmt::format("at byte {}, in '{}': {}", chunk.range.begin, item.key, error.problem()));
  }
}

std::optional<StoredChunk> ChunkReader::recognise(const Item& item, const Chunk& chunk, const Window& stored) {
  std::unique_lock lock(mutex_);
  const auto found = known_.find({*item.dtype, chunk.box.shape});
  if (found == known_.end()) return std::nullopt;
  lock.unlock();
  const std::optional<Record> record = found->second.second.storage_of(stored);
  return record ? std::optional(StoredChunk{found->second.first, *record}) : std::nullopt;
}

void ChunkReader::learn(const View& view, const Record& record, const Window& stored) {
  constexpr size_t most_kinds = 4096;
  const std::pair kind(view.dtype, view.shape);
  if (const std::lock_guard lock(mutex_); known_.size() == most_kinds || known_.contains(kind)) return;
  std::optional<ArchiveTwin> twin;
  attempt([&] { twin = ArchiveTwin::of(stored, record); });
  if (const std::lock_guard lock(mutex_); twin) known_.try_emplace(kind, view, std::move(*twin));
}

StoredChunk ChunkReader::read(const Item& item, const Chunk& chunk, const Window& file) {
  const Window stored = window_of(item, chunk, file);
  if (auto twin = chunk.is_zstd ? std::nullopt : recognise(item, chunk, stored)) return std::move(*twin);
  if (only_listed_ && chunk.is_zstd && !item.shape.empty()) {
    return {View::dense(0, 0, *item.dtype, chunk.box.shape), stored.record()};
  }
  const TorchArchive archive = read_archive(item, chunk, file);
  if (is_unsupported_tensor(archive.root)) return {.unsupported = explain_unsupported_tensor(archive.root)};
  const View* view = archive.root.is_tensor() ? &archive.view(archive.root) : nullptr;
  if (view == nullptr || view->shape != chunk.box.shape || view->dtype != item.dtype) {
    throw input_error(
        "should hold the {} part of '{}' of shape {} at byte {}, but holds {}; is it from another save?",
        name_of(*item.dtype), item.key, to_string(chunk.box.shape), chunk.range.begin,
        view == nullptr ? describe(archive.root) : fmt::format("{} {}", name_of(view->dtype), to_string(view->shape)));
  }
  const Catalog& catalog = archive.stored.catalog;
  if (!chunk.is_zstd && catalog.records.size() == 1) learn(*view, catalog.records.front(), stored);
  return {*view, catalog.records[view->record], std::string(catalog.bytes_of(view->record).value_or(""))};
}

bool ChunkExamples::asks_for(const Item& item, const Chunk& chunk) {
  return examples_.try_emplace(kind_of(item, chunk)).second;
}

void ChunkExamples::learn(const Item& item, const Chunk& chunk, const SourceFile& file, const StoredChunk& stored) {
  if (chunk.is_zstd || !stored.unsupported.empty() || stored.record.file != file.id) return;
  const Record record{stored.record.base - file.base - chunk.range.begin, stored.record.length};
  examples_[kind_of(item, chunk)] = {stored.view, record};
}

std::optional<StoredChunk> ChunkExamples::place(const Item& item, const Chunk& chunk, const SourceFile& file) const {
  const auto example = examples_.find(kind_of(item, chunk));
  if (chunk.is_zstd || chunk.range.end > file.size || example == examples_.end() || !example->second)
    return std::nullopt;
  const Record& record = example->second->record;
  return StoredChunk{example->second->view, {file.base + chunk.range.begin + record.base, record.length, file.id}};
}

}  // namespace reshard::dcp

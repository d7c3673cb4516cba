#include "formats/shared/dcp/saved_tree.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/text.hpp"
#include "codec/archive_twins.hpp"
#include "codec/torch_tensors.hpp"
#include "codec/zstd_stream.hpp"
#include "formats/shared/dcp/flattening.hpp"
#include "formats/shared/dcp/folders.hpp"
#include "model/value_walk.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/replicas.hpp"
#include "storage/path.hpp"

namespace reshard::dcp {
namespace {

/// A tensor chunk without its pickle, since there can be millions.
struct StoredChunk {
  View view;
  Record record;
  std::string memory;
  std::string unsupported;  ///< What it is, if it is no plain tensor.
  auto fields() { return std::tie(view, record, memory, unsupported); }
};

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

/// Gives the records of a compressed chunk their maker.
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

/// The first chunk of each dtype and shape that has been parsed. All threads share it.
class KnownChunks {
 public:
  std::optional<StoredChunk> recognise(const Item& item, const Chunk& chunk, const Window& stored) {
    std::unique_lock lock(mutex_);
    const auto found = known_.find({*item.dtype, chunk.box.shape});
    if (found == known_.end()) return std::nullopt;
    lock.unlock();
    const std::optional<Record> record = found->second.second.storage_of(stored);
    return record ? std::optional(StoredChunk{found->second.first, *record}) : std::nullopt;
  }

  void learn(const View& view, const Record& record, const Window& stored) {
    constexpr size_t most_kinds = 4096;
    const std::pair kind(view.dtype, view.shape);
    if (const std::lock_guard lock(mutex_); known_.size() == most_kinds || known_.contains(kind)) return;
    std::optional<ArchiveTwin> twin;
    attempt([&] { twin = ArchiveTwin::of(stored, record); });
    if (const std::lock_guard lock(mutex_); twin) known_.try_emplace(kind, view, std::move(*twin));
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<DType, Dims>, std::pair<View, ArchiveTwin>> known_;
};

StoredChunk read_tensor_chunk(const Item& item, const Chunk& chunk, const Window& file, bool only_listed,
                              KnownChunks& known) {
  const Window stored = window_of(item, chunk, file);
  if (auto twin = chunk.is_zstd ? std::nullopt : known.recognise(item, chunk, stored)) return std::move(*twin);
  if (only_listed && chunk.is_zstd && !item.shape.empty()) {
    return {View::dense(0, 0, *item.dtype, chunk.box.shape), stored.record()};
  }
  const TorchArchive archive = read_archive(item, chunk, file);
  if (is_unsupported_tensor(archive.root)) return {.unsupported = explain_unsupported_tensor(archive.root)};
  const View* view = archive.root.is_tensor() ? &archive.view(archive.root) : nullptr;
  if (view == nullptr || view->shape != chunk.box.shape || view->dtype != item.dtype) {
    throw input_error(
        "should hold a {} part of '{}' of shape {} at byte {}, but holds {}; is it from another save?",
        name_of(*item.dtype), item.key, to_string(chunk.box.shape), chunk.range.begin,
        view == nullptr ? describe(archive.root) : fmt::format("{} {}", name_of(view->dtype), to_string(view->shape)));
  }
  const Catalog& catalog = archive.stored.catalog;
  if (!chunk.is_zstd && catalog.records.size() == 1) known.learn(*view, catalog.records.front(), stored);
  return {*view, catalog.records[view->record], std::string(catalog.bytes_of(view->record).value_or(""))};
}

/// The metadata has no checksums of the data files. But each parameter's step is in one of them, so the files can
/// betray each other.
void check_steps(const std::map<const SourceFile*, std::vector<double>>& steps_by_file, Notes& notes) {
  constexpr size_t least_evidence = 3;
  std::map<double, std::pair<size_t, const SourceFile*>> steps;
  bool each_file_has_one = true;
  for (const auto& [file, found] : steps_by_file) {
    for (const double step : found) {
      auto& [count, first] = steps[step];
      ++count;
      if (first == nullptr || file->id < first->id) first = file;
      each_file_has_one = each_file_has_one && step == found.front() && found.size() >= least_evidence;
    }
  }
  if (steps.size() < 2) return;
  const auto [rare, common] =
      std::ranges::minmax_element(steps, {}, [](const auto& step) { return step.second.first; });
  if (each_file_has_one) {
    throw file_error(rare->second.second->path,
                     "holds optimizer state of step {}, but {} holds that of step {}; is it from another save?",
                     rare->first, common->second.second->name, common->first);
  }
  notes.remark("the parameters have taken from {} to {} optimizer steps", steps.begin()->first, steps.rbegin()->first);
}

std::optional<int64_t> rank_of_data_file(const std::string& name) {
  const std::string base = base_name(name);
  return RankedName{"__", ""}.rank_in(base.substr(0, base.rfind('_')));
}

}  // namespace

template <class Read, class Take>
void SavedTree::for_each_chunk(const std::function<bool(const Item&)>& is_wanted, const Read& read, const Take& take) {
  std::map<const SourceFile*, std::vector<Wanted>> by_file;
  SourceFiles files;
  for (const Item& item : metadata_.items) {
    if (!is_wanted(item)) continue;
    for (const Chunk& chunk : item.chunks) {
      std::vector<Wanted>& of_file = by_file[data_files_[chunk.file]];
      if (of_file.empty()) files.push_back(data_files_[chunk.file]);
      of_file.push_back({&item, &chunk});
    }
  }
  std::ranges::stable_sort(files, natural_less, &SourceFile::name);
  std::vector<Wanted> wanted;
  std::vector<SourceRange> ranges;
  const auto scan = [&] {
    auto results = source_.scan_ranges(
        ranges, [&](size_t i, const Window& file) { return read(*wanted[i].item, *wanted[i].chunk, file); });
    for (size_t i = 0; i < wanted.size(); ++i) take(*wanted[i].item, *wanted[i].chunk, std::move(results[i]));
    wanted.clear();
    ranges.clear();
  };
  // A turn has enough to keep many ranks busy, and the summaries of all turns would take more room than their tensors.
  const size_t most_in_turn = std::max<size_t>(64 * kib, 1024 * source_.ranks());
  for (const SourceFile* file : files) {
    for (const Wanted& one : std::exchange(by_file.at(file), {})) {
      wanted.push_back(one);
      ranges.push_back({file, one.chunk->range});
      if (wanted.size() == most_in_turn) scan();
    }
  }
  scan();
}

SavedTree::SavedTree(Source& source, std::string folder, bool guess_paths, Notes& notes)
    : tree{Value::dict()}, source_(source), folder_(std::move(folder)) {
  read_metadata(notes);
  find_data_files();
  if (guess_paths) guess_missing_paths(metadata_.items);

  std::unordered_map<const Item*, Value> values;
  const auto take = [&](const Item& item, const Chunk& chunk, TorchArchive archive) {
    unpack_when_needed(archive.stored.catalog.records, *data_files_[chunk.file], chunk, source.catalog());
    const TensorTree inner = tree_of(std::move(archive), source.catalog());
    values[&item] = rewrite(inner.root, [&](const Value& part) {
      return part.is_tensor() ? std::optional(tree.add(inner.tensors.at(part.as_tensor()))) : std::nullopt;
    });
  };
  for_each_chunk([](const Item& item) { return !item.dtype; }, read_archive, take);

  for (Item& item : metadata_.items) {
    if (item.path.empty()) item.path = {item.key};
    if (item.dtype) tensor_of_[&item] = tree.tensors.size();
    const Value value =
        item.dtype ? tree.add({.name = item.key, .dtype = *item.dtype, .shape = item.shape}) : values.at(&item);
    if (would_be_flattened(value)) whole_items.push_back(Value::list(item.path));
    insert_at(tree.root, item.path, value, metadata_.items.size() + 65536);
  }
}

void SavedTree::read_metadata(Notes& notes) {
  const auto parse = [](const SourceFile& /*file*/, const Window& bytes) { return parse_metadata(bytes.read_all()); };
  const std::string name = join_path(folder_, metadata_name);
  if (const SourceFile* file = source_.find(name)) {
    metadata_ = source_.scan_one(*file, parse);
    return;
  }
  const RankedName of_rank{join_path(folder_, "__"), std::string(metadata_name)};
  if (files_named(source_, of_rank).empty()) {
    throw input_error("has .distcp files but no '{}'; the save did not finish, or a copy left that hidden file out",
                      name);
  }
  int64_t world = 0;
  for (const SourceFile* file : source_.files(folder_)) {
    world = std::max(world, of_rank.rank_in(file->name).value_or(rank_of_data_file(file->name).value_or(-1)) + 1);
  }
  const SourceFiles files = files_of_all_ranks(source_, of_rank, world);
  std::vector<Metadata> all = source_.scan(files, parse);
  for (size_t i = 0; i < files.size(); ++i) blame(files[i]->path, [&] { merge_into(metadata_, std::move(all[i])); });
  if (files.size() > 1)
    notes.remark("each rank saved its own metadata; values other than tensors are the first rank's");
}

void SavedTree::find_data_files() {
  std::unordered_multimap<std::string, const SourceFile*> present;
  for (const SourceFile* file : source_.files(folder_)) {
    present.emplace(file->name, file);
    // A rank with nothing to save still leaves a file.
    if (file->size != 0 || !file->name.ends_with(".distcp")) continue;
    source_.use(*file);
    shards = std::max(shards, static_cast<int>(rank_of_data_file(file->name).value_or(0)) + 1);
  }
  for (const std::string& relative : metadata_.files) {
    if (!stays_inside(relative))
      throw input_error("its metadata names the file '{}', which is not inside its folder", relative);
    const std::string name = join_path(folder_, relative);
    const SourceFile* file = present.contains(name) ? present.find(name)->second : source_.find(name);
    if (file == nullptr) {
      throw input_error(
          "lacks '{}', which its metadata lists; name the folders of all nodes if it is spread over several", name);
    }
    if (present.count(name) > 1)
      throw file_error(file->path, "has a namesake in another folder of the source; name one checkpoint");
    source_.use(*file);
    data_files_.push_back(file);
    shards = std::max(shards, static_cast<int>(rank_of_data_file(name).value_or(0)) + 1);
  }
}

std::string SavedTree::locate_tensors(const TreePlaces& places, const ReadOptions& options, Notes& notes) {
  const auto lies_in = [](const TreePath& path, const std::optional<TreePath>& place) {
    return place && std::ranges::mismatch(*place, path).in1 == place->end();
  };
  std::string unsupported;
  const auto is_wanted = [&](const Item& item) {
    return item.dtype &&
           !(lies_in(item.path, places.optimizer) && (options.parts == Parts::model || !unsupported.empty()));
  };
  for (const TreePath& path : metadata_.without_data) {
    const bool is_of_model = lies_in(path, places.model) && path.size() == places.model->size() + 1;
    if (is_of_model || (lies_in(path, places.optimizer) && options.parts != Parts::model))
      throw input_error("lists '{}' in its metadata, but no rank has saved it, so the checkpoint is not whole",
                        to_string(path));
    notes.dropped("'{}', which the metadata lists, but which no rank has saved", to_string(path));
  }
  KnownChunks known;
  const auto read = [&](const Item& item, const Chunk& chunk, const Window& file) {
    return read_tensor_chunk(item, chunk, file, options.only_listed, known);
  };
  Catalog& catalog = source_.catalog();
  std::map<const SourceFile*, std::vector<double>> steps_by_file;
  for_each_chunk(is_wanted, read, [&](const Item& item, const Chunk& chunk, StoredChunk stored) {
    if (!stored.unsupported.empty()) {
      const std::string why = fmt::format("'{}' is {}", item.key, stored.unsupported);
      if (!lies_in(item.path, places.optimizer)) throw input_error("{}", why);
      if (unsupported.empty()) unsupported = why;
      return;
    }
    unpack_when_needed({&stored.record, 1}, *data_files_[chunk.file], chunk, catalog);
    stored.view.record =
        stored.record.file == memory_file ? catalog.add_bytes(stored.memory) : catalog.add(stored.record);
    Tensor& tensor = tree.tensors[tensor_of_.at(&item)];
    tensor.pieces.reserve(item.chunks.size());
    tensor.add(stored.view, chunk.box.origin);
    if (!item.shape.empty() || !item.key.ends_with(".step") || !contains(item.key, ".state.")) return;
    if (const auto step = Tensor::of("", stored.view).number(catalog); step >= 0)
      steps_by_file[data_files_[chunk.file]].push_back(*step);
  });
  check_steps(steps_by_file, notes);
  for (const Item& item : metadata_.items) {
    if (is_wanted(item)) finish_with_replicas(tree.tensors[tensor_of_.at(&item)], catalog);
  }
  metadata_ = {};
  return unsupported;
}

}  // namespace reshard::dcp

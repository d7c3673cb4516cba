#include "formats/shared/dcp/saved_tree.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/text.hpp"
#include "codec/torch_tensors.hpp"
#include "family/ties.hpp"
#include "formats/shared/dcp/flattening.hpp"
#include "formats/shared/dcp/folders.hpp"
#include "formats/shared/dcp/stored_chunks.hpp"
#include "model/value_walk.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/replicas.hpp"
#include "storage/path.hpp"

namespace reshard::dcp {
namespace {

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
void SavedTree::for_each_chunk(const ChunkTest& is_wanted, const Read& read, const Take& take) {
  std::map<const SourceFile*, std::vector<Wanted>> by_file;
  SourceFiles files;
  for (const Item& item : metadata_.items) {
    for (const Chunk& chunk : item.chunks) {
      if (!is_wanted(item, chunk)) continue;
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

template <class Take>
void SavedTree::for_each_tensor_chunk(const ReadOptions& options, const std::function<bool(const Item&)>& is_wanted,
                                      const Take& take) {
  ChunkReader reader(options.only_listed);
  const auto read = std::bind_front(&ChunkReader::read, &reader);
  if (!options.spares_checksums)
    return for_each_chunk([&](const Item& item, const Chunk& /*chunk*/) { return is_wanted(item); }, read, take);

  // A file's last chunk shows whether it was written to its end. Ties are proved by checksums.
  std::vector<int64_t> ends(data_files_.size());
  std::unordered_set<const Item*> ties;
  for (const Item& item : metadata_.items) {
    for (const Chunk& chunk : item.chunks) ends[chunk.file] = std::max(ends[chunk.file], chunk.range.end);
    if (!options.only_listed && item.shape.size() == 2 && family::may_be_in_tie(item.key)) ties.insert(&item);
  }
  ChunkExamples examples;
  std::unordered_set<const Chunk*> seen;
  const auto is_telling = [&](const Item& item, const Chunk& chunk) {
    return is_wanted(item) && (examples.asks_for(item, chunk) || item.shape.empty() || ties.contains(&item) ||
                               chunk.range.end == ends[chunk.file]);
  };
  for_each_chunk(is_telling, read, [&](const Item& item, const Chunk& chunk, StoredChunk stored) {
    seen.insert(&chunk);
    examples.learn(item, chunk, *data_files_[chunk.file], stored);
    take(item, chunk, std::move(stored));
  });
  const auto has_no_example = [&](const Item& item, const Chunk& chunk) {
    if (seen.contains(&chunk) || !is_wanted(item)) return false;
    std::optional<StoredChunk> placed = examples.place(item, chunk, *data_files_[chunk.file]);
    if (!placed) return true;
    source_.catalog().has_unseen_records = true;
    take(item, chunk, std::move(*placed));
    return false;
  };
  for_each_chunk(has_no_example, read, take);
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
  for_each_chunk([](const Item& item, const Chunk& /*chunk*/) { return !item.dtype; }, read_archive, take);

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
      throw file_error(file->path, "has the same name as a file in another folder of the source; name one checkpoint");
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
  Catalog& catalog = source_.catalog();
  std::map<const SourceFile*, std::vector<double>> steps_by_file;
  for_each_tensor_chunk(options, is_wanted, [&](const Item& item, const Chunk& chunk, StoredChunk stored) {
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

#include "pipeline/ledger.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "codec/torch_archive.hpp"
#include "pytorch/weight_files.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

/// Equal for records that are known to hold the same bytes.
uint64_t content_of_record(RecordId id, const Catalog& catalog) {
  if (const auto bytes = catalog.bytes_of(id)) return hash_of(*bytes);
  const Record& record = catalog.records[id];
  return hash_of(record.length, record.crc != 0 ? record.crc : hash_of(record.base, record.file));
}

class RecordAccount {
 public:
  RecordAccount(const Checkpoint& checkpoint, Source& source, RecordId first)
      : source_(source), catalog_(source.catalog()), first_(first), fates_(catalog_.records.size() - first) {
    for (const SourceFile* file : source.used()) files_[{file->id, file->base}] = file;
    checkpoint.for_each_tensor([&](const Tensor& tensor) {
      for (const Piece& piece : tensor.pieces) give(piece.record, Fate::used);
    });
    checkpoint.for_each_tensor([&](const Tensor& tensor) {
      for (const Piece& piece : tensor.replicas) give(piece.record, Fate::replica);
    });
  }

  void add_to(Ledger& ledger, bool wants_all) {
    const std::set<const StoredArchive*> repeats = archives_read_again();
    for (RecordId id = first_; id < first_ + fates_.size(); ++id) {
      const Record& record = catalog_.records[id];
      const StoredArchive* archive = catalog_.archive_of(id);
      const bool is_our_own = archive == nullptr && record.file >= first_made_file;
      if (is_our_own || record.length == 0 || (archive != nullptr && repeats.contains(archive))) continue;
      std::optional<Fate> fate = fates_[id - first_];
      if (!fate) {
        const uint64_t content = content_of_record(id, catalog_);
        if (is_in_checkpoint(content)) {
          fate = Fate::replica;
        } else if (const auto said = catalog_.set_aside.find(id); said != catalog_.set_aside.end()) {
          fate = said->second;
        } else if (wants_all) {
          refuse(id);
        }
        const SourceFile* file = file_with(archive != nullptr ? archive->place : record);
        if (fate && file != nullptr && (record.crc != 0 || record.file == memory_file))
          ledger.set_aside[file->name] = hash_of(static_cast<int64_t>(content), ledger.set_aside[file->name]);
      }
      Ledger::Total& total = fate ? ledger.records.at(static_cast<size_t>(*fate)) : ledger.unasked_records;
      total = {total.count + 1, total.bytes + record.length};
    }
  }

 private:
  void give(RecordId id, Fate fate) {
    if (id < first_ || fates_[id - first_]) return;
    fates_[id - first_] = fate;
    if (const FileId file = catalog_.records[id].file; is_made(file)) {
      for (const RecordId input : catalog_.maker_of(file).inputs()) give(input, fate);
    }
  }

  /// A reader may look at a file before it reads it with all the others.
  [[nodiscard]] std::set<const StoredArchive*> archives_read_again() const {
    std::set<const StoredArchive*> repeats;
    std::map<std::pair<FileId, int64_t>, const StoredArchive*> last;
    for (const StoredArchive& archive : catalog_.archives) {
      if (archive.first < first_ || is_made(archive.place.file)) continue;
      if (const StoredArchive* earlier = std::exchange(last[{archive.place.file, archive.place.base}], &archive))
        repeats.insert(earlier);
    }
    return repeats;
  }

  bool is_in_checkpoint(uint64_t content) {
    if (contents_.empty()) {
      for (RecordId id = first_; id < first_ + fates_.size(); ++id) {
        if (fates_[id - first_]) contents_.insert(content_of_record(id, catalog_));
      }
    }
    return contents_.contains(content);
  }

  [[nodiscard]] const SourceFile* file_with(const Record& place) const {
    const auto after = files_.upper_bound({place.file, place.base});
    return after == files_.begin() || std::prev(after)->first.first != place.file ? nullptr : std::prev(after)->second;
  }

  /// Its file is parsed again for the name, since it would cost much to keep those of all records.
  [[noreturn]] void refuse(RecordId id) {
    const Record record = catalog_.records[id];
    const StoredArchive* archive = catalog_.archive_of(id);
    const SourceFile* file = file_with(archive != nullptr ? archive->place : record);
    std::string what = "a tensor of " + format_size(record.length);
    if (file != nullptr && archive != nullptr) {
      what = source_.scan_one(*file, [&](const SourceFile&, const Window& bytes) {
        const TorchArchive again =
            read_torch_archive(bytes.part(archive->place.base - file->base, archive->place.length, "an archive"));
        for (const auto& [view, path] : paths_of_tensors(again.root)) {
          if (again.stored.views[view].record == id - archive->first) return fmt::format("the tensor '{}'", path);
        }
        return what;
      });
    }
    throw file_error(file == nullptr ? "" : file->path,
                     "holds {}, which is unsupported: reshard does not know it, and it is not a copy of anything that "
                     "it reads; --only model reads the weights without it",
                     what);
  }

  Source& source_;
  const Catalog& catalog_;
  RecordId first_;
  std::vector<std::optional<Fate>> fates_;
  std::map<std::pair<FileId, int64_t>, const SourceFile*> files_;
  std::unordered_set<uint64_t> contents_;
};

/// Such files lie beside most checkpoints, and no job needs them to go on.
bool is_known_to_be_no_state(const std::string& name) {
  constexpr const char* papers =
      "@(README*|LICENSE*|NOTICE*|*.@(md|pdf|png|jpg|log|out|err)|.git*|.cache|zero_to_@(fp32|torch).py)";
  constexpr const char* logs = "@(log?(s)|wandb|runs|tensorboard|events.out.*)";
  return matches_glob(papers, name) || matches_glob(logs, name) || matches_glob(weight_files_glob, name) ||
         name == "latest" || is_known_as(&Trainer::link_pointers, name) || is_known_as(&Trainer::text_pointers, name);
}

void account_for_files(Checkpoint& checkpoint, Source& source, Parts parts, Ledger& ledger) {
  std::set<std::string> entered{""};
  for (const SourceFile* file : source.used()) {
    Ledger::Total& total = checkpoint.side_file(file->name) != nullptr ? ledger.carried_files : ledger.read_files;
    total = {total.count + 1, total.bytes + file->size};
    for (std::string folder = parent_of(file->name); source.is_folder() && entered.insert(folder).second;)
      folder = parent_of(folder);
  }
  std::vector<std::string> harmless;
  std::vector<std::string> unknown;
  for (const std::string& folder : entered) {
    for (const SourceFile* file : source.files(folder)) {
      if (source.is_used(*file) || !source.can_read(file->path) || file->name.ends_with(manifest_name)) continue;
      // A reader passes over the files of parts that were not asked for.
      if (parts != Parts::all &&
          (parts == Parts::optimizer || matches_glob("*.@(pt|pth|bin|ckpt|safetensors|distcp)", file->name)))
        continue;
      (is_known_to_be_no_state(base_name(file->name)) ? harmless : unknown).push_back(file->name);
      ledger.dropped_files = {ledger.dropped_files.count + 1, ledger.dropped_files.bytes + file->size};
    }
    for (const std::string& inner : parts == Parts::all ? source.folders(folder) : std::vector<std::string>()) {
      const bool is_harmless = is_known_to_be_no_state(base_name(inner)) || step_in_name(base_name(inner));
      if (!entered.contains(inner)) (is_harmless ? harmless : unknown).push_back(inner + "/");
    }
  }
  constexpr size_t most_named = 12;
  if (!harmless.empty())
    checkpoint.notes.remark("left behind, since no job needs such files to resume: {}",
                            list_some(harmless, most_named));
  if (!unknown.empty())
    checkpoint.notes.dropped("not read, since reshard does not know such files as a part of the checkpoint: {}",
                             list_some(unknown, most_named));
  ledger.dropped_names = std::move(unknown);
  ledger.dropped_names.insert(ledger.dropped_names.end(), harmless.begin(), harmless.end());
}

}  // namespace

Ledger account_for(Checkpoint& checkpoint, Source& source, RecordId first, Parts parts) {
  Ledger ledger;
  RecordAccount(checkpoint, source, first)
      .add_to(ledger, parts == Parts::all && checkpoint.main().optimizer().unsupported.empty());
  account_for_files(checkpoint, source, parts, ledger);
  return ledger;
}

Value to_value(const Ledger& ledger) {
  const auto json = [](const Ledger::Total& total) {
    return Value::dict({{"count", total.count}, {"bytes", total.bytes}});
  };
  return Value::dict({{"records", Value::dict({{"used", json(ledger.of(Fate::used))},
                                               {"replica", json(ledger.of(Fate::replica))},
                                               {"working_copy", json(ledger.of(Fate::working_copy))},
                                               {"padding", json(ledger.of(Fate::padding))},
                                               {"dropped", json(ledger.of(Fate::dropped))},
                                               {"not_asked_for", json(ledger.unasked_records)}})},
                      {"files", Value::dict({{"read", json(ledger.read_files)},
                                             {"carried", json(ledger.carried_files)},
                                             {"dropped", json(ledger.dropped_files)}})},
                      {"left_behind", Value::list_of(ledger.dropped_names)}});
}

}  // namespace reshard

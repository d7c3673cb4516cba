#include "pipeline/evidence.hpp"

#include <algorithm>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "pytorch/rank_files.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

/// A bare number, or one after a word such as `ckpt`, may as well count nodes.
std::optional<int64_t> step_by_word(const std::string& name) {
  Trainer::Names words = of_all_trainers(&Trainer::step_words);
  if (name.starts_with("checkpoint-")) words.push_back("checkpoint");
  for (const char* word : words) {
    if (const std::optional<Range> digits = number_after(name, word))
      return parse_count(name.substr(digits->begin, digits->size()));
  }
  return std::nullopt;
}

std::string stem_of(const SourceFile& file) {
  const std::string name = base_name(file.name);
  return name.substr(0, name.rfind('.'));
}

using Archives = std::vector<std::pair<const SourceFile*, const StoredArchive*>>;

/// `torch.save` names the folder inside the zip after the file. Only a number in which the files differ is a rank.
void check_inner_names(const Archives& archives) {
  std::map<std::string, std::vector<Dims>> siblings;
  for (const auto& [file, archive] : archives) {
    auto [text, numbers] = take_numbers(stem_of(*file));
    siblings[text].push_back(std::move(numbers));
  }
  for (const auto& [file, archive] : archives) {
    const auto [text, numbers] = take_numbers(stem_of(*file));
    const auto [inner_text, inner_numbers] = take_numbers(archive->saved_as);
    for (size_t i = 0;
         text == inner_text && !text.starts_with("layer_") && i < std::min(numbers.size(), inner_numbers.size()); ++i) {
      const auto differs_there = [&, &own = numbers](const Dims& other) {
        return i < other.size() && other[i] != own[i];
      };
      if (numbers[i] != inner_numbers[i] && std::ranges::any_of(siblings.at(text), differs_there))
        throw file_error(
            file->path,
            "was saved as '{}', so it is another rank's file; give the files the names that they were saved under",
            archive->saved_as);
    }
  }
}

/// Our own files record no name. But the manifest has their CRCs, and those follow from the CRCs of their tensors and
/// the few bytes between them.
void check_listed_names(const Archives& archives, Source& source) {
  std::map<const SourceFile*, const StoredArchive*> archive_of;
  SourceFiles files;
  for (const auto& [file, archive] : archives) {
    if (source.wrote(*file) && archive_of.emplace(file, archive).second) files.push_back(file);
  }
  if (files.size() < 2) return;
  const std::vector<uint32_t> crcs = source.scan(files, [&](const SourceFile& file, const Window& bytes) {
    uint32_t crc = 0;
    int64_t at = 0;
    const auto add_gap = [&](int64_t end) {
      if (end >= at && end - at <= 16 * mib)
        crc ^= crc32_share(crc32_of(bytes.read(at, end - at, "a header")), file.size - end);
    };
    for (RecordId id = archive_of.at(&file)->first; id < archive_of.at(&file)->end; ++id) {
      const Record& record = source.catalog().records[id];
      if (record.file != file.id) continue;
      add_gap(record.base - file.base);
      at = record.base - file.base + record.length;
      crc ^= crc32_share(record.crc, std::max<int64_t>(file.size - at, 0));
    }
    add_gap(file.size);
    return crc;
  });
  const Manifest& manifest = source.manifest().value();
  for (size_t i = 0; i < files.size(); ++i) {
    if (manifest.find(files[i]->name)->crc == crcs[i]) continue;
    if (const auto other = std::ranges::find(manifest.files, crcs[i], &Manifest::File::crc);
        other != manifest.files.end())
      throw file_error(files[i]->path,
                       "is the file that {} lists as '{}'; give the files the names that they were written under",
                       manifest_name, other->name);
  }
}

}  // namespace

void check_one_step(const std::vector<std::string>& paths) {
  std::map<int64_t, std::string> by_step;
  for (const std::string& given : paths) {
    const std::string path = without_trailing_slashes(given);
    std::optional<int64_t> step = step_by_word(base_name(path));
    if (!step) step = step_by_word(base_name(parent_of(path)));
    if (step) by_step.emplace(*step, path);
  }
  if (by_step.size() > 1)
    throw file_error(by_step.rbegin()->second,
                     "is named as step {}, but {} as step {}; several sources must be the parts of one checkpoint, so "
                     "use 'reshard batch' to convert many steps",
                     by_step.rbegin()->first, by_step.begin()->second, by_step.begin()->first);
}

void check_namesakes(Source& source) {
  static constexpr int64_t end_bytes = 64 * kib;
  for (const SourceFile* file : source.roots().size() > 1 ? source.files() : SourceFiles()) {
    const SourceFile* first = source.find(file->name);
    if (source.is_used(*file) || !source.is_used(*first) || is_side_file(file->name) ||
        !matches_glob("*.@(pt|pth|bin|ckpt|safetensors|h5)", file->name))
      continue;
    const auto hashes = source.probe({first, file}, [](const SourceFile&, const Window& bytes) {
      const int64_t count = std::min(end_bytes, bytes.length);
      return hash_of(bytes.head(count), hash_of(bytes.read(bytes.length - count, count, "its end"), bytes.length));
    });
    if (hashes[0] != hashes[1])
      throw file_error(file->path, "differs from {}, so the two are of different checkpoints; name one", first->path);
  }
}

void check_rank_names(Source& source, RecordId first) {
  std::map<std::pair<FileId, int64_t>, const SourceFile*> files;
  for (const SourceFile* file : source.used()) files[{file->id, file->base}] = file;
  Archives archives;
  for (const StoredArchive& archive : source.catalog().archives) {
    const auto file = files.find({archive.place.file, archive.place.base});
    if (archive.first >= first && file != files.end() && file->second->size == archive.place.length)
      archives.emplace_back(file->second, &archive);
  }
  check_inner_names(archives);
  check_listed_names(archives, source);
}

}  // namespace reshard

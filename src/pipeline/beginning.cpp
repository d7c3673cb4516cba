#include "pipeline/beginning.hpp"

#include <algorithm>

#include "base/checksums.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "codec/json.hpp"
#include "run/journal.hpp"
#include "run/small_objects.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

std::string hash_text(const Value& facts) {
  return fmt::format("{:016x}", hash_of(to_json(facts, JsonStyle::compact)));
}

/// Without checksums two steps of a run can have one fingerprint, so the versions of the files count as well.
Beginning fresh_beginning(const Site& site, const std::vector<bool>& chosen, const Staging& staging) {
  const Conversion& conversion = site.conversion;
  const Manifest& manifest = conversion.manifest;
  Value source = Value::list({manifest.fingerprint, site.workspace.inputs.catalog.records.size()});
  for (const SourceFile* file : conversion.source_files()) source.push_back(Value::list({file->name, file->version}));
  Beginning start{staging.folder(), staging.journal_folder()};
  Value layout = Value::list({RESHARD_VERSION, site.is_sequential});
  for (size_t file = 0; file < chosen.size(); ++file) {
    if (!chosen[file]) continue;
    start.numbers.push_back(file);
    start.head.files.push_back({manifest.files[file].name, manifest.files[file].size});
    layout.push_back(Value::list({file, manifest.files[file].name, manifest.files[file].size}));
  }
  start.head.source = hash_text(source);
  start.head.options = hash_text(Value::list({manifest.format, manifest.shards, manifest.options}));
  start.head.layout = hash_text(layout);
  start.head.mark = random_token();
  return start;
}

/// Empty if the earlier run is the same conversion.
std::string difference_between(const JournalHead& earlier, const JournalHead& head) {
  if (earlier.options != head.options) return "had other options";
  if (earlier.source != head.source) return "read another source, or this one before it was changed";
  const bool same_files =
      earlier.layout == head.layout &&
      std::ranges::equal(earlier.files, head.files, {}, &JournalHead::File::name, &JournalHead::File::name);
  return same_files ? "" : "laid its files out differently";
}

struct Decision {
  Beginning start;
  std::string why_afresh;

  auto fields() { return std::tie(start, why_afresh); }
};

Decision decide(const Site& site, const std::vector<bool>& chosen, Staging& staging) {
  Decision decision{fresh_beginning(site, chosen, staging)};
  Beginning& start = decision.start;
  const Inputs& inputs = site.workspace.inputs;
  const std::optional<JournalHead> earlier = read_journal_head(site.storage, start.journal_folder);
  start.follows_another = earlier.has_value();
  if (earlier && earlier->is_ready) {
    decision.why_afresh = difference_between(*earlier, start.head);
    if (decision.why_afresh.empty()) {
      std::vector<int64_t> sizes = site.conversion.file_sizes();
      Progress progress =
          read_journal(site.storage, start.journal_folder, earlier->mark, sizes, inputs.catalog, inputs.threads);
      std::vector<bool> is_begun;
      for (const size_t file : start.numbers) is_begun.push_back(progress.find(file) != nullptr);
      if (staging.can_resume(*earlier, is_begun)) {
        start.head = *earlier;
        start.earlier = std::move(progress);
        return decision;
      }
      decision.why_afresh = "has lost some of its files";
    }
  }
  if (earlier || site.storage.traits(start.folder).can_amend) staging.discard();
  start.folder = staging.folder();
  start.journal_folder = staging.journal_folder();
  if (site.storage.traits(start.folder).has_links &&
      !site.conversion.modes.empty()) {  // A private file is not to be seen while it grows.
    site.storage.make_folder(start.folder);
    attempt([&] { site.storage.disk().set_mode(parent_of(start.folder), 0700); });
  }
  if (!site.storage.traits(start.folder).can_amend) write_journal_head(site.storage, start.journal_folder, start.head);
  return decision;
}

/// Returns the id of an upload.
std::string make_file(const Site& site, const Beginning& start, const JournalHead::File& file, bool is_small) {
  const std::string path = join_path(start.folder, file.name);
  if (!site.storage.traits(path).can_amend)
    return start.head.is_ready || is_small ? file.upload : site.storage.uploads().begin_upload(path, start.head.mark);
  if (start.head.is_ready) {
    if (const auto entry = site.storage.look_up(path); entry && entry->size == file.size) return "";
    site.storage.remove(path);
  }
  site.storage.make_folder(parent_of(path));
  if (site.is_sequential && file.size != 0) return "";
  const std::unique_ptr<File> created = site.storage.disk().create(path, file.size);
  if (file.size == 0 && site.destination.durability == Durability::synced) created->sync();
  created->close();
  return "";
}

void make_files(const Site& site, Beginning& start) {
  const std::vector<int>& ranks = site.ranks();
  const auto share_of = [&](size_t member) {
    return chunk_of(std::ssize(start.head.files), std::ssize(ranks), static_cast<int64_t>(member));
  };
  const Range mine = share_of(std::ranges::find(ranks, site.group.rank()) - ranks.begin());
  std::vector<bool> is_small = choose_small_objects(start.head.files, site.workspace.bytes_to_hold());
  // A run that resumes has to make a small object again, so only those are small that are copied as they are.
  for (size_t i = 0; i < is_small.size(); ++i)
    is_small[i] = is_small[i] && (site.conversion.is_copy() || site.conversion.layout.files[start.numbers[i]].is_side);
  std::vector<std::string> ids(mine.size());
  parallel_for(ids.size(), site.workspace.inputs.threads, [&](size_t i, int /*thread*/) {
    site.workspace.inputs.check_for_stop();
    ids[i] = make_file(site, start, start.head.files[mine.begin + i], is_small[mine.begin + i]);
  });
  const auto by_rank = gather(site.group, ids);
  for (size_t member = 0; member < ranks.size(); ++member) {
    for (size_t i = 0; i < by_rank[ranks[member]].size(); ++i)
      start.head.files[share_of(member).begin + i].upload = by_rank[ranks[member]][i];
  }
}

}  // namespace

bool is_of_same_conversion(const Site& site, const Staging& staging) {
  const std::optional<JournalHead> earlier = read_journal_head(site.storage, staging.journal_folder());
  const JournalHead head = fresh_beginning(site, site.is_here, staging).head;
  return earlier && earlier->options == head.options && earlier->source == head.source;
}

Beginning begin_or_resume(const Site& site, const std::vector<bool>& chosen, Staging* staging, Notes& notes) {
  Decision decision =
      site.from_leader([&] { return staging != nullptr ? decide(site, chosen, *staging) : Decision(); });
  for (const std::string& why : gather(site.group, site.is_leader() ? decision.why_afresh : "")) {
    if (!why.empty()) notes.remark("starting afresh, since the unfinished run that was found there {}", why);
  }
  Beginning& start = decision.start;
  make_files(site, start);
  if (!std::exchange(start.head.is_ready, true) && staging != nullptr)
    write_journal_head(site.storage, start.journal_folder, start.head);
  site.group.barrier();
  return std::move(start);
}

}  // namespace reshard

#include "pipeline/verify.hpp"

#include <cmath>
#include <deque>
#include <set>

#include "base/text.hpp"
#include "pipeline/copies.hpp"
#include "pipeline/fingerprint.hpp"
#include "pipeline/scan.hpp"
#include "pytorch/saved_optimizer.hpp"

namespace reshard {
namespace {

/// Makes a record of each whole file that the manifest has a CRC for, unless a reader has done so.
void add_listed_files(Source& source, const Manifest& manifest) {
  std::set<std::pair<FileId, int64_t>> starts;
  for (const Record& record : source.catalog().records) {
    if (record.crc != 0) starts.emplace(record.file, record.base);
  }
  for (const SourceFile* file : source.used()) {
    const Manifest::File* listed = manifest.find(file->name);
    if (listed != nullptr && !listed->side && !starts.contains({file->id, file->base}))
      source.catalog().add({file->base, file->size, file->id, listed->crc});
  }
}

std::vector<RegionPair> whole_tensors_of(const Checkpoint& checkpoint) {
  std::vector<RegionPair> regions;
  for (const auto* part : {&checkpoint.main().tensors, &checkpoint.main().optimizer().tensors}) {
    for (const Tensor& tensor : *part) regions.push_back({Region::whole(tensor)});
  }
  return regions;
}

/// Each copy of a replicated tensor, beside the first.
void add_copies(const Checkpoint& checkpoint, std::vector<RegionPair>& pairs, std::deque<Tensor>& kept) {
  checkpoint.for_each_tensor([&](const Tensor& tensor) {
    if (!tensor.tied_to.empty()) return;
    for (const Piece& copy : tensor.replicas) pairs.push_back(pair_of_copy(tensor, copy, kept));
  });
}

void report_copy(const Scan& scan, size_t pair, const Inputs& inputs, Verdict& verdict) {
  const RecordId record = scan.pairs[pair].b.tensor->pieces.front().record;
  verdict.findings.push_back(
      {"replica", scan.pairs[pair].a.tensor->key(),
       fmt::format("the copy in {} is not like the first: {}", inputs.path_of(record), scan.difference_in(pair))});
}

/// All the other tensors, named after their places.
void add_other_tensors(const Checkpoint& checkpoint, std::vector<RegionPair>& pairs, std::deque<Tensor>& kept) {
  const auto add = [&](const Tensor& tensor, const std::string& name) {
    kept.emplace_back(tensor).name = name;
    pairs.push_back({Region::whole(kept.back())});
  };
  for (const Tensor& copy : checkpoint.main().working_copies) add(copy, "the working copy of " + copy.name);
  const Optimizer& optimizer = checkpoint.main().optimizer();
  std::vector<Value> trees{checkpoint.state, checkpoint.main().extras, optimizer.other_slots, optimizer.other_keys,
                           checkpoint.native};
  trees.insert(trees.end(), checkpoint.shard_state.begin(), checkpoint.shard_state.end());
  for (const ParameterGroup& group : optimizer.groups) trees.push_back(group.options);
  for (const Value& tree : trees) {
    for (const auto& [position, path] : paths_of_tensors(tree)) add(checkpoint.attached.at(position), path);
  }
}

/// What no tensor of a checkpoint holds can be compared only between files of one layout.
void note_what_is_left_aside(const Opened& a, const Opened& b, Notes& notes) {
  std::vector<std::string> differing;
  const bool are_alike = a.checkpoint.format == b.checkpoint.format && a.checkpoint.shards == b.checkpoint.shards &&
                         (manifest_of(*a.source) == nullptr) == (manifest_of(*b.source) == nullptr);
  for (const auto& [name, hash] : a.ledger.set_aside) {
    if (const auto other = b.ledger.set_aside.find(name);
        are_alike && other != b.ledger.set_aside.end() && other->second != hash)
      differing.push_back(name);
  }
  if (!differing.empty())
    notes.remark("the two differ in tensors of {} that a conversion leaves aside", list_some(differing, 12));
  for (const Opened* one : {&a, &b}) {
    for (const Note& note : one->checkpoint.notes.all()) {
      if (note.kind == "dropped")
        notes.remark("not compared, in the {} checkpoint: {}", one == &a ? "first" : "second", note.text);
    }
  }
}

/// Frameworks keep a step count in different types, so only its value counts.
Digest digest_from(const Scan& scan, const Checkpoint& checkpoint) {
  Digest digest{checkpoint.step};
  for (size_t i = 0; i < scan.pairs.size(); ++i) {
    const Tensor& tensor = *scan.pairs[i].a.tensor;
    const bool is_model = i < checkpoint.main().tensors.size();
    const std::optional<double> number = is_model || !tensor.shape.empty() ? std::nullopt : scan.tallies[i].number;
    const Hash128 hash = scan.tallies[i].hash;
    (is_model ? digest.model : digest.optimizer)[tensor.key()] =
        number && std::isfinite(*number) ? Value::dict({{"value", *number}})
                                         : Value::dict({{"dtype", name_of(tensor.dtype)},
                                                        {"shape", Value::list_of(tensor.shape)},
                                                        {"hash", fmt::format("{:016x}{:016x}", hash.high, hash.low)}});
  }
  return digest;
}

void compare_entries(const Digest::Entries& found, const Digest::Entries& wanted, Verdict& verdict) {
  const auto type_of = [](const Value& entry) {
    return entry.has("value") ? "a number" : entry.at("dtype").as_text() + " " + to_string(entry.at("shape").as_dims());
  };
  for (const auto& [key, entry] : wanted) {
    const auto own = found.find(key);
    verdict.tensors += own != found.end() ? 1 : 0;
    if (own == found.end()) {
      verdict.findings.push_back({"missing", key, "is only in the digest"});
    } else if (type_of(own->second) != type_of(entry)) {
      verdict.findings.push_back(
          {"type", key, fmt::format("is {}, but {} in the digest", type_of(own->second), type_of(entry))});
    } else if (const char* field = entry.has("value") ? "value" : "hash"; own->second != entry) {
      verdict.findings.push_back({"values", key,
                                  fmt::format("has the {} {}, but {} in the digest", field,
                                              describe(own->second.at(field)), describe(entry.at(field)))});
    }
  }
  for (const auto& entry : found) {
    if (!wanted.contains(entry.first)) verdict.findings.push_back({"extra", entry.first, "is not in the digest"});
  }
}

}  // namespace

Verdict verify(Workspace& workspace, Opened& opened, const VerifyOptions& options) {
  const Checkpoint& checkpoint = opened.checkpoint;
  Verdict verdict{.tensors = std::ssize(checkpoint.main().tensors) + std::ssize(checkpoint.main().optimizer().tensors)};
  if (const Manifest* manifest = manifest_of(*opened.source)) {
    add_listed_files(*opened.source, *manifest);
  } else if (const int64_t bytes = fingerprint_of(checkpoint, workspace.inputs.catalog).unchecked_bytes; bytes != 0) {
    verdict.notes.unchecked("the checkpoint stores no checksum for {} of its data", format_size(bytes));
  }

  if (const std::string& why = checkpoint.main().optimizer().unsupported; !why.empty())
    verdict.notes.unchecked("the optimizer's values beyond their checksums, since it is unsupported: {}", why);

  std::deque<Tensor> kept;
  std::vector<RegionPair> pairs = whole_tensors_of(checkpoint);
  std::erase_if(pairs, [](const RegionPair& pair) { return !pair.a.tensor->tied_to.empty(); });
  add_other_tensors(checkpoint, pairs, kept);
  add_copies(checkpoint, pairs, kept);
  const Scan scan(workspace, {&checkpoint}, std::move(pairs), {}, Executor::Scope::all);
  for (size_t i = 0; i < scan.pairs.size(); ++i) {
    if (scan.tallies[i].differing != 0) report_copy(scan, i, workspace.inputs, verdict);
  }
  scan.report(options, verdict);
  return verdict;
}

Verdict verify(Workspace& workspace, const Opened& first, const Opened& second, const VerifyOptions& options) {
  const Checkpoint& a = first.checkpoint;
  const Checkpoint& b = second.checkpoint;
  Comparison comparison = compare_descriptions(a, b, workspace.inputs.catalog, options.tolerance.has_value());
  Verdict verdict{.findings = comparison.findings, .tensors = comparison.tensors, .notes = comparison.notes};
  std::vector<RegionPair> pairs = std::move(comparison.pairs);
  const size_t first_noted = pairs.size();
  pairs.insert(pairs.end(), comparison.noted_pairs.begin(), comparison.noted_pairs.end());
  const size_t first_copy = pairs.size();
  for (const Checkpoint* checkpoint : {&a, &b}) add_copies(*checkpoint, pairs, comparison.kept);
  const Scan scan(workspace, {&a, &b}, std::move(pairs), {options.tolerance}, Executor::Scope::used);
  for (size_t i = 0; i < scan.pairs.size(); ++i) {
    if (scan.tallies[i].differing == 0) continue;
    const std::string key = scan.pairs[i].a.tensor->key();
    if (i < first_noted) {
      verdict.findings.push_back({"values", key, scan.difference_in(i)});
    } else if (i < first_copy) {
      comparison.noted.push_back(key);
    } else if (!first.takes_first_copy) {
      report_copy(scan, i, workspace.inputs, verdict);
    }
  }
  if (!comparison.noted.empty())
    verdict.notes.remark("the two differ in {}, which does not count as a difference", list_some(comparison.noted, 12));
  note_what_is_left_aside(first, second, verdict.notes);
  scan.report(options, verdict);
  return verdict;
}

Verdict verify(Workspace& workspace, const Checkpoint& checkpoint, const Digest& digest, Parts parts,
               const VerifyOptions& options) {
  const Scan scan(workspace, {&checkpoint}, whole_tensors_of(checkpoint), {.hashes = true}, Executor::Scope::used);
  const Digest found = digest_from(scan, checkpoint);
  Verdict verdict;
  if (found.step && digest.step && found.step != digest.step)
    verdict.findings.push_back(
        {"state", "step", fmt::format("is {}, but {} in the digest", *found.step, *digest.step)});
  if (parts != Parts::optimizer) compare_entries(found.model, digest.model, verdict);
  if (parts != Parts::model) compare_entries(found.optimizer, digest.optimizer, verdict);
  scan.report(options, verdict);
  return verdict;
}

Verdict verify_fit(Workspace& workspace, Opened opened, OutputRequest request) {
  request.is_dry = true;
  // A template that cannot be opened is bad input, and no verdict.
  const Checkpoint job =
      open_checkpoint(workspace.inputs, {.paths = {request.like}, .read = {.only_listed = true}}).checkpoint;
  const Checkpoint& own = opened.checkpoint;
  Verdict verdict{.tensors = std::ssize(own.main().tensors) + std::ssize(own.main().optimizer().tensors)};
  if (own.format != job.format || own.shards != job.shards) {
    verdict.notes.remark("it is {} in {}, and the job saves {} in {}; convert --like turns it into the job's layout",
                         own.format, counted(own.shards, "shard"), job.format, counted(job.shards, "shard"));
  }
  try {
    together(workspace.group, [&] {
      Conversion conversion;
      describe_conversion(workspace, std::move(opened), request, conversion);
      verdict.notes.add(conversion.manifest.notes);
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::input && error.kind() != ErrorKind::usage) throw;
    verdict.findings.push_back({"fit", error.path().empty() ? request.like : error.path(), error.problem()});
  }
  return verdict;
}

Digest digest_of(Workspace& workspace, const Checkpoint& checkpoint, Notes& notes) {
  const Scan scan(workspace, {&checkpoint}, whole_tensors_of(checkpoint), {.hashes = true}, Executor::Scope::used);
  if (!scan.damage.empty()) throw Error(scan.damage.front());
  Verdict verdict;
  scan.report({}, verdict);
  notes.add(verdict.notes);
  return digest_from(scan, checkpoint);
}

}  // namespace reshard

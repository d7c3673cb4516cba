#include "pipeline/verify.hpp"

#include <deque>
#include <set>

#include "base/text.hpp"
#include "pipeline/damage.hpp"
#include "pipeline/fingerprint.hpp"

namespace reshard {
namespace {

/// "[3, 17]": the place in its tensor of an element that is counted within a box.
std::string position_in(const Box& box, int64_t element) {
  Dims position = box.origin;
  for (size_t axis = box.ndim(); axis-- > 0;) {
    position[axis] += element % box.shape[axis];
    element /= box.shape[axis];
  }
  return to_string(position);
}

/// Compares the pairs, and then checks the records in `scope`. `word` says what it means that a pair differs.
void read_and_judge(Workspace& workspace, std::initializer_list<const Checkpoint*> checkpoints,
                    const std::vector<RegionPair>& pairs, Executor::Scope scope,
                    const std::function<Finding(const RegionPair&, std::string)>& word, Verdict& verdict) {
  const Routing routing = workspace.routing_for(checkpoints);
  Executor executor = workspace.executor_for(routing);
  CompareJob job(pairs, workspace.group);
  executor.run(job);
  for (const Error& error : explain_damage(executor.check_records(scope), workspace.inputs, checkpoints)) {
    verdict.findings.push_back({"checksum", error.path(), error.problem()});
  }
  for (const Mismatch& mismatch : job.mismatches()) {
    const RegionPair& pair = pairs[mismatch.pair];
    verdict.findings.push_back(word(pair, fmt::format("{} of {} elements differ, the first at {}", mismatch.elements,
                                                      pair.a.box.count(), position_in(pair.a.box, mismatch.first))));
  }
  verdict.bytes_read = workspace.inputs.files.bytes_read();
  workspace.group.sum({&verdict.bytes_read, 1});
}

/// Makes a record of each whole file that the manifest has a CRC for, unless a reader has done so.
void add_listed_files(Source& source, const Manifest& manifest) {
  std::set<FileId> whole;
  for (const Record& record : source.catalog().records) {
    if (record.base == 0 && record.crc != 0) whole.insert(record.file);
  }
  for (const SourceFile* file : source.used()) {
    const Manifest::File* listed = manifest.find(file->name);
    if (listed != nullptr && !listed->side && !whole.contains(file->id)) {
      source.catalog().add({0, file->size, file->id, listed->crc});
    }
  }
}

}  // namespace

Verdict verify(Workspace& workspace, Opened& opened) {
  const Checkpoint& checkpoint = opened.checkpoint;
  Verdict verdict{.tensors = std::ssize(checkpoint.model) + std::ssize(checkpoint.optimizer.tensors)};
  if (const Manifest* manifest = manifest_of(*opened.source)) {
    add_listed_files(*opened.source, *manifest);
  } else if (const int64_t bytes = fingerprint_of(checkpoint, workspace.inputs.catalog).unchecked_bytes; bytes != 0) {
    verdict.notes.unchecked("the checkpoint stores no checksum for {} of its data", format_size(bytes));
  }

  std::deque<Tensor> copies;  // Each has one replica as its only piece, and is read nowhere else.
  std::vector<RegionPair> pairs;
  checkpoint.for_each_tensor([&](const Tensor& tensor) {
    if (!tensor.tied_to.empty()) return;
    for (const Piece& replica : tensor.replicas) {
      const Box box = replica.box();
      copies.push_back({.dtype = tensor.dtype,
                        .shape = tensor.shape,
                        .pieces = {replica},
                        .tallest_piece = box.ndim() == 0 ? 0 : box.shape[0]});
      pairs.push_back({{&tensor, box}, {&copies.back(), box}});
    }
  });
  const auto word = [&](const RegionPair& pair, const std::string& difference) {
    const FileId file = workspace.inputs.catalog.records[pair.b.tensor->pieces.front().record].file;
    return Finding{
        "replica", pair.a.tensor->key(),
        fmt::format("the copy in {} is not like the first: {}", workspace.inputs.files.path(file), difference)};
  };
  read_and_judge(workspace, {&checkpoint}, pairs, Executor::Scope::all, word, verdict);
  return verdict;
}

Verdict verify(Workspace& workspace, const Checkpoint& a, const Checkpoint& b) {
  const Comparison comparison = compare_descriptions(a, b, workspace.inputs.catalog);
  Verdict verdict{.findings = comparison.findings, .tensors = comparison.tensors, .notes = comparison.notes};
  const auto word = [](const RegionPair& pair, std::string difference) {
    return Finding{"values", pair.a.tensor->key(), std::move(difference)};
  };
  read_and_judge(workspace, {&a, &b}, comparison.pairs, Executor::Scope::used, word, verdict);
  return verdict;
}

}  // namespace reshard

#include "pipeline/open.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/text.hpp"
#include "formats/format.hpp"
#include "pipeline/copies.hpp"
#include "pipeline/diagnosis.hpp"
#include "pipeline/evidence.hpp"
#include "pipeline/pointers.hpp"
#include "pytorch/further_parts.hpp"
#include "pytorch/names.hpp"
#include "pytorch/side_files.hpp"
#include "pytorch/training_step.hpp"
#include "run/staging.hpp"
#include "source/archived_folder.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"
#include "transform/flat_parameters.hpp"

namespace reshard {
namespace {

bool has_step_folders(Source& source) {
  return std::ranges::any_of(source.folders(), [](const std::string& name) { return step_in_name(name).has_value(); });
}

/// `format` is what the folder itself has been detected as.
bool is_run(Source& source, const Format* format, bool wants_training) {
  if (format == nullptr || (wants_training && format->kind == Format::Kind::model)) return has_step_folders(source);
  std::set<int64_t> steps;
  for (const SourceFile* file : format->is_plain_file ? source.files() : SourceFiles()) {
    const std::optional<int64_t> step = step_in_name(file->name);
    if (step && matches_glob("*.@(pt|pth|ckpt)", file->name)) steps.insert(*step);
  }
  return source.is_folder() && steps.size() > 1;
}

[[noreturn]] void refuse_unknown(Source& source, const std::string& asked_format) {
  std::vector<std::string> names = names_of(source.files());
  for (const std::string& folder : source.folders()) names.push_back(folder + "/");
  if (has_step_folders(source))
    throw input_error("is a run with no 'latest' pointer; name one of its steps, or use --step newest-complete");
  const std::string found = names.empty() ? "an empty folder" : list_some(names, 4);
  if (!asked_format.empty()) throw input_error("expected a checkpoint in the format {}, found {}", asked_format, found);
  throw input_error("expected a checkpoint, found {}; 'reshard formats' lists what can be read", found);
}

/// The format of our own output, if the folder holds nothing else but logs and notes.
const Format* format_in_manifest(Source& source) {
  const auto is_listed = [&](const SourceFile* file) {
    return file->name == manifest_name || source.wrote(*file) || matches_glob("*.@(log|out|err|md)", file->name);
  };
  const bool is_alone = source.is_folder() && source.folders().empty() && source.manifest() &&
                        std::ranges::all_of(source.files(), is_listed);
  return is_alone ? find_format(source.manifest()->format) : nullptr;
}

const Format* detect_format(Source& source, const SourceRequest& request) {
  const auto is_it = [&](const Format* format) { return format->detect(source, request.read); };
  const Format* named = request.format.empty() ? format_in_manifest(source) : &format_named(request.format);
  if (named != nullptr && is_it(named)) return named;
  if (!request.format.empty()) return nullptr;
  const auto found = std::ranges::find_if(all_formats(), is_it);
  return found == all_formats().end() ? nullptr : *found;
}

NativeFacts facts_of(const Value& native) {
  const Format* format = native.get("format").is_text() ? find_format(native.at("format").as_text()) : nullptr;
  return format != nullptr && format->facts_of != nullptr ? format->facts_of(native) : NativeFacts();
}

/// A format cannot tell that an optional file is gone, but a manifest can.
void check_listed_files(Source& source, const Manifest& manifest, Parts parts) {
  const bool needs_all = source.is_folder() && parts == Parts::all;
  for (const Manifest::File& listed : manifest.files) {
    if (listed.side) continue;
    const SourceFile* file = source.find(listed.name);
    if (file == nullptr && needs_all) {
      throw input_error("lacks '{}', which {} lists; restore it, or delete {} if it was removed on purpose",
                        listed.name, manifest_name, manifest_name);
    }
    if (file != nullptr && file->size != listed.size && (needs_all || source.is_used(*file))) {
      throw file_error(file->path,
                       "has {} bytes, but {} records {}; restore it, or delete {} if it was changed on purpose",
                       file->size, manifest_name, listed.size, manifest_name);
    }
  }
}

/// Some formats store a tied weight under each of its names, and some under one. The manifest knows them all.
void restore_ties(Checkpoint& checkpoint, const Manifest& manifest) {
  std::vector<Tensor>& model = checkpoint.main().tensors;
  for (const auto& [name, first_name] : manifest.tied) {
    const auto first = std::ranges::find(model, first_name, &Tensor::name);
    const auto other = std::ranges::find(model, name, &Tensor::name);
    if (first == model.end() || !first->tied_to.empty()) continue;
    if (other == model.end()) {
      Tensor alias = *first;
      alias.name = name;
      alias.tied_to = first_name;
      model.push_back(std::move(alias));
    } else if (other > first && other->shape == first->shape && other->dtype == first->dtype) {
      other->tied_to = first_name;
    }
  }
}

void complete(Checkpoint& checkpoint, Source& source, Inputs& inputs, const ReadOptions& options) {
  if (const Manifest* manifest = manifest_of(source)) {
    check_listed_files(source, *manifest, options.parts);
    restore_ties(checkpoint, *manifest);
    if (!checkpoint.step) checkpoint.step = manifest->step;
  }
  if (Optimizer& optimizer = checkpoint.main().optimizer(); !optimizer.unsupported.empty())
    optimizer = {.unsupported = optimizer.unsupported};
  judge_copies(checkpoint, inputs, options.takes_first_copy);
  if (const std::string& why = checkpoint.main().optimizer().unsupported; !why.empty() && options.parts != Parts::model)
    checkpoint.notes.remark("the optimizer is unsupported: {}; --only model reads the weights", why);
  expand_flat_parameters(checkpoint, options.param_shapes, source.catalog());
  checkpoint.facts = facts_of(checkpoint.native);
  take_further_parts(checkpoint, source.catalog());
  take_side_files(checkpoint, source);
  if (!checkpoint.step) checkpoint.step = training_step(checkpoint, source.catalog());
  check_unreadable_folders(source);
  if (source.is_folder()) note_unreadable(source, checkpoint.notes);
  if (source.has_hidden_neighbours())
    checkpoint.notes.unchecked(
        "there is no permission to list the source's folder (s3:ListBucket), so no manifest was looked for there");
}

/// A step in each file, or a parameter that all have, would show a file of another step.
void note_unless_of_one_step(Opened& opened, const Format& format, Parts parts) {
  const Checkpoint& checkpoint = opened.checkpoint;
  const auto is_shared = [](const Tensor& tensor) {
    return !tensor.replicas.empty() && is_named_like_parameter(tensor.name);
  };
  const bool has_evidence = checkpoint.step || std::ranges::any_of(checkpoint.main().tensors, is_shared) ||
                            manifest_of(*opened.source) != nullptr;
  if (format.kind == Format::Kind::sharded && checkpoint.shards > 1 && parts == Parts::all && !has_evidence)
    opened.checkpoint.notes.unchecked(
        "the files record no step and share no parameter, so one from another step would not be noticed");
}

void read_into(Opened& opened, const Format& format, Inputs& inputs, const ReadOptions& options) {
  Source& source = *opened.source;
  const auto first = static_cast<RecordId>(inputs.catalog.records.size());
  opened.checkpoint = format.read(source, options);
  opened.checkpoint.format = format.name;
  if (format.has_ranks_by_name) check_rank_names(source, first);
  if (format.kind != Format::Kind::sharded) check_namesakes(source);
  complete(opened.checkpoint, source, inputs, options);
  opened.ledger = account_for(opened.checkpoint, source, first, options.parts);
  note_unless_of_one_step(opened, format, options.parts);
}

/// In a bucket the files of an output appear one by one, and the first few may read as a checkpoint of their own.
void check_not_half_published(Source& source, Inputs& inputs) {
  if (source.roots().size() != 1 || inputs.storage.traits(source.roots().front()).can_rename) return;
  std::vector<std::string> missing;
  bool uses_any = false;
  for (const std::string& name :
       from_rank(inputs.group, 0, [&] { return files_of_unfinished_run(inputs.storage, source.roots().front()); })) {
    const SourceFile* file = source.find(name);
    if (file == nullptr) missing.push_back(name);
    uses_any = uses_any || (file != nullptr && source.is_used(*file));
  }
  if (uses_any && !missing.empty())
    throw input_error("is the output of a run that has not finished, and lacks {}; wait for that run, or run it again",
                      list_some(missing));
}

std::optional<Opened> open(Inputs& inputs, const SourceRequest& request, bool must_know) {
  if (!request.format.empty()) std::ignore = format_named(request.format);
  Storage& storage = request.storage != nullptr ? *request.storage : inputs.storage;
  check_one_step(request.paths);
  const auto listing = request.paths.size() == 1 ? storage.list_once(request.paths.front()) : nullptr;
  Opened opened{
      .source = std::make_unique<Source>(inputs, follow_pointers(inputs.group, storage, request.paths), &storage),
      .takes_first_copy = request.read.takes_first_copy};
  Source* source = opened.source.get();
  if (!request.run.empty()) source->add_run(request.run);
  for (const std::string& path : request.paths) {
    if (std::ranges::count(source->roots(), without_trailing_slashes(path)) == 0) source->add_run(path);
  }
  bool wants_step = false;
  const auto read = [&] {
    enter_if_archived_folder(*source);
    const Format* format = detect_format(*source, request);
    wants_step = must_know && request.step_of_run && is_run(*source, format, request.wants_training);
    if (wants_step) return;
    if (format != nullptr) {
      read_into(opened, *format, inputs, request.read);
      if (request.storage == nullptr) check_not_half_published(*source, inputs);
    } else if (must_know) {
      refuse_unknown(*source, request.format);
    }
    check_downloads(*source);
  };
  try {
    together(inputs.group, [&] { blame(source->label(), read); });
  } catch (const SharedError& refusal) {
    if (is_bad_input(refusal)) blame(source->label(), [&] { diagnose(*source, refusal); });
    const bool was_pointed_to =
        request.step_of_run && request.run.empty() && source->roots().size() == 1 &&
        source->roots().front().starts_with(without_trailing_slashes(request.paths.front()) + "/");
    if (is_bad_input(refusal) && was_pointed_to && step_in_name(base_name(source->roots().front())))
      throw SharedError({refusal.kind(), refusal.path(),
                         refusal.problem() + "; to take an earlier step, add --step newest-complete"});
    throw;
  }
  if (wants_step) return open(inputs, request.step_of_run(), true);
  if (opened.checkpoint.format.empty()) return std::nullopt;
  return opened;
}

}  // namespace

const Manifest* manifest_of(Source& source) {
  const auto is_listed = [&](const SourceFile* file) {
    return source.wrote(*file) && !source.manifest()->find(file->name)->side;
  };
  return source.manifest() && std::ranges::any_of(source.used(), is_listed) ? &*source.manifest() : nullptr;
}

Opened open_checkpoint(Inputs& inputs, const SourceRequest& request) { return *open(inputs, request, true); }

std::optional<Opened> try_to_open(Inputs& inputs, const SourceRequest& request) { return open(inputs, request, false); }

}  // namespace reshard

#include "pipeline/steps.hpp"

#include <algorithm>
#include <ctime>
#include <set>

#include "base/checksums.hpp"
#include "base/text.hpp"
#include "pipeline/pointers.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

constexpr const char* saved_files = "*.@(pt|pth|ckpt|bin|safetensors|tar|tgz)?(.*)";
/// What trainers call a checkpoint that they are still writing.
constexpr const char* unfinished = "@(.*|tmp[-_]*|*[-_.]@(tmp|partial|unfinished|incomplete))";

/// No trainer pauses this long within one save.
constexpr double rest_seconds = 600;

/// The entry's name is a whole path.
uint64_t stamp_under(Storage& storage, const FolderEntry& entry, int depth) {
  constexpr int deepest = 8;  // Links may form a loop.
  uint64_t stamp = hash_of(entry.name, hash_of(entry.version));
  if (!entry.is_folder || entry.obstacle != Obstacle::none || depth == deepest) return stamp;
  for (FolderEntry& inner : storage.list_all(entry.name)) {
    if (is_litter(inner.name)) continue;
    inner.name = join_path(entry.name, inner.name);
    stamp += stamp_under(storage, inner, depth + 1);
  }
  return stamp;
}

std::vector<Step> steps_in(Source& source) {
  std::vector<Step> steps;
  std::set<std::string> names;
  const auto add = [&](const std::string& name, bool is_folder) {
    const std::optional<int64_t> number = step_in_name(name);
    if (number && !matches_glob(unfinished, name) && names.insert(name).second)
      steps.push_back({*number, name, is_folder});
  };
  for (const std::string& folder : source.folders()) add(folder, true);
  for (const SourceFile* file : source.files()) {
    const bool is_saved = matches_glob(saved_files, file->name) || matches_glob("ep*-rank+([0-9])", file->name);
    if (is_saved && !file->name.ends_with(manifest_name)) add(with_rank_placeholder(file->name), false);
  }
  std::ranges::sort(steps, {}, [](const Step& step) { return std::tuple(step.number, step.name.size(), step.name); });
  for (size_t i = 1; i < steps.size(); ++i) steps[i].is_repeat = steps[i - 1].number == steps[i].number;
  return steps;
}

/// The names that the run's pointers give, as this rank sees them.
std::vector<std::string> pointed_at(Storage& storage, const std::string& run) {
  std::vector<std::string> names;
  if (!is_folder(storage, run)) return names;
  for (const FolderEntry& entry : storage.list(run)) {
    if (!entry.name.starts_with("latest") || is_known_as(&Trainer::copy_pointers, entry.name)) continue;
    const std::string path = join_path(run, entry.name);
    std::optional<std::string> target = storage.link_target(path);
    if (!target && !entry.is_folder && entry.size <= 4 * kib) target = trimmed(read_whole(storage, path, entry.size));
    if (target) names.push_back(with_rank_placeholder(base_name(without_trailing_slashes(*target))));
  }
  return names;
}

}  // namespace

Run::Run(const Workspace& workspace, SourceRequest request, Seconds settling)
    : workspace_(workspace), request_(std::move(request)), settling_(settling) {
  if (request_.paths.size() != 1)
    throw usage_error("expected one run folder, found {}", request_.paths.empty() ? "none" : list_some(request_.paths));
  request_.paths.front() = without_trailing_slashes(request_.paths.front());
  refresh();
}

/// The pointers are read first, so that they never name a step that the listing lacks.
void Run::refresh() {
  Workspace fresh = workspace_.fresh();
  const auto pointers = gather(fresh.group, pointed_at(fresh.inputs.storage, request_.paths.front()));
  Source source(fresh.inputs, request_.paths);
  steps_ = source.is_folder() ? steps_in(source) : std::vector<Step>();
  latest_.reset();
  for (const auto& names : pointers) {
    for (const std::string& name : names) {
      latest_ = std::max(latest_, step_in_name(name));
      for (Step& step : steps_)
        step.is_latest = step.is_latest || step.name == name || parse_count(name) == step.number;
    }
  }
  for (Step& step : steps_) {
    const auto is_named_twin = [&](const Step& other) { return other.is_latest && other.number == step.number; };
    step.twin_is_latest = !step.is_latest && latest_ == step.number && std::ranges::any_of(steps_, is_named_twin);
  }
}

SourceRequest Run::request_for(const Step& step) const {
  SourceRequest request = request_;
  request.run = request_.paths.front();
  request.paths = {join_path(request.run, step.name)};
  return request;
}

const Step& Run::examine(size_t index) {
  Step& step = steps_.at(index);
  if (const auto known = complete_.find(step.name); known != complete_.end()) {
    known->second.is_latest = step.is_latest;
    known->second.twin_is_latest = step.twin_is_latest;
    return step = known->second;
  }
  if (!step.problem.empty()) return step;
  Workspace fresh = workspace_.fresh();
  SourceRequest request = request_for(step);
  request.read.parts = Parts::all;
  request.read.only_listed = request.read.spares_checksums = true;
  bool is_ours = false;
  int64_t modified = 0;
  try {
    together(fresh.group, [&] {
      const Opened opened = open_checkpoint(fresh.inputs, request);
      step.format = opened.checkpoint.format;
      step.shards = opened.checkpoint.shards;
      step.has_optimizer = !opened.checkpoint.main().optimizer().empty();
      for (const char* name : of_all_trainers(&Trainer::last_files)) {
        if (opened.checkpoint.side_file(name) != nullptr) step.last_file = name;
      }
      is_ours = manifest_of(*opened.source) != nullptr;
      for (const SourceFile* file : opened.source->used()) step.bytes += file->size;
      for (const SourceFile* file : step.is_folder ? opened.source->known() : opened.source->used())
        modified = std::max(modified, file->modified);
    });
  } catch (const Error& error) {
    if (!is_bad_input(error)) throw;
    step.is_damaged = error.kind() == ErrorKind::checksum;
    step.problem = replace_all(error.what(), request_.paths.front() + "/", "");
    return step;
  }
  const bool is_vouched = is_ours || is_vouched_for(step);
  const auto age = static_cast<double>(from_rank(workspace_.group, 0, [] { return std::time(nullptr); }) - modified);
  if (!is_vouched) judge_by_neighbours(index, age);
  const bool must_settle = !is_ours && (!is_vouched || saved_again_.contains(step.name));
  if (must_settle && settling_.count() > 0 && age <= settling_.count()) {
    step.is_at_rest = false;
    step.is_settling = step.problem.empty();
    if (step.is_settling) step.problem = "has only just been written";
  }
  step.is_complete = step.problem.empty();
  if (step.is_complete) complete_[step.name] = step;
  return step;
}

/// A step can open well while its trainer has yet to write the optimizer, or some small file.
void Run::judge_by_neighbours(size_t index, double age_seconds) {
  Step& step = steps_[index];
  const bool is_newest = steps_.back().number == step.number;
  step.is_at_rest = !is_newest || age_seconds > rest_seconds;
  if (latest_) {
    step.problem = fmt::format("the run's pointer still names step {}", *latest_);
    return;
  }
  const bool may_lack_last_file = step.last_file.empty() && step.name.starts_with("checkpoint-");
  for (size_t before = index; is_newest && (!step.has_optimizer || may_lack_last_file) && before-- > 0;) {
    const Step& other = examine(before);
    const bool is_measure = other.is_complete && other.number != step.number;
    if (is_measure && step.last_file.empty() && !other.last_file.empty())
      step.problem = fmt::format("has no {} yet, which step {} has", other.last_file, other.number);
    if (is_measure && other.has_optimizer && !step.has_optimizer)
      step.problem = fmt::format("has no optimizer yet, which step {} has", other.number);
    if (is_measure) break;
  }
}

uint64_t Run::stamp_of(const Step& step) const {
  Storage& storage = workspace_.inputs.storage;
  uint64_t stamp = 0;
  for (const FolderEntry& entry : expand_path(storage, request_for(step).paths.front()))
    stamp += stamp_under(storage, entry, 0);
  return hash_of(pack(gather(workspace_.group, stamp)));
}

void Run::forget(size_t index) {
  Step& step = steps_.at(index);
  complete_.erase(step.name);
  saved_again_.insert(step.name);
  step = {step.number, step.name, step.is_folder, step.is_repeat, step.is_latest, step.twin_is_latest};
}

const Step& Run::choose(const std::string& which) {
  const std::optional<int64_t> number = parse_count(which);
  if (!number && which != "newest-complete")
    throw usage_error("--step expects a number or newest-complete, found '{}'", which);
  std::optional<size_t> chosen;
  for (size_t i = steps_.size(); i-- > 0;) {
    if (chosen && steps_[i].number != steps_[*chosen].number) break;
    if (number ? steps_[i].number == number : examine(i).is_complete) chosen = i;
  }
  if (chosen) return steps_[*chosen];
  std::vector<std::string> newest_first;
  for (size_t i = steps_.size(); i-- > 0;) newest_first.push_back(steps_[i].name);
  throw file_error(request_.paths.front(), "expected {}, found {}", number ? "step " + which : "a complete step",
                   steps_.empty() ? "no folder or file that is named for a step"
                   : number       ? list_some(newest_first)
                            : fmt::format("none; the newest is '{}' ({})", steps_.back().name, steps_.back().problem));
}

SourceRequest or_newest_step(const Workspace& workspace, SourceRequest request) {
  request.step_of_run = [&workspace, request] {
    Run run(workspace, request);
    return run.request_for(run.choose("newest-complete"));
  };
  return request;
}

}  // namespace reshard

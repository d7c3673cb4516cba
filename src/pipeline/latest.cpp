#include "pipeline/latest.hpp"

#include <algorithm>
#include <thread>

#include "base/process.hpp"
#include "base/text.hpp"
#include "pipeline/pointers.hpp"
#include "run/staging.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

bool is_latest(const Pointer& pointer) { return pointer.name.starts_with("latest") && parent_of(pointer.name).empty(); }

bool is_copy(const Pointer& pointer) { return is_known_as(&Trainer::copy_pointers, base_name(pointer.name)); }

/// The pointers of one folder.
class Pointers {
 public:
  Pointers(const Site& site, std::string folder, const std::vector<Pointer>& pointers, bool moves)
      : site_(site), storage_(site.storage), folder_(std::move(folder)), pointers_(pointers), moves_(moves) {
    // Whoever reads rank 0's alone then finds the others in place.
    std::ranges::sort(pointers_, [](const Pointer& a, const Pointer& b) { return natural_less(b.name, a.name); });
  }

  /// False if they are to stay, since they would go back.
  bool check() const {
    for (const Pointer& pointer : pointers_) {
      const std::optional<std::string> old =
          moves_ && is_latest(pointer) && !is_copy(pointer) ? target_now(pointer) : std::nullopt;
      if (!old || old == pointer.target || site_.destination.allows_rewind) continue;
      const std::optional<Error> refusal = objection_to(pointer, *old);
      if (refusal && !site_.destination.skips_rewind) throw Error(*refusal);
      if (refusal) return false;
    }
    return true;
  }

  /// Returns the names of those that stay as they were.
  [[nodiscard]] std::vector<std::string> write() const {
    std::vector<std::string> staying;
    if (pending(staying).empty() || !check()) return staying;
    const std::string root = join_path(folder_, fmt::format(".latest{}", staging_suffix));
    const std::unique_ptr<Lock> lock = wait_for_lock(root);
    std::exception_ptr failure;
    try {
      if (check()) {
        for (const Pointer& pointer : pending(staying = {})) write(pointer, join_path(root, "pointer"));
        remove_other_ranks();
        remove_old_copies();
      }
    } catch (const Error&) {
      failure = std::current_exception();
    }
    if (storage_.traits(root).can_rename) attempt([&] { storage_.remove(join_path(root, "pointer")); });
    if (failure) std::rethrow_exception(failure);
    return staying;
  }

 private:
  [[nodiscard]] std::string path_of(const Pointer& pointer) const {
    return join_path(folder_, pointer.name)
        .append(pointer.is_link && !storage_.traits(folder_).has_links ? symlink_suffix : "");
  }

  [[nodiscard]] std::string text_of(const Pointer& pointer) const {
    if (!pointer.is_link) return pointer.target;
    return *path_under(root_of(folder_), normalised_path(join_path(parent_of(path_of(pointer)), pointer.target)));
  }

  [[nodiscard]] std::optional<std::string> target_now(const Pointer& pointer) const {
    const std::string path = path_of(pointer);
    storage_.refresh(path);
    if (auto link = storage_.link_target(path)) return link;
    const std::optional<FolderEntry> entry = storage_.look_up(path);
    if (!entry) return std::nullopt;
    if (entry->is_folder || entry->size > (is_copy(pointer) ? 64 : 4) * kib ||
        (pointer.is_link && storage_.traits(path).has_links))
      throw Error(ErrorKind::usage, path, "is in the way of a pointer of that name, and is never replaced; move it");
    const std::string text(trimmed(read_whole(storage_, path, entry->size)));
    if (text == trimmed(text_of(pointer))) return pointer.target;
    return pointer.is_link ? join_path(root_of(folder_), text) : text;
  }

  [[nodiscard]] std::vector<Pointer> pending(std::vector<std::string>& staying) const {
    std::vector<Pointer> changed;
    bool is_new_run = true;
    for (const Pointer& pointer : pointers_) {
      const std::optional<std::string> old = target_now(pointer);
      if (old == pointer.target) continue;
      is_new_run = is_new_run && !(old && is_latest(pointer));
      if (!old || moves_) {
        changed.push_back(pointer);
      } else {
        staying.push_back(pointer.name);
      }
    }
    if (!moves_ && !is_new_run) std::erase_if(changed, is_latest);  // The ranks' pointers go together.
    return changed;
  }

  [[nodiscard]] std::optional<int64_t> step_at(const std::string& path) const {
    const auto alone = make_lone_group();
    Inputs inputs = site_.workspace.inputs_at_destination(*alone);
    try {
      return open_checkpoint(inputs, {.paths = {path}, .read = {.only_listed = true, .spares_checksums = true}})
          .checkpoint.step;
    } catch (const Error& error) {
      if (!is_bad_input(error)) throw;
      return std::nullopt;
    }
  }

  [[nodiscard]] std::optional<Error> objection_to(const Pointer& pointer, const std::string& old) const {
    std::optional<int64_t> from = step_in_name(base_name(old));
    std::optional<int64_t> to = step_in_name(base_name(pointer.target));
    if (!from || !to) {
      const std::string path = root_of(old).empty() ? join_path(folder_, old) : old;
      if (!storage_.look_up(path)) return std::nullopt;
      if (!from) from = step_at(path);
      if (site_.conversion.manifest.step) to = site_.conversion.manifest.step;
    }
    if (from && to && to >= from) return std::nullopt;
    return Error(
        ErrorKind::usage, path_of(pointer),
        from && to ? fmt::format("names step {}, and would go back to step {}; --allow-rewind allows that", *from, *to)
                   : fmt::format("names '{}', which may be newer than '{}'; --allow-rewind moves it anyway",
                                 base_name(old), base_name(pointer.target)));
  }

  /// Tasks of a job array may finish their steps at the same moment.
  [[nodiscard]] std::unique_ptr<Lock> wait_for_lock(const std::string& root) const {
    for (int tries = 0; tries < 300; ++tries) {
      if (auto lock = storage_.try_lock(root)) return lock;
      std::this_thread::sleep_for(Seconds(0.4 * random_fraction()));
    }
    return lock_or_refuse(storage_, root, folder_);
  }

  void write(const Pointer& pointer, const std::string& temporary) const {
    const std::string path = path_of(pointer);
    const Durability durability = site_.destination.durability;
    if (!storage_.traits(path).can_rename) return storage_.put(path, text_of(pointer), durability);
    storage_.remove(temporary);
    if (pointer.is_link) {
      storage_.disk().make_link(temporary, pointer.target);
    } else {
      storage_.put(temporary, pointer.target, durability);
    }
    storage_.make_folder(parent_of(path));
    storage_.disk().rename(temporary, path);
    if (durability == Durability::synced) storage_.disk().sync_folder(parent_of(path));
  }

  /// Those of a larger job would go on naming an older step.
  void remove_other_ranks() const {
    if (!moves_ || !pointers_.back().name.starts_with("latest-rank")) return;
    for (const FolderEntry& entry : storage_.list(folder_)) {
      const std::string path = join_path(folder_, entry.name);
      const auto is_it = [&](const Pointer& pointer) { return path_of(pointer) == path; };
      if (!matches_glob("latest-rank+([0-9])*", entry.name) || std::ranges::any_of(pointers_, is_it)) continue;
      if (!storage_.traits(path).has_links ? path.ends_with(symlink_suffix) : storage_.link_target(path).has_value())
        storage_.remove(path);
    }
  }

  /// A trainer would go by such a copy, and so load an older step.
  void remove_old_copies() const {
    const auto is_ours = [&](const char* name) { return std::ranges::count(pointers_, name, &Pointer::name) != 0; };
    for (const Trainer& trainer : all_trainers()) {
      for (const char* name : trainer.copy_pointers) {
        if (moves_ && !is_ours(name) && std::ranges::any_of(trainer.text_pointers, is_ours))
          storage_.remove(join_path(folder_, name));
      }
    }
  }

  const Site& site_;
  Storage& storage_;
  std::string folder_;
  std::vector<Pointer> pointers_;
  bool moves_;
};

std::vector<Pointers> pointers_of(const Site& site) {
  const Destination& destination = site.destination;
  const Layout& layout = site.conversion.layout;
  if (!site.is_leader() || !site.has_files()) return {};
  std::vector<Pointers> all{{site, destination.path, site.pointers_here(layout.pointers), destination.moves_latest}};
  const bool is_run = !destination.mirrors_step && std::ranges::any_of(layout.pointers, is_latest);
  if (!destination.moves_latest || is_run) return all;

  std::vector<std::string> names;
  for (const OutputFile& file : layout.files) names.push_back(file.name);
  const std::string path =
      !site.storage.traits(destination.path).has_links ? destination.path : site.storage.resolve(destination.path);
  const RunPointers run = run_pointers_for(site.conversion.manifest.format, base_name(path), names);
  if (!run.lie_inside && path == parent_of(path))
    throw Error(ErrorKind::usage, path, "--latest needs a folder above the checkpoint, for the pointer");
  all.emplace_back(site, run.lie_inside ? path : parent_of(path),
                   run.lie_inside ? site.pointers_here(run.pointers) : run.pointers, true);
  return all;
}

}  // namespace

void check_latest(const Site& site) {
  for (const Pointers& pointers : pointers_of(site)) pointers.check();
}

void move_latest(const Site& site, Notes& notes) {
  std::vector<std::string> staying;
  for (const Pointers& pointers : pointers_of(site)) std::ranges::copy(pointers.write(), std::back_inserter(staying));
  if (!staying.empty())
    notes.remark("{} still {} another checkpoint; --latest moves {}", list_some(staying),
                 staying.size() == 1 ? "names" : "name", staying.size() == 1 ? "it" : "them");
}

}  // namespace reshard

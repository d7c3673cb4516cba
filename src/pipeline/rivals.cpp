#include "pipeline/rivals.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pipeline/pointers.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"

namespace reshard {
namespace {

std::vector<std::string> names_used_by(const Source& source, const std::string& folder) {
  std::vector<std::string> names;
  for (const SourceFile* file : source.used()) names.push_back(join_path(folder, file->name));
  return names;
}

bool has_any_under(const std::set<std::string>& names, const std::string& folder) {
  const auto next = names.lower_bound(folder + "/");
  return next != names.end() && path_under(folder, *next);
}

}  // namespace

std::optional<Rival> RivalSearch::find(const Place& place, const std::set<std::string>& going) const {
  if (view_.list(place.folder).empty()) return std::nullopt;
  if (std::optional<Rival> rival = find_by_name(place, going)) return rival;
  std::set<std::string> hidden;
  if (hide(place.folder, place, going, hidden)) return std::nullopt;
  return find_by_reading(place, hidden);
}

/// As Composer's files do, which have their step in their names.
bool RivalSearch::lies_among_steps(const Place& place) const {
  return std::ranges::any_of(output_, [&](const std::string& name) {
    return parent_of(name) == place.folder && step_in_name(base_name(name));
  });
}

/// Collects what a reader is not to see, by its names in the place. Tells whether that is all of the folder.
bool RivalSearch::hide(const std::string& folder, const Place& place, const std::set<std::string>& going,
                       std::set<std::string>& hidden) const {
  const bool hides_steps = folder == place.folder && lies_among_steps(place);
  bool hides_all = true;
  for (const FolderEntry& entry : view_.list(folder)) {
    const std::string name = base_name(entry.name);
    // The output's own folders are left to its claims, since a reader could make nothing of the rest of one.
    const bool is_hidden = entry.is_folder
                               ? has_any_under(output_, entry.name) ||
                                     (has_any_under(going, entry.name) && hide(entry.name, place, going, hidden))
                               : output_.contains(entry.name) || going.contains(entry.name) || is_litter(name) ||
                                     (hides_steps && (step_in_name(name) || is_link_to_step(entry)));
    if (is_hidden || is_own_pointer(entry.name)) hidden.insert(*path_under(place.folder, entry.name));
    hides_all = hides_all && is_hidden;
  }
  for (const std::string& name : view_.unfinished()) {
    if (folder == place.folder) hidden.insert(path_under(folder, name).value_or(""));
  }
  return hides_all;
}

bool RivalSearch::is_own_pointer(const std::string& name) const {
  return std::ranges::any_of(conversion_.layout.pointers, [&](const Pointer& pointer) {
    return name == pointer.name || name == pointer.name + std::string(symlink_suffix);
  });
}

std::optional<Rival> RivalSearch::find_by_name(const Place& place, const std::set<std::string>& going) const {
  const auto stays = [&](const std::string& name) { return !output_.contains(name) && !going.contains(name); };
  for (const FolderEntry& entry : view_.list(place.folder)) {
    if (is_link_to_step(entry) && stays(entry.name) && !is_own_pointer(entry.name) &&
        !has_any_under(output_, entry.name) && !lies_among_steps(place))
      return Rival{{entry.name}, "the pointer of a run"};
  }
  Rival rival{.kind = "part of another checkpoint"};
  for (const std::string& glob :
       place.is_run ? std::vector<std::string>() : split(format_named(place.format).companions, ' '))
    std::ranges::copy_if(view_.matches(place.folder, glob), std::back_inserter(rival.names), stays);
  return rival.names.empty() ? std::nullopt : std::optional(rival);
}

/// Formats are tried in order, so whatever those up to the output's own find would be read in its place.
std::optional<Rival> RivalSearch::find_by_reading(const Place& place, const std::set<std::string>& hidden) const {
  const auto alone = make_lone_group();
  Inputs inputs = workspace_.inputs_at_destination(*alone);
  bool is_behind = false;
  for (const Format* row : all_formats()) {
    const Format& format = *row;
    const bool is_own = format.name == place.format;
    const bool is_in_front = !std::exchange(is_behind, is_behind || is_own);
    // Files that were named singly are opened by their names too.
    if (is_own && (place.is_run || (!place.may_replace && format.kind != Format::Kind::sharded))) continue;
    Source source(inputs, {view_.path_of(place.folder)});
    source.hide(hidden);
    try {
      if (!format.detect(source, {})) continue;
      const Checkpoint found = format.read(source, {.only_listed = true, .spares_checksums = true});
      const bool is_for_training = format.kind == Format::Kind::sharded || !found.main().optimizer().empty();
      return Rival{names_used_by(source, place.folder), fmt::format("a checkpoint in the format {}", format.name),
                   is_in_front, !is_in_front && (place.is_run || !place.may_replace || !is_for_training)};
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::stopped || (error.kind() == ErrorKind::system && source.unreadable().empty()))
        throw;
      if (!is_in_front) continue;  // No loader makes anything of it either.
      Rival rival{names_used_by(source, place.folder),
                  fmt::format("what looks like the format {} ({})", format.name, error.problem())};
      if (rival.names.empty() && !error.path().empty())
        rival.names = {path_under(view_.path_of(""), error.path()).value_or(error.path())};
      return rival;
    }
  }
  return std::nullopt;
}

std::vector<std::string> RivalSearch::occupant_of(const Place& place) const {
  const auto is_pointer = [](const FolderEntry& entry) { return base_name(entry.name).starts_with("latest"); };
  if (place.is_run || std::ranges::any_of(view_.list(place.folder), is_pointer)) return {};
  const auto alone = make_lone_group();
  Inputs inputs = workspace_.inputs_at_destination(*alone);
  std::optional<Opened> opened;
  try {
    opened = try_to_open(
        inputs, {.paths = {view_.path_of(place.folder)}, .read = {.only_listed = true, .spares_checksums = true}});
  } catch (const Error& error) {
    if (!is_bad_input(error)) throw;
  }
  if (!opened || view_.storage().identity(opened->source->roots().front()) !=
                     view_.storage().identity(view_.path_of(place.folder)))
    return {};
  std::vector<std::string> names;
  for (const SourceFile* file : opened->source->used()) {
    if (step_in_name(split(file->name, '/').front())) return {};
    const SideFile* side = opened->checkpoint.side_file(file->name);
    if (side == nullptr || !side->describes_model) names.push_back(join_path(place.folder, file->name));
  }
  return names;
}

}  // namespace reshard

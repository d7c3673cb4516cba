#include "pipeline/clearance.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pipeline/pointers.hpp"
#include "pipeline/rivals.hpp"
#include "pipeline/source_guard.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

class Clearing {
 public:
  Clearing(const Workspace& workspace, const Destination& destination, const Conversion& conversion)
      : destination_(destination),
        conversion_(conversion),
        view_(workspace, destination.path),
        guard_(view_, workspace.inputs.storage, conversion),
        rivals_(workspace, view_, conversion, output_) {}

  Clearance run(const std::string& manifest_file, const std::vector<bool>& is_here, const std::vector<bool>& is_left) {
    const std::vector<OutputFile>& files = conversion_.layout.files;
    for (size_t file = 0; file < files.size(); ++file) {
      output_.insert(files[file].name);
      if (is_here[file] && !is_left[file]) staying_.insert(files[file].name);
    }
    const bool has_work = std::ranges::find(is_left, true) != is_left.end();
    if (!has_work && destination_.shares_folder) return {};
    if (!manifest_file.empty()) output_.insert(manifest_file);
    if (has_work) check_kind_of_folder();
    if (has_work) take_namesakes(manifest_file);
    if (!has_work) staying_ = output_;
    for (const std::string& claim : conversion_.layout.claims) take_all(view_.matches("", claim));
    for (const Place& place : conversion_.places) {
      take_stale_manifests(place);
      if (destination_.shares_folder) continue;
      clear(place);
      if (has_work && place.may_replace) take_older_tokenizer(place);
    }
    if (has_work) remark_on_what_stays();
    check_folders();
    spare_the_source();
    std::ranges::stable_partition(result_.in_the_way,
                                  [](const std::string& name) { return name.ends_with(manifest_name); });
    std::ranges::copy_if(result_.in_the_way, std::back_inserter(result_.removed),
                         [&](const std::string& name) { return !output_.contains(name); });
    return result_;
  }

 private:
  void check_kind_of_folder() const {
    if (!conversion_.layout.objection) return;
    const auto has_file = [&](std::string_view name) { return view_.find(name) != nullptr; };
    if (const std::string problem = conversion_.layout.objection(has_file); !problem.empty())
      throw view_.refusal("", problem);
  }

  void take(const std::string& name) {
    const FolderEntry* entry = view_.find(name);
    if (entry == nullptr || staying_.contains(name) || going_.contains(name)) return;
    if (entry->is_folder && !view_.storage().link_target(view_.path_of(name)))
      throw view_.refusal(name, "is a folder, but the output needs a file there; write to another destination");
    going_.insert(name);
    result_.in_the_way.push_back(name);
  }

  void take_all(const std::vector<std::string>& names) {
    for (const std::string& name : names) take(name);
  }

  void take_namesakes(const std::string& manifest_file) {
    for (const bool markers : {true, false}) {
      for (const OutputFile& file : conversion_.layout.files) {
        if (file.is_marker == markers) take(file.name);
      }
    }
    if (!manifest_file.empty()) take_earlier_output(manifest_file, !destination_.shares_folder);
  }

  void take_earlier_output(const std::string& manifest_file, bool with_its_files) {
    take(manifest_file);
    const std::optional<Manifest> earlier = view_.manifest(manifest_file);
    const auto is_read = [&](const Manifest::File& file) { return !file.side && guard_.is_read(file.name); };
    if (!earlier || (!conversion_.is_copy() && std::ranges::any_of(earlier->files, is_read))) return;
    earlier_.insert(manifest_file);
    for (const Manifest::File& file : earlier->files) {
      // Side files may have been the source's own, which that output left in place.
      if (file.side && guard_.is_of_source(file.name, !is_folder_of_source(parent_of(file.name)))) continue;
      earlier_.insert(file.name);
      if (with_its_files) take(file.name);
    }
  }

  [[nodiscard]] bool is_folder_of_source(const std::string& folder) const {
    return std::ranges::any_of(view_.list(folder),
                               [&](const FolderEntry& entry) { return guard_.is_read(entry.name); });
  }

  /// A manifest must not outlast the files that it lists.
  void take_stale_manifests(const Place& place) {
    for (const std::string& name : view_.matches(place.folder, fmt::format("*{}", manifest_name))) {
      const std::optional<Manifest> other = output_.contains(name) ? std::nullopt : view_.manifest(name);
      const auto is_outdated = [&](const Manifest::File& file) {
        const FolderEntry* entry = view_.find(file.name);
        return !file.side && (going_.contains(file.name) ||
                              (output_.contains(file.name) && (entry == nullptr || entry->size != file.size)));
      };
      const bool is_of_folder = base_name(name) == manifest_name && !place.is_run && !destination_.shares_folder;
      const auto is_gone = [&](const Manifest::File& file) { return !file.side && view_.find(file.name) == nullptr; };
      if (other && (std::ranges::any_of(other->files, is_outdated) ||
                    (is_of_folder && std::ranges::any_of(other->files, is_gone))))
        take_earlier_output(name, is_of_folder);
    }
  }

  /// The pointers of an earlier output would lead nowhere.
  void take_orphaned_pointers(const Place& place) {
    for (const FolderEntry& entry : view_.list(place.folder)) {
      const auto target =
          is_link_to_step(entry) ? view_.storage().link_target(view_.path_of(entry.name)) : std::nullopt;
      const std::string name = target ? normalised_path(join_path(place.folder, *target)) : "";
      if (going_.contains(name) && !output_.contains(name)) take(entry.name);
    }
  }

  void clear(const Place& place) {
    take_orphaned_pointers(place);
    std::optional<Rival> rival = find_rival(place);
    std::vector<std::string> data;  // Of a checkpoint that is not an earlier output of ours.
    std::ranges::copy_if(going_, std::back_inserter(data), [&](const std::string& name) {
      return path_under(place.folder, name) && !earlier_.contains(name) && !is_side_file(base_name(name)) &&
             !name.ends_with(manifest_name);
    });
    if (!rival && (data.empty() || !destination_.overwrite)) return;

    const std::vector<std::string> occupant =
        place.may_replace ? rivals_.occupant_of(place) : std::vector<std::string>();
    const std::set<std::string> its_files(occupant.begin(), occupant.end());
    const auto is_its = [&](const std::string& name) { return its_files.contains(name); };
    if (rival && destination_.mirrors_step && std::ranges::any_of(staying_, is_its) &&
        std::ranges::none_of(going_, is_its)) {
      result_.remarks.push_back(
          fmt::format("the mirror keeps {}, which the step no longer has", list_some(rival->names)));
      return;
    }
    if (!is_only_checkpoint(its_files, data)) {
      if (rival) throw refusal_of(*rival);
      return;
    }
    take_all(occupant);
    take_stale_manifests(place);
    if (const auto remaining = find_rival(place)) throw refusal_of(*remaining);
  }

  /// What is read only after the output may stay if it is an export, or the source itself.
  std::optional<Rival> find_rival(const Place& place) {
    std::optional<Rival> rival = rivals_.find(place, going_);
    if (!rival || rival->is_in_front) return rival;
    if (is_source(*rival)) return std::nullopt;
    if (!rival->may_stay) return rival;
    staying_beside_.insert(rival->names.begin(), rival->names.end());
    return std::nullopt;
  }

  [[nodiscard]] bool is_source(const Rival& rival) const {
    return std::ranges::any_of(rival.names, [&](const std::string& name) { return guard_.is_read(name); });
  }

  /// A loader puts a tokenizer together from all its files, so no older one may stay beside those of the output.
  void take_older_tokenizer(const Place& place) {
    const auto is_new = [&](const std::string& name) {
      return parent_of(name) == place.folder && is_known_as(&Trainer::tokenizer_files, base_name(name));
    };
    const bool has_new = std::ranges::any_of(output_, is_new);
    for (const std::string& name : view_.matches(place.folder, "*")) {
      if (output_.contains(name) || guard_.is_read(name)) continue;
      if (has_new && is_known_as(&Trainer::tokenizer_files, base_name(name))) take(name);
      if (is_side_file(base_name(name))) staying_beside_.insert(name);
    }
  }

  void remark_on_what_stays() {
    for (const FolderEntry& entry : view_.list("")) {
      const bool is_written = std::ranges::count(conversion_.layout.pointers, entry.name, &Pointer::name) != 0;
      if (conversion_.is_copy() && !destination_.shares_folder && is_link_to_step(entry) && !is_written)
        staying_beside_.insert(entry.name);
    }
    std::vector<std::string> names;
    std::ranges::copy_if(staying_beside_, std::back_inserter(names),
                         [&](const std::string& name) { return !going_.contains(name) && !output_.contains(name); });
    if (!names.empty())
      result_.remarks.push_back(fmt::format("not part of this output, and left in place: {}", list_some(names, 6)));
  }

  /// False where the output takes the place of one checkpoint, such as an export, and the folder reads as another.
  [[nodiscard]] bool is_only_checkpoint(const std::set<std::string>& occupant,
                                        const std::vector<std::string>& data) const {
    const auto is_its = [&](const std::string& name) { return occupant.contains(name); };
    const auto is_earlier_data = [&](const std::string& name) {
      return earlier_.contains(name) && !name.ends_with(manifest_name);
    };
    const bool replaces_any = !data.empty() || std::ranges::any_of(going_, is_earlier_data);
    const auto is_its_data = [&](const std::string& name) { return is_its(name) && !is_side_file(base_name(name)); };
    return !replaces_any || std::ranges::any_of(going_, is_its_data);
  }

  [[nodiscard]] Error refusal_of(const Rival& rival) const {
    const std::string what =
        rival.names.empty() ? rival.kind : fmt::format("{} ({})", rival.kind, list_some(rival.names));
    if (is_source(rival)) {
      return view_.refusal("", fmt::format("holds the source, {}, which would be read with the output or in its place; "
                                           "write into a new folder, which may lie inside this one",
                                           what));
    }
    return view_.refusal("",
                         fmt::format("also holds {}, which would be read with the output or in its place, and which "
                                     "--overwrite does not remove; move it away, or write elsewhere",
                                     what));
  }

  /// Once files have begun to move, it would be too late to find this.
  void check_folders() const {
    std::set<std::string> folders;
    for (const std::string& name : output_) {
      for (std::string folder = parent_of(name); !folder.empty();)
        folders.insert(std::exchange(folder, parent_of(folder)));
    }
    for (const std::string& folder : folders) {
      const FolderEntry* entry = view_.find(folder);
      if (entry == nullptr || going_.contains(folder) || !view_.storage().traits(destination_.path).has_links) continue;
      if (!entry->is_folder || entry->obstacle != Obstacle::none)
        throw view_.refusal(
            folder, "is not a readable folder, but the output needs a folder there; write to another destination");
      Disk& disk = view_.storage().disk();
      if (disk.mount_of(view_.path_of(folder)).device != disk.mount_of(destination_.path).device)
        throw view_.refusal(folder, "lies on another file system than the destination; write to another destination");
    }
  }

  void spare_the_source() {
    std::erase_if(result_.in_the_way, [&](const std::string& name) {
      if (!guard_.is_of_source(name, earlier_.contains(name))) return false;
      const Manifest::File* planned = conversion_.manifest.find(name);
      if (planned == nullptr || !planned->side || !view_.storage().traits(destination_.path).can_rename) {
        throw view_.refusal(name, planned != nullptr || name.ends_with(manifest_name)
                                      ? "belongs to the source, which is never replaced; write to another destination"
                                      : "belongs to the source, which is never removed, and would be read with the "
                                        "output or in its place; write to another destination");
      }
      result_.in_place.push_back(name);
      if (view_.find(name)->size != planned->size)
        result_.remarks.push_back(
            fmt::format("'{}' belongs to the source, so it stays as it is, and is not the output's", name));
      return true;
    });
  }

  const Destination& destination_;
  const Conversion& conversion_;
  DestinationView view_;
  SourceGuard guard_;
  std::set<std::string> output_;
  RivalSearch rivals_;
  std::set<std::string> staying_;  ///< Of the output, and right as they are.
  std::set<std::string> going_;
  std::set<std::string> earlier_;         ///< What an earlier run has written as another output than the source.
  std::set<std::string> staying_beside_;  ///< What a loader may yet take for part of the output.
  Clearance result_;
};

}  // namespace

Clearance clearance_for(const Workspace& workspace, const Destination& destination, const Conversion& conversion,
                        const std::string& manifest_file, const std::vector<bool>& is_here,
                        const std::vector<bool>& is_left) {
  if (std::ranges::find(is_here, true) == is_here.end()) return {};
  return Clearing(workspace, destination, conversion).run(manifest_file, is_here, is_left);
}

void check_may_replace(const Storage& storage, const Destination& destination, const Clearance& clearance) {
  if (clearance.in_the_way.empty() || destination.overwrite) return;
  throw Error(
      ErrorKind::usage, destination.path,
      fmt::format("already holds {}, which this conversion or copy did not write; write elsewhere, {}",
                  list_some(clearance.in_the_way),
                  !storage.traits(destination.path).can_rename
                      ? "since nothing in a bucket is ever overwritten; 'reshard upload' adds the new steps of a run"
                      : "or replace with --overwrite"));
}

}  // namespace reshard

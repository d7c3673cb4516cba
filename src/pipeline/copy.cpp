#include "pipeline/copy.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/text.hpp"
#include "pipeline/copy_contents.hpp"
#include "pipeline/diagnosis.hpp"
#include "pipeline/pointers.hpp"
#include "pytorch/rank_files.hpp"
#include "pytorch/weight_files.hpp"
#include "storage/path.hpp"
#include "trainer/names.hpp"
#include "trainer/trainer.hpp"

namespace reshard {
namespace {

constexpr int deepest_folder = 32;
constexpr const char* marker_glob =
    "@(?(*/).metadata|?(*/)@(model.safetensors|pytorch_model.bin|model.pt)|*reshard.json|*.index.json|?(*/"
    ")metadata.@(yaml|json))";

/// The way from one folder of the source to a name in it.
std::string relative_to(const std::string& folder, const std::string& name) {
  std::string up;
  std::string common = folder;
  for (; !path_under(common, name); common = parent_of(common)) up += "../";
  return up + *path_under(common, name);
}

class Walk {
 public:
  Walk(Inputs& inputs, Source& source) : inputs_(inputs), source_(source) {}

  /// A folder's pointers are read before its subfolders are listed, so that none names a step that is not yet whole.
  void visit(const std::string& folder, int depth) {
    if (depth > deepest_folder)
      throw input_error("has folders more than {} deep; do its links form a loop?", deepest_folder);
    const SourceFiles here = source_.files(folder);
    const std::vector<std::string> folders = source_.folders(folder);
    std::vector<std::string> names = names_of(here);
    names.insert(names.end(), folders.begin(), folders.end());
    std::set<std::string> links;
    for (const auto& of_rank : gather(inputs_.group, links_among(names))) {
      for (const Pointer& link : of_rank) {
        if (links.insert(link.name).second) pointers.push_back(link);
      }
    }
    for (const SourceFile* file : here) {
      if (source_.can_read(file->path) && !links.contains(file->name) && !take_as_pointer(*file)) files.push_back(file);
    }
    for (const std::string& inner : folders) {
      if (!links.contains(inner)) visit(inner, depth + 1);
    }
  }

  SourceFiles files;
  std::vector<Pointer> pointers;

 private:
  /// Links that stay inside the source stay links. Others, as in Hugging Face's cache, stand for their content.
  [[nodiscard]] std::vector<Pointer> links_among(const std::vector<std::string>& names) const {
    std::vector<Pointer> links;
    for (const std::string& root : source_.roots()) {
      for (const std::string& name : !inputs_.storage.traits(root).has_links ? std::vector<std::string>() : names) {
        const std::string path = join_path(root, name);
        if (!source_.can_read(path) || !inputs_.storage.link_target(path)) continue;
        if (const auto target = path_under(inputs_.storage.resolve(root), inputs_.storage.resolve(path)))
          links.push_back({name, relative_to(parent_of(name), *target), true});
      }
    }
    return links;
  }

  bool take_as_pointer(const SourceFile& file) {
    if (file.size > 4 * kib) return false;
    if (is_known_as(&Trainer::text_pointers, base_name(file.name)) ||
        is_known_as(&Trainer::copy_pointers, base_name(file.name))) {
      pointers.push_back({file.name, source_.read(file)});
      return true;
    }
    if (inputs_.storage.traits(file.path).has_links || !file.name.ends_with(symlink_suffix)) return false;
    const std::string key(trimmed(source_.read(file)));
    const auto target =
        path_under(file.path.substr(0, file.path.size() - file.name.size()), join_path(root_of(file.path), key));
    if (!stays_inside(key) || !target) return false;
    const std::string name = file.name.substr(0, file.name.size() - symlink_suffix.size());
    pointers.push_back({name, relative_to(parent_of(name), *target), true});
    return true;
  }

  Inputs& inputs_;
  Source& source_;
};

/// The file as one tensor of bytes, whose pieces lie in the records that have checksums and in the gaps between them.
Tensor content_of(const SourceFile& file, const std::vector<Record>& checked, Catalog& catalog) {
  Tensor content{.name = file.name, .shape = {file.size}};
  const RecordId whole = catalog.add({0, file.size, file.id});
  int64_t end = 0;
  const auto add_gap = [&](int64_t until) {
    if (until > end) content.add(View::dense(whole, end, DType::uint8, {until - end}), {end});
  };
  for (const Record& record : checked) {
    add_gap(record.base);
    const RecordId own = catalog.add({record.base, record.length, file.id, record.crc});
    content.add(View::dense(own, 0, DType::uint8, {record.length}), {record.base});
    end = record.base + record.length;
  }
  add_gap(file.size);
  content.finish();
  return content;
}

/// The names that a loader would take together with this file, or before it.
std::optional<std::string> claim_of(const std::string& name) {
  const std::string folder = escape_glob(parent_of(name));
  if (matches_glob(weight_files_glob, base_name(name))) return join_path(folder, weight_files_glob);
  for (const std::string_view index : {".safetensors.index.json", ".bin.index.json"}) {
    if (name.ends_with(index)) return escape_glob(name.substr(0, name.size() - std::strlen(".index.json")));
  }
  const auto digits = shard_in_name(name) ? number_after(name, "rank") : std::nullopt;
  return digits ? std::optional(RankedName{name.substr(0, digits->begin), name.substr(digits->end)}.glob())
                : std::nullopt;
}

/// What the source calls the destination, if that lies inside it. Or each copy would include the last.
std::set<std::string> names_of_destination(Workspace& workspace, const Source& source, const std::string& destination) {
  Storage& storage = workspace.destination_storage();
  std::vector<std::string> mine;
  for (const std::string& root : source.roots()) {
    if (destination.empty() || is_url(destination) != is_url(root) || !storage.look_up(destination) ||
        !workspace.inputs.storage.look_up(root))
      continue;
    if (const auto name = path_under(workspace.inputs.storage.resolve(root), storage.resolve(destination)))
      mine.push_back(*name);
  }
  std::set<std::string> names;
  for (const auto& of_rank : gather(workspace.group, mine)) names.insert(of_rank.begin(), of_rank.end());
  return names;
}

/// Folders stay writable for their owner, or no file could move into them.
void add_modes(const Source& source, const SourceFiles& files, Conversion& conversion) {
  std::map<std::string, int> modes;
  for (const SourceFile* file : files) {
    if (file->mode != 0) modes[file->name] = file->mode;
    for (std::string folder = file->name; !folder.empty();) {
      if (const int mode = source.mode_of(folder = parent_of(folder)); mode != 0) modes[folder] = mode | 0700;
    }
  }
  conversion.modes.assign(modes.begin(), modes.end());
}

}  // namespace

void describe_copy(Workspace& workspace, const SourceRequest& request, const std::string& destination,
                   Conversion& conversion) {
  const auto listing = request.paths.size() == 1 ? workspace.inputs.storage.list_once(request.paths.front()) : nullptr;
  conversion.source = std::make_unique<Source>(workspace.inputs, request.paths);
  Source& source = *conversion.source;
  if (!request.run.empty()) source.add_run(request.run);
  source.hide(names_of_destination(workspace, source, without_trailing_slashes(destination)));
  Walk walk(workspace.inputs, source);
  blame(source.label(), [&] { walk.visit("", 0); });
  for (const Unreadable& one : source.unreadable()) {
    if (one.was_entered && step_in_name(base_name(one.name))) throw one.error();
  }
  CopyContents contents = contents_of_copy(workspace, request, source, walk.files);
  if (walk.files.empty()) throw file_error(source.label(), "holds no file to copy");

  Layout& layout = conversion.layout;
  Manifest& manifest = conversion.manifest;
  manifest.format = manifest.source_format = contents.format;
  manifest.shards = contents.shards;
  manifest.step = contents.step;
  manifest.notes = contents.notes;
  note_unreadable(source, manifest.notes);
  std::vector<Tensor>& tensors = conversion.checkpoint.attached;
  tensors.reserve(walk.files.size());
  std::set<std::string_view> names;
  std::set<std::string> claims;
  for (const SourceFile* file : walk.files) {
    if (!stays_inside(file->name)) throw file_error(file->path, "has a name that would lead outside the destination");
    if (!names.insert(file->name).second)
      throw file_error(file->path, "differs from a file of the same name on another node or in another folder");
    source.use(*file);
    layout.files.push_back(
        file_of_tensor(tensors.emplace_back(content_of(*file, contents.checked[file->name], source.catalog()))));
    layout.files.back().shard = shard_in_name(file->name);
    layout.files.back().is_marker = matches_glob(marker_glob, file->name);
    manifest.add({file->name, file->size});
    if (const std::optional<std::string> claim = claim_of(file->name)) claims.insert(*claim);
    manifest.shards = std::max(manifest.shards, layout.files.back().shard.value_or(0) + 1);
  }
  layout.shards = manifest.source_shards = manifest.shards;
  layout.claims.assign(claims.begin(), claims.end());
  layout.pointers = std::move(walk.pointers);
  add_modes(source, walk.files, conversion);
  conversion.places = std::move(contents.places);
  conversion.copied_from = std::move(walk.files);
  conversion.is_sharded = manifest.shards > 1;
}

}  // namespace reshard

#include "pipeline/copy.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "pipeline/pointers.hpp"
#include "pipeline/steps.hpp"
#include "pytorch/rank_files.hpp"
#include "storage/path.hpp"

namespace reshard {
namespace {

constexpr int deepest_folder = 32;
constexpr const char* marker_glob = "@(?(*/).metadata|*reshard.json|*.index.json|?(*/)metadata.@(yaml|json))";
constexpr const char* text_pointers = "?(*/)latest?(_universal|_checkpointed_iteration.txt)";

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
      if (!links.contains(file->name) && !take_as_pointer(*file)) files.push_back(file);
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
      for (const std::string& name : is_url(root) ? std::vector<std::string>() : names) {
        const std::string path = join_path(root, name);
        if (!inputs_.storage.link_target(path)) continue;
        if (const auto target = path_under(inputs_.storage.resolve(root), inputs_.storage.resolve(path)))
          links.push_back({name, relative_to(parent_of(name), *target), true});
      }
    }
    return links;
  }

  bool take_as_pointer(const SourceFile& file) {
    if (file.size > 4 * kib) return false;
    if (matches_glob(text_pointers, file.name)) {
      pointers.push_back({file.name, source_.read(file)});
      return true;
    }
    if (!is_url(file.path) || !file.name.ends_with(symlink_suffix)) return false;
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

/// Opening it is the only way to know that no shard is missing.
void identify(const Workspace& workspace, SourceRequest request, Conversion& conversion) {
  request.read.only_listed = true;
  Workspace fresh = workspace.fresh();
  const bool is_unmarked_run = request.paths.size() == 1 && [&] {
    const Run run(workspace, request);
    return !run.has_pointer() && run.steps().size() > 1;
  }();
  const std::optional<Opened> opened = is_unmarked_run ? std::nullopt : try_to_open(fresh.inputs, request);
  Manifest& manifest = conversion.manifest;
  if (!opened) {
    manifest.format = manifest.source_format = "files";
    manifest.notes.unchecked(
        "the source is not one checkpoint of a known format, so nothing tells whether it is whole");
    return;
  }
  manifest.format = manifest.source_format = opened->checkpoint.format;
  manifest.shards = opened->checkpoint.shards;
  manifest.step = opened->checkpoint.step;
}

/// The CRCs that the source's own manifests give.
std::map<std::string, uint32_t> listed_crcs(Source& source, const SourceFiles& files) {
  std::map<std::string, uint32_t> crcs;
  for (const SourceFile* file : files) {
    if (!file->name.ends_with(manifest_name)) continue;
    const Manifest manifest =
        blame(file->path, [&] { return parse_manifest(source.read(*file), parent_of(file->name)); });
    for (const Manifest::File& listed : manifest.files) {
      if (!listed.side) crcs[listed.name] = listed.crc;
    }
  }
  return crcs;
}

}  // namespace

void describe_copy(Workspace& workspace, const SourceRequest& request, Conversion& conversion) {
  conversion.source = std::make_unique<Source>(workspace.inputs, request.paths);
  Source& source = *conversion.source;
  identify(workspace, request, conversion);
  Walk walk(workspace.inputs, source);
  blame(source.label(), [&] { walk.visit("", 0); });
  if (walk.files.empty()) throw file_error(source.label(), "holds no file to copy");
  const std::map<std::string, uint32_t> crcs = listed_crcs(source, walk.files);

  Layout& layout = conversion.layout;
  Manifest& manifest = conversion.manifest;
  std::vector<Tensor>& contents = conversion.checkpoint.attached;
  contents.reserve(walk.files.size());
  std::set<std::string_view> names;
  std::set<std::string> claims;
  for (const SourceFile* file : walk.files) {
    if (!stays_inside(file->name)) throw file_error(file->path, "has a name that would lead outside the destination");
    if (!names.insert(file->name).second)
      throw file_error(file->path, "has a namesake that differs from it, on another node or in another folder");
    source.use(*file);
    const auto crc = crcs.find(file->name);
    const RecordId record = source.catalog().add({0, file->size, file->id, crc == crcs.end() ? 0 : crc->second});
    const Tensor& content =
        contents.emplace_back(Tensor::of(file->name, View::dense(record, 0, DType::uint8, {file->size})));
    layout.files.push_back(file_of_tensor(content));
    layout.files.back().shard = shard_in_name(file->name);
    layout.files.back().is_marker = matches_glob(marker_glob, file->name);
    manifest.files.push_back({file->name, file->size});
    if (const auto digits = layout.files.back().shard ? number_after(file->name, "rank") : std::nullopt)
      claims.insert(RankedName{file->name.substr(0, digits->begin), file->name.substr(digits->end)}.glob());
    manifest.shards = std::max(manifest.shards, layout.files.back().shard.value_or(0) + 1);
  }
  layout.shards = manifest.source_shards = manifest.shards;
  layout.claims.assign(claims.begin(), claims.end());
  layout.pointers = std::move(walk.pointers);
  conversion.copied_from = std::move(walk.files);
  conversion.is_sharded = manifest.shards > 1;
}

}  // namespace reshard

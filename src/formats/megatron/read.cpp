#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/megatron/saved.hpp"
#include "storage/path.hpp"

namespace reshard::megatron {
namespace {

bool has_rank_folders(Source& source, const std::string& folder) {
  const auto is_of_rank = [](const std::string& name) { return matches_glob("mp_rank_+([0-9_])", base_name(name)); };
  return std::ranges::any_of(source.folders(folder), is_of_rank);
}

/// None unless the folder has Megatron's metadata.json.
Value backend_of(Source& source, const std::string& folder) {
  const SourceFile* file = source.find(join_path(folder, backend_name));
  if (file == nullptr || file->size > 4 * kib) return {};
  const auto is_megatrons = [](const Window& bytes) { return contains(bytes.read_all(), "sharded_backend"); };
  if (source.filter({file}, is_megatrons).empty()) return {};
  return blame(file->path, [&] { return parse_json(source.read(*file)).at("sharded_backend"); });
}

/// Empty if the source is an iteration's folder itself, or not Megatron's.
std::string tracked_folder(Source& source) {
  const SourceFile* tracker = source.find(std::string(tracker_name));
  if (tracker == nullptr) return "";
  const std::string text(tracker->size > 4 * kib ? "..." : trimmed(source.read(*tracker)));
  const std::optional<int64_t> iteration = parse_count(text);
  if (!iteration && text != "release")
    throw file_error(tracker->path, "expected an iteration or 'release', found {}; name an iteration's folder",
                     describe(text));
  std::string folder = iteration ? fmt::format("iter_{:07}", *iteration) : text;
  if (!has_rank_folders(source, folder) && backend_of(source, folder).is_none()) {
    throw file_error(tracker->path,
                     "names '{}', which has neither mp_rank folders nor {}; name the folder of a whole iteration",
                     folder, backend_name);
  }
  return folder;
}

}  // namespace

std::optional<Checkpoint> read(Source& source, const ReadOptions& options) {
  if (!source.is_folder()) return std::nullopt;
  const std::string folder = tracked_folder(source);
  const Value backend = backend_of(source, folder);
  if (backend.is_none() && !has_rank_folders(source, folder)) {
    if (source.find(std::string(common_name)) == nullptr || !dcp::is_in(source, "")) return std::nullopt;
    throw input_error("has Megatron's {} but not its {}, which is written last; the save did not finish", common_name,
                      backend_name);
  }
  if (!backend.is_none() && backend != "torch_dist")
    throw input_error("expected Megatron's backend 'torch_dist', found {}; have Megatron save it as that",
                      describe(backend));
  source.take_manifest_from(folder);
  const auto read_layout = [&](bool with_optimizer) {
    return (backend.is_none() ? read_legacy : read_dist)(source, folder, options, with_optimizer)
        .finish(source, options);
  };
  std::optional<Checkpoint> checkpoint;
  try {
    checkpoint = read_layout(true);
  } catch (const Error& error) {
    if (options.parts != Parts::model || !is_bad_input(error)) throw;
    checkpoint = read_layout(false);
    checkpoint->notes.remark("the optimizer cannot be read, so the values are the saved weights and not their masters");
  }
  const std::string name = folder.empty() ? base_name(without_trailing_slashes(source.roots().front())) : folder;
  checkpoint->native.set("release", name == "release" && !options.as_template);
  return checkpoint;
}

std::optional<RunPointers> run_pointers(const std::string& folder_name, std::span<const std::string> files) {
  const auto is_at_top = [](const std::string& name) { return name == backend_name || name.starts_with("mp_rank_"); };
  const std::optional<int64_t> iteration =
      folder_name.starts_with("iter_") ? parse_count(folder_name.substr(5)) : std::nullopt;
  if ((!iteration && folder_name != "release") || std::ranges::none_of(files, is_at_top)) return std::nullopt;
  return RunPointers{{{std::string(tracker_name), iteration ? std::to_string(*iteration) : folder_name}}};
}

}  // namespace reshard::megatron

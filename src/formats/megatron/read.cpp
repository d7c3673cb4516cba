#include <algorithm>

#include "base/text.hpp"
#include "codec/json.hpp"
#include "formats/megatron/megatron.hpp"
#include "formats/megatron/nemo.hpp"
#include "formats/megatron/run_config.hpp"
#include "formats/megatron/run_files.hpp"
#include "formats/megatron/saved.hpp"
#include "formats/shared/dcp/folders.hpp"
#include "formats/shared/verl/run.hpp"
#include "pytorch/side_files.hpp"
#include "storage/path.hpp"

namespace reshard::megatron {
namespace {

bool has_rank_folders(Source& source, const std::string& folder) {
  const auto is_of_rank = [](const std::string& name) { return matches_glob("mp_rank_+([0-9_])", base_name(name)); };
  return std::ranges::any_of(source.folders(folder), is_of_rank);
}

const SourceFile* backend_file(Source& source, const std::string& folder) {
  const SourceFile* file = source.find(join_path(folder, backend_name));
  const auto is_megatrons = [](const Window& bytes) { return contains(bytes.read_all(), "sharded_backend"); };
  return file == nullptr || file->size > 4 * kib || source.filter({file}, is_megatrons).empty() ? nullptr : file;
}

/// None unless the folder has Megatron's metadata.json.
Value backend_of(Source& source, const std::string& folder) {
  const SourceFile* file = backend_file(source, folder);
  return file == nullptr ? Value()
                         : blame(file->path, [&] { return parse_json(source.read(*file)).at("sharded_backend"); });
}

NativeFacts facts_of(const Value& native) {
  return {.model_settings = native.get("args"), .rank_grid = native.get("rng_shape")};
}

bool is_of_nemo(Source& source) {
  return std::ranges::count(source.folders(), nemo_weights) != 0 && backend_file(source, nemo_weights) != nullptr;
}

/// Empty if the source is an iteration's folder itself.
std::string tracked_folder(Source& source) {
  const SourceFile* tracker = source.find(std::string(tracker_name));
  if (tracker == nullptr) return is_of_nemo(source) ? nemo_weights : "";
  const std::string text(tracker->size > 4 * kib ? "..." : trimmed(source.read(*tracker)));
  const std::optional<int64_t> iteration = parse_count(text);
  if (!iteration && text != "release")
    throw file_error(tracker->path, "expected an iteration or 'release', found {}; name an iteration's folder",
                     describe(text));
  return iteration ? fmt::format("iter_{:07}", *iteration) : text;
}

/// For a checkpoint that has none of its own. None if there is no config either.
Value args_beside(Source& source, const std::string& folder) {
  const SourceFile* file = source.find(folder == nemo_weights ? nemo_settings : join_path(folder, run_config_name));
  return file == nullptr ? Value() : blame(file->path, [&] { return args_of_config(source.read(*file)); });
}

Saved read_any_layout(Source& source, const std::string& folder, const ReadOptions& options) {
  const Value backend = backend_of(source, folder);
  if (backend == "torch_dist") return read_dist(source, folder, args_beside(source, folder), options);
  if (!backend.is_none())
    throw input_error("expected Megatron's backend 'torch_dist', found {}; have Megatron save it as that",
                      describe(backend));
  if (has_rank_folders(source, folder)) return read_legacy(source, folder, options);
  if (folder.empty())
    throw input_error("has Megatron's {} but not its {}, which is written last; the save did not finish", common_name,
                      backend_name);
  std::optional<Saved> saved;
  if (source.find(join_path(folder, ".metadata")) != nullptr)
    saved = read_fsdp(source, folder, args_beside(source, folder), options);
  if (saved) return std::move(*saved);
  const SourceFile* tracker = source.find(std::string(tracker_name));
  throw file_error((tracker != nullptr ? tracker : source.find(std::string(latest_state_name)))->path,
                   "names '{}', which has neither mp_rank folders nor {}; name the folder of a whole iteration", folder,
                   backend_name);
}

/// verl keeps no `args`, and has the optimizer in a folder of its own, or in a form that only its job can place.
Checkpoint read_of_verl(Source& source, const std::string& folder, ReadOptions options) {
  const std::string weights = join_path(folder, "dist_ckpt");
  const std::string export_folder = join_path(folder, "huggingface");
  if (std::ranges::count(source.folders(folder), weights) == 0)
    throw input_error("is of verl's Megatron backend, which has saved the weights as a model folder; name '{}'",
                      export_folder);
  if (backend_of(source, weights) != "torch_dist")
    throw input_error("expected Megatron's backend 'torch_dist' in '{}', found {}; did the save finish?", weights,
                      describe(backend_of(source, weights)));
  const bool wants_optimizer = std::exchange(options.parts, Parts::model) != Parts::model;
  Checkpoint checkpoint = read_dist(source, weights, {}, options).finish(source, options);
  if (wants_optimizer)
    checkpoint.main().optimizer().unsupported =
        "verl's Megatron backend does not record how it has split the optimizer, and loads it at any data-parallel "
        "size";
  for (const SourceFile* file : source.files(export_folder)) {
    if (is_side_file(base_name(file->name))) add_side_file(checkpoint, source, *file, base_name(file->name));
  }
  return checkpoint;
}

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  if (!source.is_folder()) return false;
  // slime's FSDP backend has the same pointer, and steps with a folder for each part.
  const auto is_of_slime = [&] {
    return std::ranges::count(source.folders(tracked_folder(source)), join_path(tracked_folder(source), "model")) != 0;
  };
  if (source.find(std::string(tracker_name)) != nullptr && !found_or_damaged(std::not_fn(is_of_slime))) return false;
  return source.find(std::string(tracker_name)) != nullptr || has_rank_folders(source, "") ||
         backend_file(source, "") != nullptr || is_of_nemo(source) ||
         source.find(std::string(latest_state_name)) != nullptr ||
         (source.find(std::string(common_name)) != nullptr && dcp::is_in(source, "")) ||
         verl::folder_of_megatron_model(source);
}

Checkpoint read(Source& source, const ReadOptions& options) {
  if (const auto of_verl = verl::folder_of_megatron_model(source)) return read_of_verl(source, *of_verl, options);
  const std::string folder = latest_folder(source, tracked_folder(source));
  if (folder != nemo_weights) source.take_manifest_from(folder);
  Checkpoint checkpoint = read_any_layout(source, folder, options).finish(source, options);
  take_run_files(checkpoint, source, folder);
  if (folder == nemo_weights) {
    checkpoint.native = checkpoint.native.without({"has_args"});  // NeMo's files are not kept true, so we save them.
    checkpoint.native.set("layout", "nemo");
    checkpoint.native.set("nemo_context", read_nemo_context(source));
  }
  const std::string name = folder.empty() ? base_name(without_trailing_slashes(source.roots().front())) : folder;
  checkpoint.native.set("release", name == "release" && !options.as_template);
  return checkpoint;
}

std::optional<RunPointers> run_pointers(const std::string& folder_name, std::span<const std::string> files) {
  const auto is_at_top = [](const std::string& name) { return name == backend_name || name.starts_with("mp_rank_"); };
  const std::optional<int64_t> iteration =
      folder_name.starts_with("iter_") ? parse_count(folder_name.substr(5)) : std::nullopt;
  if ((!iteration && folder_name != "release") || std::ranges::none_of(files, is_at_top)) return std::nullopt;
  return RunPointers{{{std::string(tracker_name), iteration ? std::to_string(*iteration) : folder_name}}};
}

const Format format{
    .name = format_name,
    .summary = "Megatron-LM, Megatron-Bridge and NeMo 2: mp_rank folders, torch_dist or fsdp_dtensor",
    .kind = Format::Kind::sharded,
    .detect = detect,
    .read = read,
    .facts_of = facts_of,
    .writer = {.prepare = prepare, .lay_out = lay_out, .settings = settings, .run_pointers = run_pointers},
    .dialect = family::Dialect::megatron,
    .holds_slices = true,
    .has_ranks_by_name = true};

}  // namespace reshard::megatron

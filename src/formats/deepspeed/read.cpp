#include <algorithm>

#include "base/text.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "storage/path.hpp"

namespace reshard::deepspeed {
namespace {

const SourceFile* pointer_of(Source& source) {
  for (const char* name : {"latest", "latest_universal"}) {
    if (const SourceFile* pointer = source.find(name); pointer != nullptr && pointer->size <= 4 * kib) return pointer;
  }
  return nullptr;
}

std::vector<std::string> tags_in(Source& source) {
  std::vector<std::string> tags = source.folders();
  std::erase_if(tags, [&](const std::string& folder) { return !zero::has_files(source, folder); });
  return tags;
}

/// Empty if the source is a tag folder itself.
std::string find_tag(Source& source) {
  if (zero::has_files(source, "")) return "";
  if (const SourceFile* pointer = pointer_of(source)) {
    std::string tag = without_trailing_slashes(trimmed(source.read(*pointer)));
    if (stays_inside(tag) && zero::has_files(source, tag)) return tag;
    throw file_error(pointer->path,
                     "names the tag '{}', but no such folder holds DeepSpeed's files; name a tag folder as the source",
                     tag);
  }
  const std::vector<std::string> tags = tags_in(source);
  if (tags.size() > 1) throw input_error("has the tags {} and no 'latest'; name the folder of one", list_some(tags));
  return tags.at(0);
}

NativeFacts facts_of(const Value& native) { return {.is_hashed = !native.has("is_joined") && !native.has("degrees")}; }

}  // namespace

bool detect(Source& source, const ReadOptions& /*options*/) {
  return zero::has_files(source, "") || pointer_of(source) != nullptr || !tags_in(source).empty();
}

Checkpoint read(Source& source, const ReadOptions& options) {
  const std::string tag = find_tag(source);
  const std::vector<std::string> folders = source.folders(tag);
  const auto has = [&](std::string_view name) {
    return std::ranges::find(folders, join_path(tag, name)) != folders.end();
  };
  if (has("offloaded_tensors"))
    throw input_error(
        "was trained with DeepSpeed's NVMe offload (it has offloaded_tensors), which reshard does not read");
  source.take_manifest_from(tag);
  const SourceFiles files = source.files(tag);
  Checkpoint checkpoint = zero::read_files(source, files, has("zero") ? join_path(tag, "zero") : "", options);
  // A template's tag is of its own step, but Lightning looks for the one that it always gives.
  const bool keeps_tag = !options.as_template || checkpoint.state.has("pytorch-lightning_version");
  if (checkpoint.native.is_dict() && keeps_tag && !tag.empty() && !tag.starts_with("global_step"))
    checkpoint.native.set("tag", tag);
  if (const SourceFile* script = source.find("zero_to_fp32.py")) source.use(*script);
  return checkpoint;
}

const Format format{.name = zero::format_name,
                    .summary = "DeepSpeed ZeRO, stages 0 to 3, and Universal Checkpoints",
                    .kind = Format::Kind::sharded,
                    .detect = detect,
                    .read = read,
                    .facts_of = facts_of,
                    .writer = {.lay_out = lay_out, .settings = settings, .run_pointers = run_pointers},
                    .has_ranks_by_name = true};

}  // namespace reshard::deepspeed

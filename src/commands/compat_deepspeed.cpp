#include "base/text.hpp"
#include "commands/compat.hpp"
#include "storage/path.hpp"

namespace reshard::cli {
namespace {

Exit run_compat_deepspeed(const Call& call) {
  const Arguments& arguments = call.arguments;
  if (arguments.operands().size() != 2)
    throw usage_error("expected two folders: reshard compat zero-to-fp32 CHECKPOINT OUT");
  OutputRequest output{.format = "zero-to-fp32", .selection = {Parts::model}};
  for (const char* flag : {"safe_serialization", "exclude_frozen_parameters"}) {
    if (arguments.has(flag)) output.settings.set(flag, true);
  }
  if (arguments.has("max_shard_size")) output.settings.set("max_shard_size", arguments.text("max_shard_size"));
  const std::string& path = arguments.operands()[1];
  const bool is_file = matches_glob("*.@(bin|pt|pth)", path);
  if (is_file) output.settings.set("name", base_name(path));
  const SourceRequest source{{join_path(arguments.operands()[0], arguments.text("tag"))}, "deepspeed", {Parts::model}};
  return imitate(call, source, output, is_file ? parent_of(path) : path);
}

}  // namespace

Command zero_to_fp32_command() {
  return {.name = "compat zero-to-fp32",
          .operands = "CHECKPOINT OUT",
          .summary = "stand in for DeepSpeed's zero_to_fp32.py",
          .details =
              "OUT is a folder or, as in old releases, a .bin or .pt file. Unlike that script, it keeps the frozen "
              "weights\n"
              "of stage 1 and the type of integer buffers, and replaces files only with --overwrite.",
          .examples = {"reshard compat zero-to-fp32 checkpoint-12 weights --safe_serialization"},
          .options = {{"The tool's own options",
                       {{"tag", "TAG", "by default the one in 'latest'", 't'},
                        {"max_shard_size", "SIZE", "5GB by default"},
                        {"safe_serialization", "", "write safetensors"},
                        {"exclude_frozen_parameters", "", "leave those out"},
                        {"debug", "", "accepted, and has no effect", 'd'}}},
                      destination_options(),
                      run_options(),
                      bucket_options()},
          .run = run_compat_deepspeed};
}

}  // namespace reshard::cli

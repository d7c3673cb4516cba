#include <algorithm>

#include "base/text.hpp"
#include "commands/compat.hpp"
#include "source/patterns.hpp"
#include "storage/path.hpp"

namespace reshard::cli {
namespace {

Exit run_torchacc(const Call& call) {
  const Arguments& arguments = call.arguments;
  const std::string folder = required(arguments, "ckpt_dir");
  const Parts parts =
      arguments
          .choice<Parts>("ckpt_type", {{"all", Parts::all}, {"model", Parts::model}, {"optimizer", Parts::optimizer}})
          .value_or(Parts::all);
  OutputRequest output{
      .format = "torchacc", .shards = arguments.count("reshard_num").value_or(1), .selection = {parts}};
  std::vector<std::string> paths;
  for (const std::string part : {"model", "optimizer"}) {
    const std::string sharded = fmt::format("rank-*-of-*-{}.pth", part);
    const std::string saved =
        arguments.text(part + "_save_name_pattern", output.shards > 1 ? sharded : part + "_consolidated.pth");
    if (!stays_inside(saved))
      throw usage_error("--{}_save_name_pattern must be a name inside --save_dir, found '{}'", part, saved);
    output.settings.set(part, saved);
    paths.push_back(join_path(escape_glob(folder), arguments.text(part + "_ckpt_name_pattern", sharded)));
  }
  if (parts == Parts::model) paths.pop_back();
  // The model's files help to tell which parameter an optimizer id stands for, but need not be there.
  if (parts == Parts::optimizer &&
      std::ranges::min(gather(call.group, int{expand_path(local_storage(), paths.front()).empty()})) == 1) {
    paths.erase(paths.begin());
  }
  SourceRequest source = source_request(call, paths);
  source.format = "xla-fsdp";
  source.read.parts = parts;
  return imitate(call, source, output, arguments.text("save_dir", folder));
}

Exit run_xla_consolidate(const Call& call) {
  const std::string prefix = required(call.arguments, "ckpt_prefix");
  const std::string given = call.arguments.text("save_path");
  const std::string path = given.empty() ? prefix + "_consolidated.pth" : given;
  const SourceRequest source{{prefix + call.arguments.text("ckpt_suffix", "*.pth")}, "xla-fsdp", {Parts::model}};
  return imitate(
      call, source,
      {.format = "xla-consolidate", .selection = {Parts::model}, .settings = Value::dict({{"name", base_name(path)}})},
      parent_of(path));
}

}  // namespace

Command torchacc_command() {
  return {.name = "compat torchacc",
          .summary = "stand in for TorchAcc's consolidate_and_reshard_fsdp_ckpts",
          .details =
              "It has that tool's flags, defaults, file names and trees. Unlike it, it replaces files only with "
              "--overwrite.",
          .examples = {"reshard compat torchacc --ckpt_dir step1000",
                       "reshard compat torchacc --ckpt_dir step1000 --reshard_num 4 --save_dir step1000-w4"},
          .options = compat_options(
              {{"ckpt_dir", "DIR", "the folder of the shards"},
               {"model_ckpt_name_pattern", "GLOB", "by default rank-*-of-*-model.pth"},
               {"optimizer_ckpt_name_pattern", "GLOB", "by default rank-*-of-*-optimizer.pth"},
               {"ckpt_type", "PART", "all (the default), model or optimizer"},
               {"reshard_num", "M", "the new number of shards; 1, the default, consolidates"},
               {"save_dir", "DIR", "by default --ckpt_dir"},
               {"model_save_name_pattern", "NAME",
                "by default model_consolidated.pth, or rank-*-of-*-model.pth, where the stars become the rank and M"},
               {"optimizer_save_name_pattern", "NAME", "likewise"}}),
          .run = run_torchacc};
}

Command xla_consolidate_command() {
  return {.name = "compat xla-consolidate",
          .summary = "stand in for torch_xla.distributed.fsdp.consolidate_sharded_ckpts",
          .details =
              "It has that tool's flags, defaults, file name and tree. Unlike it, it replaces a file only with "
              "--overwrite.",
          .examples = {"reshard compat xla-consolidate --ckpt_prefix step1000/final --ckpt_suffix '_rank-*-of-*.pth'"},
          .options = compat_options({{"ckpt_prefix", "PATH", "what the shards' paths start with"},
                                     {"ckpt_suffix", "GLOB", "the rest of their paths; by default *.pth"},
                                     {"save_path", "FILE", "by default the prefix and _consolidated.pth"}}),
          .run = run_xla_consolidate};
}

}  // namespace reshard::cli

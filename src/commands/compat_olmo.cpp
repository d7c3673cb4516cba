#include "commands/compat.hpp"

namespace reshard::cli {
namespace {

Exit run_compat_olmo(const Call& call) {
  const Arguments& arguments = call.arguments;
  if (arguments.operands().size() != 2) throw usage_error("expected two folders: reshard compat olmo-unshard IN OUT");
  const Parts parts = arguments.has("model-only") ? Parts::model : Parts::all;
  const auto format = arguments.choice<std::string>("type", {{"torch_legacy", "olmo-legacy"},
                                                             {"local", "olmo-local"},
                                                             {"olmo_core", "olmo-core"},
                                                             {"torch_new", "olmo-core"}});
  OutputRequest output{.format = "olmo-unshard", .selection = {parts}};
  if (arguments.has("safe-tensors")) output.settings.set("safe-tensors", true);
  return imitate(call, {{arguments.operands()[0]}, format.value_or(""), {parts}}, output, arguments.operands()[1]);
}

}  // namespace

Command olmo_unshard_command() {
  return {
      .name = "compat olmo-unshard",
      .operands = "IN OUT",
      .summary = "stand in for OLMo's scripts/unshard.py",
      .details =
          "It has that script's flags, file names and trees. Unlike it, it never keeps one rank's RNG state for all,\n"
          "and replaces files only with --overwrite.",
      .examples = {"reshard compat olmo-unshard step1000 step1000-unsharded",
                   "reshard compat olmo-unshard step1000 weights --model-only --safe-tensors"},
      .options = {{"The tool's own options",
                   {{"type", "NAME", "torch_legacy, local, olmo_core or torch_new; detected by default"},
                    {"model-only", "", "write only the model and the config"},
                    {"safe-tensors", "", "write OLMo's kind of safetensors"},
                    {"use-legacy-shared-mem-impl", "", "accepted, and has no effect"}}},
                  destination_options(),
                  run_options(),
                  bucket_options()},
      .run = run_compat_olmo};
}

}  // namespace reshard::cli

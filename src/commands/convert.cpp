#include "commands/writing.hpp"

namespace reshard::cli {
namespace {

Exit run_convert(const Call& call) {
  std::vector<std::string> paths = call.arguments.operands();
  if (paths.size() < 2) throw usage_error("convert expects a source and a destination: reshard convert SRC... DST");
  const Destination destination = destination_of(call.arguments, paths.back());
  paths.pop_back();
  const OutputRequest output = output_request(call);
  Workspace workspace = workspace_of(call);
  Conversion conversion;
  describe_conversion(workspace, open_checkpoint(workspace.inputs, source_request(call, workspace, paths)), output,
                      conversion);
  return write_and_report(call, workspace, conversion, destination);
}

}  // namespace

Command convert_command() {
  return {.name = "convert",
          .operands = "SRC... DST",
          .summary = "rewrite a checkpoint for another world size or framework",
          .details =
              "SRC is a folder, a file, a glob or a path with {rank}; several paths form one source.\n"
              "DST is a folder. It looks like a checkpoint only once all of it is there.",
          .examples = {"reshard convert step1000 export                  # whole tensors, as safetensors",
                       "mpirun -n 8 reshard convert step1000 step1000-w48 --shards 48",
                       "reshard convert zero/step1000 fsdp/step1000 --like fsdp/step1",
                       "reshard convert step1000 weights --to torch --only model --dtype bfloat16",
                       "reshard convert fp8-model bf16-model --dequantize",
                       "reshard convert lora/checkpoint-500 merged --base base-model"},
          .options = {output_options(), selection_options(), compute_options(), source_options(), destination_options(),
                      run_options(), bucket_options()},
          .run = run_convert,
          .common_options = {"to", "shards", "like", "reset", "config", "tp", "pp", "only", "dtype", "step",
                             "overwrite", "dry-run"}};
}

}  // namespace reshard::cli

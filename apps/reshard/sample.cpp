#include "pipeline/sample.hpp"

#include "writing.hpp"

namespace reshard::cli {
namespace {

Exit run(const Call& call) {
  const Arguments& arguments = call.arguments;
  if (arguments.operands().size() != 1) throw usage_error("sample expects one destination: reshard sample DST");
  const OutputRequest output = output_request(call);
  const SampleRequest request{.size_bytes = arguments.size("size").value_or(64 * mib),
                              .layers = arguments.count("layers"),
                              .largest_bytes = arguments.size("largest"),
                              .with_optimizer = output.selection.parts != Parts::model};
  if (output.format.empty() && output.shards)
    throw usage_error("--shards needs --to, since a sample has no format of its own");
  Workspace workspace = workspace_of(call);
  Conversion conversion(workspace, {.checkpoint = make_sample(request, workspace.inputs.catalog)}, output);
  return write_and_report(call, workspace, conversion, destination_of(arguments, arguments.operands().front()));
}

}  // namespace

Command sample_command() {
  return {.name = "sample",
          .operands = "DST",
          .summary = "write a synthetic checkpoint, to try a cluster out",
          .details = "It has float32 linear layers and AdamW state. The same options always give the same values.",
          .examples = {"mpirun -n 16 reshard sample trial --to xla-fsdp --shards 64 --size 100G"},
          .options = {{"Sample",
                       {{"size", "SIZE", "of all the tensors together; 64M by default"},
                        {"layers", "N", "by default, enough to make each weight about 16 MiB"},
                        {"largest", "SIZE", "the size of the embedding; that of a layer by default"}}},
                      output_options(),
                      selection_options(),
                      destination_options(),
                      run_options(),
                      bucket_options()},
          .run = run};
}

}  // namespace reshard::cli

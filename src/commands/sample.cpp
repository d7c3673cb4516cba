#include "pipeline/sample.hpp"

#include "commands/writing.hpp"

namespace reshard::cli {
namespace {

Exit run_sample(const Call& call) {
  const Arguments& arguments = call.arguments;
  if (arguments.operands().size() != 1) throw usage_error("sample expects one destination: reshard sample DST");
  const SampleRequest request{.size_bytes = arguments.size("size").value_or(64 * mib),
                              .layers = arguments.count("layers"),
                              .largest_bytes = arguments.size("largest"),
                              .with_optimizer = selection_of(arguments).parts != Parts::model};
  return write_made_up(call, [&](Inputs& inputs) { return make_sample(request, inputs.catalog); });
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
          .run = run_sample};
}

}  // namespace reshard::cli

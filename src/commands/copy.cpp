#include "pipeline/copy.hpp"

#include "commands/writing.hpp"

namespace reshard::cli {
namespace {

Exit run_copy(const Call& call) {
  std::vector<std::string> paths = call.arguments.operands();
  if (paths.size() < 2) throw usage_error("copy expects a source and a destination: reshard copy SRC... DST");
  const Destination destination = destination_of(call.arguments, paths.back());
  paths.pop_back();
  Workspace workspace = workspace_of(call);
  Conversion conversion;
  describe_copy(workspace, source_request(call, workspace, paths), destination.path, conversion);
  return write_and_report(call, workspace, conversion, destination);
}

}  // namespace

Command copy_command() {
  return {
      .name = "copy",
      .operands = "SRC... DST",
      .summary = "copy a checkpoint or a run unchanged, between disks, nodes and buckets",
      .details =
          "Each rank sends the files that it can see. Files that are there already are compared and kept.\n"
          "Links become .symlink objects in a bucket, and links again on a disk. Pointers are written last.",
      .examples = {"srun --mpi=pmix reshard copy /local/step1000 /shared/step1000     # gather from the nodes' disks",
                   "reshard copy run/step1000 s3://bucket/run/step1000 --latest --bwlimit 200M"},
      .options = {source_options(), destination_options(), run_options(), bucket_options()},
      .run = run_copy};
}

}  // namespace reshard::cli

#include "codec/json.hpp"
#include "commands/requests.hpp"
#include "pipeline/verify.hpp"

namespace reshard::cli {
namespace {

Exit run_digest(const Call& call) {
  if (call.arguments.operands().empty()) throw usage_error("digest expects a source: reshard digest SRC...");
  Workspace workspace = workspace_of(call);
  Opened opened = open_checkpoint(workspace.inputs, source_request(call, workspace, call.arguments.operands()));
  transform_as_asked(call, workspace, opened, compute_request(call.arguments));
  Notes notes;
  const Digest digest = digest_of(workspace, opened.checkpoint, notes);
  call.console.notes(notes);
  call.console.document(to_json(to_value(digest)) + "\n");
  return Exit::done;
}

}  // namespace

Command digest_command() {
  return {
      .name = "digest",
      .operands = "SRC...",
      .summary = "print a hash of each tensor that does not depend on the layout, as JSON",
      .details = "Keep it in a repository, and 'verify --digest' checks any later form of the checkpoint against it.",
      .examples = {"reshard digest step1000 > step1000.digest.json"},
      .options = {selection_options(), compute_options(), source_options(), run_options(), bucket_options()},
      .run = run_digest};
}

}  // namespace reshard::cli

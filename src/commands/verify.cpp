#include "pipeline/verify.hpp"

#include "base/text.hpp"
#include "commands/average.hpp"
#include "commands/junit.hpp"
#include "commands/requests.hpp"
#include "family/crossing.hpp"
#include "pipeline/steps.hpp"
#include "transform/like/like.hpp"

namespace reshard::cli {
namespace {

constexpr size_t most_lines = 50;

VerifyOptions options_of(const Arguments& arguments) {
  VerifyOptions options{.wants_finite = arguments.has("finite")};
  if (arguments.has("atol") || arguments.has("rtol"))
    options.tolerance = {arguments.number("atol").value_or(0), arguments.number("rtol").value_or(0)};
  return options;
}

Verdict judge(const Call& call, Workspace& workspace) {
  const Arguments& arguments = call.arguments;
  const std::vector<std::string>& paths = arguments.operands();
  const Parts parts = selection_of(arguments).parts;
  const VerifyOptions options = options_of(arguments);
  ComputeRequest computed = compute_request(arguments);
  Opened a = arguments.has("average")
                 ? open_for_average(call, workspace, {paths.begin(), paths.end() - 1}, computed)
                 : open_checkpoint(workspace.inputs, source_request(call, workspace, {paths.front()}));
  if (arguments.has("like")) return verify_fit(workspace, std::move(a), output_request(call));
  if (const std::string path = arguments.text("digest"); arguments.has("digest")) {
    const Digest digest =
        blame(path, [&] { return parse_digest(text_of_file(call.group, workspace.inputs.storage, path)); });
    transform_as_asked(call, workspace, a, computed);
    return verify(workspace, a.checkpoint, digest, parts, options);
  }
  if (paths.size() == 1) return verify(workspace, a, options);

  Opened b = open_checkpoint(
      workspace.inputs, or_newest_step(workspace, {.paths = {paths.back()},
                                                   .read = {.parts = parts, .takes_first_copy = a.takes_first_copy},
                                                   .storage = &workspace.destination_storage()}));
  transform_as_asked(call, workspace, a, computed, &b.checkpoint);
  blame(paths.back(), [&] { select({.parts = parts}, b.checkpoint); });
  name_ids_after(a.checkpoint.main(), b.checkpoint.main().optimizer(), "the second checkpoint", a.checkpoint.notes);
  name_ids_after(b.checkpoint.main(), a.checkpoint.main().optimizer(), "the first checkpoint", a.checkpoint.notes);
  if (!arguments.has("rules"))
    family::meet_at_hub(a.checkpoint, b.checkpoint, workspace.inputs.catalog, rotary_of(arguments));
  return verify(workspace, a, b, options);
}

void check_usage(const Arguments& arguments) {
  const bool averages = arguments.has("average");
  if (averages && arguments.operands().size() < 2)
    throw usage_error("--average expects the sources and then their average");
  if (!averages && (arguments.has("weights") || arguments.has("last") || arguments.has("no-normalize")))
    throw usage_error("--weights, --last and --no-normalize apply only with --average");
  const size_t count = averages ? 2 : arguments.operands().size();
  if (count == 1 && !compute_request(arguments).empty() && !arguments.has("digest") && !arguments.has("like"))
    throw usage_error("--dequantize, --base and --merge need something to compare with: verify SRC DST");
  if (count != 1 && count != 2)
    throw usage_error("verify expects one checkpoint or two; quote a glob, so that it stays one word");
  if (count + (arguments.has("digest") ? 1 : 0) + (arguments.has("like") ? 1 : 0) > 2)
    throw usage_error("verify takes only one of these: a second checkpoint, --digest or --like");
  if (count == 1 && options_of(arguments).tolerance)
    throw usage_error("--atol and --rtol apply only between two checkpoints");
}

void report(const Call& call, const Workspace& workspace, const Verdict& verdict) {
  const Arguments& arguments = call.arguments;
  const bool compares = arguments.operands().size() >= 2 || arguments.has("digest");
  Value findings = Value::list();
  Lines text;
  for (const Finding& finding : verdict.findings) {
    findings.push_back(Value::dict({{"kind", finding.kind}, {"subject", finding.subject}, {"text", finding.text}}));
    if (text.size() < most_lines) text.push_back(fmt::format("{}: {}", finding.subject, finding.text));
  }
  const bool ok = verdict.findings.empty();
  if (ok && arguments.has("like")) {
    text.push_back("fits: " + counted(verdict.tensors, "tensor"));
  } else if (ok) {
    text.push_back(fmt::format("{}: {}, {} read", compares ? "equal" : "intact", counted(verdict.tensors, "tensor"),
                               format_size(verdict.bytes_read)));
  } else {
    text.push_back(counted(std::ssize(verdict.findings), compares ? "difference" : "fault") +
                   (verdict.findings.size() > most_lines ? "; --json lists them all" : ""));
  }
  const Value json = Value::dict({{"ok", ok},
                                  {"tensors", verdict.tensors},
                                  {"findings", findings},
                                  {"bytes", Value::dict({{"read", verdict.bytes_read}})},
                                  {"phases", phases_of(workspace)},
                                  {"notes", to_value(verdict.notes)}});
  call.console.notes(verdict.notes);
  if (ok) {
    call.console.report(json, text);
  } else {
    call.console.answer(json, text);
  }
}

Exit run_verify(const Call& call) {
  check_usage(call.arguments);
  Workspace workspace = workspace_of(call);
  Verdict verdict;
  std::optional<SharedError> refusal;
  try {
    together(call.group, [&] { verdict = judge(call, workspace); });
  } catch (const SharedError& error) {
    // Metadata and tiny tensors are checked while the checkpoint is opened.
    if (error.kind() != ErrorKind::checksum) refusal = error;
    verdict.findings = {{refusal ? "error" : "checksum", error.path(), error.problem()}};
  }
  // Also after a refusal, so that CI never shows an earlier run's report.
  together(call.group, [&] {
    if (!call.arguments.has("junit") || call.group.rank() != 0) return;
    const std::string suite = "reshard verify " + join(call.arguments.operands(), " ");
    local_storage().put(call.arguments.text("junit"), junit_report(suite, verdict, call.console.seconds_since_start()),
                        Durability::unsynced);
  });
  if (refusal) throw SharedError(*refusal);
  report(call, workspace, verdict);
  return verdict.findings.empty() ? Exit::done : Exit::differs;
}

}  // namespace

Command verify_command() {
  return {.name = "verify",
          .operands = "A [B]",
          .summary = "check a checkpoint against its checksums, a digest, a job, or another in any layout",
          .details =
              "It exits 1 on a difference or a failed checksum. The selection and the source's options apply to A,\n"
              "so that 'verify SRC DST' takes those of the conversion that made DST.",
          .examples = {"reshard verify step1000 --finite", "mpirun -n 8 reshard verify step1000 step1000-w48",
                       "reshard verify step1000 weights --only model --dtype bfloat16",
                       "reshard verify s3://bucket/step1000 --digest step1000.digest.json --junit report.xml"},
          .options = {{"Verify",
                       {{"digest", "FILE", "compare with what 'reshard digest' has printed"},
                        {"like", "CKPT", "tell whether A can be converted for the job that saved CKPT"},
                        {"reset", "NAME...", "with --like: what may start afresh"},
                        rotary_option(),
                        {"average", "", "the last checkpoint is to be the average of those before it"},
                        {"config", "PATH", "with computed weights: what the conversion was given"},
                        {"atol", "X", "floating values are equal if |a - b| <= atol + rtol x |b|, and in any dtypes"},
                        {"rtol", "X", ""},
                        {"finite", "", "NaN and infinity are faults, and not just noted"},
                        {"junit", "FILE", "also write the result as JUnit XML"}}},
                      selection_options(),
                      compute_options(),
                      average_options(),
                      source_options(),
                      run_options(),
                      bucket_options()},
          .run = run_verify};
}

}  // namespace reshard::cli

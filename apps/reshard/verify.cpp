#include "pipeline/verify.hpp"

#include "base/text.hpp"
#include "formats/hf/config.hpp"
#include "requests.hpp"
#include "transform/rules/translation.hpp"

namespace reshard::cli {
namespace {

constexpr size_t most_lines = 50;

Verdict judge(const Call& call) {
  const std::vector<std::string>& paths = call.arguments.operands();
  const Selection selection = selection_of(call.arguments);
  Workspace workspace = workspace_of(call);
  Opened a = open_checkpoint(workspace.inputs, source_request(call, {paths.front()}));
  if (paths.size() == 1) return verify(workspace, a);

  Opened b = open_checkpoint(workspace.inputs, {.paths = {paths.back()}, .read = {.parts = selection.parts}});
  blame(paths.front(), [&] {
    select(selection, a.checkpoint);
    const Catalog& catalog = workspace.inputs.catalog;
    if (b.checkpoint.format == "per-rank" || !call.arguments.has("rules")) return;
    const Value config =
        hf::config_of(b.checkpoint.side_file("config.json") != nullptr ? b.checkpoint : a.checkpoint, catalog);
    translate(a.checkpoint, Rules(config).add(rules_of(call)), Direction::forward, catalog);
  });
  blame(paths.back(), [&] { select({.parts = selection.parts}, b.checkpoint); });
  return verify(workspace, a.checkpoint, b.checkpoint);
}

Exit run(const Call& call) {
  const size_t count = call.arguments.operands().size();
  if (count != 1 && count != 2)
    throw usage_error("verify expects one checkpoint or two; quote a glob, so that it stays one word");
  Verdict verdict;
  try {
    together(call.group, [&] { verdict = judge(call); });
  } catch (const Error& error) {
    // Metadata and tiny tensors are checked while the checkpoint is opened.
    if (error.kind() != ErrorKind::checksum) throw;
    verdict.findings = {{"checksum", error.path(), error.problem()}};
  }

  Value findings = Value::list();
  Lines text;
  for (const Finding& finding : verdict.findings) {
    findings.push_back(Value::dict({{"kind", finding.kind}, {"subject", finding.subject}, {"text", finding.text}}));
    if (text.size() < most_lines) text.push_back(fmt::format("{}: {}", finding.subject, finding.text));
  }
  const bool ok = verdict.findings.empty();
  if (ok) {
    text.push_back(fmt::format("{}: {}, {} read", count == 1 ? "intact" : "equal", counted(verdict.tensors, "tensor"),
                               format_size(verdict.bytes_read)));
  } else {
    text.push_back(counted(std::ssize(verdict.findings), count == 1 ? "fault" : "difference") +
                   (verdict.findings.size() > most_lines ? "; --json lists them all" : ""));
  }
  const Value json = Value::dict({{"ok", ok},
                                  {"tensors", verdict.tensors},
                                  {"findings", findings},
                                  {"bytes", Value::dict({{"read", verdict.bytes_read}})},
                                  {"notes", to_value(verdict.notes)}});
  call.console.notes(verdict.notes);
  ok ? call.console.report(json, text) : call.console.answer(json, text);
  return ok ? Exit::done : Exit::differs;
}

}  // namespace

Command verify_command() {
  return {.name = "verify",
          .operands = "A [B]",
          .summary = "check one checkpoint against its checksums, or two by value across layouts",
          .details =
              "It exits 1 on a difference or a failed checksum. The selection and the source's options apply to A,\n"
              "so that 'verify SRC DST' takes those of the conversion that made DST.",
          .examples = {"reshard verify step1000", "mpirun -n 8 reshard verify step1000 step1000-w48",
                       "reshard verify step1000 weights --only model --dtype bfloat16"},
          .options = {selection_options(), source_options(), run_options()},
          .run = run};
}

}  // namespace reshard::cli

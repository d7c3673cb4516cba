#include "commands/junit.hpp"

#include "base/text.hpp"

namespace reshard::cli {

std::string junit_report(const std::string& suite, const Verdict& verdict, double seconds) {
  std::string cases;
  for (const Finding& finding : verdict.findings) {
    cases += fmt::format(
        R"(    <testcase classname="reshard.{0}" name="{1}"><failure type="{0}" message="{2}">{2}</failure></testcase>)"
        "\n",
        finding.kind, escape_markup(finding.subject), escape_markup(finding.text));
  }
  if (cases.empty())
    cases = fmt::format(R"(    <testcase classname="reshard" name="{}"/>)"
                        "\n",
                        counted(verdict.tensors, "tensor"));
  std::string notes;
  for (const Note& note : verdict.notes.all()) notes += fmt::format("{}: {}\n", note.kind, escape_markup(note.text));
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{}" tests="{}" failures="{}" errors="0" time="{:.3f}">
{}    <system-out>{}</system-out>
  </testsuite>
</testsuites>
)",
                     escape_markup(suite), std::max<size_t>(verdict.findings.size(), 1), verdict.findings.size(),
                     seconds, cases, notes);
}

}  // namespace reshard::cli

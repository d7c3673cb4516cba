/// A verdict as JUnit XML, which CI systems show as test results.
#pragma once

#include "pipeline/verify.hpp"

namespace reshard::cli {

/// One test case that passes, or a failed one for each finding.
[[nodiscard]] std::string junit_report(const std::string& suite, const Verdict& verdict, double seconds);

}  // namespace reshard::cli

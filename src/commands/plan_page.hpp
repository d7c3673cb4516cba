/// A plan as one self-contained web page. It has no script, so nothing that a checkpoint says can become one.
#pragma once

#include "pipeline/write_output.hpp"

namespace reshard::cli {

struct PlanPage {
  Estimate plan;
  std::string html;
};

[[nodiscard]] PlanPage page_of_plan(const Workspace& workspace, const Conversion& conversion, int ranks,
                                    const std::string& summary);

}  // namespace reshard::cli

/// The help texts and the man page, all made from the table of commands.
#pragma once

#include "commands/command.hpp"

namespace reshard::cli {

[[nodiscard]] std::string overview_of(const std::vector<Command>& commands);
[[nodiscard]] std::string help_of(const Command& command, bool shows_all);
[[nodiscard]] std::string man_page_of(const std::vector<Command>& commands);

}  // namespace reshard::cli

/// SIGUSR1, SIGTERM and SIGINT ask the program to stop at the next block. A second SIGINT ends it at once, which is
/// safe too, and loses only what the journal does not have yet.
#pragma once

namespace reshard::cli {

void catch_stop_signals();
[[nodiscard]] int stop_signals_received();

}  // namespace reshard::cli

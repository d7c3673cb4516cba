#include "signals.hpp"

#include <atomic>
#include <csignal>

#include <unistd.h>

#include "commands/command.hpp"

namespace reshard::cli {
namespace {

std::atomic<int> received = 0;
std::atomic<int> interrupts = 0;

extern "C" void on_signal(int number) {
  ++received;
  if (number == SIGINT && ++interrupts > 1) ::_exit(static_cast<int>(Exit::stopped));
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGUSR1, SIGTERM, SIGINT}) ::sigaction(number, &action, nullptr);
  // A limit on the size of files then gives an error that names the file.
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
}

int stop_signals_received() { return received; }

}  // namespace reshard::cli

"""The `reshard` command of the wheel. It lies outside the package, whose imports would slow every start."""

import os
import signal
import sys


def main() -> None:
    """The program stays in the package, where it finds its libraries and plug-ins."""
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and the program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "reshard", "bin", "reshard")
    os.execv(program, [program, *sys.argv[1:]])

"""The wheel's `stoker` command. It stands outside the package, so that it starts without importing NumPy."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "stoker" / "bin" / "stoker", ["stoker", *sys.argv[1:]])

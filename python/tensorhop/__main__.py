"""The `tensorhop` command."""

import os
import signal
import sys

from . import _command


def main() -> int:
    for number in signal.SIGINT, signal.SIGPIPE:  # They end it, as they do the C++ program.
        signal.signal(number, signal.SIG_DFL)
    return _command.run([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())

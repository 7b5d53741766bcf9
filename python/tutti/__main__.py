"""The `tutti` command, which is a native program inside the package."""

import os
import signal
import sys

from tutti._library import packaged


def main() -> None:
    # Python ignores these, and the ranks that `tutti run` starts would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(packaged("bin/tutti"), ["tutti", *sys.argv[1:]])


if __name__ == "__main__":
    main()

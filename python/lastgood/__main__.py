"""The `lastgood` command."""

import signal
import sys

from . import _delegated, _native


def main() -> None:
    # Python's own handler only sets a flag, which the command would never look at.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.argv[1:2] == ["--delegated"]:
        sys.exit(_delegated.main(sys.argv[2]))
    sys.exit(_native.main([sys.executable, "-m", "lastgood"], ["lastgood", *sys.argv[1:]]))


if __name__ == "__main__":
    main()

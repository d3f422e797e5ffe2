"""The ``dyn-prof`` command."""

import signal
import sys

from dyn_prof import _native


def main() -> int:
    # Python's own handler would only run once the command had returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["dyn-prof", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())

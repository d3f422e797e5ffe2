"""For the ranks of a script that has a gloo process group."""

import os
import sys

import dyn_prof


def leave(status=0):
    """Ends the process without tearing Python down.

    A thread of gloo's drops a collective's tensors after its caller has gone on. If Python has
    begun to exit by then, that thread cannot get the GIL, and the process aborts.
    """
    dyn_prof.shutdown()
    sys.stdout.flush()
    os._exit(status)

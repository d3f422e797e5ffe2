"""Has the recorder told when a rank polls a collective, which would otherwise look like work."""

import functools
import sys

from dyn_prof import _native

_follow_polls = functools.cache(_native.follow_polls)


def follow() -> None:
    """A job with no process group is left as it is."""
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if getattr(c10d, "is_initialized", bool)():
        _follow_polls(sys.modules["torch"].distributed.Work)

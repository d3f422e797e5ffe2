"""The way to `dyn_prof.results`, which a job that never reads any does not import."""

from typing import TYPE_CHECKING

from dyn_prof._calls import StrPath

if TYPE_CHECKING:
    from dyn_prof.results import Job


def open(dir: StrPath | None = None, *copies: StrPath) -> "Job":
    """A job from outside, live or ended: ``dyn_prof.open("run/prof").findings()``.

    Without `dir`, it is your only live job on this host. Several directories are copies of those of
    hosts that share no disk. It needs no `init`, and unlike the job's own calls, it raises.
    """
    from dyn_prof.results import Job

    return Job(dir, *copies)

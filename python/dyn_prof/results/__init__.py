"""What `dyn_prof.open` gives. Each list of dataclasses goes straight into ``pandas.DataFrame``."""

from dyn_prof.results._captures import (
    Capture,
    CaptureError,
    Device,
    Line,
    Module,
    Op,
    RankSummary,
    Receipt,
    Summary,
    Total,
    TracedStep,
)
from dyn_prof.results._findings import Attempt, End, Evidence, Explanation, Finding, Frame
from dyn_prof.results._history import Event, History, Memory, Number, RankHistory, RolledUp, Step
from dyn_prof.results._job import Job
from dyn_prof.results._last_step import Ending, Group, Operation, Snapshot, Worker

__all__ = [
    "Attempt",
    "Capture",
    "CaptureError",
    "Device",
    "End",
    "Ending",
    "Event",
    "Evidence",
    "Explanation",
    "Finding",
    "Frame",
    "Group",
    "History",
    "Job",
    "Line",
    "Memory",
    "Module",
    "Number",
    "Op",
    "Operation",
    "RankHistory",
    "RankSummary",
    "Receipt",
    "RolledUp",
    "Snapshot",
    "Step",
    "Summary",
    "Total",
    "TracedStep",
    "Worker",
]

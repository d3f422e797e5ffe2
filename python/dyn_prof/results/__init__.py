"""What `dyn_prof.open` gives. Each list of dataclasses goes straight into ``pandas.DataFrame``."""

from dyn_prof.results._captures import (
    Capture,
    CaptureError,
    Device,
    Op,
    RankSummary,
    Receipt,
    Summary,
    Total,
    TracedStep,
)
from dyn_prof.results._findings import Attempt, Evidence, Explanation, Finding, Frame
from dyn_prof.results._history import Event, History, Memory, Number, RankHistory, RolledUp, Step
from dyn_prof.results._job import Job

__all__ = [
    "Attempt",
    "Capture",
    "CaptureError",
    "Device",
    "Event",
    "Evidence",
    "Explanation",
    "Finding",
    "Frame",
    "History",
    "Job",
    "Memory",
    "Number",
    "Op",
    "RankHistory",
    "RankSummary",
    "Receipt",
    "RolledUp",
    "Step",
    "Summary",
    "Total",
    "TracedStep",
]

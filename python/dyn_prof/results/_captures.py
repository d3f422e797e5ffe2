"""Captures, their receipts, and what ``dyn-prof summary --json`` prints of their traces."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dyn_prof.results import _command
from dyn_prof.results._findings import Finding
from dyn_prof.results._loading import load


@dataclass(frozen=True, slots=True)
class TracedStep:
    """The last five fields are the parts of `ms`."""

    rank: int | None
    step: int
    ms: float
    collective_ms: float
    compute_ms: float
    communication_ms: float
    data_ms: float
    optimizer_ms: float
    other_ms: float


@dataclass(frozen=True, slots=True)
class Total:
    rank: int | None
    name: str
    count: int
    total_us: float


@dataclass(frozen=True, slots=True)
class Op(Total):
    calls: int
    self_us: float
    flops: float | None
    flops_per_second: float | None


@dataclass(frozen=True, slots=True)
class Module:
    """With all that is in it, but for `self_us`."""

    rank: int | None
    name: str
    parent: str | None
    calls: int
    forward_us: float
    backward_us: float
    self_us: float
    operator_us: float
    communication_us: float
    flops: float


@dataclass(frozen=True, slots=True)
class Line:
    """A line of the job's own, with the libraries that it calls."""

    rank: int | None
    function: str
    file: str
    line: int | None
    total_us: float
    other_us: float
    doing: str | None
    module: str | None


@dataclass(frozen=True, slots=True)
class Device:
    span_us: float
    busy_us: float
    idle_us: float
    compute_us: float
    communication_us: float
    overlap_us: float


@dataclass(frozen=True, slots=True)
class RankSummary:
    """One trace."""

    rank: int | None
    file: Path
    device: Device | None
    collective_us: float
    data_loader_us: float
    optimizer_us: float
    warnings: list[str]
    steps: list[TracedStep] = field(repr=False)
    ops: list[Op] = field(repr=False)
    kernels: list[Total] = field(repr=False)
    collectives: list[Total] = field(repr=False)
    ranges: list[Total] = field(repr=False)
    modules: list[Module] = field(repr=False)
    lines: list[Line] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Summary:
    """Its tables have the rows of all its ranks."""

    ranks: list[RankSummary]
    straggler: int | None
    findings: list[Finding]
    warnings: list[str]

    @property
    def steps(self) -> list[TracedStep]:
        return [row for rank in self.ranks for row in rank.steps]

    @property
    def ops(self) -> list[Op]:
        return [row for rank in self.ranks for row in rank.ops]

    @property
    def kernels(self) -> list[Total]:
        return [row for rank in self.ranks for row in rank.kernels]

    @property
    def collectives(self) -> list[Total]:
        return [row for rank in self.ranks for row in rank.collectives]

    @property
    def ranges(self) -> list[Total]:
        return [row for rank in self.ranks for row in rank.ranges]

    @property
    def modules(self) -> list[Module]:
        return [row for rank in self.ranks for row in rank.modules]

    @property
    def lines(self) -> list[Line]:
        return [row for rank in self.ranks for row in rank.lines]


@dataclass(frozen=True, slots=True)
class Receipt:
    """A rank's account of a capture. The last fields are an operator check's, or of memory."""

    id: str
    task: str
    rank: int
    host: str
    pid: int
    outcome: str
    reason: str | None
    first_step: int | None
    last_step: int | None
    lockstep: bool
    files: list[Path]
    stall_ms: float
    warnings: list[str]
    backend: str | None
    events: int | None
    bytes: int | None
    step_ms_before: float | None
    step_ms_during: float | None
    trigger: dict[str, Any] | None
    metadata: dict[str, Any]
    shed: dict[str, int] | None
    checked: int | None
    skipped: int | None
    dropped: int | None
    mismatch_count: int | None
    mismatches: list[dict[str, Any]]
    growth: list[dict[str, Any]]
    peak: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class Capture:
    id: str
    dirs: list[Path]
    """Where its receipts are: one folder, or one in each copy of a host's directory."""
    receipts: list[Receipt]
    warnings: list[str]
    """What looked wrong with the request, if `Job.profile` has just made it."""

    def summary(self) -> Summary:
        """Says where the time of a profile went."""
        document = _command.ask("summary", self.dirs)
        return load(Summary, document | {"findings": document["finding_details"]})


class CaptureError(RuntimeError):
    """A capture was asked for, and is not done on every rank."""

    capture: Capture
    """With the receipts that there are."""

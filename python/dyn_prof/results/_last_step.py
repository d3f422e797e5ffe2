"""How a process ended, and where it was in the step that it never ended."""

from dataclasses import dataclass

from dyn_prof.results._findings import Frame


@dataclass(frozen=True, slots=True)
class Ending:
    how: str
    """One of normally, exit, exception and signal."""
    status: int | None
    signal: str | None
    exception: str | None
    message: str | None
    frames: list[Frame]


@dataclass(frozen=True, slots=True)
class Worker:
    """A data loader's process."""

    pid: int
    state: str
    frames: list[Frame]


@dataclass(frozen=True, slots=True)
class Operation:
    """A collective, a send or a receive that has not finished."""

    sequence: int | None
    kind: str
    sizes: list[list[int]]
    dtype: str | None
    peer: int | None
    is_usual: bool


@dataclass(frozen=True, slots=True)
class Group:
    """A process group, as one of its members sees it."""

    name: str
    members: list[int]
    issued: int
    pending: list[Operation]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """All of a rank at one moment. Frames come innermost first."""

    rank: int
    attempt: int
    step: int
    unix_ms: float
    excuse: str | None
    state: str
    frames: list[Frame]
    """Those of the thread that steps, whose `state` that is."""
    threads: list[list[Frame]]
    workers: list[Worker]
    groups: list[Group]
    stopped_ranks: list[int]

"""What ``dyn-prof history --json`` prints. Each row also has its rank and attempt."""

from dataclasses import dataclass, field

from dyn_prof.results._last_step import Ending, Snapshot


@dataclass(frozen=True, slots=True)
class _Row:
    rank: int
    attempt: int


@dataclass(frozen=True, slots=True)
class Step(_Row):
    step: int
    ms: float


@dataclass(frozen=True, slots=True)
class RolledUp(_Row):
    """Older steps, whose own times are gone."""

    first_step: int
    last_step: int
    min_ms: float
    typical_ms: float
    max_ms: float
    total_ms: float


@dataclass(frozen=True, slots=True)
class Number(_Row):
    """A logged number. Once rolled up, it is the mean of `count` values from `step` on."""

    step: int
    name: str
    value: float
    count: int


@dataclass(frozen=True, slots=True)
class Memory(_Row):
    """The most that was seen in some steps."""

    first_step: int
    last_step: int
    resident_bytes: int | None
    worker_bytes: int | None
    device_allocated_bytes: int | None
    device_reserved_bytes: int | None


@dataclass(frozen=True, slots=True)
class Event(_Row):
    first_step: int
    last_step: int
    kind: str
    name: str | None
    """Of the capture, the compiled function, or the number that was NaN."""
    reason: str | None
    ms: float | None


@dataclass(frozen=True, slots=True)
class RankHistory(_Row):
    """One process, for as long as its step numbers rise."""

    host: str
    pid: int
    started_unix_ms: float
    ended_unix_ms: float
    steps: list[Step] = field(repr=False)
    rolled_up: list[RolledUp] = field(repr=False)
    numbers: list[Number] = field(repr=False)
    memory: list[Memory] = field(repr=False)
    events: list[Event] = field(repr=False)
    ending: Ending | None = field(repr=False)
    """None if it is running, or was killed."""
    snapshots: list[Snapshot] = field(repr=False)


@dataclass(frozen=True, slots=True)
class History:
    """Its tables have the rows of all its ranks."""

    ranks: list[RankHistory]
    unseen: list[str]

    @property
    def steps(self) -> list[Step]:
        return [row for rank in self.ranks for row in rank.steps]

    @property
    def rolled_up(self) -> list[RolledUp]:
        return [row for rank in self.ranks for row in rank.rolled_up]

    @property
    def numbers(self) -> list[Number]:
        return [row for rank in self.ranks for row in rank.numbers]

    @property
    def memory(self) -> list[Memory]:
        return [row for rank in self.ranks for row in rank.memory]

    @property
    def events(self) -> list[Event]:
        return [row for rank in self.ranks for row in rank.events]

    @property
    def snapshots(self) -> list[Snapshot]:
        return [row for rank in self.ranks for row in rank.snapshots]

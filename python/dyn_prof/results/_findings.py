"""What ``dyn-prof explain --json`` prints."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Frame:
    function: str
    file: str
    line: int | None


@dataclass(frozen=True, slots=True)
class Evidence:
    figures: dict[str, float]
    frames: list[Frame]
    """Innermost first."""


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    ranks: list[int]
    """Those at fault, and never those that only wait."""
    first_step: int | None
    last_step: int | None
    cause: str
    lost_ms: float
    text: str
    evidence: Evidence
    advice: str | None


@dataclass(frozen=True, slots=True)
class End:
    """How one rank ended, if it has."""

    attempt: int
    rank: int
    host: str
    pid: int
    how: str
    """One of running, normally, exit, exception, signal, oom_killer and unknown."""
    step: int
    unix_ms: float
    text: str
    frames: list[Frame]
    """Innermost first. Only a rank that a finding blames has any."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """The processes that ran together, from one start of the job to its end or its restart."""

    attempt: int
    is_restart: bool
    ranks: int
    world_size: int
    first_step: int | None
    last_step: int | None
    started_unix_ms: float
    ended_unix_ms: float
    ends: list[End] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Explanation:
    ranks: int
    wall_ms: float
    attempts: list[Attempt]
    goodput: dict[str, float]
    """Each part's share of the wall time, such as ``goodput["training"]``."""
    findings: list[Finding]
    """The costliest first."""
    unseen: list[str]
    """What the history does not hold, so that its absence from the findings means nothing."""

    @property
    def ends(self) -> list[End]:
        """Those of all attempts."""
        return [end for attempt in self.attempts for end in attempt.ends]

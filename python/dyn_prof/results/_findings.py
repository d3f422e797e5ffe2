"""What ``dyn-prof explain --json`` prints."""

from dataclasses import dataclass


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

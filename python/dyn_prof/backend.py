"""What a profiler must offer for dyn_prof to drive it: ``dyn_prof.init(dir, backend=yours)``."""

from typing import Protocol

from dyn_prof._native import Capture

__all__ = ["Backend", "Probe"]


class Probe(Protocol):
    """One capture's recorder. Inherit from it, and override what you need.

    All calls but `finish` and `close` hold the job, so they should be short. An exception in any
    of them fails the capture and nothing else; `stop` and `close` are still called.
    """

    name: str = "custom"
    """Its name in receipts."""
    thread_bound: bool = False
    """Whether only the thread that prepared it may start, step and stop it."""
    labels_steps: bool = False
    """Whether its trace has ``ProfilerStep#N`` events of its own."""
    expects_kernels: bool = False
    """Whether its trace should hold a device's kernels."""
    memory_factor: float = 1.0
    """Its memory at the peak of finishing, as a multiple of what recording took."""

    def prepare(self) -> None:
        """Warm-up begins."""
        return

    def start(self, step: int) -> None:
        """Recording begins, with the job's step `step`."""
        return

    def step(self, step: int) -> None:
        """One recorded step ends, and `step` begins."""
        return

    def stop(self) -> None:
        """Recording ends, or never begins."""
        return

    def finish(self) -> None:
        """Writes a Chrome trace to `Capture.trace_path`, on a thread of its own.

        If it writes nothing, the trace holds the steps and the markers alone.
        """
        return

    def close(self) -> None:
        """The capture is over, whatever came of it. Called on the thread of `finish`."""
        return


class Backend(Protocol):
    """Makes a probe for each capture. A `Probe` class that takes the capture is one."""

    def __call__(self, capture: Capture, /) -> Probe:
        """Must not start anything yet."""

"""Passing markers on to a vendor's own tools, during a capture."""

from typing import Any, Protocol

from dyn_prof._faults import Contained


class Markers(Protocol):
    """The calls of `torch_npu.npu.mstx`."""

    def mark(self, message: str, stream: Any, domain: str) -> object: ...
    def range_start(self, message: str, stream: Any, domain: str) -> int: ...
    def range_end(self, range_id: int, domain: str) -> object: ...


class Mirror:
    current: "Mirror | None" = None

    def __init__(self, vendor: Markers) -> None:
        self._vendor = vendor
        # By our id, or "step": the vendor's id, and the domain.
        self._open: dict[object, tuple[int, str]] = {}

    def begin_step(self, step: int) -> None:
        Mirror.current = self
        self.end("step")
        self.begin("step", f"step {step}", None, "default")

    def close(self) -> None:
        if Mirror.current is self:
            Mirror.current = None
        for key in list(self._open):
            self.end(key)

    def mark(self, message: object, stream: object, domain: object) -> None:
        with Contained():
            self._vendor.mark(str(message), stream, str(domain))

    def begin(self, key: object, message: object, stream: object, domain: object) -> None:
        with Contained():
            theirs = self._vendor.range_start(str(message), stream, str(domain))
            self._open[key] = theirs, str(domain)

    def end(self, key: object) -> None:
        with Contained():
            self._vendor.range_end(*self._open.pop(key))

"""Python's frames, as the extension takes them."""

from collections.abc import Iterable
from types import FrameType

# A function, its file, and a line.
Frame = tuple[str, str, int]


def described(frames: Iterable[tuple[FrameType, int]]) -> list[Frame]:
    codes = ((frame.f_code, line) for frame, line in frames)
    return [(getattr(it, "co_qualname", it.co_name), it.co_filename, line) for it, line in codes]

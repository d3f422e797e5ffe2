"""Wrapping one of torch's functions for as long as a capture needs to know of its calls."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from dyn_prof._torch.taps.base import never_compiled


@contextlib.contextmanager
def wrapping(owner: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Has calls of `owner.name` go to `wrapper`, with the original as its first argument."""
    original, is_wanted = getattr(owner, name), True

    @functools.wraps(original)
    @never_compiled
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if is_wanted else original(*args, **kwargs)

    setattr(owner, name, wrapped)
    try:
        yield
    finally:
        is_wanted = False
        # If the job has wrapped ours meanwhile, its own wrapper must stay.
        if getattr(owner, name) is wrapped:
            setattr(owner, name, original)

"""Captures that last as long as a ``with`` block."""

import json
import os
from typing import Any

from dyn_prof import _calls, _native
from dyn_prof._calls import StrPath
from dyn_prof._faults import Contained

_REQUEST_KEYS = ("rank_list", "limits", "metadata")


class Recording:
    """A capture of a block. Once the block has ended, its files are whole."""

    receipt: dict[str, Any] | None
    """This rank's receipt after the block, or None if nothing was recorded; the log says why."""

    def __init__(self, task: str, prof_dir: StrPath | None, options: dict[str, Any]) -> None:
        self.receipt = None
        self._task, self._prof_dir, self._options = task, prof_dir, options
        self._block: _native.Block | None = None
        self._has_joined = False

    def __enter__(self) -> "Recording":
        keys = None
        with Contained(f"{self._task} records nothing, for a bad option"):
            keys = json.dumps(self._keys(), default=_plain, allow_nan=False)
        if keys is None:
            return self
        if _calls.status()["status"] == "UNINITIALIZED":
            self._has_joined = _calls.init(self._prof_dir)
        self._block = _native.begin_block(keys)
        return self

    def __exit__(self, raised: type[BaseException] | None = None, *_: object) -> None:
        block, self._block = self._block, None
        try:
            self.receipt = (
                json.loads(block.end(raised.__name__ if raised else None)) if block else None
            )
        finally:
            if self._has_joined:
                self._has_joined = False
                _calls.shutdown()

    def _keys(self) -> dict[str, Any]:
        section = dict(self._options)
        keys = {key: section.pop(key) for key in _REQUEST_KEYS if key in section}
        if self._prof_dir is not None:
            keys["prof_dir"] = os.fsdecode(self._prof_dir) or "."
        return keys | {"task": self._task, "is_rank": "rank_list" in keys, self._task: section}


def dump(prof_dir: StrPath | None = None, **options: Any) -> Recording:
    """Dumps the tensors of a block: ``with dyn_prof.dump(level="mix", tensors=True): ...``

    `options` are the keys of a request's ``dump`` section, and ``rank_list``, ``limits`` and
    ``metadata``. `step()` within the block begins another step. If `init` has not been called,
    `prof_dir` is the control directory for the block.
    """
    return Recording("dump", prof_dir, options)


def crosscheck(prof_dir: StrPath | None = None, **options: Any) -> Recording:
    """Checks each operator of a block against a rerun: ``with dyn_prof.crosscheck() as check:``

    It is like `dump`, with the keys of a request's ``crosscheck`` section. Afterwards,
    ``check.receipt["mismatches"]`` lists what was wrong.
    """
    return Recording("crosscheck", prof_dir, options)


def _plain(value: Any) -> object:
    """What JSON holds in place of a path, a range or a set."""
    return os.fsdecode(value) if isinstance(value, os.PathLike) else list(value)

"""Runs ``dyn-prof --json``.

It has a process of its own, so that the caller's threads go on, Ctrl-C ends it wherever it is, and
the memory that a large job's history needs is given back.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

# This very package, wherever it was found, and without the start-up hooks of site-packages.
_MAIN = """import sys; sys.path[0] = sys.argv.pop(1)
from dyn_prof.__main__ import main; sys.exit(main())"""
_COMMAND = ["-S", "-c", _MAIN, str(Path(__file__).parents[2])]
_BAD_INPUT = 2


def run(name: str, operands: Iterable[Path], **flags: object) -> dict[str, Any]:
    """The command's document, which may have an error. A flag that is None is left out."""
    words = [_flag(key, value) for key, value in flags.items() if value is not None]
    done = subprocess.run(
        [sys.executable, *_COMMAND, name, "--json", *words, "--", *map(str, operands)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    try:
        document: dict[str, Any] = json.loads(done.stdout)
    except ValueError:
        said = done.stderr.decode(errors="replace").strip()
        raise RuntimeError(f"dyn-prof {name} ended with status {done.returncode}: {said}") from None
    if done.returncode == _BAD_INPUT:
        raise ValueError(document["error"])
    return document


def ask(name: str, operands: Iterable[Path], **flags: object) -> dict[str, Any]:
    """The same, unless it has an error."""
    document = run(name, operands, **flags)
    if document["error"]:
        raise RuntimeError(document["error"])
    return document


def _flag(key: str, value: object) -> str:
    flag = f"--{key.replace('_', '-')}"
    return flag if value is True else f"{flag}={_text(value)}"


def _text(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool | Mapping):
        return json.dumps(value)
    if isinstance(value, range) and value.step == 1:
        return f"{value.start}-{value.stop - 1}"
    return ",".join(map(str, value)) if isinstance(value, Iterable) else str(value)

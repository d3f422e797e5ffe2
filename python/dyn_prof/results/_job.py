"""A job, as it is seen from outside."""

import html
import json
import os
import tempfile
import threading
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from dyn_prof import _calls, _native
from dyn_prof._calls import StrPath
from dyn_prof.results import _command
from dyn_prof.results._captures import Capture, CaptureError, Summary
from dyn_prof.results._findings import Explanation, Finding
from dyn_prof.results._history import History
from dyn_prof.results._loading import load

# A step, ``range(100, 200)`` or ``"100-199"``.
Steps = int | range | str
# Seconds, or text such as ``"10m"``.
Time = float | timedelta | str


class Job:
    """Each call reads the job anew, so one object follows a live job and its restarts.

    A call raises ValueError for bad input, and RuntimeError if the answer is bad, as the command
    exits with 2 or 1.
    """

    dirs: list[Path]
    """Its control directory, or the copies of those of its hosts."""

    def __init__(self, dir: StrPath | None = None, *copies: StrPath) -> None:
        self.dirs = [_find(it) for it in (dir, *copies)]

    def __repr__(self) -> str:
        return f"Job({', '.join(repr(str(it)) for it in self.dirs)})"

    def _repr_html_(self) -> str:
        """A notebook shows the page of ``dyn-prof view --html``, in a sandboxed frame."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "page.html")
            _command.ask("view", self.dirs, html=file)
            page = html.escape(file.read_text(encoding="utf-8"))
        options = 'sandbox="allow-scripts allow-forms" style="width:100%;height:720px;border:0"'
        return f'<iframe title="dyn-prof" {options} srcdoc="{page}"></iframe>'

    def history(
        self,
        *,
        steps: Steps | None = None,
        since: Time | None = None,
        rank_list: Iterable[int] | None = None,
    ) -> History:
        """Step times, logged numbers, memory and events. Select a part of a large job."""
        flags = {"steps": steps, "since": _time(since), "rank_list": rank_list}
        return load(History, _command.ask("history", self.dirs, **flags))

    def explain(self, *, steps: Steps | None = None, since: Time | None = None) -> Explanation:
        """What slowed the job, how much of its time trained, and what could not be seen."""
        document = _command.ask("explain", self.dirs, steps=steps, since=_time(since))
        return load(Explanation, document)

    def findings(self, *, steps: Steps | None = None, since: Time | None = None) -> list[Finding]:
        """Those of `explain`, the costliest first."""
        return self.explain(steps=steps, since=since).findings

    def captures(self) -> list[Capture]:
        """Oldest first, with the receipts that they have so far."""
        found: dict[str, dict[str, Any]] = {}
        for dir in self.dirs:
            for id, receipts in json.loads(_native.captures_json(dir)):
                capture = found.setdefault(id, {"id": id, "dirs": [], "receipts": []})
                capture["dirs"].append(dir / "captures" / id)
                # A host also keeps those that other hosts sent it.
                known = {(it["rank"], it["host"], it["pid"]) for it in capture["receipts"]}
                new = [it for it in receipts if (it["rank"], it["host"], it["pid"]) not in known]
                capture["receipts"] += new
        return [load(Capture, found[id]) for id in sorted(found)]

    def summary(self, id: str | None = None) -> Summary:
        """Says where the time went in the profile `id`, or in the latest that has a trace."""
        for capture in reversed(self.captures()):
            has_trace = any(it.task == "profile" and it.files for it in capture.receipts)
            if capture.id == id or (id is None and has_trace):
                return capture.summary()
        what = "no profile" if id is None else f"no capture {id}"
        raise ValueError(f"{what} in {self.dirs[0]}; see captures(), or ask for one with profile()")

    def profile(
        self,
        *,
        wait: bool = True,
        timeout: Time | None = None,
        duration: Time | None = None,
        limits: Mapping[str, float] | None = None,
        **request: object,
    ) -> Capture:
        """Records the same steps on every rank of the live job: ``profile(active=3)``.

        `request` has the flags of ``dyn-prof profile``, in snake case. It raises `CaptureError`
        unless every rank is done. Like a timeout, Ctrl-C ends the wait but not the capture.
        """
        if wait and timeout is None and self._steps_here():
            raise RuntimeError(
                "this process is a rank of the job, and would wait for its own steps; "
                "pass wait=False, or a timeout if another thread steps"
            )
        request |= {"timeout": _time(timeout), "duration": _time(duration), **(limits or {})}
        document = _command.run("profile", self.dirs[:1], no_wait=not wait or None, **request)
        if document["id"] is None:
            raise RuntimeError(document["error"])
        capture = load(Capture, document | {"dirs": [self.dirs[0] / "captures" / document["id"]]})
        if document["error"]:
            error = CaptureError(document["error"])
            error.capture = capture
            raise error
        return capture

    def _steps_here(self) -> bool:
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and _calls.status()["dir"] == str(self.dirs[0])


def _find(dir: StrPath | None) -> Path:
    try:
        return _native.find_job(None if dir is None else os.fsdecode(dir))
    except RuntimeError as error:
        # With a path, that is the one bad answer.
        raise error if dir is None else FileNotFoundError(str(error)) from None


def _time(time: Time | None) -> str | None:
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    return seconds if seconds is None or isinstance(seconds, str) else f"{seconds:f}s"

"""A job whose threads stop in awkward frames, and which says where Python itself sees them."""

import json
import os
import sys
import threading
import time
from pathlib import Path

import dyn_prof

NEVER = threading.Lock()


class Model:
    def __init__(self, waits):
        if waits:
            list(map(lambda _: next(self.étapes()), [0]))  # noqa: C417

    def étapes(self):
        yield NEVER.acquire()


def build():
    # Often enough for the interpreter to specialise the call.
    for count in range(200):
        Model(count == 199)


def 递归(depth):
    return 递归(depth - 1) if depth else NEVER.acquire()


class Name(str):
    pass


def long_jump():
    """Its loop goes back over more lines than one entry of a line table can say."""
    source = "for stop in (0, 1):\n if stop: NEVER.acquire()\n" + " x = 1\n\n\n" * 3000
    code = compile(source, "🧵\x1b[2J.py", "exec")
    names = {it: Name("generated") for it in ("co_name", "co_qualname") if hasattr(code, it)}
    exec(code.replace(**names))


def frames_of(frame):
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        yield {"function": name, "file": code.co_filename, "line": frame.f_lineno}
        frame = frame.f_back


if __name__ == "__main__":
    assert dyn_prof.init(os.environ["DIR"])
    NEVER.acquire()
    targets = (build, lambda: 递归(40), long_jump)
    threads = [threading.Thread(target=it, daemon=True) for it in targets]
    for thread in threads:
        thread.start()
    while True:
        now = sys._current_frames()
        seen = {thread.ident: list(frames_of(now[thread.ident])) for thread in threads}
        Path("seen.draft").write_text(json.dumps(seen))
        Path("seen.draft").replace("seen.json")
        dyn_prof.step()
        time.sleep(0.01)

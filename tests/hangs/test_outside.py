"""Jobs that never joined: `dyn-prof stacks --pid` and `dyn-prof attach`."""

import functools
import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import COMMAND, JOBS, ask, command, numbered, read_trace, torchrun, wait_for

# More interpreters to try, separated as in PATH.
PYTHONS = [sys.executable, *filter(None, os.environ.get("OTHER_PYTHONS", "").split(os.pathsep))]

WAITS = """
import os, sys
def wait():
    print("waiting", flush=True)
    os.read(0, 1)
wait()
"""

HANGS = """
import threading
import torch, torch.distributed as dist

class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 9

    def __getitem__(self, index):
        if index == 2 and os.environ["RANK"] == "1":
            threading.Event().wait()
        return index

dist.init_process_group("gloo")
for batch in torch.utils.data.DataLoader(Shards(), num_workers=2, multiprocessing_context="fork"):
    dist.all_reduce(batch)
"""


@functools.cache
def satisfies(python, condition):
    code = f"import sys, importlib.util; sys.exit(not ({condition}))"
    return subprocess.run([python, "-c", code], check=False).returncode == 0


@pytest.fixture
def new_python():
    condition = "sys.version_info >= (3, 14) and importlib.util.find_spec('torch')"
    found = next((it for it in PYTHONS if satisfies(it, condition)), None)
    return found or pytest.skip("OTHER_PYTHONS names no Python 3.14 that has torch")


@pytest.fixture
def may_ptrace(job):
    error = ask("stacks", "--pid", waiting(job).pid, expect=None).get("error") or ""
    if "ptrace" in error.lower():
        pytest.skip(error)


def waiting(job, python=sys.executable, first="", env=None):
    process = job.spawn(python, "-S", "-c", first + WAITS, env=env)
    wait_for(lambda: "waiting" in process.output)
    return process


def functions(stack):
    return [frame["function"].rpartition(".")[2] for frame in stack["frames"]]


@pytest.mark.usefixtures("may_ptrace")
@pytest.mark.parametrize("python", PYTHONS)
def test_any_python_is_read_even_while_it_is_stopped_and_then_goes_on(job, python):
    process = waiting(job, python)

    def lines():
        (group,) = ask("stacks", "--pid", process.pid)["groups"]
        return [(it["function"], it["line"]) for it in group["frames"]]

    wait_for(lambda: lines() == [("wait", 5), ("<module>", 6)])
    process.finish()
    process = waiting(job, python)
    process.suspend()
    assert lines()[0][0] == "wait"


@pytest.mark.usefixtures("may_ptrace")
def test_a_hung_job_is_sorted_into_launcher_ranks_and_workers_and_the_late_rank_is_named(job):
    launcher = job.script(HANGS, launcher=torchrun(2))

    def hung():
        answer = ask("stacks", "--pid", launcher.pid, expect=None)
        loading = [it for it in answer["worker_groups"] if it["loading"]]
        is_stuck = len(loading) == 1 and "__getitem__" in functions(loading[0])
        return is_stuck and answer["odd_ranks"] == [1] and (answer, loading[0])

    answer, stuck = wait_for(hung, pause_s=0.2)
    assert (stuck["ranks"], functions(stuck)[-1]) == ([1], "_worker_loop")
    roles = [(it["role"], it["rank"]) for it in answer["processes"] if it["role"] != "helper"]
    each = [[("rank", rank), ("worker", rank), ("worker", rank)] for rank in (0, 1)]
    assert roles == [("launcher", None), *each[0], *each[1]]
    assert "rank 1: 1 loader worker, at work" in command("stacks", "--pid", launcher.pid).stdout
    assert "is no rank" in ask("attach", stuck["pids"][0], expect=2)["error"]


@pytest.mark.usefixtures("may_ptrace")
@pytest.mark.parametrize("words", [("stacks", "--pid"), ("attach",)])
def test_what_is_no_python_or_has_ended_is_refused(job, words):
    process = job.spawn("cat")
    assert "runs no CPython" in ask(*words, process.pid, expect=1)["error"]
    process.finish()
    assert "no such process" in ask(*words, process.pid, expect=1)["error"]


@pytest.mark.parametrize("words", [("stacks", "--pid"), ("attach",)])
def test_a_process_that_may_not_be_read_is_refused_with_the_remedy(job, words):
    hides = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"  # PR_SET_DUMPABLE
    process, wrapper, expected = waiting(job, first=hides), [], "is not dumpable"
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root needs setpriv to do without CAP_SYS_PTRACE")
        wrapper, expected = ["setpriv", "--bounding-set=-sys_ptrace"], "--cap-add SYS_PTRACE"
    asked = job.spawn(*wrapper, COMMAND, *words, str(process.pid))
    assert expected in asked.finish(expect=1)


@pytest.mark.usefixtures("may_ptrace")
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="this Python can be attached to")
def test_an_older_python_is_left_as_it_was_and_a_job_that_has_joined_is_kept(job):
    process = waiting(job)
    (missing,) = ask("attach", process.pid, "--dir", job.dir, expect=1)["missing"]
    assert "attaching needs 3.14" in missing["reason"]
    assert not job.dir.exists()
    process.finish()

    answer = ask("attach", job.loop()[0].pid)
    assert (answer["dir"], answer["ranks"][0]["numbering"]) == (str(job.dir), "kept")


@pytest.mark.usefixtures("may_ptrace")
@pytest.mark.parametrize(("kind", "numbering"), [("Adam", "optimizer"), ("SGD", "collectives")])
def test_a_stock_job_joins_is_profiled_in_the_same_steps_and_keeps_its_weights(
    job, new_python, kind, numbering
):
    launcher = job.spawn(new_python, *torchrun(2), JOBS / "unjoined.py", kind)
    wait_for(lambda: launcher.output.count("training as") == 2)
    pids = sorted(map(int, re.findall(r"training as (\d+)", launcher.output)))

    answer = ask("attach", launcher.pid if kind == "Adam" else pids[1], "--dir", job.dir)
    assert [it["numbering"] for it in answer["ranks"]] == [numbering] * 2
    assert [it["numbering"] for it in ask("attach", pids[0])["ranks"]] == ["kept"] * 2
    assert sorted(it["pid"] for it in job.ranks()) == pids

    receipts = ask("profile", job.dir, "--active", "3")["receipts"]
    first, second = (numbered(read_trace(it), "iteration ") for it in receipts)
    assert first == second
    assert len(first) == 3
    if kind == "Adam":
        assert first[0] == receipts[0]["first_step"]
    (job.workdir / "end").touch()
    launcher.finish()


@pytest.mark.usefixtures("may_ptrace")
@pytest.mark.parametrize(
    ("env", "reason"),
    [({}, "has run no Python"), ({"PYTHON_DISABLE_REMOTE_DEBUG": "1"}, "remote debugging is off")],
)
def test_a_rank_that_cannot_join_is_named_and_unharmed(job, new_python, monkeypatch, env, reason):
    monkeypatch.setenv("TMPDIR", str(job.workdir))
    process = waiting(job, new_python, env=env)
    wait_for(lambda: ask("stacks", "--pid", process.pid)["ranks"][0]["state"] == "file")
    answer = ask("attach", process.pid, "--dir", job.dir, "--timeout", "1s", expect=1)
    assert reason in answer["missing"][0]["reason"]
    assert process.finish().strip() == "waiting"

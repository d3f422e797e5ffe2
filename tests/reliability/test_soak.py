"""Many captures, and many deaths. `make soak` runs these at full length and shows their figures."""

import collections
import contextlib
import json
import os
import random
import statistics
from pathlib import Path

import pytest
from harness import numbered, read_trace, steps_of, wait_for

IS_FULL = os.environ.get("SOAK") == "full"
CAPTURES, KILLS = (500, 200) if IS_FULL else (20, 12)
SEED = int(os.environ.get("SOAK_SEED", "1"))
RANKS = 8
# Threads that happen to overlap make malloc add an arena. A long run has had its share of those.
SLACK = {"memory_kib": 2048 if IS_FULL else 8192, "mappings": 16}

if IS_FULL:
    pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """A temporary directory that only this test's jobs use."""
    path = tmp_path / "scratch"
    path.mkdir()
    monkeypatch.setenv("TMPDIR", str(path))
    return path


def usage(pid):
    """What a process holds now."""
    proc = Path("/proc", str(pid))
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    return {
        "memory_kib": int(status["RssAnon"].split()[0]),
        "mappings": len((proc / "maps").read_text().splitlines()),
        "threads": int(status["Threads"]),
        "descriptors": len(list((proc / "fd").iterdir())),
        "children": len(children(proc)),
    }


def children(proc):
    found = []
    for path in proc.glob("task/*/children"):
        with contextlib.suppress(OSError):  # The thread has ended.
            found += path.read_text().split()
    return found


def request(job, **keys):
    """Saves a request, and returns a function that gives the receipts for it so far, by pid."""
    earlier = set(job.dir.glob("captures/*"))
    job.save(start_step=-1, **keys)

    def receipts():
        new = set(job.dir.glob("captures/*")) - earlier
        found = [json.loads(it.read_text()) for dir in new for it in dir.glob("*.receipt.json")]
        return {it["pid"]: it for it in found if it["metadata"] == keys.get("metadata", {})}

    return receipts


def assert_nothing_is_left(job, scratch):
    leftovers = [*job.dir.rglob(".*"), *job.dir.glob("status/*"), *job.dir.glob("inbox/*")]
    assert [*leftovers, *scratch.glob("dyn_prof*"), *job.segments()] == []


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_what_a_rank_holds_levels_off(job, scratch, backend):
    [process] = job.loop("--step-ms", 1, *["--torch"] * (backend == "torch"))
    variants = [
        {},
        {"compression": "gzip", "warmup": 1},
        {"compression": "zstd", "record_shapes": True, "profile_memory": True},
        {"export": "plain", "with_stack": True},
    ]
    samples = []
    for number in range(CAPTURES):
        receipts = request(job, active=2, **variants[number % len(variants)])
        [receipt] = wait_for(receipts, f"receipt {number}").values()
        assert (receipt["outcome"], receipt["backend"]) == ("done", backend), receipt
        samples.append(usage(process.pid))

    # A sample may catch a capture's last thread or file, so each fifth counts by its lowest.
    size = CAPTURES // 5
    fifths = [samples[start : start + size] for start in range(0, CAPTURES, size)]
    levels = {key: [min(it[key] for it in fifth) for fifth in fifths] for key in samples[0]}
    print(f"\n{backend}, {CAPTURES} captures, by fifths: {levels}")
    for key, level in levels.items():
        most = level[2] + SLACK.get(key, 0)
        # All of the last fifth may have caught one. It goes by itself, and a leak does not.
        if level[-1] > most:
            wait_for(lambda key=key, most=most: usage(process.pid)[key] <= most, (key, level))
    process.finish()
    assert_nothing_is_left(job, scratch)


# The clock stands in for collectives, which keep real ranks in step, and for their checkpoint.
RANK = """
    from loop import input_is_open
    def due():
        return time.monotonic_ns() // 10_000_000
    assert dyn_prof.init(DIR)
    dyn_prof.set_state({"cur_step": (step := due())})
    while input_is_open(0 if step < due() else 0.01):
        if step < due():
            step += 1
            dyn_prof.step()
"""


class Fleet:
    """Ranks that are killed and started again."""

    def __init__(self, job):
        self.job = job
        self.processes = [self.start(rank) for rank in range(RANKS)]

    def start(self, rank):
        return self.job.script(RANK, env={"RANK": str(rank)})

    def pids(self):
        return {process.pid for process in self.processes}

    def restart(self, rank):
        """Kills `rank`, and does not wait for its successor to join."""
        victim = self.processes[rank]
        assert victim.poll() is None, victim.output
        victim.kill()
        victim.wait()
        victim.stdin.close()
        self.processes[rank] = self.start(rank)

    def monitor(self):
        """The rank that watches the files."""

        def leaders():
            return [rank for rank, it in enumerate(self.processes) if leads(it.pid)]

        def leads(pid):
            for path in Path("/proc", str(pid)).glob("task/*/comm"):
                with contextlib.suppress(OSError):  # The thread has ended.
                    if path.read_text() == "dyn-prof-watch\n":
                        return True
            return False

        return wait_for(leaders, "a monitor")[0]

    def wait_until_past(self, steps):
        """Waits until just these processes are live, each beyond its step, and returns theirs."""

        def advanced():
            now = {rank["pid"]: rank["step"] for rank in self.job.ranks()}
            is_past = all(step > steps.get(pid, 0) for pid, step in now.items())
            return now.keys() == self.pids() and is_past and now

        return wait_for(advanced, "every rank to step")


def kill_during_a_request(fleet, chance, number):
    """Returns whether it killed the monitor, and the survivors' receipts."""
    job, monitor = fleet.job, fleet.monitor()
    rank = chance.choice([monitor, chance.randrange(RANKS)])
    victim = fleet.processes[rank].pid
    survivors = fleet.pids() - {victim}
    log = wait_for(lambda: next(job.dir.glob(f"log/rank{rank}-*-{victim}.log"), None), "its log")
    started = log.read_text().count("starts in step")

    # Padding makes files slow enough to write that kills land in the middle of them.
    metadata = {"number": number, "padding": "x" * chance.choice([0, 200_000])}
    receipts = request(job, active=chance.randint(1, 8), metadata=metadata)
    moments = {
        "the save": lambda: True,
        "the start": lambda: log.read_text().count("starts in step") > started,
        "the writing": lambda: is_writing(victim, job.dir) or victim in receipts(),
        "the first receipt": receipts,
    }
    moment = chance.choice(list(moments))
    wait_for(moments[moment], moment, pause_s=0)
    fleet.restart(rank)

    wait_for(lambda: survivors <= receipts().keys(), f"receipts after kill {number}, at {moment}")
    return rank == monitor, [it for pid, it in receipts().items() if pid in survivors]


def is_writing(pid, control):
    with contextlib.suppress(OSError):  # A descriptor was closed.
        files = [it.readlink() for it in Path("/proc", str(pid), "fd").iterdir()]
        return any(file.parent.parent == control / "captures" for file in files)
    return False


def test_survivors_answer_every_request_through_kills(job, scratch):
    fleet, chance = Fleet(job), random.Random(SEED)
    steps, monitors, answers = fleet.wait_until_past({}), 0, []
    for number in range(KILLS):
        was_monitor, receipts = kill_during_a_request(fleet, chance, number)
        assert {it["outcome"] for it in receipts} == {"done"}, receipts
        assert len({tuple(steps_of(it)) for it in receipts if it["lockstep"]}) <= 1, receipts
        monitors += was_monitor
        answers += [it["lockstep"] for it in receipts]
        steps = fleet.wait_until_past(steps)
    for process in fleet.processes:
        process.finish()

    receipts = job.receipts()
    assert set(collections.Counter((it["id"], it["pid"]) for it in receipts).values()) == {1}
    for receipt in receipts:
        if receipt["outcome"] == "done":
            assert numbered(read_trace(receipt), "ProfilerStep#") == steps_of(receipt)
    # A victim's trace may have no receipt, and must be whole all the same.
    files = [it for it in job.dir.glob("captures/*/[!.]*.*") if json.loads(it.read_bytes())]
    print(
        f"\nseed {SEED}: {KILLS} kills, {monitors} of the monitor; {len(answers)} receipts from "
        f"survivors, {statistics.mean(answers):.1%} in lockstep; {len(files)} whole files"
    )
    assert_nothing_is_left(job, scratch)

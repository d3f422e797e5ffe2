"""How often `explain` is right: planted faults in real jobs, and healthy runs.

`SCORE=3,7` chooses jobs by their numbers, and `KEEP=DIR` keeps their directories.
"""

import dataclasses
import json
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from measure import report

COMMAND = Path(sys.executable).parent / "dyn-prof"
CAN_THROTTLE = Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists() and os.geteuid() == 0
END = 1 << 30


@dataclass
class Fault:
    """A function of `faults.py`, and the finding that it must get."""

    name: str
    on: list[int]
    steps: tuple[int, ...]
    kind: str
    cause: str
    function: str | None = None
    """What the finding must name, if not the fault's own function."""
    blames: list[int] | None = None
    slack: int = 0

    def is_found_by(self, finding: dict[str, Any]) -> bool:
        functions = [it["function"].split(".")[-1] for it in finding["evidence"]["frames"]]
        is_placed = self.cause in ("code", "io", "data") and self.function != ""
        return (
            (finding["kind"], finding["cause"]) == (self.kind, self.cause)
            and finding["ranks"] == (self.on if self.blames is None else self.blames)
            and abs(finding["first_step"] - self.steps[0]) <= self.slack
            and (not is_placed or (self.function or self.name) in functions)
        )


def lone(name: str, rank: int, step: int, cause: str, **more: Any) -> Fault:
    return Fault(name, [rank], (step, step + 1), "slow_step", cause, **more)


def lasting(name: str, rank: int, step: int, cause: str, slack: int = 3, **more: Any) -> Fault:
    return Fault(name, [rank], (step, END), "slowdown", cause, slack=slack, **more)


@dataclass
class Job:
    framework: str
    steps: int
    faults: list[Fault] = field(default_factory=list)
    ranks: int = 2
    varies: bool = False
    workers: int = 0
    busy: int = 0
    """How many other processes spin meanwhile."""


PLANTED = [
    Job("ddp", 330, [
        lone("nap", 1, 40, "code"),
        lone("tokenize", 0, 80, "code"),
        lone("download", 1, 120, "io"),
        lone("take_lock", 0, 160, "code"),
        lone("stall_loader", 1, 200, "data", function="__iter__"),
        lone("get_stopped", 0, 240, "cpu"),
        lone("slow_backward", 1, 280, "code", function="wait_in_backward"),
    ]),
    Job("ddp", 330, [
        lone("collect_garbage", 1, 40, "gc"),
        lone("recompile", 0, 90, "compile"),
        lone("read_cold_pages", 1, 140, "memory"),
        lone("share_core", 0, 190, "cpu", slack=1),
        Fault("exchange", [0, 1], (260, 261), "slow_step", "communication", blames=[]),
        Fault("diverge", [1], (300, END), "nan", "unknown"),
    ]),
    Job("ddp", 200, ranks=4, faults=[
        Fault("save_checkpoint", [0], (40, END, 40), "slow_step", "io"),
        lone("run_tool", 2, 60, "code"),
        lone("nap", 3, 100, "code"),
    ]),
    Job("fsdp2", 220, [
        lone("nap", 0, 30, "code"),
        lone("collect_garbage", 0, 60, "gc"),
        lone("stall_loader", 1, 90, "data", function="__iter__"),
        lone("save_checkpoint", 1, 120, "io"),
        Fault("evaluate", [0], (140, END, 30), "slow_step", "code"),
    ]),
    Job("trainer", 150, [
        lone("tokenize", 1, 25, "code"),
        lone("collect_garbage", 0, 50, "gc"),
        lone("save_checkpoint", 0, 75, "io"),
        lone("stall_loader", 1, 100, "data", function="collate", slack=1),
        lone("get_stopped", 1, 125, "cpu"),
    ]),
    Job("ddp", 200, [Fault("take_dump", [1], (100, 101), "slowdown", "dyn_prof", slack=3)]),
    Job("ddp", 300, [lasting("lag", 1, 150, "code")], varies=True),
    Job("fsdp2", 240, [lasting("augment", 0, 120, "code")]),
    Job("ddp", 350, [lasting("scan_list", 1, 100, "code", slack=40)]),
    Job("ddp", 260, [lasting("throttle", 1, 160, "cpu", slack=6)]),
    Job("ddp", 170, [lasting("hog_gil", 0, 140, "code", function="")]),
    Job("trainer", 130, [lasting("slow_loader", 0, 65, "data", function="collate")]),
    Job("ddp", 150, [Fault("lag", [2], (0, END), "straggler", "code", slack=9)], ranks=3),
    Job("fsdp2", 150, [Fault("augment", [1], (0, END), "straggler", "code", slack=9)]),
    Job("ddp", 120, [
        Fault("slow_loader", [0, 1], (0, END), "input_bound", "data", "__iter__", slack=9),
    ]),
]  # fmt: skip

HEALTHY = [
    Job("ddp", 400),
    Job("ddp", 400, varies=True),
    Job("ddp", 400, varies=True, workers=1),
    Job("ddp", 200, varies=True, ranks=4),
    Job("ddp", 300, varies=True, busy=1),
    Job("ddp", 300, varies=True, busy=4),
    Job("fsdp2", 250, varies=True),
    Job("fsdp2", 200, varies=True, busy=3),
    Job("trainer", 150, varies=True),
    Job("trainer", 100, varies=True, busy=2),
]


def run(job: Job, seed: int, workdir: Path) -> list[dict[str, Any]]:
    """Runs it to its end with no command given, and returns the findings."""
    workdir.mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    group |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(job.ranks))
    plan = json.dumps(dataclasses.asdict(job) | {"seed": seed})
    script = [
        sys.executable,
        str(Path(__file__).absolute().with_name("planted_job.py")),
        "prof",
        plan,
    ]
    others = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(job.busy)]
    with (workdir / "output").open("w") as output:
        places = [dict.fromkeys(("RANK", "LOCAL_RANK"), str(it)) for it in range(job.ranks)]
        ranks = [
            subprocess.Popen(
                script, cwd=workdir, env=os.environ | group | it, stdout=output, stderr=output
            )
            for it in places
        ]
    try:
        if any(it.wait(600) for it in ranks):
            raise RuntimeError((workdir / "output").read_text())
    finally:
        for process in others + ranks:
            process.kill()
            process.wait()
    answer = subprocess.check_output([COMMAND, "explain", workdir / "prof", "--json"])
    findings: list[dict[str, Any]] = json.loads(answer)["findings"]
    return findings


def is_wrong(finding: dict[str, Any], faults: list[Fault]) -> bool:
    """Whether it blames a rank that did nothing then. One may truly have waited for a core."""
    first, last = finding["first_step"] - 2, finding["last_step"] + 2
    active = [
        it for it in faults if any(step in range(*it.steps) for step in range(first, last + 1))
    ]
    guilty = {rank for it in active for rank in it.on}
    return finding["cause"] != "cpu" and not guilty.issuperset(finding["ranks"])


def main(root: Path) -> None:
    chosen = [int(it) for it in os.environ.get("SCORE", "").split(",") if it]
    planted = found = wrong = healthy = false = others = 0
    for number, job in enumerate(PLANTED + HEALTHY):
        if chosen and number not in chosen:
            continue
        if any(it.name == "throttle" for it in job.faults) and not CAN_THROTTLE:
            print(f"job {number} is left out: it needs root and a version 1 cgroup")
            continue
        findings = run(job, number, root / f"job{number}")
        missed = [it for it in job.faults if not any(map(it.is_found_by, findings))]
        extra = [it for it in findings if not any(fault.is_found_by(it) for fault in job.faults)]
        for fault in missed:
            print(f"job {number}: missed {fault}", flush=True)
        for finding in extra:
            print(f"job {number}: not planted: {finding['text']}", flush=True)
        planted, found = planted + len(job.faults), found + len(job.faults) - len(missed)
        if job.faults:
            wrong += sum(is_wrong(it, job.faults) for it in extra)
        else:
            is_false = [
                it["kind"] in ("slow_step", "straggler") and it["cause"] != "cpu" for it in extra
            ]
            healthy, false, others = (
                healthy + 1,
                false + sum(is_false),
                others + is_false.count(False),
            )
    report(
        "planted faults found", 100 * found / max(planted, 1), "%", ">= 90", f"{found} of {planted}"
    )
    report("findings that blame a wrong rank", wrong, "", "0")
    detail = f"{healthy} runs, with {others} other findings"
    report("false slow steps and stragglers", false, "", "0", detail)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(os.environ.get("KEEP", scratch)))

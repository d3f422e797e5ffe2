"""Has the installed dyn_prof write one of each file that it stores, in the working directory.

`make_samples.py` drives the jobs, and `make_samples.py JOB` is one of them. The files hold paths
and the host's name, so run it as docs/testing.md says. `faulty` must be importable.
"""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import dyn_prof

RULES = {
    "triggers": [{"every_steps": 100000, "name": "rarely"}],
    "watchpoints": [
        {
            "condition": "tensor_too_large",
            "params": {"max_gt": 100},
            "match": "Linear",
            "on_hit": "dump",
        },
        "tensor_overflow",
    ],
}


def steps():
    """Counts until the input closes."""
    for step in itertools.count():
        if select.select([sys.stdin], [], [], 0.02)[0]:
            return
        with dyn_prof.mstx.annotate("work"):
            yield step
        dyn_prof.step()


def trainer():
    """Its first layer turns [1, 2] into [5, 11], and its second is 1% wrong."""
    import faulty
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), faulty.Double())
    model[0].weight.data = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    return lambda scale=1.0: model(torch.tensor([[1.0, 2.0]]) * scale).sum().backward()


def torch_job():
    train = trainer()
    dyn_prof.init("torch")
    for _ in steps():
        train()


def watched_job():
    """Its output is too large in step 1, and NaN in step 30."""
    train = trainer()
    dyn_prof.init("watched")
    for step in range(40):
        train(float("nan") if step == 30 else 100.0 if step == 1 else 1.0)
        time.sleep(0.02)
        dyn_prof.step()


def killed_job():
    train = trainer()
    with dyn_prof.dump("killed"):
        train()
        wait_for(lambda: any("grad" in it.read_text() for it in Path("killed").rglob("*.jsonl")))
        wait_for(lambda: list(Path("killed").glob("status/*.json")))
        os.kill(os.getpid(), signal.SIGKILL)


def jax_job():
    import jax.numpy as jnp

    (jnp.ones(2) + 1).block_until_ready()
    dyn_prof.init("jax", backend="jax")
    for _ in steps():
        (jnp.ones(2) + 1).block_until_ready()


def host_job():
    import torch.distributed as dist

    dist.init_process_group("gloo")
    dyn_prof.init(f"host{dist.get_rank()}", backend="native")
    for _ in steps():
        pass


def recorded_job():
    """It leaks, sleeps in step 40, fails to allocate in 45, and dies in 50."""
    Path("recorded").mkdir(mode=0o700)
    Path("recorded/profiler_config.json").write_text('{"task": "memory", "start_step": 5}')
    dyn_prof.init("recorded")
    kept = []
    for step in range(50):
        kept.append(bytes(100_000))
        time.sleep(1 if step == 40 else 0.02)
        with contextlib.suppress(MemoryError):
            bytes(1 << 50 if step == 45 else 0)
        dyn_prof.log(loss=step / 4)
        dyn_prof.step()
    raise ValueError("the end")


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def command(line):
    arguments = [sys.executable, "-m", "dyn_prof", *line.split(), "--json"]
    return json.loads(subprocess.run(arguments, stdout=subprocess.PIPE).stdout)


def start(job, **env):
    arguments = [sys.executable, __file__, job.__name__]
    return subprocess.Popen(arguments, stdin=subprocess.PIPE, env=os.environ | env)


def wait_for_ranks(directory, count):
    def stepping():
        jobs = command(f"status {directory}").get("jobs", [])
        return [rank for job in jobs for rank in job["ranks"] if rank["step"] > 5]

    wait_for(lambda: len(stepping()) == count)


def capture(name, line):
    return command(f"{line} --metadata sample={name}")["receipts"][0]


def make_torch_samples():
    job = start(torch_job)
    wait_for_ranks("torch", 1)
    plain = capture("none", "profile torch --active 2 --analyse")
    capture("gzip", "profile torch --active 2 --compression gzip")
    capture("zstd", "profile torch --active 2 --compression zstd")
    capture("missed", "profile torch --start-step 1")
    first = capture("safetensors", "dump torch --tensors")
    capture("pt", "dump torch --tensors --tensor-format pt")
    capture("mix", "dump torch --level mix --summary-mode md5")
    capture("crosscheck", "crosscheck torch")
    Path("saved").mkdir()
    command(f"slice {plain['files'][0]} --steps {plain['last_step']} -o saved/slice.json.gz")
    command(f"compare torch/captures/{first['id']} torch/captures/{first['id']} --csv saved/a.csv")
    for suffix in ("safetensors", "pt"):
        command(f"inspect torch 0.weight --save saved/weight.{suffix}")
    command("stacks torch")
    # A request and a reply outlast only a command that has stopped waiting.
    job.send_signal(signal.SIGSTOP)
    arguments = [sys.executable, "-m", "dyn_prof", "inspect", "torch", "0.weight"]
    with subprocess.Popen(arguments) as asking:
        wait_for(lambda: list(Path("torch").glob("inbox/*.json")))
        asking.kill()
    job.send_signal(signal.SIGCONT)
    wait_for(lambda: list(Path("torch").glob("replies/**/*.json")))
    job.communicate()


def main():
    make_torch_samples()
    Path("watched").mkdir(mode=0o700)
    Path("watched/rules.json").write_text(json.dumps(RULES))
    start(watched_job).communicate()
    start(killed_job).communicate()
    start(recorded_job).communicate()

    job = start(jax_job)
    wait_for_ranks("jax", 1)
    capture("jax", "profile jax --active 2")
    job.communicate()

    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
    hosts = [start(host_job, RANK=rank, **group) for rank in "01"]
    wait_for_ranks("host0", 2)
    capture("native", "profile host0 --active 2")
    for job in reversed(hosts):
        job.communicate()


if __name__ == "__main__":
    globals()[sys.argv[1] if sys.argv[1:] else "main"]()

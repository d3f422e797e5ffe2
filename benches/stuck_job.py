"""One rank of a real DDP job that hangs or dies: `stuck_job.py FAULT RANK`, under `dyn-prof run`.

The line at fault ends in a comment with the fault's name. The file `ready` says that it has come.
"""

import atexit
import ctypes
import datetime
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.fsdp

FAULT, RANK, STEP = sys.argv[1], int(os.environ["RANK"]), 12
IS_AT_FAULT = int(sys.argv[2]) == RANK


class Shards(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 1000

    def __getitem__(self, index: int) -> torch.Tensor:
        if (FAULT, index) == ("worker_reads", STEP) and IS_AT_FAULT:
            os.read(os.pipe()[0], 1)  # worker_reads
        return torch.ones(4)


def go_wrong(pair: Any) -> None:
    if FAULT in (
        "sleeps",
        "sleeps_in_fsdp",
        "chain",
        "times_out",
        "before_the_group",
        "while_loading",
    ):
        time.sleep(1000)  # sleeps sleeps_in_fsdp chain times_out before_the_group while_loading
    elif FAULT == "spins":
        sum(iter(int, 1))  # spins
    elif FAULT == "deadlocks":
        (lock := threading.Lock()).acquire()
        lock.acquire()  # deadlocks
    elif FAULT == "extra_barrier":
        dist.barrier()  # extra_barrier
    elif FAULT == "other_group":
        dist.all_reduce(torch.ones(1), group=pair)  # other_group
    elif FAULT == "raises":
        raise ValueError("bad sample")  # raises
    elif FAULT == "crashes":
        ctypes.string_at(0)  # crashes
    elif FAULT == "leaves_early":
        sys.exit(0)
    elif signum := {"is_stopped": signal.SIGSTOP, "is_killed": signal.SIGKILL}.get(FAULT):
        os.kill(os.getpid(), signum)


def reach(moment: str, pair: Any = None) -> None:
    if (
        FAULT if FAULT in ("before_the_group", "while_loading") else "step"
    ) == moment and IS_AT_FAULT:
        Path("ready").touch()
        go_wrong(pair)


def close_down() -> None:
    if IS_AT_FAULT:
        time.sleep(1000)  # in_exit_handler
    dist.barrier()


def main() -> None:
    reach("before_the_group")
    seconds = 8 if FAULT == "times_out" else 1800
    dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=30))
    size = dist.get_world_size()
    group = dist.new_group(timeout=datetime.timedelta(seconds=seconds))
    # Rank 0 waits only for rank 1, which waits for the last.
    first, pair = dist.new_group([0, 1]), dist.new_group([size - 2, size - 1])
    reach("while_loading")
    model: Any = torch.nn.Linear(4, 4)
    if FAULT == "sleeps_in_fsdp":
        dist.fsdp.fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (size,)))
    else:
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader = torch.utils.data.DataLoader(Shards(), num_workers=2 * (FAULT == "worker_reads"))
    if FAULT == "in_exit_handler":
        atexit.register(close_down)
    for step, batch in zip(range(STEP + 3), loader, strict=False):
        if step == STEP - (FAULT == "worker_reads"):
            reach("step", pair)
        for chained in (pair, first) if FAULT == "chain" else ():
            if chained != dist.GroupMember.NON_GROUP_MEMBER:
                dist.all_reduce(torch.ones(1), group=chained)
        model(batch).sum().backward()
        optimizer.step()
        time.sleep(0.05)


if __name__ == "__main__":
    main()

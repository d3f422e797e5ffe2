"""One rank of a job on several hosts: a real store, and a process group that does nothing.

The ranks keep step through the wall clock, so one can be killed or stopped without the others.
"""

import os
import time

import dyn_prof
import torch
import torch.distributed as dist
from loop import input_is_open
from setns import enter_namespaces
from torch.testing._internal.distributed import fake_pg  # noqa: F401

# Hosts agree on a step that is 0.4 s ahead at the median step's pace, and one that hears later
# falls out of step. Steps come in bursts, so that a busy machine has four times as long.
STEP_S, BURST_STEPS, BURST_EVERY_S = 0.01, 4, 0.16


def current_step():
    return int((time.time() - float(os.environ["EPOCH"])) / BURST_EVERY_S) * BURST_STEPS


if __name__ == "__main__":
    enter_namespaces()
    store = dist.TCPStore(os.environ.get("STORE", "127.0.0.1"), int(os.environ["PORT"]))
    rank, size = int(os.environ["RANK"]), int(os.environ.get("SIZE", 2))
    dist.init_process_group("fake", store=store, rank=rank, world_size=size)
    model = torch.nn.Linear(2, 2)
    torch.nn.init.constant_(model.bias, dist.get_rank())
    step = current_step()
    dyn_prof.set_state({"cur_step": step})
    assert dyn_prof.init(os.environ["DIR"], config=os.environ.get("CONFIG"), backend="native")
    while input_is_open(STEP_S):
        if step < current_step():
            step += 1
            model(torch.ones(2))
            dyn_prof.step()

"""One host of a job, with one rank: a real store, and a process group that does nothing.

The hosts keep step through the wall clock, so one can be killed or stopped without the others.
"""

import os
import time

import dyn_prof
import torch
import torch.distributed as dist
from loop import input_is_open
from torch.testing._internal.distributed import fake_pg  # noqa: F401

STEP_S = 0.02


def current_step():
    return int((time.time() - float(os.environ["EPOCH"])) / STEP_S)


if __name__ == "__main__":
    store = dist.TCPStore("127.0.0.1", int(os.environ["PORT"]))
    dist.init_process_group("fake", store=store, rank=int(os.environ["RANK"]), world_size=2)
    model = torch.nn.Linear(2, 2)
    torch.nn.init.constant_(model.bias, dist.get_rank())
    step = current_step()
    dyn_prof.set_state({"cur_step": step})
    assert dyn_prof.init(os.environ["DIR"], config=os.environ.get("CONFIG"), backend="native")
    while input_is_open(STEP_S / 4):
        while step < current_step():
            step += 1
            model(torch.ones(2))
            dyn_prof.step()

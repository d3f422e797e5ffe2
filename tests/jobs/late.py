"""A DDP job in which the rank `LATE` is slow in three steps in a row, from step `FIRST` on.

With `AFTER` it is so after the gradients' exchange, and the others then wait in the next step.
"""

import itertools
import os
import time

import dyn_prof
import torch
import torch.distributed as dist
from setns import enter_namespaces


def read_slowly():
    time.sleep(1.5)


if __name__ == "__main__":
    enter_namespaces()
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    assert dyn_prof.init(os.environ["DIR"], backend="native")
    first, is_after = int(os.environ.get("FIRST", 40)), "AFTER" in os.environ
    for step in itertools.count():
        is_late = dist.get_rank() == int(os.environ["LATE"]) and first <= step < first + 3
        if is_late and not is_after:
            read_slowly()
        model(torch.ones(4, 8)).sum().backward()
        time.sleep(0.01)
        if is_late and is_after:
            read_slowly()
        dyn_prof.log(loss=0.25)
        dyn_prof.step()

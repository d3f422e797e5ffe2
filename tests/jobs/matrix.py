"""Runs cells of the harm matrix, under `dyn-prof run`.

For each line `WAY TASK...` of its input, it prints the tasks' errors. They share a forked process
for each rank until one of them fails, so that a failure harms no other cell.
"""

import faulthandler
import json
import os
import sys
import traceback
from pathlib import Path

import dyn_prof
import torch
import torch._dynamo
import torch.distributed as dist
from device import BACKEND, DEVICE, share_one_gpu
from nets import residue
from tasks import TASKS, count_work
from ways import ALL_WAYS

# A cell that takes this long has hung.
CELL_S = 100
WARM_UP_STEPS = 3
STEPS = 6


def local(tensor):
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def bits(tensor):
    return bytes(local(tensor.detach()).flatten().contiguous().view(torch.uint8).tolist())


def generators():
    return [it.get_state() for it in (torch.default_generator, *torch.cuda.default_generators)]


class Run:
    """The same steps each time, from the same state."""

    def __init__(self, way, rank, directory):
        self.way, self.rank, self.dir = way, rank, directory
        self._stamp = torch.nn.Identity()
        self._steps = 0
        for _ in range(WARM_UP_STEPS):
            self._step()
        with torch.autograd.profiler.profile(use_kineto=True) as profile:
            self._step()
        self.work = count_work(it.name() for it in profile.kineto_results.events())
        self._start = [local(it.detach()).clone() for it in way.state()]

    def rewind(self):
        with torch.no_grad():
            for tensor, start in zip(self.way.state(), self._start, strict=True):
                local(tensor).copy_(start)
        torch.manual_seed(0)
        # Where a step ends within an update, the count lags at first.
        self._steps = dyn_prof.status()["step"]
        self.window = range(self._steps + 2, self._steps + 4)

    def train(self):
        """Returns the bits of each step's result, of the state, and of the generator."""
        with self.way.around_loop():
            results = [self._step() for _ in range(STEPS)]
        assert dyn_prof.status()["step"] == self._steps, "steps were miscounted"
        return [bits(it) for it in (*results, *self.way.state(), *generators())]

    def _step(self):
        # Every task can see this, and so tell which step it has recorded.
        with torch.profiler.record_function(f"stamp {self._steps}"):
            self._stamp(torch.full((1,), float(self._steps), device=DEVICE))
        self._steps += 1
        return self.way.step(torch.randn(4, 8, device=DEVICE)).detach()

    def installed(self):
        """All that could be left behind in torch or in Python."""
        hooks = [
            (name, key, len(value))
            for name, module in self.way.net.named_modules()
            for key, value in vars(module).items()
            if key.endswith("_hooks") and value
        ]
        optimizers = sys.modules["torch.optim.optimizer"]
        return {
            "hooks and modes": residue(self.way.net) + hooks,
            "optimizer hooks": [
                *optimizers._global_optimizer_pre_hooks,
                *optimizers._global_optimizer_post_hooks,
            ],
            "function modes": torch._C._len_torch_function_stack(),
            "included keys": str(torch._C._dispatch_tls_local_include_set()),
            "excluded keys": str(torch._C._dispatch_tls_local_exclude_set()),
            "profiler": torch.autograd._profiler_enabled(),
            "tracers": (sys.getprofile(), sys.gettrace()),
        }


def run_rank(way_name, tasks, rank, directory):
    """Makes a file for each task that passes, and raises at the first that does not."""
    kind = ALL_WAYS[way_name]
    faulthandler.dump_traceback_later(CELL_S, exit=True)
    os.environ["DYN_PROF_DIR"] = str(directory / "prof")
    if kind.ranks > 1:
        size = str(kind.ranks)
        os.environ.update(RANK=str(rank), WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
        store = dist.FileStore(str(directory / "store"), kind.ranks)
        share_one_gpu(rank)
        dist.init_process_group(BACKEND, store=store, rank=rank, world_size=kind.ranks)
    torch.manual_seed(0)
    run = Run(kind(), rank, directory / "prof")
    run.rewind()
    undisturbed, installed = run.train(), run.installed()
    for name in tasks:
        faulthandler.dump_traceback_later(CELL_S, exit=True)
        run.rewind()
        TASKS[name].ask(run)
        results = run.train()
        assert results == undisturbed, "the results are not bit-identical"
        TASKS[name].check(run)
        assert run.installed() == installed, f"{run.installed()} is not {installed}"
        run.rewind()
        assert run.train() == undisturbed, "the results afterwards are not bit-identical"
        if kind.ranks > 1:
            dist.barrier()
        (directory / f"{name}.passed{rank}").touch()


def fork_rank(way_name, tasks, rank, directory):
    if pid := os.fork():
        return pid
    try:
        with (directory / f"rank{rank}.txt").open("w") as output:
            os.dup2(output.fileno(), 1), os.dup2(output.fileno(), 2)
        faulthandler.enable()
        run_rank(way_name, tasks, rank, directory)
    except BaseException:
        traceback.print_exc()
    finally:
        dyn_prof.shutdown()
        os._exit(0)


def run_way(way_name, tasks):
    """Returns each task's error, which is empty for one that passed."""
    ranks, errors = range(ALL_WAYS[way_name].ranks), {}
    while left := [it for it in tasks if it not in errors]:
        directory = Path(f"{way_name}.from.{left[0]}").absolute()
        directory.mkdir()
        pids = [fork_rank(way_name, left, rank, directory) for rank in ranks]
        statuses = [os.waitstatus_to_exitcode(os.waitpid(it, 0)[1]) for it in pids]
        outputs = [it.read_text()[-4000:] for it in sorted(directory.glob("rank*.txt"))]
        error = "\n".join([f"the ranks ended with {statuses}", *outputs])
        for task in left:
            has_passed = all((directory / f"{task}.passed{it}").exists() for it in ranks)
            # The last one also answers for how the job exits.
            errors[task] = "" if has_passed and not (task == left[-1] and any(statuses)) else error
            if errors[task]:
                break
    return errors


if __name__ == "__main__":
    for line in sys.stdin:
        way_name, *tasks = line.split()
        print(json.dumps({way_name: run_way(way_name, tasks)}), flush=True)

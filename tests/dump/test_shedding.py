"""Dumps and operator checks give up work rather than hold or starve the job, and say so."""

import json
import subprocess
from pathlib import Path

import dyn_prof
import pytest
import torch
from dumps import entries_of, file_of
from dyn_prof._frameworks import Frameworks
from dyn_prof._torch import tensors
from dyn_prof._torch.hooks import gradients
from dyn_prof._torch.tensors import tensors_in
from harness import JOBS, wait_for
from nets import residue
from torch import nn


def preloading(name, job):
    library = job.workdir / f"{name}.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, JOBS / f"{name}.c"], check=True)
    return {"LD_PRELOAD": str(library)}


def described(value):
    """Each tensor within an entry."""
    if isinstance(value, dict) and value.get("type") == "torch.Tensor":
        return [value]
    items = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    return [it for item in items for it in described(item)]


def assert_files_and_counts_agree(receipt):
    """For a dump of all tensors' values."""
    unsaved = 0
    for path in (Path(it) for it in receipt["files"] if it.endswith("dump.json")):
        step = json.loads(path.read_text())
        names = [it.get("data_name") for it in described(step["data"])]
        saved = {it.name for it in path.with_name("dump_tensor_data").iterdir()}
        assert set(names) - {None} == saved
        assert None not in names or not step["complete"]
        unsaved += names.count(None)
    assert unsaved == receipt["shed"]["values"] + receipt["shed"]["statistics"] > 0


@pytest.mark.slow
def test_a_slow_disk_never_makes_a_collective_time_out(job):
    """Each capture would hold rank 1 for over 20 s, in three steps that have no collective."""
    code = """
        import datetime, pathlib, torch, torch.distributed as dist
        from group import leave
        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        dyn_prof.init(DIR)
        model = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(40)))
        limits = {"max_memory_mb": 128}

        def train():
            group = dist.new_group(timeout=datetime.timedelta(seconds=16))
            for _ in range(3):
                model(torch.ones(1 << 16))
                dyn_prof.step()
            return group

        def meet(group):
            dist.all_reduce(torch.ones(1), group=group)

        for task, options in ("dump", {"tensors": True}), ("crosscheck", {"dump_mode": "all"}):
            with getattr(dyn_prof, task)(rank_list=[1], limits=limits, **options) as recording:
                group = train()
            meet(group)
            dist.destroy_process_group(group)
        pathlib.Path("fast").touch()
        leave()
    """
    environment = preloading("slow_disk", job) | {"GLOO_SOCKET_IFNAME": "lo"}
    for rank in [job.script(code, environment | {"RANK": it}) for it in "01"]:
        rank.finish()

    dumped, checked = job.receipts(2)
    for receipt in dumped, checked:
        assert (receipt["outcome"], receipt["shed"]["values"] > 0) == ("truncated", True), receipt
    assert "prof_dir" in dumped["reason"]
    assert dumped["events"] + dumped["shed"]["entries"] == 120
    assert_files_and_counts_agree(dumped)
    saved = len(list(Path(checked["files"][-1]).iterdir()))
    assert saved + checked["shed"]["values"] == checked["checked"]


@pytest.mark.slow
def test_entries_that_a_stuck_disk_leaves_no_room_for_are_counted(job):
    process = job.script(
        """
        import pathlib, torch
        module, x = torch.nn.Identity(), [0] * 200
        dyn_prof.init(DIR)
        with dyn_prof.dump(limits={"max_memory_mb": 128}):
            pathlib.Path("stuck").touch()
            for _ in range(1000):
                module(x)
            os.remove("stuck")
        """,
        preloading("stuck_disk", job),
    )
    process.finish()
    (receipt,) = job.receipts(1)
    assert receipt["events"] + receipt["shed"]["entries"] == 1000 > receipt["events"]
    assert "disk could not keep up" in receipt["reason"]
    assert not file_of(receipt)["complete"]


def test_what_is_too_large_is_shed_and_the_rest_is_kept(dump):
    def work():
        nn.Identity()(torch.ones(1).expand(1 << 20, 1 << 20))
        nn.Identity()(torch.ones(1).expand(1 << 26))
        nn.Identity()([0] * 100_000)
        dyn_prof.step()
        nn.Identity()(torch.ones(1))

    receipt = dump(work, "truncated", tensors=True, limits={"max_memory_mb": 500})
    assert receipt["shed"] == {"values": 2, "statistics": 2, "entries": 0}
    assert_files_and_counts_agree(receipt)
    endless, large, long = (it["input_args"][0] for it in entries_of(receipt).values())
    assert (endless["Max"], large["Max"]) == (None, 1)
    assert (long["type"], long["note"]) == ("list", "it holds too many items to search")
    assert [file_of(receipt, index=it)["complete"] for it in range(2)] == [False, True]


def test_the_limit_on_the_disk_counts_every_file_of_an_endless_step(dump, tmp_path):
    module, x, sizes = nn.Tanh(), torch.ones(1), []

    def work():
        for _ in range(3000):
            module(x)
        wait_for(lambda: list(tmp_path.rglob("dump.json")))
        sizes.extend(it.stat().st_size for it in tmp_path.rglob("step*/*/*.json"))

    receipt = dump(work, "truncated", limits={"max_disk_mb": 0.5})
    # The journal took nearly as much again, until the end.
    assert (1 << 19) / 3 < sum(sizes) == receipt["bytes"] <= (1 << 19) / 2


@pytest.mark.parametrize("task", ["dump", "crosscheck"])
def test_hooks_fall_silent_within_a_step_once_the_budget_is_spent(tmp_path, monkeypatch, task):
    timeout, layer, x = [0.04], nn.Tanh(), torch.ones(1, requires_grad=True)
    monkeypatch.setattr(Frameworks, "collective_timeout", lambda _: timeout[0])
    options = {"level": "mix"} if task == "dump" else {}
    with getattr(dyn_prof, task)(tmp_path / "prof", **options) as recording:
        for _ in range(500):
            layer(x)
        # Each hook asks this first of every call.
        seen = []
        monkeypatch.setattr("dyn_prof._torch.hooks.compiled.is_faking", lambda: seen.append(1))
        layer(x).sum().backward()
        modes = torch._C._len_torch_dispatch_stack()
        timeout[0] = None
    assert (seen, modes) == ([], 0)
    assert recording.receipt["outcome"] == "truncated"
    assert "could not be held any longer" in recording.receipt["reason"]


class OnDevice(torch.Tensor):
    """Stands for a device's tensor, since a subclass takes the same slow path."""


class Device:
    """Notes what is done to it during the capture of a graph."""

    def __init__(self, monkeypatch):
        self.is_capturing, self.misuses = False, []
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: self.is_capturing)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: self.is_capturing)
        monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_end", self._end_capture)
        monkeypatch.setattr(tensors, "_is_on_host", lambda _: False)
        for name in ("fetch", "reduce", "to_host"):
            monkeypatch.setattr(tensors, name, self._noting(getattr(tensors, name)))
        monkeypatch.setattr(gradients, "_unseen", self._noting(gradients._unseen))

    def _end_capture(self, graph):
        self.is_capturing = False

    def _noting(self, function):
        def call(*arguments):
            self.misuses += [function.__name__] * self.is_capturing
            return function(*arguments)

        return call


class Square(nn.Module):
    def forward(self, x):
        return (x * x).view(1, -1)


@pytest.fixture
def device(monkeypatch):
    device = Device(monkeypatch)
    yield device
    assert device.misuses == []


def on_device(value):
    return torch.full((2,), value).as_subclass(OnDevice).requires_grad_()


def test_statistics_wait_for_the_end_of_a_graphs_capture(dump, device):
    def work():
        Square()(on_device(2.0))
        device.is_capturing = True
        Square()(on_device(3.0)).sum().backward()
        module = nn.Identity()
        for _ in range(8200):
            module(None)
        dyn_prof.step()
        torch.cuda.CUDAGraph.capture_end(None)
        Square()(on_device(4.0))

    receipt = dump(work)
    first, second = entries_of(receipt, 0), entries_of(receipt, 1)
    before, within = (first[f"Module.Square.forward.{it}"]["output"][0] for it in range(2))
    assert (before["Max"], within["Max"], "CUDA graph" in within["note"]) == (4, None, True)
    assert [it["output"][0]["Max"] for it in second.values()] == [16]
    assert ["CUDA graph" in it for it in receipt["warnings"]] == [True]


def test_a_dump_may_be_stopped_from_within_its_own_hook(tmp_path, device, monkeypatch):
    """As by a signal's handler, or when it reaches a limit."""
    recording, layer, reduce = dyn_prof.dump(tmp_path / "prof"), nn.Linear(2, 2), tensors.reduce

    def stop_at_the_bias(tensor):
        if tensor.data_ptr() == layer.bias.data_ptr():
            recording.__exit__()
        return reduce(tensor)

    layer.bias = nn.Parameter(on_device(1.0))
    monkeypatch.setattr(tensors, "reduce", stop_at_the_bias)
    recording.__enter__()
    layer(torch.ones(2))
    assert (recording.receipt["events"], residue(layer)) == (0, [])


def test_a_capture_that_ends_within_a_graphs_capture_says_what_it_lost(dump, check, device):
    def work():
        device.is_capturing = False
        x = on_device(2.0)
        Square()(x)
        device.is_capturing = True
        Square()(x)

    receipt = dump(work, "truncated", summary_mode="md5")
    assert (receipt["shed"]["statistics"], file_of(receipt)["complete"]) == (2, False)
    assert "not be fetched" in entries_of(receipt)["Module.Square.forward.0"]["output"][0]["note"]
    assert check(work)["skipped_reasons"]["a CUDA graph is being captured"] == 1


def test_an_argument_that_refers_to_itself_is_searched_once(dump):
    nodes, x = [{} for _ in range(50)], torch.ones(2, requires_grad=True)
    for node in nodes:
        node.update(enumerate(nodes))
    nodes[-1]["x"] = x
    assert tensors_in(nodes) == [x]
    receipt = dump(lambda: nn.Identity()(nodes))
    assert list(entries_of(receipt)) == ["Module.Identity.forward.0"]

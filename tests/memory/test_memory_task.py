"""The task `memory`, and `summary` of `profile_memory`."""

import pytest
import torch
from harness import ask, command

SETUP = """
    import numpy, torch
    from inside import *
    from harness import command
    from torch import nn

    MIB = 1 << 20

    def memory_of(train, **request):
        receipt = capture(train, task="memory", **request)
        assert (receipt["outcome"], receipt["warnings"]) == ("done", []), receipt
        return receipt

    def source_of(frame):
        return Path(frame["file"]).read_text().splitlines()[frame["line"] - 1].strip()

    def loader_of(data, **options):
        options |= {"num_workers": 1, "multiprocessing_context": "fork"}
        return torch.utils.data.DataLoader(data, **options)

    def is_near(value, expected, share=0.05):
        return abs(value - expected) <= share * expected

    dyn_prof.init(DIR)
"""

MODEL = """
    model = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 64))
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.ones(128, 64)
"""


def test_each_part_of_the_peak_is_what_the_sizes_give(job):
    code = """
    class Scratch(nn.Module):
        def forward(self, x):
            scratch = torch.ones(8 * MIB)
            return x

    width, rows = 512, 2048
    layers = [it for _ in range(3) for it in (nn.Linear(width, width, bias=False), nn.Tanh())]
    model = nn.Sequential(*layers, Scratch())
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.ones(rows, width)

    def train():
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    train()
    receipt = memory_of(train)
    peak, weights, activation = receipt["peak"], 3 * width * width * 4, rows * width * 4
    expected = {
        "parameters": weights,
        "gradients": weights,
        "optimizer_state": 2 * weights,
        "activations": 3 * activation,
        "temporaries": 32 * MIB,
        "other": activation,
    }
    assert all(is_near(peak[f"{part}_bytes"], size) for part, size in expected.items()), peak
    assert (peak["pass"], peak["module"], peak["step"]) == ("forward", "6", receipt["first_step"])
    assert source_of(peak["frame"]) == source_of(peak["lines"][0])
    assert source_of(peak["frame"]) == "scratch = torch.ones(8 * MIB)"
    modules = {it["name"]: it for it in peak["modules"]}
    assert modules["2"]["parameters_bytes"] == MIB
    assert modules["3"]["activations_bytes"] == activation
    assert (receipt["growth"], receipt["last_step"] - receipt["first_step"]) == ([], 4)
    assert json.loads(Path(receipt["files"][0]).read_text())["peak"] == peak

    # Gradients that are made anew, and dropped before the step ends.
    model, batch = nn.Linear(2048, 2048, bias=False), torch.ones(1, 2048)
    optimizer = torch.optim.SGD(model.parameters())
    del layers
    dyn_prof.register(model)
    peak = memory_of(lambda: (model(batch).sum().backward(), model.zero_grad()))["peak"]
    assert (peak["pass"], peak["gradients_bytes"]) == ("backward", 16 * MIB), peak
    """
    job.run(SETUP + code)


@pytest.mark.parametrize(
    ("leak", "kind", "size"),
    [
        ("kept.append(model(batch).detach())", "tensors", 128 * 64 * 4),
        ("table[len(table)] = numpy.ones(50_000)", "arrays", 400_000),
        ("kept.append([float(it) for it in range(20_000)])", "python_objects", 20_000 * 32),
        ("table['t'] = torch.cat([table['t'], torch.ones(50_000)])", "tensors", 200_000),
        ("table['a'] = numpy.append(table['a'], numpy.ones(50_000))", "arrays", 400_000),
    ],
)
def test_what_stays_behind_is_named_by_its_line_with_its_size(job, leak, kind, size):
    code = f"""
    kept, cache, latest = [], [], None
    table = {{"t": torch.ones(MIB), "a": numpy.ones(MIB)}}

    def train():
        global latest
        {leak}
        cache or cache.append(torch.ones(MIB))
        latest = model(batch)
        latest.sum().backward()
        optimizer.step()

    [growth] = memory_of(train, active=8)["growth"]
    assert (source_of(growth), growth["kind"]) == ({leak!r}, {kind!r}), growth
    assert is_near(growth["bytes_per_step"], {size}, 0.1), growth
    """
    job.run(SETUP + MODEL + code)


@pytest.mark.parametrize(
    "leak", ["buffer.extend(chunk)", "ctypes.memset(libc.malloc(len(chunk)), 1, len(chunk))"]
)
def test_growth_that_no_allocation_shows_is_listed_without_a_line(job, leak):
    code = f"""
    import ctypes
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    buffer, chunk = bytearray(b"x" * 400 * MIB), b"x" * 8 * MIB

    def train():
        {leak}
        model(batch).sum().backward()

    [growth] = memory_of(train, active=5)["growth"]
    assert (growth["kind"], growth["line"]) == ("untracked", None), growth
    assert is_near(growth["bytes_per_step"], 8 * MIB, 0.2), growth
    """
    job.run(SETUP + MODEL + code)


def test_an_output_that_is_kept_has_the_line_that_called_the_model(job):
    code = """
    class Head(nn.Module):
        def forward(self, x):
            return x * 2

    class Net(nn.Module):
        def forward(self, x):
            return self.helper(x)

        def helper(self, x):
            return head(x)

    head, net, batch, kept = Head(), Net(), torch.ones(MIB), []

    def train():
        net(batch)
        kept.append(net(batch))

    [growth] = memory_of(train)["growth"]
    lines = source_of(growth), source_of(growth["called_from"])
    assert lines == ("return x * 2", "kept.append(net(batch))")
    """
    job.run(SETUP + code)


def test_a_loss_that_is_added_up_keeps_its_graph(job):
    code = """
    total = 0

    def train():
        global total
        loss = model(batch).square().mean()
        loss.backward()
        total += loss

    train()
    growth = memory_of(train)["growth"]
    lines = ["loss = model(batch).square().mean()", "total += loss"]
    assert [source_of(it) for it in growth] == lines
    assert {source_of(it["graph_ends_at"]) for it in growth} == {"total += loss"}

    def with_the_boundary_between():
        global total, loss
        total += loss
        loss = model(batch).square().mean()
        loss.backward()

    loss = model(batch).sum()
    growth = memory_of(with_the_boundary_between)["growth"]
    assert source_of(growth[0]["graph_ends_at"]) == "total += loss"

    def evaluate():
        global total
        total += model(batch).sum()

    saved = memory_of(evaluate)["growth"][0]
    assert saved["kind"] == "tensors" and is_near(saved["bytes_per_step"], 128 * 256 * 4, 0.1)
    """
    job.run(SETUP + MODEL + code)


def test_small_things_that_are_kept_are_no_graph(job):
    code = """
    kept = []

    def train():
        loss = model(batch).sum()
        loss.backward()
        kept.extend([loss.detach().clone(), torch.zeros(2), torch.Generator()])

    train()
    growth = memory_of(train)["growth"]
    assert [(it["bytes_per_step"], it["graph_ends_at"]) for it in growth] == [(12, None)], growth
    """
    job.run(SETUP + MODEL + code)


def test_batches_that_are_kept_from_workers_stay_behind(job):
    code = """
    kept, data = [], torch.ones(100, 1000)
    batches = iter(loader_of(data, batch_size=2))
    is_shared = lambda it: it["kind"] == "shared_tensors"
    assert not any(map(is_shared, memory_of(lambda: next(batches, None))["growth"]))
    batches = iter(loader_of(data, batch_size=2))
    growth = memory_of(lambda: kept.append(next(batches, None)))["growth"]
    assert [it["bytes_per_step"] for it in filter(is_shared, growth)] == [8000]
    """
    job.run(SETUP + code)


def test_subclasses_count_and_a_lazy_clone_stays_one(job):
    code = """
    class Weight(nn.Parameter):
        pass

    model = nn.Linear(512, 512, bias=False)
    model.weight = Weight(torch.ones(512, 512))
    clone = torch.ones(100)._lazy_clone()
    assert memory_of(lambda: model(torch.ones(512)))["peak"]["parameters_bytes"] == MIB
    assert torch._C._is_cow_tensor(clone)
    """
    job.run(SETUP + code)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="FSDP2 runs on a CPU from then on")
def test_a_sharded_model_has_its_own_part_and_no_leak(job):
    code = """
    import torch.distributed as dist
    from group import leave
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store",
                            rank=int(os.environ["RANK"]), world_size=2)
    model = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(2)))
    for module in (*model, model):
        fully_shard(module, mesh=dist.init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(12):
        model(torch.ones(4, 512)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        dyn_prof.step()
    leave()
    """
    job.save(task="memory", start_step=4, active=6)
    for rank in [job.script(SETUP + code, {"RANK": it, "WORLD_SIZE": "2"}) for it in "01"]:
        rank.finish()
    for receipt in job.receipts(2):
        assert receipt["peak"]["parameters_bytes"] == 2**20
        assert receipt["peak"]["optimizer_state_bytes"] == pytest.approx(2**21, rel=0.01)
        assert receipt["growth"] == []


@pytest.mark.parametrize("freed_mib", [0, 1, 3])
def test_a_job_that_has_used_up_its_memory_outlives_the_capture(job, freed_mib):
    code = f"""
    import resource
    from inside import *

    dyn_prof.init(DIR)
    begin(task="memory", active=3)
    kept = [bytes(300) for _ in range(400_000)]
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (64 << 20), resource.RLIM_INFINITY))
    try:
        while True:
            kept.append(bytes(1 << 20))
    except MemoryError:
        del kept[len(kept) - {freed_mib} :]
    for _ in range(4):
        dyn_prof.step()
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    """
    job.run(code)
    assert [it["task"] for it in job.receipts(1)] == ["memory"]


def test_a_trigger_can_ask_for_it(job):
    job.save_rules(triggers=[{"every_steps": 20, "request": {"task": "memory"}, "max_captures": 1}])
    job.script("""
        dyn_prof.init(DIR)
        kept = []
        while True:
            kept.append(bytes(10_000))
            time.sleep(0.01)
            dyn_prof.step()
    """)
    [receipt] = job.receipts(1)
    assert receipt["growth"][0]["bytes_per_step"] == pytest.approx(10_000, rel=0.1)


def test_the_command_works_without_torch(job):
    process = job.script("""
        import select
        dyn_prof.init(DIR)
        kept = []
        while not select.select([0], [], [], 0.01)[0]:
            kept.append(bytes(100_000))
            dyn_prof.step()
    """)
    job.wait_until_stepping(1)
    [receipt] = ask("memory", job.dir, "--active", 20)["receipts"]
    assert (receipt["outcome"], receipt["peak"]) == ("done", None)
    assert receipt["growth"][0]["bytes_per_step"] == pytest.approx(100_000, rel=0.1)
    assert "Python objects" in command("memory", job.dir).stdout
    process.finish()


def test_the_jobs_tracemalloc_may_start_and_stop_at_any_time(job):
    code = """
    import tracemalloc
    kept = []

    def check(then):
        begin(task="memory", active=9)
        then()
        receipt = settle(lambda: kept.append(bytes(100_000)))
        assert is_near(receipt["growth"][0]["bytes_per_step"], 100_000, 0.2), receipt
        return receipt["warnings"]

    assert check(tracemalloc.start) == check(lambda: None) == []
    assert tracemalloc.get_traced_memory()[0] > 1_000_000
    assert check(tracemalloc.stop) == []
    check(lambda: None)
    tracemalloc.start()
    assert "stopped tracemalloc" in check(tracemalloc.stop)[0]
    """
    job.run(SETUP + code)


def test_it_stops_at_its_limit_and_a_forked_worker_is_left_alone(job):
    code = """
    loader = loader_of(range(4))
    memory_of(lambda: list(loader), active=3)

    many = lambda: [torch.ones(1) for _ in range(20_000)]
    receipt = capture(many, task="memory", limits={"max_memory_mb": 2})
    assert (receipt["outcome"], "max_memory_mb" in receipt["reason"]) == ("truncated", True)
    assert receipt["events"] < 6000
    """
    job.run(SETUP + code)


def test_cudas_history_is_bounded_read_and_left_as_it_was(job):
    code = """
    import pickle, fake_allocator as cuda
    from torch.cuda import _memory_viz

    weights, seen = cuda.allocate(8 * MIB), []

    def train():
        seen.append(cuda.settings)
        scratch = cuda.allocate(16 * MIB)
        cuda.allocate(MIB) if dyn_prof.status()["status"] == "RUNNING" else None
        cuda.free(scratch)

    receipt = memory_of(train, active=4)
    peak, [growth] = receipt["peak"], [it for it in receipt["growth"] if "device" in it["kind"]]
    assert (peak["device"], peak["bytes"]) == ("cuda:1", 28 * MIB)
    assert peak["temporaries_bytes"] == 17 * MIB
    assert (growth["bytes_per_step"], growth["function"]) == (MIB, "train")
    sizes = {"reserved": 64, "allocated": 12, "fragmented": 52, "largest_free": 36}
    assert peak["reserved"] == {f"{key}_bytes": it * MIB for key, it in sizes.items()}
    assert (seen[0]["max_entries"], cuda.settings) == (500_000, None)
    snapshot = pickle.loads(Path(receipt["files"][1]).read_bytes())
    assert "total_reserved: 64.0MiB" in _memory_viz.segsum(snapshot)

    torch.cuda.memory._record_memory_history(max_entries=999)
    train()
    memory_of(train)
    assert cuda.settings == {"max_entries": 999}
    """
    job.run(SETUP + code)


def test_a_snapshot_of_cudas_memory_imports_no_compiler(job):
    code = """
    import fake_allocator as cuda

    receipt = memory_of(lambda: cuda.allocate(1024), active=4)
    assert (receipt["peak"]["device"], "torch._inductor" in sys.modules) == ("cuda:1", False)
    assert torch._inductor
    """
    job.run(SETUP + code)


def test_cuda_that_starts_late_is_followed_and_another_allocator_leaves_the_host(job):
    code = """
    begin(task="memory", active=6)
    import fake_allocator as cuda

    receipt = settle(lambda: cuda.allocate(1024))
    assert (receipt["peak"]["device"], receipt["growth"][0]["kind"]) == ("cuda:1", "device_tensors")
    assert "CUDA started within" in receipt["warnings"][0]

    def refuse(*args, **options):
        raise RuntimeError("cudaMallocAsync does not yet support recordHistory")

    torch.cuda.memory._record_memory_history = refuse
    receipt = capture(lambda: torch.ones(MIB), task="memory")
    assert (receipt["outcome"], receipt["peak"]["device"]) == ("done", "cpu")
    assert "cudaMallocAsync" in receipt["warnings"][0]
    """
    job.run(SETUP + code)


def test_summary_has_the_peak_and_the_largest_allocations_of_profile_memory(job):
    code = """
    kept = []

    def train():
        kept.append(torch.ones(MIB))
        torch.zeros(3 * MIB)

    trace = capture(train, profile_memory=True, active=3)["files"][0]
    memory = ask("summary", trace)["ranks"][0]["memory"]
    assert (memory["peak_bytes"], memory["peak_step"]) == (24 * MIB, 2)
    assert memory["net_bytes"] == 12 * MIB
    largest = [(it["op"], it["bytes"], it["count"]) for it in memory["largest"]]
    assert largest == [("aten::zeros", 12 * MIB, 3), ("aten::ones", 4 * MIB, 3)]
    assert "24.0 MiB" in command("summary", trace).stdout
    """
    job.run(SETUP + code)

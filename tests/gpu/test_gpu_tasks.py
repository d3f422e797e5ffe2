"""Each task on a CUDA device."""

import pytest

pytestmark = pytest.mark.gpu

SETUP = """
    import statistics, timeit, torch
    from inside import *

    assert torch.cuda.is_available(), "these tests need a CUDA device"
    # The last one, so that a worker thread's stray use of device 0 shows.
    torch.cuda.set_device(torch.cuda.device_count() - 1)
    layers = [torch.nn.Linear(64, 64) for _ in range(50)]
    model, batch = torch.nn.Sequential(*layers).cuda(), torch.randn(8, 64, device="cuda")

    def train():
        model(batch).sum().backward()
        torch.cuda.synchronize()

    def check_kernels(receipt):
        assert receipt["outcome"] == "done", receipt
        assert any(it.get("cat") == "kernel" for it in read_trace(receipt)["traceEvents"]), receipt

    train()
    dyn_prof.init(DIR)
"""


@pytest.mark.parametrize("export", ["background", "plain"])
def test_each_of_three_captures_in_a_row_holds_kernels(job, export):
    code = f"""
    for _ in range(3):
        check_kernels(capture(train, warmup=1, active=3, export={export!r}))
    assert not any(map(torch._C._cuda_hasPrimaryContext, range(torch.cuda.current_device())))
    """
    job.run(SETUP + code)


def test_modules_get_their_kernels_and_a_wait_gets_its_operator(job):
    code = """
    def train_and_read():
        model(batch).sum().backward()
        model(batch).sum().item()

    receipt = capture(train_and_read, warmup=1, active=3, with_modules=True, with_flops=True)
    [rank] = ask("summary", receipt["files"][0])["ranks"]
    assert len(rank["modules"]) == 51
    assert all(it["forward_us"] > 0 and it["backward_us"] > 0 for it in rank["modules"])
    assert any(it["flops_per_second"] for it in rank["ops"])
    assert {it["kind"]: it["name"] for it in rank["device_losses"]}["device_sync"] == "aten::item"
    """
    job.run(SETUP + code)


def test_memory_on_the_device_has_its_parts_its_leak_its_snapshot_and_its_end(job):
    code = """
    import pickle
    from torch.cuda import _memory_viz

    kept, reserved = [], []

    def leak():
        train()
        kept.append(torch.ones(1 << 18, device="cuda"))
        reserved.append(torch.cuda.memory_reserved())

    receipt = capture(leak, task="memory")
    peak, growth = receipt["peak"], receipt["growth"][0]
    assert peak["parameters_bytes"] == peak["gradients_bytes"] == 50 * 65 * 64 * 4, peak
    assert peak["reserved"]["reserved_bytes"] == reserved[receipt["last_step"]]
    assert (growth["function"], growth["kind"]) == ("leak", "device_tensors")
    assert growth["bytes_per_step"] == 1 << 20
    assert _memory_viz.trace_plot(pickle.loads(Path(receipt["files"][1]).read_bytes()))
    assert not torch._C._cuda_isHistoryEnabled()

    try:
        torch.empty(1 << 45, dtype=torch.uint8, device="cuda")
    except torch.cuda.OutOfMemoryError:
        dyn_prof.step()
    findings = ask("explain", DIR, expect=None)["findings"]
    [figures] = [it["evidence"]["figures"] for it in findings if it["kind"] == "out_of_memory"]
    assert figures["asked_bytes"] == 1 << 45
    assert figures["held_bytes"] == torch.cuda.memory_allocated()
    """
    job.run(SETUP + code)


def test_steps_are_as_fast_after_cupti_is_detached_as_before(job):
    code = """
    def step_time():
        '''The best of several medians, which other work on the host barely moves.'''
        return min(statistics.median(timeit.repeat(train, number=1, repeat=100)) for _ in range(10))

    before = step_time()
    receipt = capture(train, warmup=1, active=3, detach_cupti=True)
    check_kernels(receipt)
    # CUPTI, left attached, costs such a launch-bound step 10% or more.
    if not any("CUPTI stays attached" in it for it in receipt["warnings"]):
        after = step_time()
        assert after < before * 1.07, (before, after)
    check_kernels(capture(train, warmup=1, active=3))
    """
    job.run(SETUP + code)


def test_cuda_graphs_work_through_captures_and_after_them(job):
    code = """
    def record_graph():
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad(), torch.cuda.graph(graph):
            output = model(batch)
        return graph, output

    graph, output = record_graph()
    graph.replay()
    expected = output.clone()
    for _ in range(3):
        check_kernels(capture(graph.replay, warmup=1, active=3))
        output.zero_()
        graph.replay()
        assert torch.equal(output, expected)
        graph, output = record_graph()
    """
    job.run(SETUP + code)


def test_a_devices_tensors_are_dumped_watched_and_checked(job):
    job.run(
        SETUP
        + """
    with dyn_prof.dump(level="mix", tensors=True) as dump:
        train()
    assert (dump.receipt["outcome"], dump.receipt["events"] > 300) == ("done", True), dump.receipt
    with dyn_prof.crosscheck() as check:
        train()
    assert (check.receipt["checked"] > 100, check.receipt["mismatches"]) == (True, [])

    torch.nn.init.constant_(model[7].bias, float("nan"))
    dyn_prof.watch("tensor_overflow")
    train()
    assert [hit["module"] for hit in dyn_prof.hits()] == ["7"]
    """
    )


def test_a_job_on_the_cpu_that_has_started_cuda_is_not_taken_to_use_it(job):
    code = """
    import torch
    from inside import *

    torch.cuda.init()
    model = torch.nn.Linear(64, 64)
    dyn_prof.init(DIR)
    train = lambda: model(torch.ones(8, 64)).sum().backward()
    assert capture(train)["warnings"] == []
    assert capture(train, task="memory")["peak"]["parameters_bytes"] == 65 * 64 * 4
    """
    job.run(code)


def test_a_job_with_jax_has_its_kernels_in_the_summary(job):
    code = """
    import jax
    from inside import *

    if jax.default_backend() != "gpu":
        sys.exit(print("no GPU"))
    multiply, square = jax.jit(lambda x: jax.numpy.tanh(x @ x)), jax.numpy.ones((1024, 1024))
    multiply(square)
    dyn_prof.init(DIR)
    receipt = capture(lambda: multiply(square).block_until_ready(), warmup=1, active=3)
    [rank] = ask("summary", receipt["files"][0])["ranks"]
    assert {it["count"] for it in rank["kernels"]} == {3}, rank["kernels"]
    """
    if "no GPU" in job.run(code, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}):
        pytest.skip("this JAX was built without CUDA")

"""The CUDA path through torch's real Kineto, over the stand-in for CUPTI in `jobs/gpu`."""

SETUP = """
    import fake_gpu, torch
    from inside import *

    class Launcher(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            fake_gpu.launch(f"kernel_of_step_{dyn_prof.status()['step']}")
            return x

    def train():
        Launcher.apply(torch.ones(2))

    def steps(count):
        for _ in range(count):
            train()
            dyn_prof.step()

    def check_kernels(receipt):
        '''It has those of its three steps and no others, each linked to its operator.'''
        events = read_trace(receipt)["traceEvents"]
        kernels = [it for it in events if it.get("cat") == "kernel"]
        expected = [f"kernel_of_step_{receipt['first_step'] + it}" for it in range(3)]
        assert (receipt["outcome"], [it["name"] for it in kernels]) == ("done", expected), receipt
        launchers = [it for it in events if it["name"] == "Launcher"]
        ids = [[it["args"]["External id"] for it in each] for each in (kernels, launchers)]
        assert ids[0] == ids[1]
        assert sum(it["name"] == "cudaLaunchKernel" for it in events) == 3

    dyn_prof.init(DIR)
"""


def test_each_capture_holds_its_own_kernels_whatever_came_before_it(job, gpu_env):
    code = """
    capture(train, activities=["CPU"])
    for request in ({}, {"profile_memory": True}, {"export": "plain"}):
        check_kernels(capture(train, active=3, **request))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            train()

    dyn_prof.set_state({"cur_step": 10**6})
    ids = [ask_for_step(10**6 + it, "--active", 3) for it in (2, 5, 8)]
    step_until(lambda: not dyn_prof.status()["owes"], train)
    for id in ids:
        check_kernels(receipt_of(id))
    assert fake_gpu.is_attached() and fake_gpu.times_finalized() == 0
    """
    job.run(SETUP + code, env=gpu_env)


def test_cupti_is_detached_when_asked_and_the_next_capture_attaches_it_again(job, gpu_env):
    code = """
    torch.version.cuda = "12.6"
    for count in (1, 2):
        receipt = capture(train, active=3, detach_cupti=True)
        check_kernels(receipt)
        steps(20)
        assert (fake_gpu.is_attached(), fake_gpu.times_finalized()) == (False, count), receipt
    torch.version.cuda = "12.4"
    receipt = capture(train, active=3, detach_cupti=True)
    check_kernels(receipt)
    assert fake_gpu.is_attached() and "CUPTI stays attached" in receipt["warnings"][0]
    assert "TEARDOWN_CUPTI" not in os.environ
    """
    job.run(SETUP + code, env=gpu_env)


def test_a_profile_neither_starts_nor_stops_within_a_graphs_capture(job, gpu_env):
    code = """
    def in_graph(work):
        # The stand-in raises here if the capture was voided.
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            work()

    end_capture = torch.cuda.CUDAGraph.capture_end
    begin(active=3)
    steps(2)
    in_graph(lambda: steps(1))
    assert dyn_prof.status()["status"] == "IDLE"
    assert settle()["last_step"] == 2

    ask_for_step(dyn_prof.status()["step"] + 1, "--active", 3)
    in_graph(lambda: steps(1))
    check_kernels(settle(train))

    begin(active=2)
    in_graph(lambda: steps(3))
    assert "were seen as one" in settle()["warnings"][-1]
    in_graph(begin)
    check_failed(settle(), "CUDA graph")
    assert torch.cuda.CUDAGraph.capture_end is end_capture
    begin(active=5)
    in_graph(dyn_prof.shutdown)
    """
    job.run(SETUP + code, env=gpu_env)

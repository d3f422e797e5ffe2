"""The care that a GPU needs, with a stand-in for the hardware."""

STAND_IN = """
    import contextlib, threading, torch
    from inside import *
    from dyn_prof._torch.profile import devices, session

    calls, warnings = [], []

    def note(*call):
        calls.append((*call, threading.current_thread() is threading.main_thread()))

    @contextlib.contextmanager
    def select(index):
        note("select", index)
        yield

    class HostOnly(session._Profile):
        def __init__(self, use_device, **options):
            super().__init__(**options)

    def plug_in():
        session._Profile = HostOnly
        torch.cuda.is_current_stream_capturing = lambda: False
        torch.cuda.is_initialized = lambda: True
        torch.cuda.current_device = lambda: 3
        torch.cuda.device_count = lambda: 4
        torch.cuda.memory_reserved = lambda index: (2 << 20) * (index == 3)
        torch.cuda.synchronize = lambda index=None: note("synchronize", index)
        torch.cuda.device = select
"""


def test_the_choice_of_device(job):
    code = """
    def choose(activities):
        warnings.clear()
        device = devices.choose(activities, warnings.append)
        return device and device.kind, len(warnings)

    assert choose(None) == (None, 0)
    assert choose(["CPU", "CUDA"]) == (None, 1)
    assert not torch.cuda.is_initialized()
    plug_in()
    assert choose(None) == ("cuda", 0)
    assert choose(["CPU"]) == (None, 0)
    assert choose(["XPU", "CUDA"]) == ("cuda", 1)
    """
    job.run(STAND_IN + code)


def test_the_job_waits_for_its_device_and_the_worker_selects_it(job):
    code = """
    plug_in()
    dyn_prof.init(DIR)
    receipt = capture(lambda: torch.ones(1))
    assert calls == [("synchronize", 3, True), ("select", 3, False)]
    assert receipt["outcome"] == "done" and "no GPU kernels" in receipt["warnings"][0], receipt
    """
    job.run(STAND_IN + code)


def test_markers_go_to_nvtx_during_a_capture_and_only_then(job):
    code = """
    seen = []
    torch.cuda.nvtx.mark = seen.append
    torch.cuda.nvtx.range_start = lambda message: seen.append(f"begin {message}") or len(seen)
    torch.cuda.nvtx.range_end = lambda range_id: seen.append(f"end {range_id}")
    plug_in()
    dyn_prof.init(DIR)
    dyn_prof.mstx.mark("before")
    begin()
    with dyn_prof.mstx.annotate("forward"):
        dyn_prof.mstx.mark("during")
    settle()
    dyn_prof.mstx.mark("after")
    assert seen == ["begin step 0", "begin forward", "during", "end 2", "end 1"], seen
    """
    job.run(STAND_IN + code)

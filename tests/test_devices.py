"""The care that a GPU needs, with a stand-in for the hardware."""

import pytest

STAND_IN = """
    import contextlib, threading, torch
    from inside import *
    from dyn_prof._torch import devices, session

    calls, warnings = [], []

    def note(*call):
        calls.append((*call, threading.current_thread() is threading.main_thread()))

    @contextlib.contextmanager
    def select(index):
        note("select", index)
        yield

    def plug_in(version):
        torch.version.cuda = version
        torch.cuda.is_initialized = lambda: True
        torch.cuda.current_device = lambda: 3
        torch.cuda.synchronize = lambda index=None: note("synchronize", index)
        torch.cuda.device = select

    os.environ.pop("TEARDOWN_CUPTI", None)
"""


def test_the_choice_of_device_and_of_detaching_cupti(job):
    code = """
    def choose(activities):
        warnings.clear()
        device = devices.choose(activities, warnings.append)
        return device and device.kind, len(warnings)

    def teardown_on(version):
        plug_in(version)
        warnings.clear()
        before = dict(os.environ)
        with devices.choose(None, warnings.append).detaching_afterwards():
            during = os.environ.get("TEARDOWN_CUPTI")
        assert os.environ == before
        return during, len(warnings)

    assert choose(None) == (None, 0)
    assert choose(["CPU", "CUDA"]) == (None, 1)
    assert not torch.cuda.is_initialized()
    plug_in("12.6")
    assert choose(None) == ("cuda", 0)
    assert choose(["CPU"]) == (None, 0)
    assert choose(["XPU", "CUDA"]) == ("cuda", 1)

    assert teardown_on("12.6") == teardown_on("12.10") == teardown_on("13.0") == ("1", 0)
    assert teardown_on("12.4") == (None, 1)
    assert teardown_on(None) == (None, 0)  # ROCm
    os.environ["TEARDOWN_CUPTI"] = "0"
    assert teardown_on("12.6") == ("0", 0)
    """
    job.run(STAND_IN + code)


@pytest.mark.background
def test_the_job_waits_for_its_device_and_the_worker_selects_it(job):
    code = """
    class HostOnly(session._Profile):
        def __init__(self, use_device, **options):
            super().__init__(**options)
            self.use_device = use_device

        def __exit__(self, *exception):
            note("finalize", os.environ.get("TEARDOWN_CUPTI"))
            super().__exit__(*exception)

    session._Profile = HostOnly
    plug_in("12.8")
    dyn_prof.init(DIR)
    receipt = capture(lambda: torch.ones(1))
    assert calls == [("synchronize", 3, True), ("select", 3, False), ("finalize", "1", False)]
    assert "TEARDOWN_CUPTI" not in os.environ
    assert receipt["outcome"] == "done" and "no GPU kernels" in receipt["warnings"][0], receipt
    """
    job.run(STAND_IN + code)


def test_markers_go_to_nvtx_during_a_capture_and_only_then(job):
    code = """
    class HostOnly(session._Profile):
        def __init__(self, use_device, **options):
            super().__init__(**options)

    session._Profile, seen = HostOnly, []
    torch.cuda.nvtx.mark = seen.append
    torch.cuda.nvtx.range_start = lambda message: seen.append(f"begin {message}") or len(seen)
    torch.cuda.nvtx.range_end = lambda range_id: seen.append(f"end {range_id}")
    plug_in("12.6")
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

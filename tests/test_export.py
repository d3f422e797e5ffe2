"""Finishing a torch capture: in a child where that is harmless, and safely where it is not."""

import pytest

SETUP = """
    import ctypes, signal, threading, torch
    from inside import *
    from dyn_prof._torch import export, session

    def train():
        torch.ones(4, 4).mm(torch.ones(4, 4))

    def exporters(fault=lambda: None, **request):
        '''Captures with `fault` before the export. Returns the receipt, and who exported.'''
        real, log = session.Session.export, Path("exporters.txt")
        log.write_text("")

        def logged(*arguments):
            with log.open("a") as file:
                print(os.getpid(), file=file)
            fault()
            real(*arguments)

        session.Session.export = logged
        receipt = capture(train, **request)
        session.Session.export = real
        return receipt, [int(pid) for pid in log.read_text().split()]

    dyn_prof.init(DIR)
"""


@pytest.mark.background
def test_a_child_that_fails_is_reaped_and_its_export_never_repeated(job):
    code = """
    patience = export._SILENCE_S
    for fault, reason, export._SILENCE_S in [
        (lambda: ctypes.string_at(0), "it crashed", patience),
        (lambda: 1 / 0, "ZeroDivisionError", patience),
        (signal.pause, "it wrote nothing", 2),
    ]:
        receipt, [pid] = exporters(fault)
        check_failed(receipt, reason)
        assert pid != os.getpid() and not Path(f"/proc/{pid}").exists()
    export._SILENCE_S = patience
    assert "aten::mm" in names_in(capture(train))

    # A job may have the kernel reap its children.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    assert "aten::mm" in names_in(capture(train))
    """
    job.run(SETUP + code)


@pytest.mark.background
def test_the_child_outlives_the_thread_that_forked_it(job):
    code = """
    real = session.Session.export

    def export_late(*arguments):
        Path("forked").touch()
        while not Path("thread ended").exists():
            time.sleep(0.01)
        real(*arguments)

    session.Session.export = export_late
    thread = threading.Thread(target=lambda: (begin(), step_until(Path("forked").exists, train)))
    thread.start()
    while thread.is_alive() or Path(f"/proc/self/task/{thread.native_id}").exists():
        time.sleep(0.01)
    Path("thread ended").touch()
    assert "aten::mm" in names_in(settle())
    """
    job.run(SETUP + code)


@pytest.mark.background
def test_only_a_small_job_on_a_recent_torch_forks(job):
    code = """
    def forks(**request):
        receipt, [pid] = exporters(**request)
        assert "aten::mm" in names_in(receipt)
        return pid != os.getpid(), receipt["warnings"]

    assert forks() == (True, [])
    assert forks(export="plain") == (False, [])

    heap = bytearray(b"x") * (1600 << 20)
    assert forks() == (False, [])
    del heap

    del torch.autograd.profiler.profile._stop_collection
    forked, [warning] = forks()
    assert not forked and "plain path" in warning
    """
    job.run(SETUP + code)


@pytest.mark.background
def test_two_threads_may_step(job):
    code = """
    def in_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    for how in ("background", "plain"):
        begin(active=4, export=how)
        receipt = settle(lambda: (train(), in_thread(dyn_prof.step)))
        assert "aten::mm" in names_in(receipt)
        assert any("thread" in it for it in receipt["warnings"]) == (how == "plain"), receipt

    # The plain path's profiler can be stopped only by the thread that started it.
    in_thread(lambda: begin(active=4, export="plain"))
    check_failed(settle(train), "another thread")
    for how in ("background", "plain"):
        assert "aten::mm" in names_in(capture(train, export=how))
    """
    job.run(SETUP + code)


def test_names_that_break_torchs_json_are_repaired(job):
    code = r"""
    def train():
        torch.autograd._add_metadata_json("note", json.dumps('a "quoted" word'))
        for name in ('say "hi"', "back\\slash", "control \x01\n"):
            with torch.profiler.record_function(name):
                pass

    receipt = capture(train, active=3)
    assert any(name.startswith("say") for name in names_in(receipt))
    assert "quoted" in read_trace(receipt)["note"]
    assert receipt["events"] == len(read_trace(receipt)["traceEvents"])
    assert receipt["bytes"] == os.path.getsize(receipt["files"][0])
    receipt = capture(train, active=3)
    assert min(receipt[key] for key in ("stall_ms", "step_ms_before", "step_ms_during")) > 0
    """
    job.run(SETUP + code)


def test_weights_are_bit_identical_with_and_without_captures(job):
    code = """
    import random

    def weights(requests):
        torch.manual_seed(0)
        random.seed(0)
        model = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1)
        optimizer = torch.optim.AdamW(model.parameters())
        for request in requests:
            if request is not None:
                begin(warmup=1, active=2, **request)
            for _ in range(5):
                optimizer.zero_grad()
                model(torch.randn(4, 2, 16) * random.random()).square().mean().backward()
                optimizer.step()
                dyn_prof.step()
            if request is not None:
                assert "aten::addmm" in names_in(settle())
        return b"".join(it.detach().numpy().tobytes() for it in model.parameters())

    options = ("record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")
    requests = [{}, {"export": "plain"}, *({option: True} for option in options)]
    assert weights(requests) == weights([None] * len(requests))
    """
    job.run(SETUP + code)

"""Finishing a torch capture: off the job's thread and without the GIL, in the job's own process."""

import pytest

SETUP = """
    import threading, torch
    from inside import *
    from dyn_prof._torch.profile import libtorch, session

    def train():
        torch.ones(4, 4).mm(torch.ones(4, 4))

    dyn_prof.init(DIR)
"""


def test_the_job_steps_while_torch_is_in_the_middle_of_saving(job):
    code = """
    class IntoPipe:
        '''Has torch save into a pipe, where it stays until the job's own thread has read it all.'''

        def __init__(self, recording):
            self.recording, self.finalize, self.free = recording, recording.finalize, recording.free

        def save(self, path):
            paths.append(path)
            self.recording.save("trace.json")
            is_read.wait()

    def stop_profiler(self, real=session.Session._stop_profiler):
        real(self)
        self._recording = IntoPipe(self._recording)

    session.Session._stop_profiler = stop_profiler
    for request in ({}, {"profile_memory": True}):
        paths, is_read = [], threading.Event()
        # Kineto writes under this name, and renames the file afterwards.
        os.mkfifo("trace.json.tmp")
        pipe = os.open("trace.json.tmp", os.O_RDONLY | os.O_NONBLOCK)
        begin(**request)
        for _ in range(2000):
            train()
        step_until(lambda: select.select([pipe], [], [], 0)[0], train)
        before = dyn_prof.status()["step"]
        step_until(lambda: dyn_prof.status()["step"] > before + 10, train)
        os.set_blocking(pipe, True)
        with open(pipe, "rb") as reader:
            paths[0].write_bytes(reader.read())
        is_read.set()
        assert "aten::mm" in names_in(settle())
        os.remove("trace.json")
    """
    job.run("    import select" + SETUP + code)


def test_a_cpp_exception_fails_the_capture_and_nothing_else(job):
    code = """
    def save_twice(self, real=session.Session.save):
        real(self)
        self._is_saved = False
        real(self)

    def save_nowhere(self):
        self.finalize()
        self._recording.save("/no/such/directory/trace.json")
        raise OSError("no trace")

    real = session.Session.save
    session.Session.save = save_twice
    check_failed(capture(train), "C++ exception")
    session.Session.save = save_nowhere
    check_failed(capture(train), "could not finish")
    session.Session.save = real
    assert "aten::mm" in names_in(capture(train))
    """
    job.run(SETUP + code)


def test_no_process_is_forked_and_an_untested_torch_takes_the_public_calls(job):
    code = """
    def exports(**request):
        calls.clear()
        receipt = capture(train, **request)
        assert "aten::mm" in names_in(receipt)
        return len(calls), receipt["warnings"]

    calls, real = [], torch.autograd.profiler.profile.export_chrome_trace
    torch.autograd.profiler.profile.export_chrome_trace = lambda *it: calls.append(real(*it))
    os.register_at_fork(before=lambda: os._exit(3))
    assert exports() == (0, [])
    assert exports(export="plain") == (1, [])

    libtorch.functions.cache_clear()
    torch.__version__ = "2.99.0"
    count, [warning] = exports()
    assert count == 1 and "plain path" in warning and "not been tested" in warning
    """
    job.run(SETUP + code)


def test_profiles_that_follow_closely_share_one_recording_and_each_get_their_own_steps(job):
    code = """
    from harness import numbered

    def labelled():
        with torch.profiler.record_function(f"work {dyn_prof.status()['step']}"):
            train()

    sessions, real = [], session.Session.prepare
    session.Session.prepare = lambda self: sessions.append(real(self))
    requests = {10: [], 12: ["--record-shapes", "--with-stack"], 15: ["--profile-memory"]}
    ids = [ask_for_step(start, "--active", 2, *flags) for start, flags in requests.items()]
    step_until(lambda: not dyn_prof.status()["owes"], labelled)
    assert len(sessions) == 1
    receipts = [receipt_of(id) for id in ids]
    for receipt, steps in zip(receipts, ([10, 11], [12, 13], [15, 16]), strict=True):
        trace = read_trace(receipt)
        assert (receipt["outcome"], receipt["warnings"]) == ("done", []), receipt
        assert numbered(trace, "ProfilerStep#") == numbered(trace, "work ") == steps
        assert sum(it["name"] == "aten::mm" for it in trace["traceEvents"]) == 2
    assert "[memory]" in names_in(receipts[2])
    assert [bool(events_in(it, cat="python_function")) for it in receipts] == [False, True, False]
    """
    job.run(SETUP + code)


def test_a_profile_does_not_wait_for_the_last_to_be_finished_and_says_what_it_missed(job):
    code = """
    may_finish, real = threading.Event(), session.Session.save
    session.Session.save = lambda self: may_finish.wait() and real(self)
    first = begin()
    train(), dyn_prof.step()
    second = begin(active=2)
    dyn_prof.step(), dyn_prof.step()
    third = begin(active=3)
    train(), dyn_prof.step()
    may_finish.set()
    while first in dyn_prof.status()["owes"]:
        time.sleep(0.01)
    step_until(lambda: not dyn_prof.status()["owes"], train)

    receipts = [receipt_of(id) for id in (first, second, third)]
    said = [(it["outcome"], it["first_step"], it["last_step"]) for it in receipts]
    assert said == [("done", 0, 0), ("missed", None, None), ("truncated", 5, 5)], receipts
    assert "from 1 to 2" in receipts[1]["reason"] and "from 3 to 4" in receipts[2]["reason"]
    """
    job.run(SETUP + code)


def test_tensors_may_be_swapped_while_their_shapes_are_recorded_and_afterwards(job):
    code = """
    torch.__future__.set_swap_module_params_on_conversion(True)
    model, swap = torch.nn.Linear(4, 4), torch._C._swap_tensor_impl
    for request in ({"record_shapes": True}, {"with_flops": True, "profile_memory": True}):
        for export in ("background", "plain"):
            for steps_before, outcome in ((1, "truncated"), (2, "done")):
                begin(active=2, export=export, **request)
                for _ in range(steps_before):
                    model(torch.ones(4)).sum().backward()
                    dyn_prof.step()
                model.to(torch.float64).to(torch.float32)
                receipt = settle()
                assert receipt["outcome"] == outcome, receipt
                assert outcome == "done" or "swapped" in receipt["reason"]
                assert events_in(receipt, name="aten::linear")
    assert torch._C._swap_tensor_impl is swap
    """
    job.run(SETUP + code)


@pytest.mark.all_threads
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


def test_a_handler_that_raises_waits_for_the_profiler_to_start_and_stop(job):
    code = """
    import signal
    from dyn_prof._torch.profile.session import Session

    def handler(*_):
        raise TimeoutError

    def signalled(method):
        return lambda self: (signal.raise_signal(signal.SIGALRM), method(self))

    signal.signal(signal.SIGALRM, handler)
    Session.start, Session.stop = signalled(Session.start), signalled(Session.stop)
    for call in (lambda: begin(profile_memory=True), lambda: (train(), dyn_prof.step())):
        try:
            call()
            sys.exit("the handler's exception was lost")
        except TimeoutError:
            pass
    assert not torch.autograd._profiler_enabled()
    assert signal.getsignal(signal.SIGALRM) is handler
    assert "aten::mm" in names_in(settle())
    """
    job.run(SETUP + code)

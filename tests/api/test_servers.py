"""Servers whose requests run on many threads."""

import json
import sys
import textwrap
from pathlib import Path

import pytest
from harness import PROFILES_ALL_THREADS, ask, read_trace, steps_of, wait_for

SERVER = """
    import select, sys, threading
    from concurrent.futures import ThreadPoolExecutor
    import dyn_prof, torch

    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
    expected, engine = model(torch.ones(2, 4)).tolist(), torch.autograd.Variable._execution_engine
    start = threading.Thread.start
    manner, clients = sys.argv[1], int(sys.argv[2])

    def handle():
        with torch.inference_mode():
            assert model(torch.ones(2, 4)).tolist() == expected

    def request():
        handle()
        if manner != "step-on":
            dyn_prof.step()

    if manner != "step-on":
        dyn_prof.init("prof")
    pools = [ThreadPoolExecutor(1) for _ in range(3)]
    while not select.select([sys.stdin], [], [], 0.005)[0]:
        if manner == "pool":
            pools.append(pools.pop(0))
            pools[0].submit(request).result()
        else:
            threads = [threading.Thread(target=request) for _ in range(clients)]
            [it.start() for it in threads], [it.join() for it in threads]
    [it.shutdown() for it in pools]
    assert (engine, start) == (torch.autograd.Variable._execution_engine, threading.Thread.start)
"""


def serve(job, manner, clients=1):
    (job.workdir / "serve.py").write_text(textwrap.dedent(SERVER))
    step_on = {"DYN_PROF_DIR": "prof", "DYN_PROF_STEP_ON": "serve:handle"}
    env = step_on if manner == "step-on" else {}
    server = job.spawn(sys.executable, job.workdir / "serve.py", manner, clients, env=env)
    job.wait_until_stepping(1)
    wait_for(lambda: any(it["step"] > 3 for it in job.ranks()))
    return server


def done(job, *arguments):
    [receipt] = ask(arguments[0], job.dir, *arguments[1:])["receipts"]
    assert receipt["outcome"] == "done", receipt
    return receipt


def entries_by_step(receipt):
    dumps = [it for it in map(Path, receipt["files"]) if it.name == "dump.json"]
    return [list(json.loads(it.read_text())["data"]) for it in dumps]


@pytest.mark.parametrize("manner", ["threads", "step-on", "pool"])
def test_each_request_is_seen_whole(job, manner):
    server = serve(job, manner)
    for level, entry in (("L0", "Module.0.Linear.forward.0"), ("L1", "Aten.tanh.0.forward")):
        receipt = done(job, "dump", "--level", level, "--active", 4)
        assert [entry in it for it in entries_by_step(receipt)] == [True] * 4
        assert receipt["warnings"] == []
    check = done(job, "crosscheck", "--active", 4)
    assert (check["checked"] >= 8, check["mismatches"]) == (True, [])
    if PROFILES_ALL_THREADS:
        receipt = done(job, "profile", "--profile-memory", "--active", 4)
        events = read_trace(receipt)["traceEvents"]
        working = [it["tid"] for it in events if it["name"] == "aten::tanh"]
        assert len(working) == len(steps_of(receipt)) == 4
        assert {it["tid"] for it in events if it["name"] == "[memory]"} == set(working)
    assert "Traceback" not in server.finish()


def test_requests_may_overlap(job):
    server = serve(job, "step-on", clients=6)
    receipt = done(job, "dump", "--level", "mix", "--active", 30)
    tanhs = [name for step in entries_by_step(receipt) for name in step if "Aten.tanh" in name]
    # Five steps may be those of requests that began before the capture did.
    assert len(tanhs) >= 30 - 5
    assert done(job, "crosscheck", "--active", 1 + 5)["checked"] >= 2
    if PROFILES_ALL_THREADS:
        done(job, "profile", "--profile-memory", "--active", 30)
    assert "Traceback" not in server.finish()


# The first worker ends one step of the capture, and then allocates for as long as it is left to.
OUTLASTING = """
    import threading, torch

    dyn_prof.init(DIR)
    has_stepped, is_over = threading.Event(), threading.Event()

    def outlast():
        dyn_prof.start()
        torch.ones(1000)
        dyn_prof.step()
        has_stepped.set()
        while not is_over.is_set():
            torch.ones(1000).tanh()
        with torch.profiler.profile() as own:
            torch.ones(1).neg()
        print("own profile:", "aten::neg" in {it.name for it in own.events()})

    first, second = threading.Thread(target=outlast), threading.Thread(target=dyn_prof.step)
    first.start(), has_stepped.wait(), second.start()
    sys.stdin.read()
    is_over.set()
"""


@pytest.mark.skipif(not PROFILES_ALL_THREADS, reason="needs a profiler of all threads")
def test_a_thread_may_go_on_allocating_while_its_profile_is_finished(job):
    job.save(active=2, profile_memory=True)
    server = job.script(OUTLASTING)
    [receipt] = job.receipts(1)
    assert (receipt["outcome"], steps_of(receipt)) == ("done", [0, 1])
    assert "[memory]" in {it["name"] for it in read_trace(receipt)["traceEvents"]}
    assert "own profile: True" in server.finish()


def test_a_step_may_end_within_another_requests_calls(job):
    code = """
        import threading, torch

        def end_step_elsewhere(*_):
            thread = threading.Thread(target=dyn_prof.step)
            thread.start(), thread.join()

        class Outlasting(torch.nn.Module):
            def forward(self, x, ends_step):
                if ends_step:
                    end_step_elsewhere()
                y = x.tanh()
                y.register_hook(end_step_elsewhere)
                return y.neg()

        def serve():
            model, x = Outlasting(), torch.ones(2, requires_grad=True)
            dyn_prof.start()
            model(x, True)
            model(x, False).sum().backward()
            dyn_prof.step()

        dyn_prof.init(DIR)
        thread = threading.Thread(target=serve)
        thread.start(), thread.join()
    """
    job.save(task="dump", active=3, dump={"level": "mix"})
    job.run(code)
    [receipt] = job.receipts()
    assert receipt["outcome"] == "done", receipt
    calls = [it for it in entries_by_step(receipt)[1] if it.startswith("Module.")]
    assert calls == ["Module.Outlasting.forward.0", "Module.Outlasting.forward.1"]

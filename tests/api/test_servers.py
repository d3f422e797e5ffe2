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


# In each round two requests do their work, and only then end, one after the other.
IN_PAIRS = """
    import asyncio, sys, threading
    import dyn_prof, torch

    model, manner = torch.nn.Tanh(), sys.argv[1]

    def handle(has_worked, may_end):
        model(torch.ones(2))
        has_worked.set(), may_end.wait()
        if manner == "threads":
            dyn_prof.step()

    async def answer():
        model(torch.ones(2))
        await asyncio.sleep(0)

    async def answer_both():
        await asyncio.gather(answer(), answer())

    def handle_both():
        ends = [threading.Event(), threading.Event()]
        threads = []
        for may_end in ends:
            has_worked = threading.Event()
            threads.append(threading.Thread(target=handle, args=(has_worked, may_end)))
            threads[-1].start(), has_worked.wait()
        for thread, may_end in zip(threads, ends):
            may_end.set(), thread.join()

    dyn_prof.init("prof")
    for _ in range(4):
        asyncio.run(answer_both()) if manner == "answer" else handle_both()
    assert dyn_prof.status()["step"] == 8
"""


def run_server(job, code, manner):
    (job.workdir / "serve.py").write_text(textwrap.dedent(code))
    step_on = {"DYN_PROF_DIR": "prof", "DYN_PROF_STEP_ON": f"serve:{manner}"}
    env = {} if manner == "threads" else step_on
    return job.spawn(sys.executable, job.workdir / "serve.py", manner, env=env).finish()


@pytest.mark.parametrize("manner", ["threads", "handle", "answer"])
def test_requests_that_end_together_leave_no_empty_step(job, manner):
    job.save(task="dump", start_step=1, active=3)
    run_server(job, IN_PAIRS, manner)
    [receipt] = job.receipts()
    assert (receipt["outcome"], receipt["warnings"]) == ("done", [])
    assert entries_by_step(receipt) == [["Module.Tanh.forward.0", "Module.Tanh.forward.1"]] * 3


def test_steps_that_a_dump_names_are_kept_though_they_are_empty(job):
    job.save(task="dump", dump={"steps": [3, 4]})
    run_server(job, IN_PAIRS, "handle")
    [receipt] = job.receipts()
    assert [len(it) for it in entries_by_step(receipt)] == [0, 2]
    assert "no entries" in receipt["warnings"][0]


def test_a_dump_ends_though_no_request_calls_a_module(job):
    code = """
        import threading, torch

        dyn_prof.init(DIR)
        for _ in range(100):
            thread = threading.Thread(target=dyn_prof.step)
            thread.start(), thread.join()
    """
    job.save(task="dump", start_step=1)
    job.run(code)
    [receipt] = job.receipts()
    assert (receipt["outcome"], entries_by_step(receipt)) == ("done", [[]])
    assert "no entries" in receipt["warnings"][0]


def test_a_request_that_ends_during_anothers_boundary_makes_no_step_of_a_profile(job):
    code = """
        import sys, threading, time
        import dyn_prof

        def handle(then):
            then()

        class Probe(dyn_prof.Probe):
            def __init__(self, capture):
                pass

            def step(self, step):
                print("step", step)
                may_end.set()
                # Until the second request has ended too.
                while sys._current_frames()[second.ident].f_code.co_name != "step":
                    time.sleep(0.001)

        dyn_prof.init("prof", backend=Probe)
        for _ in range(3):
            may_end = threading.Event()
            second = threading.Thread(target=handle, args=[may_end.wait])
            handle(second.start)
            may_end.set(), second.join()
    """
    job.save(start_step="first", active=3)
    assert run_server(job, code, "handle").splitlines() == ["step 1", "step 3"]
    assert job.receipts()[0]["outcome"] == "done"


def test_a_backward_pass_is_whole_whatever_other_requests_do_meanwhile(job):
    code = """
        import threading, torch

        model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(2)))
        model[1] = torch.nn.Sequential(model[1], torch.nn.Tanh())
        inner, other = model[1][0], torch.nn.ReLU()

        def on_another_thread(work):
            thread = threading.Thread(target=work)
            thread.start(), thread.join()

        def end_another_request(*_):
            on_another_thread(lambda: (other(torch.ones(1)), dyn_prof.step()))

        def serve():
            dyn_prof.start()
            loss = model(torch.ones(2)).sum()
            end_another_request(), end_another_request()
            inner.weight.register_hook(end_another_request)
            loss.grad_fn.next_functions[0][0].register_hook(end_another_request)
            loss.backward()
            dyn_prof.step()

        dyn_prof.init(DIR)
        on_another_thread(serve)
    """
    job.save(task="dump", active=5)
    job.run(code)
    [receipt] = job.receipts()
    assert receipt["outcome"] == "done", receipt
    entries = {name for step in entries_by_step(receipt) for name in step}
    modules = ["0.Linear", "1.0.Linear", "1.1.Tanh", "1.Sequential"]
    assert {it for it in entries if "backward" in it} == {
        f"Module.{it}.backward.0" for it in modules
    }
    assert {f"Module.{it}.parameters_grad.0" for it in modules[:2]} <= entries


def test_overlapping_backward_passes_each_have_their_own_gradients(job):
    code = """
        import threading, torch

        class Twice(torch.nn.Linear):
            def forward(self, meanwhile):
                first = self.weight * 2
                first.register_hook(lambda _: meanwhile())
                return first.sum() + self.bias.sum()

        def request(factor, meanwhile=lambda: None):
            (model(meanwhile) * factor).backward()

        def overlap():
            thread = threading.Thread(target=request, args=[10])
            thread.start(), thread.join()

        model = Twice(1, 1)
        dyn_prof.init(DIR)
        dyn_prof.start()
        request(1, overlap)
        dyn_prof.step()
    """
    job.save(task="dump")
    job.run(code)
    entries = json.loads(Path(job.receipts()[0]["files"][0]).read_text())["data"]
    grads = [it for name, it in entries.items() if "parameters_grad" in name]
    assert sorted((it["bias"][0]["Max"], it["weight"][0]["Max"]) for it in grads) == [
        (1, 2),
        (10, 20),
    ]


def test_an_operators_parent_is_a_module_of_its_own_backward_pass(job):
    code = """
        import threading, torch

        class Negate(torch.nn.Module):
            def forward(self, x, meanwhile):
                negated = -x
                negated.register_hook(lambda _: meanwhile() and None)
                return negated.exp()

        has_begun, may_end = threading.Event(), threading.Event()
        model = Negate()

        def request(meanwhile):
            model(torch.ones((), requires_grad=True), meanwhile).backward()

        def first():
            request(lambda: (second.start(), has_begun.wait()))
            may_end.set(), second.join()

        def serve():
            dyn_prof.start()
            first()
            dyn_prof.step()

        second = threading.Thread(target=request, args=[lambda: (has_begun.set(), may_end.wait())])
        dyn_prof.init(DIR)
        server = threading.Thread(target=serve)
        server.start(), server.join()
    """
    job.save(task="dump", dump={"level": "mix"})
    job.run(code)
    parents = json.loads(
        Path(job.receipts()[0]["files"][0]).with_name("construct.json").read_text()
    )
    assert [parents[f"Aten.neg.{it}.backward"] for it in range(2)] == [
        f"Module.Negate.backward.{it}" for it in range(2)
    ]

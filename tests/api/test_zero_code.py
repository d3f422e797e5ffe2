"""Scripts that know nothing of dyn_prof."""

import signal
import sys
import textwrap
from pathlib import Path

import pytest
from harness import (
    COMMAND,
    PROFILES_ALL_THREADS,
    ask,
    command,
    numbered,
    read_trace,
    steps_of,
    wait_for,
)

TRAIN = """
    import itertools, os, time
    import torch

    model = torch.nn.Linear(8, 8)
    # At the top level, so a spawned DataLoader worker makes one too.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    if __name__ == "__main__":
        loader = torch.utils.data.DataLoader(
            torch.ones(10**5, 8), num_workers=1, multiprocessing_context="spawn"
        )
        for iteration, batch in enumerate(loader):
            with torch.profiler.record_function(f"iteration {iteration}"):
                model(batch).sum().backward()
            time.sleep(0.005)
            optimizer.step()
"""

# Each loop runs 6 iterations, and after each the counter must have risen by exactly one.
LOOPS = """
    import copy, torch
    from torch.optim import SGD

    # A stand-in for the device, which would run the passes.
    torch.cuda.CUDAGraph = type("Graph", (), {"replay": lambda _: None})

    def loss():
        return (weight * 2).sum()

    def two_optimizers():
        first, second = SGD([weight], 0.1), torch.optim.Adam([weight])
        torch.optim.lr_scheduler.StepLR(first, 1)
        while True:
            yield loss().backward(), second.step(), first.step()

    def accumulation():
        optimizer = SGD([weight], 0.1)
        while True:
            yield loss().backward(), loss().backward(), optimizer.step()

    class Wrapper(torch.optim.Optimizer):
        def __init__(self, inner):
            self.inner = inner
            super().__init__(inner.param_groups, {})
        def step(self):
            self.inner.step()
            self.inner.step()

    def wrapped():
        optimizer = Wrapper(SGD([weight], 0.1))
        while True:
            yield loss().backward(), optimizer.step()

    def skipped_by_a_scaler():
        optimizer, scaler = SGD([weight], 0.1), torch.amp.GradScaler("cpu")
        for factor in (1, float("inf"), float("inf"), 1, 1, 1):
            optimizer.zero_grad()
            before = weight.clone()
            scaler.scale(loss() * factor).backward()
            scaler.step(optimizer=optimizer)
            scaler.update()
            assert weight.equal(before) == (factor != 1)
            yield

    def with_a_closure():
        optimizer = torch.optim.LBFGS([weight], max_iter=3)
        while True:
            yield optimizer.step(lambda: float(loss().detach()))

    def compiled():
        optimizer = SGD([weight], 0.1)
        update = torch.compile(lambda: optimizer.step(), backend="eager")
        while True:
            yield loss().backward(), update()

    def a_group_at_a_time():
        other = torch.ones(3, requires_grad=True)
        optimizer = SGD([{"params": [weight]}, {"params": [other]}], 0.1)
        groups = optimizer.param_groups
        while True:
            (loss() + other.sum()).backward()
            before = dyn_prof.status()["step"]
            for optimizer.param_groups in ([it] for it in groups):
                assert dyn_prof.status()["step"] == before
                optimizer.step()
            yield

    def twice_over():
        optimizer = SGD([weight], 0.1)
        while True:
            yield loss().backward(), optimizer.step(), optimizer.step()

    def copied_and_reloaded():
        optimizer, kept = SGD([weight], 0.1), []
        while True:
            kept.append(copy.deepcopy(optimizer))
            optimizer.load_state_dict(optimizer.state_dict())
            yield loss().backward(), optimizer.step(), kept.append(SGD([weight], 0.1))

    def made_anew():
        while True:
            yield loss().backward(), SGD([weight], 0.1).step()

    def adversaries():
        other = torch.ones(3, requires_grad=True)
        first, second = SGD([weight], 0.1), SGD([other], 0.1)
        while True:
            before = dyn_prof.status()["step"]
            loss().backward(), first.step()
            assert dyn_prof.status()["step"] == before
            yield other.sum().backward(), second.step(), second.zero_grad()

    def with_a_spare():
        optimizer, _for_later = SGD([weight], 0.1), torch.optim.LBFGS([weight])
        while True:
            yield loss().backward(), optimizer.step()

    def replayed():
        graph, optimizer = torch.cuda.CUDAGraph(), SGD([weight], 0.1)
        loss().backward()
        while True:
            yield graph.replay(), optimizer.step()

    def gradients_by_hand():
        optimizer = SGD([weight], 0.1)
        for _ in range(2):
            yield loss().backward(), optimizer.step(), optimizer.zero_grad()
        for _ in range(2):
            weight.grad = torch.ones(3)
            yield optimizer.step()
            weight.grad.neg_()
            yield optimizer.step()

    def clipped_between_two_calls():
        optimizer = SGD([weight], 0.1)
        while True:
            yield loss().backward(), optimizer.step(), weight.grad.clamp_(-1, 1), optimizer.step()

    def experts(in_backward=False):
        weights = [weight, *(torch.ones(3, requires_grad=True) for _ in range(4))]
        optimizers = {it: SGD([it], 0.1) for it in weights}
        def update(it):
            optimizers[it].step(), optimizers[it].zero_grad()
        for it in weights if in_backward else ():
            it.register_post_accumulate_grad_hook(update)
        for chosen in ([1], [2], [1, 3, 4], [4], [2, 3], []):
            sum((weights[at] * 2).sum() for at in [0, *chosen]).backward()
            yield [update(it) for it in weights if it.grad is not None]

    def experts_in_backward():
        return experts(in_backward=True)

    loops = two_optimizers, accumulation, wrapped, skipped_by_a_scaler, with_a_closure, compiled
    loops += a_group_at_a_time, twice_over, copied_and_reloaded, made_anew, adversaries
    loops += with_a_spare, replayed, experts, experts_in_backward
    loops += gradients_by_hand, clipped_between_two_calls
    for number, loop in enumerate(loops):
        weight = torch.ones(3, requires_grad=True)
        counts = [dyn_prof.status()["step"] - 6 * number for _ in zip(range(6), loop())]
        assert counts == [1, 2, 3, 4, 5, 6], (loop, counts)

    class Bare(torch.optim.Optimizer):
        def step(self):
            weight.neg_()

    weight = torch.ones(3)
    optimizer = Bare([weight], {})
    torch.compile(lambda: optimizer.step(), backend="eager", fullgraph=True)()
    assert weight.tolist() == [-1, -1, -1]
"""


def write(job, name, code):
    (job.workdir / name).write_text(textwrap.dedent(code))


def run(job, *arguments, **options):
    return job.spawn(COMMAND, "run", "--dir", "prof", *arguments, **options)


@pytest.mark.slow
def test_run_profiles_an_unmodified_script_and_only_its_ranks_join(job):
    write(job, "train.py", TRAIN)
    torchrun = [COMMAND.with_name("torchrun"), "--standalone", "--nproc-per-node=2"]
    run(job, "--", *torchrun, "train.py")
    job.wait_until_stepping(2)
    for receipt in job.profile("--active", 3):
        assert numbered(read_trace(receipt), "iteration ") == steps_of(receipt)
    assert [rank["rank"] for rank in job.ranks()] == [0, 1]
    assert len(list(job.dir.glob("log/*"))) == 2


def test_a_step_is_one_update_of_the_model(job):
    assert "dyn_prof" not in job.run(LOOPS, env={"DYN_PROF_DIR": "prof"})


UNDECIDABLE = """
    import torch

    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def train(updates=1):
        model(torch.ones(2)).backward()
        for _ in range(updates):
            optimizer.step()
"""


def dumped_steps(receipt):
    return [Path(it).parts[-3] for it in receipt["files"] if it.endswith("dump.json")]


def test_a_wait_for_an_idle_optimizer_leaves_no_empty_step_and_is_told(job):
    loop = """
    idle = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
    print([train() or dyn_prof.status()["step"] for _ in range(4)])
    """
    job.save(task="dump", start_step="first", active=3)
    assert job.run(UNDECIDABLE + loop, env={"DYN_PROF_DIR": "prof"}) == "[0, 2, 3, 4]\n"
    [receipt] = job.receipts()
    assert dumped_steps(receipt) == ["step0", "step2", "step3"]
    [warning] = receipt["warnings"]
    assert warning.startswith("step 0 waited for an optimizer")


@pytest.mark.parametrize("active", [1, 3])
def test_an_update_that_comes_after_its_step_has_ended_is_told(job, active):
    job.save(task="dump", start_step="first", active=active)
    output = job.run(UNDECIDABLE + "    [train(2) for _ in range(3)]", env={"DYN_PROF_DIR": "prof"})
    [receipt] = job.receipts()
    assert steps_of(receipt) == list(range(active))
    # The receipt of step 0 alone may be written by then.
    [told] = output.splitlines() if active == 1 else receipt["warnings"]
    assert "step 1 holds an update that belongs to the step before" in told


def test_a_script_that_steps_by_itself_takes_back_steps_that_ended_at_once(job):
    loop = """
    idle = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
    train(), train(), train(), dyn_prof.step()
    assert dyn_prof.status()["step"] == 1
    """
    job.run(UNDECIDABLE + loop, env={"DYN_PROF_DIR": "prof"})


def test_a_script_that_steps_by_itself_is_not_warned_of_its_optimizers(job):
    job.save(task="dump", start_step=1, active=3)
    loop = "    [(train(updates), dyn_prof.step()) for updates in (1, 1, 2, 1, 1)]"
    job.run(UNDECIDABLE + loop, env={"DYN_PROF_DIR": "prof"})
    assert [it["warnings"] for it in job.receipts()] == [[]]


def test_counting_leaves_nothing_on_a_gradient(job):
    loop = "    print(train(2) or vars(model.weight.grad))"
    assert job.run(UNDECIDABLE + loop, env={"DYN_PROF_DIR": "prof"}).endswith("{}\n")


@pytest.mark.parametrize("init", ["", "dyn_prof.init(DIR)"])
def test_a_script_that_steps_by_itself_is_not_counted_twice(job, init):
    code = f"""
        import torch
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
        {init}
        for count in range(1, 4):
            for _ in range({1 if init else 3}):
                optimizer.step()
            dyn_prof.step()
            assert dyn_prof.status()["step"] == count
    """
    assert job.run(code, env={"DYN_PROF_DIR": str(job.dir)}) == ""


def test_torch_npus_variables_count_unless_it_is_there_to_answer_them(job):
    code = "dyn_prof.step(); print(dyn_prof.status()['dir'])"
    assert job.run(code, env={"PROF_CONFIG_PATH": "prof"}) == f"{job.dir}\n"

    daemon = {"MSMONITOR_USE_DAEMON": "1", "TMPDIR": str(job.workdir), "MASTER_PORT": "7"}
    default = Path(job.run(code, env=daemon).strip())
    assert (default.parent.parent, default.parent.stat().st_mode & 0o777) == (job.workdir, 0o700)
    assert job.run("dyn_prof.init(); " + code, env=daemon) == f"{default}\n"

    write(job, "torch_npu.py", "")
    assert job.run(code, env=daemon | {"PROF_CONFIG_PATH": "prof"}) == "None\n"


def test_other_programs_are_left_as_they_were(job):
    code = "import sys; print([it for it in sys.modules if 'dyn_prof' in it], len(sys.meta_path))"
    plain = job.spawn(sys.executable, "-c", code).finish()
    assert plain.startswith("[] ")
    launched = job.spawn(sys.executable, "-c", code, env={"DYN_PROF_DIR": "prof"}).finish()
    assert launched.startswith("['_dyn_prof_start'] ")
    assert not job.dir.exists()


def test_run_hands_on_signals_and_the_exit_status_and_keeps_sitecustomize(job):
    write(job, "sitecustomize.py", "print('customized')")
    code = "import signal, time; signal.signal(15, lambda *_: exit(7)); print('ready')\n"
    # A signal that came just before an endless call would not end it.
    code += "while True: time.sleep(0.01)"
    process = run(job, sys.executable, "-uc", code, env={"PYTHONPATH": str(job.workdir)})
    wait_for(lambda: "ready" in process.output)
    process.terminate()
    process.wait()
    # Once for the command, which is Python too.
    assert process.finish(expect=7).count("customized") == 2
    run(job, "sh", "-c", "kill -USR1 $$").finish(expect=-signal.SIGUSR1)


def test_run_says_what_is_wrong_before_the_job_starts(job):
    for arguments, remedy in (
        (["--dir", job.dir, "no-such-program"], "PATH"),
        (["--dir", "/tmp", "true"], "subdirectory"),
        (["--step-on", "engine.generate", "true"], "package.module:function"),
    ):
        done = command("run", *arguments)
        assert (done.returncode, remedy in done.stderr) == (2, True), done.stderr


ENGINE = """
    import asyncio, functools, dyn_prof

    class Engine:
        def method(self): return 1
        @staticmethod
        def static(): return 1
        @classmethod
        def of_class(cls): return 1
        async def coroutine(self): return 1
        def generator(self): yield dyn_prof.status()["step"]
        async def stream(self): yield dyn_prof.status()["step"]
        @functools.lru_cache
        def cached(self): return 1

    def function(): return 1

    def call(name):
        async def drain(items): return [it async for it in items]
        step = dyn_prof.status()["step"]
        result = globals().get(name, getattr(Engine(), name, None))()
        Engine.cached.cache_clear()
        if name in ("generator", "stream"):
            assert (list(result) if name == "generator" else asyncio.run(drain(result))) == [step]
        else:
            assert (asyncio.run(result) if name == "coroutine" else result) == 1
"""


METHODS = ["method", "static", "of_class", "coroutine", "generator", "stream", "cached"]


@pytest.mark.parametrize("module", ["engine", "serve", "__main__"])
@pytest.mark.parametrize("name", ["function", *(f"Engine.{it}" for it in METHODS)])
def test_step_on_counts_the_calls_of_a_function(job, module, name):
    write(job, "engine.py", ENGINE)
    loop = f"""
    for _ in range(3):
        call({name.split(".")[-1]!r})
    import dyn_prof, sys
    print(dyn_prof.status()["step"], sys.gettrace())
    """
    write(
        job, "serve.py", ("\n    from engine import call" if module == "engine" else ENGINE) + loop
    )
    output = run(job, "--step-on", f"{module}:{name}", sys.executable, "serve.py").finish()
    assert output.endswith("\n3 None\n")


def test_step_on_a_name_that_is_not_there_is_reported_and_the_script_runs(job):
    for name, message in (
        ("json:nope", "no steps will be counted"),
        ("__main__:nope", "no steps will be counted"),
        ("json:dumps", "no call of dumps was seen"),
    ):
        assert message in run(job, "--step-on", name, sys.executable, "-c", "import json").finish()


def test_another_import_hook_is_not_disturbed(job):
    code = """
        import importlib.util

        class Wrapping:
            is_busy = False
            def find_spec(self, name, path, target=None):
                if name == "colorsys" and not self.is_busy:
                    self.is_busy = True
                    spec = importlib.util.find_spec(name)
                    self.loader, spec.loader = spec.loader, self
                    return spec
            def create_module(self, spec):
                return self.loader.create_module(spec)
            def exec_module(self, module):
                self.loader.exec_module(module)

        sys.meta_path.insert(1, Wrapping())
        import colorsys
        colorsys.rgb_to_hsv(0, 0, 0)
        assert dyn_prof.status()["step"] == 1
    """
    job.run(code, env={"DYN_PROF_DIR": "prof", "DYN_PROF_STEP_ON": "colorsys:rgb_to_hsv"})


def test_a_timed_capture_works_on_a_server_that_has_stopped_stepping(job):
    server = """
        import select, sys, torch
        def handle(): pass
        handle()
        while not select.select([sys.stdin], [], [], 0.01)[0]:
            torch.ones(2).neg()
    """
    write(job, "serve.py", server)
    process = run(job, "--step-on", "serve:handle", sys.executable, "serve.py")
    job.wait_until_stepping(1)
    [receipt] = job.profile("--duration-ms", 1500, expect=None)
    if PROFILES_ALL_THREADS:
        assert (receipt["outcome"], steps_of(receipt)) == ("done", [1])
        assert "aten::neg" in {event["name"] for event in read_trace(receipt)["traceEvents"]}
    answer = ask("profile", job.dir, "--duration-ms", 300, "--export", "plain", expect=1)
    assert "not stepping" in answer["receipts"][0]["reason"]
    process.finish()

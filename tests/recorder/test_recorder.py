"""Real jobs that record themselves, with no setting and no command."""

import os
import signal
import subprocess

import pytest
from harness import JOBS, ask, wait_for

DDP = """
    import gc, threading, torch
    import torch.distributed as dist
    from group import leave
    from nets import Training

    class Slow:
        def __del__(self):
            time.sleep(1.5)

    def save_checkpoint():
        read, write = os.pipe()
        threading.Timer(1.5, os.write, [write, b"x"]).start()
        os.read(read, 1)

    def nap():
        time.sleep(1.5)

    def litter():
        garbage = Slow()
        garbage.cycle = garbage

    dist.init_process_group("gloo")
    training = Training(wrap=torch.nn.parallel.DistributedDataParallel)
    dyn_prof.init(DIR)
    for step in range(120):
        if (dist.get_rank(), step) == (1, 30):
            nap()
        if (dist.get_rank(), step) == (1, 90):
            litter()
            gc.collect()
        training.step()
        if (dist.get_rank(), step) == (0, 60):
            save_checkpoint()
        dyn_prof.step()
    print(training.digest())
    leave()
"""

NAPS = """
    def nap(secret_value):
        time.sleep(0.5)  # secret comment

    dyn_prof.init(DIR)
    for step in range(20):
        nap("hunter2") if step == 10 else time.sleep(0.001)
        dyn_prof.step()
"""


def processes(job):
    return ask("history", job.dir)["ranks"]


def steps_in(process):
    return [it["step"] for it in process["steps"]]


def stored(job):
    return b"".join(it.read_bytes() for it in job.dir.glob("history/*"))


def test_slow_steps_are_explained_after_the_job_and_its_weights_are_as_without(new_job):
    job, unrecorded = new_job(), new_job()
    plain = DDP.replace("1.5", "0")
    ranks = job.start_ranks(DDP) + unrecorded.start_ranks(plain, {"DYN_PROF_RECORDER": "off"})
    assert len({it.finish().split()[-1] for it in ranks}) == 1
    assert not (unrecorded.dir / "history").exists()

    def gist(step):
        (it,) = ask("explain", job.dir, "--steps", step)["findings"]
        return it["kind"], it["cause"], it["ranks"], it["evidence"]["frames"][0]["function"]

    assert gist(30) == ("slow_step", "code", [1], "nap")
    assert gist(60) == ("slow_step", "io", [0], "save_checkpoint")
    assert gist(90)[:3] == ("slow_step", "gc", [1])
    assert [steps_in(it) for it in processes(job)] == [list(range(120))] * 2


def test_a_killed_job_leaves_its_steps_and_a_restart_adds_its_own(job):
    first, second = job.loop(ranks=2)
    wait_for(lambda: len(stored(job)) > 1000, "a block on the disk")
    for it in (first, second):
        it.send_signal(signal.SIGKILL)
        it.wait()
    (file,) = job.dir.glob("history/*.history")
    with file.open("ab") as torn:
        torn.write(file.read_bytes()[:50])
    before = processes(job)
    assert before
    assert all(steps_in(it) == list(range(len(it["steps"]))) for it in before)

    job.run("""
        dyn_prof.set_state({"cur_step": 7})
        dyn_prof.init(DIR)
        for _ in range(5):
            dyn_prof.step()
        os._exit(0)
    """)
    assert [steps_in(it) for it in processes(job) if it["rank"] == 0][-1] == [7, 8, 9, 10, 11]
    explanation = ask("explain", job.dir)
    assert explanation["attempts"][-1]["is_restart"]
    assert not [it for it in explanation["unseen"] if "damaged" in it]


def test_a_live_job_is_seen_up_to_the_step_that_it_is_in(job):
    code = """
        dyn_prof.init(DIR)
        for _ in range(9):
            dyn_prof.step()
        print("stepped")
        sys.stdin.read()
    """
    process = job.script(code)
    wait_for(lambda: "stepped" in process.output)
    wait_for(lambda: ask("history", job.dir, expect=None)["ranks"])
    assert [steps_in(it) for it in processes(job)] == [list(range(9))]


def test_the_fastest_job_keeps_its_last_steps_in_full(job):
    job.run("""
        dyn_prof.init(DIR)
        for _ in range(1_000_000):
            dyn_prof.step()
    """)
    (process,) = processes(job)
    assert steps_in(process)[-10_000:] == list(range(990_000, 1_000_000))
    assert ask("explain", job.dir)["attempts"][0]["first_step"] == 0
    assert len(stored(job)) < 16e6


@pytest.mark.parametrize(
    ("variable", "in_rules", "level"),
    [
        ("", "full", "full"),
        ("steps", "full", "steps"),
        ("full", "steps", "steps"),
        ("", False, "off"),
        ("of", "full", "off"),
    ],
)
def test_it_holds_names_and_no_values_and_can_be_turned_down(job, variable, in_rules, level):
    job.save_rules(recorder=in_rules)
    output = job.run(NAPS, env={"DYN_PROF_RECORDER": variable})
    assert ("write one of: full, steps, off" in output) == (variable == "of")
    history = stored(job)
    assert (bool(history), b"script0.py" in history) == (level != "off", level == "full")
    assert not [it for it in (b"hunter2", b"secret", b"time.sleep") if it in history]
    if level == "steps":
        explanation = ask("explain", job.dir, "--steps", 10)
        assert [it["cause"] for it in explanation["findings"]] == ["code"]
        assert "turned down" in explanation["unseen"][0]


def test_a_stuck_disk_holds_no_step_and_loses_none(job):
    library = job.workdir / "stuck_disk.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, JOBS / "stuck_disk.c"], check=True)
    code = """
        import glob
        dyn_prof.init(DIR)
        open("stuck", "w").close()
        steps = 0
        def step():
            global steps
            time.sleep(0.002)
            dyn_prof.step()
            steps += 1
        while not glob.glob(f"{DIR}/history/*"):
            step()
        for _ in range(300):
            step()
        os.remove("stuck")
        print(steps)
    """
    steps = int(job.run(code, env={"LD_PRELOAD": str(library)}).split()[-1])
    assert [steps_in(it) for it in processes(job)] == [list(range(steps))]


def test_a_rank_that_waits_by_polling_is_not_blamed(job):
    code = """
        def wait_for(name):
            while not os.path.exists(name):
                time.sleep(0.005)

        def nap():
            time.sleep(2)

        rank = int(os.environ["RANK"])
        dyn_prof.init(DIR)
        for step in range(30):
            nap() if (rank, step) == (1, 15) else time.sleep(0.01)
            open(f"{rank}.{step}", "w").close()
            wait_for(f"{1 - rank}.{step}")
            dyn_prof.step()
    """
    for rank in job.start_ranks(code):
        rank.finish()
    (finding,) = ask("explain", job.dir, "--steps", 15)["findings"]
    assert (finding["ranks"], finding["evidence"]["frames"][0]["function"]) == ([1], "nap")


def test_the_thread_that_steps_is_the_one_that_is_sampled(job):
    job.run("""
        import threading

        def nap():
            time.sleep(1.5)

        def train(slow_step):
            for step in range(20):
                nap() if step == slow_step else time.sleep(0.005)
                dyn_prof.step()

        dyn_prof.init(DIR)
        for slow_step in (None, 15):
            thread = threading.Thread(target=train, args=[slow_step])
            thread.start(), thread.join()
    """)
    (finding,) = ask("explain", job.dir, "--steps", 35)["findings"]
    assert finding["evidence"]["frames"][0]["function"] == "nap"


IS_FULL = os.environ.get("SOAK") == "full"
CHURN = """
    import asyncio, gc, itertools, threading

    def resident_kib():
        status = open("/proc/self/status").read()
        return int(status.split("RssAnon:")[1].split()[0])

    def fresh(number):
        # Each is freed soon, and the next takes its address.
        scope = {"time": time}
        source = f"def made_{number}(): time.sleep(0.001)"
        exec(compile(source, f"made_{number}.py", "exec"), scope)
        scope[f"made_{number}"]()

    def generator(depth, number):
        yield from generator(depth - 1, number) if depth else map(fresh, [number])

    async def coroutine(depth, number):
        await (coroutine(depth - 1, number) if depth else asyncio.sleep(0))
        list(generator(number % 3, number))

    async def many(number):
        await asyncio.gather(*(coroutine(it, number) for it in range(3)))

    def step(number):
        asyncio.run(many(number))
        list(generator(number % 200, number))
        dyn_prof.step()

    dyn_prof.init(DIR)
    seconds, began, sizes = float(os.environ["SECONDS"]), time.monotonic(), []
    for number in itertools.count():
        thread = threading.Thread(target=lambda: [step(number * 20 + it) for it in range(20)])
        thread.start(), thread.join()
        if time.monotonic() - began > seconds * (len(sizes) + 1) / 4:
            gc.collect()
            sizes.append(resident_kib())
            if len(sizes) == 4:
                break
    print(number * 20 + 20, len(os.listdir("/proc/self/fd")), *sizes)
"""


@pytest.mark.timeout(4000 if IS_FULL else 600)
def test_the_sampler_survives_threads_coroutines_generators_and_code_coming_and_going(job):
    process = job.script(
        CHURN, env={"SECONDS": os.environ.get("SOAK_SECONDS", "3600" if IS_FULL else "3")}
    )
    process.wait(3900)
    steps, descriptors, *sizes = map(int, process.finish().split())
    print(f"{steps} steps; {descriptors} descriptors; KiB: {sizes}; {len(stored(job))} bytes")
    assert ask("explain", job.dir)["attempts"][0]["last_step"] == steps - 1
    assert descriptors < 30
    assert sizes[3] - sizes[1] < 4096
    assert b"made_" in stored(job)
    assert "panic" not in job.logs()


def test_sleeps_are_taken_for_a_loop_that_waits_only_if_they_come_back_to_a_line(job):
    code = """
        def in_turn():
            time.sleep(0.5)
            time.sleep(0.5)
            time.sleep(0.5)
            time.sleep(0.5)

        def in_a_loop():
            for _ in range(10):
                time.sleep(0.2)

        def in_a_loop_of_two():
            for _ in range(6):
                time.sleep(0.25)
                time.sleep(0.25)

        plan = {20: in_turn, 45: in_a_loop, 70: in_a_loop_of_two}
        dyn_prof.init(DIR)
        for step in range(95):
            plan.get(step, lambda: time.sleep(0.01))()
            dyn_prof.step()
    """
    job.script(code).finish()
    for step, is_loop in [(20, False), (45, True), (70, True)]:
        (finding,) = ask("explain", job.dir, "--steps", step)["findings"]
        figures = finding["evidence"]["figures"]
        assert (figures["own_ms"] < 1000) == is_loop, finding

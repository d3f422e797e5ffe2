"""`with_stack`: samples of Python's stacks, at a cost that the job's code cannot raise."""

SETUP = """
    import contextlib, cProfile, pstats, re, threading
    from inside import *
    from harness import wait_for

    def samples(receipt):
        assert receipt["outcome"] == "done", receipt
        return events_in(receipt, cat="python_function")

    dyn_prof.init(DIR)
"""


def test_samples_show_where_each_thread_spent_its_time_and_nest(job):
    code = """
    def rests_of_the_sampler():
        for path in Path("/proc/self/task").glob("*/status"):
            with contextlib.suppress(OSError):  # The thread has ended.
                if "dyn-prof-sample" in (status := path.read_text()):
                    return int(re.search("voluntary_ctxt_switches:(.*)", status)[1])
        return 0

    def be_sampled():
        before = rests_of_the_sampler()
        wait_for(lambda: rests_of_the_sampler() > before + 10)
        time.sleep(0.5)

    def slow_function():
        be_sampled()

    def on_another_thread():
        done.wait()

    done = threading.Event()
    threading.Thread(target=on_another_thread).start()
    begin(with_stack=True)
    slow_function()
    receipt = settle()
    done.set()

    def named(function):
        return [it for it in samples(receipt) if it["name"].endswith(function)]

    slow = max(named("slow_function"), key=lambda it: it["dur"])
    other = named("on_another_thread")[0]
    assert slow["name"] == f"{__file__}({slow_function.__code__.co_firstlineno + 1}): slow_function"
    assert slow["tid"] != other["tid"]
    caller = [it for it in named("<module>") if it["ts"] <= slow["ts"]][-1]
    [step] = events_in(receipt, name="step 0")
    assert slow["ts"] + slow["dur"] <= caller["ts"] + caller["dur"] + 0.01
    assert step["ts"] < slow["ts"] + slow["dur"] / 2 < step["ts"] + step["dur"]
    """
    job.run(SETUP + code)


def test_a_million_calls_cost_no_memory_and_the_jobs_own_profiler_sees_them_all(job):
    code = """
    import torch

    def tiny():
        pass

    with cProfile.Profile() as profile:
        begin(with_stack=True, active=2, limits={"max_memory_mb": 100})
        for _ in range(3):
            for _ in range(400_000):
                tiny()
            dyn_prof.step()
    [calls] = [it[0] for key, it in pstats.Stats(profile).stats.items() if key[2] == "tiny"]
    assert calls == 1_200_000
    assert 0 < len(samples(settle())) <= 20_480
    """
    job.run(SETUP + code)

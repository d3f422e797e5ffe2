"""`with_stack`: samples of Python's stacks, at a cost that the job's code cannot raise."""

SETUP = """
    import cProfile, pstats, threading
    from inside import *

    def samples(receipt):
        assert receipt["outcome"] == "done", receipt
        return events_in(receipt, cat="python_function")

    dyn_prof.init(DIR)
"""


def test_samples_show_where_each_thread_spent_its_time_and_nest(job):
    code = """
    def slow_function():
        time.sleep(0.5)

    def on_another_thread():
        done.wait()

    done = threading.Event()
    threading.Thread(target=on_another_thread).start()
    begin(with_stack=True)
    slow_function()
    receipt = settle()
    done.set()

    def named(function):
        found = [it for it in samples(receipt) if it["name"].endswith(function)]
        return max(found, key=lambda it: it["dur"])

    slow, other = named("slow_function"), named("on_another_thread")
    assert slow["name"] == f"{__file__}({slow_function.__code__.co_firstlineno + 1}): slow_function"
    assert slow["tid"] != other["tid"]
    caller, [step] = named("<module>"), events_in(receipt, name="step 0")
    assert caller["ts"] <= slow["ts"]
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

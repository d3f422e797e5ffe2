"""Which steps a capture records, and what comes of requests that meet."""

import json

import pytest
from harness import numbered, read_trace, steps_of, wait_for

LOOP = """
    {imports}
    assert dyn_prof.init(DIR)
    {resume}
    for iteration in range({first}, {first} + 30):
        with {marker}(f"iteration {{iteration}}"):
            {work}
        dyn_prof.step()
"""
BACKENDS = {
    "native": {"imports": "", "marker": "dyn_prof.mstx.annotate", "work": "pass"},
    "torch": {
        "imports": "import torch",
        "marker": "torch.profiler.record_function",
        "work": "torch.ones(4) @ torch.ones(4)",
    },
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("first", [0, 1000])
def test_exactly_the_asked_steps_are_recorded_and_labelled(job, backend, first):
    job.save(start_step=first + 20, warmup=2, active=3)
    resume = f"dyn_prof.set_state({{'cur_step': {first}}})" if first else ""
    job.run(LOOP.format(resume=resume, first=first, **BACKENDS[backend]))

    [receipt] = job.receipts()
    trace = read_trace(receipt)
    asked = [first + 22, first + 23, first + 24]
    assert (receipt["outcome"], receipt["backend"], steps_of(receipt)) == ("done", backend, asked)
    for prefix in ("iteration ", "ProfilerStep#", "step "):
        assert numbered(trace, prefix) == asked
    events = {event["name"]: event for event in trace["traceEvents"]}
    for step in asked:
        work, label = events[f"iteration {step}"], events[f"ProfilerStep#{step}"]
        assert label["ts"] <= work["ts"] <= label["ts"] + label["dur"]


def test_status_follows_a_capture(job):
    job.save(start_step=2, warmup=1, active=1)
    output = job.run("""
        import json
        def show():
            status = dyn_prof.status()
            print(json.dumps([status[it] for it in ("status", "step", "start_step", "stop_step")]))
        show()
        dyn_prof.init(DIR)
        for _ in range(5):
            show()
            dyn_prof.step()
        dyn_prof.shutdown()
        show()
    """)
    assert [json.loads(line) for line in output.splitlines()] == [
        ["UNINITIALIZED", 0, None, None],
        ["READY", 0, 2, 4],
        ["READY", 1, 2, 4],
        ["RUNNING", 2, 2, 4],
        ["RUNNING", 3, 2, 4],
        ["IDLE", 4, None, None],
        ["UNINITIALIZED", 0, None, None],
    ]


def test_a_job_that_resumes_at_the_start_step_records_it(job):
    job.save(start_step=20)
    job.run("dyn_prof.init(DIR); dyn_prof.set_state({'cur_step': 20}); dyn_prof.step()")
    assert steps_of(job.receipts()[0]) == [20]


def test_a_capture_lasts_its_length_when_the_counter_is_set(job):
    job.save(start_step=1, active=3)
    job.run("""
        dyn_prof.init(DIR)
        dyn_prof.step()
        dyn_prof.set_state({"cur_step": 100})
        for _ in range(5):
            dyn_prof.step()
    """)
    [receipt] = job.receipts()
    assert receipt["outcome"] == "done"
    assert numbered(read_trace(receipt), "ProfilerStep#") == [1, 101, 102]


def test_a_minus_one_left_by_an_earlier_run_does_not_fire(job):
    job.save(start_step=-1)
    job.loop()
    assert job.profile() == job.receipts()


def test_a_step_that_has_passed_is_missed(job):
    job.loop()
    job.save(start_step=1)
    [receipt] = job.receipts(1)
    assert (receipt["outcome"], receipt["files"]) == ("missed", [])
    assert "has passed" in receipt["reason"]


def test_start_records_the_rest_of_this_step_and_refuses_a_second_capture(job):
    job.save(start_step=0, active=2)
    output = job.run("""
        dyn_prof.init(DIR)
        dyn_prof.step()
        dyn_prof.mstx.mark("mark 0")
        dyn_prof.start()
        dyn_prof.mstx.mark("mark 1")
        dyn_prof.start()
        for number in range(2, 5):
            dyn_prof.step()
            dyn_prof.mstx.mark(f"mark {number}")
    """)
    [receipt] = job.receipts()
    assert (receipt["outcome"], steps_of(receipt)) == ("done", [1, 2])
    assert numbered(read_trace(receipt), "mark ") == [1, 2]
    assert output.count("error") == 1
    assert "is running" in output


def test_a_far_save_blocks_nothing_and_gives_way_to_the_next_save(job):
    job.loop()
    job.save(start_step=10**9)
    job.wait_until_all("READY")
    assert job.profile()[0]["outcome"] == "done"

    job.save(start_step=10**9 + 1)
    wait_for(lambda: job.ranks()[0]["start_step"] == 10**9 + 1)
    job.save(start_step=0)
    job.wait_until_all("IDLE")
    assert [it["outcome"] for it in job.receipts(3)] == ["cancelled", "done", "cancelled"]


def test_a_save_never_cancels_a_command(job):
    [process] = job.loop()
    job.profile("--start-step", 10**9, "--no-wait")
    job.save(start_step=-1)
    job.receipts(1)
    job.save(start_step=0)
    job.profile()
    process.finish()
    assert [it["outcome"] for it in job.receipts()] == ["missed", "done", "done"]


def test_requests_that_meet_run_one_after_another(job):
    job.loop(ranks=2)
    for _ in range(3):
        job.profile("--active", 40, "--no-wait")
    windows = [steps_of(it) for it in job.receipts(6)]
    assert windows[::2] == windows[1::2]
    steps = [step for window in windows[::2] for step in window]
    assert steps == sorted(set(steps))
    assert len(steps) == 120


@pytest.mark.parametrize("backend", BACKENDS)
def test_exit_keeps_the_trace_of_an_unfinished_capture(job, backend):
    job.save(start_step=27, active=100)
    job.run(LOOP.format(resume="", first=0, **BACKENDS[backend]))
    [receipt] = job.receipts()
    assert (receipt["outcome"], receipt["first_step"]) == ("truncated", 27)
    assert numbered(read_trace(receipt), "iteration ") == [27, 28, 29]
    assert job.segments() == []

"""Captures that the job makes by itself."""

import re

from harness import ROOT, ask, steps_of, wait_for

PAIR = """
    import multiprocessing

    def rank(number):
        os.environ["RANK"] = str(number)
        assert dyn_prof.init(DIR)
        for step in range({steps}):
            time.sleep({seconds})
            barrier.wait()
            dyn_prof.step()

    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(2)
    for number in range(2):
        context.Process(target=rank, args=[number]).start()
"""


def save_slow_step_rule(job, factor):
    rule = {"slow_step": {"factor": factor, "count": 3}, "name": "slow", "request": {"active": 2}}
    job.save_rules(triggers=[rule])


def test_a_planted_slowdown_is_captured_with_no_command(job):
    # A busy machine neither adds 0.5 s to a step by itself, nor makes the usual one take 30 ms.
    save_slow_step_rule(job, factor=50)
    seconds = "1.5 if 40 <= step < 43 and number == 1 else 0.01"
    job.script(PAIR.format(steps=10**6, seconds=seconds))
    first, second = job.receipts(2)
    assert (first["outcome"], steps_of(first)) == (second["outcome"], steps_of(second))
    assert (first["outcome"], first["first_step"] > 42) == ("done", True)
    cause = first["trigger"]
    assert (cause["name"], cause["step"], len(cause["step_ms"])) == ("slow", 42, 23)
    assert min(cause["step_ms"][-3:]) > 500


def test_a_steady_job_with_a_slow_start_and_a_slow_capture_fires_nothing(job):
    save_slow_step_rule(job, factor=300)
    job.save(start_step=5000, active=3)
    seconds = "0.6 if 3 <= step < 7 or 5000 <= step < 5003 else 0.0005"
    job.run(PAIR.format(steps=10_000, seconds=seconds))
    assert [it["trigger"] for it in job.receipts()] == [None, None]


def test_rules_can_be_saved_mended_and_outlive_their_monitor(job):
    monitor, _ = (job.loop(ranks=[rank])[0] for rank in range(2))
    job.save_rules(triggers=[{"every_steps": 0}])
    assert "triggers[0].every_steps" in wait_for(lambda: job.status()["last_error"])
    assert "every_steps" in ask("validate", job.dir / "rules.json", expect=2)["error"]

    job.save_rules(triggers=[{"every_steps": 400, "max_captures": 2}])
    job.receipts(2)
    monitor.kill()
    last = job.receipts(3)[-1]
    asked_for = last["first_step"] or int(re.search(r"start_step (\d+)", last["reason"])[1])
    assert (last["trigger"]["name"], asked_for % 400) == ("every_steps", 0)
    wait_for(lambda: job.ranks()[0]["step"] > asked_for + 500)
    assert len({it["id"] for it in job.receipts()}) == 2
    assert job.status()["last_error"] is None


def test_a_stall_saves_the_stacks(job):
    job.save_rules(triggers=[{"stall_seconds": 0.5}])
    job.script("""
        def stuck_here():
            input()
        dyn_prof.init(DIR)
        dyn_prof.step()
        stuck_here()
    """)
    saved = wait_for(lambda: list(job.dir.glob("*/*/rank0.stacks.json")))
    assert "stuck_here" in saved[0].read_text()
    assert "stall_seconds" in saved[0].read_text()


def test_the_example_is_valid():
    answer = ask("validate", ROOT / "examples" / "rules.json")
    assert (len(answer["triggers"]), answer["warnings"]) == (3, [])

"""`summary --baseline --fail-above`, on captures and on histories."""

import pytest
from harness import Job, ask, command

SCRIPT = """
    def work():
        time.sleep(0.03)

    def added():
        time.sleep(0.12)

    dyn_prof.init(DIR, backend="native")
    for _ in range(24):
        work()
        if os.environ["IS_SLOW"]:
            added()
        dyn_prof.step()
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The directories of a run and of a slower one, each with a capture of two steps."""
    jobs = [Job(tmp_path_factory.mktemp("run")) for _ in range(2)]
    try:
        for job, is_slow in zip(jobs, ("", "1"), strict=True):
            job.save(start_step=1, active=2)
            job.run(SCRIPT, env={"IS_SLOW": is_slow})
        yield [job.dir for job in jobs]
    finally:
        for job in jobs:
            job.close()


def test_a_slower_history_fails_and_names_the_new_function(runs):
    usual, slow = runs
    answer = ask("summary", slow, "--baseline", usual, "--fail-above", "5%", expect=1)
    assert answer["changes"]["verdict"] == "slower"
    assert answer["changes"]["lines"][0]["name"].startswith("added (")
    assert "the noise is" in answer["findings"][0]
    assert ask("summary", slow, "--baseline", usual)["findings"] == answer["findings"]

    done = command("summary", usual, "--baseline", slow, "--fail-above", "5%")
    assert (done.returncode, "faster than the baseline" in done.stdout) == (0, True)


def test_a_gate_that_cannot_tell_does_not_pass(runs):
    usual, slow = (next(it.glob("captures/*")) for it in runs)
    for after, before, limit, complaint in [
        (slow, usual, "5%", "too few steps"),
        (runs[1], usual, "5%", "a capture cannot be compared with a job's history"),
        (slow, usual, "5", "such as 5%"),
    ]:
        answer = ask("summary", after, "--baseline", before, "--fail-above", limit, expect=2)
        assert complaint in answer["error"]
    assert "No findings" not in command("summary", usual, "--baseline", usual).stdout

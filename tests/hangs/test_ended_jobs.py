"""What `status`, `doctor`, `history` and `dyn_prof.open` say of a job that has ended."""

import json

import dyn_prof
import pytest
from harness import ask, command, wait_for

STANDS_STILL = """
    def stuck():
        sys.stdin.read()

    dyn_prof.init(DIR)
    for step in range(int(os.environ["STEPS"])):
        dyn_prof.step()
    stuck()
"""


def reported_steps(job):
    hosts = [json.loads(it.read_text()) for it in job.dir.glob("status/*.json")]
    return [rank["step"] for host in hosts for rank in host["ranks"]]


@pytest.mark.parametrize("recorder", ["full", "off"])
def test_a_killed_job_has_its_last_step(job, recorder):
    rank = job.script(STANDS_STILL, env={"STEPS": "777", "DYN_PROF_RECORDER": recorder})
    wait_for(lambda: reported_steps(job) == [777])
    assert ask("status", job.dir)["ended"] is None
    rank.kill()
    rank.wait()

    ended = ask("status", job.dir, expect=1)["ended"]
    assert ended["step"] == 777
    assert [(it["ranks"], it["how"]) for it in ended["ends"]] == [([0], "unknown")]
    for name in ("status", "doctor"):
        done = command(name, job.dir)
        assert done.returncode == 1
        assert "ended in step 777 or soon after, at 20" in done.stdout
        assert "was killed" in done.stdout


def test_a_live_job_names_the_rank_that_is_gone_and_then_ends_normally(job):
    first, second = job.loop(ranks=2, env={"WORLD_SIZE": "2"})
    second.finish()
    assert "absent: rank 1" in command("status", job.dir).stdout
    first.finish()
    ends = ask("status", job.dir, expect=1)["ended"]["ends"]
    assert [(it["ranks"], it["how"]) for it in ends] == [([0, 1], "normally")]


def test_a_job_that_never_ended_a_step_has_snapshots_and_each_attempt_its_end(job):
    rank = job.script(STANDS_STILL, env={"STEPS": "0"})
    wait_for(lambda: any(it["snapshots"] for it in ask("history", job.dir, expect=None)["ranks"]))
    assert "no whole step" in command("explain", job.dir).stdout
    assert "no whole step" in command("history", job.dir).stdout
    snapshot = dyn_prof.open(job.dir).history().snapshots[-1]
    assert (snapshot.rank, snapshot.step, snapshot.frames[0].function) == (0, 0, "stuck")
    rank.kill()
    rank.wait()
    job.run(STANDS_STILL, env={"STEPS": "3"})

    results = dyn_prof.open(job.dir)
    ends = [(it.attempt, it.how, it.step) for it in results.explain().ends]
    assert ends == [(1, "unknown", 0), (2, "normally", 3)]
    assert [it.ending and it.ending.how for it in results.history().ranks] == [None, "normally"]
    lines = command("explain", job.dir).stdout.splitlines()
    assert lines[1].endswith("rank 0 was killed, or lost with its host")
    assert lines[2].endswith("steps 0-2; rank 0 ended normally")

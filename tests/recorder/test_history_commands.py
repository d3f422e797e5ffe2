"""`explain` and `history` on real jobs."""

import csv
import io
import json
import shlex
import shutil
from xml.etree import ElementTree

import pytest
from harness import ask, command

SLOW = 40
JOB = f"""
    def stall():
        time.sleep(1.5)

    stall.__code__ = stall.__code__.replace(co_filename="<b>&.py")
    dyn_prof.init(DIR)
    dyn_prof.set_state({{"cur_step": int(os.environ["FIRST"])}})
    for step in range(int(os.environ["FIRST"]), int(os.environ["END"])):
        stall() if step == {SLOW} else time.sleep(0.002)
        dyn_prof.log(loss=step / 2 if step < 69 else float("nan"))
        dyn_prof.step()
"""


def run(job, first=0, end=80, **env):
    job.run(JOB, env={"FIRST": str(first), "END": str(end)} | env)


def test_explain_names_a_slow_step_and_its_advice_can_be_typed(job):
    job.dir = job.workdir / "a b's"
    run(job)

    lines = command("explain", job.dir).stdout.splitlines()
    assert lines[0].startswith("1 rank, steps 0-79 in ")
    assert "% of it trained" in lines[0]
    [index] = [index for index, it in enumerate(lines) if f". Step {SLOW} took" in it]
    _, *advised = shlex.split(lines[index + 1].split("`")[1])
    assert command(*advised, cwd=job.workdir).stdout.endswith("wrote slow.svg\n")
    texts = [it.text for it in ElementTree.parse(job.workdir / "slow.svg").iterfind(".//{*}text")]
    assert any(it.startswith("stall (<b>&.py:") for it in texts if it)
    assert "[blocked: sleep]" in texts
    assert "--force" in command(*advised, cwd=job.workdir).stderr

    assert "more, with" in command("explain", job.dir, "--top", 0).stdout
    later = ask("explain", job.dir, "--steps", "50-60")
    assert all(it["first_step"] != SLOW for it in later["findings"])
    assert sum(later["goodput"].values()) == pytest.approx(1)


def test_history_shows_a_restart_in_every_format(job):
    run(job, 0, 60)
    run(job, 50, 70)

    ranks = ask("history", job.dir)["ranks"]
    seen = [(it["attempt"], it["pid"], [step["step"] for step in it["steps"]]) for it in ranks]
    pids = [it.pid for it in job.processes]
    assert seen == [(1, pids[0], [*range(60)]), (2, pids[1], [*range(50, 70)])]
    slow_ms = ranks[0]["steps"][SLOW]["ms"]
    assert slow_ms >= 1500
    assert [(it["step"], it["value"]) for it in ranks[1]["numbers"][-2:]] == [(68, 34), (69, "NaN")]
    assert [(it["kind"], it["name"]) for it in ranks[1]["events"]] == [("nan", "loss")]
    assert ranks[0]["memory"][-1]["resident_bytes"] > 1 << 20

    table = command("history", job.dir, "--csv", "--steps", f"{SLOW}-50").stdout
    rows = list(csv.DictReader(io.StringIO(table)))
    assert (len(rows), float(rows[0]["ms"]), rows[-1]["attempt"]) == (12, slow_ms, "2")
    assert rows[0]["log.loss"] == "20"

    chart = command("history", job.dir).stdout
    assert "Attempt 2, a restart: rank 0, steps 50-69" in chart
    assert f" s (step {SLOW})" in chart
    assert "Attempt 2, a restart" in command("explain", job.dir).stdout
    assert [it["attempt"] for it in ask("history", job.dir, "--since", "1ms")["ranks"]] == [2]

    file = job.workdir / "speedscope.json"
    assert ask("history", job.dir, "--steps", SLOW, "--speedscope", file)["files"] == [str(file)]
    document = json.loads(file.read_text())
    [profile] = document["profiles"]
    _, stack = max(zip(profile["weights"], profile["samples"], strict=True))
    names = [document["shared"]["frames"][it]["name"] for it in stack]
    assert names[-3:] == ["<module>", "stall", "[blocked: sleep]"]
    assert (profile["type"], profile["endValue"]) == ("sampled", sum(profile["weights"]))


@pytest.mark.parametrize("name", ["explain", "history"])
def test_having_nothing_to_show_says_what_to_do(job, name):
    assert "does not exist" in ask(name, job.dir, expect=1)["error"]
    run(job, end=5, DYN_PROF_RECORDER="off")
    assert "DYN_PROF_RECORDER" in ask(name, job.dir, expect=1)["error"]
    run(job, end=5)
    assert "the history has steps 0-4" in ask(name, job.dir, "--steps", 900, expect=2)["error"]


def test_a_live_job_answers_though_its_directory_is_gone(job):
    [process] = job.loop()
    process.suspend()
    shutil.rmtree(job.dir)
    answer = ask("history", job.dir, expect=None)
    assert answer["ranks"] or answer["error"].startswith("no history in")


def test_a_rank_without_history_is_unseen(job):
    run(job, end=5, RANK="0", WORLD_SIZE="2")
    assert "unseen: rank 1: no history" in command("history", job.dir).stdout
    assert "choose among rank 0" in ask("history", job.dir, "--rank-list", 1, expect=2)["error"]

"""`explain --follow` and `--exec`, beside real jobs."""

import contextlib
import json
import signal
import subprocess
import sys

import pytest
from harness import COMMAND, JOBS, TIMEOUT_S, ask, command, wait_for
from namespaces import Host, Network

JOB = """
    def stuck():
        time.sleep(1000)

    dyn_prof.init(DIR)
    for step in range(80):
        time.sleep(1.5 if step == 40 else 0.002)
        dyn_prof.step()
    print("stepped")
    stuck() if sys.stdin.readline() else None
"""


def follow(job, *flags):
    follower = job.spawn(COMMAND, "explain", job.dir, *flags)
    wait_for(lambda: "waiting for a job" in follower.output)
    return follower


def told(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def of_kind(text, kind):
    return [it for it in told(text) if it["kind"] == kind]


def test_each_finding_is_told_once_and_a_stuck_command_stops_none(job):
    # The first run never ends, and the others fail.
    hook = "cat >> paged; mkdir first 2>/dev/null && exec sleep 1000; exit 3"
    follower = follow(job, "--json", "--exec", hook, "--linger", "24h")
    rank = job.script(JOB)
    rank.stdin.write(b"hang\n")
    rank.stdin.flush()
    wait_for(lambda: of_kind(follower.output, "hang"))
    rank.kill()
    paged = job.workdir / "paged"
    wait_for(lambda: "still running" in follower.output)
    wait_for(lambda: '"Death" failed with exit status: 3' in follower.output)
    follower.send_signal(signal.SIGTERM)
    output = follower.finish()

    assert told(paged.read_text()) == told(output)
    assert "was interrupted" in output
    assert [it["first_step"] for it in of_kind(output, "slow_step")].count(40) == 1
    [hang], [death] = of_kind(output, "hang"), of_kind(output, "death")
    assert (hang["ranks"], hang["evidence"]["frames"][0]["function"]) == ([0], "stuck")
    assert (death["ranks"], death["first_step"], death["is_old"]) == ([0], 80, False)

    # The next job in that directory: the old death runs nothing, and does not end the wait.
    follower = follow(job, "--exec", "cat >> again")
    job.run("dyn_prof.init(DIR)\ndyn_prof.step()")
    output = follower.finish()
    assert "Death (earlier): " in output
    assert "the job ended normally" in output
    assert not (job.workdir / "again").exists()


def test_it_reports_a_kill_with_the_recorder_off_and_exits_with_1(job):
    follower = follow(job, "--follow", "--json", "--linger", "1ms")
    [rank] = job.loop(env={"DYN_PROF_RECORDER": "off"})
    wait_for(lambda: list(job.dir.glob("status/*.json")))
    rank.kill()
    [death] = told(follower.finish(expect=1))
    assert death["kind"] == "death"
    assert "rank 0 was killed" in death["text"]


def test_a_closed_pipe_ends_it_and_bad_flags_are_refused(tmp_path):
    with subprocess.Popen([COMMAND, "explain", tmp_path, "-f"], stdout=subprocess.PIPE) as follower:
        follower.stdout.close()
        assert follower.wait(TIMEOUT_S) == 0
    for flags in (["--exec", ""], ["--follow", "--steps", "3"], ["--linger", "1s"]):
        assert command("explain", tmp_path, *flags).returncode == 2
    (tmp_path / "file").touch()
    assert "cannot open" in ask("explain", tmp_path / "file", "--follow", expect=2)["error"]


@pytest.mark.slow
def test_it_blames_a_rank_on_a_host_that_shares_no_disk(job, tmp_path):
    network = Network(job)
    with contextlib.ExitStack() as stack:
        hosts = [Host(network, tmp_path / f"host{number}", number) for number in (0, 1)]
        for host in hosts:
            stack.callback(host.close)
        follower = hosts[0].start_command("explain", "--follow")
        wait_for(lambda: "waiting for a job" in follower.output)
        env = {"MASTER_ADDR": "10.213.0.1", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
        env |= {"GLOO_SOCKET_IFNAME": "eth0", "LATE": "1"}
        for rank, host in enumerate(hosts):
            own = {"RANK": str(rank), "NAMESPACES_OF": str(host.namespaces.pid)}
            host.spawn(sys.executable, JOBS / "late.py", env=env | own | {"DIR": str(host.path)})

        found = wait_for(lambda: [it for it in told(follower.output) if it["first_step"] == 40])
        assert (found[0]["kind"], found[0]["ranks"]) == ("slow_step", [1])
        assert "asked more often" not in follower.output

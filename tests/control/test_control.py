"""Pause, resume and terminate, in jobs that need no torch."""

import itertools
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from harness import COMMAND, ask, command, steps_of, wait_for

# Its other thread runs each line of input, as long as it can get the GIL.
SHORT_STEPS = """
    import signal, threading
    def serve():
        for line in sys.stdin:
            exec(line, globals())
    threading.Thread(target=serve, daemon=True).start()
    warned, longest_ms = [], 0
    if handler := os.environ.get("HANDLER"):
        signal.signal(signal.SIGTERM, lambda *_: exec(handler))
    signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
    dyn_prof.init(DIR)
    try:
        while not warned:
            time.sleep(0.005)
            dyn_prof.step()
            longest_ms = max(longest_ms, dyn_prof.status()["in_step_ms"])
    finally:
        print("saved in step", dyn_prof.status()["step"])
"""


def start(job, ranks=1, **env):
    started = [job.script(SHORT_STEPS, env | {"RANK": str(rank)}) for rank in range(ranks)]
    job.wait_until_stepping(ranks)
    return started


def tell(process, code):
    process.stdin.write(f"{code}\n".encode())
    process.stdin.flush()


def have_a_handler_run(process):
    process.send_signal(signal.SIGUSR1)
    wait_for(lambda: "handled" in process.output)


def held_step(answer):
    """The one step before which all ranks are held."""
    assert {rank["status"] for rank in answer["ranks"]} == {"PAUSED"}
    (step,) = {rank["step"] for rank in answer["ranks"]}
    return step


def last_steps(processes, status=0):
    """The steps in which their `finally` blocks ran."""
    return {int(it.finish(status).partition("saved in step ")[2].split()[0]) for it in processes}


def refusal(*arguments, expect=1):
    return ask(*arguments, expect=expect)["error"]


def cpu_ticks(pid):
    fields = Path(f"/proc/{pid}/task/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def test_ranks_pause_at_one_boundary_and_step_exactly(job):
    job.loop(ranks=2)
    assert "not paused" in refusal("resume", job.dir)
    assert "not paused" in refusal("resume", job.dir, "--steps", 1)
    answer = ask("pause", job.dir)
    step = held_step(answer)
    pause = answer["ranks"][0]["pause"]
    assert pause["module"] is None
    assert 200_000 < pause["lease_left_ms"] <= 300_000
    assert f"paused: ranks 0-1, before step {step}, for 5 min" in command("status", job.dir).stdout
    assert "paused already" in refusal("pause", job.dir)
    assert ask("pause", job.dir, "--timeout", "1h")["ranks"][1]["pause"]["lease_left_ms"] > 3e6

    assert held_step(ask("resume", job.dir, "--steps", 1)) == step + 1
    assert held_step(ask("resume", job.dir, "--steps", 40)) == step + 41
    assert "has not imported torch" in refusal("resume", job.dir, "--next")
    assert held_step(job.status()) == step + 41
    assert "--steps" in refusal("resume", job.dir, "--steps", 0, expect=2)

    assert {(it["status"], it["pause"]) for it in ask("resume", job.dir)["ranks"]} == {
        ("IDLE", None)
    }
    wait_for(lambda: all(rank["step"] > step + 50 for rank in job.ranks()))


def test_a_lease_runs_out_and_a_paused_rank_rests_meanwhile(job):
    (process,) = start(job)
    step = held_step(ask("pause", job.dir))
    ticks = cpu_ticks(process.pid)
    tell(process, "print('other thread:', dyn_prof.status()['status'])")
    wait_for(lambda: "other thread: PAUSED" in process.output)
    have_a_handler_run(process)
    assert held_step(job.status()) == step
    ask("pause", job.dir, "--timeout", "1s")
    wait_for(lambda: job.ranks()[0]["step"] > step)
    assert cpu_ticks(process.pid) - ticks < os.sysconf("SC_CLK_TCK") / 5
    job.wait_for_log(f"resumes in step {step}: its lease of 1s ran out")


def test_paused_time_counts_neither_as_step_time_nor_against_a_capture(job):
    (process,) = start(job)
    job.save_rules(triggers=[{"stall_seconds": 2}])
    step = held_step(ask("pause", job.dir))
    job.save(start_step=-1, active=2, limits={"max_seconds": 2})
    wait_for(lambda: job.ranks()[0]["owes"])
    ask("resume", job.dir, "--steps", 1)
    wait_for(lambda: job.ranks()[0]["pause"]["lease_left_ms"] < 297_000)
    assert job.ranks()[0]["in_step_ms"] < 2000
    ask("resume", job.dir, "--steps", 1)
    (receipt,) = job.receipts(1)
    assert (receipt["outcome"], steps_of(receipt)) == ("done", [step, step + 1])
    tell(process, "print('longest', longest_ms, 'ms')")
    wait_for(lambda: " ms\n" in process.output)
    assert float(process.output.partition("longest ")[2].split()[0]) < 2000
    assert job.status()["last_error"] is None
    assert not job.dir.joinpath("stacks").exists()


def test_hold_outlasts_its_lease_until_the_client_is_killed_or_interrupted(job):
    job.loop(ranks=2)
    # With a long lease, since one rank is held while the other catches up.
    ask("pause", job.dir)
    client = job.spawn(COMMAND, "pause", job.dir, "--hold", "--timeout", "3s")
    wait_for(lambda: "holding" in client.output)
    step, leases = held_step(job.status()), []

    def was_renewed_five_times():
        leases.append(job.ranks()[0]["pause"]["lease_left_ms"])
        return sum(new > old for old, new in itertools.pairwise(leases)) >= 5

    wait_for(was_renewed_five_times)
    assert held_step(job.status()) == step
    client.kill()
    wait_for(lambda: job.logs().count("its lease of 3s ran out") == 2)
    job.wait_until_all("IDLE")

    client = job.spawn(COMMAND, "pause", job.dir, "--hold")
    wait_for(lambda: "holding" in client.output)
    client.send_signal(signal.SIGINT)
    assert "resumed" in client.finish()
    assert {rank["status"] for rank in job.ranks()} == {"IDLE"}


@pytest.mark.parametrize(
    ("number", "handler", "status"),
    [
        (signal.SIGINT, "", -signal.SIGINT),
        (signal.SIGTERM, "", -signal.SIGTERM),
        (signal.SIGTERM, "warned.append(True)", 0),
        (signal.SIGTERM, "raise RuntimeError", 1),
    ],
)
def test_a_paused_rank_obeys_signals(job, number, handler, status):
    process, _ = start(job, 2, HANDLER=handler)
    step = held_step(ask("pause", job.dir, "--timeout", "1h"))
    have_a_handler_run(process)  # It shows as paused just before it listens for signals.
    process.send_signal(number)
    assert process.wait(30) == status
    if status != -signal.SIGTERM:
        assert f"saved in step {step}" in process.output
        job.wait_until_all("IDLE")  # Its checkpoint might have needed the other rank.


def test_shutdown_from_another_thread_ends_a_pause(job):
    (process,) = start(job)
    ask("pause", job.dir, "--timeout", "1h")
    tell(process, "dyn_prof.shutdown(); warned.append(True)")
    assert process.wait(30) == 0


def test_terminate_asks_first_and_ends_all_at_one_boundary(job):
    processes = start(job, 2)
    unasked = command("terminate", job.dir, input="y\n")
    assert unasked.returncode == 2
    assert "add --yes" in unasked.stderr
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\ny\n")
    declined = command("terminate", job.dir, stdin=terminal)
    assert declined.returncode == 1
    assert "(2 ranks)? [y/N]" in declined.stderr
    assert "the step under way is finished, with its update" in declined.stderr
    assert command("terminate", job.dir, "--exit-code", 7, stdin=terminal).returncode == 0
    os.close(keyboard)
    os.close(terminal)
    assert len(last_steps(processes, 7)) == 1


def test_a_paused_job_is_terminated_where_it_stands(job):
    processes = start(job, 2)
    step = held_step(ask("pause", job.dir))
    ask("terminate", job.dir, "--yes")
    assert last_steps(processes) == {step}


def test_nobody_is_held_or_ended_unless_all_acknowledge(job):
    group = {"WORLD_SIZE": "3"}
    job.loop(ranks=2, env=group)
    assert "cannot pause the job: no sign of rank 2" in refusal("pause", job.dir)
    assert "no sign of rank 2" in refusal("terminate", job.dir, "--yes")

    (last,) = job.loop(ranks=[2], env=group)
    last.suspend()
    clients = [job.spawn(COMMAND, *it, job.dir) for it in (["pause"], ["terminate", "--yes"])]
    for client in clients:
        assert "rank 2: no acknowledgement; its process may be stopped" in client.finish(1)
    last.send_signal(signal.SIGCONT)
    step = max(rank["step"] for rank in job.ranks())
    wait_for(lambda: [rank["step"] > step + 5 for rank in job.ranks()[:2]] == [True, True])
    assert [rank["status"] for rank in job.ranks()] == ["IDLE"] * 3
    assert "is paused" not in job.logs()


def test_a_pause_that_no_boundary_comes_for_is_called_off(job):
    job.loop()
    job.script("dyn_prof.init(DIR); dyn_prof.step(); sys.stdin.read()", {"RANK": "1"})
    job.wait_until_stepping(2)
    error = refusal("pause", job.dir, "--wait", "2s")
    assert "called off: timed out waiting for rank 1 (in step 1)" in error
    assert {rank["status"] for rank in job.ranks()} == {"IDLE"}


def test_hosts_that_share_only_a_directory_come_to_one_boundary(job):
    own_memory = 'mount -t tmpfs none /dev/shm && exec "$@"'
    wrapper = ("unshare", "-Urm", "sh", "-c", own_memory, "sh")
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")
    processes = [*start(job), job.script(SHORT_STEPS, {"RANK": "1"}, wrapper=wrapper)]
    job.wait_until_stepping(2)
    step = held_step(ask("pause", job.dir))
    assert held_step(ask("resume", job.dir, "--steps", 2)) == step + 2
    ask("resume", job.dir)
    ask("terminate", job.dir, "--yes")
    assert len(last_steps(processes)) == 1

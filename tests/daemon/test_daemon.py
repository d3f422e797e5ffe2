"""The daemon, as both `dyno` clients and Prometheus see it, against real jobs."""

import contextlib
import json
import os
import random
import signal
import socket
import ssl
import struct
import subprocess
import sys
import time
from http.client import HTTPConnection

import daemons
import pytest
from daemons import exchange, framed, gputrace, nputrace, printed, read_to_end
from harness import JOBS, ask, command, numbered, read_trace, steps_of, wait_for

ALICE, BOB = 61001, 61002
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as other users")


def pids_of(processes):
    return [process.pid for process in processes]


def test_these_tests_send_as_many_bytes_as_the_clients_did():
    assert len(gputrace("/tmp/t.json")) == 315
    assert len(gputrace("/tmp/t.json", iterations=3, job_id=7, pids=[101, 102], shapes=True)) == 354
    assert len(nputrace("/tmp/prof", 10, 2)) == 860
    assert len(daemons.DCGM_PAUSE) == 0x35


def test_what_it_lacks_is_refused_in_a_way_that_the_clients_survive(daemon):
    assert daemon.call(daemons.VERSION)["version"] == command("--version").stdout.strip()
    for body in (daemons.DCGM_PAUSE, daemons.DCGM_RESUME):
        assert daemon.call(body)["status"] is False
    for body, fault in [
        (daemons.trace_call(daemons.NPU_MONITOR), "npu-monitor"),
        (gputrace('/tmp/"t.json'), "quote"),
        (gputrace("/tmp/t.json", pids=[2**31 - 1]), "no process matched"),
        (b'{"fn":"terminate"}', "unknown variant"),
    ]:
        reply = daemon.call(body)
        assert (reply["processesMatched"], reply["commandStatus"]) == ([], "ineffective")
        assert fault in reply["error"]


def test_gputrace_by_iterations_is_at_the_printed_paths(job, daemon, short_dir):
    job_id = random.randrange(1, 2**31)
    pids = sorted(pids_of(job.loop(ranks=3, env={"SLURM_JOB_ID": str(job_id)})))
    log_file, kept = short_dir / "t.json", short_dir / "kept"
    kept.write_text("mine")
    printed(log_file, pids[0]).symlink_to(kept)
    assert daemon.call(gputrace(log_file, pids=pids))["processesMatched"] == []

    reply = daemon.call(gputrace(log_file, iterations=3, round_up=50, job_id=job_id, limit=2))

    assert (reply["processesMatched"], reply["activityProfilersTriggered"]) == (pids, pids[:2])
    assert "--process-limit" in reply["warnings"][0]
    receipts = sorted(job.receipts(2), key=lambda it: it["pid"])
    first = receipts[0]["first_step"]
    assert first % 50 == 0
    for receipt, pid in zip(receipts, pids[:2], strict=True):
        assert receipt["files"] == [str(printed(log_file, pid))]
        assert numbered(read_trace(receipt), "iteration ") == [first, first + 1, first + 2]
    assert kept.read_text() == "mine"
    assert (short_dir / f"t_{pids[0]}.json.1").readlink() == kept
    daemon.wait_for_line(f"{reply['id']}, pid {pids[1]}: done")
    assert not list(job.dir.glob("inbox/*"))


def test_gputrace_by_duration_waits_for_its_start_time(job, daemon, short_dir):
    pids = pids_of(job.loop())
    log_file = short_dir / "new" / "t.json"
    daemon.call(gputrace(log_file, start_ms=int(time.time() + 3600) * 1000, pids=pids))
    job.wait_until_all("READY")

    reply = daemon.call(gputrace(log_file, start_ms=int(time.time() + 1) * 1000, pids=pids))

    [receipt] = job.receipts(1)
    assert (receipt["id"], receipt["outcome"]) == (reply["id"], "done")
    assert receipt["files"] == [str(printed(log_file, pids[0]))]
    assert daemon.sees(pids[0])[0]["state"] == "Ready"


def test_nputrace_fills_its_directory_and_status_follows_it(job, daemon, short_dir):
    [pid] = pids_of(job.loop(env={"SLURM_JOB_ID": "7"}))
    assert daemon.sees(pid)[0]["state"] == "Idle"

    reply = daemon.call(nputrace(short_dir / "prof", -1, 2, pids=[pid]))
    [receipt] = job.receipts(1)
    assert reply["commandStatus"] == "effective"
    assert receipt["files"] == [str(short_dir / "prof" / reply["id"] / "rank0.pt.trace.json")]
    assert (len(steps_of(receipt)), receipt["warnings"]) == (2, [])

    daemon.call(nputrace(short_dir / "prof", 10**9, 2, pids=[pid]))
    job.wait_until_all("READY")
    [seen] = daemon.sees(pid)
    assert (seen["state"], seen["start_step"], seen["stop_step"]) == ("Ready", 10**9, 10**9 + 2)

    daemon.call(nputrace(short_dir / "prof", -1, 10**6, pids=[pid]))
    job.wait_until_all("RUNNING")
    status = daemon.call(daemons.STATUS)
    assert (status["status"], status["nputrace"]) == (1, "Running")
    assert {"npumonitor", "current_step", "start_step", "stop_step"} <= status.keys()


def test_a_request_outlives_its_daemon(job, new_daemon, short_dir):
    first, [pid] = new_daemon(), pids_of(job.loop())
    first.call(nputrace(short_dir, 10**9, 1, pids=[pid]))
    first.process.kill()
    first.process.wait()

    second, third = new_daemon(), new_daemon()

    wait_for(lambda: third.sees(pid)[0]["state"] == "Ready")
    assert "warning" not in second.process.output
    assert "cannot bind Kineto's socket" in third.process.output
    second.process.send_signal(signal.SIGTERM)
    second.process.finish()


@as_root
def test_a_job_with_its_own_shared_memory_is_found_through_dir(job, new_daemon, short_dir):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    blind, told = new_daemon(), new_daemon("--dir", job.workdir)
    contained = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "-")
    pid = job.spawn(*contained, sys.executable, "-m", "loop").pid
    wait_for(lambda: told.sees(pid))
    assert blind.sees(pid) == []

    told.call(gputrace(short_dir / "t.json", iterations=1, pids=[pid]))

    assert job.receipts(1)[0]["files"] == [str(printed(short_dir / "t.json", pid))]


def test_results_go_only_where_they_are_allowed(job, new_daemon, short_dir):
    allowed = short_dir / "allowed"
    allowed.mkdir()
    (allowed / "link").symlink_to(short_dir)
    daemon, pids = new_daemon("--allow-output", allowed), pids_of(job.loop())

    for path in (short_dir, allowed / "..", allowed / "link", "relative"):
        for body in (gputrace(f"{path}/t.json", pids=pids), nputrace(path, -1, 1, pids=pids)):
            assert "write in" in daemon.call(body)["error"]
    remote = ("profile", job.dir, "--hosts", daemon.address)
    assert "--allow-output" in ask(*remote, "--prof-dir", short_dir, expect=1)["error"]
    assert "deletes nothing" in ask(*remote, "--delete-oldest", expect=1)["error"]

    for path in (allowed, job.dir):
        daemon.call(gputrace(path / "t.json", iterations=1, pids=pids))
    assert [it["outcome"] for it in job.receipts(2)] == ["done", "done"]


@as_root
def test_a_user_reaches_only_their_own_jobs_and_root_writes_as_them(job, new_daemon, short_dir):
    daemon = new_daemon()
    short_dir.chmod(0o1777)
    control = short_dir / "alice"
    code = f"""
        import select
        os.setuid({ALICE})
        assert dyn_prof.init({str(control)!r})
        while not select.select([sys.stdin], [], [], 0.005)[0]:
            dyn_prof.step()
    """
    pid = job.script(code).pid
    wait_for(lambda: daemon.sees(pid, ALICE))
    request = gputrace(short_dir / "t.json", iterations=1, pids=[pid])

    assert daemon.sees(pid, BOB) == []
    assert daemon.call(request, BOB)["processesMatched"] == []
    assert daemon.call(request, ALICE)["processesMatched"] == [pid]
    daemon.wait_for_line(f"pid {pid}: done")

    # Root could write here. Alice cannot, so a daemon that acts as her cannot either.
    (control / "inbox").chmod(0o500)
    assert "Permission denied" in daemon.call(request)["error"]


def test_bad_and_surplus_connections_starve_no_one(daemon):
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(daemon.connect()) for _ in range(300)]
        for connection in idle[-50:]:
            connection.sendall(framed(daemons.VERSION)[:9])
        assert "version" in daemon.call(daemons.VERSION)
        for count in (0, -1, 2**31 - 1):
            idle.append(stack.enter_context(daemon.connect()))
            idle[-1].sendall(struct.pack("=i", count))
        assert {read_to_end(connection) for connection in idle} == {b""}
    assert "error" in daemon.call(b"[" * 100_000)


def test_the_network_needs_tls_or_an_explicit_word():
    error = ask("daemon", "--port", 0, "--bind", "192.0.2.1", expect=2)["error"]
    assert "--certs-dir" in error
    assert "--insecure" in error


def test_tls_admits_only_its_own_clients(job, new_daemon, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for certs in (ours, theirs):
        ask("certs", certs, "--hosts", "n[1-2]")
    assert "exists" in ask("certs", ours, expect=2)["error"]
    assert (ours / "client.key").stat().st_mode & 0o077 == 0
    daemon = new_daemon("--certs-dir", ours)
    job.loop()

    def version(identity):
        context = ssl.create_default_context(cafile=ours / "ca.crt")
        if identity:
            context.load_cert_chain(f"{identity}.crt", f"{identity}.key")
        connection = context.wrap_socket(daemon.connect(), server_hostname="n2")
        return exchange(connection, daemons.VERSION)["version"]

    assert version(ours / "client").startswith("dyn-prof")
    for identity in (None, theirs / "client", ours / "server"):
        # A reset can overtake the alert, and leave the reply empty.
        with pytest.raises((OSError, AssertionError)):
            version(identity)
    remote = ("profile", job.dir, "--hosts", daemon.address)
    assert ask(*remote, "--certs-dir", ours)["receipts"][0]["outcome"] == "done"
    assert "--certs-dir" in ask(*remote, expect=1)["error"]
    assert "certificate" in ask(*remote, "--certs-dir", theirs, expect=1)["error"]


def test_metrics_show_each_rank(job, new_daemon):
    port = new_daemon("--metrics-port", 0).port_of("metrics")
    [process] = job.loop(ranks=[3], env={"SLURM_JOB_ID": "7"})
    [receipt] = job.profile()

    def get(path):
        with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def sample(name, more=""):
        key = f'dyn_prof_{name}{{dir="{job.dir}",job_id="7",rank="3",pid="{process.pid}"{more}}} '
        [line] = [it for it in get("/metrics")[1].splitlines() if it.startswith(key)]
        return float(line.removeprefix(key))

    wait_for(lambda: sample("captures_total", ',outcome="done"') == 1)
    assert sample("captures_total", ',outcome="failed"') == 0
    assert (sample("status", ',status="IDLE"'), sample("status", ',status="READY"')) == (1, 0)
    assert sample("step") > receipt["last_step"]
    assert sample("step_seconds") > 0
    assert get("/")[0] == 404


def test_metrics_count_the_findings_of_a_job_that_is_wholly_in_sight(new_job, new_daemon):
    port = new_daemon("--metrics-port", 0).port_of("metrics")
    partial, without_rank_0, whole = new_job(), new_job(), new_job()
    partial.loop(script=JOBS / "stalling.py", env={"WORLD_SIZE": "2"})
    without_rank_0.loop(script=JOBS / "stalling.py", ranks=[1])
    whole.loop(script=JOBS / "stalling.py")
    key = f'{{dir="{whole.dir}",job_id=""'
    stalls = f'{key},kind="slow_step",cause="code"}}'

    def samples():
        with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        found = dict(it.rsplit(" ", 1) for it in lines)
        return found if f"dyn_prof_findings{stalls}" in found else None

    found = wait_for(samples, pause_s=0.5)
    assert float(found[f"dyn_prof_lost_seconds{stalls}"]) > 1
    assert 0 < float(found[f"dyn_prof_goodput{key}}}"]) < 1
    others = [it for it in found if f'"{partial.dir}"' in it or f'"{without_rank_0.dir}"' in it]
    assert others
    assert all('rank="' in it for it in others)


def test_hosts_share_one_id_and_each_has_a_result(job, new_daemon):
    hosts = [new_daemon().address, new_daemon().address]
    job.loop(ranks=2)

    answer = ask("profile", job.dir, "--hosts", ",".join(hosts), "--active", 2)

    assert answer["hosts"] == [{"host": host, "error": None} for host in hosts]
    assert [it["rank"] for it in answer["receipts"]] == [0, 1]
    assert answer["receipts"] == job.receipts()

    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hosts += [f"127.0.0.1:{it.getsockname()[1]}" for it in (silent, closed)]
        answer = ask("status", job.dir, "--hosts", ",".join(hosts), "--host-timeout", 5, expect=1)
    assert [it["rank"] for it in answer["jobs"][0]["ranks"]] == [0, 1]
    errors = [it["error"] for it in answer["hosts"]]
    assert errors[:2] == [None, None]
    assert "timed out" in errors[2]
    assert "cannot connect" in errors[3]


def test_a_daemon_that_dies_during_the_wait_is_named(job, daemon):
    job.loop()
    remote = ("profile", job.dir, "--hosts", daemon.address, "--start-step", 10**9)
    assert len(ask(*remote, "--no-wait")["pending"]) == 1
    waiting = job.spawn(sys.executable, "-m", "dyn_prof", *remote, "--json")
    wait_for(lambda: len(job.ranks()[0]["owes"]) == 2)

    daemon.process.kill()

    assert json.loads(waiting.finish(1))["error"].startswith(daemon.address)

"""Unmodified PyTorch, traced through the daemon and Kineto's own IPC."""

import json
import os
import sys

import pytest
from daemons import Poller, gputrace, nputrace, printed
from harness import IS_OLD_TORCH, JOBS, SUPPORT, TIMEOUT_S, ask, numbered, read_trace, wait_for


def kineto_env(daemon, job):
    """What a user sets, and a poll every second instead of every five."""
    settings = job.workdir / "libkineto.conf"
    settings.write_text("ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n")
    return daemon.env | {"KINETO_USE_DAEMON": "1", "KINETO_CONFIG": str(settings)}


def finished(path):
    wait_for(path.exists, path)
    return json.loads(path.read_text())


def linear_layers(trace):
    return [it for it in trace["traceEvents"] if it.get("name") == "aten::linear"]


@pytest.mark.slow
def test_stock_torch_is_traced_by_both_clients_and_the_command(job, new_daemon, short_dir):
    first = new_daemon()
    process = job.spawn(sys.executable, JOBS / "stock_torch.py", env=kineto_env(first, job))
    pid = process.pid
    wait_for(lambda: "training" in process.output and first.sees(pid))
    first.process.kill()
    first.process.wait()
    daemon = new_daemon()
    wait_for(lambda: daemon.sees(pid))

    def trace(body):
        reply = daemon.call(body)
        assert reply["activityProfilersTriggered"] == [pid], reply
        daemon.wait_for_line(f"{reply['id']}, pid {pid}: done")
        return reply["id"]

    # Kineto would write this one under another name, and over what is there.
    log_file = short_dir / "t.pt.trace.json"
    printed(log_file, pid).write_text("earlier")
    trace(gputrace(log_file, iterations=3, shapes=True, pids=[pid]))
    layers = linear_layers(finished(printed(log_file, pid)))
    assert [it["args"]["Input Dims"][0] for it in layers] == [[4, 8]] * 3
    assert (short_dir / f"t.pt.trace_{pid}.json.1").read_text() == "earlier"

    trace(gputrace(short_dir / "new" / "timed.json", pids=[pid]))
    assert linear_layers(finished(printed(short_dir / "new" / "timed.json", pid)))

    capture = trace(nputrace(short_dir / "npu", -1, 2, pids=[pid]))
    assert len(linear_layers(finished(short_dir / "npu" / capture / f"trace_{pid}.json"))) == 2

    remote = ("profile", "--pid", pid, "--port", daemon.port, "--prof-dir", short_dir)
    [receipt] = ask(*remote, "--active", 2, "--activities", "CPU")["receipts"]
    assert (receipt["backend"], receipt["pid"]) == ("kineto", pid)
    assert len(numbered(read_trace(receipt), "iteration ")) == 2
    # An older Kineto can abort as it exits, with "Bad file descriptor".
    if not IS_OLD_TORCH:
        process.finish()


@pytest.mark.slow
def test_a_process_of_both_kinds_is_traced_once(job, daemon, short_dir):
    env = kineto_env(daemon, job)
    code = """
        import loop
        train = loop.tiny_training_step()
        while not os.path.exists("join"):
            time.sleep(0.01)
        dyn_prof.init(DIR)
        while loop.input_is_open(0.005):
            train()
            dyn_prof.step()
    """
    process = job.script(code, env)
    wait_for(lambda: daemon.sees(process.pid))
    (job.workdir / "join").touch()
    job.wait_until_stepping(1)

    reply = daemon.call(gputrace(short_dir / "t.json", iterations=2, pids=[process.pid]))

    assert reply["processesMatched"] == [process.pid]
    [receipt] = job.receipts(1)
    assert (receipt["outcome"], len(linear_layers(read_trace(receipt)))) == ("done", 2)
    process.finish()


def test_a_process_that_an_answer_would_abort_gets_none(daemon, short_dir):
    (short_dir / "alias").symlink_to(short_dir)
    with Poller(short_dir / "alias", 2**30) as poller:
        poller.poll()
        daemon.wait_for_line(f"pid {poller.pid} cannot be traced")
        reply = daemon.call(gputrace(short_dir / "t.json", pids=[poller.pid]))
    assert reply["processesMatched"] == []


def test_a_config_waits_for_a_free_poll_and_a_death_is_an_outcome(daemon, short_dir):
    with Poller(short_dir, 2**30) as poller:
        poller.sendto(b"nonsense", poller.daemon)
        poller.poll()
        wait_for(lambda: daemon.sees(poller.pid))
        request = gputrace(short_dir / "t.json", iterations=1, pids=[poller.pid])
        if os.geteuid() == 0:
            assert daemon.call(request, user=61001)["processesMatched"] == []
        capture = daemon.call(request)["id"]
        assert daemon.call(request)["activityProfilersBusy"] == 1

        poller.poll(mask=0)
        wait_for(lambda: daemon.sees(poller.pid)[0]["state"] == "Running")
        poller.setblocking(False)
        with pytest.raises(BlockingIOError):
            poller.recv(4096)
        poller.settimeout(TIMEOUT_S)
        poller.poll()
        assert f"REQUEST_TRACE_ID={capture}\n".encode() in poller.recv(4096)

    daemon.wait_for_line(f"{capture}, pid {poller.pid}: failed: the process ended")


def test_only_a_kineto_that_has_a_trace_directory_is_held_to_it(job, daemon, short_dir):
    code = """
        import mmap
        sys.path.append(os.environ["SUPPORT"])
        from daemons import Poller
        with open(os.environ["LIBRARY"]) as file:
            library = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        poller = Poller(os.environ["KINETO_IPC_SOCKET_DIR"], os.getpid())
        poller.poll()
        sys.stdin.read()
    """

    def reply_for(name, contents):
        library = job.workdir / name / "libtorch_cpu.so"
        library.parent.mkdir()
        library.write_text(contents)
        env = {"KINETO_ONDEMAND_TRACE_DIR": "/elsewhere", "LIBRARY": library, "SUPPORT": SUPPORT}
        pid = job.script(code, daemon.env | env).pid
        wait_for(lambda: daemon.sees(pid))
        return daemon.call(gputrace(short_dir / "t.json", pids=[pid]))

    assert reply_for("old", "KINETO_USE_DAEMON")["activityProfilersTriggered"]
    assert "writes only under /elsewhere/" in str(reply_for("new", "KINETO_ONDEMAND_TRACE_DIR"))

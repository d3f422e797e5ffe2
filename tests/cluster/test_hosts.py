"""Jobs on several hosts. Each "host" has a control directory, and so a segment, of its own."""

import ast
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import COMMAND, JOBS, TIMEOUT_S, ask, numbered, read_trace, steps_of, wait_for

pytestmark = pytest.mark.slow

SECRET = "a secret that is long enough to be accepted"

DDP = """
    import itertools
    import torch, torch.distributed as dist
    from group import leave
    assert dyn_prof.init(DIR)
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    for iteration in itertools.count():
        dyn_prof.mstx.mark(f"iteration {iteration}")
        model(torch.ones(4, 8)).sum().backward()
        # Uneven, for the reason that jobs/host.py gives.
        time.sleep(0.01 if iteration % 4 else 0.3)
        dyn_prof.step()
        stop = torch.tensor(int(os.path.exists("../stop")))
        dist.all_reduce(stop)
        if stop:
            break
    dist.barrier()
    leave()
"""

STORE = """
    import torch.distributed as dist
    port = int(os.environ["PORT"])
    store = dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False)
    print("serving")
    for line in sys.stdin:
        exec(line)
"""


@pytest.fixture
def nodes(new_job):
    """Two `torchrun` nodes with two ranks each."""
    jobs = [new_job(), new_job()]
    port = jobs[0].reserve_port()
    for number, job in enumerate(jobs):
        flags = f"--nnodes=2 --nproc-per-node=2 --node-rank={number} --master-port={port}"
        job.script(DDP, launcher=("-m", "torch.distributed.run", *flags.split()))
    for job in jobs:
        job.wait_until_stepping(4)
    return jobs


class Cluster:
    """A store, and two hosts that can be ended one by one."""

    def __init__(self, new_job):
        owner = new_job()
        self.port = str(owner.reserve_port())
        self.store = owner.script(STORE, env={"PORT": self.port})
        wait_for(lambda: "serving" in self.store.output)
        self.hosts = [new_job(), new_job()]

    def start(self, *environments, ranks_seen=2):
        environments = environments or ({}, {})
        common = {"PORT": self.port, "EPOCH": str(time.time()), "TMPDIR": self.scratch()}
        self.processes = [
            job.spawn(sys.executable, JOBS / "host.py", env=common | {"RANK": str(rank)} | own)
            for rank, (job, own) in enumerate(zip(self.hosts, environments, strict=True))
        ]
        for job in self.hosts:
            job.wait_until_stepping(ranks_seen)

    def scratch(self):
        """Stands for /tmp, which the tests' own directories are under."""
        path = self.hosts[0].workdir.parent / "tmp"
        path.mkdir(exist_ok=True)
        return str(path)

    def in_store(self, code):
        self.store.stdin.write(f"{code}\n".encode())
        self.store.stdin.flush()

    def stored(self, expression):
        """The value of `expression` in the store's process, where `ours` is dyn_prof's part."""
        before = self.store.output.count("\nvalue ")
        self.in_store(f"ours = dist.PrefixStore('dyn_prof/v2', store); result = {expression}")
        self.in_store("sys.stdout.write(f'\\nvalue {result!r}\\n')")
        wait_for(lambda: self.store.output.count("\nvalue ") > before)
        return ast.literal_eval(self.store.output.rpartition("\nvalue ")[2].partition("\n")[0])

    def append_request(self, value):
        self.stored(f"ours.set(f\"request/{{ours.add('counter', 1) % 2**32}}\", {value!r})")


@pytest.fixture
def cluster(new_job):
    return Cluster(new_job)


def forged_terminate():
    command = {"control": {"terminate": {"code": 9, "at": None, "why": "forged"}}}
    signed = {"command": command, "audience": None, "sender": "x", "nonces": [0]}
    return json.dumps(
        {"id": "20260101-000000-000-00000001", "host_number": 9, "ask": {"signed": signed}}
    )


def assert_same_steps(receipts, count):
    assert [it["rank"] for it in receipts] == list(range(count))
    for receipt in receipts:
        assert (receipt["outcome"], receipt["lockstep"]) == ("done", True), receipt
        assert steps_of(receipt) == steps_of(receipts[0])


def test_one_command_or_save_on_either_node_captures_the_same_steps_on_all(nodes):
    for job, flags in zip(nodes, (["--active", 3], ["--duration-ms", 100]), strict=True):
        receipts = job.profile(*flags)
        assert_same_steps(receipts, 4)
        assert all(numbered(read_trace(it), "iteration ") == steps_of(it) for it in receipts)

    nodes[1].save(start_step=-1, active=2)
    assert_same_steps(nodes[0].receipts(6)[-2:] + nodes[1].receipts(6)[-2:], 4)

    # Without a secret, nothing else travels through the store.
    stacks = ask("stacks", nodes[0].dir, expect=1)
    assert [it["rank"] for it in stacks["ranks"] + stacks["missing"]] == [0, 1, 2, 3]
    assert ["does not share" in it["reason"] for it in stacks["missing"]] == [True, True]
    assert not (nodes[1].dir / "stacks").exists()
    dump = ask("dump", nodes[0].dir, expect=1)
    assert [it["outcome"] for it in dump["receipts"]] == ["done", "done"]
    assert ["DYN_PROF_SECRET" in it["reason"] for it in dump["missing"]] == [True, True]
    assert "DYN_PROF_SECRET" in ask("pause", nodes[0].dir, expect=1)["error"]

    (nodes[0].workdir.parent / "stop").touch()
    for job in nodes:
        assert "dyn_prof" not in job.processes[0].finish()


def test_the_command_names_the_ranks_of_a_node_that_ends_during_a_capture(nodes):
    asking = nodes[0].spawn(COMMAND, "profile", nodes[0].dir, "--active", 10**6, "--json")
    nodes[0].wait_until_all("RUNNING")
    # Stopped first, or one could see the other die, and leave a receipt.
    for number, rank in itertools.product((signal.SIGSTOP, signal.SIGKILL), nodes[1].ranks()[2:]):
        os.kill(rank["pid"], number)
    answer = json.loads(asking.finish(expect=1))
    assert {2, 3} <= {it["rank"] for it in answer["missing"]}
    assert len(answer["missing"] + answer["receipts"]) == 4


def test_each_hosts_copy_of_one_file_runs_once(cluster):
    configs = [job.workdir / "mounted.json" for job in cluster.hosts]
    cluster.start(*({"CONFIG": str(config)} for config in configs))
    first, second = cluster.hosts
    for count, order in enumerate((configs, configs[::-1]), 1):
        order[0].write_text(json.dumps({"start_step": -1, "active": count}))
        assert_same_steps([job.receipts(count)[-1] for job in cluster.hosts], 2)
        shutil.copy(*order)
        wait_for(lambda n=count: (first.logs() + second.logs()).count("is a copy") == n)
    first.profile()
    assert [len(job.receipts()) for job in cluster.hosts] == [3, 3]


def test_a_trigger_that_fires_on_every_host_makes_one_capture(cluster):
    cluster.start()
    for job in cluster.hosts:
        job.save_rules(triggers=[{"every_steps": 300, "max_captures": 1}])
    receipts = [job.receipts(1)[0] for job in cluster.hosts]
    assert_same_steps(receipts, 2)
    assert (receipts[0]["id"], receipts[0]["trigger"]) == (
        receipts[1]["id"],
        receipts[1]["trigger"],
    )
    cluster.hosts[0].profile()
    assert [len(job.receipts()) for job in cluster.hosts] == [2, 2]


def test_the_store_is_treated_as_the_network(cluster):
    cluster.start({"DYN_PROF_SECRET": "too short to count"}, {})
    first, second = cluster.hosts
    first.wait_for_log("shorter than 32 bytes")
    own, other = first.profile("--prof-dir", first.workdir / "elsewhere")
    assert Path(own["files"][0]).is_relative_to(first.workdir / "elsewhere")
    assert Path(other["files"][0]).is_relative_to(second.dir)
    assert "DYN_PROF_ALLOW_OUTPUT" in other["warnings"][0]
    _, other = first.profile("--prof-dir", cluster.scratch())
    assert Path(other["files"][0]).is_relative_to(cluster.scratch())

    _, other = first.profile("--prof-dir", "$TMPDIR/own")
    assert Path(other["files"][0]).is_relative_to(f"{cluster.scratch()}/own")
    _, other = first.profile("--prof-dir", "$TMPDIR/$EPOCH")
    assert Path(other["files"][0]).is_relative_to(second.dir), "the store must not learn a value"

    request = {"profile": {"is_save": False, "request": {"start_step": -1, "active": 0}}}
    invalid = json.dumps({"id": "20260101-000000-000-00000000", "host_number": 9, "ask": request})
    for entry in ("[[[", invalid.replace("20260101", "../../.."), invalid):
        cluster.append_request(entry)
    second.wait_for_log("ignored request")
    cluster.append_request(forged_terminate())
    second.wait_for_log("carries only profiles")
    ask("profile", second.dir, "--active", 10**6, "--no-wait")
    first.wait_until_all("RUNNING")
    assert {rank["status"] for rank in ask("cancel", first.dir)["ranks"]} == {"IDLE"}
    assert [it["outcome"] for it in second.receipts(5)] == ["done"] * 4 + ["cancelled"]

    # A save that does not travel is no copy of another host's.
    for job in cluster.hosts:
        job.save(task="dump", start_step=-1)
    for job in cluster.hosts:
        assert job.receipts(6)[-1]["task"] == "dump"
        job.wait_for_log("is not passed to the hosts")


def test_with_a_secret_every_command_reaches_every_host(cluster):
    file = cluster.hosts[1].workdir / "secret"
    file.write_text(SECRET + "\n")
    cluster.start({"DYN_PROF_SECRET": SECRET}, {"DYN_PROF_SECRET_FILE": str(file)})
    first, second = cluster.hosts
    assert_same_steps(first.profile(), 2)
    assert_same_steps(ask("dump", second.dir)["receipts"], 2)
    assert [it["rank"] for it in ask("stacks", first.dir)["ranks"]] == [0, 1]

    paused = ask("pause", first.dir)["ranks"]
    assert [(it["status"], it["step"]) for it in paused] == [("PAUSED", paused[0]["step"])] * 2
    [far] = ask("inspect", first.dir, "bias", "--rank", 1, "--slice", ":")["ranks"]
    assert (far["rank"], far["tensor"]["slice"]["values"]) == (1, [1, 1])
    assert not list(first.dir.glob("replies/*")) + list(second.dir.glob("replies/*"))
    answers = [f"answers/{host}/{number}" for host in (1, 2) for number in (1, 2)]
    assert cluster.stored("ours.add('answers/1', 0) + ours.add('answers/2', 0)") == 2
    wait_for(lambda: cluster.stored(f"[key for key in {answers} if ours.check([key])]") == [])
    saving = ask("inspect", first.dir, "bias", "--rank", 1, "--save", "t.pt", expect=1)
    assert "do not travel" in saving["error"]
    ask("resume", second.dir)

    ask("terminate", first.dir, "--yes", "--exit-code", 7)
    assert [process.wait(TIMEOUT_S) for process in cluster.processes] == [7, 7]
    stored = cluster.stored("ours.multi_get(['host/1', 'host/2', 'request/1', 'request/2'])")
    written = [
        it.read_bytes() for job in cluster.hosts for it in job.dir.rglob("*.*") if it.is_file()
    ]
    assert not any(SECRET.encode() in content for content in stored + written)


def test_a_forged_or_replayed_command_is_not_carried_out(cluster):
    secrets = [{"DYN_PROF_SECRET": SECRET}] * 2
    cluster.start(*secrets)
    first, second = cluster.hosts

    def rewind_and_play(count, advice):
        """The counter is not signed, so hosts can be made to read its first request again."""

        def is_read_again():
            cluster.stored(
                "(ours.add('counter', -(ours.add('counter', 0) % 2**32)), time.sleep(0.3))"
            )
            cluster.stored("(ours.add('counter', 1), time.sleep(0.3))")
            return advice in first.logs() + second.logs()

        wait_for(is_read_again)
        assert [len(list(job.dir.glob("stacks/*/*"))) for job in cluster.hosts] == count

    ask("stacks", first.dir)
    shutil.rmtree(second.dir / "stacks")
    recorded = cluster.stored("ours.get('request/1')")
    tampered = recorded[: recorded.index(b'{"id"')] + forged_terminate().encode()
    for value in (forged_terminate(), tampered, recorded):
        cluster.append_request(value)
    assert_same_steps(first.profile(), 2)
    assert [job.wait_for_log("whose secret is not") for job in cluster.hosts] == [1, 1]
    rewind_and_play([2, 0], "it is a replay")

    for process in cluster.processes:
        process.finish()
    cluster.start(*secrets)
    rewind_and_play([2, 0], "was not made for this run")


def test_a_host_with_another_secret_is_named_and_not_waited_for(cluster):
    cluster.start({"DYN_PROF_SECRET": SECRET}, {"DYN_PROF_SECRET": SECRET.upper()}, ranks_seen=1)
    first, second = cluster.hosts
    for job in cluster.hosts:
        assert "DYN_PROF_SECRET" in wait_for(lambda job=job: job.status()["warnings"])[0]
    for verb, answered in (("profile", "receipts"), ("stacks", "ranks")):
        answer = ask(verb, first.dir, expect=1)
        assert [it["rank"] for it in answer[answered] + answer["missing"]] == [0, 1]
        assert "DYN_PROF_SECRET" in answer["missing"][0]["reason"]
    assert "DYN_PROF_SECRET" in ask("pause", first.dir, expect=1)["error"]
    assert second.receipts() == []
    assert [job.wait_for_log("whose secret is not") for job in cluster.hosts] == [1, 1]


def test_a_restart_on_the_same_store_fires_no_old_request(cluster):
    cluster.start()
    first, second = cluster.hosts
    first.profile("--start-step", 10**6, "--no-wait")
    first.wait_until_all("READY")
    for process in cluster.processes:
        process.kill()
        process.wait()

    cluster.start()
    assert first.status()["stale"] == []
    assert_same_steps(second.profile(), 2)
    first.wait_until_all("IDLE")  # The other host's status may be a second old.

    cluster.processes[1].send_signal(signal.SIGSTOP)
    # One look for both, since an age is an estimate, and the next may be just under the limit.
    status = wait_for(lambda: (now := first.status())["stale"] and now)
    assert status["stale"][0]["ranks"] == [1]
    assert [rank["rank"] for rank in status["ranks"]] == [0]


def test_hosts_work_alone_while_the_store_is_stuck_or_gone(cluster):
    cluster.start()
    first, second = cluster.hosts
    cluster.store.suspend()
    first.save(start_step=-1)
    [receipt] = first.receipts(1)
    assert (receipt["outcome"], receipt["lockstep"]) == ("done", False)
    assert "works alone" in first.status()["warnings"][0]
    first.wait_for_log("it was silent for 5s")
    cluster.processes[0].finish()

    cluster.store.kill()
    wait_for(lambda: len(second.ranks()) == 1)
    assert second.profile()[0]["outcome"] == "done"
    cluster.processes[1].finish()


def test_hosts_find_each_other_again_in_a_store_that_was_made_anew(cluster, new_job):
    cluster.start()
    first = cluster.hosts[0]
    cluster.store.destroy()
    wait_for(lambda: all(len(job.ranks()) == 1 for job in cluster.hosts))
    # With torch's older server, for once.
    older = STORE.replace("is_master=True", "is_master=True, use_libuv=False")
    new_job().script(older, env={"PORT": cluster.port})
    for job in cluster.hosts:
        job.wait_until_stepping(2)
    assert_same_steps(first.profile(), 2)


def test_a_host_that_never_reached_the_store_says_so(cluster):
    job = cluster.hosts[0]
    process = job.script(f"""
        import torch.distributed as dist
        from loop import input_is_open
        from torch.testing._internal.distributed import fake_pg
        store = dist.TCPStore("127.0.0.1", {cluster.port})
        dist.init_process_group("fake", store=store, rank=0, world_size=2)
        print("grouped")
        input()
        dyn_prof.init(DIR, backend="native")
        while input_is_open(0.005):
            dyn_prof.step()
    """)
    wait_for(lambda: "grouped" in process.output)
    cluster.store.destroy()
    os.write(process.stdin.fileno(), b"\n")
    wait_for(lambda: job.status().get("warnings"))
    job.wait_for_log("works alone")
    assert not job.profile()[0]["lockstep"]


def test_hosts_that_share_only_a_directory_claim_lockstep_only_where_they_have_it(job):
    job.loop()
    far = job.dir / "status" / "far.json"
    far.write_text(json.dumps({"format": 1, "host": "far", "ranks": [{"rank": 1, "token": 9}]}))
    os.utime(far, (time.time() + 3600,) * 2)  # So that it never goes stale.

    job.save(start_step=-1)
    assert not job.receipts(1)[0]["lockstep"]
    assert job.profile("--rank-list", 0)[0]["lockstep"]
    os.utime(far, (0, 0))
    assert job.profile()[0]["lockstep"]


def on_a_login_node(*arguments):
    """Runs the command where the job's shared memory cannot be seen."""
    script = 'mount -t tmpfs none /dev/shm && exec "$@"'
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")
    done = subprocess.run([*unshare, COMMAND, *map(str, arguments), "--json"], capture_output=True)
    return json.loads(done.stdout)


def test_a_login_node_needs_only_the_shared_directory(job):
    processes = job.loop(ranks=2)

    def status():
        return on_a_login_node("status", job.dir)["jobs"][0]

    wait_for(lambda: len(status()["ranks"]) == 2)
    assert_same_steps(on_a_login_node("profile", job.dir)["receipts"], 2)

    for process in processes:
        process.send_signal(signal.SIGSTOP)
    assert wait_for(lambda: status()["stale"])[0]["ranks"] == [0, 1]
    assert status()["ranks"] == []

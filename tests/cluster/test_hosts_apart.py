"""Ranks and stores that go away, on hosts that share nothing but a network."""

import contextlib
import json
import re
import signal
import time
from pathlib import Path

import pytest
from harness import Process, wait_for
from namespaces import BRIDGE_ADDRESS, Host, Network

pytestmark = pytest.mark.slow

STORE = f"""
    import torch.distributed as dist
    from setns import enter_namespaces
    enter_namespaces()
    store = dist.TCPStore("{BRIDGE_ADDRESS}", 29500, is_master=True, wait_for_workers=False)
    print("serving")
    sys.stdin.read()
"""
ENDLESS = ("--active", 10**6)


class Cluster:
    """A store, ranks 0 and 1 on the host `near`, and ranks 2 and 3 on `far`."""

    def __init__(self, job, network, near, far):
        self.network, self.near, self.far = network, near, far
        self.store = job.script(STORE, {"NAMESPACES_OF": str(network.pid)})
        wait_for(lambda: "serving" in self.store.output)
        env = {"STORE": BRIDGE_ADDRESS, "PORT": "29500", "SIZE": "4", "EPOCH": str(time.time())}
        env["DYN_PROF_SECRET"] = "a secret that is long enough to be accepted"
        hosts = enumerate((near, near, far, far))
        self.ranks = [host.start_rank(env | {"RANK": str(rank)}) for rank, host in hosts]
        for host in (near, far):
            host.wait_until_stepping(4)

    def relay_among(self, *ranks):
        def relays(rank):
            for thread in Path(f"/proc/{self.ranks[rank].pid}/task").iterdir():
                # It may have ended since.
                with contextlib.suppress(OSError):
                    if (thread / "comm").read_text() == "dyn-prof-relay\n":
                        return True
            return False

        return next(filter(relays, ranks))

    def start_capture(self):
        asking = self.near.start_command("profile", *ENDLESS)
        self.near.wait_until_all("RUNNING")
        return asking


@pytest.fixture
def cluster(job, tmp_path):
    network, hosts = Network(job), []
    try:
        hosts.extend(Host(network, tmp_path / f"host{number}", number) for number in (0, 1))
        yield Cluster(job, network, *hosts)
    finally:
        for host in hosts:
            host.close()


def by_rank(records, key):
    return {it["rank"]: it[key] for it in records}


@pytest.mark.parametrize("how", ["exits", "is killed", "is stopped"])
def test_a_relay_that_goes_strands_no_receipt_and_no_command(cluster, how):
    asking = cluster.start_capture()
    relays = [cluster.relay_among(0, 1), cluster.relay_among(2, 3)]
    others = sorted({0, 1, 2, 3} - set(relays))
    for process in (cluster.ranks[rank] for rank in relays):
        if how == "exits":
            process.stdin.close()
        elif how == "is killed":
            process.kill()
            process.wait()
        else:
            process.suspend()
    if how == "exits":
        wait_for(lambda: all("left the job" in it.logs() for it in (cluster.near, cluster.far)))

    inspected = cluster.near.ask("inspect", "bias", "--rank", ",".join(map(str, others)))
    assert [it["rank"] for it in inspected["ranks"]] == others
    for process in (cluster.ranks[rank] for rank in relays if how == "is stopped"):
        process.send_signal(signal.SIGCONT)
    cluster.near.ask("cancel")
    answer = json.loads(asking.finish(expect=1))
    outcomes = by_rank(answer["receipts"], "outcome")
    assert [outcomes[rank] for rank in others] == ["cancelled"] * 2
    assert [it["rank"] for it in answer["missing"]] == (relays if how == "is killed" else [])


@pytest.mark.parametrize(
    "end", [lambda it: it.stdin.close(), Process.terminate], ids=["exit", "TERM"]
)
def test_a_job_that_ends_during_a_capture_leaves_all_receipts_where_it_was_asked(cluster, end):
    asking = cluster.start_capture()
    for process in cluster.ranks:
        end(process)
    answer = json.loads(asking.finish(expect=1))
    hosts = by_rank(answer["receipts"], "host")
    assert hosts == {0: "node0", 1: "node0", 2: "node1", 3: "node1"}


def test_a_preempted_host_sends_its_receipts_before_it_dies(cluster):
    asking = cluster.near.start_command("profile", *ENDLESS, "--rank-list", "2-3")
    wait_for(lambda: [it["status"] for it in cluster.near.ranks()][2:] == ["RUNNING"] * 2)
    for process in cluster.ranks[2:]:
        process.terminate()
    answer = json.loads(asking.finish(expect=1))
    assert by_rank(answer["receipts"], "outcome") == {2: "truncated", 3: "truncated"}


def test_receipts_are_sent_once_the_store_is_back(cluster):
    near, far = cluster.near, cluster.far
    id = near.ask("profile", *ENDLESS, "--no-wait")["id"]
    near.wait_until_all("RUNNING")
    cluster.store.suspend()
    far.wait_for_log("cannot reach the job's store")
    far.ask("cancel")
    far.receipts(2)
    cluster.store.send_signal(signal.SIGCONT)
    sent = near.dir / "captures" / id / "other-hosts.json"
    wait_for(lambda: sent.exists() and len(json.loads(sent.read_text())["receipts"]) == 2)
    receipts = json.loads(sent.read_text())["receipts"]
    assert sorted(receipts, key=lambda it: it["rank"]) == far.receipts()


def test_old_figures_show_their_age_and_a_store_that_has_gone_is_named(cluster):
    near = cluster.near
    asking = cluster.start_capture()
    ages = by_rank(near.ranks(), "age_ms")
    assert ages[0] == ages[1] == 0 < ages[2] == ages[3]
    assert re.search(r"node0 .* now .*node1 .* \d+\.\d s ago", near.command("status"), re.DOTALL)

    printed = [process.output for process in cluster.ranks]
    cluster.store.kill()
    wait_for(lambda: near.status()["warnings"])
    near.ask("cancel")
    answer = json.loads(asking.finish(expect=1))
    assert by_rank(answer["receipts"], "outcome") == {0: "cancelled", 1: "cancelled"}
    for missing in (answer["missing"], near.ask("stacks")["missing"]):
        assert [it["rank"] for it in missing] == [2, 3]
        assert all("cannot reach the job's store" in it["reason"] for it in missing)
    assert "cannot reach the job's store" in near.ask("profile")["warnings"][0]
    assert "cannot reach the job's store" in near.ask("pause")["error"]
    assert [process.output for process in cluster.ranks] == printed
    assert all(process.poll() is None for process in cluster.ranks)

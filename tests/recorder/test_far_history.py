"""The history of a live job whose hosts share nothing but a network."""

import sys

import pytest
from harness import JOBS, wait_for
from namespaces import Host, Network

pytestmark = pytest.mark.slow


@pytest.fixture
def hosts(job, tmp_path):
    network, hosts = Network(job), []
    try:
        hosts.extend(Host(network, tmp_path / f"host{number}", number) for number in (0, 1))
        yield hosts
    finally:
        for host in hosts:
            host.close()


def start(hosts, env):
    """One rank on each host, of which the far one is late in steps 40 to 42."""
    env = env | {"MASTER_ADDR": "10.213.0.1", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
    env |= {"GLOO_SOCKET_IFNAME": "eth0", "LATE": "1"}
    for rank, host in enumerate(hosts):
        own = {"RANK": str(rank), "NAMESPACES_OF": str(host.namespaces.pid), "DIR": str(host.path)}
        host.spawn(sys.executable, JOBS / "late.py", env=env | own)
    for host in hosts:
        host.wait_until_stepping(2)
    wait_for(lambda: min(it["step"] for it in hosts[0].ranks()) > 80)


def assert_far_rank_is_blamed(answer, function):
    assert answer["ranks"] == 2, answer
    [finding] = [it for it in answer["findings"] if it["first_step"] == 40]
    assert (finding["kind"], finding["ranks"], finding["cause"]) == ("slow_step", [1], "code")
    assert finding["evidence"]["frames"][0]["function"] == function


def test_a_far_rank_is_blamed_by_explain_and_by_a_trigger(hosts):
    near, far = hosts
    for host in hosts:
        host.save_rules(triggers=[{"slow_step": {"factor": 20, "count": 3}}])
    start(hosts, {})
    causes = [host.receipts(1)[0]["trigger"] for host in hosts]
    assert [(it["rank"], it["step"]) for it in causes] == [(1, 42)] * 2
    answer = near.ask("explain")
    assert_far_rank_is_blamed(answer, "<withheld>")
    assert any(it.startswith("rank 1: logged numbers") for it in answer["unseen"])
    assert not list(near.dir.glob("replies/*")) + list(far.dir.glob("replies/*"))

    # Anyone who can reach the store could be asking.
    wait_for(lambda: "was asked more often" in str(near.ask("explain")["unseen"]))


def test_with_a_secret_it_answers_each_time_and_a_silent_host_is_named(hosts):
    near, far = hosts
    start(hosts, {"DYN_PROF_SECRET": "a secret that is long enough to be accepted"})
    for _ in range(8):
        answer = near.ask("explain")
        assert_far_rank_is_blamed(answer, "read_slowly")
        assert "logged numbers" not in str(answer["unseen"])

    far.processes[-1].suspend()
    for reason in ("no history came from node1", "it has been silent"):
        answer = near.ask("explain")
        [text] = [it for it in answer["unseen"] if reason in it]
        assert text.startswith("rank 1: ")
        assert "give a copy of its directory" in text
        assert all(0 not in it["ranks"] for it in answer["findings"] if it["first_step"] == 40)

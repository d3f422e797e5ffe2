"""Real jobs that hang or die, explained after SIGKILL with no command given before."""

import signal

import pytest
from harness import ask, wait_for

DDP = """
    import torch, torch.distributed as dist

    class Shards(torch.utils.data.Dataset):
        def __len__(self):
            return 100

        def __getitem__(self, index):
            if (FAULT, dist.get_rank(), index) == ("worker", 1, 9):
                os.read(os.pipe()[0], 1)  # worker
            if (FAULT, dist.get_rank(), index) == ("worker raises", 1, 9):
                raise ValueError("bad sample")  # worker raises
            return torch.ones(4)

    FAULT = os.environ["FAULT"]
    dist.init_process_group("gloo")
    dyn_prof.init(DIR)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    workers = {"num_workers": 2, "multiprocessing_context": "fork"} if "worker" in FAULT else {}
    loader = torch.utils.data.DataLoader(Shards(), **workers)
    for step, batch in enumerate(loader):
        if (dist.get_rank(), step) == (1, 9):
            if FAULT == "barrier":
                dist.barrier()  # barrier
            if FAULT == "raise":
                raise ValueError("bad sample")  # raise
        model(batch).sum().backward()
        dyn_prof.step()
"""


def start(job, fault):
    group = job.process_group(2) | {"FAULT": fault}
    return [job.script(DDP, env=group | {"RANK": str(rank)}) for rank in range(2)]


def line_of(job, fault):
    lines = (job.workdir / "script1.py").read_text().splitlines()
    return next(number for number, it in enumerate(lines, 1) if it.endswith(f"# {fault}"))


def stories(control):
    findings = ask("explain", control, expect=None)["findings"]
    return [it for it in findings if it["kind"] in ("hang", "death")]


def stored_hang(job):
    """Whether the files alone tell of one. A copy has no live job that could be asked."""
    copy = job.workdir / "copy"
    copy.mkdir(exist_ok=True)
    for file in job.dir.glob("history/*.history"):
        (copy / file.name).write_bytes(file.read_bytes())
    return [it for it in stories(copy) if it["kind"] == "hang" and it["evidence"]["frames"]]


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        ("worker", "data", "It waited for data: loader worker 1 "),
        ("barrier", "code", "went into barrier"),
    ],
)
def test_a_hang_names_its_rank_and_line_after_every_process_was_killed(job, fault, cause, words):
    ranks = start(job, fault)
    wait_for(lambda: any(words in it["text"] for it in stored_hang(job)), "the hang", pause_s=1)
    assert ask("stacks", job.dir)["odd_ranks"] == [1]
    for it in ranks:
        it.suspend()
    for it in ranks:
        it.send_signal(signal.SIGKILL)
        it.wait()
    (hang,) = stories(job.dir)
    assert (hang["kind"], hang["ranks"], hang["cause"], hang["first_step"]) == (
        "hang",
        [1],
        cause,
        9,
    )
    assert hang["evidence"]["frames"][0]["line"] == line_of(job, fault)
    assert "was killed" in hang["text"]


@pytest.mark.parametrize("fault", ["raise", "worker raises"])
def test_the_first_error_is_told_from_those_that_it_set_off(job, fault):
    for it in start(job, fault):
        it.wait(180)
    death = stories(job.dir)[0]
    assert (death["kind"], death["ranks"], death["first_step"]) == ("death", [1], 9)
    assert "ValueError: bad sample" in death["text"]
    assert death["evidence"]["frames"][0]["line"] == line_of(job, fault)


def test_a_server_that_waits_and_a_checkpoint_that_ends_are_no_hangs(new_job):
    server, saver = new_job(), new_job()
    opening = """
        import socket
        dyn_prof.init(DIR)
        for _ in range(20):
            time.sleep(0.005)
            dyn_prof.step()
    """
    server.script(f"""{opening}
        socket.create_server(("127.0.0.1", 0)).accept()
    """)
    saving = saver.script(f"""{opening}
        def save_checkpoint():
            sys.stdin.read()
        save_checkpoint()
        for _ in range(20):
            time.sleep(0.005)
            dyn_prof.step()
    """)
    for job in (server, saver):
        (rank,) = wait_for(lambda: [it for it in job.ranks() if it["in_step_ms"] > 13e3], pause_s=1)  # noqa: B023
        assert (rank["overdue"], stories(job.dir)) == (False, [])
    saving.finish()
    findings = ask("explain", saver.dir, "--steps", "20-39")["findings"]
    assert (findings[0]["kind"], findings[0]["first_step"], stories(saver.dir)) == (
        "slow_step",
        20,
        [],
    )

"""A process that only has the environment's directory is seen before its first step."""

import sys
import textwrap

from harness import ask, command, wait_for


def start(job, code, **env):
    path = job.workdir / "train.py"
    path.write_text("import os, subprocess, sys, torch\n" + textwrap.dedent(code))
    return job.spawn(sys.executable, "-u", path, env={"DYN_PROF_DIR": str(job.dir), **env})


def ends(job):
    return [end for it in ask("explain", job.dir, expect=None)["attempts"] for end in it["ends"]]


def test_loading_is_seen_and_the_first_step_is_left_as_it_was(job):
    code = """
    def load_dataset():
        subprocess.run([sys.executable, "-c", "import torch; exit(1)"])
        print("loading")
        sys.stdin.read()

    load_dataset()
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(4):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
    """
    process = start(job, code, RANK="0", WORLD_SIZE="1")
    wait_for(lambda: "loading" in process.output)
    assert "load_dataset" in command("stacks", job.dir).stdout
    [refused] = job.profile(expect=1)
    assert "yet to begin its first step" in refused["reason"]
    for verb, *options in (["pause"], ["terminate", "--yes"]):
        error = ask(verb, job.dir, *options, expect=1)["error"]
        assert f"cannot {verb} the job: the first step has not begun on rank 0" in error
    job.save(start_step="first", active=2)
    process.finish()

    [saved] = [it for it in job.receipts() if it["id"] != refused["id"]]
    assert (saved["outcome"], saved["first_step"], saved["last_step"]) == ("done", 0, 1)
    assert [it["pid"] for it in ask("history", job.dir)["ranks"]] == [process.pid]
    assert [(it["how"], it["step"]) for it in ends(job)] == [("normally", 4)]


def test_a_parent_gives_way_to_the_ranks_that_wait_for_their_group(job):
    code = """
    def run(index):
        store = "file://" + os.path.abspath("store")
        torch.distributed.init_process_group("gloo", store, rank=1, world_size=2)

    sys.stdin.readline()
    torch.multiprocessing.start_processes(run, start_method="fork")
    """
    process = start(job, code)

    def ranks():
        return [(it["rank"], it["pid"] == process.pid) for it in job.ranks()]

    wait_for(lambda: ranks() == [(0, True)], pause_s=0.2)
    process.stdin.write(b"\n")
    process.stdin.flush()
    wait_for(lambda: ranks() == [(1, False)], pause_s=0.2)
    assert "init_process_group" in command("stacks", job.dir).stdout


def test_a_process_that_never_steps_has_a_story_only_if_that_ends_badly(job):
    code = "torch.optim.SGD([torch.ones(1)]); sys.exit({})"
    start(job, code.format(0)).finish()
    assert ends(job) == []
    start(job, code.format(3)).finish(3)
    assert [it["text"] for it in ends(job)] == ["exited with status 3"]

"""Runs the commands of the guides' `console` blocks, on a job that has each guide's fault."""

import os
import re
import subprocess

import pytest
from harness import COMMAND, ROOT, Job, wait_for
from pages import start_training

DUMP = '{"task": "dump", "start_step": "first"}'


def follow(guide, folder, patterns):
    """Each command must come to print its pattern, which the guide must show too."""
    text = (ROOT / "docs" / "guides" / f"{guide}.md").read_text()
    blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    steps = [it.split("\n", 1) for it in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]]
    environment = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    for (line, shown), pattern in zip(steps, patterns, strict=True):
        assert re.search(pattern, shown), (line, shown)

        def prints_it(line=line, pattern=pattern):
            options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
            done = subprocess.run(line, shell=True, **options)
            print(f"$ {line}\n{done.stdout}{done.stderr}")
            assert done.returncode in (0, 1), done
            return re.search(pattern, done.stdout)

        wait_for(prints_it, line, pause_s=1)


@pytest.fixture
def job_in(tmp_path):
    """Makes a job whose control directory is `NAME/prof`."""
    jobs = []
    yield lambda name: jobs.append(Job(tmp_path / name)) or jobs[-1]
    for job in jobs:
        job.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guide", "fault", "patterns"),
    [
        ("first-profile", "none", ["2 ranks", r"1  done", r"\(Linear\)"]),
        ("slow", "slow", [r"Step 60 took .* Rank 1 .* load_batch", "wrote slow.svg"]),
        ("hang", "hang", ["odd one out: rank 1", r"Rank 1 .* load_batch"]),
        ("memory", "leak", [r"memory grows by \d+", r"train\.py:48\) +12\d.\d KiB"]),
        ("nan", "nan", ["tensor_overflow", r"tensor_overflow in 1\.output"]),
    ],
)
def test_a_guide_finds_its_fault(job_in, tmp_path, guide, fault, patterns):
    start_training(job_in("run"), fault)
    follow(guide, tmp_path, patterns)


@pytest.mark.slow
def test_the_guide_to_runs_that_differ_names_the_module(job_in, tmp_path):
    assert DUMP in (ROOT / "docs" / "guides" / "differ.md").read_text()
    for name, fault in (("good", "none"), ("bad", "differ")):
        job = job_in(name)
        job.dir.mkdir(mode=0o700)
        job.config.write_text(DUMP)
        ranks = start_training(job, fault)
        job.receipts(2)
        for rank in ranks:
            rank.kill()
    follow("differ", tmp_path, [r"First difference: Module\.1\.Scale\.forward"])

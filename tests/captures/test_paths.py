"""A directory with `~`, a variable or a URL, wherever it is written."""

from pathlib import Path

import dyn_prof
import pytest
import torch
from harness import ask


def root_of(receipt):
    return Path(receipt["files"][0]).parent.parent


def test_each_rank_fills_in_a_file_or_a_flag_from_its_own_environment(job, monkeypatch):
    scratch = job.workdir / "scratch"
    job.loop(ranks=2, env={"SCRATCH": str(scratch), "HOME": str(job.workdir / "home")})
    monkeypatch.setenv("SCRATCH", str(job.workdir / "ours"))
    monkeypatch.setenv("HOME", str(job.workdir / "our$home"))

    job.save(start_step=-1, prof_dir="~/r${RANK}")
    assert list(map(root_of, job.receipts(2))) == [job.workdir / f"home/r{it}" for it in (0, 1)]
    assert root_of(job.profile("--prof-dir", "$SCRATCH/p")[0]) == scratch / "p"
    assert root_of(job.profile("--prof-dir=~/p")[0]) == job.workdir / "our$home/p"

    for receipt in job.profile("--prof-dir", "$NOT_SET/p", expect=1):
        assert (receipt["outcome"], receipt["files"]) == ("failed", [])
        assert '"$NOT_SET" is not set in the job' in receipt["reason"]
    assert "URL" in ask("profile", job.dir, "--prof-dir", "s3://bucket", expect=2)["error"]


@pytest.mark.parametrize("url", ["s3://bucket/x", Path("s3://bucket/x")])
def test_a_block_fills_in_variables_and_refuses_a_url(tmp_path, monkeypatch, capfd, url):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCRATCH", str(tmp_path / "scratch"))
    receipts = []
    for prof_dir in ("$SCRATCH/p", url):
        with dyn_prof.dump(prof_dir) as recording:
            torch.nn.ReLU()(torch.ones(1))
        receipts.append(recording.receipt)
    assert Path(receipts[0]["files"][0]).is_relative_to(tmp_path / "scratch/p")
    assert receipts[1] is None
    assert "is a URL" in capfd.readouterr().err
    assert [it.name for it in tmp_path.iterdir()] == ["scratch"]

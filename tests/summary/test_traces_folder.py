"""`traces/`, the folder for tools that take every JSON file for a trace."""

import shutil
from pathlib import Path

import pytest
from harness import ask

ONE_CAPTURE = "dyn_prof.init(DIR, backend='native'); dyn_prof.step(); dyn_prof.step()"


@pytest.mark.parametrize(("compression", "ending"), [("none", ""), ("gzip", ".gz")])
def test_it_holds_only_the_traces_wherever_the_capture_is_moved(job, tmp_path, compression, ending):
    job.loop(ranks=2)
    flags = ("--analyse", "--compression", compression, "--prof-dir", tmp_path / "results")
    receipts = job.profile(*flags)
    moved = Path(receipts[0]["files"][0]).parent.rename(tmp_path / "moved")

    links = {it.name: it.resolve(strict=True) for it in (moved / "traces").iterdir()}

    names = [f"rank{rank}.pt.trace.json{ending}" for rank in (0, 1)]
    assert links == {name: moved / name for name in names}
    for paths in ([moved], [moved / "traces"], [moved, moved / "traces"]):
        assert [it["rank"] for it in ask("summary", *paths)["ranks"]] == [0, 1]


def test_zstd_gets_no_folder(job):
    job.save(start_step=1, compression="zstd")
    job.run(ONE_CAPTURE)
    assert (job.receipts()[0]["warnings"], list(job.dir.glob("captures/*/traces"))) == ([], [])


def test_a_link_that_cannot_be_made_is_only_a_warning(job):
    job.save(start_step=1)
    job.run(ONE_CAPTURE)
    [capture] = job.dir.glob("captures/*")
    shutil.rmtree(capture)
    capture.mkdir()
    (capture / "traces").touch()

    job.run(ONE_CAPTURE)

    (receipt,) = job.receipts()
    assert receipt["outcome"] == "done"
    assert receipt["warnings"][0].startswith("the trace has no link in traces/")

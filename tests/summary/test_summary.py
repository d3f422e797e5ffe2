"""`dyn-prof summary` and `analyse`, on public traces, torch's own figures and real jobs."""

import gzip
import json
import sys
from pathlib import Path

import pytest
from harness import JOBS, SHARED, Job, ask, command, steps_of

TRACES = SHARED / "traces"
needs_traces = pytest.mark.skipif(not TRACES.is_dir(), reason=f"there is no {TRACES}")


@needs_traces
def test_public_traces_give_their_published_figures():
    for name, expected in json.loads((TRACES / "expected.json").read_text()).items():
        (rank,) = ask("summary", TRACES / name)["ranks"]
        assert [it["step"] for it in rank["steps"]] == expected.pop("steps"), name
        figures = {
            "rank": rank["rank"],
            "ops": sum(it["count"] for it in rank["ops"]),
            "kernels": sum(it["count"] for it in rank["kernels"]),
            "kernel_us": sum(it["total_us"] for it in rank["kernels"]),
            "span_us": rank["device"] and rank["device"]["span_us"],
            "busy_us": rank["device"] and rank["device"]["busy_us"],
        }
        assert figures == pytest.approx(expected, abs=0.1), name
        assert rank["warnings"] == []


@needs_traces
@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("nccl", ["small_kernels", "host_bound"]),
        ("two-ranks-0", ["communication_bound", "host_bound"]),
        ("alexnet-no-steps", []),
    ],
)
def test_public_traces_get_the_findings_that_their_events_bear_out(name, kinds):
    path = TRACES / f"{name}.json.gz"
    summary = ask("summary", path)
    assert [it["kind"] for it in summary["finding_details"]] == kinds

    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    losses = {it["kind"]: it for it in summary["ranks"][0]["device_losses"]}
    pageable = sum(it["dur"] for it in events if "Pageable" in it["name"])
    assert losses.get("unpinned_copies", {"total_us": 0})["total_us"] == pageable
    small = sum(it.get("cat") == "kernel" and it["dur"] < 10 for it in events)
    steps = len(summary["ranks"][0]["steps"]) or 1
    assert losses["small_kernels"]["typical_count"] == pytest.approx(small / steps, rel=0.02)


@needs_traces
def test_a_cut_gzip_file_is_summarised_as_far_as_it_goes(tmp_path):
    whole, cut = TRACES / "nccl.json.gz", tmp_path / "cut.json.gz"
    cut.write_bytes(whole.read_bytes()[:100_000])
    (rank,) = ask("summary", cut)["ranks"]
    assert 0 < sum(it["count"] for it in rank["ops"]) < 14346
    assert f"warning: {cut}: the trace is cut short" in command("summary", cut).stdout


def test_operators_match_key_averages(job):
    job.run("""
        import json, torch
        model = torch.nn.TransformerEncoderLayer(32, 4, 64)
        optimizer = torch.optim.AdamW(model.parameters())
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            for _ in range(3):
                model(torch.randn(8, 4, 32)).sum().backward()
                optimizer.step()
        profile.export_chrome_trace("trace.json")
        averages = {
            it.key: [it.count, it.self_cpu_time_total, it.cpu_time_total]
            for it in profile.key_averages()
            if not it.key.startswith(("Optimizer.", "cuda"))
        }
        with open("averages.json", "w") as file:
            json.dump(averages, file)
    """)
    expected = json.loads((job.workdir / "averages.json").read_text())

    ops = ask("summary", job.workdir / "trace.json")["ranks"][0]["ops"]

    assert {op["name"] for op in ops} == set(expected)
    assert any(op["calls"] < op["count"] for op in ops)
    for op in ops:
        figures = [op["calls"], op["self_us"], op["total_us"]]
        assert figures == pytest.approx(expected[op["name"]], rel=0.01), op["name"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "it is empty"),
        (b"loss 0.3", "it is not JSON"),
        (b'{"start_step": 5}', "it has no list of events"),
        (gzip.compress(b"[1, 2]"), "it is a list of other things"),
        (None, "No such file"),
    ],
    ids=["empty", "text", "config", "numbers", "absent"],
)
def test_what_is_no_trace_is_refused_by_name(tmp_path, content, complaint):
    path = tmp_path / "file.json"
    if content is not None:
        path.write_bytes(content)
    answer = ask("summary", path, expect=2)
    assert answer["error"].startswith(str(path))
    assert complaint in answer["error"]
    assert answer["ranks"] == answer["findings"] == []


class TestAfterACapture:
    @pytest.mark.parametrize("compression", ["none", "zstd"])
    def test_analyse_writes_what_the_command_would_say(self, job, compression):
        job.loop()
        (receipt,) = job.profile("--active", 2, "--analyse", "--compression", compression)

        trace, summary = map(Path, receipt["files"])
        assert (summary, receipt["warnings"]) == (trace.with_name("rank0.summary.json"), [])
        written = json.loads(summary.read_text())
        assert written["format"] == 1
        assert [it["step"] for it in written["ranks"][0]["steps"]] == steps_of(receipt)
        assert written.items() <= ask("summary", trace.parent).items()

    def test_a_summary_that_cannot_be_written_is_only_a_warning(self, job):
        # Distinct names take more room in the summary than in the compressed trace.
        job.save(start_step=1, analyse=True, compression="gzip")
        job.run("""
            import resource
            dyn_prof.init(DIR, backend="native")
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
            dyn_prof.step()
            for number in range(1000):
                with dyn_prof.mstx.annotate(f"{number:0200}"):
                    pass
            dyn_prof.step()
        """)
        (receipt,) = job.receipts()
        assert (receipt["outcome"], len(receipt["files"])) == ("done", 1)
        assert "no summary was written: File too large" in receipt["warnings"][0]

    def test_receipts_lead_to_traces_that_are_elsewhere(self, job, tmp_path):
        job.loop(ranks=2)
        receipts = job.profile("--prof-dir", tmp_path / "elsewhere")
        ranks = ask("summary", job.dir / "captures" / receipts[0]["id"])["ranks"]
        assert [it["file"] for it in ranks] == [it["files"][0] for it in receipts]
        assert "name one capture in" in ask("summary", job.dir, expect=2)["error"]


@pytest.mark.slow
class TestTwoRanks:
    @pytest.fixture(scope="class")
    @staticmethod
    def ddp(tmp_path_factory):
        job = Job(tmp_path_factory.mktemp("ddp"))
        (job.workdir / "fault").touch()
        torchrun = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
        job.spawn(sys.executable, *torchrun, JOBS / "ddp_with_faults.py")
        try:
            job.wait_until_stepping(2)
            yield job
        finally:
            job.close()

    @staticmethod
    def capture(job, fault):
        """What `dyn-prof profile` prints while the job has `fault`, and where its traces are."""
        (job.workdir / "fault").write_text(fault)
        done = command("profile", job.dir, "--warmup", 1, "--active", 7)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout, job.dir / "captures" / done.stdout.split()[1].rstrip(":")

    @pytest.fixture(scope="class")
    @staticmethod
    def healthy(ddp):
        return TestTwoRanks.capture(ddp, "none")

    def test_a_healthy_job_gets_no_findings(self, healthy):
        text, traces = healthy
        summary = ask("summary", traces)
        assert (summary["straggler"], summary["findings"], summary["warnings"]) == (None, [], [])
        assert "No findings." in text
        for rank in summary["ranks"]:
            assert min(rank[it] for it in ("collective_us", "data_loader_us", "optimizer_us")) > 0
            ranges = {it["name"]: it["count"] for it in rank["ranges"]}
            assert ranges == {"forward": 7, "DistributedDataParallel.forward": 7}

    def test_a_sleep_on_rank_1_names_rank_1(self, ddp):
        text, traces = self.capture(ddp, "sleep on rank 1")
        summary = ask("summary", traces)
        assert summary["straggler"] == 1
        (finding,) = summary["findings"]
        assert finding.startswith("Straggler: rank 1 ")
        assert "It spends that time in delay (ddp_with_faults.py:17), asleep." in finding
        assert finding in text

    def test_a_slow_dataset_is_input_bound_and_is_what_changed(self, ddp, healthy):
        _, traces = self.capture(ddp, "slow data")
        summary = ask("summary", traces, "--baseline", healthy[1])
        assert summary["straggler"] is None
        assert [it.split(":")[0] for it in summary["findings"]] == ["Slowdown", "Input-bound"]
        _, *parts = summary["changes"]["step"]
        assert max(parts, key=lambda it: it["after_us"] - it["before_us"])["name"] == "data"

    def test_a_straggler_with_slow_data_is_told_so(self, ddp):
        summary = ask("summary", self.capture(ddp, "slow data on rank 0")[1])
        assert summary["straggler"] == 0
        assert "longer for data" in summary["findings"][0]
        assert "waits for data on rank 0." in summary["findings"][1]

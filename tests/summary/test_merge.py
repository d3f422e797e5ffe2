"""`dyn-prof merge`, checked with Python's own parser and exact decimals."""

import gzip
import json
from decimal import Decimal

import pytest
from harness import SHARED, ask, command, steps_of

TWO_RANKS = [SHARED / "traces" / f"two-ranks-{rank}.json.gz" for rank in (0, 1)]
BASE_NS = 1_700_000_000 * 10**9
HOURS_NS = 3 * 3600 * 10**9 + 7


def span(category, name, start, length, pid=40, **args):
    times = {"ts": start, "dur": length}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": 7, **times, "args": args}


def steps(*numbers, late=0):
    return [span("user_annotation", f"ProfilerStep#{it}", it * 100 + late, 100) for it in numbers]


def write(path, rank, events, base_ns=BASE_NS):
    path.parent.mkdir(exist_ok=True)
    info = {} if rank is None else {"distributedInfo": {"rank": rank}}
    path.write_text(json.dumps({**info, "traceEvents": events, "baseTimeNanoseconds": base_ns}))
    return path


def load(path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return json.loads(data, parse_float=Decimal)


def by_process(path):
    """Each process's events by its name, in the order shown, with `end` in Unix nanoseconds."""
    trace = load(path)
    events = trace["traceEvents"]
    headings = {(it["name"], it["pid"]): it["args"] for it in events if it["ph"] == "M"}
    processes = {}
    for it in sorted(
        events, key=lambda it: headings["process_sort_index", it["pid"]]["sort_index"]
    ):
        if it["ph"] != "M":
            it["end"] = trace["baseTimeNanoseconds"] + (it["ts"] + it.get("dur", 0)) * 1000
            processes.setdefault(headings["process_name", it["pid"]]["name"], []).append(it)
    return processes


def ends(events, name):
    """The ends of those that have `name`, in the order of their starts."""
    return [it["end"] for it in sorted(events, key=lambda it: it["ts"]) if it["name"] == name]


def alignments(answer):
    return [(it["aligned_on"], it["offset_ns"]) for it in answer["ranks"]]


@pytest.fixture
def merge(tmp_path):
    """Merges a trace of each list of events, as ranks 0, 1 and so on."""

    def run(*ranks, flags=()):
        traces = [write(tmp_path / f"{rank}.json", rank, it) for rank, it in enumerate(ranks)]
        return ask("merge", *traces, *flags, "-o", tmp_path / "all.json")

    return run


def test_ranks_with_the_same_pids_and_ids_get_their_own(tmp_path):
    def heading(pid, kind, **args):
        return {"ph": "M", "name": f"process_{kind}", "pid": pid, "args": args}

    links = [("s", 1), ("f", 1), ("b", "0xa"), ("e", "0xa"), ("s", 2**63), ("f", 2**63)]
    events = [
        span("kernel", "gemm", 5, 1, pid=0),
        span("Trace", "profiler", 0, 100, pid="Spans"),
        *steps(0),
        *({"ph": phase, "name": "link", "id": it, "pid": 40, "ts": 3} for phase, it in links),
        {"ph": "i", "name": "no pid", "s": "g", "ts": 1},
        *(heading(pid, "name", name="python") for pid in (40, 0, 1)),
        *(heading(pid, "labels", labels=f"GPU {pid}") for pid in (0, 1)),
        *(heading(pid, "sort_index", sort_index=at) for at, pid in enumerate([40, 0, 1, "Spans"])),
    ]
    traces = [write(tmp_path / f"{rank}.json", rank, events) for rank in (10, 2)]

    ask("merge", *traces, "-o", tmp_path / "all.json.gz")

    processes = by_process(tmp_path / "all.json.gz")
    names = [": python", ": python (GPU 0)", ": Spans", ""]
    assert list(processes) == [f"rank {rank}{name}" for rank in (2, 10) for name in names]
    ids = [it["id"] for events in processes.values() for it in events if "id" in it]
    assert ids[::2] == ids[1::2]
    assert len({float(it) for it in ids}) == 6
    assert processes["rank 2"][0]["s"] == "p"


def test_clocks_hours_apart_meet_to_the_nanosecond_and_a_late_rank_stays_late(tmp_path):
    def rank(late):
        waits = [(it * 100 + 20.001 + late, 60 - late) for it in range(3)]
        reduces = [span("user_annotation", "gloo:all_reduce", *it) for it in waits]
        return steps(0, 1, 2, late=late // 10) + reduces

    first = write(tmp_path / "0.json", 0, rank(late=0))
    second = write(tmp_path / "1.json", 1, rank(late=50), base_ns=BASE_NS + HOURS_NS)

    answer = ask("merge", first, second, "-o", tmp_path / "all.json")

    assert alignments(answer) == [("reference", 0), ("collectives", -HOURS_NS)]
    assert (answer["file"], answer["warnings"]) == (str(tmp_path / "all.json"), [])
    early, late = by_process(tmp_path / "all.json").values()
    expected = [BASE_NS + it for it in (80_001, 180_001, 280_001)]
    assert ends(early, "gloo:all_reduce") == ends(late, "gloo:all_reduce") == expected
    assert ends(late, "ProfilerStep#0") == [BASE_NS + 105_000]
    assert "-3 h 0 min" in command("merge", first, second, "-o", tmp_path / "again.json").stdout


def test_kernels_are_matched_by_their_group_and_the_step_that_launched_them(merge):
    def reduce(number, launch, end, group):
        args = {"correlation": number, "Process Group Ranks": group}
        kernel = span("kernel", "ncclDevKernel_AllReduce", end - 5, 5, pid=0, **args)
        return [span("cuda_runtime", "launch", launch, 1, correlation=number), kernel]

    answer = merge(
        steps(0, 1) + reduce(1, 10, 30, "[0, 2]") + reduce(2, 90, 99, "[0, 1]"),
        steps(0, 1) + reduce(1, 10, 70, "[1, 3]") + reduce(2, 90, 129, "[0, 1]"),
    )

    assert alignments(answer)[1] == ("kernels", -30_000)
    assert answer["ranks"][1]["matches"] == 1


def test_without_shared_collectives_steps_align_and_a_warning_says_so(merge, tmp_path):
    queued = [span("user_annotation", "nccl:all_reduce", 50, 1)]
    answer = merge(steps(0, 1) + queued, steps(0, 1, late=9) + queued, steps(7, late=-2000))

    assert alignments(answer) == [("reference", 0), ("steps", -9000), ("nothing", 0)]
    by_steps, by_nothing = answer["warnings"]
    assert by_steps.startswith("rank 1: it shares no collective with")
    assert by_nothing.startswith("rank 2: it shares no collective or step")
    assert min(it["ts"] for it in load(tmp_path / "all.json")["traceEvents"]) >= 0


def test_clocks_that_agree_can_be_kept(merge, tmp_path):
    answer = merge(steps(0), steps(0, late=9), flags=["--keep-clocks"])

    assert (alignments(answer), answer["warnings"]) == ([("kept", 0)] * 2, [])
    kept = [it["end"] for (it,) in by_process(tmp_path / "all.json").values()]
    assert kept == [BASE_NS + 100_000, BASE_NS + 109_000]


def test_steps_are_chosen_by_each_ranks_own_clock(merge, tmp_path):
    work = [span("cpu_op", f"op {it}", it * 100 + 5010, 1) for it in range(3)]
    answer = merge(steps(0, 1, 2), steps(0, 1, 2, late=5000) + work, steps(0), flags=["--steps", 1])

    names = [[it["name"] for it in own] for own in by_process(tmp_path / "all.json").values()]
    assert (names, answer["steps"]) == ([["ProfilerStep#1"], ["ProfilerStep#1", "op 1"]], [1])
    assert answer["warnings"][-1].startswith("rank 2 is left out: the trace has none of those")


def test_traces_of_one_rank_or_none_are_told_apart_and_a_cut_one_is_kept(tmp_path):
    places = [("a/0.json", 0), ("b/0.json", 0), ("c.json", 0), ("cut.json", None)]
    traces = [write(tmp_path / name, rank, steps(0, 1)) for name, rank in places]
    traces[3].write_text(traces[3].read_text().partition("ProfilerStep#1")[0])

    answer = ask("merge", *traces, traces[0], "-o", tmp_path / "all.json")

    labels = [f"rank 0 ({it})" for it in (*traces[:2], "c.json")] + ["cut.json"]
    counts = {name: len(it) for name, it in by_process(tmp_path / "all.json").items()}
    assert counts == {f"{it}: 40": count for it, count in zip(labels, [2, 2, 2, 1], strict=True)}
    assert answer["warnings"][0].startswith("3 traces are of rank 0")
    assert any(it.startswith("cut.json: the trace is cut short") for it in answer["warnings"])


def test_a_refusal_names_the_remedy_and_changes_no_file(tmp_path):
    trace, other = write(tmp_path / "0.json", 0, steps(0, 1)), tmp_path / "other.json"
    other.write_text('{"start_step": 5}')
    before, out = {it: it.read_text() for it in tmp_path.iterdir()}, tmp_path / "all.json"
    for arguments, remedy in [
        (["-o", other], "--force"),
        (["-o", trace, "--force"], "is one of the traces"),
        (["-o", other, "--force", "--steps", 7], "choose from 0 to 1"),
        ([other, "-o", out], f"{other}: not a Chrome trace"),
        ([tmp_path / "absent.json", "-o", out], "check the path"),
    ]:
        answer = ask("merge", trace, *arguments, expect=2)
        assert (remedy in answer["error"], answer["file"]) == (True, None), answer
    assert {it: it.read_text() for it in tmp_path.iterdir()} == before
    assert ask("merge", trace, "-o", other, "--force")["steps"] == [0, 1]


@pytest.mark.skipif(not TWO_RANKS[0].exists(), reason=f"there is no {TWO_RANKS[0]}")
def test_public_traces_of_one_host_are_aligned_despite_their_sends_and_receives(tmp_path):
    answer = ask("merge", *TWO_RANKS, "-o", tmp_path / "all.json")

    basis, offset_ns = alignments(answer)[1]
    assert (basis, abs(offset_ns) < 200_000) == ("kernels", True)
    work = sum(it["ph"] != "M" for path in TWO_RANKS for it in load(path)["traceEvents"])
    assert sum(map(len, by_process(tmp_path / "all.json").values())) == work


@pytest.mark.slow
def test_a_capture_of_a_gloo_job_is_aligned_on_its_collectives(job, tmp_path):
    job.ddp()
    receipt, _ = job.profile("--active", 6, "--compression", "zstd")

    answer = ask("merge", job.dir / "captures" / receipt["id"], "-o", tmp_path / "all.json")

    assert (answer["steps"], answer["warnings"]) == (steps_of(receipt), [])
    assert [it["aligned_on"] for it in answer["ranks"]] == ["reference", "collectives"]
    hosts = [it for it in by_process(tmp_path / "all.json").values() if ends(it, "gloo:all_reduce")]
    gaps = [
        abs(a - b)
        for name in ("gloo:all_reduce", "gloo:broadcast")
        for a, b in zip(*(ends(it, name) for it in hosts), strict=False)
    ]
    second = answer["ranks"][1]
    assert 2 * sum(gap <= second["spread_ns"] for gap in gaps) > second["matches"] >= 6

"""What earlier versions stored still opens. `make_samples.py` says what the samples hold."""

import csv
import json
import os
import re
import shutil
import time
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from harness import COMMAND, JOBS, OtherHost, ask, command, inbox, steps_of, wait_for, write_whole
from safetensors.torch import load_file

SAMPLES = Path(__file__).parent / "samples"
TRACES = ["none", "gzip", "zstd", "jax", "native"]
WEIGHT = [[1, 2], [3, 4]]
FORWARD = "Module.0.Linear.forward.0"


class Samples:
    """A copy of one version's files. Each capture has its name in `metadata`."""

    def __init__(self, root):
        self.root = root
        paths = {it: read(it)["metadata"].get("sample") for it in root.rglob("rank0.receipt.json")}
        self._receipts = {name: path for path, name in paths.items()}

    def capture(self, name):
        return self._receipts[name].parent

    def receipt(self, name):
        return read(self._receipts[name])

    def one(self, pattern):
        (path,) = self.root.glob(pattern)
        return path


def private_copy(source, target):
    root = shutil.copytree(source, target)
    for directory in root.glob("**/"):
        directory.chmod(0o700)
    return root


@pytest.fixture(params=sorted(SAMPLES.glob("*/torch")), ids=lambda it: it.parent.name)
def old(request, tmp_path):
    return Samples(private_copy(request.param.parent, tmp_path / "old"))


@pytest.fixture(params=sorted(SAMPLES.glob("*/recorded")), ids=lambda it: it.parent.name)
def recorded(request, tmp_path):
    return private_copy(request.param, tmp_path / "recorded")


def read(path):
    return json.loads(path.read_text())


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def holds(whole, part):
    """Whether `whole` says all that `part` does. It may have more keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], it) for key, it in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == (pytest.approx(part) if isinstance(part, float) else part)


def test_configs(old):
    paths = [old.root / "torch" / "profiler_config.json", *old.root.glob("configs/*.json")]
    assert len(paths) > 10
    for path in paths:
        written, answer = read(path), ask("validate", path)
        written.pop("$schema", None)
        is_off = written["start_step"] == 0
        assert answer["request"] is None if is_off else holds(answer["request"], written), path
        assert answer["warnings"] == []


def test_rules(old):
    rules = ask("validate", old.root / "watched" / "rules.json")
    assert holds(rules["triggers"], [{"name": "rarely", "every_steps": 100000}])
    too_large = {"params": {"max_gt": 100}, "match": ["Linear"], "on_hit": "dump"}
    assert holds(rules["watchpoints"], [too_large, {"condition": "tensor_overflow"}])


@pytest.mark.parametrize(
    ("name", "status"), [("none", 0), ("missed", 1), ("safetensors", 0), ("crosscheck", 1)]
)
def test_a_receipt_is_read_whole(old, job, name, status):
    far, receipt = OtherHost(job), old.receipt(name)
    asking = job.spawn(COMMAND, "profile", job.dir, "--json")
    capture = far.hear(job)
    receipt |= {"id": capture, "rank": 1, "host": "far", "pid": 7}
    far.answer(capture, **receipt)
    assert holds(json.loads(asking.finish(status))["receipts"], [receipt])


def test_receipts_of_other_hosts(old, job):
    far, sent = OtherHost(job, name="node"), read(old.capture("native") / "other-hosts.json")
    far.rank["pid"] = sent["receipts"][0]["pid"]
    far.report()
    asking = job.spawn(COMMAND, "profile", job.dir, "--json")
    sent["receipts"][0]["id"] = capture = far.hear(job)
    draft = job.workdir / capture / "other-hosts.json"
    draft.parent.mkdir()
    draft.write_text(json.dumps(sent))
    (job.dir / "captures").mkdir(exist_ok=True)
    draft.parent.rename(job.dir / "captures" / capture)
    assert holds(json.loads(asking.finish())["receipts"], sent["receipts"])


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_is_summarised_and_sliced(old, name, tmp_path):
    receipt = old.receipt(name)
    (rank,) = ask("summary", old.capture(name))["ranks"]
    assert [it["step"] for it in rank["steps"]] == steps_of(receipt)
    assert holds(rank["ranges"], [{"name": "work", "count": 2}])
    products = [it["count"] for it in rank["ops"] if it["name"] == "aten::mm"]
    assert products == ([4] if receipt["backend"] == "torch" else [])
    assert rank["warnings"] == []

    ask("slice", rank["file"], "--steps", receipt["last_step"], "-o", tmp_path / "part.json")
    (part,) = ask("summary", tmp_path / "part.json")["ranks"]
    assert holds(part["steps"], rank["steps"][1:])


@pytest.mark.slow
@pytest.mark.skipif(version("jax").startswith("0.6."), reason="this JAX has no reader")
def test_jaxs_own_profile_is_read_by_jax(old, job):
    reading = """
        import jax.profiler
        planes = jax.profiler.ProfileData.from_file(os.environ["FILE"]).planes
        for event in (it for plane in planes for line in plane.lines for it in line.events):
            print(event.name)
    """
    output = job.run(reading, env={"FILE": str(old.one("jax/**/*.xplane.pb"))})
    assert output.splitlines().count("broadcast_add_fusion") == len(steps_of(old.receipt("jax")))


def test_a_stored_summary_and_slice_agree_with_todays_summary(old):
    (stored,) = read(old.capture("none") / "rank0.summary.json")["ranks"]
    (today,) = ask("summary", old.capture("none"))["ranks"]
    assert holds(today, stored | {"file": today["file"]})
    (part,) = ask("summary", old.root / "saved" / "slice.json.gz")["ranks"]
    assert holds(part["steps"], stored["steps"][1:])


@pytest.mark.parametrize(
    ("name", "mode"), [("pt", "tensors"), ("safetensors", "tensors"), ("mix", "checksums")]
)
def test_a_dump_is_compared_and_rechecked(old, name, mode, tmp_path):
    dump, table = old.capture(name), tmp_path / "rows.csv"
    assert ask("compare", dump, dump, "--csv", table)["mode"] == mode
    values = {(it["entry"], it["value"]): it for it in rows(table)}
    output = values[FORWARD, "output.0"]
    assert (output["a_min"], output["a_max"], output["mode"]) == ("5", "11", mode)
    assert (("Aten.mm.0.forward", "output.0") in values) == (name == "mix")

    flags = "--condition", "tensor_too_large", "--param", "max_gt=10", "--match", "Linear"
    (hit,) = ask("watch", "recheck", "--dump", dump, *flags)["hits"]
    assert (hit["entry"], hit["actual"]) == (FORWARD, 11)
    assert "in torch_job" in "".join(hit["stack"])


def test_the_tensors_of_both_formats_are_the_same(old, tmp_path):
    table = tmp_path / "rows.csv"
    answer = ask("compare", old.capture("safetensors"), old.capture("pt"), "--csv", table)
    assert holds(answer, {"mode": "tensors", "entries": 5, "differences": 0})
    for today, stored in zip(rows(table), rows(old.root / "saved" / "a.csv"), strict=True):
        assert holds(today, stored)


def test_the_journal_of_a_killed_process(old):
    journal = old.one("killed/*/step0/rank0/dump.partial.jsonl").parent
    answer = ask("compare", journal, old.capture("pt"))
    assert holds(answer, {"mode": "statistics", "entries": 5, "differences": 0})
    assert "holds only a part of its step" in "".join(answer["warnings"])


def test_the_status_of_a_killed_process(old):
    os.utime(old.one("killed/status/*.json"), (time.time() - 60,) * 2)
    (job,) = ask("status", old.root / "killed", expect=1)["jobs"]
    assert holds(job["stale"], [{"host": "node", "ranks": [0]}])
    assert job["warnings"] == []


def test_hits_and_their_tensors(old):
    stored = map(json.loads, old.one("watched/hits/*.hits.jsonl").read_text().splitlines())
    hits = ask("watch", "hits", old.root / "watched")["hits"]
    assert holds(hits, list(stored))
    assert [(it["step"], it["actual"]) for it in hits] == [(1, 1100), (30, 2)]
    assert "max is 1100.0, above 100.0" in command("watch", "hits", old.root / "watched").stdout
    saved = old.one("watched/hits/rank0.step1.*/0.output.0.safetensors")
    assert load_file(saved)["tensor"].tolist() == [[500, 1100]]


def test_tensors_that_inspect_saved(old):
    assert load_file(old.root / "saved" / "weight.safetensors")["tensor"].tolist() == WEIGHT
    assert torch.load(old.root / "saved" / "weight.pt", weights_only=True).tolist() == WEIGHT


def test_a_reply(old, job):
    far, reply = OtherHost(job, rank=0), read(old.one("torch/replies/*.json"))
    asking = job.spawn(COMMAND, "inspect", job.dir, "0.weight", "--json")
    query = wait_for(lambda: inbox(job))[0].stem
    reply |= {"id": query, "token": far.rank["token"]}
    (job.dir / "replies").mkdir()
    write_whole(job.dir / "replies" / f"{query}.rank0.json", json.dumps(reply))
    (shown,) = json.loads(asking.finish())["ranks"]
    assert holds(shown, reply["result"]["Ok"])
    assert holds(shown["tensor"], {"shape": [2, 2], "stats": {"min": 1, "max": 4, "mean": 2.5}})


def test_logs_have_the_lines_that_a_job_writes_today(old, job):
    """Only people and their scripts read logs."""

    def messages(text):
        line = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (?:info|warning|error): (.+)"
        return [re.fullmatch(line, it)[1] for it in text.splitlines()]

    def forms(text):
        return [re.sub(r"/\S+|\d[\w-]*", "_", it) for it in messages(text)]

    for path in old.root.glob("*/log/*.log"):
        assert messages(path.read_text())[0].startswith("joined "), path
    [process] = job.loop()
    job.profile()
    process.finish()
    assert forms(job.logs()) == forms(old.one("host1/log/*.log").read_text())


def test_stacks(old):
    answer = ask("stacks", old.root / "torch", "--last")
    assert holds(answer["ranks"], [read(old.one("torch/stacks/*/rank0.stacks.json"))])
    assert "torch_job" in [it["function"] for it in answer["groups"][0]["frames"]]


@pytest.mark.slow
def test_a_saved_call_is_replayed(old, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(JOBS))
    mismatch = old.receipt("crosscheck")["mismatches"][0]
    path = old.capture("crosscheck") / "rank0.calls" / Path(mismatch["file"]).name
    assert load_file(path)["input.0"].tolist() == [[5, 11]]
    answer = ask("replay", path, "--import", "faulty", expect=1)
    assert answer["op"] == "faulty.double.default"
    for verdict in (answer["saved"], answer["replayed"]):
        assert verdict["max_rel_error"] == pytest.approx(mismatch["max_rel_error"])


def test_todays_check_has_the_columns_and_counts_of_the_stored_one(old, check):
    import faulty

    receipt = check(lambda: [faulty.double(torch.tensor([[5.0, 11.0]])) for _ in range(2)])
    for name, keys in (
        ("rank0.summary.csv", ["checked", "mismatches", "of_tolerance"]),
        ("rank0.details.csv", ["shape", "max_abs_error", "result"]),
    ):
        stored, today = (
            next(it for it in rows(directory / name) if it["op"] == "faulty.double.default")
            for directory in (old.capture("crosscheck"), Path(receipt["files"][0]).parent)
        )
        assert list(today)[: len(stored)] == list(stored)
        assert holds(today, {key: stored[key] for key in keys})


def test_a_job_takes_over_an_old_control_directory(old, job):
    """Its inbox, replies and logs are in nobody's way, and its captures count as earlier ones."""
    (old.root / "torch").rename(job.dir)
    earlier = set(job.dir.glob("captures/*"))
    job.loop()
    (refused,) = job.profile("--max-total-mb", 0.01, expect=1)
    assert "max_total_mb" in refused["reason"]
    job.profile("--max-total-mb", 0.01, "--delete-oldest")
    wait_for(lambda: not min(earlier).exists())
    assert job.status()["last_error"] is None


def test_a_history_has_its_steps_numbers_stacks_events_and_end(recorded):
    [rank] = ask("history", recorded)["ranks"]
    assert [it["step"] for it in rank["steps"]] == list(range(50))
    assert [it["value"] for it in rank["numbers"]] == [step / 4 for step in range(50)]
    found = {it["kind"]: it for it in ask("explain", recorded)["findings"]}
    steps = {kind: it["first_step"] for kind, it in found.items()}
    assert steps == {"slow_step": 40, "out_of_memory": 45, "death": 50}
    assert {it["evidence"]["frames"][0]["function"] for it in found.values()} == {"recorded_job"}
    assert "the end" in found["death"]["text"]


def test_a_capture_of_memory_has_its_leak(recorded, tmp_path):
    [capture] = recorded.glob("captures/*")
    [receipt] = ask("summary", capture, "--html", tmp_path / "run.html")["receipts"]
    assert holds(receipt["growth"], [{"function": "recorded_job", "bytes_per_step": 100_033}])
    assert "What stays behind" in command("summary", capture).stdout
    assert "give it alone" in ask("summary", capture, capture, expect=2)["error"]
    leak = r"recorded_job \(make_samples.py:\d+\): Python objects on rank 0.*?97\.7 KiB"
    assert re.search(leak, (tmp_path / "run.html").read_text())

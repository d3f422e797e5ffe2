"""Operator checks, local and remote. The job is the test's own process."""

import contextlib
import csv
import re
from pathlib import Path

import dyn_prof
import faulty
import pytest
import torch
from dumps import needs_modes_beside_dynamo
from harness import COMMAND, JOBS, Job, ask, command, wait_for
from nets import Training, residue
from safetensors.torch import load_file
from torch import nn


def table(receipt, kind):
    (path,) = [Path(it) for it in receipt["files"] if it.endswith(f".{kind}.csv")]
    with path.open() as file:
        return list(csv.DictReader(file))


def assert_names_the_faulty_operator(receipt):
    found = [(it["op"], it["module"], it["direction"]) for it in receipt["mismatches"]]
    assert found == [("faulty.double.default", "1", it) for it in ("forward", "backward")]
    assert receipt["mismatches"][0]["max_rel_error"] == pytest.approx(0.01, rel=1e-3)
    assert "faulty.py" in "".join(receipt["mismatches"][0]["stack"])
    assert (receipt["checked"] > 8, receipt["dropped"]) == (True, 0)


@pytest.mark.slow
def test_a_wrong_operator_is_named_saved_and_replayed(check):
    receipt = check(faulty.step)

    assert_names_the_faulty_operator(receipt)
    rows = {row["op"]: row for row in table(receipt, "summary")}
    assert rows["faulty.double.default"]["mismatches"] == "2"
    assert rows["aten.randn.default"]["reasons"] == "it is random"
    assert sum(int(row["skipped"]) for row in rows.values()) == receipt["skipped"]
    wrong = [row["file"] for row in table(receipt, "details") if row["result"] == "mismatch"]
    assert sorted(wrong) == sorted(map(str, Path(receipt["files"][-1]).iterdir()))
    tensors = load_file(wrong[0])
    assert torch.equal(tensors["output.0"], tensors["input.0"] * 2.02)

    done = command("replay", wrong[0], "--import", "faulty", cwd=JOBS)
    assert (done.returncode, done.stdout.count("values are wrong")) == (1, 2), done.stderr
    assert "not a saved call" in ask("replay", __file__, expect=2)["error"]


@pytest.mark.parametrize(
    ("fault", "output", "words"),
    [
        ("", None, ""),
        ("sign", 2, "values are wrong"),
        ("shape", 2, "shape"),
        ("nan", 2, "NaN"),
        ("bias", 2, "e-5 too large"),
        ("in place", 0, "values are wrong"),
    ],
)
def test_each_kind_of_fault_in_any_output(check, fault, output, words):
    x, count = torch.linspace(-0.5, 0.5, 6000).view(2, -1), torch.zeros(1)
    mismatches = check(lambda: faulty.split(x, count, fault), dump_mode="off")["mismatches"]
    assert [(it["output"], it["file"]) for it in mismatches] == [(output, None)] * bool(fault)
    assert all(words in it["error"] for it in mismatches)
    assert count.item() == (2 if fault == "in place" else 1)


def transformer():
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), layer, nn.LayerNorm(32), nn.Linear(32, 50))
    tokens = torch.randint(50, (8, 64))
    return model, lambda: nn.functional.cross_entropy(model(tokens).mT, tokens)


def convolutional():
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, groups=2), nn.GroupNorm(4, 16), nn.SiLU(), nn.Dropout(0.1)),
        *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(64, 5)),
    )
    images, labels = torch.randn(8, 3, 24, 24), torch.randint(5, (8,))
    return model, lambda: nn.functional.cross_entropy(model(images), labels)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("build", [transformer, convolutional])
def test_a_correct_model_has_no_mismatch(check, build, dtype):
    torch.manual_seed(0)
    model, loss = build()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

    def work():
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    receipt = check(work)
    assert (receipt["mismatches"], receipt["warnings"]) == ([], [])
    assert receipt["checked"] > 50
    assert set(receipt["skipped_reasons"]) <= {
        "it does no arithmetic",
        "it is random",
        "its result is uninitialised",
    }


@pytest.mark.parametrize("autocast", [False, True])
def test_weights_are_bit_identical(tmp_path, autocast):
    def run(context):
        training = Training(reentrant=False, autocast=autocast)
        with context as recording:
            for _ in range(2):
                faulty.nested(faulty.noisy(torch.ones(2)))
                training.step()
        assert residue(training.net) == []
        return training.digest(), recording

    digest, recording = run(dyn_prof.crosscheck(tmp_path / "prof"))
    assert digest == run(contextlib.nullcontext())[0]
    rows = {row["op"]: row for row in table(recording.receipt, "summary")}
    assert rows["faulty.noisy.default"]["reasons"] == "it is random"
    assert rows["aten.native_batch_norm.default"]["checked"] == "2"


def test_a_rerun_writes_nothing_of_the_jobs(check):
    before = faulty.CALLS.item()
    receipt = check(lambda: faulty.counted(torch.ones(2)))
    assert faulty.CALLS.item() == before + 1
    assert "it writes to a tensor that is not among its arguments" in receipt["skipped_reasons"]


def test_kernels_that_round_more_than_their_types_pass(check):
    def work():
        torch.manual_seed(0)
        nn.functional.interpolate(torch.randn(1, 1, 224, 28), size=(299, 37), mode="bilinear")
        image, grid = torch.randn(1, 1, 64, 64).bfloat16(), torch.rand(1, 8, 8, 2).bfloat16()
        if torch.__version__ >= "2.6":
            nn.functional.grid_sample(image, grid, align_corners=False)
        certain = (torch.eye(8) * 11 + torch.rand(8, 8)).requires_grad_()
        nn.functional.cross_entropy(certain, torch.arange(8)).backward()
        with torch.inference_mode():
            torch.svd(torch.randn(20, 5, 5))
            nn.functional.embedding_bag(
                torch.arange(5), torch.randn(9, 4), torch.tensor([0, 3]), mode="sum"
            )
        points = torch.randn(64, 32)
        torch.cdist(points, points)
        (points * 1000).clamp(-448, 448).to(torch.float8_e4m3fn)
        (points + torch.full_like(points, -1e9).triu(1)).softmax(-1)

    assert check(work)["mismatches"] == []


def test_a_convolution_may_skip_its_padding_whatever_its_weights_hold(check):
    image, weight = torch.randn(2, 16, 12, 12), torch.randn(16, 16, 3, 3)
    weight[0, 0, 0, 0] = float("nan")
    receipt = check(lambda: nn.functional.conv2d(image, weight, padding=1))
    assert (receipt["mismatches"], receipt["checked"]) == ([], 1)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, at: x.scatter(0, at, x[:3] + 1),
        lambda x, at: x.index_put((at,), x[:3] + 1),
        lambda x, at: x.index_copy(0, at, x[:3] + 1),
        lambda x, at: x.put(at, x[:3] + 1),
        lambda x, at: nn.functional.max_unpool1d(x[None, :3] + 1, at[None], 2),
    ],
)
def test_only_a_call_that_writes_an_element_twice_is_skipped(check, write):
    x, apart, repeated = torch.randn(6), torch.tensor([4, 0, 2]), torch.tensor([2, 0, 2])
    reason = "it writes an element twice, in no set order"
    assert reason not in check(lambda: write(x, apart))["skipped_reasons"]
    assert check(lambda: write(x, repeated))["skipped_reasons"][reason] == 1


@pytest.mark.skipif(not hasattr(torch.backends.mkldnn, "conv"), reason="only CUDA has TF32 here")
def test_a_custom_operator_that_could_convolve_may_do_so_in_tf32(check):
    @torch.library.custom_op("rounding::convolve", mutates_args=())
    def convolve(image: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
        rounded = image.half().float() if image.dtype == torch.float32 else image
        return nn.functional.conv1d(rounded, filters)

    def work():
        convolve(torch.randn(2, 8, 32), torch.randn(8, 8, 3))

    assert check(work)["mismatch_count"] == 1
    torch.backends.mkldnn.conv.fp32_precision = "tf32"
    try:
        assert check(work)["mismatch_count"] == 0
    finally:
        torch.backends.mkldnn.conv.fp32_precision = "none"


def test_a_question_about_memory_is_not_asked_of_a_copy(check):
    whole = torch.ones(8)
    receipt = check(lambda: torch.ops.aten._has_same_storage_numel(whole[:4], whole + 1))
    assert (receipt["mismatches"], receipt["checked"]) == ([], 1)


@needs_modes_beside_dynamo
def test_a_recompile_does_not_raise(check):
    training = Training(wrap=lambda net: torch.compile(net, backend="eager", fullgraph=True))
    training.step()
    try:
        receipt = check(lambda: training.step(3))
    finally:
        torch._dynamo.reset()
    assert receipt["mismatches"] == []
    assert "torch.compile" in "".join(receipt["warnings"])


def test_lists_and_saving(check):
    receipt = check(faulty.step, allow=["aten::*mm", "faulty"], deny="double", dump_list="addmm")
    assert {row["op"] for row in table(receipt, "details")} == {
        "aten.addmm.default",
        "aten.mm.default",
    }
    assert (receipt["mismatches"], receipt["skipped_reasons"]["it is in deny"]) == ([], 2)
    assert len(list(Path(receipt["files"][-1]).iterdir())) == 2


def test_every_checked_call_can_be_saved(check):
    receipt = check(faulty.step, dump_mode="all")
    assert len(list(Path(receipt["files"][-1]).iterdir())) == receipt["checked"] > 8


@pytest.fixture
def serve(tmp_path):
    owner = Job(tmp_path / "server")

    def serve(*flags):
        server = owner.spawn(COMMAND, "reference", "--import", "faulty", *flags)
        wait_for(lambda: server.poll() is not None or "serving" in server.output)
        return server

    yield serve
    owner.close()


@pytest.mark.slow
def test_a_reference_over_tls_names_it_and_runs_only_what_is_safe(check, serve, tmp_path):
    certs = tmp_path / "certs"
    ask("certs", certs)
    server = serve("--listen", "127.0.0.1:0", "--certs-dir", certs, "--max-output-mb", 1)
    options = {"reference": re.search(r"127.0.0.1:\d+", server.output)[0], "certs_dir": certs}

    assert_names_the_faulty_operator(check(faulty.step, **options))

    @torch.library.custom_op("unknown::negate", mutates_args=())
    def negate(x: torch.Tensor) -> torch.Tensor:
        return -x

    reasons = check(lambda: (negate(torch.ones(1)), torch.ones(1 << 20)), **options)
    assert [re.search(r"--\S+", it)[0] for it in reasons["skipped_reasons"]] == [
        "--max-output-mb",
        "--import",
    ]


@pytest.mark.slow
def test_a_reference_through_a_directory_names_it(check, serve, tmp_path):
    (tmp_path / "shared").mkdir()
    serve("--listen", tmp_path / "shared")
    assert_names_the_faulty_operator(check(faulty.step, reference=tmp_path / "shared"))


def test_an_absent_reference_drops_the_calls_and_says_so(check, tmp_path):
    (tmp_path / "nobody").mkdir()
    receipt = check(faulty.step, "truncated", reference=tmp_path / "nobody")
    assert (receipt["checked"], receipt["dropped"] > 8) == (0, True)


def test_a_forged_call_cannot_reach_a_file(tmp_path):
    from dyn_prof._torch.crosscheck.reference import restricted_reference

    reference = restricted_reference("cpu", [], 1 << 20)
    for op, args in [
        ("aten.from_file.default", [str(tmp_path / "made"), True, 4]),
        ("aten.__class__.default", []),
        ("load_library.x.y", []),
        ("faulty.double.default", []),
        ("aten.zeros.default", [[1 << 40]]),
    ]:
        assert isinstance(reference.rerun(op, args, {}, (True, None)), str), op
    assert not (tmp_path / "made").exists()

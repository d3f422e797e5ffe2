"""`dyn-prof compare` on hand-made dumps, and on the tensor files that PyTorch writes."""

import csv
import json
import math
import subprocess
import sys

import pytest
from harness import TIMEOUT_S, ask, command

LAYER = "Module.fc.Linear.forward.0"

# Each case is saved as it is, and as the plain copy that it must equal, and once with a change.
SAVE = """
import json, pathlib, sys, torch
base = torch.arange(1, 25).reshape(4, 6)
names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
names += " uint16 uint32 uint64" * (torch.__version__ >= "2.6")
names += " float8_e4m3fn float8_e5m2 complex64 complex128"
cases = {name: base.to(getattr(torch, name)) for name in names.split()}
cases |= {
    "transposed": base.t(), "sliced": base[1:, ::2], "expanded": base[0].expand(3, 6),
    "scalar": base[2, 2], "parameter": torch.nn.Parameter(base.float()), "long": torch.ones(70000),
}
for run in ("saved", "copied", "changed"):
    files = pathlib.Path(sys.argv[1], run, "dump_tensor_data")
    files.mkdir(parents=True)
    data = {}
    for name, tensor in cases.items():
        if run != "saved":
            tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
        if run == "changed":
            tensor.view(-1)[-1:].view(torch.uint8).zero_()
        torch.save(tensor, files / f"{name}.pt")
        described = {"dtype": str(tensor.dtype), "shape": tensor.shape, "data_name": f"{name}.pt"}
        data[name] = {"output": [described]}
    (files.parent / "dump.json").write_text(json.dumps({"task": "tensor", "data": data}))
print(len(cases))
"""

# The command, with so many bytes more than it has at its start.
WITH_ROOM = """
import re, resource, sys
from dyn_prof.__main__ import main
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + int(sys.argv.pop(1)),) * 2)
sys.exit(main())
"""


def tensor(value):
    figures = dict.fromkeys(["Max", "Min", "Mean", "Norm"], value)
    return {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [1], **figures}


def write_run(root, weight, name=LAYER):
    """A dump in msprobe's manner, so with a bare NaN."""
    directory = root / "step3" / "rank1"
    directory.mkdir(parents=True)
    entry = {
        "input_args": [tensor(1.0)],
        "parameters": {"weight": tensor(weight)},
        "output": [tensor(weight)],
    }
    (directory / "dump.json").write_text(json.dumps({"task": "statistics", "data": {name: entry}}))
    frame = "File model.py, line 7, in forward, \n x = self.fc(x)"
    (directory / "stack.json").write_text(json.dumps({"0": [[name], [frame]]}))
    return root


def test_a_difference_is_a_bad_answer_with_its_place_and_stack(tmp_path):
    good, bad = write_run(tmp_path / "good", 2.0), write_run(tmp_path / "bad", 2.1)

    answer = ask("compare", good, bad, expect=1)
    done = command("compare", good, bad)

    first = answer["first_difference"]
    assert (first["entry"], first["step"], first["rank"], answer["differences"]) == (LAYER, 3, 1, 1)
    assert (first["kind"], first["value"]) == ("parameter", "parameters.weight")
    assert done.stdout.startswith(f"First difference: {LAYER}, step 3, rank 1\n  {first['reason']}")
    assert "  File model.py, line 7, in forward\n    x = self.fc(x)\n" in done.stdout
    for same in ([good, good], [good, bad, "--tolerance", "0.1", "--steps", "0,2-3"], [good]):
        answer = ask("compare", *same)
        assert (answer["first_difference"], answer["differences"]) == (None, 0)


def test_one_dump_is_searched_for_nan(tmp_path):
    first = ask("compare", write_run(tmp_path, math.nan), expect=1)["first_difference"]
    assert (first["entry"], first["reason"]) == (LAYER, "parameters.weight has NaN")


def test_a_name_stays_text_in_the_csv_and_on_the_terminal(tmp_path):
    name, table = '=1+1,"\x1b[2J', tmp_path / "values.csv"
    runs = write_run(tmp_path / "good", 2.0, name), write_run(tmp_path / "bad", 4.0, name)

    done = command("compare", *runs, "--csv", table)

    assert "\x1b" not in done.stdout + done.stderr
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [(it["entry"], it["value"], it["result"], it["error"], it["b_max"]) for it in rows] == [
        ("'" + name, "input.0", "pass", "0", "1"),
        ("'" + name, "parameters.weight", "fail", "0.5", "4"),
        ("'" + name, "output.0", "fail", "0.5", "4"),
    ]
    assert "--force" in ask("compare", *runs, "--csv", table, expect=2)["error"]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--mode", "tensors"], "use --mode statistics"),
        (["--mode", "checksums", "--tolerance", "1"], "leave out the tolerance"),
        (["--tolerance", "int8=1"], "float32"),
        (["--tolerance", "nan"], "such as 1e-3"),
        (["--rank-list", "0"], "has step 3, rank 1"),
    ],
)
def test_bad_input_names_the_remedy(tmp_path, flags, remedy):
    answer = ask("compare", write_run(tmp_path, 1.0), tmp_path, *flags, expect=2)
    assert remedy in answer["error"]
    assert answer["first_difference"] is None


@pytest.mark.slow
def test_a_dump_takes_little_memory_or_is_refused(tmp_path):
    entry = json.dumps({"input_args": [tensor(1.0)], "output": [tensor(1.0)]})
    entries = ",".join(f'"Module.{it}.Linear.forward.0": {entry}' for it in range(60_000))
    size = (tmp_path / "dump.json").write_text(f'{{"data": {{{entries}}}}}')

    def search(room):
        script = [sys.executable, "-c", WITH_ROOM, str(room), "compare", tmp_path]
        return subprocess.run(script, capture_output=True, text=True, timeout=TIMEOUT_S)

    assert search(4 * size).stdout.startswith("No NaN or Inf in 60000 entries")
    refused = search(size)
    assert (refused.returncode, "MiB of memory" in refused.stderr) == (2, True)


def test_the_files_of_torch_save_are_read_value_by_value(tmp_path):
    cases = int(subprocess.check_output([sys.executable, "-c", SAVE, tmp_path], timeout=TIMEOUT_S))

    same = ask("compare", tmp_path / "saved", tmp_path / "copied")
    changed = ask("compare", tmp_path / "saved", tmp_path / "changed", expect=1)

    assert (same["mode"], same["entries"], same["warnings"]) == ("tensors", cases, [])
    assert changed["differences"] == cases

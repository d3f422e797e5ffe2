"""The real `msprobe compare` reads our dumps. `make test-msprobe` installs it, and runs this."""

import csv
import math
import os
import subprocess

import dyn_prof
import pytest
import torch
from nets import Training

pytestmark = pytest.mark.msprobe


@pytest.mark.parametrize(
    "options",
    [
        {"level": "mix"},
        {"summary_mode": "md5"},
        {"tensors": True, "tensor_format": "pt"},
    ],
    ids=str,
)
def test_it_finds_a_planted_nan_and_passes_all_before_it(tmp_path, options):
    def dump(bias):
        training = Training()
        torch.nn.init.constant_(training.net.blocks[1].up.bias, bias)
        with dyn_prof.dump(tmp_path / "prof", **options) as recording:
            training.step()
        return recording.receipt["files"][0]

    arguments = ["compare", "-tp", dump(math.nan), "-gp", dump(0.0), "-o", tmp_path / "out"]
    done = subprocess.run([os.environ["MSPROBE"], *arguments], capture_output=True, text=True)

    results = list(tmp_path.glob("out/*.csv"))
    assert results, done.stdout + done.stderr
    with results[0].open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    first = next(index for index, row in enumerate(rows) if row["Result"] != "pass")
    assert first > 20
    assert rows[first]["NPU Name"].startswith(("Module.blocks.1.up.Linear", "Aten.addmm.2"))
    assert "nets.py" in "".join(row["NPU_Stack_Info"] for row in rows)

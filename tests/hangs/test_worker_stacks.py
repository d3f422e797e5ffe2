"""The stacks of data loaders' workers, as their rank reads them."""

import pytest
from harness import ask, wait_for

LOADS = """
import torch

class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        while index == 1:
            time.sleep(1000)
        return index

if __name__ == "__main__":
    assert dyn_prof.init(DIR)
    method = os.environ["METHOD"]
    for _ in torch.utils.data.DataLoader(Shards(), num_workers=2, multiprocessing_context=method):
        print("loaded")
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_that_is_stuck_is_told_from_one_that_is_idle(job, method):
    process = job.script(LOADS, env={"METHOD": method})
    wait_for(lambda: "loaded" in process.output)

    def settled():
        workers = ask("stacks", job.dir)["ranks"][0]["workers"]
        return [it["state"] for it in workers] == ["poll", "sleep"] and workers

    idle, stuck = ([frame["function"] for frame in it["frames"]] for it in wait_for(settled))
    assert stuck[0].endswith("__getitem__")
    assert idle[-1] == stuck[-1] == "_worker_loop"

"""An operator check finds no fault in CUDA's right kernels, and finds a wrong one."""

import faulty
import pytest
import torch
import torch.nn.functional as F
from torch import nn

pytestmark = pytest.mark.gpu


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.MaxPool2d(3, 2))
        self.recurrent = nn.LSTM(64, 64, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)

    def forward(self, images):
        return self.attention(self.recurrent(self.image(images).flatten(2).mT)[0])


@pytest.fixture(params=["highest", "high"])
def _precision(request):
    torch.set_float32_matmul_precision(request.param)
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.usefixtures("_precision")
@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
def test_training_and_inference_pass(check, dtype):
    net, images = Net().cuda(), torch.randn(8, 3, 32, 32, device="cuda")
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)

    def work():
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            for _ in range(2):
                net(images).float().sin().mean().backward()
                optimizer.step()
            with torch.inference_mode():
                net.eval()(images)

    receipt = check(work)
    assert (receipt["mismatches"], receipt["checked"] > 100) == ([], True)


def test_results_that_torch_leaves_open_pass(check):
    scores = torch.randn(512, 64, device="cuda").relu()
    labels = torch.randint(4, (2, 8, 8), device="cuda")

    def work():
        scores.topk(40)
        scores.bfloat16().topk(8)
        scores.long().topk(8, dim=0)
        scores[:, :16].sort()
        scores.scatter(0, torch.randint(8, scores.shape, device="cuda"), scores)
        F.cross_entropy(torch.randn(2, 4, 8, 8, device="cuda"), labels, reduction="none")
        scores[:4].unique(dim=0)
        torch._native_batch_norm_legit(scores, None, None, scores[0], scores[1], False, 0.1, 1e-5)
        F.relu6(torch.full_like(scores, torch.nan).requires_grad_()).sum().backward()

    assert check(work)["mismatches"] == []


@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
def test_a_fused_update_that_is_lost_is_found(check):
    weight = torch.randn(4096, device="cuda").mul(0.05).requires_grad_()
    weight.grad = torch.randn_like(weight)
    optimizer = torch.optim.AdamW([weight], lr=1e-5, fused=True)
    assert check(optimizer.step)["mismatches"] == []

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_fused_adamw_", lambda *_, **__: None, "CUDA")
        [mismatch] = check(optimizer.step)["mismatches"]
    assert (mismatch["op"], mismatch["output"]) == ("aten._fused_adamw_.default", 0)


def test_a_wrong_kernel_is_found(check):
    receipt = check(lambda: faulty.double(torch.randn(64, 64, device="cuda")))
    assert [it["op"] for it in receipt["mismatches"]] == ["faulty.double.default"]

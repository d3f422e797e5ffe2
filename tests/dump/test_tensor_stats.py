"""`dyn_prof.tensor_stats`, which looks at a tensor just as a dump does."""

import math
import subprocess
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
from dyn_prof import _native, tensor_stats
from dyn_prof._torch import tensors
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

COUNTS = ["count", "nan_count", "inf_count", "pos_inf_count", "neg_inf_count", "zero_count"]
FIGURES = ["min", "max", "mean", "abs_mean", "norm"]
REAL = ["float64", "float32", "float16", "bfloat16", "int8", "int16", "int32", "int64", "bool"]
REAL += ["uint8", "uint16", "uint32", "uint64"]
FLOAT8 = [name for name in dir(torch) if name.startswith("float8_")]
VALUES = torch.tensor([[1.0, -2.0, 0.0], [4.0, 0.0, 6.0]])


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(1))


def quietly(make):
    """torch warns that many kinds of tensor are experimental."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return make()


def check(stats, values):
    """Compares `stats` with plain Python's, of a dense tensor."""
    values = [abs(it) if isinstance(it, complex) else float(it) for it in values.flatten().tolist()]
    finite = [it for it in values if math.isfinite(it)]
    infs = [values.count(math.inf), values.count(-math.inf)]
    counts = [len(values), sum(map(math.isnan, values)), sum(infs), *infs, values.count(0)]
    assert [stats[key] for key in COUNTS] == counts
    if not finite:
        assert [stats[key] for key in FIGURES] == [None] * 5
        return
    mean, abs_mean = (math.fsum(f(it) / len(finite) for it in finite) for f in (float, abs))
    norm = min(math.hypot(*finite), sys.float_info.max)
    expected = {"min": min(finite), "max": max(finite), "abs_mean": abs_mean, "norm": norm}
    assert {key: stats[key] for key in expected} == pytest.approx(expected, rel=1e-6, abs=0)
    assert abs(stats["mean"] - mean) <= 1e-6 * abs_mean


def dense_tensors():
    odd = torch.tensor([math.nan, math.inf, -math.inf, -math.inf, 0.0, -0.0, 2.5])
    cube = noise(6, 10, 14)
    yield from ((noise(301).abs() * 40).to(getattr(torch, name)) for name in REAL)
    yield from (torch.arange(256, dtype=torch.uint8).view(getattr(torch, it)) for it in FLOAT8)
    yield from (torch.cat([noise(200), odd]).to(it) for it in (torch.float16, torch.float64))
    yield from (cube.permute(2, 0, 1), cube[1:, ::3, 2:9], cube[:, :1].expand(6, 5, 14))
    yield from (torch.tensor(-3.5), torch.empty(3, 0), odd[:4], torch.zeros(70))
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        limits = torch.finfo(dtype)
        yield from (torch.full((99,), it, dtype=dtype) for it in (limits.max, limits.tiny))
    yield from (noise(50, dtype=torch.complex64), noise(50, dtype=torch.complex128).conj())
    yield torch.tensor([3e38 + 3e38j, complex(math.inf, 1), complex(0, math.nan)])
    yield noise(50, dtype=torch.complex64).conj().imag


class Subclass(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        pytest.fail(f"the subclass saw {func}")


class Opaque(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        pytest.fail(f"the subclass saw {func}")


class Wrapper(Opaque):
    def __tensor_flatten__(self):
        return ["inner"], None


@pytest.fixture
def on_device(monkeypatch):
    """Sends a tensor on the host down the path of a device's, in chunks of 100."""
    monkeypatch.setattr(tensors, "_is_on_host", lambda _: False)
    monkeypatch.setattr(tensors, "_CHUNK", 100)
    return lambda tensor: tensor.as_subclass(Subclass)


def test_the_result_is_a_plain_dict():
    assert tensor_stats(torch.nn.Parameter(torch.tensor([[3.0, -4.0, 0.0, math.inf]]))) == {
        "dtype": "torch.float32",
        "shape": [1, 4],
        **dict(zip(COUNTS, [4, 0, 1, 1, 0, 1], strict=True)),
        **dict(zip(FIGURES, [-4.0, 3.0, -1 / 3, 7 / 3, 5.0], strict=True)),
        "note": None,
    }


def test_anything_else_is_refused_without_importing_torch():
    with pytest.raises(TypeError, match=r"torch\.Tensor, not list"):
        tensor_stats([1.0])
    code = """if True:
        import sys, dyn_prof
        try:
            dyn_prof.tensor_stats(1.0)
        except TypeError:
            print("torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_dense_tensors_of_every_type_and_layout():
    for tensor in dense_tensors():
        stats = tensor_stats(tensor)
        assert (stats["dtype"], stats["shape"]) == (str(tensor.dtype), list(tensor.shape))
        assert stats["note"] is None, stats
        check(stats, tensor)


@pytest.mark.parametrize("name", FLOAT8)
def test_every_float8_value(name):
    for value in torch.arange(256, dtype=torch.uint8).view(getattr(torch, name)):
        check(tensor_stats(value), value)


def test_a_large_tensor_is_the_same_on_any_number_of_threads():
    tensor, before, results = noise(1 << 12).repeat(600), torch.get_num_threads(), []
    for threads in (1, 2, before):
        torch.set_num_threads(threads)
        results.append(tensor_stats(tensor))
    assert results[0] == results[1]
    assert results[0]["norm"] == pytest.approx(tensor.double().norm().item(), rel=1e-6)


def test_the_reducer_for_devices_agrees_with_the_kernel(on_device):
    dense = list(dense_tensors())
    batch = _native.measure_tensors([on_device(it) for it in dense] + [VALUES])
    for tensor, stats in zip([*dense, VALUES], batch, strict=True):
        check(stats, tensor)
        theirs, ours = ([it[key] or 0 for key in FIGURES] for it in (tensor_stats(tensor), stats))
        assert ours == pytest.approx(theirs, rel=1e-5, abs=1e-6)


def test_the_reducer_never_asks_a_device_for_a_value():
    # A meta tensor has none to give.
    pending = tensors.reduce(torch.empty(3, 5, tensors._CHUNK // 2, device="meta").transpose(0, 2))
    assert len(pending.rows) == 9


def freed(size):
    tensor = noise(8)[2:]
    tensor.untyped_storage().resize_(size)
    return tensor


def fake():
    from torch._subclasses import FakeTensorMode

    return FakeTensorMode().from_tensor(VALUES)


def nested(layout):
    return torch.nested.nested_tensor([VALUES[:1], VALUES[1:]], layout=layout)


def quantized():
    if not hasattr(torch, "quantize_per_tensor"):
        pytest.skip("this torch has no quantized tensors")
    return torch.quantize_per_tensor(VALUES, 0.5, 3, torch.qint8)


STORED = VALUES[VALUES != 0]
UNUSUAL = {
    "coo": (VALUES.to_sparse, "sparse: the stored values", STORED),
    "csr": (VALUES.to_sparse_csr, "sparse: the stored values", STORED),
    "nested": (lambda: nested(torch.strided), "nested: the stored values", VALUES),
    "jagged": (lambda: nested(torch.jagged), "nested: the stored values", VALUES),
    "quantized": (quantized, "quantized: the values that it stands for", VALUES),
    "mkldnn": (VALUES.to_mkldnn, None, VALUES),
    "complex32": (lambda: VALUES.to(torch.complex32), None, VALUES.abs()),
    "negated": (lambda: torch._neg_view(VALUES), None, -VALUES),
    "zero": (lambda: torch._efficientzerotensor((2, 3)), None, VALUES * 0),
    "subclass": (lambda: VALUES.as_subclass(Subclass), None, VALUES),
    "wrapper": (lambda: Wrapper(VALUES), "Wrapper: its inner tensor inner", VALUES),
    "opaque": (lambda: Opaque(VALUES), "Opaque: only this subclass knows its values", None),
    "meta": (lambda: VALUES.to("meta"), "meta", None),
    "fake": (fake, "fake", None),
    "functional": (lambda: torch._to_functional_tensor(VALUES), "functionalized", None),
    "lazy": (torch.nn.UninitializedParameter, "uninitialized", None),
    "freed": (lambda: freed(0), "its storage has been freed", None),
    "shrunk": (lambda: freed(28), "its storage has been freed", None),
    "bits": (lambda: VALUES.view(torch.bits16), "its memory cannot be read", None),
}


@pytest.mark.parametrize(("make", "note", "values"), UNUSUAL.values(), ids=UNUSUAL)
def test_unusual_tensors_are_described(make, note, values):
    stats = tensor_stats(quietly(make))
    assert stats["note"] == note
    assert stats["dtype"].startswith("torch.")
    if values is None:
        assert {stats[key] for key in COUNTS + FIGURES} == {None}
    else:
        check(stats, values)


def test_tensors_inside_transforms_and_tracers():
    seen = []

    def look(tensor):
        seen.append(tensor_stats(tensor))
        return tensor.sum()

    assert torch.vmap(torch.func.grad(look))(VALUES).equal(torch.ones(2, 3))
    assert (seen[0]["shape"], seen[0]["note"]) == ([3], "vmap: the whole batch")
    torch.func.grad(look)(VALUES)
    graph, _ = quietly(lambda: torch.jit._get_trace_graph(look, VALUES))
    assert "aten::detach" not in str(graph)
    assert len(seen) == 3
    for stats in seen:
        check(stats, VALUES)


@pytest.mark.skipif(not dist.is_available(), reason="this torch is not distributed")
def test_distributed_tensors_are_read_without_communication():
    from torch.distributed._functional_collectives import AsyncCollectiveTensor
    from torch.distributed._tensor import DTensor, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        sharded = DTensor.from_local(VALUES, init_device_mesh("cpu", (2,)), [Shard(0)])
        stats, found = tensor_stats(sharded), tensors.find(sharded)
    finally:
        dist.destroy_process_group()
    assert (stats["shape"], stats["note"]) == ([2, 3], "local shard")
    assert (found.device_mesh, found.placements) == ("[0, 1]", '[{"Shard": {"dim": 0}}]')
    check(stats, VALUES)

    arriving = AsyncCollectiveTensor(VALUES)
    assert tensor_stats(arriving)["note"] == "a collective may still be writing it"
    assert not arriving.completed
    arriving.trigger_wait()
    check(tensor_stats(arriving), VALUES)


def test_the_job_cannot_tell_that_it_was_looked_at(on_device):
    calls = []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls.append(func)
            return func(*args, **(kwargs or {}))

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append(func)
            return func(*args, **(kwargs or {}))

    leaf = VALUES.clone().requires_grad_()
    looked_at = [leaf, on_device(leaf), torch._neg_view(-leaf)]
    random_state = torch.get_rng_state()
    saving = torch.autograd.graph.saved_tensors_hooks(calls.append, calls.append)
    with torch.autocast("cpu"), saving, Operators(), Functions():
        results = [tensor_stats(it) for it in looked_at]
        assert calls == []
        product = VALUES @ VALUES.T
    assert torch.ops.aten.mm.default in calls
    assert product.dtype == torch.bfloat16
    assert torch.is_grad_enabled()
    assert torch.get_rng_state().equal(random_state)
    assert leaf._version == 0
    assert leaf.equal(VALUES)
    for stats in results:
        check(stats, VALUES)


def test_looking_works_inside_the_handler_of_an_operator(on_device):
    looked_at = [torch._neg_view(-VALUES), on_device(VALUES), VALUES.to_sparse()]
    seen = []

    class Looking(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.extend(map(tensor_stats, looked_at))
            return func(*args, **(kwargs or {}))

    with Looking():
        VALUES.neg()
    with torch.inference_mode(), Looking():
        VALUES.neg()
    for stats, values in zip(seen, [VALUES, VALUES, STORED] * 2, strict=True):
        check(stats, values)


def test_an_interrupt_is_not_swallowed():
    class Interrupted(Opaque):
        def __tensor_flatten__(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tensor_stats(Interrupted(VALUES))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
def test_a_device_reduces_on_any_stream_without_waiting():
    for tensor in dense_tensors():
        check(tensor_stats(tensor.cuda()), tensor)

    size = 3 * tensors._CHUNK
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**9)
            pending = tensors.reduce(torch.ones(size, device="cuda"))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    [rows] = tensors.fetch([pending])
    assert sum(row[-1] for row in rows) == size

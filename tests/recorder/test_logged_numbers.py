"""`dyn_prof.log`."""

import re

from histories import findings_of, numbers_in, unseen_in


def warned_of(output):
    return re.findall(r'the number "(.*)" is not recorded', output)


def test_numbers_belong_to_their_step_and_a_nan_is_found(job):
    code = """
        import numpy, torch, weakref

        dyn_prof.log(early=1)
        dyn_prof.init(DIR)
        dyn_prof.set_state({"cur_step": 10})
        weight = torch.ones(1, requires_grad=True)
        for step in range(10, 14):
            loss = weight * (step if step < 12 else torch.nan)
            dyn_prof.log({"train/loss": loss}, tokens=step, half=numpy.float16(0.5), absent=None)
            alive = weakref.ref(loss)
            del loss
            assert alive() is None
            dyn_prof.step()
        dyn_prof.log(last=torch.tensor([[2.5]], dtype=torch.bfloat16), array=numpy.array([7]))
    """
    assert job.run(code) == ""
    numbers = numbers_in(job)
    assert numbers.pop("train/loss")[:2] == [(10, 10), (11, 11)]
    assert numbers == {
        "tokens": [(step, step) for step in range(10, 14)],
        "half": [(step, 0.5) for step in range(10, 14)],
        "last": [(14, 2.5)],
        "array": [(14, 7)],
    }
    [finding] = findings_of(job, "nan")
    assert (finding["first_step"], finding["last_step"]) == (12, 13)


def test_what_is_no_number_gets_one_warning_and_the_rest_is_kept(job):
    code = """
        import numpy, torch

        class Waits:
            def __float__(self):
                os._exit(3)

        dyn_prof.init(DIR)
        bad = {
            "text": "1.5", "many": torch.ones(2), "array": numpy.ones(2), "huge": 10**400,
            "complex": torch.tensor(1j), "unknown": Waits(), "n" * 101: 1,
            "meta": torch.ones((), device="meta"),
        }
        for step in range(2):
            dyn_prof.log(bad, good=step)
            dyn_prof.log("loss", 0.5)
            dyn_prof.step()
        dyn_prof.log({index: index for index in range(64)})
    """
    names = ["text", "many", "array", "huge", "complex", "unknown", "n" * 100, "meta", "", "63"]
    assert warned_of(job.run(code)) == names
    kept = {str(index): [(2, index)] for index in range(63)}
    assert numbers_in(job) == {"good": [(0, 0), (1, 1)]} | kept
    assert "only the first 64 names" in unseen_in(job)


def test_no_tracer_mode_or_collective_notices(job):
    code = """
        import torch
        from group import leave
        from torch._subclasses import FakeTensorMode
        from torch.distributed._tensor import DTensor, Partial, Replicate, init_device_mesh
        from torch.fx.experimental.proxy_tensor import make_fx

        def double(x):
            dyn_prof.log(traced=x)
            return x * 2

        dyn_prof.init(DIR)
        x = torch.ones(())
        assert torch.compile(double, backend="eager", fullgraph=True)(x) == 2
        assert len(make_fx(double, tracing_mode="fake")(x).graph.nodes) == 3
        torch.vmap(double)(torch.ones(2))
        with FakeTensorMode():
            dyn_prof.log(real=x, fake=torch.ones(()))

        # An older torch has no operators looked at once it has compiled something.
        torch._dynamo.reset()
        with dyn_prof.dump(level="L1") as recording:
            dyn_prof.log(dumped=(x + 1).as_subclass(type("Subclass", (torch.Tensor,), {})))
        assert recording.receipt["outcome"] == "done"

        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        mesh = init_device_mesh("cpu", (1,))
        whole, part = (DTensor.from_local(x, mesh, [it]) for it in (Replicate(), Partial()))
        dyn_prof.log(whole=whole, part=part)
        leave()
    """
    assert warned_of(job.run(code)) == ["traced", "fake", "part"]
    assert numbers_in(job) == {"real": [(0, 1)], "dumped": [(0, 2)], "whole": [(0, 1)]}


def test_a_devices_number_is_read_later_as_it_was_in_its_step(job):
    code = """
        import torch, weakref
        from fake_device import state, to_device
        from inside import step_until
        from dyn_prof._recorder import numbers

        dyn_prof.init(DIR)
        state.is_busy = True
        loss = to_device(torch.zeros(1, dtype=torch.float16))
        with torch.inference_mode():
            dyn_prof.log(count=to_device(torch.tensor(1 << 40)))
        for step in range(3):
            dyn_prof.log(loss=loss)
            loss += 1
            dyn_prof.step()

        state.is_capturing = True
        dyn_prof.log(in_graph=loss)
        dyn_prof._recorder.report()
        state.is_capturing = state.is_busy = False
        step_until(lambda: not numbers._waiting)

        state.is_busy = True
        for _ in range(1100):
            dyn_prof.log(late=loss)
        assert len(numbers._waiting) == 1024
        alive = weakref.ref(loss.untyped_storage())
        del loss
        assert alive() is None
    """
    assert warned_of(job.run(code)) == ["in_graph"]
    assert numbers_in(job) == {"count": [(0, 1 << 40)], "loss": [(0, 0), (1, 1), (2, 2)]}
    unseen = unseen_in(job)
    for text in ("while a graph was captured", "too far behind", "yet to compute"):
        assert text in unseen


def test_a_jax_array_is_read_once_it_is_ready(job):
    code = """
        import jax, jax.numpy as jnp

        @jax.jit
        def slow(x):
            dyn_prof.log(traced=x)
            return jax.lax.fori_loop(0, 100, lambda _, it: it @ it, jnp.eye(500) * x)[0, 0]

        one = jnp.ones(())
        item = type(one).item
        type(one).item = lambda array: item(array) if array.is_ready() else os._exit(3)
        dyn_prof.init(DIR)
        loss = slow(one)
        with jax.transfer_guard("disallow_explicit"):
            dyn_prof.log(loss=loss)
            dyn_prof.step()
            loss.block_until_ready()
            dyn_prof.log(one=one)
    """
    assert warned_of(job.run(code)) == ["traced"]
    assert numbers_in(job) == {"loss": [(0, 1)], "one": [(1, 1)]}


def test_nothing_is_looked_at_while_the_recorder_is_off(job):
    code = """
        dyn_prof.init(DIR)
        dyn_prof.log(text="1.5")
    """
    assert job.run(code, env={"DYN_PROF_RECORDER": "off"}) == ""

"""The ways that people train. To add one to the harm matrix, add a line to `WAYS`."""

import contextlib
import functools

import dyn_prof
import torch
from device import DEVICE
from tasks import UPDATE
from torch import nn
from torch.autograd import forward_ad
from torch.nn.functional import mse_loss
from torch.utils.checkpoint import checkpoint

MODEL = frozenset({"gelu", "gelu_backward", "GELU.forward", "GELU.backward"})


def new_net():
    block = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(0.2), nn.Linear(16, 8))
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), block)


class Plain:
    """Only the ways that have no optimizer call `dyn_prof.step()`."""

    ranks = 1
    trains = True
    hides = frozenset()
    """What a task may leave unseen, if it says so."""
    around_loop = contextlib.nullcontext

    def __init__(self):
        self.net = new_net().to(DEVICE)
        self.model = self.wrap(self.net)
        self.optimizers = self.new_optimizers() if self.trains else []

    def wrap(self, net):
        return net

    def new_optimizers(self):
        return [torch.optim.Adam(self.net.parameters(), lr=0.01)]

    def loss(self, batch):
        return mse_loss(self.model(batch), batch)

    def backward(self, batch):
        self.net.zero_grad()
        loss = self.loss(batch)
        loss.backward()
        return loss

    def update(self):
        self.optimizers[0].step()

    def step(self, batch):
        """Returns a result of the step."""
        loss = self.backward(batch)
        self.update()
        return loss

    def state(self):
        """All the tensors that last from step to step."""
        moments = [it for each in self.optimizers for it in each.state.values()]
        return [*self.net.parameters(), *(it for each in moments for it in each.values())]


class Scaled(Plain):
    def __init__(self):
        super().__init__()
        self.scaler = torch.amp.GradScaler(DEVICE, init_scale=8, growth_interval=2)

    def step(self, batch):
        self.net.zero_grad()
        with torch.autocast(DEVICE):
            loss = self.loss(batch)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizers[0])
        self.scaler.update()
        return loss

    def state(self):
        return [*super().state(), self.scaler._scale, self.scaler._growth_tracker]


class Accumulating(Plain):
    def backward(self, batch):
        self.net.zero_grad()
        for part in batch.chunk(2):
            loss = self.loss(part)
            loss.backward()
        nn.utils.clip_grad_norm_(self.net.parameters(), 0.5)
        return loss


class Checkpointing(Plain):
    is_reentrant = False

    def wrap(self, net):
        net[2].forward = functools.partial(
            checkpoint, net[2].forward, use_reentrant=self.is_reentrant
        )
        return net


class ReentrantCheckpointing(Checkpointing):
    is_reentrant = True


class CompiledModel(Plain):
    hides = MODEL

    def wrap(self, net):
        return torch.compile(net, backend="aot_eager")


class CompiledOptimizer(Plain):
    hides = frozenset({UPDATE})

    def __init__(self):
        super().__init__()
        self.update = torch.compile(self.update, backend="eager")


class CompiledStep(Plain):
    hides = MODEL | {UPDATE, "2.0.weight"}

    def __init__(self):
        super().__init__()
        self.step = torch.compile(self.step, backend="eager")


class CompiledToGraphs(Plain):
    hides = MODEL

    def wrap(self, net):
        return torch.compile(net, mode="reduce-overhead")

    def step(self, batch):
        # The next replay overwrites what a graph has returned.
        return super().step(batch).clone()


class OnSideStream(Plain):
    def __init__(self):
        super().__init__()
        self.stream = torch.cuda.Stream()

    def step(self, batch):
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            loss = super().step(batch)
        torch.cuda.current_stream().wait_stream(self.stream)
        return loss


class UpdatingInHooks(Plain):
    def new_optimizers(self):
        optimizers = {it: torch.optim.Adam([it], lr=0.01) for it in self.net.parameters()}

        def update(weight):
            optimizers[weight].step()
            optimizers[weight].zero_grad()

        for weight in optimizers:
            weight.register_post_accumulate_grad_hook(update)
        return list(optimizers.values())

    def update(self):
        pass


class WithClosure(Plain):
    def step(self, batch):
        return self.optimizers[0].step(lambda: self.backward(batch))


class Inferring(Plain):
    trains = False

    def step(self, batch):
        with torch.inference_mode():
            result = self.model(batch)
            dyn_prof.step()
        return result


class InferringAllAlong(Plain):
    trains = False
    around_loop = torch.inference_mode

    def step(self, batch):
        result = self.model(batch)
        dyn_prof.step()
        return result


class PerSampleGradients(Plain):
    def backward(self, batch):
        def loss(weights, sample):
            return mse_loss(torch.func.functional_call(self.net, weights, sample), sample)

        weights = {name: it.detach() for name, it in self.net.named_parameters()}
        per_sample = torch.vmap(torch.func.grad_and_value(loss), (None, 0), randomness="different")
        gradients, losses = per_sample(weights, batch)
        for name, weight in self.net.named_parameters():
            weight.grad = gradients[name].mean(0)
        return losses


class ForwardAD(Plain):
    hides = frozenset({"gelu"})

    def loss(self, batch):
        with forward_ad.dual_level():
            output = self.model(forward_ad.make_dual(batch, torch.ones_like(batch)))
            value, tangent = forward_ad.unpack_dual(output)
        return mse_loss(value, batch) + tangent.detach().mul(value).mean()


class DataParallel(Plain):
    ranks = 2

    def wrap(self, net):
        return nn.parallel.DistributedDataParallel(net)


class FullySharded(Plain):
    ranks = 2

    def wrap(self, net):
        from torch.distributed._composable.fsdp import fully_shard

        mesh = torch.distributed.device_mesh.init_device_mesh(DEVICE, (self.ranks,))
        fully_shard(net[2], mesh=mesh)
        return fully_shard(net, mesh=mesh)


class TensorParallel(Plain):
    ranks = 2

    def wrap(self, net):
        from torch.distributed.tensor import parallel

        mesh = torch.distributed.device_mesh.init_device_mesh(DEVICE, (self.ranks,))
        plan = {"0": parallel.ColwiseParallel(), "3": parallel.RowwiseParallel()}
        parallel.parallelize_module(net[2], mesh, plan)
        return net

    def new_optimizers(self):
        # On a GPU one kernel updates a whole group, and takes no mix of plain tensors and shards.
        groups = [{"params": it.parameters()} for it in (self.net[:2], self.net[2])]
        return [torch.optim.Adam(groups, lr=0.01)]


WAYS = {
    "plain": Plain,
    "autocast": Scaled,
    "accumulation": Accumulating,
    "checkpoint": Checkpointing,
    "checkpoint_reentrant": ReentrantCheckpointing,
    "compiled_model": CompiledModel,
    "compiled_optimizer": CompiledOptimizer,
    "compiled_step": CompiledStep,
    "optimizer_in_hooks": UpdatingInHooks,
    "closure": WithClosure,
    "inference_step": Inferring,
    "inference_loop": InferringAllAlong,
    "vmap": PerSampleGradients,
    "forward_ad": ForwardAD,
    "ddp": DataParallel,
    "fsdp2": FullySharded,
    "tensor_parallel": TensorParallel,
}
# With those that need a GPU.
ALL_WAYS = WAYS | {"compiled_to_graphs": CompiledToGraphs, "side_stream": OnSideStream}

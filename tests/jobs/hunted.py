"""Ways to train and ways to make a NaN. Each hunt must end with the state from before its step."""

import copy
import math
import sys

import dyn_prof
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)
        self.act = nn.Tanh()
        self.last = nn.Linear(4, 2)
        self.fault = None
        self.register_parameter("gain", nn.Parameter(torch.ones(2)))

    def forward(self, x):
        x = self.act(self.norm(self.first(x * (math.nan if self.fault == "data" else 1))))
        if self.fault == "forward":
            x = x * math.nan
        if self.fault == "backward":
            x = x + (x * 0).sqrt()
        gain = self.gain + (self.gain * 0).sqrt() if self.fault == "parameter" else self.gain
        return self.last(x) * gain


class Descent(torch.optim.Optimizer):
    """Unlike torch's own, it can be compiled into one graph."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            if parameter.grad is not None:
                parameter.mul_(0.99).sub_(parameter.grad, alpha=0.01)


class Careless(Descent):
    """It uses its gradients before it calls its closure, and takes for granted that it has them."""

    @torch.no_grad()
    def step(self, closure=lambda: None):
        for parameter in self.param_groups[0]["params"]:
            parameter.mul_(0.99).sub_(parameter.grad, alpha=0.01)
            self.state[parameter]["last"] = parameter.grad.clone()
        with torch.enable_grad():
            closure()


# Each takes the parameters and what computes the loss. It returns its optimizers, and a step.


def plain(parameters, loss, make=torch.optim.AdamW, wrap=lambda step: step, **options):
    optimizer = make(parameters, **options)
    update = wrap(lambda: optimizer.step())

    def step():
        optimizer.zero_grad()
        loss().backward()
        update()
        assert all(it.grad is not None for it in parameters)

    return [optimizer], step


def with_closure(parameters, loss, make=torch.optim.AdamW, wrap=lambda step: step, **options):
    optimizer = make(parameters, **options)
    update = wrap(optimizer.step)

    def closure():
        optimizer.zero_grad()
        (value := loss()).backward()
        return value.detach()

    # Once each way, since it may have to be replaced.
    calls = [lambda: update(closure), lambda: update(closure=closure)]
    return [optimizer], lambda: calls.reverse() or calls[0]()


def with_lasting_closure(parameters, loss):
    optimizer, frames = torch.optim.AdamW(parameters), []

    def closure():
        frames.append(sys._getframe())
        optimizer.zero_grad()
        loss().backward()

    return [optimizer], lambda: optimizer.step(closure)


def in_two_passes(parameters, loss):
    optimizer = Careless(parameters)

    def closure():
        optimizer.zero_grad()
        loss().backward()

    return [optimizer], lambda: closure() or optimizer.step(closure)


def scaled(parameters, loss, **options):
    optimizer = torch.optim.AdamW(parameters, **options)
    scaler = torch.amp.GradScaler("cpu", init_scale=4)

    def step():
        optimizer.zero_grad()
        scaler.scale(loss()).backward()
        scaler.step(optimizer)
        scaler.update()

    return [optimizer], step


def in_hooks(parameters, loss):
    optimizers = {it: torch.optim.AdamW([it]) for it in parameters}
    for it in parameters:
        it.register_post_accumulate_grad_hook(
            lambda own: optimizers[own].step() or optimizers[own].zero_grad()
        )
    return list(optimizers.values()), lambda: loss().backward()


def compiled(**options):
    torch._dynamo.reset()
    return lambda step: torch.compile(step, backend="eager", **options)


WAYS = {
    "plain": plain,
    "momentum": lambda *it: plain(*it, torch.optim.SGD, momentum=0.9, weight_decay=1, foreach=True),
    "fused": lambda *it: plain(*it, fused=True),
    "closure": with_closure,
    "lbfgs": lambda *it: with_closure(*it, torch.optim.LBFGS, lr=0.01, max_iter=3),
    "lasting closure": with_lasting_closure,
    "careless": lambda *it: plain(*it, Careless),
    "two passes": in_two_passes,
    "scaler": scaled,
    "fused scaler": lambda *it: scaled(*it, fused=True),
    "hooks": in_hooks,
    "compiled": lambda *it: plain(*it, torch.optim.SGD, compiled(), momentum=0.9),
    "compiled closure": lambda *it: with_closure(*it, torch.optim.SGD, compiled(), momentum=0.9),
    "fullgraph": lambda *it: plain(*it, Descent, compiled(fullgraph=True)),
}


def state_of(net, optimizers):
    def local(value):
        return value.to_local() if hasattr(value, "to_local") else value

    state = [net.state_dict(), [it.state_dict()["state"] for it in optimizers]]
    leaves = torch.utils._pytree.tree_leaves(state)
    return copy.deepcopy([local(it) for it in leaves if it is not None])


def hunt(way, fault, wrap=lambda net: net, **watchpoint):
    """Trains until it is ended. The fault, if any, is in the third step's last forward pass."""
    torch.manual_seed(0)
    net, faults = Net(), []
    model = wrap(net)

    @torch.compiler.disable  # A compiled closure would take in the model, which is then unseen.
    def loss():
        net.fault = faults.pop() if faults else None
        value = model(torch.randn(8, 4)).square().mean()
        return value * math.nan if net.fault == "loss" else value

    optimizers, step = WAYS[way](list(net.parameters()), loss)
    for _ in range(2):
        step()
        dyn_prof.step()
    before = state_of(net, optimizers)
    dyn_prof.watch("tensor_overflow", **{"on_hit": "terminate"} | watchpoint)
    faults += [fault, None, None] if way == "lbfgs" else [fault]
    try:
        for _ in range(20):
            step()
            dyn_prof.step()
    except SystemExit:
        dyn_prof.unwatch()
        torch.testing.assert_close(state_of(net, optimizers), before, rtol=0, atol=0)
    else:
        raise AssertionError("it was not ended")

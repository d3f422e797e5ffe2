"""Each way in which a job turns its model into a graph."""

import re

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx


class Traced(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True), nn.LayerNorm(3))

    def forward(self, x):
        return self.body(x) + x


def _compile(model, x):
    graphs = []
    torch._dynamo.reset()
    torch.compile(model, backend=lambda it, _: graphs.append(it.code) or it, fullgraph=True)(x)
    if hasattr(torch.compiler, "_compile_session_context"):
        return graphs
    # An older Dynamo must see the hooks, and then takes the graph's inputs in another order.
    return [[line for line in it.splitlines() if "L_" not in line] for it in graphs]


def _export(model, x, strict):
    program = torch.export.export(model, (x,), strict=strict)
    places = [node.meta.get("nn_module_stack", {}).values() for node in program.graph.nodes]
    return program.graph_module.code, [[path for path, _ in it] for it in places]


def _with_backward(model):
    return lambda x: torch.autograd.grad(model(x).sum(), list(model.parameters()))


TRACERS = {
    "strict export": lambda model, x: _export(model, x, strict=True),
    "export": lambda model, x: _export(model, x, strict=False),
    "compile": _compile,
    "make_fx": lambda model, x: make_fx(_with_backward(model))(x).code,
    "make_fx before dispatch": lambda model, x: make_fx(model, pre_dispatch=True)(x).code,
    "symbolic make_fx": lambda model, x: (
        make_fx(model, tracing_mode="symbolic", _allow_non_fake_inputs=True)(x).code
    ),
    "symbolic_trace": lambda model, _: torch.fx.symbolic_trace(model).code,
    "jit.trace": lambda model, x: torch.jit.trace(model, (x,)).inlined_graph,
    "jit.script": lambda model, _: torch.jit.script(model).inlined_graph,
}
# The newest torch has no TorchScript.
TRACERS = {
    name: it for name, it in TRACERS.items() if name[:4] != "jit." or hasattr(torch.jit, name[4:])
}


def graph_by(tracer):
    """As text, without the numbers that TorchScript gives each class."""
    graph = TRACERS[tracer](Traced(), torch.ones(2, 3))
    return re.sub(r"___torch_mangle_\d+\.", "", str(graph))

"""What the job is using, found without importing or starting any framework."""

import sys
from typing import Any


def is_compiling() -> bool:
    """Whether Dynamo is tracing this call. A native one would break its graph."""
    compiler = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling()  # type: ignore[union-attr]


def process_group() -> Any:
    # Not `torch.distributed`, which is in `sys.modules` long before it has its functions.
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    return c10d if hasattr(c10d, "get_world_size") and c10d.is_initialized() else None


def framework_in_use() -> str:
    if sys.modules.get("torch_npu"):
        return "torch_npu"
    torch = sys.modules.get("torch")
    # Torch often only loads a JAX job's data. Making a torch optimizer imports Dynamo.
    torch_trains = torch and ("torch._dynamo" in sys.modules or torch.cuda.is_initialized())
    if jax_is_running() and not torch_trains:
        return "jax"
    return "torch" if torch else "native"


def jax_is_running() -> bool:
    """Libraries import JAX without using it, and to profile it would be to start it."""
    bridge: Any = sys.modules.get("jax._src.xla_bridge")
    return hasattr(bridge, "backends_are_initialized") and bridge.backends_are_initialized()

"""A rank's own part of a sharded parameter, even while the module holds a gathered copy."""

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from dyn_prof._torch.hooks.names import join, unwrapped, walk
from dyn_prof._torch.tensors import zero3_shard


class Shards:
    """Knows the parameters that FSDP2 had when it was made. It keeps none of them alive."""

    def __init__(self) -> None:
        self._fsdp = {place: weakref.ref(it) for place, it in _fsdp_parameters()}

    def of(self, module: nn.Module, parameters: dict[str, Tensor]) -> dict[str, Tensor]:
        """What an optimizer updates of `parameters`, which are `parameters_in` the module."""
        found = {name: _kept_beside(it) for name, it in parameters.items()}
        for path, holder in walk(unwrapped(module)) if self._fsdp else ():
            for key in holder._parameters:
                known = self._fsdp.get((id(holder), key))
                if known and (name := join(path, key)) in found and (fsdp := known()):
                    found[name] = fsdp.sharded_param
        return found


def _kept_beside(parameter: Tensor) -> Tensor:
    """ZeRO-3 and the first FSDP swap a parameter's data, and keep its shard in an attribute."""
    state = vars(parameter)
    shard = zero3_shard(parameter) if "ds_tensor" in state else state.get("_local_shard")
    return parameter if shard is None else shard


def _fsdp_parameters() -> Iterator[tuple[tuple[int, str], Any]]:
    """Each `FSDPParam`, with the id of each module that holds it and its name there."""
    registry = sys.modules.get("torch.distributed._composable_state")
    for state in list(getattr(registry, "_module_state_mapping", {}).values()):
        fields = getattr(state() if isinstance(state, weakref.ref) else state, "__dict__", {})
        for group in fields.get("_fsdp_param_groups") or [fields.get("_fsdp_param_group")]:
            for parameter in getattr(group, "fsdp_params", ()):
                info = parameter._module_info
                holders = [info.module, *info.shared_modules]
                for holder, key in zip(
                    holders, [info.param_name, *info.shared_param_names], strict=True
                ):
                    yield (id(holder), key), parameter

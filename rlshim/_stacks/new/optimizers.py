"""Makes the step of a Learner's optimizers and target networks quick, and the same on all learners."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator

import torch

from rlshim._helpers import replaced
from rlshim._hooks import Order, hooked
from rlshim._releases.dependencies import fuses_adam_on_cpu
from rlshim._releases.members import has
from rlshim._stacks.new.tensors import device_of
from rlshim._types import Learner, Module, RLlibConfig

_CAN_FUSE = fuses_adam_on_cpu(torch.__version__)


@contextlib.contextmanager
def quick_steps(learner: Learner) -> Iterator[None]:
    """It is for gradients that are known to be finite. No checkpoint holds what it changes."""
    with contextlib.ExitStack() as changes:
        if has("AlgorithmConfig.torch_skip_nan_gradients"):  # RLlib then looks for none
            changes.enter_context(replaced(learner.config.__dict__, torch_skip_nan_gradients=True))
        for optimizer in learner._named_optimizers.values():
            if _CAN_FUSE and type(optimizer) is torch.optim.Adam:
                for group in filter(_is_fusable, optimizer.param_groups):
                    changes.enter_context(replaced(group, fused=True))
        yield


def _is_fusable(group: dict[str, Any]) -> bool:
    is_plain = not (group.get("foreach") or group.get("capturable") or group.get("differentiable"))
    return is_plain and all(x.is_cpu and x.dtype is torch.float32 for x in group["params"])


def means_of_all_learners(numbers: list[float], learner: Learner) -> list[float]:
    """Each learner has seen other rows, and all must keep the same weights."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return numbers
    sums = torch.tensor(numbers, dtype=torch.float32, device=device_of(learner))
    torch.distributed.all_reduce(sums)
    return (sums / torch.distributed.get_world_size()).tolist()


@contextlib.contextmanager
def mixing_targets_in_place(modules: dict[str, Module], config: RLlibConfig) -> Iterator[None]:
    """RLlib asks for a module's pairs only when they are due, and would copy each weight four times."""
    with contextlib.ExitStack() as hooks:
        for name, module in modules.items():
            mix = functools.partial(_mix, config.get_config_for_module(name).tau)
            hooks.enter_context(hooked(module, "get_target_network_pairs", mix, Order.CORRECTION))
        yield


def _mix(tau: float, module: Module, get_pairs: Any) -> list[tuple[Module, Module]]:
    """Return the pairs that are left to RLlib, since they have more than parameters."""
    left = []
    for main, target in get_pairs():
        if next(main.buffers(), None) is not None:
            left.append((main, target))
            continue
        for own, followed in zip(target.parameters(), main.parameters()):
            own.data.lerp_(followed.data, tau)
    return left

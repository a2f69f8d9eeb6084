"""All that training changes in a Policy or Learner, besides what its optimizers train.

RLlib's checkpoints name what they keep, and each release forgets something: target networks, the
KL coefficient, SAC's alpha, counters. So this walks the object, and keeps what it meets.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from numbers import Real
from typing import Any, Dict, Iterator, Tuple

from rlshim._types import Array

Route = Tuple[Any, ...]  # the keys that lead from an object to one of its values
# By route, a tensor, or a number with the one that it started from.
Learnt = Dict[Route, Tuple[Any, Any]]
_FIRST = "rlshim_first_numbers"
# These follow from the config or the step count, are batches, or are for reports.
_SKIPPED_NAMES = (_FIRST, "config", "policy_config", "model_config", "tower_stats")
_WALKED_MODULES = ("ray.rllib.core.", "ray.rllib.algorithms.", "ray.rllib.utils.exploration.")


def note_first_numbers(holder: object) -> None:
    """Once it is built. A restore then leaves alone what another config has set differently."""
    vars(holder)[_FIRST] = {
        route: box[key] for route, box, key in _places(holder) if _is_number(box[key])
    }


def read_learnt(holder: object) -> Learnt:
    first, learnt = vars(holder).get(_FIRST, {}), {}
    places = list(_places(holder))
    in_modules = {id(box[key]) for route, box, key in places if "_parameters" in route}
    saved_by_rllib = _trained_by_optimizers(holder) & in_modules
    for route, box, key in places:
        value = box[key]
        if _is_number(value):
            if _has_changed(value, first.get(route), box):
                learnt[route] = value, first.get(route)
        elif id(value) not in saved_by_rllib:
            learnt[route] = value.detach().cpu().clone(), None
    return learnt


def _trained_by_optimizers(holder: object) -> set[int]:
    """Return the ids of those tensors. A Policy and a Learner name their optimizers differently."""
    optimizers = [
        *getattr(holder, "_optimizers", ()),
        *getattr(holder, "_optimizer_parameters", ()),
    ]
    groups = (group for each in optimizers for group in getattr(each, "param_groups", ()))
    return {id(x) for group in groups for x in group["params"] if x.requires_grad}


def _has_changed(number: float, at_build: float | None, box: object) -> bool:
    """A number that the build lacked counts only in a defaultdict, which makes entries on first use."""
    if at_build is None:
        return isinstance(box, defaultdict)
    return number != at_build


def write_learnt(learnt: Learnt, holder: object) -> None:
    first = vars(holder).get(_FIRST, {})
    for route, box, key in list(_places(holder)):
        if route in first:
            box[key] = first[route]
        elif isinstance(box, defaultdict) and route not in learnt:
            if not getattr(box[key], "requires_grad", False):
                del box[key]  # it will be made anew
    for route, (value, start) in learnt.items():
        box = _box_of(holder, route)
        if box is None:
            continue
        if not _is_number(value):
            own: Array = box[route[-1]]
            if getattr(own, "shape", None) == value.shape:
                own.data = value.to(own.device, own.dtype, copy=True)
        elif first.get(route, start) == start:
            box[route[-1]] = value


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _box(value: object) -> Any:
    return value if isinstance(value, (dict, list)) else getattr(value, "__dict__", {})


def _keys(box: Any) -> dict[object, object]:
    """By its name in a route. One that another process would not know stands under its position."""
    keys = list(box) if isinstance(box, dict) else range(len(box))
    return {key if isinstance(key, (str, int)) else (i,): key for i, key in enumerate(keys)}


def _box_of(holder: object, route: Route) -> Any:
    """What holds the value. None if the route ends nowhere, as for a policy that has left."""
    box = _box(holder)
    for depth, name in enumerate(route, 1):
        if name not in _keys(box) and not (isinstance(box, defaultdict) and depth == len(route)):
            return None
        if depth < len(route):
            box = _box(box[_keys(box)[name]])
    return None if isinstance(route[-1], tuple) else box


def _places(
    holder: object, route: Route = (), seen: set[int] | None = None
) -> Iterator[tuple[Route, Any, Any]]:
    """Each number, each tensor of one entry, and each parameter and buffer of a module."""
    box, seen = _box(holder), {id(holder)} if seen is None else seen
    for name, key in _keys(box).items():
        value = box[key]
        if name in _SKIPPED_NAMES or isinstance(value, threading.Thread):
            continue
        if hasattr(type(value), "requires_grad"):
            is_registered = route[-1:] in (("_parameters",), ("_buffers",))
            if is_registered or (value.numel() == 1 and value.grad_fn is None and name == key):
                yield (*route, name), box, key
        elif _is_number(value):
            yield (*route, name), box, key
        elif _is_walked(value) and id(value) not in seen:
            seen.add(id(value))
            yield from _places(value, (*route, name), seen)


def _is_walked(value: object) -> bool:
    if isinstance(value, (dict, list)):
        return not hasattr(value, "accessed_keys")  # which a SampleBatch has
    modules = [base.__module__ for base in type(value).__mro__]
    return "torch.nn.modules.module" in modules or modules[0].startswith(_WALKED_MODULES)

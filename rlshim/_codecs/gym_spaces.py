"""Spaces of either library, as the installed Ray's library has them."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from hashlib import sha1
from typing import Any, Hashable

import numpy as np

from rlshim._codecs.backports import best_class, gym
from rlshim._codecs.specs import VARYING, CodecSpec, bounds_of, children_of, kind_of, parts_of
from rlshim._codecs.varying_spaces import rebuilt
from rlshim._releases.profile import installed_profile
from rlshim._types import Space
from rlshim.errors import SpaceError

Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple = map(
    best_class, ("Box", "Dict", "Discrete", "MultiBinary", "MultiDiscrete", "Tuple")
)


def dict_of(parts: Mapping[Any, Any]) -> Space:
    """A Dict space that keeps the order of `parts`."""
    return Dict(list(parts.items()))


def with_pads_of(original: Space, space: Space) -> Space:
    """A Dict that stands for a space of varying size says so in `pads`."""
    if hasattr(original, "pads"):
        space.pads = original.pads
    return space


def in_rllibs_order(actions: Space) -> Space:
    children = children_of(actions)
    if children is None or not installed_profile().needs_sorted_actions:
        return actions
    parts = {key: in_rllibs_order(children[key]) for key in sorted(children)}
    return dict_of(parts) if kind_of(actions) == "Dict" else Tuple(list(parts.values()))


def convert(space: Space, path: str = "space") -> Space:
    kind, parts = kind_of(space), parts_of(space)
    if parts is not None:
        # Always rebuilt: the Dict of early gym lacks the mapping methods that RLlib calls.
        converted = {key: convert(part, f"{path}[{key!r}]") for key, part in parts.items()}
        return with_pads_of(space, dict_of(converted)) if kind else Dict(converted)
    if kind == "Tuple":
        return Tuple([convert(part, f"{path}[{i}]") for i, part in enumerate(space.spaces)])
    if isinstance(space, gym.Space):
        return space
    if kind == "Box":
        return Box(space.low, space.high, dtype=space.dtype)
    if kind == "Discrete":
        return Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if kind == "MultiDiscrete":
        return MultiDiscrete(space.nvec, space.dtype, start=getattr(space, "start", None))
    if kind == "MultiBinary":
        return MultiBinary(space.n)
    if kind in VARYING:
        return rebuilt(space, lambda part: convert(part, path))
    raise SpaceError(
        f"{path} is {space!r}, which {'has no counterpart' if kind else 'is not a space'} in "
        f"{gym.__name__}, the library that this Ray uses. Build it from rlshim.spaces, or drop "
        "that entry with gymnasium.wrappers.FilterObservation."
    )


def space_of(spec: CodecSpec) -> Space:
    """The other way than `spec_of`."""
    if "parts" in spec:
        parts = {key: space_of(part) for key, part in spec["parts"]}
        whole = dict_of(parts) if spec["kind"] == "dict" else Tuple(list(parts.values()))
        whole.__dict__.update({"pads": spec["pads"]} if "pads" in spec else {})
        return whole
    shape = spec["shape"]
    if spec["type"] == "Discrete":
        return Discrete(spec["choices"][0], start=spec["start"][0])
    if spec["type"] == "MultiDiscrete":
        sizes, start = (np.resize(spec[name], shape) for name in ("choices", "start"))
        return MultiDiscrete(sizes, spec["dtype"], start=start)
    if spec["type"] == "MultiBinary":
        return MultiBinary(shape[0] if len(shape) == 1 else shape)
    return Box(*bounds_of(spec, spec["dtype"]), dtype=spec["dtype"])


def fingerprint(space: Space) -> Hashable:
    """The same for equal spaces. One of an unknown kind must outlive it."""
    kind = kind_of(space)
    if kind in ("Dict", "Tuple"):
        parts = space.spaces.items() if kind == "Dict" else enumerate(space.spaces)
        pads = str(getattr(space, "pads", None))
        return kind, pads, tuple((key, fingerprint(part)) for key, part in parts)
    if kind not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        return id(space)
    numbers = (
        np.asarray(getattr(space, name, 0)) for name in ("low", "high", "n", "nvec", "start")
    )
    return (
        kind,
        space.shape,
        space.dtype and np.dtype(space.dtype).name,
        sha1(b"".join(x.tobytes() for x in numbers)).digest(),
    )


def with_plain_sizes(actions: Any) -> Space:
    """RLlib's LSTM adds these to its input size, for which recent torch refuses a NumPy integer."""
    plain = copy.copy(actions)
    if kind_of(actions) == "Discrete":
        plain.n = int(actions.n)
    elif kind_of(actions) == "MultiDiscrete":
        plain.nvec = actions.nvec.astype(object)
    return plain

"""A weights file's `Network`, and the way from any network's outputs to an action."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, Callable

import numpy as np

from rlshim._codecs.masks import allows_an_action, flat_mask
from rlshim._codecs.specs import (
    CodecSpec,
    Layout,
    SpaceMismatch,
    bounds_of,
    leaves_in,
    map_leaves,
    refuse_nan,
)
from rlshim._files.snapshot import BY_NAME, Snapshot, actor_names
from rlshim._helpers import Parameters
from rlshim._types import Array, Json, Space
from rlshim.errors import CheckpointError, ConfigError, SpaceError


def acting_part(snapshot: Snapshot) -> Snapshot:
    if snapshot.family != BY_NAME:
        return snapshot
    return snapshot.renamed(*actor_names(snapshot.tensors, snapshot.stack))


class TorchNetwork:
    def __init__(self, snapshot: Snapshot, acting: Json, network: Callable[..., Any]) -> None:
        import torch

        from rlshim._models.network import NetworkRunner

        told, layout = acting["network"], Layout(**acting["layout"])
        offered = {"action_space": _space(told["action_space"]), "state_size": layout.state}
        parameters = Parameters(network)
        options = {name: offered[name] for name in parameters.names if name in offered}
        options.update(told["config"])
        missing = set(told["lost"]) - set(getattr(network, "keywords", ()))
        if missing:
            raise CheckpointError(
                f"The file does not hold {sorted(missing)} of network_config. Pass "
                f"network=functools.partial({told['name']}, ...) with that."
            )
        built = network(_space(acting["observation"]), told["num_outputs"], **options).eval()
        try:
            built.load_state_dict({name: torch.tensor(x) for name, x in snapshot.tensors.items()})
        except RuntimeError as error:
            raise CheckpointError(
                f"The weights, of a {told['name']}, do not fit {type(built).__name__}: {error!s:.400} "
                "Pass the class that was trained."
            ) from None
        self.runner = NetworkRunner(built, leaves_in(acting["observation"]), layout)

    def initial_state(self) -> list[Array]:
        return [part.numpy() for part in self.runner.initial_state()]

    def step(self, vectors: Array, state: list[Array]) -> tuple[Array, Array, list[Array]]:
        """On tensors, with no axis for time."""
        outputs, values, after = self.runner(vectors[:, None] if state else vectors, state)
        if not state:
            return outputs, values(), []
        return outputs[:, 0], values() if values() is None else values()[:, 0], after

    def __call__(
        self, vectors: Array, state: list[Array], allowed: Array = None
    ) -> tuple[Array, Callable[[], Array], list[Array]]:
        import torch

        with torch.no_grad():
            outputs, values, after = self.step(*map_leaves(torch.from_numpy, (vectors, state)))
        return outputs.numpy(), lambda: values, [part.numpy() for part in after]


def _space(spec: CodecSpec) -> Space:
    """gymnasium's if that is installed, and else an object with the same attributes."""
    space = _bare_space(spec)
    space.rlshim_spec = spec  # for an `Encoder`
    return space


def _bare_space(spec: CodecSpec) -> Space:
    library: Any = importlib.import_module("gymnasium.spaces") if find_spec("gymnasium") else None
    if "parts" in spec:
        parts = {key: _space(part) for key, part in spec["parts"]}
        if spec["kind"] == "dict":
            return library.Dict(list(parts.items())) if library else _Dict(parts)
        return library.Tuple(parts.values()) if library else _Tuple(parts.values())
    fields: Json
    shape, dtype = tuple(spec["shape"]), np.dtype(spec["dtype"])
    if "choices" in spec and shape:
        kind, fields = "MultiDiscrete", {"nvec": np.reshape(spec["choices"], shape)}
    elif "choices" in spec:
        kind, fields = "Discrete", {"n": spec["choices"][0]}
    elif spec.get("type") == "MultiBinary":
        kind, fields = "MultiBinary", {"n": shape[0] if len(shape) == 1 else shape}
    else:
        kind, fields = "Box", dict(zip(("low", "high", "dtype"), (*bounds_of(spec, dtype), dtype)))
    if library:
        return getattr(library, kind)(**fields)
    return SimpleNamespace(**{"shape": shape, "dtype": dtype, **fields})


class _Dict(dict):  # type: ignore[type-arg]
    spaces = property(lambda self: self)


class _Tuple(tuple):  # type: ignore[type-arg]
    spaces = property(lambda self: self)


class ActionHead:
    """`emitted` has the form of an action spec, with its Dicts in the order of the outputs."""

    def __init__(self, acting: Json, seed: int | None) -> None:
        self._acting, self._seed = acting, seed
        self._chance: Any = None

    def action(self, outputs: Array, allowed: Array, explore: bool) -> Any:
        refuse_nan(outputs)
        if explore and self._chance is None:
            self._chance = np.random.default_rng(self._seed)
        if allowed is not None:
            outputs = np.where(allowed, outputs, -np.inf)
        return self._take(self._acting["emitted"], outputs, explore)[0]

    def _take(self, part: CodecSpec, outputs: Array, explore: bool) -> tuple[Any, Any]:
        """The action of this part, and the outputs that are left."""
        if "parts" in part:
            actions = {}
            for key, each in part["parts"]:
                actions[key], outputs = self._take(each, outputs, explore)
            return actions, outputs
        if part["kind"] == "choices":
            picks = []
            for count in part["choices"]:
                picks.append(self._choose(outputs[:count], explore))
                outputs = outputs[count:]
            return np.array(picks) if part["shape"] else picks[0], outputs
        size = len(part["low"])
        value = outputs[:size]
        if explore:
            value = value + np.exp(
                np.clip(outputs[size : 2 * size], -20, 20)
            ) * self._chance.normal(size=size)
        if self._acting["squashes"] == "always" or (explore and self._acting["squashes"]):
            value = np.tanh(value)
        low, high = np.array(part["low"], float), np.array(part["high"], float)
        if self._acting["unsquashes"] and np.isfinite([low, high]).all():
            value = low + (value + 1) * (high - low) / 2
        return value, outputs[2 * size :]

    def _choose(self, outputs: Array, explore: bool) -> int:
        epsilon = self._acting["epsilon"]
        if explore and epsilon is None:
            return int((outputs + self._chance.gumbel(size=len(outputs))).argmax())
        if explore and self._chance.random() < epsilon:
            return int(self._chance.choice(np.flatnonzero(outputs > -np.inf)))
        return int(outputs.argmax())


def mask_for(policy_id: str, layout: Layout | None, observation: Any, given: object) -> Array:
    """Flat, or None if there is none."""
    if given is not None and not (layout and layout.mask_is_in_info):
        raise ConfigError(
            f"Policy {policy_id!r} takes no mask beside its observation. Drop action_mask, or train "
            "with environment(action_mask_key=...) on an env that has it in its infos."
        )
    if layout is None or not layout.choices:
        return None
    if not layout.mask_is_in_info and isinstance(observation, Mapping):
        given = observation[layout.mask_key]
    if given is None:
        raise SpaceError(
            f"Policy {policy_id!r} was trained with a mask, and got none. Pass "
            f"action_mask=info[{layout.mask_key!r}], or action_mask=True to allow every action."
        )
    if given is True:
        return np.ones(sum(layout.choices), bool)
    try:
        mask = flat_mask(given, layout)
        if not allows_an_action(mask, layout.choices):
            raise SpaceMismatch("an allowed action", "none")
    except SpaceMismatch as mismatch:
        raise SpaceError(
            f"Policy {policy_id!r} needs a mask with {mismatch.expected}, and got {mismatch.found}."
        ) from None
    return np.asarray(mask) > 0

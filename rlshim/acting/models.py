"""The networks of a weights file: a default MLP in NumPy, or the user's `Network` in torch."""

from __future__ import annotations

import importlib
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, Callable

import numpy as np

from rlshim.acting.programs import Program, leaves_in
from rlshim.errors import CheckpointError
from rlshim.helpers.signatures import Parameters
from rlshim.networks.layout import Layout
from rlshim.weights.layer_names import BY_NAME, actor_names
from rlshim.weights.snapshot import Snapshot

# By family, the runs of layers that lead to the outputs. The dueling value moves no choice.
ACTING_RUNS = {
    "actor_critic": ("actor", "logits"),
    "q_network": ("trunk", "advantage"),
    "soft_actor_critic": ("actor",),
}
_ACTIVATIONS: dict[str, Callable[[Any], Any] | None] = {
    "linear": None,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "leakyrelu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
}


def acting_part(snapshot: Snapshot) -> Snapshot:
    if snapshot.family != BY_NAME:
        return snapshot
    return snapshot.renamed(*actor_names(snapshot.tensors, snapshot.stack))


class Mlp:
    remembers = False

    def __init__(self, snapshot: Snapshot) -> None:
        tensors, self._layers = snapshot.tensors, []
        for run in ACTING_RUNS[snapshot.family]:
            count = sum(name.startswith(f"{run}.") and name.endswith("weight") for name in tensors)
            for layer in (f"{run}.{number}" for number in range(count)):
                activation = snapshot.activations.get(
                    layer, "linear" if run == "logits" and count == 1 else None
                )
                if activation not in _ACTIVATIONS:
                    raise LookupError(f"the activation after {layer} is {activation or 'not told'}")
                weight = np.ascontiguousarray(tensors[f"{layer}.weight"].T)
                self._layers.append((weight, tensors[f"{layer}.bias"], _ACTIVATIONS[activation]))
        self._log_std = tensors.get("log_std")

    def __call__(self, x: Any, memories: Any = None) -> Any:
        """For one vector, or for rows of them."""
        for weight, bias, activation in self._layers:
            x = x.dot(weight)
            x += bias
            if activation:
                x = activation(x)
        if self._log_std is None:
            return x
        return np.concatenate([x, np.broadcast_to(self._log_std, x.shape)], -1)


class TorchNetwork:
    def __init__(
        self, snapshot: Snapshot, acting: dict[str, Any], network: Callable[..., Any]
    ) -> None:
        import torch

        from rlshim.networks.runner import NetworkRunner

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
        self._runner = NetworkRunner(
            built, leaves_in(acting["observation"]), layout._replace(state=0)
        )
        self.remembers = bool(self._runner.initial_state())

    def __call__(self, rows: Any, memories: list[dict[str, Any]]) -> Any:
        import torch

        with torch.no_grad():
            if not self.remembers:
                return self._runner(torch.from_numpy(rows), [])[0].numpy()
            states = [memory.get("state") or self._runner.initial_state() for memory in memories]
            outputs, _, after = self._runner(
                torch.from_numpy(rows)[:, None], list(map(torch.stack, zip(*states)))
            )
        for row, memory in enumerate(memories):
            memory["state"] = [part[row] for part in after]
        return outputs[:, 0].numpy()


def _space(program: Program) -> Any:
    """gymnasium's if that is installed, and else an object with the same attributes."""
    library: Any = importlib.import_module("gymnasium.spaces") if find_spec("gymnasium") else None
    if "parts" in program:
        parts = {key: _space(part) for key, part in program["parts"]}
        if program["kind"] == "dict":
            return library.Dict(list(parts.items())) if library else _Dict(parts)
        return library.Tuple(parts.values()) if library else _Tuple(parts.values())
    shape = tuple(program["shape"])
    if "choices" in program:
        name, sizes = (
            ("nvec", np.reshape(program["choices"], shape))
            if shape
            else ("n", program["choices"][0])
        )
        if library:
            return library.MultiDiscrete(sizes) if shape else library.Discrete(sizes)
        return SimpleNamespace(shape=shape, dtype=np.dtype("int64"), **{name: sizes})
    if program.get("type") == "MultiBinary":
        n = shape[0] if len(shape) == 1 else shape
        return (
            library.MultiBinary(n)
            if library
            else SimpleNamespace(shape=shape, n=n, dtype=np.dtype("int8"))
        )
    dtype = np.dtype(program["dtype"])
    low, high = (
        np.resize(np.array(program[side], float), shape).astype(dtype) for side in ("low", "high")
    )
    return (
        library.Box(low, high, dtype=dtype)
        if library
        else SimpleNamespace(shape=shape, low=low, high=high, dtype=dtype)
    )


class _Dict(dict):  # type: ignore[type-arg]
    spaces = property(lambda self: self)


class _Tuple(tuple):  # type: ignore[type-arg]
    spaces = property(lambda self: self)

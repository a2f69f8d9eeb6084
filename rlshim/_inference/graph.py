"""A stored default network or MLP, one step at a time: in NumPy to act, and in torch to export."""

from __future__ import annotations

import functools
import math
import re
from typing import Any, Callable, Sequence

import numpy as np

from rlshim._codecs.specs import Layout
from rlshim._files.snapshot import Snapshot
from rlshim._models.activations import NORM_EPSILON
from rlshim._types import Array, Json

# By family, the run of layers that takes the observation, and the one that gives the outputs.
ACTING_RUNS = {
    "actor_critic": ("actor", "logits"),
    "q_network": ("trunk", "advantage"),
    "soft_actor_critic": ("actor", ""),
}
_DEFAULT_LAYER = re.compile(r"((actor|critic|trunk)(\.cnns\.\d+)?|logits|advantage|value)\.\d+")
_LSTM = re.compile(r"(actor|critic|trunk)_lstm\.weight_hh_l0")


def _sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


class NumPyMath:
    """What a `Graph` needs beyond operators and the methods that arrays share."""

    activations: dict[str, Callable[[Any], Any] | None] = {
        "linear": None,
        "tanh": np.tanh,
        "relu": lambda x: np.maximum(x, 0),
        "leakyrelu": lambda x: np.maximum(x, 0.01 * x),
        "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
        "sigmoid": _sigmoid,
        "silu": lambda x: x * _sigmoid(x),
    }

    def constant(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def join(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts, -1)

    def convolve(self, x: Array, weight: Array, stride: list[int], padding: list[int]) -> Array:
        """With the channels last."""
        left, right, top, bottom = padding
        x = np.pad(x, np.maximum([(0, 0), (top, bottom), (left, right), (0, 0)], 0))
        x = x[:, max(-top, 0) : x.shape[1] + min(bottom, 0)]
        x = x[:, :, max(-left, 0) : x.shape[2] + min(right, 0)]
        windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (1, 2))
        return np.tensordot(windows[:, :: stride[0], :: stride[1]], weight, ((3, 4, 5), (1, 2, 3)))


class Graph:
    def __init__(self, snapshot: Snapshot, layout: Layout, math_: NumPyMath) -> None:
        self._layout, self._math, self._wiring = layout, math_, snapshot.wiring or {}
        self._first, self._head = ACTING_RUNS[snapshot.family]
        self._is_q = snapshot.family == "q_network"
        self._tensors = {
            name: math_.constant(x.T if x.ndim == 2 else x) for name, x in snapshot.tensors.items()
        }
        self._runs: dict[str, list[tuple[Array, Array, Any]]] = {}
        for layer in (x[: -len(".weight")] for x in snapshot.tensors if x.endswith(".weight")):
            if self._wiring and not _DEFAULT_LAYER.fullmatch(layer):
                continue  # it is a norm, or a subclass's own
            run, _, number = layer.rpartition(".")
            is_last = f"{run}.{int(number) + 1}.weight" not in snapshot.tensors
            is_output = is_last and run in ("logits", "advantage", "value")
            activation = snapshot.activations.get(layer, "linear" if is_output else None)
            if activation in math_.activations:
                weights = (self._tensors[f"{layer}.{part}"] for part in ("weight", "bias"))
                after = math_.activations[activation]
                if f"{layer}.norm.weight" in self._tensors:
                    after = functools.partial(self._normalised, f"{layer}.norm", after)
                self._runs.setdefault(run, []).append((*weights, after))  # type: ignore[arg-type]
            elif run not in ("q", "twin_q"):
                raise LookupError(f"the activation after {layer} is {activation or 'not told'}")
        self._has_critic = any(re.match(r"critic(_lstm)?\.", name) for name in snapshot.tensors)
        self.is_plain_mlp = not (self._wiring.get("images") or self.initial_state())

    def initial_state(self) -> list[Array]:
        sizes = [len(x) for name, x in self._tensors.items() if _LSTM.fullmatch(name)]
        return [np.zeros(size, np.float32) for size in sizes for _ in "hc"]

    def preferences(self, vector: Array) -> Array:
        """If it `is_plain_mlp`, outputs from which the greedy action follows. It takes one vector."""
        return self._with_log_stds(self._mlp(self._head, self._mlp(self._first, vector)))

    def __call__(
        self, vectors: Array, state: list[Array], allowed: Array = None
    ) -> tuple[Array, Callable[[], Array], list[Array]]:
        """Outputs, a function for the values, and the next state. `allowed` is 1 or 0 by output."""
        features, after = self._tower(self._first, vectors, state[:2])
        outputs = self._with_log_stds(self._mlp(self._head, features))
        if "value" not in self._runs:
            return outputs, lambda: None, after
        if self._is_q:
            shares = outputs * 0 + 1 if allowed is None else allowed
            mean = (outputs * shares).sum(-1) / shares.sum(-1)
            return outputs + (self._mlp("value", features) - mean[:, None]), lambda: None, after
        if self._has_critic and not state:
            return outputs, lambda: self._value(self._tower("critic", vectors, [])[0]), after
        if self._has_critic:
            features, critics = self._tower("critic", vectors, state[2:])
            after += critics
        return outputs, lambda: self._value(features), after

    def _normalised(self, norm: str, activation: Any, x: Array) -> Array:
        centred = x - x.mean(-1)[..., None]
        x = centred / ((centred * centred).mean(-1)[..., None] + NORM_EPSILON) ** 0.5
        x = x * self._tensors[f"{norm}.weight"] + self._tensors[f"{norm}.bias"]
        return activation(x) if activation else x

    def _value(self, features: Array) -> Array:
        return self._mlp("value", features)[:, 0]

    def _mlp(self, run: str, x: Array) -> Array:
        for weight, bias, activation in self._runs.get(run, ()):
            x = x @ weight + bias
            if activation:
                x = activation(x)
        return x

    def _cnn(self, run: str, image: Json, pixels: Array) -> Array:
        x = pixels.reshape(-1, *image["shape"])
        for (weight, bias, activation), *geometry in zip(
            self._runs[run], image["strides"], image["paddings"]
        ):
            x = self._math.convolve(x, weight, *geometry) + bias
            x = activation(x) if activation else x
        return x.reshape(-1, math.prod(image["size"]) * len(bias))

    def _tower(self, name: str, vectors: Array, state: list[Array]) -> tuple[Array, list[Array]]:
        layout, join = self._layout, self._math.join
        seen, joined, done = [], [], 0
        for number, image in enumerate(self._wiring.get("images", ())):
            start, stop = image["start"], image["start"] + math.prod(image["shape"])
            seen.append(self._cnn(f"{name}.cnns.{number}", image, vectors[:, start:stop]))
            joined += [vectors[:, done:start], seen[-1]] if start > done else [seen[-1]]
            done = stop
        end = layout.core + (layout.state if name == "critic" else 0)
        features = join([*joined, vectors[:, done:end]] if end > done else joined)
        if name in self._runs:
            features = join([*seen, self._mlp(name, features)])
        if not state:
            return features, []
        if layout.previous.stop > layout.previous.start:
            features = join([features, vectors[:, layout.previous]])
        return self._lstm(f"{name}_lstm", features, *state)

    def _lstm(self, name: str, x: Array, hidden: Array, cell: Array) -> tuple[Array, list[Array]]:
        def own(part: str) -> Array:
            return self._tensors[f"{name}.{part}_l0"]

        gates = x @ own("weight_ih") + hidden @ own("weight_hh") + own("bias_ih") + own("bias_hh")
        size = len(own("weight_hh"))
        enter, keep, new, leave = (gates[:, i * size : (i + 1) * size] for i in range(4))
        sigmoid: Any = self._math.activations["sigmoid"]
        tanh: Any = self._math.activations["tanh"]
        cell = sigmoid(keep) * cell + sigmoid(enter) * tanh(new)
        hidden = sigmoid(leave) * tanh(cell)
        return hidden, [hidden, cell]

    def _with_log_stds(self, outputs: Array) -> Array:
        clip = self._wiring.get("log_std_clip")
        if "log_std" in self._tensors:
            means, log_stds = outputs, outputs * 0 + self._tensors["log_std"]
        elif clip:
            half = len(self._runs[self._head][-1][1]) // 2
            means, log_stds = outputs[..., :half], outputs[..., half:]
        else:
            return outputs
        return self._math.join([means, log_stds.clip(-clip, clip) if clip else log_stds])

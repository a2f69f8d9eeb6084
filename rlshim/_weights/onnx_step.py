"""What a `StoredPolicy` does for a greedy action, in the torch operations that ONNX can hold."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, Iterator, Sequence

import numpy as np
import torch
from torch.nn import functional

from rlshim._codecs.masks import flat_mask
from rlshim._codecs.previous import previous_entries
from rlshim._codecs.specs import CodecSpec, bounds_of, leaf_specs, leaves_in, map_leaves, width_of
from rlshim._filters.filter import filter_for
from rlshim._inference.graph import Graph, NumPyMath
from rlshim._inference.models import TorchNetwork
from rlshim._inference.stored_policy import StoredPolicy
from rlshim._models.network import NEVER_LOGIT, NEVER_Q, forbidden_in
from rlshim._models.parts import ACTIVATIONS
from rlshim._types import AgentID, Array
from rlshim.errors import CheckpointError

Tensors = Any  # nested as a space is
_EXAMPLES = 2  # with one row, the exporter could take the batch size for a constant


class _TorchMath(NumPyMath):
    activations = ACTIVATIONS

    def constant(self, array: Array) -> Array:
        return torch.from_numpy(np.array(array, order="C"))

    def join(self, parts: Sequence[Array]) -> Array:
        return parts[0] if len(parts) == 1 else torch.cat(list(parts), -1)

    def convolve(self, x: Array, weight: Array, stride: list[int], padding: list[int]) -> Array:
        padded = functional.pad(x.permute(0, 3, 1, 2), padding)
        return functional.conv2d(padded, weight, stride=stride).permute(0, 2, 3, 1)


def _reals(numbers: Any, dtype: type = np.float32) -> torch.Tensor:
    return torch.from_numpy(np.array(np.array(numbers, float), dtype))


def _named(spec: CodecSpec, name: str) -> Iterator[tuple[str, CodecSpec]]:
    if spec["kind"] == "repeated":
        raise CheckpointError("ONNX has no input for a Repeated space. Use Actor.load.")
    if "parts" not in spec:
        yield name, spec
    for key, part in spec.get("parts", ()):
        yield from _named(part, f"{name}.{key}")


def _one_hot(picks: torch.Tensor, choices: Sequence[int]) -> torch.Tensor:
    return torch.cat(
        [(picks[:, i, None] == torch.arange(n)).float() for i, n in enumerate(choices)], 1
    )


class Step(torch.nn.Module):
    """Each state starts at zero: it is stored less the network's own initial one."""

    def __init__(self, policy: StoredPolicy, agent: AgentID) -> None:
        super().__init__()
        self._acting, self._layout = policy.acting, policy.layout
        self._is_q = policy.is_q
        self._leaves = dict(_named(policy.acting["observation"], "obs"))
        self._filter = filter_for(policy.filters, agent) if policy.filters else None
        self._first = [_reals(part) for part in policy.model.initial_state()]
        self._network = policy.model if isinstance(policy.model, TorchNetwork) else None
        self.runner = self._network and self._network.runner  # so that its weights are exported
        if not self._network:
            self._graph = Graph(policy.snapshot, policy.layout, _TorchMath())
        layout = self._layout._replace(previous_reward=False)
        self._no_action = _reals(previous_entries(layout, None, 0))

    def _mask_size(self) -> int:
        """As an env gives it, end to end."""
        sizes = [sum(sizes) for _, sizes, place, _ in self._layout.parts if place is not None]
        return sum(sizes or self._layout.choices)

    def examples(self) -> dict[str, torch.Tensor]:
        layout, found = self._layout, {}
        for name, leaf in self._leaves.items():
            start = np.resize(leaf.get("start", 0.0), (_EXAMPLES, *leaf["shape"]))
            found[name] = _reals(start, np.int64 if "choices" in leaf else np.float32)
        if layout.choices and layout.mask_is_in_info:
            found["action_mask"] = torch.ones(_EXAMPLES, self._mask_size())
        if layout.previous_reward:
            found["previous_reward"] = torch.zeros(_EXAMPLES)
        states = [*self._first, *([self._no_action] if layout.previous_action else [])]
        found.update(
            {f"state_in_{i}": torch.zeros(_EXAMPLES, *x.shape) for i, x in enumerate(states)}
        )
        return found

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.by_name(dict(zip(self.examples(), inputs))).values())

    def by_name(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        layout = self._layout
        core = torch.cat([_flat(leaf, inputs[name]) for name, leaf in self._leaves.items()], 1)
        forbidden = self._forbidden(core, inputs.get("action_mask")) if layout.choices else None
        state = [inputs[f"state_in_{i}"] + first for i, first in enumerate(self._first)]
        vectors = self._filtered(self._completed(core, inputs))
        if self._network:
            outputs, values, after = self._network.step(vectors, state)
        else:
            allowed = None if forbidden is None else (~forbidden).float()
            outputs, later, after = self._graph(vectors, state, allowed)
            values = later()
        if forbidden is not None:
            outputs = outputs.masked_fill(forbidden, NEVER_Q if self._is_q else NEVER_LOGIT)
        shares: list[torch.Tensor] = []
        played = self._greedy(self._acting["emitted"], outputs, 0, shares)
        found = dict(_decoded(self._acting["action"], played, "action"))
        if self._is_q:
            found.update(q_values=outputs, value=outputs.amax(1))
        else:
            found.update(
                outputs=outputs, **({"probabilities": torch.cat(shares, 1)} if shares else {})
            )
            found.update({} if values is None or layout.state else {"value": values})
        after = [part - first for part, first in zip(after, self._first)]
        after += [self._as_previous(played) - self._no_action] if layout.previous_action else []
        return {**found, **{f"state_out_{i}": part for i, part in enumerate(after)}}

    def _completed(self, core: torch.Tensor, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        layout = self._layout
        parts = [functional.pad(core, (0, layout.state)) if layout.state else core]
        if layout.previous_action:
            parts.append(inputs[f"state_in_{len(self._first)}"] + self._no_action)
        if layout.previous_reward:
            parts.append(inputs["previous_reward"][:, None])
        return torch.cat(parts, 1)

    def _filtered(self, vectors: torch.Tensor) -> torch.Tensor:
        if self._filter is None:
            return vectors
        shift, scale = self._filter.shift_and_scale(self._layout.previous.stop)
        scaled = ((vectors.double() - _reals(shift, float)) / _reals(scale, float)).float()
        return scaled.clamp(-self._filter.clip, self._filter.clip) if self._filter.clip else scaled

    def _forbidden(self, core: torch.Tensor, given: torch.Tensor | None) -> torch.Tensor:
        """`flat_mask` of a mask that holds column numbers tells the column of each output."""
        layout, source = self._layout, core if given is None else given
        columns: Any = np.arange(2, self._mask_size() + 2)
        if given is None:
            leaves = leaves_in(self._acting["observation"])[layout.mask_key]
            columns = map_leaves(lambda x: np.arange(x.start + 2, x.stop + 2), leaves)
        padded = functional.pad(source, (2, 0), value=1.0)  # it gives 1 for what has no mask
        mask = padded[:, _reals(flat_mask(columns, layout), np.int64)]
        return forbidden_in(mask, layout._replace(mask_start=0, redraws=False))

    def _greedy(
        self, part: CodecSpec, outputs: torch.Tensor, start: int, shares: list[torch.Tensor]
    ) -> Tensors:
        if "parts" in part:
            found = {}
            for key, each in part["parts"]:
                found[key] = self._greedy(each, outputs, start, shares)
                start += sum(width_of(x) * (1 if "choices" in x else 2) for x in leaf_specs(each))
            return found
        if part["kind"] == "choices":
            own = outputs[:, start : start + sum(part["choices"])].split(part["choices"], 1)
            shares += [logits.softmax(1) for logits in own]
            return torch.stack([logits.argmax(1) for logits in own], 1)
        value = outputs[:, start : start + len(part["low"])]
        value = value.tanh() if self._acting["squashes"] == "always" else value
        low, high = _reals(part["low"]), _reals(part["high"])
        is_bounded = np.isfinite(np.array([part["low"], part["high"]], float)).all()
        return (
            low + (value + 1) * (high - low) / 2
            if self._acting["unsquashes"] and is_bounded
            else value
        )

    def _as_previous(self, played: Tensors) -> torch.Tensor:
        entries = []
        for path, choices, _, bounds in self._layout.previous_action:
            value = functools.reduce(operator.getitem, path, played)
            if bounds:
                low, high = np.array(bounds)
                reach = _reals(np.where(high > low, high - low, 1))
                value = (2 * (value - _reals(low)) / reach - 1).clamp(-1, 1)
            entries.append(_one_hot(value, choices) if choices else value)
        return torch.cat(entries, 1)


def _flat(leaf: CodecSpec, value: torch.Tensor) -> torch.Tensor:
    flat = value.reshape(-1, math.prod(leaf["shape"]))
    return (
        _one_hot(flat - _reals(leaf["start"], np.int64), leaf["choices"])
        if "choices" in leaf
        else flat
    )


def _decoded(spec: CodecSpec, value: Tensors, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    """As `decoder`, for rows. Whole numbers come as int64, and real ones as float32."""
    kind = spec["kind"]
    if "parts" in spec:
        for i, (key, part) in enumerate(spec["parts"]):
            yield from _decoded(part, value[i if kind == "by_position" else key], f"{name}.{key}")
    elif kind == "enumerated":
        sizes = spec["choices"]
        steps = _reals([math.prod(sizes[i + 1 :]) for i in range(len(sizes))], np.int64)
        picks = torch.div(value, steps, rounding_mode="trunc") % _reals(sizes, np.int64)
        yield from _decoded(spec["inner"], picks, name)
    elif kind == "joined":
        edges = [0, *spec["edges"], None]
        pieces = (value[:, first:last] for first, last in zip(edges, edges[1:]))
        yield from _decoded(spec["inner"], _nested(spec["inner"], pieces), name)
    elif kind == "affine":
        yield from _decoded(
            spec["inner"], _reals(spec["offset"]) + value * _reals(spec["scale"]), name
        )
    elif kind == "choices":
        yield name, (value.long() + _reals(spec["start"], np.int64)).reshape(-1, *spec["shape"])
    else:
        is_whole = np.dtype(spec["dtype"]).kind != "f"
        low, high = map(_reals, bounds_of(spec, np.float32))
        array = value.float().reshape(-1, *spec["shape"])
        array = torch.min(torch.max(array.round() if is_whole else array, low), high)
        if kind == "shares":
            array = array + (array.sum(-1, keepdim=True) == 0).float()
            array = array / array.sum(-1, keepdim=True)
        yield name, array.long() if is_whole else array


def _nested(spec: CodecSpec, pieces: Iterator[torch.Tensor]) -> Tensors:
    if "parts" not in spec:
        return next(pieces)
    filled = {key: _nested(part, pieces) for key, part in spec["parts"]}
    return list(filled.values()) if spec["kind"] == "by_position" else filled

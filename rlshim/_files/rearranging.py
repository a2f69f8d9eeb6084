"""Lays the weights of one of RLlib's default models into rlshim's, so that all outputs stay the same.

Layers that the saved model shared are copied to each place. Connections that it lacked are zero.
"""

from __future__ import annotations

import dataclasses
import math
import re

import numpy as np

from rlshim._files.layers import Layer, layers_of
from rlshim._files.snapshot import NETWORK, Snapshot
from rlshim._types import Array


class _DoesNotFit(Exception):
    pass


def rearranged(source: Snapshot, target: Snapshot, *, is_moment: bool = False) -> Snapshot:
    """With the target's names. What cannot be laid out so comes back as it is, and then does not fit.

    `is_moment` says that the tensors are an optimizer's, where all that is new starts at zero.
    """
    if target.wiring is None or source.family in (NETWORK, "soft_actor_critic"):
        return source
    if source.wiring is not None or (
        source.tensors.keys() == target.tensors.keys() and source.family == target.family
    ):
        return _with_own_critic(source, target)
    try:
        return _Rearrangement(source, target, is_moment).result()
    except (_DoesNotFit, IndexError, ValueError):  # the last two are NumPy's, for other shapes
        return source


def _with_own_critic(source: Snapshot, target: Snapshot) -> Snapshot:
    def with_copies(entries: dict[str, Array]) -> dict[str, Array]:
        return {**{re.sub("^actor", "critic", name): x for name, x in entries.items()}, **entries}

    shares = [not any(x.startswith("critic") for x in side.tensors) for side in (source, target)]
    if shares != [True, False]:
        return source
    tensors, activations = map(with_copies, (source.tensors, source.activations))
    return dataclasses.replace(source, tensors=tensors, activations=activations)


class _Rearrangement:
    def __init__(self, source: Snapshot, target: Snapshot, is_moment: bool) -> None:
        assert target.wiring is not None
        self._source, self._target, self._is_moment = source, target, is_moment
        self._images, self._leaves = target.wiring["images"], target.wiring["leaves"]
        self._layers = [x for x in layers_of(source.tensors, source.activations) if x.role]
        self._tensors: dict[str, Array] = {}
        self._activations: dict[str, str] = {}
        self._is_old = any(x.name.startswith(("_", "cnn")) for x in self._layers)

    def result(self) -> Snapshot:
        is_q = bool(self._having("advantage") or "dueling" in self._source.model)
        is_q |= (self._source.acting or {}).get("epsilon") is not None
        if self._having("unknown") or is_q != (self._target.family == "q_network"):
            raise _DoesNotFit
        actor = [x for x in self._layers if not x.is_critics]
        if is_q:
            self._path("trunk", actor, self._q_heads())
        else:
            critic, value = [x for x in self._layers if x.is_critics], self._having("value")
            if self._is_old and self._having("lstm"):  # it builds a critic, and never runs it
                critic = []
            if critic and not value:  # the old stack's CNN ends in a convolution of one pixel
                value = [critic.pop()._replace(activation="linear")]
            heads = {"logits": self._having("logits"), "value": value}
            if critic or any(name.startswith("critic") for name in self._target.tensors):
                self._path("critic", critic or actor, {"value": heads.pop("value")})
            self._path("actor", actor, heads)
        for layer in self._having("log_std"):
            self._tensors.update(layer.tensors)
        new = {"tensors": self._tensors, "activations": self._activations}
        return dataclasses.replace(self._source, family=self._target.family, **new)  # type: ignore[arg-type]

    def _having(self, role: str, layers: list[Layer] | None = None) -> list[Layer]:
        return [x for x in (self._layers if layers is None else layers) if x.role == role]

    def _count(self, run: str) -> int:
        return sum(bool(re.fullmatch(rf"{run}\.\d+\.bias", name)) for name in self._target.tensors)

    def _q_heads(self) -> dict[str, list[Layer]]:
        value = [x for x in self._having("value") if not x.name.startswith("_value_branch")]
        if self._having("advantage"):
            return {"advantage": self._having("advantage"), "value": value}
        # With no `hiddens`, the old stack has one output layer, whose dueling adds it to itself.
        (last,) = self._having("logits")
        if not self._source.model.get("dueling", bool(self._count("value"))):
            return {"advantage": [last]}
        scale = 1 if self._is_moment else 2
        advantage = last._replace(tensors={k: scale * x for k, x in last.tensors.items()})
        mean = last._replace(tensors={k: x.mean(0, keepdims=True) for k, x in last.tensors.items()})
        return {"advantage": [advantage], "value": [mean]}

    def _path(self, tower: str, layers: list[Layer], heads: dict[str, list[Layer]]) -> None:
        """`columns` says where in the target's features each of the source's lies."""
        body = self._having("body", layers)
        columns, width = self._encoder(tower, layers)
        dense = [x for x in body if not x.is_convolution]
        if columns is None:
            count = self._count(tower)
            self._put(tower, dense[:count])
            dense = dense[count:]
        for lstm in self._having("lstm", layers):
            if dense:
                raise _DoesNotFit
            inputs = _spread(lstm.tensors["weight_ih_l0"], columns, width)
            own = {**lstm.tensors, "weight_ih_l0": inputs}
            self._tensors.update({f"{tower}_lstm.{part}": x for part, x in own.items()})
            columns = None
        for run, head in heads.items():
            if head:
                first, *others = map(_as_linear, [*dense, *head])
                self._put(run, [_with_columns(first, columns, width), *others])

    def _encoder(self, tower: str, layers: list[Layer]) -> tuple[Array, int]:
        """Puts the CNNs and the MLP that joins them. None for the columns of a plain MLP."""
        cnns: dict[int, list[Layer]] = {}
        parts: dict[int, list[Layer]] = {}
        starts = [image["start"] for image in self._images]
        for layer in layers:
            if layer.role == "leaf":
                start = self._leaves[layer.number][0]
                (cnns if layer.is_convolution else parts).setdefault(start, []).append(layer)
            elif layer.is_convolution and layer.role in ("body", "image"):
                cnns.setdefault(starts[layer.number], []).append(layer)
        if sorted(cnns) != starts:
            raise _DoesNotFit
        features, width = {}, 0  # by the start of its leaf, the columns that its encoder fills
        for number, image in enumerate(self._images):
            own = cnns[image["start"]]
            self._put(f"{tower}.cnns.{number}", own)
            shape = (*image["size"], len(own[-1].tensors["bias"]))
            places = np.arange(math.prod(shape)).reshape(shape)
            # The old stack flattens with the channels first.
            features[image["start"]] = width + np.ravel(
                places.transpose(2, 0, 1) if self._is_old else places
            )
            width += places.size
        joint = self._having("joint", layers)
        if joint:
            self._put(tower, joint)
            size = len(joint[-1].tensors["bias"])
            return width + np.arange(size), width + size
        if parts:
            width = self._side_by_side(tower, parts, features, width)
        elif not cnns:
            return None, 0
        elif self._count(tower):  # nothing reads it yet
            for name, x in self._target.tensors.items():
                if re.fullmatch(rf"{tower}\.\d+\.\w+", name):
                    self._tensors[name] = np.zeros_like(x) if self._is_moment else x
            width += len(self._tensors[f"{tower}.{self._count(tower) - 1}.bias"])
        return np.concatenate([features[start] for start, _ in self._leaves]), width

    def _side_by_side(
        self, tower: str, parts: dict[int, list[Layer]], features: dict[int, Array], width: int
    ) -> int:
        """The MLPs of several leaves as one. Adds to `features`, and returns their new width."""
        inputs, total = {}, 0
        for start, stop in sorted(self._leaves):
            inputs[start] = total + np.arange(
                len(features[start]) if start in features else stop - start
            )
            total += len(inputs[start])
        merged = []
        for layers in zip(*parts.values()):
            rows = [_spread(x.tensors["weight"], inputs[k], total) for k, x in zip(parts, layers)]
            biases = [x.tensors["bias"] for x in layers]
            tensors = {"weight": np.concatenate(rows), "bias": np.concatenate(biases)}
            merged.append(layers[0]._replace(tensors=tensors))
            total = len(tensors["bias"])
            inputs = dict(zip(parts, np.split(np.arange(total), len(parts))))
        self._put(tower, merged)
        features.update({start: width + columns for start, columns in inputs.items()})
        return width + total

    def _put(self, run: str, layers: list[Layer]) -> None:
        for number, layer in enumerate(layers):
            self._tensors.update({f"{run}.{number}.{k}": x for k, x in layer.tensors.items()})
            if layer.activation:
                self._activations[f"{run}.{number}"] = layer.activation


def _as_linear(layer: Layer) -> Layer:
    weight = layer.tensors["weight"]
    return layer._replace(tensors={**layer.tensors, "weight": weight.reshape(weight.shape[:2])})


def _with_columns(layer: Layer, columns: Array, width: int) -> Layer:
    weight = _spread(layer.tensors["weight"], columns, width, has_more=False)
    return layer._replace(tensors={**layer.tensors, "weight": weight})


def _spread(weight: Array, columns: Array, width: int, *, has_more: bool = True) -> Array:
    """Further columns, as for the previous action, go behind. One of another size stays as it is."""
    if columns is None or weight.shape[1] < len(columns):
        return weight
    if weight.shape[1] > len(columns) and not has_more:
        return weight
    spread = np.zeros((len(weight), width), weight.dtype)
    spread[:, columns] = weight[:, : len(columns)]
    return np.hstack([spread, weight[:, len(columns) :]])

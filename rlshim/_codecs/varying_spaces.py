"""Sequence, Graph, Text and OneOf, for the libraries that lack them or spell them otherwise."""

from __future__ import annotations

import string
from typing import Any, Iterable, NamedTuple

import numpy as np

from rlshim._codecs.backports import gym
from rlshim._codecs.specs import kind_of
from rlshim._helpers import Parameters
from rlshim._types import Array, Space

_MOST_SAMPLED = 4  # items or nodes


class _Varying(gym.Space):
    """Its `_fields` are its constructor's parameters."""

    _fields: tuple[str, ...]

    def _init(self, seed: int | None, *values: object) -> None:
        super().__init__()
        self.__dict__.update(zip(self._fields, values))
        self._rng = np.random.default_rng(seed)

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._rng = np.random.default_rng(seed)
        return [seed]

    def _values(self) -> list[object]:
        return [getattr(self, name) for name in self._fields]

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._values()))})"


class Sequence(_Varying):
    __module__ = "rlshim.spaces"  # so that pickles hold the public name
    _fields = ("feature_space", "stack")

    def __init__(self, space: Space, seed: int | None = None, stack: bool = False) -> None:
        self._init(seed, space, stack)

    def sample(self) -> Any:
        items = [self.feature_space.sample() for _ in range(self._rng.integers(_MOST_SAMPLED) + 1)]
        return np.stack(items) if self.stack else tuple(items)

    def contains(self, x: Any) -> bool:
        return isinstance(x, (tuple, list, np.ndarray)) and all(map(self.feature_space.contains, x))


class GraphInstance(NamedTuple):
    nodes: Array
    edges: Array
    edge_links: Array


GraphInstance.__module__ = "rlshim.spaces"


class Graph(_Varying):
    __module__ = "rlshim.spaces"
    _fields = ("node_space", "edge_space")

    def __init__(self, node_space: Space, edge_space: Space, seed: int | None = None) -> None:
        self._init(seed, node_space, edge_space)

    def sample(self, num_nodes: int = _MOST_SAMPLED, num_edges: int = 1) -> GraphInstance:
        nodes = np.array([self.node_space.sample() for _ in range(num_nodes)])
        if self.edge_space is None or not num_edges:
            return GraphInstance(nodes, None, None)
        edges = np.array([self.edge_space.sample() for _ in range(num_edges)])
        return GraphInstance(nodes, edges, self._rng.integers(num_nodes, size=(num_edges, 2)))

    def contains(self, x: Any) -> bool:
        if getattr(x, "_fields", None) != GraphInstance._fields:
            return False
        if not all(map(self.node_space.contains, x.nodes)):
            return False
        if x.edges is None:
            return True
        links_fit = np.shape(x.edge_links) == (len(x.edges), 2)
        links_fit = links_fit and bool(np.isin(x.edge_links, range(len(x.nodes))).all())
        return links_fit and all(map(self.edge_space.contains, x.edges))


class Text(_Varying):
    __module__ = "rlshim.spaces"
    _fields = ("max_length", "min_length", "character_set")

    def __init__(
        self,
        max_length: int,
        *,
        min_length: int = 1,
        charset: Iterable[str] = string.ascii_letters + string.digits,
        seed: int | None = None,
    ) -> None:
        self._init(seed, int(max_length), int(min_length), frozenset(charset))

    def sample(self) -> str:
        length = self._rng.integers(self.min_length, self.max_length + 1)
        return "".join(self._rng.choice(sorted(self.character_set), length))

    def contains(self, x: Any) -> bool:
        fits = isinstance(x, str) and self.min_length <= len(x) <= self.max_length
        return fits and set(x) <= self.character_set


class OneOf(_Varying):
    __module__ = "rlshim.spaces"
    _fields = ("spaces",)

    def __init__(self, spaces: Iterable[Space], seed: int | None = None) -> None:
        self._init(seed, tuple(spaces))

    def sample(self) -> tuple[int, Any]:
        index = int(self._rng.integers(len(self.spaces)))
        return index, self.spaces[index].sample()

    def contains(self, x: Any) -> bool:
        is_pair = isinstance(x, tuple) and len(x) == 2 and x[0] in range(len(self.spaces))
        return is_pair and bool(self.spaces[x[0]].contains(x[1]))


def best_class(name: str) -> Any:
    """The library's own where it has one with gymnasium's parameters."""
    own, backport = getattr(gym.spaces, name, None), globals()[name]
    needed = {"Sequence": {"stack"}, "Text": {"charset", "min_length"}}.get(name, set())
    return own if own and needed <= set(Parameters(own).names) else backport


def rebuilt(space: Space, convert: Any) -> Space:
    """A space of any library in this Ray's. `convert` does that for its parts."""
    kind = kind_of(space)
    cls = best_class(str(kind))
    if kind == "Text":
        return cls(space.max_length, min_length=space.min_length, charset=space.character_set)
    if kind == "Sequence":
        return cls(convert(space.feature_space), stack=getattr(space, "stack", False))
    if kind == "OneOf":
        return cls(list(map(convert, space.spaces)))
    edges = space.edge_space
    return cls(convert(space.node_space), None if edges is None else convert(edges))

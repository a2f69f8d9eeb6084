"""One policy's weights with all that gives them meaning, and whether two of them fit together."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Iterator

import numpy as np

from rlshim.errors import ConfigError
from rlshim.weights.layer_names import BY_NAME


@dataclass
class Snapshot:
    """All but `tensors` is plain JSON data. None, or a missing entry, means unknown."""

    stack: str
    family: str
    tensors: dict[str, Any]
    activations: dict[str, str] = field(default_factory=dict)  # by layer
    # By role: the env's own space, then the forms that codecs give it.
    spaces: dict[str, list[Any]] = field(default_factory=dict)
    normalize_actions: bool | None = None
    # [agent or None, {count, mean, squares, clip, demean, destd}]; empty for no filter
    filters: list[list[Any]] | None = None
    acting: dict[str, Any] | None = None  # what `Actor.load` needs besides

    def description(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tensors"}

    def renamed(self, family: str, names: dict[str, str]) -> Snapshot:
        """With only the tensors that `names` has a new name for, and their activations."""
        layers = {old.rpartition(".")[0]: new.rpartition(".")[0] for old, new in names.items()}
        return replace(
            self,
            family=family,
            tensors={new: self.tensors[old] for old, new in names.items()},
            activations={layers[k]: name for k, name in self.activations.items() if k in layers},
        )


def mismatches(source: Snapshot, target: Snapshot) -> Iterator[str]:
    has_images = [any(np.ndim(x) == 4 for x in side.tensors.values()) for side in (source, target)]
    if has_images == [False, True] and target.family == BY_NAME:
        yield (
            "the network: the built one has a CNN, and the saved one took the image as a vector. "
            "environment(flatten_observations=True) builds that"
        )
        return
    if source.stack != target.stack and BY_NAME in (source.family, target.family):
        yield (
            "the network: only default MLPs are equivalent on the two API stacks, and "
            f"{'the saved' if source.family == BY_NAME else 'the built'} one is none"
        )
        return
    if source.family != target.family:
        yield f"the kind of network: saved {source.family}, built {target.family}"
        return
    for name in {**source.tensors, **target.tensors}:
        saved, built = (_shape(side.tensors.get(name)) for side in (source, target))
        if saved != built:
            yield f"the shape of {name}: saved {saved}, built {built}"
    for layer, saved in source.activations.items():
        if target.activations.get(layer, saved) != saved:
            yield f"the activation after {layer}: saved {saved}, built {target.activations[layer]}"
    for role in source.spaces:
        forms, built_forms = (_unbounded(side.spaces[role]) for side in (source, target))
        if forms[0] not in built_forms and built_forms[0] not in forms:
            yield f"the {role} space: saved {forms[0]!r:.300}, built {built_forms[0]!r:.300}"
    is_real = "'Box'" in repr(target.spaces["action"][0])
    seen = [side.spaces.get("action", [{}])[-1] for side in (source, target)]
    if all(form.get("type") == "Box" and "inf" in repr(form) for form in seen):
        # RLlib leaves these as they are, and only rlshim's codec may scale them.
        if any(seen[0][bound] != seen[1][bound] for bound in ("low", "high")):
            yield "the scaling of actions with an infinite bound: unscaled weights need normalize_actions=False"
    elif is_real and source.normalize_actions not in (None, target.normalize_actions):
        yield f"normalize_actions: saved {source.normalize_actions}, built {target.normalize_actions}"
    if source.filters is not None and bool(source.filters) != bool(target.filters):
        saved, built = ("MeanStdFilter" if side.filters else "none" for side in (source, target))
        yield f"the observation filter: saved {saved}, built {built}"
    elif source.filters and target.filters:
        for option in ("clip", "demean", "destd"):
            saved, built = (side[0][1][option] for side in (source.filters, target.filters))
            if saved != built:
                yield f"the observation filter's {option}: saved {saved}, built {built}"


def unknowns(source: Snapshot) -> list[str]:
    known = {
        "the activations": source.activations,
        "the observation space": source.spaces.get("observation"),
        "the action space": source.spaces.get("action"),
        "normalize_actions": source.normalize_actions is not None,
        "the observation filter": source.filters is not None,
    }
    return [what for what, value in known.items() if not value]


def _shape(tensor: Any) -> Any:
    return "nothing" if tensor is None else tuple(np.shape(tensor))


def _unbounded(described: Any) -> Any:
    """gym wrote the largest float32 where gymnasium writes infinity, as for CartPole."""
    if isinstance(described, dict):
        return {key: _unbounded(part) for key, part in described.items()}
    if isinstance(described, list):
        return [_unbounded(part) for part in described]
    is_huge = isinstance(described, float) and abs(described) > 3e38
    return str(described * np.inf) if is_huge else described


def filter_for(filters: dict[Any, Any], agent: Any) -> Any:
    """Files name each agent by its text."""
    for name in (agent, str(agent)):
        if name in filters:
            return filters[name]
    if len(filters) != 1:
        raise ConfigError(
            "The new API stack keeps an observation filter for each agent, and this policy serves "
            f"{list(filters)}. Pass one of them as agent_id."
        )
    return next(iter(filters.values()))

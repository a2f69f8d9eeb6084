"""One policy's weights under portable names, and whether two such snapshots fit together."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, Iterable, Iterator, List

import numpy as np

from rlshim._releases import checkpoints as layout
from rlshim._types import Array, Json
from rlshim.errors import CheckpointError

# Pairs of None, or an agent that has its own, and {count, mean, squares, clip, demean, destd}.
# That is empty for a filter that is nested, or the user's own.
Filters = List[Any]
UNKNOWN_FILTER = "nested, or of an unknown kind"
BY_NAME = "by_name"  # any other network: its parameters keep their names, within one stack
NETWORK = "network"  # an rlshim.Network: they keep its own names, on either stack
_IN_NETWORK = "rlshim_network."
_IN_DEFAULT = "rlshim_default."
_IN_MODEL_V2 = "rlshim_v2.model."
_BREAK = "~"  # no attribute has it in its name
_LAYER = re.compile(r"(\.(\d+|dueling_[AV]_\d+|[AV]))?(\._model\.0)?\.(weight|bias)|\.log_std")


@dataclass
class Snapshot:
    """All but `tensors` is plain JSON data. None, or a missing entry, means unknown."""

    stack: str
    family: str
    tensors: dict[str, Array]
    activations: dict[str, str] = field(default_factory=dict)  # by layer
    # By role: the env's own space, then the forms that codecs give it.
    spaces: dict[str, list[Any]] = field(default_factory=dict)
    normalize_actions: bool | None = None
    filters: Filters | None = None
    acting: Json | None = None  # what `Actor.load` needs besides
    wiring: Json | None = None  # of rlshim's default network
    # Of RLlib's default model: the "strides" of its convolutions, and for the old stack's DQN "dueling".
    model: Json = field(default_factory=dict)

    @property
    def filter_kind(self) -> str:
        if not self.filters:
            return "none"
        return "MeanStdFilter" if self.filters[0][1] else UNKNOWN_FILTER

    def require_known_filter(self, policy_id: str) -> None:
        if self.filter_kind == UNKNOWN_FILTER:
            raise CheckpointError(
                f"Policy {policy_id!r} cannot move: its observation filter is {UNKNOWN_FILTER}. "
                "Save and restore the whole algorithm."
            )

    def description(self) -> Json:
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
    if has_images == [False, True] and target.family != NETWORK:
        yield (
            "the network: the built one has a CNN, and the saved one took the image as a vector. "
            "environment(flatten_observations=True) builds that"
        )
        return
    is_alike = source.stack == target.stack or source.tensors.keys() & target.tensors.keys()
    if BY_NAME in (source.family, target.family) and not is_alike:
        yield (
            f"the network: {'the saved' if source.family == BY_NAME else 'the built'} one is "
            "particular to its API stack"
        )
        return
    if source.family != target.family:
        yield f"the kind of network: saved {source.family}, built {target.family}"
        return
    for name in {**source.tensors, **target.tensors}:
        saved, built = (_shape(side.tensors.get(name)) for side in (source, target))
        if saved != built:
            yield f"the shape of {name}: saved {saved}, built {built}"
    saved, built = _strides(source), _strides(target)
    if saved and built and saved[0] not in built:
        yield f"the strides in conv_filters: saved {saved[0]}, built {built[0]}"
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
    if source.filters is not None and source.filter_kind != target.filter_kind:
        yield f"the observation filter: saved {source.filter_kind}, built {target.filter_kind}"
    elif source.filters and target.filters and source.filter_kind != UNKNOWN_FILTER:
        for option in ("clip", "demean", "destd"):
            saved, built = (side[0][1][option] for side in (source.filters, target.filters))
            if saved != built:
                yield f"the observation filter's {option}: saved {saved}, built {built}"


def _strides(snapshot: Snapshot) -> list[Any]:
    """For each CNN, as far as they are known."""
    known = (snapshot.wiring or {}).get("images") or [snapshot.model]
    return [each["strides"] for each in known if each.get("strides")]


def unknowns(source: Snapshot) -> list[str]:
    known = {
        "the activations": source.activations,
        "the observation space": source.spaces.get("observation"),
        "the action space": source.spaces.get("action"),
        "normalize_actions": source.normalize_actions is not None,
        "the observation filter": source.filters is not None,
    }
    return [what for what, value in known.items() if not value]


def _shape(tensor: Array) -> object:
    return "nothing" if tensor is None else tuple(np.shape(tensor))


def _unbounded(described: Any) -> Any:
    """gym wrote the largest float32 where gymnasium writes infinity, as for CartPole."""
    if isinstance(described, dict):
        return {key: _unbounded(part) for key, part in described.items()}
    if isinstance(described, list):
        return [_unbounded(part) for part in described]
    is_huge = isinstance(described, float) and abs(described) > 3e38
    return str(described * np.inf) if is_huge else described


def followed_by(name: str, stack: str) -> str | None:
    """For a parameter of a target network, the one that it follows."""
    for prefix in layout.TARGET_PREFIXES[stack]:
        if name.startswith(prefix):
            return name[len(prefix) :]
    return None


def escaped(name: str) -> str:
    """A `Network`'s name for a parameter, with a break in each word that RLlib may act on."""
    for word in layout.LEARNERS_WORDS:
        name = name.replace(word, word[0] + _BREAK + word[1:])
    return name


def unescaped(name: str) -> str:
    return name.replace(_BREAK, "")


def portable_name(own: str) -> str:
    """For the default network's name of a weight or layer."""
    return re.sub(r"^head\.", "", unescaped(own))


def portable_names(native: Iterable[str], stack: str) -> tuple[str, dict[str, str]]:
    """The network's family, and the portable name of each native name that matters."""
    everything = [name for name in native if not name.endswith(layout.CONSTANT_SUFFIX)]
    names = [name for name in everything if followed_by(name, stack) not in everything]
    if any(_IN_NETWORK in name for name in names):
        return NETWORK, {
            name: unescaped(name.partition(_IN_NETWORK)[2]) for name in names if _IN_NETWORK in name
        }
    if any(_IN_MODEL_V2 in name for name in names):
        inner = {unescaped(x.partition(_IN_MODEL_V2)[2]): x for x in names if _IN_MODEL_V2 in x}
        family, renamed = portable_names(inner, layout.MODEL_V2_NAMES)
        return family, {inner[name]: new for name, new in renamed.items()}
    if any(_IN_DEFAULT in name for name in names):
        own = {x: portable_name(x.partition(_IN_DEFAULT)[2]) for x in names if _IN_DEFAULT in x}
        return "q_network" if "advantage.0.bias" in own.values() else "actor_critic", own
    for family, prefixes in layout.FAMILY_PREFIXES.items():
        if any(name.startswith(prefixes) for name in names):
            used = [name for name in names if not name.startswith(layout.UNUSED[family])]
            renamed = _rename(used, layout.FAMILIES[family][stack])
            if len(renamed) == len(used):
                return family, renamed
            break
    return BY_NAME, {name: name for name in names}


def actor_names(native: Iterable[str], stack: str) -> tuple[str, dict[str, str]]:
    """As `portable_names`, for a network of which only what acts has to be a default."""
    names = list(native)
    family, renamed = portable_names(
        (name for name in names if not name.startswith(layout.SAC_CRITIC_PREFIX)), stack
    )
    if family == "soft_actor_critic":
        return family, renamed
    return BY_NAME, {name: name for name in names}


def _rename(names: list[str], runs: dict[str, tuple[str, ...]]) -> dict[str, str]:
    """Layers are numbered in the order of their definition, which state dicts keep."""
    renamed = {}
    for run, prefixes in runs.items():
        layers: dict[str, int] = {}
        for prefix in prefixes:
            for name in names:
                layer, _, part = name.rpartition(".")
                fits = name.startswith(prefix) and _LAYER.fullmatch(name[len(prefix) :])
                if fits and (part == "log_std") == (run == "log_std"):
                    number = layers.setdefault(layer, len(layers))
                    renamed[name] = part if run == "log_std" else f"{run}.{number}.{part}"
    return renamed

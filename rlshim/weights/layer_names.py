"""Portable names for the parameters of default networks."""

from __future__ import annotations

import re
from typing import Iterable

from rlshim.releases import networks

BY_NAME = "by_name"  # any other network: its parameters keep their names, within one stack
NETWORK = "network"  # an rlshim.Network: they keep its own names, on either stack
_IN_NETWORK = "rlshim_network."
_BREAK = "~"  # no attribute has it in its name
_LAYER = re.compile(r"(\.(\d+|dueling_[AV]_\d+|[AV]))?(\._model\.0)?\.(weight|bias)|\.log_std")


def followed_by(name: str, stack: str) -> str | None:
    """For a parameter of a target network, the one that it follows."""
    for prefix in networks.TARGET_PREFIXES[stack]:
        if name.startswith(prefix):
            return name[len(prefix) :]
    return None


def disguised(name: str) -> str:
    """A `Network`'s name for a parameter, with a break in each word that RLlib may act on."""
    for word in networks.LEARNERS_WORDS:
        name = name.replace(word, word[0] + _BREAK + word[1:])
    return name


def undisguised(name: str) -> str:
    return name.replace(_BREAK, "")


def portable_names(native: Iterable[str], stack: str) -> tuple[str, dict[str, str]]:
    """The network's family, and the portable name of each native name that matters."""
    everything = [name for name in native if not name.endswith(networks.CONSTANT_SUFFIX)]
    names = [name for name in everything if followed_by(name, stack) not in everything]
    if any(_IN_NETWORK in name for name in names):
        return NETWORK, {
            name: undisguised(name.partition(_IN_NETWORK)[2])
            for name in names
            if _IN_NETWORK in name
        }
    for family, telltales in networks.TELLTALES.items():
        if any(name.startswith(telltales) for name in names):
            used = [name for name in names if not name.startswith(networks.UNUSED[family])]
            renamed = _rename(used, networks.FAMILIES[family][stack])
            if len(renamed) == len(used):
                return family, renamed
            break
    return BY_NAME, {name: name for name in names}


def actor_names(native: Iterable[str], stack: str) -> tuple[str, dict[str, str]]:
    """As `portable_names`, for a network of which only what acts has to be a default."""
    names = list(native)
    family, renamed = portable_names(
        (name for name in names if not name.startswith(networks.SAC_CRITIC_PREFIX)), stack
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

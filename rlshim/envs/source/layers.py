"""An env under its gym wrappers."""

from __future__ import annotations

from typing import Any

from rlshim.spaces.library import gym


class WrittenForRlshim:
    """Marks the instances of `rlshim.Env` and `rlshim.MultiAgentEnv`."""


def layers_of(env: Any) -> list[Any]:
    """The env's gym wrappers, the outermost first, and then the env."""
    layers = [env]
    while isinstance(env, gym.Wrapper) and not isinstance(env, WrittenForRlshim):
        env = getattr(env, "env", None)  # it has none early in its constructor
        layers.append(env)
    return layers

"""What `on_trajectory` gets: one agent's latest transitions, whose rewards it may rewrite."""

from __future__ import annotations

import copy
from types import MappingProxyType
from typing import Any, Callable, Mapping

import numpy as np
import tree

from rlshim._env.lives import env_id
from rlshim._stacks.interface import RawTrajectory
from rlshim._types import AgentID, Array
from rlshim.errors import ConfigError


class Trajectory:
    """Consecutive transitions of one agent in one episode, with a row for each.

    It has `agent_id`, `policy_id` and `episode_id`, and `terminated` and `truncated` for its last
    row. Only `rewards` can be changed.
    """

    agent_id: AgentID
    policy_id: str
    episode_id: str
    terminated: bool
    truncated: bool
    _is_made = False

    def __init__(self, raw: RawTrajectory, read: Callable[[str], Any], *, is_own: bool) -> None:
        self.agent_id, self.policy_id = env_id(raw.agent), raw.policy_id
        self.episode_id = raw.episode_id
        self.terminated, self.truncated = raw.terminated, raw.truncated
        self._raw, self._read = raw, read
        self._rewards = np.array(raw.rewards, np.float32)
        self._rewards.flags.writeable = is_own
        self._shown: dict[str, tuple[Any, Any]] = {}  # what the hook has got, and a copy of that
        self._is_made = True

    def __len__(self) -> int:
        return len(self._rewards)

    @property
    def rewards(self) -> Array:
        """A NumPy array. Change it in place, or assign an array or a tensor."""
        return self._rewards

    @rewards.setter
    def rewards(self, given: Any) -> None:
        values = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
        if values.shape != self._rewards.shape:
            raise ConfigError(
                f"The new rewards of agent {self.agent_id!r} have the shape {values.shape}. Give "
                f"one for each transition: {self._rewards.shape}."
            )
        self._rewards[:] = values

    @property
    def obs(self) -> Any:
        """Tensors, as the policy's network takes them."""
        return self._column("obs")

    @property
    def next_obs(self) -> Any:
        """Those that followed each action."""
        return self._column("next_obs")

    @property
    def actions(self) -> Any:
        """Tensors, as in a `Minibatch`."""
        return self._column("actions")

    @property
    def infos(self) -> tuple[Mapping[Any, Any], ...]:
        """The infos that came with `next_obs`."""
        return tuple(MappingProxyType(x) if isinstance(x, dict) else x for x in self._raw.infos)

    def _column(self, name: str) -> Any:
        if name not in self._shown:
            column = self._read(name)
            self._shown[name] = column, copy.deepcopy(column)
        return self._shown[name][0]

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_made and (name != "rewards" or not self._rewards.flags.writeable):
            raise self._lost(name)
        super().__setattr__(name, value)

    def _lost(self, name: str) -> ConfigError:
        return ConfigError(
            f"on_trajectory has changed the {name} of agent {self.agent_id!r}, which cannot take "
            "effect. Change only the rewards of `trajectory`; each agent has a call of its own."
        )

    def _check(self) -> None:
        """Raise unless all that the hook has written can be learnt from."""
        for name, (shown, kept) in self._shown.items():
            now, before = tree.flatten(shown), tree.flatten(kept)
            if len(now) != len(before) or not all(x.equal(y) for x, y in zip(now, before)):
                raise self._lost(name)
        if not np.isfinite(self._rewards).all():
            raise ConfigError(
                f"on_trajectory has given agent {self.agent_id!r} a reward that is not finite."
            )

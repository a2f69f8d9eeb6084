"""Callbacks that fire, and mean the same, on both stacks."""

from __future__ import annotations

import math
from typing import Any

from rlshim.envs.source.declarations import AgentID
from rlshim.envs.view.base import View
from rlshim.envs.view.single_agent import ONLY_AGENT, SingleAgentView
from rlshim.errors import ConfigError


class Episode:
    """One whole episode so far, as the env played it, wherever RLlib cuts its batches."""

    def __init__(self, id_: str, view: View) -> None:
        self.id_ = id_
        self.env = view.env  # the user's own
        self.custom_data: dict[str, Any] = {}  # scratch space
        self._totals = view.episode_totals
        self._has_one_agent = isinstance(view, SingleAgentView)
        self._logged: dict[str, tuple[float, int]] = {}  # sum and count

    def __len__(self) -> int:
        return self.length

    def __bool__(self) -> bool:
        return True

    @property
    def length(self) -> int:
        return self._totals.length

    @property
    def user_data(self) -> dict[str, Any]:
        """The old stack's name for `custom_data`."""
        return self.custom_data

    @property
    def agent_returns(self) -> dict[AgentID, float]:
        return dict(self._totals.returns)

    def get_return(self) -> float:
        """All that the env has paid to all agents."""
        return float(sum(self._totals.returns.values()))

    @property
    def last_infos(self) -> dict[Any, Any]:
        """The latest info of each agent by id; for a single-agent env, the info itself."""
        return self._totals.infos[ONLY_AGENT] if self._has_one_agent else dict(self._totals.infos)

    def log(self, name: str, value: float) -> None:
        """Add a value to `metrics(result).custom[name]`, the plain mean of all that were logged."""
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise ConfigError(
                f"episode.log({name!r}, ...) got {value!r}; it needs a finite number."
            )
        total, count = self._logged.get(name, (0.0, 0))
        self._logged[name] = total + number, count + 1


class Callbacks:
    """Override any hook, and name only the keywords that you use.

    Episode hooks run where the env does, on one instance for each sampler.
    """

    def on_episode_start(self, *, episode: Episode, **kwargs: Any) -> None:
        """After the env's reset."""

    def on_episode_step(self, *, episode: Episode, **kwargs: Any) -> None:
        """After each step in which an agent acted, the last one included."""

    def on_episode_end(self, *, episode: Episode, **kwargs: Any) -> None:
        """After the last step."""

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        """In the main process. `metrics(result)` works, and additions to `result` are returned."""

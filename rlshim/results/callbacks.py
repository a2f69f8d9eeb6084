"""Callbacks that fire, and mean the same, on both stacks."""

from __future__ import annotations

import math
from typing import Any, Callable

from rlshim.envs.source.declarations import AgentID
from rlshim.envs.source.dialects import ONLY_AGENT
from rlshim.envs.view.base import View
from rlshim.envs.view.single_agent import SingleAgentView
from rlshim.errors import ConfigError
from rlshim.helpers.forwarding import Forwarding
from rlshim.stacks.records import DEFAULT_POLICY


class Episode(Forwarding):
    """One whole episode so far, as the env played it, wherever RLlib cuts its batches.

    Any other attribute is that of RLlib's own episode, which differs between the stacks.
    """

    _native: Any = None
    _has_ended = False
    _ask: Callable[[AgentID], str]  # of RLlib

    def __init__(self, id_: str, view: View) -> None:
        self.id_ = id_
        self.env = view.env  # the user's own
        self.custom_data: dict[str, Any] = {}  # scratch space
        self._view, self._totals = view, view.episode_totals
        self._policies: dict[AgentID, str] = {}  # as RLlib has told them
        self._has_one_agent = isinstance(view, SingleAgentView)
        self._logged: dict[str, tuple[float, int]] = {}  # sum and count

    def _forwarded(self, name: str) -> Any:
        return getattr(self._native, name)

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

    def policy_of(self, agent: AgentID = None) -> str:
        """The id of the policy that plays this agent in this episode."""
        if self._has_one_agent:
            return DEFAULT_POLICY
        cast: Any = self._totals.cast
        if agent not in self._policies:
            is_ours = self._native is None or cast.script_for(agent)
            self._policies[agent] = cast.policy_of(agent) if is_ours else self._ask(agent)
        return self._policies[agent]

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

    def on_environment_created(self, *, env: Any, **kwargs: Any) -> None:
        """For each of the user's envs that samples."""

    def on_episode_created(self, *, episode: Episode, **kwargs: Any) -> None:
        """Before the episode has a step or an observation."""

    def on_episode_start(self, *, episode: Episode, **kwargs: Any) -> None:
        """After the env's reset."""

    def on_episode_step(self, *, episode: Episode, **kwargs: Any) -> None:
        """After each step in which an agent acted, the last one included."""

    def on_episode_end(self, *, episode: Episode, **kwargs: Any) -> None:
        """After the last step."""

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        """In the main process. `metrics(result)` works, and additions to `result` are returned."""

    def on_sample_end(self, *, samples: Any, **kwargs: Any) -> None:
        """`samples` are RLlib's own: a batch on the old stack, and episodes on the new."""

    def on_algorithm_init(self, *, algorithm: Any, **kwargs: Any) -> None:
        """In the main process, like all the hooks below, once the algorithm is built."""

    def on_evaluate_start(self, *, algorithm: Any, **kwargs: Any) -> None:
        """Before RLlib's own evaluation."""

    def on_evaluate_end(self, *, algorithm: Any, evaluation_metrics: Any, **kwargs: Any) -> None:
        """After it."""

    def on_checkpoint_loaded(self, *, algorithm: Any, **kwargs: Any) -> None:
        """After a restore."""

    def on_env_runners_recreated(self, *, algorithm: Any, **kwargs: Any) -> None:
        """After failed runners were restarted. It also gets `env_runner_indices`."""


def own_hooks(cls: type, base: type = Callbacks) -> list[str]:
    """The hooks that a subclass of `base` defines or overrides."""
    names = (name for name in dir(cls) if name.startswith("on_"))
    return [name for name in names if getattr(cls, name) is not getattr(base, name, None)]

"""Callbacks that fire, and mean the same, on both stacks, with the episode and logger they get."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Callable

import numpy as np

from rlshim._env.adapter import Adapter
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._helpers import Forwarding
from rlshim._metrics.metrics import LIFETIME_SUM
from rlshim._metrics.trajectory import Trajectory
from rlshim._releases.rllib_names import spelling_of
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._settings.context import PROFILE
from rlshim._stacks.state import LoggedValue
from rlshim._types import ONLY_AGENT, AgentID, Algorithm, AnyEnv, Batch, Json, Settings, overridable
from rlshim.errors import ConfigError, UnsupportedError


class Episode(Forwarding):
    """One whole episode so far, as the env played it, wherever RLlib cuts its batches.

    It has `id_`, your `env`, the dict `custom_data` for scratch, and the dict `custom_metrics`, whose
    entries reach `metrics`. Any other attribute is that of RLlib's own episode, which differs by stack.
    """

    _native: Any = None
    _has_ended = False
    _ask: Callable[[AgentID], str] | None = None  # RLlib, if it has played the episode

    def __init__(self, id_: str, adapter: Adapter) -> None:
        self.id_ = id_
        self.env = adapter.env  # the user's own
        self.custom_data: Json = {}  # scratch space
        self.custom_metrics: Json = {}  # as on the old stack; each counts once, like `log`
        self._hist_data: Json = {}
        self._media: Json = {}
        self._adapter, self._totals = adapter, adapter.episode_totals
        self._policies: dict[AgentID, str] = {}  # as RLlib has told them
        self._has_one_agent = isinstance(adapter, SingleAgentAdapter)
        self._logged: dict[str, tuple[float, int]] = {}  # sum and count

    def _forwarded(self, name: str) -> object:
        return getattr(self._native, name)

    def __len__(self) -> int:
        return self.length

    def __bool__(self) -> bool:
        return True

    @property
    def length(self) -> int:
        """The env's steps so far, as `len(episode)` gives them."""
        return self._totals.length

    @property
    def user_data(self) -> Json:
        """The old stack's name for `custom_data`."""
        return self.custom_data

    @property
    def agent_returns(self) -> dict[AgentID, float]:
        """The sum of each agent's rewards, by id."""
        return dict(self._totals.returns)

    def policy_of(self, agent: AgentID = None) -> str:
        """The id of the policy that plays this agent in this episode."""
        if self._has_one_agent:
            return DEFAULT_POLICY
        assignment: Any = self._totals.assignment
        if agent not in self._policies:
            ask = None if assignment.scripted_policy_for(agent) else self._ask
            self._policies[agent] = (ask or assignment.policy_of)(agent)
        return self._policies[agent]

    def get_return(self) -> float:
        """The sum of all agents' rewards."""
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

    def _log_all(self, custom_metrics: Json) -> None:
        entries: list[LoggedValue] = []
        is_series = (list, tuple, np.ndarray)  # the old stack takes their means
        means = {
            k: np.mean(x) if isinstance(x, is_series) and np.size(x) else x
            for k, x in custom_metrics.items()
        }
        Logger(entries, None).log_dict(means)
        self._logged.update(
            {name: (x, 1) for name, _, x in entries if x == x}
        )  # RLlib drops NaN too


class Callbacks:
    """Override any hook, and name only the keywords that you use.

    Episode hooks run where the env does, on one instance for each env runner.
    """

    @overridable
    def on_environment_created(self, *, env: AnyEnv, **kwargs: Any) -> None:
        """For each of the user's envs that samples."""

    @overridable
    def on_episode_created(self, *, episode: Episode, **kwargs: Any) -> None:
        """Before the episode has a step or an observation."""

    @overridable
    def on_episode_start(self, *, episode: Episode, **kwargs: Any) -> None:
        """After the env's reset."""

    @overridable
    def on_episode_step(self, *, episode: Episode, **kwargs: Any) -> None:
        """After each step in which an agent acted, the last one included."""

    @overridable
    def on_episode_end(self, *, episode: Episode, **kwargs: Any) -> None:
        """After the last step."""

    @overridable
    def on_train_result(self, *, algorithm: Algorithm, result: Json, **kwargs: Any) -> None:
        """In the main process. `metrics(result)` works, and additions to `result` are returned."""

    @overridable
    def on_trajectory(
        self, *, trajectory: Trajectory, others: list[Trajectory], network: Any, **kwargs: Any
    ) -> None:
        """For each agent's piece of an episode, before its targets. It may rewrite the rewards."""

    @overridable
    def on_sample_end(self, *, samples: Batch, **kwargs: Any) -> None:
        """After an env runner has sampled."""

    @overridable
    def on_algorithm_init(self, *, algorithm: Algorithm, **kwargs: Any) -> None:
        """In the main process, like all the hooks below, once the algorithm is built."""

    @overridable
    def on_evaluate_start(self, *, algorithm: Algorithm, **kwargs: Any) -> None:
        """Before RLlib's own evaluation."""

    @overridable
    def on_evaluate_end(
        self, *, algorithm: Algorithm, evaluation_metrics: Any, **kwargs: Any
    ) -> None:
        """After it."""

    @overridable
    def on_checkpoint_loaded(self, *, algorithm: Algorithm, **kwargs: Any) -> None:
        """After a restore."""

    @overridable
    def on_env_runners_recreated(self, *, algorithm: Algorithm, **kwargs: Any) -> None:
        """After failed runners were restarted. It also gets `env_runner_indices`."""


def own_hooks(cls: type, base: type = Callbacks) -> list[str]:
    """The hooks that a subclass of `base` defines or overrides."""
    names = (name for name in dir(cls) if name.startswith("on_") and getattr(cls, name) is not None)
    return [name for name in names if getattr(cls, name) is not getattr(base, name, None)]


def users_hooks(cls: type) -> list[str]:
    """Those that it does not inherit from RLlib."""
    return [
        x
        for x in own_hooks(cls)
        if not getattr(getattr(cls, x), "__module__", "").startswith("ray.")
    ]


def derived_from_ours(cls: Any, **body: object) -> type:
    """Return a subclass whose hooks rlshim calls, and not RLlib."""
    inherited = set(own_hooks(cls)) - set(users_hooks(cls))
    body = {**{name: getattr(Callbacks, name, None) for name in inherited}, **body}
    bases = (cls,) if issubclass(cls, Callbacks) else (cls, Callbacks)
    return type(cls)(cls.__name__, bases, body)


class Logger(Forwarding):
    """Numbers go to `metrics(result).custom`, and all goes on to RLlib's logger if there is one."""

    def __init__(self, entries: list[LoggedValue], native: Any) -> None:
        self._entries, self._native = entries, native

    def log_value(self, key: str | tuple[str, ...], value: Any, **options: Any) -> None:
        self._note(key, value, options)
        if self._native is not None:
            self._native.log_value(key, value, **_mergeable(options))

    def log_dict(self, values: Mapping[str, Any], *, key: Any = None, **options: Any) -> None:
        self._note(key or (), values, options)
        if self._native is not None:
            self._native.log_dict(values, key=key, **_mergeable(options))

    def _note(self, key: Any, value: Any, options: Settings) -> None:
        path = key if isinstance(key, tuple) else (key,)
        if isinstance(value, Mapping):
            for name, part in value.items():
                self._note((*path, name), part, options)
        elif isinstance(value, Real) or getattr(value, "shape", None) == ():
            self._entries.append(
                ("/".join(map(str, path)), options.get("reduce") or "mean", float(value))
            )

    def _forwarded(self, name: str) -> object:
        if self._native is None:
            raise UnsupportedError(
                f"This Ray has no MetricsLogger on this API stack, so there is no {name}. "
                "Use log_value or log_dict, which work everywhere."
            )
        return getattr(self._native, name)


def _mergeable(options: Settings) -> Json:
    """Where RLlib needs a window, one that is as long as its moving average remembers."""
    if options.get("reduce") == LIFETIME_SUM:
        return {**options, "reduce": spelling_of(PROFILE, LIFETIME_SUM)}
    is_moving = options.get("reduce", "mean") == "mean" and not options.get("window")
    if not (is_moving and PROFILE.means_need_a_window):
        return options
    return {**options, "window": round(1 / (options.get("ema_coeff") or 0.01)), "ema_coeff": None}

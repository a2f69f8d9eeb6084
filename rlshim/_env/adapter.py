"""What every adapter shares: it holds the user's env, and speaks the installed Ray's protocol."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, ContextManager

import numpy as np

from rlshim._codecs.specs import SpaceMismatch
from rlshim._env.adapter_config import AdapterConfig, EpisodeTotals
from rlshim._env.autowrap.callers import find_runner
from rlshim._env.env_apis import EnvApi
from rlshim._env.env_call import EnvCall
from rlshim._env.extras import Extras
from rlshim._env.scope import UNDER_CONFIG
from rlshim._helpers import Forwarding, warn
from rlshim._hooks import Order, hook
from rlshim._stacks.handle import RunnerHandle
from rlshim._stacks.state import RunnerState
from rlshim._types import ONLY_AGENT, AgentID, AnyEnv, Settings, Space
from rlshim.errors import DataLossWarning, EnvError, RlshimError

_NO_SCOPE = contextlib.nullcontext()


class Adapter(Forwarding):
    """The user's env is `.env`. Public attributes that the adapter lacks are read and set there."""

    env: AnyEnv
    _env_api: EnvApi
    _has_agents = False
    _is_first_copy = True  # the adapters of a batched simulator all have the same `env`
    _skip_env_checking = True  # RLlib's checker rejects valid envs and plays illegal moves

    def __init__(
        self, env_api: EnvApi, adapter_config: AdapterConfig, handle: RunnerHandle | None
    ) -> None:
        vars(self)["env"] = env_api.env
        self._adapter_config = adapter_config
        self._totals = EpisodeTotals({})
        self._runner_state = handle.state if handle else RunnerState()
        self._handle = handle
        for function in self._runner_state.kept_calls.values():
            function(self.env)
        self._next_seed: int | None = None
        self._was_reset = self._is_building = False
        self._first_error: RlshimError | None = None
        self._warned: set[str] = set()
        self._extras = Extras(self) if adapter_config.layouts else None
        self._runners_seed: int | None = None
        self._before_reset: Callable[[], None] | None = None
        self._recording: Any = None  # of the episode under way
        if adapter_config.observation_fn:
            for name in ("reset", "step"):
                hook(env_api, name, self._with_other_observations, Order.CORRECTION)
        if handle:
            handle.when_known(self._meet_runner)

    def _with_other_observations(self, env_api: EnvApi, call: Any, /, *args: Any) -> Any:
        seen, *rest = call(*args)
        change: Any = self._adapter_config.observation_fn
        if not self._has_agents:
            return (change({ONLY_AGENT: seen}, self._handle)[ONLY_AGENT], *rest)
        return (seen and change(seen, self._handle), *rest)

    def _meet_runner(self) -> None:
        """A reset that the runner's constructor has tried before this does not count."""
        handle = self._handle
        assert handle is not None
        handle.stack.runner.attach(handle.runner, has_agents=self._has_agents)
        if handle.evaluates:
            self._adapter_config = self._adapter_config.for_evaluation()
        self._was_reset = False

    @property
    def _scope(self) -> ContextManager[None]:
        return UNDER_CONFIG if self._adapter_config.is_rlshims else _NO_SCOPE

    def _forwards(self, name: str) -> bool:
        return super()._forwards(name) and name != "env"

    def _forwarded(self, name: str) -> object:
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "env" or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def __repr__(self) -> str:
        return f"<rlshim adapter of {self.env!r}>"

    __str__ = __repr__

    @property
    def episode_totals(self) -> EpisodeTotals:
        return self._totals

    def players(self, totals: EpisodeTotals) -> list[Any]:
        """Return the agents that took part in that episode."""
        return list(totals.acted)

    def player_of(self, agent: AgentID) -> tuple[str, bool, list[Space]]:
        """Return the agent's policy in this episode, whether that is scripted, and the agent's spaces."""
        raise NotImplementedError

    def has_ended(self, agent: AgentID) -> bool:
        """Tell whether the agent has ended before its episode."""
        return False

    def before_next_reset(self, function: Callable[[], None]) -> None:
        """Some vector envs reset an env before the env runner has heard of the episode's end."""
        self._before_reset = function

    @property
    def metadata(self) -> Settings:
        return dict(getattr(self.env, "metadata", None) or {})

    @property
    def render_mode(self) -> object:
        return getattr(self.env, "render_mode", None)

    def render(self, *args: Any, **kwargs: object) -> Any:
        return self.env.render(*args, **kwargs)

    def _start_recording(self, is_wanted: bool = True) -> None:
        if self._recording:  # also if the env has since turned out to be one for evaluation
            self._recording.abandon()
        is_recorded = is_wanted and self._adapter_config.output
        self._recording = self._adapter_config.new_recording(self) if is_recorded else None

    def close(self) -> None:
        self._runner_state.finish_recordings()
        self._env_api.close()
        if hasattr(self.env, "close"):
            self.env.close()

    def reset(self, *, seed: int | None = None, options: object = None) -> Any:
        if self._first_error:
            raise self._first_error
        is_first = not self._was_reset
        try:
            with self._scope:
                return self._reset(seed, options)
        except RlshimError as error:
            if is_first and self._handle:  # some releases take it for a sign of gym's old API
                self._first_error = error
            self._runner_state.note_failure(error)
            raise

    def step(self, action: Any) -> Any:
        if type(action) is EnvCall:
            return action.answered_by(self.env)
        try:
            with self._scope:
                return self._step(action)
        except RlshimError as error:
            self._runner_state.note_failure(error)
            raise

    def _reset(self, seed: int | None, options: object) -> object:
        raise NotImplementedError

    def _step(self, action: Any) -> object:
        raise NotImplementedError

    def seed(self, seed: int | None = None) -> list[int | None]:
        """This is how RLlib seeds before gymnasium. The seed belongs to the next reset only."""
        self._next_seed = seed
        return [seed]

    @property
    def pending_seed(self) -> int | None:
        return self._next_seed

    def seed_for_reset(self, seed: int | None) -> int | None:
        """RLlib's own seeds may be missing, equal for two envs, or the same in each evaluation."""
        if self._before_reset:
            waiting, self._before_reset = self._before_reset, None
            waiting()
        self._refuse_unexpected_mask()
        if seed is None:
            seed = self._next_seed
        if not self._was_reset:
            if self._handle is None:
                self._look_for_runner()
            own = self._handle.next_seed() if self._handle else None
            if own is not None:
                self._runners_seed, seed, self._is_building = seed, own, True
        elif self._is_building and self._totals.is_over is None and self._runners_seed is None:
            self._runners_seed, seed = seed, None  # some releases try a reset before they seed
        elif seed == self._runners_seed:
            seed = None
        self._is_building &= self._totals.is_over is None
        self._next_seed, self._was_reset = None, True
        if self._extras and seed is not None:
            self._extras.rng = np.random.default_rng(seed)
        return seed

    def _look_for_runner(self) -> None:
        """Under RLlib's own config, an adapter may have been made before its runner."""
        self._handle = find_runner()
        if self._handle:
            self._runner_state = self._handle.state

    def _refuse_unexpected_mask(self) -> None:
        key, infos = self._adapter_config.unexpected_mask_key, self._totals.infos.values()
        if key and any(isinstance(info, dict) and key in info for info in infos):
            raise EnvError(
                f"{self._env_api.name} gives {key!r} in its infos, but not at reset, so the model was "
                f"built without it. Say environment(action_mask_key={key!r}), or None to ignore it."
            )

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            is_remote = self._handle and self._handle.worker_index
            if self._adapter_config.is_rlshims and is_remote:
                self._runner_state.stats.warnings[kind] = message
            else:
                warn(DataLossWarning(message, kind))

    def _mismatch(self, mismatch: SpaceMismatch, role: str, where: str) -> EnvError:
        fix = (
            "Check the policy's action space; NaN means that training has diverged"
            if role == "action"
            else "Correct the env or its space; rlshim.check_env lists every such fault"
        )
        return EnvError(
            f"{where} of {self._env_api.name}: {role}{mismatch.path} should have "
            f"{mismatch.expected}, but has {mismatch.found}. {fix}."
        )

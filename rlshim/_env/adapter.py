"""What every adapter shares: it holds the user's env, and speaks the installed Ray's protocol."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

import numpy as np

from rlshim._checkpoints.descriptions import running_stat
from rlshim._codecs.conversions import Codec
from rlshim._codecs.masks import allows_an_action, made_legal
from rlshim._codecs.observations import PackedCodec
from rlshim._codecs.previous import previous_entries
from rlshim._codecs.specs import Layout, SpaceMismatch, flat_state
from rlshim._env.adapter_config import AdapterConfig, EpisodeTotals
from rlshim._env.autowrap.callers import find_runner
from rlshim._env.buffer import as_reward
from rlshim._env.env_apis import EnvApi
from rlshim._helpers import Forwarding, warn
from rlshim._offline.recording import Recording
from rlshim._stacks.choice import RunnerHandle
from rlshim._stacks.state import runner_state
from rlshim._types import AgentID, AnyEnv, Array, ByAgent, Filter, Settings, Space
from rlshim.errors import DataLossWarning, EnvError, RlshimError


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
        self._runner_state = runner_state(handle and handle.runner)
        self._handle = handle
        if handle and handle.runner is not None:
            handle.stack.runner.attach(handle.runner)
        for function in self._runner_state.kept_calls.values():
            function(self.env)
        self._next_seed: int | None = None
        self._was_reset = self._is_building = False
        self._first_error: RlshimError | None = None
        self._warned: set[str] = set()
        self._extras = Extras(self) if adapter_config.layouts else None
        self._runners_seed: int | None = None
        self._before_reset: Callable[[], None] | None = None
        self._recording: Recording | None = None  # of the episode under way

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
        """The agents that took part in that episode."""
        return list(totals.acted)

    def player_of(self, agent: AgentID) -> tuple[str, bool, list[Space]]:
        """The agent's policy in this episode, whether that is scripted, and the agent's spaces."""
        raise NotImplementedError

    def has_ended(self, agent: AgentID) -> bool:
        """Before the episode has."""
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
        if self._adapter_config.output:
            if self._recording:
                self._recording.abandon()
            self._recording = Recording(self) if is_wanted else None

    def close(self) -> None:
        self._runner_state.finish_recordings()
        if hasattr(self.env, "close"):
            self.env.close()

    def reset(self, *, seed: int | None = None, options: object = None) -> Any:
        if self._first_error:
            raise self._first_error
        is_first = not self._was_reset
        try:
            return self._reset(seed, options)
        except RlshimError as error:
            if is_first and self._handle:  # some releases take it for a sign of gym's old API
                self._first_error = error
            self._runner_state.note_failure(error)
            raise

    def step(self, action: Any) -> Any:
        try:
            return self._step(action)
        except RlshimError as error:
            self._runner_state.note_failure(error)
            raise

    def _reset(self, seed: int | None, options: object) -> object:
        raise NotImplementedError

    def _step(self, action: Any) -> object:
        raise NotImplementedError

    def seed(self, seed: int | None = None) -> list[int | None]:
        """How RLlib seeds before gymnasium. The seed belongs to the next reset only."""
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
            self._handle = self._handle or find_runner()
            self._runner_state = runner_state(self._handle and self._handle.runner)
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
            if self._adapter_config.keeps_totals and self._handle and self._handle.worker_index:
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


class Extras:
    """It is shown each step before the step's observations are encoded."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self._everyone: dict[AgentID, Codec] | None = None
        self.rng = np.random.default_rng()
        layouts = adapter._adapter_config.layouts.values()
        self._looks_back = any(x.previous_action or x.previous_reward for x in layouts)
        self.start_episode()

    def start_episode(self) -> None:
        self._actions: ByAgent = {}  # each agent's latest, as RLlib gave it
        self._earned: ByAgent = {}  # since then

    def start_life(self, agent: AgentID) -> None:
        self._actions.pop(agent, None)
        self._earned.pop(agent, None)

    def note_action(self, agent: AgentID, action: object) -> None:
        if self._looks_back:
            self._actions[agent], self._earned[agent] = action, 0.0

    def note_rewards(self, rewards: ByAgent) -> None:
        for agent in self._earned.keys() & rewards.keys():
            with contextlib.suppress(SpaceMismatch):  # the adapter goes on to report it
                self._earned[agent] += as_reward(rewards[agent])

    def look_at(self, observations: ByAgent, infos: ByAgent) -> None:
        self._observations, self._infos = observations, infos
        self._state: Any = None
        self.without_actions: set[AgentID] = set()  # their masks allow nothing
        self._to_enforce: dict[AgentID, tuple[Array, Layout]] = {}

    def legal(self, agent: AgentID, action: object) -> object:
        """For a model that cannot obey a mask. To it, a forbidden move means a random legal one."""
        known = self._to_enforce.get(agent)
        return made_legal(action, *known, self.rng) if known else action

    def complete(
        self, agent: AgentID, codec: PackedCodec, observation: Any, encoded: Array, step: int
    ) -> None:
        layout = codec.layout
        try:
            mask = (
                codec.add_mask(encoded, observation, self._infos.get(agent))
                if layout.choices
                else None
            )
        except SpaceMismatch as mismatch:
            raise self.error(
                agent, step, f"should have {mismatch.expected}, but has {mismatch.found}"
            ) from None
        if mask is not None and not allows_an_action(mask, layout.choices):
            self.without_actions.add(agent)
        if layout.redraws:
            self._to_enforce.update({} if mask is None else {agent: (mask, layout)})
            return
        if layout.state:
            if self._state is None:
                self._state = (
                    flat_state(self._adapter.env.state())
                    if layout.state_is_envs
                    else self._of_everyone()
                )
            if self._state.size != layout.state:
                raise EnvError(
                    f"Step {step} of {self._adapter._env_api.name}: state() has {self._state.size} "
                    f"entries, and had {layout.state} at first. Keep its size fixed."
                )
            encoded[layout.core : layout.core + layout.state] = self._state
        if layout.previous_action or layout.previous_reward:
            before = self._actions.get(agent), self._earned.get(agent, 0.0)
            encoded[layout.previous] = previous_entries(layout, *before)
        self.keep_signs(codec, observation, encoded)

    def keep_signs(self, codec: PackedCodec, observation: Any, encoded: Array) -> None:
        handle = self._adapter._handle
        if self._adapter._adapter_config.is_filtered and handle:
            vector = encoded if isinstance(encoded, np.ndarray) else codec.flat.convert(observation)
            for each in handle.stack.runner.filters_of_shape(handle.runner, vector.shape):
                keep_signs(each, vector, codec.flags)

    def error(self, agent: AgentID, step: int, fault: str) -> EnvError:
        return EnvError(
            f"Agent {agent!r}, step {step} of {self._adapter._env_api.name}: its action mask {fault}. "
            "Correct the env, or turn masks off with environment(action_mask_key=None)."
        )

    def _of_everyone(self) -> Array:
        if self._everyone is None:
            self._everyone = self._adapter.flat_codecs()
        seen = self._observations
        return np.concatenate(
            [
                np.zeros(codec.space.shape, np.float32)
                if seen.get(agent) is None
                else codec.convert(seen[agent])
                for agent, codec in self._everyone.items()
            ]
        )


def keep_signs(
    observation_filter: Filter, vector: Array, flags: Any, *, updates: bool = True
) -> None:
    """A filter subtracts the mean, so a 1 stays positive once the filter has seen a 0 there."""
    stat, (count, mean, _) = running_stat(observation_filter)
    means = np.ravel(getattr(stat, mean))
    is_new = updates and not getattr(stat, count)
    if flags.size and (is_new or (means[flags[flags < len(means)]] >= 1).any()):
        zeroed = vector.copy()
        zeroed[flags] = 0
        observation_filter(zeroed)

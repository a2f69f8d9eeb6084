"""Turns RLlib's `ExternalEnv` and `ExternalMultiAgentEnv` into envs that are reset and stepped.

The simulator runs in a thread. It waits in `get_action` until the env runner steps it.
"""

from __future__ import annotations

import copy
import queue
import threading
import uuid
from typing import Any, NamedTuple

from rlshim._env.buffer import as_reward
from rlshim._env.env_apis import MultiAgentApi, SingleAgentApi
from rlshim._hooks import provide
from rlshim._types import ALL, ONLY_AGENT, AnyEnv, ByAgent, Json, Step
from rlshim.errors import EnvError

_STOP = object()  # in place of an action
_PATIENCE_S = 5


def external_api_of(env: AnyEnv) -> MultiAgentApi | SingleAgentApi | None:
    bases = {base.__name__ for base in type(env).__mro__}
    if "ExternalMultiAgentEnv" in bases:
        return _ExternalMultiAgentApi(env)
    return _ExternalApi(env) if "ExternalEnv" in bases else None


class _Turn(NamedTuple):
    """What the simulator has logged, up to the point where it waits or the episode ends."""

    observations: ByAgent
    rewards: ByAgent
    dones: ByAgent
    infos: ByAgent


class _Simulator:
    """It stands in for the methods that the simulator calls, and is an env with several agents."""

    def __init__(self, env: AnyEnv, has_agents: bool) -> None:
        self._env, self._has_agents, self._name = env, has_agents, type(env).__name__
        self._turns: queue.SimpleQueue[_Turn | BaseException] = queue.SimpleQueue()
        self._actions: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=self._name, daemon=True)
        self._episode_id: object = None
        self._logged, self._has_asked = _Turn({}, {}, {}, {}), False
        self._waiting: _Turn | None = None  # for its actions
        self._failure: BaseException | None = None
        for name in ("start_episode", "get_action", "log_action", "log_returns", "end_episode"):
            provide(env, name, getattr(self, name))

    # In the simulator's thread

    def _run(self) -> None:
        try:
            self._env.run()
            raise EnvError(f"{self._name}.run() has returned. Let it start episodes for ever.")
        except BaseException as error:
            self._turns.put(error)

    def start_episode(self, episode_id: object = None, training_enabled: bool = True) -> object:
        if self._episode_id is not None:
            raise self._refusal("starts an episode while another is open", "End that one first")
        if not training_enabled:
            raise self._refusal(
                "has training_enabled=False", "Use rlshim.evaluate for such episodes"
            )
        self._episode_id = uuid.uuid4().hex if episode_id is None else episode_id
        self._logged, self._has_asked = _Turn({}, {}, {}, {}), False
        return self._episode_id

    def get_action(self, episode_id: object, observation: Any = None, **named: Any) -> Any:
        self._hand_over(episode_id, named.get("observation_dict", observation), is_over=False)
        self._has_asked, actions = True, self._actions.get()
        if actions is _STOP:
            raise SystemExit  # which `except Exception` lets pass
        return actions if self._has_agents else actions[ONLY_AGENT]

    def log_action(self, *_: object, **__: object) -> None:
        route = "Call get_action, or record such actions and train from the recording"
        raise self._refusal("calls log_action, with an action that no policy has drawn", route)

    def log_returns(
        self, episode_id: object, reward: Any = None, info: Any = None,
        multiagent_done_dict: ByAgent | None = None, **named: Any,
    ) -> None:  # fmt: skip
        self._check(episode_id)
        rewards, info = self._logged.rewards, named.get("info_dict", info)
        for agent, paid in self._by_agent(named.get("reward_dict", reward)).items():
            rewards[agent] = rewards.get(agent, 0.0) + as_reward(paid)
        self._logged.dones.update(multiagent_done_dict or {})
        self._logged.infos.update(self._by_agent(info) if info else {})

    def end_episode(self, episode_id: object, observation: Any = None, **named: Any) -> None:
        self._check(episode_id)
        if self._has_asked:  # or else it holds no transition
            self._hand_over(episode_id, named.get("observation_dict", observation), is_over=True)
        self._episode_id = None

    def _hand_over(self, episode_id: object, observation: Any, *, is_over: bool) -> None:
        self._check(episode_id)
        observations = copy.deepcopy(self._by_agent(observation))  # it goes on after an ending
        _, rewards, dones, infos = self._logged
        self._logged = _Turn({}, {}, {}, {})
        self._turns.put(_Turn(observations, rewards, {**dones, ALL: is_over}, copy.deepcopy(infos)))

    def _by_agent(self, value: Any) -> ByAgent:
        return dict(value or {}) if self._has_agents else {ONLY_AGENT: value}

    def _check(self, episode_id: object) -> None:
        if self._episode_id is None or episode_id != self._episode_id:
            raise self._refusal(
                f"names the episode {episode_id!r}, which is not open", "Start it first"
            )

    def _refusal(self, found: str, route: str) -> EnvError:
        error = EnvError(f"{self._name} {found}. {route}.")
        self._turns.put(error)  # the simulator may catch it, or may be in a thread of its own
        return error

    # In the env runner's thread

    def reset(self) -> tuple[ByAgent, ByAgent]:
        """A simulator cannot be reset, so in mid-episode a new one starts where it stands."""
        if self._thread.ident is None:
            self._thread.start()
        self._waiting = turn = self._waiting or self._next_turn()
        alive = {agent: x for agent, x in turn.observations.items() if not turn.dones.get(agent)}
        return alive, turn.infos

    def step(self, actions: ByAgent) -> Step:
        early = self._waiting.rewards if self._waiting else {}  # from before the first action
        self._actions.put(actions)
        turn = self._next_turn()
        rewards = {
            a: early.get(a, 0.0) + turn.rewards.get(a, 0.0) for a in {**early, **turn.rewards}
        }
        self._waiting = None if turn.dones[ALL] else turn._replace(rewards={})
        return turn.observations, rewards, turn.dones, {ALL: False}, turn.infos

    def _next_turn(self) -> _Turn:
        turn = self._failure or self._turns.get()
        if isinstance(turn, BaseException):
            self._failure = turn
            raise turn
        return turn

    def close(self) -> None:
        self._actions.put(_STOP)
        if self._thread.ident is not None:
            self._thread.join(_PATIENCE_S)


class _External:
    """The first base of an API whose env has neither `reset` nor `step`."""

    has_agents: bool
    earned: Any
    meter: Any
    values_per_step: int | None

    def __init__(self, env: AnyEnv) -> None:
        self.env = self.declarations = env
        self.name, self.values_per_step = type(env).__name__, 5
        self._simulator = vars(env).get("rlshim_simulator") or _Simulator(env, self.has_agents)
        env.__dict__["rlshim_simulator"] = self._simulator

    @property
    def takes_seed(self) -> bool:
        return callable(getattr(self.env, "seed", None))

    def _reset(self, seed: int | None) -> tuple[ByAgent, ByAgent]:
        if seed is not None and self.takes_seed:
            self.env.seed(seed)
        self.earned = None if self.earned is None else {}
        return self._simulator.reset()

    def _step(self, actions: ByAgent) -> Step:
        step = self._simulator.step(actions)
        if self.earned is not None:
            self.meter(step[1])
        return step

    def close(self) -> None:
        self._simulator.close()


class _ExternalMultiAgentApi(_External, MultiAgentApi):
    has_agents = True

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        return self._reset(seed)

    def step(self, actions: ByAgent) -> Step:
        return self._step(actions)


class _ExternalApi(_External, SingleAgentApi):
    has_agents = False

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        observations, infos = self._reset(seed)
        return observations[ONLY_AGENT], infos.get(ONLY_AGENT, {})

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Json]:
        observations, rewards, dones, _, infos = self._step({ONLY_AGENT: action})
        reward, info = rewards.get(ONLY_AGENT, 0.0), infos.get(ONLY_AGENT, {})
        return observations[ONLY_AGENT], reward, dones[ALL], False, info

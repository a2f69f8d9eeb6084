"""Plays episodes of one env and writes down its faults."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, Iterator

import numpy as np

from rlshim._check.report import REPAIRS, Finding, Report, repairs_in
from rlshim._check.values import Chooser, checked_leaves, digest_of, mask_in, random_action
from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.specs import CodecSpec, spec_of
from rlshim._env.adapter import Adapter
from rlshim._env.buffer import Problem, TransitionBuffer
from rlshim._env.declarations import AgentSpaces, declared, id_lists
from rlshim._env.env_apis import MultiAgentApi, SingleAgentApi
from rlshim._env.lives import Lives
from rlshim._env.multi_agent import MultiAgentAdapter
from rlshim._env.recognition import env_api_of
from rlshim._env.team_reward import TeamReward, with_shares
from rlshim._types import ALL, AgentID, AnyEnv, ByAgent, Space, Step

HARMLESS = ("comeback", "respawn", "unclaimed reward")  # a valid game may have these
# For each kind of the transition buffer's problems: what was expected, and the path.
_EXPECTED = {
    "bad reward": ("one finite number", "reward"),
    "unclaimed reward": ("rewards only for agents that act", "reward"),
    "team reward": ("one meaning for it", "reward"),
    "respawn": ("an ended agent to stay done", ""),
    "comeback": ("an ended agent to stay done", ""),
}


class _OneAgent:
    """A single-agent env as a multi-agent one whose only agent is None."""

    def __init__(self, env_api: SingleAgentApi) -> None:
        self._env_api = env_api

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ByAgent]:
        observation, info = self._env_api.reset(seed)
        return {None: observation}, {None: info}

    def step(self, actions: ByAgent) -> Step:
        observation, reward, terminated, truncated, info = self._env_api.step(actions.get(None))
        return (
            {None: observation},
            {None: reward},
            {ALL: terminated},
            {ALL: truncated},
            {None: info},
        )


class Inspector:
    def __init__(self, env: AnyEnv, report: Report, chooser: Chooser | None) -> None:
        is_adapter = isinstance(env, Adapter)
        known = isinstance(env, MultiAgentAdapter) if is_adapter else None
        self.env_api = env_api_of(env.env if is_adapter else env, known, seed=0)
        self._env, self._report, self._chooser = self.env_api.declarations, report, chooser
        self._agent_spaces: AgentSpaces | None = None
        self._specs: dict[AgentID, tuple[Space, CodecSpec]] = {}
        self._noted: set[tuple[str, AgentID, str, int]] = set()
        self._arrays: dict[tuple[AgentID, str], tuple[Any, Any]] = {}
        self._team_reward = TeamReward(self._note_problem)
        self.episode = self.step = 0
        self.crash: BaseException | None = None

    def note(self, into: list[Finding], kind: str, agent: AgentID, path: str, *words: str) -> None:
        """`words` are what was expected, what was found, and the fix."""
        if (kind, agent, path, id(into)) not in self._noted:
            self._noted.add((kind, agent, path, id(into)))
            into.append(Finding(kind, agent, self.episode, self.step, path, *words))

    def play(self, seed: int, moves: list[ByAgent]) -> Iterator[ByAgent]:
        """Yield a digest of each step. Actions come from `moves`, which grows where it ends."""
        self.step = 0
        player: Any = self.env_api
        if isinstance(self.env_api, MultiAgentApi):
            self._agent_spaces = self._agent_spaces or AgentSpaces(
                self._env, lambda: player.reset(seed)[0]
            )
        else:
            player = _OneAgent(self.env_api)
        complete = self._agent_spaces.complete if self._agent_spaces else frozenset()
        if getattr(self.env_api.env, "respawns", False) is True:
            complete = frozenset()
        buffer = TransitionBuffer(self._observe, self._note_problem, possible_agents=complete)
        self._lives = Lives()
        rng = np.random.default_rng(seed)
        observations, infos = player.reset(seed)
        step: Step = (observations, {}, {}, {}, infos)
        while True:
            self._digest: ByAgent = {}
            self._inspect(step, buffer)
            yield self._digest
            if buffer.over:
                return
            asked = dict(buffer.asked)
            if asked:
                infos = buffer.emit()[4]
            if len(moves) == self.step:
                moves.append({a: self._choose(a, asked[a], infos[a], rng) for a in asked})
            self.step += 1
            step = player.step(copy.deepcopy(moves[self.step - 1]))

    def _inspect(self, step: Step, buffer: TransitionBuffer) -> None:
        if ALL in step[1]:
            shares = self._team_reward.shares(step[1], list(buffer.living), self.step)
            step = (step[0], with_shares(step[1], shares), *step[2:])
            if any(shares.values()):
                self._note_repair("team reward", None, "reward", f'one under "{ALL}"')
        for kind, agent, found in repairs_in(step, buffer):
            self._note_repair(kind, agent, "", found)
        if self.env_api.values_per_step == 4:
            self._note_repair("old protocol", None, "", "four")
        if self._agent_spaces:
            self._check_ids(step, self._agent_spaces)
        if not self._agent_spaces and _are_several(step[1].get(None)):
            words = "one number", f"{step[1][None]!r:.80}"
            fix = "If that is one for each agent, check rlshim.adapt(env, multi_agent=True)"
            self.note(self._report.errors, "bad reward", None, "reward", *words, fix)
        for agent in buffer.ended & step[1].keys():
            if np.any(step[1][agent]):
                self._note_repair("late reward", agent, "reward", f"{step[1][agent]!r:.80}")
        for agent in self._lives.returning(step, buffer.ended):
            fix = "rlshim's configs train on each of its lives; RLlib's own config cannot"
            self._note_problem(Problem("respawn", agent, self.step, "that it has come back", fix))
            buffer.ended.remove(agent)
            buffer.possible_agents = frozenset()
        buffer.record(step)
        self._digest.update(
            {(agent, "reward"): copy.copy(reward) for agent, reward in step[1].items()}
        )
        self._digest[None, "episode end"] = buffer.over

    def _check_ids(self, step: Step, agent_spaces: AgentSpaces) -> None:
        if not agent_spaces.declares_agents:
            self._note_repair("undeclared agents", None, "", "no declaration")
            return
        declared_now: set[AgentID] | None = None  # an env may add to its lists as it goes
        for column, values in zip(("observations", "rewards", "terminateds", "truncateds"), step):
            for agent in values:
                if agent == ALL or agent in agent_spaces.declared or agent in self._specs:
                    continue
                declared_now = declared_now or {a for ids in id_lists(self._env) for a in ids}
                if agent not in declared_now:
                    words = f"one of {agent_spaces.agents!r:.200}", repr(agent)
                    fix = "Correct the id, or add it to `possible_agents`"
                    self.note(self._report.errors, "unknown agent", agent, column, *words, fix)

    def _space(self, role: str, agent: AgentID) -> Space:
        if self._agent_spaces:
            space = self._agent_spaces.space(role, agent)
        else:
            space = declared(self._env, f"{role}_space")
            space = None if space is None else convert(space, f"The {role} space")
        if space is None:
            words = f"an {role} space", "none", f"Assign `{role}_space`"
            self.note(self._report.errors, "no space", agent, role, *words)
        return space

    def _observe(self, agent: AgentID, observation: Any) -> object:
        if agent not in self._specs:
            space = self._space("observation", agent)
            self._specs[agent] = space, spec_of(space)
        for path, given, value, fault in checked_leaves(*self._specs[agent], observation):
            if fault:
                fix = "Correct the value, or the space if the value is right"
                self.note(self._report.errors, fault[0], agent, path, *fault[1:], fix)
            if isinstance(value, np.ndarray):
                self._watch_array(agent, path, given, value)
            self._digest[agent, path] = digest_of(value)
        return observation

    def _watch_array(self, agent: AgentID, path: str, given: Any, value: Any) -> None:
        dtype = getattr(given, "dtype", type(given).__name__)
        if str(dtype) != str(value.dtype):
            self._note_repair("dtype", agent, path, f"{dtype} for {value.dtype}")
        if isinstance(given, np.ndarray):
            earlier, content = self._arrays.get((agent, path), (given, given.tobytes()))
            if earlier.tobytes() != content:
                self._note_repair("reused array", agent, path, "the previous one overwritten")
            self._arrays[agent, path] = given, given.tobytes()

    def _choose(self, agent: AgentID, observation: Any, info: object, rng: object) -> object:
        if self._chooser:
            return self._chooser(agent, observation, info)
        space = self._space("action", agent)
        if space is None:
            return None
        try:
            return random_action(space, mask_in(observation, info), rng)
        except LookupError as fault:
            words = "a mask that allows an action", str(fault), "Correct it, or pass `action_fn`"
            self.note(self._report.errors, "bad mask", agent, "action_mask", *words)
            return random_action(space, None, rng)

    def _note_repair(self, kind: str, agent: AgentID, path: str, found: str) -> None:
        expected, remedy = REPAIRS[kind]
        self.note(self._report.repairs, kind, agent, path, expected, found, remedy)

    def _note_problem(self, problem: Problem) -> None:
        into = self._report.warnings if problem.kind in HARMLESS else self._report.errors
        expected, path = _EXPECTED[problem.kind]
        step, self.step = self.step, problem.step
        self.note(into, problem.kind, problem.agent, path, expected, problem.found, problem.fix)
        self.step = step


def _are_several(reward: Any) -> bool:
    return isinstance(reward, Mapping) or np.size(reward) > 1

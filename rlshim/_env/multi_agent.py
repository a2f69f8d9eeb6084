"""The multi-agent env that RLlib sees: the stream of steps that each API stack needs."""

from __future__ import annotations

import copy
from typing import Any, Callable

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv
from ray.util import log_once

from rlshim._codecs.observations import PackedCodec
from rlshim._codecs.specs import ROLES, SpaceMismatch, refuse_nan_in
from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import AdapterConfig, EpisodeTotals, ScriptedAgents
from rlshim._env.buffer import PATIENCE, Problem, TransitionBuffer
from rlshim._env.declarations import in_order
from rlshim._env.env_apis import (
    FIVE_VALUES,
    MultiAgentApi,
    TupleId,
    floatable,
    four_values,
    nest_common_info,
)
from rlshim._env.lives import Lives, env_id
from rlshim._env.looking_ahead import Finding, steps_ahead
from rlshim._env.multi_agent_spaces import MultiAgentSpaces
from rlshim._env.team_reward import TeamReward, with_shares
from rlshim._settings.context import PROFILE
from rlshim._stacks.handle import RunnerHandle, caller_of_to_base_env
from rlshim._types import ALL, COMMON, AgentID, ByAgent, Space, Step
from rlshim.errors import EnvError

MOST_UNSEEN = 1000  # episodes in a row that scripted policies may play alone


class MultiAgentAdapter(MultiAgentSpaces, RLlibMultiAgentEnv):
    """It has no `_agent_ids`: that is the only way to keep the new stack's checker off an env."""

    _has_agents = True

    def __init__(
        self, env_api: MultiAgentApi, adapter_config: AdapterConfig, handle: RunnerHandle | None
    ) -> None:
        Adapter.__init__(self, env_api, adapter_config, handle)
        self._env_api = env_api
        self._buffer: TransitionBuffer | None = None
        self._unseen_listener: Callable[[], None] | None = None  # in place of the env runner's
        self._reassigned: set[AgentID] = set()
        self._team_reward = TeamReward(self._report)
        self._respawns = getattr(self.env, "respawns", False) is True
        self._looks_ahead = True
        self._ahead: list[Step] = []  # that the env has played, and that are yet to be recorded
        log_once("ma_env_super_ctor_called")  # spends the checker's complaint about `_agent_ids`

    def _meet_runner(self) -> None:
        super()._meet_runner()
        self._buffer = None  # so that the next episode follows this runner's rules

    def to_base_env(self, *args: Any, **kwargs: object) -> object:
        self._handle = self._handle or caller_of_to_base_env()
        return super().to_base_env(*args, **kwargs)

    def _reset(self, seed: int | None, options: object) -> object:
        seed = self.seed_for_reset(seed)
        if self._buffer is None:
            self._active_rules = self._rules
            self._encoders, self._decoders = self._codecs["observation"], self._codecs["action"]
        buffer, discarded = self._begin(seed, options), 0
        while buffer.over:  # RLlib cannot sample such an episode
            if not (self._scripted and buffer.step) or discarded == MOST_UNSEEN:
                raise EnvError(
                    f"An episode of {self._env_api.name} ended at step {buffer.step} before any agent "
                    "that RLlib plays had an observation. Reset again inside reset(), or give a "
                    "policy that is not scripted a move."
                )
            self._totals.is_over = True
            (self._unseen_listener or self._on_unseen_episode)()
            buffer, discarded = self._begin(None, options), discarded + 1
        observations, _, _, _, infos = self._emit(buffer)
        return (observations, infos) if FIVE_VALUES else observations

    def _begin(self, seed: int | None, options: Any) -> TransitionBuffer:
        self._forget_guests()
        if self._extras:
            self._extras.start_episode()
        holds = self._buffer.holds if self._buffer else self._active_rules.holds_endings
        everyone = frozenset() if self._respawns else self._agent_spaces.complete
        self._buffer = buffer = TransitionBuffer(
            self._encode, self._report, possible_agents=everyone, holds=holds
        )
        self._lives, self._ahead = Lives(), []
        self._runner_state.buffers[id(self)] = buffer
        observations, infos = self._env_api.reset(seed, options)
        assignment = self._adapter_config.new_assignment(self._handle)
        self._totals, self._reassigned = EpisodeTotals(infos, assignment), set()
        self._totals.note_latest(observations, {}, {})
        self._scripted = (
            ScriptedAgents(assignment) if self._adapter_config.scripted_policies else None
        )
        self._start_recording()
        self._record(buffer, (observations, {}, {}, {}, infos))
        self._play_until_asked(buffer)
        return buffer

    def _on_unseen_episode(self) -> None:
        """Scripted policies have played it to its end."""
        handle = self._handle
        recorder = handle and handle.stack.runner.recorder_in(handle.runner)
        if handle and recorder:
            recorder.on_unseen_episode(self, handle.runner)

    def step(self, action_dict: ByAgent) -> Any:  # its parameter has RLlib's name
        return super().step(action_dict)

    def _step(self, action: ByAgent) -> object:
        buffer = self._buffer
        if buffer is None or buffer.over:
            raise EnvError(f"{self._env_api.name} has no episode under way. Call reset() first.")
        if self._active_rules.fragments_can_trip and buffer.only_newcomers and self._handle:
            self._handle.stack.runner.get_past_empty_fragment(self._handle.runner)
        self._play(buffer, self._decode(action, buffer), self._is_at_rllibs_horizon(buffer))
        self._play_until_asked(buffer)
        step = self._emit(buffer)
        self._totals.is_over = buffer.over
        self._runner_state.note_steps(1, len(action))
        return step if FIVE_VALUES else four_values(step)

    def players(self, totals: EpisodeTotals) -> list[AgentID]:
        """Those that acted, and declared ones that were rewarded or shown the end without acting."""
        idle = dict.fromkeys([*totals.returns, *totals.seen_at_end])
        return [*totals.acted, *(a for a in idle if a not in totals.acted and self._is_known(a))]

    def player_of(self, agent: AgentID) -> tuple[str, bool, list[Space]]:
        assignment: Any = self._totals.assignment
        policy_id = assignment.policy_of(agent)
        if assignment.scripted_policy_for(agent):
            return policy_id, True, [self._agent_spaces.space(role, agent) for role in ROLES]
        group = assignment.model_of(agent)
        return policy_id, False, [self.own_space(role, agent, group) for role in ROLES]

    def has_ended(self, agent: AgentID) -> bool:
        return self._buffer is not None and self._lives.of(agent) in self._buffer.ended

    def first_step(self) -> tuple[ByAgent, ByAgent]:
        """Observations and infos, as the env gives them. Resets the env."""
        return self._env_api.reset()

    def _peek(self) -> ByAgent:
        with self._scope:
            observations = self._env_api.reset()[0]
            for _ in range(PATIENCE):
                if observations:
                    break
                observations = self._env_api.step({})[0]
        return observations

    def _is_at_rllibs_horizon(self, buffer: TransitionBuffer) -> bool:
        """RLlib would end the episode there, and never ask for what is still owed."""
        rules = self._active_rules
        if not rules.horizon or buffer.emitted % rules.horizon:
            return False
        if rules.horizon_is_soft and buffer.has_idle_agents:
            raise EnvError(
                f"soft_horizon cuts {self._env_api.name} while an agent is idle or has ended, which "
                "loses its reward. Drop soft_horizon and horizon, or truncate in the env."
            )
        return not rules.horizon_is_soft

    def _play(self, buffer: TransitionBuffer, actions: ByAgent, time_is_up: bool = False) -> None:
        if self._scripted:
            actions.update(self._scripted.actions())
        if self._lives.present:
            actions = {env_id(agent): action for agent, action in actions.items()}
        acting = dict(actions)  # an env may empty the dict that it is given
        if self._recording:
            self._recording.note_actions({self._lives.of(a): x for a, x in actions.items()})
        step = self._ahead.pop(0) if self._ahead else self._env_api.step(actions)
        time_is_up |= buffer.step + 1 == self._adapter_config.max_steps
        if time_is_up:
            step = self._env_api.cut_short(step)
        if ALL in step[1]:
            playing = [*buffer.living, *(self._scripted.living if self._scripted else ())]
            shares = self._team_reward.shares(step[1], list(map(env_id, playing)), buffer.step + 1)
            step = (step[0], with_shares(step[1], shares), *step[2:])
            if self._env_api.earned is not None:
                self._env_api.meter(shares)
        self._record(buffer, step, time_is_up)
        if self._adapter_config.keeps_latest:
            self._totals.note_latest(step[0], acting, step[1])
        if self._adapter_config.render_env:
            self.render()
        if self._adapter_config.is_rlshims:
            try:
                self._totals.add(acting, step[1], step[4])
                if buffer.over:  # one that is shown the end took part, if only for nothing
                    self._totals.seen_at_end = list(step[0])
            except SpaceMismatch as mismatch:  # the transition buffer does not see scripted agents
                raise self._mismatch(mismatch, "reward", f"Step {buffer.step}") from None
        if buffer.overrules_env and self._looks_ahead and not self._scripted:
            self._look_ahead(buffer)
        if buffer.overrules_env and self._recording:
            self._recording.note(({}, {}, {}, {ALL: True}, {}))

    def _look_ahead(self, buffer: TransitionBuffer) -> None:
        """Only further steps tell an env that goes on from one that forgets "__all__"."""
        earned = copy.copy(self._env_api.earned)
        lives = copy.deepcopy(self._lives) if self._adapter_config.is_rlshims else None
        self._ahead, finding = steps_ahead(self._env_api.step, lives, buffer.ended)
        if finding in (Finding.COMEBACK, Finding.PAYOUT):
            buffer.over = buffer.overrules_env = False
        else:
            self._env_api.earned = earned
        if finding is Finding.COMEBACK:
            buffer.possible_agents, self._respawns = frozenset(), True
        self._looks_ahead = finding is not Finding.FORGETS

    def _record(self, buffer: TransitionBuffer, step: Step, time_is_up: bool = False) -> None:
        extras = self._extras
        if extras:
            extras.look_at(step[0], step[4])
            extras.note_rewards(step[1])
        step = self._by_life(buffer, step)
        buffer.record(
            self._scripted.take_out(step) if self._scripted else step, time_is_up=time_is_up
        )
        if self._recording:
            self._recording.note(step, buffer)
        if extras and extras.without_actions:
            for agent in map(env_id, buffer.asked):
                if agent in extras.without_actions:
                    raise extras.error(
                        agent, buffer.step, "allows nothing, though it is asked to act"
                    )

    def _by_life(self, buffer: TransitionBuffer, step: Step) -> Step:
        lives, scripted = self._lives, self._scripted
        ended = buffer.ended | scripted.ended if scripted and scripted.ended else buffer.ended
        returning = lives.returning(step, ended)
        for agent in returning:
            if not self._adapter_config.is_rlshims:  # RLlib's mapping would get another id
                found = "it had ended, and has come back, which RLlib's own config cannot train on"
                fix = "Use rlshim's configs; or, if the agent stays done, keep its flag set"
                self._report(Problem("respawn", agent, buffer.step + 1, found, fix, fatal=True))
            if self._active_rules.takes_early_endings and self._active_rules.cuts_episodes:
                buffer.final.add(lives.of(agent))
            if self._extras:
                self._extras.start_life(agent)
            self._respawns = self._totals.has_respawns = True
            buffer.possible_agents = frozenset()  # all may be dead for a while
        return lives.renamed(step, returning) if returning or lives.present else step

    def _play_until_asked(self, buffer: TransitionBuffer) -> None:
        """Steps in which nobody acts are played here, because some releases crash on them."""
        since = buffer.step
        while not (buffer.asked or buffer.over):
            if buffer.step - since >= PATIENCE:
                raise EnvError(
                    f"{self._env_api.name} has given no living agent an observation since step "
                    f'{since}, for {PATIENCE} steps. Set "__all__" when the episode is over.'
                )
            self._play(buffer, {})

    def _emit(self, buffer: TransitionBuffer) -> Step:
        rules = self._active_rules
        if (
            rules.joining_is_unsafe
            and buffer.living
            and not buffer.living.keys() >= buffer.asked.keys()
        ):
            self._note_late_joiner(buffer)
        step = buffer.emit()
        observations, _, _, truncateds, infos = step
        if buffer.over and rules.flags_truncation_once:
            truncateds.update(dict.fromkeys(observations, False))
        if COMMON in infos and not PROFILE.common_info:
            nest_common_info(infos)
        if rules.wraps_tuple_ids:
            step = ({floatable(agent): o for agent, o in observations.items()}, *step[1:])
        if buffer.held and buffer.step - next(iter(buffer.held.values())).step >= PATIENCE:
            self._stop_holding(buffer)
        return step

    def _encode(self, agent: AgentID, observation: Any) -> object:
        if agent not in self._encoders:
            self._admit(agent)
        if self._adapter_config.has_groups and agent not in self._reassigned:
            # Its policy may be of another kind than in the last episode.
            self._reassigned.add(agent)
            for role, codecs in self._codecs.items():
                codecs[agent] = self._make_codec(
                    role, agent, self._totals.assignment.model_of(agent)
                )
        codec = self._encoders[agent]
        try:
            encoded = codec.convert(observation)
            if self._adapter_config.is_rlshims:
                refuse_nan_in(encoded)
            if self._extras and isinstance(codec, PackedCodec):
                self._extras.complete(env_id(agent), codec, observation, encoded, self._step_number)
        except SpaceMismatch as mismatch:
            raise self._mismatch(
                mismatch, "observation", f"Agent {agent!r}, step {self._step_number}"
            ) from None
        return encoded

    @property
    def _step_number(self) -> int:
        return self._buffer.step if self._buffer else 0

    def _decode(self, actions: ByAgent, buffer: TransitionBuffer) -> ByAgent:
        decoded, decoders = {}, self._decoders
        for agent, action in actions.items():
            if type(agent) is TupleId:
                agent = agent.original
            try:
                decoded[agent] = decoders[agent].convert(action)
            except SpaceMismatch as mismatch:
                where = f"Agent {agent!r}, step {buffer.step + 1}"
                raise self._mismatch(mismatch, "action", where) from None
            if self._extras:
                self._extras.note_action(env_id(agent), action)
        if self._extras:
            return {agent: self._extras.legal(env_id(agent), x) for agent, x in decoded.items()}
        return decoded

    def _note_late_joiner(self, buffer: TransitionBuffer) -> None:
        self._runner_state.agents_join_late = True  # from now on, no episode is cut
        if buffer.was_cut:
            agent = next(agent for agent in buffer.asked if agent not in buffer.living)
            found = "it joins an episode that a batch has cut, on which RLlib's replay buffer fails"
            fix = 'Set batch_mode="complete_episodes", or use rlshim\'s configs'
            self._report(Problem("uneven cut", agent, buffer.step, found, fix, fatal=True))

    def _stop_holding(self, buffer: TransitionBuffer) -> None:
        """The episode may never end."""
        rules, handle = self._active_rules, self._handle
        if rules.cuts_episodes and not rules.takes_early_endings:
            if handle is None or handle.runner is None:
                agent, ending = next(iter(buffer.held.items()))
                found = (
                    "it ended, and RLlib can take its last transition only when the episode is "
                    f"over, but that has gone on for {PATIENCE} steps more"
                )
                fix = "Truncate episodes, or run the env in its env runner's own process"
                self._report(Problem("held ending", agent, ending.step, found, fix, fatal=True))
            else:
                handle.stack.runner.take_early_endings(handle.runner)
        buffer.holds = not rules.cuts_episodes

    def _report(self, problem: Problem) -> None:
        message = f"{self._env_api.name}: {problem}"
        if problem.fatal:
            raise EnvError(message)
        is_ghost = (
            problem.kind == "unclaimed reward"
            and self._agent_spaces.declares_agents
            and not self._is_known(problem.agent)
        )
        unpaid = self._buffer.ended - self._buffer.rewarded if is_ghost and self._buffer else ()
        if unpaid:
            raise EnvError(
                f"{message} The env declares no such agent, and gives {in_order(unpaid)!r:.200} no "
                "reward at all: is the id misspelt?"
            )
        self._warn("unknown agent" if is_ghost else problem.kind, message)

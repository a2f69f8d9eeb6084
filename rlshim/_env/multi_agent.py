"""The multi-agent env that RLlib sees: the stream of steps that each API stack needs."""

from __future__ import annotations

from typing import Any, Callable, Iterable

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv
from ray.util import log_once

from rlshim._codecs.observations import PackedCodec
from rlshim._codecs.specs import SpaceMismatch
from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import AdapterConfig, EpisodeTotals, ScriptedAgents
from rlshim._env.buffer import Problem, TransitionBuffer
from rlshim._env.env_apis import (
    FIVE_VALUES,
    MultiAgentApi,
    TupleId,
    floatable,
    four_values,
    nest_common_info,
)
from rlshim._env.multi_agent_spaces import MultiAgentSpaces
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import RunnerHandle, caller_of_to_base_env
from rlshim._types import COMMON, AgentID, ByAgent, Step
from rlshim.errors import EnvError

PATIENCE = 10_000  # steps that may pass with nobody asked, or with an ending held back
MOST_UNSEEN = 1000  # episodes in a row that scripted policies may play alone


class MultiAgentAdapter(MultiAgentSpaces, RLlibMultiAgentEnv):
    """It has no `_agent_ids`: that is the only way to keep the new stack's checker off an env."""

    def __init__(
        self, env_api: MultiAgentApi, adapter_config: AdapterConfig, handle: RunnerHandle | None
    ) -> None:
        Adapter.__init__(self, env_api, adapter_config, handle)
        self._env_api = env_api
        self._buffer: TransitionBuffer | None = None
        self._unseen_listener: Callable[[], None] | None = None  # in place of the env runner's
        self._reassigned: set[AgentID] = set()
        log_once("ma_env_super_ctor_called")  # spends the checker's complaint about `_agent_ids`

    def to_base_env(self, *args: Any, **kwargs: object) -> object:
        self._handle = self._handle or caller_of_to_base_env()
        return super().to_base_env(*args, **kwargs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        seed = self.seed_for_reset(seed)
        if self._buffer is None:
            self._active_rules = self._rules
            self._encoders, self._decoders = self._codecs["observation"], self._codecs["action"]
        elif self._active_rules.hold == "all" and self._buffer.held:
            self._warn_held("was reset before the episode was over", "Drop `horizon`, and truncate")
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
        self._buffer = buffer = TransitionBuffer(
            self._encode,
            self._report,
            possible_agents=self._agent_spaces.complete,
            hold=self._active_rules.hold,
        )
        observations, infos = self._env_api.reset(seed, options)
        assignment = self._adapter_config.new_assignment(self._handle)
        self._totals, self._reassigned = EpisodeTotals(infos, assignment), set()
        self._scripted = (
            ScriptedAgents(assignment) if self._adapter_config.scripted_policies else None
        )
        self._record(buffer, (observations, {}, {}, {}, infos))
        self._play_until_asked(buffer)
        return buffer

    def _on_unseen_episode(self) -> None:
        """Scripted policies have played it to its end."""
        handle = self._handle
        for callbacks in handle.stack.runner.callbacks_in(handle.runner) if handle else ():
            if hasattr(callbacks, "rlshim_recorder"):
                callbacks.rlshim_recorder.on_unseen_episode(self, handle and handle.runner)

    def step(self, action_dict: ByAgent) -> Any:
        buffer = self._buffer
        if buffer is None or buffer.over:
            raise EnvError(f"{self._env_api.name} has no episode under way. Call reset() first.")
        if self._active_rules.fragments_can_trip and buffer.only_newcomers and self._handle:
            self._handle.stack.runner.get_past_empty_fragment(self._handle.runner)
        self._play(buffer, self._decode(action_dict, buffer))
        self._play_until_asked(buffer)
        step = self._emit(buffer)
        self._totals.is_over = buffer.over
        self._runner_state.stats.steps += 1
        if self._adapter_config.clip_rewards:
            step[1].update({agent: self._clipped(reward) for agent, reward in step[1].items()})
        return step if FIVE_VALUES else four_values(step)

    def players(self, totals: EpisodeTotals) -> list[AgentID]:
        """Those that acted, and declared ones that were rewarded or shown the end without acting."""
        idle = dict.fromkeys([*totals.returns, *totals.seen_at_end])
        return [*totals.acted, *(a for a in idle if a not in totals.acted and self._is_known(a))]

    def first_step(self) -> tuple[ByAgent, ByAgent]:
        """Observations and infos, as the env gives them. Resets the env."""
        return self._env_api.reset()

    def _peek(self) -> ByAgent:
        observations = self._env_api.reset()[0]
        for _ in range(PATIENCE):
            if observations:
                break
            observations = self._env_api.step({})[0]
        return observations

    def _play(self, buffer: TransitionBuffer, actions: ByAgent) -> None:
        if self._scripted:
            actions.update(self._scripted.actions())
        acting = list(actions)  # an env may empty the dict that it is given
        step = self._env_api.step(actions)
        time_is_up = buffer.step + 1 == self._adapter_config.max_steps
        if time_is_up:
            step = self._env_api.cut_short(step)
        self._record(buffer, step, time_is_up)
        if self._adapter_config.render_env:
            self.render()
        if self._adapter_config.keeps_totals:
            try:
                self._totals.add(acting, step[1], step[4])
                if buffer.over:  # one that is shown the end took part, if only for nothing
                    self._totals.seen_at_end = list(step[0])
            except SpaceMismatch as mismatch:  # the transition buffer does not see scripted agents
                raise self._mismatch(mismatch, "reward", f"Step {buffer.step}") from None

    def _record(self, buffer: TransitionBuffer, step: Step, time_is_up: bool = False) -> None:
        extras = self._extras
        if extras:
            extras.look_at(step[0], step[4])
        buffer.record(
            self._scripted.take_out(step) if self._scripted else step, time_is_up=time_is_up
        )
        if extras and extras.without_actions & buffer.asked.keys():
            agent = next(agent for agent in buffer.asked if agent in extras.without_actions)
            raise extras.error(agent, buffer.step, "allows nothing, though it is asked to act")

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
        known = {*buffer.living, *buffer.ended} if rules.joining_is_unsafe else ()
        step = buffer.emit()
        observations, _, _, truncateds, infos = step
        if buffer.over and rules.flags_truncation_once:
            truncateds.update(dict.fromkeys(observations, False))
        if COMMON in infos and not PROFILE.common_info:
            nest_common_info(infos)
        if rules.wraps_tuple_ids:
            step = ({floatable(agent): o for agent, o in observations.items()}, *step[1:])
        if rules.idling_is_unsafe:
            idle = (a for a in (*buffer.living, *buffer.held) if a not in observations)
            self._warn_uneven(buffer, idle, "is idle")
        if rules.joining_is_unsafe and known:
            self._warn_uneven(buffer, (a for a in observations if a not in known), "joins late")
        if buffer.held and buffer.step - next(iter(buffer.held.values())).step >= PATIENCE:
            self._warn_held(f"has gone on for {PATIENCE} steps", "Truncate episodes now and then")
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
            if self._extras and isinstance(codec, PackedCodec):
                self._extras.complete(agent, codec, observation, encoded, self._step_number)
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
        return decoded

    def _warn_uneven(self, buffer: TransitionBuffer, agents: Iterable[AgentID], habit: str) -> None:
        for agent in agents:
            found = (
                f"it {habit}, and this algorithm on the new API stack of Ray {PROFILE.version} "
                "crashes or loses its reward if a batch ends now"
            )
            fix = 'Set batch_mode="complete_episodes"'
            self._report(Problem("uneven cut", agent, buffer.step, found, fix))
            self._active_rules = self._active_rules._replace(
                idling_is_unsafe=False, joining_is_unsafe=False
            )
            return

    def _warn_held(self, cause: str, fix: str) -> None:
        assert self._buffer is not None
        agent, ending = next(iter(self._buffer.held.items()))
        found = (
            "it ended, and this env runner can take its last transition only when the episode is "
            f"over, but the env {cause}"
        )
        self._report(Problem("held ending", agent, ending.step, found, f"{fix} in the env itself"))

    def _report(self, problem: Problem) -> None:
        message = f"{self._env_api.name}: {problem}"
        if problem.fatal:
            raise EnvError(message)
        is_ghost = (
            problem.kind == "unclaimed reward"
            and self._agent_spaces.declares_agents
            and not self._is_known(problem.agent)
        )
        self._warn("unknown agent" if is_ghost else problem.kind, message)

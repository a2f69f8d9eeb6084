"""The multi-agent env that RLlib sees: the stream of steps that each API stack needs."""

from __future__ import annotations

from typing import Any, Callable, Iterable

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv
from ray.util import log_once

from rlshim.envs.source.declarations import COMMON, AgentID
from rlshim.envs.source.dialects import ByAgent, MultiAgentDialect, Step
from rlshim.envs.view.agent_spaces import MultiAgentSpaces
from rlshim.envs.view.base import View
from rlshim.envs.view.config import ViewConfig
from rlshim.envs.view.episode_totals import EpisodeTotals
from rlshim.envs.view.ledger import Ledger, Problem
from rlshim.envs.view.older_forms import (
    FIVE_VALUES,
    TupleId,
    floatable,
    four_values,
    nest_common_info,
)
from rlshim.envs.view.scripted_agents import ScriptedAgents
from rlshim.errors import EnvError
from rlshim.helpers.misfit import Misfit
from rlshim.releases.installed import installed_profile
from rlshim.spaces.packed import PackedCodec
from rlshim.stacks.sampler_handle import SamplerHandle, caller_of_to_base_env

PATIENCE = 10_000  # steps that may pass with nobody asked, or with an ending held back
MOST_UNSEEN = 1000  # episodes in a row that scripts may play alone
PROFILE = installed_profile()


class MultiAgentView(MultiAgentSpaces, RLlibMultiAgentEnv):
    """It has no `_agent_ids`: that is the only way to keep the new stack's checker off an env."""

    def __init__(
        self, dialect: MultiAgentDialect, view_config: ViewConfig, handle: SamplerHandle | None
    ) -> None:
        View.__init__(self, dialect, view_config, handle)
        self._dialect = dialect
        self._ledger: Ledger | None = None
        self._unseen_listener: Callable[[], None] | None = None  # in place of the sampler's
        self._recast: set[AgentID] = set()
        log_once("ma_env_super_ctor_called")  # spends the checker's complaint about `_agent_ids`

    def to_base_env(self, *args: Any, **kwargs: Any) -> Any:
        self._handle = self._handle or caller_of_to_base_env()
        return super().to_base_env(*args, **kwargs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        seed = self.seed_for_reset(seed)
        if self._ledger is None:
            self._active_rules = self._rules
            self._encoders, self._decoders = self._codecs["observation"], self._codecs["action"]
        elif self._active_rules.hold == "all" and self._ledger.held:
            self._warn_held("was reset before the episode was over", "Drop `horizon`, and truncate")
        ledger, discarded = self._begin(seed, options), 0
        while ledger.over:  # RLlib cannot sample such an episode
            if not (self._scripted and ledger.step) or discarded == MOST_UNSEEN:
                raise EnvError(
                    f"An episode of {self._dialect.name} ended at step {ledger.step} before any agent "
                    "that RLlib plays had an observation. Reset again inside reset(), or give a "
                    "policy that is no script a move."
                )
            self._totals.is_over = True
            (self._unseen_listener or self._on_unseen_episode)()
            ledger, discarded = self._begin(None, options), discarded + 1
        observations, _, _, _, infos = self._emit(ledger)
        return (observations, infos) if FIVE_VALUES else observations

    def _begin(self, seed: int | None, options: Any) -> Ledger:
        self._forget_guests()
        self._ledger = ledger = Ledger(
            self._encode,
            self._report,
            possible_agents=self._roster.complete,
            hold=self._active_rules.hold,
        )
        observations, infos = self._dialect.reset(seed, options)
        cast = self._view_config.new_cast(self._handle)
        self._totals, self._recast = EpisodeTotals(infos, cast), set()
        self._scripted = ScriptedAgents(cast) if self._view_config.has_scripts else None
        self._record(ledger, (observations, {}, {}, {}, infos))
        self._play_until_asked(ledger)
        return ledger

    def _on_unseen_episode(self) -> None:
        """Scripts have played it to its end."""
        handle = self._handle
        for callbacks in handle.stack.callbacks_in(handle.sampler) if handle else ():
            if hasattr(callbacks, "rlshim_recorder"):
                callbacks.rlshim_recorder.on_unseen_episode(self, handle and handle.sampler)

    def step(self, action_dict: ByAgent) -> Any:
        ledger = self._ledger
        if ledger is None or ledger.over:
            raise EnvError(f"{self._dialect.name} has no episode under way. Call reset() first.")
        if self._active_rules.fragments_can_trip and ledger.only_newcomers and self._handle:
            self._handle.stack.get_past_empty_fragment(self._handle.sampler)
        self._play(ledger, self._decode(action_dict, ledger))
        self._play_until_asked(ledger)
        step = self._emit(ledger)
        self._totals.is_over = ledger.over
        self._journal.steps += 1
        if self._view_config.clip_rewards:
            step[1].update({agent: self._clipped(reward) for agent, reward in step[1].items()})
        return step if FIVE_VALUES else four_values(step)

    def players(self, totals: EpisodeTotals) -> list[AgentID]:
        """Those that acted, and declared ones that were paid or shown the end without acting."""
        idle = dict.fromkeys([*totals.returns, *totals.seen_at_end])
        return [*totals.acted, *(a for a in idle if a not in totals.acted and self._is_known(a))]

    def starts_with_everyone(self) -> bool:
        """Whether the agents are declared, and all act in the first step. Resets the env."""
        return self._roster.declares_agents and set(self._roster.agents) <= set(self._peek())

    def first_step(self) -> tuple[ByAgent, ByAgent]:
        """Observations and infos, as the env gives them. Resets the env."""
        return self._dialect.reset()

    def _peek(self) -> ByAgent:
        observations = self._dialect.reset()[0]
        for _ in range(PATIENCE):
            if observations:
                break
            observations = self._dialect.step({})[0]
        return observations

    def _play(self, ledger: Ledger, actions: ByAgent) -> None:
        if self._scripted:
            actions.update(self._scripted.actions())
        acting = list(actions)  # an env may empty the dict that it is given
        step = self._dialect.step(actions)
        time_is_up = ledger.step + 1 == self._view_config.max_steps
        if time_is_up:
            step = self._dialect.cut_short(step)
        self._record(ledger, step, time_is_up)
        if self._view_config.render_env:
            self.render()
        if self._view_config.keeps_totals:
            try:
                self._totals.add(acting, step[1], step[4])
                if ledger.over:  # one that is shown the end took part, if only for nothing
                    self._totals.seen_at_end = list(step[0])
            except Misfit as misfit:  # the ledger does not see scripted agents
                raise self._misfit(misfit, "reward", f"Step {ledger.step}") from None

    def _record(self, ledger: Ledger, step: Step, time_is_up: bool = False) -> None:
        extras = self._extras
        if extras:
            extras.look_at(step[0], step[4])
        ledger.record(
            self._scripted.take_out(step) if self._scripted else step, time_is_up=time_is_up
        )
        for agent in extras.without_actions & ledger.asked.keys() if extras else ():
            raise extras.error(agent, ledger.step, "allows nothing, though it is asked to act")  # type: ignore[union-attr]

    def _play_until_asked(self, ledger: Ledger) -> None:
        """Steps in which nobody acts are played here, because some releases crash on them."""
        since = ledger.step
        while not (ledger.asked or ledger.over):
            if ledger.step - since >= PATIENCE:
                raise EnvError(
                    f"{self._dialect.name} has given no living agent an observation since step "
                    f'{since}, for {PATIENCE} steps. Set "__all__" when the episode is over.'
                )
            self._play(ledger, {})

    def _emit(self, ledger: Ledger) -> Step:
        rules = self._active_rules
        known = {*ledger.living, *ledger.ended} if rules.joining_is_unsafe else ()
        step = ledger.emit()
        observations, _, _, truncateds, infos = step
        if ledger.over and rules.flags_truncation_once:
            truncateds.update(dict.fromkeys(observations, False))
        if COMMON in infos and not PROFILE.common_info:
            nest_common_info(infos)
        if rules.disguises_tuples:
            step = ({floatable(agent): o for agent, o in observations.items()}, *step[1:])
        if rules.idling_is_unsafe:
            idle = (a for a in (*ledger.living, *ledger.held) if a not in observations)
            self._warn_uneven(ledger, idle, "is idle")
        if rules.joining_is_unsafe and known:
            self._warn_uneven(ledger, (a for a in observations if a not in known), "joins late")
        if ledger.held and ledger.step - next(iter(ledger.held.values())).step >= PATIENCE:
            self._warn_held(f"has gone on for {PATIENCE} steps", "Truncate episodes now and then")
        return step

    def _encode(self, agent: AgentID, observation: Any) -> Any:
        if agent not in self._encoders:
            self._admit(agent)
        if self._view_config.has_groups and agent not in self._recast:
            self._recast.add(agent)  # its policy may be of another kind than in the last episode
            for role, codecs in self._codecs.items():
                codecs[agent] = self._make_codec(role, agent, self._totals.cast.model_of(agent))
        codec = self._encoders[agent]
        try:
            encoded = codec.encode(observation)
            if self._extras and isinstance(codec, PackedCodec):
                self._extras.complete(agent, codec, observation, encoded, self._step_number)
        except Misfit as misfit:
            raise self._misfit(
                misfit, "observation", f"Agent {agent!r}, step {self._step_number}"
            ) from None
        return encoded

    @property
    def _step_number(self) -> int:
        return self._ledger.step if self._ledger else 0

    def _decode(self, actions: ByAgent, ledger: Ledger) -> ByAgent:
        decoded, decoders = {}, self._decoders
        for agent, action in actions.items():
            if type(agent) is TupleId:
                agent = agent.original
            try:
                decoded[agent] = decoders[agent].decode(action)
            except Misfit as misfit:
                where = f"Agent {agent!r}, step {ledger.step + 1}"
                raise self._misfit(misfit, "action", where) from None
        return decoded

    def _warn_uneven(self, ledger: Ledger, agents: Iterable[AgentID], habit: str) -> None:
        for agent in agents:
            found = (
                f"it {habit}, and this algorithm on the new API stack of Ray {PROFILE.version} "
                "crashes or loses its reward if a batch ends now"
            )
            fix = 'Set batch_mode="complete_episodes"'
            self._report(Problem("uneven cut", agent, ledger.step, found, fix))
            self._active_rules = self._active_rules._replace(
                idling_is_unsafe=False, joining_is_unsafe=False
            )
            return

    def _warn_held(self, cause: str, fix: str) -> None:
        assert self._ledger is not None
        agent, ending = next(iter(self._ledger.held.items()))
        found = (
            "it ended, and this sampler can take its last transition only when the episode is "
            f"over, but the env {cause}"
        )
        self._report(Problem("held ending", agent, ending.step, found, f"{fix} in the env itself"))

    def _report(self, problem: Problem) -> None:
        message = f"{self._dialect.name}: {problem}"
        if problem.fatal:
            raise EnvError(message)
        is_ghost = (
            problem.kind == "unclaimed reward"
            and self._roster.declares_agents
            and not self._is_known(problem.agent)
        )
        self._warn("unknown agent" if is_ghost else problem.kind, message)

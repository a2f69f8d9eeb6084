"""The multi-agent env that RLlib sees: the stream of steps that each API stack needs."""

from __future__ import annotations

import warnings
from typing import Any, Iterable

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv
from ray.util import log_once

from rlshim.envs.declarations import COMMON, AgentID
from rlshim.envs.dialects import ByAgent, MultiAgentDialect, Step
from rlshim.envs.host import Host
from rlshim.envs.ledger import Ledger, Problem
from rlshim.envs.multi_spaces import MultiAgentSpaces
from rlshim.envs.plan import ViewPlan
from rlshim.envs.scripts import ScriptedAgents
from rlshim.envs.stream import TupleId, floatable, four_values, nest_common_info, stream_for
from rlshim.envs.tally import Tally
from rlshim.envs.view import FIVE_VALUES, View
from rlshim.errors import DataLossWarning, EnvError
from rlshim.releases.installed import installed_profile
from rlshim.spaces.codecs import Misfit

PATIENCE = 10_000  # steps that may pass with nobody asked, or with an ending held back
_PROFILE = installed_profile()


class MultiAgentView(MultiAgentSpaces, RLlibMultiAgentEnv):
    """It has no `_agent_ids`: that is the only way to keep the new stack's checker off an env."""

    def __init__(self, dialect: MultiAgentDialect, plan: ViewPlan) -> None:
        View.__init__(self, dialect, plan)
        self._dialect = dialect
        self._ledger: Ledger | None = None
        self._warned: set[str] = set()
        log_once("ma_env_super_ctor_called")  # spends the checker's complaint about `_agent_ids`

    def serve_old_stack(self) -> None:
        self._host = self._host or Host("old")

    def to_base_env(self, *args: Any, **kwargs: Any) -> Any:
        self.serve_old_stack()
        return super().to_base_env(*args, **kwargs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        seed = self._seed_for_reset(seed)
        if self._ledger is None:
            self._stream = stream_for(self._host)
            self._encoders, self._decoders = self._codecs["observation"], self._codecs["action"]
        elif self._stream.hold == "all" and self._ledger.held:
            self._warn_held("was reset before the episode was over", "Drop `horizon`, and truncate")
        self._ledger = ledger = Ledger(
            self._encode,
            self._report,
            possible_agents=self._roster.complete,
            hold=self._stream.hold,
        )
        observations, infos = self._dialect.reset(seed, options)
        self._tally = Tally(infos)
        self._scripted = ScriptedAgents(self._plan) if self._plan.has_scripts else None
        first: Step = observations, {}, {}, {}, infos
        ledger.record(self._scripted.take_out(first) if self._scripted else first)
        self._play_until_asked(ledger)
        if ledger.over:
            raise EnvError(
                f"An episode of {self._dialect.name} ended at step {ledger.step} before any agent "
                "had an observation. RLlib cannot sample it; reset again inside reset()."
            )
        observations, _, _, _, infos = self._emit(ledger)
        return (observations, infos) if FIVE_VALUES else observations

    def step(self, action_dict: ByAgent) -> Any:
        ledger = self._ledger
        if ledger is None or ledger.over:
            raise EnvError(f"{self._dialect.name} has no episode under way. Call reset() first.")
        self._uncounted.steps += 1
        if self._stream.fragments_can_trip and ledger.only_newcomers and self._host:
            self._host.get_past_empty_fragment()
        self._play(ledger, self._decode(action_dict, ledger))
        self._play_until_asked(ledger)
        step = self._emit(ledger)
        return step if FIVE_VALUES else four_values(step)

    def starts_with_everyone(self) -> bool:
        """Whether the agents are declared, and all act in the first step. Resets the env."""
        return self._roster.declares_agents and set(self._roster.agents) <= set(self._peek())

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
        time_is_up = ledger.step + 1 == self._plan.max_steps
        ledger.record(
            self._scripted.take_out(step) if self._scripted else step, time_is_up=time_is_up
        )
        if self._plan.keeps_tally:
            try:
                self._tally.add(acting, step[1], step[4])
            except Misfit as misfit:  # the ledger does not see scripted agents
                raise self._misfit(misfit, "reward", f"Step {ledger.step}") from None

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
        stream = self._stream
        known = {*ledger.living, *ledger.ended} if stream.joining_is_unsafe else ()
        step = ledger.emit()
        observations, _, _, truncateds, infos = step
        if ledger.over and self._on_new_stack:
            # With every agent flagged, the new stack takes a truncated episode for terminated.
            truncateds.update(dict.fromkeys(observations, False))
        if COMMON in infos and not _PROFILE.common_info:
            nest_common_info(infos)
        if stream.disguises_tuples:
            step = ({floatable(agent): o for agent, o in observations.items()}, *step[1:])
        if stream.idling_is_unsafe:
            idle = (a for a in (*ledger.living, *ledger.held) if a not in observations)
            self._warn_uneven(ledger, idle, "is idle")
        if stream.joining_is_unsafe and known:
            self._warn_uneven(ledger, (a for a in observations if a not in known), "joins late")
        if ledger.held and ledger.step - next(iter(ledger.held.values())).step >= PATIENCE:
            self._warn_held(f"has gone on for {PATIENCE} steps", "Truncate episodes now and then")
        return step

    def _encode(self, agent: AgentID, observation: Any) -> Any:
        if agent not in self._encoders:
            self._admit(agent)
        try:
            return self._encoders[agent].encode(observation)
        except Misfit as misfit:
            assert self._ledger is not None
            where = f"Agent {agent!r}, step {self._ledger.step}"
            raise self._misfit(misfit, "observation", where) from None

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
                f"it {habit}, and this algorithm on the new API stack of Ray {_PROFILE.version} "
                "crashes or loses its reward if a batch ends now"
            )
            fix = 'Set batch_mode="complete_episodes"'
            self._report(Problem("uneven cut", agent, ledger.step, found, fix))
            self._stream = self._stream._replace(idling_is_unsafe=False, joining_is_unsafe=False)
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
        if problem.kind not in self._warned:
            self._warned.add(problem.kind)
            warnings.warn(message, DataLossWarning, stacklevel=2)

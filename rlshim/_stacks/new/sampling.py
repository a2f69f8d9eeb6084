"""Lets an EnvRunner take its episodes from rlshim, in place of its own loop."""

from __future__ import annotations

import functools
from typing import Any, Iterator

import numpy as np
import tree

from rlshim._codecs.actions import unsquashed
from rlshim._filters.filter import filter_for, filtered
from rlshim._helpers import Parameters
from rlshim._hooks import Order, hook
from rlshim._releases.members import has, names_of, owner_named
from rlshim._releases.rllib_names import AGENT_STEPS, DEFAULT_AGENT, STEPS
from rlshim._releases.settings import DEFAULT_POLICY, native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import Decision, Piece, PieceSource, RunnerModel, SamplingApi
from rlshim._stacks.new.q_module import EXPLORATION_IS_OVER
from rlshim._stacks.new.runner import NEW_RUNNER, connector_named, modules_in
from rlshim._stacks.state import runner_state
from rlshim._types import ONLY_AGENT, AgentID, Array, Batch, EnvRunner, RLlibEpisode

_SINGLE_AGENT_LOOPS = ("SingleAgentEnvRunner._sample", "SingleAgentEnvRunner._sample_episodes")
_MULTI_AGENT_LOOPS = ("MultiAgentEnvRunner._sample", "MultiAgentEnvRunner._sample_episodes")


class NewSampling(SamplingApi):
    def serve(self, runner: EnvRunner, source: PieceSource) -> None:
        runner_state(runner).source = source
        is_multi_agent = isinstance(runner, owner_named("MultiAgentEnvRunner"))
        for name in names_of(*(_MULTI_AGENT_LOOPS if is_multi_agent else _SINGLE_AGENT_LOOPS)):
            hook(runner, name, _sample, Order.STAND_IN)

    def envs_wanted(self, runner: EnvRunner) -> int:
        return NEW_RUNNER.setting(runner, native_key(PROFILE, "num_envs_per_env_runner"))

    def model(self, runner: EnvRunner, policy_id: str) -> RunnerModel:
        return _Model(runner, policy_id)

    def agent_key(self, episode: RLlibEpisode, agent: AgentID) -> AgentID:
        return agent

    def log_probabilities(self, samples: Batch) -> Iterator[tuple[str, AgentID, Array]]:
        for episode in samples:
            for agent, part in getattr(episode, "agent_episodes", {ONLY_AGENT: episode}).items():
                is_greedy = "action_dist_inputs" in part.extra_model_outputs
                own = np.full(len(part), 0.0 if is_greedy else np.nan)
                if len(part) and "action_logp" in part.extra_model_outputs:
                    own = part.get_extra_model_outputs("action_logp", slice(0, len(part)))
                yield str(episode.id_), agent, np.ravel(own)


class _Model(RunnerModel):
    def __init__(self, runner: EnvRunner, policy_id: str) -> None:
        from ray.rllib.utils.numpy import convert_to_numpy
        from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

        self._module, self._config = modules_in(runner.module)[policy_id], runner.config
        self._first = convert_to_numpy(self._module.get_initial_state()) or {}
        self._bounds = get_base_struct_from_space(NEW_RUNNER.spaces(runner, policy_id)[1])
        connector = connector_named(runner, "MeanStdFilter")
        self._filter = connector and filter_for(connector.filters_of(policy_id), None)
        self._updates = connector and connector._update_stats and policy_id not in connector.frozen

    def prepare(self, observation: Any, update: bool) -> Any:
        if self._filter is None:
            return observation
        return filtered(self._filter, observation, update and self._updates)

    def initial_state(self) -> Any:
        return self._first

    def decide(self, observations: list[Any], states: Any, explore: bool) -> Decision:
        import torch
        from ray.rllib.utils.numpy import convert_to_numpy
        from ray.rllib.utils.torch_utils import convert_to_torch_tensor

        from rlshim._stacks.new.inference import mode_of

        module, batch = self._module, {"obs": _stacked(observations)}
        if states:
            batch = {"obs": tree.map_structure(lambda x: x[:, None], batch["obs"])}
            batch["state_in"] = states
        batch = convert_to_torch_tensor(batch, next(module.parameters(), torch.zeros(0)).device)
        with torch.no_grad():
            if explore:  # DQN's module has a clock of its own in training
                steps = EXPLORATION_IS_OVER if self._config.in_evaluation else 0
                outputs = dict(module.forward_exploration(batch, t=steps))
            else:
                outputs = dict(module.forward_inference(batch))
            after = outputs.pop("state_out", None) or {}
            outputs = tree.map_structure(lambda x: x[:, 0], outputs) if states else outputs
            logits = outputs.get("action_dist_inputs")
            if "actions" not in outputs and explore:
                distribution = module.get_exploration_action_dist_cls().from_logits(logits)
                outputs["actions"] = distribution.sample()
                outputs["action_logp"] = distribution.logp(outputs["actions"])
            elif "actions" not in outputs:
                outputs["actions"] = mode_of(
                    module.get_inference_action_dist_cls().from_logits(logits)
                )
        outputs, after = convert_to_numpy((outputs, after))
        actions = for_env = outputs.pop("actions")
        if self._config.normalize_actions:
            for_env = unsquashed(actions, self._bounds)
        return Decision(actions, outputs, after, for_env)


def _sample(
    runner: EnvRunner,
    proceed: object,
    /,
    num_timesteps: int | None = None,
    num_episodes: int | None = None,
    explore: bool = True,
    **_: object,
) -> list[RLlibEpisode]:
    pieces = runner_state(runner).sample(num_timesteps, num_episodes, explore)
    episodes = [_episode(piece, runner) for piece in pieces]
    for piece, episode in zip(pieces, episodes):
        if piece.whole is not None:
            runner._done_episodes_for_metrics.append(episode)
        elif piece.goes_on:
            runner._ongoing_episodes_for_metrics[episode.id_].append(episode)
    steps = sum(map(len, pieces))
    if has("SingleAgentEnvRunner._increase_sampled_metrics"):
        count = owner_named("SingleAgentEnvRunner")._increase_sampled_metrics
        counts = runner, steps, sum(x.whole is not None for x in pieces)
        count(*counts[: len(Parameters(count).positional)])
    elif PROFILE.logs_steps_in_its_loop:
        logged = {STEPS: steps, AGENT_STEPS: {DEFAULT_AGENT: steps}}
        runner.metrics.log_dict(logged, reduce="sum", reset_on_reduce=True)
    return episodes


def _episode(piece: Piece, runner: EnvRunner) -> RLlibEpisode:
    """Its columns are arrays, as they are in an episode that RLlib has finished with."""
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    name, has_agents = str(piece.episode), piece.policy_id != DEFAULT_POLICY
    episode = SingleAgentEpisode(
        name,
        terminated=piece.terminated,
        truncated=not (piece.terminated or piece.goes_on),
        t_started=piece.start,
        agent_id=piece.policy_id if has_agents else None,
        module_id=piece.policy_id if has_agents else None,
        multi_agent_episode_id=name if has_agents else None,
    )
    episode.t += len(piece)
    episode.observations, episode.infos.data = _column(_stacked(piece.observations)), piece.infos
    episode.actions, episode.rewards = _column(piece.actions), _column(np.array(piece.rewards))
    outputs = {**piece.outputs, "weights_seq_no": np.full(len(piece), runner._weights_seq_no)}
    episode.extra_model_outputs.update({key: _column(own) for key, own in outputs.items()})
    if piece.states[0]:  # the learner looks back for the state before the first row
        states = tree.map_structure(lambda a, b: np.concatenate([a[:1], b]), *piece.states)
        episode.extra_model_outputs["state_out"] = _column(states, lookback=1)
    return episode


def _column(data: Any, lookback: int = 0) -> Any:
    """A copy of a blank one, since a simulator's sample has thousands."""
    blank = _blank_column()
    column = object.__new__(type(blank))
    column.__dict__.update(blank.__dict__, data=data, lookback=lookback)
    return column


@functools.lru_cache(maxsize=None)
def _blank_column() -> Any:
    from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

    return InfiniteLookbackBuffer(np.zeros(1))


def _stacked(rows: list[Any]) -> Any:
    if tree.is_nested(rows[0]):
        return tree.map_structure(lambda *leaves: np.array(leaves), *rows)
    return np.array(rows)

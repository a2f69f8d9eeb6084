"""Changes the policies of a RolloutWorker, and tells which of them plays in an episode."""

from __future__ import annotations

from typing import Any, Callable, Hashable

from ray.rllib.utils.filter import MeanStdFilter, get_filter

from rlshim._hooks import change_class
from rlshim._releases.members import has
from rlshim._stacks.interface import LeagueApi
from rlshim._stacks.old.runner import OLD_RUNNER
from rlshim._stacks.state import runner_state
from rlshim._types import AnyEnv, EnvRunner, RLlibEpisode


class FrozenFilter(MeanStdFilter):
    def __call__(self, x: Any, update: bool = True) -> Any:
        return super().__call__(x, update=False)

    def apply_changes(self, *args: Any, **kwargs: object) -> None:
        """Its copies in other env runners have no changes to give."""


class OldLeague(LeagueApi):
    reads_steps_late = True

    def changing_methods(self) -> list[str]:
        return ["add_policy", "remove_policy"]

    def policies_in(self, runner: EnvRunner) -> list[str]:
        return list(runner.policy_map.keys())

    def mapping_in(self, runner: EnvRunner) -> Any:
        return getattr(runner, "policy_mapping_fn", None)

    def set_mapping(self, runner: EnvRunner, mapping: Callable[..., str]) -> None:
        runner.set_policy_mapping_fn(mapping)

    def env_of(self, episode: RLlibEpisode, runner: EnvRunner) -> AnyEnv:
        envs = OLD_RUNNER.envs_of(runner) if hasattr(episode, "env_id") else None
        return envs[episode.env_id] if envs else None

    def episode_id(self, episode: RLlibEpisode) -> str:
        return str(episode.episode_id)

    def policy_of(self, runner: EnvRunner, episode: RLlibEpisode, agent: Hashable) -> str:
        return episode.policy_for(agent)

    def add_to_runner(self, runner: EnvRunner, policy_id: str, template: str) -> None:
        spec, policy = runner.policy_dict[template], runner.policy_map[template]
        runner.add_policy(
            policy_id=policy_id,
            policy_cls=type(policy),
            observation_space=getattr(
                policy.observation_space, "original_space", policy.observation_space
            ),
            action_space=policy.action_space,
            config=spec.config,
        )
        if OLD_RUNNER.filters(runner, template) and not OLD_RUNNER.filters(runner, policy_id):
            # RLlib may look for the filter among the policy's own overrides alone.
            runner.filters[policy_id] = get_filter(
                policy.config["observation_filter"],
                getattr(runner.filters[template], "shape", None),
            )

    def freeze_filters(self, runner: EnvRunner, policy_id: str) -> None:
        if isinstance(runner.filters.get(policy_id), MeanStdFilter):
            # A connector holds this object too, so it cannot be replaced.
            change_class(runner.filters[policy_id], FrozenFilter)

    def remove_from_runner(self, runner: EnvRunner, policy_id: str) -> None:
        runner.preprocessors.setdefault(policy_id, None)
        runner.remove_policy(policy_id=policy_id)
        for leftovers in (runner.policy_dict, runner.filters, runner_state(runner).connectors):
            leftovers.pop(policy_id, None)
        if has("PolicyMap.deque") and policy_id in runner.policy_map.deque:
            runner.policy_map.deque.remove(policy_id)
        _forget_collectors(runner)


def _forget_collectors(runner: EnvRunner) -> None:
    """Episodes hand their collectors on to one another, and each holds its policy."""
    collector = getattr(getattr(runner, "sampler", None), "sample_collector", None)
    in_use = [episode.batch_builder for episode in getattr(collector, "episodes", {}).values()]
    for group in filter(None, [*getattr(collector, "policy_collector_groups", ()), *in_use]):
        for name, each in list(group.policy_collectors.items()):
            if name not in runner.policy_map and not each.agent_steps:
                del group.policy_collectors[name]

"""Adding and removing the policies of a live algorithm, on the old stack."""

from __future__ import annotations

from typing import Any, Callable, Hashable, Iterator

from ray.rllib.utils.filter import MeanStdFilter, get_filter

from rlshim.stacks.interface import Algorithm, Sampler, Stack


class FrozenFilter(MeanStdFilter):
    def __call__(self, x: Any, update: bool = True) -> Any:
        return super().__call__(x, update=False)

    def apply_changes(self, *args: Any, **kwargs: Any) -> None:
        """Its copies in other samplers have none."""


class OldLeague(Stack):
    def policies_in(self, sampler: Sampler) -> list[str]:
        return list(sampler.policy_map.keys())

    def mapping_in(self, sampler: Sampler) -> Any:
        return getattr(sampler, "policy_mapping_fn", None)

    def set_mapping(self, sampler: Sampler, mapping: Callable[..., str]) -> None:
        sampler.set_policy_mapping_fn(mapping)

    def env_of(self, episode: Any, sampler: Sampler) -> Any:
        envs = self.envs_of(sampler) if hasattr(episode, "env_id") else None
        return envs[episode.env_id] if envs else None

    def callbacks_in(self, sampler: Sampler) -> list[Any]:
        return [getattr(sampler, "callbacks", None)]

    def policies_that_played(self, samples: Any) -> Iterator[tuple[str, dict[Hashable, str]]]:
        return iter(())  # its episodes remember by themselves

    def add_to_sampler(self, sampler: Sampler, policy_id: str, like: str) -> None:
        spec, policy = sampler.policy_dict[like], sampler.policy_map[like]
        sampler.add_policy(
            policy_id=policy_id,
            policy_cls=type(policy),
            observation_space=getattr(
                policy.observation_space, "original_space", policy.observation_space
            ),
            action_space=policy.action_space,
            config=spec.config,
        )
        if self.filters(sampler, like) and not self.filters(sampler, policy_id):
            # RLlib may look for the filter among the policy's own overrides alone.
            sampler.filters[policy_id] = get_filter(
                policy.config["observation_filter"], getattr(sampler.filters[like], "shape", None)
            )

    def freeze_filters(self, sampler: Sampler, policy_id: str, agents: list[Any]) -> None:
        if isinstance(sampler.filters.get(policy_id), MeanStdFilter):
            sampler.filters[policy_id].__class__ = FrozenFilter  # a connector holds this object too

    def remove_from_sampler(self, sampler: Sampler, policy_id: str) -> None:
        sampler.preprocessors.setdefault(policy_id, None)
        sampler.remove_policy(policy_id=policy_id)
        for leftovers in (sampler.policy_dict, sampler.filters):
            leftovers.pop(policy_id, None)
        recent = getattr(sampler.policy_map, "deque", [])
        if policy_id in recent:
            recent.remove(policy_id)
        _forget_collectors(sampler)

    def trained_policies(self, algo: Algorithm) -> list[str]:
        sampler = self.local_sampler(algo)
        if not hasattr(sampler, "is_policy_to_train"):
            return list(sampler.policies_to_train)
        trains = sampler.is_policy_to_train or (lambda *_: True)
        return [name for name in self.policies_in(sampler) if trains(name, None)]

    def settle_learners(
        self, algo: Algorithm, added: dict[str, str], removed: list[str], trained: list[str]
    ) -> None:
        sampler = self.local_sampler(algo)
        (getattr(sampler, "set_is_policy_to_train", None) or sampler.set_policies_to_train)(trained)
        for policy_id in removed:
            getattr(getattr(algo, "local_replay_buffer", None), "replay_buffers", {}).pop(
                policy_id, None
            )
        self.prepare(algo)


def _forget_collectors(sampler: Sampler) -> None:
    """Episodes hand their collectors on to one another, and each holds its policy."""
    collector = getattr(getattr(sampler, "sampler", None), "sample_collector", None)
    in_use = [episode.batch_builder for episode in getattr(collector, "episodes", {}).values()]
    for group in filter(None, [*getattr(collector, "policy_collector_groups", ()), *in_use]):
        for name, each in list(group.policy_collectors.items()):
            if name not in sampler.policy_map and not each.agent_steps:
                del group.policy_collectors[name]

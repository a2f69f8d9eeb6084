"""Adding and removing the policies of a live algorithm, on the new stack."""

from __future__ import annotations

import copy
import functools
import weakref
from typing import Any, Callable, Hashable, Iterator

from rlshim.releases.rllib import rllib_class
from rlshim.stacks.interface import Algorithm, Sampler, Stack
from rlshim.stacks.new.algorithm import add_missing_mixin, each_learner
from rlshim.stacks.new.sampler import connector_named, modules_in, policies_of

# The mapping is given no sampler, and an episode does not know its env.
_envs_of_episodes: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class NewLeague(Stack):
    maps_after_each_cut = True

    def policies_in(self, sampler: Sampler) -> list[str]:
        return list(modules_in(sampler.module))

    def mapping_in(self, sampler: Sampler) -> Any:
        return self.setting(sampler, "policy_mapping_fn")

    def set_mapping(self, sampler: Sampler, mapping: Callable[..., str]) -> None:
        if vars(sampler.config).get("_is_frozen"):  # it may be the algorithm's own
            sampler.config = copy.copy(sampler.config)
        vars(sampler.config)["policy_mapping_fn"] = mapping

    def note_env(self, episode: Any, env: Any) -> None:
        _envs_of_episodes[self.episode_id(episode)] = env

    def env_of(self, episode: Any, sampler: Sampler) -> Any:
        return _envs_of_episodes.pop(self.episode_id(episode), None)

    def callbacks_in(self, sampler: Sampler) -> list[Any]:
        found = getattr(sampler, "_callbacks", None)
        return found if isinstance(found, list) else [found]

    def policies_that_played(self, samples: Any) -> Iterator[tuple[str, dict[Hashable, str]]]:
        for piece in samples:
            yield str(piece.id_), policies_of(piece)

    def add_to_sampler(self, sampler: Sampler, policy_id: str, like: str) -> None:
        sampler.module.add_module(policy_id, copy.deepcopy(sampler.module[like]))

    def freeze_filters(self, sampler: Sampler, policy_id: str, agents: list[Any]) -> None:
        connector = connector_named(sampler, "MeanStdFilter")
        if connector is not None:
            connector.freeze(policy_id, agents)

    def remove_from_sampler(self, sampler: Sampler, policy_id: str) -> None:
        sampler.module.remove_module(policy_id)
        getattr(connector_named(sampler, "MeanStdFilter"), "frozen", {}).pop(policy_id, None)

    def trained_policies(self, algo: Algorithm) -> list[str]:
        return each_learner(algo, _trained)[0]

    def settle_learners(
        self, algo: Algorithm, added: dict[str, str], removed: list[str], trained: list[str]
    ) -> None:
        each_learner(algo, functools.partial(_settle, added, removed, trained))
        for policy_id in removed if hasattr(algo.local_replay_buffer, "forget") else ():
            algo.local_replay_buffer.forget(policy_id)


def _trained(learner: Any) -> list[str]:
    return [name for name in modules_in(learner.module) if learner.should_module_be_updated(name)]


def _settle(added: dict[str, str], removed: list[str], trained: list[str], learner: Any) -> None:
    add_missing_mixin(learner)
    overrides = learner.config.algorithm_config_overrides_per_module
    vars(learner.config)["policies_to_train"] = trained
    for policy_id, like in added.items():
        if policy_id not in modules_in(learner.module):
            if like in overrides:
                overrides[policy_id] = overrides[like]
            spec = rllib_class("module_spec").from_module(modules_in(learner.module)[like])
            learner.add_module(module_id=policy_id, module_spec=spec)
    for policy_id in modules_in(learner.module).keys() & set(removed):
        learner.remove_module(policy_id)

"""The new API stack: RLModule, Learner and EnvRunner."""

from __future__ import annotations

import importlib
from typing import Any

from rlshim.releases.installed import installed_profile
from rlshim.stacks.base import DEFAULT_POLICY, Brain, Stack

_PROFILE = installed_profile()
SPEC_MODEL_KEY = "model_config" if _PROFILE.default_model_config else "model_config_dict"
SPEC_PARTS_KEY = "rl_module_specs" if _PROFILE.default_model_config else "module_specs"


def spec_classes() -> tuple[Any, Any]:
    """The classes of the spec for one module, and for several."""
    single = importlib.import_module("ray.rllib.core.rl_module.rl_module")
    if _PROFILE.short_spec_names:
        multi = importlib.import_module("ray.rllib.core.rl_module.multi_rl_module")
        return single.RLModuleSpec, multi.MultiRLModuleSpec
    multi = importlib.import_module("ray.rllib.core.rl_module.marl_module")
    return single.SingleAgentRLModuleSpec, multi.MultiAgentRLModuleSpec


def modules_in(module: Any) -> dict[str, Any]:
    """By policy id, for a sampler's or a learner's module."""
    if hasattr(module, "_rl_modules"):
        return {name: module[name].unwrapped() for name in module.keys()}  # noqa: SIM118
    return {DEFAULT_POLICY: module}


class NewStack(Stack):
    name = "new"
    silent_hooks = (
        *("on_postprocess_trajectory", "on_learn_on_batch"),
        *("on_create_policy", "on_sub_environment_created"),
    )

    def envs_of(self, sampler: Any) -> list[Any]:
        if sampler.env is None:
            return []
        inner = sampler.env.unwrapped
        return [env.unwrapped for env in inner.envs] if hasattr(type(inner), "close_extras") else [inner]

    def episode_id(self, episode: Any) -> Any:
        return episode.id_

    def policy_of(self, episode: Any, agent: Any) -> str:
        if hasattr(episode, "agent_episodes"):
            return episode.agent_to_module_mapping_fn(agent, episode)
        return DEFAULT_POLICY

    def policy_ids(self, algo: Any) -> list[str]:
        return list(modules_in(self.local_sampler(algo).module))

    def brain(self, algo: Any, policy_id: str) -> Brain:
        from rlshim.stacks.new_brain import ModuleBrain

        return ModuleBrain(self.local_sampler(algo), policy_id)

"""What rlshim needs of an API stack."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable

from rlshim.releases.installed import installed_profile

DEFAULT_POLICY = "default_policy"
_PROFILE = installed_profile()


class Brain(ABC):
    """One policy's live network, between RLlib's observations and its actions before unsquashing."""

    observation_space: Any
    action_space: Any
    is_recurrent: bool

    @abstractmethod
    def decide(
        self, observations: list[Any], agents: list[Any], memories: list[Any], explore: bool
    ) -> list[Any]:
        """One action for each observation. `memories` holds a dict for each agent to keep."""


class Stack(ABC):
    name: str
    silent_hooks: tuple[str, ...]  # native callbacks that never fire here

    def group(self, algo: Any, *, evaluation: bool = False) -> Any:
        """The training or evaluation samplers, or None."""
        if _PROFILE.env_runner_groups:
            return algo.eval_env_runner_group if evaluation else algo.env_runner_group
        return getattr(algo, "evaluation_workers", None) if evaluation else algo.workers

    def local_sampler(self, algo: Any) -> Any:
        group = self.group(algo)
        return group.local_env_runner if _PROFILE.env_runner_groups else group.local_worker()

    def on_samplers(
        self, algo: Any, function: Callable[[Any], Any], *, evaluation: bool = False
    ) -> list[Any]:
        group = self.group(algo, evaluation=evaluation)
        if group is None:
            return []
        each = group.foreach_env_runner if _PROFILE.foreach_env_runner else group.foreach_worker
        return each(function)

    @abstractmethod
    def envs_of(self, sampler: Any) -> list[Any]:
        """The envs that a sampler steps in its own process."""

    @abstractmethod
    def episode_id(self, episode: Any) -> Any: ...

    @abstractmethod
    def policy_of(self, episode: Any, agent: Any) -> str: ...

    @abstractmethod
    def policy_ids(self, algo: Any) -> list[str]: ...

    @abstractmethod
    def brain(self, algo: Any, policy_id: str) -> Brain: ...

    def missing_losses(self, algo: Any) -> dict[str, float]:
        """Losses that the algorithm computed but leaves out of its results."""
        return {}

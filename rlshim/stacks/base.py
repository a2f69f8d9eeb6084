"""What rlshim needs of an API stack."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable, Iterator, NamedTuple

from rlshim.releases.installed import installed_profile

DEFAULT_POLICY = "default_policy"
_PROFILE = installed_profile()


class Row(NamedTuple):
    """One transition of a training batch. The old stack numbers its agents."""

    episode: str
    agent: Any
    reward: float
    ends: bool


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
    """A sampler is a RolloutWorker on the old stack, and an EnvRunner on the new."""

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
    def policy_of(self, sampler: Any, episode: Any, agent: Any) -> str: ...

    @abstractmethod
    def policy_ids(self, algo: Any) -> list[str]: ...

    @abstractmethod
    def brain(self, algo: Any, policy_id: str) -> Brain: ...

    @abstractmethod
    def spaces(self, sampler: Any, policy_id: str) -> tuple[Any, Any, bool]:
        """Observation and action space before RLlib's flattening, and whether that sorts keys."""

    @abstractmethod
    def filters(self, sampler: Any, policy_id: str) -> dict[Any, Any]:
        """The policy's observation filters by agent. One for all agents has the key None."""

    @abstractmethod
    def sampler_networks(self, sampler: Any, policy_id: str) -> list[Any]:
        """The policy's network in this sampler, then its copies."""

    @abstractmethod
    def on_learners(self, algo: Any, policy_id: str, function: Callable[[Any], Any]) -> list[Any]:
        """Call a function on the policy's whole network, wherever that learns."""

    @abstractmethod
    def steps_sampled(self, algo: Any) -> int | None:
        """RLlib's own lifetime count of env steps, where a checkpoint may lack it."""

    @abstractmethod
    def sample_rows(self, sampler: Any) -> Iterator[Row]:
        """Sample one batch, as training does."""

    def resume(self, algo: Any, iteration: int | None, steps: int | None) -> None:
        """Put right what RLlib's `restore` has just left wrong."""
        if iteration is not None:
            algo._iteration = iteration

    def missing_losses(self, algo: Any) -> dict[str, float]:
        """Losses that the algorithm computed but leaves out of its results."""
        return {}


def unwrap_scalars(optimizer: Any) -> None:
    """A restore turns an optimizer's options into tensors, on which torch's Adam can fail."""

    def plain(value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return type(value)(map(plain, value))
        return value.item() if getattr(value, "shape", None) == () else value

    for group in getattr(optimizer, "param_groups", ()):
        group.update({name: plain(value) for name, value in group.items() if name != "params"})

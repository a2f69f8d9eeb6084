"""What rlshim needs of an API stack. `old/` and `new/` each have one file for each section."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Callable, Collection, Hashable, Iterator, NamedTuple, TypeVar

from rlshim.releases.classes import member_name
from rlshim.releases.rllib import algorithm_class
from rlshim.releases.settings import MULTI_AGENT_KEYS, native_key
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.spaces.codecs import Codec
from rlshim.spaces.flat_actions import Head
from rlshim.stacks.blueprint import Blueprint
from rlshim.stacks.records import BufferRequest, ModelNeeds, PolicyRequest, Row, ViewRules
from rlshim.weights.contents import Contents

# RLlib's classes differ by release, so no type describes them.
Algorithm = Any
Sampler = Any  # a RolloutWorker on the old stack, an EnvRunner on the new
_Result = TypeVar("_Result")


class PolicyBuild(NamedTuple):
    """All that is known of one policy when RLlib's config is written."""

    request: PolicyRequest
    needs: ModelNeeds
    observations: Codec
    actions: Codec
    keys: dict[str, Any]  # the native keys in which it differs from the algorithm
    blueprint: Blueprint | None = None


class Inference(ABC):
    """One policy's live network, between RLlib's observations and its actions before unsquashing."""

    observation_space: Any
    action_space: Any
    remembers: bool
    epsilon: float | None = None  # how often it explores, if it is epsilon-greedy

    @abstractmethod
    def filters(self) -> dict[Hashable, Any]:
        """By agent, or under None for all."""

    @abstractmethod
    def decide(
        self,
        observations: list[Any],
        agents: list[Hashable],
        memories: list[dict[str, Any]],
        explore: bool,
    ) -> list[Any]:
        """One action for each observation. `memories` holds a dict for each agent to keep."""


class Stack(ABC):
    name: str

    # settings.py

    foreign_settings: dict[str, tuple[Any, ...]]  # the other stack's, with their neutral values
    left_to_view: tuple[str, ...]  # settings of the env that this stack's samplers do not read

    def native_config(self, context: BuildContext, keys: dict[str, Any]) -> Any:
        """The release's own config, on this stack, with these native keys set."""
        config = algorithm_class(context.algorithm).get_default_config()
        if isinstance(config, dict):
            config = copy.deepcopy(config)
            for key, value in keys.items():
                (config["multiagent"] if key in MULTI_AGENT_KEYS else config)[key] = value
            return config
        self.switch_on(config, context)
        for key, value in keys.items():
            setattr(config, key, value)
        return config

    @abstractmethod
    def switch_on(self, config: Any, context: BuildContext) -> None:
        """Make RLlib's AlgorithmConfig use this stack."""

    @abstractmethod
    def needed_settings(
        self,
        settings: dict[str, Any],
        context: BuildContext,
        all_start: Callable[[], bool],
        recurrent: bool,
    ) -> Iterator[tuple[str, Any, str]]:
        """Name, value and reason of each setting that must be added to the user's.

        `all_start` says whether every agent acts in the first step. It resets the env.
        """

    @abstractmethod
    def add_mixins(self, native: Any, context: BuildContext) -> None:
        """Put rlshim's mixins in front of the classes that will learn, in the finished config."""

    @abstractmethod
    def set_learners(self, draft: Draft, learners: int, gpus: float, gpus_each: float) -> None: ...

    @abstractmethod
    def set_sampling(self, draft: Draft) -> None:
        """Batches, runners, filters and evaluation. `train_batch_size` is the total by now."""

    @abstractmethod
    def set_schedule(self, draft: Draft, name: str, schedule: list[list[float]]) -> None: ...

    # off_policy.py

    @abstractmethod
    def implied_values(self, settings: dict[str, Any], context: BuildContext) -> dict[str, Any]:
        """Of the settings that this stack reads under another name, those that it will use."""

    @abstractmethod
    def stock_buffer(self, draft: Draft, request: BufferRequest) -> dict[str, Any]:
        """The `replay_buffer_config` of RLlib's own class for this stack."""

    @abstractmethod
    def makes_buffer_class(self, kind: str | type) -> bool:
        """Whether the algorithm will hold this `type` of its buffer as a class."""

    @abstractmethod
    def set_exploration(self, draft: Draft) -> None:
        """For algorithms other than DQN."""

    @abstractmethod
    def set_epsilon_greedy(self, draft: Draft, epsilon: Any, options: dict[str, Any]) -> None:
        """From today's `epsilon`, or from the options of the old stack's EpsilonGreedy."""

    @abstractmethod
    def set_sac_rates(self, draft: Draft, rates: dict[str, Any]) -> None: ...

    # model.py

    foreign_model_keys: Collection[str] = ()  # in its defaults on some release, and never read
    flattens_images_in_dicts = False
    masks_distributions = False  # those of DQN's `num_atoms`

    @abstractmethod
    def model_defaults(self, context: BuildContext) -> dict[str, Any]:
        """The keys of this stack's model config, by today's names."""

    @abstractmethod
    def set_model(self, draft: Draft, model: dict[str, Any]) -> None: ...

    @abstractmethod
    def set_network(self, draft: Draft, model: dict[str, Any]) -> None:
        """Keep RLlib from adding layers of its own to a `Network`."""

    @abstractmethod
    def has_own_memory(self, settings: dict[str, Any], policy_id: str) -> bool:
        """Whether the user's own ModelV2 or RLModule is recurrent."""

    @abstractmethod
    def check_separate_recurrent_critic(self, context: BuildContext) -> None: ...

    @abstractmethod
    def set_dqn_head(self, draft: Draft, model: dict[str, Any], sizes: list[int]) -> None: ...

    @abstractmethod
    def set_sac_networks(
        self, draft: Draft, model: dict[str, Any], networks: dict[str, dict[str, Any]]
    ) -> None:
        """`networks` holds `policy_model_config` and `q_model_config`, with today's keys."""

    @abstractmethod
    def check_policies(self, policies: dict[str, PolicyRequest], context: BuildContext) -> None: ...

    @abstractmethod
    def model_needs(
        self, settings: dict[str, Any], policy_id: str, head: Head, context: BuildContext
    ) -> ModelNeeds:
        """`head` is what the algorithm's default model emits where this stack sets no limit."""

    @abstractmethod
    def observation_codec(self, space: Any, needs: ModelNeeds) -> Codec:
        """One whose space this stack's default model takes."""

    @abstractmethod
    def networks(
        self, native: Any, policy: PolicyBuild, context: BuildContext
    ) -> dict[str, dict[str, Any]]:
        """By network, the model keys that shape it."""

    @abstractmethod
    def set_policies(self, draft: Draft, policies: dict[str, PolicyBuild]) -> None:
        """Add them to the finished `draft.keys`."""

    # sampler.py

    reads_steps_late = False  # a step's outcome may wait in the env until the next sample()

    @abstractmethod
    def silent_hooks(self, multi_agent: bool) -> tuple[str, ...]:
        """The native callbacks that never fire here."""

    @abstractmethod
    def setting(self, sampler: Sampler, name: str) -> Any: ...

    @abstractmethod
    def view_rules(self, sampler: Sampler) -> ViewRules: ...

    @abstractmethod
    def held_envs(self, sampler: Sampler) -> list[Any]:
        """The envs that a sampler steps in its own process, with all their wrappers."""

    def envs_of(self, sampler: Sampler) -> list[Any]:
        return [getattr(env, "unwrapped", env) for env in self.held_envs(sampler)]

    def has_remote_peers(self, sampler: Sampler) -> bool:
        """Whether its group has remote samplers."""
        evaluates = self.setting(sampler, "in_evaluation")
        name = "evaluation_num_env_runners" if evaluates else "num_env_runners"
        return bool(self.setting(sampler, native_key(PROFILE, name)))

    def env_context(self, sampler: Sampler, given: Any) -> Any:
        """The env config for the next env that the sampler makes."""
        return given

    def wrap_env_factory(self, sampler: Sampler, wrap: Callable[[Any], Any]) -> None:  # noqa: B027
        """Pass the function that makes the sampler's further envs, if it has one, through `wrap`."""

    def admit_agent(self, sampler: Sampler, agent: Hashable, like: Hashable) -> None:  # noqa: B027
        """Under `needs_agent_spaces`: serve an undeclared agent as a known one is served."""

    def get_past_empty_fragment(self, sampler: Sampler) -> None:  # noqa: B027
        """Under `fragments_can_trip`: call it after a step that completed no transition."""

    @abstractmethod
    def episode_id(self, episode: Any) -> str: ...

    @abstractmethod
    def policy_of(self, sampler: Sampler, episode: Any, agent: Hashable) -> str: ...

    @abstractmethod
    def spaces(self, sampler: Sampler, policy_id: str) -> tuple[Any, Any, bool]:
        """Observation and action space before RLlib's flattening, and whether that sorts keys."""

    @abstractmethod
    def filters(self, sampler: Sampler, policy_id: str) -> dict[Hashable, Any]:
        """The policy's observation filters by agent. One for all agents has the key None."""

    @abstractmethod
    def filters_of(self, sampler: Sampler, agent: Hashable, observation: Any) -> list[Any]:
        """The filters that this agent's observation may pass. None while the sampler is built."""

    @abstractmethod
    def sampler_networks(self, sampler: Sampler, policy_id: str) -> list[Any]:
        """The policy's network in this sampler, then its copies."""

    @abstractmethod
    def sample_rows(self, sampler: Sampler) -> Iterator[Row]:
        """Sample one batch, as training does."""

    # algorithm.py

    def group(self, algo: Algorithm, *, evaluation: bool = False) -> Any:
        """The training or evaluation samplers, or None."""
        role = "evaluation_runner_group" if evaluation else "runner_group"
        return getattr(algo, member_name(PROFILE, role), None)

    def local_sampler(self, algo: Algorithm) -> Sampler:
        group = self.group(algo)
        return group.local_env_runner if PROFILE.env_runner_groups else group.local_worker()

    def on_samplers(
        self, algo: Algorithm, function: Callable[[Sampler], _Result], *, evaluation: bool = False
    ) -> list[_Result]:
        group = self.group(algo, evaluation=evaluation)
        if group is None:
            return []
        return getattr(group, member_name(PROFILE, "foreach_runner"))(function)

    @abstractmethod
    def policy_ids(self, algo: Algorithm) -> list[str]: ...

    @abstractmethod
    def policy(self, algo: Algorithm, policy_id: str) -> object:
        """RLlib's Policy or RLModule."""

    @abstractmethod
    def on_learners(
        self, algo: Algorithm, policy_id: str, function: Callable[[Any], _Result]
    ) -> list[_Result]:
        """Call a function on the policy's whole network, wherever that learns."""

    @abstractmethod
    def steps_sampled(self, algo: Algorithm) -> int | None:
        """RLlib's own lifetime count of env steps, where a checkpoint may lack it."""

    @abstractmethod
    def lifetime_steps(self, reported: int, counted: int) -> int:
        """The one to trust: what RLlib reported, or what the views counted."""

    @abstractmethod
    def prepare(self, algo: Algorithm) -> None:
        """For an algorithm that rlshim's config has built, and again after a runner's restart."""

    @abstractmethod
    def prepare_replay(self, algo: Algorithm, intensity: float | None) -> None:
        """Once, for DQN and SAC. `intensity` is the stated `training_intensity`."""

    @abstractmethod
    def on_optimizers(self, algo: Algorithm, function: Callable[[str, Any], None]) -> None:
        """Call a function on each policy's id and each of its torch optimizers."""

    @abstractmethod
    def share_filters(self, algo: Algorithm, *, gathers: bool) -> None:
        """Give evaluation the statistics of training. `gathers` allows calls to training's runners."""

    def before_restore(self, algo: Algorithm) -> None:  # noqa: B027
        """Note what `follow_own_config` is to put back."""

    def resume(self, algo: Algorithm, iteration: int | None, steps: int | None) -> None:
        """Put right what RLlib's `restore` has just left wrong."""
        if iteration is not None:
            algo._iteration = iteration
        self.follow_own_config(algo, steps or 0)

    @abstractmethod
    def follow_own_config(self, algo: Algorithm, steps: int) -> None:
        """A checkpoint brings the rates of the algorithm that wrote it. Put back this one's."""

    def missing_losses(self, algo: Algorithm) -> dict[str, float]:
        """Losses that the algorithm computed but leaves out of its results."""
        return {}

    @abstractmethod
    def inference(self, algo: Algorithm, policy_id: str) -> Inference: ...

    @abstractmethod
    def detached_inference(self, policy: Any, config: Any, filters: dict[Any, Any]) -> Inference:
        """For a Policy or RLModule that no sampler holds. `config` is its algorithm's, or None."""

    # league.py

    maps_after_each_cut = False  # it asks the mapping again for each piece of an episode

    @abstractmethod
    def policies_in(self, sampler: Sampler) -> list[str]: ...

    @abstractmethod
    def mapping_in(self, sampler: Sampler) -> Any:
        """The function that it asks for each agent's policy. None while it is being built."""

    @abstractmethod
    def set_mapping(self, sampler: Sampler, mapping: Callable[..., str]) -> None: ...

    def note_env(self, episode: Any, env: Any) -> None:  # noqa: B027
        """As an episode is created, for `env_of`."""

    @abstractmethod
    def env_of(self, episode: Any, sampler: Sampler) -> Any:
        """From what the mapping is first given in an episode. None if that does not tell."""

    @abstractmethod
    def callbacks_in(self, sampler: Sampler) -> list[Any]: ...

    @abstractmethod
    def policies_that_played(self, samples: Any) -> Iterator[tuple[str, dict[Hashable, str]]]:
        """By episode id, what the pieces of episodes in a sample say of their agents' policies."""

    @abstractmethod
    def add_to_sampler(self, sampler: Sampler, policy_id: str, like: str) -> None: ...

    @abstractmethod
    def freeze_filters(self, sampler: Sampler, policy_id: str, agents: list[Any]) -> None:
        """Give the policy filters of its own that never change, for these agents."""

    @abstractmethod
    def remove_from_sampler(self, sampler: Sampler, policy_id: str) -> None: ...

    @abstractmethod
    def trained_policies(self, algo: Algorithm) -> list[str]: ...

    @abstractmethod
    def settle_learners(
        self, algo: Algorithm, added: dict[str, str], removed: list[str], trained: list[str]
    ) -> None:
        """`added` has for each new policy an existing one that is like it."""

    # checkpoint.py

    @abstractmethod
    def read_checkpoint(self, contents: Contents) -> None:
        """Fill in the policies and counts from `contents.folder`, without running anything."""

    @abstractmethod
    def policy_folder(self, folder: Path, policy_id: str) -> Path | None:
        """Inside a whole checkpoint, if the policy can be loaded from one alone."""

    @abstractmethod
    def load_policy(self, folder: Path) -> object:
        """RLlib's Policy or RLModule from a folder of its own."""

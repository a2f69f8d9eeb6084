"""Changes the modules of an EnvRunner, and tells which of them plays in an episode."""

from __future__ import annotations

import copy
import weakref
from typing import Any, Callable, Hashable, Iterator

from rlshim._files.modules import copied_module
from rlshim._releases.members import has
from rlshim._stacks.interface import LeagueApi
from rlshim._stacks.new.runner import NEW_RUNNER, connector_named, modules_in
from rlshim._types import AnyEnv, Batch, EnvRunner, RLlibEpisode

# The mapping is given no env runner, and an episode does not know its env.
_envs_of_episodes: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class NewLeague(LeagueApi):
    maps_after_each_cut = True

    def changing_methods(self) -> list[str]:
        if has("Algorithm.remove_module"):
            return ["add_module", "remove_module"]
        return ["add_module", "add_policy", "remove_policy"]

    def policies_in(self, runner: EnvRunner) -> list[str]:
        return list(modules_in(runner.module))

    def mapping_in(self, runner: EnvRunner) -> Any:
        return NEW_RUNNER.setting(runner, "policy_mapping_fn")

    def set_mapping(self, runner: EnvRunner, mapping: Callable[..., str]) -> None:
        if vars(runner.config).get("_is_frozen"):  # it may be the algorithm's own
            runner.config = copy.copy(runner.config)
        vars(runner.config)["policy_mapping_fn"] = mapping

    def note_env(self, episode: RLlibEpisode, env: AnyEnv) -> None:
        _envs_of_episodes[self.episode_id(episode)] = env

    def env_of(self, episode: RLlibEpisode, runner: EnvRunner) -> AnyEnv:
        return _envs_of_episodes.pop(self.episode_id(episode), None)

    def policies_that_played(self, samples: Batch) -> Iterator[tuple[str, dict[Hashable, str]]]:
        for piece in samples:
            yield str(piece.id_), policies_of(piece)

    def episode_id(self, episode: RLlibEpisode) -> str:
        return str(episode.id_)

    def policy_of(self, runner: EnvRunner, episode: RLlibEpisode, agent: Hashable) -> str:
        known = policies_of(episode)  # without those that ended in an earlier piece
        return known.get(agent) or runner.config.policy_mapping_fn(agent, episode)

    def add_to_runner(self, runner: EnvRunner, policy_id: str, template: str) -> None:
        runner.module.add_module(policy_id, copied_module(runner.module[template]))

    def freeze_filters(self, runner: EnvRunner, policy_id: str) -> None:
        connector = connector_named(runner, "MeanStdFilter")
        if hasattr(connector, "frozen"):
            connector.frozen.add(policy_id)

    def remove_from_runner(self, runner: EnvRunner, policy_id: str) -> None:
        runner.module.remove_module(policy_id)
        connector = connector_named(runner, "MeanStdFilter")
        if hasattr(connector, "by_policy"):
            connector.by_policy.pop(policy_id, None)
            connector.frozen.discard(policy_id)


def policies_of(episode: RLlibEpisode) -> dict[Hashable, str]:
    """Return the policies by agent, for one piece of an episode. A lone agent's has none."""
    if not hasattr(episode, "agent_episodes"):
        return {}
    present = {agent: part.module_id for agent, part in episode.agent_episodes.items()}
    if has("MultiAgentEpisode._agent_to_module_mapping"):
        return {**episode._agent_to_module_mapping, **present}
    return present

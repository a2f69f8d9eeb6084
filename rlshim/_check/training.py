"""Verifies the no-loss guarantee for one env, on the rows that RLlib's env runner really returns."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections import defaultdict
from typing import Any, Iterable, Iterator

import ray
from ray.rllib.env.env_context import EnvContext

from rlshim._check.check import kinds_in
from rlshim._check.inspector import HARMLESS
from rlshim._codecs.specs import ROLES
from rlshim._config.algorithm_config import AlgorithmConfig, PPOConfig
from rlshim._env.adapt import adapt
from rlshim._env.batched.copies import CopyAdapter
from rlshim._env.creators import create, creator_for
from rlshim._env.multi_agent import MultiAgentAdapter
from rlshim._metrics.callbacks import Episode
from rlshim._metrics.metrics import metrics
from rlshim._stacks.choice import stack_flags, stack_of
from rlshim._stacks.interface import Row
from rlshim._stacks.runners import local_runner
from rlshim._types import Algorithm, AnyEnv, Settings
from rlshim.errors import DataLossWarning, EnvError

_MOST_BATCHES = 200


def check_training(
    env: AnyEnv,
    env_config: Settings | None,
    stack: str,
    config: AlgorithmConfig | None = None,
    ignore: Iterable[str] = (),
) -> int:
    """Sample a few episodes and train once. Raises EnvError, or returns how many were compared.

    `config` replaces the tiny default, for an env that needs its own model or policies. `ignore` has
    the kinds of loss that are accepted, as `check_env` names them.
    """
    waived = {*HARMLESS, *kinds_in(ignore)}
    played: dict[str, tuple[Episode, dict[Any, float]]] = {}

    def on_episode_end(episode: Episode) -> None:
        is_copy = isinstance(episode._adapter, CopyAdapter)
        earned = episode.agent_returns if is_copy else episode._adapter._env_api.earned
        played[episode.id_] = episode, earned or {}

    config = (config or _tiny_ppo(env, env_config)).copy().environment(env)
    if env_config is not None:
        config.environment(env_config=env_config)
    config.api_stack(**stack_flags(stack)).env_runners(num_env_runners=0)
    config.callbacks(on_episode_end=on_episode_end).environment(clip_rewards=False)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", DataLossWarning)
        algo = config.build_algo()
        try:
            return _compare(algo, played)
        finally:
            algo.stop()
            for loss in (warning.message for warning in said):
                if isinstance(loss, DataLossWarning) and loss.kind not in waived:
                    raise EnvError(str(loss))


def _tiny_ppo(env: AnyEnv, env_config: Settings | None) -> AlgorithmConfig:
    """One policy for each kind of agent. The odd fragment length makes batches cut episodes."""
    config = PPOConfig().rl_module(model_config={"fcnet_hiddens": [8]}).debugging(seed=0)
    config.training(
        train_batch_size=74, minibatch_size=37, num_epochs=1, rollout_fragment_length=37
    )
    adapter = adapt(create(creator_for(env), EnvContext(env_config or {}, 0, num_workers=0)))
    try:
        if isinstance(adapter, CopyAdapter):
            config.training(train_batch_size=74 * adapter._env_api.batch.size)
        if isinstance(adapter, MultiAgentAdapter):
            kinds: dict[Any, str] = {}
            policy_of = {}
            for agent in adapter.possible_agents:
                # Equal ones are one.
                kind = tuple(id(adapter.own_space(role, agent)) for role in ROLES)
                policy_of[agent] = kinds.setdefault(kind, f"policy_{len(kinds)}")
            config.multi_agent(
                policies=set(policy_of.values()),
                policy_mapping_fn=lambda agent_id: policy_of.get(agent_id, "policy_0"),
            )
    finally:
        adapter.close()
    return config


def _compare(algo: Algorithm, played: dict[str, tuple[Episode, dict[Any, float]]]) -> int:
    stack = stack_of(algo)
    for adapter in stack.runner.envs_of(local_runner(algo)):
        adapter._env_api.earned = {}  # from now on it counts at the env, and not as the adapter does
    sampled: dict[str, dict[Any, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(_MOST_BATCHES):
        for row in stack.runner.sample_rows(local_runner(algo)):
            sampled[row.episode][row.agent].append(row)
        if len(played) >= 3:
            break
    if not played:
        raise EnvError(f"No episode ended in {_MOST_BATCHES} batches. Audit with shorter episodes.")
    for episode, reward in played.values():
        acted = episode._totals.acted
        scripted_policy_for = episode._totals.assignment.scripted_policy_for
        earned = sorted(
            (steps, reward.get(a, 0.0)) for a, steps in acted.items() if not scripted_policy_for(a)
        )
        trajectories = list(sampled[episode.id_].values())
        kept = sorted((len(rows), sum(row.reward for row in rows)) for rows in trajectories)
        whole = all(
            [row.ends for row in rows] == [False] * (len(rows) - 1) + [True]
            for rows in trajectories
        )
        if episode._totals.has_respawns:  # the env's accounts are by agent, and not by life
            earned, kept = ([tuple(map(sum, zip(*side)))] for side in (earned, kept))  # type: ignore[assignment]
        agree = len(earned) == len(kept) and all(
            mine[0] == theirs[0] and math.isclose(mine[1], theirs[1], rel_tol=1e-4, abs_tol=1e-3)
            for mine, theirs in zip(earned, kept)
        )
        if not (whole and agree):
            raise EnvError(
                f"The env's agents played (steps, return) {earned!r:.300}, but the {stack.name} API "
                f"stack's batches hold {kept!r:.300}{'' if whole else ', with wrong endings'}. "
                "This is a fault of rlshim's; please report it with the env."
            )
    compared = len(played)
    if not metrics(algo.train()).losses:
        raise EnvError(
            "One training iteration reported no loss. Check that some policy is trained."
        )
    return compared


@contextlib.contextmanager
def local_cluster() -> Iterator[None]:
    """Uses the Ray that is already running, if there is one."""
    if ray.is_initialized():
        yield
        return
    # The CPUs are nominal: tests with remote workers must be placeable on any machine.
    ray.init(num_cpus=4, include_dashboard=False, object_store_memory=100 * 2**20)
    try:
        yield
    finally:
        ray.shutdown()

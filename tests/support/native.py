"""Plain RLlib, driven with its own config and with no help from rlshim's table.

The version comparisons here are the second opinion that the table is tested against.
"""

import contextlib
import importlib
import sys

import pytest
import ray
from packaging.version import Version

from tests.support.origins import origin_of

RAY = Version(ray.__version__).release[:2]
STACKS = ["old", "new"] if RAY >= (2, 10) else ["old"]
SMALL = {"fcnet_hiddens": [8]}


def ppo_config(env, stack, *, multi=True, fragment=5, batch=20, workers=0, envs=1, **extra):
    """A tiny PPO's class and config. `extra` holds attributes that every release has."""
    policies = extra.pop("policies", {"p"})
    mapping = extra.pop("policy_mapping_fn", lambda agent_id, *args, **kwargs: "p")
    settings = {
        "env": env,
        "framework": "torch",
        "num_workers": workers,
        "num_envs_per_env_runner" if RAY >= (2, 20) else "num_envs_per_worker": envs,
        "rollout_fragment_length": fragment,
        "train_batch_size": batch,
        "minibatch_size" if RAY >= (2, 38) else "sgd_minibatch_size": batch,
        "num_epochs" if RAY >= (2, 38) else "num_sgd_iter": 1,
        "logger_config": {"type": "ray.tune.logger.NoopLogger"},
        "log_level": "ERROR",
        "log_sys_usage": False,
        **extra,
    }
    if stack == "old" or RAY < (2, 12):
        settings["model"] = {**SMALL, **extra.get("model", {})}
    if multi:
        settings["multiagent"] = {"policies": policies, "policy_mapping_fn": mapping}
    if RAY < (2, 0):
        return importlib.import_module("ray.rllib.agents.ppo").PPOTrainer, settings
    ppo = importlib.import_module("ray.rllib.algorithms.ppo")
    if RAY < (2, 2):
        return ppo.PPO, settings
    return ppo.PPO, _on_stack(ppo.PPOConfig(), stack == "new", multi).update_from_dict(settings)


def _on_stack(config, new, multi):
    if RAY >= (2, 21):
        config.api_stack(enable_rl_module_and_learner=new, enable_env_runner_and_connector_v2=new)
    elif RAY >= (2, 9):
        config.experimental(_enable_new_api_stack=new)
        if new:
            kind = "multi" if multi else "single"
            module = importlib.import_module(f"ray.rllib.env.{kind}_agent_env_runner")
            config.env_runner_cls = getattr(module, f"{kind.title()}AgentEnvRunner")
    elif RAY >= (2, 6):
        config.rl_module(_enable_rl_module_api=False).training(_enable_learner_api=False)
    if new and RAY >= (2, 38):
        config.rl_module(model_config=SMALL)
    elif new and RAY >= (2, 12):
        config.rl_module(model_config_dict={**SMALL, "uses_new_env_runners": True})
    elif new:
        config.training(model={"uses_new_env_runners": True})
    return config


@contextlib.contextmanager
def ppo(env, stack, **settings):
    algorithm, config = ppo_config(env, stack, **settings)
    with stopping(algorithm(config=config)) as algo:
        yield algo


@contextlib.contextmanager
def stopping(algo):
    try:
        yield algo
    finally:
        algo.stop()


def sampler(algo):
    return algo.env_runner if RAY >= (2, 34) else algo.workers.local_worker()


def on_sampling_runners(algo, function):
    group = algo.env_runner_group if RAY >= (2, 34) else algo.workers
    results = (group.foreach_env_runner if RAY >= (2, 41) else group.foreach_worker)(function)
    return results[1:] or results


def mean_return(result):
    stats = result.get("env_runners") or result.get("env_runner_results") or result
    return stats.get("episode_return_mean", stats.get("episode_reward_mean"))


def require_origin(fixture):
    """Skips unless this Ray and Python, whatever their patch numbers, wrote the stored checkpoint."""
    release, python = origin_of(fixture)
    if (RAY, sys.version_info[:2]) != (release, python):
        pytest.skip("not run: a stored checkpoint opens only on the release that wrote it")

"""What each release calls its classes, members, hooks and result keys, and its defaults."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from rlshim._releases.profile import Profile, installed_profile
from rlshim._releases.settings import is_deprecation_mark
from rlshim._releases.table import pick
from rlshim._types import Settings

# Below `ray.rllib`.
_CLASSES = {
    "algorithms": {
        "-1.13": "agents.registry:ALGORITHMS",
        "2.0-": "algorithms.registry:ALGORITHMS",
    },
    "callbacks": {
        "-1.13": "agents.callbacks:DefaultCallbacks",
        "2.0-": "algorithms.callbacks:DefaultCallbacks",
    },
    "actor_critic_catalog": {"2.10-": "algorithms.ppo.ppo_catalog:PPOCatalog"},
    "q_catalog": {
        "-2.40": "algorithms.dqn.dqn_rainbow_catalog:DQNRainbowCatalog",
        "2.41-": "algorithms.dqn.dqn_catalog:DQNCatalog",
    },
    "soft_catalog": {"2.35-": "algorithms.sac.sac_catalog:SACCatalog"},
    "module_spec": {
        "-2.34": "core.rl_module.rl_module:SingleAgentRLModuleSpec",
        "2.35-": "core.rl_module.rl_module:RLModuleSpec",
    },
    "multi_module_spec": {
        "-2.34": "core.rl_module.marl_module:MultiAgentRLModuleSpec",
        "2.35-": "core.rl_module.multi_rl_module:MultiRLModuleSpec",
    },
}
_MEMBERS = {
    "runner_group": {"-2.33": "workers", "2.34-": "env_runner_group"},
    "evaluation_runner_group": {"-2.33": "evaluation_workers", "2.34-": "eval_env_runner_group"},
    "foreach_runner": {"-2.40": "foreach_worker", "2.41-": "foreach_env_runner"},
    "aggregate_metrics": {
        "-2.23": "log_n_dicts",
        "2.24-2.46": "merge_and_log_n_dicts",
        "2.47-": "aggregate",
    },
    "lifetime_sum": {"-2.52": "sum", "2.53-": "lifetime_sum"},  # a reduction of the MetricsLogger
    "sample_steps": {"-2.42": "_sample_timesteps", "2.43-": "_sample"},
    "spec_model_config": {"-2.37": "model_config_dict", "2.38-": "model_config"},
    "spec_parts": {"-2.37": "module_specs", "2.38-": "rl_module_specs"},
    "training_step": {
        "-1.12": "_exec_plan_or_training_iteration_fn",
        "1.13": "training_iteration",
        "2.0-": "training_step",
    },
    "tune_report": {
        "-2.6": "ray.tune:report",
        "2.7-2.40": "ray.train:report",
        "2.41-": "ray.tune:report",
    },
    "tune_configs": {"-2.6": "ray.air", "2.7-2.40": "ray.train", "2.41-": "ray.tune"},
    "tune_storage": {"-2.6": "local_dir", "2.7-": "storage_path"},
}

# The modules of the classes that make and step envs.
RUNNER_MODULES = {
    "old": ("ray.rllib.evaluation.rollout_worker", "ray.rllib.env.remote_base_env"),
    "new": ("ray.rllib.env.multi_agent_env_runner", "ray.rllib.env.single_agent_env_runner"),
}

SAMPLING_LOOPS = ("_sample", "_sample_timesteps", "_sample_episodes")  # of an EnvRunner
KL_LOSS = "mean_kl_loss"  # among the metrics of a PPO Learner
# By the name under which SAC's Learner registers an optimizer, the setting with its rate.
SAC_RATE_OF_OPTIMIZER = {
    "policy": "actor_lr",
    "qf": "critic_lr",
    "qf_twin": "critic_lr",
    "alpha": "alpha_lr",
}
MODULE_STATE, MODULE_SPECS = "rl_module", "_multi_rl_module_spec"  # in an EnvRunner's state
ENV_SPACES_KEYS = ("__env__", "__env_single__")  # of the `spaces` that a connector factory gets
# Where Tune's schedulers, searchers, Stoppers and checkpoint configs keep the name of a metric.
METRIC_FIELDS = (
    "_metric",
    "_time_attr",
    "checkpoint_score_attribute",
    "_checkpoint_score_attribute",
)
# The local variables in which Tune holds what it is to run, while it looks at the param_space.
TRAINABLE_LOCALS = ("run_or_experiment", "trainable")
TIME_LIMIT = "TimeLimit.truncated"  # how four-value envs mark truncation in their infos
GYM_ID_PREFIX = "rllib-"  # of the ids under which the new stack registers its env with gym

# All that some release reads from an env, and that the adapter therefore answers.
ENV_METHODS = ("reset", "step", "seed")
ENV_ATTRIBUTES = ("observation_space", "action_space", "_skip_env_checking")
MULTI_AGENT_ENV_ATTRIBUTES = (
    *("observation_spaces", "action_spaces", "get_observation_space", "get_action_space"),
    *("agents", "possible_agents", "_agent_ids", "get_agent_ids", "_spaces_in_preferred_format"),
    *("_obs_space_in_preferred_format", "_action_space_in_preferred_format"),
)

# By how the name of a Policy or Learner class starts, before "Torch" or "TF".
ALGORITHM_OF_CLASS = {
    **{name: name for name in ("PPO", "APPO", "IMPALA", "DQN", "SAC", "MARWIL")},
    **{"AsyncPPO": "APPO", "VTrace": "IMPALA", "Impala": "IMPALA", "DQNRainbow": "DQN"},
}
_HOOKS = """on_episode_created on_episode_start on_episode_step on_episode_end on_sample_end
    on_environment_created on_algorithm_init on_train_result on_evaluate_start on_evaluate_end
    on_checkpoint_loaded on_env_runners_recreated on_evaluate_offline_start on_evaluate_offline_end
    on_offline_eval_runners_recreated""".split()
_OLDER_HOOKS = {
    "on_environment_created": ("on_sub_environment_created",),
    "on_algorithm_init": ("on_trainer_init",),
    "on_env_runners_recreated": ("on_workers_recreated",),
}
# today's name: the names that may stand for it, of which the first that a release has counts
HOOKS = {name: (name, *_OLDER_HOOKS.get(name, ())) for name in _HOOKS}
# today's name of a hook's keyword: its older ones
KEYWORDS = {
    "algorithm": ("trainer",),
    "env_runner": ("worker",),
    "env_runner_group": ("worker_set",),
    "env_runner_indices": ("worker_ids",),
}
SAMPLING = ("env_runners", "env_runner_results", "sampler_results")
EVALUATION = ("evaluation", "evaluation_results")
LEARNING = ("learners", "learner_results")
EPISODE_COUNT = ("episodes_this_iter", "num_episodes")
OLD_TRAINING_STEPS = ("_training_step_old_api_stack", "_training_step_old_stack")
LIFETIME_STEPS = "num_env_steps_sampled_lifetime"
STEPS = "num_env_steps_sampled"  # for the lifetime on the old stack, and one iteration on the new
AGENT_STEPS = "num_agent_steps_sampled"
DEFAULT_AGENT = "default_agent"  # under which the new stack counts a single agent's steps
ITERATION_STEPS = "num_env_steps_sampled_this_iter"
OLDEST_STEPS = "timesteps_total"
OLDEST_AGENT_STEPS = "agent_timesteps_total"
ALL_POLICIES = "__all"  # starts the key of the learner's metrics over all policies
TOTAL_LOSS = "total_loss"
LAST_TARGET_UPDATE = "last_target_update_ts"
SAC_LOSSES = ("actor_loss", "critic_loss", "alpha_loss")

# RLlib's name for a metric: the name that `Metrics` has for it.
METRIC_NAMES = {
    OLDEST_STEPS: "env_steps_lifetime",
    LIFETIME_STEPS: "env_steps_lifetime",
    STEPS: "env_steps_lifetime",
    "custom_metrics": "custom",
    **{f"episode_reward_{x}": f"episode_return_{x}" for x in ("mean", "min", "max")},
    "policy_reward_mean": "policy_return_mean",
}

# Keys of old results that `Metrics` has no name for.
OTHER_OLD_RESULTS = (
    "episodes_total",
    "agent_timesteps_total",
    "policy_reward_min",
    "policy_reward_max",
    "info",
)
# The arguments that `tune.run` has lost, with the values that ask for nothing.
RETIRED_TUNE_ARGUMENTS: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("queue_trials", "with_server", "return_trials"), (None, False, True)),
    **dict.fromkeys(("sync_to_driver", "sync_on_checkpoint", "ray_auto_init"), (None, False, True)),
    **dict.fromkeys(("trial_executor", "server_port", "sync_to_cloud", "loggers"), (None,)),
    **{"global_checkpoint_period": (None, 10), "_experiment_checkpoint_dir": (None,)},
}
# The fields of a CheckpointConfig, by the argument of `tune.run` that was there first.
CHECKPOINT_ARGUMENTS = {
    "keep_checkpoints_num": "num_to_keep",
    "checkpoint_freq": "checkpoint_frequency",
    "checkpoint_at_end": "checkpoint_at_end",
    "checkpoint_score_attr": "checkpoint_score_attribute",
}
# Names that scripts and Tune's status table read, and that some releases' results lack.
EXPECTED_BY_TUNE = (
    *("episode_reward_mean", "env_runners/episode_return_mean", OLDEST_STEPS, LIFETIME_STEPS),
)


def class_path(profile: Profile, role: str) -> str:
    return "ray.rllib." + pick(_CLASSES[role], profile.release.minor)


def member_name(profile: Profile, role: str) -> str:
    return pick(_MEMBERS[role], profile.release.minor)


def rllib_class(role: str) -> Any:
    module, _, name = class_path(installed_profile(), role).partition(":")
    return getattr(importlib.import_module(module), name)


def algorithm_class(name: str) -> type[Any]:
    # Not through Tune's registry, which imports every algorithm and so needs their dependencies.
    return rllib_class("algorithms")[name]()[0]


def default_callbacks() -> type[Any]:
    return rllib_class("callbacks")


@functools.lru_cache(maxsize=None)
def defaults_of(name: str) -> Settings:
    """The algorithm's settings by their native keys, without the deprecated ones."""
    config = algorithm_class(name).get_default_config()
    if isinstance(config, dict):
        defaults = {**config, **config["multiagent"]}
    else:
        defaults = {key: value for key, value in vars(config).items() if key != "algo_class"}
    return {key: value for key, value in defaults.items() if not is_deprecation_mark(value)}

"""What each release calls its hooks, arguments and result keys, and its defaults."""

from __future__ import annotations

import functools
from typing import Any

from rlshim._releases.member_table import Need
from rlshim._releases.members import owner_named, require_members
from rlshim._releases.profile import Profile
from rlshim._releases.settings import is_deprecation_mark
from rlshim._releases.table import pick
from rlshim._types import Settings

_VALUES = {
    "lifetime_sum": {"-2.52": "sum", "2.53-": "lifetime_sum"},  # a reduction of the MetricsLogger
    "lifetime_steps": {  # in an algorithm's MetricsLogger
        "-2.39": "num_env_steps_sampled_lifetime",
        "2.40-": "env_runners/num_env_steps_sampled_lifetime",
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

CONNECTOR_TIMERS = "connectors"  # a part of the key of each connector's timer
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
METRIC_FIELDS = ("_metric", "_time_attr", "checkpoint_score_attribute")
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
REWRITING = "on_trajectory"  # RLlib has no such hook on both stacks
SEEING_BATCHES = ("on_sample_end", "on_postprocess_trajectory")
# By stack, the hooks that RLlib's class of callbacks has and that never fire there.
SILENT_HOOKS = {
    "old": ("on_environment_created",),
    "new": (
        *("on_postprocess_trajectory", "on_learn_on_batch"),
        *("on_create_policy", "on_sub_environment_created"),
    ),
}
# today's name of a hook's keyword: its older ones
KEYWORDS = {
    "algorithm": ("trainer",),
    "env_runner": ("worker",),
    "env_runner_group": ("worker_set",),
    "env_runner_indices": ("worker_ids",),
}
SAMPLING = ("env_runners", "env_runner_results", "sampler_results")
# With these, an old script's function for evaluation reads the episodes that its workers have played.
EPISODE_READERS = ("collect_episodes", "collect_metrics")
MODULE_SPEC_PARTS = ("rl_module_specs", "module_specs")  # of a spec for several policies
ESTIMATES = "off_policy_estimator"  # in an evaluation's result
EVALUATION = ("evaluation", "evaluation_results")
LEARNING = ("learners", "learner_results")
EPISODE_COUNT = ("episodes_this_iter", "num_episodes")
LIFETIME_STEPS = "num_env_steps_sampled_lifetime"
STEPS = "num_env_steps_sampled"  # for the lifetime on the old stack, and one iteration on the new
AGENT_STEPS = "num_agent_steps_sampled"
DEFAULT_AGENT = "default_agent"  # under which the new stack counts a single agent's steps
ITERATION_STEPS = "num_env_steps_sampled_this_iter"
OLDEST_STEPS = "timesteps_total"
OLDEST_AGENT_STEPS = "agent_timesteps_total"
# An old result's names for the env steps and agent steps trained on, and for one iteration's.
TRAINED_STEPS = (
    ("num_env_steps_trained", "num_steps_trained"),
    ("num_agent_steps_trained",),
    ("num_env_steps_trained_this_iter", "num_steps_trained_this_iter"),
)
# The same three among a Learner's metrics.
REPLAYED_STEPS = (
    *("num_env_steps_trained_lifetime", "num_module_steps_trained_lifetime"),
    "num_env_steps_trained",
)
# By a name in an old Policy's `learner_stats`: that in `Metrics`, and that in a Learner's own.
OLD_FIGURES = {"cur_lr": "learning_rate", "grad_gnorm": "gradient_norm", "kl": "kl"}
OLD_COEFFICIENTS = {"cur_kl_coeff": "curr_kl_coeff", "entropy_coeff": "curr_entropy_coeff"}
ALL_POLICIES = "__all"  # starts the key of the learner's metrics over all policies
TOTAL_LOSS = "total_loss"
LAST_TARGET_UPDATE = "last_target_update_ts"
# By its name in `Metrics`, the names that a figure has in a Learner's or a Policy's own.
LEARNING_FIGURES = {
    "policy_loss": ("policy_loss", "pi_loss", "actor_loss", "mean_policy_loss"),
    "value_loss": ("vf_loss", "qf_loss", "critic_loss", "mean_vf_loss", "v_loss"),
    "entropy": ("mean_entropy", "entropy"),
    "kl": ("mean_kl_loss", "kl"),
    "explained_variance": ("vf_explained_var",),
    "gradient_norm": ("grad_gnorm", "gradients_default_optimizer_global_norm"),
    "learning_rate": ("cur_lr", "default_optimizer_learning_rate", "default_optimizer_lr"),
    "epsilon": (),
}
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
# Keys that begin so may be missing until an episode has ended, or something has been learnt.
LATE_RESULTS = (
    *("evaluation", "custom_metrics/", "policy_reward_", "info/learner/", "learners/", "rlshim/"),
    *("env_runners/", "sampler_results/custom_metrics/", "sampler_results/policy_reward_"),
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


def spelling_of(profile: Profile, role: str) -> str:
    return pick(_VALUES[role], profile.release.minor)


def algorithm_class(name: str) -> type[Any]:
    # Not through Tune's registry, which imports every algorithm and so needs their dependencies.
    require_members(Need.CONFIGS)
    return owner_named("algorithms").ALGORITHMS[name]()[0]


def default_callbacks() -> type[Any]:
    return owner_named("Callbacks")


@functools.lru_cache(maxsize=None)
def defaults_of(name: str) -> Settings:
    """The algorithm's settings by their native keys, without the deprecated ones."""
    config = algorithm_class(name).get_default_config()
    if isinstance(config, dict):
        defaults = {**config, **config["multiagent"]}
    else:
        defaults = {key: value for key, value in vars(config).items() if key != "algo_class"}
    return {key: value for key, value in defaults.items() if not is_deprecation_mark(value)}

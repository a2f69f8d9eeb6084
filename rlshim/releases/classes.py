"""Where each release keeps the classes and members of RLlib that have moved."""

from __future__ import annotations

from rlshim.releases.profile import Profile
from rlshim.releases.span import pick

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
    "spec_model_config": {"-2.37": "model_config_dict", "2.38-": "model_config"},
    "spec_parts": {"-2.37": "module_specs", "2.38-": "rl_module_specs"},
    "training_step": {
        "-1.12": "_exec_plan_or_training_iteration_fn",
        "1.13": "training_iteration",
        "2.0-": "training_step",
    },
    "tune_storage": {"-2.6": "local_dir", "2.7-": "storage_path"},
}

# The modules of the classes that make and step envs.
SAMPLER_MODULES = {
    "old": ("ray.rllib.evaluation.rollout_worker", "ray.rllib.env.remote_base_env"),
    "new": ("ray.rllib.env.multi_agent_env_runner", "ray.rllib.env.single_agent_env_runner"),
}

ENV_SPACES_KEYS = ("__env__", "__env_single__")  # of the `spaces` that a connector factory gets
# Where Tune's schedulers, searchers, Stoppers and checkpoint configs keep the name of a figure.
METRIC_FIELDS = (
    "_metric",
    "_time_attr",
    "checkpoint_score_attribute",
    "_checkpoint_score_attribute",
)
# The local variables in which Tune holds what it is to run, while it looks at the param_space.
TRAINABLE_LOCALS = ("run_or_experiment", "trainable")
TUNER_MODULE = "ray.tune.impl.tuner_internal"
TIME_LIMIT = "TimeLimit.truncated"  # how four-value envs mark truncation in their infos
GYM_ID_PREFIX = "rllib-"  # of the ids under which the new stack registers its env with gym

# All that some release reads from an env, and that the view therefore answers.
ENV_METHODS = ("reset", "step", "seed")
ENV_ATTRIBUTES = ("observation_space", "action_space", "_skip_env_checking")
MULTI_AGENT_ENV_ATTRIBUTES = (
    *("observation_spaces", "action_spaces", "get_observation_space", "get_action_space"),
    *("agents", "possible_agents", "_agent_ids", "get_agent_ids", "_spaces_in_preferred_format"),
    *("_obs_space_in_preferred_format", "_action_space_in_preferred_format"),
)

# By how the name of a Policy or Learner class starts, before "Torch" or "TF".
ALGORITHM_OF_CLASS = {
    **{name: name for name in ("PPO", "APPO", "IMPALA", "DQN", "SAC")},
    **{"AsyncPPO": "APPO", "VTrace": "IMPALA", "Impala": "IMPALA", "DQNRainbow": "DQN"},
}


def class_path(profile: Profile, role: str) -> str:
    return "ray.rllib." + pick(_CLASSES[role], profile.release.minor)


def member_name(profile: Profile, role: str) -> str:
    return pick(_MEMBERS[role], profile.release.minor)

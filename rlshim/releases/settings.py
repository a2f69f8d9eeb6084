"""Config settings under today's names: how each release spells them, and where they do nothing."""

from __future__ import annotations

from typing import Any

from rlshim.releases.profile import Profile
from rlshim.releases.span import Span

# today's name: the key that some releases have in its place. All of these are accepted as input.
SPELLINGS = {
    "num_env_runners": {"-2.1": "num_workers", "2.2-2.12": "num_rollout_workers"},
    "num_envs_per_env_runner": {"-2.12": "num_envs_per_worker"},
    "num_cpus_per_env_runner": {"-2.22": "num_cpus_per_worker"},
    "num_gpus_per_env_runner": {"-2.22": "num_gpus_per_worker"},
    "custom_resources_per_env_runner": {"-2.22": "custom_resources_per_worker"},
    "create_env_on_local_worker": {"-2.1": "create_env_on_driver"},
    "num_cpus_for_main_process": {
        "-2.1": "num_cpus_for_driver",
        "2.2-2.22": "num_cpus_for_local_worker",
    },
    "num_learners": {"-2.22": "num_learner_workers"},
    "num_cpus_per_learner": {"-2.22": "num_cpus_per_learner_worker"},
    "num_gpus_per_learner": {"-2.22": "num_gpus_per_learner_worker"},
    "minibatch_size": {"-2.37": "sgd_minibatch_size"},
    "num_epochs": {"-2.37": "num_sgd_iter"},
    "shuffle_batch_per_epoch": {"-2.37": "shuffle_sequences"},
    "train_batch_size_per_learner": {"2.41-": "_train_batch_size_per_learner"},
    "lambda_": {"-2.1": "lambda"},
    "input_": {"-2.1": "input"},
    "framework": {"2.2-": "framework_str"},
    "callbacks_class": {"-2.1": "callbacks"},
    "model_config": {"2.12-2.37": "_model_config_dict", "2.38-": "_model_config"},
    "rl_module_spec": {"2.9-": "_rl_module_spec"},
    "learner_class": {"2.5-": "_learner_class"},
    "learner_connector": {"2.10-": "_learner_connector"},
    "env_to_module_connector": {"2.10-": "_env_to_module_connector"},
    "module_to_env_connector": {"2.10-": "_module_to_env_connector"},
    "is_atari": {"2.6-": "_is_atari"},
    "evaluation_num_env_runners": {"-2.12": "evaluation_num_workers"},
    "custom_evaluation_function": {"-2.1": "custom_eval_function"},
    "min_time_s_per_iteration": {"-1.13": "min_time_s_per_reporting"},
    "min_sample_timesteps_per_iteration": {"-1.13": "timesteps_per_iteration"},
    "min_train_timesteps_per_iteration": {"-1.13": "min_train_timesteps_per_reporting"},
    "num_steps_sampled_before_learning_starts": {"-2.0": "learning_starts"},
    "q_model_config": {"-1.13": "Q_model"},
    "policy_model_config": {"-1.13": "policy_model"},
    "use_worker_filter_stats": {"-2.5": "synchronize_filters"},
    "max_requests_in_flight_per_env_runner": {
        "-1.13": "max_sample_requests_in_flight_per_worker",
        "2.0-2.37": "max_requests_in_flight_per_sampler_worker",
    },
    "ignore_env_runner_failures": {"-2.12": "ignore_worker_failures"},
    "restart_failed_env_runners": {
        "-2.12": "recreate_failed_workers",
        "2.20-2.38": "recreate_failed_env_runners",
    },
    "max_num_env_runner_restarts": {"-2.12": "max_num_worker_restarts"},
    "delay_between_env_runner_restarts_s": {"-2.12": "delay_between_worker_restarts_s"},
    "num_consecutive_env_runner_failures_tolerance": {
        "-2.12": "num_consecutive_worker_failures_tolerance"
    },
    "env_runner_health_probe_timeout_s": {"-2.12": "worker_health_probe_timeout_s"},
    "env_runner_restore_timeout_s": {"-2.12": "worker_restore_timeout_s"},
    "validate_env_runners_after_construction": {"-2.12": "validate_workers_after_construction"},
}

TODAY = {key: name for name, keys in SPELLINGS.items() for key in keys.values()}

# Further spellings that are accepted as input. A dot leads into a dict.
ALIASES = {
    "model": "model_config",
    "model_config_dict": "model_config",
    "vf_share_layers": "model_config.vf_share_layers",
    "model_config.post_fcnet_hiddens": "model_config.head_fcnet_hiddens",
    "model_config.post_fcnet_activation": "model_config.head_fcnet_activation",
    "synchronize_filter": "use_worker_filter_stats",
    "mini_batch_size_per_learner": "minibatch_size",
    "_minibatch_size": "minibatch_size",
    "custom_stats_cls_lookup": "stats_cls_lookup",
    "dataset_num_iters_per_offline_eval_runner": "dataset_num_iters_per_eval_runner",
    "sample_batch_size": "rollout_fragment_length",
    "optimization_config": "optimization",
    "num_gpus_per_trainer_worker": "num_gpus_per_learner",
    "evaluation_num_episodes": "evaluation_duration",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "collect_metrics_timeout": "metrics_episode_collection_timeout_s",
    "min_iter_time_s": "min_time_s_per_iteration",
    "min_sample_timesteps_per_reporting": "min_sample_timesteps_per_iteration",
    "_enable_new_api_stack": "enable_rl_module_and_learner",
    "_enable_rl_module_api": "enable_rl_module_and_learner",
    "_enable_learner_api": "enable_rl_module_and_learner",
    "buffer_size": "replay_buffer_config.capacity",
    "prioritized_replay": "replay_buffer_config.prioritized_replay",
    "prioritized_replay_alpha": "replay_buffer_config.alpha",
    "prioritized_replay_beta": "replay_buffer_config.beta",
    "prioritized_replay_eps": "replay_buffer_config.prioritized_replay_eps",
    "replay_buffer_config.prioritized_replay_alpha": "replay_buffer_config.alpha",
    "replay_buffer_config.prioritized_replay_beta": "replay_buffer_config.beta",
    "replay_buffer_config.learning_starts": "num_steps_sampled_before_learning_starts",
}
SAC_RATES = {
    "actor_lr": "actor_learning_rate",
    "critic_lr": "critic_learning_rate",
    "alpha_lr": "entropy_learning_rate",
}

# The old stack's name for a key of the model config.
OLDER_MODEL_KEYS = {f"head_fcnet_{x}": f"post_fcnet_{x}" for x in ("hiddens", "activation")}
SAC_NETWORKS = ("policy_model_config", "q_model_config")
SAC_UNUSED_RATES = (None, 0.0001, 0.001)  # defaults of `lr` that SAC never read
FILTER_SHARING = (
    "use_worker_filter_stats",
    "update_worker_filter_stats",
    "merge_env_runner_states",
)
RUNNER_RECOVERY = ("restart_failed_env_runners", "ignore_env_runner_failures")
# Of the settings that all algorithms have, those that shape what is learnt or reported.
COMMON_HYPERPARAMETERS = (
    *("gamma", "lr", "train_batch_size", "train_batch_size_per_learner", "minibatch_size"),
    *("num_epochs", "grad_clip", "rollout_fragment_length", "num_env_runners", "model"),
    *("num_envs_per_env_runner", "exploration_config", "explore", "normalize_actions"),
    *("clip_actions", "min_time_s_per_iteration", "min_sample_timesteps_per_iteration"),
    *("metrics_num_episodes_for_smoothing", "replay_buffer_config"),
)
# RLlib writes these into a config by itself, while it checks or builds it.
BOOKKEEPING = (
    *("_is_frozen", "simple_optimizer", "in_evaluation", "worker_index", "is_atari", "algo_class"),
    *("_per_module_overrides", "_prior_exploration_config", "enable_connectors", "vector_index"),
    *("_AlgorithmConfig__prior_exploration_config", "_disable_execution_plan_api"),
    *("__stdout_file__", "__stderr_file__", "__trial_info__", "__policy_id", "logger_creator"),
    *("tf_session_args", "local_tf_session_args", "uses_new_env_runners", "replay_batch_size"),
    "replay_buffer_config.metrics_num_episodes_for_smoothing",
)
DEFAULT_POLICY = "default_policy"
SAVED_STACK_FLAGS = ("enable_rl_module_and_learner", "_enable_new_api_stack")
STACK_FLAGS = ("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2")
# Where a config is a dict, these keys are inside its "multiagent".
MULTI_AGENT_KEYS = (
    *("policies", "policy_mapping_fn", "policies_to_train", "policy_map_capacity"),
    *("policy_map_cache", "observation_fn", "replay_mode", "count_steps_by"),
)
EPSILON_GREEDY = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10000}
STOCK_BUFFERS = {
    f"{many}{prioritized}{episodes}ReplayBuffer"
    for many in ("", "MultiAgent")
    for prioritized in ("", "Prioritized")
    for episodes in ("", "Episode")
}
BUFFER_PRIORITIES = {"alpha": 0.6, "beta": 0.4, "prioritized_replay_eps": 1e-6}
# Further keywords of RLlib's own buffers, by the stack whose buffers take them.
BUFFER_OPTIONS = {
    **dict.fromkeys(("storage_unit", "num_shards", "replay_mode", "replay_burn_in"), "old"),
    **dict.fromkeys(("replay_zero_init_states", "replay_sequence_override"), "old"),
    **dict.fromkeys(("underlying_buffer_config", "worker_side_prioritization"), "old"),
    **dict.fromkeys(("replay_sequence_length", "replay_batch_size"), "old"),
    **dict.fromkeys(
        ("batch_size_B", "batch_length_T", "metrics_num_episodes_for_smoothing"), "new"
    ),
}
NEUTRAL_BUFFER_KEYS: dict[str, tuple[Any, ...]] = {
    "_enable_replay_buffer_api": (True, False),
    "replay_sequence_length": (1,),
    "worker_side_prioritization": (False,),
}

EPSILON_GREEDY_KEYS = ("type", *EPSILON_GREEDY, "warmup_timesteps", "epsilon_schedule")
ADAM_OPTIONS = ("betas", "eps", "weight_decay", "amsgrad")
# A second call adds to these dicts. For the deep ones it also adds to the dicts inside them.
MERGED = (
    *("model_config", "replay_buffer_config", "native_options", "learner_config_dict"),
    *("optimizer", "exploration_config", *SAC_NETWORKS),
)
MERGED_DEEPLY = ("env_config", "evaluation_config", "algorithm_config_overrides_per_module")

ANY = object()  # every value is as good as unset


class Default:
    """Stands for a default that is a class of RLlib's."""

    def __init__(self, class_name: str) -> None:
        self._class_name = class_name

    def __eq__(self, other: object) -> bool:
        return getattr(other, "__name__", None) == self._class_name


# Settings that only one stack reads, each with the values that ask for nothing.
OLD_STACK_ONLY: dict[str, tuple[Any, ...]] = {
    "_disable_action_flattening": (False,),
    "_disable_preprocessor_api": (ANY,),  # the new stack has no preprocessors
    "_fake_gpus": (False,),
    "_lr_vf": (0.0005,),
    "_separate_vf_optimizer": (False,),
    "_tf_policy_handles_more_than_one_loss": (False,),
    "_use_beta_distribution": (False,),
    "before_learn_on_batch": (None,),
    "compress_observations": (False,),
    "decay": (0.99,),
    "exploration_config": ({}, {"type": "StochasticSampling"}),
    "fake_sampler": (False,),
    "keep_per_episode_custom_metrics": (False,),
    "minibatch_buffer_size": (1,),
    "momentum": (0.0,),
    "noisy": (False,),
    "num_multi_gpu_tower_stacks": (1,),
    "observation_fn": (None,),
    "opt_type": ("adam",),
    "policy_map_capacity": (100,),
    "policy_states_are_swappable": (False,),
    "preprocessor_pref": ("deepmind", None),
    "remote_env_batch_wait_ms": (0,),
    "remote_worker_envs": (False,),
    "replay_proportion": (0.0,),
    "sample_collector": (Default("SimpleListCollector"),),
    "use_critic": (True,),
    "use_gae": (True,),
    "vtrace": (True,),
}
NEW_STACK_ONLY: dict[str, tuple[Any, ...]] = {
    "add_default_connectors_to_env_to_module_pipeline": (True,),
    "add_default_connectors_to_learner_pipeline": (True,),
    "add_default_connectors_to_module_to_env_pipeline": (True,),
    "circular_buffer_iterations_per_batch": (),
    "circular_buffer_num_batches": (),
    "env_to_module_connector": (None,),
    "episode_lookback_horizon": (1,),
    "episodes_to_numpy": (True,),
    "grad_clip_by": ("global_norm",),
    "gym_env_vectorize_mode": ("SYNC", "sync"),
    "learner_class": (None,),
    "learner_config_dict": ({},),
    "learner_connector": (None,),
    "local_gpu_idx": (0,),
    "log_gradients": (False,),
    "module_to_env_connector": (None,),
    "num_aggregator_actors_per_learner": (0,),
    "num_cpus_per_learner": (1, "auto"),
    "rl_module_spec": (None,),
    "target_worker_clipping": (),
    "torch_compile_learner": (False,),
    "torch_compile_worker": (False,),
    "torch_skip_nan_gradients": (False,),
}

# Of those, the ones that the other stack copies or checks, which the audit takes for a use.
ONLY_LOOKED_AT = (
    *("_fake_gpus", "exploration_config", "remote_worker_envs", "replay_proportion", "use_critic"),
    *("num_aggregator_actors_per_learner", "num_cpus_per_learner", "torch_compile_learner"),
    *("torch_compile_worker", "keep_per_episode_custom_metrics"),
)
# Settings that some releases lack, each with the values that ask for nothing there.
SOMETIMES_ABSENT: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        ["after_train_step", "env_task_fn", "logger_config", "logger_creator", "policy_map_cache"],
        (None,),
    ),
    **dict.fromkeys(
        [
            "always_attach_evaluation_results",
            "no_done_at_end",
            "record_env",
            "restart_failed_env_runners",
            "restart_failed_sub_environments",
            "sample_async",
            "soft_horizon",
            "worker_side_prioritization",
        ],
        (False,),
    ),
    **dict.fromkeys(
        [
            "monitor",
            "num_data_loader_buffers",
            "replay_batch_size",
            "use_state_preprocessor",
        ],
        (),  # only ever -1, RLlib's mark for a deprecated key
    ),
    "_disable_execution_plan_api": (ANY,),
    "disable_env_checking": (ANY,),  # the view keeps RLlib's checker off
    "final_prioritized_replay_beta": (0.4,),
    "input_evaluation": (["is", "wis"], []),
    "max_requests_in_flight_per_env_runner": (2,),
    "num_aggregation_workers": (0,),
    "output_config": ({},),
    "prioritized_replay_beta_annealing_timesteps": (20000,),
    "replay_mode": ("independent",),
    "replay_sequence_length": (1, None),
    "use_kl_loss": (True,),
    "vtrace_drop_last_ts": (ANY,),  # later releases bootstrap the last step instead
}

# What an algorithm inherits from the base config and never reads: (algorithms, stacks): settings.
UNREAD = {
    ("DQN SAC", "old new"): ("minibatch_size", "num_epochs", "shuffle_batch_per_epoch"),
}
# What an algorithm ignores or, where the audit finds it read, gets wrong: the harm.
MISREAD = dict.fromkeys(
    (("APPO", "old", "minibatch_size"), ("IMPALA", "old", "minibatch_size")),
    "learn from the first minibatch of each batch alone",
)

# What may differ between policies. The new stack computes advantages for all of them at once.
PER_POLICY = {
    "old": "gamma lambda_ exploration_config observation_filter epsilon optimizer "
    "q_model_config policy_model_config n_step",
    "new": "grad_clip_by",
    "both": "lr lr_schedule model_config grad_clip clip_param vf_clip_param vf_loss_coeff kl_coeff "
    "kl_target entropy_coeff entropy_coeff_schedule actor_lr critic_lr alpha_lr hiddens "
    "network network_config centralized_critic",
}

# Keys of the model config that both stacks read, by today's names.
MODEL_KEYS = [
    "conv_activation",
    "conv_filters",
    "fcnet_activation",
    "fcnet_hiddens",
    "free_log_std",
    "head_fcnet_activation",
    "head_fcnet_hiddens",
    "lstm_cell_size",
    "max_seq_len",
    "use_lstm",
    "vf_share_layers",
]
# Keys that only the old stack reads, with the values that ask for nothing.
OLD_MODEL_KEYS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        [
            "_disable_action_flattening",
            "_time_major",
            "_use_default_native_models",
            "grayscale",
            "lstm_use_prev_action",
            "lstm_use_prev_reward",
            "no_final_linear",
            "use_attention",
        ],
        (False,),
    ),
    **dict.fromkeys(["custom_action_dist", "custom_model", "custom_preprocessor"], (None,)),
    **dict.fromkeys(
        [
            "_disable_preprocessor_api",
            "attention_dim",
            "attention_head_dim",
            "attention_init_gru_gate_bias",
            "attention_memory_inference",
            "attention_memory_training",
            "attention_num_heads",
            "attention_num_transformer_units",
            "attention_position_wise_mlp_dim",
            "attention_use_n_prev_actions",
            "attention_use_n_prev_rewards",
        ],
        (ANY,),
    ),
    "custom_model_config": ({},),
    "dim": (84,),
    "framestack": (True,),
    "lstm_use_prev_action_reward": (),
    "zero_mean": (True,),
}


def native_key(profile: Profile, name: str) -> str:
    """The key or attribute that holds this setting in the release's own config."""
    for releases, key in SPELLINGS.get(name, {}).items():
        if profile.release.minor in Span(releases):
            return key
    return name


def is_deprecation_mark(value: object) -> bool:
    """RLlib gives a key that it has retired the value -1."""
    return type(value) is int and value == -1


def is_stock_buffer(kind: object) -> bool:
    """Whether the `type` of a replay buffer's config is unset, or one of RLlib's usual classes."""
    path = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else str(kind)
    module, _, name = path.rpartition(".")
    return kind is None or (name in STOCK_BUFFERS and (not module or module.startswith("ray.")))

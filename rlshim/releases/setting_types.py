"""The type of each setting and model key, and the words that it may be, under today's names.

A setting that is not listed has the type of its default.
"""

from __future__ import annotations

import re

from rlshim.releases.settings import STOCK_BUFFERS

FLAG, WHOLE, REAL = "true or false", "a whole number", "a number"
NUMBERS = (WHOLE, REAL)
TEXT, OBJECT = "text", "an object"  # these are taken as they are

# WHOLE and REAL also go for each number inside a list, as in a schedule.
_NAMES = {
    FLAG: """_enable_rl_module_api enable_env_runner_and_connector_v2 enable_rl_module_and_learner
        is_atari merge_env_runner_states monitor no_done_at_end prioritized_replay record_env
        render_env restart_failed_env_runners restart_failed_sub_environments sample_async
        simple_optimizer soft_horizon use_kl_loss use_lstm use_state_preprocessor vf_share_layers
        worker_side_prioritization free_log_std centralized_critic flatten_observations""",
    WHOLE: """capacity conv_filters dataset_num_iters_per_learner encoder_latent_dim
        epsilon_timesteps evaluation_error_after_n_consecutive_skips evaluation_interval
        fcnet_hiddens fusionnet_hiddens head_fcnet_hiddens hiddens horizon input_read_batch_size
        lstm_cell_size max_seq_len min_sample_timesteps_per_iteration
        min_train_timesteps_per_iteration minibatch_size n_step num_epochs num_learners
        num_steps_sampled_before_learning_starts offline_evaluation_interval output_max_rows_per_file
        replay_sequence_length rollout_fragment_length seed train_batch_size
        train_batch_size_per_learner warmup_timesteps mini_batch_size_per_learner
        min_sample_timesteps_per_reporting""",
    REAL: """actor_lr alpha alpha_lr beta clip_rewards critic_lr entropy_coeff entropy_coeff_schedule
        epsilon final_epsilon grad_clip initial_epsilon lr lr_schedule min_time_s_per_iteration
        num_cpus_for_main_process num_cpus_per_env_runner num_cpus_per_learner num_gpus
        num_gpus_per_env_runner num_gpus_per_learner prioritized_replay_eps
        sampler_perf_stats_ema_coef target_entropy training_intensity betas eps weight_decay
        log_std_clip_param""",
    TEXT: """conv_activation fcnet_activation head_fcnet_activation output policy_map_cache
        offline_evaluation_type
        torch_compile_learner_dynamo_mode torch_compile_worker_dynamo_mode""",
    OBJECT: """_prior_exploration_config _AlgorithmConfig__prior_exploration_config
        _torch_grad_scaler_class _torch_lr_scheduler_classes action_space after_train_step
        before_learn_on_batch custom_action_dist custom_async_evaluation_function
        custom_evaluation_function custom_model custom_preprocessor env env_runner_cls env_task_fn
        env_to_module_connector evaluation_config input_filesystem learner_class learner_connector
        logger_config logger_creator module_to_env_connector observation_fn observation_space
        offline_data_class offline_eval_runner_class offline_loss_for_module_fn output_filesystem
        policies_to_train policy_mapping_fn prelearner_buffer_class prelearner_class rl_module_spec
        worker_cls rl_trainer_class rl_module_class network network_config action_mask_key""",
}
TYPES = {name: kind for kind, names in _NAMES.items() for name in names.split()}
PATTERNS = {
    r"(callbacks_)?on_\w+|\w+_initializer(_config|_kwargs)?": OBJECT,
    r"\w+_use_layernorm|amsgrad": FLAG,
}
# The settings whose entries have types too.
NESTED = (
    *("model_config", "policy_model_config", "q_model_config", "replay_buffer_config"),
    *("exploration_config", "optimizer"),
)

FLAG_OR_NUMBER = ("clip_rewards",)
TUPLES = ("n_step",)  # RLlib takes no list for these

# The words that a setting may be. A setting of another type may be one of these, or of that type.
CHOICES: dict[str, tuple[str, ...]] = {
    "batch_mode": ("truncate_episodes", "complete_episodes"),
    "count_steps_by": ("env_steps", "agent_steps"),
    "evaluation_duration": ("auto",),
    "evaluation_duration_unit": ("episodes", "timesteps"),
    "framework": ("torch", "tf", "tf2", "tfe", "jax"),
    "grad_clip_by": ("global_norm", "norm", "value"),
    "gym_env_vectorize_mode": ("sync", "async", "vector_entry_point", "SYNC", "ASYNC"),
    "log_level": ("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL", "FATAL", "NOTSET"),
    "merge_env_runner_states": ("training_only",),
    "minibatch_size": ("auto",),
    "num_cpus_per_learner": ("auto",),
    "observation_filter": ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter"),
    "opt_type": ("adam", "rmsprop"),
    "placement_strategy": ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"),
    "preprocessor_pref": ("deepmind", "rllib"),
    "replay_mode": ("independent", "lockstep"),
    "rollout_fragment_length": ("auto",),
    "target_entropy": ("auto",),
    "td_error_loss_fn": ("huber", "mse"),
}
_ACTIVATIONS = tuple(
    """tanh relu relu6 elu selu celu gelu silu swish mish linear sigmoid softplus softsign softmax
    leaky_relu leakyrelu prelu rrelu glu hardtanh hardswish identity""".split()
)
# These may be other words too, so only one that is near a listed one is taken for a slip.
OPEN_CHOICES = {
    **{f"{part}_activation": _ACTIVATIONS for part in ("fcnet", "head_fcnet", "conv", "fusionnet")},
    "replay_buffer_config.type": (
        *sorted(STOCK_BUFFERS),
        *("MultiAgentMixInReplayBuffer", "FifoReplayBuffer", "ReservoirReplayBuffer"),
        "SimpleReplayBuffer",
    ),
    "exploration_config.type": (
        *("StochasticSampling", "EpsilonGreedy", "PerWorkerEpsilonGreedy", "SlateEpsilonGreedy"),
        *("GaussianNoise", "PerWorkerGaussianNoise", "SoftQ", "SlateSoftQ", "Random", "Curiosity"),
        *("OrnsteinUhlenbeckNoise", "PerWorkerOrnsteinUhlenbeckNoise", "ParameterNoise"),
    ),
}
# Flags and numbers that may also be any text: a folder, in this case.
FREE_TEXT = ("record_env",)


def kind_of_setting(name: str, default: object) -> str | None:
    """None if neither the table nor the default tells it."""
    listed = (kind for pattern, kind in PATTERNS.items() if re.fullmatch(pattern, name))
    kind = TYPES.get(name) or next(listed, None)
    if kind or default is None:
        return kind or (TEXT if name in CHOICES else None)
    return {bool: FLAG, int: WHOLE, float: REAL, str: TEXT}.get(type(default), OBJECT)

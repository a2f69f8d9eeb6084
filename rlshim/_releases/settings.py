"""One record for each setting, under today's name. A dot in a name leads into a dict.

A setting with no record has that name on every release that has it, and the type of its default.
"""

from __future__ import annotations

import enum
import math
from typing import Any, Mapping, NamedTuple

from rlshim._releases.profile import Profile
from rlshim._releases.table import Span
from rlshim._types import Settings

FLAG, WHOLE, REAL = "true or false", "a whole number", "a number"  # also inside lists
TEXT, OBJECT = "text", "an object"  # these are taken as they are
ANY = object()  # as a neutral value: every value is as good as unset
MODEL = "model_config."


class Is(enum.Flag):
    PLAIN = 0
    EVERYWHERE = enum.auto()  # rlshim gives it a meaning on the releases that lack it
    SOMETIMES_ABSENT = enum.auto()  # where it is absent, only its neutral values are accepted
    PLANNED = enum.auto()  # about the env, policies or callbacks, so it is not simply translated
    ONLY_COPIED = enum.auto()  # by the other stack, which the audit takes for a use
    NOT_FOR_REPLAY = enum.auto()  # DQN and SAC inherit it, and never read it
    HYPERPARAMETER = enum.auto()  # every algorithm has it, and yet it shapes what is learnt
    BOOKKEEPING = enum.auto()  # RLlib writes it into a config by itself
    IN_MULTIAGENT = enum.auto()  # where a config is a dict
    MERGED = enum.auto()  # a second call adds to this dict
    MERGED_DEEPLY = enum.auto()  # and to the dicts inside it
    TYPED_ENTRIES = enum.auto()
    OTHER_WORDS = enum.auto()  # than its choices are valid, so only a near one is taken for a slip
    BESIDE_LEARNING = enum.auto()  # where it is absent, the run is right without it
    PER_OLD_POLICY = enum.auto()
    PER_NEW_POLICY = enum.auto()
    PER_POLICY = PER_OLD_POLICY | PER_NEW_POLICY


class Setting(NamedTuple):
    kind: str | None = None  # None: that of its default
    traits: Is = Is.PLAIN
    keys: Mapping[str, str] = {}  # by releases, the key that they have in place of its name
    aliases: tuple[str, ...] = ()  # further spellings that are accepted
    choices: tuple[str, ...] = ()  # the words that it may be, besides values of its kind
    neutral: tuple[object, ...] = ()  # the values that lose nothing where it is not read
    default: tuple[object, str] | None = None  # rlshim's own, and the reason
    stack: str | None = None  # if only one reads it
    remedy: str | None = None  # where it has no effect


class Default:
    """Stands for a default that is a class of RLlib's."""

    def __init__(self, class_name: str) -> None:
        self._class_name = class_name

    def __eq__(self, other: object) -> bool:
        return getattr(other, "__name__", None) == self._class_name


STOCK_BUFFERS = {
    f"{many}{prioritized}{episodes}ReplayBuffer"
    for many in ("", "MultiAgent")
    for prioritized in ("", "Prioritized")
    for episodes in ("", "Episode")
}
_BUFFERS = (
    *sorted(STOCK_BUFFERS),
    *("MultiAgentMixInReplayBuffer", "FifoReplayBuffer", "ReservoirReplayBuffer"),
    "SimpleReplayBuffer",
)
_EXPLORATIONS = (
    *("StochasticSampling", "EpsilonGreedy", "PerWorkerEpsilonGreedy", "SlateEpsilonGreedy"),
    *("GaussianNoise", "PerWorkerGaussianNoise", "SoftQ", "SlateSoftQ", "Random", "Curiosity"),
    *("OrnsteinUhlenbeckNoise", "PerWorkerOrnsteinUhlenbeckNoise", "ParameterNoise"),
)
_ACTIVATIONS = tuple(
    """tanh relu relu6 elu selu celu gelu silu swish mish linear sigmoid softplus softsign softmax
    leaky_relu leakyrelu prelu rrelu glu hardtanh hardswish hardsigmoid hardshrink
    softshrink tanhshrink logsigmoid logsoftmax softmin softmax2d identity""".split()
)
_ATTENTION = """dim head_dim init_gru_gate_bias memory_inference memory_training num_heads
    num_transformer_units position_wise_mlp_dim use_n_prev_actions use_n_prev_rewards""".split()
# By today's name, the one that each had before the new stack got a model config of its own.
INITIALIZER_KEYS = {
    f"{group}_{kind}_initializer{suffix}": f"{older}_{older_kind}_initializer{older_suffix}"
    for group, older, weights in (
        ("fcnet", "fcnet", "weights"),
        ("head_fcnet", "post_fcnet", "weights"),
        ("conv", "conv", "kernel"),
        ("lstm", "lstm", "weights"),
    )
    for kind, older_kind in (("kernel", weights), ("bias", "bias"))
    for suffix, older_suffix in (("", ""), ("_kwargs", "_config"))
}
LAYER_NORM_KEYS = ("fcnet_use_layernorm", "head_fcnet_use_layernorm")
_VIDEOS = Setting(
    FLAG,
    Is.SOMETIMES_ABSENT | Is.BESIDE_LEARNING,
    neutral=(False,),
    remedy="For a video, call rlshim.evaluate(algo, video=...)",
)
_NONE_UNASKED = 0, "no GPU and no remote learner is used unless you ask"

SETTINGS = {
    "action_mask_key": Setting(
        OBJECT, Is.EVERYWHERE, default=("action_mask", "PettingZoo and RLlib's examples call it so")
    ),
    "action_space": Setting(OBJECT, Is.PLANNED),
    "actor_lr": Setting(REAL, Is.PER_POLICY, aliases=("optimization.actor_learning_rate",)),
    "add_default_connectors_to_env_to_module_pipeline": Setting(neutral=(True,), stack="new"),
    "add_default_connectors_to_learner_pipeline": Setting(neutral=(True,), stack="new"),
    "add_default_connectors_to_module_to_env_pipeline": Setting(neutral=(True,), stack="new"),
    "after_train_step": Setting(OBJECT, Is.SOMETIMES_ABSENT, neutral=(None,)),
    "algo_class": Setting(traits=Is.BOOKKEEPING),
    "algorithm_config_overrides_per_module": Setting(
        traits=Is.MERGED_DEEPLY | Is.EVERYWHERE | Is.PLANNED
    ),
    "alpha_lr": Setting(REAL, Is.PER_POLICY, aliases=("optimization.entropy_learning_rate",)),
    "always_attach_evaluation_results": Setting(traits=Is.SOMETIMES_ABSENT, neutral=(False,)),
    "batch_mode": Setting(choices=("truncate_episodes", "complete_episodes")),
    "before_learn_on_batch": Setting(OBJECT, neutral=(None,), stack="old"),
    "beta": Setting(REAL),
    "burn_in_len": Setting(remedy="It is for recurrent replay, which this algorithm lacks"),
    "callbacks_class": Setting(traits=Is.EVERYWHERE | Is.PLANNED, keys={"-2.1": "callbacks"}),
    "centralized_critic": Setting(FLAG, Is.EVERYWHERE | Is.PLANNED | Is.PER_POLICY),
    "checkpoint_trainable_policies_only": Setting(
        remedy="To store some policies alone, use rlshim.export_weights(algo, file, policies=[...])"
    ),
    "circular_buffer_iterations_per_batch": Setting(stack="new"),
    "circular_buffer_num_batches": Setting(stack="new"),
    "clip_actions": Setting(traits=Is.HYPERPARAMETER),
    "clip_param": Setting(traits=Is.PER_POLICY),
    "clip_rewards": Setting(REAL, Is.EVERYWHERE),
    "compress_observations": Setting(neutral=(ANY,), stack="old"),
    "count_steps_by": Setting(traits=Is.IN_MULTIAGENT, choices=("env_steps", "agent_steps")),
    "create_env_on_local_worker": Setting(keys={"-2.1": "create_env_on_driver"}),
    "critic_lr": Setting(REAL, Is.PER_POLICY, aliases=("optimization.critic_learning_rate",)),
    "custom_evaluation_function": Setting(OBJECT, keys={"-2.1": "custom_eval_function"}),
    "custom_resources_per_env_runner": Setting(keys={"-2.22": "custom_resources_per_worker"}),
    "dataset_num_iters_per_eval_runner": Setting(
        aliases=("dataset_num_iters_per_offline_eval_runner",)
    ),
    "dataset_num_iters_per_learner": Setting(WHOLE, Is.EVERYWHERE),
    "decay": Setting(neutral=(0.99,), stack="old", remedy="It is for RMSProp, and APPO uses Adam"),
    "delay_between_env_runner_restarts_s": Setting(
        keys={"-2.12": "delay_between_worker_restarts_s"}
    ),
    "disable_env_checking": Setting(traits=Is.SOMETIMES_ABSENT, neutral=(ANY,)),
    "enable_connectors": Setting(traits=Is.BOOKKEEPING),
    "enable_env_runner_and_connector_v2": Setting(FLAG, Is.EVERYWHERE | Is.PLANNED),
    "enable_rl_module_and_learner": Setting(
        FLAG,
        Is.EVERYWHERE | Is.PLANNED,
        aliases=("_enable_new_api_stack", "_enable_rl_module_api", "_enable_learner_api"),
    ),
    "entropy_coeff": Setting(REAL, Is.PER_POLICY),
    "entropy_coeff_schedule": Setting(REAL, Is.PER_POLICY),
    "env": Setting(OBJECT, Is.PLANNED),
    "env_config": Setting(traits=Is.MERGED_DEEPLY),
    "env_runner_health_probe_timeout_s": Setting(keys={"-2.12": "worker_health_probe_timeout_s"}),
    "env_runner_restore_timeout_s": Setting(keys={"-2.12": "worker_restore_timeout_s"}),
    "env_task_fn": Setting(OBJECT, Is.SOMETIMES_ABSENT, neutral=(None,)),
    "env_to_module_connector": Setting(
        OBJECT, keys={"2.10-": "_env_to_module_connector"}, neutral=(None,), stack="new"
    ),
    "episode_lookback_horizon": Setting(neutral=(1,), stack="new"),
    "episodes_to_numpy": Setting(neutral=(True,), stack="new"),
    "epsilon": Setting(REAL, Is.PER_OLD_POLICY),
    "evaluation_config": Setting(OBJECT, Is.MERGED_DEEPLY | Is.PLANNED),
    "evaluation_duration": Setting(aliases=("evaluation_num_episodes",), choices=("auto",)),
    "evaluation_duration_unit": Setting(choices=("episodes", "timesteps")),
    "evaluation_error_after_n_consecutive_skips": Setting(WHOLE),
    "evaluation_interval": Setting(WHOLE),
    "evaluation_num_env_runners": Setting(keys={"-2.12": "evaluation_num_workers"}),
    "exploration_config": Setting(
        traits=Is.ONLY_COPIED
        | Is.MERGED
        | Is.HYPERPARAMETER
        | Is.TYPED_ENTRIES
        | Is.PER_OLD_POLICY,
        neutral=({}, {"type": "StochasticSampling"}),
        stack="old",
    ),
    "exploration_config.epsilon_timesteps": Setting(WHOLE),
    "exploration_config.final_epsilon": Setting(REAL),
    "exploration_config.initial_epsilon": Setting(REAL),
    "exploration_config.type": Setting(traits=Is.OTHER_WORDS, choices=_EXPLORATIONS),
    "exploration_config.warmup_timesteps": Setting(WHOLE),
    "explore": Setting(traits=Is.HYPERPARAMETER),
    "export_native_model_files": Setting(remedy="Use rlshim.export_weights"),
    "fake_sampler": Setting(neutral=(False,), stack="old"),
    "final_prioritized_replay_beta": Setting(traits=Is.SOMETIMES_ABSENT, neutral=(0.4,)),
    "flatten_observations": Setting(FLAG, Is.EVERYWHERE | Is.PLANNED),
    "framework": Setting(
        traits=Is.EVERYWHERE,
        keys={"2.2-": "framework_str"},
        choices=("torch", "tf", "tf2", "tfe", "jax"),
        default=("torch", "every release has it"),
    ),
    "gamma": Setting(traits=Is.HYPERPARAMETER | Is.PER_POLICY),
    "grad_clip": Setting(REAL, Is.HYPERPARAMETER | Is.PER_POLICY),
    "grad_clip_by": Setting(
        traits=Is.PER_NEW_POLICY,
        choices=("global_norm", "norm", "value"),
        neutral=("global_norm",),
        stack="new",
    ),
    "gym_env_vectorize_mode": Setting(
        choices=("sync", "async", "vector_entry_point", "SYNC", "ASYNC"),
        neutral=("SYNC", "sync"),
        stack="new",
    ),
    "hiddens": Setting(WHOLE, Is.PER_POLICY),
    "horizon": Setting(WHOLE, Is.EVERYWHERE | Is.PLANNED),
    "ignore_env_runner_failures": Setting(keys={"-2.12": "ignore_worker_failures"}),
    "in_evaluation": Setting(traits=Is.BOOKKEEPING),
    "input_": Setting(keys={"-2.1": "input"}),
    "input_evaluation": Setting(
        traits=Is.SOMETIMES_ABSENT, neutral=(["is", "wis"], ["is"], ["wis"], [])
    ),
    "input_read_batch_size": Setting(WHOLE),
    "is_atari": Setting(FLAG, Is.BOOKKEEPING, keys={"2.6-": "_is_atari"}),
    "keep_per_episode_custom_metrics": Setting(
        traits=Is.ONLY_COPIED, neutral=(False,), stack="old"
    ),
    "kl_coeff": Setting(traits=Is.PER_POLICY),
    "kl_target": Setting(traits=Is.PER_POLICY),
    "lambda_": Setting(traits=Is.PER_POLICY, keys={"-2.1": "lambda"}),
    "learner_class": Setting(OBJECT, keys={"2.5-": "_learner_class"}, neutral=(None,), stack="new"),
    "learner_config_dict": Setting(traits=Is.MERGED, neutral=({},), stack="new"),
    "learner_connector": Setting(
        OBJECT, keys={"2.10-": "_learner_connector"}, neutral=(None,), stack="new"
    ),
    "local_gpu_idx": Setting(neutral=(0,), stack="new"),
    "local_tf_session_args": Setting(traits=Is.BOOKKEEPING),
    "log_gradients": Setting(neutral=(False,), stack="new"),
    "log_level": Setting(
        choices=("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL", "FATAL", "NOTSET")
    ),
    "logger_config": Setting(OBJECT, Is.SOMETIMES_ABSENT, neutral=(None,)),
    "logger_creator": Setting(OBJECT, Is.SOMETIMES_ABSENT | Is.BOOKKEEPING, neutral=(None,)),
    "lr": Setting(REAL, Is.HYPERPARAMETER | Is.PER_POLICY),
    "lr_schedule": Setting(REAL, Is.PER_POLICY),
    "max_sizes": Setting(OBJECT, Is.EVERYWHERE | Is.PLANNED),
    "max_num_env_runner_restarts": Setting(keys={"-2.12": "max_num_worker_restarts"}),
    "max_requests_in_flight_per_env_runner": Setting(
        traits=Is.SOMETIMES_ABSENT,
        keys={
            "-1.13": "max_sample_requests_in_flight_per_worker",
            "2.0-2.37": "max_requests_in_flight_per_sampler_worker",
        },
        neutral=(2,),
    ),
    "merge_env_runner_states": Setting(FLAG, choices=("training_only",)),
    "metrics_episode_collection_timeout_s": Setting(aliases=("collect_metrics_timeout",)),
    "metrics_num_episodes_for_smoothing": Setting(
        traits=Is.HYPERPARAMETER, aliases=("metrics_smoothing_episodes",)
    ),
    "min_sample_timesteps_per_iteration": Setting(
        WHOLE,
        Is.HYPERPARAMETER,
        keys={"-1.13": "timesteps_per_iteration"},
        aliases=("min_sample_timesteps_per_reporting",),
    ),
    "min_sample_timesteps_per_reporting": Setting(WHOLE),
    "min_time_s_per_iteration": Setting(
        REAL,
        Is.HYPERPARAMETER,
        keys={"-1.13": "min_time_s_per_reporting"},
        aliases=("min_iter_time_s",),
    ),
    "min_train_timesteps_per_iteration": Setting(
        WHOLE, keys={"-1.13": "min_train_timesteps_per_reporting"}
    ),
    "mini_batch_size_per_learner": Setting(WHOLE),
    "minibatch_buffer_size": Setting(neutral=(1,), stack="old"),
    "minibatch_size": Setting(
        WHOLE,
        Is.HYPERPARAMETER | Is.NOT_FOR_REPLAY,
        keys={"-2.37": "sgd_minibatch_size"},
        aliases=("mini_batch_size_per_learner", "_minibatch_size"),
        choices=("auto",),
    ),
    "model_config": Setting(
        traits=Is.MERGED | Is.TYPED_ENTRIES | Is.EVERYWHERE | Is.PER_POLICY,
        keys={"2.12-2.37": "_model_config_dict", "2.38-": "_model_config"},
        aliases=("model", "model_config_dict"),
    ),
    "model_config._disable_action_flattening": Setting(neutral=(False,), stack="old"),
    "model_config._disable_preprocessor_api": Setting(neutral=(ANY,), stack="old"),
    "model_config._time_major": Setting(neutral=(False,), stack="old"),
    "model_config._use_default_native_models": Setting(neutral=(False,), stack="old"),
    **{f"model_config.attention_{key}": Setting(neutral=(ANY,), stack="old") for key in _ATTENTION},
    "model_config.conv_activation": Setting(
        TEXT, Is.OTHER_WORDS | Is.HYPERPARAMETER, choices=_ACTIVATIONS
    ),
    "model_config.conv_filters": Setting(WHOLE, Is.HYPERPARAMETER),
    "model_config.custom_action_dist": Setting(OBJECT, neutral=(None,), stack="old"),
    "model_config.custom_model": Setting(OBJECT, neutral=(None,), stack="old"),
    "model_config.custom_model_config": Setting(neutral=({},), stack="old"),
    "model_config.custom_preprocessor": Setting(OBJECT, neutral=(None,), stack="old"),
    "model_config.dim": Setting(neutral=(84,), stack="old"),
    "model_config.encoder_latent_dim": Setting(WHOLE),
    "model_config.fcnet_activation": Setting(
        TEXT, Is.OTHER_WORDS | Is.HYPERPARAMETER, choices=_ACTIVATIONS
    ),
    "model_config.fcnet_hiddens": Setting(WHOLE, Is.HYPERPARAMETER),
    "model_config.framestack": Setting(neutral=(True,), stack="old"),
    "model_config.free_log_std": Setting(FLAG, Is.HYPERPARAMETER),
    "model_config.fusionnet_activation": Setting(traits=Is.OTHER_WORDS, choices=_ACTIVATIONS),
    "model_config.fusionnet_hiddens": Setting(WHOLE),
    "model_config.grayscale": Setting(neutral=(False,), stack="old"),
    "model_config.head_fcnet_activation": Setting(
        TEXT,
        Is.OTHER_WORDS | Is.HYPERPARAMETER,
        aliases=("model_config.post_fcnet_activation",),
        choices=_ACTIVATIONS,
    ),
    "model_config.head_fcnet_hiddens": Setting(
        WHOLE, Is.HYPERPARAMETER, aliases=("model_config.post_fcnet_hiddens",)
    ),
    **{
        MODEL + today: Setting(OBJECT, aliases=(MODEL + older,) if older != today else ())
        for today, older in INITIALIZER_KEYS.items()
    },
    **{MODEL + key: Setting(FLAG) for key in LAYER_NORM_KEYS},
    "model_config.log_std_clip_param": Setting(REAL),
    "model_config.lstm_cell_size": Setting(WHOLE, Is.HYPERPARAMETER),
    "model_config.lstm_use_prev_action": Setting(FLAG, neutral=(False,), stack="old"),
    "model_config.lstm_use_prev_action_reward": Setting(stack="old"),
    "model_config.lstm_use_prev_reward": Setting(FLAG, neutral=(False,), stack="old"),
    "model_config.max_seq_len": Setting(WHOLE, Is.HYPERPARAMETER),
    "model_config.no_final_linear": Setting(neutral=(False,), stack="old"),
    "model_config.use_attention": Setting(neutral=(False,), stack="old"),
    "model_config.use_lstm": Setting(FLAG, Is.HYPERPARAMETER),
    "model_config.vf_share_layers": Setting(FLAG, Is.HYPERPARAMETER, aliases=("vf_share_layers",)),
    "model_config.zero_mean": Setting(neutral=(True,), stack="old"),
    "module_to_env_connector": Setting(
        OBJECT, keys={"2.10-": "_module_to_env_connector"}, neutral=(None,), stack="new"
    ),
    "momentum": Setting(
        neutral=(0.0,), stack="old", remedy="It is for RMSProp, and APPO uses Adam"
    ),
    "monitor": _VIDEOS,
    "n_step": Setting(WHOLE, Is.PER_OLD_POLICY),
    "native_options": Setting(traits=Is.MERGED | Is.EVERYWHERE | Is.PLANNED),
    "network": Setting(OBJECT, Is.EVERYWHERE | Is.PER_POLICY),
    "network_config": Setting(OBJECT, Is.EVERYWHERE | Is.PLANNED | Is.PER_POLICY),
    "no_done_at_end": Setting(FLAG, Is.SOMETIMES_ABSENT, neutral=(False,)),
    "noisy": Setting(neutral=(False,), stack="old"),
    "normalize_actions": Setting(traits=Is.HYPERPARAMETER),
    "normalize_values": Setting(FLAG, Is.EVERYWHERE | Is.PLANNED),
    "num_aggregation_workers": Setting(
        traits=Is.SOMETIMES_ABSENT | Is.BESIDE_LEARNING,
        neutral=(0,),
        remedy="The main process joins the samples",
    ),
    "num_aggregator_actors_per_learner": Setting(traits=Is.ONLY_COPIED, neutral=(0,), stack="new"),
    "num_consecutive_env_runner_failures_tolerance": Setting(
        keys={"-2.12": "num_consecutive_worker_failures_tolerance"}
    ),
    "num_cpus_for_main_process": Setting(
        REAL, keys={"-2.1": "num_cpus_for_driver", "2.2-2.22": "num_cpus_for_local_worker"}
    ),
    "num_cpus_per_env_runner": Setting(REAL, keys={"-2.22": "num_cpus_per_worker"}),
    "num_cpus_per_learner": Setting(
        REAL,
        Is.ONLY_COPIED,
        keys={"-2.22": "num_cpus_per_learner_worker"},
        choices=("auto",),
        neutral=(1, "auto"),
        stack="new",
    ),
    "num_data_loader_buffers": Setting(traits=Is.SOMETIMES_ABSENT),
    "num_env_runners": Setting(
        traits=Is.HYPERPARAMETER, keys={"-2.1": "num_workers", "2.2-2.12": "num_rollout_workers"}
    ),
    "num_envs_per_env_runner": Setting(
        traits=Is.HYPERPARAMETER, keys={"-2.12": "num_envs_per_worker"}
    ),
    "num_epochs": Setting(
        WHOLE, Is.HYPERPARAMETER | Is.NOT_FOR_REPLAY, keys={"-2.37": "num_sgd_iter"}
    ),
    "num_gpus": Setting(REAL, default=_NONE_UNASKED),
    "num_gpus_per_env_runner": Setting(REAL, keys={"-2.22": "num_gpus_per_worker"}),
    "num_gpus_per_learner": Setting(
        REAL,
        Is.EVERYWHERE,
        keys={"-2.22": "num_gpus_per_learner_worker"},
        aliases=("num_gpus_per_trainer_worker",),
        default=_NONE_UNASKED,
    ),
    "num_learners": Setting(
        WHOLE, Is.EVERYWHERE, keys={"-2.22": "num_learner_workers"}, default=_NONE_UNASKED
    ),
    "num_multi_gpu_tower_stacks": Setting(neutral=(1,), stack="old"),
    "num_steps_sampled_before_learning_starts": Setting(
        WHOLE, keys={"-2.0": "learning_starts"}, aliases=("replay_buffer_config.learning_starts",)
    ),
    "observation_filter": Setting(
        traits=Is.PER_OLD_POLICY, choices=("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")
    ),
    "observation_fn": Setting(
        OBJECT, Is.IN_MULTIAGENT | Is.EVERYWHERE | Is.PLANNED, neutral=(None,)
    ),
    "observation_space": Setting(OBJECT, Is.PLANNED),
    "offline_evaluation_interval": Setting(WHOLE),
    "opt_type": Setting(choices=("adam", "rmsprop"), neutral=("adam",), stack="old"),
    "optimization": Setting(aliases=("optimization_config",)),
    "optimizer": Setting(traits=Is.MERGED | Is.TYPED_ENTRIES | Is.EVERYWHERE | Is.PER_OLD_POLICY),
    "optimizer.betas": Setting(REAL),
    "optimizer.eps": Setting(REAL),
    "optimizer.weight_decay": Setting(REAL),
    "output_config": Setting(traits=Is.SOMETIMES_ABSENT, neutral=({},)),
    "output_max_rows_per_file": Setting(WHOLE, Is.EVERYWHERE),
    "placement_strategy": Setting(choices=("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")),
    "policies": Setting(traits=Is.IN_MULTIAGENT | Is.PLANNED),
    "policies_to_train": Setting(OBJECT, Is.IN_MULTIAGENT),
    "policy_map_cache": Setting(TEXT, Is.SOMETIMES_ABSENT | Is.IN_MULTIAGENT, neutral=(None,)),
    "policy_map_capacity": Setting(traits=Is.IN_MULTIAGENT, neutral=(100,), stack="old"),
    "policy_mapping_fn": Setting(OBJECT, Is.IN_MULTIAGENT | Is.PLANNED),
    "policy_model_config": Setting(
        traits=Is.MERGED | Is.TYPED_ENTRIES | Is.PER_OLD_POLICY, keys={"-1.13": "policy_model"}
    ),
    "policy_states_are_swappable": Setting(neutral=(False,), stack="old"),
    "preprocessor_pref": Setting(
        choices=("deepmind", "rllib"), neutral=("deepmind", None), stack="old"
    ),
    "prioritized_replay_beta_annealing_timesteps": Setting(
        traits=Is.SOMETIMES_ABSENT, neutral=(20000,)
    ),
    "q_model_config": Setting(
        traits=Is.MERGED | Is.TYPED_ENTRIES | Is.PER_OLD_POLICY, keys={"-1.13": "Q_model"}
    ),
    "record_env": _VIDEOS,
    "remote_env_batch_wait_ms": Setting(neutral=(0,), stack="old"),
    "remote_worker_envs": Setting(traits=Is.ONLY_COPIED, neutral=(False,), stack="old"),
    "render_env": Setting(FLAG, Is.EVERYWHERE),
    "replay_batch_size": Setting(traits=Is.SOMETIMES_ABSENT | Is.BOOKKEEPING),
    "replay_buffer_config": Setting(traits=Is.MERGED | Is.HYPERPARAMETER | Is.TYPED_ENTRIES),
    "replay_buffer_config.alpha": Setting(
        REAL, aliases=("prioritized_replay_alpha", "replay_buffer_config.prioritized_replay_alpha")
    ),
    "replay_buffer_config.beta": Setting(
        REAL, aliases=("prioritized_replay_beta", "replay_buffer_config.prioritized_replay_beta")
    ),
    "replay_buffer_config.capacity": Setting(WHOLE, aliases=("buffer_size",)),
    "replay_buffer_config.metrics_num_episodes_for_smoothing": Setting(traits=Is.BOOKKEEPING),
    "replay_buffer_config.prioritized_replay": Setting(FLAG, aliases=("prioritized_replay",)),
    "replay_buffer_config.prioritized_replay_eps": Setting(
        REAL, aliases=("prioritized_replay_eps",)
    ),
    "replay_buffer_config.type": Setting(traits=Is.OTHER_WORDS, choices=_BUFFERS),
    "replay_mode": Setting(
        traits=Is.SOMETIMES_ABSENT | Is.IN_MULTIAGENT,
        choices=("independent", "lockstep"),
        neutral=("independent",),
    ),
    "replay_proportion": Setting(traits=Is.ONLY_COPIED, neutral=(0.0,), stack="old"),
    "replay_sequence_length": Setting(
        WHOLE,
        Is.SOMETIMES_ABSENT,
        neutral=(1, None),
        remedy="It is for recurrent replay, which this algorithm lacks",
    ),
    "restart_failed_env_runners": Setting(
        FLAG,
        Is.SOMETIMES_ABSENT | Is.BESIDE_LEARNING,
        keys={"-2.12": "recreate_failed_workers", "2.20-2.38": "recreate_failed_env_runners"},
        neutral=(False,),
        remedy="To go on without a runner that has failed, state ignore_env_runner_failures=True",
    ),
    "restart_failed_sub_environments": Setting(FLAG, Is.SOMETIMES_ABSENT, neutral=(False,)),
    "rl_module_spec": Setting(
        OBJECT, keys={"2.9-": "_rl_module_spec"}, neutral=(None,), stack="new"
    ),
    "rollout_fragment_length": Setting(
        WHOLE, Is.HYPERPARAMETER, aliases=("sample_batch_size",), choices=("auto",)
    ),
    "sample_async": Setting(FLAG, Is.SOMETIMES_ABSENT, neutral=(False,)),
    "sample_collector": Setting(neutral=(Default("SimpleListCollector"),), stack="old"),
    "sampler_perf_stats_ema_coef": Setting(REAL),
    "seed": Setting(WHOLE),
    "shuffle_batch_per_epoch": Setting(
        traits=Is.NOT_FOR_REPLAY,
        keys={"-2.37": "shuffle_sequences"},
        remedy="This algorithm decides by itself whether to shuffle",
    ),
    "simple_optimizer": Setting(FLAG, Is.BOOKKEEPING | Is.EVERYWHERE),
    "soft_horizon": Setting(FLAG, Is.SOMETIMES_ABSENT, neutral=(False,)),
    "stats_cls_lookup": Setting(aliases=("custom_stats_cls_lookup",)),
    "target_entropy": Setting(REAL, choices=("auto",)),
    "target_network_update_freq": Setting(
        remedy="The target network is updated after each `num_epochs` batches"
    ),
    "target_worker_clipping": Setting(stack="new"),
    "td_error_loss_fn": Setting(choices=("huber", "mse")),
    "tf_session_args": Setting(traits=Is.BOOKKEEPING),
    "torch_compile_learner": Setting(traits=Is.ONLY_COPIED, neutral=(False,), stack="new"),
    "torch_compile_worker": Setting(traits=Is.ONLY_COPIED, neutral=(False,), stack="new"),
    "torch_skip_nan_gradients": Setting(neutral=(False,), stack="new"),
    "train_batch_size": Setting(WHOLE, Is.HYPERPARAMETER),
    "train_batch_size_per_learner": Setting(
        WHOLE, Is.HYPERPARAMETER | Is.EVERYWHERE, keys={"2.41-": "_train_batch_size_per_learner"}
    ),
    "training_intensity": Setting(REAL),
    "use_critic": Setting(traits=Is.ONLY_COPIED | Is.PER_OLD_POLICY, neutral=(True,), stack="old"),
    "use_gae": Setting(traits=Is.PER_OLD_POLICY, neutral=(True,), stack="old"),
    "use_kl_loss": Setting(
        FLAG, Is.SOMETIMES_ABSENT, neutral=(True,), remedy="To drop the KL term, set kl_coeff=0"
    ),
    "use_state_preprocessor": Setting(FLAG, Is.SOMETIMES_ABSENT),
    "use_worker_filter_stats": Setting(
        keys={"-2.5": "synchronize_filters"}, aliases=("synchronize_filter",)
    ),
    "uses_new_env_runners": Setting(traits=Is.BOOKKEEPING),
    "validate_env_runners_after_construction": Setting(
        keys={"-2.12": "validate_workers_after_construction"}
    ),
    "vector_index": Setting(traits=Is.BOOKKEEPING),
    "vf_clip_param": Setting(traits=Is.PER_POLICY),
    "vf_loss_coeff": Setting(traits=Is.PER_POLICY),
    "vtrace": Setting(neutral=(True,), stack="old"),
    "vtrace_drop_last_ts": Setting(traits=Is.SOMETIMES_ABSENT, neutral=(ANY,)),
    "worker_index": Setting(traits=Is.BOOKKEEPING),
    "worker_side_prioritization": Setting(FLAG, Is.SOMETIMES_ABSENT, neutral=(False,)),
    "__policy_id": Setting(traits=Is.BOOKKEEPING),
    "__stderr_file__": Setting(traits=Is.BOOKKEEPING),
    "__stdout_file__": Setting(traits=Is.BOOKKEEPING),
    "__trial_info__": Setting(traits=Is.BOOKKEEPING),
    "_AlgorithmConfig__prior_exploration_config": Setting(OBJECT, Is.BOOKKEEPING),
    "_disable_action_flattening": Setting(neutral=(False,), stack="old"),
    "_disable_execution_plan_api": Setting(
        traits=Is.SOMETIMES_ABSENT | Is.BOOKKEEPING, neutral=(ANY,)
    ),
    "_disable_preprocessor_api": Setting(neutral=(ANY,), stack="old"),
    "_enable_rl_module_api": Setting(FLAG),
    "_fake_gpus": Setting(traits=Is.ONLY_COPIED, neutral=(False,), stack="old"),
    "_is_frozen": Setting(traits=Is.BOOKKEEPING),
    "_lr_vf": Setting(neutral=(0.0005,), stack="old"),
    "_per_module_overrides": Setting(traits=Is.BOOKKEEPING),
    "_prior_exploration_config": Setting(OBJECT, Is.BOOKKEEPING),
    "_separate_vf_optimizer": Setting(neutral=(False,), stack="old"),
    "_tf_policy_handles_more_than_one_loss": Setting(neutral=(False,), stack="old"),
    "_use_beta_distribution": Setting(neutral=(False,), stack="old"),
}


def setting_named(name: str) -> Setting:
    return SETTINGS.get(name, Setting())


def settings_that_are(trait: Is) -> tuple[str, ...]:
    return tuple(name for name, setting in SETTINGS.items() if trait in setting.traits)


TODAY = {key: name for name, setting in SETTINGS.items() for key in setting.keys.values()}
ALIASES = {alias: name for name, setting in SETTINGS.items() for alias in setting.aliases}
MERGED, MERGED_DEEPLY = settings_that_are(Is.MERGED), settings_that_are(Is.MERGED_DEEPLY)
BOOKKEEPING = settings_that_are(Is.BOOKKEEPING)
MULTI_AGENT_KEYS = settings_that_are(Is.IN_MULTIAGENT)
# The keys of the model config that both stacks read, and those of the old stack alone.
MODEL_KEYS = [x[len(MODEL) :] for x in settings_that_are(Is.HYPERPARAMETER) if x.startswith(MODEL)]
OLD_MODEL_KEYS = [x[len(MODEL) :] for x in SETTINGS if x.startswith(MODEL) and SETTINGS[x].stack]

# The keys that rlshim's default network reads, with the defaults of the newest RLlib.
NETWORK_DEFAULTS: Settings = {
    **{"fcnet_hiddens": [256, 256], "fcnet_activation": "tanh"},
    **{"conv_filters": None, "conv_activation": "relu"},
    **{"head_fcnet_hiddens": [], "head_fcnet_activation": "relu", "vf_share_layers": False},
    **{"free_log_std": False, "log_std_clip_param": 20.0},
    **{"use_lstm": False, "lstm_cell_size": 256, "max_seq_len": 20},
    **{"lstm_use_prev_action": False, "lstm_use_prev_reward": False},
    **dict.fromkeys(LAYER_NORM_KEYS, False),
    **dict.fromkeys(INITIALIZER_KEYS),
}
RLLIBS_MODEL = "rllib"  # as `network`: the release's own default model
_REPLAY_DEFAULTS = {
    "rollout_fragment_length": ("auto", ()),
    "replay_buffer_config.prioritized_replay": (True, ("replay_buffer_config.type",)),
}
# Where RLlib has changed a default that shapes learning: the newest release's, and the other
# settings that overrule it unless they are None.
COMMON_DEFAULTS: dict[str, dict[str, tuple[object, tuple[str, ...]]]] = {
    "PPO": {"rollout_fragment_length": ("auto", ())},
    **{name: {"rollout_fragment_length": ("auto", ())} for name in ("BC", "MARWIL")},
    "APPO": {"circular_buffer_num_batches": (8, ()), "target_network_update_freq": (2, ())},
    "DQN": {
        **_REPLAY_DEFAULTS,
        "epsilon": ([(0, 1.0), (10000, 0.05)], ("exploration_config",)),
        "min_time_s_per_iteration": (None, ()),
    },
    "SAC": {
        **_REPLAY_DEFAULTS,
        "actor_lr": (3e-5, ("lr",)),
        "critic_lr": (3e-4, ("lr",)),
        "alpha_lr": (3e-4, ("lr",)),
        "model_config.fcnet_activation": ("tanh", ()),
        "num_env_runners": (0, ()),
    },
}
# Where rlshim's default differs from that of every release: the value, and the reason.
_NORMALIZED = {"normalize_values": (True, "the critic then learns at any scale of reward")}
_UNCAPPED = {"vf_clip_param": (float("inf"), "an error above a cap gives the critic no gradient")}
_BALANCED = {
    "vf_loss_coeff": (0.05, "with more, shared layers serve the critic and not the policy")
}
OWN_DEFAULTS: dict[str, dict[str, tuple[object, str]]] = {
    "PPO": {**_NORMALIZED, **_UNCAPPED},
    "APPO": {**_NORMALIZED, **_BALANCED},
    "IMPALA": {**_NORMALIZED, **_BALANCED},
}
SAC_RATES = {
    "actor_lr": "actor_learning_rate",
    "critic_lr": "critic_learning_rate",
    "alpha_lr": "entropy_learning_rate",
}

# The old stack's name for a key of the model config.
OLDER_MODEL_KEYS = {
    **{f"head_fcnet_{x}": f"post_fcnet_{x}" for x in ("hiddens", "activation")},
    **{today: older for today, older in INITIALIZER_KEYS.items() if today != older},
}
SAC_NETWORKS = ("policy_model_config", "q_model_config")
SAC_UNUSED_RATES = (None, 0.0001, 0.001)  # defaults of `lr` that SAC never read
FILTER_SHARING = (
    "use_worker_filter_stats",
    "update_worker_filter_stats",
    "merge_env_runner_states",
)
RUNNER_RECOVERY = ("restart_failed_env_runners", "ignore_env_runner_failures")
# The least and the greatest value that mean anything. A schedule's values are held to them too.
RANGES = {
    **dict.fromkeys(("gamma", "lambda_", "tau", "epsilon", "momentum", "decay"), (0, 1)),
    **dict.fromkeys((f"exploration_config.{x}_epsilon" for x in ("initial", "final")), (0, 1)),
    **dict.fromkeys(("lr", "lr_schedule", "actor_lr", "critic_lr", "alpha_lr"), (0, 10)),
    **dict.fromkeys(
        """clip_param vf_clip_param entropy_coeff entropy_coeff_schedule vf_loss_coeff kl_coeff
        kl_target grad_clip num_env_runners num_learners num_gpus num_gpus_per_learner
        evaluation_interval evaluation_num_env_runners training_intensity""".split(),
        (0, math.inf),
    ),
    **dict.fromkeys(
        """train_batch_size train_batch_size_per_learner minibatch_size num_epochs n_step horizon
        rollout_fragment_length num_envs_per_env_runner replay_buffer_config.capacity
        model_config.max_seq_len model_config.lstm_cell_size model_config.fcnet_hiddens""".split(),
        (1, math.inf),
    ),
}
DEFAULT_POLICY = "default_policy"
SHARED_POLICY = "shared_policy"  # the new stack reserves the other name for single agents
SAVED_STACK_FLAGS = ("enable_rl_module_and_learner", "_enable_new_api_stack")
STACK_FLAGS = ("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2")
RESOURCE_SETTINGS = (
    *STACK_FLAGS,
    *"""num_env_runners num_cpus_per_env_runner num_gpus_per_env_runner num_gpus num_learners
    custom_resources_per_env_runner num_cpus_for_main_process num_cpus_per_learner placement_strategy
    num_gpus_per_learner evaluation_interval evaluation_num_env_runners num_aggregation_workers
    num_aggregator_actors_per_learner framework _fake_gpus""".split(),
)
# RLlib's own writer and readers have these. rlshim's need only the sizes of the files.
OUTPUT_SETTINGS = """output_max_file_size output_max_rows_per_file output_compress_columns
    output_write_episodes output_write_remaining_data""".split()
READER_TUNING = """input_read_method input_read_method_kwargs input_read_episodes input_evaluation
    input_read_sample_batches input_read_batch_size input_compress_columns input_spaces_jsonable
    map_batches_kwargs iter_batches_kwargs materialize_data materialize_mapped_data
    prelearner_module_synch_period shuffle_buffer_size postprocess_inputs""".split()
OWN_READER_SETTINGS = """offline_data_class prelearner_class prelearner_buffer_class input_filesystem
    input_read_schema off_policy_estimation_methods offline_evaluation_interval""".split()
EPSILON_GREEDY = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10000}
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


def epsilon_schedule(epsilon_greedy: Settings) -> list[tuple[float, float]]:
    """Today's `epsilon`, from the options of the old stack's exploration."""
    first, last, steps = ({**EPSILON_GREEDY, **epsilon_greedy}[key] for key in EPSILON_GREEDY)
    return [(0, first), (steps, last)]


def kind_of_setting(path: str, default: object) -> str | None:
    """None if neither its record nor its default tells it."""
    setting = setting_named(path)
    kind = FLAG if path.endswith(("_use_layernorm", ".amsgrad")) else setting.kind
    if kind or default is None:
        return kind or (TEXT if setting.choices else None)
    return {bool: FLAG, int: WHOLE, float: REAL, str: TEXT}.get(type(default), OBJECT)


def native_key(profile: Profile, name: str) -> str:
    """The key or attribute that holds this setting in the release's own config."""
    for releases, key in setting_named(name).keys.items():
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


def saved_stack(profile: Profile, saved: Mapping[str, object]) -> str:
    """Return the stack that a whole config of this release asks for."""
    asks_for_new = any(saved.get(flag) for flag in SAVED_STACK_FLAGS)
    return "new" if profile.new_stack and asks_for_new else "old"


def reads_model(profile: Profile, stack: str, key: str | None) -> bool:
    """Tell whether that stack of this release reads a key of the setting `model`."""
    if stack == "old":
        return key != "post_fcnet_activation"
    return not profile.module_model_config


def is_lost_on_new_stack(setting: Setting) -> bool:
    return setting.stack == "old"


def came_with_new_stack(setting: Setting) -> bool:
    """Such a setting may be missing on a release that has that stack."""
    return setting.stack == "new"

"""What it means that the audit saw no effect of a setting, by today's names.

A setting has no effect unless it is explained here. The tests demand that each such one is listed.
"""

from __future__ import annotations

import functools
import re

from rlshim._releases import settings as table
from rlshim._releases.audit import NO_EFFECT, READ, UNSEEN

# What a run can show of a setting, besides that it is read.
INERT = "inert"  # a constructor reads it, and another value changes nothing
UNREACHED = "unreached"  # a file that ran has a line that reads it, and that line never ran
UNREAD = "unread"  # no file that ran has such a line

# Read by parts of RLlib that the audit does not run, or in ways that it cannot see.
_READ_UNSEEN = r"""
    .*offline.* input_.* output_.* prelearner_.* dataset_.* .*_batches_kwargs materialize_.*
    ignore_final_observation postprocess_inputs shuffle_buffer_size actions_in_input_normalized
    callbacks_on_.* log_sys_usage logger_creator .*evaluation.* .*prior_exploration_config
    model_config.max_seq_len ope_split_batch_by_episode
"""
_READ_UNSEEN_ON = {
    "old": r"""
        model_config.attention_.* model_config.custom_model_config
        model_config.dim model_config.framestack model_config.grayscale
        model_config.zero_mean model_config.lstm_use_prev_.* model_config._time_major eager_.* simple_optimizer
        prioritized_replay.* final_prioritized_replay_beta extra_python_environs_for_worker
        min_.*_per_(iteration|reporting) _lr_vf _separate_vf_optimizer .*_tf_.* tf_.*
    """,
    "new": r"learner_config_dict",
}
# Read on a branch that the audit does not take: a failure, a remote runner, a GPU, an option.
_READ_IF_REACHED = r"""
    .*restart.* .*_failures.* .*timeout.* .*max_requests_in_flight.* .*_state_server.*
    .*_filter_stats .*_env_runner_states custom_resources_.* .*aggregat.* .*gpu.* _validate_config
    broadcast_interval after_train_step auto_wrap_old_gym_envs disable_env_checking
    _env_runners_only _skip_learners _use_msgpack_checkpoints _per_module_overrides
"""
_READ_IF_REACHED_ON = {
    "old": r"replay_proportion replay_ratio replay_buffer_num_slots",
    "new": r"""
        torch_compile_learner.* torch_ddp_kwargs tau learner_queue_.* simple_queue_size
        num_cpus_per_learner minibatch_size
    """,
}
# rlshim gives these their effect, or takes them as another setting.
_TRANSLATED = r"""
    train_batch_size train_batch_size_per_learner num_gpus num_gpus_per_learner num_learners lr
    lr_schedule entropy_coeff_schedule model model_config observation_filter clip_rewards render_env
    optimizer adam_epsilon optimization actor_lr critic_lr alpha_lr hiddens policy_model_config
    q_model_config algorithm_config_overrides_per_module enable_async_evaluation enable_connectors
    mini_batch_size_per_learner action_mask_key disable_env_checking lambda_
    model_config.head_fcnet_activation store_buffer_in_checkpoints
"""

# Someone has looked at these, and they have no effect. So have those with a remedy in the table.
_REVIEWED = r"""
    target_worker_clipping output sigma0 noisy
    categorical_distribution_temperature replay_buffer_num_slots restart_failed_.* is_atari
    _deterministic_loss _disable_.* _torch_.* torch_.* never_skip_update use_circular_buffer
    simple_queue_size target_update_frequency .*_timeout_s.* timeout_s_.* eager_.*
    extra_python_environs_for_.* sampler_perf_stats_ema_coef .*_state_server.* epsilon
    max_requests_in_flight_per_learner minibatch_size num_epochs replay_proportion
    model_config..*_initializer.* model_config.always_check_shapes model_config.encoder_latent_dim model_config._.*
    model_config.log_std_clip_param model_config.free_log_std
    model_config.fusionnet_.* model_config..*_use_layernorm
    observation_fn after_train_step use_critic .*_hps .*trainer.* rl_module_class _validate_exploration.*
    model_config.vf_share_layers model_config.no_final_linear model_config.custom_action_dist
    model_config.lstm_.*
"""


@functools.lru_cache(maxsize=None)
def _pattern(*lists: str) -> re.Pattern[str]:
    return re.compile("|".join(" ".join(lists).split()))


def todays(key: str) -> str:
    return "minibatch_size" if key == "_minibatch_size" else table.TODAY.get(key, key)


def judged(observed: str, stack: str, key: str) -> str:
    if observed == READ:
        return READ
    lists = [_READ_UNSEEN, _READ_UNSEEN_ON[stack], _TRANSLATED]
    if observed == UNREACHED:
        lists += [_READ_IF_REACHED, _READ_IF_REACHED_ON[stack]]
    return UNSEEN if _pattern(*lists).fullmatch(todays(key)) else NO_EFFECT


def is_reviewed(stack: str, key: str) -> bool:
    setting = table.setting_named(todays(key))
    is_listed = _pattern(_REVIEWED).fullmatch(todays(key))
    return bool(is_listed or setting.remedy or setting.stack not in (None, stack))

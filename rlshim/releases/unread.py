"""What it means that the audit saw no effect of a setting, by today's names.

A setting is dead unless it is explained here. The tests demand that each one is listed.
"""

from __future__ import annotations

import functools
import re

from rlshim.releases import audit
from rlshim.releases import settings as table
from rlshim.releases.span import Minor

# Read by parts of RLlib that the audit does not run, or in ways that it cannot see.
_READ_UNSEEN = r"""
    .*offline.* input_.* output_.* prelearner_.* dataset_.* .*_batches_kwargs materialize_.*
    ignore_final_observation postprocess_inputs shuffle_buffer_size actions_in_input_normalized
    callbacks_on_.* log_sys_usage logger_creator .*evaluation.* .*prior_exploration_config
    model.max_seq_len ope_split_batch_by_episode
"""
_READ_UNSEEN_ON = {
    "old": r"""
        model.attention_.* model.custom_model_config model.dim model.framestack model.grayscale
        model.zero_mean model.lstm_use_prev_.* model._time_major eager_.* simple_optimizer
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
"""

_NO_RECURRENCE = "Only PPO, APPO and IMPALA have a recurrent default model"
_FOR_REPLAY = "It is for recurrent replay, which this algorithm lacks"
# The settings that were seen to be dead somewhere, with what to do instead where there is a way.
DEAD = {
    "checkpoint_trainable_policies_only": "To store some policies alone, use "
    "rlshim.export_weights(algo, file, policies=[...])",
    "export_native_model_files": "Use rlshim.export_weights",
    "target_network_update_freq": "The target network is updated after each `num_epochs` batches",
    "shuffle_batch_per_epoch": "This algorithm decides by itself whether to shuffle",
    "use_kl_loss": "To drop the KL term, set kl_coeff=0",
    "decay|momentum": "It is for RMSProp, and APPO uses Adam",
    "burn_in_len": _FOR_REPLAY,
    "replay_sequence_length": _FOR_REPLAY,
    "model.head_fcnet_activation": "Its heads use fcnet_activation, so set that",
    "model.lstm_.*": _NO_RECURRENCE,
    **dict.fromkeys(
        r"""
        target_worker_clipping store_buffer_in_checkpoints output sigma0 noisy
        categorical_distribution_temperature replay_buffer_num_slots restart_failed_.* is_atari
        _deterministic_loss _disable_.* _torch_.* torch_.* never_skip_update use_circular_buffer
        simple_queue_size target_update_frequency .*_timeout_s.* timeout_s_.* eager_.*
        extra_python_environs_for_.* sampler_perf_stats_ema_coef .*_state_server.* epsilon
        max_requests_in_flight_per_learner minibatch_size num_epochs replay_proportion
        model..*_initializer.* model.always_check_shapes model.encoder_latent_dim model._.*
        model.log_std_clip_param model.free_log_std model.fusionnet_.* model..*_use_layernorm
        after_train_step use_critic .*_hps .*trainer.* rl_module_class _validate_exploration.*
        model.vf_share_layers model.no_final_linear model.custom_action_dist
        """.split()
    ),
}


@functools.lru_cache(maxsize=None)
def _pattern(*lists: str) -> re.Pattern[str]:
    return re.compile("|".join(" ".join(lists).split()))


def is_dead(minor: Minor, algorithm: str, stack: str, key: str, name: str) -> bool:
    """`key` is the release's own for the setting `name`."""
    verdict = audit.verdict(minor, algorithm, stack, key)
    if (algorithm, stack, name) == ("PPO", "new", "output"):
        # The audit ran with rlshim's own runner, which gives way once `output` is set.
        verdict = audit.verdict(minor, "APPO", stack, key) or verdict
    if verdict in (None, audit.READ):
        return False
    lists = [_READ_UNSEEN, _READ_UNSEEN_ON[stack], _TRANSLATED]
    if verdict == audit.UNREACHED:
        lists += [_READ_IF_REACHED, _READ_IF_REACHED_ON[stack]]
    return not _pattern(*lists).fullmatch(name)


def is_reviewed(stack: str, name: str) -> bool:
    """Whether someone has looked at this dead setting."""
    foreign = {
        "old": [*table.NEW_STACK_ONLY],
        "new": [*table.OLD_STACK_ONLY, *(audit.MODEL + key for key in table.OLD_MODEL_KEYS)],
    }
    return bool(_pattern(*DEAD, *foreign[stack]).fullmatch(name))


def remedy_for(name: str) -> str | None:
    return next((text for names, text in DEAD.items() if re.fullmatch(names, name)), None)

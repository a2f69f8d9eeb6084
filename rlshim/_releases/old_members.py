"""The public members of old releases' objects: which are served, and the route for all others.

`scripts/old_members.py` has taken the names from the real releases.
"""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path

from rlshim._releases.table import Minor, minor_of
from rlshim.errors import UnsupportedError

FILE = Path(__file__).with_suffix(".json")
ORACLES = ("1.13", "2.6", "2.9")
TITLES = {
    "algorithm": "the algorithm",
    "policy": "a Policy",
    "workers": "`algo.workers`",
    "worker": "a worker",
    "episode": "an episode",
    "base_env": "`base_env`",
    "analysis": "Tune's analysis",
    "trial": "a trial",
    "result": "a result",
}
# For each of these, a test compares rlshim's answer with that of the old releases.
_SERVED = {
    "algorithm": """add_policy compute_action compute_actions compute_single_action config
        env_creator evaluate evaluation_workers export_policy_model from_checkpoint
        get_default_config get_policy get_weights iteration logdir remove_policy restore save
        set_weights stop train workers""",
    "policy": """action_space compute_actions compute_actions_from_input_dict compute_single_action
        config device dist_class entropy_coeff export_model framework from_checkpoint
        get_initial_state get_state get_weights is_recurrent kl_coeff model num_state_tensors
        observation_space set_state set_weights""",
    "workers": """foreach_env foreach_env_with_context foreach_policy foreach_policy_to_train
        foreach_trainable_policy foreach_worker foreach_worker_with_id foreach_worker_with_index
        local_worker num_remote_workers sync_weights""",
    "worker": """apply async_env config env env_context filters for_policy foreach_env
        foreach_env_with_context foreach_policy foreach_policy_to_train foreach_trainable_policy
        get_policy get_weights num_workers policy_config policy_map policy_mapping_fn
        preprocessors set_policy_mapping_fn set_weights worker_index""",
    "episode": """agent_rewards custom_metrics env_id episode_id get_agents hist_data
        last_action_for last_done_for last_info_for last_observation_for last_raw_obs_for
        last_reward_for length media policy_for total_env_steps total_reward user_data""",
    "base_env": "get_sub_environments get_unwrapped",
    "analysis": """best_checkpoint best_config best_logdir best_result best_trial dataframe
        get_best_checkpoint get_best_config get_best_logdir get_best_trial get_last_checkpoint
        get_trial_checkpoints_paths results trials""",
    "trial": "checkpoint config last_result local_dir logdir status trial_id",
    "result": r"""(sampler_results/)?(episode_|hist_stats/|episodes_this).* episodes_total done
        (agent_)?timesteps_total training_iteration iterations_since_restore time_(this|total).*
        (info/|counters/)?num_(agent|env)_steps_(sampled|trained) num_.*steps_.*_this_iter
        .*/learner_stats/(cur_.*|entropy.*|grad_gnorm|kl|.*_loss|vf_explained_var)
        date hostname node_ip pid time_since_restore timestamp trial_id""",
}
OLD_STACK = 'Choose api_stack("old")'
_CHECKPOINTS = "Use save, restore and from_checkpoint, or rlshim.export_weights"
_FAULTS = "Leave that to fault_tolerance() of the config"
_CLOUD = "Give a URI to rlshim.save, or to Tune as its storage_path"
_TODAYS_TUNE = "Read `last_result`, `config`, `logdir` and `checkpoint` of a trial"
# By kind, the first pattern that fits a name gives its route.
_ROUTES = {
    "algorithm": {
        ".*sync_.*|.*cloud.*|remote_checkpoint_dir|storage_client": _CLOUD,
        ".*checkpoint|.*_object|import_.*|export_.*": _CHECKPOINTS,
        "evaluation_metrics": 'Read result["evaluation"], or call evaluate()',
        "validate_.*|merge_.*": "Call update_from_dict() and validate() of the config",
        ".*": "Call train(), or override today's training_step",
    },
    "policy": {
        "export_.*|import_.*|from_state": _CHECKPOINTS,
        "cur_lr": "Read rlshim.metrics(result).learning_rate, and give lr a schedule",
        ".*exploration.*": "Read rlshim.metrics(result).epsilon, or pass `explore`",
        "global_timestep": "Read rlshim.metrics(result).env_steps_lifetime",
        ".*loss.*|stats_fn": f"Define extra_loss in a Network. Or: {OLD_STACK}",
        "postprocess_trajectory": f"Use the callback on_trajectory. Or: {OLD_STACK}",
        "compute_log_likelihoods": f"Use rlshim.Actor(algo).predict. Or: {OLD_STACK}",
        ".*": OLD_STACK,
    },
    "workers": {
        ".*(failed|healthy|restarts).*": _FAULTS,
        "add_policy": "Call add_policy of the algorithm",
        ".*": "Call foreach_worker, or use algo.env_runner_group",
    },
    "worker": {
        "(add|remove)_policy": "Call that method of the algorithm",
        "save|restore|.et_state|export_.*|import_.*": _CHECKPOINTS,
        "sample.*": f"Use rlshim.evaluate, or the callback on_trajectory. Or: {OLD_STACK}",
        ".*": f"Read `policy_config`. Or: {OLD_STACK}",
    },
    "episode": {
        "batch_builder": f"Use the callback on_trajectory. Or: {OLD_STACK}",
        ".*": "Use rlshim.Callbacks, with its Episode and its hook on_trajectory",
    },
    "base_env": {".*": "Ask your own envs, which get_sub_environments() gives"},
    "analysis": {".*": _TODAYS_TUNE},
    "trial": {".*sync_.*|.*cloud.*|remote_.*": _CLOUD, ".*": _TODAYS_TUNE},
    "result": {".*": "Use the figures of rlshim.metrics(result)"},
}


class OldMemberError(UnsupportedError, AttributeError):
    """So `hasattr` says no."""


@functools.lru_cache(maxsize=None)
def members(kind: str, before: Minor | None = None) -> frozenset[str]:
    """Return those of all oracles, or of those that are older than a release."""
    table = json.loads(FILE.read_bytes())
    releases = [name for name in ORACLES if before is None or minor_of(name) < before]
    return frozenset(name for release in releases for name in table[release][kind].split())


def is_served(kind: str, name: str) -> bool:
    return bool(re.fullmatch("|".join(_SERVED[kind].split()), name))


def route_for(kind: str, name: str) -> str:
    return next(route for pattern, route in _ROUTES[kind].items() if re.fullmatch(pattern, name))


def refusal(kind: str, name: str) -> OldMemberError:
    return OldMemberError(
        f"An old Ray gave {TITLES[kind]} `{name}`, which this release and API stack lack. "
        f"{route_for(kind, name)}."
    )


def member_of(native: object, kind: str, name: str) -> object:
    """Return a member of Ray's own object, or raise with the route if only an old one had it."""
    try:
        return getattr(native, name)
    except (AttributeError, DeprecationWarning):  # some are left in place, and raise the latter
        if name in members(kind):
            raise refusal(kind, name) from None
        raise

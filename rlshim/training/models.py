"""One model config for both stacks, which read different keys from different places."""

from __future__ import annotations

import dataclasses
from typing import Any

from rlshim.errors import UnsupportedError
from rlshim.releases import settings as table
from rlshim.releases.profile import Profile
from rlshim.training.names import asks_for_nothing, same, unknown_name
from rlshim.training.target import PROFILE, Target

_OLDER_KEYS = {f"head_fcnet_{part}": f"post_fcnet_{part}" for part in ("hiddens", "activation")}
_SAC_NETWORKS = ("policy_model_config", "q_model_config")


def translate_model(todo: dict[str, Any], keys: dict[str, Any], target: Target) -> None:
    is_users = bool(todo.get("rl_module_spec"))  # such a module may read any key
    model = _checked(dict(todo.pop("model_config", None) or {}), target, is_users)
    if model.get("use_lstm") and not is_users and not model.get("custom_model"):
        _settle_lstm(model, target)
    if target.algorithm == "DQN":
        _settle_dqn_head(model, todo, target)
    if target.algorithm == "SAC":
        _settle_sac_networks(model, todo, target)
    if not (target.is_new and PROFILE.default_model_config):
        model = {_OLDER_KEYS.get(key, key): value for key, value in model.items()}
    if target.is_new and not PROFILE.default_model_config:
        model["uses_new_env_runners"] = True
    if target.is_new and PROFILE.module_model_config:
        keys[table.native_key(PROFILE, "model_config")] = model
    else:
        keys["model"] = {**target.default("model"), **model}


def _todays_defaults() -> dict[str, Any]:
    if not PROFILE.default_model_config:
        return {}
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    return dataclasses.asdict(DefaultModelConfig())


def _checked(model: dict[str, Any], target: Target, is_users: bool) -> dict[str, Any]:
    """Without the keys that this stack does not read and that ask for nothing."""
    today, old = _todays_defaults(), target.default("model")
    checked = {}
    for key, value in model.items():
        if key in table.MODEL_KEYS:
            checked[key] = list(value) if isinstance(value, tuple) else value
        elif key in table.OLD_MODEL_KEYS:
            if not target.is_new and key in old:
                checked[key] = value
            elif not asks_for_nothing(value, table.OLD_MODEL_KEYS[key]):
                if not (is_users and key in today):
                    raise target.other_stack_only(f"model_config[{key!r}]", value)
                checked[key] = value
        elif key in today:
            if target.is_new:
                checked[key] = value
            elif not same(value, today[key]):
                raise target.other_stack_only(f"model_config[{key!r}]", value)
        elif is_users:
            checked[key] = value
        else:
            known = (*table.MODEL_KEYS, *table.OLD_MODEL_KEYS, *today)
            raise unknown_name(repr(key), known, f"The model config of Ray {PROFILE.version}")
    return checked


def _settle_lstm(model: dict[str, Any], target: Target) -> None:
    if target.algorithm in ("DQN", "SAC"):
        raise target.ignores("use_lstm", True, "Use PPO, APPO or IMPALA for a recurrent policy")
    model.setdefault("max_seq_len", 20)  # the new stack has no default unless given a dataclass
    if model.setdefault("vf_share_layers", True):
        return
    if not target.is_new:
        raise target.ignores("vf_share_layers", False, "Its LSTM always feeds the value head")
    if not PROFILE.separate_recurrent_critic:
        raise UnsupportedError(
            f"Ray {PROFILE.version} cannot train an LSTM with a separate value network. Set "
            f"vf_share_layers=True, or use Ray {Profile.separate_recurrent_critic}."
        )


def _settle_dqn_head(model: dict[str, Any], todo: dict[str, Any], target: Target) -> None:
    """The old stack sizes the heads by `hiddens`, the new one by the model config."""
    hiddens, head = todo.pop("hiddens", None), model.pop("head_fcnet_hiddens", None)
    if hiddens is not None and head and not same(hiddens, head):
        raise target.ignores("hiddens", hiddens, "head_fcnet_hiddens says the same thing; keep one")
    sizes = head if hiddens is None else hiddens
    if sizes is not None and target.is_new:
        model["head_fcnet_hiddens"] = sizes
    elif sizes is not None:
        todo["hiddens"] = sizes


def _settle_sac_networks(model: dict[str, Any], todo: dict[str, Any], target: Target) -> None:
    """The old stack reads a config for each network and ignores the common one; the new, reversed."""
    given = {name: todo.pop(name, None) or {} for name in _SAC_NETWORKS}
    if not target.is_new:
        shared = {_OLDER_KEYS.get(k, k): v for k, v in model.items() if k in table.MODEL_KEYS}
        for name in _SAC_NETWORKS:
            todo[name] = {**target.default(name), **shared, **given[name]}
        return
    policy, critic = given.values()
    if policy != critic:
        raise target.ignores("q_model_config", critic, "Both its networks follow model_config")
    today = {older: key for key, older in _OLDER_KEYS.items()}
    stated = {today.get(key, key): value for key, value in policy.items() if value is not None}
    model.update(_checked(stated, target, is_users=False))

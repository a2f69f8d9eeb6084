"""One model config for both stacks, which read different keys from different places."""

from __future__ import annotations

from typing import Any

from rlshim.releases import settings as table
from rlshim.releases.audit import MODEL
from rlshim.releases.features import stacks_of
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.settings.names import asks_for_nothing, same, todays_model_keys, unknown_name
from rlshim.stacks import STACKS, Stack


def translate_model(draft: Draft, stack: Stack) -> None:
    todo, context = draft.todo, draft.context
    model = dict(todo.pop("model_config", None) or {})
    is_users = bool(todo.get("rl_module_spec"))  # such a module may read any key
    if context.algorithm == "SAC":
        networks = {
            name: todays_model_keys(todo.pop(name, {}) or {}) for name in table.SAC_NETWORKS
        }
        for name, network in networks.items():
            _check_spelling(network, context, name)
        stack.set_sac_networks(draft, model, networks)
    model = _checked(model, context, stack, is_users)
    if draft.is_audited and not model.get("custom_model"):
        _warn_of_dead_keys(model, draft, stack)
    if model.get("use_lstm") and not is_users and not model.get("custom_model"):
        _settle_lstm(model, context, stack)
    if context.algorithm == "DQN":
        _settle_dqn_head(model, draft, stack)
    if todo.pop("network", None):
        model.setdefault("max_seq_len", 20)
        stack.set_network(draft, model)
    if not context.has("action_mask_key"):  # where it has, a user's own model may read it
        todo.pop("action_mask_key", None)
    stack.set_model(draft, model)


def _checked(
    model: dict[str, Any], context: BuildContext, stack: Stack, is_users: bool
) -> dict[str, Any]:
    """Without the keys that this stack does not read and that ask for nothing."""
    own = stack.model_defaults(context)
    every = _defaults_of_both_stacks(context)
    checked = {}
    for key, value in model.items():
        neutral = table.OLD_MODEL_KEYS.get(key, (every.get(key),))
        if key in table.MODEL_KEYS or (key in own and key not in stack.foreign_model_keys):
            checked[key] = list(value) if isinstance(value, tuple) else value
        elif key in table.OLD_MODEL_KEYS or key in every:
            if not asks_for_nothing(value, (*neutral, *[own.get(key)] * (key in own))):
                if not (is_users and key in own):
                    raise context.other_stack_only(f"model_config[{key!r}]", value, MODEL + key)
                checked[key] = value
        elif is_users:
            checked[key] = value
        else:
            _check_spelling({key: value}, context, f"The model config of Ray {PROFILE.version}")
    return checked


def _defaults_of_both_stacks(context: BuildContext) -> dict[str, Any]:
    return {k: v for s in stacks_of(PROFILE) for k, v in STACKS[s].model_defaults(context).items()}


def _check_spelling(model: dict[str, Any], context: BuildContext, owner: str) -> None:
    known = {*table.MODEL_KEYS, *table.OLD_MODEL_KEYS, *_defaults_of_both_stacks(context)}
    for key in sorted(model.keys() - known):
        raise unknown_name(key, known, owner)


def _warn_of_dead_keys(model: dict[str, Any], draft: Draft, stack: Stack) -> None:
    defaults = stack.model_defaults(draft.context)
    for key, value in model.items():
        if key == "head_fcnet_activation":  # where it is dead, the heads use the other one
            usual = model.get("fcnet_activation", defaults["fcnet_activation"])
            is_met = (
                value == usual or not model.get("head_fcnet_hiddens") or model.get("conv_filters")
            )
        else:
            is_met = same(value, defaults.get(key)) or (key == "vf_share_layers" and value)
        if not is_met and draft.context.is_dead(MODEL + key):
            draft.warn(f"model_config[{key!r}]", value, draft.context.way_out(MODEL + key))


def _settle_lstm(model: dict[str, Any], context: BuildContext, stack: Stack) -> None:
    if context.algorithm in ("DQN", "SAC"):
        raise context.ignores("use_lstm", True, "Use PPO, APPO or IMPALA for a recurrent policy")
    model.setdefault("max_seq_len", 20)  # the new stack has no default unless given a dataclass
    if not model.setdefault("vf_share_layers", True):
        stack.check_separate_recurrent_critic(context)


def _settle_dqn_head(model: dict[str, Any], draft: Draft, stack: Stack) -> None:
    """The old stack sizes the heads by `hiddens`, the new one by the model config."""
    hiddens, head = draft.todo.pop("hiddens", None), model.pop("head_fcnet_hiddens", None)
    if hiddens is not None and head and not same(hiddens, head):
        remedy = "head_fcnet_hiddens says the same thing; keep one"
        raise draft.context.ignores("hiddens", hiddens, remedy)
    sizes = head if hiddens is None else hiddens
    if sizes is not None:
        stack.set_dqn_head(draft, model, sizes)

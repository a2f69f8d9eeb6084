"""`model_config` as the keys of one release's model config."""

from __future__ import annotations

from rlshim._helpers import Refusals
from rlshim._releases import settings as table
from rlshim._releases.settings import MODEL, setting_named
from rlshim._settings.context import PROFILE, BuildContext, NativeConfig
from rlshim._settings.names import is_neutral, same, todays_model_keys, unknown_name, unless_default
from rlshim._stacks.choice import Stack
from rlshim._stacks.model_defaults import model_defaults, model_defaults_of_all_stacks
from rlshim._types import Settings


def translate_model(native: NativeConfig, stack: Stack) -> None:
    pending, context = native.pending, native.context
    model = dict(pending.pop("model_config", None) or {})
    is_users = bool(pending.get("rl_module_spec"))  # such a module may read any key
    if context.algorithm == "SAC":
        networks = {
            name: todays_model_keys(pending.pop(name, {}) or {}) for name in table.SAC_NETWORKS
        }
        for name, network in networks.items():
            _check_spelling(network, context, name)
        stack.model.set_sac_networks(native, model, networks)
    if native.has_default_network:  # RLlib's config only shows its keys, where it has them
        shown = model_defaults(context).keys() - set(table.OLD_MODEL_KEYS)
        own = {k: x for k, x in model.items() if k in table.NETWORK_DEFAULTS}
        others = _checked({k: model[k] for k in model.keys() - own.keys()}, context, stack, False)
        model = {**others, **{k: x for k, x in own.items() if k in shown and x is not None}}
    else:
        if not (is_users or model.get("custom_model")):
            _for_rllibs_layers(model, native, stack)
        model = _checked(model, context, stack, is_users)
        if native.is_audited and not model.get("custom_model"):
            _warn_of_dead_keys(model, native, stack)
        if model.get("use_lstm") and not is_users and not model.get("custom_model"):
            _settle_lstm(model, context)
    if context.algorithm == "DQN":
        _settle_dqn_head(model, native)
    if native.has_network:
        model.setdefault("max_seq_len", 20)
    if not context.has("action_mask_key"):  # where it has, a user's own model may read it
        pending.pop("action_mask_key", None)
    stack.model.set_model(native, model)


def _for_rllibs_layers(model: Settings, native: NativeConfig, stack: Stack) -> None:
    """Translate the initializers and layer norms, or refuse those that RLlib's model lacks."""
    context, known = native.context, model_defaults(native.context)
    for key in [x for x in (*table.INITIALIZER_KEYS, *table.LAYER_NORM_KEYS) if x in model]:
        is_read = key in known and stack.model.takes_initializers and not native.has_network
        if not model[key]:
            del model[key]
        elif not is_read:
            remedy = "It needs rlshim's default network. config.explain() says why this has another"
            raise context.ignores(f"model_config[{key!r}]", model[key], remedy)
    if not PROFILE.default_model_config:  # the last layer of fcnet_hiddens counts as a head's
        for key in ("fcnet_kernel_initializer", "fcnet_bias_initializer"):
            if key in model and f"head_{key}" not in model:
                model.update({f"head_{x}": model[x] for x in (key, f"{key}_kwargs") if x in model})


def _checked(model: Settings, context: BuildContext, stack: Stack, is_users: bool) -> Settings:
    """Without the keys that this stack does not read and that ask for nothing."""
    own = model_defaults(context)
    every = model_defaults_of_all_stacks(context)
    checked, refusals = {}, Refusals()
    for key, value in model.items():
        is_olds = key in table.OLD_MODEL_KEYS
        neutral = setting_named(MODEL + key).neutral if is_olds else (every.get(key),)
        with refusals.of(MODEL + key), unless_default(context.algorithm, MODEL + key, value):
            if key in table.MODEL_KEYS or (
                key in own and key not in stack.model.foreign_model_keys
            ):
                checked[key] = list(value) if isinstance(value, tuple) else value
            elif is_olds or key in every:
                if not is_neutral(value, (*neutral, own[key]) if key in own else neutral):
                    if not (is_users and key in own):
                        raise context.other_stack_only(f"model_config[{key!r}]", value, MODEL + key)
                    checked[key] = value
            elif is_users:
                checked[key] = value
            else:
                _check_spelling({key: value}, context, f"The model config of Ray {PROFILE.version}")
    refusals.raise_all()
    return checked


def _check_spelling(model: Settings, context: BuildContext, owner: str) -> None:
    known = {*table.MODEL_KEYS, *table.OLD_MODEL_KEYS, *model_defaults_of_all_stacks(context)}
    if model.keys() - known:
        raise unknown_name(min(model.keys() - known), known, owner)


def _warn_of_dead_keys(model: Settings, native: NativeConfig, stack: Stack) -> None:
    defaults = model_defaults(native.context)
    for key, value in model.items():
        is_met = same(value, defaults.get(key)) or (key == "vf_share_layers" and value)
        if not is_met and native.context.is_dead(MODEL + key):
            native.warn(f"model_config[{key!r}]", value, native.context.way_out(MODEL + key))


def _settle_lstm(model: Settings, context: BuildContext) -> None:
    if context.algorithm in ("DQN", "SAC"):
        remedy = "RLlib's own model for it has no memory. Use PPO, APPO or IMPALA"
        raise context.ignores("use_lstm", True, remedy)
    model.setdefault("max_seq_len", 20)  # the new stack has no default unless given a dataclass
    model.setdefault("vf_share_layers", True)


def _settle_dqn_head(model: Settings, native: NativeConfig) -> None:
    """The old stack sizes the heads by `hiddens`, the new one by the model config."""
    hiddens, head = native.pending.pop("hiddens", None), model.pop("head_fcnet_hiddens", None)
    if hiddens is not None and head and not same(hiddens, head):
        remedy = "head_fcnet_hiddens says the same thing; keep one"
        raise native.context.ignores("hiddens", hiddens, remedy)
    sizes = head if hiddens is None else hiddens
    if sizes is not None:
        native.pending["hiddens"] = sizes

"""Whether a policy gets rlshim's default network, and with which keys."""

from __future__ import annotations

from rlshim._models.activations import activation_name
from rlshim._recording.settings import uses_rllibs_reader
from rlshim._releases.settings import MODEL, NETWORK_DEFAULTS, RLLIBS_MODEL, setting_named
from rlshim._releases.support import CLONING
from rlshim._settings.context import BuildContext
from rlshim._settings.names import is_neutral, was_default
from rlshim._stacks.model_defaults import model_defaults_of_all_stacks
from rlshim._types import Settings

ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", *CLONING)
ACTIVATION_NAMES = ("linear", "tanh", "relu", "leakyrelu", "elu", "sigmoid", "silu")
# Each of these is a model of the user's, changes what a model gets, or reaches into RLlib's.
_FOR_ANOTHER_MODEL = """network rl_module_spec env_to_module_connector noisy
    _separate_vf_optimizer""".split()
_REBUILD_MODELS = ("ParameterNoise", "Curiosity")


def is_left_to_rllib(settings: Settings, algorithm: str) -> bool:
    """RLlib's own reader gives such a model its values, past rlshim's codecs."""
    return algorithm in CLONING and uses_rllibs_reader(settings, algorithm)


def why_not_default(settings: Settings, context: BuildContext) -> str | None:
    """What the default network does not cover. Any model key that it does not know counts."""
    if context.algorithm not in ALGORITHMS:
        return context.algorithm
    if is_left_to_rllib(settings, context.algorithm):
        return "input_"
    model, others = settings.get("model_config") or {}, model_defaults_of_all_stacks(context)
    found = [name for name in _FOR_ANOTHER_MODEL if settings.get(name)]
    if extends_default(settings):
        found.remove("network")
    found += [name for name in settings.get("native_options") or () if "model" in name]
    if settings.get("framework", "torch") != "torch":
        found.append("framework")
    if settings.get("num_atoms", 1) != 1:
        found.append("num_atoms")
    if str((settings.get("exploration_config") or {}).get("type")).endswith(_REBUILD_MODELS):
        found.append("exploration_config")
    for key, value in model.items():
        if key not in NETWORK_DEFAULTS:
            neutral = (*setting_named(MODEL + key).neutral, others.get(key), None)
            is_unset = is_neutral(value, neutral) or was_default(
                context.algorithm, MODEL + key, value
            )
            found += [] if is_unset else [key]
        elif key.endswith("activation") and activation_name(value) not in ACTIVATION_NAMES:
            found.append(key)
    return found[0] if found else None


def extends_default(settings: Settings) -> bool:
    """Tell whether `network` is the default network's class, or a subclass of it."""
    return getattr(settings.get("network"), "reads_model_config", False)


def users_network(settings: Settings) -> object:
    network = settings.get("network")
    return None if isinstance(network, str) and network == RLLIBS_MODEL else network


def network_keys(settings: Settings, context: BuildContext) -> Settings:
    """All the keys of `model_config` that the default network reads, with their values."""
    given = settings.get("model_config") or {}
    keys = {**NETWORK_DEFAULTS, "vf_share_layers": context.algorithm == "IMPALA"}
    for key in keys.keys() & given.keys():
        if given[key] is not None or key.endswith("activation"):
            keys[key] = given[key]
    if context.algorithm == "DQN" and settings.get("hiddens") is not None:
        keys["head_fcnet_hiddens"] = settings["hiddens"]
    return keys

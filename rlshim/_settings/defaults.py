"""One set of defaults for what shapes learning, on every release and stack."""

from __future__ import annotations

import math

from rlshim._releases.settings import COMMON_DEFAULTS, OWN_DEFAULTS, SAC_RATES, setting_named
from rlshim._settings.context import BuildContext
from rlshim._types import Settings

WHY = "that is the newest RLlib's default, and so rlshim's on every release"
# With neither a scale nor a cap, a critic of large values takes over the layers that it shares.
_ONLY_IF_NORMALIZED = ("normalize_values", "vf_clip_param")


def common_defaults(settings: Settings, context: BuildContext) -> Settings:
    """Return those that these settings leave open, and that can take effect here."""

    def is_stated(path: str) -> bool:
        name, _, key = path.partition(".")
        return key in (settings.get(name) or ()) if key else name in settings

    found: Settings = {}
    for path, (value, rivals) in COMMON_DEFAULTS.get(context.algorithm, {}).items():
        name, _, key = path.partition(".")
        is_overruled = any(is_stated(x) and settings.get(x, True) is not None for x in rivals)
        if not (is_stated(path) or is_overruled) and _takes_effect(name, context):
            found[name] = {key: value} if key else value
    is_normalized = settings.get("normalize_values", can_normalize(settings))
    for name, (value, _) in OWN_DEFAULTS.get(context.algorithm, {}).items():
        if name not in settings and (is_normalized or name not in _ONLY_IF_NORMALIZED):
            found[name] = value
    return found


def can_normalize(settings: Settings) -> bool:
    """TensorFlow's loss has a cap built in, in the env's units, and its GPU towers are out of reach."""
    if settings.get("framework", "torch") == "torch":
        return True
    is_capped = settings.get("vf_clip_param", math.inf) != math.inf
    return not is_capped and settings.get("simple_optimizer", True)


def reason_for(name: str, algorithm: str) -> str:
    return OWN_DEFAULTS.get(algorithm, {}).get(name, (None, WHY))[1]


def _takes_effect(name: str, context: BuildContext) -> bool:
    if name in ("epsilon", "model_config", *SAC_RATES):
        return True
    is_for_stack = setting_named(name).stack in (None, context.stack)
    return context.has(name) and is_for_stack and not context.is_dead(name)

"""Settings by path, and which of a saved config's untouched defaults still count here."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Mapping

from rlshim._build.translation import translate
from rlshim._releases import settings as table
from rlshim._settings.context import BuildContext, NativeConfig
from rlshim._types import Settings
from rlshim.errors import RlshimError


def paths_in(settings: Mapping[str, Any]) -> set[str]:
    """Each entry of a dict that a second call adds to is a setting of its own."""
    return {
        path
        for name, value in settings.items()
        for path in (
            [f"{name}.{key}" for key in value]
            if name in table.MERGED and isinstance(value, dict)
            else [name]
        )
    }


def without(settings: Mapping[str, Any], paths: Iterable[str]) -> Settings:
    rest = dict(settings)
    for name, _, key in (path.partition(".") for path in paths):
        whole = rest.pop(name, None)
        entries = {k: v for k, v in (whole or {}).items() if k != key} if key else {}
        if entries:
            rest[name] = entries
    return rest


def overruled_by(stated: Collection[str]) -> set[str]:
    """The inherited paths that would otherwise win over these."""
    keys = [path.partition(".")[2] for path in stated if path.startswith("model_config.")]
    keys += [table.OLDER_MODEL_KEYS[key] for key in keys if key in table.OLDER_MODEL_KEYS]
    networks = {f"{network}.{key}" for network in table.SAC_NETWORKS for key in keys}
    return networks | set(table.SAC_RATES if "lr" in stated else ())


def left_behind(settings: Settings, inherited: Collection[str], context: BuildContext) -> set[str]:
    """Those of the inherited paths that would be refused or warned of here."""
    groups: dict[str, list[str]] = {}
    for path in sorted(inherited):  # SAC's two networks may have to agree
        name, _, key = path.partition(".")
        groups.setdefault(f"networks.{key}" if name in table.SAC_NETWORKS else path, []).append(
            path
        )
    left = set(inherited)
    said = translate(without(settings, left), context).warnings
    for paths in map(set, groups.values()):
        if _passes(without(settings, left - paths), said, context, paths):
            left -= paths
    return left


def _passes(
    settings: Settings, said: dict[str, str], context: BuildContext, added: set[str]
) -> bool:
    try:
        if translate(settings, context).warnings.keys() - said.keys():
            return False
    except RlshimError:
        return False
    if context.algorithm == "PPO" and "rollout_fragment_length" in added:
        # Ray 1.x cut it to fit the batch, where later releases raise.
        get = NativeConfig(settings, context).get
        envs = max(get("num_env_runners"), 1) * get("num_envs_per_env_runner")
        batch = settings.get("train_batch_size_per_learner") or get("train_batch_size")
        fragment = get("rollout_fragment_length")
        return fragment == "auto" or batch % (fragment * envs) == 0
    return True

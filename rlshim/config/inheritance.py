"""Which of a saved config's untouched defaults can stay."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Mapping

from rlshim.config.translation import translate
from rlshim.errors import RlshimError
from rlshim.releases import settings as table
from rlshim.settings.context import BuildContext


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


def without(settings: Mapping[str, Any], paths: Iterable[str]) -> dict[str, Any]:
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


def left_behind(
    settings: dict[str, Any], inherited: Collection[str], context: BuildContext
) -> set[str]:
    """Those of the inherited paths that would be refused or warned of here."""
    groups: dict[str, list[str]] = {}
    for path in sorted(inherited):  # SAC's two networks may have to agree
        name, _, key = path.partition(".")
        groups.setdefault(f"networks.{key}" if name in table.SAC_NETWORKS else path, []).append(
            path
        )
    left = set(inherited)
    said = translate(without(settings, left), context).warnings

    def keep(candidates: list[list[str]]) -> None:
        paths = {path for group in candidates for path in group}
        if _passes(without(settings, left - paths), said, context, paths):
            left.difference_update(paths)
        elif len(candidates) > 1:
            keep(candidates[: len(candidates) // 2])
            keep(candidates[len(candidates) // 2 :])

    keep(list(groups.values()))
    return left


def _passes(
    settings: dict[str, Any], said: dict[str, str], context: BuildContext, added: set[str]
) -> bool:
    try:
        if translate(settings, context).warnings.keys() - said.keys():
            return False
    except RlshimError:
        return False
    if context.algorithm == "PPO" and "rollout_fragment_length" in added:
        fragment, runners, envs, batch = (
            settings.get(name, context.default(name))
            for name in (
                "rollout_fragment_length",
                "num_env_runners",
                "num_envs_per_env_runner",
                "train_batch_size",
            )
        )
        # Ray 1.x cut it to fit the batch, where later releases raise.
        batch = settings.get("train_batch_size_per_learner") or batch
        return fragment == "auto" or batch % (fragment * max(runners, 1) * envs) == 0
    return True

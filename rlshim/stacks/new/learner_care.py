"""What a live Learner needs around its own methods, where a release's would fail."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from rlshim.helpers.forwarding import Forwarding
from rlshim.releases.results import ALL_POLICIES, STEPS, TOTAL_LOSS
from rlshim.settings.context import PROFILE
from rlshim.stacks.new.sampler import modules_in


def keep_planned_modules(learner: Any) -> None:
    """RLlib would build them anew from their catalog's name, which does not tell the blueprint."""
    catalogs = (module.config.catalog_class for module in modules_in(learner.module).values())
    if any(hasattr(catalog, "blueprint") for catalog in catalogs):
        learner.load_state = functools.partial(_load_in_place, learner)


def _load_in_place(learner: Any, path: str) -> None:
    learner.module.load_state(Path(path, "module_state"))
    learner._load_optimizers(Path(path, "optimizer_state"))


def add_module(learner: Any, policy_id: str, spec: Any) -> None:
    appo: list[Any] = [
        cls for cls in type(learner).__mro__ if cls.__module__.endswith(".appo_learner")
    ]
    if not (appo and PROFILE.appo_cannot_add_modules):
        learner.add_module(module_id=policy_id, module_spec=spec)
        return
    super(appo[0], learner).add_module(module_id=policy_id, module_spec=spec)
    learner.module[policy_id].unwrapped().make_target_networks()
    learner.curr_kl_coeffs_per_module[policy_id]  # made on first use, and removal expects it


def spare_idle_modules(learner: Any) -> None:
    """A policy that no row of a batch belongs to has no gradients, and clipping none can fail."""
    learner.postprocess_gradients_for_module = functools.partial(_postprocess, learner)


def _postprocess(learner: Any, *, module_gradients_dict: dict[Any, Any], **others: Any) -> Any:
    if all(gradient is None for gradient in module_gradients_dict.values()):
        return module_gradients_dict
    return type(learner).postprocess_gradients_for_module(
        learner, module_gradients_dict=module_gradients_dict, **others
    )


def pass_over_absent_modules(learner: Any) -> None:
    """A replay buffer goes on giving the rows of a policy that has left.

    And the algorithm expects fresh figures for each policy that the learner reports on.
    """
    if hasattr(type(learner), "update_from_episodes"):
        learner.update_from_episodes = functools.partial(_update, learner)


def _update(learner: Any, episodes: Any, **others: Any) -> Any:
    known = modules_in(learner.module)
    if isinstance(episodes, list):
        episodes = [each for each in episodes if getattr(each, "module_id", None) in (None, *known)]
    results = type(learner).update_from_episodes(learner, episodes=episodes, **others)
    trained = learner.config.policies_to_train
    staying = trained if isinstance(trained, list) else known
    for name, figures in list((results or {}).items()):
        has_learnt = isinstance(figures, dict) and TOTAL_LOSS in figures
        has_left = has_learnt and name not in staying and not name.startswith(ALL_POLICIES)
        if has_left or (PROFILE.reports_idle_modules and name in known and not has_learnt):
            del results[name]
    return results


def schedule_by_env_steps(algo: Any) -> None:
    algo.learner_group.additional_update = functools.partial(_update_schedules, algo)


def _update_schedules(algo: Any, **arguments: Any) -> Any:
    group, steps = algo.learner_group, algo._counters[STEPS]
    return type(group).additional_update(group, **{**arguments, "timestep": steps})


def drop_infos_of_sequences(learner: Any) -> None:
    modules = modules_in(learner.module).values()
    if learner._learner_connector is not None and any(each.is_stateful() for each in modules):
        learner._learner_connector = _WithoutInfos(learner._learner_connector)


class _WithoutInfos(Forwarding):
    """A learner's connector pipeline, whose batches of sequences have no infos."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline

    def _forwards(self, name: str) -> bool:
        return name != "_pipeline"

    def _forwarded(self, name: str) -> Any:
        return getattr(self._pipeline, name)

    def __call__(self, **arguments: Any) -> Any:
        batch = self._pipeline(**arguments)
        for columns in getattr(batch, "policy_batches", batch).values():
            if "seq_lens" in columns:
                columns.pop("infos", None)
        return batch

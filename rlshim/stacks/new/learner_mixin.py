"""The first base of each torch Learner: true targets, and what some releases fail without."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from rlshim.helpers.replacing import replaced
from rlshim.releases.results import ALL_POLICIES, TOTAL_LOSS
from rlshim.settings.context import PROFILE
from rlshim.spaces.library import kind_of
from rlshim.stacks.new import on_policy_targets
from rlshim.stacks.new.learner_thread import wait_outside_steps
from rlshim.stacks.new.sampler import modules_in

_SHARE_OF_ENTROPY = 0.98  # of the most that a choice can have; the old stack's figure


class LearnerMixin:
    rlshim_algorithm: str | None
    config: Any
    module: Any
    _learner_connector: Any
    _vtrace: on_policy_targets.VTraceInputs | None = None  # of the update under way

    def build(self) -> None:
        super().build()  # type: ignore[misc]
        self.finish_build()

    def finish_build(self) -> None:
        if self.rlshim_algorithm == "PPO" and PROFILE.gae_skips_bootstrap:
            on_policy_targets.replace_gae_connector(self._learner_connector, self.config)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_learner_thread" and PROFILE.learner_thread_spins:  # RLlib starts it next
            wait_outside_steps(value)
        super().__setattr__(name, value)

    # Targets

    def _compute_gae_from_episodes(self, *, episodes: list[Any]) -> tuple[Any, list[Any]]:
        if not PROFILE.gae_reads_next_episode:
            return super()._compute_gae_from_episodes(episodes=episodes)  # type: ignore[misc]
        return on_policy_targets.gae_of_episodes(self, episodes), episodes

    def _set_slicing_by_batch_id(self, batch: Any, *, value: bool) -> Any:
        """Every update passes here with `value` set, before its batch is split."""
        if value and self.rlshim_algorithm in ("APPO", "IMPALA"):
            self._vtrace = on_policy_targets.VTraceInputs(
                batch.policy_batches, self.rlshim_algorithm
            )
        for rows in batch.policy_batches.values() if PROFILE.sequence_slices_lose_infos else ():
            if "seq_lens" in rows:
                rows.pop("infos", None)
        return super()._set_slicing_by_batch_id(batch, value=value)  # type: ignore[misc]

    def compute_loss_for_module(self, **arguments: Any) -> Any:
        changes = self._vtrace.columns(self.module, **arguments) if self._vtrace else {}
        with replaced(arguments["batch"], **changes):
            return super().compute_loss_for_module(**arguments)  # type: ignore[misc]

    def _get_target_entropy(self, module_id: str) -> float:
        """SAC's own choice is below 0, which no policy for Discrete actions can reach."""
        actions = getattr(self.module[module_id].unwrapped(), "action_space", None)
        is_automatic = self.config.get_config_for_module(module_id).target_entropy in (None, "auto")
        if is_automatic and actions is not None and kind_of(actions) == "Discrete":
            return _SHARE_OF_ENTROPY * math.log(actions.n)
        return super()._get_target_entropy(module_id)  # type: ignore[misc]

    # Policies that are idle, or have left

    def postprocess_gradients_for_module(
        self, *, module_gradients_dict: dict[Any, Any], **others: Any
    ) -> Any:
        """A policy that no row of a batch belongs to has no gradients, and clipping none can fail."""
        if all(gradient is None for gradient in module_gradients_dict.values()):
            return module_gradients_dict
        return super().postprocess_gradients_for_module(  # type: ignore[misc]
            module_gradients_dict=module_gradients_dict, **others
        )

    def update_from_episodes(self, episodes: Any, **others: Any) -> Any:
        """A replay buffer goes on giving the rows of a policy that has left.

        And the algorithm expects fresh figures for each policy that the learner reports on.
        """
        known = modules_in(self.module)
        if isinstance(episodes, list):
            episodes = [x for x in episodes if getattr(x, "module_id", None) in (None, *known)]
        results = super().update_from_episodes(episodes=episodes, **others)  # type: ignore[misc]
        trained = self.config.policies_to_train
        staying = trained if isinstance(trained, list) else known
        for name, figures in list(results.items()) if isinstance(results, dict) else ():
            has_learnt = isinstance(figures, dict) and TOTAL_LOSS in figures
            has_left = has_learnt and name not in staying and not name.startswith(ALL_POLICIES)
            if has_left or (PROFILE.reports_idle_modules and name in known and not has_learnt):
                del results[name]
        return results

    def add_module(self, **arguments: Any) -> Any:
        if not (self.rlshim_algorithm == "APPO" and PROFILE.appo_cannot_add_modules):
            return super().add_module(**arguments)  # type: ignore[misc]
        appo: Any = next(c for c in type(self).__mro__ if c.__module__.endswith(".appo_learner"))
        spec, module_id = super(appo, self).add_module(**arguments), arguments["module_id"]
        self.module[module_id].unwrapped().make_target_networks()
        self.curr_kl_coeffs_per_module[module_id]  # type: ignore[attr-defined]  # made on first use, and removal expects it
        return spec

    def load_state(self, path: str) -> None:
        """RLlib would build modules anew from their catalog's name, which lacks the blueprint."""
        catalogs = (module.config.catalog_class for module in modules_in(self.module).values())
        if PROFILE.restore_rebuilds_modules and any(hasattr(c, "blueprint") for c in catalogs):
            self.module.load_state(Path(path, "module_state"))
            self._load_optimizers(Path(path, "optimizer_state"))  # type: ignore[attr-defined]
        else:
            super().load_state(path)  # type: ignore[misc]

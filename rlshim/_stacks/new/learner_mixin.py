"""The first base of each torch Learner: true targets, and what some releases fail without."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import defaultdict
from pathlib import Path
from typing import Any, MutableMapping

import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rlshim._codecs.specs import kind_of
from rlshim._helpers import replaced
from rlshim._learning.memory import note_first_numbers
from rlshim._learning.modes import keep_evaluating
from rlshim._learning.updates import Updates, UpdatesByPolicy
from rlshim._models.network import SHARE_OF_ENTROPY, reachable_entropy
from rlshim._releases.members import has
from rlshim._releases.rllib_names import ALL_POLICIES, KL_LOSS, SAC_RATE_OF_OPTIMIZER, TOTAL_LOSS
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction, has_run, note_run
from rlshim._stacks.extra_losses import ExtraLoss, Rows, extra_loss_in
from rlshim._stacks.new.critic_targets import (
    VTraceInputs,
    gae_of_episodes,
    next_observations,
    replace_gae_connector,
)
from rlshim._stacks.new.learner_thread import (
    lock_updates,
    raise_error_of_thread,
    thread_of,
    wait_outside_steps,
)
from rlshim._stacks.new.optimizers import (
    means_of_all_learners,
    mixing_targets_in_place,
    quick_steps,
)
from rlshim._stacks.new.runner import modules_in, with_spaces
from rlshim._stacks.new.windows import last_of_windows
from rlshim._stacks.progress import diverged, normalizes_values
from rlshim._storing import stored
from rlshim._types import Batch, Module, RLlibConfig, RLlibEpisode


@stored
class LearnerMixin(TorchLearner):
    rlshim_algorithm: str | None
    _vtrace: VTraceInputs | None = None  # of the update under way
    _divergences: dict[str, list[float]] | None = None  # likewise, by module
    rlshim_needed: set[Correction]
    _have_learnt: set[str]  # in the latest update

    def build(self) -> None:
        super().build()
        self.finish_build()

    def finish_build(self) -> None:
        """It is also called for a learner that got this mixin after its build."""
        self.rlshim_needed, self._have_learnt = set(), set()
        self._extra_losses: MutableMapping[Module, ExtraLoss | None] = weakref.WeakKeyDictionary()
        # Checkpoints keep the numbers of a defaultdict.
        self.rlshim_value_scales: dict[str, float] = defaultdict(float)
        self.rlshim_updates = UpdatesByPolicy(self.rlshim_value_scales, self.rlshim_algorithm)
        self._normalizes = normalizes_values(self.config)
        if self.rlshim_algorithm in ("APPO", "IMPALA"):
            self.rlshim_needed.add(Correction.TARGETS)
        if self.rlshim_algorithm in ("PPO", "MARWIL"):
            self._correct_advantages()
        if self.rlshim_algorithm == "PPO" and has("Learner.metrics"):
            self.rlshim_needed.add(Correction.DIVERGENCE)
        if not callable(self.config.policies_to_train):
            self.keep_frozen_modules_still()
        note_first_numbers(self)

    def _correct_advantages(self) -> None:
        is_ppo = self.rlshim_algorithm == "PPO"
        if is_ppo and PROFILE.gae_reads_next_episode:
            self.rlshim_needed.add(Correction.TARGETS)
        if has("gae.GeneralAdvantageEstimation"):
            was_there = replace_gae_connector(self)
            if was_there or (is_ppo and self.config.add_default_connectors_to_learner_pipeline):
                self.rlshim_needed.add(Correction.TARGETS)

    def missed_corrections(self) -> list[Correction]:
        """Return those that an update needs, and that have not run here."""
        holders = [self, *getattr(self._learner_connector, "connectors", ())]
        return [x for x in self.rlshim_needed if not any(has_run(each, x) for each in holders)]

    def keep_frozen_modules_still(self) -> None:
        """Their values are computed too, which would move a BatchNorm's statistics."""
        for name, module in modules_in(self.module).items():
            module.train(bool(self.should_module_be_updated(name)))

    def _with_target_networks(self) -> dict[str, Module]:
        """A module of the user's may have none, such as a shared encoder."""
        modules = modules_in(self.module).items()
        return {name: x for name, x in modules if hasattr(x, "get_target_network_pairs")}

    def _keep_dropout_out_of_targets(self) -> None:
        if self.rlshim_algorithm not in ("DQN", "SAC", "APPO") or self.config.get("noisy"):
            return
        for module in self._with_target_networks().values():
            for _, target in module.get_target_network_pairs():
                if target.training:
                    keep_evaluating(target)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_learner_thread":  # RLlib starts it next
            lock_updates(value, self)
            if PROFILE.learner_thread_spins:
                wait_outside_steps(value)
        super().__setattr__(name, value)

    def register_optimizer(self, **arguments: Any) -> None:
        if self.rlshim_algorithm == "SAC" and not PROFILE.sac_rate_settings:
            config = self.config.get_config_for_module(arguments["module_id"])
            rate = getattr(config, SAC_RATE_OF_OPTIMIZER[arguments["optimizer_name"]], None)
            if rate is not None:
                arguments["lr_or_lr_schedule"] = rate
        super().register_optimizer(**arguments)

    # Targets

    def _compute_gae_from_episodes(self, *, episodes: list[RLlibEpisode]) -> tuple[Any, list[Any]]:
        if not PROFILE.gae_reads_next_episode:
            return super()._compute_gae_from_episodes(episodes=episodes)
        note_run(self, Correction.TARGETS)
        return gae_of_episodes(self, episodes), episodes

    def _set_slicing_by_batch_id(self, batch: Batch, *, value: bool) -> object:
        """Every update passes here with `value` set, before its batch is split."""
        if value:
            self._start_update(batch)
        if PROFILE.sequence_slices_lose_infos:
            for rows in batch.policy_batches.values():
                if "seq_lens" in rows:
                    rows.pop("infos", None)
        return super()._set_slicing_by_batch_id(batch, value=value)

    def _start_update(self, batch: Batch) -> None:
        self._keep_dropout_out_of_targets()
        for name, rows in batch.policy_batches.items():
            if "new_obs" not in rows and name in self.module and self.extra_loss_of(name):
                rows["new_obs"] = next_observations(rows)
        if self.rlshim_algorithm in ("APPO", "IMPALA"):
            self._vtrace = VTraceInputs(batch.policy_batches, self.rlshim_algorithm)
        elif Correction.DIVERGENCE in self.rlshim_needed:
            note_run(self, Correction.DIVERGENCE)
            self._divergences = {}

    def compute_loss_for_module(self, **arguments: Any) -> object:
        if self.rlshim_algorithm == "SAC" and arguments["config"].target_entropy in (None, "auto"):
            self._aim_at_reachable_entropy(arguments["module_id"], arguments["batch"])
        changes, updates = {}, self.rlshim_updates.of(arguments["module_id"])
        if self._vtrace:
            changes = self._vtrace.columns(self.module, updates, **arguments)
            note_run(self, Correction.TARGETS)
        if self._normalizes:
            arguments["config"] = _with_normalised_loss(arguments["config"], updates)
        is_real = changes.get("loss_mask", _column(arguments["batch"], "loss_mask"))
        is_padding = is_real is not None and not is_real.any()
        if is_padding:  # RLlib's mean over no rows is NaN
            changes["loss_mask"] = torch.ones_like(is_real)
        with replaced(arguments["batch"], **changes):
            loss = super().compute_loss_for_module(**arguments)
        self._have_learnt.add(arguments["module_id"])
        if is_padding:
            return 0 * loss
        extra = self.extra_loss_of(arguments["module_id"])
        if extra:
            loss = extra.added_to(loss, _rows_for_extra_loss(arguments["batch"], extra), updates)
        updates.note_loss(loss)
        if self._divergences is not None:
            self._report_mean_divergence(arguments["module_id"], self._divergences)
        return loss

    def extra_loss_of(self, module_id: str) -> ExtraLoss | None:
        module = self.module[module_id].unwrapped()
        if module not in self._extra_losses:
            actions = with_spaces(module).action_space
            self._extra_losses[module] = extra_loss_in(module, actions, self.config)
        return self._extra_losses[module]

    def _aim_at_reachable_entropy(self, module_id: str, batch: Batch) -> None:
        module = self.module[module_id].unwrapped()
        catalog = module.catalog if has("RLModule.catalog") else None
        spec = getattr(catalog, "model_spec", None)  # rlshim's catalog has one
        if spec:
            self.target_entropy[module_id] = reachable_entropy(batch["obs"], spec.layout)

    def _report_mean_divergence(self, module_id: str, by_module: dict[str, list[float]]) -> None:
        """The KL coefficient follows this figure, for which RLlib takes the last minibatch's."""
        key, so_far = (module_id, KL_LOSS), by_module.setdefault(module_id, [])
        so_far.append(torch.as_tensor(self.metrics.peek(key, default=0.0)).item())
        self.metrics.log_value(key, sum(so_far) / len(so_far), window=1)

    def _get_target_entropy(self, module_id: str) -> float:
        """SAC's own choice is below 0, which no policy for Discrete actions can reach."""
        actions = self.module[module_id].unwrapped().action_space
        is_automatic = self.config.get_config_for_module(module_id).target_entropy in (None, "auto")
        if is_automatic and actions is not None and kind_of(actions) == "Discrete":
            return SHARE_OF_ENTROPY * math.log(actions.n)
        return super()._get_target_entropy(module_id)

    # The optimizers' step

    def apply_gradients(self, gradients_dict: dict[Any, Any]) -> None:
        modules = modules_in(self.module)
        self.rlshim_updates.forget_all_but(modules_in(self.module))
        updates = {name: self.rlshim_updates.of(name) for name in sorted(modules)}
        refusals = [name for name, own in updates.items() if not own.may_step()]
        # In a thread or another process the error could be lost, so it waits for the iteration's end.
        is_remote = bool(self.config.get(native_key(PROFILE, "num_learners")))
        is_in_script = not is_remote and thread_of(self) is None
        for name in refusals:
            if updates[name].fault and is_in_script:
                raise diverged(name, updates[name].take_fault())
        refused, scales = float(len(refusals)), [own.scale for own in updates.values()]
        if self._normalizes:  # also after a refusal, since the other learners wait for this one
            refused, *scales = means_of_all_learners([refused, *scales], self)
        if refused:
            return
        with contextlib.ExitStack() as changes:
            changes.enter_context(quick_steps(self))
            if self._normalizes:
                for (name, own), scale in zip(updates.items(), scales):
                    changes.enter_context(own.normalised_step(modules[name], scale))
            super().apply_gradients(gradients_dict)

    def after_gradient_based_update(self, **arguments: Any) -> None:
        # Only SAC moves its target networks in each update.
        mixed = self._with_target_networks() if self.rlshim_algorithm == "SAC" else {}
        with mixing_targets_in_place(mixed, self.config):
            super().after_gradient_based_update(**arguments)

    # Policies that are idle, or have left

    def postprocess_gradients_for_module(
        self, *, module_gradients_dict: dict[Any, Any], **others: Any
    ) -> Any:
        """A policy that no row of a batch belongs to has no gradients, and clipping none can fail."""
        if all(gradient is None for gradient in module_gradients_dict.values()):
            return module_gradients_dict
        self.rlshim_updates.of(others["module_id"]).note_gradients(module_gradients_dict.values())
        return super().postprocess_gradients_for_module(
            module_gradients_dict=module_gradients_dict, **others
        )

    def update(self, *args: object, **others: object) -> object:
        raise_error_of_thread(self)
        if self.rlshim_algorithm not in ("DQN", "SAC"):
            return super().update(*args, **others)
        self._have_learnt = set()
        results = super().update(*args, **others)
        # The algorithm expects new priorities from each policy that is reported on.
        idle = modules_in(self.module).keys() - self._have_learnt
        return {name: reported for name, reported in results.items() if name not in idle}

    def update_from_episodes(self, episodes: Any, **others: object) -> object:
        """A replay buffer goes on giving the rows of a policy that has left."""
        raise_error_of_thread(self)
        known = modules_in(self.module)
        if isinstance(episodes, list):
            episodes = [x for x in episodes if getattr(x, "module_id", None) in (None, *known)]
        return self._of_those_that_learnt(super().update_from_episodes(episodes=episodes, **others))

    def update_from_batch(self, batch: Batch, **others: object) -> object:
        raise_error_of_thread(self)
        results = super().update_from_batch(batch=batch, **others)
        is_replayed = self.rlshim_algorithm in ("DQN", "SAC")
        return self._of_those_that_learnt(results) if is_replayed else results

    def _of_those_that_learnt(self, results: Any) -> object:
        """The algorithm expects fresh metrics for each policy that the learner reports on."""
        known = modules_in(self.module)
        if not isinstance(results, dict):
            return results
        trained = self.config.policies_to_train
        staying = trained if isinstance(trained, list) else known
        for name, reported in list(results.items()):
            has_learnt = isinstance(reported, dict) and TOTAL_LOSS in reported
            has_left = has_learnt and name not in staying and not name.startswith(ALL_POLICIES)
            if has_left or (PROFILE.reports_idle_modules and name in known and not has_learnt):
                del results[name]
        return results

    def add_module(self, **arguments: Any) -> object:
        if not (self.rlshim_algorithm == "APPO" and PROFILE.appo_cannot_add_modules):
            return super().add_module(**arguments)
        appo: Any = next(c for c in type(self).__mro__ if c.__module__.endswith(".appo_learner"))
        spec, module_id = super(appo, self).add_module(**arguments), arguments["module_id"]
        self.module[module_id].unwrapped().make_target_networks()
        self.curr_kl_coeffs_per_module[module_id]  # made on first use, and removal expects it
        return spec

    def load_state(self, path: str) -> None:
        """RLlib would build modules anew, from their catalog's name, which lacks the model spec."""
        saved = {folder.name for folder in Path(path).glob("module_state/*") if folder.is_dir()}
        if PROFILE.restore_rebuilds_modules and saved == modules_in(self.module).keys():
            self.module.load_state(Path(path, "module_state"))
            self._load_optimizers(Path(path, "optimizer_state"))
        else:
            super().load_state(path)


def _with_normalised_loss(config: RLlibConfig, updates: Updates) -> RLlibConfig:
    """Return a copy, since another thread may be saving the Learner's own."""
    twin = object.__new__(type(config))
    twin.__dict__.update(config.__dict__, vf_loss_coeff=updates.normalised(config.vf_loss_coeff))
    return twin


def _column(batch: Batch, name: str) -> Any:
    """On some releases, `get` fails on a column that the batch lacks."""
    return batch[name] if name in batch else None  # noqa: SIM401


def _rows_for_extra_loss(batch: Batch, extra: ExtraLoss) -> Rows:
    rewards, observations = batch["rewards"], (batch["obs"], batch["new_obs"])
    is_real = batch["loss_mask"].bool() if "loss_mask" in batch else torch.ones_like(rewards).bool()
    state = [batch["state_in"][name] for name in sorted(_column(batch, "state_in") or ())]
    if not state and extra.runner.initial_state():
        observations = tuple(last_of_windows(extra.runner, each) for each in observations)
    return Rows(*observations, batch["actions"], rewards, is_real, state, batch)

"""The first base of each torch Learner: true targets, and what some releases fail without.

RLlib follows each agent's rows with one more, which holds its last observation and has a
`loss_mask` of False. Sequences are padded with such rows too.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.postprocessing import episodes as extra_rows
from ray.rllib.utils.postprocessing.zero_padding import unpad_data_if_necessary

from rlshim._codecs.specs import kind_of
from rlshim._helpers import replaced
from rlshim._learning import targets
from rlshim._learning.memory import note_first_numbers
from rlshim._models.network import SHARE_OF_ENTROPY, reachable_entropy
from rlshim._releases.members import has, owner_named
from rlshim._releases.rllib_names import ALL_POLICIES, KL_LOSS, SAC_RATE_OF_OPTIMIZER, TOTAL_LOSS
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction, has_run, note_run
from rlshim._stacks.new.learner_thread import lock_updates, wait_outside_steps
from rlshim._stacks.new.runner import modules_in
from rlshim._storing import stored
from rlshim._types import Array, Batch, Learner, Module, RLlibConfig, RLlibEpisode

_POSITION = "rlshim_position"


@stored
class LearnerMixin(TorchLearner):
    rlshim_algorithm: str | None
    _vtrace: VTraceInputs | None = None  # of the update under way
    _divergences: dict[str, list[float]] | None = None  # likewise, by module
    rlshim_needed: set[Correction]

    def build(self) -> None:
        super().build()
        self.finish_build()

    def finish_build(self) -> None:
        """It is also called for a learner that got this mixin after its build."""
        self.rlshim_needed = set()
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
        overrides = self.config.algorithm_config_overrides_per_module.values()
        differ = any({"gamma", "lambda_"} & own.keys() for own in overrides)  # RLlib's has one pair
        if has("gae.GeneralAdvantageEstimation") and (PROFILE.gae_skips_bootstrap or differ):
            was_there = replace_gae_connector(self._learner_connector, self.config)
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
        if self.rlshim_algorithm in ("APPO", "IMPALA"):
            self._vtrace = VTraceInputs(batch.policy_batches, self.rlshim_algorithm)
        elif Correction.DIVERGENCE in self.rlshim_needed:
            note_run(self, Correction.DIVERGENCE)
            self._divergences = {}

    def compute_loss_for_module(self, **arguments: Any) -> object:
        if self.rlshim_algorithm == "SAC" and arguments["config"].target_entropy in (None, "auto"):
            self._aim_at_reachable_entropy(arguments["module_id"], arguments["batch"])
        changes = {}
        if self._vtrace:
            changes = self._vtrace.columns(self.module, **arguments)
            note_run(self, Correction.TARGETS)
        with replaced(arguments["batch"], **changes):
            loss = super().compute_loss_for_module(**arguments)
        if self._divergences is not None:
            self._report_mean_divergence(arguments["module_id"], self._divergences)
        return loss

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

    # Policies that are idle, or have left

    def postprocess_gradients_for_module(
        self, *, module_gradients_dict: dict[Any, Any], **others: Any
    ) -> Any:
        """A policy that no row of a batch belongs to has no gradients, and clipping none can fail."""
        if all(gradient is None for gradient in module_gradients_dict.values()):
            return module_gradients_dict
        return super().postprocess_gradients_for_module(
            module_gradients_dict=module_gradients_dict, **others
        )

    def update_from_episodes(self, episodes: Any, **others: object) -> object:
        """A replay buffer goes on giving the rows of a policy that has left.

        And the algorithm expects fresh metrics for each policy that the learner reports on.
        """
        known = modules_in(self.module)
        if isinstance(episodes, list):
            episodes = [x for x in episodes if getattr(x, "module_id", None) in (None, *known)]
        results = super().update_from_episodes(episodes=episodes, **others)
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


def _flat(column: Array) -> Array:
    return np.ravel(column.detach().cpu().numpy() if torch.is_tensor(column) else column)


def _gae_columns(
    rewards: Array, values: Any, terminateds: Array, is_real: Array, config: RLlibConfig
) -> dict[str, Array]:
    next_values = np.where(terminateds, 0, np.roll(values, -1))
    goes_on = is_real & np.roll(is_real, -1)
    found = targets.advantages(rewards, values, next_values, goes_on, config.gamma, config.lambda_)
    real = found[is_real] if is_real.any() else found
    standardized = (found - real.mean()) / max(real.std(), 1e-4)
    return {"advantages": standardized, "value_targets": found + values}


class TrueAdvantages(ConnectorV2):
    def __init__(self, config: RLlibConfig) -> None:
        super().__init__()
        self._config = config

    def __call__(self, *, rl_module: Module, batch: Batch, **_: Any) -> Any:
        note_run(self, Correction.TARGETS)
        for module_id, rows in batch.items():
            module = rl_module[module_id].unwrapped() if module_id in rl_module else None
            if hasattr(module, "compute_values"):
                with torch.no_grad():
                    values = module.compute_values(rows)  # type: ignore[union-attr]
                is_real = _flat(rows["loss_mask"].bool())
                columns = _flat(rows["rewards"]), _flat(values), _flat(rows["terminateds"]), is_real
                config = self._config.get_config_for_module(module_id)
                for name, column in _gae_columns(*columns, config).items():
                    rows[name] = torch.from_numpy(column).to(values.device).view_as(rows["rewards"])
        return batch


def replace_gae_connector(pipeline: Any, config: RLlibConfig) -> bool:
    """Return whether the pipeline had RLlib's own."""
    connectors = getattr(pipeline, "connectors", [])  # a learner may have no pipeline
    stock = owner_named("gae").GeneralAdvantageEstimation
    places = [i for i, connector in enumerate(connectors) if type(connector) is stock]
    for place in places:
        connectors[place] = TrueAdvantages(config)
    return bool(places)


def gae_of_episodes(learner: Learner, episodes: list[RLlibEpisode]) -> dict[str, Array]:
    """Return the start of a batch, for releases that take the extra rows out again before the loss."""
    pipeline, batch = learner._learner_connector, {}  # type: ignore[var-annotated]
    _tell_pieces_apart(episodes)
    pieces = list(pipeline.single_agent_episode_iterator(episodes, agents_that_stepped_only=False))
    lengths = list(map(len, pieces))
    truncateds = extra_rows.add_one_ts_to_episodes_and_truncate(pieces)
    rows = pipeline(rl_module=learner.module, data={}, episodes=episodes, shared_data={})
    if not torch.is_tensor(next(iter(rows.values()))["rewards"]):
        rows = MultiAgentBatch({name: SampleBatch(each) for name, each in rows.items()}, 0)
    with torch.no_grad():
        every_value = learner._compute_values(rows)
    extra_rows.remove_last_ts_from_episodes_and_restore_truncateds(pieces, truncateds)
    for module_id, values in every_value.items():
        own = [(p, n) for p, n in zip(pieces, lengths) if p.module_id in (None, module_id)]
        ends = np.cumsum([length + 1 for _, length in own])
        is_real, terminateds = np.ones(ends[-1], bool), np.zeros(ends[-1], bool)
        is_real[ends - 1], terminateds[ends - 2] = False, [piece.is_terminated for piece, _ in own]
        rewards = np.concatenate([np.append(piece.get_rewards(), 0) for piece, _ in own])
        values = unpad_data_if_necessary([n + 1 for _, n in own], values.detach().cpu().numpy())
        config = learner.config.get_config_for_module(module_id)
        columns = _gae_columns(rewards, values, terminateds, is_real, config)
        for (piece, length), end in zip(own, ends):
            for name, column in columns.items():
                items = column[end - 1 - length : end - 1]
                pipeline.add_n_batch_items(batch, name, items, length, piece)
    return batch


def _tell_pieces_apart(episodes: list[RLlibEpisode]) -> None:
    """The connectors gather rows by their episode's id, which would reorder two pieces of one."""
    for number, episode in enumerate(episodes):
        episode.id_ = f"{episode.id_}-{number}"
        for piece in getattr(episode, "agent_episodes", {}).values():
            piece.multi_agent_episode_id = episode.id_


class VTraceInputs:
    """It serves one update. Each row gets its position, so minibatches may be cut and shuffled at will."""

    def __init__(self, whole: dict[str, SampleBatch], algorithm: str) -> None:
        self._whole, self._has_lambda = whole, algorithm == "APPO"
        self._values: dict[str, torch.Tensor] = {}  # of the whole batch, by position
        for rows in whole.values():
            if _POSITION not in rows:  # APPO may learn from a batch again
                rewards = rows["rewards"]
                rows[_POSITION] = torch.arange(rewards.numel(), device=rewards.device).view_as(
                    rewards
                )

    def columns(
        self, modules: Module, *, module_id: str, config: RLlibConfig, batch: Batch, fwd_out: Batch
    ) -> dict[str, torch.Tensor]:
        module, positions = modules[module_id].unwrapped(), batch[_POSITION].flatten()
        with torch.no_grad():
            if "vf_preds" in fwd_out:
                values = fwd_out["vf_preds"].detach().flatten()
            else:
                values = module.compute_values(
                    batch, embeddings=fwd_out.get("embeddings")
                ).flatten()
            follows = positions.roll(-1) == positions + 1
            is_whole = (
                len(values) == self._whole[module_id][_POSITION].numel() and follows[:-1].all()
            )
            in_order = values if is_whole else self._all_values(module_id, module)
        next_values = in_order.roll(-1)[positions] * ~batch["terminateds"].flatten().bool()
        is_real = batch["loss_mask"].flatten().bool()
        goes_on = is_real & is_real.roll(-1) & follows
        shape = batch["rewards"].shape
        run = shape[1] if len(shape) > 1 else config.get_rollout_fragment_length()
        goes_on[run - 1 :: run] = False  # the loss reads the batch in runs of this length
        lambda_ = config.lambda_ if self._has_lambda else 1.0
        rewards, flags = targets.for_vtrace(
            batch["rewards"].flatten(), next_values, goes_on.float(), config.gamma, lambda_
        )
        if self._has_lambda and PROFILE.vtrace_discounts_by_lambda:
            flags = (~goes_on).float()
        rewards = torch.where(is_real, rewards, values)  # no error, where a loss ignores the mask
        return {"rewards": rewards.view(shape), "terminateds": flags.view(shape)}

    def _all_values(self, module_id: str, module: Module) -> torch.Tensor:
        if module_id not in self._values:
            rows = self._whole[module_id]
            order = rows[_POSITION].flatten().argsort()
            self._values[module_id] = module.compute_values(rows).flatten()[order]
        return self._values[module_id]

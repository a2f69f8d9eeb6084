"""Works out the value targets of PPO, MARWIL, APPO and IMPALA from a Learner's batch.

RLlib follows each agent's rows with one more, which holds its last observation and has a
`loss_mask` of False. Sequences are padded with such rows too.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.postprocessing import episodes as extra_rows
from ray.rllib.utils.postprocessing.zero_padding import unpad_data_if_necessary

from rlshim._learning import targets
from rlshim._learning.modes import evaluating, may_have_modes
from rlshim._learning.updates import Updates
from rlshim._releases.members import owner_named
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction, note_run
from rlshim._stacks.new.runner import modules_in
from rlshim._types import Array, Batch, Learner, Module, RLlibConfig, RLlibEpisode

_POSITION = "rlshim_position"


def _flat(column: Array) -> Array:
    return np.ravel(column.detach().cpu().numpy() if torch.is_tensor(column) else column)


def _gae_columns(
    rewards: Array,
    values: Any,
    terminateds: Array,
    is_real: Array,
    config: RLlibConfig,
    updates: Updates,
) -> dict[str, Array]:
    next_values = np.where(terminateds, 0, np.roll(values, -1))
    goes_on = is_real & np.roll(is_real, -1)
    found = targets.advantages(rewards, values, next_values, goes_on, config.gamma, config.lambda_)
    updates.note_targets((found + values)[is_real], values[is_real])
    real = found[is_real] if is_real.any() else found
    standardized = (found - real.mean()) / max(real.std(), 1e-4)
    return {"advantages": standardized, "value_targets": found + values}


def next_observations(rows: SampleBatch) -> torch.Tensor:
    """It takes the whole batch, in which each real row is followed by its next observation."""
    seen = rows["obs"]
    return seen.flatten(0, rows["rewards"].dim() - 1).roll(-1, 0).view_as(seen)


class TrueAdvantages(ConnectorV2):
    def __init__(self, config: RLlibConfig, updates_of: Callable[[str], Updates]) -> None:
        super().__init__()
        self._config, self._updates_of = config, updates_of

    def __call__(self, *, rl_module: Module, batch: Batch, **_: Any) -> Any:
        note_run(self, Correction.TARGETS)
        for module_id, rows in batch.items():
            module = rl_module[module_id].unwrapped() if module_id in rl_module else None
            if hasattr(module, "compute_values"):
                with torch.no_grad(), evaluating(module):
                    values = module.compute_values(rows)  # type: ignore[union-attr]
                is_real = _flat(rows["loss_mask"].bool())
                columns = _flat(rows["rewards"]), _flat(values), _flat(rows["terminateds"]), is_real
                config = self._config.get_config_for_module(module_id)
                found = _gae_columns(*columns, config, self._updates_of(module_id))
                for name, column in found.items():
                    rows[name] = torch.from_numpy(column).to(values.device).view_as(rows["rewards"])
        return batch


def replace_gae_connector(learner: Learner) -> bool:
    """Return whether its pipeline had RLlib's own."""
    connectors = getattr(learner._learner_connector, "connectors", [])  # it may have no pipeline
    stock = owner_named("gae").GeneralAdvantageEstimation
    places = [i for i, connector in enumerate(connectors) if type(connector) is stock]
    for place in places:
        connectors[place] = TrueAdvantages(learner.config, learner.rlshim_updates.of)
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
    with torch.no_grad(), evaluating(*modules_in(learner.module).values()):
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
        updates = learner.rlshim_updates.of(module_id)
        columns = _gae_columns(rewards, values, terminateds, is_real, config, updates)
        for (piece, length), end in zip(own, ends):
            for name, column in columns.items():
                items = column[end - 1 - length : end - 1]
                pipeline.add_n_batch_items(batch, name, items, length, piece)
            if length and learner.extra_loss_of(module_id):
                after = np.array([piece.get_observations(t + 1) for t in range(length)])
                pipeline.add_n_batch_items(batch, "new_obs", after, length, piece)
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
        self,
        modules: Module,
        updates: Updates,
        *,
        module_id: str,
        config: RLlibConfig,
        batch: Batch,
        fwd_out: Batch,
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
            serves = is_whole and not may_have_modes(module)
            in_order = values if serves else self._all_values(module_id, module, fwd_out)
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
        own, real = _flat(values), _flat(is_real)
        rows = _flat(batch["rewards"]), own, _flat(next_values), _flat(goes_on)
        returns = targets.advantages(*rows, config.gamma, lambda_) + own
        updates.note_targets(returns[real], own[real])
        if self._has_lambda and PROFILE.vtrace_discounts_by_lambda:
            flags = (~goes_on).float()
        rewards = torch.where(is_real, rewards, values)  # no error, where a loss ignores the mask
        return {"rewards": rewards.view(shape), "terminateds": flags.view(shape)}

    def _all_values(self, module_id: str, module: Module, fwd_out: Batch) -> torch.Tensor:
        if module_id not in self._values:
            rows = self._whole[module_id]
            order = rows[_POSITION].flatten().argsort()
            with evaluating(module):
                if "vf_preds" in fwd_out:  # such a module need have no other way to its values
                    values = module.forward_train(rows)["vf_preds"]
                else:
                    values = module.compute_values(rows)
            self._values[module_id] = values.flatten()[order]
        return self._values[module_id]

"""Finds the next values and the ends of trajectories in the batches of PPO, APPO and IMPALA.

RLlib follows each agent's rows with one more, which holds its last observation and has a
`loss_mask` of False. Sequences are padded with such rows too.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.postprocessing import episodes as extra_rows
from ray.rllib.utils.postprocessing.zero_padding import unpad_data_if_necessary

from rlshim.learning import targets
from rlshim.settings.context import PROFILE

_POSITION = "rlshim_position"


def _flat(column: Any) -> Any:
    return np.ravel(column.detach().cpu().numpy() if torch.is_tensor(column) else column)


def _gae_columns(
    rewards: Any, values: Any, terminateds: Any, is_real: Any, config: Any
) -> dict[str, Any]:
    next_values = np.where(terminateds, 0, np.roll(values, -1))
    goes_on = is_real & np.roll(is_real, -1)
    found = targets.advantages(rewards, values, next_values, goes_on, config.gamma, config.lambda_)
    real = found[is_real] if is_real.any() else found
    standardized = (found - real.mean()) / max(real.std(), 1e-4)
    return {"advantages": standardized, "value_targets": found + values}


class TrueAdvantages(ConnectorV2):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self._config = config

    def __call__(self, *, rl_module: Any, batch: Any, **_: Any) -> Any:
        for module_id, rows in batch.items():
            module = rl_module[module_id].unwrapped() if module_id in rl_module else None
            if hasattr(module, "compute_values"):
                with torch.no_grad():
                    values = module.compute_values(rows)  # type: ignore[union-attr]
                columns = rows["rewards"], values, rows["terminateds"], rows["loss_mask"].bool()
                for name, column in _gae_columns(*map(_flat, columns), self._config).items():
                    rows[name] = torch.from_numpy(column).to(values.device).view_as(rows["rewards"])
        return batch


def replace_gae_connector(pipeline: Any, config: Any) -> None:
    for i, connector in enumerate(getattr(pipeline, "connectors", ())):
        if type(connector).__name__ == "GeneralAdvantageEstimation":
            pipeline.connectors[i] = TrueAdvantages(config)


def gae_of_episodes(learner: Any, episodes: list[Any]) -> dict[str, Any]:
    """The start of a batch, for releases that take the extra rows out again before the loss."""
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
        values = unpad_data_if_necessary([n + 1 for _, n in own], values.cpu().numpy())
        columns = _gae_columns(rewards, values, terminateds, is_real, learner.config)
        for (piece, length), end in zip(own, ends):
            for name, column in columns.items():
                items = column[end - 1 - length : end - 1]
                pipeline.add_n_batch_items(batch, name, items, length, piece)
    return batch


def _tell_pieces_apart(episodes: list[Any]) -> None:
    """The connectors gather rows by their episode's id, which would reorder two pieces of one."""
    for number, episode in enumerate(episodes):
        episode.id_ = f"{episode.id_}-{number}"
        for piece in getattr(episode, "agent_episodes", {}).values():
            piece.multi_agent_episode_id = episode.id_


class VTraceInputs:
    """For one update. Each row gets its position, so minibatches may be cut and shuffled at will."""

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
        self, modules: Any, *, module_id: str, config: Any, batch: Any, fwd_out: Any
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

    def _all_values(self, module_id: str, module: Any) -> torch.Tensor:
        if module_id not in self._values:
            rows = self._whole[module_id]
            order = rows[_POSITION].flatten().argsort()
            self._values[module_id] = module.compute_values(rows).flatten()[order]
        return self._values[module_id]

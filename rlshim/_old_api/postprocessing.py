"""Serves `on_postprocess_trajectory` by `on_trajectory`, where RLlib has no postprocessing."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import tree
from ray.rllib.policy.sample_batch import SampleBatch

from rlshim._helpers import Parameters
from rlshim._metrics.trajectory import Trajectory
from rlshim._storing import stored
from rlshim.errors import UnsupportedError

_ROUTE = 'Choose api_stack("old"), whose env runners make the whole batch'


@stored
class Postprocessing:
    """The first base of a subclass of the user's callbacks."""

    users_postprocessing: Any

    def on_trajectory(
        self, *, trajectory: Trajectory, others: list[Trajectory], **keywords: Any
    ) -> None:
        if hasattr(super(), "on_trajectory"):  # the user may have both hooks
            own = super().on_trajectory  # type: ignore[misc]
            own(
                **Parameters(own).accepted({**keywords, "trajectory": trajectory, "others": others})
            )
        batches = {each.agent_id: (each, _batch(each)) for each in (*others, trajectory)}
        rows, policies = batches[trajectory.agent_id][1], keywords["policies"]
        keywords.update(agent_id=trajectory.agent_id, policy_id=trajectory.policy_id)
        keywords["postprocessed_batch"] = rows
        keywords["original_batches"] = {
            agent: (each.policy_id, policies[each.policy_id], batch)
            for agent, (each, batch) in batches.items()
        }
        self.users_postprocessing(**Parameters(self.users_postprocessing).accepted(keywords))
        for each, batch in batches.values():
            lost = _changed(batch, _batch(each)) - ({"rewards"} if each is trajectory else set())
            if lost:
                raise UnsupportedError(
                    f"on_postprocess_trajectory has written {sorted(lost)}, and on this API stack "
                    f"only the rewards of `postprocessed_batch` reach the learner. {_ROUTE}."
                )
        trajectory.rewards = rows["rewards"]


class _Batch(SampleBatch):
    def __missing__(self, name: str) -> Any:
        raise _NoColumn(f"On this API stack, a sampled batch has no column {name!r}. {_ROUTE}.")


class _NoColumn(UnsupportedError, KeyError):
    pass


def _batch(trajectory: Trajectory) -> SampleBatch:
    raw, rows = trajectory._raw, len(trajectory)
    is_last = np.arange(rows, 0, -1) == 1
    columns = {"obs": raw.obs, "new_obs": raw.next_obs, "actions": raw.actions}
    return _Batch(
        **tree.map_structure(np.array, columns),
        rewards=np.array(trajectory.rewards),
        terminateds=is_last & raw.terminated,
        truncateds=is_last & raw.truncated,
        infos=np.array(raw.infos),
        eps_id=np.full(rows, zlib.crc32(raw.episode_id.encode())),
    )


def _changed(now: SampleBatch, before: SampleBatch) -> set[str]:
    def is_same(name: str) -> bool:
        if name == "infos":
            return all(x is y for x, y in zip(now[name], before[name]))
        return all(map(np.array_equal, tree.flatten(now[name]), tree.flatten(before[name])))

    return {name for name in now if name not in before or not is_same(name)}

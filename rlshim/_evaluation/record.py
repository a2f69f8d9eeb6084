"""`record`: a scripted policy's episodes as a dataset, with no algorithm."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable, Mapping

from ray.rllib.env.env_context import EnvContext

from rlshim._env.creators import create, creator_for
from rlshim._env.lives import env_id
from rlshim._evaluation.playing import Game, RawValues, episode_count
from rlshim._helpers import Parameters
from rlshim._policies.mapping import PolicyMapping
from rlshim._recording.settings import absolute
from rlshim._types import AnyEnv, ByAgent

POLICY_ID = "scripted"


def record(
    env: AnyEnv,
    policy: Callable[..., Any],
    output: str | os.PathLike[str],
    episodes: int = 10,
    env_config: Mapping[str, Any] | None = None,
    seed: int | None = None,
    *,
    horizon: int | None = None,
    max_sizes: Any = None,
    action_mask_key: str | None = "action_mask",
) -> None:
    """Play episodes with a function from an observation to an action, and record them."""
    parameters = Parameters(policy)
    rules = RawValues(
        mapping=PolicyMapping(None, [POLICY_ID]),
        max_steps=horizon,
        pads=True,
        max_sizes=max_sizes,
        output=absolute(output),
        recorded_mask_key=action_mask_key,
    )

    def decide(asked: ByAgent, infos: ByAgent, earned: ByAgent) -> ByAgent:
        context = {a: {"agent_id": env_id(a), "info": infos[a]} for a in asked}
        return {a: policy(seen, **parameters.accepted(context[a])) for a, seen in asked.items()}

    made = create(creator_for(env), EnvContext(dict(env_config or {}), 0, num_workers=0))
    with contextlib.closing(Game(made, rules, None, decide)) as game:
        game.play(episode_count(episodes), seed)

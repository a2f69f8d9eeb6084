"""Calls an old config's `observation_fn` with the keywords that RLlib gave it."""

from __future__ import annotations

from typing import Any, Callable

from rlshim._helpers import Parameters
from rlshim._old_api.refusals import Refused
from rlshim._old_api.workers import worker_of
from rlshim._stacks.handle import RunnerHandle
from rlshim._storing import stored
from rlshim._types import ByAgent


@stored
class ObservationFunction:
    def __init__(self, function: Callable[..., ByAgent]) -> None:
        self.function = function

    def __call__(self, observations: ByAgent, handle: RunnerHandle | None) -> ByAgent:
        """Some releases reset an env before its runner is whole. Then there is no worker to give."""
        keywords: dict[str, Any] = dict.fromkeys(("worker", "base_env", "policies"))
        parameters = Parameters(self.function)
        if handle and handle.runner is not None and keywords.keys() & set(parameters.names):
            worker = worker_of(handle.stack, handle.runner)
            keywords.update(worker=worker, base_env=worker.async_env)
            keywords["policies"] = worker.policy_map if "policies" in parameters.names else None
        keywords["episode"] = Refused("episode", "any member, inside observation_fn")
        return self.function(observations, **parameters.accepted(keywords))

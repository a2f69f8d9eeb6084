"""The RLlib sampler that holds an env.

RLlib tells an env neither which API stack samples it nor, on many releases, the seed. Both can be
read from the sampler, which is on the call stack whenever it builds or resets the env.
"""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

from rlshim.envs.declarations import AgentID

_OLD_SAMPLERS = ("ray.rllib.evaluation.rollout_worker", "ray.rllib.env.remote_base_env")
_NEW_SAMPLERS = ("ray.rllib.env.multi_agent_env_runner", "ray.rllib.env.single_agent_env_runner")
_SEEDS_PER_WORKER = 1000  # RLlib's own spacing
_seeds_given: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


class Host:
    def __init__(self, stack: str, sampler: Any = None) -> None:
        self.stack = stack
        self._sampler = None if sampler is None else weakref.ref(sampler)

    def __reduce__(self) -> tuple[Any, ...]:
        return Host, (self.stack,)

    def setting(self, name: str) -> Any:
        sampler = self._sampler and self._sampler()
        if self.stack == "old":
            return getattr(sampler, "policy_config", {}).get(name)
        return getattr(getattr(sampler, "config", None), name, None)

    def next_seed(self) -> int | None:
        """The config's seed, made distinct for each worker and each of its envs."""
        seed, sampler = self.setting("seed"), self._sampler and self._sampler()
        if seed is None:
            return None
        position = _seeds_given[sampler] = _seeds_given.get(sampler, -1) + 1
        worker = getattr(sampler, "worker_index", None) or 0
        return int(seed + worker * _SEEDS_PER_WORKER + position)

    def admit(self, agent: AgentID, like: AgentID) -> None:
        """Let the new stack's connectors serve an undeclared agent as they serve a known one.

        They copy the per-agent spaces into tables when they are built, and offer no way to add one.
        """
        sampler = self._sampler and self._sampler()
        for pipeline in ("_env_to_module", "_module_to_env"):
            for connector in getattr(getattr(sampler, pipeline, None), "connectors", ()):
                for name, table in vars(connector).items():
                    if name.endswith("struct") and isinstance(table, dict) and like in table:
                        table[agent] = table[like]

    def get_past_empty_fragment(self) -> None:
        """If the old stack has just filled a fragment with no transition, its next step would crash.

        It is safe from then on if it measures fragments in agent steps, so it is switched to that.
        """
        sampler = self._sampler and self._sampler()
        runner = getattr(getattr(sampler, "sampler", None), "_env_runner_obj", None)
        if runner is not None and runner._multiple_episodes_in_batch:
            builders = filter(None, runner._batch_builders.values())
            if any(builder.env_steps >= runner._rollout_fragment_length for builder in builders):
                runner._count_steps_by = "agent_steps"


def find_host() -> Host | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module in _OLD_SAMPLERS + _NEW_SAMPLERS:
            sampler = frame.f_locals.get("self")
            if sampler is not None:
                return Host("old" if module in _OLD_SAMPLERS else "new", sampler)
        frame = frame.f_back
    return None

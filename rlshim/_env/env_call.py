"""Calls a method of an env that RLlib's actor holds. Up to Ray 2.8, only `step` leads into that."""

from __future__ import annotations

import dataclasses
from typing import Any

from rlshim._env.env_apis import FIVE_VALUES
from rlshim._types import AnyEnv, Settings


@dataclasses.dataclass
class EnvCall:
    """It goes to the adapter in an action's place, and comes back in an observation's."""

    name: str
    args: tuple[object, ...]
    kwargs: Settings
    answer: object = None

    def __getitem__(self, agent: object) -> EnvCall:
        """The actor of a single-agent env takes its action out of a dict."""
        return self

    def run_on(self, env: AnyEnv) -> object:
        return getattr(env, self.name)(*self.args, **self.kwargs)

    def answered_by(self, env: AnyEnv) -> tuple[Any, ...]:
        answer = self.run_on(env)
        flags = (False, False) if FIVE_VALUES else (False,)
        return (EnvCall(self.name, (), {}, answer), 0.0, *flags, {})


def answer_in(step: tuple[Any, ...]) -> object:
    """The actor of a single-agent env has put the observation into a dict."""
    call = step[0] if isinstance(step[0], EnvCall) else next(iter(step[0].values()))
    return call.answer

"""TensorFlow's policies, whose losses rlshim does not change: what holds there, and what is refused."""

from __future__ import annotations

from typing import Iterator

from rlshim._settings.context import BuildContext
from rlshim._types import Settings
from rlshim.errors import UnsupportedError


def required_settings(
    settings: Settings, context: BuildContext
) -> Iterator[tuple[str, object, str]]:
    algorithm = context.algorithm
    wrong = {
        "its value targets would run on into other episodes": algorithm in ("APPO", "IMPALA"),
        "a truncation would count as a termination": algorithm == "MARWIL"
        or (
            algorithm == "PPO"
            and not settings.get("use_gae", True)
            and settings.get("use_critic", True)
        ),
        "with n_step, sums that are cut short would be discounted as whole ones": (
            algorithm in ("DQN", "SAC") and settings.get("n_step") not in (None, 1)
        ),
        "it would ignore `optimizer`": algorithm in ("PPO", "DQN", "SAC")
        and settings.get("optimizer"),
    }
    fault = next((text for text, applies in wrong.items() if applies), None)
    if fault:
        raise UnsupportedError(
            f'{context} is refused with TensorFlow: {fault}. Choose framework("torch"), or keep '
            "RLlib's own config and change the env's import alone."
        )
    if algorithm == "PPO" and "simple_optimizer" not in settings:
        yield "simple_optimizer", True, "the other drops the rows after the last whole minibatch"

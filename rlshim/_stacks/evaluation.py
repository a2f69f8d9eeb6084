"""Holds remote evaluation to its duration.

RLlib asks its env runners again before their answers are in. It then plays more episodes than were
wanted, and counts some of them in the next evaluation, although older weights have played them.
"""

from __future__ import annotations

import functools
from typing import Any

from rlshim._hooks import Order, hook, hooked
from rlshim._releases.members import has
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.runners import runner_group
from rlshim._types import Algorithm


def wait_for_each_round(algo: Algorithm) -> None:
    group, config = runner_group(algo, evaluation=True), algo.config
    is_users = config.get(native_key(PROFILE, "custom_evaluation_function"))
    if group is None or is_users or config["evaluation_duration"] == "auto":
        return
    if has("EnvRunnerGroup.fetch_ready_async_reqs"):
        fetch = functools.partial(_fetch_all, config.get("evaluation_sample_timeout_s"))
        hook(group, "fetch_ready_async_reqs", fetch, Order.CORRECTION)
    if has("EnvRunnerGroup.foreach_env_runner_async_fetch_ready"):
        hook(group, "foreach_env_runner_async_fetch_ready", _ask_and_fetch, Order.CORRECTION)
    if PROFILE.evaluates_only_async and config["evaluation_duration_unit"] == "episodes":
        hook(algo, "_evaluate_async_with_env_runner", _ask_only_enough, Order.CORRECTION)


def _fetch_all(timeout: float | None, group: Any, fetch: Any, /, **options: object) -> object:
    return fetch(**{**options, "timeout_seconds": timeout})


def _ask_and_fetch(group: Any, ask: Any, /, *args: object, **options: object) -> list[object]:
    earlier = ask(*args, **options)
    answers = group.fetch_ready_async_reqs(tags=options.get("tag"))
    if not options.get("return_actor_ids"):
        answers = [answer for _, answer in answers]
    return [*earlier, *answers]


def _ask_only_enough(algo: Algorithm, evaluate: Any) -> object:
    """RLlib would ask every env runner for an episode, also in the last round."""
    left = algo.config["evaluation_duration"]

    def episodes_left(done: int) -> int:
        nonlocal left
        left = algo.config["evaluation_duration"] - done
        return left

    def ask_some(group: Any, ask: Any, /, *args: object, **options: object) -> object:
        return ask(*args, **{"remote_worker_ids": group.healthy_worker_ids()[:left], **options})

    group = runner_group(algo, evaluation=True)
    with hooked(group, "foreach_worker_async", ask_some, Order.CORRECTION):
        return evaluate(episodes_left)

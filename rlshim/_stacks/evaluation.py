"""Holds remote evaluation to its duration.

RLlib asks its env runners again before their answers are in. It then plays more episodes than were
wanted, and counts some of them in the next evaluation, although older weights have played them.
"""

from __future__ import annotations

import functools
from typing import Any

from rlshim._helpers import replaced, wrap_method
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.runners import runner_group
from rlshim._types import Algorithm


def wait_for_each_round(algo: Algorithm) -> None:
    group, config = runner_group(algo, evaluation=True), algo.config
    is_users = config.get(native_key(PROFILE, "custom_evaluation_function"))
    if group is not None and not is_users and config["evaluation_duration"] != "auto":
        fetch = functools.partial(_fetch_all, config.get("evaluation_sample_timeout_s"))
        wrap_method(group, "fetch_ready_async_reqs", fetch)
        wrap_method(group, "foreach_env_runner_async_fetch_ready", _ask_and_fetch)
        if PROFILE.evaluates_only_async and config["evaluation_duration_unit"] == "episodes":
            wrap_method(algo, "_evaluate_async_with_env_runner", _ask_only_enough)


def _fetch_all(timeout: float | None, own: Any, **options: object) -> object:
    return own(**{**options, "timeout_seconds": timeout})


def _ask_and_fetch(own: Any, *args: object, **options: object) -> list[object]:
    earlier = own(*args, **options)
    answers = own.__self__.fetch_ready_async_reqs(tags=options.get("tag"))
    return [*earlier, *(x if options.get("return_actor_ids") else x[1] for x in answers)]


def _ask_only_enough(own: Any) -> object:
    """RLlib would ask every env runner for an episode, also in the last round."""
    algo = own.__self__
    group = runner_group(algo, evaluation=True)
    ask = group.foreach_worker_async

    def episodes_left(done: int) -> int:
        left = algo.config["evaluation_duration"] - done
        asked = group.healthy_worker_ids()[:left]
        group.foreach_worker_async = functools.partial(ask, remote_worker_ids=asked)
        return left

    with replaced(group.__dict__, foreach_worker_async=ask):
        return own(episodes_left)

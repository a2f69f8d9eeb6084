"""Holds remote evaluation to its duration.

RLlib asks its env runners again before their answers are in. It then plays more episodes than were
wanted, and counts some of them in the next evaluation, although older weights have played them.
"""

from __future__ import annotations

import functools
from typing import Any

from rlshim._helpers import wrap_method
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


def _fetch_all(timeout: float | None, own: Any, **options: object) -> object:
    return own(**{**options, "timeout_seconds": timeout})


def _ask_and_fetch(own: Any, *args: object, **options: object) -> list[object]:
    earlier = own(*args, **options)
    answers = own.__self__.fetch_ready_async_reqs(tags=options.get("tag"))
    return [*earlier, *(x if options.get("return_actor_ids") else x[1] for x in answers)]

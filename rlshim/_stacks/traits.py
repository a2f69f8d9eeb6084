"""Says by name in what the stacks differ, for code that must not load them or ask which it has."""

from __future__ import annotations

from typing import NamedTuple

from rlshim._releases.rllib_names import SILENT_HOOKS


class Traits(NamedTuple):
    silent_hooks: tuple[str, ...]  # RLlib's callbacks have these, and they never fire
    has_policy_objects: bool  # `get_policy` and `compute_single_action` are RLlib's own
    takes_policy_classes: bool
    runs_model_v2: bool  # as a `custom_model`, with no `Network` around it
    runners_are_workers: bool  # they have the methods of a RolloutWorker, and give its episodes
    reports_old_keys: bool  # such as `episode_reward_mean`, with their old meaning
    shares_default_policy: bool  # several agents may play a policy of RLlib's default name
    counts_evaluated_steps: bool  # a `custom_evaluation_function` is to return them too
    reads_json: bool  # as the default of RLlib's own reader


TRAITS = {
    "old": Traits(
        SILENT_HOOKS["old"],
        has_policy_objects=True,
        takes_policy_classes=True,
        runs_model_v2=True,
        runners_are_workers=True,
        reports_old_keys=True,
        shares_default_policy=True,
        counts_evaluated_steps=False,
        reads_json=True,
    ),
    "new": Traits(
        SILENT_HOOKS["new"],
        has_policy_objects=False,
        takes_policy_classes=False,
        runs_model_v2=False,
        runners_are_workers=False,
        reports_old_keys=False,
        shares_default_policy=False,
        counts_evaluated_steps=True,
        reads_json=False,
    ),
}

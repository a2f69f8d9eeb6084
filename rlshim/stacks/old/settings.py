"""Learners, sampling and schedules, as the old stack's config has them."""

from __future__ import annotations

from typing import Any, Callable, Iterator

from rlshim.errors import UnsupportedError
from rlshim.releases.settings import NEW_STACK_ONLY, STACK_FLAGS
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.stacks.interface import Stack

_VTRACE_CAUTION = (
    "V-trace on the old API stack reads a policy's rows in runs of one fragment. If agents share a "
    "policy or skip steps, a run can pass from one agent to another, and its targets are then "
    "wrong. Use PPO, one policy for each agent, or the new API stack of a recent Ray"
)


class OldSettings(Stack):
    foreign_settings = NEW_STACK_ONLY
    left_to_view = ("render_env",) if PROFILE.five_value_step else ()  # its viewer went with gym

    def switch_on(self, config: Any, context: BuildContext) -> None:
        if PROFILE.api_stack_method:
            config.api_stack(**dict.fromkeys(STACK_FLAGS, False))
        elif PROFILE.hybrid_by_default:
            config.rl_module(_enable_rl_module_api=False).training(_enable_learner_api=False)

    def needed_settings(
        self,
        settings: dict[str, Any],
        context: BuildContext,
        all_start: Callable[[], bool],
        recurrent: bool,
    ) -> Iterator[tuple[str, Any, str]]:
        is_ppo = context.algorithm == "PPO" and settings["framework"] == "torch"
        if is_ppo and recurrent and context.multi_agent and "simple_optimizer" not in settings:
            yield "simple_optimizer", False, "the simple one drops a policy's last, short minibatch"

    def cautions(self, settings: dict[str, Any], context: BuildContext) -> list[str]:
        uses_vtrace = context.has("vtrace") and settings.get("vtrace", True)
        return [_VTRACE_CAUTION] if uses_vtrace and context.multi_agent else []

    def set_learners(self, draft: Draft, learners: int, gpus: float, gpus_each: float) -> None:
        if learners > 1:
            raise draft.context.other_stack_only("num_learners", learners)
        draft.todo["num_gpus"] = gpus or gpus_each

    def set_sampling(self, draft: Draft) -> None:
        algorithm = draft.context.algorithm
        if "simple_optimizer" in draft.todo:  # its default looks like a retired key's
            draft.keys["simple_optimizer"] = draft.todo.pop("simple_optimizer")
        if algorithm in ("APPO", "IMPALA"):
            fragment = draft.get("rollout_fragment_length")
            if PROFILE.fragments_trial_batch and fragment < 32 and 32 % fragment:
                raise UnsupportedError(
                    f"{algorithm} on Ray {PROFILE.version} cannot be built with "
                    f"rollout_fragment_length={fragment}. Use 2, 4, 8, 16, or 32 and more."
                )
            if not draft.get("num_env_runners"):  # or some releases sample nothing, in silence
                draft.todo["create_env_on_local_worker"] = True

    def set_schedule(self, draft: Draft, name: str, schedule: list[list[float]]) -> None:
        draft.todo.update({name: schedule[0][1], f"{name}_schedule": schedule})

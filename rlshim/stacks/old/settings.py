"""Learners, sampling and schedules, as the old stack's config has them."""

from __future__ import annotations

from typing import Any, Callable, Iterator

from rlshim.releases.rllib import algorithm_class
from rlshim.releases.settings import DEFAULT_POLICY, NEW_STACK_ONLY, STACK_FLAGS
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.stacks.interface import Stack
from rlshim.stacks.mixing import algorithm_of, with_mixin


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

    def add_mixins(self, native: Any, context: BuildContext) -> None:
        from ray.rllib.policy.policy import PolicySpec

        from rlshim.stacks.old.policy_mixin import PolicyMixin

        entries = vars(native) if PROFILE.config_objects else native["multiagent"]
        default = algorithm_class(context.algorithm).get_default_policy_class
        stock = default(native) if PROFILE.config_objects else default(None, native)
        given = entries["policies"] if context.multi_agent else {DEFAULT_POLICY: PolicySpec()}
        entries["policies"] = {}
        for name, spec in given.items():
            cls = spec.policy_class or stock
            entries["policies"][name] = PolicySpec(
                with_mixin(PolicyMixin, cls) if algorithm_of(cls) else cls,
                spec.observation_space,
                spec.action_space,
                spec.config or {},
            )

    def set_learners(self, draft: Draft, learners: int, gpus: float, gpus_each: float) -> None:
        if learners > 1:
            raise draft.context.other_stack_only("num_learners", learners)
        draft.todo["num_gpus"] = gpus or gpus_each

    def set_sampling(self, draft: Draft) -> None:
        algorithm = draft.context.algorithm
        if "simple_optimizer" in draft.todo:  # its default looks like a retired key's
            draft.keys["simple_optimizer"] = draft.todo.pop("simple_optimizer")
        if algorithm in ("APPO", "IMPALA"):
            if not draft.get("num_env_runners"):  # or some releases sample nothing, in silence
                draft.todo["create_env_on_local_worker"] = True
            if draft.context.has("vtrace_drop_last_ts") and draft.given["framework"] == "torch":
                draft.todo["vtrace_drop_last_ts"] = False
        if PROFILE.replays_in_execution_plan and draft.context.algorithm in ("DQN", "SAC"):
            draft.todo.pop("training_intensity", None)  # with no remote runner, it divides by zero

    def set_schedule(self, draft: Draft, name: str, schedule: list[list[float]]) -> None:
        draft.todo.update({name: schedule[0][1], f"{name}_schedule": schedule})

"""Learners, sampling and schedules, as the new stack's config has them."""

from __future__ import annotations

import importlib
from typing import Any, Callable, Iterator

from rlshim.errors import UnsupportedError
from rlshim.releases.profile import Profile
from rlshim.releases.settings import OLD_STACK_ONLY, STACK_FLAGS, is_stock_buffer
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.stacks.interface import Stack
from rlshim.stacks.mixing import with_mixin
from rlshim.stacks.new.connectors import ConnectorFactory


class NewSettings(Stack):
    foreign_settings = OLD_STACK_ONLY
    left_to_view = ("clip_rewards", "render_env")

    def switch_on(self, config: Any, context: BuildContext) -> None:
        if PROFILE.api_stack_method:
            config.api_stack(**dict.fromkeys(STACK_FLAGS, True))
            return
        kind = "multi" if context.multi_agent else "single"
        runners = importlib.import_module(f"ray.rllib.env.{kind}_agent_env_runner")
        config.experimental(_enable_new_api_stack=True)
        config.env_runner_cls = getattr(runners, f"{kind.title()}AgentEnvRunner")

    def needed_settings(
        self,
        settings: dict[str, Any],
        context: BuildContext,
        all_start: Callable[[], bool],
        recurrent: bool,
    ) -> Iterator[tuple[str, Any, str]]:
        if recurrent and context.algorithm in ("APPO", "IMPALA") and not PROFILE.recurrent_vtrace:
            raise UnsupportedError(
                f"{context} does not learn with a recurrent policy. Choose "
                f'api_stack("old") or PPO, or use Ray {Profile.recurrent_vtrace}.'
            )
        if context.multi_agent and "batch_mode" not in settings:
            why = _why_whole_episodes(settings, context, all_start, recurrent)
            if why:
                yield "batch_mode", "complete_episodes", why
        evaluates_locally = settings.get("evaluation_interval") and not settings.get(
            "evaluation_num_env_runners"
        )
        if evaluates_locally and PROFILE.evaluates_only_remotely:
            yield "evaluation_num_env_runners", 1, "this release cannot evaluate locally"

    def add_mixins(self, native: Any, context: BuildContext) -> None:
        from rlshim.stacks.new.learner_mixin import LearnerMixin

        native._learner_class = with_mixin(LearnerMixin, native.learner_class)

    def set_learners(self, draft: Draft, learners: int, gpus: float, gpus_each: float) -> None:
        if gpus > 1 and not gpus_each and not learners:
            learners = int(gpus)  # a learner drives one GPU
        each = gpus_each or gpus / max(learners, 1)
        is_async = draft.context.algorithm in ("APPO", "IMPALA")
        if is_async and PROFILE.needs_remote_cpu_learner and not each:
            learners = max(learners, 1)
        each = int(each) if each == int(each) else each
        draft.todo.update(num_learners=learners, num_gpus_per_learner=each, num_gpus=0)

    def set_sampling(self, draft: Draft) -> None:
        if (
            draft.get("minibatch_size") is None
            and draft.context.default("minibatch_size") == "auto"
        ):
            del draft.todo["minibatch_size"]  # later releases call that default None
        todo, context = draft.todo, draft.context
        if todo.get("train_batch_size") is not None:
            learners = max(todo["num_learners"], 1)
            todo["train_batch_size_per_learner"] = todo["train_batch_size"] // learners
        todo.pop("simple_optimizer", None)  # a Learner has one way to step, whatever this says
        records = todo.get("output") and not context.is_dead("output")  # by a runner of RLlib's
        if context.algorithm == "PPO" and not (PROFILE.samples_repeatedly or records):
            from rlshim.stacks.new import full_batch_runners as runners

            multi, single = runners.FullBatchMultiAgentRunner, runners.FullBatchSingleAgentRunner
            todo.setdefault("env_runner_cls", multi if context.multi_agent else single)
        if todo.get("evaluation_interval") and PROFILE.evaluates_only_async:
            draft.keys["enable_async_evaluation"] = True
        _set_connectors(draft)

    def set_schedule(self, draft: Draft, name: str, schedule: list[list[float]]) -> None:
        draft.todo[name] = schedule


def _why_whole_episodes(
    settings: dict[str, Any], context: BuildContext, all_start: Callable[[], bool], recurrent: bool
) -> str | None:
    if not PROFILE.cut_keeps_idle_agents:
        return "this release loses the data of idle agents when it cuts an episode"
    if recurrent:
        return "a recurrent policy fails on a cut episode in which an agent is idle"
    if not is_stock_buffer((settings.get("replay_buffer_config") or {}).get("type")):
        if not all_start():
            return "RLlib's buffers fail on cut episodes in which agents join late or take turns"
    return None


def _set_connectors(draft: Draft) -> None:
    """The new stack does not read `observation_filter`."""
    todo, multi_agent = draft.todo, draft.context.multi_agent
    kind = todo.pop("observation_filter", "NoFilter")
    if kind not in ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter"):
        raise draft.context.other_stack_only("observation_filter", kind)
    for name, filters in (
        ("env_to_module_connector", kind != "NoFilter"),
        ("module_to_env_connector", False),
    ):
        if filters or callable(todo.get(name)):
            todo[name] = ConnectorFactory(multi_agent, todo.get(name), filters)

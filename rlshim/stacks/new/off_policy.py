"""Replay buffers, exploration and SAC's learning rates on the new stack."""

from __future__ import annotations

from typing import Any

from rlshim.releases import settings as table
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.stacks.interface import Stack
from rlshim.stacks.records import BufferRequest


class NewOffPolicy(Stack):
    def stock_buffer(self, draft: Draft, request: BufferRequest) -> dict[str, Any]:
        weights = dict(request.priorities or {})
        floor = weights.pop("prioritized_replay_eps", None)
        if floor not in (None, table.BUFFER_PRIORITIES["prioritized_replay_eps"]):
            raise draft.context.other_stack_only("prioritized_replay_eps", floor)
        kind = "MultiAgent" * draft.context.multi_agent + "Prioritized" * bool(weights)
        stock = {"type": f"{kind}EpisodeReplayBuffer", "capacity": request.capacity}
        return {**stock, **weights, **request.options}

    def implied_values(self, settings: dict[str, Any], context: BuildContext) -> dict[str, Any]:
        if context.algorithm == "SAC" and not PROFILE.sac_rate_settings:
            return dict.fromkeys(table.SAC_RATES, context.default("lr"))
        if context.algorithm != "DQN":
            return {}
        implied = {"hiddens": (settings.get("model_config") or {}).get("head_fcnet_hiddens") or []}
        if settings.get("exploration_config"):
            greedy = {**table.EPSILON_GREEDY, **settings["exploration_config"]}
            end = greedy["epsilon_timesteps"], greedy["final_epsilon"]
            implied["epsilon"] = [(0, greedy["initial_epsilon"]), end]
        return implied

    def makes_buffer_class(self, kind: str | type) -> bool:
        return isinstance(kind, type)

    def set_exploration(self, draft: Draft) -> None:
        if draft.todo.get("epsilon") == 0.1:  # IMPALA's default, for an optimizer that it lacks
            del draft.todo["epsilon"]

    def set_epsilon_greedy(self, draft: Draft, epsilon: Any, options: dict[str, Any]) -> None:
        if set(options) - {"type", *table.EPSILON_GREEDY}:
            remedy = "Give the schedule as `epsilon`"
            raise draft.context.ignores("exploration_config", options, remedy)
        if options:
            greedy = {**table.EPSILON_GREEDY, **options}
            end = greedy["epsilon_timesteps"], greedy["final_epsilon"]
            draft.keys["epsilon"] = [(0, greedy["initial_epsilon"]), end]
        elif epsilon is not None:
            draft.keys["epsilon"] = epsilon

    def set_sac_rates(self, draft: Draft, rates: dict[str, Any]) -> None:
        if PROFILE.sac_rate_settings:
            draft.keys.update(rates, lr=None)
        elif rates:
            if len(rates) < len(table.SAC_RATES) or len(set(map(repr, rates.values()))) > 1:
                raise draft.context.ignores("separate rates", rates, "It has one rate; set `lr`")
            draft.keys["lr"] = rates["actor_lr"]

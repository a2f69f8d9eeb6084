"""Replay buffers, exploration and SAC's learning rates on the old stack."""

from __future__ import annotations

from typing import Any

from rlshim.releases import settings as table
from rlshim.settings.context import BuildContext
from rlshim.settings.draft import Draft
from rlshim.stacks.interface import Stack
from rlshim.stacks.records import BufferRequest


class OldOffPolicy(Stack):
    def stock_buffer(self, draft: Draft, request: BufferRequest) -> dict[str, Any]:
        context, prioritized = draft.context, request.priorities is not None
        default = context.default("replay_buffer_config")
        weights = {
            key if key.startswith("prioritized") else f"prioritized_replay_{key}": value
            for key, value in (request.priorities or table.BUFFER_PRIORITIES).items()
        }
        if context.has("prioritized_replay"):  # the top level decides, whatever the class
            draft.keys.update(weights, prioritized_replay=prioritized)
            if context.has("final_prioritized_replay_beta"):
                draft.keys["final_prioritized_replay_beta"] = weights["prioritized_replay_beta"]
            return {**default, "capacity": request.capacity, **request.options}
        kept = (*table.NEUTRAL_BUFFER_KEYS, "learning_starts")
        return {
            **{key: default[key] for key in kept if key in default},
            "type": f"MultiAgent{'Prioritized' * prioritized}ReplayBuffer",
            "capacity": request.capacity,
            **(weights if prioritized else {}),
            **request.options,
        }

    def implied_values(self, settings: dict[str, Any], context: BuildContext) -> dict[str, Any]:
        if context.algorithm == "SAC":
            return {name: context.default("optimization")[x] for name, x in table.SAC_RATES.items()}
        if context.algorithm != "DQN":
            return {}
        greedy = {**table.EPSILON_GREEDY, **(settings.get("exploration_config") or {})}
        end = greedy["epsilon_timesteps"], greedy["final_epsilon"]
        head = (settings.get("model_config") or {}).get("head_fcnet_hiddens")
        return {
            "epsilon": [(0, greedy["initial_epsilon"]), end],
            **({"hiddens": head} if head else {}),
        }

    def makes_buffer_class(self, kind: str | type) -> bool:
        return True

    def set_exploration(self, draft: Draft) -> None:
        given = draft.todo.get("exploration_config")
        default = draft.context.default("exploration_config") or {"type": "StochasticSampling"}
        if given and given.get("type", default["type"]) == default["type"]:
            draft.todo["exploration_config"] = {**default, **given}

    def set_epsilon_greedy(self, draft: Draft, epsilon: Any, options: dict[str, Any]) -> None:
        greedy = {"type": "EpsilonGreedy", **table.EPSILON_GREEDY, **options}
        if epsilon is not None:
            points = epsilon if isinstance(epsilon, (list, tuple)) else [(0, epsilon), (1, epsilon)]
            greedy["epsilon_schedule"] = {
                "type": "ray.rllib.utils.schedules.piecewise_schedule.PiecewiseSchedule",
                "endpoints": [tuple(point) for point in points],
                "outside_value": points[-1][1],
            }
        draft.keys["exploration_config"] = greedy

    def set_sac_rates(self, draft: Draft, rates: dict[str, Any]) -> None:
        for name, rate in rates.items():
            if isinstance(rate, (list, tuple)):
                raise draft.context.other_stack_only(name, rate)
        older = {table.SAC_RATES[name]: rate for name, rate in rates.items()}
        draft.keys["optimization"] = {**draft.context.default("optimization"), **older}

"""Learners, sampling, schedules, replay and exploration, as the old stack's config has them."""

from __future__ import annotations

import math
from typing import Iterator

from rlshim._releases import settings as table
from rlshim._releases.rllib_names import algorithm_class
from rlshim._releases.settings import DEFAULT_POLICY, STACK_FLAGS
from rlshim._releases.support import ALGORITHMS, refusal
from rlshim._settings.context import PROFILE, BuildContext, NativeConfig
from rlshim._settings.names import was_default
from rlshim._stacks.interface import BufferRequest, ConfigApi
from rlshim._stacks.mixing import algorithm_of, with_mixin
from rlshim._stacks.old import tensorflow
from rlshim._types import RLlibConfig, Settings
from rlshim.errors import UnsupportedError

_ANY_NUMBER = 10**9


class OldConfig(ConfigApi):
    left_to_adapter = ("render_env",) if PROFILE.five_value_step else ()  # its viewer went with gym

    def switch_on(self, config: RLlibConfig, context: BuildContext) -> None:
        if PROFILE.api_stack_method:
            config.api_stack(**dict.fromkeys(STACK_FLAGS, False))
        elif PROFILE.hybrid_by_default:
            config.rl_module(_enable_rl_module_api=False).training(_enable_learner_api=False)
        elif context.algorithm == "BC" and context.has("_enable_new_api_stack"):
            config.experimental(_enable_new_api_stack=False)

    def required_settings(
        self, settings: Settings, context: BuildContext, *, all_start: bool, recurrent: bool
    ) -> Iterator[tuple[str, object, str]]:
        is_ppo = context.algorithm == "PPO" and "simple_optimizer" not in settings
        if settings["framework"] != "torch":
            yield from tensorflow.required_settings(settings, context)
        elif is_ppo and recurrent and context.multi_agent:
            yield "simple_optimizer", False, "the simple one drops a policy's last, short minibatch"
        elif context.algorithm in ("APPO", "IMPALA") and context.multi_agent:
            yield from _one_batch_at_a_time(settings, context)
        rows = settings.get("train_batch_size", context.default("train_batch_size"))
        towers = math.ceil(settings.get("num_gpus") or 1)
        if context.algorithm in ("APPO", "IMPALA", "DQN", "SAC") and rows % towers:
            yield "train_batch_size", rows + -rows % towers, "each GPU takes an equal share"

    def check_recurrent_replay(self, settings: Settings, context: BuildContext) -> None:
        elsewhere = refusal(PROFILE, context.algorithm, "new")
        route = f"Ray {ALGORITHMS['DQN'].new[:-1]} or later and its new stack"
        raise UnsupportedError(
            f"{context} replays no sequences, so it cannot train a recurrent policy. Use PPO, "
            f"APPO or IMPALA, or {route if elsewhere else 'the new stack'}."
        )

    def add_mixins(self, config: RLlibConfig, context: BuildContext) -> None:
        from ray.rllib.policy.policy import PolicySpec

        from rlshim._stacks.old.policy_mixin import PolicyMixin

        entries = config.__dict__ if PROFILE.config_objects else config["multiagent"]
        default = algorithm_class(context.algorithm).get_default_policy_class
        stock = default(config) if PROFILE.config_objects else default(None, config)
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

    def set_learners(
        self, native: NativeConfig, learners: int, gpus: float, gpus_each: float
    ) -> None:
        if learners > 1:
            raise native.context.other_stack_only("num_learners", learners)
        native.pending["num_gpus"] = gpus or gpus_each

    def stock_buffer(self, native: NativeConfig, request: BufferRequest) -> Settings:
        context, prioritized = native.context, request.priorities is not None
        default = context.default("replay_buffer_config")
        weights = {
            key if key.startswith("prioritized") else f"prioritized_replay_{key}": value
            for key, value in (request.priorities or table.BUFFER_PRIORITIES).items()
        }
        if context.has("prioritized_replay"):  # the top level decides, whatever the class
            native.keys.update(weights, prioritized_replay=prioritized)
            if context.has("final_prioritized_replay_beta"):
                native.keys["final_prioritized_replay_beta"] = weights["prioritized_replay_beta"]
            return {**default, "capacity": request.capacity, **request.options}
        kept = (*table.NEUTRAL_BUFFER_KEYS, "learning_starts")
        return {
            **{key: default[key] for key in kept if key in default},
            "type": f"MultiAgent{'Prioritized' if prioritized else ''}ReplayBuffer",
            "capacity": request.capacity,
            **(weights if prioritized else {}),
            **request.options,
        }

    def implied_values(self, settings: Settings, context: BuildContext) -> Settings:
        if context.algorithm != "DQN":
            return {}
        implied = {"epsilon": table.epsilon_schedule(settings.get("exploration_config") or {})}
        head = (settings.get("model_config") or {}).get("head_fcnet_hiddens")
        return {**implied, "hiddens": head} if head else implied

    def makes_buffer_class(self, kind: str | type) -> bool:
        return True

    def translate(self, native: NativeConfig) -> None:
        _set_sampling(native)
        _set_exploration(native)
        _keep_all_policies(native)
        if native.context.algorithm == "SAC":
            _set_sac_rates(native)
        for name in ("lr", "entropy_coeff"):
            schedule = native.pending.get(name)
            if isinstance(schedule, list):
                native.pending.update({name: schedule[0][1], f"{name}_schedule": schedule})


def _one_batch_at_a_time(
    settings: Settings, context: BuildContext
) -> Iterator[tuple[str, object, str]]:
    fault = "fails on a batch that a policy is missing from, or learns its last batch again"
    if (settings.get("num_gpus") or 0) <= 1:
        if settings.get("simple_optimizer") is not True:
            yield "simple_optimizer", True, f"the other one {fault}"
    elif len(settings.get("policies") or ()) > 1:
        raise UnsupportedError(
            f"With several GPUs, {context} {fault}. Use one GPU, one policy, or PPO."
        )


def _keep_all_policies(native: NativeConfig) -> None:
    """Beyond its capacity RLlib rebuilds policies from their weights, and loses the rest."""
    stated = native.pending.pop("policy_map_capacity", None)
    if stated not in (None, _ANY_NUMBER, *table.setting_named("policy_map_capacity").neutral):
        native.warn("policy_map_capacity", stated, "Every policy stays in memory")
    if native.context.multi_agent:
        native.keys["policy_map_capacity"] = _ANY_NUMBER


def _set_sampling(native: NativeConfig) -> None:
    algorithm = native.context.algorithm
    if "simple_optimizer" in native.pending:  # its default looks like a retired key's
        native.keys["simple_optimizer"] = native.pending.pop("simple_optimizer")
    rows = native.pending.get("train_batch_size")
    if rows and native.context.default("train_batch_size_per_learner"):  # SAC's would overrule it
        native.keys[native.context.key("train_batch_size_per_learner")] = rows
    if algorithm == "PPO" and native.get("minibatch_size") is None:
        native.pending["minibatch_size"] = native.get("train_batch_size")
    if algorithm in ("APPO", "IMPALA"):
        _drop_minibatch_size(native)
        if not native.get("num_env_runners"):  # or some releases sample nothing, in silence
            native.pending["create_env_on_local_worker"] = True
        if native.context.has("vtrace_drop_last_ts"):
            native.pending["vtrace_drop_last_ts"] = False
    if PROFILE.replays_in_execution_plan and native.context.algorithm in ("DQN", "SAC"):
        # With no remote runner, it divides by zero.
        native.pending.pop("training_intensity", None)


def _drop_minibatch_size(native: NativeConfig) -> None:
    """Refuse a size of the user's. Only warn of a past default, since saved configs hold those."""
    size = native.pending.pop("minibatch_size", None)
    if size in (None, "auto", native.get("train_batch_size")):
        return
    remedy = (
        "Where RLlib reads it, it learns from the first minibatch of each batch alone. Remove it"
    )
    if not was_default(native.context.algorithm, "minibatch_size", size):
        raise native.context.ignores("minibatch_size", size, remedy)
    native.warn("minibatch_size", size, remedy)


def _set_exploration(native: NativeConfig) -> None:
    given = native.pending.get("exploration_config") or {}
    default = native.context.default("exploration_config") or {"type": "StochasticSampling"}
    if native.context.algorithm != "DQN":
        # An empty one, as the new stack saves, would leave the policy with no way to act.
        is_stated = "exploration_config" in native.pending
        if is_stated and given.get("type", default["type"]) == default["type"]:
            native.pending["exploration_config"] = {**default, **given}
        return
    epsilon = native.pending.pop("epsilon", None)
    if given.get("type", "EpsilonGreedy") == "EpsilonGreedy":
        greedy = {"type": "EpsilonGreedy", **table.EPSILON_GREEDY, **given}
        if epsilon is not None:
            points = epsilon if isinstance(epsilon, (list, tuple)) else [(0, epsilon), (1, epsilon)]
            greedy["epsilon_schedule"] = {
                "type": "ray.rllib.utils.schedules.piecewise_schedule.PiecewiseSchedule",
                "endpoints": [tuple(point) for point in points],
                "outside_value": points[-1][1],
            }
        native.pending["exploration_config"] = greedy


def _set_sac_rates(native: NativeConfig) -> None:
    native.keys["optimization"] = rates = dict(native.context.default("optimization"))
    for name, older in table.SAC_RATES.items():
        rates[older] = native.pending.pop(name, rates[older])
        if isinstance(rates[older], (list, tuple)):
            raise native.context.other_stack_only(name, rates[older])

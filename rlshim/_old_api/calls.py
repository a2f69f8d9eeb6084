"""The methods that old scripts call on a built algorithm."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlshim._algorithm.spec import adapter_config_of, spec_of_algorithm, template_of
from rlshim._hooks import Order, hook, provide, rllibs_method
from rlshim._inference.live_policy import LivePolicy
from rlshim._old_api.acting import Acting
from rlshim._old_api.adding import add_old_policy, remove_old_policy
from rlshim._old_api.policy import Policy, set_weights
from rlshim._old_api.refusals import refuse_dropped
from rlshim._old_api.saving import restore_from_any_path
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.choice import stack_of
from rlshim._stacks.runners import local_runner
from rlshim._stacks.state import algorithm_state
from rlshim._types import Algorithm, Array, ByAgent, Json
from rlshim.errors import ConfigError, RlshimError, UnsupportedError

# These changed nothing in the action, or nothing that the env's own space does not.
_UNUSED = ("timestep", "episode", "episodes", "clip_action", "clip_actions", "normalize_actions")


def add_old_calls(algo: Algorithm) -> None:
    calls = _Calls(algo)
    provide(algo, "compute_single_action", calls.compute_single_action)
    provide(algo, "compute_action", calls.compute_single_action)
    provide(algo, "compute_actions", calls.compute_actions)
    provide(algo, "get_policy", calls.get_policy)
    provide(algo, "get_weights", calls.get_weights)
    provide(algo, "set_weights", calls.set_weights)
    hook(algo, "restore", restore_from_any_path, Order.OLD_API)
    hook(algo, "export_policy_model", calls.export_policy_model, Order.OLD_API)
    if not stack_of(algo).traits.has_policy_objects:
        provide(algo, "add_policy", functools.partial(add_old_policy, algo))
        provide(algo, "remove_policy", functools.partial(remove_old_policy, algo))


class _Calls:
    def __init__(self, algo: Algorithm) -> None:
        self._algo, self._stack = algo, stack_of(algo)
        self._acting: dict[str, tuple[int, Acting]] = {}
        self._policies: dict[str, Policy] = {}

    def _own(self, name: str) -> Any:
        return rllibs_method(self._algo, name)

    def _id_of(self, policy_id: str) -> str:
        """A lone policy also answers to RLlib's usual name."""
        if policy_id != DEFAULT_POLICY:
            return policy_id
        known = self._stack.learner.policy_ids(self._algo)
        return known[0] if len(known) == 1 else policy_id

    def _acting_of(self, policy_id: str) -> Acting:
        algo, learner = self._algo, self._stack.learner
        is_known = policy_id in learner.policy_ids(algo)
        identity = id(learner.policy(algo, policy_id)) if is_known else 0
        if self._acting.get(policy_id, (None,))[0] != identity:
            spec = spec_of_algorithm(algo)
            is_squashed = spec is not None and spec.context.algorithm == "SAC"
            acting = Acting(LivePolicy(algo, policy_id), algo.config["explore"], is_squashed)
            self._acting[policy_id] = identity, acting
        return self._acting[policy_id][1]

    def get_policy(self, policy_id: str = DEFAULT_POLICY) -> Any:
        policy_id, learner = self._id_of(policy_id), self._stack.learner
        if self._stack.traits.has_policy_objects:
            policy = self._own("get_policy")(policy_id)
            if getattr(policy, "rlshim_algorithm", None) == "PPO":  # as the table is of one
                refuse_dropped(policy, "policy")
            return policy
        if policy_id not in learner.policy_ids(self._algo):
            return None
        known = self._policies.get(policy_id)
        if known is None or known._module is not learner.policy(self._algo, policy_id):
            self._policies[policy_id] = Policy(self._algo, policy_id)
        return self._policies[policy_id]

    def export_policy_model(
        self,
        algo: Algorithm,
        write_onnx: Any,
        /,
        export_dir: str,
        policy_id: str = DEFAULT_POLICY,
        onnx: int | None = None,
    ) -> None:
        """Unless ONNX is asked for, it writes `model.pt`, with `model.onnx` where that can be had."""
        policy_id, learner = self._id_of(policy_id or DEFAULT_POLICY), self._stack.learner
        if onnx or algo.config["framework"] != "torch" or policy_id not in learner.policy_ids(algo):
            write_onnx(export_dir, policy_id, onnx)
            return
        from rlshim._old_api.exported_model import write_model

        learner.catch_up(algo, [policy_id])
        write_model(
            self._stack.runner.runner_networks(local_runner(algo), policy_id)[0], export_dir
        )
        with contextlib.suppress(RlshimError):
            write_onnx(export_dir, policy_id, onnx)

    def get_weights(self, policies: list[str] | None = None) -> dict[str, Json]:
        if algorithm_state(self._algo).lent_models:
            algorithm_state(self._algo).lent_models.pass_on_writes()
        if not self._stack.traits.has_policy_objects:  # where RLlib's answer differs by release
            known = self._stack.learner.policy_ids(self._algo)
            wanted = [name for name in policies or known if self._id_of(name) in known]
            return {name: self.get_policy(name).get_weights() for name in wanted}
        if policies is None or DEFAULT_POLICY not in policies:
            return self._own("get_weights")(policies)
        found = self._own("get_weights")(list(map(self._id_of, policies)))
        return {name: found[self._id_of(name)] for name in policies if self._id_of(name) in found}

    def set_weights(self, weights: dict[str, Json]) -> None:
        """In the learner and in every env runner, where RLlib's own reaches only some."""
        if self._algo.config["framework"] != "torch":
            self._own("set_weights")({self._id_of(name): own for name, own in weights.items()})
            return
        known = self._stack.learner.policy_ids(self._algo)
        unknown = [name for name in weights if self._id_of(name) not in known]
        if unknown:
            raise ConfigError(f"The weights are for {unknown}, and the policies are {known}.")
        for name, own in weights.items():
            if own:
                set_weights(self._algo, self._id_of(name), own)

    def compute_single_action(
        self,
        observation: Any = None,
        state: list[Array] | None = None,
        *,
        policy_id: str = DEFAULT_POLICY,
        full_fetch: bool = False,
        input_dict: Json | None = None,
        **options: Any,
    ) -> Any:
        if input_dict is not None:
            observation = input_dict["obs"]
            state = [
                input_dict[name] for name in sorted(input_dict) if name.startswith("state_in_")
            ]
            options = {"prev_action": input_dict.get("prev_actions"), **options}
            options.setdefault("prev_reward", input_dict.get("prev_rewards"))
        policy_id, is_whole = (
            self._id_of(policy_id),
            full_fetch or bool(len(() if state is None else state)),
        )
        try:
            acting = self._acting_of(policy_id)
        except UnsupportedError:
            if not self._stack.traits.has_policy_objects:
                raise
            results = self._through_rllib(policy_id, observation, state, options)
        else:
            given = {name: value for name, value in options.items() if name not in _UNUSED}
            results = acting.one(
                observation, state, wants_extras=is_whole and self._tells(policy_id), **given
            )
        return results if is_whole else results[0]

    def _tells(self, policy_id: str) -> bool:
        """Whether it has a distribution of RLlib's usual kind."""
        config, template = adapter_config_of(self._algo), template_of(self._algo, policy_id)
        return bool(config and template and config.needs[template].action_limits)

    def _through_rllib(self, policy_id: str, observation: Any, state: Any, options: Json) -> Any:
        """For a policy whose memory RLlib alone can keep, such as one with attention."""
        config = adapter_config_of(self._algo)
        assert config is not None
        observations, actions = config.codecs_of(template_of(self._algo, policy_id) or policy_id)
        action, *rest = self._own("compute_single_action")(
            observations.convert(observation),
            state,
            policy_id=policy_id,
            full_fetch=True,
            **options,
        )
        return (actions.convert(action), *rest)

    def compute_actions(
        self,
        observations: ByAgent,
        state: ByAgent | None = None,
        *,
        full_fetch: bool = False,
        **options: Any,
    ) -> Any:
        """`prev_action`, `prev_reward` and `info` go by agent, or in the order of the observations."""
        columns = {name: options.pop(name, None) for name in ("prev_action", "prev_reward", "info")}
        options.update(unsquash_action=options.pop("unsquash_actions", None))
        is_whole, results = full_fetch or state is not None, {}
        for row, (agent, observation) in enumerate(observations.items()):
            own: Json = {
                name: column.get(agent) if isinstance(column, Mapping) else column[row]
                for name, column in columns.items()
                if column is not None
            }
            results[agent] = self.compute_single_action(
                observation, (state or {}).get(agent), full_fetch=is_whole, **own, **options
            )
        if not is_whole:
            return results
        actions, states, extras = ({agent: x[i] for agent, x in results.items()} for i in range(3))
        names = next(iter(extras.values()), ())
        return (
            actions,
            states,
            {name: np.stack([x[name] for x in extras.values()]) for name in names},
        )

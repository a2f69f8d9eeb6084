"""From a config's settings and its env to RLlib's own config."""

from __future__ import annotations

import copy
import uuid
from typing import Any

from ray import tune

from rlshim.envs.adapt import dialect_of, view_of
from rlshim.envs.declarations import ROLES
from rlshim.envs.dialects import MultiAgentDialect
from rlshim.envs.view import View
from rlshim.errors import UnsupportedError
from rlshim.releases.algorithms import default_stack, refusal
from rlshim.releases.settings import native_key
from rlshim.spaces.codecs import plain_codec
from rlshim.stacks.algorithms import native_config
from rlshim.training import modules, names
from rlshim.training.bridge import bridge_class
from rlshim.training.encoding import ModelNeeds, TrainingPlan, head_of
from rlshim.training.env_entry import entry_class, make_sample_env
from rlshim.training.policies import PolicyMapping, read_policies, scripts_in
from rlshim.training.policy_spaces import find_own_spaces
from rlshim.training.target import PROFILE, Target
from rlshim.training.translation import translate

_STACK_FLAGS = ("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2")
_SETTLED_HERE = (
    *_STACK_FLAGS,
    *("env", "horizon", "callbacks_class", "evaluation_config", "native_options"),
    *("policies", "policy_mapping_fn", "algorithm_config_overrides_per_module"),
    *("observation_space", "action_space"),
    *names.HOOK_FUNCTIONS,
)
_VTRACE_CAUTION = (
    "V-trace on the old API stack reads a policy's rows in runs of one fragment. If agents share a "
    "policy or skip steps, a run can pass from one agent to another, and its targets are then "
    "wrong. Use the new API stack, PPO, APPO with vtrace=False, or one policy for each agent"
)


def choose_stack(algorithm: str, settings: dict[str, Any]) -> str:
    flags = {bool(settings[flag]) for flag in _STACK_FLAGS if settings.get(flag) is not None}
    if len(flags) > 1:
        raise UnsupportedError(
            f"{' and '.join(_STACK_FLAGS)} differ, which asks for RLlib's hybrid stack. It was "
            "never whole and is gone from 2.38. Set both to True, or both to False."
        )
    uses_torch = settings.get("framework", "torch") == "torch"
    if flags:
        stack = "new" if flags.pop() else "old"
    else:
        stack = default_stack(PROFILE, algorithm) if uses_torch else "old"
    reason = refusal(PROFILE, algorithm, stack)
    if reason:
        raise UnsupportedError(reason)
    if stack == "new" and not uses_torch:
        raise UnsupportedError(
            "The new API stack is for torch alone. Choose torch, or the old stack."
        )
    return stack


class Resolution:
    """`native` is RLlib's config; `adjustments` says what was added to the user's settings."""

    def __init__(self, algorithm: str, settings: dict[str, Any]) -> None:
        self.adjustments: list[str] = []
        self.cautions: list[str] = []  # faults of RLlib's that rlshim cannot cure
        self._settings = settings = {"framework": "torch", **settings}
        target = Target(algorithm, choose_stack(algorithm, settings))
        workers = settings.get("num_env_runners", target.default("num_env_runners"))
        env = make_sample_env(settings.get("env"), settings.get("env_config"), workers)
        try:
            own_env = env.env if isinstance(env, View) else env
            multi_agent = isinstance(dialect_of(own_env), MultiAgentDialect)
            self._target = target._replace(multi_agent=multi_agent)
            self._policies = read_policies(settings, self._target)
            self._plan = self._make_plan()
            if isinstance(env, View):
                self._plan.flattens = env._plan.flattens
            view = view_of(own_env, self._plan)
            self._plan.own_spaces = find_own_spaces(view, self._plan, self._policies, settings)
            self._choose_batch_mode(view)
        finally:
            if hasattr(env, "close"):
                env.close()
        self._add_needed_settings()
        uses_vtrace = self._target.has("vtrace") and settings.get("vtrace", True)
        if uses_vtrace and multi_agent and not target.is_new:
            self.cautions.append(_VTRACE_CAUTION)
        self.native = native_config(algorithm, target.stack, multi_agent, self._native_keys())
        options = settings.get("native_options")
        if options and isinstance(self.native, dict):
            self.native.update(options)
        elif options:
            self.native.update_from_dict(options)

    def _own_settings(self, policy_id: str) -> dict[str, Any]:
        return names.merged(self._settings, self._policies[policy_id].overrides)

    def _make_plan(self) -> TrainingPlan:
        scripts = scripts_in(self._settings)
        mapping = PolicyMapping(
            self._settings.get("policy_mapping_fn"),
            [*self._policies, *scripts],
            by_id_alone=bool(scripts),
        )
        needs = {policy_id: self._needs_of(policy_id) for policy_id in self._policies}
        return TrainingPlan(needs, mapping, scripts, self._settings.get("horizon"))

    def _needs_of(self, policy_id: str) -> ModelNeeds:
        settings, target = self._own_settings(policy_id), self._target
        model, head = settings.get("model_config") or {}, head_of(target)
        observations = target.stack
        if head is None or self._policies[policy_id].policy_class:
            observations, head = "own", None
        elif target.is_new:
            observations, own_head = modules.needs_of_spec(settings, policy_id, target)
            head = None if own_head else head
        else:
            networks = (model, settings.get("policy_model_config"), settings.get("q_model_config"))
            if any(network.get("custom_model") for network in networks if network):
                observations = "own"
            if model.get("custom_action_dist"):
                head = None
        return ModelNeeds(observations, bool(model.get("conv_filters")), head)

    def _choose_batch_mode(self, view: Any) -> None:
        target = self._target
        if not (target.is_new and target.multi_agent) or "batch_mode" in self._settings:
            return
        replays = target.has("replay_buffer_config")
        if not PROFILE.cut_keeps_idle_agents:
            why = "this release loses the data of idle agents when it cuts an episode"
        elif replays and not view.starts_with_everyone():
            why = "the replay buffer fails on cut episodes in which agents join late or take turns"
        else:
            return
        pace = "; updates then come once an episode, unless you set training_intensity"
        self._default_to("batch_mode", "complete_episodes", why + pace * replays)

    def _add_needed_settings(self) -> None:
        settings, target = self._settings, self._target
        if (
            target.is_new
            and settings.get("evaluation_interval")
            and PROFILE.evaluates_only_remotely
        ):
            if not settings.get("evaluation_num_env_runners"):
                settings.pop("evaluation_num_env_runners", None)
            self._default_to(
                "evaluation_num_env_runners", 1, "this release cannot evaluate locally"
            )
        for policy_id, spaces in self._plan.own_spaces.items():
            for role, space in spaces.items():
                seen = self._plan.policy_codec(role, space, policy_id).space
                if seen != plain_codec(space, action=role == "action").space:
                    self.adjustments.append(
                        f"policy {policy_id!r} sees the {role} space {space!r:.200} encoded as "
                        f"{seen!r:.120}, because RLlib cannot take it as it is"
                    )

    def _default_to(self, name: str, value: Any, why: str) -> None:
        if name not in self._settings:
            self._settings[name] = value
            self.adjustments.append(f"{name}={value!r}, because {why}")

    def _translate(self, settings: dict[str, Any]) -> dict[str, Any]:
        rest = {name: value for name, value in settings.items() if name not in _SETTLED_HERE}
        if self._target.is_new:
            modules.filter_as_connector(rest, self._target)
        return translate(rest, self._target)

    def _changes(self, overrides: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
        """The native keys that these overrides state, or make differ from `keys`."""
        changed = self._translate(names.merged(self._settings, overrides)) if overrides else {}
        stated = {native_key(PROFILE, name) for name in overrides}
        return {
            key: value
            for key, value in changed.items()
            if key in stated or key not in keys or not names.same(value, keys[key])
        }

    def _native_keys(self) -> dict[str, Any]:
        settings, target = self._settings, self._target
        keys = self._translate(settings)
        changes = {name: self._changes(p.overrides, keys) for name, p in self._policies.items()}

        given = settings.get("evaluation_config") or {}
        overrides = names.read(target.algorithm, given)
        evaluation = {
            **(target.default("evaluation_config") or {}),
            **self._changes(overrides, keys),
        }
        if "env" in overrides:
            evaluation["env"] = self._env_key(overrides["env"])
        for name in set(overrides) & set(_SETTLED_HERE) - {"env"}:
            if name != "policy_mapping_fn":
                raise target.ignores(f"evaluation_config[{name!r}]", overrides[name])
            mapping = PolicyMapping(overrides[name], list(self._policies), by_id_alone=False)
            evaluation["multiagent"] = {name: mapping}
        if evaluation:
            keys["evaluation_config"] = evaluation

        keys["env"] = self._env_key(settings["env"])
        keys[native_key(PROFILE, "callbacks_class")] = bridge_class(settings, target, self._plan)
        if "env_config" in keys:
            keys["env_config"] = copy.copy(keys["env_config"] or {})
        if target.is_new:
            modules.add_module_specs(keys, changes, self._plan, target)
        elif not target.multi_agent:
            keys.update(*changes.values())
        if target.multi_agent:
            keys["policy_mapping_fn"] = self._plan.mapping
            keys["policies"] = {name: self._policy_spec(name, changes[name]) for name in changes}
        if keys.get("policies_to_train") and not callable(keys["policies_to_train"]):
            keys["policies_to_train"] = list(keys["policies_to_train"])
        return keys

    def _env_key(self, env: Any) -> Any:
        entry = entry_class(env, self._plan)
        if not self._settings.get("remote_worker_envs"):
            return entry
        name = f"{entry.__name__}-{uuid.uuid4().hex[:8]}"  # RLlib would make a class an actor
        tune.register_env(name, lambda env_config: entry(env_config))
        return name

    def _policy_spec(self, policy_id: str, changes: dict[str, Any]) -> Any:
        from ray.rllib.policy.policy import PolicySpec

        request, own = self._policies[policy_id], self._plan.own_spaces[policy_id]
        spaces = [self._plan.policy_codec(role, own[role], policy_id).space for role in ROLES]
        if self._target.is_new and self._settings.get("env_to_module_connector"):
            spaces[0] = request.observation_space  # what the connector makes of it
        return PolicySpec(request.policy_class, *spaces, {} if self._target.is_new else changes)

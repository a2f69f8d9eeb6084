"""From a config's settings and its env to RLlib's own config."""

from __future__ import annotations

import copy
import functools
import uuid
from typing import Any, Collection, Iterator

from ray import tune

from rlshim.config.env_entry import creator_for, entry_class
from rlshim.config.inheritance import left_behind, without
from rlshim.config.sample_env import has_stated_spaces, sample_view, without_env
from rlshim.config.translation import SETTLED_ELSEWHERE, translate
from rlshim.envs.adapt import view_of
from rlshim.envs.stand_in import StandIn
from rlshim.envs.view.base import View
from rlshim.envs.view.multi_agent import MultiAgentView
from rlshim.policies.encoding import TrainingViewConfig, needs_of
from rlshim.policies.mapping import PolicyMapping
from rlshim.policies.own_spaces import find_own_spaces
from rlshim.policies.planning import Planner
from rlshim.policies.requests import read_policies, scripts_in
from rlshim.releases.algorithms import MAIN_ALGORITHMS
from rlshim.releases.settings import native_key
from rlshim.results.dispatch import dispatcher_class
from rlshim.results.setup import NEVER, CallbackSetup
from rlshim.settings import names
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.spaces.codecs import plain_codec
from rlshim.spaces.library import kind_of
from rlshim.spaces.roles import ROLES
from rlshim.stacks import choose_stack
from rlshim.stacks.interface import PolicyBuild

_MAY_DIFFER_IN_EVALUATION = ("env", "horizon", "policy_mapping_fn")


class Resolution:
    """`native` is RLlib's config; `adjustments` says what was added to the user's settings."""

    def __init__(
        self, algorithm: str, settings: dict[str, Any], inherited: Collection[str] = ()
    ) -> None:
        self.added: dict[str, str] = {}  # the reason, by setting
        self.warnings: dict[str, str] = {}
        self.settings = settings = {"framework": "torch", **settings}
        self.stack = choose_stack(algorithm, settings)
        context = BuildContext(algorithm, self.stack.name)
        if settings.get("env") is None and has_stated_spaces(settings):
            settings.update(without_env(settings))
            self.added["num_env_runners"] = "there is no env to sample"
        sample = sample_view(settings, context)
        try:
            self.context = context._replace(multi_agent=isinstance(sample, MultiAgentView))
            self.left_behind = (
                left_behind(settings, inherited, self.context) if inherited else set()
            )
            self.settings = settings = without(settings, self.left_behind)
            self._policies = read_policies(settings, self.context)
            self._view_config = self._make_view_config()
            flattens = self._view_config.flattens = dict(sample._view_config.flattens)
            flattens["observation"] |= bool(settings.get("flatten_observations"))
            self._view_config.multi_agent = self.context.multi_agent
            if isinstance(sample.env, StandIn):
                self._view_config.stand_in = vars(sample.env)
            view = view_of(sample, self._view_config)
            self._view_config.own_spaces = find_own_spaces(
                view, self._view_config, self._policies, settings
            )
            if isinstance(view, MultiAgentView):
                self._view_config.agents = tuple(view._roster.everyone)
            self._plan(view)
            self._add_needed_settings(view)
        finally:
            sample.close()
        self.native = self.stack.native_config(self.context, self._native_keys())
        options = settings.get("native_options")
        if options and isinstance(self.native, dict):
            self.native.update(options)
        elif options:
            self.native.update_from_dict(options)
        if algorithm in MAIN_ALGORITHMS and settings["framework"] == "torch":
            self.stack.add_mixins(self.native, self.context)

    def _own_settings(self, policy_id: str) -> dict[str, Any]:
        return names.merged(self.settings, self._policies[policy_id].overrides)

    def _make_view_config(self) -> TrainingViewConfig:
        scripts = scripts_in(self.settings)
        mapping = PolicyMapping(
            self.settings.get("policy_mapping_fn"),
            [*self._policies, *scripts],
        )
        needs = {
            policy_id: needs_of(policy_id, request, self._own_settings(policy_id), self.context)
            for policy_id, request in self._policies.items()
        }
        return TrainingViewConfig(needs, mapping, scripts, self.settings.get("horizon"))

    def _plan(self, view: View) -> None:
        config = self._view_config
        planner = Planner(view, config, self.context)
        found = {name: planner.blueprint(name, self._own_settings(name)) for name in self._policies}
        self._blueprints = {name: blueprint for name, blueprint in found.items() if blueprint}
        config.set_layouts({name: blueprint.layout for name, blueprint in self._blueprints.items()})
        config.networks = {n: b.network_as_data() for n, b in self._blueprints.items() if b.network}
        filters = (self._own_settings(name).get("observation_filter") for name in self._blueprints)
        config.is_filtered = any(kind not in (None, "NoFilter") for kind in filters)
        self.warnings.update(planner.warnings)

    def _is_recurrent(self, policy_id: str) -> bool:
        own, blueprint = self._own_settings(policy_id), self._blueprints.get(policy_id)
        has_lstm = (own.get("model_config") or {}).get("use_lstm")
        return bool(
            has_lstm
            or (blueprint and blueprint.is_recurrent)
            or self.stack.has_own_memory(own, policy_id)
        )

    def _add_needed_settings(self, view: View) -> None:
        def all_start() -> bool:
            return not isinstance(view, MultiAgentView) or view.starts_with_everyone()

        is_described = any(map(self.settings.get, ("evaluation_config", "evaluation_duration")))
        if is_described and not any(
            map(self.settings.get, ("evaluation_interval", "evaluation_num_env_runners"))
        ):
            self.settings["evaluation_interval"] = NEVER
            self.added["evaluation_interval"] = (
                "algo.evaluate() would otherwise play the training env"
            )
        for name, value, why in self.stack.needed_settings(
            self.settings, self.context, all_start, any(map(self._is_recurrent, self._policies))
        ):
            self.settings[name] = value
            self.added[name] = why

    @property
    def adjustments(self) -> list[str]:
        added = [
            f"{name}={self.settings[name]!r}, because {why}" for name, why in self.added.items()
        ]
        return added + [
            f"policy {policy_id!r} sees the {role} space {space!r:.200} encoded as {seen!r:.120}, "
            "because RLlib cannot take it as it is"
            for policy_id, role, space, seen in self.spaces()
            if seen != plain_codec(space, action=role == "action").space
        ]

    def spaces(self) -> Iterator[tuple[str, str, Any, Any]]:
        """Policy, role, the env's own space, and the one that RLlib gets."""
        for policy_id, spaces in self._view_config.own_spaces.items():
            for role, space in spaces.items():
                yield (
                    policy_id,
                    role,
                    space,
                    self._view_config.policy_codec(role, space, policy_id).space,
                )

    def _translate(self, overrides: dict[str, Any]) -> Draft:
        draft = translate(names.merged(self.settings, overrides), self.context)
        self.warnings.update(draft.warnings)
        return draft

    def _changes(self, overrides: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
        """The native keys that these overrides state, or make differ from `keys`."""
        changed = self._translate(overrides).keys if overrides else {}
        stated = {self.context.key(name) for name in overrides}
        return {
            key: value
            for key, value in changed.items()
            if key in stated or key not in keys or not names.same(value, keys[key])
        }

    def _native_keys(self) -> dict[str, Any]:
        settings, context = self.settings, self.context
        draft = self._translate({})
        keys = draft.keys
        vars(self._view_config).update(draft.for_view)
        self.policies = policies = {name: self._policy_build(name, keys) for name in self._policies}
        evaluation = self._evaluation_keys(keys)
        if evaluation:
            keys["evaluation_config"] = evaluation
        keys["env"] = self._env_key(settings["env"])
        self.callback_setup = setup = CallbackSetup(settings, context, self._view_config)
        own = self._own_evaluation
        setup.evaluation_env = creator_for(own["env"]), own.get("env_config") or {}
        for name, request in self._policies.items():
            options = (
                self._translate(request.overrides) if request.overrides else draft
            ).optimizer_options
            if options:
                setup.optimizer_options = {**setup.optimizer_options, name: options}
        keys[native_key(PROFILE, "callbacks_class")] = dispatcher_class(setup)
        if "env_config" in keys:
            keys["env_config"] = copy.copy(keys["env_config"] or {})
        self.stack.set_policies(draft, policies)
        if context.multi_agent:
            keys["policy_mapping_fn"] = self._view_config.mapping
        if keys.get("policies_to_train") and not callable(keys["policies_to_train"]):
            keys["policies_to_train"] = list(keys["policies_to_train"])
        if self._has_no_action_to_scale():
            keys["normalize_actions"] = None  # not False, which a saved config would carry on
        return keys

    def _has_no_action_to_scale(self) -> bool:
        """RLlib's walk over each action would then change nothing, at 8% of a quick env's step."""
        concerned = {"normalize_actions", "module_to_env_connector"}
        kinds = {kind_of(x) for _, role, *both in self.spaces() if role == "action" for x in both}
        is_left_to_us = concerned.isdisjoint(self.settings) and not self._view_config.scripts
        return is_left_to_us and kinds <= {"Discrete", "MultiDiscrete"}

    def _evaluation_keys(self, keys: dict[str, Any]) -> dict[str, Any]:
        context = self.context
        overrides = names.read(context.algorithm, self.settings.get("evaluation_config") or {})
        self._own_evaluation = names.merged(self.settings, overrides)
        evaluation = {
            **(context.default("evaluation_config") or {}),
            **self._changes(overrides, keys),
        }
        for name in sorted(
            set(overrides) & set(SETTLED_ELSEWHERE) - set(_MAY_DIFFER_IN_EVALUATION)
        ):
            raise context.ignores(f"evaluation_config[{name!r}]", overrides[name])
        differences = self._translate(overrides).for_view if overrides else {}
        if "horizon" in overrides:
            differences["max_steps"] = overrides["horizon"]
        if differences:
            self._view_config.evaluation = copy.copy(self._view_config)
            vars(self._view_config.evaluation).update(differences)
        if "env" in overrides:
            evaluation["env"] = self._env_key(overrides["env"])
        if "policy_mapping_fn" in overrides:
            function = overrides["policy_mapping_fn"]
            mapping = PolicyMapping(function, self._view_config.mapping.policies)
            evaluation["multiagent"] = {"policy_mapping_fn": mapping}
        return evaluation

    def _env_key(self, env: Any) -> Any:
        entry = entry_class(env, self._view_config)
        if not self.settings.get("remote_worker_envs"):
            return entry
        name = f"{entry.__name__}-{uuid.uuid4().hex[:8]}"  # RLlib would make a class an actor
        tune.register_env(name, functools.partial(entry))
        return name

    def _policy_build(self, policy_id: str, keys: dict[str, Any]) -> PolicyBuild:
        request, config = self._policies[policy_id], self._view_config
        own = config.own_spaces[policy_id]
        observations, actions = (config.policy_codec(role, own[role], policy_id) for role in ROLES)
        changes = self._changes(request.overrides, keys)
        return PolicyBuild(
            request,
            config.needs[policy_id],
            observations,
            actions,
            changes,
            self._blueprints.get(policy_id),
        )

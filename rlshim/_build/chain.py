"""From a config's settings to RLlib's own config, in one direction.

settings -> `probe_env` -> `plan_policies` -> `add_required_settings` -> `to_native`
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import uuid
from typing import Collection, Iterator

from ray import tune

from rlshim._algorithm.spec import NEVER, algorithm_spec, has_episode_hooks, sees_envs
from rlshim._build.batched import refuse_sampler_settings, with_copies
from rlshim._build.env_entry import entry_class
from rlshim._build.inheritance import left_behind, without
from rlshim._build.probe import has_stated_spaces, padding_of, probe_env, stated_spaces, without_env
from rlshim._build.translation import PLANNED_SETTINGS, translate
from rlshim._codecs.observations import zero_based
from rlshim._codecs.specs import ROLES, Layout, kind_of
from rlshim._datasets.dataset import Dataset, refuse_own_files, spaces_from_files
from rlshim._env.creators import creator_for
from rlshim._env.declarations import EnvInfo
from rlshim._lifecycle.callback import dispatcher_class
from rlshim._models.spec import ModelRequest
from rlshim._policies.encoding import TrainingAdapterConfig, needs_of
from rlshim._policies.mapping import PolicyMapping
from rlshim._policies.masking import is_left_to_us, mask_key_of, with_mask
from rlshim._policies.model_plan import is_for_rllib, is_screen, plan_model
from rlshim._policies.network_choice import is_left_to_rllib, why_not_default
from rlshim._policies.requests import (
    bystanders_in,
    find_own_spaces,
    read_policies,
    repeats_policy_classes,
    scripted_policies_in,
)
from rlshim._recording.file_format import pyarrow
from rlshim._recording.recording import recorded_spec
from rlshim._recording.settings import dataset_paths, given_paths
from rlshim._releases import settings as table
from rlshim._releases.member_table import Need
from rlshim._releases.members import require_members
from rlshim._releases.rllib_names import algorithm_class
from rlshim._releases.settings import MULTI_AGENT_KEYS, native_key
from rlshim._releases.support import CLONING, MAIN_ALGORITHMS
from rlshim._settings import names
from rlshim._settings.context import PROFILE, BuildContext, NativeConfig
from rlshim._settings.defaults import common_defaults
from rlshim._stacks.choice import STACKS, choose_stack
from rlshim._stacks.interface import PolicyPlan
from rlshim._types import RLlibConfig, Settings, Space
from rlshim.errors import UnsupportedError

_MAY_DIFFER_IN_EVALUATION = ("env", "horizon", "policy_mapping_fn", "callbacks_class")


@dataclasses.dataclass(frozen=True)
class BuildPlan:
    context: BuildContext
    settings: Settings
    env: EnvInfo
    policies: dict[str, PolicyPlan]
    adapter_config: TrainingAdapterConfig
    added: dict[str, str]  # by setting, why rlshim has added it to the user's
    warnings: dict[str, str]
    defaults: Settings = dataclasses.field(default_factory=dict)  # the common ones in `settings`
    why_this_stack: str | None = None  # if it is not the release's default

    def spaces(self) -> Iterator[tuple[str, str, Space, Space]]:
        """Policy, role, the env's own space, and the one that RLlib gets."""
        for policy_id, policy in self.policies.items():
            for role, codec in zip(ROLES, (policy.observations, policy.actions)):
                yield policy_id, role, policy.spaces[role], codec.space

    @property
    def adjustments(self) -> list[str]:
        added = [
            f"{name}={self.settings[name]!r}, because {why}" for name, why in self.added.items()
        ]
        if self.why_this_stack:
            added.insert(0, f'api_stack("{self.context.stack}"), because: {self.why_this_stack}')
        return added + [
            f"policy {policy_id!r} sees the {role} space {space!r:.200} encoded as {seen!r:.120}, "
            "because its model cannot take it as it is"
            for policy_id, role, space, seen in self.spaces()
            if seen != zero_based(space, action=role == "action")
        ]


@dataclasses.dataclass(frozen=True)
class Build:
    plan: BuildPlan
    config: RLlibConfig


def plan_build(algorithm: str, given: Settings, inherited: Collection[str]) -> BuildPlan:
    settings, added = {"framework": "torch", **given}, {}
    context = BuildContext(algorithm, choose_stack(algorithm, settings).name)
    require_members(Need.TRAINING, context.stack, algorithm)
    has_policy_classes = STACKS[context.stack].traits.takes_policy_classes
    if has_policy_classes and repeats_policy_classes(settings, algorithm):
        del settings["rl_module_spec"]
    paths = dataset_paths(settings, algorithm)
    if not paths:
        refuse_own_files(given_paths(settings), context)
    elif settings.get("env") is None and not has_stated_spaces(settings):
        settings.update(spaces_from_files(paths, settings))
    if settings.get("env") is None and has_stated_spaces(settings):
        settings.update(without_env(settings))
        added["num_env_runners"] = "there is no env to sample"
    defaults = common_defaults(settings, context)
    settings = names.merged(defaults, settings)
    env = probe_env(settings, context)
    context = context._replace(multi_agent=env.multi_agent)
    settings = _without_screen_size(settings, env)
    if paths:
        refuse_sampler_settings(settings, context, "recorded data")
    elif env.copies:
        settings = with_copies(settings, context, env.copies)
        added["num_envs_per_env_runner"] = "the env steps that many copies at once"
    if inherited:
        settings = without(settings, left_behind(settings, inherited, context))
    return add_required_settings(
        dataclasses.replace(plan_policies(settings, context, env), added=added, defaults=defaults)
    )


def _without_screen_size(settings: Settings, env: EnvInfo) -> Settings:
    """Scripts state `dim` for any image, and RLlib reads it only to shrink an Atari game's screen."""
    model = settings.get("model_config") or {}
    if "dim" not in model or model.get("custom_model"):
        return settings
    seen = [own["observation"] for own in env.spaces.values()]
    if any(map(is_screen, [*seen, *(own[0] for own in stated_spaces(settings).values())])):
        return settings
    return without(settings, ["model_config.dim"])


def plan_policies(settings: Settings, context: BuildContext, env: EnvInfo) -> BuildPlan:
    requests, scripted_policies = read_policies(settings, context), scripted_policies_in(settings)
    mapping = PolicyMapping(settings.get("policy_mapping_fn"), [*requests, *scripted_policies])
    bystanders = bystanders_in(env, mapping)
    if bystanders:
        spaces = {agent: own for agent, own in env.spaces.items() if agent not in bystanders}
        env = dataclasses.replace(env, spaces=spaces)
    padding = padding_of(settings)
    own_spaces, spaces_are_policies = find_own_spaces(env, mapping, requests, settings, padding)
    for name, request in requests.items():
        is_default = not why_not_default(names.merged(settings, request.overrides), context)
        if is_default and (request.policy_class or is_for_rllib(own_spaces[name]["observation"])):
            requests[name] = request._replace(
                overrides={**request.overrides, "network": table.RLLIBS_MODEL}
            )
    own = {name: names.merged(settings, request.overrides) for name, request in requests.items()}
    flattens = env.flattens["observation"] or bool(settings.get("flatten_observations"))
    bare = TrainingAdapterConfig(
        flattens={**env.flattens, "observation": flattens},
        max_steps=settings.get("horizon"),
        pads=padding.pads,
        max_sizes=padding.max_sizes,
        keeps_latest=any(
            map(has_episode_hooks, (settings, settings.get("evaluation_config") or {}))
        ),
        observation_fn=settings.get("observation_fn"),
        scripted_policies=scripted_policies,
        mapping=mapping,
        multi_agent=env.multi_agent,
        agents=tuple(env.spaces) if env.multi_agent else (),
        needs={name: needs_of(name, requests[name], own[name], context) for name in requests},
        own_spaces=own_spaces,
        spaces_are_policies=spaces_are_policies,
        bystanders=tuple(bystanders),
        spaces_only=env.description() if env.is_elsewhere else None,
        recorded_mask_key=settings.get("action_mask_key", "action_mask"),
    )
    models = {
        x: ModelRequest(x, own[x], bare.own_spaces[x], bare.needs[x], *bare.codecs_of(x))
        for x in own
    }
    wrapped = {name: plan_model(model, env, context) for name, model in models.items()}
    specs = {name: spec for name, spec in wrapped.items() if spec}
    users = {name: spec for name, spec in specs.items() if spec.network and not spec.is_default}
    layouts = {
        name: spec.layout
        for name, spec in specs.items()
        if not spec.is_default or spec.layout != Layout(spec.layout.core)
    }
    unexpected = None
    for name, model in models.items():
        if is_left_to_us(model, context) and not layouts.get(name, Layout(0)).choices:
            if mask_key_of(model, env):
                layouts[name] = with_mask(layouts.get(name, Layout(0)), model, env, redraws=True)
            else:
                unexpected = model.settings.get("action_mask_key", "action_mask")
    for name, layout in layouts.items():
        if layout.choices and callable(own[name].get("observation_filter")):
            raise UnsupportedError(
                f"Policy {name!r} has an action mask, which your own observation_filter would "
                'change. Use "MeanStdFilter", or filter the observations in the env.'
            )
    config = dataclasses.replace(
        bare,
        layouts=layouts,
        networks={name: spec.network_as_data() for name, spec in users.items()},
        is_filtered=any(
            own[x].get("observation_filter") not in (None, "NoFilter") for x in layouts
        ),
        unexpected_mask_key=unexpected,
    )
    policies = {
        x: PolicyPlan(
            request, config.needs[x], config.own_spaces[x], *config.codecs_of(x), {}, wrapped[x]
        )
        for x, request in requests.items()
    }
    return BuildPlan(context, settings, env, policies, config, {}, {})


def add_required_settings(plan: BuildPlan) -> BuildPlan:
    settings, added, stack = dict(plan.settings), dict(plan.added), STACKS[plan.context.stack]
    reads_data = bool(dataset_paths(settings, plan.context.algorithm))
    is_described = any(map(settings.get, ("evaluation_config", "evaluation_duration")))
    is_described |= reads_data and "num_env_runners" not in added
    if is_described and not any(
        map(settings.get, ("evaluation_interval", "evaluation_num_env_runners"))
    ):
        settings["evaluation_interval"] = NEVER
        added["evaluation_interval"] = "algo.evaluate() would otherwise sample as training does"
    recurrent = any(_is_recurrent(plan, policy_id) for policy_id in plan.policies)
    if reads_data:
        settings["batch_mode"] = "truncate_episodes"
    if recurrent and reads_data:
        raise UnsupportedError(
            f"{plan.context} trains on shuffled rows of a dataset, which a recurrent policy cannot "
            "learn from. Remove its memory, or put the history into the observation."
        )
    if any(_replays_memory(plan, policy_id) for policy_id in plan.policies):
        stack.config.check_recurrent_replay(settings, plan.context)
    for name, value, why in list(
        stack.config.required_settings(
            settings, plan.context, all_start=plan.env.all_start, recurrent=recurrent
        )
    ):
        settings[name], added[name] = value, why
    return dataclasses.replace(plan, settings=settings, added=added)


def _replays_memory(plan: BuildPlan, policy_id: str) -> bool:
    is_stock = plan.policies[policy_id].request.policy_class is None
    return plan.context.algorithm == "DQN" and is_stock and _is_recurrent(plan, policy_id)


def _is_recurrent(plan: BuildPlan, policy_id: str) -> bool:
    policy = plan.policies[policy_id]
    own = names.merged(plan.settings, policy.request.overrides)
    return bool(
        (own.get("model_config") or {}).get("use_lstm")
        or (policy.model_spec and policy.model_spec.is_recurrent)
        or STACKS[plan.context.stack].model.has_own_memory(own, policy_id)
    )


def to_native(plan: BuildPlan) -> Build:
    """The plan comes back with each policy's own keys, and with all warnings."""
    settings, context, stack = plan.settings, plan.context, STACKS[plan.context.stack]
    common = translate(settings, context)

    def variant(overrides: Settings) -> NativeConfig:
        return translate(names.merged(settings, overrides), context) if overrides else common

    evaluation = names.read(context.algorithm, settings.get("evaluation_config") or {})
    counts_episodes = settings.get("evaluation_duration_unit", "episodes") == "episodes"
    if counts_episodes and settings.get("num_envs_per_env_runner", 1) > 1:
        # With several, RLlib plays more episodes than were asked for, and favours short ones.
        evaluation.setdefault("num_envs_per_env_runner", 1)
    if settings.get("remote_worker_envs") and evaluation.get("num_envs_per_env_runner") == 1:
        evaluation.setdefault("remote_worker_envs", False)  # RLlib refuses that for one env
    in_evaluation = variant(evaluation)
    by_policy = {name: variant(policy.request.overrides) for name, policy in plan.policies.items()}
    policies = {
        name: policy._replace(keys=_changes(common, by_policy[name], policy.request.overrides))
        for name, policy in plan.policies.items()
    }
    adapter_config = _with_adapter_settings(plan.adapter_config, common, in_evaluation, evaluation)
    _check_data(adapter_config, plan)
    own = names.merged(settings, evaluation)
    evaluation_keys = _evaluation_keys(
        common, in_evaluation, evaluation, own["env"], adapter_config
    )
    options = {name: x.optimizer_options for name, x in by_policy.items() if x.optimizer_options}
    spec = algorithm_spec(settings, context, adapter_config)
    evaluation_env = creator_for(own["env"]), own.get("env_config") or {}
    spec = dataclasses.replace(spec, optimizer_options=options, evaluation_env=evaluation_env)

    keys = common.keys
    if evaluation.keys() & {"callbacks_class", *names.HOOK_FUNCTIONS}:
        callbacks = dispatcher_class(algorithm_spec(own, context, adapter_config))
        evaluation_keys[native_key(PROFILE, "callbacks_class")] = callbacks
    if evaluation_keys:
        keys["evaluation_config"] = evaluation_keys
    keys["env"] = _env_key(settings["env"], adapter_config, common)
    keys[native_key(PROFILE, "callbacks_class")] = dispatcher_class(spec)
    if "env_config" in keys:
        keys["env_config"] = copy.copy(keys["env_config"] or {})
    stack.model.set_policies(common, policies)
    if context.multi_agent:
        keys["policy_mapping_fn"] = adapter_config.mapping
    if keys.get("policies_to_train") and not callable(keys["policies_to_train"]):
        keys["policies_to_train"] = list(keys["policies_to_train"])
    if _has_no_action_to_scale(plan):
        keys["normalize_actions"] = None  # not False, which a saved config would carry on
    said = dict(plan.warnings)
    for each in (common, in_evaluation, *by_policy.values()):
        said.update(each.warnings)
    config = rllib_config(context, keys, settings.get("native_options") or {})
    is_cloning = context.algorithm in CLONING and not is_left_to_rllib(settings, context.algorithm)
    if (context.algorithm in MAIN_ALGORITHMS or is_cloning) and settings["framework"] == "torch":
        stack.config.add_mixins(config, context)
    return Build(dataclasses.replace(plan, policies=policies, warnings=said), config)


def _check_data(config: TrainingAdapterConfig, plan: BuildPlan) -> None:
    if config.output or (config.evaluation or config).output:
        pyarrow()
        for _, role, space, _ in plan.spaces():
            recorded_spec(role, space)
    if config.dataset:
        Dataset(config.dataset, config).check()


def rllib_config(context: BuildContext, keys: Settings, unchecked: Settings) -> RLlibConfig:
    """The release's own config, on the context's stack, with these native keys set."""
    config = algorithm_class(context.algorithm).get_default_config()
    if isinstance(config, dict):
        config = copy.deepcopy(config)
        for key, value in keys.items():
            (config["multiagent"] if key in MULTI_AGENT_KEYS else config)[key] = value
        return {**config, **unchecked}
    STACKS[context.stack].config.switch_on(config, context)
    for key, value in keys.items():
        setattr(config, key, value)
    return config.update_from_dict(unchecked) if unchecked else config


def _changes(common: NativeConfig, changed: NativeConfig, overrides: Settings) -> Settings:
    """The native keys that these overrides state, or make differ."""
    stated = set(map(common.context.key, overrides))
    return {
        key: value
        for key, value in changed.keys.items()
        if key in stated or key not in common.keys or not names.same(value, common.keys[key])
    }


def _with_adapter_settings(
    config: TrainingAdapterConfig,
    common: NativeConfig,
    in_evaluation: NativeConfig,
    evaluation: Settings,
) -> TrainingAdapterConfig:
    config = dataclasses.replace(config, **common.for_adapter)
    differences = dict(in_evaluation.for_adapter) if evaluation else {}
    if "horizon" in evaluation:
        differences["max_steps"] = evaluation["horizon"]
    if config.output and "output" not in evaluation:
        differences["output"] = None
    if not differences:
        return config
    return dataclasses.replace(config, evaluation=dataclasses.replace(config, **differences))


def _evaluation_keys(
    common: NativeConfig,
    changed: NativeConfig,
    overrides: Settings,
    env: object,
    adapter_config: TrainingAdapterConfig,
) -> Settings:
    context = common.context
    for name, value in overrides.items():
        if name in PLANNED_SETTINGS and name not in (
            *_MAY_DIFFER_IN_EVALUATION,
            *names.HOOK_FUNCTIONS,
        ):
            raise context.ignores(f"evaluation_config[{name!r}]", value)
    keys = {**(context.default("evaluation_config") or {}), **_changes(common, changed, overrides)}
    if _is_never_told_that_it_evaluates(adapter_config, common):
        own = dataclasses.replace(adapter_config.for_evaluation(), spaces_only=None, dataset=())
        keys["env"] = _env_key(env, own, common)
    elif "env" in overrides:
        keys["env"] = _env_key(env, adapter_config, common)
    if "policy_mapping_fn" in overrides:
        mapping = PolicyMapping(overrides["policy_mapping_fn"], adapter_config.mapping.policies)
        keys["multiagent"] = {"policy_mapping_fn": mapping}
    return keys


def _is_never_told_that_it_evaluates(config: TrainingAdapterConfig, common: NativeConfig) -> bool:
    """Tell whether evaluation needs an env class of its own, since its adapters would not notice."""
    if config.evaluation and not sees_envs(common.given):
        return True
    return (
        bool(config.spaces_only) and not STACKS[common.context.stack].runner.can_replace_stand_ins
    )


def _env_key(
    env: object, adapter_config: TrainingAdapterConfig, common: NativeConfig
) -> type | str:
    stack_elsewhere = None if sees_envs(common.given) else common.context.stack
    entry = entry_class(env, adapter_config, stack_elsewhere)
    if not common.given.get("remote_worker_envs"):
        return entry
    name = f"{entry.__name__}-{uuid.uuid4().hex[:8]}"  # RLlib would make a class an actor
    tune.register_env(name, functools.partial(entry))
    return name


def _has_no_action_to_scale(plan: BuildPlan) -> bool:
    """RLlib's walk over each action would then change nothing, at 8% of a quick env's step."""
    is_stated = plan.settings.keys() & {"normalize_actions", "module_to_env_connector"}
    kinds = {kind_of(x) for _, role, *both in plan.spaces() if role == "action" for x in both}
    is_left_to_us = not (is_stated or plan.adapter_config.scripted_policies)
    return is_left_to_us and kinds <= {"Discrete", "MultiDiscrete"}

"""Rewrites what an old project's config holds into today's settings. The build then knows none of it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from rlshim._algorithm.spec import callback_classes
from rlshim._build.base import defaults_of_entries, value_of
from rlshim._old_api.callbacks import postprocesses, todays_callbacks
from rlshim._old_api.hooks import OldApi
from rlshim._old_api.model_options import with_its_options
from rlshim._old_api.observation_fn import ObservationFunction
from rlshim._old_api.params import Params
from rlshim._policies.network_choice import ALGORITHMS
from rlshim._policies.requests import request_of, scripted_policies_in
from rlshim._releases import settings as table
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._settings import names
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import choose_stack, second_choice
from rlshim._stacks.interface import PolicyRequest
from rlshim._stacks.mixing import algorithm_of
from rlshim._types import Settings
from rlshim.errors import RlshimError, UnsupportedError

_Q_OPTIONS = {"hiddens": [256], "dueling": True}


def with_old_api(algorithm: str, given: Settings) -> Settings:
    settings, stack = dict(given), choose_stack(algorithm, given)
    if second_choice(algorithm, given) and any(map(postprocesses, callback_classes(given))):
        raise UnsupportedError(  # the build then turns to the old stack
            "on_postprocess_trajectory can change any column only on the old API stack. Choose "
            'api_stack("old"), or state the new one if it changes the rewards alone.'
        )
    requests = _requests(algorithm, settings)
    requests = {name: _without_repeats(algorithm, x, settings) for name, x in requests.items()}
    if not stack.traits.takes_policy_classes:
        requests = {name: _without_stock_class(algorithm, x) for name, x in requests.items()}
    _keep_model_options(algorithm, settings, requests)
    if algorithm in ALGORITHMS and not stack.traits.runs_model_v2:
        _wrap_custom_models(algorithm, settings, requests)
    for name, request in requests.items():
        settings["policies"] = {**settings["policies"], name: request.as_tuple()}
    _drop_lone_name(settings)
    options = _taken_over(settings)
    options["params"] = Params.of(algorithm, given)
    if settings.get("observation_fn"):
        settings["observation_fn"] = ObservationFunction(settings["observation_fn"])
    own = type(OldApi.__name__, (OldApi,), {"options": options})
    evaluation = names.read(algorithm, settings.get("evaluation_config") or {})
    for holder in (settings, evaluation):
        if holder is settings or "callbacks_class" in holder:
            holder["callbacks_class"] = [own, *todays_callbacks(callback_classes(holder), stack)]
    if "callbacks_class" in evaluation:
        settings["evaluation_config"] = evaluation
    return settings


def _requests(algorithm: str, settings: Settings) -> dict[str, PolicyRequest]:
    """Those that can be read. The build reports the others."""
    given, found = settings.get("policies"), {}
    if not isinstance(given, Mapping):
        return {}
    for name in given.keys() - scripted_policies_in(settings):
        with contextlib.suppress(RlshimError):
            found[name] = request_of(name, given[name], None, algorithm)
    return found


def _without_repeats(algorithm: str, request: PolicyRequest, settings: Settings) -> PolicyRequest:
    """Old projects give each policy a whole block of hyperparameters."""

    def differs(name: str, value: Any) -> bool:
        common = value_of(algorithm, settings, name)
        if isinstance(value, Mapping) and name in table.MERGED:
            common = {**defaults_of_entries(algorithm, settings, name), **(common or {})}
            return any(k not in common or not names.same(x, common[k]) for k, x in value.items())
        is_unasked = (
            name not in settings and not table.setting_named(name).traits & table.Is.PER_POLICY
        )
        return not (
            names.same(value, common) or (is_unasked and names.was_default(algorithm, name, value))
        )

    return request._replace(overrides={k: x for k, x in request.overrides.items() if differs(k, x)})


def _without_stock_class(algorithm: str, request: PolicyRequest) -> PolicyRequest:
    cls = request.policy_class
    is_stock = cls and cls.__module__.startswith("ray.rllib") and ".examples." not in cls.__module__
    return (
        request._replace(policy_class=None)
        if cls and is_stock and algorithm_of(cls) == algorithm
        else request
    )


def _keep_model_options(
    algorithm: str, settings: Settings, requests: dict[str, PolicyRequest]
) -> None:
    for name, request in requests.items():
        if "model_config" in request.overrides:
            own = names.merged(settings, request.overrides)["model_config"] or {}
            changes = with_its_options(algorithm, own)
            if changes:  # an empty dict would take the place of the policy's own
                overrides = names.merged(request.overrides, {"model_config": changes})
                requests[name] = request._replace(overrides=overrides)
    if settings.get("model_config"):
        model = settings["model_config"]
        settings["model_config"] = {**model, **with_its_options(algorithm, model)}


def _wrap_custom_models(
    algorithm: str, settings: Settings, requests: dict[str, PolicyRequest]
) -> None:
    common = _as_network(algorithm, settings)
    for name, request in requests.items():
        own = names.merged(settings, request.overrides)
        if request.overrides.keys() & {"model_config", *_Q_OPTIONS}:
            changes = _as_network(algorithm, own)
            if common and not changes:
                changes = {
                    "network": None,
                    "network_config": {},
                    "model_config": own.get("model_config") or {},
                }
            requests[name] = request._replace(overrides={**request.overrides, **changes})
    settings.update(common)


def _as_network(algorithm: str, settings: Settings) -> Settings:
    """The settings that run its `custom_model` as a `Network`, if it has one."""
    model = dict(settings.get("model_config") or {})
    if not model.get("custom_model") or settings.get("network"):
        return {}
    from rlshim._old_api.model_v2 import ModelV2Network, model_class

    model["custom_model"] = model_class(model["custom_model"])
    model.setdefault("vf_share_layers", algorithm != "PPO")  # as the old stack has it
    model["_disable_preprocessor_api"] = bool(settings.get("_disable_preprocessor_api"))
    config: Settings = {"model_config": model}
    if algorithm == "DQN":
        config["q_options"] = {name: settings.get(name, x) for name, x in _Q_OPTIONS.items()}
    rest = {"use_lstm": False, "max_seq_len": model.get("max_seq_len", 20)}
    return {"network": ModelV2Network, "network_config": config, "model_config": rest}


def _drop_lone_name(settings: Settings) -> None:
    """A lone policy trains anyway, and may get another name."""
    policies, trained = settings.get("policies"), settings.get("policies_to_train")
    is_lone = not policies or list([policies] if isinstance(policies, str) else policies) == [
        DEFAULT_POLICY
    ]
    if is_lone and not callable(trained) and list(trained or ()) == [DEFAULT_POLICY]:
        del settings["policies_to_train"]


def _taken_over(settings: Settings) -> Settings:
    """What `OldApi` carries out. RLlib would call `env_task_fn` before a result has its old keys."""
    lost = ["env_task_fn", *([] if PROFILE.writes_logs else ["logger_config", "logger_creator"])]
    taken = {name: settings.pop(name) for name in lost if name in settings}
    return {name: value for name, value in taken.items() if value}

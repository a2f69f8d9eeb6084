"""Gives a `custom_model` the entries of `custom_model_config` that its constructor names.

RLlib drops them all, in silence, if one is unknown, or if it wraps the model for DQN or an LSTM.
"""

from __future__ import annotations

from typing import Any

from ray.tune import registry

from rlshim._helpers import Parameters, imported
from rlshim._storing import stored
from rlshim._types import Settings, Space

_USUAL_PARAMETERS = 5  # the spaces, the outputs, the config and the name


def resolved(given: Any) -> Any:
    """A registered name is resolved here, since another process need not know it."""
    if not isinstance(given, str):
        return given
    if registry._global_registry.contains(registry.RLLIB_MODEL, given):
        return registry._global_registry.get(registry.RLLIB_MODEL, given)
    return imported(given) if "." in given else given


@stored
class GivenItsOptions:
    """The first base of a subclass of the user's model."""

    users_class: type

    def __init__(
        self, obs_space: Space, action_space: Space, num_outputs: int, model_config: Settings,
        name: str, **others: Any,
    ) -> None:  # fmt: skip
        given = {**others, **model_config["custom_model_config"]}
        usual = obs_space, action_space, num_outputs, model_config, name
        super().__init__(*usual, **Parameters(self.users_class).accepted(given))  # type: ignore[call-arg]


def with_its_options(algorithm: str, model: Settings) -> Settings:
    """Return the changes to a model config."""
    options = model.get("custom_model_config") or {}
    cls = resolved(model.get("custom_model")) if options else None
    if not isinstance(cls, type) or issubclass(cls, GivenItsOptions):
        return {}
    parameters = Parameters(cls)
    taken = parameters.accepted(options)
    is_wrapped = algorithm == "DQN" or model.get("use_lstm") or model.get("use_attention")
    is_named = taken.keys() & set(parameters.names[_USUAL_PARAMETERS:])
    if not taken or not (is_wrapped or (is_named and len(taken) < len(options))):
        return {}
    metaclass: Any = type(cls)
    return {"custom_model": metaclass(cls.__name__, (GivenItsOptions, cls), {"users_class": cls})}

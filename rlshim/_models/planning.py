"""Works out what each policy's model needs beyond RLlib's default: a mask, a critic, a `Network`."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from rlshim._codecs.conversions import Codec
from rlshim._codecs.observations import flat_codec, zero_based
from rlshim._codecs.specs import (
    Layout,
    kind_of,
    leaf_spaces,
    leaf_specs,
    leaves_in,
    leaves_of,
    parts_of,
    spec_of,
    width_of,
)
from rlshim._env.declarations import EnvInfo
from rlshim._helpers import Parameters, did_you_mean
from rlshim._models.images import is_image, is_image_shape
from rlshim._models.spec import ModelNeeds, ModelSpec
from rlshim._settings.context import BuildContext
from rlshim._stacks.choice import STACKS
from rlshim._types import Settings, Space
from rlshim.errors import ConfigError, EnvError, SpaceError

_ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN")
_NOT_WITH_A_NETWORK = ("use_lstm", "use_attention", "custom_model")


class ModelRequest(NamedTuple):
    policy_id: str
    settings: Settings  # the policy's own
    spaces: dict[str, Space]  # the env's, by role
    needs: ModelNeeds
    observations: Codec
    actions: Codec


def can_wrap(request: ModelRequest, context: BuildContext) -> bool:
    """Whether the model is RLlib's default or a `Network`, under an algorithm that rlshim wraps."""
    is_ours = request.needs.observations in (*STACKS, "flat") and request.needs.action_limits
    is_torch = request.settings["framework"] == "torch"
    return bool(is_ours) and is_torch and context.algorithm in _ALGORITHMS


def plan_model(request: ModelRequest, env: EnvInfo, context: BuildContext) -> ModelSpec | None:
    """None if RLlib's default model, or the user's own, serves as it is."""
    settings, space, core = request.settings, request.spaces["observation"], request.observations
    if not can_wrap(request, context):
        for name in ("network", "centralized_critic"):
            if settings.get(name):
                remedy = f"It is for {', '.join(_ALGORITHMS)} on torch, with no model or connector of your own"
                raise context.ignores(name, settings[name], remedy)
        return None
    try:
        flat = flat_codec(space)
    except SpaceError:  # only this stack's own preprocessor takes it
        return None
    model, plain = settings.get("model_config") or {}, Layout(width_of(flat.spec))
    layout = _with_mask(_with_state(plain, request, env, context), request, env, context)
    leaves = leaves_in(spec_of(space, None if layout.mask_is_in_info else layout.mask_key))
    model_spec = ModelSpec(layout, core.space, context.algorithm == "DQN")
    if settings.get("network"):
        return _with_network(dataclasses.replace(model_spec, leaves=leaves), request, context)
    if layout.state:
        _check_default_critic(model, core.space, request.needs, context)
        return dataclasses.replace(model_spec, core_space=flat.space)
    is_asked_flat = env.flattens["observation"] or settings.get("flatten_observations")
    if STACKS[context.stack].model.flattens_images_in_dicts and core.is_flat and not is_asked_flat:
        pairs = zip(leaves_of(leaves), leaf_specs(flat.spec))
        images = (
            x
            for x, spec in pairs
            if spec.get("type") == "Box" and is_image_shape(x.shape, request.needs)
        )
        model_spec = dataclasses.replace(model_spec, images=tuple(images))
    is_needed = model_spec.images or layout != plain or model.get("lstm_use_prev_action")
    return model_spec if is_needed else None


def _with_state(
    layout: Layout, request: ModelRequest, env: EnvInfo, context: BuildContext
) -> Layout:
    if not request.settings.get("centralized_critic"):
        return layout
    if context.algorithm != "PPO":
        raise context.ignores("centralized_critic", True, "It is for PPO")
    if env.state_size:
        return layout._replace(state=env.state_size, state_is_envs=True)
    if not env.declares_agents:
        raise ConfigError(
            f"centralized_critic has nothing to show the critic of {request.policy_id!r}: the env "
            "has no state(), and declares no agents. Give it state(), or possible_agents."
        )
    everyone = (flat_codec(env.space("observation", agent)) for agent in env.spaces)
    return layout._replace(state=sum(width_of(codec.spec) for codec in everyone))


def mask_key_of(request: ModelRequest, env: EnvInfo) -> str | None:
    """None if the env shows no mask at its start, and the config names none."""
    key = request.settings.get("action_mask_key", "action_mask")
    is_shown = key in (parts_of(request.spaces["observation"]) or ()) or key in env.info_keys
    return key if is_shown or "action_mask_key" in request.settings else None


def _with_mask(
    layout: Layout, request: ModelRequest, env: EnvInfo, context: BuildContext
) -> Layout:
    key, settings, actions = mask_key_of(request, env), request.settings, request.spaces["action"]
    is_distribution = settings.get("num_atoms", 1) > 1
    if key is None or kind_of(actions) not in ("Discrete", "MultiDiscrete"):
        return layout
    if is_distribution and not STACKS[context.stack].model.masks_distributions:
        return layout
    choices, start = tuple(spec_of(actions)["choices"]), layout.core + layout.state
    is_observed = key in (parts_of(request.spaces["observation"]) or ())
    if is_observed:
        leaves = leaves_of(leaves_in(spec_of(request.spaces["observation"]))[key])
        size = sum(int(np.prod(leaf.shape)) for leaf in leaves)
        if size != sum(choices):
            raise EnvError(
                f"Agent {next(iter(env.spaces))!r}, step 0: its observation's {key!r} has {size} "
                f"entries for {sum(choices)} actions. Correct it, or turn masks off with "
                "environment(action_mask_key=None)."
            )
        if not (any(leaf.choices for leaf in leaves) or settings.get("_disable_preprocessor_api")):
            start = leaves[0].start
    return layout._replace(
        mask_key=key,
        mask_start=start,
        mask_is_in_info=not is_observed,
        choices=choices,
        enumerates=request.actions.spec["kind"] == "enumerated",
    )


def _with_network(model_spec: ModelSpec, request: ModelRequest, context: BuildContext) -> ModelSpec:
    from rlshim._models.network import Network, check_shapes

    settings, outputs = request.settings, _outputs_for(request.actions.space)
    network = settings["network"]
    if not (isinstance(network, type) and issubclass(network, Network)):
        raise ConfigError(
            f"network is {network!r:.80}. Give a subclass of rlshim.Network, not an instance."
        )
    unused = {key: (settings.get("model_config") or {}).get(key) for key in _NOT_WITH_A_NETWORK}
    unused.update(noisy=settings.get("noisy"), num_atoms=settings.get("num_atoms", 1) > 1)
    for name, value in unused.items():
        if value:
            raise context.ignores(name, value, f"{network.__name__} is the whole model; remove one")
    arguments = {
        **{"observation_space": zero_based(request.spaces["observation"]), "num_outputs": outputs},
        **{"action_space": request.spaces["action"], "state_size": model_spec.layout.state},
    }
    given = dict(settings.get("network_config") or {})
    model_spec = dataclasses.replace(
        model_spec, network=network, network_config=given, arguments=arguments
    )
    _check_arguments(model_spec)
    built = model_spec.build_network()
    if built.initial_state() and model_spec.is_q:
        raise context.ignores(f"{network.__name__}.initial_state", "...", "Use PPO, APPO or IMPALA")
    check_shapes(built, model_spec.layout, outputs, needs_values=not model_spec.is_q)
    return dataclasses.replace(model_spec, is_recurrent=bool(built.initial_state()))


def _check_arguments(model_spec: ModelSpec) -> None:
    assert model_spec.network is not None
    name, parameters = model_spec.network.__name__, Parameters(model_spec.network)
    unknown = (
        model_spec.network_config.keys() - parameters.accepted(model_spec.network_config).keys()
    )
    if unknown:
        key = min(unknown)
        hint = did_you_mean(key, parameters.names)
        raise ConfigError(
            f"network_config has {key!r}, which {name} does not take.{hint} Remove it."
        )
    missing = set(parameters.required[2:]) - {*model_spec.network_config, *model_spec.arguments}
    if missing:
        raise ConfigError(
            f"{name} needs {sorted(missing)}. Give that in rl_module(network_config=...)."
        )


def _check_default_critic(
    model: Settings, space: Space, needs: ModelNeeds, context: BuildContext
) -> None:
    has_image = any(is_image(leaf, needs) for _, leaf in leaf_spaces(space))
    if has_image or any(map(model.get, ("use_lstm", "use_attention", "vf_share_layers"))):
        remedy = (
            "It needs the default MLP with vf_share_layers=False, or a Network with central_value()"
        )
        raise context.ignores("centralized_critic", True, remedy)


def _outputs_for(space: Space) -> int:
    """Logits for choices, and for real numbers the means and then the logarithms of the deviations."""
    leaves = [leaf for _, leaf in leaf_spaces(space)]
    reals = sum(np.prod(leaf.shape) for leaf in leaves if kind_of(leaf) == "Box")
    return int(
        2 * reals + sum(np.sum(getattr(leaf, "nvec", getattr(leaf, "n", 0))) for leaf in leaves)
    )

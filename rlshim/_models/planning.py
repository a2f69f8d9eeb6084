"""Works out what each policy's model needs beyond RLlib's default: a mask, a critic, a `Network`."""

from __future__ import annotations

import dataclasses

import numpy as np

from rlshim._codecs.observations import flat_codec, zero_based
from rlshim._codecs.specs import (
    Layout,
    kind_of,
    leaf_spaces,
    leaf_specs,
    leaves_in,
    leaves_of,
    spec_of,
    width_of,
)
from rlshim._env.declarations import EnvInfo
from rlshim._helpers import Parameters, did_you_mean
from rlshim._models.images import is_image, is_image_shape
from rlshim._models.masking import mask_key_of, with_mask
from rlshim._models.spec import ModelNeeds, ModelRequest, ModelSpec
from rlshim._settings.context import BuildContext
from rlshim._stacks.choice import STACKS
from rlshim._types import Settings, Space
from rlshim.errors import ConfigError, SpaceError

_ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN")
_NOT_WITH_A_NETWORK = ("use_lstm", "use_attention", "custom_model")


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
        return _soft_model(request, env, context)
    try:
        flat = flat_codec(space)
    except SpaceError:  # only this stack's own preprocessor takes it
        return None
    model, plain = settings.get("model_config") or {}, Layout(width_of(flat.spec))
    layout = _with_state(plain, request, env, context)
    if settings.get("num_atoms", 1) == 1 or STACKS[context.stack].model.masks_distributions:
        layout = with_mask(layout, request, env)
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


def _soft_model(request: ModelRequest, env: EnvInfo, context: BuildContext) -> ModelSpec | None:
    """SAC's default networks, if they have a mask to obey. It is appended, so it makes all flat."""
    is_default = request.needs.observations in STACKS and request.needs.action_limits
    if not (context.algorithm == "SAC" and is_default and request.settings["framework"] == "torch"):
        return None
    space = request.spaces["observation"]
    if any(is_image(leaf, request.needs) for _, leaf in leaf_spaces(space)) or not mask_key_of(
        request, env
    ):
        return None
    flat = flat_codec(space)
    layout = with_mask(Layout(width_of(flat.spec)), request, env)
    layout = layout._replace(mask_start=layout.core)
    return ModelSpec(layout, flat.space, is_q=False, is_soft=True) if layout.choices else None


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

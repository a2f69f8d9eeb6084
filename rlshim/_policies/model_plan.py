"""Works out each policy's model: the default network, a `Network`, or RLlib's own with a mask."""

from __future__ import annotations

import dataclasses
import zlib

import numpy as np

from rlshim._codecs.observations import flat_codec, zero_based
from rlshim._codecs.previous import action_parts
from rlshim._codecs.specs import (
    OPAQUE,
    Layout,
    children_of,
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
from rlshim._models.convolutions import convolutions, filters_for
from rlshim._models.spec import ModelRequest, ModelSpec, takes_vectors
from rlshim._policies.masking import mask_key_of, with_mask
from rlshim._policies.network_choice import (
    ALGORITHMS,
    extends_default,
    network_keys,
    users_network,
    why_not_default,
)
from rlshim._releases.checkpoints import ATARI_SCREEN
from rlshim._releases.settings import INITIALIZER_KEYS, RLLIBS_MODEL
from rlshim._releases.support import MAIN_ALGORITHMS
from rlshim._settings.context import BuildContext
from rlshim._stacks.choice import STACKS
from rlshim._stacks.images import is_image
from rlshim._types import Settings, Space
from rlshim.errors import ConfigError

_CRITIC = "centralized_critic"
_NOT_WITH_A_NETWORK = ("use_lstm", "use_attention", "custom_model")


def can_wrap(request: ModelRequest, context: BuildContext) -> bool:
    """Whether the model is RLlib's default or a `Network`, under an algorithm that rlshim wraps."""
    needs = request.needs
    is_ours = (needs.follows_a_stack or needs.observations == "flat") and needs.action_limits
    is_torch = request.settings["framework"] == "torch"
    return bool(is_ours) and is_torch and context.algorithm in ALGORITHMS


def is_screen(space: Space) -> bool:
    """Of an Atari game. RLlib's preprocessors shrink it."""
    return kind_of(space) == "Box" and space.shape[:-1] == ATARI_SCREEN


def is_for_rllib(space: Space) -> bool:
    """Whether only RLlib's preprocessors take it."""
    return is_screen(space) or OPAQUE in leaf_specs(spec_of(space))


def plan_model(request: ModelRequest, env: EnvInfo, context: BuildContext) -> ModelSpec | None:
    """None if RLlib's default model, or the user's own, serves as it is."""
    settings, space, core = request.settings, request.spaces["observation"], request.observations
    is_network = request.needs.is_ours or users_network(settings)
    if not can_wrap(request, context):
        for name, value in ("network", is_network), (_CRITIC, settings.get(_CRITIC)):
            if value:
                remedy = f"It is for {', '.join(ALGORITHMS)} on torch, with no model or connector of your own"
                if (settings.get("model_config") or {}).get("custom_model"):
                    remedy += ". Write a Network in place of the custom_model"
                raise context.ignores(name, value, remedy)
        return _soft_model(request, env, context)
    if OPAQUE in leaf_specs(spec_of(space)):  # only this stack's own preprocessor takes it
        return None
    plain = Layout(width_of(flat_codec(space).spec))
    layout = _with_state(plain, request, env, context)
    is_rllibs = takes_vectors(settings.get("network"))
    if is_rllibs and layout.state:
        remedy = "A custom_model is never shown the state. Write a Network with central_value()"
        raise context.ignores(_CRITIC, True, remedy)
    if request.needs.is_ours or is_rllibs:
        layout = _with_previous(layout, request, context)
    can_mask = settings.get("num_atoms", 1) == 1 or STACKS[context.stack].model.masks_distributions
    if can_mask and not is_rllibs:
        layout = with_mask(layout, request, env)
    model_spec = ModelSpec(layout, core.space, context.algorithm == "DQN")
    is_asked_flat = env.flattens["observation"] or settings.get("flatten_observations")
    if not is_network:
        _check_rllibs_model(request, context, bool(is_asked_flat))
        return model_spec if layout != plain or _has_faulty_lstm(request, context) else None

    arguments = {
        "observation_space": zero_based(space),
        "num_outputs": _outputs_for(request.actions.space),
        **{"action_space": request.spaces["action"], "state_size": layout.state},
    }
    seed = settings.get("seed")
    model_spec = dataclasses.replace(
        model_spec,
        arguments=arguments,
        leaves=leaves_in(spec_of(space, None if layout.mask_is_in_info else layout.mask_key)),
        seed=None if seed is None else zlib.crc32(f"{seed} {_name(request, context)}".encode()),
    )
    if request.needs.is_ours or is_rllibs:
        arguments["action_space"] = request.actions.space
    if is_rllibs:
        arguments["layout"] = layout
    if not request.needs.is_ours:
        return _with_network(model_spec, request, context)
    if is_asked_flat:
        arguments["observation_space"] = core.space
    return _with_default_network(model_spec, request, context)


def _has_faulty_lstm(request: ModelRequest, context: BuildContext) -> bool:
    """Whether RLlib's own would fail on these actions, unless it is wrapped."""
    model = request.settings.get("model_config") or {}
    is_nested = children_of(request.actions.space) is not None
    trips = is_nested and STACKS[context.stack].model.trips_on_nested_sequences
    return bool(model.get("lstm_use_prev_action") or (model.get("use_lstm") and trips))


def _name(request: ModelRequest, context: BuildContext) -> str:
    return request.policy_id if context.multi_agent else ""


def _with_previous(layout: Layout, request: ModelRequest, context: BuildContext) -> Layout:
    settings = request.settings
    keys = network_keys(settings if request.needs.is_ours else settings["network_config"], context)
    if keys["use_lstm"] and keys["lstm_use_prev_action"]:
        is_scaled = settings.get("normalize_actions", context.default("normalize_actions"))
        parts = action_parts(spec_of(request.actions.space, is_emitted=True), bool(is_scaled))
        layout = layout._replace(previous_action=tuple(parts))
    return layout._replace(previous_reward=bool(keys["use_lstm"] and keys["lstm_use_prev_reward"]))


def _with_default_network(
    model_spec: ModelSpec, request: ModelRequest, context: BuildContext
) -> ModelSpec:
    from rlshim._models.default_network import DefaultNetwork
    from rlshim._models.initializers import initializer

    layout, keys = model_spec.layout, network_keys(request.settings, context)
    if layout.state and keys["vf_share_layers"]:
        raise context.ignores("vf_share_layers", True, "A central critic has layers of its own")
    if keys["free_log_std"] and kind_of(request.actions.space) != "Box":
        raise context.ignores("free_log_std", True, "It is for a Box of actions; remove it")
    for leaf in leaves_of(leaves_in(spec_of(model_spec.arguments["observation_space"]))):
        filters = not leaf.choices and filters_for(leaf.shape, keys["conv_filters"])
        convolutions(leaf.shape, filters or ())  # it raises here, and not in an env runner
    initializers = {key: keys[key] for key in INITIALIZER_KEYS if keys[key] is not None}
    for key in initializers:  # it raises here, and not in an env runner
        initializer(key.replace("_kwargs", ""), initializers)
    config = {
        **Parameters(DefaultNetwork).accepted(keys),
        **({"initializers": initializers} if initializers else {}),
        "previous_size": layout.previous.stop - layout.previous.start,
        "q_values": model_spec.is_q,
        "dueling": bool(request.settings.get("dueling", True)),
    }
    network = request.settings["network"] if extends_default(request.settings) else DefaultNetwork
    if network is not DefaultNetwork:
        config.update(request.settings.get("network_config") or {})
        _check_subclass(network, config, context)
    return dataclasses.replace(
        model_spec,
        network=network,
        network_config=config,
        is_default=True,
        is_recurrent=bool(keys["use_lstm"]),
    )


def _check_subclass(network: type, keywords: Settings, context: BuildContext) -> None:
    """Training, `Actor` and ONNX run the default network's layers, and not its methods."""
    from rlshim._models.default_network import DefaultNetwork

    name = network.__name__
    for method in ("forward", "initial_state", "central_value"):
        if getattr(network, method) is not getattr(DefaultNetwork, method):
            raise ConfigError(
                f"{name}.{method}() would never be called. To change what the network computes, "
                "derive it from rlshim.Network, with the parts of rlshim.nn."
            )
    if len(Parameters(network).accepted(keywords)) < len(keywords):
        raise ConfigError(
            f"{name} must take the keywords of the default network. Give its constructor "
            "`**options`, and pass those on to super().__init__."
        )
    _check_extra_loss(network, context)


def _check_extra_loss(network: type, context: BuildContext) -> None:
    from rlshim._models.network import has_extra_loss

    if hasattr(network, "custom_loss"):
        raise ConfigError(
            f"{network.__name__}.custom_loss() would never be called. Define extra_loss(batch), "
            "which returns the term to add."
        )
    if has_extra_loss(network) and context.algorithm not in MAIN_ALGORITHMS:
        remedy = "It is for PPO, APPO, IMPALA and DQN"
        raise context.ignores("extra_loss", network.__name__, remedy)


def _check_rllibs_model(request: ModelRequest, context: BuildContext, is_asked_flat: bool) -> None:
    cause = why_not_default(request.settings, context)
    remedy = f"RLlib's own model is used for the sake of `{cause}`. Remove that, or write a Network"
    if request.settings.get(_CRITIC):
        raise context.ignores(_CRITIC, True, remedy)
    loses_images = request.observations.is_flat and not is_asked_flat
    if loses_images and STACKS[context.stack].model.flattens_images_in_dicts:
        if any(is_image(x, request.needs) for _, x in leaf_spaces(request.spaces["observation"])):
            raise ConfigError(
                f"{context} has no CNN for an image inside a Dict or Tuple. {remedy}, or set "
                "environment(flatten_observations=True)."
            )


def _soft_model(request: ModelRequest, env: EnvInfo, context: BuildContext) -> ModelSpec | None:
    """SAC's default networks, if they have a mask to obey. It is appended, so it makes all flat."""
    is_default = request.needs.follows_a_stack and request.needs.action_limits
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
            f"network is {network!r:.80}. Give a subclass of rlshim.Network, not an instance, "
            f"or {RLLIBS_MODEL!r} for RLlib's own default model."
        )
    if extends_default(settings):
        cause = why_not_default(settings, context) or "this observation space"
        raise context.ignores("network", network, f"The default network does not cover `{cause}`")
    unused = {key: (settings.get("model_config") or {}).get(key) for key in _NOT_WITH_A_NETWORK}
    unused.update(noisy=settings.get("noisy"), num_atoms=settings.get("num_atoms", 1) > 1)
    for name, value in unused.items():
        if value:
            raise context.ignores(name, value, f"{network.__name__} is the whole model; remove one")
    given = dict(settings.get("network_config") or {})
    model_spec = dataclasses.replace(model_spec, network=network, network_config=given)
    _check_arguments(model_spec)
    _check_extra_loss(network, context)
    built = model_spec.build_network()
    if not takes_vectors(network):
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


def _outputs_for(space: Space) -> int:
    """Logits for choices, and for real numbers the means and then the logarithms of the deviations."""
    leaves = [leaf for _, leaf in leaf_spaces(space)]
    reals = sum(np.prod(leaf.shape) for leaf in leaves if kind_of(leaf) == "Box")
    return int(
        2 * reals + sum(np.sum(getattr(leaf, "nvec", getattr(leaf, "n", 0))) for leaf in leaves)
    )

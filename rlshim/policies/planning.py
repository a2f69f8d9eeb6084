"""Works out what each policy's model needs beyond RLlib's default: a mask, a critic, a `Network`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from rlshim.envs.source.dialects import ONLY_AGENT
from rlshim.envs.stand_in import first_look
from rlshim.envs.view.multi_agent import MultiAgentView
from rlshim.errors import ConfigError, EnvError, SpaceError
from rlshim.helpers.signatures import Parameters
from rlshim.helpers.suggestions import did_you_mean
from rlshim.networks.layout import Layout, leaves_of
from rlshim.policies.encoding import TrainingViewConfig
from rlshim.settings.context import BuildContext
from rlshim.spaces.codecs import plain_codec
from rlshim.spaces.convert import parts_of
from rlshim.spaces.flat_observations import FlatCodec, leaf_codecs
from rlshim.spaces.library import kind_of
from rlshim.spaces.roles import ROLES
from rlshim.stacks import STACKS
from rlshim.stacks.blueprint import Blueprint
from rlshim.stacks.images import is_image

_ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN")
_NOT_WITH_A_NETWORK = ("use_lstm", "use_attention", "custom_model")


class Planner:
    def __init__(self, view: Any, view_config: TrainingViewConfig, context: BuildContext) -> None:
        self._view, self._config, self._context = view, view_config, context
        self._stack = STACKS[context.stack]
        self.warnings: dict[str, str] = {}

    @functools.cached_property
    def _first_look(self) -> tuple[set[Any], int | None]:
        return first_look(self._view)

    def blueprint(self, policy_id: str, settings: dict[str, Any]) -> Blueprint | None:
        """None if RLlib's default model, or the user's own, serves as it is."""
        own, needs = self._config.own_spaces[policy_id], self._config.needs[policy_id]
        model = settings.get("model_config") or {}
        is_ours = needs.observations in (*STACKS, "flat") and needs.head is not None
        is_open = (
            is_ours and self._context.algorithm in _ALGORITHMS and settings["framework"] == "torch"
        )
        for name in ("network", "centralized_critic"):
            if settings.get(name) and not is_open:
                remedy = f"It is for {', '.join(_ALGORITHMS)} on torch, with no model or connector of your own"
                raise self._context.ignores(name, settings[name], remedy)
        key = settings.get("action_mask_key", "action_mask")
        if not is_open:
            has_own_model = needs.head is None or (
                not is_ours and not settings.get("env_to_module_connector")
            )
            if key in (parts_of(own["observation"]) or ()) and not has_own_model:
                self._cannot_mask(
                    key, "rlshim masks PPO, APPO, IMPALA and DQN on torch, with no connector"
                )
            return None
        core, actions = (self._config.policy_codec(role, own[role], policy_id) for role in ROLES)
        try:
            flat = FlatCodec(own["observation"])
        except SpaceError:  # only this stack's own preprocessor takes it
            return None
        layout = self._with_state(Layout(flat.size), policy_id, settings)
        layout = self._with_mask(layout, flat, own, actions.space, settings)
        leaves = flat.leaves(None if layout.mask_is_in_info else layout.mask_key)
        blueprint = Blueprint(layout, core.space, self._context.algorithm == "DQN")
        if settings.get("network"):
            blueprint.leaves = leaves
            self._add_network(blueprint, settings, flat.plain.space, own["action"], actions.space)
        elif layout.state:
            _check_default_critic(model, core.space, needs, self._context)
            blueprint.core_space = flat.space
        elif (
            self._stack.flattens_images_in_dicts
            and isinstance(core, FlatCodec)
            and not self._config.flattens["observation"]
        ):
            spaces = (leaf.space for _, leaf in leaf_codecs(flat.plain))
            blueprint.images = tuple(
                x for x, space in zip(leaves_of(leaves), spaces) if is_image(space, needs)
            )
        is_needed = blueprint.network or blueprint.images or layout != Layout(flat.size)
        return blueprint if is_needed or model.get("lstm_use_prev_action") else None

    def _with_state(self, layout: Layout, policy_id: str, settings: dict[str, Any]) -> Layout:
        if not settings.get("centralized_critic"):
            return layout
        if self._context.algorithm != "PPO":
            raise self._context.ignores("centralized_critic", True, "It is for PPO")
        size = self._first_look[1]
        if size:
            return layout._replace(state=size, state_is_envs=True)
        if not isinstance(self._view, MultiAgentView) or not self._view._roster.declares_agents:
            raise ConfigError(
                f"centralized_critic has nothing to show the critic of {policy_id!r}: the env has "
                "no state(), and declares no agents. Give it state(), or possible_agents."
            )
        return layout._replace(state=sum(codec.size for codec in self._view.flat_codecs().values()))

    def _with_mask(
        self,
        layout: Layout,
        flat: FlatCodec,
        own: dict[str, Any],
        emitted: Any,
        settings: dict[str, Any],
    ) -> Layout:
        key, actions = settings.get("action_mask_key", "action_mask"), own["action"]
        is_observed = key is not None and key in (parts_of(own["observation"]) or ())
        if key is None or kind_of(actions) not in ("Discrete", "MultiDiscrete"):
            if is_observed:
                self._cannot_mask(key, "rlshim masks Discrete and MultiDiscrete actions")
            return layout
        if not (is_observed or "action_mask_key" in settings or key in self._first_look[0]):
            self._config.unexpected_mask_key = key
            return layout
        if settings.get("num_atoms", 1) > 1 and not self._stack.masks_distributions:
            self._cannot_mask(key, "with num_atoms, rlshim masks on the other API stack alone")
            return layout
        is_single = kind_of(actions) == "Discrete"
        choices = tuple(map(int, np.ravel(actions.n if is_single else actions.nvec)))
        start = layout.core + layout.state
        if is_observed:
            leaves = leaves_of(flat.leaves()[key])
            size = sum(int(np.prod(leaf.shape)) for leaf in leaves)
            if size != sum(choices):
                agent = self._view.possible_agents[0] if self._context.multi_agent else ONLY_AGENT
                raise EnvError(
                    f"Agent {agent!r}, step 0: its observation's {key!r} has {size} entries for "
                    f"{sum(choices)} actions. Correct it, or turn masks off with "
                    "environment(action_mask_key=None)."
                )
            is_flat = not any(leaf.choices for leaf in leaves) and not settings.get(
                "_disable_preprocessor_api"
            )
            start = leaves[0].start if is_flat else start
        return layout._replace(
            mask_key=key,
            mask_start=start,
            mask_is_in_info=not is_observed,
            choices=choices,
            enumerates=not is_single and kind_of(emitted) == "Discrete",
        )

    def _cannot_mask(self, key: str, why: str) -> None:
        self.warnings[key] = (
            f"{self._context} does not obey {key!r} here: {why}. Change that, or say "
            "environment(action_mask_key=None)."
        )

    def _add_network(
        self,
        blueprint: Blueprint,
        settings: dict[str, Any],
        observations: Any,
        actions: Any,
        emitted: Any,
    ) -> None:
        from rlshim.networks.checks import check_shapes
        from rlshim.networks.network import Network

        network, context = settings["network"], self._context
        if not (isinstance(network, type) and issubclass(network, Network)):
            raise ConfigError(
                f"network is {network!r:.80}. Give a subclass of rlshim.Network, not an instance."
            )
        unused = {key: (settings.get("model_config") or {}).get(key) for key in _NOT_WITH_A_NETWORK}
        unused.update(noisy=settings.get("noisy"), num_atoms=settings.get("num_atoms", 1) > 1)
        for name in filter(unused.get, unused):
            raise context.ignores(
                name, unused[name], f"{network.__name__} is the whole model; remove one"
            )
        blueprint.network, blueprint.network_config = (
            network,
            dict(settings.get("network_config") or {}),
        )
        blueprint.arguments = {
            **{"observation_space": observations, "num_outputs": _outputs_for(emitted)},
            **{"action_space": actions, "state_size": blueprint.layout.state},
        }
        _check_arguments(blueprint)
        runner = blueprint.runner()
        blueprint.is_recurrent = bool(runner.initial_state())
        if blueprint.is_recurrent and blueprint.is_q:
            raise context.ignores(
                f"{network.__name__}.initial_state", "...", "Use PPO, APPO or IMPALA"
            )
        check_shapes(
            runner, blueprint.layout, _outputs_for(emitted), needs_values=not blueprint.is_q
        )


def _check_arguments(blueprint: Blueprint) -> None:
    assert blueprint.network is not None
    name, parameters = blueprint.network.__name__, Parameters(blueprint.network)
    for key in sorted(
        blueprint.network_config.keys() - parameters.accepted(blueprint.network_config).keys()
    ):
        hint = did_you_mean(key, parameters.names)
        raise ConfigError(
            f"network_config has {key!r}, which {name} does not take.{hint} Remove it."
        )
    missing = set(parameters.required[2:]) - {*blueprint.network_config, *blueprint.arguments}
    if missing:
        raise ConfigError(
            f"{name} needs {sorted(missing)}. Give that in rl_module(network_config=...)."
        )


def _check_default_critic(
    model: dict[str, Any], space: Any, needs: Any, context: BuildContext
) -> None:
    has_image = any(is_image(leaf.space, needs) for _, leaf in leaf_codecs(plain_codec(space)))
    if has_image or any(map(model.get, ("use_lstm", "use_attention", "vf_share_layers"))):
        remedy = (
            "It needs the default MLP with vf_share_layers=False, or a Network with central_value()"
        )
        raise context.ignores("centralized_critic", True, remedy)


def _outputs_for(space: Any) -> int:
    """Logits for choices, and for real numbers the means and then the logarithms of the deviations."""
    leaves = [leaf.space for _, leaf in leaf_codecs(plain_codec(space))]
    reals = sum(np.prod(leaf.shape) for leaf in leaves if kind_of(leaf) == "Box")
    return int(
        2 * reals + sum(np.sum(getattr(leaf, "nvec", getattr(leaf, "n", 0))) for leaf in leaves)
    )

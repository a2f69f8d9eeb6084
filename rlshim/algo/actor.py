"""`Actor`: from the env's observation to an action that the env accepts."""

from __future__ import annotations

import functools
import warnings
from typing import Any, Hashable, Iterable, Mapping

from ray.rllib.env.env_context import EnvContext
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlshim.envs.adapt import adapt
from rlshim.envs.view.extras import keep_signs
from rlshim.envs.view.single_agent import SingleAgentView
from rlshim.errors import ConfigError, RlshimWarning, SpaceError
from rlshim.policies.mapping import mapping_of
from rlshim.results.recorder import configured_like, view_config_of
from rlshim.spaces.codecs import Codec, Misfit, plain_codec
from rlshim.spaces.convert import convert
from rlshim.spaces.library import kind_of
from rlshim.spaces.packed import PackedCodec
from rlshim.spaces.roles import ROLES
from rlshim.stacks import Algorithm, stack_of
from rlshim.stacks.interface import Inference


class Actor:
    """Acts with one policy of a built algorithm, and follows its weights as it trains.

    Observations and actions are in the env's own spaces. A recurrent policy remembers each
    `agent_id` apart, until `reset()`.
    """

    def __init__(self, algo: Algorithm, policy_id: str | None = None) -> None:
        stack, view_config = stack_of(algo), view_config_of(algo)
        scripts, policies = view_config.scripts if view_config else {}, stack.policy_ids(algo)
        if policy_id is None and len(policies) == 1:
            (policy_id,) = policies
        if policy_id is None or policy_id not in (*policies, *scripts):
            raise ConfigError(
                f"The algorithm has no policy {policy_id!r}. Pass one of {[*policies, *scripts]}."
            )
        self.policy_id = policy_id
        self._memories: dict[Hashable, dict[str, Any]] = {}
        self._script = scripts.get(policy_id)
        self.mask_key: str | None = None  # of the mask in the env's infos, if it obeys one
        if self._script:
            return
        self._inference = stack.inference(algo, policy_id)
        like = configured_like(algo, policy_id)
        if view_config and like:
            own = view_config.own_spaces[like]
            codecs = [view_config.policy_codec(role, own[role], like) for role in ROLES]
        else:
            codecs = _codecs_from_env(algo, self._inference, policy_id)
        self._encode, self._decode = codecs[0].encode, codecs[1].decode
        self._packed = codecs[0] if isinstance(codecs[0], PackedCodec) else None
        if self._packed and self._packed.layout.mask_is_in_info:
            self.mask_key = self._packed.layout.mask_key
        self._filters = None
        if self._packed and view_config and view_config.is_filtered:
            self._filters = functools.partial(stack.filters, stack.local_sampler(algo), policy_id)
        space = self._inference.action_space
        is_choice = kind_of(space) in ("Discrete", "MultiDiscrete")
        squashed = algo.config["normalize_actions"] and not is_choice
        self._bounds = get_base_struct_from_space(space) if squashed else None

    def act(
        self,
        obs: Any,
        explore: bool = False,
        *,
        agent_id: Hashable = None,
        reward: float = 0.0,
        action_mask: Any = None,
    ) -> Any:
        """`reward` is the previous one, for an old-stack LSTM with `lstm_use_prev_reward`.

        `action_mask` is for an env that gives its mask in the info.
        """
        return self._act([obs], [agent_id], [reward], [action_mask], explore)[0]

    def act_batch(
        self,
        observations: Mapping[Hashable, Any] | Iterable[Any],
        explore: bool = False,
        *,
        rewards: Mapping[Hashable, float] | None = None,
        action_masks: Mapping[Hashable, Any] | Iterable[Any] | None = None,
    ) -> Any:
        """One forward pass for a dict by agent id, or for a list whose positions are the ids."""
        by_id = isinstance(observations, Mapping)
        rows = dict(observations) if by_id else dict(enumerate(observations))
        paid = [(rewards or {}).get(agent, 0.0) for agent in rows]
        masks: Mapping[Any, Any] = (
            action_masks
            if isinstance(action_masks, Mapping)
            else dict(enumerate(() if action_masks is None else action_masks))
        )
        own_masks = [masks.get(agent) for agent in rows]
        actions = (
            self._act(list(rows.values()), list(rows), paid, own_masks, explore) if rows else []
        )
        return dict(zip(rows, actions)) if by_id else actions

    def reset(self, agent_id: Hashable = None) -> None:
        """Forget one agent's episode, or everyone's."""
        if agent_id is None:
            self._memories.clear()
        else:
            self._memories.pop(agent_id, None)

    def _act(
        self,
        rows: list[Any],
        agents: list[Any],
        rewards: list[float],
        masks: list[Any],
        explore: bool,
    ) -> Any:
        if self._script:
            return [self._script(row) for row in rows]
        try:
            encoded = [self._encode(row) for row in rows]
        except Misfit as misfit:
            raise SpaceError(
                f"Policy {self.policy_id!r} needs observation{misfit.path} with {misfit.expected}, "
                f"and got {misfit.found}. Pass one agent's observation as the env returned it."
            ) from None
        if self._packed or any(mask is not None for mask in masks):
            for parts in zip(encoded, rows, masks):
                self._add_mask(*parts)
        memories = []
        if self._inference.is_recurrent:
            memories = [self._memories.setdefault(agent, {}) for agent in agents]
            for memory, reward in zip(memories, rewards):
                memory["reward"] = reward
        actions = self._inference.decide(encoded, agents, memories, explore)
        if self._bounds is not None:
            actions = [_unsquash(action, self._bounds) for action in actions]
        try:
            return [self._decode(action) for action in actions]
        except Misfit as misfit:
            raise SpaceError(
                f"Policy {self.policy_id!r} gave action{misfit.path} with {misfit.found}. "
                "Its training has diverged, or the observation is not finite."
            ) from None

    def _add_mask(self, encoded: Any, observation: Any, mask: Any) -> None:
        codec = self._packed
        if mask is not None and not (codec and codec.layout.mask_is_in_info):
            raise ConfigError(
                f"Policy {self.policy_id!r} takes no mask beside its observation. Drop action_mask, "
                "or train with environment(action_mask_key=...) on an env that has it in its infos."
            )
        assert codec is not None
        if mask is None and codec.layout.mask_is_in_info:
            warnings.warn(
                f"Policy {self.policy_id!r} got no mask, so it may choose any action. Pass "
                f"action_mask=info[{codec.layout.mask_key!r}].",
                RlshimWarning,
                stacklevel=4,
            )
        try:
            if codec.layout.choices and not codec.add_mask(
                encoded, observation, {codec.layout.mask_key: mask}
            ):
                raise Misfit("an allowed action", "none")
        except Misfit as misfit:
            raise SpaceError(
                f"Policy {self.policy_id!r} needs a mask with {misfit.expected}, and got {misfit.found}."
            ) from None
        for each in self._filters().values() if self._filters else ():
            keep_signs(
                each,
                encoded if hasattr(encoded, "shape") else codec.flat.encode(observation),
                codec.flags,
                updates=False,
            )


def _unsquash(action: Any, spaces: Any) -> Any:
    if isinstance(spaces, dict):
        return {key: _unsquash(action[key], part) for key, part in spaces.items()}
    if isinstance(spaces, tuple):
        return tuple(map(_unsquash, action, spaces))
    if kind_of(spaces) != "Box" or spaces.dtype.kind != "f" or not spaces.is_bounded():
        return action
    return spaces.low + (action + 1.0) * (spaces.high - spaces.low) / 2.0  # the codec clips


def _codecs_from_env(algo: Algorithm, inference: Inference, policy_id: str) -> list[Codec]:
    """For RLlib's own config: the codecs of an agent whose encoded spaces are the policy's."""
    stack, config = stack_of(algo), algo.config
    wanted = [convert(inference.observation_space), convert(inference.action_space)]
    envs = stack.envs_of(stack.local_sampler(algo))
    env = envs[0] if envs else algo.env_creator(EnvContext(config["env_config"], worker_index=0))
    try:
        view: Any = env is not None and adapt(env)
        agents = [None] if isinstance(view, SingleAgentView) else view and view.possible_agents
        found: dict[Any, list[Codec]] = {}
        for agent in agents or ():
            spaces = [view.own_space(role, agent) for role in ROLES]
            codecs = [
                view._view_config.codec(role, space, view._view_config.group_of(agent))
                for role, space in zip(ROLES, spaces)
            ]
            if codecs[1].space == wanted[1]:
                found[agent] = codecs
    finally:
        if not envs and hasattr(env, "close"):
            env.close()
    if len(found) > 1:  # they may still differ, as Discrete spaces do by `start`
        served = mapping_of(algo)
        found = {a: codecs for a, codecs in found.items() if served(a) == policy_id} or found
    plain = [plain_codec(wanted[0]), plain_codec(wanted[1], action=True)]
    own = next(iter(found.values()), plain)
    # A wrapper of the user's may have changed the observations on their way to the policy.
    return [own[0] if own[0].space == wanted[0] else plain[0], own[1]]

"""One policy of a built algorithm, or of a checkpoint, between the env's values and RLlib's."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from ray.rllib.env.env_context import EnvContext
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlshim._algorithm.spec import adapter_config_of, template_of
from rlshim._codecs.actions import unsquashed
from rlshim._codecs.conversions import Codec
from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.masks import made_legal
from rlshim._codecs.observations import PackedCodec, plain_codec
from rlshim._codecs.specs import ROLES, Layout, SpaceMismatch, kind_of, spec_of
from rlshim._env.adapt import adapt
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._files.snapshot import Filters
from rlshim._filters.filter import ObservationFilter
from rlshim._filters.statistics import keep_signs
from rlshim._inference.models import mask_for
from rlshim._inference.prediction import Prediction, by_output, prediction
from rlshim._inference.stored_policy import complete, wrong_action, wrong_observation
from rlshim._policies.encoding import TrainingAdapterConfig
from rlshim._policies.mapping import mapping_of
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.choice import Stack, stack_of
from rlshim._stacks.interface import Inference
from rlshim._stacks.runners import local_runner
from rlshim._types import AgentID, Algorithm, Array, Memory, RLlibConfig
from rlshim.errors import ConfigError, UnsupportedError


class Detached(NamedTuple):
    """What an `Actor` needs beside a policy that was loaded alone. It is kept on that policy."""

    policy_id: str
    stack: Stack
    config: RLlibConfig  # the algorithm's, or None
    adapter_config: TrainingAdapterConfig | None
    template: str
    filters: Filters
    normalize_actions: bool


class LivePolicy:
    def __init__(self, algo: Algorithm, policy_id: str | None) -> None:
        self.mask_key: str | None = None
        self.remembers, self._scripted_policy = False, None
        if not hasattr(algo, "train") or not hasattr(algo, "iteration"):
            self._detach(algo)
            return
        stack, adapter_config = stack_of(algo), adapter_config_of(algo)
        scripted_policies = adapter_config.scripted_policies if adapter_config else {}
        policies = stack.learner.policy_ids(algo)
        if policy_id in (None, DEFAULT_POLICY) and len(policies) == 1:
            (policy_id,) = policies
        if policy_id is None or policy_id not in (*policies, *scripted_policies):
            raise ConfigError(
                f"The algorithm has no policy {policy_id!r}. Pass one of {[*policies, *scripted_policies]}."
            )
        self.policy_id, self._scripted_policy = policy_id, scripted_policies.get(policy_id)
        if self._scripted_policy:
            return
        self.inference = stack.learner.inference(algo, policy_id)
        template = template_of(algo, policy_id)
        if adapter_config and template:
            codecs = adapter_config.codecs_of(template)
        else:
            codecs = _codecs_from_env(algo, self.inference, policy_id)
        self._settle(*codecs, algo.config["normalize_actions"])

    def _detach(self, policy: Any) -> None:
        beside = getattr(policy, "rlshim_detached", None)
        if not isinstance(beside, Detached):
            raise ConfigError(
                f"Actor got {policy!r:.80}. Pass a built algorithm, or what "
                "rlshim.from_checkpoint(path, policy_id) returns; for a weights file, use Actor.load."
            )
        self.policy_id = beside.policy_id
        filters = {agent: ObservationFilter(statistics) for agent, statistics in beside.filters}
        self.inference = beside.stack.checkpoint.detached_inference(policy, beside.config, filters)
        config = beside.adapter_config
        is_known = config is not None and beside.template in config.own_spaces
        codecs = (
            config.codecs_of(beside.template)
            if config and is_known
            else _plain_codecs(self.inference)
        )
        self._settle(*codecs, beside.normalize_actions)

    def _settle(self, observations: Codec, actions: Codec, normalizes: bool) -> None:
        self.observations, self.actions = observations, actions
        self._packed = observations if isinstance(observations, PackedCodec) else None
        self.layout = self._packed.layout if self._packed else None
        if self.layout and self.layout.mask_is_in_info:
            self.mask_key = self.layout.mask_key
        space, self.remembers = self.inference.action_space, self.inference.remembers
        self.unsquashes = normalizes and kind_of(space) not in ("Discrete", "MultiDiscrete")
        self._bounds = get_base_struct_from_space(space)

    def act(
        self,
        rows: list[Any],
        agents: list[AgentID],
        memories: list[Memory],
        masks: list[Any],
        explore: bool,
    ) -> Any:
        if self._scripted_policy:
            return [self._scripted_policy(row) for row in rows]
        encoded, masks = self._encoded(rows, memories, masks)
        try:
            actions = self.inference.decide(encoded, agents, memories, explore)
            if self.unsquashes:
                actions = [unsquashed(action, self._bounds) for action in actions]
            for memory, action in zip(memories, actions):
                memory["played"] = action
            actions = [self.actions.convert(action) for action in actions]
        except SpaceMismatch as mismatch:
            raise wrong_action(self.policy_id, mismatch) from None
        if self.layout and self.layout.redraws:
            rng = np.random.default_rng(np.random.randint(2**31) if explore else 0)
            scores = [None if explore else self._scores(*pair) for pair in zip(encoded, agents)]
            return [
                made_legal(action, mask, self.layout, rng, own)
                for action, mask, own in zip(actions, masks, scores)
            ]
        return actions

    def _scores(self, encoded: Any, agent: AgentID) -> Array:
        """Return one for each choice if the model tells them, as a weights file would."""
        outputs = None if self.remembers else self.inference.outputs(encoded, agent, {})[0]
        fits = outputs is not None and self.layout and len(outputs) == sum(self.layout.choices)
        return outputs if fits else None

    def predict(
        self, observation: Any, agent: AgentID, memory: Memory, mask: Any, global_state: Array
    ) -> Prediction:
        outputs = None
        if not self._scripted_policy:
            (encoded,), (mask,) = self._encoded([observation], [memory], [mask], global_state)
            outputs, value = self.inference.outputs(encoded, agent, memory)
        if outputs is None:
            raise UnsupportedError(
                f"Policy {self.policy_id!r} gives actions alone, with no distribution. Call act()."
            )
        layout, is_q = self.layout or Layout(0), self.inference.epsilon is not None
        emitted = spec_of(convert(self.inference.action_space), is_emitted=True)
        value = None if layout.state and global_state is None else value
        return prediction(outputs, value, by_output(mask, layout), emitted, is_q)

    def _encoded(
        self, rows: list[Any], memories: list[Memory], masks: list[Any], global_state: Array = None
    ) -> tuple[list[Any], list[Any]]:
        try:
            encoded = [self.observations.convert(row) for row in rows]
        except SpaceMismatch as mismatch:
            raise wrong_observation(self.policy_id, mismatch) from None
        if self.layout:
            for vector, memory in zip(encoded, memories):
                complete(vector, self.layout, memory, global_state)
        if self._packed or any(mask is not None for mask in masks):
            masks = list(map(self._add_mask, encoded, rows, masks))
        return encoded, masks

    def _add_mask(self, encoded: Array, observation: object, given: object) -> Array:
        mask, codec = mask_for(self.policy_id, self.layout, observation, given), self._packed
        assert codec is not None
        if mask is not None and codec.layout.appended_mask:
            encoded[codec.layout.mask] = mask
        if codec.layout.redraws:  # the model is shown no mask
            return mask
        for each in self.inference.filters().values():
            vector = encoded if hasattr(encoded, "shape") else codec.flat.convert(observation)
            keep_signs(each, vector, codec.flags, updates=False)
        return mask


def _plain_codecs(inference: Inference) -> tuple[Codec, Codec]:
    spaces = convert(inference.observation_space), convert(inference.action_space)
    return plain_codec(spaces[0]), plain_codec(spaces[1], action=True)


def _codecs_from_env(algo: Algorithm, inference: Inference, policy_id: str) -> tuple[Codec, Codec]:
    """For RLlib's own config: the codecs of an agent whose encoded spaces are the policy's."""
    stack, config = stack_of(algo), algo.config
    wanted = [convert(inference.observation_space), convert(inference.action_space)]
    envs = stack.runner.envs_of(local_runner(algo))
    env = envs[0] if envs else algo.env_creator(EnvContext(config["env_config"], worker_index=0))
    try:
        adapter: Any = env is not None and adapt(env)
        agents = (
            [None]
            if isinstance(adapter, SingleAgentAdapter)
            else adapter and adapter.possible_agents
        )
        found: dict[Any, list[Codec]] = {}
        for agent in agents or ():
            spaces = [adapter.own_space(role, agent) for role in ROLES]
            codecs = [
                adapter._adapter_config.codec(role, space, adapter._adapter_config.group_of(agent))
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
    plain = _plain_codecs(inference)
    own = next(iter(found.values()), plain)
    # A wrapper of the user's may have changed the observations on their way to the policy.
    return own[0] if own[0].space == wanted[0] else plain[0], own[1]

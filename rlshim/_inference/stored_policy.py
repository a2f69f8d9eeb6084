"""One policy of a weights file."""

from __future__ import annotations

import os
from typing import Any, Callable

import numpy as np

from rlshim._codecs.conversions import decoder, flattener
from rlshim._codecs.previous import previous_entries
from rlshim._codecs.specs import Layout, SpaceMismatch, flat_state
from rlshim._files import weights_file
from rlshim._files.places import place_of
from rlshim._files.reading import reading
from rlshim._files.snapshot import NETWORK, Snapshot
from rlshim._filters.filter import ObservationFilter, filter_for
from rlshim._helpers import warn
from rlshim._inference.graph import ACTING_RUNS, Graph, NumPyMath
from rlshim._inference.inferred import acting_from_descriptions
from rlshim._inference.models import ActionHead, TorchNetwork, acting_part, mask_for
from rlshim._inference.prediction import Prediction, by_output, prediction
from rlshim._types import AgentID, Array, Json, Memory
from rlshim.errors import CheckpointError, SpaceError

WITH_RAY = "Where Ray is installed, use Actor(rlshim.from_checkpoint(path, policy_id))."


def wrong_observation(policy_id: str, mismatch: SpaceMismatch) -> SpaceError:
    return SpaceError(
        f"Policy {policy_id!r} needs observation{mismatch.path} with {mismatch.expected}, and got "
        f"{mismatch.found}. Pass one agent's observation as the env returned it."
    )


def wrong_action(policy_id: str, mismatch: SpaceMismatch) -> SpaceError:
    return SpaceError(
        f"Policy {policy_id!r} gave action{mismatch.path} with {mismatch.found}. The observation is "
        "not finite, or its weights or filter are not: then training has diverged."
    )


class StoredPolicy:
    def __init__(
        self, policy_id: str, snapshot: Snapshot, acting: Json, network: Any, seed: int | None
    ) -> None:
        self.policy_id, self.snapshot, self.acting = policy_id, snapshot, acting
        self.layout = layout = Layout(
            **{**acting["layout"], "choices": tuple(acting["layout"].get("choices", ()))}
        )
        self.is_q = acting["epsilon"] is not None or snapshot.family == "q_network"
        self.mask_key = layout.mask_key if layout.mask_is_in_info else None
        self.model: Any = (
            TorchNetwork(snapshot, acting, network)
            if network
            else Graph(snapshot, layout, NumPyMath())
        )
        self._first_state = self.model.initial_state()
        self.remembers = bool(self._first_state)
        self._flatten = flattener(acting["observation"])
        self._decode = decoder(acting["action"])
        self.filters = {
            agent: ObservationFilter(statistics) for agent, statistics in snapshot.filters or ()
        }
        self._head = ActionHead(acting, seed)
        self.is_simple = getattr(self.model, "is_plain_mlp", False) and not (
            layout.choices or self.filters
        )
        emitted = acting["emitted"]
        is_one_choice = (
            emitted["kind"] == "choices" and not emitted["shape"] and acting["action"] == emitted
        )
        self._choices = (
            [self._decode(i) for i in range(emitted["choices"][0])] if is_one_choice else []
        )

    def greedy(self, observation: Any) -> object:
        """The quick way, if it `is_simple`."""
        try:
            outputs = self.model.preferences(self._flatten(observation))
        except SpaceMismatch as mismatch:
            raise wrong_observation(self.policy_id, mismatch) from None
        best = outputs.argmax()  # NaN counts as the greatest
        is_plain = self._choices and outputs[best] == outputs[best]
        return self._choices[best] if is_plain else self._action(outputs, None, False, {})

    def act(
        self,
        rows: list[Any],
        agents: list[AgentID],
        memories: list[Memory],
        masks: list[Any],
        explore: bool,
    ) -> Any:
        memories = memories or [{} for _ in rows]
        allowed = [self._allowed(*pair) for pair in zip(rows, masks)]
        vectors = np.stack(list(map(self._vector, rows, agents, memories)))
        outputs, _, after = self.model(vectors, self._state(memories))
        for row, memory in enumerate(memories):
            memory["state"] = [part[row] for part in after]
        return [self._action(x, mask, explore, m) for x, mask, m in zip(outputs, allowed, memories)]

    def predict(
        self, observation: Any, agent: AgentID, memory: Memory, mask: Any, global_state: Array
    ) -> Prediction:
        allowed = self._allowed(observation, mask)
        vectors = self._vector(observation, agent, memory, global_state)[None]
        shares = None if allowed is None else allowed[None].astype(np.float32)
        outputs, values, _ = self.model(vectors, self._state([memory]), shares)
        value = None if self.layout.state and global_state is None else values()
        return prediction(outputs[0], value, allowed, self.acting["emitted"], self.is_q)

    def _allowed(self, observation: Any, mask: Any) -> Array:
        return by_output(mask_for(self.policy_id, self.layout, observation, mask), self.layout)

    def _state(self, memories: list[Memory]) -> list[Array]:
        each = (memory.get("state") or self._first_state for memory in memories)
        return [np.stack(parts) for parts in zip(*each)]

    def _vector(
        self, observation: Any, agent: AgentID, memory: Memory, global_state: Array = None
    ) -> Array:
        try:
            vector = self._flatten(observation)
        except SpaceMismatch as mismatch:
            raise wrong_observation(self.policy_id, mismatch) from None
        if self.layout.previous.stop > self.layout.core:
            vector = np.pad(vector, (0, self.layout.previous.stop - len(vector)))
            complete(vector, self.layout, memory, global_state)
        return filter_for(self.filters, agent)(vector, False) if self.filters else vector

    def _action(self, outputs: Array, allowed: Array, explore: bool, memory: Memory) -> object:
        try:
            memory["played"] = self._head.action(outputs, allowed, explore)
            return self._decode(memory["played"])
        except SpaceMismatch as mismatch:
            raise wrong_action(self.policy_id, mismatch) from None


def complete(vector: Array, layout: Layout, memory: Memory, global_state: Any = None) -> None:
    """Writes what follows the observation, but for a mask."""
    if layout.previous.stop > layout.previous.start:
        before = memory.get("played"), memory.get("reward", 0.0)
        vector[layout.previous] = previous_entries(layout, *before)
    if layout.state and global_state is not None:
        state = flat_state(global_state)
        if state.size != layout.state:
            raise SpaceError(
                f"global_state has {state.size} entries. The critic needs {layout.state}."
            )
        vector[layout.core : layout.core + layout.state] = state


def load_policy(
    file: str | os.PathLike[str],
    policy_id: str | None,
    network: Callable[..., Any] | None,
    seed: int | None,
) -> StoredPolicy:
    place = place_of(file)  # its name has no secret in it
    return policy_among(weights_file.read(place), place, policy_id, network, seed)


def policy_among(
    snapshots: dict[str, Snapshot],
    place: object,
    policy_id: str | None,
    network: Callable[..., Any] | None,
    seed: int | None = None,
) -> StoredPolicy:
    if policy_id is None and len(snapshots) == 1:
        (policy_id,) = snapshots
    if policy_id is None or policy_id not in snapshots:
        raise CheckpointError(
            f"{place} has no policy {policy_id!r}. Pass one of {list(snapshots)}."
        )
    subject = f"Policy {policy_id!r} of {place}"
    with reading(place):
        snapshot = acting_part(snapshots[policy_id])
    if snapshot.family not in (*ACTING_RUNS, NETWORK):
        raise CheckpointError(
            f"{subject} is a model of RLlib's that is no MLP. If it is a default CNN or LSTM, move it "
            "into an algorithm of rlshim's config with import_weights, and export that. "
            f"{WITH_RAY} Or train it as a Network."
        )
    with reading(place):
        acting, lacking = (
            (snapshot.acting, [])
            if snapshot.acting
            else acting_from_descriptions(snapshot, subject)
        )
        if "refusal" in acting:
            raise CheckpointError(
                f"{subject} cannot act without Ray: {acting['refusal']}. {WITH_RAY}"
            )
        if (snapshot.family == NETWORK) != (network is not None):
            needs = (
                f"needs its class: pass network={acting['network']['name']}"
                if network is None
                else "is no Network of yours: drop `network`"
            )
            raise CheckpointError(f"{subject} {needs}.")
        policy = None if network else StoredPolicy(policy_id, snapshot, acting, None, seed)
    if lacking:
        warn(
            f"{subject} does not tell {', '.join(lacking)}. Import it into its algorithm and export "
            "it again to add that."
        )
    # A Network is built outside `reading`, since its errors are the user's own.
    return policy or StoredPolicy(policy_id, snapshot, acting, network, seed)

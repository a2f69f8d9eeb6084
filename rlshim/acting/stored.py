"""One policy of a weights file."""

from __future__ import annotations

import os
import warnings
from typing import Any, Callable

import numpy as np

from rlshim.acting import programs
from rlshim.acting.first_format import acting_from_descriptions
from rlshim.acting.heads import Head
from rlshim.acting.masks import mask_for
from rlshim.acting.models import ACTING_RUNS, Mlp, TorchNetwork, acting_part
from rlshim.errors import CheckpointError, RlshimWarning, SpaceError
from rlshim.helpers.misfit import Misfit
from rlshim.networks.layout import Layout
from rlshim.weights import weights_file
from rlshim.weights.files import reading
from rlshim.weights.layer_names import NETWORK
from rlshim.weights.snapshot import Snapshot, filter_for

WITH_RAY = "Where Ray is installed, use Actor(rlshim.from_checkpoint(path, policy_id))."


def wrong_observation(policy_id: str, misfit: Misfit) -> SpaceError:
    return SpaceError(
        f"Policy {policy_id!r} needs observation{misfit.path} with {misfit.expected}, and got "
        f"{misfit.found}. Pass one agent's observation as the env returned it."
    )


def wrong_action(policy_id: str, misfit: Misfit) -> SpaceError:
    return SpaceError(
        f"Policy {policy_id!r} gave action{misfit.path} with {misfit.found}. Its training has "
        "diverged, or the observation is not finite."
    )


class StoredFilter:
    """It leaves alone the entries past those that it has figures for, which are a mask's."""

    def __init__(self, figures: dict[str, Any]) -> None:
        mean, squares = (np.ravel(figures[name]) for name in ("mean", "squares"))
        deviation = np.sqrt(np.maximum(squares, 0) / max(figures["count"] - 1, 1)) + 1e-6
        self._mean, self._deviation = mean * figures["demean"], deviation if figures["destd"] else 1
        self._clip = figures["clip"] or np.inf

    def __call__(self, value: Any, update: bool = False) -> Any:
        flat, count = np.array(value, np.float32).ravel(), len(self._mean)
        known = min(count, len(flat))  # a central critic's state is not there to act on
        deviation = np.broadcast_to(self._deviation, count)[:known]
        flat[:known] = np.clip(
            (flat[:known] - self._mean[:known]) / deviation, -self._clip, self._clip
        )
        return flat.reshape(np.shape(value))


class StoredPolicy:
    def __init__(
        self,
        policy_id: str,
        snapshot: Snapshot,
        acting: dict[str, Any],
        network: Any,
        seed: int | None,
    ) -> None:
        self.policy_id = policy_id
        self._layout = layout = Layout(
            **{**acting["layout"], "choices": tuple(acting["layout"].get("choices", ()))}
        )
        self.mask_key = layout.mask_key if layout.mask_is_in_info else None
        self._model = TorchNetwork(snapshot, acting, network) if network else Mlp(snapshot)
        self.remembers = self._model.remembers
        self._flatten, self._decode = (
            programs.flattener(acting["observation"]),
            programs.decoder(acting["action"]),
        )
        self._filters = {agent: StoredFilter(figures) for agent, figures in snapshot.filters or ()}
        self._head = Head(acting, layout, seed)
        self.is_simple = not (network or layout.choices or self._filters)
        emitted = acting["emitted"]
        is_one_choice = (
            emitted["kind"] == "choices" and not emitted["shape"] and acting["action"] == emitted
        )
        self._choices = (
            [self._decode(i) for i in range(emitted["choices"][0])] if is_one_choice else None
        )

    def greedy(self, observation: Any) -> Any:
        """The quick way, if it `is_simple`."""
        try:
            outputs = self._model(self._flatten(observation), [])
        except Misfit as misfit:
            raise wrong_observation(self.policy_id, misfit) from None
        return (
            self._choices[outputs.argmax()] if self._choices else self._action(outputs, None, False)
        )

    def act(
        self,
        rows: list[Any],
        agents: list[Any],
        memories: list[Any],
        masks: list[Any],
        explore: bool,
    ) -> Any:
        outputs = self.outputs(rows, agents, memories)
        masks = [mask_for(self.policy_id, self._layout, *pair) for pair in zip(rows, masks)]
        return [self._action(each, mask, explore) for each, mask in zip(outputs, masks)]

    def outputs(self, rows: list[Any], agents: list[Any], memories: list[Any]) -> Any:
        try:
            vectors = [self._flatten(row) for row in rows]
        except Misfit as misfit:
            raise wrong_observation(self.policy_id, misfit) from None
        if self._filters:
            vectors = [filter_for(self._filters, a)(vector) for a, vector in zip(agents, vectors)]
        return self._model(np.stack(vectors), memories)

    def _action(self, outputs: Any, mask: Any, explore: bool) -> Any:
        try:
            return self._decode(self._head.action(outputs, mask, explore))
        except Misfit as misfit:
            raise wrong_action(self.policy_id, misfit) from None


def load_policy(
    file: str | os.PathLike[str],
    policy_id: str | None,
    network: Callable[..., Any] | None,
    seed: int | None,
) -> StoredPolicy:
    snapshots = weights_file.read(file)
    if policy_id is None and len(snapshots) == 1:
        (policy_id,) = snapshots
    if policy_id is None or policy_id not in snapshots:
        raise CheckpointError(f"{file} has no policy {policy_id!r}. Pass one of {list(snapshots)}.")
    subject = f"Policy {policy_id!r} of {file}"
    with reading(file):
        snapshot = acting_part(snapshots[policy_id])
    if snapshot.family not in (*ACTING_RUNS, NETWORK):
        raise CheckpointError(
            f"{subject} is neither a default MLP nor an rlshim.Network, and only those act without "
            f"Ray. {WITH_RAY} Or train it as a Network."
        )
    with reading(file):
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
                else "is a default MLP: drop `network`"
            )
            raise CheckpointError(f"{subject} {needs}.")
        policy = None if network else StoredPolicy(policy_id, snapshot, acting, None, seed)
    if lacking:
        warnings.warn(
            f"{subject} does not tell {', '.join(lacking)}. Import it into its algorithm and export "
            "it again to add that.",
            RlshimWarning,
            stacklevel=3,
        )
    # A Network is built outside `reading`, since its errors are the user's own.
    return policy or StoredPolicy(policy_id, snapshot, acting, network, seed)

"""`export_weights` and `import_weights`: between any two releases and API stacks."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Iterable

from rlshim.checkpoints import live
from rlshim.checkpoints.stored import Stored
from rlshim.errors import CheckpointError, RlshimWarning
from rlshim.policies.mapping import mapping_of
from rlshim.stacks import Algorithm, stack_of
from rlshim.weights import weights_file
from rlshim.weights.places import Remote, place_of
from rlshim.weights.snapshot import Snapshot, mismatches, unknowns


def export_weights(
    algo_or_checkpoint: Any,
    file: str | os.PathLike[str],
    policies: Iterable[str] | None = None,
) -> str:
    """Write the weights of all policies, or the chosen ones, and return the file's path.

    A checkpoint may be of any release. Nothing in it is run.
    """
    snapshots = _snapshots(algo_or_checkpoint, policies)
    place = place_of(file)
    weights_file.write(place, snapshots)
    return getattr(place, "uri", str(place))


def import_weights(
    algo: Algorithm,
    file_or_checkpoint: Any,
    policies: Iterable[str] | Mapping[str, str] | None = None,
) -> None:
    """Load weights into the learner and every sampler: all that was asked for, or nothing.

    `policies` chooses some by name, or as `{name in the file: name in the algorithm}`. Nothing in
    the file or checkpoint is run.
    """
    sources = _snapshots(file_or_checkpoint, policies)
    built = stack_of(algo).policy_ids(algo)
    renames = dict(policies) if isinstance(policies, Mapping) else {name: name for name in sources}
    if policies is None and len(sources) == len(built) == 1:
        renames = dict(zip(sources, built))
    if not set(renames.values()) <= set(built) or (policies is None and len(renames) != len(built)):
        raise CheckpointError(
            f"The weights are for the policies {list(renames.values())}, and the algorithm has "
            f"{built}. Choose with policies=[...], or rename with policies={{saved: built}}."
        )
    loads = {new: fitted(algo, new, sources[old]) for old, new in renames.items()}
    for name in renames:
        _warn_of_unknowns(name, sources[name])
    for policy_id, load in loads.items():
        live.put(algo, policy_id, *load)


def fitted(
    algo: Algorithm, policy_id: str, source: Snapshot
) -> tuple[dict[str, Any], list[list[Any]]]:
    """The tensors and filter states for `live.put`. Raises if the policy cannot take them."""
    target = live.take_snapshot(algo, policy_id)
    faults = list(mismatches(source, target))
    if faults:
        raise CheckpointError(
            f"The saved weights do not fit policy {policy_id!r}, so nothing was loaded. They differ "
            "in:\n  " + "\n  ".join(faults[:20]) + "\nBuild the algorithm as the saved one was."
        )
    mapping = mapping_of(algo)

    def serves(agent: str) -> bool:
        try:
            return mapping(int(agent) if agent.isdigit() else agent) == policy_id
        except Exception:  # the user's function need not know another env's agents
            return False

    return source.tensors, live.filters_for(source, target, serves)


def _snapshots(source: Any, chosen: Iterable[str] | None) -> dict[str, Snapshot]:
    is_algorithm = hasattr(source, "train")
    if is_algorithm:
        found: dict[str, Any] = dict.fromkeys(stack_of(source).policy_ids(source))
    else:
        found = _read(place_of(source))
    names = list(found if chosen is None else [chosen] if isinstance(chosen, str) else chosen)
    if not names or not set(names) <= set(found):
        raise CheckpointError(f"The policies {names} were asked for; there are {list(found)}.")
    return {n: live.whole_snapshot(source, n) if is_algorithm else found[n] for n in names}


def _read(place: Path | Remote) -> dict[str, Snapshot]:
    return weights_file.read(place) if weights_file.is_one(place) else Stored(place).snapshots


def _warn_of_unknowns(policy_id: str, source: Snapshot) -> None:
    missing = unknowns(source)
    if missing:
        warnings.warn(
            f"The checkpoint does not tell {', '.join(missing)} of policy {policy_id!r}, so that "
            "could not be verified. Make sure that the algorithm is built as the saved one was.",
            RlshimWarning,
            stacklevel=3,
        )

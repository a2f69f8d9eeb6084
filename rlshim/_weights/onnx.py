"""`export_onnx`: one step of a policy, from the env's observation to its greedy action, as a file."""

from __future__ import annotations

import io
import os
import warnings
from importlib.util import find_spec
from typing import Any, Callable, Hashable

from rlshim._files import weights_file
from rlshim._files.places import place_of, write_whole
from rlshim._helpers import Parameters
from rlshim._inference.stored_policy import StoredPolicy, policy_among
from rlshim.errors import CheckpointError

_OPSET = 14


def export_onnx(
    source: Any,
    file: str | os.PathLike[str],
    policy_id: str | None = None,
    network: Callable[..., Any] | None = None,
    *,
    agent_id: Hashable = None,
) -> str:
    """Write one policy as ONNX, and return the path. A weights file needs no Ray.

    Its filter, mask and recurrent state are inside, and it takes any batch size.
    """
    missing = [name for name in ("torch", "onnx") if find_spec(name) is None]
    if missing:
        raise CheckpointError(f'Export to ONNX needs {missing[0]}. Run: pip install "rlshim[onnx]"')
    import torch

    from rlshim._weights.onnx_step import Step

    step, stream = Step(_policy_of(source, policy_id, network), agent_id).eval(), io.BytesIO()
    examples = step.examples()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that this exporter is the older one, and of constants
        outputs = list(step.by_name(examples))
        torch.onnx.export(
            step,
            tuple(examples.values()),
            stream,
            input_names=list(examples),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (*examples, *outputs)},
            opset_version=_OPSET,
            **({"dynamo": False} if "dynamo" in Parameters(torch.onnx.export).names else {}),
        )
    place = place_of(file)
    write_whole(place, stream.getvalue())
    return getattr(place, "uri", str(place))


def _policy_of(source: Any, policy_id: str | None, network: Any) -> StoredPolicy:
    if not hasattr(source, "train") and weights_file.is_one(place_of(source)):
        return policy_among(weights_file.read(source), place_of(source), policy_id, network)
    from rlshim._weights.portable import snapshots_of, users_network_in

    snapshots = snapshots_of(source, None if policy_id is None else [policy_id])
    if hasattr(source, "train") and len(snapshots) == 1:
        network = network or users_network_in(source, *snapshots)
    name = "the algorithm" if hasattr(source, "train") else place_of(source)
    return policy_among(snapshots, name, policy_id, network)

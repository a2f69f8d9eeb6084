"""How a policy acts, for a weights file that tells only its spaces."""

from __future__ import annotations

from typing import Any

import numpy as np

from rlshim._codecs.specs import CodecSpec, width_of, with_sorted_keys
from rlshim._files.snapshot import NETWORK, Snapshot, unknowns
from rlshim._types import Json
from rlshim.errors import CheckpointError

_USUAL_EPSILON = 0.02


def acting_from_descriptions(snapshot: Snapshot, subject: str) -> tuple[Json, list[str]]:
    """The acting section, and what had to be assumed."""
    forms = snapshot.spaces.get("action", [])
    missing = unknowns(snapshot)
    if snapshot.family == NETWORK or any("cnns" in x or "lstm" in x for x in snapshot.tensors):
        missing.append("how to build its Network")
    if forms and _without_starts(forms[0]) != _without_starts(forms[-1]):
        missing.append("the codec of its actions")
    if missing:
        raise CheckpointError(
            f"{subject} does not tell {', '.join(missing)}. Import it into its algorithm with "
            "rlshim.import_weights, and export it again."
        )
    observation, is_q = _spec(snapshot.spaces["observation"][0]), snapshot.family == "q_network"
    is_sac = snapshot.family == "soft_actor_critic"
    acting: Json = {
        **{
            "observation": observation,
            "action": _spec(forms[0]),
            "emitted": with_sorted_keys(_spec(forms[-1])),
        },
        **{"layout": {"core": width_of(observation)}, "unsquashes": snapshot.normalize_actions},
        **{"squashes": "always" if is_sac else None, "epsilon": _USUAL_EPSILON if is_q else None},
    }
    mask = dict(observation.get("parts", ())).get("action_mask")
    if mask and width_of(mask) == sum(acting["emitted"].get("choices", ())):
        acting["layout"].update(mask_key="action_mask", choices=acting["emitted"]["choices"])
    lacking = [
        "its action masks (one in the observation is obeyed, and no other)",
        "its actions' dtypes (float32 and int64 are used)",
    ]
    if is_q:
        lacking.append(f"its exploration rate ({_USUAL_EPSILON} is used)")
    if is_sac:
        lacking.append("whether its greedy actions are squashed (they are)")
    return acting, lacking


def _without_starts(form: Any) -> object:
    if isinstance(form, dict):
        return {key: _without_starts(part) for key, part in form.items() if key != "start"}
    return [_without_starts(part) for part in form] if isinstance(form, list) else form


def _spec(form: Json) -> CodecSpec:
    kind = form["type"]
    if kind == "Dict":
        return {
            "kind": "dict",
            "has_text_keys": True,
            "parts": [[k, _spec(x)] for k, x in form["parts"]],
        }
    if kind == "Tuple":
        return {"kind": "tuple", "parts": [[i, _spec(x)] for i, x in enumerate(form["parts"])]}
    if kind in ("Discrete", "MultiDiscrete"):
        choices, start = np.ravel(form["n"]).tolist(), np.int64(np.ravel(form["start"])).tolist()
        return {
            "kind": "choices",
            "shape": list(np.shape(form["n"])),
            "choices": choices,
            "start": start,
            "dtype": "int64",
        }
    shape = form["n"] if kind == "MultiBinary" else form["shape"]
    bounds = {
        side: np.resize(np.array(form.get(side, side == "high"), float), shape).ravel()
        for side in ("low", "high")
    }
    return {
        "kind": "array",
        "shape": shape,
        "dtype": "float32",
        **{k: x.tolist() for k, x in bounds.items()},
    }

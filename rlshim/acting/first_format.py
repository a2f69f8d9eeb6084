"""What can be told of acting from a file of format 1, or from a checkpoint of plain RLlib."""

from __future__ import annotations

from typing import Any

import numpy as np

from rlshim.acting.programs import Program, width_of
from rlshim.errors import CheckpointError
from rlshim.weights.layer_names import NETWORK
from rlshim.weights.snapshot import Snapshot, unknowns

_USUAL_EPSILON = 0.02


def acting_from_descriptions(snapshot: Snapshot, subject: str) -> tuple[dict[str, Any], list[str]]:
    """The acting section, and what had to be assumed."""
    forms = snapshot.spaces.get("action", [])
    missing = unknowns(snapshot) + ["how to build its Network"] * (snapshot.family == NETWORK)
    if forms and _without_starts(forms[0]) != _without_starts(forms[-1]):
        missing.append("the codec of its actions")
    if missing:
        raise CheckpointError(
            f"{subject} does not tell {', '.join(missing)}. Import it into its algorithm with "
            "rlshim.import_weights, and export it again."
        )
    observation, is_q = _program(snapshot.spaces["observation"][0]), snapshot.family == "q_network"
    is_sac = snapshot.family == "soft_actor_critic"
    acting = {
        **{
            "observation": observation,
            "action": _program(forms[0]),
            "emitted": _sorted(_program(forms[-1])),
        },
        **{"layout": {"core": width_of(observation)}, "unsquashes": snapshot.normalize_actions},
        **{"squashes": "always" if is_sac else None, "epsilon": _USUAL_EPSILON if is_q else None},
    }
    lacking = [
        "its action masks (none is obeyed)",
        "its actions' dtypes (float32 and int64 are used)",
    ]
    lacking += [f"its exploration rate ({_USUAL_EPSILON} is used)"] * is_q
    lacking += ["whether its greedy actions are squashed (they are)"] * is_sac
    return acting, lacking


def _without_starts(form: Any) -> Any:
    if isinstance(form, dict):
        return {key: _without_starts(part) for key, part in form.items() if key != "start"}
    return [_without_starts(part) for part in form] if isinstance(form, list) else form


def _sorted(program: Program) -> Program:
    if "parts" not in program:
        return program
    return {**program, "parts": sorted([key, _sorted(part)] for key, part in program["parts"])}


def _program(form: dict[str, Any]) -> Program:
    kind = form["type"]
    if kind == "Dict":
        return {
            "kind": "dict",
            "has_text_keys": True,
            "parts": [[k, _program(x)] for k, x in form["parts"]],
        }
    if kind == "Tuple":
        return {"kind": "tuple", "parts": [[i, _program(x)] for i, x in enumerate(form["parts"])]}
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

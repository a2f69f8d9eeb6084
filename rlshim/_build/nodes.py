"""Makes sure that each node of a cluster has this very rlshim."""

from __future__ import annotations

from typing import Callable

import ray

from rlshim._releases.members import has, owner_named
from rlshim._types import Settings
from rlshim.errors import UnsupportedError

_checked: set[str] = set()


def _digester() -> Callable[[], str | None]:
    """A local function travels with its code, so a node can run it without rlshim."""

    def digest() -> str | None:
        import hashlib
        import importlib.util
        import pathlib

        spec = importlib.util.find_spec("rlshim")
        if spec is None or spec.origin is None:
            return None
        files = sorted(pathlib.Path(spec.origin).parent.rglob("*.py"))
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

    return digest


def check_nodes() -> None:
    """Those that can hold a runner, once each. With one node it does nothing."""
    nodes = [node for node in ray.nodes() if node["Alive"]] if ray.is_initialized() else []
    fresh = [n for n in nodes if n["NodeID"] not in _checked and n["Resources"].get("CPU")]
    if len(nodes) < 2 or not fresh:
        return
    task = ray.remote(num_cpus=0, max_retries=0)(_digester())
    answers = ray.get([task.options(**_on(node)).remote() for node in fresh])
    for node, answer in zip(fresh, answers):
        if answer != _digester()():
            raise UnsupportedError(
                f"The node {node['NodeManagerAddress']} ({node['NodeID'][:8]}) has "
                f"{'no' if answer is None else 'another'} rlshim, and its runners need the one of "
                'this process. Install it there, or call ray.init(runtime_env={"py_modules": [rlshim]}).'
            )
        _checked.add(node["NodeID"])


def _on(node: Settings) -> Settings:
    if not has("scheduling.NodeAffinitySchedulingStrategy"):
        return {"resources": {f"node:{node['NodeManagerAddress']}": 0.001}}
    affinity = owner_named("scheduling").NodeAffinitySchedulingStrategy
    return {"scheduling_strategy": affinity(node["NodeID"], soft=False)}

"""Names for what has no one type: its class differs by release, or its library may be absent."""

from __future__ import annotations

from typing import Any, Callable, Dict, Hashable, Tuple

AgentID = Hashable
ByAgent = Dict[AgentID, Any]
Step = Tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]  # what a multi-agent step() returns
ALL, COMMON = "__all__", "__common__"  # its keys that are no agent's
ONLY_AGENT = "agent0"  # of a single-agent env, as the old stack calls it
Settings = Dict[str, Any]  # by the name of a setting, of a key or of a keyword
Json = Dict[str, Any]
Memory = Dict[str, Any]  # what a policy keeps of one agent's episode

# RLlib's
Algorithm = Any
RLlibConfig = Any  # a dict up to Ray 2.1, then an AlgorithmConfig
EnvRunner = Any  # a RolloutWorker on the old stack
RLlibEpisode = Any
Learner = Any
Module = Any  # an RLModule, a ModelV2, or a part of one
Batch = Any
Filter = Any  # RLlib's observation filter, or rlshim's

# gym's or gymnasium's, NumPy's or torch's
AnyEnv = Any
Space = Any
Array = Any

# As in typeshed: `float | MaybeNone` may be None, but a type checker asks for no test of that.
MaybeNone = Any


def overridable(method: Callable[..., Any]) -> Callable[..., Any]:
    """Tell type checkers that an override may name its parameters as it likes."""
    return method

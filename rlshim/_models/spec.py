"""What rlshim adds to one policy's model, or puts in its place."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from typing import Any, NamedTuple

from rlshim._codecs.actions import ActionLimits
from rlshim._codecs.conversions import Codec
from rlshim._codecs.specs import Layout, Leaf
from rlshim._helpers import Parameters, isolated_rng
from rlshim._storing import StoredRecord, stored
from rlshim._types import Module, Settings, Space

# In the old stack's `custom_model_config`. A stored config without it builds as it did.
HEAD_ACTIVATION = "rlshim_head_activation"


@stored
class ModelNeeds(NamedTuple):
    """How one policy's model takes observations, and what it can emit."""

    # A stack's name: as its default model does. "flat": as one vector. "own": as they are.
    # "vectors": as they are, but anything nested must pass the replay buffer as a vector.
    observations: str
    has_filters: bool
    action_limits: ActionLimits | None  # None: the user's own
    all_presets: bool = False  # for images; format 1 knew only those of every release
    # It is rlshim's default network, which takes a Box as that stack does, or a vector.
    is_ours: bool = False

    @property
    def follows_a_stack(self) -> bool:
        """Tell whether it takes observations as a stack's default model does."""
        return self.observations not in ("flat", "own", "vectors")


def takes_vectors(network: object) -> bool:
    """Such a `Network` stands for a model of RLlib's: it reads a mask itself, if at all."""
    return getattr(network, "takes_vectors", False)


class ModelRequest(NamedTuple):
    policy_id: str
    settings: Settings  # the policy's own
    spaces: dict[str, Space]  # the env's, by role
    needs: ModelNeeds
    observations: Codec
    actions: Codec


@stored
@dataclasses.dataclass(frozen=True, eq=False)
class ModelSpec(StoredRecord):
    layout: Layout
    core_space: Space  # what a default model is built for
    is_q: bool  # its outputs are Q values
    images: tuple[Leaf, ...] = ()  # inside a nested observation, in checkpoint format 2
    network: type | None = None
    arguments: Settings = dataclasses.field(default_factory=dict)  # all that it may be given
    network_config: Settings = dataclasses.field(default_factory=dict)
    leaves: Any = None
    is_recurrent: bool = False
    is_soft: bool = False  # SAC's
    is_default: bool = False  # the network is rlshim's, and takes the vectors as they are
    seed: int | None = None  # of its initial weights

    def network_as_data(self) -> Settings:
        assert self.network is not None
        plain = {}
        for name, value in self.network_config.items():
            with contextlib.suppress(TypeError, ValueError):
                plain[name] = json.loads(json.dumps(value))
        lost = sorted(self.network_config.keys() - plain.keys())
        return {
            "name": self.network.__name__,
            "num_outputs": self.arguments["num_outputs"],
            "config": plain,
            "lost": lost,
        }

    def build_network(self) -> Module:
        import torch

        from rlshim._models.network import NetworkRunner, VectorRunner

        assert self.network is not None
        offered = dict(self.arguments)
        first = offered.pop("observation_space"), offered.pop("num_outputs")
        parameters = Parameters(self.network)
        named = {name: offered[name] for name in parameters.names if name in offered}
        if self.is_default:  # a subclass passes them on
            named = parameters.accepted(offered)
        with isolated_rng(self.seed), torch.random.fork_rng([], self.seed is not None):
            if self.seed is not None:
                torch.default_generator.manual_seed(self.seed)
            network = self.network(*first, **{**named, **self.network_config})
        runner = VectorRunner if self.is_default or takes_vectors(self.network) else NetworkRunner
        return runner(network, self.leaves, self.layout)

"""What rlshim adds to one policy's model, or puts in its place."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from typing import Any

from rlshim.helpers.signatures import Parameters
from rlshim.networks.layout import Layout, Leaf


@dataclasses.dataclass(eq=False)
class Blueprint:
    """Checkpoints hold it, so a new field needs a default."""

    layout: Layout
    core_space: Any  # what a default model is built for
    is_q: bool  # its outputs are Q values
    images: tuple[Leaf, ...] = ()  # inside a nested observation, for a stack that flattens those
    network: type | None = None
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)  # all that it may be given
    network_config: dict[str, Any] = dataclasses.field(default_factory=dict)
    leaves: Any = None
    is_recurrent: bool = False

    def network_as_data(self) -> dict[str, Any]:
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

    def runner(self) -> Any:
        from rlshim.networks.runner import NetworkRunner

        assert self.network is not None
        offered = dict(self.arguments)
        first = offered.pop("observation_space"), offered.pop("num_outputs")
        named = {name: offered[name] for name in Parameters(self.network).names if name in offered}
        return NetworkRunner(
            self.network(*first, **{**named, **self.network_config}), self.leaves, self.layout
        )

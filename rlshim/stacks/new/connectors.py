"""The env-to-module connectors that rlshim's configs give the new stack."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Callable


@dataclasses.dataclass
class ConnectorFactory:
    """Makes the user's own connectors, then the observation filter."""

    multi_agent: bool
    users: Callable[..., Any] | None

    def __call__(self, *args: Any) -> list[Any]:
        from ray.rllib.connectors.env_to_module.mean_std_filter import MeanStdFilter

        made = self.users(*args) if self.users else []
        connectors = list(made) if isinstance(made, (list, tuple)) else [made]
        # Unclipped, as `observation_filter` has always been.
        return [*connectors, MeanStdFilter(multi_agent=self.multi_agent, clip_by_value=math.inf)]

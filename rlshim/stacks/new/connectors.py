"""The connectors that rlshim's configs give the new stack."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

from rlshim.helpers.signatures import Parameters
from rlshim.releases.classes import ENV_SPACES_KEYS
from rlshim.spaces.roles import ROLES


@dataclasses.dataclass
class ConnectorFactory:
    """Makes the user's own connectors, then the observation filter if there is to be one."""

    multi_agent: bool
    users: Callable[..., Any] | None
    filters: bool = True

    def __call__(self, env: Any = None, spaces: Any = None, device: Any = None) -> list[Any]:
        made = self._users_connectors(env, spaces, device) if self.users else []
        connectors = list(made) if isinstance(made, (list, tuple)) else [made]
        if self.filters:
            from rlshim.stacks.new.mean_std_filter import MeanStdFilter

            connectors.append(MeanStdFilter(multi_agent=self.multi_agent))
        return connectors

    def _users_connectors(self, env: Any, spaces: Any, device: Any) -> Any:
        """Earlier releases pass the env alone, and factories written for them take no more."""
        assert self.users is not None
        if spaces is None and env is not None:
            own = (
                getattr(env, f"single_{r}_space", None) or getattr(env, f"{r}_space") for r in ROLES
            )
            spaces = dict.fromkeys(ENV_SPACES_KEYS, tuple(own))
        return _call_with_leading(self.users, env, spaces, device)


def _call_with_leading(function: Callable[..., Any], *arguments: Any) -> Any:
    parameters = Parameters(function)
    count = len(arguments) if parameters.takes_any_positional else len(parameters.positional)
    binds = (
        i for i, p in enumerate(parameters.positional) if i and p.default not in (p.empty, None)
    )
    return function(*arguments[: min(count, next(binds, count))])

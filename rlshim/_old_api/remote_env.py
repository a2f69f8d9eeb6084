"""With `remote_worker_envs`, an env class was itself the actor. Now the actor only holds the env."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

from rlshim._helpers import Forwarding
from rlshim.errors import UnsupportedError


class RemoteEnv(Forwarding):
    """The actor's handle, which also has the methods of the user's env."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def _forwards(self, name: str) -> bool:
        return name != "_actor" and not name.startswith("__")

    def _forwarded(self, name: str) -> Any:
        if hasattr(self._actor, name):
            return getattr(self._actor, name)
        if not hasattr(self._actor, "__ray_call__"):
            raise UnsupportedError(
                f"On this Ray, `{name}` of an env in a process of its own is out of reach. Drop "
                "remote_worker_envs, or use Ray 2.9 or later."
            )
        run = self._actor.__ray_call__.remote
        return SimpleNamespace(remote=functools.partial(run, _call, name))


def _call(holder: Any, name: str, /, *args: object, **kwargs: object) -> object:
    adapter = holder.env
    return getattr(adapter.unwrapped.env, name)(*args, **kwargs)

"""With `remote_worker_envs`, an env class was itself the actor. Now the actor only holds the env."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

import ray

from rlshim._env.env_call import EnvCall, answer_in
from rlshim._helpers import Forwarding
from rlshim._settings.context import PROFILE


class RemoteEnv(Forwarding):
    """The actor's handle, which also has the methods of the user's env."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def _forwards(self, name: str) -> bool:
        return name != "_actor" and not name.startswith("__")

    def _forwarded(self, name: str) -> Any:
        if hasattr(self._actor, name):
            return getattr(self._actor, name)
        return SimpleNamespace(remote=functools.partial(self._call, name))

    def _call(self, name: str, /, *args: object, **kwargs: object) -> object:
        call = EnvCall(name, args, kwargs)
        if PROFILE.actors_run_any_function:
            return self._actor.__ray_call__.remote(_run, call)
        return ray.remote(num_cpus=0)(answer_in).remote(self._actor.step.remote(call))


def _run(holder: Any, call: EnvCall) -> object:
    return call.run_on(holder.env.unwrapped.env)

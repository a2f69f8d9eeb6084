"""The one native callback of rlshim's configs. It carries the recorder and the user's own."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from rlshim.errors import RlshimWarning
from rlshim.releases.rllib import default_callbacks
from rlshim.results.recorder import Recorder
from rlshim.results.setup import CallbackSetup
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.stacks import STACKS


def _native_hooks(cls: Any, context: BuildContext) -> list[str]:
    """The hooks that a native callback class defines itself. Warns of those that cannot fire."""
    base = default_callbacks()
    if not isinstance(cls, type):  # such as MultiCallbacks, which is called like a class
        return [name for name in dir(base) if name.startswith("on_")]
    hooks = [
        n for n in dir(cls) if n.startswith("on_") and getattr(cls, n) is not getattr(base, n, None)
    ]
    for name in hooks:
        is_rllibs = getattr(getattr(cls, name), "__module__", "").startswith("ray.")
        if not is_rllibs and (
            name in STACKS[context.stack].silent_hooks or not hasattr(base, name)
        ):
            warnings.warn(
                f"{cls.__name__}.{name} never fires on the {context.stack} API stack of Ray "
                f"{PROFILE.version}. Move its work to a hook of rlshim.Callbacks, or change stacks.",
                RlshimWarning,
                stacklevel=2,
            )
    return hooks


class Dispatcher:
    """The first base of a class that also derives from the user's first native callback."""

    rlshim_setup: CallbackSetup

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        natives = self.rlshim_setup.natives
        self.rlshim_recorder = Recorder(self.rlshim_setup)
        self.rlshim_others = [cls() for cls in natives if cls not in type(self).__bases__]

    def dispatch(self, name: str, /, **kwargs: Any) -> None:
        if name in self.rlshim_recorder.hooks:
            getattr(self.rlshim_recorder, name)(**kwargs)
        for owner in (super(), *self.rlshim_others):
            if hasattr(owner, name):
                getattr(owner, name)(**kwargs)


class DispatchedHook:
    """A method of such a class. Unlike a function, it puts no bytecode into checkpoints."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, dispatcher: Dispatcher | None, owner: type) -> object:
        return self if dispatcher is None else functools.partial(dispatcher.dispatch, self._name)


def dispatcher_class(setup: CallbackSetup) -> type:
    """A subclass of the user's first native callback, so that `algo.callbacks` is still one."""
    hooks_of = [_native_hooks(cls, setup.context) for cls in setup.natives]
    inherits = bool(setup.natives) and isinstance(setup.natives[0], type)
    base = setup.natives[0] if inherits else default_callbacks()
    names = {*setup.recorded_hooks(), *(name for hooks in hooks_of[inherits:] for name in hooks)}
    body = {"rlshim_setup": setup, **{name: DispatchedHook(name) for name in sorted(names)}}
    return type("Callbacks", (Dispatcher, base), body)

"""The one native callback of rlshim's configs. It carries the recorder and the user's own."""

from __future__ import annotations

import warnings
from typing import Any, Callable

from rlshim.errors import RlshimWarning
from rlshim.stacks import STACKS
from rlshim.stacks.algorithms import default_callbacks
from rlshim.training.encoding import TrainingPlan
from rlshim.training.recorder import Recorder, Setup
from rlshim.training.target import PROFILE, Target


def _native_hooks(cls: Any, target: Target) -> list[str]:
    """The hooks that a native callback class defines itself. Warns of those that cannot fire."""
    base = default_callbacks()
    if not isinstance(cls, type):  # such as MultiCallbacks, which is called like a class
        return [name for name in dir(base) if name.startswith("on_")]
    hooks = [
        n for n in dir(cls) if n.startswith("on_") and getattr(cls, n) is not getattr(base, n, None)
    ]
    for name in hooks:
        is_rllibs = getattr(getattr(cls, name), "__module__", "").startswith("ray.")
        if not is_rllibs and (name in STACKS[target.stack].silent_hooks or not hasattr(base, name)):
            warnings.warn(
                f"{cls.__name__}.{name} never fires on the {target.stack} API stack of Ray "
                f"{PROFILE.version}. Move its work to a hook of rlshim.Callbacks, or change stacks.",
                RlshimWarning,
                stacklevel=2,
            )
    return hooks


def bridge_class(settings: dict[str, Any], target: Target, plan: TrainingPlan) -> type:
    """A subclass of the user's first native callback, so that `algo.callbacks` is still one."""
    setup = Setup(settings, target, plan)
    hooks_of = [_native_hooks(cls, target) for cls in setup.natives]
    inherits = bool(setup.natives) and isinstance(setup.natives[0], type)
    base: Any = setup.natives[0] if inherits else default_callbacks()
    recorded = setup.recorded_hooks()

    class Bridge(base):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.rlshim_recorder = Recorder(setup)
            self.rlshim_others = [cls() for cls in setup.natives[inherits:]]

    def fan_out(name: str) -> Callable[..., None]:
        def hook(self: Any, **kwargs: Any) -> None:
            if name in recorded:
                getattr(self.rlshim_recorder, name)(**kwargs)
            if inherits and hasattr(base, name):
                getattr(base, name)(self, **kwargs)
            for other in self.rlshim_others:
                getattr(other, name, lambda **_: None)(**kwargs)

        return hook

    for name in {*recorded, *(name for hooks in hooks_of[inherits:] for name in hooks)}:
        setattr(Bridge, name, fan_out(name))
    return Bridge

"""The one native callback of rlshim's configs. It carries the recorder and the user's own."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from rlshim.errors import RlshimWarning
from rlshim.helpers.signatures import Parameters
from rlshim.helpers.suggestions import did_you_mean
from rlshim.releases.hooks import HOOKS
from rlshim.releases.rllib import default_callbacks
from rlshim.results.callbacks import own_hooks
from rlshim.results.hooks import with_todays_keywords
from rlshim.results.recorder import FIRED_HERE, Recorder
from rlshim.results.setup import CallbackSetup
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.stacks import STACKS

_TODAY = {older: name for name, names in HOOKS.items() for older in names}


def _native_name(hook: str, context: BuildContext) -> str | None:
    """Under which this release and stack fire the hook, if they do."""
    silent = STACKS[context.stack].silent_hooks(context.multi_agent)
    names = HOOKS.get(hook, (hook,))
    return next((n for n in names if hasattr(default_callbacks(), n) and n not in silent), None)


def _warn_of_silence(owner: str, hook: str, context: BuildContext, advice: str) -> None:
    warnings.warn(
        f"{owner}{hook} never fires on the {context.stack} API stack of Ray {PROFILE.version}."
        f"{did_you_mean(hook, list(HOOKS)) if hook not in _TODAY else ''} {advice}.",
        RlshimWarning,
        stacklevel=3,
    )


def _native_hooks(cls: Any, context: BuildContext) -> list[str]:
    """The hooks that a native callback class defines itself. Warns of those that cannot fire."""
    base = default_callbacks()
    if not isinstance(cls, type):  # such as MultiCallbacks, which is called like a class
        return [name for name in dir(base) if name.startswith("on_")]
    hooks = own_hooks(cls, base)
    for name in hooks:
        is_rllibs = getattr(getattr(cls, name), "__module__", "").startswith("ray.")
        if not is_rllibs and (
            name in STACKS[context.stack].silent_hooks(context.multi_agent)
            or not hasattr(base, name)
        ):
            advice = "Move its work to a hook of rlshim.Callbacks, or change stacks"
            _warn_of_silence(f"{cls.__name__}.", name, context, advice)
    return [name for name in hooks if hasattr(base, name)]


def _heard_hooks(setup: CallbackSetup) -> dict[str, str]:
    """Today's name by RLlib's, for each hook that the recorder is to hear."""
    names = {hook: _native_name(hook, setup.context) for hook in setup.recorded_hooks()}
    return {native: hook for hook, native in names.items() if native}


class Dispatcher:
    """The first base of a class that also derives from the user's first native callback."""

    rlshim_setup: CallbackSetup

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        natives = self.rlshim_setup.natives
        self.rlshim_recorder = Recorder(self.rlshim_setup)
        self.rlshim_heard = _heard_hooks(self.rlshim_setup)
        self.rlshim_others = [cls() for cls in natives if cls not in type(self).__bases__]

    def dispatch(self, name: str, /, **keywords: Any) -> None:
        recorder, hook = self.rlshim_recorder, self.rlshim_heard.get(name)
        if hook:
            recorder.hear(hook, with_todays_keywords(keywords))
        for owner in (super(), *self.rlshim_others) if self.rlshim_setup.natives else ():
            method = getattr(owner, name, None)
            if method is not None:
                method(**self._for_native(method, keywords))
        if self.rlshim_setup.natives and hook == "on_episode_end":
            recorder.note_custom_metrics(**keywords)
        elif hook == "on_train_result":
            recorder.finish_result(**keywords)

    def _for_native(self, method: Any, keywords: dict[str, Any]) -> dict[str, Any]:
        """With rlshim's logger, and with those of today's keywords that the hook names."""
        today = with_todays_keywords(keywords)
        today["metrics_logger"] = self.rlshim_recorder.logger(keywords)
        named = _parameters(getattr(method, "__func__", method)).names
        return {k: v for k, v in today.items() if k in keywords or k in named}


_parameters = functools.lru_cache(maxsize=256)(Parameters)


class DispatchedHook:
    """A method of such a class. Unlike a function, it puts no bytecode into checkpoints."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, dispatcher: Dispatcher | None, owner: type) -> object:
        return self if dispatcher is None else functools.partial(dispatcher.dispatch, self._name)


def dispatcher_class(setup: CallbackSetup) -> type:
    """A subclass of the user's first native callback, so that `algo.callbacks` is still one."""
    context, heard = setup.context, _heard_hooks(setup)
    for hook in sorted({*setup.users_hooks()} - {*heard.values(), *FIRED_HERE}):
        _warn_of_silence("The callback ", hook, context, "Move its work to another hook")
    inherits = bool(setup.natives) and isinstance(setup.natives[0], type)
    base = setup.natives[0] if inherits else default_callbacks()
    names = {*heard, *(name for cls in setup.natives for name in _native_hooks(cls, context))}
    body = {"rlshim_setup": setup, **{name: DispatchedHook(name) for name in sorted(names)}}
    return type("Callbacks", (Dispatcher, base), body)

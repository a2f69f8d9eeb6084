"""What Tune gets when it is handed one of rlshim's configs, or its `to_dict()`.

RLlib's own classes take any key of a dict without a word, and ignore those that they do not know.
So the dict notices who is about to get it.
"""

from __future__ import annotations

import copy
import sys
from types import FrameType
from typing import Any

from ray import tune as ray_tune

from rlshim.config.base import ConfigBase
from rlshim.config.edits import copied
from rlshim.config.search import Search
from rlshim.config.trial import Trial
from rlshim.errors import ConfigError
from rlshim.helpers.plain_dicts import write_as_dict
from rlshim.releases.algorithms import ALGORITHMS
from rlshim.releases.classes import TRAINABLE_LOCALS, TUNER_MODULE
from rlshim.releases.rllib import algorithm_class
from rlshim.settings.names import HOOK_FUNCTIONS, same
from rlshim.stacks.sampler_handle import frames_from


def register(cls: type) -> None:
    """Tune calls `to_dict` on a param_space whose class is registered here."""
    takes_configs = getattr(sys.modules[ray_tune.run.__module__], "_Config", None)
    if takes_configs is not None:
        takes_configs.register(cls)


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def is_tunes(frame: FrameType) -> bool:
    return _module_of(frame).startswith("ray.tune")


def is_tuners(frame: FrameType) -> bool:
    return _module_of(frame) == TUNER_MODULE


def param_space(config: ConfigBase) -> dict[str, Any]:
    """RLlib's own dict, unless the values that it depends on are still to be drawn."""
    search = Search(config.copy())
    if search.spaces():
        return _marked(config, search.spaces())
    native = config.to_native()
    return native if isinstance(native, dict) else native.to_dict()


def settings_of(config: ConfigBase) -> dict[str, Any]:
    settings = _marked(config, copied(config._current()))
    settings.inherited = config._inherited
    return settings


def _marked(config: ConfigBase, entries: dict[str, Any]) -> Settings:
    marked = Settings(entries)
    marked.algorithm = config.algorithm
    marked.searched = None if entries.keys() == config._current().keys() else config.copy()
    return marked


class Settings(dict):  # type: ignore[type-arg]
    """A dict of rlshim's settings. It refuses to go to an RLlib class that would misread it."""

    algorithm: str
    inherited: frozenset[str] = frozenset()
    searched: ConfigBase | None = None  # the config, if this holds only its search spaces

    def items(self) -> Any:
        self._check(sys._getframe(1))
        return super().items()

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._check(sys._getframe(1))
        return dict, (), None, None, iter(super().items())

    def _check(self, reader: FrameType) -> None:
        if _module_of(reader).startswith("rlshim") or not _goes_to_plain_rllib(reader):
            return
        misread = list(self.searched._current()) if self.searched else self._misread()
        if misread:
            raise ConfigError(
                f"RLlib's own {self.algorithm} would ignore or misread {misread} in this dict of "
                "rlshim's settings. Run rlshim.tune(config, stop=...), or "
                "Tuner(config.algo_class, param_space=config); without Tune, config.build_algo()."
            )

    def _misread(self) -> list[str]:
        """Compares what RLlib makes of the dict with what rlshim does."""
        config = object.__new__(ConfigBase)
        vars(config).update(algorithm=self.algorithm, _settings={})
        example = Search(config.update_from_dict(dict(self))).example()
        settings, default = example._current(), algorithm_class(self.algorithm).get_default_config()
        try:
            resolution = example._resolved()
            plain = (
                {**default, **settings}
                if isinstance(default, dict)
                else default.copy(copy_frozen=False).update_from_dict(copy.copy(settings))
            )
        except Exception:  # of either, and each says that this is no way to run it
            return list(settings)
        theirs, usual = (x if isinstance(x, dict) else vars(x) for x in (plain, default))
        draft = resolution._translate({})
        wanted = {k: v for k, v in draft.keys.items() if not same(v, usual.get(k))}
        for name in ("train_batch_size_per_learner", "env_runner_cls"):
            if name not in settings:
                wanted.pop(resolution.context.key(name), None)  # RLlib does without these
        differing = [
            key
            for key, value in wanted.items()
            if not _holds(theirs.get(key), value, usual.get(key))
        ]
        own = [
            name for name in ("horizon", "native_options", *HOOK_FUNCTIONS) if settings.get(name)
        ]
        setup = resolution.callback_setup
        own += ["callbacks"] * bool(setup.classes) + ["policies"] * bool(setup.view_config.scripts)
        return [
            *differing,
            *own,
            *draft.for_view,
            *resolution.added,
            *["optimizer"] * bool(setup.optimizer_options),
        ]


write_as_dict(Settings)


def _holds(found: Any, wanted: Any, default: Any) -> bool:
    """RLlib completes a dict with its defaults."""
    if all(isinstance(each, dict) for each in (found, wanted, default)):
        return same({**default, **found}, {**default, **wanted})
    return same(found, wanted)


def _goes_to_plain_rllib(reader: FrameType) -> bool:
    for frame in frames_from(reader):
        module = _module_of(frame)
        if module.startswith("ray.tune"):
            for trainable in filter(None, map(frame.f_locals.get, TRAINABLE_LOCALS)):
                return _is_plain(trainable)
        elif module.startswith("ray.rllib") and frame.f_code.co_name == "__init__":
            return frame.f_locals.get("config").__class__ is Settings and _is_plain(
                type(frame.f_locals.get("self"))
            )
        elif module.startswith("rlshim") and module != __name__:
            return False
    return False


def _is_plain(trainable: object) -> bool:
    if isinstance(trainable, type):
        is_rllibs = any(base.__module__.startswith("ray.rllib") for base in trainable.__mro__)
        return is_rllibs and not issubclass(trainable, Trial)
    return isinstance(trainable, str) and trainable in ALGORITHMS

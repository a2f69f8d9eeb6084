"""The settings that a config holds: giving them, reading them, and editing them in place."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import re
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping, TypeVar

import yaml

from rlshim._build.chain import Build, BuildPlan, plan_build, to_native
from rlshim._build.inheritance import overruled_by, paths_in, without
from rlshim._build.nodes import check_nodes
from rlshim._helpers import Forwarding, warn
from rlshim._policies.network_choice import network_keys, why_not_default
from rlshim._releases import settings as table
from rlshim._releases.settings import setting_named
from rlshim._releases.support import default_stack
from rlshim._settings import names
from rlshim._settings.context import PROFILE, BuildContext
from rlshim._settings.defaults import common_defaults
from rlshim._settings.saved import load_saved
from rlshim._stacks.choice import STACKS, choose_stack, second_choice, stack_flags
from rlshim._stacks.model_defaults import model_defaults
from rlshim._types import RLlibConfig, Settings
from rlshim.errors import ConfigError, ConfigWarning, RlshimError, SpaceError, UnsupportedError

Self = TypeVar("Self", bound="ConfigBase")
_Result = TypeVar("_Result")
_FINDING = re.compile(r".+?(?=\. [A-Z]|\.?$)", re.MULTILINE)  # an error's first sentence
_LOG = logging.getLogger("rlshim")


class ConfigBase(Forwarding):
    """Checkpoints hold configs, so a new attribute needs a default."""

    algorithm: str
    _settings: Settings  # up to date only through `_current`
    _inherited: frozenset[str] = frozenset()  # the paths of a saved config's untouched defaults

    def update_from_dict(self: Self, config_dict: Mapping[str, Any]) -> Self:
        """Apply settings in any release's spelling, up to a whole config that RLlib has saved.

        If one is refused, none is applied.
        """
        given: Any = config_dict
        given = given if isinstance(given, Mapping) else given.to_dict()
        stated, inherited = load_saved(self.algorithm, given, self._current())
        self._apply(copied(stated), copied(inherited))
        vars(self)["_inherited"] = self._inherited | getattr(given, "inherited", frozenset())
        for name in self._handed_out.keys() & {*stated, *inherited}:
            container, value = self._handed_out.pop(name)[0], self._value(name)
            if isinstance(container, dict) and isinstance(value, dict):  # it follows the setting
                container.clear()
                container.update(value)
                self._handed_out[name] = container, copied(container)
        return self

    def _apply(self, stated: Settings, inherited: Settings) -> None:
        paths = paths_in(stated)
        overruled = self._inherited & overruled_by(paths)
        settings = names.merged(without(self._settings, overruled), inherited)
        settings = names.merged(settings, stated)
        marked = (self._inherited - overruled | paths_in(inherited)) - paths
        vars(self).update(_settings=settings, _inherited=marked & paths_in(settings))

    @property
    def _handed_out(self) -> dict[str, tuple[Any, Any]]:
        """By setting, the one container that callers have, and how it last looked."""
        return vars(self).setdefault("_containers", {})

    def _current(self) -> Settings:
        """The settings, with the edits that were made in place."""
        for name, (now, before) in list(self._handed_out.items()):
            if isinstance(now, WithDefaults):
                now.adopt_edited_defaults()
            if _is_unchanged(before, now):
                continue
            value, gone = copied(now), [name] if name in table.MERGED_DEEPLY else []
            if name in table.MERGED:
                same = [k for k in now if k in before and _is_unchanged(before[k], now[k])]
                value = {key: part for key, part in value.items() if key not in same}
                gone = [f"{name}.{key}" for key in self._settings.get(name) or () if key not in now]
            stated = names.read(self.algorithm, {name: value})
            vars(self)["_settings"] = without(self._settings, gone)
            self._apply(stated, {})
            self._handed_out[name] = now, copied(now)
        return self._settings

    def _plan(self) -> BuildPlan:
        return plan_build(self.algorithm, self._for_build(), self._inherited)

    def _build(self) -> Build:
        build, why = self._on_a_stack_that_serves(lambda config: to_native(config._plan()))
        return dataclasses.replace(build, plan=dataclasses.replace(build.plan, why_this_stack=why))

    def _on_a_stack_that_serves(
        self, attempt: Callable[[ConfigBase], _Result]
    ) -> tuple[_Result, str | None]:
        """Return with its result why the default stack was left, if it was."""
        try:
            return attempt(self), None
        except (ConfigError, SpaceError, UnsupportedError) as error:
            flags, refusal = second_choice(self.algorithm, self._current()), error
            if flags is None:
                raise
        try:
            return attempt(self.copy().update_from_dict(flags)), _FINDING.findall(str(refusal))[0]
        except RlshimError as other:
            if str(other) == str(refusal) or "api_stack(" not in str(refusal):
                raise refusal from None
            raise type(refusal)(f"{refusal}\nThat stack does not serve either: {other}") from None

    def _for_build(self) -> Settings:
        return copied(self._current())

    def to_native(self) -> RLlibConfig:
        """RLlib's own config for `algo_class`: an AlgorithmConfig, or a dict up to Ray 2.1.

        Makes one env to read its spaces, and closes it.
        """
        check_nodes()
        build = self._build()
        for remark in build.plan.adjustments:
            _LOG.warning("rlshim: %s", remark)
        for text in build.plan.warnings.values():
            warn(text, ConfigWarning)
        return build.config

    def copy(self: Self, copy_frozen: bool | None = None) -> Self:
        """An independent copy. rlshim's configs are never frozen."""
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__())
        return twin

    def __getstate__(self) -> Settings:
        settings = copied(self._current())
        return {"algorithm": self.algorithm, "_settings": settings, "_inherited": self._inherited}

    def __getitem__(self, spelling: str) -> Any:
        """A setting's value: the one given, or else this release's default."""
        if spelling not in self:
            raise KeyError(spelling)
        self._current()
        name, _, key = names.todays_name(spelling).partition(".")
        value = self._value(name)
        if type(value) in (dict, WithDefaults, list, set):
            value = self._handed_out.setdefault(name, (value, copied(value)))[0]
        return (value or {}).get(key) if key else value

    def _value(self, name: str) -> Any:
        value = copied(value_of(self.algorithm, self._settings, name))
        if name == "batch_mode" and name not in self._settings and self._settings.get("env"):
            with contextlib.suppress(RlshimError):  # the env decides; the build will say why not
                value = self._plan().settings.get(name, value)
        defaults = defaults_of_entries(self.algorithm, self._settings, name)
        has_defaults = defaults and isinstance(value or {}, dict)
        return WithDefaults(value or {}, defaults) if has_defaults else value

    def __setitem__(self, spelling: str, value: Any) -> None:
        self.update_from_dict({spelling: value})

    if not TYPE_CHECKING:  # or an editor would accept any misspelt name
        __setattr__ = __setitem__

    def __contains__(self, spelling: object) -> bool:
        name = names.todays_name(str(spelling)).partition(".")[0]
        return name == "multiagent" or name in names.known_names(self.algorithm)

    def get(self, spelling: str, default: Any = None) -> Any:
        """A setting's value, as `config[name]` and `config.name` give it."""
        return self[spelling] if spelling in self else default  # noqa: SIM401

    def keys(self) -> list[str]:
        """Today's names of all the settings that there are here."""
        return sorted(names.known_names(self.algorithm))

    def values(self) -> list[Any]:
        """Their values, in that order."""
        return [self[name] for name in self.keys()]

    def items(self) -> list[tuple[str, Any]]:
        """Pairs of name and value."""
        return list(zip(self.keys(), self.values()))

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def _forwards(self, name: str) -> bool:
        return super()._forwards(name) and name != "algorithm"

    def _forwarded(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"{type(self).__name__} has no method or setting {name!r}")
        return self[name]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.algorithm}: {self._current()}>"


def _context(algorithm: str, settings: Settings) -> BuildContext:
    with contextlib.suppress(RlshimError):  # the build will say why
        return BuildContext(algorithm, choose_stack(algorithm, settings).name)
    return BuildContext(algorithm, default_stack(PROFILE, algorithm))


def value_of(algorithm: str, settings: Settings, name: str) -> Any:
    context = _context(algorithm, settings)
    if name not in table.MERGED:
        settings = names.merged(common_defaults(settings, context), settings)
    if name == "hiddens" and not why_not_default(settings, context):
        return network_keys(settings, context)["head_fcnet_hiddens"]
    if name == "multiagent":
        return {key: settings[key] for key in table.MULTI_AGENT_KEYS if key in settings}
    if name in ("train_batch_size", "train_batch_size_per_learner") and settings.get(name) is None:
        total = total_batch_size(algorithm, settings)
        divides = name.endswith("learner") and isinstance(total, int)
        return total // max(settings.get("num_learners", 0), 1) if divides else total
    if settings.get(f"{name}_schedule"):
        return settings[f"{name}_schedule"]
    if name in settings:
        return settings[name]
    if name in table.STACK_FLAGS:
        return stack_flags(context.stack)[name]
    if name in table.SAC_RATES and settings.get("lr") is not None:
        return settings["lr"]
    implied = STACKS[context.stack].config.implied_values(settings, context)
    if name in implied or name == "model_config":
        return implied.get(name, {})
    if name in table.MERGED and name in common_defaults(settings, context):
        return defaults_of_entries(algorithm, settings, name)
    own = setting_named(name).default
    return own[0] if own else context.default(name)


def total_batch_size(algorithm: str, settings: Settings) -> Any:
    context, each = _context(algorithm, settings), "train_batch_size_per_learner"
    if settings.get("train_batch_size") is not None:
        return settings["train_batch_size"]
    size = settings.get(each) or (context.default(each) if context.verdict(each) else None)
    if isinstance(size, int):
        return size * max(settings.get("num_learners", 0), 1)
    return size or context.default("train_batch_size")


def defaults_of_entries(algorithm: str, settings: Settings, name: str) -> Settings:
    """For a dict of which only some entries may have been given."""
    context = _context(algorithm, settings)
    if name not in table.MERGED:
        return {}
    common = common_defaults(settings, context).get(name, {})
    if name != "model_config":
        return {**(context.default(name) or {}), **common}
    older, given = context.default("model"), settings.get(name) or {}
    shares = older["vf_share_layers"] or bool(isinstance(given, dict) and given.get("use_lstm"))
    return {
        **older,
        **model_defaults(context),
        "vf_share_layers": shares,
        **common,
        **({} if why_not_default(settings, context) else network_keys(settings, context)),
    }


def write_as_dict(cls: type) -> None:
    """PyYAML, which Ray depends on, goes by the exact type."""
    for dumper in (yaml.SafeDumper, yaml.Dumper):
        dumper.add_representer(cls, yaml.SafeDumper.represent_dict)


def copied(value: Any) -> Any:
    """Fresh containers around the same objects, which may be classes or too large to copy."""
    if type(value) in (dict, WithDefaults):
        return {key: copied(part) for key, part in value.items()}
    return type(value)(map(copied, value)) if type(value) in (list, set) else value


def _is_unchanged(before: Any, now: object) -> bool:
    if type(before) is dict and isinstance(now, dict):
        return before.keys() == now.keys() and all(_is_unchanged(before[k], now[k]) for k in now)
    if type(before) is type(now) is list:
        return len(before) == len(now) and all(map(_is_unchanged, before, now))
    return before is now or (type(before) is set and before == now)


class WithDefaults(dict):  # type: ignore[type-arg]
    """It holds the entries that were given. Any other can be read, and has its default."""

    def __init__(self, given: Mapping[str, Any], defaults: Mapping[str, object]) -> None:
        super().__init__(given)
        self._defaults, self.read = defaults, {}  # type: ignore[var-annotated]

    def __missing__(self, key: str) -> Any:
        return self.read.setdefault(key, copied(self._defaults[key]))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self or key in self._defaults else default

    def adopt_edited_defaults(self) -> None:
        for key, value in self.read.items():
            if key not in self and not _is_unchanged(self._defaults[key], value):
                self[key] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


write_as_dict(WithDefaults)

"""Edits in place of the dicts and lists that a config hands out."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from rlshim.helpers.plain_dicts import write_as_dict


def copied(value: Any) -> Any:
    """Fresh containers around the same objects, which may be classes or too large to copy."""
    if type(value) in (dict, WithDefaults):
        return {key: copied(part) for key, part in value.items()}
    return type(value)(map(copied, value)) if type(value) in (list, set) else value


def _is_unchanged(before: Any, now: Any) -> bool:
    if type(before) is dict and isinstance(now, dict):
        return before.keys() == now.keys() and all(_is_unchanged(before[k], now[k]) for k in now)
    if type(before) is type(now) is list:
        return len(before) == len(now) and all(map(_is_unchanged, before, now))
    return before is now or (type(before) is set and before == now)


class WithDefaults(dict):  # type: ignore[type-arg]
    """It holds the entries that were given. Any other can be read, and has its default."""

    def __init__(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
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


class HandedOut:
    """By setting, the one container that callers have, and how it last looked."""

    def __init__(self) -> None:
        self._containers: dict[str, tuple[Any, Any]] = {}

    def hand_out(self, name: str, value: Any) -> Any:
        if type(value) not in (dict, WithDefaults, list, set):
            return value
        return self._containers.setdefault(name, (value, copied(value)))[0]

    def edited(self) -> Iterator[tuple[str, Any, list[Any]]]:
        """Name, container and changed keys. Each counts as seen once the caller has taken it."""
        for name, (now, before) in list(self._containers.items()):
            if isinstance(now, WithDefaults):
                now.adopt_edited_defaults()
            if not _is_unchanged(before, now):
                keys = list(now) if isinstance(now, dict) else []
                changed = [
                    k for k in keys if k not in before or not _is_unchanged(before[k], now[k])
                ]
                yield name, now, changed
                self._containers[name] = now, copied(now)

    def show(self, name: str, value: Any) -> None:
        """The setting has a new value. A dict that is out there follows it."""
        container, _ = self._containers.pop(name, (None, None))
        if isinstance(container, dict) and isinstance(value, dict):
            container.clear()
            container.update(value)
            self._containers[name] = container, copied(container)

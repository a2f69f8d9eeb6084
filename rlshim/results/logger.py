"""The `metrics_logger` that hooks get, on either stack."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from statistics import fmean
from typing import Any, Callable, Iterable, Tuple

from rlshim.errors import UnsupportedError
from rlshim.helpers.forwarding import Forwarding
from rlshim.settings.context import PROFILE

Entry = Tuple[str, str, float]  # name, reduction and value
_REDUCTIONS: dict[str, Callable[[list[float]], float]] = {"sum": sum, "min": min, "max": max}


class Logger(Forwarding):
    """Numbers go to `metrics(result).custom`, and all goes on to RLlib's logger if there is one."""

    def __init__(self, entries: list[Entry], native: Any) -> None:
        self._entries, self._native = entries, native

    def log_value(self, key: str | tuple[str, ...], value: Any, **options: Any) -> None:
        self._note(key, value, options)
        if self._native is not None:
            self._native.log_value(key, value, **_mergeable(options))

    def log_dict(self, values: Mapping[str, Any], *, key: Any = None, **options: Any) -> None:
        self._note(key or (), values, options)
        if self._native is not None:
            self._native.log_dict(values, key=key, **_mergeable(options))

    def _note(self, key: Any, value: Any, options: dict[str, Any]) -> None:
        path = key if isinstance(key, tuple) else (key,)
        if isinstance(value, Mapping):
            for name, part in value.items():
                self._note((*path, name), part, options)
        elif isinstance(value, Real) or getattr(value, "shape", None) == ():
            self._entries.append(
                ("/".join(map(str, path)), options.get("reduce") or "mean", float(value))
            )

    def _forwarded(self, name: str) -> Any:
        if self._native is None:
            raise UnsupportedError(
                f"This Ray has no MetricsLogger on this API stack, so there is no {name}. "
                "Use log_value or log_dict, which work everywhere."
            )
        return getattr(self._native, name)


def _mergeable(options: dict[str, Any]) -> dict[str, Any]:
    """Where RLlib needs a window, one that is as long as its moving average remembers."""
    is_moving = options.get("reduce", "mean") == "mean" and not options.get("window")
    if not (is_moving and PROFILE.means_need_a_window):
        return options
    return {**options, "window": round(1 / (options.get("ema_coeff") or 0.01)), "ema_coeff": None}


def reduced(entries: Iterable[Entry]) -> dict[str, float]:
    """Over one iteration, by the mean unless the sum, the least or the greatest was asked for."""
    values: dict[tuple[str, str], list[float]] = {}
    for name, reduction, value in entries:
        values.setdefault((name, reduction), []).append(value)
    return {name: _REDUCTIONS.get(how, fmean)(each) for (name, how), each in values.items()}

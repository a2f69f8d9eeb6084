"""What `params.pkl` holds: the script's settings, as a dict that answers to any release's names."""

from __future__ import annotations

from typing import Any, Dict

from rlshim._build.base import copied, value_of
from rlshim._releases.settings import MULTI_AGENT_KEYS
from rlshim._settings.names import known_names, todays_name
from rlshim._storing import stored
from rlshim._types import Settings

_MULTI_AGENT = "multiagent"


@stored
class Params(Dict[str, Any]):
    """A setting that was not stated reads as its default, and can be deleted too."""

    algorithm: str

    @classmethod
    def of(cls, algorithm: str, given: Settings) -> Params:
        params = cls({_MULTI_AGENT: {}})
        params.algorithm = algorithm
        for name, value in copied(given).items():
            params[name] = value
        return params

    def _place(self, spelling: str) -> tuple[Any, str]:
        name = todays_name(spelling) if "." not in todays_name(spelling) else spelling
        is_inside = name in MULTI_AGENT_KEYS and super().__contains__(_MULTI_AGENT)
        return (super().__getitem__(_MULTI_AGENT) if is_inside else self), name

    def __contains__(self, spelling: Any) -> bool:
        return dict.__contains__(*self._place(spelling))

    def __getitem__(self, spelling: str) -> Any:
        holder, name = self._place(spelling)
        if spelling in self or name not in known_names(self.algorithm):
            return dict.__getitem__(holder, name)
        default = copied(value_of(self.algorithm, {}, name))
        if isinstance(default, dict):  # a script may edit it in place
            self[name] = default
        return default

    def __setitem__(self, spelling: str, value: Any) -> None:
        dict.__setitem__(*self._place(spelling), value)

    def __delitem__(self, spelling: str) -> None:
        self.pop(spelling, None)

    def get(self, spelling: str, default: Any = None) -> Any:
        is_known = spelling in self or todays_name(spelling) in known_names(self.algorithm)
        return self[spelling] if is_known else default

    def pop(self, spelling: str, default: Any = None) -> Any:
        return dict.pop(*self._place(spelling), self.get(spelling, default))

    def update(self, *others: Any, **named: Any) -> None:
        for spelling, value in dict(*others, **named).items():
            self[spelling] = value

    def copy(self) -> Params:
        return Params.of(self.algorithm, dict(self))

"""Calls a simulator that steps many copies at once, in any library's protocol."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Iterable, Sequence, Tuple

import numpy as np

from rlshim._codecs.specs import ROLES, children_of, kind_of
from rlshim._env.declarations import own_method
from rlshim._env.env_apis import SingleAgentApi
from rlshim._helpers import Parameters
from rlshim._releases.rllib_names import TIME_LIMIT
from rlshim._types import AnyEnv, Json, Space
from rlshim.errors import EnvError

Start = Tuple[Any, Json]  # an episode's first observation and info
Outcome = Tuple[Any, Any, bool, bool, Json]  # of one copy's step
_LAST_OBSERVATION = ("final_obs", "final_observation", "terminal_observation")
_NEXT_STEP, _SAME_STEP, _DISABLED = "nextstep", "samestep", "disabled"


def batched_api_of(env: AnyEnv) -> BatchedApi | None:
    if hasattr(env, "vector_step") and hasattr(env, "num_envs"):
        return RLlibVectorApi(env)
    is_named = any(base.__name__ in ("VectorEnv", "VecEnv") for base in type(env).__mro__)
    if hasattr(env, "num_envs") and (is_named or hasattr(env, "single_action_space")):
        return GymVectorApi(env)
    return None


class BatchedApi:
    """After each `step`, once its observations are copied, call `starts`."""

    is_restarting = False  # the next step resets a copy

    def __init__(self, env: AnyEnv) -> None:
        self.env, self.size, self.name = env, int(env.num_envs), type(env).__name__
        self.spaces = {
            role: getattr(env, f"single_{role}_space", None) or getattr(env, f"{role}_space", None)
            for role in ROLES
        }
        self._is_closed = False

    def reset(self, seed: int | None) -> list[Start]:
        """The copies get `seed`, `seed + 1` and so on."""
        raise NotImplementedError

    def step(self, actions: list[Any]) -> Sequence[Outcome | None]:
        """None for a copy that was only reset."""
        raise NotImplementedError

    def starts(self, cut: list[int]) -> Iterable[tuple[int, Start]]:
        """The new episodes. They include those of the copies in `cut`, if one can be reset alone."""
        raise NotImplementedError

    def close(self) -> None:
        if not self._is_closed and hasattr(self.env, "close"):
            self._is_closed = True
            self.env.close()

    def _columns(self, result: Any, method: str) -> tuple[Any, ...]:
        """Observations, rewards, both flags as lists, and infos."""
        if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
            raise EnvError(
                f"{self.name}.{method}() returned {result!r:.80}. Return observations, rewards, "
                "terminated flags, truncated flags and infos, or four values with done flags."
            )
        infos = self._infos(result[-1])
        rewards, *flags = (self._listed(x, "rewards or flags") for x in result[1:-1])
        if len(flags) == 1:
            limited = [bool(done and x.get(TIME_LIMIT)) for done, x in zip(flags[0], infos)]
            flags = [[done and not cut for done, cut in zip(flags[0], limited)], limited]
        return result[0], rewards, *(list(map(bool, column)) for column in flags), infos

    def _listed(self, values: Any, what: str) -> list[Any]:
        return self._checked(np.ravel(_on_cpu(values)).tolist(), what)

    def _checked(self, values: Any, what: str) -> Any:
        if not (hasattr(values, "__len__") and len(values) == self.size):
            raise EnvError(
                f"{self.name} gave {values!r:.80} as its {what}. It has num_envs={self.size}, so "
                "give one for each copy."
            )
        return values

    def _infos(self, infos: Any) -> list[Json]:
        """From a list, or from gymnasium's dict, where "_key" tells which copies have "key"."""
        if not isinstance(infos, Mapping) and infos is not None and len(infos):
            return [dict(info or {}) for info in self._checked(list(infos), "infos")]
        found: list[Json] = [{} for _ in range(self.size)]
        if not isinstance(infos, Mapping):
            return found
        for key, values in infos.items():
            if str(key).startswith("_") and str(key)[1:] in infos:
                continue
            values = self._infos(values) if isinstance(values, Mapping) else _on_cpu(values)
            is_each = isinstance(values, (list, tuple)) or getattr(values, "shape", ()) != ()
            values = values if is_each and len(values) == self.size else [values] * self.size
            has = infos.get(f"_{key}")
            for index in range(self.size) if has is None else np.flatnonzero(_on_cpu(has)):
                found[index][key] = values[index]
        return found


class RLlibVectorApi(BatchedApi):
    def reset(self, seed: int | None) -> list[Start]:
        keywords = {}
        if seed is not None and "seeds" in Parameters(self.env.vector_reset).names:
            keywords["seeds"] = list(range(seed, seed + self.size))
        elif seed is not None and own_method(self.env, "seed"):
            self.env.seed(seed)
        first = self.env.vector_reset(**keywords)
        self._gives_infos = _has_infos(first, self.spaces["observation"])
        observations, infos = first if self._gives_infos else (first, None)
        return list(zip(self._checked(_on_cpu(observations), "observations"), self._infos(infos)))

    def step(self, actions: list[Any]) -> Sequence[Outcome | None]:
        observations, *rest = self._columns(self.env.vector_step(list(actions)), "vector_step")
        outcomes = list(zip(self._checked(_on_cpu(observations), "observations"), *rest))
        self._ended = [index for index, each in enumerate(outcomes) if each[2] or each[3]]
        return outcomes

    def starts(self, cut: list[int]) -> Iterable[tuple[int, Start]]:
        for index in (*self._ended, *cut):  # one by one, since it may reuse an array
            first = self.env.reset_at(index)
            if isinstance(first, Exception):
                raise first
            observation, info = first if self._gives_infos else (first, None)
            yield index, (_on_cpu(observation), dict(info or {}))


class GymVectorApi(BatchedApi):
    def __init__(self, env: AnyEnv) -> None:
        super().__init__(env)
        self._single = SingleAgentApi(env)  # for the keywords that its reset() takes
        self._mode = _autoreset_mode(env)
        # A wrapper may shift the reward of a step that only resets, which is in no transition.
        is_gymnasiums = type(getattr(env, "unwrapped", env)).__module__.startswith("gymnasium.")
        self._is_sure = is_gymnasiums or "autoreset_mode" in (getattr(env, "metadata", None) or {})

    @property
    def is_restarting(self) -> bool:  # type: ignore[override]
        return self._mode == _NEXT_STEP and bool(self._ended)

    def reset(self, seed: int | None, options: Json | None = None) -> list[Start]:
        self._ended: list[int] = []
        first = self._single.call_reset(seed, options)
        has_infos = _has_infos(first, self.spaces["observation"], are_stacked=True)
        observations, infos = first if has_infos else (first, None)
        return list(zip(self._rows(self.spaces["observation"], observations), self._infos(infos)))

    def step(self, actions: list[Any]) -> Sequence[Outcome | None]:
        result = self.env.step(_stacked(self.spaces["action"], actions))
        observations, *rest = self._columns(result, "step")
        outcomes: list[Any] = list(zip(self._rows(self.spaces["observation"], observations), *rest))
        self._starts: dict[int, Start] = {}
        for index in self._ended:  # in the last step
            observation, reward, terminated, truncated, info = outcomes[index]
            if terminated or truncated or (reward and not self._is_sure):
                raise self._unknown_mode("gave a reward or an ending in the step after an ending")
            self._starts[index], outcomes[index] = (observation, info), None
        ended = [index for index, each in enumerate(outcomes) if each and (each[2] or each[3])]
        self._ended = []
        for index in ended:
            outcomes[index] = self._ending(index, outcomes[index])
        return outcomes

    def _ending(self, index: int, outcome: Outcome) -> Outcome:
        observation, reward, terminated, truncated, info = outcome
        keys = [key for key in _LAST_OBSERVATION if info.get(key) is not None]
        if not keys and self._mode in (_NEXT_STEP, _DISABLED):
            self._ended.append(index)
            return outcome
        if not keys and self._mode != _SAME_STEP:
            raise self._unknown_mode("ended an episode, and does not say when it resets that copy")
        if not keys and not terminated:
            raise EnvError(
                f"{self.name} resets a truncated copy at once, and drops its last observation, "
                'whose value is needed. Give that in the info, as "final_obs".'
            )
        last = info.pop(keys[0]) if keys else None  # then the adapter repeats the one before
        last_info = info.pop("final_info", None)
        self._starts[index] = observation, info
        return last, reward, terminated, truncated, dict(info if last_info is None else last_info)

    def starts(self, cut: list[int]) -> Iterable[tuple[int, Start]]:
        chosen = [*self._ended, *cut]
        if self._mode != _DISABLED or not chosen:
            return self._starts.items()
        firsts = self.reset(None, {"reset_mask": np.isin(np.arange(self.size), chosen)})
        return [(index, firsts[index]) for index in chosen]

    def _rows(self, space: Space, batch: Any) -> Sequence[Any]:
        children = children_of(space)
        if children is None:
            return self._checked(_on_cpu(batch), "observations")
        rows = zip(*(self._rows(child, batch[key]) for key, child in children.items()))
        return [dict(zip(children, row)) if kind_of(space) == "Dict" else row for row in rows]

    def _unknown_mode(self, found: str) -> EnvError:
        return EnvError(
            f'{self.name} {found}. Set its metadata["autoreset_mode"] to "NextStep", "SameStep" '
            'or "Disabled", whichever it does.'
        )


def _autoreset_mode(env: AnyEnv) -> str | None:
    """If it does not say, its library's rule holds."""
    stated = (getattr(env, "metadata", None) or {}).get("autoreset_mode")
    if stated is not None:
        return str(getattr(stated, "value", stated)).replace("_", "").replace("-", "").lower()
    for base in type(env).__mro__:
        library = base.__module__.partition(".")[0]
        if library in ("gym", "gymnasium"):
            has_changed = hasattr(importlib.import_module(f"{library}.vector"), "VectorWrapper")
            return _NEXT_STEP if has_changed else _SAME_STEP
    return None


def _has_infos(first: Any, space: Space, *, are_stacked: bool = False) -> bool:
    """Whether a reset has returned a pair, and not merely two copies or two parts."""
    if not (isinstance(first, tuple) and len(first) == 2):
        return False
    infos, parts = first[1], children_of(space) or {}
    if isinstance(infos, Mapping):
        rival = children_of(parts.get(1)) if are_stacked else parts
        return not rival or rival.keys() != infos.keys()
    return infos is None or (
        isinstance(infos, (list, tuple)) and all(x is None or isinstance(x, Mapping) for x in infos)
    )


def _stacked(space: Space, rows: list[Any]) -> Any:
    children = children_of(space)
    if children is None:
        return np.array(rows)
    parts = {key: _stacked(child, [row[key] for row in rows]) for key, child in children.items()}
    return parts if kind_of(space) == "Dict" else tuple(parts.values())


def _on_cpu(values: Any) -> Any:
    return values.detach().cpu().numpy() if hasattr(values, "detach") else values


class FirstCopyApi(SingleAgentApi):
    """The simulator as one env, for looking at it. All copies get the same action."""

    def __init__(self, batch: BatchedApi) -> None:
        self.batch, self.env, self.name = batch, batch.env, batch.name
        self.declarations = SimpleNamespace(**{f"{r}_space": x for r, x in batch.spaces.items()})
        self.values_per_step = 5

    @property
    def takes_seed(self) -> bool:
        resets = getattr(self.env, "vector_reset", None) or self.env.reset
        return bool({"seed", "seeds"} & set(Parameters(resets).names))

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Json]:
        self._has_stepped = False
        return self.batch.reset(seed)[0]

    def step(self, action: Any) -> Outcome:
        if self._has_stepped:
            list(self.batch.starts([]))
        self._has_stepped = True
        outcome = self.batch.step([action] * self.batch.size)[0]
        assert outcome is not None  # the first copy is reset with all the others
        return outcome

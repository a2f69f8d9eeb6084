"""`tune`: Ray Tune over one of rlshim's configs."""

from __future__ import annotations

import dataclasses
import difflib
import json
import os
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, Callable, Iterator

from ray import tune as ray_tune

from rlshim.errors import ConfigError
from rlshim.stacks import stack_of
from rlshim.stacks.recipe import TRIAL_COUNTS, write_recipe
from rlshim.training import names
from rlshim.training.config import AlgorithmConfig
from rlshim.training.metrics import Metrics, metrics
from rlshim.training.policies import SHARED_POLICY
from rlshim.training.recorder import recorder_of
from rlshim.training.summaries import SECTION
from rlshim.training.target import PROFILE

_TABLES = ("policy_return_mean", "custom", "losses")
_NUMBERS = [f.name for f in dataclasses.fields(Metrics) if f.name not in (*_TABLES, "evaluation")]
_NOT_EVALUATED = ("env_steps_lifetime", "env_steps_this_iter", "losses")
_TUNES_OWN = ("training_iteration", "time_total_s")
_OLDER_NAMES = {
    **dict.fromkeys(("timesteps_total", "num_env_steps_sampled_lifetime"), "env_steps_lifetime"),
    **{f"episode_reward_{x}": f"episode_return_{x}" for x in ("mean", "min", "max")},
    "policy_reward_mean": "policy_return_mean",
}


def tune(
    config: AlgorithmConfig,
    stop: Mapping[str, float] | Callable[[Metrics], bool],
    *,
    param_space: Mapping[str, Any] | None = None,
    storage_path: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    mode: str | None = None,
    **run_options: Any,
) -> Any:
    """Run trials until any `stop` value is reached, and return Tune's ExperimentAnalysis.

    `stop` and `metric` use the names of `metrics`, such as "episode_return_mean", "custom/hits" or
    "evaluation/episode_return_mean". Search spaces go wherever a value does: in the config, or in
    `param_space`. Other keywords are those of `ray.tune.run`.
    """
    config = config.copy().update_from_dict(param_space or {})
    settings = config.to_dict()
    searched = {"/".join(map(str, path)): (path, space) for path, space in _search_spaces(settings)}

    def config_for(values: Mapping[str, Any]) -> AlgorithmConfig:
        filled = config.to_dict()
        for name, (path, _) in searched.items():
            place = filled
            for key in path[:-1]:
                place = place[key]
            place[path[-1]] = values[name]
        return config.copy().update_from_dict(filled)

    example = config_for({name: _one_value(space) for name, (_, space) in searched.items()})
    if not callable(stop):
        if not stop:
            raise ConfigError('`stop` is empty. Give a limit, such as {"training_iteration": 10}.')
        stop = _Limits({_checked_path(name, example): limit for name, limit in stop.items()})
    if metric is not None:
        path = _checked_path(metric, example)
        run_options.update(metric="/".join(path if path[0] in _TUNES_OWN else (SECTION, *path)))
        mode = mode or "max"
    example.adjustments  # noqa: B018  (refuses bad settings before any trial starts)
    if storage_path is not None:
        location = os.fspath(storage_path)
        if "://" not in location:
            location = os.path.abspath(os.path.expanduser(location))
        run_options["storage_path" if PROFILE.tune_storage_path else "local_dir"] = location
    reached = stop
    return ray_tune.run(
        _trainable(config.algo_class, config_for, set(searched)),
        config={name: space for name, (_, space) in searched.items()},
        stop=lambda trial_id, result: bool(reached(metrics(result))),
        mode=mode,
        **run_options,
    )


def _search_spaces(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    is_grid = isinstance(value, dict) and list(value) == ["grid_search"]
    if is_grid or (type(value).__module__.startswith("ray.tune") and hasattr(value, "sample")):
        yield path, value
    elif type(value) in (dict, list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _search_spaces(part, (*path, key))


def _one_value(space: Any) -> Any:
    return space["grid_search"][0] if isinstance(space, dict) else space.sample()


def _checked_path(name: str, config: AlgorithmConfig) -> tuple[str, ...]:
    """The way to a number in `Metrics`. Raises if that number could never appear."""
    path = [_OLDER_NAMES.get(part, part) for part in name.split("/") if part != "env_runners"]
    prefix = path[:1] if path[:1] == ["evaluation"] else []
    field, *rest = path[len(prefix) :] or [""]
    key = "/".join(rest)
    known = [n for n in (*_NUMBERS, *_TABLES) if not (prefix and n in _NOT_EVALUATED + _TUNES_OWN)]
    if field not in known or bool(key) != (field in _TABLES):
        nearest = difflib.get_close_matches(field, known, n=1, cutoff=0)[0]
        nearest = "/".join([*prefix, nearest, *(["<name>"] if nearest in _TABLES else [])])
        raise ConfigError(f"No result has the metric {name!r}. Did you mean {nearest!r}?")
    settings = config.to_dict()
    if prefix and not settings.get("evaluation_interval"):
        raise ConfigError(f"{name!r} needs evaluation. Set evaluation(evaluation_interval=1).")
    policies = list(settings.get("policies") or ("default_policy", SHARED_POLICY))
    if field in ("policy_return_mean", "losses") and key not in policies:
        raise ConfigError(f"{name!r} names no policy; the config has {policies}.")
    if field == "custom" and not any(map(settings.get, ("callbacks_class", *names.HOOK_FUNCTIONS))):
        raise ConfigError(f"{name!r} needs a callback that calls episode.log({key!r}, ...).")
    return (*prefix, field, key) if key else (*prefix, field)


class _Limits:
    def __init__(self, limits: dict[tuple[str, ...], float]) -> None:
        for path, limit in limits.items():
            if not isinstance(limit, Real):
                raise ConfigError(f"The limit for {'/'.join(path)} is {limit!r}; give a number.")
        self._limits = limits

    def __call__(self, figures: Metrics) -> bool:
        for path, limit in self._limits.items():
            value: Any = figures
            for part in path:
                value = value[part] if isinstance(value, dict) else getattr(value, part, None)
            if value is not None and value >= limit:
                return True
        return False


def _trainable(
    algo_class: Any, config_for: Callable[[Any], AlgorithmConfig], searched: set[str]
) -> type:
    """The algorithm, taking searched values in place of a config, so that each is translated."""

    def native(values: Mapping[str, Any]) -> Any:
        config = config_for(values).to_native()
        for key in values.keys() - searched:  # what Tune adds for its own use
            if isinstance(config, dict):
                config[key] = values[key]
            else:
                setattr(config, key, values[key])
        return config

    class Trial(algo_class):
        def __init__(self, config: Any = None, *args: Any, **kwargs: Any) -> None:
            given_values = isinstance(config, dict) and "env" not in config.keys() - searched
            super().__init__(native(config) if given_values else config, *args, **kwargs)

        def save_checkpoint(self, checkpoint_dir: Any) -> Any:
            write_recipe(self, checkpoint_dir)
            recorder: Any = recorder_of(self)
            counts = {"iteration": self.iteration, "env_steps": recorder.steps_before}
            Path(checkpoint_dir, TRIAL_COUNTS).write_text(json.dumps(counts))
            return super().save_checkpoint(checkpoint_dir)

        def load_checkpoint(self, checkpoint: Any) -> None:
            super().load_checkpoint(checkpoint)
            folder = Path(checkpoint) if os.path.isdir(checkpoint) else Path(checkpoint).parent
            if (folder / TRIAL_COUNTS).is_file():  # so that a resumed trial still meets its limit
                counts = json.loads((folder / TRIAL_COUNTS).read_bytes())
                stack_of(self).resume(self, counts["iteration"], counts["env_steps"])
                recorder: Any = recorder_of(self)
                recorder.resume(self, counts["env_steps"], counts["iteration"])

        @classmethod
        def default_resource_request(cls, config: Any) -> Any:
            return algo_class.default_resource_request(native(config))

    Trial.__name__ = Trial.__qualname__ = algo_class.__name__
    return Trial

"""`rlshim train`: runs the experiments that were written for `rllib train`."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import sys
from typing import Any, Callable, Iterator, Sequence

import ray

from rlshim._build.files import Experiment, parse_yaml
from rlshim._checkpoints.native import restore, save
from rlshim._cli.env_loading import load_env
from rlshim._config.algorithm_config import AlgorithmConfig
from rlshim._files.places import Remote, place_of
from rlshim._helpers import warn
from rlshim._metrics.metrics import Metrics, metrics
from rlshim._settings.names import cleaned
from rlshim._trials.trial import Search
from rlshim._tune.run import limits_of
from rlshim._types import Json, Settings
from rlshim.errors import ConfigError, ConfigWarning

_CARRIED_OUT = ("checkpoint_every", "keep", "output", "num_samples", "restore", "always")


def assignments(texts: Sequence[str], flag: str) -> Json:
    """`a.b=1` as `{"a": {"b": 1}}`. A value is read as YAML."""
    found: Json = {}
    for text in texts:
        path, equals, value = (part.strip() for part in text.partition("="))
        if not (path and equals):
            raise ConfigError(f"{flag} got {text!r}. Write name=value, such as lr=3e-4.")
        *parents, key = path.split(".") if flag == "--set" else [path]
        place = found
        for parent in parents:
            place = place.setdefault(parent, {})
        place[key] = parse_yaml(value, f"{flag} {path}")
    return found


class Terminated(KeyboardInterrupt):
    """SIGTERM has come, as from `docker stop` or a scheduler's time limit."""


def _interrupt_on_sigterm() -> None:
    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one would cut the save short
        raise Terminated

    signal.signal(signal.SIGTERM, interrupt)


class Training:
    """One trial after the other. `trials` says what each has done, also after an interruption."""

    def __init__(
        self, experiment: Experiment, settings: Settings, say: Callable[[str], None]
    ) -> None:
        settings = dict(settings)
        stop = {**experiment.stop, **settings.pop("stop", {})}
        settings = {**settings.pop("config", {}), **settings}
        config = AlgorithmConfig._from_experiment(
            experiment._replace(algorithm=settings.pop("run", experiment.algorithm)), settings
        )
        sys.path.insert(0, os.getcwd())  # for an env that is named by its module
        if re.fullmatch(r".+:[\w.]+", str(config.env)):
            config.environment(load_env(config.env))
        self._search, self._say, self._name = Search(config), say, experiment.name
        self._options = options = experiment.options
        for name in ("checkpoint_every", "keep", "num_samples"):
            options[name] = cleaned(name, options.get(name), 0)
        for name in sorted(options.keys() - set(_CARRIED_OUT)):
            warn(f"rlshim train ignores `{name}`. Use rlshim.tune.", ConfigWarning)
        self._reached = limits_of(stop, self._search.example()) if stop else None
        self._points = [p for _ in range(options["num_samples"] or 1) for p in self._search.grid()]
        for point in self._points:  # a bad setting in the last trial is told before the first runs
            self._search.filled(point).validate()
        self.trials: list[Json] = []

    def run(self) -> None:
        if self._reached is None:
            self._say("There is no `stop` rule, so it trains until Ctrl-C.")
        output = place_of(self._options.get("output") or "rlshim_results")
        name = re.sub(r"[^\w-]+", "_", self._name)
        for number, point in enumerate(self._points):
            if point or len(self._points) > 1:
                self._say(f"Trial {number + 1} of {len(self._points)}: {point}")
            self.trials.append({"settings": point, "iterations": [], "checkpoint": None})
            config = self._search.filled(point)
            below = f"{name}/trial_{number}" if len(self._points) > 1 else name
            with _cluster_for(config):
                _interrupt_on_sigterm()
                algo = config.build_algo()
                try:
                    _interrupt_on_sigterm()  # the build may have started Ray, which sets its own
                    self._train(
                        algo, output.child(below) if isinstance(output, Remote) else output / below
                    )
                finally:
                    algo.stop()

    def _train(self, algo: Any, folder: object) -> None:
        trial, every = self.trials[-1], self._options["checkpoint_every"]
        if self._options.get("restore"):
            restore(algo, self._options["restore"])
        saved: list[str] = []
        is_saved = True
        try:
            while True:
                reported = metrics(algo.train())
                is_saved = False
                trial["iterations"].append(_as_data(reported))
                self._say(_progress(reported))
                if self._reached and self._reached(reported):
                    break
                if every and len(trial["iterations"]) % every == 0:
                    self._save(algo, folder, saved)
                    is_saved = True
        except KeyboardInterrupt:
            if not is_saved:
                self._save(algo, folder, saved)
            raise
        self._save(algo, folder, saved)

    def _save(self, algo: Any, folder: Any, saved: list[str]) -> None:
        saved.append(save(algo, folder))
        self.trials[-1]["checkpoint"] = shown = str(place_of(saved[-1]))  # without any secret
        self._say(f"Saved {shown}")
        while self._options["keep"] and len(saved) > self._options["keep"]:
            oldest = place_of(saved.pop(0))
            if isinstance(oldest, Remote):
                oldest.system.delete_dir(oldest.path)
            else:
                shutil.rmtree(oldest)


def _as_data(reported: Metrics) -> Json:
    return {**vars(reported), "evaluation": reported.evaluation and _as_data(reported.evaluation)}


def _progress(reported: Metrics) -> str:
    shown = {
        "return": reported.episode_return_mean,
        "length": reported.episode_len_mean,
        "evaluation": reported.evaluation and reported.evaluation.episode_return_mean,
    }
    numbers = "".join(f"  {name} {x:.4g}" for name, x in shown.items() if x is not None)
    counts = f"iteration {reported.training_iteration}  steps {reported.env_steps_lifetime}"
    return f"{counts}{numbers}  {reported.time_total_s:.0f} s"


@contextlib.contextmanager
def _cluster_for(config: AlgorithmConfig) -> Iterator[None]:
    """With fewer CPUs than it has runners, RLlib would wait for ever."""
    if ray.is_initialized() or os.environ.get("RAY_ADDRESS"):
        yield
        return
    runners = config.num_env_runners + config.evaluation_num_env_runners
    needed = runners * max(config.num_cpus_per_env_runner, 1) + config.num_learners + 2
    ray.init(num_cpus=max(int(needed), os.cpu_count() or 1), include_dashboard=False)
    try:
        yield
    finally:
        ray.shutdown()

"""The callbacks that each of rlshim's configs puts first. They are how the old API gets in."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Callable

from ray import cloudpickle

from rlshim._algorithm.spec import lifecycle_of
from rlshim._helpers import imported
from rlshim._hooks import Order, hook
from rlshim._metrics.callbacks import Callbacks
from rlshim._metrics.metrics import SECTION, Metrics, metrics
from rlshim._metrics.progress_file import add_row
from rlshim._old_api.callbacks import with_old_keywords
from rlshim._old_api.calls import add_old_calls
from rlshim._old_api.refusals import refuse_dropped
from rlshim._old_api.results import (
    add_episode_keys,
    add_training_keys,
    episode_keys,
    keys_of_unseen_episodes,
    with_routes,
)
from rlshim._old_api.saving import add_saving
from rlshim._old_api.worker_set import WorkerSet, add_workers
from rlshim._releases.checkpoints import TUNE_CONFIG
from rlshim._releases.members import owner_named
from rlshim._releases.rllib_names import AGENT_STEPS, EVALUATION
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import stack_of
from rlshim._stacks.state import EpisodeSummary
from rlshim._storing import stored
from rlshim._types import Algorithm, AnyEnv, Json, Settings

# Among the algorithm's counters, which checkpoints keep.
_EPISODES, _AGENT_STEPS = "num_episodes_lifetime", "rlshim_agent_steps"


@stored
class OldApi(Callbacks):
    options: Settings = {}  # the settings that RLlib has lost here
    _complete_keywords = staticmethod(with_old_keywords)

    def __init__(self) -> None:
        self._window: list[EpisodeSummary] = []

    def on_algorithm_init(self, *, algorithm: Algorithm, **_: Any) -> None:
        add_old_calls(algorithm)
        hook(algorithm, "evaluate", _evaluate, Order.OLD_API)
        add_workers(algorithm)
        refuse_dropped(algorithm, "algorithm")
        if algorithm.trial_id != "default":  # Tune writes the logs
            return
        add_saving(algorithm)
        hook(algorithm, "train", _train, Order.OLD_API)
        if PROFILE.writes_logs:
            _keep_late_columns(algorithm)
        else:
            self._start_logs(algorithm)
        params = Path(algorithm.logdir, TUNE_CONFIG)
        if params.exists():  # RLlib's own would hold what rlshim has made of the settings
            params.write_bytes(cloudpickle.dumps(self.options.get("params", algorithm.config)))

    def on_checkpoint_loaded(self, *, algorithm: Algorithm, **_: Any) -> None:
        self._window = []
        counters = algorithm._counters
        if not counters.get(_AGENT_STEPS):  # plain RLlib has written the checkpoint
            counters[_AGENT_STEPS] = counters.get(AGENT_STEPS, 0)

    def on_train_result(self, *, algorithm: Algorithm, result: Json, **_: Any) -> None:
        recorder, reported = lifecycle_of(algorithm), metrics(result)
        fresh, most = recorder.ended, algorithm.config["metrics_num_episodes_for_smoothing"]
        self._window = [*self._window, *fresh][-max(most, len(fresh)) :]
        own = _own_figures(algorithm, self._window, len(fresh), reported)
        counters = algorithm._counters
        counters[_EPISODES] = counters.get(_EPISODES, 0) + own["episodes_this_iter"]
        counters[_AGENT_STEPS] = counters.get(_AGENT_STEPS, 0) + recorder.agent_steps
        stack, agent_steps = stack_of(algorithm), counters[_AGENT_STEPS]
        add_episode_keys(result, own, stack)
        add_training_keys(result, counters[_EPISODES], agent_steps, recorder.spec.context.algorithm)
        if reported.evaluation:
            section: Json = next(filter(None, map(result.get, EVALUATION)), {})
            result[EVALUATION[0]] = {k: x for k, x in section.items() if k != EVALUATION[0]}
            _add_evaluation_keys(result[EVALUATION[0]], algorithm, reported.evaluation)
        if self.options.get("env_task_fn"):
            task = functools.partial(_set_task, self.options["env_task_fn"], result)
            WorkerSet(algorithm).foreach_env_with_context(task)

    def _start_logs(self, algorithm: Algorithm) -> None:
        from rlshim._old_api.logs import UnifiedLogger

        config, creator = (
            dict(self.options.get("logger_config") or {}),
            self.options.get("logger_creator"),
        )
        kind, folder = config.pop("type", UnifiedLogger), config.pop("logdir", algorithm.logdir)
        if isinstance(kind, str):
            name = kind.rpartition(".")[2]
            if name == "NoopLogger":
                return
            kind = UnifiedLogger if name == "UnifiedLogger" else imported(kind)
        logger = (
            creator(algorithm.config.to_dict()) if creator else kind(config, logdir=str(folder))
        )
        algorithm._logdir = logger.logdir
        if isinstance(logger, UnifiedLogger):
            Path(logger.logdir, TUNE_CONFIG).touch()
        hook(algorithm, "log_result", functools.partial(_then, logger.on_result), Order.OLD_API)
        hook(algorithm, "cleanup", functools.partial(_then, logger.close), Order.OLD_API)


def _train(algorithm: Algorithm, train: Callable[[], Json], /) -> Json:
    return with_routes(train())


def _keep_late_columns(algorithm: Algorithm) -> None:
    stock = owner_named("tune_loggers")
    unified = algorithm._result_logger
    if isinstance(unified, stock.UnifiedLogger):
        for logger in unified._loggers:
            if type(logger) is stock.CSVLogger:
                hook(logger, "on_result", _add_row, Order.STAND_IN)


def _add_row(logger: Any, proceed: object, /, result: Json) -> None:
    add_row(logger.logdir, result)


def _then(
    afterwards: Callable[..., object],
    algorithm: Algorithm,
    own: Any,
    /,
    *args: object,
    **kwargs: object,
) -> None:
    own(*args, **kwargs)
    afterwards(*args, **kwargs)


def _evaluate(
    algorithm: Algorithm, own: Callable[..., Json], /, *args: object, **kwargs: object
) -> Json:
    """Some releases put the numbers under "evaluation" and some do not, so they are in both places."""
    result = own(*args, **kwargs)
    section = result[EVALUATION[0]] if list(result) == [EVALUATION[0]] else result
    if SECTION not in section:
        return result
    _add_evaluation_keys(section, algorithm, metrics(section))
    return {**section, EVALUATION[0]: section}


def _add_evaluation_keys(section: Json, algorithm: Algorithm, reported: Metrics) -> None:
    recorder = lifecycle_of(algorithm)
    episodes = recorder.evaluated
    own = _own_figures(algorithm, episodes, len(episodes), reported)
    add_episode_keys(section, own, stack_of(algorithm))
    section.update(recorder.users_figures)


def _own_figures(algorithm: Algorithm, window: list[Any], fresh: int, reported: Metrics) -> Json:
    own = episode_keys(window, fresh, reported.custom, algorithm.config)
    if not lifecycle_of(algorithm).spec.sees_envs:
        own.update(keys_of_unseen_episodes(reported))
    return own


def _set_task(
    choose: Callable[[Json, AnyEnv, Settings], object], result: Json, env: AnyEnv, context: Settings
) -> None:
    task = choose(result, env, context)
    if task != env.get_task():
        env.set_task(task)

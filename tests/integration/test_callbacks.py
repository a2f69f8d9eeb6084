"""Hooks, and what they log."""

from collections import Counter

import pytest

import rlshim
from rlshim import metrics
from rlshim._releases.rllib_names import default_callbacks
from rlshim.errors import RlshimWarning, UnsupportedError
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import Pair, Walk

pytestmark = pytest.mark.usefixtures("local_ray")
SECTIONS = """environment framework api_stack env_runners rollouts learners resources training rl_module
multi_agent evaluation callbacks reporting debugging fault_tolerance checkpointing offline_data
python_environment experimental exploration""".split()


def is_refused(stack, hook):
    try:
        tiny(Pair, stack).callbacks(**{hook: print}).to_native()
    except UnsupportedError as error:
        return hook in str(error)
    return False


def test_each_hook_fires_or_is_refused(stack, tmp_path):
    fired = Counter()
    names = [name for name in vars(rlshim.Callbacks) if name.startswith("on_")]
    names.remove("on_env_runners_recreated")
    silent = {name for name in names if is_refused(stack, name)}
    hooks = {x: lambda name=x, **kwargs: fired.update([name]) for x in names if x not in silent}
    config = tiny(Pair, stack, evaluation_interval=1, evaluation_duration=1).callbacks(**hooks)
    with built(config) as algo:
        algo.train()
        rlshim.restore(algo, rlshim.save(algo, tmp_path))
    assert set(names) - set(fired) == silent
    assert silent <= (
        {"on_environment_created"}
        if native.RAY < (2, 2)
        else {"on_sample_end"}
        if (native.RAY, stack) == ((2, 10), "new")
        else set()
    )
    once = (
        "on_algorithm_init",
        "on_train_result",
        "on_evaluate_start",
        "on_evaluate_end",
        "on_checkpoint_loaded",
    )
    assert [fired[name] for name in once] == [1] * 5


def test_a_misspelt_hook_warns():
    cls = type("Mine", (rlshim.Callbacks,), {"on_episode_ends": print})
    with pytest.warns(
        RlshimWarning,
        match="on_episode_ends is no hook, and never fires.*Did you mean 'on_episode_end'",
    ):
        tiny(Pair, "old").callbacks(cls).to_native()


def test_what_any_callback_logs_is_in_metrics(stack):
    def on_end(*, episode, env_runner, metrics_logger, **kwargs):
        metrics_logger.log_value("length", len(episode) + env_runner.worker_index)
        metrics_logger.log_value(("game", "count"), 1, reduce="sum")

    class Native(default_callbacks()):
        def on_episode_end(self, *, episode, metrics_logger, **kwargs):
            metrics_logger.log_value("native", 7)
            episode.custom_metrics["older"] = 8

        def on_train_result(self, *, metrics_logger, **kwargs):
            metrics_logger.log_value("main", 9)

    with built(tiny(Walk, stack).callbacks(Native, on_episode_end=[on_end])) as algo:
        figures = metrics(algo.train())
    expected = {"length": 3, "game/count": figures.episodes_this_iter, "native": 7, "main": 9}
    assert figures.custom == {**expected, "older": 8}

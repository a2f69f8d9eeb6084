"""Tune, as people use it."""

import csv
import json
from pathlib import Path

import pytest
from ray import tune
from ray.tune.schedulers import AsyncHyperBandScheduler, PopulationBasedTraining
from ray.tune.stopper import MaximumIterationStopper

import rlshim
from rlshim import metrics
from rlshim._releases.rllib_names import algorithm_class
from rlshim._releases.support import default_stack
from rlshim._settings.context import PROFILE
from rlshim._trials.trial import Search
from rlshim.errors import ConfigError
from tests.support import configs, native
from tests.support.configs import tiny
from tests.support.envs import Walk

pytestmark = pytest.mark.usefixtures("local_ray")
STACK = default_stack(PROFILE, "PPO")


class Peak(Walk):
    """It pays most in the second iteration."""

    steps = 0

    def step(self, action):
        self.steps += 1
        seen, _, *rest = super().step(action)
        return (seen, 10.0 if 21 < self.steps <= 42 else 1.0, *rest)


def small(env=Walk):
    return tiny(env, STACK, train_batch_size=21, rollout_fragment_length=21)


def run_config(folder):
    from ray import air

    where = {"storage_path" if native.RAY >= (2, 7) else "local_dir": str(folder)}
    return getattr(tune, "RunConfig", air.RunConfig)(
        stop={"training_iteration": 1}, verbose=0, **where
    )


@pytest.mark.thorough
@pytest.mark.skipif(native.RAY < (2, 0), reason="not run: this release has no Tuner")
@pytest.mark.parametrize("horizon", [2, tune.grid_search([2])], ids=["fixed", "searched"])
def test_a_tuner_takes_the_config(horizon, tmp_path):
    config = small().environment(horizon=horizon)
    (result,) = tune.Tuner(
        config.algo_class, param_space=config, run_config=run_config(tmp_path)
    ).fit()
    figures = metrics(result.metrics)
    assert (figures.episode_return_mean, figures.env_steps_lifetime) == (3, 21)


@pytest.mark.parametrize("route", ["algo_class", "a copy of the dict", "RLlib's class"])
def test_to_dict_trains_what_the_config_said(route):
    config = small().environment(horizon=2)
    cls = algorithm_class("PPO") if route == "RLlib's class" else rlshim.PPOConfig().algo_class
    settings = {**config.to_dict()} if "copy" in route else config.to_dict()
    with native.stopping(cls(config=settings)) as algo:
        figures = metrics(algo.train())
    assert (figures.episode_return_mean, figures.env_steps_lifetime) == (3, 21)


def test_a_search_that_rllibs_own_class_would_misread_is_refused_at_once():
    settings = small().environment(horizon=tune.grid_search([2])).to_dict()
    with pytest.raises(ConfigError, match=r"horizon.*rlshim\.tune"):
        tune.run(algorithm_class("PPO"), config=settings, stop={"training_iteration": 1})


def test_sample_from_sees_the_whole_config():
    config = small().training(
        minibatch_size=tune.sample_from(
            lambda spec: spec.config.train_batch_size // spec.config.num_sgd_iter
        ),
        num_epochs=tune.grid_search([3, 7]),
    )
    assert [point["minibatch_size"] for point in Search(config).grid()] == [7, 3]


@pytest.mark.thorough
def test_the_names_of_metrics_work_all_over_tune(tmp_path, capsys):
    config = small(Peak).evaluation(evaluation_interval=2, evaluation_duration=1)
    config.training(num_epochs=tune.grid_search([3]))
    config.training(
        minibatch_size=tune.sample_from(
            lambda spec: spec.config.train_batch_size // spec.config.num_epochs
        )
    )
    (trial,) = rlshim.tune(
        config,
        MaximumIterationStopper(4),
        scheduler=AsyncHyperBandScheduler(metric="episode_return_mean", mode="max"),
        storage_path=tmp_path,
        checkpoint_freq=1,
        keep_checkpoints_num=1,
        checkpoint_score_attr="episode_return_mean",
    ).trials
    assert (trial.last_result["training_iteration"], trial.config["minibatch_size"]) == (4, 7)
    assert 2 in [
        json.loads(file.read_text())["iteration"] for file in tmp_path.rglob("rlshim_counts.json")
    ]
    (progress,) = tmp_path.rglob("progress.csv")
    rows = list(csv.DictReader(progress.read_text().splitlines()))
    assert [row["rlshim/evaluation/episode_return_mean"] for row in rows[:2]] == ["nan", "3.0"]
    assert "episode_return_mean" in capsys.readouterr().out


@pytest.mark.thorough
def test_a_trial_of_pbt_takes_the_winners_weights_and_its_own_rate(tmp_path):
    def note(algorithm, result):
        network = configs.network(algorithm, STACK, "default_policy")
        size = sum(float(parameter.detach().abs().sum()) for parameter in network.parameters())
        Path(tmp_path, f"{result['trial_id']}-{result['training_iteration']}").write_text(
            f"{size:.6f}"
        )

    pbt = PopulationBasedTraining(
        time_attr="training_iteration", perturbation_interval=2, quantile_fraction=0.5,
        hyperparam_mutations={"lr": lambda: 0.0}, resample_probability=1, synch=True,
    )  # fmt: skip
    config = small().training(lr=tune.grid_search([0.01, 0.02])).callbacks(on_train_result=note)
    options = {
        "metric": "episode_return_mean",
        "scheduler": pbt,
        "storage_path": tmp_path,
        "verbose": 0,
    }
    trials = rlshim.tune(config, {"training_iteration": 3}, **options).trials
    loser, winner = sorted(trials, key=lambda trial: trial.config["lr"])
    assert loser.config["lr"] == 0
    assert (tmp_path / f"{loser.trial_id}-3").read_text() == (
        tmp_path / f"{winner.trial_id}-2"
    ).read_text()
    assert metrics(loser.last_result).env_steps_lifetime == 63


def test_a_plain_copy_of_the_dict_stops_rllibs_own_class():
    settings = small().to_dict()
    assert {**settings} == settings == rlshim.PPOConfig.from_dict({**settings}).to_dict()
    with pytest.raises(Exception, match="algo_class_or_rlshim_tune|Unknown config parameter"):
        algorithm_class("PPO")(config={**settings})


def test_search_spaces_in_tuples_are_found():
    config = small().rl_module(model_config={"fcnet_hiddens": (tune.grid_search([3, 5]), 4)})
    search = Search(config)
    sizes = [search.filled(point).model_config["fcnet_hiddens"] for point in search.grid()]
    assert sizes == [(3, 4), (5, 4)]


@pytest.mark.boundary
def test_a_trials_params_json_loads_and_its_storage_is_tunes(tmp_path):
    config = small().training(lr=0.0123, model={"fcnet_hiddens": tune.grid_search([[3]])})
    storage = {"storage_path": tmp_path}
    if native.RAY >= (2, 8):
        from pyarrow import fs

        inside = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
        storage = {"storage_path": "inside", "storage_filesystem": inside}
    analysis = rlshim.tune(config, {"training_iteration": 1}, verbose=0, **storage)
    assert list(analysis.trials[0].config) == ["model_config/fcnet_hiddens"]
    (params,) = tmp_path.glob(
        "inside/*/*/params.json" if native.RAY >= (2, 8) else "*/*/params.json"
    )
    loaded = rlshim.AlgorithmConfig.from_file(params)
    assert (loaded.algorithm, loaded.lr, loaded.model_config["fcnet_hiddens"]) == (
        "PPO",
        0.0123,
        [3],
    )
    with native.stopping(loaded.build_algo()) as algo:
        assert metrics(algo.train()).episode_return_mean == 6
